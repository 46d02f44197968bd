//! What people type and what they see, in a form that belongs to no platform; `slack` and `telegram` translate it.
//!
//! It never knows a rule, a database or a retry: a platform makes one attempt, and says how that went.

pub mod cards;
pub mod command;
mod endpoint;
mod link;
mod liveness;
mod markdown;
pub mod slack;
mod split;
pub mod telegram;

pub use endpoint::{Request, Response};
pub use link::*;
