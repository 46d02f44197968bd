//! A run's folder, and how its files are frozen for a gate or moved to another machine.

pub(crate) mod changes;
pub(crate) mod folder;
pub(crate) mod frozen;
pub(crate) mod transfer;
