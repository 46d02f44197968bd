//! Extend gives a run that is out of budget the same budget again. The run inspects afresh, and redoes only what was
//! cut short.

use std::collections::BTreeSet;

use loopbot_model::{
    Actor, Applied, Audit, Effect, Extension, Gate, Progress, Refusal, RunState, Step, StepId, StepKind, Tried,
    Trouble, Verb, all_steps,
};

use crate::policy;
use crate::run::machine::RunMachine;

impl RunMachine<'_> {
    pub fn extend(&mut self, by: &Actor) -> Result<(), Refusal> {
        policy::authorize_for_loop(Verb::Extend, &by.name, Some(self.manifest), self.context.config)?;
        let others: Vec<_> = self.shared.active.iter().filter(|(run, _)| run.id != self.run.id).cloned().collect();
        policy::may_overlap(self.manifest, &others)?;
        if self.run.state() != RunState::BudgetExhausted {
            let name = self.run.name();
            return Err(Refusal::BadInput(format!("{name} is not out of budget, so there is nothing to extend.")));
        }
        let later = self.shared.state.intake_run;
        if self.manifest.intake.is_some() && later > self.run.number {
            let name = &self.run.loop_name;
            return Err(Refusal::AlreadySettled(format!("{name} #{later} has taken over its work.")));
        }
        // A command is allowed to finish past the budget, and that overrun must not use up the extension.
        self.run.clock.spent = self.run.clock.spent.min(self.run.wall_clock_budget(self.manifest));
        self.run.extensions.push(Extension { by: by.clone(), at: self.context.now });
        self.effects.push(Effect::Audit(Audit::Extended { by: by.clone() }));
        (self.run.ending, self.run.interrupt, self.run.final_steps, self.run.ended_at) = (None, None, None, None);

        let again = self.steps_to_redo();
        self.run.steps.retain(|id, _| !again.contains(id));
        self.run.feedback.retain(|feedback| !again.contains(&feedback.gate));
        let passed = |gate: &&Gate| gate.result().is_some_and(|result| !matches!(result, Applied::Stopped(_)));
        let tried: Vec<_> = self.run.gates.iter().filter(passed).filter_map(|gate| gate.evidence.as_ref()).collect();
        for run_finding in self
            .run
            .findings
            .iter_mut()
            .filter(|run_finding| !tried.iter().any(|evidence| evidence.id == run_finding.id))
        {
            run_finding.tried.take_if(|how| *how == Tried::Attempted);
        }

        let run = Some(self.run.name());
        let is_its_own = |trouble: &Trouble| trouble.cause.is_budget() && trouble.run == run;
        self.with_loop(|machine| machine.extended(by, is_its_own));
        Ok(())
    }

    /// Returns the steps to run again. An approval is used only once, so work that was cut short is planned and
    /// approved afresh.
    fn steps_to_redo(&self) -> BTreeSet<StepId> {
        let manifest = self.manifest;
        let is_cut = |step: &&Step| self.run.steps.get(&step.id).is_none_or(|progress| *progress == Progress::Failed);
        let behind = |step: &&Step| match &step.action {
            StepKind::Apply(apply) => manifest.step(&apply.gate),
            StepKind::Gate(gate) => gate.plan.as_ref().and_then(|plan| manifest.step(plan)),
            _ => None,
        };
        let cut = manifest.steps.iter().filter(is_cut).flat_map(|step| std::iter::successors(Some(step), behind));
        let was_started =
            |step: &&Step| step.as_task().is_some() && self.run.steps.get(&step.id) == Some(&Progress::Failed);
        let needed =
            manifest.steps.iter().filter(was_started).flat_map(|step| &step.needs).filter_map(|id| manifest.step(id));
        let questions = needed.filter(|step| step.as_gate().is_some_and(|gate| gate.plan.is_none()));
        let again = cut.chain(questions).chain(manifest.steps.iter().filter(|step| step.inspects() || step.is_final));
        again.flat_map(|step| all_steps(std::slice::from_ref(step))).map(|step| step.id.clone()).collect()
    }
}
