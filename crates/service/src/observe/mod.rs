//! What the bot shows of itself outside chat: metrics, traces, reports, and files for other tools.

pub(crate) mod charts;
pub(crate) mod cks;
pub(crate) mod metrics;
pub(crate) mod monitors;
pub(crate) mod report;
