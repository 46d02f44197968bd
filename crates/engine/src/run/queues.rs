//! Jobs for workers: which queue takes each, and trouble with a queue.

use loopbot_model::{Cause, Concern, Dispatch, Ending, Exit, HostName, Job, JobId, JobResult, QueueName, Reason, Work};

use crate::run::machine::RunMachine;

impl RunMachine<'_> {
    pub fn queue_of(&self, host: Option<&HostName>) -> Option<QueueName> {
        self.context.config.queue_of(self.manifest, host)
    }

    /// Picks the queue for a job. The bot handles a gate's files itself, and a command goes to the queue that was
    /// approved.
    pub fn queue_for(&self, host: Option<&HostName>, work: &Work) -> Option<QueueName> {
        match work {
            Work::Freeze { .. } | Work::Restore { .. } => None,
            Work::Command(command) => command.approval_proof.as_ref()?.subject.offer.as_ref()?.queue.clone(),
            Work::Resolve { .. } | Work::Step(_) | Work::Agent(_) => self.queue_of(host),
        }
    }

    pub fn note_dispatch(&mut self, Job { id, step, host, queue, work }: &Job) {
        let is_a_step = work.is_a_step();
        let uses_files = work.uses_files();
        let dispatch =
            |queue| Dispatch { job: *id, step: step.clone(), host: host.clone(), queue, is_a_step, uses_files };
        self.run.dispatched.extend(queue.clone().map(dispatch));
    }

    /// Records that a job on a queue has ended, and raises or ends the escalation for a queue with no worker.
    pub fn note_return(&mut self, job: JobId, result: &JobResult) {
        let Some(Dispatch { step, host, queue, .. }) = self.run.dispatch_of(job).cloned() else { return };
        self.run.dispatched.retain(|each| each.job != job);
        let cause = Cause::NoWorker { queue: queue.clone() };
        let had_no_worker = matches!(result, JobResult::Ran(ran) if matches!(ran.exit, Exit::NoWorker(_)));
        let place = (step.clone(), host);
        _ = if had_no_worker { self.run.unserved.insert(place) } else { self.run.unserved.remove(&place) };
        match result {
            _ if had_no_worker && !self.has_escalated(&cause) => {
                self.escalate(cause, format!("Step {step} did not start, as no worker took it from {queue}."), "", []);
            }
            // None of these results shows that a worker is there.
            JobResult::Ran(ran) if matches!(ran.exit, Exit::NoWorker(_) | Exit::NotStarted(_) | Exit::Cancelled) => {}
            JobResult::Lost(_) => {}
            _ => self.with_loop(|machine| machine.recover(&cause)),
        }
    }

    /// Whether the run's failure has already been escalated, as a queue that has no worker.
    pub fn is_caused_by_no_worker(&self, ending: &Ending) -> bool {
        let had_no_worker = |concern: &Concern| {
            let mut unserved = self.run.unserved.iter();
            unserved.any(|(step, host)| {
                concern.step.as_ref() == Some(step) && (concern.host.is_none() || concern.host == *host)
            })
        };
        let mut causes = self.shared.escalations.iter().map(|each| &each.trouble.cause);
        ending.reason == Reason::StepFailed
            && ending.about.iter().all(had_no_worker)
            && causes.any(|cause| matches!(cause, Cause::NoWorker { .. }) && self.has_escalated(cause))
    }

    fn has_escalated(&self, cause: &Cause) -> bool {
        let mut live = self.shared.escalations.iter().filter(|each| each.over.is_none() && each.quiet_since.is_none());
        live.any(|each| each.trouble.cause == *cause && each.trouble.run == Some(self.run.name()))
    }
}
