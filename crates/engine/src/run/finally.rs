//! Steps with `finally`. They run in order once all else is over, however the run ends.

use std::time::Duration;

use loopbot_model::{FinalSteps, Progress, Step};

use crate::run::machine::RunMachine;

/// Steps with `finally` run even when the wall-clock budget is spent, so each needs a timeout of its own.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5 * 60);

impl RunMachine<'_> {
    /// Advances the steps with `finally`. Returns whether they are all done.
    pub fn final_steps(&mut self) -> bool {
        let manifest = self.manifest;
        for step in manifest.final_steps() {
            let is_stopped = *self.run.final_steps.get_or_insert(FinalSteps::Going) == FinalSteps::Stopped;
            if !self.run.steps.contains_key(&step.id) && is_stopped {
                self.skip(step, Progress::Skipped);
            } else if !self.run.steps.contains_key(&step.id) {
                self.enter_if_wanted(step);
            }
            self.advance_all(std::slice::from_ref(step));
            if !self.run.steps.get(&step.id).is_some_and(Progress::is_settled) {
                return false;
            }
        }
        true
    }

    /// Whether the run's ending keeps this step from starting anything more.
    pub fn is_cut_off(&self, step: &Step) -> bool {
        if step.is_final { self.run.final_steps == Some(FinalSteps::Stopped) } else { self.run.ending.is_some() }
    }
}
