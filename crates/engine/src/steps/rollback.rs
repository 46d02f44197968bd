//! After a failed plan, its `rollback` is offered as a child run. It never runs unasked.

use std::collections::BTreeMap;

use loopbot_model::{
    ApplyStep, ClaimKind, CowList, Effect, Ending, Event, Gate, GateId, GateStep, HostClaim, Lookup, Loop, Offer,
    Output, Plan, Progress, Reason, RolloutRules, Run, RunId, RunName, Sha256, Snapshot, Step, StepId, StepKind,
    StepResult,
};

use crate::findings::inspection::InspectionResult;
use crate::run::machine::RunMachine;
use crate::steps::rollout::is_pending;

impl RunMachine<'_> {
    /// Offers the rollbacks of these failed plans on one card. They are one plan, or some of one rollout's.
    pub fn offer_rollback(&mut self, failed: &[&Gate]) {
        let Some(gate) = failed.first() else { return };
        let Some(settings) = self.manifest.step(&gate.step).and_then(Step::as_gate) else { return };
        let Some(apply) = self.manifest.apply_of(&gate.step) else { return };
        let why = format!("That plan failed in {} (gate {}). These commands undo it.", self.run.name(), gate.card_id());
        let mut planned = StepResult { ok: true, ..StepResult::default() };
        let mut lookups = CowList::default();
        for Offer { plan: failed, destination, .. } in failed.iter().filter_map(|gate| gate.subject.offer.as_ref()) {
            let title = format!("Roll back: {}", failed.title);
            let plan = Plan {
                why: Some(why.clone()),
                rule: failed.rule.clone(),
                env: failed.env.clone(),
                ..Plan::new(title, failed.host.clone(), failed.risk, failed.rollback.clone())
            };
            let result = StepResult { ok: true, output: Some(Output::Plan(Box::new(plan))), ..StepResult::default() };
            planned.hosts.insert(failed.host.clone(), result);
            lookups.push(Lookup { host: failed.host.clone(), job: None, found: Some(Ok(destination.clone())) });
        }
        let seed = Sha256::of_parts([self.context.entropy.bytes().as_slice(), gate.id.as_str().as_bytes()]);
        let name = RunName { id: RunId::from_seed(&seed), ..self.run.name() };
        let trigger = self.run.trigger.clone();
        let params = self.run.params.clone();
        let hosts = (*self.run.hosts).clone();
        let mut child = Run::new(name, trigger, params, hosts, self.context.now);
        child.parent = Some(self.run.name());
        child.focus.extend(failed.iter().filter_map(|gate| Some(gate.evidence.as_ref()?.id.clone())));
        child.typed_by = self.run.typed_by.clone();
        // The child has no planning step: it starts as if one had printed these plans.
        let planner = StepId::from("plan");
        child.steps.insert(planner.clone(), Progress::Done);
        child.results.insert(planner.clone(), planned.into());
        // The child does not look its hosts up either. It must go where the plans went, and be on offer before a queued
        // plan starts.
        child.steps.insert("rollback".into(), Progress::LookingUp(lookups));

        let ask = GateStep {
            plan: Some(planner),
            prompt: None,
            artifacts: Vec::new(),
            push_back: None,
            window: None,
            ..settings.clone()
        };
        // A host that is half changed must not wait for a window, or for another host's rollback to work.
        let rollout = RolloutRules { soak: None, max_failures: u32::MAX, ..apply.rollout.clone() };
        let undo = ApplyStep { gate: "rollback".into(), rollout, ..apply.clone() };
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
        if is_idle && self.run.kept_to.is_none() && self.manifest.unusual_params(&self.run.params).is_empty() {
            self.withdraw_rollbacks(|machine, claim| claim.run.number < machine.run.number);
        }
    }

    fn withdraw_rollbacks(&mut self, is_healthy: impl Fn(&Self, &HostClaim) -> bool) {
        let is_own =
            |claim: &&HostClaim| claim.kind == ClaimKind::Rollback && claim.run.loop_name == self.run.loop_name;
        let needless = self.shared.hosts.iter().filter(is_own).filter(|claim| is_healthy(self, claim));
        let signal = |claim: &HostClaim| Effect::Signal {
            run: claim.run.id,
            event: Event::SeenHealthy { by: self.run.name(), gate: Some(claim.gate.clone()) },
        };
        let signals: Vec<_> = needless.map(signal).collect();
        self.effects.extend(signals);
    }

    pub fn seen_healthy(&mut self, by: &RunName, gate: Option<&GateId>) {
        self.withdraw_rollback(
            gate,
            format!("{by} has seen that the trouble is over, so this rollback could now do harm."),
        );
    }

    pub fn supersede(&mut self, by: &RunName, gate: Option<&GateId>) {
        self.withdraw_rollback(
            gate,
            format!("A plan of {by} has touched the host since, so this rollback may no longer fit."),
        );
    }

    fn withdraw_rollback(&mut self, gate: Option<&GateId>, why: String) {
        let ending = Ending::new(Reason::Superseded, why);
        match gate.and_then(|id| self.run.gate(id)).filter(|gate| gate.in_rollout.is_some()).cloned() {
            Some(host) if is_pending(&host) => self.skip_host(&host, ending),
            None if self.run.gates.iter().all(|gate| gate.application.is_none()) => self.close(ending),
            _ => {}
        }
    }
}
