//! The status of all loops, for the digest, the triage files and `health`.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::{
    AuditHead, Cause, Cost, Escalation, EscalationStatus, Fix, Gate, HostName, LoopName, LoopState, OpenFinding,
    Pauser, Presence, Reason, RunName, RunState, RunSummary, Severity, Timestamp, time,
};

#[derive(Debug, Clone)]
pub struct Overview {
    pub now: Timestamp,
    /// The start of the period that the overview covers.
    pub since: Timestamp,
    pub loops: Vec<LoopHealth>,
    /// The open gates, oldest first.
    pub gates: Vec<(RunName, Gate)>,
    /// The escalations that are not over, newest first.
    pub escalations: Vec<Escalation>,
    /// The bot's own troubles, each a sentence.
    pub troubles: Vec<String>,
    /// What models have used in the period.
    pub costs: Vec<Cost>,
    pub audit: AuditHead,
}

#[derive(Debug, Clone)]
pub struct LoopHealth {
    pub name: LoopName,
    pub state: LoopState,
    /// The hosts that the loop inspects.
    pub hosts: BTreeSet<HostName>,
    /// The latest few runs, newest first.
    pub runs: Vec<RunSummary>,
    /// How each run of the period ended.
    pub endings: Vec<Reason>,
    pub open: Vec<OpenFinding>,
    /// The findings that were recently closed.
    pub resolved: Vec<OpenFinding>,
}

/// A finding, with the loop that has it.
pub type LoopFinding<'a> = (&'a LoopHealth, &'a OpenFinding);

impl LoopHealth {
    /// Whether a scheduled run is more than a minute late. That happens only while the bot is down.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.state.next_fire().is_some_and(|next| time::between(next, now) > Duration::from_secs(60))
    }

    /// Whether a high finding was open at that time, as far as the loop remembers.
    pub fn had_a_high_finding(&self, at: Timestamp) -> bool {
        let was_open =
            |each: &OpenFinding| each.first_seen <= at && each.history.resolved_at.is_none_or(|end| at < end);
        self.open.iter().chain(&self.resolved).any(|each| each.finding.severity == Severity::High && was_open(each))
    }

    /// Whether the loop's manifest, or the schedule in it, has gone although nobody retired the loop.
    pub fn has_stopped(&self) -> bool {
        self.state.has_trigger() && self.state.presence != Presence::Present
    }
}

impl Overview {
    fn findings(&self, snoozed: bool) -> Vec<LoopFinding<'_>> {
        let all = self.loops.iter().flat_map(|each| each.open.iter().map(move |open| (each, open)));
        let mut chosen: Vec<_> =
            all.filter(|(each, open)| each.state.snooze_of(open, self.now).is_some() == snoozed).collect();
        chosen.sort_by(|(_, a), (_, b)| a.order().cmp(&b.order()));
        chosen
    }

    /// Returns the open findings that are not snoozed, worst first.
    pub fn open(&self) -> Vec<LoopFinding<'_>> {
        self.findings(false)
    }

    pub fn snoozed(&self) -> Vec<LoopFinding<'_>> {
        self.findings(true)
    }

    pub fn gate_for(&self, (each, open): LoopFinding<'_>) -> Option<&Gate> {
        let is_for_it = |gate: &Gate| gate.evidence.as_ref().is_some_and(|evidence| open.is(&evidence.id));
        self.gates.iter().find(|(run, gate)| run.loop_name == each.name && is_for_it(gate)).map(|(_, gate)| gate)
    }

    /// Returns the gates that do not belong to one of the open findings.
    pub fn other_gates(&self) -> Vec<&(RunName, Gate)> {
        let covered: BTreeSet<_> =
            self.open().into_iter().filter_map(|item| self.gate_for(item)).map(|gate| &gate.id).collect();
        self.gates.iter().filter(|(_, gate)| !covered.contains(&gate.id)).collect()
    }

    /// Returns the unresolved escalations, except for those that only say that findings are open.
    pub fn other_escalations(&self) -> Vec<&Escalation> {
        let has_findings = |name: &LoopName| self.loops.iter().any(|each| each.name == *name && !each.open.is_empty());
        let only_repeats = |each: &Escalation| {
            matches!(each.trouble.cause, Cause::Ended(Reason::NothingLeftToTry) | Cause::Unanswered)
                && each.loop_name.as_ref().is_some_and(has_findings)
        };
        self.escalations
            .iter()
            .filter(|each| each.status() != EscalationStatus::Resolved && !only_repeats(each))
            .collect()
    }

    /// Counts the things that need a person, each once. Trouble that someone has acknowledged still counts.
    pub fn things_that_need_a_person(&self) -> usize {
        let stopped =
            self.loops.iter().filter(|each| each.state.pause.as_ref().is_some_and(|pause| pause.by == Pauser::Rule));
        let holds_an_approval = |each: &&LoopHealth| {
            let has_card = self.gates.iter().any(|(run, _)| run.loop_name == each.name);
            each.state.pause.is_some() && !has_card && each.runs.iter().any(|run| run.state == RunState::Waiting)
        };
        let is_escalated = self.other_escalations().iter().any(|each| each.loop_name.is_none());
        let of_loops = self.open().len()
            + self.other_gates().len()
            + stopped.count()
            + self.loops.iter().filter(holds_an_approval).count();
        of_loops + self.other_escalations().len() + usize::from(!self.troubles.is_empty() && !is_escalated)
    }

    /// Returns the hosts that were checked in the period, and then those that were not.
    pub fn hosts(&self) -> (Vec<&HostName>, Vec<&HostName>) {
        let all: BTreeSet<_> = self.loops.iter().flat_map(|each| &each.hosts).collect();
        all.into_iter().partition(|host| {
            let loops = || self.loops.iter().filter(|each| each.hosts.contains(*host));
            // If one loop failed to inspect a host, another loop's successful inspection does not make up for it.
            let failed = |each: &LoopHealth| !each.runs.is_empty() && !each.state.checked.contains_key(*host);
            loops().any(|each| each.state.checked.get(*host).is_some_and(|at| *at >= self.since))
                && !loops().any(failed)
        })
    }

    /// Returns the fixes made in the period, newest first.
    pub fn fixes(&self) -> Vec<&Fix> {
        let mut fixes: Vec<_> =
            self.loops.iter().flat_map(|each| &each.state.fixes).filter(|fix| fix.at >= self.since).collect();
        fixes.sort_by_key(|fix| std::cmp::Reverse(fix.at));
        fixes
    }

    /// Returns the findings that have come back more than once, and were open at some time in the period. The most
    /// frequent comes first.
    pub fn repeat_offenders(&self) -> Vec<&OpenFinding> {
        let all = self.loops.iter().flat_map(|each| each.open.iter().chain(&each.resolved));
        let is_current = |each: &OpenFinding| each.history.resolved_at.is_none_or(|at| at >= self.since);
        let mut offenders: Vec<_> = all.filter(|each| each.history.returns.len() >= 2 && is_current(each)).collect();
        offenders.sort_by_key(|each| std::cmp::Reverse(each.history.returns.len()));
        offenders
    }
}
