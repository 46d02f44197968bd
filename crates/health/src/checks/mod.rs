//! Every check. To add one, write its file, name it here, and record a fixture for it.

macro_rules! checks {
    ($($name:ident),+ $(,)?) => {
        $(mod $name;)+

        pub const CHECKS: &[crate::check::Check] = &[$($name::CHECK),+];
    };
}

// Findings of one severity are fixed in this order. A service may be down for want of a mount or of space.
checks! {
    missing_mounts,
    read_only,
    disks,
    log_dirs,
    services,
    containers,
    urls,
    raid,
    open_files,
    tasks,
    conntrack,
    memory,
    swap,
    oom_kills,
    load,
    packages,
    log_rotation,
    clock,
    reboot,
}
