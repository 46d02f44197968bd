//! Running an approved plan: precheck, the commands up to the first failure, then verify. Each starts at most once.

use std::time::Duration;

use loopbot_model::{
    Application, Applied, ApplyStep, ApprovalProof, Audit, Blocker, Cause, ClaimKind, CommandWork, Connection,
    Destination, Effect, Ended, Ending, Execution, Exit, Fix, Gate, GateId, GateState, GateStep, Happening, JobId,
    Notice, Offer, OpenFinding, Plan, Progress, Proof, Ran, Reason, Role, Sha256, Step, StepResult, Timestamp, Work,
    text, time,
};

use crate::run::machine::RunMachine;

const MOST_REMEMBERED_FIXES: usize = 200;
/// After a reboot, `verify` is tried this often until it passes.
const BETWEEN_CHECKS: Duration = Duration::from_secs(10);
/// The exit codes of ssh when it loses its host, and of a shell that is ended by SIGHUP, SIGKILL or SIGTERM.
const ENDED_BY_A_REBOOT: [i32; 4] = [255, 129, 137, 143];

/// What is next for one host's approved plan.
pub(crate) enum Next {
    /// The command with this index in the plan's sequence can start.
    Start(usize),
    Wait,
    /// Everything has passed, and the soak can begin.
    Soak,
    End(Applied),
}

impl RunMachine<'_> {
    pub fn apply(&mut self, step: &Step, apply: &ApplyStep) -> bool {
        let manifest = self.manifest;
        let approved = self.run.gate_of(&apply.gate).filter(|gate| matches!(gate.state, GateState::Approved { .. }));
        let Some(gate) = approved.cloned() else { return false };
        let Some(settings) = manifest.step(&apply.gate).and_then(Step::as_gate) else { return false };
        if gate.subject.rollout.is_some() {
            return self.roll_out(step, apply, &gate, settings);
        }
        if gate.application.is_none() && self.lapse_if_old(&gate) {
            self.run.steps.remove(&step.id);
            return true;
        }
        match self.next_for(&gate, settings) {
            Next::Wait => return false,
            Next::Start(position) => return self.start_unless_held(step, apply, &gate, position),
            Next::Soak => self.begin_to_soak(&gate),
            Next::End(result) => self.finish_plan(step, apply, &gate, result),
        }
        true
    }

    pub fn next_for(&mut self, gate: &Gate, settings: &GateStep) -> Next {
        let Some(offer) = gate.subject.offer.as_ref().filter(|_| !gate.has_a_job()) else { return Next::Wait };
        if gate.application.is_none() && !self.take_host(gate) {
            return Next::Wait;
        }
        let (position, not_before) = match progress(gate, offer, self.run.interrupt.as_deref()) {
            Ok(next) => next,
            Err(next) => return next,
        };
        let role = offer.plan.sequence().nth(position).map(|(role, _)| role);
        if let Some(Err(result)) = role.map(|role| self.check_still_valid(gate, offer, role, settings)) {
            return Next::End(result);
        }
        match not_before.filter(|at| *at > self.context.now && self.run.interrupt.is_none()) {
            Some(at) if gate.application.as_ref().is_some_and(|application| application.resumes_at != Some(at)) => {
                self.change_application(&gate.id, |application| application.resumes_at = Some(at));
                Next::Wait
            }
            Some(_) => Next::Wait,
            None if role.is_some() => Next::Start(position),
            None => Next::End(Applied::Unverified),
        }
    }

    /// Whether the plan may begin. If not, its gate says what it waits for.
    fn take_host(&mut self, gate: &Gate) -> bool {
        let blocker = self.hold_on(gate).or_else(|| self.queue_if_locked(gate));
        let is_free = blocker.is_none();
        self.block(gate, blocker);
        is_free && self.may_start_command()
    }

    /// Ends the plan if its run has been stopped, or if things are no longer as they were approved.
    fn check_still_valid(
        &mut self,
        gate: &Gate,
        offer: &Offer,
        role: Role,
        settings: &GateStep,
    ) -> Result<(), Applied> {
        let plan = &offer.plan;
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
        if gate.subject.sha256() != gate.sha256 || !self.is_on_its_card(gate) {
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
        let last_ended = gate.executions().last().and_then(|last| last.ended.as_ref());
        match last_ended.map(|ended| time::between(ended.at, self.context.now)) {
            Some(away) if away >= settings.start_within && role != Role::Verify => {
                let why = match gate.blocked_by {
                    Some(Blocker::Freeze(_)) => "a freeze held it",
                    Some(_) => "the loop was paused",
                    None => "loopbot was away",
                };
                Err(cannot_go_on(format!("{why} for {}", time::in_words(away))))
            }
            _ => Ok(()),
        }
    }

    /// Starts the command at this position of the plan's sequence. Returns whether it did.
    pub fn start_unless_held(&mut self, step: &Step, apply: &ApplyStep, gate: &Gate, position: usize) -> bool {
        let Some(offer) = &gate.subject.offer else { return false };
        let Some((role, text)) = offer.plan.sequence().nth(position) else { return false };
        // Nothing holds back `verify`, which changes nothing and finishes what has already run.
        let blocker = if role == Role::Verify { None } else { self.hold_on(gate) };
        if blocker.is_some() || !self.may_start_command() {
            self.block(gate, blocker);
            return false;
        }
        let host = offer.plan.host.clone();
        let destination = offer.destination.clone();
        let text = text.to_owned();
        if gate.application.is_none() {
            self.lock(gate, ClaimKind::Lock);
        }
        if role == Role::Command && gate.commands_run().next().is_none() {
            self.supersede_rollbacks(gate);
        }
        let mut env = offer.plan.env.clone();
        env.extend(self.own_env(Some(&host)));
        let secrets = apply.secrets.clone();
        let proof = || Box::new(ApprovalProof { sha256: gate.sha256, subject: gate.subject.clone(), position });
        let approval_proof = offer.queue.is_some().then(proof);
        let timeout = apply.timeout;
        let connection = match (position, &offer.plan.precheck) {
            (0, Some(_)) => Connection::Kept,
            (1, Some(_)) => Connection::OfThePrecheck,
            _ => Connection::Own,
        };
        let work = CommandWork {
            text: text.clone(),
            destination: destination.clone(),
            env,
            secrets,
            timeout,
            approval_proof,
            connection,
        };
        let job = self.start(&step.id, Some(host.clone()), Work::Command(work), false);
        let execution = Execution { job, role, text: text.clone(), started_at: self.context.now, ended: None };
        self.effects.push(Effect::Audit(Audit::CommandStarted {
            gate: gate.card_id().clone(),
            job,
            host,
            destination,
            queue: offer.queue.clone(),
            role,
            text,
            env: offer.plan.env.clone(),
        }));
        self.change_application(&gate.id, |application| {
            application.resumes_at = None;
            application.commands.push(execution);
        });
        true
    }

    /// Changes a plan's application, which begins if it had not. The plan is then no longer held up.
    pub fn change_application(&mut self, id: &GateId, change: impl FnOnce(&mut Application)) {
        self.change_gate(id, |gate| {
            gate.blocked_by = None;
            change(gate.application.get_or_insert_default());
        });
    }

    pub fn begin_to_soak(&mut self, gate: &Gate) {
        let until = time::after(self.context.now, gate.subject.soak.unwrap_or_default());
        self.change_application(&gate.id, |it| (it.has_begun_to_soak, it.resumes_at) = (true, Some(until)));
    }

    pub fn command_ended(&mut self, id: GateId, job: JobId, ran: &Ran) {
        // A command can be cancelled only before it has begun.
        let exit =
            if ran.exit == Exit::Cancelled { Exit::NotStarted("its run is ending".into()) } else { ran.exit.clone() };
        let ended = Ended { at: self.context.now, exit: exit.clone(), tail: ran.tail.clone() };
        self.change_application(&id, |application| {
            application.commands.last_mut().into_iter().for_each(|last| last.ended = Some(ended.clone()));
        });
        let card = self.run.gate(&id).map_or(&id, Gate::card_id).clone();
        self.effects.push(Effect::Audit(Audit::CommandEnded { gate: card, job, exit }));
        if !ran.tail.is_empty() {
            self.run.last_lines = ran.tail.clone();
        }
    }

    /// Records how one host's plan has ended. The host stays claimed until the caller leaves it.
    pub fn record_result(&mut self, gate: &Gate, result: &Applied) {
        self.change_application(&gate.id, |it| (it.result, it.resumes_at) = (Some(result.clone()), None));
        let approved_by = gate.approvals().filter(|_| !gate.is_unasked()).map(|each| each.by.name.clone()).collect();
        let what = Happening::Ran { gate: gate.card_id().clone(), result: result.clone(), approved_by };
        self.effects.push(Effect::Record(vec![self.timeline_entry(gate, what)]));
        gate.plan().into_iter().for_each(|plan| self.note_for_the_loop(gate, plan, result));
        if matches!(result, Applied::Unknown(_)) {
            self.lock(gate, ClaimKind::Unknown);
        } else if result.passed() {
            self.await_alert(gate);
        }
    }

    fn finish_plan(&mut self, step: &Step, apply: &ApplyStep, gate: &Gate, result: Applied) {
        let Some(plan) = gate.plan() else { return };
        self.record_result(gate, &result);
        let rolls_back = needs_a_rollback(gate, &result);
        if rolls_back {
            self.offer_rollback(&[gate]);
        }
        self.leave_host(&gate.id);
        if apply.post {
            self.tell_what_was_printed(&step.id, [gate]);
        }
        let offer = if rolls_back { " Its rollback is on a card of its own." } else { "" };
        let detail = format!("{} · {}\n{result}{offer}", plan.host, text::one_line(&plan.title, 200));
        self.finish_apply(step, result_of(gate, &result), &result, detail, &[gate]);
    }

    /// Settles an `apply` step, and ends the run or escalates if it did not pass. `troubled` are the gates at fault.
    pub fn finish_apply(
        &mut self,
        step: &Step,
        of_step: StepResult,
        result: &Applied,
        detail: String,
        troubled: &[&Gate],
    ) {
        self.conclude(&step.id, Progress::Done, of_step);
        let tail = troubled.first().map(|gate| last_output(gate)).unwrap_or_default();
        let round_goes_on = self.manifest.repeat_around(&step.id).is_some() && self.run.ending.is_none();
        let concerns: Vec<_> = troubled.iter().map(|gate| self.concern_of(gate)).collect();
        let ending = |reason| Ending::new(reason, &detail).with_tail(tail).about(concerns.clone());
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
            Applied::Failed(_) if round_goes_on => self.escalate(Cause::PlanFailed, detail, tail, concerns),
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
            let is_it = |known: &OpenFinding| known.is(&evidence.id);
            for known in self.shared.findings.iter_mut_where(is_it).chain(self.shared.resolved.iter_mut_where(is_it)) {
                (known.history.last_fix_at, known.basis.inspection) = (Some(at), self.shared.state.inspections);
            }
        }
        if !result.passed() {
            return;
        }
        let people = gate.approvals().filter(|_| !gate.is_unasked());
        let (id, approved_by): (_, Vec<_>) =
            (gate.card_id().clone(), people.map(|approval| approval.by.name.clone()).collect());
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
        (Role::Verify, _) if gate.application.as_ref().is_some_and(|application| application.has_begun_to_soak) => {
            "it passed at first, but after the soak its check".into()
        }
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

/// Returns the index of the next command in the plan's sequence, and any time before which it may not start. An index
/// past the end says that only a soak is left. If no command is next, the error says what is.
fn progress(gate: &Gate, offer: &Offer, interrupt: Option<&str>) -> Result<(usize, Option<Timestamp>), Next> {
    let plan = &offer.plan;
    let done = gate.executions();
    let length = plan.sequence().count();
    let Some((role, ended)) = done.last().and_then(|last| Some((last.role, last.ended.as_ref()?))) else {
        return Ok((0, None));
    };
    let has_passed = |each: &&Execution| each.ended.as_ref().is_some_and(|ended| ended.exit == Exit::Code(0));
    let checks_passed = done.iter().filter(|each| each.role == Role::Verify).filter(has_passed).count();
    // A plan that reboots always has a `verify`, so its last command is the one before that.
    let rebooted = done.get(length.saturating_sub(2)).and_then(|last| last.ended.as_ref());
    // If it was the bot that went down, a host elsewhere may still be running that command.
    let is_lost = offer.destination != Destination::Local && gate.application.as_ref().is_some_and(|it| it.was_lost);
    let rebooted = rebooted.filter(|_| plan.reboot && !is_lost);
    if let Some(rebooted) = rebooted.filter(|rebooted| checks_passed == 0 && may_be_a_reboot(&rebooted.exit)) {
        if ended.at < time::after(rebooted.at, Plan::BACK_WITHIN) {
            return Ok((length - 1, Some(time::after(ended.at, BETWEEN_CHECKS))));
        }
        let wait = time::in_words(Plan::BACK_WITHIN);
        let why = format!("the host was not back and healthy {wait} after its reboot, when its check {}", ended.exit);
        return Err(Next::End(Applied::Failed(why)));
    }
    if ended.exit != Exit::Code(0) {
        let called_back = interrupt.filter(|_| offer.queue.is_some() && !ended.exit.may_have_run());
        let stop = |why| stopped(gate, plan, role, why);
        return Err(Next::End(called_back.map_or_else(|| failure(gate, plan, role, &ended.exit), stop)));
    }
    let soak = gate.application.as_ref().filter(|application| application.has_begun_to_soak);
    match (gate.subject.soak, soak) {
        _ if done.len() < length => Ok((done.len(), None)),
        (Some(_), None) => Err(Next::Soak),
        (Some(_), Some(soak)) if checks_passed < 2 => {
            Ok((length - usize::from(plan.verify.is_some()), soak.resumes_at))
        }
        _ => Err(Next::End(if plan.verify.is_some() { Applied::Verified } else { Applied::Unverified })),
    }
}

fn may_be_a_reboot(exit: &Exit) -> bool {
    match exit {
        Exit::Code(code) => *code == 0 || ENDED_BY_A_REBOOT.contains(code),
        other => matches!(other, Exit::Signal(_) | Exit::Unknown(_)),
    }
}

pub(crate) fn needs_a_rollback(gate: &Gate, result: &Applied) -> bool {
    matches!(result, Applied::Failed(_))
        && gate.commands_run().next().is_some()
        && gate.plan().is_some_and(|plan| !plan.rollback.is_empty())
}

fn endings(gate: &Gate) -> impl DoubleEndedIterator<Item = &Ended> {
    gate.executions().iter().filter_map(|execution| execution.ended.as_ref())
}

pub(crate) fn last_output(gate: &Gate) -> &str {
    endings(gate).map(|ended| ended.tail.as_str()).rfind(|tail| !tail.is_empty()).unwrap_or_default()
}

/// What expressions can read of one host's plan.
pub(crate) fn result_of(gate: &Gate, result: &Applied) -> StepResult {
    let code = |ended: &Ended| if let Exit::Code(code) = ended.exit { Some(code) } else { None };
    StepResult {
        ok: result.passed(),
        exit_code: endings(gate).next_back().and_then(code),
        stdout: Some(last_output(gate).to_owned()),
        fingerprint: Some(Sha256::of(result.to_string())),
        ..StepResult::default()
    }
}
