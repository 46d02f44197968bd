//! Queues traces and failures for monitoring services, in the transaction that causes them.

use loopbot_model::Job;
use loopbot_model::{Escalation, Export, JobStart, Loop, Run, Sink, TraceSegment};

use crate::Result;
use crate::transaction::Transaction;

const TRACED: [Sink; 2] = [Sink::LangSmith, Sink::Collector];

impl Transaction<'_> {
    /// Records when a step starts, for its trace. A command's times are already in its gate, so this does not delay
    /// one.
    pub(super) async fn note_start(&mut self, job: &Job, manifest: &Loop) -> Result<()> {
        if job.work.is_a_step() && TRACED.iter().any(|sink| self.config.sends_to(*sink, Some(manifest)).is_some()) {
            let start =
                JobStart { serial: job.id.serial, step: job.step.clone(), host: job.host.clone(), at: self.now };
            self.tx.note_job_start(job.id.run, &start).await?;
        }
        Ok(())
    }

    pub(super) async fn export_trace(&mut self, run: &Run, manifest: &Loop) -> Result<()> {
        let Some((reason, ended_at)) = run.reason().zip(run.ended_at) else { return Ok(()) };
        let trace = Export::Trace(TraceSegment { run: run.id, extensions: run.extensions.len(), ended_at, reason });
        for sink in TRACED {
            if let Some(setting) = self.config.sends_to(sink, Some(manifest)) {
                self.tx.queue_export((sink, setting), Some(&run.loop_name), &trace, self.now).await?;
            }
        }
        Ok(())
    }

    /// Queues a failure for Sentry each time an escalation's trouble happens, but not when only its status changes.
    pub(super) async fn export_failure(&mut self, escalation: &Escalation) -> Result<()> {
        if escalation.last_at != self.now || !self.config.telemetry.built.contains(&Sink::Sentry) {
            return Ok(());
        }
        let name = escalation.loop_name.as_ref();
        let snapshot = if let Some(name) = name { self.tx.last_good(name).await? } else { None };
        // A manifest that has never loaded may hold an opt-out.
        if name.is_some() && snapshot.is_none() {
            return Ok(());
        }
        if let Some(dsn) = self.config.sends_to(Sink::Sentry, snapshot.as_ref().map(|each| &each.manifest)) {
            let failure = Export::Failure(Box::new(escalation.clone()));
            self.tx.queue_export((Sink::Sentry, dsn), name, &failure, self.now).await?;
        }
        Ok(())
    }
}
