//! A paused loop starts no run by itself, and no approved command.

use loopbot_model::{Actor, Audit, Effect, Event, News, Pause, Pauser, Refusal, Tally};

use super::Watch;

impl Watch<'_> {
    /// Whether it was running.
    pub fn pause(&mut self, by: Pauser, why: Option<String>) -> bool {
        // A person's pause must outlast the removal of a STOP file.
        let outranks = |old: &Pause| old.by == Pauser::StopFile && by != Pauser::StopFile;
        if self.shared.state.pause.as_ref().is_some_and(|old| !outranks(old)) {
            return false;
        }
        let pause = Pause { by, why, since: self.context.now };
        self.effects.push(Effect::Audit(Audit::Paused { loop_name: self.loop_name(), pause: pause.clone() }));
        self.effects.push(Effect::Announce(News::Paused(pause.clone())));
        self.shared.state.pause = Some(pause);
        true
    }

    /// Whether it was paused.
    pub fn resume(&mut self, by: &Actor, has_stop_file: bool) -> Result<bool, Refusal> {
        let admins = self.context.directory.admins();
        if !self.shared.state.is_retired() {
            self.may_steer(by)?;
        } else if !admins.contains(&by.name) {
            return Err(Refusal::NotAnAdmin(admins.into_iter().collect()));
        }
        self.context.directory.ensure_current()?;
        let name = self.loop_name();
        if has_stop_file {
            return Err(Refusal::BadInput(format!(
                "{name} has a STOP file. Remove `.loops/{name}/STOP` from `data_dir`."
            )));
        }
        Ok(self.lift_pause(Some(by)))
    }

    /// The file pauses the loop for as long as it is there.
    pub fn see_stop_file(&mut self, is_there: bool) {
        if is_there {
            self.pause(Pauser::StopFile, None);
        } else if self.shared.state.pause.as_ref().is_some_and(|pause| pause.by == Pauser::StopFile) {
            self.lift_pause(None);
        }
    }

    fn lift_pause(&mut self, by: Option<&Actor>) -> bool {
        let state = &mut self.shared.state;
        let Some(pause) = state.pause.take() else { return false };
        // Times that passed while the bot was down passed during the pause too.
        let passed = state.timetable.as_mut().and_then(|timetable| timetable.advance(self.context.now));
        state.skipped += passed.map_or(0, |due| u64::from(due.count));
        if pause.by == Pauser::Rule {
            state.tally = Tally { failures_in_a_row: state.tally.failures_in_a_row, ..Tally::default() };
        }
        self.effects.push(Effect::Audit(Audit::Resumed { loop_name: self.loop_name(), by: by.cloned() }));
        self.effects.extend([Effect::Announce(News::Resumed(by.cloned())), Effect::Broadcast(Event::Wake)]);
        true
    }
}
