//! Anyone may freeze, or make a freeze longer. Only an approver may end one, or make it shorter.

use std::time::Duration;

use loopbot_model::{Actor, Announcement, Audit, Effect, Event, Freeze, Refusal, Verb, time};

use super::LoopMachine;

impl LoopMachine<'_> {
    /// Returns whether anything has changed.
    pub(super) fn freeze(
        &mut self,
        what: &str,
        wait: Duration,
        by: &Actor,
        why: &Option<String>,
    ) -> Result<bool, Refusal> {
        let now = self.context.now;
        let until = time::after(now, wait);
        let old = self.shared.freezes.in_force(now).find(|old| old.what == what).cloned();
        self.authorize(
            if old.as_ref().is_some_and(|old| old.until > until) { Verb::Resume } else { Verb::Freeze },
            by,
        )?;
        let new = Freeze { what: what.to_owned(), until, by: by.clone(), why: why.clone() };
        let news = match old {
            _ if !wait.is_zero() => Announcement::Frozen(new.clone()),
            Some(old) => Announcement::Unfrozen(old, by.clone()),
            None => return Ok(false),
        };
        let freezes = &mut self.shared.freezes;
        freezes.all.retain(|other| other.what != what && other.until > now);
        freezes.all.extend((!wait.is_zero()).then_some(new));
        self.effects.push(Effect::Audit(Audit::Frozen {
            what: what.to_owned(),
            until,
            by: by.clone(),
            why: why.clone(),
        }));
        self.effects.push(Effect::Announce(news));
        self.wake_held_runs();
        Ok(true)
    }

    pub(super) fn wake_held_runs(&mut self) {
        let held = std::mem::take(&mut self.shared.freezes.held);
        self.effects.extend(held.into_iter().map(|run| Effect::Signal { run, event: Event::Wake }));
    }
}
