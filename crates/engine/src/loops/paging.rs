//! A high finding that nobody answers within `page_after` is escalated, and so climbs the chain.
//!
//! | The finding | Then |
//! |---|---|
//! | is high, and is new, worse, renewed or past its snooze | its time starts |
//! | gets a decision on its card, a snooze or "I'm on it" | it does not page, and an escalation for it is acknowledged |
//! | is in another escalation when its time is up | that escalation stands for it |
//! | is resolved | its escalation recovers |
//! | is seen to be no longer high | its escalation no longer applies |

use std::collections::{BTreeMap, BTreeSet};

use loopbot_model::{
    Acknowledgement, Actor, Announcement, Attention, Audit, Cause, Closure, Concern, Effect, Escalation,
    EscalationStatus, FindingId, FindingTag, Happening, OpenFinding, Over, Reason, Refusal, Severity, TimelineEntry,
    Trouble, text, time,
};

use super::LoopMachine;
use super::escalation::end;
use crate::policy;

/// Findings whose time is up within this share of `page_after` page together.
const TOGETHER: f64 = 0.1;
const MOST_LISTED: usize = 8;

fn pages_at(open: &OpenFinding) -> Option<loopbot_model::Timestamp> {
    if let Some(Attention::PagesAt(at)) = open.history.attention { Some(at) } else { None }
}

/// Whether all that an escalation asks is that somebody looks at its findings.
fn asks_for_attention(escalation: &Escalation) -> bool {
    let causes = [Cause::Unanswered, Cause::Ended(Reason::NothingLeftToTry), Cause::Ended(Reason::GateExpired)];
    escalation.over.is_none() && causes.contains(&escalation.trouble.cause) && !escalation.trouble.about.is_empty()
}

impl LoopMachine<'_> {
    pub(super) fn page_unanswered(&mut self) {
        let now = self.context.now;
        if self.shared.state.next_page.take_if(|due| *due <= now).is_none() {
            return;
        }
        let wait = self.context.config.page_after(self.manifest);
        let is_any_due = self.shared.findings.iter().filter_map(pages_at).any(|at| at <= now);
        let soon = time::after(now, wait.unwrap_or_default().mul_f64(TOGETHER));
        let mut due = Vec::new();
        for open in
            self.shared.findings.iter_mut_where(|open| is_any_due && pages_at(open).is_some_and(|at| at <= soon))
        {
            open.history.attention = wait.map(|_| Attention::Escalated);
            due.push(open.clone());
        }
        self.shared.state.next_page = self.shared.findings.iter().filter_map(pages_at).min();

        let stands = |each: &&Escalation| {
            !each.is_minor && each.quiet_since.is_none() && each.over.is_none_or(|over| over.how == Closure::Handled)
        };
        let escalations = self.shared.escalations.iter().filter(stands);
        let covered: BTreeMap<_, _> =
            escalations.flat_map(|each| each.trouble.about.iter().map(move |concern| (concern.key(), each))).collect();
        due.retain(|open| {
            let is_covered = covered
                .get(&Concern::open_finding(open).key())
                .is_some_and(|each| each.over.is_none() || each.last_at >= open.first_seen);
            !is_covered && self.shared.state.snooze_of(open, now).is_none()
        });
        due.sort_by(|a, b| a.order().cmp(&b.order()));
        let Some(wait) = wait.filter(|_| !due.is_empty()) else { return };
        let mut lines = vec![format!("Nobody has answered for {}.", time::in_words(wait))];
        match &due[..] {
            [only] => lines.extend(only.finding.detail.as_deref().map(|detail| text::clip(detail, 1000))),
            all => lines.extend(all.iter().take(MOST_LISTED).map(|open| open.finding.headline())),
        }
        lines.extend((due.len() > MOST_LISTED).then(|| format!("and {} more.", due.len() - MOST_LISTED)));
        let about = due.iter().map(Concern::open_finding).collect();
        self.raise(Trouble { about, ..Trouble::new(Cause::Unanswered, loopbot_model::redact(&lines.join("\n"))) });
    }

    /// Records a decision or a snooze for the findings that `chosen` picks.
    pub(crate) fn note_answer(&mut self, by: &Actor, chosen: impl Fn(&OpenFinding) -> bool) {
        let answer = Attention::Answered(Acknowledgement { by: by.clone(), at: self.context.now });
        let awaits_one = |open: &OpenFinding| {
            matches!(open.history.attention, Some(Attention::PagesAt(_) | Attention::Escalated)) && chosen(open)
        };
        self.shared.findings.iter_mut_where(awaits_one).for_each(|open| open.history.attention = Some(answer.clone()));
        self.review_pages();
    }

    /// Sets the time at which each chosen high finding pages, counted from the end of its snooze. That needs no later run.
    pub(super) fn page_after_the_snooze(&mut self, chosen: impl Fn(&OpenFinding) -> bool, has_been_ended: bool) {
        let (now, state) = (self.context.now, &mut self.shared.state);
        let Some(wait) = self.context.config.page_after(self.manifest) else { return };
        let is_meant = |open: &OpenFinding| {
            open.finding.severity == Severity::High && chosen(open) && (!has_been_ended || open.history.was_snoozed)
        };
        for open in self.shared.findings.iter_mut_where(is_meant) {
            let at = time::after(state.snooze_of(open, now).map_or(now, |snooze| snooze.until), wait);
            // As a new episode, it is not covered by the escalation that the snooze has answered.
            open.history.episode += u32::from(pages_at(open).is_none());
            open.history.attention = Some(Attention::PagesAt(at));
            state.next_page = state.next_page.into_iter().chain([at]).min();
        }
    }

    /// Whoever acknowledges a page is on its findings.
    pub(super) fn note_taken(&mut self, about: &[Concern], by: &Actor) {
        let keys: BTreeSet<_> = about.iter().map(Concern::key).collect();
        let taken = Attention::Taken(Acknowledgement { by: by.clone(), at: self.context.now });
        let is_paged = |open: &OpenFinding| {
            open.history.attention == Some(Attention::Escalated) && keys.contains(&Concern::open_finding(open).key())
        };
        self.shared.findings.iter_mut_where(is_paged).for_each(|open| open.history.attention = Some(taken.clone()));
    }

    /// Someone says that they are on these findings.
    pub(super) fn take(&mut self, findings: &BTreeSet<FindingId>, by: &Actor) -> Result<(), Refusal> {
        policy::may_take_findings(self.manifest, &by.name, self.context.config)?;
        let taker = |open: &OpenFinding| match &open.history.attention {
            Some(Attention::Taken(taken)) => Some(taken.by.name.clone()),
            _ => None,
        };
        let is_meant = |open: &OpenFinding| findings.contains(&open.id());
        let at = self.context.now;
        let mut taken = Vec::new();
        for open in self.shared.findings.iter_mut_where(|open| is_meant(open) && taker(open).is_none()) {
            open.history.attention = Some(Attention::Taken(Acknowledgement { by: by.clone(), at }));
            taken.push(open.clone());
        }
        if taken.is_empty() {
            let earlier = self.shared.findings.iter().filter(|open| is_meant(open)).find_map(taker);
            return Err(Refusal::AlreadySettled(
                earlier.map_or("It is no longer open.".into(), |name| format!("{name} is on it.")),
            ));
        }
        taken.sort_by(|a, b| a.order().cmp(&b.order()));
        self.record(&taken, Happening::Acknowledged { by: by.name.clone() });
        let findings = taken.iter().map(|open| open.id().tag()).collect();
        self.effects.push(Effect::Audit(Audit::Taken { loop_name: self.loop_name(), findings, by: by.clone() }));
        self.effects.push(Effect::Announce(Announcement::Taken(by.clone(), taken)));
        self.review_pages();
        Ok(())
    }

    pub(crate) fn record(&mut self, findings: &[OpenFinding], what: Happening) {
        let entry = |open| TimelineEntry::of_finding(self.context.now, self.name, open, what.clone());
        let entries: Vec<_> = findings.iter().map(entry).collect();
        self.effects.extend((!entries.is_empty()).then_some(Effect::Record(entries)));
    }

    /// Acknowledges each escalation whose findings have all been answered, and ends each page whose findings are over.
    pub(crate) fn review_pages(&mut self) {
        let live: Vec<_> = self.shared.escalations.iter().filter(|each| asks_for_attention(each)).cloned().collect();
        if live.is_empty() {
            return;
        }
        let is_of_interest =
            |open: &&OpenFinding| open.finding.severity == Severity::High || open.history.attention.is_some();
        let open = self.shared.findings.iter().filter(is_of_interest);
        let open: BTreeMap<FindingTag, _> =
            open.map(|open| (open.id().tag(), open.history.attention.clone())).collect();
        let dropped = self.shared.resolved.iter().filter(|gone| gone.history.dropped.is_some());
        let dropped: BTreeSet<_> = dropped.map(|gone| gone.id().tag()).collect();
        let now = self.context.now;
        for escalation in live {
            let is_a_page = escalation.trouble.cause == Cause::Unanswered;
            let tags = || escalation.trouble.about.iter().map(|concern| concern.finding.as_ref());
            let left: Vec<_> = tags().map(|tag| open.get(tag?)).filter(|found| found.is_some() || !is_a_page).collect();
            // A decision on a card has not answered the news that its plan did not help.
            let answers = left.iter().map(|attention| match attention {
                Some(Some(Attention::Taken(answer))) => Some(answer),
                Some(Some(Attention::Answered(answer))) if is_a_page => Some(answer),
                _ => None,
            });
            let newest =
                answers.collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max_by_key(|answer| answer.at));
            let was_dropped = tags().flatten().any(|tag| dropped.contains(tag));
            if !left.is_empty() && (newest.is_none() || escalation.status() != EscalationStatus::Firing) {
                continue;
            }
            let own: BTreeSet<_> = tags().flatten().collect();
            let is_milder = left.is_empty() && self.shared.findings.iter().any(|open| own.contains(&open.id().tag()));
            self.change(&escalation.id, |each| match newest {
                Some(answer) => {
                    each.acknowledged = Some(answer.clone());
                    each.over = (!each.trouble.lasts).then_some(Over { how: Closure::Handled, at: now });
                }
                None if is_milder => end(each, Closure::Obsolete, now),
                None if !was_dropped => end(each, Closure::Recovered, now),
                // Nothing will ever show that it has recovered, so only an acknowledgement ends it.
                None => {
                    each.trouble.lasts = false;
                    each.over = each.acknowledged.as_ref().map(|_| Over { how: Closure::Handled, at: now });
                }
            });
        }
    }
}
