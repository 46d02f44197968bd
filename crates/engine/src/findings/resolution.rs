//! What a report does to a loop's findings. Only a newer inspection that really looked for a finding resolves it.
//!
//! | A finding is missing from a report, and | Then it is |
//! |---|---|
//! | the inspection began before the finding was last seen or fixed | unchanged |
//! | the report lists it under `resolved` | resolved |
//! | its machine gave no answer, or a partial one | unchanged |
//! | either the finding or the report comes from other typed params, or another webhook body | open for the loop, and left out of this run |
//! | its host or its step has left the loop, its settings have changed, or it was skipped | no longer checked |
//! | none of these | resolved |

use std::collections::{BTreeMap, BTreeSet, HashSet};

use loopbot_model::{
    After, Basis, Change, Dropped, Effect, Event, Finding, FindingId, HostName, Inspection, Notice, OpenFinding,
    RunFinding, StepId, Webhook,
};

use crate::findings::inspection::{InspectionResult, Reported};
use crate::run::machine::RunMachine;

/// A finding remembers at most this many sets of typed params that have found it.
const MOST_SETTINGS: usize = 8;

/// What a report says of a finding that it does not list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Absence {
    Unchanged,
    NotLookedFor,
    /// The inspection with this number has resolved the finding.
    Resolved(u64),
    Dropped(Dropped),
}

impl RunMachine<'_> {
    pub fn record(
        &mut self,
        step: Option<&StepId>,
        mut report: InspectionResult,
        absence_of: impl Fn(&Self, &OpenFinding, &InspectionResult) -> Absence,
    ) {
        let is_typed = self.inspects_unusually();
        report.is_typed = is_typed;
        // Most findings of a large loop are not in the report, and a look at the key is enough to tell.
        let keys: HashSet<_> = report.seen.keys().map(|id| id.key.clone()).collect();
        let id_if_reported = |known: &OpenFinding| keys.contains(&known.finding.key).then(|| known.id());
        let outdated = self.take_outdated(&mut report, id_if_reported);
        let seen: BTreeSet<_> = report.seen.keys().cloned().collect();
        self.count_absences(|machine, gone| matches!(absence_of(machine, gone, &report), Absence::Resolved(_)));

        let sources = self.sources();
        let cleared_before = self.run.cleared.clone();
        let mut has_changed = false;
        let mut resolved = BTreeMap::new();
        let mut dropped = BTreeMap::new();
        for (at, old) in self.shared.findings.clone().iter().enumerate() {
            let id = id_if_reported(old);
            if let Some(Reported { position, mut finding, by }) = id.as_ref().and_then(|id| report.seen.remove(id)) {
                // A partial answer does not show that any member has gone, so the old members are kept.
                if report.answer_for(&finding.host).is_some_and(|answer| !answer.is_complete) {
                    finding.members.extend(old.finding.members.iter().cloned());
                }
                let mut open = old.clone();
                self.see_again(&mut open, position, finding);
                self.note_basis(&mut open, by, is_typed);
                self.unclear(&open.id());
                has_changed |= open.finding != old.finding;
                self.shared.findings[at] = open;
            } else if id.is_none_or(|id| !outdated.contains(&id)) {
                let absence = match sources.contains(&old.source) {
                    true => absence_of(self, old, &report),
                    false => self.dropped(old, Dropped::InspectionRemoved),
                };
                match absence {
                    Absence::Unchanged => {}
                    Absence::NotLookedFor => _ = self.run.cleared.insert(old.id()),
                    Absence::Dropped(why) => _ = dropped.insert(old.id(), why),
                    Absence::Resolved(by) => _ = resolved.insert(old.id(), by),
                }
            }
        }
        has_changed |= !(resolved.is_empty() && dropped.is_empty() && report.seen.is_empty());
        self.resolve_findings(&resolved);
        for (id, Reported { position, finding, by }) in std::mem::take(&mut report.seen) {
            self.unclear(&id);
            let mut open = self.new_open_finding(id, position, finding);
            open.basis = Basis { is_typed, ..Basis::default() };
            self.note_basis(&mut open, by, is_typed);
            self.shared.findings.push(open);
        }
        let why_dropped = |open: &OpenFinding| if dropped.is_empty() { None } else { dropped.get(&open.id()).copied() };
        let dropped = self.with_loop(|machine| machine.drop_findings(why_dropped));

        self.note_checked(&report);
        has_changed |= self.run.cleared != cleared_before;
        step.filter(|_| has_changed).into_iter().for_each(|step| self.note_change(step));
        self.update_run_findings();
        self.note_what_plans_did(&report);
        self.withdraw_rollbacks_after(&report);
        if !is_typed {
            self.with_loop(|machine| machine.judge_applied_plans(&seen));
        }
        self.with_loop(|machine| machine.schedule_expiry());
        self.tell_changes();
        if has_changed {
            self.with_loop(|machine| machine.review_pages());
        }
        if !dropped.is_empty() {
            let changes = dropped.into_iter().map(|each| (Change::Dropped, each)).collect();
            self.tell(Notice::Changes { changes, can_plan: false });
        }
    }

    fn unclear(&mut self, id: &FindingId) {
        if self.run.cleared.contains(id) {
            self.run.cleared.remove(id);
        }
    }

    /// Closes these findings. Each comes with the number of the inspection that has resolved it.
    fn resolve_findings(&mut self, resolved: &BTreeMap<FindingId, u64>) {
        if resolved.is_empty() {
            return;
        }
        let run_findings = self.run.findings.clone();
        let listed: BTreeSet<_> = run_findings.iter().map(|each| &each.id).collect();
        for mut open in self.shared.findings.extract(|open| resolved.contains_key(&open.id())) {
            let id = open.id();
            open.basis.inspection = resolved[&id];
            self.unclear(&id);
            let was_listed = listed.contains(&id);
            let event = Event::FindingCleared(id);
            self.effects.extend(open.claimed_by.map(|run| Effect::Signal { run, event }));
            self.mark_resolved(open, was_listed);
        }
    }

    /// What an inspection says of a finding that it does not list.
    pub fn absence_of(&self, open: &OpenFinding, report: &InspectionResult, is_per_host: bool) -> Absence {
        if open.source != report.source || !self.is_on_its_hosts(open) {
            return Absence::Unchanged;
        }
        let OpenFinding { finding, basis, .. } = open;
        if finding.is_about_a_jump_host() {
            return self.absence_of_a_jump_host(open, report);
        }
        let has_left = finding.host.as_ref().is_none_or(|host| !self.run.hosts.contains(host));
        if has_left && (is_per_host || basis.is_of_own_host) {
            // A failed check with no host means that the step could not start. Any answer shows that it has started
            // since.
            let started =
                report.answered.values().next().filter(|_| finding.host.is_none() && finding.is_failed_check());
            return started.map_or(self.dropped(open, Dropped::HostLeft), |answer| Absence::Resolved(answer.by.number));
        }
        if report.answer_for(&finding.host).is_none()
            && !is_per_host
            && self.is_out_of_reach(&open.source, finding.host.as_ref())
        {
            return self.dropped(open, Dropped::InspectionRemoved);
        }
        let Some(answer) = report.answer_for(&finding.host).filter(|answer| answer.by.number >= basis.inspection)
        else {
            return Absence::Unchanged;
        };
        let is_typed = report.is_typed;
        let is_same = basis.settings.contains(&answer.by.settings) || (basis.settings.is_empty() && !is_typed);
        // Any answer shows that the host is reachable. An answer under the default params also shows that the
        // inspection works.
        let ends_failed_check = finding.key == Finding::UNREACHABLE || (finding.is_failed_check() && !is_typed);
        let is_own_answer = report.answered.contains_key(&finding.host);
        match () {
            () if is_own_answer && (ends_failed_check || (finding.is_failed_check() && is_same)) => {
                Absence::Resolved(answer.by.number)
            }
            () if answer.resolved.iter().any(|pattern| covers(pattern, &finding.key)) => {
                Absence::Resolved(answer.by.number)
            }
            () if !is_same && (is_typed || basis.is_typed) => Absence::NotLookedFor,
            () if answer.skipped.iter().any(|pattern| covers(pattern, &finding.key)) => {
                self.dropped(open, Dropped::Skipped)
            }
            () if !answer.is_complete => Absence::Unchanged,
            () if !is_same => self.dropped(open, Dropped::SettingsChanged),
            () => Absence::Resolved(answer.by.number),
        }
    }

    /// A run knows the manifest and the hosts as they were when it began, so it cannot drop what a later run has seen.
    pub fn dropped(&self, open: &OpenFinding, why: Dropped) -> Absence {
        match open.basis.run <= self.run.number {
            true => Absence::Dropped(why),
            false => Absence::NotLookedFor,
        }
    }

    fn sources(&self) -> BTreeSet<String> {
        let alerts = self.manifest.takes_alerts().then(|| Webhook::SOURCE.to_owned());
        self.inspections().map(|task| task.source.clone()).chain(alerts).collect()
    }

    /// Removes from a report each finding that a newer inspection, or a fix, has dealt with since. Returns their ids.
    fn take_outdated(
        &self,
        report: &mut InspectionResult,
        id_if_reported: impl Fn(&OpenFinding) -> Option<FindingId>,
    ) -> BTreeSet<FindingId> {
        let known = self.shared.findings.iter().chain(&self.shared.resolved);
        let is_outdated = |(id, known): &(FindingId, &OpenFinding)| {
            report.seen.get(id).is_some_and(|seen| seen.by.number < known.basis.inspection)
        };
        let outdated: BTreeSet<_> = known
            .filter_map(|known| Some((id_if_reported(known)?, known)))
            .filter(is_outdated)
            .map(|(id, _)| id)
            .collect();
        report.seen.retain(|id, _| !outdated.contains(id));
        outdated
    }

    /// Counts one more absence for each closed finding whose end has not been announced. Such a finding must stay away
    /// for some runs first.
    fn count_absences(&mut self, is_absent: impl Fn(&Self, &OpenFinding) -> bool) {
        let mut resolved = std::mem::take(&mut self.shared.resolved);
        let run = self.run.id;
        let is_untold = |gone: &OpenFinding| gone.history.told.is_some() && gone.last_run != run;
        for gone in resolved.iter_mut_where(|gone| is_untold(gone) && is_absent(self, gone)) {
            (gone.history.absences, gone.last_run) = (gone.history.absences + 1, run);
        }
        self.shared.resolved = resolved;
    }

    /// Records how a finding was found. Once the default params have found it, only they can resolve it, so that typing
    /// a higher limit does not.
    fn note_basis(&self, OpenFinding { basis, finding, .. }: &mut OpenFinding, by: Inspection, is_typed: bool) {
        (basis.inspection, basis.run) = (by.number, basis.run.max(self.run.number));
        let is_own = |host| self.run.hosts.contains(host) || (basis.is_of_own_host && self.run.kept_to.is_some());
        basis.is_of_own_host = finding.host.as_ref().is_some_and(is_own);
        if !is_typed {
            (basis.settings, basis.is_typed) = (vec![by.settings], false);
        } else if basis.is_typed && !basis.settings.contains(&by.settings) {
            basis.settings.insert(0, by.settings);
            basis.settings.truncate(MOST_SETTINGS);
        }
    }

    fn note_checked(&mut self, report: &InspectionResult) {
        let now = self.context.now;
        self.run.inspected_at = Some(now);
        let is_complete =
            |host: &&HostName| report.answer_for(&Some((*host).clone())).is_some_and(|answer| answer.is_complete);
        let checked: Vec<_> = self.run.hosts.iter().filter(is_complete).map(|host| (host.clone(), now)).collect();
        if !checked.is_empty() {
            self.shared.state.checked.extend(checked.iter().cloned());
            self.run.checked.extend(checked);
        }
        for (host, answer) in &report.answered {
            let machine = (report.source.clone(), host.clone());
            _ = if answer.is_complete { self.run.partial.remove(&machine) } else { self.run.partial.insert(machine) };
        }
    }

    pub fn update_run_findings(&mut self) {
        let mut earlier: BTreeMap<_, _> = self.run.findings.drain(..).map(|each| (each.id.clone(), each)).collect();
        // In a storm, each of a thousand runs would otherwise keep a copy of a thousand alerts.
        let keeps_all = self.run.body.is_none() || !self.manifest.takes_alerts();
        let keys: HashSet<_> = earlier.keys().map(|id| id.key.clone()).collect();
        let is_kept = |open: &OpenFinding| {
            keeps_all
                || open.last_run == self.run.id
                || open.claimed_by == Some(self.run.id)
                || keys.contains(&open.finding.key)
        };
        let sight = |open: &OpenFinding| {
            let (tried, is_news) = earlier.remove(&open.id()).map(|old| (old.tried, old.is_news)).unwrap_or_default();
            RunFinding {
                id: open.id(),
                finding: open.finding.clone(),
                open: true,
                snoozed: self.is_snoozed(open),
                is_news,
                tried,
            }
        };
        let open: Vec<_> = self.open_findings_where(is_kept).into_iter().map(sight).collect();
        // What remains in `earlier` is shown as gone. A finding that is no longer checked may not be gone, so it is
        // left out.
        for dropped in self
            .shared
            .resolved
            .iter()
            .filter(|gone| gone.history.dropped.is_some() && keys.contains(&gone.finding.key))
        {
            earlier.remove(&dropped.id());
        }
        let gone = earlier.into_values().map(|gone| RunFinding { open: false, ..gone });
        self.run.findings = open.into_iter().chain(gone).collect::<Vec<_>>().into();
    }

    /// Stores on each gate what the first inspection after its plan said of its finding.
    fn note_what_plans_did(&mut self, report: &InspectionResult) {
        let was_inspected = |id: &FindingId| {
            let is_dropped = self.shared.resolved.iter().any(|gone| gone.is(id) && gone.history.dropped.is_some());
            id.source == report.source && report.answer_for(&id.host).is_some() && !is_dropped
        };
        let waiting = self.run.gates.iter().filter(|gate| gate.result().is_some() && gate.after.is_none());
        let waiting = waiting.filter_map(|gate| Some((gate.id.clone(), gate.evidence.as_ref()?.id.clone())));
        for (gate, id) in waiting.filter(|(_, id)| was_inspected(id)).collect::<Vec<_>>() {
            let still = self.open_finding(&id).map(|open| After::StillOpen(open.finding.clone().into()));
            if let Some(part) = self.run.gate(&gate).filter(|_| still.is_some()) {
                self.shared.state.fixes.retain(|fix| fix.gate != *part.card_id() || Some(&fix.host) != part.host());
            }
            self.change_gate(&gate, |gate| gate.after = Some(still.unwrap_or(After::Resolved)));
        }
    }
}

/// A `*` at the end of a pattern stands for the rest of a key.
fn covers(pattern: &str, key: &str) -> bool {
    pattern == key || pattern.strip_suffix('*').is_some_and(|start| key.starts_with(start))
}
