//! Push back: forget a step and all that follows it, and do them again with the notes.

use std::collections::BTreeSet;

use loopbot_model::{Feedback, Gate, GateStep, Loop, Refusal, Run, Step, StepId, StepKind, all_steps, downstream};

use crate::run::machine::RunMachine;

/// Every step that a push-back at this gate does again.
fn redone<'m>(manifest: &'m Loop, gate: &Gate, settings: &GateStep) -> Vec<&'m Step> {
    let siblings = manifest.siblings(&gate.step);
    let ids = settings.push_back.as_ref().map(|target| downstream(siblings, target)).unwrap_or_default();
    siblings
        .iter()
        .filter(|step| ids.contains(&step.id))
        .flat_map(|step| all_steps(std::slice::from_ref(step)))
        .collect()
}

pub(crate) fn check(run: &Run, manifest: &Loop, gate: &Gate, settings: &GateStep) -> Result<(), Refusal> {
    if settings.push_back.is_none() {
        return Err(Refusal::NothingToRedo(gate.id.clone()));
    }
    if !crate::policy::has_push_backs_left(run, &gate.step, settings) {
        return Err(Refusal::TooManyPushBacks(settings.max_push_backs));
    }
    let running = run.step_jobs();
    for step in redone(manifest, gate, settings).into_iter().filter(|step| run.steps.contains_key(&step.id)) {
        if let StepKind::Apply(apply) = &step.action
            && run.gate_of(&apply.gate).is_some_and(|gate| gate.application.is_some())
        {
            return Err(Refusal::WouldCrossApply(step.id.clone()));
        }
        if running.iter().any(|(id, _)| **id == step.id) {
            return Err(Refusal::WouldRedoRunning(step.id.clone()));
        }
    }
    Ok(())
}

impl RunMachine<'_> {
    pub fn rewind(&mut self, gate: &Gate, settings: &GateStep, notes: String) {
        let ids: BTreeSet<&StepId> = redone(self.manifest, gate, settings).into_iter().map(|step| &step.id).collect();
        self.withdraw(&format!("Gate {} was pushed back, so this will be asked again.", gate.id), |id| {
            ids.contains(id)
        });
        self.release_claims(|claim| claim.repeat.as_ref().is_some_and(|repeat| ids.contains(repeat)));
        self.run.steps.retain(|id, _| !ids.contains(id));
        let count = self.run.push_backs(&gate.step) + 1;
        self.run.feedback.retain(|feedback| feedback.gate != gate.step);
        self.run.feedback.push(Feedback { gate: gate.step.clone(), notes, count });
    }
}
