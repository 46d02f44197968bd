//! Works out which agent's answer a gate asks people to trust.

use loopbot_model::{Attribution, GateStep, Step, StepId};

use crate::run::machine::RunMachine;

impl RunMachine<'_> {
    /// Returns the planner's own attribution, or else that of an answer from which the plan or the card is made. An
    /// answer with a warning is preferred.
    pub fn credit_at(&self, gate: &StepId, settings: &GateStep) -> Option<Attribution> {
        let own = |step: &StepId| self.run.results.get(step)?.attribution.clone();
        if let Some(attribution) = settings.plan.as_ref().and_then(own) {
            return Some(attribution);
        }
        let read = self.manifest.step(settings.plan.as_ref().unwrap_or(gate))?.inputs();
        let is_shown = |step: &&Step| {
            let artifact = step.as_task().and_then(|task| task.artifact.as_ref());
            read.touch(&format!("steps.{}", step.id)) || artifact.is_some_and(|name| settings.artifacts.contains(name))
        };
        let credits = self.manifest.all_steps().into_iter().filter(is_shown).filter_map(|step| own(&step.id));
        credits.max_by_key(|attribution| (attribution.is_in_doubt(), attribution.warnings().len()))
    }
}
