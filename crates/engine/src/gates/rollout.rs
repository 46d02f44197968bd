//! Opens one card for the plans of several hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use loopbot_model::{
    Applied, Attribution, Concern, Destination, Ending, Evidence, Gate, GateId, GateState, GateStep, Hold, HostName,
    InRollout, JobId, Lookup, Offer, Output, Plan, Progress, Reach, Reason, Risk, Rollout, Step, StepId, StepResult,
    Subject, Work, text,
};

use crate::run::machine::RunMachine;
use crate::steps::rollout::is_pending;

/// Each lookup is a process, so only this many run at once.
const MOST_LOOKUPS: usize = 16;

/// One host's plan, ready to be put on a card.
pub(crate) struct HostOffer {
    pub offer: Offer,
    pub evidence: Option<Evidence>,
    pub attribution: Option<Attribution>,
}

fn plan_in(result: &StepResult) -> Option<&Plan> {
    if let Some(Output::Plan(plan)) = result.output.as_ref().filter(|_| result.ok) { Some(plan) } else { None }
}

impl RunMachine<'_> {
    /// Begins to look up the hosts that have a plan. Returns `false` if none has.
    pub fn begin_lookups(&mut self, step: &Step, planned: &StepResult) -> bool {
        let plans: Vec<_> = planned.hosts.values().filter_map(plan_in).collect();
        let Some(first) = plans.first() else { return false };
        // One finding can need different fixes on different hosts. Each fix gets a card, and a round, of its own.
        let is_for_findings = self.claimed(&step.id).is_some();
        let (same, others): (Vec<&Plan>, Vec<&Plan>) =
            plans.iter().partition(|plan| !is_for_findings || plan.rule == first.rule);
        let claim = |plan: &&Plan| self.claimed_on(&step.id, Some(&plan.host)).filter(|id| id.host.is_some()).cloned();
        let for_later: Vec<_> = others.iter().filter_map(claim).collect();
        self.give_back_claims(for_later.iter().collect());
        let lookups = same.iter().map(|plan| Lookup { host: plan.host.clone(), job: None, found: None });
        self.set(&step.id, Progress::LookingUp(lookups.collect()));
        true
    }

    /// Looks up where each host's commands really go, and then asks. Returns whether the step has moved on.
    pub fn look_up(&mut self, step: &Step, settings: &GateStep) -> bool {
        let Some(Progress::LookingUp(mut lookups)) = self.run.steps.get(&step.id).cloned() else { return false };
        if self.run.ending.is_some() {
            return false;
        }
        let mut running = lookups.iter().filter(|lookup| lookup.job.is_some()).count();
        for at in 0..lookups.len() {
            if lookups[at].job.is_some() || lookups[at].found.is_some() || running >= MOST_LOOKUPS {
                continue;
            }
            match self.reach(&lookups[at].host) {
                Err(why) => lookups[at].found = Some(Err(why)),
                Ok(Reach::Local) => lookups[at].found = Some(Ok(Destination::Local)),
                Ok(Reach::Ssh(_)) if !self.may_start() => {}
                Ok(Reach::Ssh(target)) => {
                    lookups[at].job =
                        Some(self.start(&step.id, Some(lookups[at].host.clone()), Work::Resolve { target }, true));
                    running += 1;
                }
            }
        }
        if lookups.iter().any(|lookup| lookup.found.is_none()) {
            self.set(&step.id, Progress::LookingUp(lookups));
            return false;
        }
        let found = lookups.iter().filter_map(|lookup| Some(lookup.found.clone()?.map(|to| (lookup.host.clone(), to))));
        match found.collect() {
            Ok(destinations) => self.ask_about_hosts(step, settings, destinations),
            Err(why) => self.fail(step, why, ""),
        }
        true
    }

    pub fn looked_up(&mut self, step: &StepId, job: JobId, found: &Result<Destination, String>) {
        let Some(Progress::LookingUp(lookups)) = self.run.steps.get_mut(step) else { return };
        for lookup in lookups.iter_mut_where(|lookup| lookup.job == Some(job)) {
            let found = found.clone().map_err(|why| format!("ssh cannot say where {} is: {why}", lookup.host));
            // At a shutdown the lookup may have been cancelled, so it is left for the next start.
            (lookup.job, lookup.found) = (None, Some(found).filter(|found| found.is_ok() || self.context.may_start));
        }
    }

    fn ask_about_hosts(&mut self, step: &Step, settings: &GateStep, mut destinations: BTreeMap<HostName, Destination>) {
        let planned =
            settings.plan.as_ref().and_then(|planner| self.run.results.get(planner)).cloned().unwrap_or_default();
        let mut offers = Vec::new();
        let mut left_out = BTreeMap::new();
        let mut holds = Vec::new();
        // After Extend the step plans for every host again. A repeat, though, may well have another plan for a host.
        let is_done = |gate: &&Gate| gate.step == step.id && gate.result().is_some_and(Applied::passed);
        let changed = self.run.gates.iter().filter(is_done).filter(|_| self.repeats_around(&step.id).is_empty());
        let changed: BTreeSet<_> = changed.filter_map(Gate::host).cloned().collect();
        for (host, result) in &planned.hosts {
            let why = match (plan_in(result), destinations.remove(host), &result.output) {
                _ if changed.contains(host) => "This run has changed it already.".to_owned(),
                (Some(plan), Some(destination), _) => match self.evidence(&step.id, Some(plan)) {
                    Ok(evidence) => {
                        let attribution = result.attribution.clone().or_else(|| self.credit_at(&step.id, settings));
                        offers.push(HostOffer { offer: self.offer(plan.clone(), destination), evidence, attribution });
                        continue;
                    }
                    Err(hold) => {
                        holds.push(hold);
                        why_held(hold).to_owned()
                    }
                },
                (Some(_), None, _) => "It needs another fix, which gets a card of its own.".to_owned(),
                (None, _, Some(Output::NoPlan(none))) => text::one_line(&none.no_plan, 200),
                (None, ..) => "Its planning step failed.".to_owned(),
            };
            left_out.insert(host.clone(), why);
        }
        if offers.is_empty() {
            return self.skip(step, Progress::Held(holds.into_iter().min().unwrap_or(Hold::Skipped)));
        }
        let Some((subject, replaces)) = self.subject_for(step, settings) else { return };
        // One plan needs a rollout's card only to name the hosts that are left out. Findings get notices for that.
        let is_alone = offers.len() == 1;
        match offers.pop_if(|only| is_alone && (left_out.is_empty() || only.evidence.is_some())) {
            Some(HostOffer { offer, evidence, attribution }) => {
                let gate =
                    self.new_gate(&step.id, settings, Subject { offer: Some(offer), ..subject }, evidence, replaces);
                self.present(Gate { attribution, ..gate }, Vec::new(), settings);
            }
            None => self.open_rollout(&step.id, settings, (subject, offers, left_out), replaces),
        }
    }

    pub fn open_rollout(
        &mut self,
        step: &StepId,
        settings: &GateStep,
        (subject, offers, left_out): (Subject, Vec<HostOffer>, BTreeMap<HostName, String>),
        replaces: Option<GateId>,
    ) {
        let mut parts = Vec::new();
        for HostOffer { offer, evidence, attribution } in offers {
            let subject = Subject { offer: Some(offer), ..Subject::default() };
            parts.push(Gate { attribution, ..self.new_gate(step, settings, subject, evidence, None) });
        }
        let rules = self.manifest.apply_of(step).map(|apply| apply.rollout.clone()).unwrap_or_default();
        let first = parts.first().map(Gate::title).unwrap_or_default();
        let is_one_title = parts.iter().all(|part| part.title() == first);
        let rollout = Rollout {
            title: if is_one_title { first.to_owned() } else { format!("{first} (and other plans)") },
            risk: parts.iter().filter_map(|part| Some(part.plan()?.risk)).max().unwrap_or(Risk::High),
            hosts: parts.iter().filter_map(|part| Some((part.host()?.clone(), part.sha256))).collect(),
            waves: rules.sizes(parts.len()),
            max_failures: rules.max_failures,
            left_out,
        };
        let card =
            self.new_gate(step, settings, Subject { rollout: Some(Arc::new(rollout)), ..subject }, None, replaces);
        // The card warns of the plan whose author is most in doubt.
        let attributions = parts.iter().filter_map(|part| part.attribution.as_ref());
        let attribution = attributions.max_by_key(|each| (each.is_in_doubt(), each.warnings().len())).cloned();
        for (number, part) in (1..).zip(&mut parts) {
            part.id = format!("{}.{number}", card.id).into();
            part.in_rollout = Some(InRollout { card: card.id.clone(), wave: None });
            part.state = if card.is_open() { GateState::Waiting } else { card.state.clone() };
        }
        self.present(Gate { attribution, ..card }, parts, settings);
    }

    /// What each host answered to the steps that plan for every host. A loop with findings has those to go by instead.
    fn planned_for_each_host(&self) -> impl Iterator<Item = (&StepId, &HostName, &StepResult)> {
        let steps = self.manifest.steps.iter().filter(|_| !self.manifest.has_findings());
        let planners = steps.filter(|step| step.as_task().is_some_and(|task| task.plans_for_each_host()));
        let results = planners.filter_map(|step| Some((&step.id, self.run.results.get(&step.id)?)));
        results.flat_map(|(step, result)| result.hosts.iter().map(move |(host, own)| (step, host, own)))
    }

    pub fn no_host_needs_a_plan(&self) -> bool {
        let mut answers = self.planned_for_each_host().map(|(.., result)| &result.output).peekable();
        answers.peek().is_some() && answers.all(|output| matches!(output, Some(Output::NoPlan(_))))
    }

    /// A host whose planning step was allowed to fail has been left as it was, so the run has not done its job there.
    pub fn hosts_without_an_answer(&self) -> Option<Ending> {
        let failed: Vec<_> = self.planned_for_each_host().filter(|(.., result)| !result.ok).collect();
        let (step, ..) = failed.first()?;
        let hosts = text::list(failed.iter().map(|(_, host, _)| host), 12);
        let detail = format!("Step {step} failed on {hosts}, so nothing was planned or changed there.");
        let concerns = failed.iter().map(|(step, host, _)| Concern::step(step, Some(host), "no plan could be made"));
        Some(Ending::new(Reason::StepFailed, detail).about(concerns.collect::<Vec<_>>()))
    }

    /// Takes one host out of its rollout. If that leaves nothing to decide or to run, the run ends with `ending`.
    pub fn skip_host(&mut self, gate: &Gate, ending: Ending) {
        self.withdraw_host(gate, GateState::Skipped { why: ending.detail.clone() });
        let unused = self.run.gate(gate.card_id()).filter(|card| card.application.is_none());
        if unused.is_some_and(|card| !self.run.parts_of(card).any(is_pending)) {
            self.close(ending);
        }
    }
}

fn why_held(hold: Hold) -> &'static str {
    match hold {
        Hold::Rejected => "A plan for this was rejected.",
        Hold::SuggestOnly | Hold::AlreadyAsked => "Another card has asked about it.",
        Hold::Snoozed => "Its finding is snoozed.",
        Hold::NoPlan => "Its finding has been tried already.",
        Hold::Skipped | Hold::OtherPlan => "Its finding has gone.",
    }
}
