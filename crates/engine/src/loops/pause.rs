//! A paused loop starts no run by itself, and no approved command.

use std::time::Duration;

use loopbot_model::{Actor, Announcement, Audit, Effect, Event, Pause, Pauser, Refusal, StopFile, Tally, Verb, time};

use super::LoopMachine;

impl LoopMachine<'_> {
    /// Returns whether the loop was running.
    pub fn pause(&mut self, by: Pauser, why: Option<String>) -> bool {
        self.put_pause(Pause::new(by, why, self.context.now))
    }

    fn put_pause(&mut self, pause: Pause) -> bool {
        // A person's pause must outlast the removal of a STOP file. A pause can be made longer, and never shorter.
        let outranks = |old: &Pause| {
            let lasts_longer = old.until.is_some_and(|old| pause.until.is_none_or(|new| new > old));
            pause.by != Pauser::StopFile && (old.by == Pauser::StopFile || lasts_longer)
        };
        if self.shared.state.pause.as_ref().is_some_and(|old| !outranks(old)) {
            return false;
        }
        self.effects.push(Effect::Audit(Audit::Paused { loop_name: self.loop_name(), pause: pause.clone() }));
        self.effects.push(Effect::Announce(Announcement::Paused(pause.clone())));
        self.shared.state.pause = Some(pause);
        true
    }

    fn pause_of(&self, by: &Actor, wait: Option<Duration>, why: &Option<String>) -> Pause {
        let now = self.context.now;
        Pause {
            until: wait.map(|wait| time::after(now, wait)),
            ..Pause::new(Pauser::Person(by.clone()), why.clone(), now)
        }
    }

    /// Ends a pause whose time is up, unless a STOP file has been made meanwhile.
    pub fn end_pause_if_due(&mut self) {
        let Some(pause) = self.shared.state.pause.as_ref().filter(|pause| pause.is_over(self.context.now)).cloned()
        else {
            return;
        };
        self.lift_pause(None);
        self.drop_announcements();
        if self.context.stop_file.is_none_or(|found| *found == StopFile::Absent) {
            self.effects.push(Effect::Announce(Announcement::PauseEnded(pause)));
        }
    }

    pub(super) fn pause_for(
        &mut self,
        by: &Actor,
        wait: Option<Duration>,
        why: &Option<String>,
    ) -> Result<bool, Refusal> {
        self.authorize(Verb::Pause, by)?;
        Ok(self.put_pause(self.pause_of(by, wait, why)))
    }

    pub(super) fn pause_with_all(
        &mut self,
        by: &Actor,
        wait: Option<Duration>,
        why: &Option<String>,
    ) -> Result<(), Refusal> {
        self.authorize(Verb::Pause, by)?;
        let pause = Pause { is_for_all: true, ..self.pause_of(by, wait, why) };
        if self.name.is_some() {
            self.put_pause(pause);
            self.drop_announcements();
            return Ok(());
        }
        self.effects
            .extend([Effect::PauseNewLoops(Some(pause.clone())), Effect::Announce(Announcement::Paused(pause))]);
        Ok(())
    }

    /// Returns whether the loop was paused. Bringing back a retired loop needs the right to retire it.
    pub(super) fn resume(&mut self, by: &Actor) -> Result<bool, Refusal> {
        self.authorize(if self.shared.state.is_retired() { Verb::Retire } else { Verb::Resume }, by)?;
        if self.context.stop_file.is_some_and(|found| *found != StopFile::Absent) {
            return Err(Refusal::HasStopFile(self.loop_name()));
        }
        Ok(self.lift_pause(Some(by)))
    }

    /// `resume all` leaves a retired loop as it is.
    pub(super) fn resume_with_all(&mut self, by: &Actor) -> Result<bool, Refusal> {
        if self.shared.state.pause.is_none() || self.shared.state.is_retired() {
            return Ok(false);
        }
        self.resume(by).inspect(|_| self.drop_announcements())
    }

    /// Stops new loops from starting out paused, but only if this person may resume any loop.
    pub(super) fn all_resumed(&mut self, by: &Actor, count: usize) -> Result<(), Refusal> {
        match self.authorize(Verb::Resume, by) {
            Ok(()) => self.effects.push(Effect::PauseNewLoops(None)),
            Err(refusal) if count == 0 => return Err(refusal),
            Err(_) => {}
        }
        Ok(())
    }

    /// Drops this loop's own announcement, because one message covers all loops when they change at once.
    fn drop_announcements(&mut self) {
        self.effects.retain(|effect| !matches!(effect, Effect::Announce(_)));
    }

    /// A STOP file pauses the loop for as long as the file is there.
    pub fn see_stop_file(&mut self) {
        let has_paused_it = self.shared.state.pause.as_ref().is_some_and(|pause| pause.by == Pauser::StopFile);
        match self.context.stop_file {
            Some(StopFile::Present) => _ = self.pause(Pauser::StopFile, None),
            Some(StopFile::Unreadable(why)) => _ = self.pause(Pauser::StopFile, Some(why.clone())),
            Some(StopFile::Absent) if has_paused_it => _ = self.lift_pause(None),
            Some(StopFile::Absent) | None => {}
        }
    }

    fn lift_pause(&mut self, by: Option<&Actor>) -> bool {
        let state = &mut self.shared.state;
        let Some(pause) = state.pause.take() else { return false };
        // Due times that passed while the bot was down also fell within the pause, so they count as skipped.
        let passed = state.timetable.as_mut().and_then(|timetable| timetable.advance(self.context.now));
        state.skipped += passed.map_or(0, |due| u64::from(due.count));
        if pause.by == Pauser::Rule {
            state.tally = Tally { failures_in_a_row: state.tally.failures_in_a_row, ..Tally::default() };
        }
        self.effects.push(Effect::Audit(Audit::Resumed { loop_name: self.loop_name(), by: by.cloned() }));
        self.effects.extend([Effect::Announce(Announcement::Resumed(by.cloned())), Effect::Broadcast(Event::Wake)]);
        true
    }
}
