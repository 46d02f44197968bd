//! Gates, which ask people for a decision. The table at the top of `open` lists every transition of a gate.

pub(crate) mod artifacts;
pub(crate) mod autonomy;
pub(crate) mod form;
pub(crate) mod open;
pub(crate) mod remind;
pub(crate) mod rewind;
mod rollout;
pub(crate) mod vote;
