//! After a failed plan, its `rollback` is offered as a child run. It never runs unasked.

use std::collections::BTreeMap;

use loopbot_model::{
    ApplyStep, ClaimKind, Effect, Ending, Event, Gate, GateStep, HostClaim, JobId, JobResult, Loop, Offer, Output,
    Plan, Progress, Reason, Run, RunId, RunName, Sha256, Snapshot, Step, StepId, StepKind, StepResult,
};

use crate::findings::inspection::InspectionResult;
use crate::run::machine::RunMachine;

impl RunMachine<'_> {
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
        let trigger = self.run.trigger.clone();
        let params = self.run.params.clone();
        let hosts = self.run.hosts.clone();
        let mut child = Run::new(name, trigger, params, hosts, self.context.now);
        child.parent = Some(self.run.name());
        child.focus.extend(gate.evidence.as_ref().map(|evidence| evidence.id.clone()));
        child.typed_by = self.run.typed_by.clone();
        // The child has no planning step: it starts as if one had printed this plan.
        let planner = StepId::from("plan");
        let result = StepResult { ok: true, output: Some(Output::Plan(Box::new(plan))), ..StepResult::default() };
        child.steps.insert(planner.clone(), Progress::Done);
        child.results.insert(planner.clone(), result);
        // The child does not look its host up either. It must go where the plan went, and be on offer before a queued
        // plan starts.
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

    /// A rollback must not undo what someone has repaired since. Its host is healthy if the finding that the plan was
    /// for is resolved and no trouble has begun since, or if a later inspection finds nothing there at all.
    pub fn withdraw_rollbacks_after(&mut self, report: &InspectionResult) {
        let is_typed = self.inspects_unusually();
        self.withdraw_rollbacks(|RunMachine { shared, .. }, claim| {
            let is_resolved = |id: &_| shared.resolved.iter().any(|gone| gone.is(id) && gone.history.dropped.is_none());
            let is_mended = claim.finding.as_ref().is_some_and(is_resolved)
                && claim.failed_at.is_some_and(|at| !shared.has_trouble_since(&claim.host, at));
            let host = Some(claim.host.clone());
            let answer = report.answer_for(&host).filter(|_| !is_typed);
            let is_clean = answer.is_some_and(|answer| answer.is_complete && answer.by.number > claim.after_inspection)
                && shared.findings.iter().all(|open| open.finding.host.is_some() && open.finding.host != host);
            is_mended || is_clean
        });
    }

    /// In a loop with no findings, withdraws earlier rollbacks once a later run's goal holds without any plan.
    pub fn withdraw_rollbacks_if_idle(&mut self, reason: Reason) {
        let is_idle = reason == Reason::NothingToDo && self.run.taken.is_none() && !self.manifest.has_findings();
        if is_idle && self.manifest.unusual_params(&self.run.params).is_empty() {
            self.withdraw_rollbacks(|machine, claim| claim.run.number < machine.run.number);
        }
    }

    fn withdraw_rollbacks(&mut self, is_healthy: impl Fn(&Self, &HostClaim) -> bool) {
        let is_own =
            |claim: &&HostClaim| claim.kind == ClaimKind::Rollback && claim.run.loop_name == self.run.loop_name;
        let needless = self.shared.hosts.iter().filter(is_own).filter(|claim| is_healthy(self, claim));
        let signal =
            |claim: &HostClaim| Effect::Signal { run: claim.run.id, event: Event::SeenHealthy { by: self.run.name() } };
        let signals: Vec<_> = needless.map(signal).collect();
        self.effects.extend(signals);
    }

    pub fn seen_healthy(&mut self, by: &RunName) {
        self.withdraw_rollback(format!("{by} has seen that the trouble is over, so this rollback could now do harm."));
    }

    pub fn supersede(&mut self, by: &RunName) {
        self.withdraw_rollback(format!(
            "A plan of {by} has touched the host since, so this rollback may no longer fit."
        ));
    }

    fn withdraw_rollback(&mut self, why: String) {
        if self.run.gates.iter().all(|gate| gate.application.is_none()) {
            self.close(Ending::new(Reason::Superseded, why));
        }
    }
}
