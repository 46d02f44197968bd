//! Opening a gate. Its whole life:
//!
//! | From | On | To | In |
//! |---|---|---|---|
//! | | the step is reached | `Open`, or `Suggested` at autonomy `suggest` | here |
//! | `Open` | nobody answers | `Open`, with a reminder | `remind` |
//! | `Open` | its finding is snoozed | `Withdrawn` | here |
//! | `Open` | its time runs out | `Expired` | here |
//! | `Open` | a quorum of approvals | `Approved` | `vote` |
//! | `Open` | its loop is promoted, and nobody vetoes | `Approved` | `autonomy` |
//! | `Open` | one Reject | `Rejected` | `vote` |
//! | `Open` | one Push back | `PushedBack`, and a new version follows | `vote`, `rewind` |
//! | `Approved` | its apply gets the host | `Approved`, with an application | `apply` |
//! | `Approved`, unused | `start_within` passes | `Lapsed`, and a new version opens | here |
//! | `Open`, or `Approved` and held up | a backup is restored | `InDoubt`, and a new version opens | `restore` |
//! | `Open`, or `Approved` and unused | its run or round ends, or is rewound | `Withdrawn` | here |
//! | any but `Open`, or past its time | a vote | no change: the voter is told why | `vote` |
//!
//! The gate of a rollout's host is `Waiting` until its wave begins, and then `Approved`. If the card closes in any other
//! way, the host's gate takes the same state.

use loopbot_model::{
    Autonomy, Destination, Effect, Ending, Evidence, FindingId, Gate, GateId, GateState, GateStep, Hold, JobId, Offer,
    OpenFinding, Output, Overlap, Plan, Progress, Reach, Reason, Step, StepId, StepResult, Subject, Tried, Work, text,
    time,
};

use crate::gates::rollout::HostOffer;
use crate::run::machine::RunMachine;
use crate::steps::rollout::is_pending;

const MOST_PROMPT_BYTES: usize = 100_000;

impl RunMachine<'_> {
    pub fn enter_gate(&mut self, step: &Step, gate: &GateStep) {
        self.claim_if_read(step, &step.inputs());
        match gate.artifacts[..] {
            [] => self.prepare_question(step, gate),
            _ => self.set(&step.id, Progress::Freezing(None)),
        }
    }

    pub fn prepare_question(&mut self, step: &Step, gate: &GateStep) {
        let Some(planner) = &gate.plan else { return self.ask(step, gate, None) };
        let is_done = self.run.steps.get(planner) == Some(&Progress::Done);
        let planned = self.run.results.get(planner).filter(|_| is_done).cloned().unwrap_or_default();
        if self.begin_lookups(step, &planned) {
            return;
        }
        match planned.output.iter().chain(planned.hosts.values().flat_map(|each| &each.output)).next() {
            _ if gate.shows_diff => self.offer_diff(step, gate),
            Some(Output::Plan(_)) => self.set(&step.id, Progress::Resolving(None)),
            Some(Output::NoPlan(_)) if gate.is_optional => self.skip(step, Progress::Skipped),
            Some(Output::NoPlan(_)) => self.skip(step, Progress::Held(Hold::NoPlan)),
            _ if self.is_a_written_plan(planner) && self.run.steps.get(planner) == Some(&Progress::Skipped) => {
                self.skip(step, if gate.is_optional { Progress::Skipped } else { Progress::Held(Hold::OtherPlan) });
            }
            _ => self.skip(step, Progress::Held(Hold::Skipped)),
        }
    }

    /// Returns a step's output from this round. A result left from an earlier round is never offered.
    fn output_of(&self, step: &StepId) -> Option<&Output> {
        self.run.results.get(step).filter(|_| self.run.steps.get(step) == Some(&Progress::Done))?.output.as_ref()
    }

    fn plan_of(&self, gate: &GateStep) -> Option<Plan> {
        if let Output::Plan(plan) = self.output_of(gate.plan.as_ref()?)? { Some((**plan).clone()) } else { None }
    }

    /// Looks up where the plan's commands really go. An approval covers that, so it is done before anyone is asked.
    pub fn resolve(&mut self, step: &Step, gate: &GateStep) -> bool {
        let Some(plan) = self.plan_of(gate).filter(|_| self.run.ending.is_none()) else { return false };
        match self.reach(&plan.host) {
            Err(why) => self.fail(step, why, ""),
            Ok(Reach::Local) => self.ask(step, gate, Some(self.offer(plan, Destination::Local))),
            Ok(Reach::Ssh(_)) if !self.may_start() => return false,
            Ok(Reach::Ssh(target)) => {
                let job = self.start(&step.id, Some(plan.host), Work::Resolve { target }, true);
                self.set(&step.id, Progress::Resolving(Some(job)));
            }
        }
        true
    }

    pub fn offer(&self, plan: Plan, destination: Destination) -> Offer {
        let queue = self.queue_of(Some(&plan.host));
        let machine =
            self.context.config.machine.clone().filter(|_| queue.is_none() && destination == Destination::Local);
        Offer { plan, destination, queue, machine }
    }

    pub fn resolved(&mut self, step: &Step, gate: &GateStep, job: JobId, found: &Result<Destination, String>) {
        if matches!(self.run.steps.get(&step.id), Some(Progress::LookingUp(_))) {
            return self.looked_up(&step.id, job, found);
        }
        self.set(&step.id, Progress::Resolving(None));
        match (self.plan_of(gate).filter(|_| self.run.ending.is_none()), found) {
            (Some(plan), Ok(destination)) => self.ask(step, gate, Some(self.offer(plan, destination.clone()))),
            // At a shutdown the lookup may have been cancelled, so it is left for the next start.
            (Some(plan), Err(why)) if self.context.may_start => {
                self.fail(step, format!("ssh cannot say where {} is: {why}", plan.host), "");
            }
            _ => {}
        }
    }

    pub fn ask(&mut self, step: &Step, gate: &GateStep, offer: Option<Offer>) {
        let evidence = match self.evidence(&step.id, offer.as_ref().map(|offer| &offer.plan)) {
            Ok(evidence) => evidence,
            Err(hold) => return self.skip(step, Progress::Held(hold)),
        };
        if let Some((subject, replaces)) = self.subject_for(step, gate) {
            let asked = self.new_gate(&step.id, gate, Subject { offer, ..subject }, evidence, replaces);
            self.present(asked, Vec::new(), gate);
        }
    }

    /// Builds all that a card shows besides its plans, and finds the version that it replaces. If that cannot be done,
    /// the step fails.
    pub fn subject_for(&mut self, step: &Step, gate: &GateStep) -> Option<(Subject, Option<GateId>)> {
        let prompt =
            gate.prompt.as_ref().map(|prompt| prompt.render_to_show(&self.scope(&step.id, &prompt.references(), None)));
        let why = match prompt.transpose() {
            Err(why) => format!("its prompt cannot be filled in: {why}"),
            Ok(Some(prompt)) if prompt.len() > MOST_PROMPT_BYTES => {
                format!("its prompt is over {MOST_PROMPT_BYTES} bytes")
            }
            Ok(prompt) => {
                let pushed_back = self.run.push_backs(&step.id) > 0;
                let replaces = self.run.gate_of(&step.id).filter(|_| pushed_back).map(|earlier| earlier.id.clone());
                let subject = Subject {
                    prompt: prompt.as_deref().map(text::showable),
                    diff: self.run.diff.clone().filter(|_| gate.shows_diff),
                    artifacts: self.run.frozen.remove(&step.id).unwrap_or_default(),
                    form: gate.form.clone(),
                    ..Subject::default()
                };
                return Some((subject, replaces));
            }
        };
        self.fail(step, why, "");
        None
    }

    /// The finding that a gate is about: the round's own, or else the one that its plan names.
    pub fn evidence(&mut self, step: &StepId, plan: Option<&Plan>) -> Result<Option<Evidence>, Hold> {
        let host = plan.map(|plan| &plan.host);
        let is_named = |open: &OpenFinding| {
            plan.is_some_and(|plan| {
                plan.finding.as_ref() == Some(&open.finding.key)
                    && open.finding.host.as_ref().is_none_or(|host| *host == plan.host)
            })
        };
        if self.claimed_on(step, host).is_none()
            && let Some(named) = self.open_findings_where(is_named).into_iter().next()
        {
            match self.obstacle(named) {
                None => self.claim(step, named.id()),
                Some(Reason::Rejected) => return Err(Hold::Rejected),
                Some(Reason::SuggestOnly) => return Err(Hold::SuggestOnly),
                Some(Reason::AlreadyAsked) => return Err(Hold::AlreadyAsked),
                Some(Reason::Snoozed) => return Err(Hold::Snoozed),
                Some(_) => return Err(Hold::NoPlan),
            }
        }
        let Some(id) = self.claimed_on(step, host) else {
            let rejected = self.rejection_key(step).and_then(|items| self.shared.state.rejected.get(&items));
            if self.run.is_triggered() && rejected.is_some_and(|until| *until > self.context.now) {
                return Err(Hold::Rejected);
            }
            // Later runs go on while a card waits, and must not each ask the same question.
            let is_asked = self.shared.state.asking.iter().any(|(run, other)| other == step && *run != self.run.id);
            return if is_asked && self.run.is_triggered() && self.manifest.overlap == Overlap::Skip {
                Err(Hold::AlreadyAsked)
            } else {
                Ok(None)
            };
        };
        match self.open_finding(id) {
            Some(open) if self.is_snoozed(open) => Err(Hold::Snoozed),
            Some(open) => {
                Ok(Some(Evidence { id: id.clone(), finding: open.finding.clone(), checked_at: open.last_seen }))
            }
            // The finding cleared while the plan was being made.
            None if plan.is_some() && !self.has_applied_for(id) => Err(Hold::Skipped),
            None => Ok(None),
        }
    }

    fn has_applied_for(&self, finding: &FindingId) -> bool {
        let applied = self.run.gates.iter().filter(|gate| gate.application.is_some());
        applied.filter_map(|gate| gate.evidence.as_ref()).any(|evidence| evidence.id == *finding)
    }

    /// Builds a gate that is about to open. Its window is the one that the config has now.
    pub fn new_gate(
        &self,
        step: &StepId,
        settings: &GateStep,
        subject: Subject,
        evidence: Option<Evidence>,
        replaces: Option<GateId>,
    ) -> Gate {
        let window = settings.window.as_ref().and_then(|name| self.context.config.windows.get(name)).cloned();
        let soak = self.manifest.apply_of(step).and_then(|apply| apply.rollout.soak);
        let subject = Subject { window, soak, ..subject };
        Gate {
            id: self.new_id().into(),
            step: step.clone(),
            round: self.round_of(step),
            sha256: subject.sha256(),
            subject,
            evidence,
            attribution: self.credit_at(step, settings),
            veto: None,
            replaces,
            opened_at: self.context.now,
            expires_at: time::after(self.context.now, settings.expires),
            reminders: 0,
            is_old_news: false,
            decisions: Vec::new(),
            confirming: Vec::new(),
            drafts: Vec::new(),
            state: if self.manifest.autonomy == Autonomy::Suggest { GateState::Suggested } else { GateState::Open },
            blocked_by: None,
            application: None,
            after: None,
            in_rollout: None,
        }
    }

    /// Adds a gate to the run, and has its card posted. `parts` are the gates of its hosts, if it is a rollout.
    pub fn present(&mut self, mut gate: Gate, parts: Vec<Gate>, settings: &GateStep) {
        let step = &gate.step.clone();
        if let Some(name) = settings.window.as_ref().filter(|_| gate.subject.window.is_none()) {
            let why = format!("the config no longer has its window, `{name}`");
            return self.manifest.step(step).into_iter().for_each(|step| self.fail(step, why.clone(), ""));
        }
        let suggests = gate.state == GateState::Suggested;
        let has_evidence = parts.iter().chain([&gate]).any(|each| each.evidence.is_some());
        gate.is_old_news = suggests && !has_evidence && self.is_old_news(&["suggestion", &gate.sha256.to_string()]);
        self.effects.push(Effect::ShowCard(gate.id.clone()));
        if self.run.parent.is_some() {
            parts.iter().chain([&gate]).for_each(|each| self.offer_on_host(each));
        }
        self.run.gates.push(gate.clone());
        self.run.gates.extend(parts);
        if suggests {
            self.remember_answer(&gate, &GateState::Suggested);
            self.mark_tried(step, Tried::Suggested);
            self.conclude(step, Progress::Held(Hold::SuggestOnly), StepResult::default());
        } else {
            self.set(step, Progress::Asking);
            self.consider_autonomy(step, settings);
            self.escalate_what_is_stuck();
        }
    }

    /// Asks a gate's question again. For a rollout, `rest` are the hosts to ask about.
    pub fn reopen(&mut self, gate: &Gate, rest: &[Gate], settings: &GateStep) {
        // The form's answers were part of the earlier approval, so they go too.
        self.run.results.remove(&gate.step);
        let subject = gate.subject.clone();
        let replaces = Some(gate.id.clone());
        let Some(rollout) = &gate.subject.rollout else {
            let again = self.new_gate(&gate.step, settings, subject, gate.evidence.clone(), replaces);
            return self.present(Gate { attribution: gate.attribution.clone(), ..again }, Vec::new(), settings);
        };
        let offer = |Gate { subject, evidence, attribution, .. }: &Gate| {
            Some(HostOffer {
                offer: subject.offer.clone()?,
                evidence: evidence.clone(),
                attribution: attribution.clone(),
            })
        };
        let offers = rest.iter().filter_map(offer).collect();
        self.open_rollout(&gate.step, settings, (subject, offers, rollout.left_out.clone()), replaces);
    }

    /// A gate with no plan approves the steps that need it, so the first of them must start within `start_within`.
    /// Returns `Some` if the step may not start yet. The value inside says whether anything has changed.
    pub fn waits_for_a_fresh_approval(&mut self, step: &Step) -> Option<bool> {
        let manifest = self.manifest;
        let is_used = |gate: &StepId| {
            let started =
                |other: &Step| self.run.steps.get(&other.id).is_some_and(|progress| *progress != Progress::Skipped);
            manifest.siblings(gate).iter().any(|other| other.needs.contains(gate) && started(other))
        };
        let was_asked = |need: &&StepId| self.run.steps.get(*need) == Some(&Progress::Done);
        let gates =
            step.needs.iter().filter(was_asked).filter(|need| !is_used(need)).filter_map(|need| self.run.gate_of(need));
        let unused: Vec<_> = gates.filter(|gate| !gate.has_plans()).cloned().collect();
        if unused.iter().any(|gate| self.lapse_if_old(gate)) {
            return Some(true);
        }
        let mut is_held = false;
        for gate in &unused {
            let blocker = self.hold_on(gate);
            is_held |= blocker.is_some();
            self.block(gate, blocker);
        }
        (is_held || (!unused.is_empty() && !self.may_start())).then_some(false)
    }

    /// Asks again, if this gate's approval can no longer be used.
    pub fn lapse_if_old(&mut self, gate: &Gate) -> bool {
        let settings = self.manifest.step(&gate.step).and_then(Step::as_gate);
        let Some(settings) = settings.filter(|_| self.has_lapsed(gate)) else { return false };
        self.leave_host(&gate.id);
        self.change_gate(&gate.id, |gate| (gate.state, gate.blocked_by) = (GateState::Lapsed, None));
        self.reopen(gate, &[], settings);
        true
    }

    /// Handles a snooze, the expiry, the veto window and reminders of an open gate. Returns whether the gate has
    /// closed.
    pub fn wait_for_people(&mut self, step: &Step) -> bool {
        let is_closed = self.withdraw_if_snoozed(step) || self.expire(step) || self.wait_for_a_veto(step);
        self.remind(step);
        is_closed
    }

    fn withdraw_if_snoozed(&mut self, step: &Step) -> bool {
        let Some(card) = self.run.gate_of(&step.id).filter(|_| !self.shared.state.snoozes.is_empty()) else {
            return false;
        };
        let why_snoozed = |gate: &Gate| {
            let open = self.open_finding(&gate.evidence.as_ref()?.id).filter(|open| self.is_snoozed(open))?;
            Some(format!(
                "Its finding was snoozed by {}.",
                self.shared.state.snooze_of(open, self.context.now)?.by.name
            ))
        };
        let asked: Vec<_> = self.run.parts_of(card).filter(|gate| gate.is_open() || is_pending(gate)).collect();
        let snoozed: Vec<_> =
            asked.iter().filter_map(|gate| why_snoozed(gate).map(|why| ((*gate).clone(), why))).collect();
        let Some((_, why)) = snoozed.first().filter(|_| snoozed.len() == asked.len()).cloned() else {
            snoozed.into_iter().for_each(|(gate, why)| self.withdraw_host(&gate, GateState::Skipped { why }));
            return false;
        };
        self.withdraw(&why, |id| *id == step.id);
        self.conclude(&step.id, Progress::Held(Hold::Snoozed), StepResult::default());
        self.update_run_findings();
        true
    }

    /// Lets later runs know which of this run's gates are open.
    pub fn note_questions(&mut self) {
        let asking = &mut self.shared.state.asking;
        let run = self.run.id;
        asking.retain(|(other, _)| *other != run);
        // With `overlap: allow` nothing reads this list, and there may be thousands of open gates.
        let has_no_finding = |gate: &&Gate| self.run.parts_of(gate).all(|part| part.evidence.is_none());
        let open = self.run.open_gates().filter(|_| self.manifest.overlap == Overlap::Skip).filter(has_no_finding);
        asking.extend(open.map(|gate| (run, gate.step.clone())));
    }

    fn expire(&mut self, step: &Step) -> bool {
        let is_due = |gate: &&Gate| gate.is_open() && gate.expires_at <= self.context.now;
        let Some(gate) = self.run.gate_of(&step.id).filter(is_due).cloned() else { return false };
        self.remember_answer(&gate, &GateState::Expired);
        let id = gate.id.clone();
        let waited = time::in_words(time::between(gate.opened_at, gate.expires_at));
        let detail = format!("Gate {id} expired undecided after {waited}: {}", text::one_line(gate.title(), 200));
        self.change_gate(&id, |gate| gate.state = GateState::Expired);
        self.set(&step.id, Progress::Failed);
        self.close(Ending::new(Reason::GateExpired, detail).with_tail(&self.run.last_lines));
        true
    }

    /// Takes back the open cards and unused approvals of the steps that `chosen` picks.
    pub fn withdraw(&mut self, why: &str, chosen: impl Fn(&StepId) -> bool) {
        let has_apply = |gate: &Gate| self.manifest.apply_of(&gate.step).is_some();
        let is_unused = |gate: &&Gate| match gate.state {
            GateState::Approved { .. } => gate.application.is_none() && (has_apply(gate) || gate.blocked_by.is_some()),
            _ => gate.is_open() || gate.state == GateState::Waiting,
        };
        let pending = self.run.gates.iter().filter(|gate| chosen(&gate.step)).filter(is_unused);
        for id in pending.map(|gate| gate.id.clone()).collect::<Vec<_>>() {
            self.leave_host(&id);
            self.change_gate(&id, |gate| {
                (gate.state, gate.blocked_by) = (GateState::Withdrawn { why: why.into() }, None)
            });
        }
    }
}
