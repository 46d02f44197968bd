//! The life of a finding across runs, and which of its changes people hear of.
//!
//! | It | People hear |
//! |---|---|
//! | opens | "new", and then nothing while it stays as it is |
//! | gets a higher severity than they have heard of | "worse" |
//! | gains a member, or begins anew | that, even while it is flapping |
//! | goes | "resolved" |
//! | returns | "back again". If that was soon, its next going counts only after three runs |
//! | returns soon once more | "flapping", and then nothing until it has stayed away for two days |
//! | flaps, and then stays three times as long as ever | "back again" |

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use loopbot_model::{
    Attention, Autonomy, Basis, Change, Deferral, Effect, Finding, FindingHistory, FindingId, Gate, GateState,
    Happening, HostName, Notice, OpenFinding, Ran, Reason, Renewal, Severity, Sha256, Snoozed, StepId, TimelineEntry,
    Timestamp, Trigger, Webhook, time,
};

use crate::run::machine::RunMachine;

/// A finding that returns within this time has come back soon. It is longer than a day, so that trouble which comes
/// every night counts as flapping too.
const SOON: Duration = Duration::from_secs(48 * 3600);
const STEADY_RUNS: u32 = 3;
const DEFERRAL_TIME: Duration = Duration::from_secs(24 * 3600);
/// If there are more changes than this, they share one message.
const MOST_OWN_MESSAGES: usize = 3;
/// Of the members that a finding gains at once, an escalation names only the first few.
const MOST_GAINED: usize = 100;
/// A message lists only the worst few findings, so more than this many are also sent as a file.
const MOST_WITHOUT_A_FILE: usize = 25;

impl RunMachine<'_> {
    /// Opens a finding that was not open. If it was open in the past, its history carries over.
    pub fn new_open_finding(&mut self, id: FindingId, position: u32, finding: Finding) -> OpenFinding {
        let now = self.context.now;
        let earlier = self.shared.resolved.extract(|gone| gone.is(&id)).pop();
        let history = earlier.map(|gone| returned(gone, &finding, now)).unwrap_or_default();
        self.with_loop(|machine| machine.finding_returned(&id));
        let found = Happening::Found { severity: finding.severity };
        let entry = TimelineEntry::new(now, Some(&self.run.loop_name), &finding.title, found).about(&id);
        self.effects.push(Effect::Record(vec![entry]));
        let source = id.source;
        let last_run = self.run.id;
        OpenFinding {
            source,
            finding,
            position,
            first_seen: now,
            last_seen: now,
            seen: 1,
            last_run,
            claimed_by: None,
            history,
            basis: Basis::default(),
        }
    }

    /// Updates an open finding that an inspection has found again.
    pub fn see_again(&mut self, open: &mut OpenFinding, position: u32, mut finding: Finding) {
        let old = &open.finding;
        if finding.severity > old.severity {
            let worse = Happening::Worse { severity: finding.severity };
            let entry = TimelineEntry::new(self.context.now, Some(&self.run.loop_name), &finding.title, worse);
            self.effects.push(Effect::Record(vec![entry.about(&open.id())]));
        }
        let has_changed =
            (old.unchecked != finding.unchecked && !open.history.has_changed_kind).then_some(Renewal::Changed);
        open.history.has_changed_kind |= has_changed.is_some();
        if let Some(renewal) =
            spread(old, &finding).or(has_changed).or(has_begun_again(old, &finding).then_some(Renewal::Again))
        {
            // A snooze of this finding was for the members that it had then.
            if matches!(renewal, Renewal::Spread(_)) {
                self.shared
                    .state
                    .snoozes
                    .retain(|snooze| !matches!(&snooze.of, Snoozed::Finding(id, _) if open.is(id)));
            }
            (open.history.renewal, open.history.deferral) = (Some(renewal), None);
        }
        finding.since = finding.since.max(open.finding.since);
        open.seen += u32::from(open.last_run != self.run.id);
        (open.position, open.finding) = (position, finding);
        (open.last_seen, open.last_run) = (self.context.now, self.run.id);
    }

    /// `was_listed` says that this run has had the finding among its own.
    pub fn mark_resolved(&mut self, mut gone: OpenFinding, was_listed: bool) {
        let fixed_it = |gate: &Gate| {
            gate.evidence.as_ref().is_some_and(|evidence| gone.is(&evidence.id)) && gate.commands_run().next().is_some()
        };
        // The end of an alert comes in a run of its own, while the run that has fixed it waits.
        let was_awaited = gone.source == Webhook::SOURCE
            && gone.claimed_by.is_some()
            && gone.history.last_fix_at.is_some_and(|at| at >= gone.first_seen);
        let was_fixed = was_awaited || self.run.gates.iter().any(fixed_it);
        let resolved_at = Some(self.context.now);
        // People already know that it is resolved: its card says so, or the status message of a run that had listed it.
        let is_said = was_fixed || (was_listed && !self.run.is_triggered());
        gone.history = FindingHistory {
            told: gone.history.told.filter(|_| !is_said),
            was_fixed,
            longest_stay: gone.history.longest_stay.max(gone.seen),
            resolved_at,
            absences: 1,
            unanswered: 0,
            renewal: None,
            gained: Vec::new(),
            has_changed_kind: false,
            attention: None,
            ..gone.history
        };
        self.with_loop(|machine| machine.record(std::slice::from_ref(&gone), Happening::Resolved));
        self.shared.resolved.push(OpenFinding { last_run: self.run.id, claimed_by: None, ..gone });
    }

    /// Posts what an inspection has changed. A run that a person started shows all open findings in its status message
    /// instead.
    pub fn tell_changes(&mut self) {
        let now = self.context.now;
        let run = self.run.id;
        let is_triggered = self.run.is_triggered();
        let state = &self.shared.state;
        let mut changes = Vec::new();
        let wait = self.context.config.page_after(Some(self.manifest));
        let pages_at = wait.map(|wait| time::after(now, wait));
        let mut will_page = None;
        for open in self.shared.findings.iter_mut_where(|open| open.last_run == run) {
            let has_stayed = time::between(open.first_seen, now) >= SOON
                || open.seen >= STEADY_RUNS * open.history.longest_stay.max(1);
            if has_stayed && open.history.is_flapping() {
                open.history = FindingHistory {
                    flaps: 0,
                    longest_stay: 0,
                    told_flapping: false,
                    told: None,
                    ..open.history.clone()
                };
            }
            if let Some(snooze) = state.snooze_of(open, now) {
                open.history.was_snoozed = true;
                let at = wait.map(|wait| time::after(snooze.until, wait));
                will_page = will_page.into_iter().chain(at.filter(|_| await_an_answer(open, None, at))).min();
                continue;
            }
            let change = change_in(open);
            let begins = await_an_answer(open, change, pages_at);
            will_page = will_page.into_iter().chain(pages_at.filter(|_| begins)).min();
            if let Some(change) = change {
                let told = open.history.told.max(Some(open.finding.severity));
                (open.history.told, open.history.told_flapping, open.history.was_snoozed) =
                    (told, open.history.is_flapping(), false);
                changes.push((change, open.clone()));
                if matches!(change, Change::Worse { .. } | Change::Renewed) {
                    open.history.episode += 1;
                    open.history.gained.clear();
                }
                if let Some(Renewal::Spread(members)) = open.history.renewal.take() {
                    open.history.gained = members.into_iter().take(MOST_GAINED).collect();
                }
            }
        }
        let next_page = state.next_page.into_iter().chain(will_page).min();
        self.shared.state.next_page = next_page;
        let state = &self.shared.state;
        if self.run.findings.len() > MOST_WITHOUT_A_FILE && (!is_triggered || changes.len() > MOST_WITHOUT_A_FILE) {
            self.effects.push(Effect::SendFindings);
        }
        if !is_triggered {
            return;
        }
        changes.sort_by(|(_, a), (_, b)| a.order().cmp(&b.order()));
        let mut resolved = Vec::new();
        for gone in self.shared.resolved.iter_mut_where(|gone| gone.history.told.is_some() && has_settled(gone, now)) {
            gone.history.told = None;
            resolved.extend(state.snooze_of(gone, now).is_none().then(|| (Change::Resolved, gone.clone())));
        }
        resolved.sort_by(|(_, a), (_, b)| a.order().cmp(&b.order()));
        let changed: BTreeSet<_> = changes.iter().map(|(_, open)| open.id()).collect();
        for run_finding in self.run.findings.iter_mut() {
            run_finding.is_news |= changed.contains(&run_finding.id);
        }
        let size = if changes.len() <= MOST_OWN_MESSAGES { 1 } else { changes.len() };
        for changes in changes.chunks(size).chain([&resolved[..]]).filter(|changes| !changes.is_empty()) {
            self.tell(Notice::Changes { changes: changes.to_vec(), can_plan: self.manifest.can_plan() });
        }
    }

    pub fn tell(&mut self, notice: Notice) {
        self.run.has_posted = true;
        self.effects.push(Effect::Tell(notice));
    }

    /// Records that this run has something to say. Returns whether it is a triggered run and one of the last few runs
    /// said the same, in which case it is not repeated.
    pub fn is_old_news(&mut self, about: &[&str]) -> bool {
        let number = self.run.number;
        let said = &mut self.shared.state.said;
        said.retain(|_, last| number.saturating_sub(*last) <= STEADY_RUNS);
        said.insert(Sha256::of_parts(about), number).is_some() && self.run.is_triggered()
    }

    /// Posts a step's output. A scheduled run with no intake does not post the same output as the run before it.
    pub fn tell_output(&mut self, step: &StepId, host: Option<&HostName>, ran: &Ran) {
        let text = ran.stdout.clone().unwrap_or_else(|| ran.tail.clone());
        let whole = ran.stdout.is_some();
        if text.trim().is_empty() {
            return;
        }
        if let Some(question) = &mut self.run.question {
            question.answer = Some(text.clone());
            return self.tell(Notice::Answer { text: Ok(text), attribution: ran.attribution.clone() });
        }
        let number = self.run.number;
        let about = ["output", step.as_str(), host.map_or("", HostName::as_str), &text];
        let is_a_repeat = self.shared.state.said.get(&Sha256::of_parts(about)) == Some(&(number - 1));
        self.is_old_news(&about);
        if !(is_a_repeat && matches!(self.run.trigger, Trigger::Schedule { .. }) && self.run.taken.is_none()) {
            self.tell(Notice::Output {
                step: step.clone(),
                host: host.cloned(),
                text,
                whole,
                attribution: ran.attribution.clone(),
            });
        }
    }

    pub fn tell_trouble(&mut self, detail: String, tail: &str) {
        if !self.is_old_news(&["trouble", &detail]) {
            self.tell(Notice::Trouble { detail, tail: tail.to_owned() });
        }
    }

    /// Records how a card closed, so that triggered runs do not ask the same question again at once.
    pub fn remember_answer(&mut self, gate: &Gate, state: &GateState) {
        let now = self.context.now;
        let items = self.rejection_key(&gate.step).filter(|_| *state == GateState::Rejected);
        self.remember_veto(gate, state);
        let tomorrow = Some(time::after(now, DEFERRAL_TIME));
        self.shared.state.rejected.retain(|_, until| *until > now);
        self.shared.state.rejected.extend(items.zip(tomorrow));
        let asked = self.run.parts_of(gate).filter(|part| !matches!(part.state, GateState::Skipped { .. }));
        let shown: BTreeMap<_, _> =
            asked.filter_map(|part| part.evidence.as_ref()).map(|each| (&each.id, each.finding.severity)).collect();
        for open in self.shared.findings.iter_mut_where(|open| !shown.is_empty() && shown.contains_key(&open.id())) {
            let severity = shown[&open.id()];
            let history = &mut open.history;
            history.unanswered = if *state == GateState::Expired { history.unanswered + 1 } else { 0 };
            // The answer applies to the severity that the card showed, as the finding may have got worse since.
            let deferral = |reason, until| Some(Deferral { reason, severity, until });
            history.deferral = match state {
                GateState::Rejected => deferral(Reason::Rejected, tomorrow),
                GateState::Suggested => deferral(Reason::SuggestOnly, None),
                GateState::Expired if history.unanswered > 1 => deferral(Reason::AlreadyAsked, tomorrow),
                _ => None,
            };
        }
    }

    /// Returns why a triggered run leaves this finding alone, if it does.
    pub fn reason_to_leave(&self, open: &OpenFinding) -> Option<Reason> {
        let holds = |deferral: &Deferral| {
            let is_outgrown = deferral.reason == Reason::SuggestOnly && self.manifest.autonomy != Autonomy::Suggest;
            open.finding.severity <= deferral.severity
                && deferral.until.is_none_or(|until| until > self.context.now)
                && !is_outgrown
        };
        let is_unsteady = open.history.is_flapping() && open.seen < STEADY_RUNS && open.source != Webhook::SOURCE;
        let reason = open
            .history
            .deferral
            .filter(holds)
            .map(|deferral| deferral.reason)
            .or(is_unsteady.then_some(Reason::AlreadyAsked));
        reason.filter(|_| self.run.is_triggered())
    }
}

/// Starts or ends a finding's wait for an answer. Returns whether it has begun to wait.
fn await_an_answer(open: &mut OpenFinding, change: Option<Change>, pages_at: Option<Timestamp>) -> bool {
    // A check that could not run has not shown that a high finding is any better.
    let is_high =
        open.finding.severity == Severity::High || (open.finding.unchecked && open.history.attention.is_some());
    let is_news = matches!(change, Some(Change::Worse { .. } | Change::Renewed | Change::StillOpen));
    // News does not put off a page that is already coming.
    open.history.attention.take_if(|attention| match attention {
        Attention::PagesAt(_) => !is_high,
        Attention::Taken(_) => is_news,
        Attention::Escalated | Attention::Answered(_) => is_news || !is_high,
    });
    let begins = is_high && open.history.attention.is_none();
    if begins {
        open.history.attention = pages_at.map(Attention::PagesAt);
    }
    begins
}

fn has_begun_again(old: &Finding, new: &Finding) -> bool {
    old.since.is_some() && new.since > old.since
}

fn spread(old: &Finding, new: &Finding) -> Option<Renewal> {
    let gained: Vec<_> = new.members.difference(&old.members).cloned().collect();
    (!gained.is_empty() && !old.members.is_empty()).then_some(Renewal::Spread(gained))
}

fn returned(
    OpenFinding { mut history, finding: old, .. }: OpenFinding,
    new: &Finding,
    now: Timestamp,
) -> FindingHistory {
    // A dropped finding was never seen to go, so this does not count as a return.
    if history.dropped.is_some() {
        return FindingHistory { last_fix_at: history.last_fix_at, ..FindingHistory::default() };
    }
    // A finding with a later `since` or a new member is new trouble, however often it has come and gone before.
    let is_new = has_begun_again(&old, new) || spread(&old, new).is_some();
    history.told.take_if(|_| is_new);
    let is_flap = !is_new && !history.was_fixed && history.resolved_at.is_some_and(|at| time::between(at, now) < SOON);
    history.returns.retain(|at| time::between(*at, now) < FindingHistory::MEMORY);
    history.returns.push(now);
    history.returns.drain(..history.returns.len().saturating_sub(99));
    let steady = if is_flap {
        FindingHistory { flaps: history.flaps + 1, ..history }
    } else {
        FindingHistory {
            returns: history.returns,
            told: history.told,
            last_fix_at: history.last_fix_at,
            ..FindingHistory::default()
        }
    };
    FindingHistory { resolved_at: None, absences: 0, was_snoozed: false, ..steady }
}

fn change_in(OpenFinding { history, finding, .. }: &OpenFinding) -> Option<Change> {
    match history.told {
        Some(was) if finding.severity > was => Some(Change::Worse { was }),
        Some(_) if history.renewal.is_some() => Some(Change::Renewed),
        _ if history.is_flapping() && !history.told_flapping => Some(Change::Flapping),
        _ if history.was_snoozed => Some(Change::StillOpen),
        Some(_) => None,
        None if history.returns.is_empty() => Some(Change::New),
        None => Some(Change::BackAgain),
    }
}

/// Whether a finding has been gone for long enough to say so.
fn has_settled(OpenFinding { history, source, .. }: &OpenFinding, now: Timestamp) -> bool {
    let is_long_gone = history.resolved_at.is_some_and(|at| time::between(at, now) >= SOON);
    // An alert's sender says only once that it has gone.
    let is_steady = history.absences >= STEADY_RUNS || source == Webhook::SOURCE;
    is_long_gone || history.flaps == 0 || (!history.is_flapping() && is_steady)
}
