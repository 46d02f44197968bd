//! After a crash: what may run again, and what a person must look at.

use loopbot_model::{AttemptState, Exit, JobId, Loop, Progress, Ran, Run, Step};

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
        let own: Vec<_> = self.run.open_jobs().filter(|job| self.run.dispatch_of(*job).is_none()).collect();
        self.lose(&own, "loopbot went down before it ended");
    }

    /// Nobody will say how these jobs ended.
    pub fn lose(&mut self, jobs: &[JobId], why: &str) {
        for job in jobs {
            self.stirred(*job, Some(&Exit::Cancelled));
        }
        let mut again = leftovers(self.run, self.manifest);
        again.retain(|job| jobs.contains(job));
        for progress in self.run.steps.values_mut() {
            match progress {
                Progress::Freezing(job) | Progress::Resolving(job) | Progress::Restoring(job) => {
                    job.take_if(|job| jobs.contains(job));
                }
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
        let lost = Ran::silent(Exit::Unknown(why.to_owned()));
        for job in jobs {
            self.attempt_ended(*job, &lost);
            self.command_ended(*job, &lost);
        }
    }
}
