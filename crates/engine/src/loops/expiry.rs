//! Closes the findings that nothing checks any more. They are never called resolved.

use std::time::Duration;

use loopbot_model::{
    Announcement, Dropped, Effect, Event, FindingHistory, Happening, OpenFinding, Timestamp, Webhook, time,
};

use super::LoopMachine;

/// How long a finding stays open if only runs with typed params have found it.
const TYPED_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// If a timer fires later than this, the bot was down when it came due.
const LATE: Duration = Duration::from_secs(60);
/// By default, Alertmanager and Grafana repeat an alert within this time.
const ALERT_REPEAT_INTERVAL: Duration = Duration::from_secs(5 * 3600);

impl LoopMachine<'_> {
    /// Closes each open finding for which `why` gives a reason, and returns those findings, worst first.
    pub(crate) fn drop_findings(&mut self, why: impl Fn(&OpenFinding) -> Option<Dropped>) -> Vec<OpenFinding> {
        let mut dropped = self.shared.findings.extract(|open| why(open).is_some());
        for open in &mut dropped {
            let resolved_at = Some(self.context.now);
            let last_fix_at = open.history.last_fix_at;
            open.history = FindingHistory { dropped: why(open), resolved_at, last_fix_at, ..FindingHistory::default() };
            let event = Event::FindingDropped(open.id());
            self.effects.extend(open.claimed_by.take().map(|run| Effect::Signal { run, event }));
        }
        dropped.sort_by(|a, b| a.order().cmp(&b.order()));
        self.shared.resolved.extend(dropped.iter().cloned());
        self.record(&dropped, Happening::NoLongerChecked);
        dropped
    }

    fn expiry_of(&self, open: &OpenFinding) -> Option<(Timestamp, Dropped)> {
        let (lifetime, why) = if open.source == Webhook::SOURCE {
            let chosen = self.manifest.and_then(|manifest| manifest.webhook.as_ref()?.expire_after);
            (chosen.unwrap_or(Webhook::DEFAULT_EXPIRY), Dropped::NotHeardOf)
        } else {
            open.basis.is_typed.then_some((TYPED_LIFETIME, Dropped::NotRunAgain))?
        };
        Some((time::after(open.last_seen, lifetime), why))
    }

    /// Sees to it that the loop's timer comes no later than the next finding expires.
    pub(crate) fn schedule_expiry(&mut self) {
        let now = self.context.now;
        let timer = self.shared.state.next_expiry;
        let later = |(at, _): (Timestamp, _)| if at > now { at } else { time::after(now, ALERT_REPEAT_INTERVAL) };
        let next = self.shared.findings.iter().filter_map(|open| self.expiry_of(open)).map(later).min();
        self.shared.state.next_expiry = next.map(|next| timer.map_or(next, |timer| timer.min(next)));
    }

    pub(super) fn expire_findings(&mut self) {
        let now = self.context.now;
        let Some(due) = self.shared.state.next_expiry.take_if(|due| *due <= now) else { return };
        // A loop that was paused, or a bot that was away, could not hear an alert being repeated.
        if self.shared.state.pause.is_none() && time::between(due, now) <= LATE {
            let expired = |open: &OpenFinding| Some((open.id(), self.expiry_of(open).filter(|(at, _)| *at <= now)?.1));
            let expired: std::collections::BTreeMap<_, _> = self.shared.findings.iter().filter_map(expired).collect();
            let dropped = self.drop_findings(|open| expired.get(&open.id()).copied());
            self.effects.extend((!dropped.is_empty()).then_some(Effect::Announce(Announcement::Dropped(dropped))));
            self.review_pages();
        }
        self.schedule_expiry();
    }
}
