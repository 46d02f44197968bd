//! A loop that has stopped must not look like a healthy one. So each due time is run, skipped on purpose, or missed.

use std::time::Duration;

use loopbot_model::{
    Actor, Audit, Cause, Closure, Due, Effect, LoopName, Missed, News, Pause, Pauser, Presence, Refusal, RunName,
    RunState, Timestamp, Timetable, Trouble, text, time,
};

use super::Watch;
use crate::begin::may_overlap;

/// A time that is reached within this is on time, whatever the `grace`.
const A_MOMENT: Duration = Duration::from_secs(3);
/// Nobody is woken for a shorter gap.
const AN_OUTAGE: Duration = Duration::from_secs(60);
const MOST_REMEMBERED: usize = 50;

/// What the manifests folder holds for a loop.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Seen {
    /// It is now the last good version. `hook_trouble` says why its webhook cannot work.
    Good {
        hook_trouble: Option<String>,
    },
    Broken(String),
    Missing,
}

/// What became of the times that were due.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Fired {
    /// The time to start a run for.
    pub run: Option<Timestamp>,
    pub missed: u32,
    /// It missed times in an outage, and is still in time for the last.
    pub is_catching_up: bool,
}

impl Watch<'_> {
    /// `active` is the loop's runs that have not ended, apart from rollbacks.
    pub fn come_due(&mut self, active: &[(RunName, RunState)]) -> Fired {
        self.expire_findings();
        let (now, state) = (self.context.now, &mut self.shared.state);
        let timetable = state.timetable.as_mut().filter(|_| state.presence == Presence::Present);
        let (Some(due), Some(manifest)) = (timetable.and_then(|timetable| timetable.advance(now)), self.manifest)
        else {
            return Fired::default();
        };
        if state.pause.is_some() {
            state.skipped += u64::from(due.count);
            return Fired::default();
        }
        let is_in_time = time::between(due.last, now) <= manifest.grace.max(A_MOMENT);
        let starts = is_in_time && may_overlap(manifest, active).is_ok();
        state.skipped += u64::from(is_in_time && !starts);
        let missed = due.count - u32::from(is_in_time);
        self.note_missed(Due { count: missed, ..due });

        // One that catches up is alive, and the bot answers for what it missed.
        if !is_in_time {
            let at_least = if due.count as usize == Due::MOST_COUNTED { "at least " } else { "" };
            let (runs, late) = (text::count(missed as usize, "run"), time::in_words(time::between(due.first, now)));
            let detail = format!("It missed {at_least}{runs} in the last {late}, and is too late to catch up.");
            self.raise(Trouble::new(Cause::Missed, detail));
        } else if starts {
            self.recover(&Cause::Missed);
        }
        let is_catching_up = is_in_time && missed > 0 && time::between(due.first, now) > AN_OUTAGE;
        Fired { run: starts.then_some(due.last), missed, is_catching_up }
    }

    /// For the bot itself, after a beat. One outage is one escalation, however many loops it has put behind.
    pub fn see_beat(&mut self, fired: &[(LoopName, Fired)]) {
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

    fn note_missed(&mut self, due: Due) {
        if due.count == 0 {
            return;
        }
        let (state, missed) =
            (&mut self.shared.state, Missed { since: due.first, count: due.count, noted_at: self.context.now });
        state.missed_in_all += u64::from(due.count);
        state.missed.push(missed);
        state.missed.drain(..state.missed.len().saturating_sub(MOST_REMEMBERED));
        self.effects.push(Effect::Audit(Audit::Missed { loop_name: self.loop_name(), missed }));
    }

    /// The clock has gone far back, and the next time would be that much too late.
    pub fn reset_timetable(&mut self) {
        if let Some(timetable) = &mut self.shared.state.timetable {
            *timetable = Timetable::new(&timetable.schedule, timetable.zone, self.context.now);
        }
    }

    pub fn see(&mut self, seen: &Seen) {
        self.see_version(seen);
        match seen {
            Seen::Good { hook_trouble } => {
                self.close(Closure::Recovered, |trouble| {
                    matches!(trouble.cause, Cause::ManifestBroken | Cause::Vanished)
                });
                self.see_webhook();
                self.see_schedule();
                self.schedule_expiry();
                match hook_trouble {
                    Some(why) => self.ensure(Trouble::new(Cause::HookOff, why)),
                    None => self.recover(&Cause::HookOff),
                }
            }
            Seen::Broken(mistake) => {
                let goes_on = self.shared.state.presence != Presence::Missing && self.shared.state.is_watched();
                let then = if goes_on { "Its last good version goes on." } else { "It cannot run." };
                self.ensure(Trouble::new(Cause::ManifestBroken, format!("{mistake}\n{then}")));
            }
            Seen::Missing => {
                self.shared.state.presence = Presence::Missing;
                self.close(Closure::Moot, |trouble| {
                    matches!(trouble.cause, Cause::ManifestBroken | Cause::Unscheduled | Cause::HookOff)
                });
                if self.shared.state.is_retired() {
                    self.forget();
                } else if self.shared.state.is_watched() {
                    let trigger = self
                        .shared
                        .state
                        .timetable
                        .as_ref()
                        .map_or("webhook".into(), |old| format!("schedule ({})", old.schedule));
                    self.ensure(Trouble::new(
                        Cause::Vanished,
                        format!("It is not in the manifests folder, so its {trigger} starts no runs."),
                    ));
                }
            }
        }
    }

    /// Its senders get an error from now on, and may tell nobody.
    fn see_webhook(&mut self) {
        let Some(manifest) = self.manifest else { return };
        if manifest.webhook.is_some() {
            self.recover(&Cause::HookRemoved);
        } else if self.shared.state.has_webhook && !self.shared.state.is_retired() {
            let detail = "Its manifest no longer has its `webhook`, so whatever is sent to it is refused.";
            self.raise(Trouble { lasts: false, ..Trouble::new(Cause::HookRemoved, detail) });
        }
    }

    fn see_schedule(&mut self) {
        let Some(manifest) = self.manifest else { return };
        let (now, zone, state) =
            (self.context.now, self.context.directory.timezone_of(manifest), &mut self.shared.state);
        let was_in_force = std::mem::replace(&mut state.presence, Presence::Present) == Presence::Present;
        state.has_webhook = manifest.webhook.is_some();
        let is_retired = state.is_retired();
        match (&manifest.schedule, &mut state.timetable) {
            (Some(schedule), Some(old)) if was_in_force && old.follows(schedule, zone) => {}
            (Some(schedule), timetable) => {
                let old = timetable.replace(Timetable::new(schedule, zone, now));
                if let Some(due) =
                    old.and_then(|mut old| old.advance(now)).filter(|due| time::between(due.first, now) > A_MOMENT)
                {
                    self.note_missed(due);
                }
                self.recover(&Cause::Unscheduled);
            }
            (None, _) if is_retired && !state.has_webhook => self.forget(),
            (None, timetable) if is_retired => *timetable = None,
            (None, Some(old)) => {
                let detail =
                    format!("Its manifest no longer has its schedule ({}), so no scheduled run starts.", old.schedule);
                state.presence = Presence::Unscheduled;
                self.ensure(Trouble::new(Cause::Unscheduled, detail));
            }
            (None, None) => {}
        }
    }

    /// Says that a loop is meant to stop running unasked.
    pub fn retire(&mut self, by: &Actor) -> Result<(), Refusal> {
        let admins = self.context.directory.admins();
        if !admins.contains(&by.name) {
            return Err(Refusal::NotAnAdmin(admins.into_iter().collect()));
        }
        self.context.directory.ensure_current()?;
        let state = &mut self.shared.state;
        if state.presence == Presence::Present && state.is_watched() {
            state.pause = Some(Pause { by: Pauser::Retirement(by.clone()), why: None, since: self.context.now });
        } else {
            self.forget();
        }
        self.close(Closure::Moot, |trouble| trouble.lasts);
        self.effects.push(Effect::Audit(Audit::Retired { loop_name: self.loop_name(), by: by.clone() }));
        self.effects.push(Effect::Announce(News::Retired(by.clone())));
        Ok(())
    }

    fn forget(&mut self) {
        let state = &mut self.shared.state;
        state.timetable = None;
        state.pause.take_if(|pause| matches!(pause.by, Pauser::Retirement(_)));
        if state.presence == Presence::Missing {
            state.has_webhook = false;
            // No inspection is left to resolve them.
            self.shared.findings.clear();
        } else {
            state.presence = Presence::Present;
        }
    }
}
