//! A loop that has stopped must not look like a healthy one. So each due time is run, skipped on purpose, or missed.

use std::time::Duration;

use loopbot_model::{
    Audit, Cause, Due, Effect, LoopName, Missed, Presence, RunName, RunState, Timestamp, Timetable, Trouble, text, time,
};

use super::LoopMachine;
use crate::policy::may_overlap;

/// A run that is at most this late is on time, whatever the `grace`.
pub(super) const ON_TIME_MARGIN: Duration = Duration::from_secs(3);
/// Only a gap that is longer than this is escalated as an outage.
const AN_OUTAGE: Duration = Duration::from_secs(60);
const MOST_REMEMBERED: usize = 50;

/// What became of the times that were due.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Fired {
    /// The time to start a run for.
    pub run: Option<Timestamp>,
    pub missed: u32,
    /// Whether the loop missed due times in an outage, but is still in time for the last one.
    pub is_catching_up: bool,
}

impl LoopMachine<'_> {
    /// Handles the loop's timer. `active` holds the loop's runs that have not ended, apart from rollbacks.
    pub fn come_due(&mut self, active: &[(RunName, RunState)]) -> Fired {
        self.expire_findings();
        let now = self.context.now;
        let state = &mut self.shared.state;
        let timetable = state.timetable.as_mut().filter(|_| state.presence == Presence::Present);
        let (Some(due), Some(manifest)) = (timetable.and_then(|timetable| timetable.advance(now)), self.manifest)
        else {
            return Fired::default();
        };
        if state.pause.is_some() {
            state.skipped += u64::from(due.count);
            return Fired::default();
        }
        let is_in_time = time::between(due.last, now) <= manifest.grace.max(ON_TIME_MARGIN);
        let starts = is_in_time && may_overlap(manifest, active).is_ok();
        state.skipped += u64::from(is_in_time && !starts);
        let missed = due.count - u32::from(is_in_time);
        self.note_missed(Due { count: missed, ..due });

        // A loop that catches up is alive, so what it missed goes into the bot's own escalation instead.
        if !is_in_time {
            let at_least = if due.count as usize == Due::MOST_COUNTED { "at least " } else { "" };
            let runs = text::count(missed as usize, "run");
            let late = time::in_words(time::between(due.first, now));
            let detail = format!("It missed {at_least}{runs} in the last {late}, and is too late to catch up.");
            self.raise(Trouble::new(Cause::Missed, detail));
        } else if starts {
            self.recover(&Cause::Missed);
        }
        let is_catching_up = is_in_time && missed > 0 && time::between(due.first, now) > AN_OUTAGE;
        Fired { run: starts.then_some(due.last), missed, is_catching_up }
    }

    /// One outage is one escalation, however many loops it has put behind.
    pub fn schedules_fired(&mut self, fired: &[(LoopName, Fired)]) {
        let behind = fired.iter().filter(|(_, fired)| fired.is_catching_up);
        let behind: Vec<_> = behind
            .map(|(name, fired)| format!("{name} missed {}", text::count(fired.missed as usize, "run")))
            .collect();
        if !behind.is_empty() {
            self.raise(Trouble::new(
                Cause::Missed,
                format!("{}. One run catches up for each loop.", text::list(behind, 8)),
            ));
        } else if fired.iter().any(|(_, fired)| fired.run.is_some() && fired.missed == 0) {
            self.recover(&Cause::Missed);
        }
    }

    pub(super) fn note_missed(&mut self, due: Due) {
        if due.count == 0 {
            return;
        }
        let state = &mut self.shared.state;
        let missed = Missed { since: due.first, count: due.count, noted_at: self.context.now };
        state.missed_in_all += u64::from(due.count);
        state.missed.push(missed);
        state.missed.drain(..state.missed.len().saturating_sub(MOST_REMEMBERED));
        self.effects.push(Effect::Audit(Audit::Missed { loop_name: self.loop_name(), missed }));
    }

    pub fn reset_timetable(&mut self) {
        if let Some(timetable) = &mut self.shared.state.timetable {
            *timetable = Timetable::new(&timetable.schedule, timetable.zone, self.context.now);
        }
    }
}
