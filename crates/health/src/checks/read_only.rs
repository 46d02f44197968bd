//! Filesystems that should take writes, and have gone read-only or met errors.

use loopbot_model::{Finding, Severity};

use crate::check::{Check, finding, when_discovering};
use crate::facts::columns;
use crate::host::{Host, Result, all};
use crate::mounts::{self, Mount, MountTable};
use crate::{logs, words};

pub const CHECK: Check = Check {
    name: "read_only",
    subject: "whether filesystems are read-only",
    unchecked_key: "readonly",
    kinds: &["readonly"],
    probes: |settings| match (settings.mounts.auto, settings.mounts.is_empty()) {
        (true, _) => when_discovering(settings, &["mount_table", "ext4_errors", "local_usage"]),
        (false, false) => when_discovering(settings, &["mount_table", "ext4_errors"]),
        (false, true) => Vec::new(),
    },
    inspect,
    plan: None,
};

const NO_FIX: &str =
    "No fix is offered, because writing to a damaged filesystem can lose data. Check the disk, and run fsck.";

/// The errors that an ext4 filesystem has met since its last fsck.
struct Errors<'a> {
    /// The device's name as it appears in the kernel's log.
    device: &'a str,
    count: u64,
    last_time: i64,
}

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let table = MountTable::of(host)?;
    let mut watched = mounts::watched(host, &table)?;
    // A mount may be both listed and discovered.
    let mut points = std::collections::BTreeSet::new();
    watched.retain(|mount| points.insert(&mount.point));
    let is_covered =
        |point: &str| watched.iter().any(|mount| mount.point == point && !table.is_read_only_by_design(mount));
    host.skip_unless("readonly", is_covered);
    findings.extend(all(watched.into_iter().map(|mount| mount_finding(host, &table, mount)))?.into_iter().flatten());
    Ok(())
}

fn mount_finding(host: &Host, table: &MountTable, mount: &Mount) -> Result<Option<Finding>> {
    let key = format!("readonly:{}", mount.point);
    let point = words::name(&mount.point);
    let errors = errors_of(host, mount)?.filter(|_| !table.is_read_only_by_design(mount));
    let is_flagged = table.has_gone_read_only(mount);
    if !is_flagged && errors.is_none() {
        return Ok(None);
    }
    let log = kernel_lines(host, mount, errors.as_ref())?;
    // The filesystem's own errors are much alike, so only one is quoted. An I/O error from the disk says more about the
    // cause than a second one would.
    let (of_the_disk, others): (Vec<_>, Vec<_>) = log.iter().partition(|line| line.contains("I/O error"));
    let quoted: Vec<_> =
        [logs::error_lines(others).last(), of_the_disk.last()].into_iter().flatten().copied().collect();
    let said = logs::says("The kernel", &quoted);
    // Some kernels, such as Debian 12's, stop all writes to a damaged ext4 and still list it as `rw`. Only the log
    // tells.
    let is_stopped = log.iter().any(|line| line.contains("Remounting filesystem read-only"));
    if let Some(errors) = errors.filter(|_| !is_flagged && !is_stopped) {
        let count = words::count(errors.count, "error");
        let when = host.when(errors.last_time)?;
        let counted = format!("It has met {count} since its last fsck, most recently {when}.");
        let title = format!("The filesystem at {point} has errors");
        return Ok(Some(finding(key, Severity::Medium, title, words::sentences([&said, &counted, NO_FIX]))));
    }
    let cause = match mount.is_mounted_read_only {
        Some(true) => "It has been mounted read-only, although /etc/fstab does not ask for that.",
        _ if !is_flagged => {
            "The kernel has stopped all writes to it after an error, although `mount` still lists it as rw."
        }
        _ => "The kernel makes a filesystem read-only when it meets an error.",
    };
    Ok(Some(finding(
        key,
        Severity::High,
        format!("{point} has gone read-only"),
        words::sentences([&said, cause, NO_FIX]),
    )))
}

fn errors_of<'a>(host: &Host<'a>, mount: &Mount) -> Result<Option<Errors<'a>>> {
    let read = |line| {
        let [device, count, last_time] = columns(line)?;
        Some(Errors { device, count: count.parse().ok()?, last_time: last_time.parse().ok()? })
    };
    Ok(host.read("ext4_errors", &[])?.after(&format!("{} ", mount.device)).find_map(read))
}

/// What the kernel has said of this filesystem's device since it was last mounted.
fn kernel_lines<'a>(host: &Host<'a>, mount: &Mount, errors: Option<&Errors>) -> Result<Vec<&'a str>> {
    if host.about()?.is_container || !mount.source.starts_with("/dev/") {
        return Ok(Vec::new());
    }
    // A name in /dev/mapper is a link to dm-N, which is what the kernel calls the device.
    let device = match errors {
        Some(errors) => errors.device,
        None => words::file_name(&host.ask("resolve_path", &[&mount.source])?.text),
    };
    if !pattern!(r"^[A-Za-z0-9_-]+$").is_match(device) {
        return Ok(Vec::new());
    }
    let log = host.ask("kernel_log", &[&format!(r"(\(|dev |device ){device}[ ),]")])?;
    let message = |line: &'a str| Some(&line[pattern!(r"^\[[ \d.]+\] (\S+ kernel: )?").find(line)?.end()..]);
    let mut messages: Vec<_> = log.text.lines().filter_map(message).collect();
    let mounted = messages.iter().rposition(|message| message.contains("): mounted filesystem"));
    Ok(messages.split_off(mounted.map_or(0, |index| index + 1)))
}
