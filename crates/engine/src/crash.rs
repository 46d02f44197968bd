//! After a crash: what may run again, and what a person must look at.

use loopbot_model::{AttemptState, Exit, Gate, JobId, Loop, Progress, Ran, Run, Step};

use crate::machine::Machine;
use crate::task::ended;

/// A step that takes the bot down each time must not do so for ever.
const MOST_CRASHES: u32 = 5;

/// The jobs that will run again, and whose processes must therefore be ended before `Event::Crashed`.
pub fn leftovers(run: &Run, manifest: &Loop) -> Vec<JobId> {
    let can_run_again = |step| manifest.step(step).and_then(Step::as_task).is_none_or(|task| task.idempotent);
    run.step_jobs().into_iter().filter(|(step, _)| can_run_again(step)).map(|(_, job)| job).collect()
}

impl Machine<'_> {
    pub fn recover(&mut self) {
        for job in self.run.stalled.clone() {
            self.stirred(job, Some(&Exit::Cancelled));
        }
        let again = leftovers(self.run, self.manifest);
        for progress in self.run.steps.values_mut() {
            match progress {
                Progress::Freezing(job) | Progress::Resolving(job) | Progress::Restoring(job) => *job = None,
                Progress::Working(attempts) => {
                    for attempt in attempts {
                        if matches!(attempt.state, AttemptState::Running(job) if again.contains(&job)) {
                            attempt.crashes += 1;
                            attempt.state = match attempt.crashes {
                                ..MOST_CRASHES => AttemptState::Ready,
                                times => {
                                    ended(Exit::NotStarted(format!("loopbot went down {times} times while it ran")))
                                }
                            };
                        }
                    }
                }
                _ => {}
            }
        }
        let lost = Ran::silent(Exit::Unknown("loopbot went down before it ended".into()));
        for job in self.run.step_jobs().into_iter().map(|(_, job)| job).collect::<Vec<_>>() {
            self.attempt_ended(job, &lost);
        }
        let commands = self.run.gates.iter().flat_map(Gate::executions).filter(|execution| execution.ended.is_none());
        for job in commands.map(|execution| execution.job).collect::<Vec<_>>() {
            self.command_ended(job, &lost);
        }
    }
}
