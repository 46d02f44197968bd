//! A job that has gone quiet is escalated, and left running: only a person can tell slow from stuck.

use loopbot_model::{Cause, Closure, Concern, Exit, Gate, JobId, Trouble, text, time};

use crate::run::machine::RunMachine;
use crate::steps::task::{on, which};

impl RunMachine<'_> {
    pub fn stalled(&mut self, job: JobId, tail: &str) {
        let of_gate = |gate: &Gate| {
            let execution = gate.executions().iter().find(|each| each.job == job && each.ended.is_none())?;
            let what = format!(
                "The approved command “{}”{}",
                text::one_line(&execution.text, 200),
                on(gate.plan().map(|plan| &plan.host))
            );
            Some((gate.step.clone(), gate.plan().map(|plan| plan.host.clone()), what))
        };
        let of_step = self
            .run
            .attempt_of(job)
            .map(|(step, attempt)| (step.clone(), attempt.host.clone(), format!("Step {step}{}", which(attempt))));
        let Some((step, host, what)) = of_step.or_else(|| self.run.gates.iter().find_map(of_gate)) else { return };
        self.run.stalled.insert(job);
        let detail = format!("{what} has printed nothing for {}.", time::in_words(self.manifest.stall_after));
        self.escalate(Cause::Stalled, detail, tail, [Concern::step(&step, host.as_ref(), &format!("step {step}"))]);
    }

    /// Ends a job's stall. `exit` is how the job ended, or `None` if it has printed something.
    pub fn end_stall(&mut self, job: JobId, exit: Option<&Exit>) {
        if !(self.run.stalled.remove(&job) && self.run.stalled.is_empty()) {
            return;
        }
        let run = self.run.name();
        let is_well = exit.is_none_or(|exit| *exit == Exit::Code(0));
        if let Some((step, attempt)) = self.run.attempt_of(job).filter(|_| !is_well && self.run.is_triggered()) {
            let detail =
                format!("Step {step}{} stalled in {run}, and has since ended without passing.", which(attempt));
            return self.with_loop(|machine| machine.stall_outlasts(&run, &detail));
        }
        let how = if is_well { Closure::Recovered } else { Closure::Obsolete };
        let is_own = |trouble: &Trouble| trouble.cause == Cause::Stalled && trouble.run.as_ref() == Some(&run);
        self.with_loop(|machine| machine.close(how, is_own));
    }
}
