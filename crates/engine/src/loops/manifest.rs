//! What it means for a loop that its manifest has changed, broken or gone, and how it is retired on purpose.

use loopbot_model::{
    Actor, Announcement, Audit, Cause, Closure, Effect, Pause, Pauser, Presence, Refusal, Timetable, Trouble, Verb,
    time,
};

use super::LoopMachine;
use super::schedule::ON_TIME_MARGIN;

/// What the manifests folder holds for a loop.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Seen {
    /// The manifest is valid, and becomes the last good version. `hook_trouble` says why its webhook cannot work.
    Good {
        hook_trouble: Option<String>,
    },
    Broken(String),
    Missing,
}

impl LoopMachine<'_> {
    pub fn see_manifest(&mut self, seen: &Seen) {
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
                let goes_on = self.shared.state.presence != Presence::Missing && self.shared.state.has_trigger();
                let then = if goes_on { "Its last good version goes on." } else { "It cannot run." };
                self.ensure(Trouble::new(Cause::ManifestBroken, format!("{mistake}\n{then}")));
            }
            Seen::Missing => {
                self.shared.state.presence = Presence::Missing;
                self.close(Closure::Obsolete, |trouble| {
                    matches!(trouble.cause, Cause::ManifestBroken | Cause::Unscheduled | Cause::HookOff)
                });
                if self.shared.state.is_retired() {
                    self.forget();
                } else if self.shared.state.has_trigger() {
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

    /// Escalates if the manifest has lost its webhook, because its senders get an error from then on and may tell
    /// nobody.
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
        let now = self.context.now;
        let zone = self.context.config.timezone_of(manifest);
        let state = &mut self.shared.state;
        let was_in_force = std::mem::replace(&mut state.presence, Presence::Present) == Presence::Present;
        state.has_webhook = manifest.webhook.is_some();
        let is_retired = state.is_retired();
        match (&manifest.schedule, &mut state.timetable) {
            (Some(schedule), Some(old)) if was_in_force && old.follows(schedule, zone) => {}
            (Some(schedule), timetable) => {
                let old = timetable.replace(Timetable::new(schedule, zone, now));
                if let Some(due) = old
                    .and_then(|mut old| old.advance(now))
                    .filter(|due| time::between(due.first, now) > ON_TIME_MARGIN)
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

    /// Says that a loop is meant to stop running unasked. Returns whether `resume` can bring it back.
    pub fn retire(&mut self, by: &Actor) -> Result<bool, Refusal> {
        self.authorize(Verb::Retire, by)?;
        let state = &mut self.shared.state;
        if state.presence == Presence::Present && state.has_trigger() {
            state.pause = Some(Pause::new(Pauser::Retirement(by.clone()), None, self.context.now));
        } else {
            self.forget();
        }
        self.close(Closure::Obsolete, |trouble| trouble.lasts);
        self.effects.push(Effect::Audit(Audit::Retired { loop_name: self.loop_name(), by: by.clone() }));
        self.effects.push(Effect::Announce(Announcement::Retired(by.clone())));
        self.effects.extend((self.shared.state.presence == Presence::Missing).then_some(Effect::DropWebhookEvents));
        Ok(self.shared.state.is_retired())
    }

    fn forget(&mut self) {
        let state = &mut self.shared.state;
        state.timetable = None;
        state.pause.take_if(|pause| matches!(pause.by, Pauser::Retirement(_)));
        if state.presence == Presence::Missing {
            state.has_webhook = false;
            // No inspection is left to resolve the findings.
            self.shared.findings = Default::default();
        } else {
            state.presence = Presence::Present;
        }
    }
}
