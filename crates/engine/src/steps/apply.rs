//! Running an approved plan: precheck, the commands up to the first failure, then verify. Each starts at most once.

use loopbot_model::{
    Application, Applied, ApplyStep, ApprovalProof, Audit, Blocker, Cause, ClaimKind, CommandWork, Effect, Ended,
    Ending, Execution, Exit, Fix, Gate, GateId, GateState, GateStep, JobId, Loop, Notice, Offer, Plan, Progress, Proof,
    Ran, Reason, Role, Sha256, Step, StepResult, Timestamp, Work, text, time,
};

use crate::run::machine::RunMachine;

const MOST_REMEMBERED_FIXES: usize = 50;

/// Returns when an approval becomes too old to use, or when a plan that has begun becomes too old to go on with.
pub(crate) fn lapses_at(gate: &Gate, manifest: &Loop) -> Option<Timestamp> {
    let GateState::Approved { at } = gate.state else { return None };
    let since = gate.executions().last().and_then(|last| last.ended.as_ref()).map_or(at, |ended| ended.at);
    Some(time::after(since, manifest.step(&gate.step)?.as_gate()?.start_within))
}

impl RunMachine<'_> {
    pub fn apply(&mut self, step: &Step, apply: &ApplyStep) -> bool {
        let manifest = self.manifest;
        let approved = self.run.gate_of(&apply.gate).filter(|gate| matches!(gate.state, GateState::Approved { .. }));
        let Some(gate) = approved.cloned() else { return false };
        let settings = manifest.step(&apply.gate).and_then(Step::as_gate);
        let (Some(settings), Some(offer)) = (settings, &gate.subject.offer) else { return false };

        match gate.executions().last() {
            None if !self.take_host(step, &gate) => return !self.run.steps.contains_key(&step.id),
            Some(Execution { ended: None, .. }) => return false,
            _ => {}
        }
        match self.next_command(&gate, offer, settings) {
            Err(result) => self.finish_plan(step, &gate, &offer.plan, result),
            // A pause does not hold back `verify`, which changes nothing and finishes what has already run.
            Ok((role, _)) if self.is_paused() && role != Role::Verify => {
                self.block(&gate, Some(Blocker::Pause));
                return false;
            }
            Ok(_) if !self.may_start_command() => {
                self.block(&gate, None);
                return false;
            }
            Ok((role, text)) => self.start_command(step, apply, &gate, offer, role, text),
        }
        true
    }

    /// Whether the plan may begin. If not, it waits for the host, or its gate is asked again.
    fn take_host(&mut self, step: &Step, gate: &Gate) -> bool {
        if self.lapse_if_old(gate) {
            self.run.steps.remove(&step.id);
            return false;
        }
        let blocker = if self.is_paused() { Some(Blocker::Pause) } else { self.queue_if_locked(gate) };
        let is_free = blocker.is_none();
        self.block(gate, blocker);
        is_free && self.may_start_command()
    }

    /// The command to start now, or how the plan has ended.
    fn next_command<'p>(
        &mut self,
        gate: &Gate,
        offer: &'p Offer,
        settings: &GateStep,
    ) -> Result<(Role, &'p str), Applied> {
        let plan = &offer.plan;
        let done = gate.executions();
        let last = done.last().and_then(|execution| Some((execution.role, execution.ended.as_ref()?)));
        if let Some((role, ended)) = last.filter(|(_, ended)| ended.exit != Exit::Code(0)) {
            let called_back =
                self.run.interrupt.as_ref().filter(|_| offer.queue.is_some() && !ended.exit.may_have_run());
            return Err(called_back
                .map_or_else(|| failure(gate, plan, role, &ended.exit), |why| stopped(gate, plan, role, why)));
        }
        let Some((role, text)) = plan.sequence().nth(done.len()) else {
            return Err(if plan.verify.is_some() { Applied::Verified } else { Applied::Unverified });
        };

        let ran = gate.commands_run().count();
        let cannot_go_on = |why: String| match ran {
            0 => Applied::Stale(why),
            _ => Applied::Failed(format!("{why}, after {ran} of {}", text::count(plan.commands.len(), "command"))),
        };
        if self.is_out_of_time() {
            self.run_out_of_time();
        }
        if let Some(why) = &self.run.interrupt {
            return Err(stopped(gate, plan, role, why));
        }
        if gate.subject.sha256() != gate.sha256 {
            return Err(cannot_go_on("the stored plan is not the one that was approved".into()));
        }
        if gate.subject.diff.is_none()
            && (self.reach(&plan.host).map_err(cannot_go_on)? != offer.destination.reach()
                || self.queue_of(Some(&plan.host)) != offer.queue)
        {
            return Err(cannot_go_on(format!("the config now reaches {} in another way than was approved", plan.host)));
        }
        if let Some((planned, own)) = offer.machine.as_ref().zip(self.context.config.machine.as_ref())
            && planned != own
        {
            let why = format!(
                "it was planned for {planned}, and has come to the replica on {own}; give {} an `ssh` address",
                plan.host
            );
            return Err(cannot_go_on(why));
        }
        match last.map(|(_, ended)| time::between(ended.at, self.context.now)) {
            Some(away) if away >= settings.start_within && role != Role::Verify => {
                let why = if gate.blocked_by.is_some() { "the loop was paused" } else { "loopbot was away" };
                Err(cannot_go_on(format!("{why} for {}", time::in_words(away))))
            }
            _ => Ok((role, text)),
        }
    }

    fn start_command(&mut self, step: &Step, apply: &ApplyStep, gate: &Gate, offer: &Offer, role: Role, text: &str) {
        let host = offer.plan.host.clone();
        let destination = offer.destination.clone();
        let text = text.to_owned();
        if gate.application.is_none() {
            self.lock(gate, ClaimKind::Lock);
        }
        if role == Role::Command && gate.commands_run().next().is_none() {
            self.supersede_rollbacks(gate);
        }
        let env = self.own_env(Some(&host));
        let secrets = apply.secrets.clone();
        let approval_proof = offer.queue.is_some().then(|| {
            Box::new(ApprovalProof {
                sha256: gate.sha256,
                subject: gate.subject.clone(),
                position: gate.executions().len(),
            })
        });
        let timeout = apply.timeout;
        let work =
            CommandWork { text: text.clone(), destination: destination.clone(), env, secrets, timeout, approval_proof };
        let job = self.start(&step.id, Some(host.clone()), Work::Command(work), false);
        let execution = Execution { job, role, text: text.clone(), started_at: self.context.now, ended: None };
        self.effects.push(Effect::Audit(Audit::CommandStarted {
            gate: gate.id.clone(),
            job,
            host,
            destination,
            queue: offer.queue.clone(),
            role,
            text,
        }));
        self.change_gate(&gate.id, |gate| {
            gate.blocked_by = None;
            gate.application.get_or_insert(Application { commands: Vec::new(), result: None }).commands.push(execution);
        });
    }

    pub fn command_ended(&mut self, id: GateId, job: JobId, ran: &Ran) {
        // A command can be cancelled only before it has begun.
        let exit =
            if ran.exit == Exit::Cancelled { Exit::NotStarted("its run is ending".into()) } else { ran.exit.clone() };
        let ended = Ended { at: self.context.now, exit: exit.clone(), tail: ran.tail.clone() };
        self.change_gate(&id, |gate| {
            if let Some(execution) = gate.application.as_mut().and_then(|application| application.commands.last_mut()) {
                execution.ended = Some(ended);
            }
        });
        self.effects.push(Effect::Audit(Audit::CommandEnded { gate: id, job, exit }));
        if !ran.tail.is_empty() {
            self.run.last_lines = ran.tail.clone();
        }
    }

    fn finish_plan(&mut self, step: &Step, gate: &Gate, plan: &Plan, result: Applied) {
        let endings = || gate.executions().iter().filter_map(|execution| execution.ended.as_ref());
        let tail = endings().map(|ended| ended.tail.as_str()).rfind(|tail| !tail.is_empty()).unwrap_or_default();
        let exit_code =
            endings().next_back().and_then(|ended| if let Exit::Code(code) = ended.exit { Some(code) } else { None });
        let fingerprint = Some(Sha256::of(result.to_string()));
        let ok = result.passed();
        let stdout = Some(tail.to_owned());
        self.conclude(
            &step.id,
            Progress::Done,
            StepResult { ok, exit_code, stdout, fingerprint, ..StepResult::default() },
        );
        self.change_gate(&gate.id, |gate| {
            gate.blocked_by = None;
            gate.application.get_or_insert(Application { commands: Vec::new(), result: None }).result =
                Some(result.clone());
        });
        self.note_for_the_loop(gate, plan, &result);
        if matches!(result, Applied::Unknown(_)) {
            self.lock(gate, ClaimKind::Unknown);
        }
        let rolls_back =
            matches!(result, Applied::Failed(_)) && gate.commands_run().next().is_some() && !plan.rollback.is_empty();
        if rolls_back {
            self.offer_rollback(gate);
        }
        self.leave_host(&gate.id);

        let offer = if rolls_back { " Its rollback is on a card of its own." } else { "" };
        let detail = format!("{} · {}\n{result}{offer}", plan.host, text::one_line(&plan.title, 200));
        let round_goes_on = self.manifest.repeat_around(&step.id).is_some() && self.run.ending.is_none();
        let concern = self.concern_of(gate);
        let ending = |reason| Ending::new(reason, &detail).with_tail(tail).about([concern.clone()]);
        match result {
            // With no findings to compare, a plan that passed is the only sign of change that there is.
            Applied::Verified | Applied::Unverified if !self.manifest.has_findings() => self.note_change(&step.id),
            Applied::Verified | Applied::Unverified => {}
            Applied::Stopped(_) => self.set(&step.id, Progress::Failed),
            Applied::Unknown(_) => {
                self.set(&step.id, Progress::Failed);
                self.close(ending(Reason::OutcomeUnknown));
            }
            Applied::Stale(_) if round_goes_on => self.tell(Notice::Trouble { detail, tail: tail.to_owned() }),
            Applied::Stale(_) => self.give_up(step, ending(Reason::StalePlan)),
            Applied::Failed(_) if round_goes_on => self.escalate(Cause::PlanFailed, detail, tail, [concern]),
            Applied::Failed(_) => self.give_up(step, ending(Reason::ApplyFailed)),
        }
    }

    /// Records a plan's result for the digest, for the next plan, and as evidence for or against a promotion.
    fn note_for_the_loop(&mut self, gate: &Gate, plan: &Plan, result: &Applied) {
        let title = text::one_line(&plan.title, 120);
        let host = plan.host.clone();
        let at = self.context.now;
        if matches!(result, Applied::Failed(_) | Applied::Unknown(_)) {
            self.with_loop(|machine| machine.plan_failed(format!("Its plan “{title}” did not pass on {host}.")));
        }
        if let Some(evidence) = gate.evidence.as_ref().filter(|_| gate.commands_run().next().is_some()) {
            // An inspection that is under way saw the host before this plan, and says nothing of what it did.
            self.shared.state.inspections += 1;
            let known = self.shared.findings.iter_mut().chain(&mut self.shared.resolved);
            for known in known.filter(|known| known.is(&evidence.id)) {
                (known.history.last_fix_at, known.basis.inspection) = (Some(at), self.shared.state.inspections);
            }
        }
        if !result.passed() {
            return;
        }
        let people = gate.approvals().filter(|_| !gate.is_unasked());
        let (id, approved_by): (_, Vec<_>) =
            (gate.id.clone(), people.map(|approval| approval.by.name.clone()).collect());
        // A finding that came from typed params or from a model may be gone next time whatever the plan did, so it
        // proves nothing.
        let is_judged = |source: &str| self.inspections().any(|task| task.source == source && task.agent().is_some());
        let can_prove = gate.subject.diff.is_none() && !self.manifest.inspects_unusually(&self.run.params);
        if let Some(evidence) = gate.evidence.as_ref().filter(|evidence| can_prove && !is_judged(&evidence.id.source)) {
            let gate = id.clone();
            let title = title.clone();
            let host = host.clone();
            let approved_by = approved_by.clone();
            let finding = evidence.id.clone();
            let version = self.context.config.version_of(self.manifest);
            self.with_loop(|machine| {
                machine.plan_passed(Proof { gate, title, host, finding, approved_by, at, version })
            });
        }
        let author =
            gate.attribution.as_ref().map(|attribution| &attribution.author).filter(|author| author.is_a_model());
        let fixes = &mut self.shared.state.fixes;
        fixes.push(Fix { gate: id, title, host, approved_by, planned_by: author.map(ToString::to_string), at });
        fixes.drain(..fixes.len().saturating_sub(MOST_REMEMBERED_FIXES));
    }
}

/// Builds the result of a plan that was stopped before a command with this role.
fn stopped(gate: &Gate, plan: &Plan, role: Role, why: &str) -> Applied {
    Applied::Stopped(match role {
        Role::Verify => format!("{why}. Every command ran, but its check did not"),
        _ => format!("{why}, after {} of {}", gate.commands_run().count(), text::count(plan.commands.len(), "command")),
    })
}

fn failure(gate: &Gate, plan: &Plan, role: Role, exit: &Exit) -> Applied {
    let which = match (role, plan.commands.len()) {
        (Role::Precheck, _) => "its precheck (“Only if”)".into(),
        (Role::Verify, _) => "the commands ran, but its check".into(),
        (Role::Command, 1) => "the command".into(),
        (Role::Command, of) => {
            format!("command {} of {of}", gate.executions().iter().filter(|each| each.role == Role::Command).count())
        }
    };
    let nothing_ran = gate.commands_run().next().is_none();
    match exit {
        Exit::Unknown(why) => Applied::Unknown(format!("{which} was started, and {why}")),
        Exit::Moved(_) if nothing_ran => Applied::Stale(format!("{which} {exit}")),
        _ if role == Role::Precheck && exit.may_have_run() => Applied::Stale(format!("{which} {exit}")),
        _ => Applied::Failed(format!("{which} {exit}")),
    }
}
