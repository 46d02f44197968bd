//! The rules that are questions rather than events: who may do what, where trouble goes, and what is worth a message.
//!
//! The service and the cards ask the same functions as the engine does, so a button is offered only if its press would
//! count.

mod escalations;
mod findings;
mod mentions;
mod promotion;
mod rights;
mod runs;
mod verbs;

pub use escalations::*;
pub use findings::*;
pub use mentions::*;
pub use promotion::*;
pub use rights::*;
pub use runs::*;
pub use verbs::*;

pub use crate::steps::holds::lapses_at;
