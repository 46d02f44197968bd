//! Every rule of loopbot, as pure functions from a state, an event and the time to a new state and some effects.
//!
//! The engine has no clock, socket or database, and never knows whether a vote came from a button or a keyboard.
//!
//! - [`decide`] applies one event to a run, and then moves every step as far as it can go.
//! - [`decide_loop`] applies one event to a loop as a whole, or to the bot itself.
//! - [`policy`] answers questions that change nothing, such as whether a person may use a verb.

mod findings;
mod gates;
mod loops;
pub mod policy;
mod run;
mod steps;

use loopbot_model::{
    Config, Effect, Event, Loop, LoopName, Receipt, Refusal, Run, Sha256, SharedState, StopFile, Timestamp,
};

pub use self::findings::alerts::read_alerts;
pub use self::gates::vote::{may_approve, may_push_back};
use self::loops::LoopMachine;
pub use self::loops::{Fired, LoopEvent, LoopReceipt, Seen};
pub use self::run::begin::{RunRequest, begin};
pub use self::run::crash::{end_unreadable, leftovers};
use self::run::machine::RunMachine;
pub use self::run::machine::wake_at;
pub use self::run::question::question_loop;

/// Everything outside a run that a decision may depend on.
#[derive(Debug, Clone, Copy)]
pub struct Context<'a> {
    pub now: Timestamp,
    pub config: &'a Config,
    /// New ids are drawn from this.
    pub entropy: Sha256,
    /// Whether this process may start jobs. If not, the run is marked as due for one that may.
    pub may_start: bool,
    /// How many more steps may run at once. An approved command never waits for a slot.
    pub free_slots: usize,
    /// Since when this process has had every chat link up, without a gap.
    pub listening_since: Option<Timestamp>,
    /// This is `None` if the loop's STOP file has not just been checked. No approved command starts then.
    pub stop_file: Option<&'a StopFile>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Outcome<R = Receipt> {
    pub receipt: R,
    pub effects: Vec<Effect>,
}

/// Applies one event. A refusal changes nothing.
pub fn decide(
    run: &mut Run,
    manifest: &Loop,
    shared: &mut SharedState,
    event: &Event,
    context: Context<'_>,
) -> Result<Outcome, Refusal> {
    RunMachine::new(run, manifest, shared, context).handle(event)
}

/// Applies one event to the loop of this name, or with no name to the bot itself. A refusal changes nothing.
pub fn decide_loop(
    name: Option<&LoopName>,
    manifest: Option<&Loop>,
    shared: &mut SharedState,
    event: &LoopEvent,
    context: Context<'_>,
) -> Result<Outcome<LoopReceipt>, Refusal> {
    let mut machine = LoopMachine::new(name, manifest, shared, context);
    let receipt = machine.handle(event)?;
    Ok(Outcome { receipt, effects: machine.effects })
}
