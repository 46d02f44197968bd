//! How inspections and alerts open and close findings, and which finding a run works on next.

pub(crate) mod alerts;
mod awaited;
pub(crate) mod claims;
pub(crate) mod inspection;
mod jump_hosts;
pub(crate) mod resolution;
pub(crate) mod triage;
