//! What becomes of a job's output: its log, its parsed result and its artifact.

pub(crate) mod artifact;
pub(crate) mod capture;
pub(crate) mod json;
pub(crate) mod log;
pub(crate) mod named;
