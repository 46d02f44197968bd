//! After a failed plan, its `rollback` is offered as a child run. It never runs unasked.

use std::collections::BTreeMap;

use loopbot_model::{
    ApplyStep, Effect, Ending, Event, Gate, GateStep, JobId, JobResult, Loop, Offer, Output, Plan, Progress, Reason,
    Run, RunId, RunName, Sha256, Snapshot, Step, StepId, StepKind, StepResult,
};

use crate::machine::Machine;

impl Machine<'_> {
    pub fn offer_rollback(&mut self, gate: &Gate) {
        let Some(Offer { plan: failed, destination, .. }) = &gate.subject.offer else { return };
        let Some(settings) = self.manifest.step(&gate.step).and_then(Step::as_gate) else { return };
        let Some(apply) = self.manifest.apply_of(&gate.step) else { return };
        let title = format!("Roll back: {}", failed.title);
        let plan = Plan {
            why: Some(format!("That plan failed in {} (gate {}). These commands undo it.", self.run.name(), gate.id)),
            rule: failed.rule.clone(),
            ..Plan::new(title, failed.host.clone(), failed.risk, failed.rollback.clone())
        };
        let seed = Sha256::of_parts([self.context.entropy.bytes().as_slice(), gate.id.as_str().as_bytes()]);
        let name = RunName { id: RunId::from_seed(&seed), ..self.run.name() };
        let (trigger, params, hosts) = (self.run.trigger.clone(), self.run.params.clone(), self.run.hosts.clone());
        let mut child = Run::new(name, trigger, params, hosts, self.context.now);
        child.parent = Some(self.run.name());
        child.typed_by = self.run.typed_by.clone();
        // The child has no planning step: it starts as if one had printed this plan.
        let planner = StepId::from("plan");
        let result = StepResult { ok: true, output: Some(Output::Plan(Box::new(plan))), ..StepResult::default() };
        child.steps.insert(planner.clone(), Progress::Done);
        child.results.insert(planner.clone(), result);
        // Nor does it look its host up. It must go where the plan went, and be on offer before a queued plan starts.
        let lookup = JobId { run: child.id, serial: child.jobs };
        child.steps.insert("rollback".into(), Progress::Resolving(Some(lookup)));

        let ask =
            GateStep { plan: Some(planner), prompt: None, artifacts: Vec::new(), push_back: None, ..settings.clone() };
        let undo = ApplyStep { gate: "rollback".into(), ..apply.clone() };
        let step = |id: &str, action| Step {
            id: id.into(),
            needs: Vec::new(),
            condition: None,
            allow_failure: None,
            is_final: false,
            action,
        };
        let manifest = Loop {
            objective: format!("A failed plan of {} is undone.", self.run.name()),
            env: BTreeMap::new(),
            intake: None,
            webhook: None,
            worktree: None,
            steps: vec![step("rollback", StepKind::Gate(ask)), step("undo", StepKind::Apply(undo))],
            ..self.manifest.clone()
        };
        let snapshot = Snapshot { manifest, files: BTreeMap::new() };
        self.effects.push(Effect::Spawn { run: Box::new(child), snapshot: Box::new(snapshot) });
        let event = Event::Finished { job: lookup, result: JobResult::Resolved(Ok(destination.clone())) };
        self.effects.push(Effect::Signal { run: lookup.run, event });
    }

    pub fn supersede(&mut self, by: &RunName) {
        if self.run.gates.iter().all(|gate| gate.application.is_none()) {
            let detail = format!("A plan of {by} has touched the host since, so this rollback may no longer fit.");
            self.close(Ending::new(Reason::Superseded, detail));
        }
    }
}
