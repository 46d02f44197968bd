//! Software RAID arrays, ZFS pools and btrfs filesystems that have lost a disk.

use loopbot_model::{Finding, Severity};

use crate::check::{Check, finding, when_discovering};
use crate::host::{Host, Result};
use crate::mounts::MountTable;
use crate::words;

pub const CHECK: Check = Check {
    name: "raid",
    subject: "RAID arrays and pools",
    unchecked_key: "raid",
    kinds: &["raid", "pool"],
    probes: |settings| when_discovering(settings, &["raid_arrays", "zfs_pools", "mount_table"]),
    inspect,
    plan: None,
};

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    // In /proc/mdstat, each array has a line of its own, and indented lines below it.
    let arrays = pattern!(r"(?m)^(md\S*) : (.*)((?:\n +\S.*)*)").captures_iter(&host.read("raid_arrays", &[])?.text);
    findings.extend(arrays.filter_map(|array| array_finding(&array[1], &array[2], &array[3])));

    let table = MountTable::of(host)?;
    for mount in table.mounts.iter().filter(|mount| mount.is_degraded) {
        let (source, detail) = (words::name(&mount.source), "It is mounted with the option `degraded`. `btrfs filesystem show` names the missing disk.");
        findings.push(finding(format!("pool:{}", mount.source), Severity::High, format!("The btrfs filesystem on {source} is degraded"), detail.into()));
    }
    // A container may have the programs, and no right to ask about its machine's pools.
    if host.about()?.is_container {
        return Ok(());
    }
    for (pool, health) in host.read("zfs_pools", &[])?.text.lines().filter_map(|line| line.split_once('\t')) {
        if health != "ONLINE" && health.bytes().all(|letter| letter.is_ascii_uppercase()) {
            let status = host.ask("pool_status", &[pool])?;
            let disks = pattern!(r"(?m)^\s+(\S+) +(FAULTED|OFFLINE|REMOVED|UNAVAIL) ").captures_iter(&status.text);
            let disks = words::and(disks.filter(|disk| disk[1] != *pool && !disk[1].ends_with(':')).map(|disk| format!("{} is {}", words::name(&disk[1]), disk[2].to_lowercase())));
            let disks = if disks.is_empty() { disks } else { format!("Of its disks, {disks}.") };
            let (name, advice) = (words::name(pool), "Another failure may lose data. `zpool status` says what to do.");
            findings.push(finding(format!("pool:{pool}"), Severity::High, format!("The ZFS pool {name} is {}", health.to_lowercase()), words::sentences([&disks, advice])));
        }
    }
    Ok(())
}

fn array_finding(name: &str, members: &str, details: &str) -> Option<Finding> {
    let (key, shown) = (format!("raid:{name}"), words::name(name));
    // The container of a firmware RAID set is always inactive.
    if members.starts_with("inactive") && !details.contains("external:") {
        let detail = "It could not be assembled, so its data cannot be reached. `mdadm --detail` says which disks are missing.";
        return Some(finding(key, Severity::High, format!("The RAID array {shown} is inactive"), detail.into()));
    }
    let counts = pattern!(r"\[(\d+)/(\d+)\]").captures(details)?;
    let (wanted, working) = (counts[1].parse::<u64>().ok()?, counts[2].parse::<u64>().ok()?);
    let failed = words::and(pattern!(r"(\S+)\[\d+\](?:\(W\))?\(F\)").captures_iter(members).map(|disk| words::name(&disk[1])));
    if working >= wanted && failed.is_empty() {
        return None;
    }
    let failed = if failed.is_empty() { failed } else { format!("The kernel has marked {failed} as failed.") };
    let outlook = match pattern!(r"recovery = *([\d.]+%)").captures(details) {
        Some(progress) => format!("It is being rebuilt, and {} is done.", &progress[1]),
        None if working >= wanted => "A spare has taken over. Replace the failed disk.".into(),
        None => "Another failure may lose data. Replace the disk.".into(),
    };
    let (severity, state) = if working < wanted { (Severity::High, "is degraded") } else { (Severity::Medium, "has a failed disk") };
    let detail = words::sentences([failed, format!("It has {working} of {wanted} disks."), outlook]);
    Some(finding(key, severity, format!("The RAID array {shown} {state}"), detail))
}
