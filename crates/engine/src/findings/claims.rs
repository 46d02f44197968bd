//! Which findings are open, and which one a round works on: `findings.open` and `findings.next`.

use std::collections::{BTreeMap, BTreeSet};

use loopbot_model::expr::References;
use loopbot_model::{
    Attribution, Ending, FindingClaim, FindingId, Gate, HostName, Notice, OpenFinding, Reason, Severity, Step, StepId,
    Task, Tried, redacted_line, text,
};

use crate::run::machine::RunMachine;
use crate::run::scope::names_next;
use crate::steps::rollout::is_pending;

/// If more hosts than this have no plan for a finding, they share one notice.
const MOST_OWN_NOTICES: usize = 3;

impl RunMachine<'_> {
    /// Returns `findings.open`, worst first.
    pub fn open_findings(&self) -> Vec<&OpenFinding> {
        self.open_findings_where(|_| true)
    }

    pub fn open_findings_where(&self, mut chosen: impl FnMut(&OpenFinding) -> bool) -> Vec<&OpenFinding> {
        let mut open: Vec<_> =
            self.shared.findings.iter().filter(|open| chosen(open) && self.is_in_view(open)).collect();
        open.sort_by(|a, b| a.order().cmp(&b.order()));
        open
    }

    /// Whether this run counts a finding that is open for the loop.
    pub fn is_in_view(&self, open: &OpenFinding) -> bool {
        self.is_on_its_hosts(open) && (self.run.cleared.is_empty() || !self.run.cleared.contains(&open.id()))
    }

    /// This is false if the run has been kept to some hosts, and the finding is on another.
    pub fn is_on_its_hosts(&self, open: &OpenFinding) -> bool {
        let is_its_own = |host: &Option<HostName>| host.as_ref().is_none_or(|host| self.run.hosts.contains(host));
        self.run.kept_to.is_none() || open.finding.machines().iter().any(is_its_own)
    }

    pub fn open_finding(&self, id: &FindingId) -> Option<&OpenFinding> {
        self.shared.findings.iter().find(|open| open.is(id) && !self.run.cleared.contains(id))
    }

    /// Returns why this run cannot work on a finding, as the reason that the run would end with.
    pub fn obstacle(&self, open: &OpenFinding) -> Option<Reason> {
        let id = open.id();
        // A medium or low finding that has no plan is for the digest, and does not fail the run.
        let without_a_plan =
            if open.finding.severity == Severity::High { Reason::NothingLeftToTry } else { Reason::FindingsOpen };
        let is_unevaluated = |other: &OpenFinding| {
            other.finding.is_failed_check()
                && (other.is(&id) || other.finding.machines().contains(&id.host))
                && !self.run.cleared.contains(&other.id())
        };
        match self
            .run
            .findings
            .iter()
            .find(|run_finding| run_finding.id == id)
            .and_then(|run_finding| run_finding.tried.as_ref())
        {
            _ if self.is_snoozed(open) => Some(Reason::Snoozed),
            Some(Tried::Rejected) => Some(Reason::Rejected),
            Some(Tried::Suggested) => Some(Reason::SuggestOnly),
            Some(Tried::Attempted) => Some(Reason::NothingLeftToTry),
            Some(Tried::NoPlan(_)) => Some(without_a_plan),
            None if self.shared.findings.iter().any(is_unevaluated) => Some(without_a_plan),
            None => open.claimed_by.map(|_| Reason::AlreadyAsked).or_else(|| self.reason_to_leave(open)),
        }
    }

    /// Whether the finding is snoozed for this run. The Fix now button overrides an earlier snooze.
    pub fn is_snoozed(&self, open: &OpenFinding) -> bool {
        self.shared.state.snooze_of(open, self.context.now).is_some() && !self.run.focus.iter().any(|id| open.is(id))
    }

    /// What this step's round has claimed, newest first. There are several only if it plans for each host.
    pub fn claims_of(&self, step: &StepId) -> impl Iterator<Item = &FindingId> + use<'_> {
        let around = self.repeats_around(step);
        let is_mine =
            move |claim: &&FindingClaim| claim.repeat.as_ref().map_or(around.is_empty(), |id| around.contains(&id));
        self.run.claims.iter().rev().filter(is_mine).map(|claim| &claim.finding)
    }

    pub fn claimed(&self, step: &StepId) -> Option<&FindingId> {
        self.claims_of(step).next()
    }

    /// What this step's round has claimed for a plan on this host.
    pub fn claimed_on(&self, step: &StepId, host: Option<&HostName>) -> Option<&FindingId> {
        let planner = self.manifest.step(step).and_then(|step| step.as_gate()?.plan.as_ref()).unwrap_or(step);
        let is_per_host = self.manifest.step(planner).and_then(Step::as_task).is_some_and(Task::plans_for_each_host);
        let host = host.filter(|_| is_per_host);
        self.claims_of(step).find(|id| host.is_none() || id.host.is_none() || id.host.as_ref() == host)
    }

    /// `findings.next`: what the round has claimed, or else what it would claim.
    pub fn next_finding(&self, step: &StepId) -> Option<&OpenFinding> {
        self.next_finding_on(step, None)
    }

    /// As [`Self::next_finding`]. In a step that plans for each host, it is this host's own.
    pub fn next_finding_on(&self, step: &StepId, host: Option<&HostName>) -> Option<&OpenFinding> {
        match self.claimed_on(step, host).or_else(|| self.claimed(step)) {
            Some(id) => self.open_finding(id),
            None => {
                let mut open = self.open_findings();
                open.sort_by_key(|open| !self.run.focus.iter().any(|id| open.is(id)));
                open.into_iter().find(|open| self.obstacle(open).is_none())
            }
        }
    }

    /// Claims the round's finding on every other host that has it too. After Fix now, only the chosen ones count.
    pub fn claim_on_other_hosts(&mut self, step: &StepId) {
        let Some(first) = self.claimed(step).filter(|first| first.host.is_some()) else { return };
        let is_focused = self.run.focus.contains(first);
        let is_alike = |open: &OpenFinding| {
            (open.finding.key == first.key && open.source == first.source)
                && open.finding.host.as_ref().is_some_and(|host| self.reach(host).is_ok())
                && (!is_focused || self.run.focus.iter().any(|id| open.is(id)))
                && self.obstacle(open).is_none()
        };
        for id in self.open_findings_where(is_alike).into_iter().map(OpenFinding::id).collect::<Vec<_>>() {
            self.claim(step, id);
        }
    }

    pub fn claim_if_read(&mut self, step: &Step, references: &References) {
        // A repeat's own `if` claims no finding, because each of its rounds claims one for itself.
        if names_next(references) && step.body().is_empty() {
            self.claim_next(&step.id);
        }
    }

    pub fn claim_next(&mut self, step: &StepId) {
        if let (None, Some(next)) = (self.claimed(step), self.next_finding(step).map(OpenFinding::id)) {
            self.claim(step, next);
        }
    }

    pub fn claim(&mut self, step: &StepId, finding: FindingId) {
        for open in self.shared.findings.iter_mut_where(|open| open.is(&finding)) {
            open.claimed_by = Some(self.run.id);
        }
        // Another run's inspection may have found it since this run last updated its list.
        if !self.run.findings.iter().any(|run_finding| run_finding.id == finding) {
            self.update_run_findings();
        }
        let repeat = self.manifest.repeat_around(step).map(|repeat| repeat.id.clone());
        self.run.claims.push(FindingClaim { repeat, finding });
    }

    /// Records how the try at this round's findings ended. Only the first outcome is kept.
    pub fn mark_tried(&mut self, step: &StepId, how: Tried) {
        self.mark(self.claims_of(step).map(|id| (id.clone(), how.clone())).collect());
    }

    fn mark(&mut self, mut tried: BTreeMap<FindingId, Tried>) {
        if !tried.is_empty() {
            for seen in self.run.findings.iter_mut().filter(|seen| seen.tried.is_none()) {
                seen.tried = tried.remove(&seen.id);
            }
        }
    }

    /// Gives up the claims on findings that nothing has been tried for, so that a later round can take them.
    pub fn give_back_claims(&mut self, findings: BTreeSet<&FindingId>) {
        self.run.claims.retain(|claim| !findings.contains(&claim.finding));
        let is_given_back = |open: &OpenFinding| open.claimed_by == Some(self.run.id) && findings.contains(&open.id());
        self.shared.findings.iter_mut_where(is_given_back).for_each(|open| open.claimed_by = None);
    }

    /// Whether this repeat's round has claimed a finding for which its planner had no plan.
    pub fn claims_without_a_plan(&self, repeat: &StepId) -> bool {
        let mut claims = self.run.claims.iter().filter(|claim| claim.repeat.as_ref() == Some(repeat));
        claims.any(|claim| {
            self.run
                .findings
                .iter()
                .any(|seen| seen.id == claim.finding && matches!(seen.tried, Some(Tried::NoPlan(_))))
        })
    }

    /// Gives up the claims that `chosen` picks, and says whether there were any.
    pub fn release_claims(&mut self, chosen: impl Fn(&FindingClaim) -> bool) -> bool {
        let released: BTreeSet<_> =
            self.run.claims.extract_if(.., |claim| chosen(claim)).map(|claim| claim.finding).collect();
        if released.is_empty() {
            return false;
        }
        let awaited = self.awaited_alerts();
        let is_released = |open: &OpenFinding| {
            open.claimed_by == Some(self.run.id) && released.contains(&open.id()) && !awaited.contains(&open.id())
        };
        self.shared.findings.iter_mut_where(is_released).for_each(|open| open.claimed_by = None);
        for run_finding in self.run.findings.iter_mut().filter(|run_finding| released.contains(&run_finding.id)) {
            run_finding.tried.get_or_insert(Tried::Attempted);
        }
        true
    }

    /// Records and posts a planning step's answers of "no plan", each with the host that it ran on.
    pub fn no_plans(&mut self, step: &StepId, answers: &[(Option<&HostName>, &str, Option<Attribution>)]) {
        let mut tried = BTreeMap::new();
        let mut notices = Vec::new();
        for (host, why, attribution) in answers {
            let claimed = self.claimed_on(step, *host).cloned();
            let open = claimed.as_ref().and_then(|id| self.open_finding(id));
            let episode = open.map_or(0, |open| open.history.episode).to_string();
            let (tag, finding) = open.map(|open| (open.id().tag(), open.finding.clone())).unzip();
            let clipped = text::clip(why, 3000);
            tried.extend(claimed.map(|id| (id, Tried::NoPlan(clipped.clone()))));
            // A finding's own words change from run to run, and are no news.
            if !self.is_old_news(&["no plan", tag.as_ref().map_or(*why, |tag| tag.as_str()), &episode]) {
                notices.push((*host, finding, clipped, attribution.clone()));
            }
        }
        self.mark(tried);
        let shares_one = notices.len() > MOST_OWN_NOTICES || notices.iter().any(|(_, finding, ..)| finding.is_none());
        let others = if shares_one { notices.split_off(1) } else { Vec::new() };
        let others: Vec<_> = others.into_iter().filter_map(|(host, ..)| host.cloned()).collect();
        for (_, finding, why, attribution) in notices {
            self.tell(Notice::NoPlan { finding: finding.map(Box::new), why, others: others.clone(), attribution });
        }
    }

    /// A plan for a problem that has gone must not run.
    pub fn finding_cleared(&mut self, id: &FindingId) {
        if let Some((gate, title)) = self.pending_for(id) {
            // The run's findings now come from that inspection, so the time shown with them must too.
            self.run.inspected_at = Some(self.context.now);
            let why = format!("A later inspection no longer finds this: {title}.");
            self.drop_plan(&gate, Ending::new(Reason::FindingCleared, why));
        }
    }

    /// Nor must a plan for a problem that nobody looks at any more.
    pub fn finding_dropped(&mut self, id: &FindingId) {
        let why = self.shared.resolved.iter().find(|gone| gone.is(id)).and_then(|gone| gone.history.dropped);
        if let Some(((gate, title), why)) = self.pending_for(id).zip(why) {
            let why = format!("{}: {title}. {}", why.label(), why.in_words());
            self.drop_plan(&gate, Ending::new(Reason::NoLongerChecked, why));
        }
    }

    fn drop_plan(&mut self, gate: &Gate, ending: Ending) {
        self.update_run_findings();
        if gate.in_rollout.is_some() { self.skip_host(gate, ending) } else { self.close(ending) }
    }

    /// The gate whose plan for this finding waits for a decision or to start, with the finding's title.
    fn pending_for(&self, id: &FindingId) -> Option<(Gate, String)> {
        let mut pending = self.run.gates.iter().filter(|gate| gate.is_open() || is_pending(gate));
        pending.find_map(|gate| {
            let evidence = gate.evidence.as_ref().filter(|evidence| evidence.id == *id)?;
            Some((gate.clone(), redacted_line(&evidence.finding.title, 200)))
        })
    }
}
