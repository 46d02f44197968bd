//! What goes into the engine and what comes out: events, effects, jobs and their results.

mod effect;
mod event;
mod files;
mod job;
mod remote;
mod verb;

pub use effect::*;
pub use event::*;
pub use files::*;
pub use job::*;
pub use remote::*;
pub use verb::*;
