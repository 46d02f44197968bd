//! One transaction: read, let the engine decide, write it all, commit, and only then act.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use loopbot_chat::cards;
use loopbot_engine::{Context, Request, Watch};
use loopbot_model::{
    Audit, Directory, Effect, Event, JobId, Loop, LoopName, Receipt, Run, RunId, RunName, RunState, Sha256, Snapshot,
    Timestamp, redact_json,
};
use loopbot_store::{Moved, StoredRun, Tx};
use tokio::sync::MutexGuard;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::{Instrument, Span};

use crate::owner::Owner;
use crate::owner::jobs::Task;
use crate::stop_file::StopFile;
use crate::{Error, Result, Service, spans};

pub(crate) struct Turn<'a> {
    pub service: &'a Arc<Service>,
    pub tx: Tx,
    pub now: Timestamp,
    pub directory: Arc<Directory>,
    /// The token keeps a shutdown waiting until this turn's jobs are under way.
    owner: Option<(Arc<Owner>, TaskTrackerToken)>,
    pub may_start: bool,
    /// Off while many loops change at once, and one message will speak for them all.
    pub announces: bool,
    /// Whether steps that wait for their turn may now have it.
    pub fills_slots: bool,
    /// Events for other runs, which belong to the same transaction.
    signals: VecDeque<(RunId, Event)>,
    /// Loops that may now be free to take a webhook's next event.
    freed: Vec<LoopName>,
    pub acts: Vec<Act>,
    _order: MutexGuard<'a, ()>,
}

/// What effects are about: a run, a loop, or the bot itself.
#[derive(Clone, Copy)]
pub(crate) struct Scene<'s> {
    pub name: Option<&'s LoopName>,
    pub manifest: Option<&'s Loop>,
    pub run: Option<&'s StoredRun>,
}

/// What must wait for the commit.
#[derive(Clone)]
pub(crate) enum Act {
    Start(Task, Arc<Snapshot>),
    Cancel(JobId),
    WriteReport(RunId),
    RemoveWorktree(RunId),
    HangUp(RunId),
}

impl Service {
    pub(crate) async fn turn(self: &Arc<Self>) -> Result<Turn<'_>> {
        let order = self.turns.lock().await;
        let mut tx = self.store.write().await?;
        // A terminal that waits at a gate holds no lock, so the store may have been copied since it began.
        if !self.crew.serves() && tx.mark::<Moved>().await?.is_some() {
            return Err(Error::Moved(self.setup.store_file()));
        }
        self.roll.recall(&mut tx).await?;
        let owner = self.owner().map(|owner| (owner.clone(), owner.duty.tasks.token()));
        Ok(Turn {
            service: self,
            tx,
            now: self.now(),
            directory: self.directory(),
            may_start: owner.as_ref().is_some_and(|(owner, _)| !owner.letting_go.is_cancelled()),
            owner,
            signals: VecDeque::new(),
            acts: Vec::new(),
            freed: Vec::new(),
            announces: true,
            fills_slots: false,
            _order: order,
        })
    }

    /// A transaction of its own, for one event.
    pub(crate) async fn deliver(self: &Arc<Self>, run: RunId, event: Event) -> Result<Receipt> {
        let mut turn = self.turn().await?;
        let receipt = turn.event(run, event).await?;
        turn.commit().await.map(|()| receipt)
    }
}

impl Turn<'_> {
    pub fn context(&self) -> Context<'_> {
        let (entropy, free_slots) = (Sha256::of(self.service.draw()), self.free_slots());
        let listening_since = self.service.listening_since();
        Context {
            now: self.now,
            directory: &self.directory,
            entropy,
            may_start: self.may_start,
            free_slots,
            listening_since,
        }
    }

    fn epoch(&self) -> Option<i64> {
        self.owner.as_ref().map(|(owner, _)| owner.epoch)
    }

    /// If not, this process has lost its lease since, and taken a new one.
    pub fn is_by(&self, owner: &Owner) -> bool {
        self.epoch() == Some(owner.epoch)
    }

    /// Takes over a run whose owner has gone.
    pub async fn adopt(&mut self, id: RunId) -> Result<()> {
        let StoredRun { run, snapshot, .. } = self.tx.run(id).await?;
        self.acts.extend(run.dispatched.into_iter().map(|each| Act::Start(Task::Adopted(each), snapshot.clone())));
        self.event(id, Event::Crashed).await.map(drop)
    }

    fn free_slots(&self) -> usize {
        let starting = self.acts.iter().filter(|act| matches!(act, Act::Start(task, _) if task.is_a_step()));
        let running = self.owner.as_ref().map_or(0, |(owner, _)| owner.steps());
        self.directory.most_steps().saturating_sub(running + starting.count())
    }

    /// Apart from rollbacks.
    pub async fn active_runs(&mut self, name: &LoopName) -> Result<Vec<(RunName, RunState)>> {
        let active = self.tx.active_runs(name).await?.into_iter().filter(|run| !run.is_rollback);
        Ok(active.map(|run| (run.name, run.state)).collect())
    }

    /// A refusal writes nothing.
    pub async fn begin(&mut self, snapshot: &Snapshot, request: Request) -> Result<RunName> {
        let loop_name = snapshot.manifest.name.clone();
        let (active, number) = (self.active_runs(&loop_name).await?, self.tx.next_run_number(&loop_name).await?);
        let name = RunName { id: RunId(self.service.draw()), number, loop_name };
        let run = loopbot_engine::begin(&snapshot.manifest, name, request, &active, self.context())?;
        self.tx.note_version(&run.loop_name, Some(snapshot.manifest.sha256), self.now).await?;
        let span = spans::of_run(run.id);
        spans::describe(&span, &run, &Event::Wake);
        tracing::info!(parent: &span, run = %run.name(), "started {}", run.trigger);
        self.add_run(&run, snapshot).await?;
        Ok(run.name())
    }

    /// The first run that this turn has set free, for a terminal to follow.
    pub fn first_woken(&self) -> Option<RunId> {
        self.signals.front().map(|(run, _)| *run)
    }

    async fn add_run(&mut self, run: &Run, snapshot: &Snapshot) -> Result<()> {
        self.tx.add_run(run, snapshot).await?;
        // A row can never be redacted later. What was typed stays exact, as it is refused if it holds a secret.
        let (mut params, typed) = (run.params.clone(), snapshot.manifest.typed_params(&run.params));
        for (name, default) in params.iter_mut().filter(|(name, _)| typed.iter().all(|(own, _)| own != *name)) {
            redact_json(name, default);
        }
        let started = Audit::RunStarted {
            loop_name: run.loop_name.clone(),
            number: run.number,
            version: snapshot.manifest.sha256,
            trigger: run.trigger.clone(),
            params,
        };
        self.tx.audit(Some(run.id), &started, self.now).await?;
        self.signals.push_back((run.id, Event::Wake));
        Ok(())
    }

    /// A refusal writes nothing.
    pub async fn event(&mut self, id: RunId, event: Event) -> Result<Receipt> {
        let span = spans::of_run(id);
        self.decide(id, event, &span).instrument(span.clone()).await
    }

    async fn decide(&mut self, id: RunId, event: Event, span: &Span) -> Result<Receipt> {
        let mut stored = self.tx.run(id).await?;
        // That ends it, and the event then meets a run that has ended.
        if stored.damage.is_some() && event != Event::Crashed {
            Box::pin(self.decide(id, Event::Crashed, span)).await?;
            stored = self.tx.run(id).await?;
        }
        spans::describe(span, &stored.run, &event);
        self.fills_slots |= matches!(event, Event::Finished { .. });
        let snapshot = stored.snapshot.clone();
        let manifest = &snapshot.manifest;
        let mut before = self.read_shared(Some(&manifest.name)).await?;
        // A STOP file must hold back the very next command, and cannot wait for the next look at the folder.
        if before.state.pause.is_none()
            && let stop_file = self.service.stop_file(&manifest.name)
            && stop_file != StopFile::Absent
        {
            self.note(Some(&manifest.name), |watch| stop_file.show_to(watch)).await?;
            before = self.read_shared(Some(&manifest.name)).await?;
        }
        if let Event::Reported { job, .. } = &event {
            before.costs = self.tx.costs(self.directory.start_of_day(self.now), Some(*job)).await?;
        }
        // All of a run's jobs are with one process. For any other, the engine marks the run as due.
        let epoch =
            self.epoch().filter(|own| stored.owner.is_none_or(|owner| owner == *own) || event == Event::Crashed);
        let (run, after, outcome) = loop {
            let (mut run, mut shared) = (stored.run.clone(), before.clone());
            let context = Context { may_start: self.may_start && epoch.is_some(), ..self.context() };
            let outcome = match &stored.damage {
                None => loopbot_engine::decide(&mut run, manifest, &mut shared, &event, context)?,
                Some(why) => Watch::new(None, None, &mut shared, context).give_up_on(&mut run, manifest, why),
            };
            if self.gate_ids_are_new(&run, stored.run.gates.len()).await?
                && self.escalation_ids_are_new(&before, &shared).await?
            {
                break (run, shared, outcome);
            }
        };
        if run.reason().is_some() && stored.run.reason().is_none() {
            tracing::info!(run = %run.name(), state = %run.state(), reason = run.reason().map(|reason| reason.as_str()), "ended");
            self.tx.add_finish(&run).await?;
            self.export_trace(&run, manifest).await?;
            self.acts.extend((!run.hosts.is_empty()).then_some(Act::HangUp(id)));
        }
        stored.run = run;
        self.tx.save_run(&stored, (&event, self.now), loopbot_engine::wake_at(&stored.run, manifest), epoch).await?;
        self.save_shared(Some(&manifest.name), &before, &after).await?;
        self.post_status(&stored).await?;
        self.carry_out(
            Scene { name: Some(&manifest.name), manifest: Some(manifest), run: Some(&stored) },
            outcome.effects,
        )
        .await?;
        if manifest.webhook.is_some() && stored.run.state() != RunState::Running {
            self.freed.push(manifest.name.clone());
        }
        Ok(outcome.receipt)
    }

    /// Short ids are drawn at random, so now and then one is taken, and the engine must draw again.
    async fn gate_ids_are_new(&mut self, run: &Run, old_gates: usize) -> Result<bool> {
        for gate in run.gates.iter().skip(old_gates) {
            let is_doubled = run.gates.iter().filter(|other| other.id == gate.id).count() > 1;
            if is_doubled || self.tx.run_of_gate(&gate.id).await?.is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub async fn carry_out(
        &mut self,
        Scene { name, manifest, run: stored }: Scene<'_>,
        effects: Vec<Effect>,
    ) -> Result<()> {
        let mut shown = Vec::new();
        for effect in effects {
            match (effect, stored) {
                (Effect::Signal { run, event }, _) => self.signals.push_back((run, event)),
                (Effect::Broadcast(event), _) => {
                    let Some(name) = name else { continue };
                    let active = self.tx.active_runs(name).await?;
                    self.signals.extend(active.into_iter().map(|run| (run.name.id, event.clone())));
                }
                (Effect::Announce(_), _) if !self.announces => {}
                (Effect::Announce(news), _) => {
                    let channel = manifest.and_then(|manifest| manifest.channel.as_ref());
                    self.post_word(channel, cards::news(name, &news)).await?;
                }
                (Effect::Remind(gate), Some(stored)) => self.post_reminder(stored, &gate).await?,
                (Effect::Cancel(job), _) => self.acts.push(Act::Cancel(job)),
                (Effect::Escalate(escalation), _) => self.post_escalation(&escalation).await?,
                (Effect::Spawn { mut run, snapshot }, _) => {
                    run.number = self.tx.next_run_number(&run.loop_name).await?;
                    self.add_run(&run, &snapshot).await?;
                }
                (Effect::Audit(entry), _) => {
                    if let Audit::Decision { gate, plan_sha256, decision } = &entry {
                        tracing::info!(%gate, verdict = %decision.verdict, by = %decision.by.name, via = %decision.by.via, "decision");
                        self.tx.add_decision(gate, *plan_sha256, decision).await?;
                    }
                    self.tx.audit(stored.map(|stored| stored.run.id), &entry, self.now).await?;
                }
                (Effect::Start { job, idempotent }, Some(stored)) => {
                    self.note_start(&job, &stored.snapshot.manifest).await?;
                    let task = Task::New { job: job.into(), idempotent, decided: Instant::now() };
                    self.acts.push(Act::Start(task, stored.snapshot.clone()));
                }
                (Effect::ShowCard(gate), _) if shown.contains(&gate) => {}
                (Effect::ShowCard(gate), Some(stored)) => {
                    self.post_card(stored, &gate).await?;
                    shown.push(gate);
                }
                (Effect::Tell(notice), Some(stored)) => self.post_notice(stored, &notice).await?,
                (Effect::SendReport, Some(stored)) => {
                    self.post_report(stored).await?;
                    self.acts.push(Act::WriteReport(stored.run.id));
                }
                (Effect::SendFindings, Some(stored)) => self.post_findings(stored).await?,
                (Effect::Charge(consultation), Some(stored)) => {
                    self.tx.charge(&stored.run.loop_name, &consultation).await?
                }
                (Effect::RemoveWorktree, Some(stored)) => self.acts.push(Act::RemoveWorktree(stored.run.id)),
                (effect, None) => tracing::error!(?effect, "this effect needs a run, and has none"),
            }
        }
        Ok(())
    }

    /// All that follows from what has happened so far.
    async fn follow_through(&mut self) -> Result<()> {
        loop {
            if let Some((run, event)) = self.signals.pop_front() {
                self.event(run, event).await?;
            } else if let Some(name) = self.freed.pop() {
                self.start_hook(&name).await?;
            } else {
                return Ok(());
            }
        }
    }

    pub async fn commit(mut self) -> Result<()> {
        self.follow_through().await?;
        if self.fills_slots && self.may_start && self.free_slots() > 0 {
            let next = self.tx.queued_runs(self.free_slots(), self.epoch()).await?;
            self.signals.extend(next.into_iter().map(|run| (run, Event::Wake)));
            self.follow_through().await?;
        }
        let is_news = self.tx.is_news();
        let doubts = self.owner.as_ref().filter(|_| self.service.store.is_shared()).map(|(owner, _)| &owner.doubts);
        doubts.into_iter().for_each(|doubts| doubts.raise(&self.acts));
        self.tx.commit().await?;
        doubts.into_iter().for_each(|doubts| doubts.lay(&self.acts));
        self.service.glance.forget();
        for act in self.acts {
            match (act, &self.owner) {
                (act, Some((owner, _))) => owner.act(self.service, act),
                // A terminal can end a run too, as with `reject`.
                (Act::RemoveWorktree(run), None) => self.service.remove_worktree(run).await,
                (_, None) => {}
            }
        }
        self.service.mail.values().filter(|_| is_news).for_each(|bell| bell.notify_one());
        Ok(())
    }
}
