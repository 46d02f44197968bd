//! Filesystems that should take writes, and have gone read-only.

use loopbot_model::{Finding, Severity};

use crate::check::{Check, finding, when_discovering};
use crate::host::{Host, Result};
use crate::mounts::{self, Mount, MountTable};
use crate::{logs, words};

pub const CHECK: Check = Check {
    name: "read_only",
    subject: "whether filesystems are read-only",
    unchecked_key: "readonly",
    kinds: &["readonly"],
    probes: |settings| match (settings.mounts.auto, settings.mounts.is_empty()) {
        (true, _) => when_discovering(settings, &["mount_table", "local_usage"]),
        (false, false) => when_discovering(settings, &["mount_table"]),
        (false, true) => Vec::new(),
    },
    inspect,
    plan: None,
};

const KERNEL_ERRORS: &str = "(EXT[234]-fs|XFS|BTRFS|F2FS).*([Ee]rror|read-?only|[Cc]orrupt|[Ss]hut)|I/O error";

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let table = MountTable::of(host)?;
    for mount in mounts::watched(host, &table)?.into_iter().filter(|mount| table.has_gone_read_only(mount)) {
        let cause = match mount.is_mounted_read_only {
            Some(true) => "It has been mounted read-only, although /etc/fstab does not ask for that.",
            _ => "The kernel makes a filesystem read-only when it meets an error.",
        };
        let advice = "No fix is offered, because writing to a damaged filesystem can lose data. Check the disk, and run fsck.";
        let detail = words::sentences([&kernel_says(host, mount)?, cause, advice]);
        let title = format!("{} has gone read-only", words::name(&mount.point));
        findings.push(finding(format!("readonly:{}", mount.point), Severity::High, title, detail));
    }
    Ok(())
}

fn kernel_says(host: &Host, mount: &Mount) -> Result<String> {
    if host.about()?.is_container {
        return Ok(String::new());
    }
    // The kernel calls a device of /dev/mapper dm-N.
    let device = if mount.source.starts_with("/dev/mapper/") { "dm-" } else { words::file_name(&mount.source) };
    let lines = host.ask("kernel_log", &[KERNEL_ERRORS])?.text.lines().filter(|line| line.contains(device));
    let messages = lines.map(|line| pattern!(r"^\[[ \d.]+\] (\S+ kernel: )?").find(line).map_or(line, |start| &line[start.end()..]));
    Ok(logs::says("The kernel", &logs::error_lines(messages)))
}
