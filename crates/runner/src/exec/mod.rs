//! Starts a job's process, follows it, and ends it.

pub(crate) mod builtin;
pub(crate) mod environment;
pub(crate) mod jitter;
pub(crate) mod leftovers;
pub(crate) mod local;
pub(crate) mod pipe_holder;
pub(crate) mod process;
pub(crate) mod procfs;
pub(crate) mod shell;
pub(crate) mod step;
