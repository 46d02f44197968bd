//! Every rule of a run, as a pure function: (state, event, now) -> (state, effects).
//!
//! It has no clock, socket or database, and never knows whether a vote came from a button or a keyboard.
//!
//! [`decide`] applies one event and then moves every step as far as it can go. Each kind of step has its own file.
//! [`Watch`] holds the rules that span runs.

mod agent;
mod alerts;
mod apply;
mod artifacts;
mod attempts;
mod autonomy;
mod begin;
mod builtin;
mod concerns;
mod crash;
mod ending;
mod extend;
mod finally;
mod findings;
mod form;
mod gate;
mod inspection;
mod intake;
mod locks;
mod machine;
mod plan;
mod queues;
mod remind;
mod repeat;
mod resolution;
mod restore;
mod rewind;
mod rights;
mod rollback;
mod scope;
mod stall;
mod task;
mod triage;
mod vote;
mod watch;
mod worktree;

use loopbot_model::{Directory, Effect, Event, Loop, Receipt, Refusal, Run, Sha256, Shared, Timestamp};

pub use alerts::read_alerts;
pub use begin::{Request, begin, may_overlap};
pub use crash::leftovers;
use machine::Machine;
pub use machine::wake_at;
pub use rights::{may_acknowledge, say_at};
pub use vote::{may_approve, may_push_back};
pub use watch::{Fired, Seen, Watch, may_run_again};

/// Everything outside a run that a decision may depend on.
#[derive(Debug, Clone, Copy)]
pub struct Context<'a> {
    pub now: Timestamp,
    pub directory: &'a Directory,
    /// New ids are drawn from this.
    pub entropy: Sha256,
    /// Whether this process may start jobs. If not, the run is marked as due for one that may.
    pub may_start: bool,
    /// How many more steps may run at once. An approved command never waits for a turn.
    pub free_slots: usize,
    /// Since when this process has had every chat link up, without a gap.
    pub listening_since: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Outcome {
    pub receipt: Receipt,
    pub effects: Vec<Effect>,
}

/// Applies one event. A refusal changes nothing.
pub fn decide(
    run: &mut Run,
    manifest: &Loop,
    shared: &mut Shared,
    event: &Event,
    context: Context<'_>,
) -> Result<Outcome, Refusal> {
    Machine::new(run, manifest, shared, context).handle(event)
}
