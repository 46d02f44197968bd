//! Decides when a run shows that an escalation is over. Each of its concerns must have been checked, and found to be
//! well.

use std::collections::BTreeMap;

use loopbot_model::{
    Cause, Closure, Concern, Escalation, FindingTag, Gate, GateState, HostName, Loop, Over, Reason, Run, RunState,
    SharedState, StepResult, time,
};

use super::LoopMachine;

/// What a run shows of one concern.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Status {
    Over,
    Open,
    /// The run went well, and did not try what had failed.
    Untried,
    NoLongerChecked,
}

/// A run that has just ended, with its loop's findings.
struct RunEvidence<'a> {
    run: &'a Run,
    reason: Reason,
    manifest: &'a Loop,
    shared: &'a SharedState,
    findings: BTreeMap<FindingTag, Status>,
}

impl LoopMachine<'_> {
    pub(super) fn review_escalations(&mut self, run: &Run, reason: Reason, manifest: &Loop) {
        let may_end = |each: &&Escalation| each.over.is_none() && each.trouble.locked.is_empty();
        if !self.shared.escalations.iter().any(|each| may_end(&each)) {
            return;
        }
        let closed = self.shared.resolved.iter();
        let closed = closed.map(|gone| (gone, gone.history.dropped.map_or(Status::Over, |_| Status::NoLongerChecked)));
        let all = closed.chain(self.shared.findings.iter().map(|open| (open, Status::Open)));
        let findings = all.map(|(each, status)| (each.id().tag(), status)).collect();
        let evidence = RunEvidence { run, reason, manifest, shared: self.shared, findings };
        let judged = self.shared.escalations.iter().filter(may_end);
        for (id, statuses) in judged.map(|each| (each.id.clone(), evidence.statuses(each))).collect::<Vec<_>>() {
            let now = self.context.now;
            self.change(&id, |each| settle(each, &statuses, now));
        }
    }
}

fn settle(escalation: &mut Escalation, statuses: &[Status], now: loopbot_model::Timestamp) {
    let has = |status| statuses.contains(&status);
    if statuses.iter().all(|status| *status == Status::Over) {
        return super::escalation::end(escalation, Closure::Recovered, now);
    }
    if escalation.quiet_since.is_some() {
        return;
    }
    // Concerns that are over leave the escalation, so they are news if they come back.
    let can_recover = has(Status::Open) || has(Status::Untried);
    let mut kept = statuses.iter().map(|status| *status != Status::Over);
    escalation.trouble.about.retain(|_| kept.next().unwrap_or(true));
    // If nothing can ever show that the trouble has recovered, an acknowledgement ends the escalation.
    escalation.trouble.lasts &= can_recover;
    let is_old = time::between(escalation.last_at, now) > Escalation::PROBATION;
    if escalation.acknowledged.is_some() && !has(Status::Open) && (is_old || !can_recover) {
        escalation.over = Some(Over { how: Closure::Handled, at: now });
    }
}

impl RunEvidence<'_> {
    /// Returns a status for each concern, or a single status if the escalation has no concerns.
    fn statuses(&self, escalation: &Escalation) -> Vec<Status> {
        match &escalation.trouble.about[..] {
            [] => {
                // In release 0.1.0, an escalation about a plan stored its host only among its commands.
                let host = escalation.trouble.already_ran.last().map(|ran| &ran.host);
                vec![self.status(
                    escalation,
                    &Concern::host(host.filter(|_| is_about_a_plan(&escalation.trouble.cause)), ""),
                )]
            }
            all => all.iter().map(|concern| self.status(escalation, concern)).collect(),
        }
    }

    fn status(&self, escalation: &Escalation, concern: &Concern) -> Status {
        let cause = &escalation.trouble.cause;
        let host = concern.host.as_ref();
        let is_about_a_step = matches!(cause, Cause::Ended(Reason::StepFailed) | Cause::Stalled);
        match cause {
            // Only a person can find out how an unknown outcome ended.
            Cause::Ended(Reason::OutcomeUnknown) => return Status::Open,
            // The stalled job is still running.
            Cause::Stalled if escalation.trouble.run.is_some() => return Status::Open,
            Cause::Ended(Reason::GateExpired) if self.has_decided(concern) => return Status::Over,
            Cause::Ended(_) | Cause::PlanFailed | Cause::Stalled => {}
            _ => return Status::Open,
        }
        if let Some(tag) = concern.finding.as_ref().filter(|_| !is_about_a_step) {
            // If the loop no longer remembers a finding, nobody can say how it ended.
            let status = self.findings.get(tag).copied().unwrap_or(Status::NoLongerChecked);
            let may_have_done_harm = matches!(cause, Cause::PlanFailed | Cause::Ended(Reason::ApplyFailed))
                && host.is_some_and(|host| self.shared.has_trouble_since(host, escalation.last_at));
            return if may_have_done_harm { Status::Open } else { status };
        }
        if host.is_some_and(|host| !self.run.hosts.contains(host)) {
            return if self.run.kept_to.is_some() { Status::Open } else { Status::NoLongerChecked };
        }
        if !self.is_comparable(escalation) || (host.is_none() && self.run.kept_to.is_some()) {
            return Status::Open;
        }
        let step = concern.step.as_ref().filter(|step| self.manifest.step(step).is_some());
        match (step, host) {
            (Some(step), _) if is_about_a_step => {
                match self.run.results.get(step).and_then(|result| passed(result, host)) {
                    Some(true) => Status::Over,
                    Some(false) => Status::Open,
                    None => self.without_a_try(escalation, host),
                }
            }
            (_, Some(host)) if is_about_a_plan(cause) => match self.last_plan_on(host).and_then(Gate::result) {
                Some(result) if result.passed() && self.has_done_its_work() => Status::Over,
                _ => self.without_a_try(escalation, Some(host)),
            },
            _ if self.has_done_its_work() => Status::Over,
            _ => Status::Open,
        }
    }

    /// Whether this run did the same work as the one that had the trouble, and after it.
    fn is_comparable(&self, escalation: &Escalation) -> bool {
        let run = self.run;
        let manifest = self.manifest;
        // Each webhook event is separate work, so one event's success does not make up for another's failure.
        let is_separate = run.body.is_some() && manifest.intake.is_none() && !manifest.has_findings();
        // An older run may have been waiting at a card, and so did its steps before the trouble began.
        escalation.trouble.run.as_ref().is_none_or(|other| other.number <= run.number)
            && !(is_separate && escalation.acknowledged.is_none() && !escalation.was_run_again)
            // A run with other params, such as a higher limit, has not done the same work.
            && manifest.unusual_params(&run.params) == escalation.trouble.params
    }

    /// Whether the run succeeded and really did its work. A run whose intake was empty has not tried what failed.
    fn has_done_its_work(&self) -> bool {
        self.reason.state().is_success() && !(self.reason == Reason::NothingToDo && self.run.taken.is_some())
    }

    /// Judges a concern when the run did not retry what had failed. The run may still have shown that there is no more
    /// need to.
    fn without_a_try(&self, escalation: &Escalation, host: Option<&HostName>) -> Status {
        let is_well = match host {
            Some(host) if self.manifest.inspects() => {
                self.run.checked.get(host).is_some_and(|at| *at >= escalation.last_at)
                    && !self.shared.findings.iter().any(|open| open.finding.host.as_ref().is_none_or(|own| own == host))
            }
            // Only a run with nothing to do counts, because a goal that needed a plan may have been reached on another
            // host.
            Some(_) => self.has_done_its_work() && self.reason == Reason::NothingToDo,
            None => self.has_done_its_work() && self.reason.state() != RunState::Completed,
        };
        match is_well {
            true => Status::Over,
            false if self.has_done_its_work() => Status::Untried,
            false => Status::Open,
        }
    }

    fn last_plan_on(&self, host: &HostName) -> Option<&Gate> {
        self.run
            .gates
            .iter()
            .rfind(|gate| gate.result().is_some() && gate.plan().is_some_and(|plan| plan.host == *host))
    }

    /// Whether someone has now answered the question that had expired.
    fn has_decided(&self, concern: &Concern) -> bool {
        let is_the_same = |gate: &Gate| match (&concern.finding, &concern.step) {
            (Some(tag), _) => gate.evidence.as_ref().is_some_and(|evidence| evidence.id.tag() == *tag),
            (None, Some(step)) => gate.step == *step && gate.plan().map(|plan| &plan.host) == concern.host.as_ref(),
            (None, None) => true,
        };
        let newest = self.run.gates.iter().rfind(|gate| is_the_same(gate));
        newest.is_some_and(|gate| !gate.decisions.is_empty() && gate.state != GateState::Expired)
    }
}

fn is_about_a_plan(cause: &Cause) -> bool {
    matches!(cause, Cause::PlanFailed | Cause::Ended(Reason::ApplyFailed | Reason::StalePlan | Reason::GateExpired))
}

/// Whether a step passed on this host, if it ran there. With no host, whether all of it passed.
fn passed(result: &StepResult, host: Option<&HostName>) -> Option<bool> {
    let Some(host) = host else { return (!result.skipped).then_some(result.ok) };
    let parts = result.items.iter().flatten().chain([result]).filter(|part| part.host.as_ref() == Some(host));
    parts.chain(result.hosts.get(host)).map(|part| part.ok).reduce(|all, one| all && one)
}
