//! After a crash: what may run again, and what a person must look at.

use loopbot_model::{
    Applied, Attempt, AttemptState, ClaimKind, Ending, Exit, FinalSteps, Gate, JobId, Loop, Notice, Progress, Ran,
    Reason, Receipt, Run, RunState, SharedState, Step,
};

use crate::run::machine::{JobOwner, RunMachine};
use crate::steps::task::ended;
use crate::{Context, Outcome};

/// A step that takes the bot down each time must not do so for ever.
const MOST_CRASHES: u32 = 5;

/// The jobs that will run again, and whose processes must therefore be ended before `Event::Crashed`.
pub fn leftovers(run: &Run, manifest: &Loop) -> Vec<JobId> {
    let can_run_again = |step| manifest.step(step).and_then(Step::as_task).is_none_or(|task| task.idempotent);
    run.step_jobs().into_iter().filter(|(step, _)| can_run_again(step)).map(|(_, job)| job).collect()
}

/// Ends a run whose record cannot be read. `run` holds what could be recovered of it. No more of its work starts.
pub fn end_unreadable(
    run: &mut Run,
    manifest: &Loop,
    shared: &mut SharedState,
    why: &str,
    context: Context<'_>,
) -> Outcome {
    let mut machine = RunMachine::new(run, manifest, shared, context);
    let detail = format!("Its record in the store cannot be read ({why}), and has been set aside.");
    // A run that is out of budget could be extended, and would then start again from its first step.
    if machine.run.state().is_over() && machine.run.state() != RunState::BudgetExhausted {
        machine.tell(Notice::Trouble { detail, tail: String::new() });
    } else {
        machine.end_unread(format!("{detail} It may have done more than is shown here."));
    }
    Outcome { receipt: Receipt::Noted, effects: machine.effects }
}

impl RunMachine<'_> {
    fn end_unread(&mut self, detail: String) {
        let id = self.run.id;
        let why = "its run's record cannot be read";
        (self.run.ending, self.run.ended_at, self.run.final_steps) = (None, None, Some(FinalSteps::Stopped));
        self.lose(&self.run.open_jobs().collect::<Vec<_>>(), why);
        let begun = self.run.gates.iter().filter(|gate| gate.application.is_some() && gate.result().is_none());
        for gate in begun.map(|gate| gate.id.clone()).collect::<Vec<_>>() {
            let result = Some(Applied::Unknown(format!("it was started, and {why}")));
            self.change_gate(&gate, |gate| gate.application.iter_mut().for_each(|it| it.result = result.clone()));
        }
        // The run may not know what it has claimed, so its claims are found by the run id that they hold.
        self.shared.hosts.retain(|claim| claim.run.id != id || claim.is_lock());
        self.shared
            .hosts
            .iter_mut()
            .filter(|claim| claim.run.id == id)
            .for_each(|claim| claim.kind = ClaimKind::Unknown);
        self.shared.findings.iter_mut_where(|open| open.claimed_by == Some(id)).for_each(|open| open.claimed_by = None);
        self.close(Ending::new(Reason::OutcomeUnknown, detail));
        self.settle();
        self.note_questions();
    }

    pub fn recover(&mut self) {
        let own: Vec<_> = self.run.open_jobs().filter(|job| self.run.dispatch_of(*job).is_none()).collect();
        self.lose(&own, "loopbot went down before it ended");
    }

    /// Gives up on jobs whose results will never arrive.
    pub fn lose(&mut self, jobs: &[JobId], why: &str) {
        for job in jobs {
            self.end_stall(*job, Some(&Exit::Cancelled));
        }
        let is_lost = |gate: &Gate| gate.commands_run().any(|command| jobs.contains(&command.job));
        for application in self.run.gates.iter_mut_where(is_lost).filter_map(|gate| gate.application.as_mut()) {
            application.was_lost = true;
        }
        let mut again = leftovers(self.run, self.manifest);
        again.retain(|job| jobs.contains(job));
        for progress in self.run.steps.values_mut() {
            match progress {
                Progress::Freezing(job) | Progress::Resolving(job) | Progress::Restoring(job) => {
                    job.take_if(|job| jobs.contains(job));
                }
                Progress::LookingUp(lookups) => {
                    let lost = lookups.iter_mut_where(|lookup| lookup.job.is_some_and(|job| jobs.contains(&job)));
                    lost.for_each(|lookup| lookup.job = None);
                }
                Progress::Working(attempts) => {
                    let is_lost =
                        |each: &Attempt| matches!(each.state, AttemptState::Running(job) if again.contains(&job));
                    for attempt in attempts.iter_mut_where(is_lost) {
                        attempt.crashes += 1;
                        attempt.state = match attempt.crashes {
                            ..MOST_CRASHES => AttemptState::Ready,
                            times => ended(Exit::NotStarted(format!("loopbot went down {times} times while it ran"))),
                        };
                    }
                }
                _ => {}
            }
        }
        let lost = Ran::silent(Exit::Unknown(why.to_owned()));
        for job in jobs {
            match self.owner_of(*job) {
                Some(JobOwner::Task(step, task)) => self.attempt_ended(step, task, *job, &lost),
                Some(JobOwner::Plan(gate)) => self.command_ended(gate, *job, &lost),
                _ => {}
            }
        }
    }
}
