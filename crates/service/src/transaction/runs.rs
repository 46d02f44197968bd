//! Starts a run, and applies an event to one.

use std::sync::Arc;

use futures::future::BoxFuture;
use loopbot_engine::{Context, RunRequest, policy};
use loopbot_model::{
    Audit, Event, LoopName, Receipt, Refusal, Run, RunId, RunName, RunState, Snapshot, Trigger, redact_json,
};
use loopbot_store::StoredRun;
use tracing::{Instrument, Span};

use crate::base::spans;
use crate::transaction::Transaction;
use crate::transaction::effects::EffectSource;
use crate::transaction::executor::{AfterCommit, PendingJob};
use crate::transaction::loops::state_of;
use crate::{Error, Result};

/// One transaction starts at most this many runs for a backlog of webhook events. The scheduler works off the rest.
const MOST_WEBHOOK_RUNS: usize = 10;

impl Transaction<'_> {
    /// The loop's runs that have not ended, apart from rollbacks.
    pub async fn active_runs(&mut self, name: &LoopName) -> Result<Vec<(RunName, RunState)>> {
        let active = self.tx.active_runs(name).await?.into_iter().filter(|run| !run.is_rollback);
        Ok(active.map(|run| (run.name, run.state)).collect())
    }

    /// Starts a run. A refusal writes nothing.
    pub async fn start_run(&mut self, snapshot: &Snapshot, request: RunRequest) -> Result<RunName> {
        let loop_name = snapshot.manifest.name.clone();
        let active = self.active_runs(&loop_name).await?;
        let number = self.tx.next_run_number(&loop_name).await?;
        let name = RunName { id: RunId(self.base.setup.ids.draw()), number, loop_name };
        let run = loopbot_engine::begin(&snapshot.manifest, name, request, &active, self.context(None))?;
        if run.question.is_none() {
            self.tx.note_version(&run.loop_name, Some(snapshot.manifest.sha256), self.now).await?;
        }
        let span = spans::of_run(run.id);
        spans::describe(&span, &run, &Event::Wake);
        tracing::info!(parent: &span, run = %run.name(), "started {}", run.trigger);
        self.add_run(&run, snapshot).await?;
        Ok(run.name())
    }

    /// Starts a run for a loop's oldest webhook event, if it has one and is free. Returns whether it did.
    pub async fn start_webhook_run(&mut self, name: &LoopName) -> Result<bool> {
        if self.webhook_runs >= MOST_WEBHOOK_RUNS {
            return Ok(false);
        }
        let state = state_of(&mut self.tx, name, self.now).await?;
        if !policy::may_start_webhook_run(&state, self.context(Some(name))) {
            return Ok(false);
        }
        let (Some(event), Some(snapshot)) = (self.tx.oldest_hook(name).await?, self.tx.last_good(name).await?) else {
            return Ok(false);
        };
        let request = RunRequest { body: Some(Arc::new(event.body)), ..RunRequest::new(Trigger::Webhook) };
        match self.start_run(&snapshot, request).await {
            Ok(_) => {
                self.webhook_runs += 1;
                Ok(self.tx.drop_hook(event.seq).await.map(|()| true)?)
            }
            Err(Error::Refused(Refusal::Overlap { .. })) => Ok(false),
            Err(Error::Refused(why)) => {
                tracing::error!(%name, %why, "an event cannot start its run, and goes on waiting");
                Ok(false)
            }
            Err(other) => Err(other),
        }
    }

    pub(super) async fn add_run(&mut self, run: &Run, snapshot: &Snapshot) -> Result<()> {
        self.tx.add_run(run, snapshot).await?;
        // An audit row can never be redacted later. What was typed stays exact, as it is refused if it holds a secret.
        let mut params = run.params.clone();
        let typed = snapshot.manifest.typed_params(&run.params);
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

    /// Takes over a run whose executor has gone.
    pub async fn adopt(&mut self, id: RunId) -> Result<()> {
        let StoredRun { run, snapshot, .. } = self.tx.run(id).await?;
        let adopted = run.dispatched.into_iter().map(PendingJob::Adopted);
        self.after_commit.extend(adopted.map(|job| AfterCommit::Start(job, snapshot.clone())));
        self.run_event(id, Event::Crashed).await.map(drop)
    }

    /// Has the engine decide, and writes the outcome. A refusal writes nothing.
    pub fn run_event(&mut self, id: RunId, event: Event) -> BoxFuture<'_, Result<Receipt>> {
        Box::pin(async move {
            let span = spans::of_run(id);
            self.decide(id, event, &span).instrument(span.clone()).await
        })
    }

    async fn decide(&mut self, id: RunId, event: Event, span: &Span) -> Result<Receipt> {
        let mut stored = self.tx.run(id).await?;
        // A run that cannot be read is ended first, so the event then meets a run that has ended.
        if stored.damage.is_some() && event != Event::Crashed {
            Box::pin(self.decide(id, Event::Crashed, span)).await?;
            stored = self.tx.run(id).await?;
        }
        spans::describe(span, &stored.run, &event);
        self.fills_slots |= matches!(event, Event::Finished { .. });
        let snapshot = stored.snapshot.clone();
        let manifest = &snapshot.manifest;
        let name = Some(&manifest.name);
        let mut before = self.read_shared(name).await?;
        match &event {
            Event::Reported { job, .. } => {
                before.costs = self.tx.costs(self.config.start_of_day(self.now), Some(*job)).await?
            }
            Event::Extend { .. } => before.active = self.active_runs(&manifest.name).await?,
            _ => {}
        }
        // All of a run's jobs are with one process. In any other, the engine only marks the run as due.
        let epoch =
            self.epoch().filter(|own| stored.owner.is_none_or(|owner| owner == *own) || event == Event::Crashed);
        // While other runs wait for a slot, the one that a job frees is not its own run's. The commit hands it out.
        let must_take_turns = matches!(event, Event::Finished { .. }) && stored.run.queued;
        let is_behind = must_take_turns && self.tx.queued_runs(1, self.epoch()).await? != [id];
        let share = self.slot_share.take().unwrap_or(if is_behind { 0 } else { usize::MAX });
        let (run, after, outcome) = loop {
            let mut run = stored.run.clone();
            let mut shared = before.clone();
            let context = self.context(name);
            let free_slots = context.free_slots.min(share);
            let context = Context { may_start: self.may_start && epoch.is_some(), free_slots, ..context };
            let outcome = match &stored.damage {
                None => loopbot_engine::decide(&mut run, manifest, &mut shared, &event, context)?,
                Some(why) => loopbot_engine::end_unreadable(&mut run, manifest, &mut shared, why, context),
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
            self.after_commit.extend((!run.hosts.is_empty()).then_some(AfterCommit::CloseConnections(id)));
        }
        self.has_put_work_off |= run.due && self.may_start && epoch.is_some();
        let may_change_status = policy::may_change_status(&stored.run, &run);
        let wake_at = loopbot_engine::wake_at(&run, manifest);
        self.tx.save_run(&mut stored, run, (&event, self.now), wake_at, epoch).await?;
        self.save_shared(name, &before, &after).await?;
        if may_change_status {
            self.post_status(&stored).await?;
        }
        self.carry_out(EffectSource { name, manifest: Some(manifest), run: Some(&stored) }, outcome.effects).await?;
        if manifest.webhook.is_some() && stored.run.state() != RunState::Running {
            self.freed.push(manifest.name.clone());
        }
        Ok(outcome.receipt)
    }

    /// Whether the new gates' ids are unused. Short random ids can collide, and then the engine must draw again.
    async fn gate_ids_are_new(&mut self, run: &Run, old_gates: usize) -> Result<bool> {
        for gate in run.gates.iter().skip(old_gates).filter(|gate| gate.in_rollout.is_none()) {
            let is_doubled = run.gates.iter().filter(|other| other.id == gate.id).count() > 1;
            if is_doubled || self.tx.run_of_gate(&gate.id).await?.is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
