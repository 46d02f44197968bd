//! Every check. To add one, write its file, name it here, and record a fixture for it.

mod clock;
mod conntrack;
mod containers;
mod disks;
mod load;
mod log_dirs;
mod log_rotation;
mod memory;
mod missing_mounts;
mod oom_kills;
mod open_files;
mod packages;
mod raid;
mod read_only;
mod reboot;
mod services;
mod swap;
mod tasks;
mod urls;

use crate::check::Check;

/// Findings of equal severity are fixed in this order. Mounts and disks come first, because a service may be down for
/// lack of a mount or of space.
pub const CHECKS: &[Check] = &[
    missing_mounts::CHECK,
    read_only::CHECK,
    disks::CHECK,
    log_dirs::CHECK,
    services::CHECK,
    containers::CHECK,
    urls::CHECK,
    raid::CHECK,
    open_files::CHECK,
    tasks::CHECK,
    conntrack::CHECK,
    memory::CHECK,
    swap::CHECK,
    oom_kills::CHECK,
    load::CHECK,
    packages::CHECK,
    log_rotation::CHECK,
    clock::CHECK,
    reboot::CHECK,
];
