//! What a manifest defines: a loop, its steps, its params and its triggers.

mod agent;
mod builtin;
mod chain;
mod form;
mod manifest;
mod monitoring;
mod params;
mod plan;
mod rollout;
mod schedule;
mod snapshot;
mod triggers;
mod verification;
mod worktree;

pub use agent::*;
pub use builtin::*;
pub use chain::*;
pub use form::*;
pub use manifest::*;
pub use monitoring::*;
pub use params::*;
pub use plan::*;
pub use rollout::*;
pub use schedule::*;
pub use snapshot::*;
pub use triggers::*;
pub use verification::*;
pub use worktree::*;
