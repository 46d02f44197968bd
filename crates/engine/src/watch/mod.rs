//! The rules that span runs: schedules, pauses, snoozes, escalations, and whether a loop is still alive.

mod escalation;
mod expiry;
mod pause;
mod pulse;
mod recovery;
mod snooze;
mod tally;
mod trust;

use loopbot_model::{Actor, Effect, Loop, LoopName, Refusal, Shared};

pub use self::escalation::may_run_again;
pub use self::pulse::{Fired, Seen};
use crate::Context;

/// One loop, or the bot itself, within one transaction. A method that refuses has changed nothing.
pub struct Watch<'a> {
    /// `None` for the bot itself, which has only escalations.
    pub name: Option<&'a LoopName>,
    /// Its last good version.
    pub manifest: Option<&'a Loop>,
    pub shared: &'a mut Shared,
    pub context: Context<'a>,
    pub effects: Vec<Effect>,
}

impl<'a> Watch<'a> {
    pub fn new(
        name: Option<&'a LoopName>,
        manifest: Option<&'a Loop>,
        shared: &'a mut Shared,
        context: Context<'a>,
    ) -> Self {
        Self { name, manifest, shared, context, effects: Vec::new() }
    }

    pub fn may_steer(&self, by: &Actor) -> Result<(), Refusal> {
        crate::rights::may_steer(self.manifest, &by.name, self.context.directory)
    }

    fn loop_name(&self) -> LoopName {
        self.name.cloned().unwrap_or_else(|| "loopbot".into())
    }
}
