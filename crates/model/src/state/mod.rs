//! What the store remembers of runs, gates, findings, escalations and loops.

mod agent_job;
mod concern;
mod ending;
mod escalation;
mod finding;
mod freeze;
mod gate;
mod inspection;
mod loop_state;
mod plan;
mod promotion;
mod replica;
mod rollout;
mod run;
mod shared;
mod usage;

pub use agent_job::*;
pub use concern::*;
pub use ending::*;
pub use escalation::*;
pub use finding::*;
pub use freeze::*;
pub use gate::*;
pub use inspection::*;
pub use loop_state::*;
pub use plan::*;
pub use promotion::*;
pub use replica::*;
pub use rollout::*;
pub use run::*;
pub use shared::*;
pub use usage::*;
