//! Software RAID arrays, ZFS pools and btrfs filesystems that have lost a disk.

use loopbot_model::{Finding, Severity};

use crate::check::{Check, finding, when_discovering};
use crate::facts::columns;
use crate::host::{Host, Result, all};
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
    // A container's disks belong to its machine. Even if the container has the RAID programs, it may lack the right to
    // query the disks.
    if host.about()?.is_container {
        return Ok(());
    }
    // In /proc/mdstat, each array has a line of its own, and indented lines below it.
    let arrays = pattern!(r"(?m)^(md\S*) : (.*)((?:\n +\S.*)*)").captures_iter(&host.read("raid_arrays", &[])?.text);
    findings.extend(arrays.filter_map(|array| array_finding(&array[1], &array[2], &array[3])));
    all([inspect_btrfs(host, findings), inspect_zfs(host, findings)])?;
    // An array that was stopped, or a pool that was exported, has not been seen to recover.
    let listed = [host.read("raid_arrays", &[])?, host.read("zfs_pools", &[])?];
    let table = MountTable::of(host)?;
    let is_listed = |name: &str| {
        listed.iter().any(|answer| answer.text.split_whitespace().any(|word| word == name))
            || table.mounts.iter().any(|mount| mount.source == name)
    };
    CHECK.kinds.iter().for_each(|kind| host.skip_unless(kind, is_listed));
    Ok(())
}

fn inspect_btrfs(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let table = MountTable::of(host)?;
    let filesystems: Vec<_> = host.read("raid_arrays", &[])?.after("btrfs ").filter_map(columns).collect();
    // An old kernel shows only the mount option `degraded`. That option merely allows a disk to be missing, and some
    // people set it as a precaution, so the finding says "may be".
    if filesystems.is_empty() {
        let mut devices = std::collections::BTreeSet::new();
        for mount in table.mounts.iter().filter(|mount| mount.is_degraded && devices.insert(&mount.device)) {
            let title = format!("The btrfs filesystem at {} may be degraded", words::name(&mount.point));
            let detail =
                "It is mounted with the option `degraded`. `btrfs filesystem show` says whether a disk is missing.";
            findings.push(finding(format!("pool:{}", mount.source), Severity::High, title, detail.into()));
        }
    }
    for [id, missing, failing, disks] in filesystems {
        let (state, detail) = match [missing, failing].map(|count| count.parse().unwrap_or(0)) {
            [0, 0] => continue,
            [0, failing] => {
                let advice = "`btrfs device stats` says which, and clears this with `--reset` once that is put right.";
                ("has a failing disk", format!("Writes have failed on {}. {advice}", words::count(failing, "disk")))
            }
            [missing, _] => {
                let advice = "Another failure may lose data. `btrfs filesystem show` lists the disks, and `btrfs replace` puts in a new one.";
                ("is degraded", format!("It is missing {}. {advice}", words::count(missing, "disk")))
            }
        };
        let mounts = table.mounts.iter().filter(|mount| mount.kind == "btrfs");
        let sources =
            all(mounts.map(|mount| Ok((mount, words::file_name(&host.ask("resolve_path", &[&mount.source])?.text)))))?;
        let place = match sources.iter().find(|(_, source)| disks.split(' ').any(|disk| disk == *source)) {
            Some((mount, _)) => format!("at {}", words::name(&mount.point)),
            None => format!("on {}", words::and(disks.split(' ').map(words::name))),
        };
        findings.push(finding(
            format!("pool:{id}"),
            Severity::High,
            format!("The btrfs filesystem {place} {state}"),
            detail,
        ));
    }
    Ok(())
}

fn inspect_zfs(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    for (pool, health) in host.read("zfs_pools", &[])?.text.lines().filter_map(|line| line.split_once('\t')) {
        if health == "ONLINE" || !health.bytes().all(|letter| letter.is_ascii_uppercase()) {
            continue;
        }
        // The table also has rows for the pool, and for its groups of disks.
        let is_disk =
            |name: &str| name != pool && !pattern!(r"^(mirror|raidz\d?|draid\S*|replacing|spare)-\d+$").is_match(name);
        let rows = pattern!(r"(?m)^\t +(\S+) +(DEGRADED|FAULTED|OFFLINE|REMOVED|UNAVAIL)\b(?:.* was (\S+))?");
        let disks =
            rows.captures_iter(&host.ask("pool_status", &[pool])?.text).filter(|row| is_disk(&row[1])).map(|row| {
                // A disk that was not found is listed by a number, with its former path at the end of the row.
                let name = row.get(3).map_or(&row[1], |path| path.as_str());
                let state = if &row[2] == "UNAVAIL" { "unavailable".into() } else { row[2].to_lowercase() };
                format!("{} is {state}", words::name(name))
            });
        let disks = words::and(disks);
        let disks = if disks.is_empty() { disks } else { format!("Of its disks, {disks}.") };
        let outlook =
            if health == "DEGRADED" { "Another failure may lose data." } else { "Its data cannot be reached." };
        let state = if health == "UNAVAIL" { "unavailable".into() } else { health.to_lowercase() };
        let detail = words::sentences([&disks, outlook, "`zpool status` says what to do."]);
        findings.push(finding(
            format!("pool:{pool}"),
            Severity::High,
            format!("The ZFS pool {} is {state}", words::name(pool)),
            detail,
        ));
    }
    Ok(())
}

/// Returns how many disks an array can lose. For RAID 10 that depends on which disks fail, so this is an upper bound.
fn redundancy(members: &str, disks: u64) -> u64 {
    match pattern!(r"\braid(\d+)\b").captures(members).as_ref().map(|level| &level[1]) {
        Some("4" | "5") => 1,
        Some("6") => 2,
        _ => disks.saturating_sub(1),
    }
}

fn array_finding(name: &str, members: &str, details: &str) -> Option<Finding> {
    let key = format!("raid:{name}");
    let shown = words::name(name);
    // The container of a firmware RAID set is always inactive, so it is not reported. The arrays inside it have a path
    // after `external:`, and so do not match the pattern.
    if members.starts_with("inactive") && !pattern!(r"external:[a-z]").is_match(details) {
        let detail =
            "It could not be assembled, so its data cannot be reached. `mdadm --detail` says which disks are missing.";
        return Some(finding(key, Severity::High, format!("The RAID array {shown} is inactive"), detail.into()));
    }
    let counts = pattern!(r"\[(\d+)/(\d+)\]").captures(details)?;
    let wanted = counts[1].parse::<u64>().ok()?;
    let working = counts[2].parse::<u64>().ok()?;
    let failed =
        words::and(pattern!(r"(\S+)\[\d+\](?:\(W\))?\(F\)").captures_iter(members).map(|disk| words::name(&disk[1])));
    if working >= wanted && failed.is_empty() {
        return None;
    }
    let failed = if failed.is_empty() { failed } else { format!("The kernel has marked {failed} as failed.") };
    if wanted.saturating_sub(working) > redundancy(members, wanted) {
        let lost = format!("It has {working} of {wanted} disks, which is too few to hold its data.");
        let advice = "Do not create it anew or add disks. If the disks still work, `mdadm --assemble --force` may bring it back.";
        return Some(finding(
            key,
            Severity::High,
            format!("The RAID array {shown} has failed"),
            words::sentences([&failed, &lost, advice]),
        ));
    }
    let outlook = match pattern!(r"recovery = *([\d.]+%)").captures(details) {
        Some(progress) => format!("It is being rebuilt, and {} is done.", &progress[1]),
        None if working >= wanted => {
            "Its data is whole, but the failed disk is still part of it. Remove or replace that.".into()
        }
        None if details.contains("=DELAYED") => {
            "It will be rebuilt once another array on the same disks is done.".into()
        }
        None => "Another failure may lose data. Replace the disk.".into(),
    };
    let (severity, state) =
        if working < wanted { (Severity::High, "is degraded") } else { (Severity::Medium, "has a failed disk") };
    let detail = words::sentences([failed, format!("It has {working} of {wanted} disks."), outlook]);
    Some(finding(key, severity, format!("The RAID array {shown} {state}"), detail))
}
