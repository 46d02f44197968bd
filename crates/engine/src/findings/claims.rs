//! Which findings are open, and which one a round works on: `findings.open` and `findings.next`.

use loopbot_model::expr::References;
use loopbot_model::{
    Attribution, Ending, FindingClaim, FindingId, GateState, Notice, OpenFinding, Reason, Step, StepId, Tried,
    redacted_line, text,
};

use crate::run::machine::RunMachine;
use crate::run::scope::names_next;

impl RunMachine<'_> {
    /// Returns `findings.open`, worst first.
    pub fn open_findings(&self) -> Vec<&OpenFinding> {
        let is_open = |open: &&OpenFinding| self.run.cleared.is_empty() || !self.run.cleared.contains(&open.id());
        let mut open: Vec<_> = self.shared.findings.iter().filter(is_open).collect();
        open.sort_by(|a, b| a.order().cmp(&b.order()));
        open
    }

    pub fn open_finding(&self, id: &FindingId) -> Option<&OpenFinding> {
        self.shared.findings.iter().find(|open| open.is(id) && !self.run.cleared.contains(id))
    }

    /// Returns why this run cannot work on a finding, as the reason that the run would end with.
    pub fn obstacle(&self, open: &OpenFinding) -> Option<Reason> {
        let id = open.id();
        let is_unevaluated = |other: &OpenFinding| {
            other.finding.is_failed_check() && other.finding.host == id.host && !self.run.cleared.contains(&other.id())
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
            Some(Tried::NoPlan(_) | Tried::Attempted) => Some(Reason::NothingLeftToTry),
            None if self.shared.findings.iter().any(is_unevaluated) => Some(Reason::NothingLeftToTry),
            None => open.claimed_by.map(|_| Reason::AlreadyAsked).or_else(|| self.reason_to_leave(open)),
        }
    }

    /// Whether the finding is snoozed for this run. The Fix now button overrides an earlier snooze.
    pub fn is_snoozed(&self, open: &OpenFinding) -> bool {
        self.shared.state.snooze_of(open, self.context.now).is_some() && !self.run.focus.iter().any(|id| open.is(id))
    }

    /// Returns the finding that this step's round has claimed.
    pub fn claimed(&self, step: &StepId) -> Option<&FindingId> {
        let around = self.repeats_around(step);
        let is_mine =
            |claim: &&FindingClaim| claim.repeat.as_ref().map_or(around.is_empty(), |id| around.contains(&id));
        self.run.claims.iter().rfind(is_mine).map(|claim| &claim.finding)
    }

    /// Returns `findings.next`: the finding that the round has claimed, or else the one that it would claim.
    pub fn next_finding(&self, step: &StepId) -> Option<&OpenFinding> {
        match self.claimed(step) {
            Some(id) => self.open_finding(id),
            None => {
                let mut open = self.open_findings();
                open.sort_by_key(|open| !self.run.focus.iter().any(|id| open.is(id)));
                open.into_iter().find(|open| self.obstacle(open).is_none())
            }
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
        // Another run's inspection may have found it since this run last updated its list.
        if !self.run.findings.iter().any(|run_finding| run_finding.id == finding) {
            self.update_run_findings();
        }
        for open in self.shared.findings.iter_mut().filter(|open| open.is(&finding)) {
            open.claimed_by = Some(self.run.id);
        }
        let repeat = self.manifest.repeat_around(step).map(|repeat| repeat.id.clone());
        self.run.claims.push(FindingClaim { repeat, finding });
    }

    /// Records how the try at this round's finding ended. Only the first outcome is kept.
    pub fn mark_tried(&mut self, step: &StepId, how: Tried) {
        let Some(id) = self.claimed(step).cloned() else { return };
        for run_finding in self.run.findings.iter_mut().filter(|run_finding| run_finding.id == id) {
            run_finding.tried.get_or_insert_with(|| how.clone());
        }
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
        let released: Vec<_> =
            self.run.claims.extract_if(.., |claim| chosen(claim)).map(|claim| claim.finding).collect();
        for open in self.shared.findings.iter_mut().filter(|open| released.iter().any(|id| open.is(id))) {
            open.claimed_by.take_if(|run| *run == self.run.id);
        }
        for run_finding in self.run.findings.iter_mut().filter(|run_finding| released.contains(&run_finding.id)) {
            run_finding.tried.get_or_insert(Tried::Attempted);
        }
        !released.is_empty()
    }

    pub fn no_plan(&mut self, step: &StepId, why: &str, attribution: Option<Attribution>) {
        let open = self.claimed(step).and_then(|id| self.open_finding(id));
        let episode = open.map_or(0, |open| open.history.episode).to_string();
        let (tag, finding) = open.map(|open| (open.id().tag(), open.finding.clone())).unzip();
        // A finding is identified by its tag here, because its text changes from run to run and that is not news.
        if !self.is_old_news(&["no plan", tag.as_ref().map_or(why, |tag| tag.as_str()), &episode]) {
            self.tell(Notice::NoPlan { finding, why: text::clip(why, 3000), attribution });
        }
        self.mark_tried(step, Tried::NoPlan(text::clip(why, 3000)));
    }

    /// Ends the run if it has a pending plan for this finding, because a plan for a problem that has gone must not run.
    pub fn finding_cleared(&mut self, id: &FindingId) {
        if let Some(title) = self.pending_title(id) {
            // The run shows that inspection's findings from here on, so the time shown with them must be updated too.
            self.run.inspected_at = Some(self.context.now);
            self.update_run_findings();
            self.close(Ending::new(
                Reason::FindingCleared,
                format!("A later inspection no longer finds this: {title}."),
            ));
        }
    }

    /// Ends the run if it has a pending plan for this finding, because a plan for a problem that is no longer checked
    /// must not run.
    pub fn finding_dropped(&mut self, id: &FindingId) {
        let why = self.shared.resolved.iter().find(|gone| gone.is(id)).and_then(|gone| gone.history.dropped);
        if let Some((title, why)) = self.pending_title(id).zip(why) {
            self.update_run_findings();
            self.close(Ending::new(Reason::NoLongerChecked, format!("{}: {title}. {}", why.label(), why.in_words())));
        }
    }

    /// Returns the finding's title, if a plan for it is waiting for a decision or waiting to start.
    fn pending_title(&self, id: &FindingId) -> Option<String> {
        let unused = self.run.gates.iter().filter(|gate| gate.application.is_none());
        let mut pending = unused.filter(|gate| matches!(gate.state, GateState::Open | GateState::Approved { .. }));
        let evidence = pending.find_map(|gate| gate.evidence.as_ref().filter(|evidence| evidence.id == *id))?;
        Some(redacted_line(&evidence.finding.title, 200))
    }
}
