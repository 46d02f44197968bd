//! One transaction: read, let the engine decide, write it all, commit, and only then act.

use std::collections::VecDeque;
use std::sync::Arc;

use loopbot_engine::{Context, Outcome};
use loopbot_model::{
    Actor, Audit, Directory, Effect, Escalation, EscalationId, Event, Job, JobId, Receipt, Run, RunId, RunName, Sha256,
    Shared, Snapshot, Timestamp, Trigger, short_id,
};
use loopbot_store::{StoredRun, Tx};
use tokio::sync::MutexGuard;
use tokio_util::task::task_tracker::TaskTrackerToken;
use uuid::Uuid;

use crate::worker::Worker;
use crate::{Result, Service, locked};

pub(crate) struct Turn<'a> {
    pub service: &'a Arc<Service>,
    pub tx: Tx,
    pub now: Timestamp,
    pub directory: Arc<Directory>,
    /// The token keeps a shutdown waiting until this turn's jobs are under way.
    worker: Option<(Arc<Worker>, TaskTrackerToken)>,
    may_start: bool,
    /// Events for other runs, which belong to the same transaction.
    signals: VecDeque<(RunId, Event)>,
    acts: Vec<Act>,
    _order: MutexGuard<'a, ()>,
}

/// What must wait for the commit.
pub(crate) enum Act {
    Start { job: Box<Job>, idempotent: bool, snapshot: Arc<Snapshot> },
    Cancel(JobId),
    WriteReport(RunId),
}

impl Service {
    pub(crate) async fn turn(self: &Arc<Self>) -> Result<Turn<'_>> {
        let order = self.turns.lock().await;
        let tx = self.store.write().await?;
        let worker = locked(&self.worker).clone().map(|worker| (worker.clone(), worker.tasks.token()));
        Ok(Turn {
            service: self,
            tx,
            now: self.now(),
            directory: self.directory(),
            may_start: worker.as_ref().is_some_and(|(worker, _)| !worker.draining.is_cancelled()),
            worker,
            signals: VecDeque::new(),
            acts: Vec::new(),
            _order: order,
        })
    }

    /// A transaction of its own, for one event.
    pub(crate) async fn deliver(self: &Arc<Self>, run: RunId, event: Event) -> Result<()> {
        let mut turn = self.turn().await?;
        turn.event(run, event).await?;
        turn.commit().await
    }
}

fn entropy() -> Sha256 {
    Sha256::of(Uuid::new_v4())
}

impl Turn<'_> {
    pub fn context(&self) -> Context<'_> {
        Context { now: self.now, directory: &self.directory, entropy: entropy(), may_start: self.may_start }
    }

    pub async fn begin(&mut self, snapshot: &Snapshot, by: &Actor, params: &[(String, String)]) -> Result<RunName> {
        let loop_name = snapshot.manifest.name.clone();
        let active = self.tx.active_runs(&loop_name).await?.into_iter().filter(|run| !run.is_rollback);
        let active: Vec<_> = active.map(|run| (run.name, run.state)).collect();
        let name = RunName { id: RunId(Uuid::new_v4()), number: self.tx.next_run_number(&loop_name).await?, loop_name };
        let request = loopbot_engine::Request { name, trigger: Trigger::Person(by.clone()), params, active: &active };
        let run = loopbot_engine::begin(&snapshot.manifest, request, self.context())?;
        self.add_run(&run, snapshot).await?;
        Ok(run.name())
    }

    async fn add_run(&mut self, run: &Run, snapshot: &Snapshot) -> Result<()> {
        self.tx.add_run(run, snapshot).await?;
        let started = Audit::RunStarted { trigger: run.trigger.clone(), params: run.params.clone() };
        self.tx.audit(Some(run.id), &started, self.now).await?;
        self.signals.push_back((run.id, Event::Wake));
        Ok(())
    }

    /// A refusal writes nothing.
    pub async fn event(&mut self, id: RunId, event: Event) -> Result<Receipt> {
        let mut stored = self.tx.run(id).await?;
        let snapshot = stored.snapshot.clone();
        let manifest = &snapshot.manifest;
        let findings = if manifest.has_findings() { self.tx.findings(&manifest.name).await? } else { Vec::new() };
        let before = Shared { findings, hosts: self.tx.host_claims().await? };
        let (run, after, outcome) = loop {
            let (mut run, mut shared) = (stored.run.clone(), before.clone());
            let outcome = loopbot_engine::decide(&mut run, manifest, &mut shared, &event, self.context())?;
            if self.ids_are_new(&run, stored.run.gates.len(), &outcome).await? {
                break (run, shared, outcome);
            }
        };
        if run.reason().is_some() && stored.run.reason().is_none() {
            tracing::info!(run = %run.name(), state = %run.state(), reason = run.reason().map(|reason| reason.as_str()), "ended");
        }
        stored.run = run;
        let epoch = self.worker.as_ref().map(|(worker, _)| worker.epoch);
        self.tx.save_run(&stored, (&event, self.now), loopbot_engine::wake_at(&stored.run, manifest), epoch).await?;
        self.tx.save_findings(&manifest.name, (&before.findings, &after.findings), self.now).await?;
        self.tx.save_host_claims(&before.hosts, &after.hosts).await?;
        self.post_status(&stored).await?;
        self.carry_out(Some(&stored), outcome.effects).await?;
        Ok(outcome.receipt)
    }

    /// Short ids are drawn at random, so now and then one is taken, and the engine must draw again.
    async fn ids_are_new(&mut self, run: &Run, old_gates: usize, outcome: &Outcome) -> Result<bool> {
        for gate in run.gates.iter().skip(old_gates) {
            let is_doubled = run.gates.iter().filter(|other| other.id == gate.id).count() > 1;
            if is_doubled || self.tx.run_of_gate(&gate.id).await?.is_some() {
                return Ok(false);
            }
        }
        for effect in &outcome.effects {
            if let Effect::Escalate(new) = effect
                && !self.tx.escalations_starting_with(new.id.as_str()).await?.is_empty()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub async fn new_escalation_id(&mut self) -> Result<EscalationId> {
        loop {
            let id = short_id(&entropy());
            if self.tx.escalations_starting_with(&id).await?.is_empty() {
                return Ok(id.into());
            }
        }
    }

    /// Gives the first run that was waiting for a host which this unlocks.
    pub async fn acknowledge(&mut self, escalation: &Escalation, by: &Actor) -> Result<Option<RunId>> {
        let stored = match &escalation.run {
            Some(run) => Some(self.tx.run(run.id).await?),
            None => None,
        };
        let before = self.tx.host_claims().await?;
        let mut shared = Shared { findings: Vec::new(), hosts: before.clone() };
        let manifest = stored.as_ref().map(|stored| &stored.snapshot.manifest);
        let effects = loopbot_engine::acknowledge(escalation, manifest, &mut shared, by, self.context())?;
        self.tx.save_host_claims(&before, &shared.hosts).await?;
        self.carry_out(stored.as_ref(), effects).await?;
        Ok(self.signals.front().map(|(run, _)| *run))
    }

    async fn carry_out(&mut self, stored: Option<&StoredRun>, effects: Vec<Effect>) -> Result<()> {
        let mut shown = Vec::new();
        for effect in effects {
            match (effect, stored) {
                (Effect::Signal { run, event }, _) => self.signals.push_back((run, event)),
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
                    self.acts.push(Act::Start { job, idempotent, snapshot: stored.snapshot.clone() });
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
                (effect, None) => tracing::error!(?effect, "this effect needs a run, and has none"),
            }
        }
        Ok(())
    }

    pub async fn commit(mut self) -> Result<()> {
        while let Some((run, event)) = self.signals.pop_front() {
            self.event(run, event).await?;
        }
        self.tx.commit().await?;
        if let Some((worker, _)) = &self.worker {
            self.acts.into_iter().for_each(|act| worker.act(self.service, act));
        }
        self.service.mail.values().for_each(|bell| bell.notify_one());
        Ok(())
    }
}
