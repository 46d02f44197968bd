//! What each kind of step does, apart from gates.

pub(crate) mod agent;
pub(crate) mod apply;
pub(crate) mod attempts;
pub(crate) mod builtin;
pub(crate) mod holds;
pub(crate) mod intake;
pub(crate) mod locks;
pub(crate) mod plan;
pub(crate) mod repeat;
pub(crate) mod rollback;
pub(crate) mod rollout;
pub(crate) mod task;
pub(crate) mod worktree;
