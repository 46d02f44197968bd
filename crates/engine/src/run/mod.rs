//! A run from its start to its end. `machine` takes each event, and moves the run's steps as far as they can go.

pub(crate) mod begin;
pub(crate) mod concerns;
pub(crate) mod crash;
pub(crate) mod ending;
pub(crate) mod extend;
pub(crate) mod finally;
pub(crate) mod machine;
pub(crate) mod question;
pub(crate) mod queues;
pub(crate) mod restore;
pub(crate) mod scope;
pub(crate) mod stall;
