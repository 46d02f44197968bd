//! Filesystems that /etc/fstab asks for, and that are not mounted.

use loopbot_model::{Finding, Risk, Severity};

use crate::check::{Check, finding, target_of, when_discovering};
use crate::fix::{Condition, Fix, Proposal};
use crate::host::{Host, Result, all};
use crate::mounts::{FstabEntry, Mount, MountTable};
use crate::rights::{self, User};
use crate::words::{self, shell_word};

pub const CHECK: Check = Check {
    name: "missing_mounts",
    subject: "the mounts of /etc/fstab",
    unchecked_key: "mounts",
    kinds: &["mount"],
    probes: |settings| {
        if settings.mounts.is_empty() { Vec::new() } else { when_discovering(settings, &["mount_table"]) }
    },
    inspect,
    plan: Some(plan),
};

fn missing<'t>(host: &Host, table: &'t MountTable) -> Result<Vec<&'t FstabEntry>> {
    let mounts = &host.settings.mounts;
    let is_expected = |entry: &&FstabEntry| {
        let is_covered = mounts.auto || mounts.listed.iter().any(|listed| listed.trim_end_matches('/') == entry.point);
        // The mount table leaves out what is under /proc and /sys.
        let is_visible = !pattern!("^/(proc|sys)/").is_match(&entry.point)
            && !table.holding(&entry.point).is_some_and(Mount::is_hidden);
        let is_on_demand = entry.has("noauto") || entry.has("x-systemd.automount");
        entry.point.starts_with('/')
            && !matches!(entry.kind.as_str(), "swap" | "ignore")
            && is_covered
            && is_visible
            && !is_on_demand
    };
    let each = table
        .fstab
        .iter()
        .filter(is_expected)
        .map(|entry| Ok(table.at_resolved(host, &entry.point)?.is_none().then_some(entry)));
    Ok(all(each)?.into_iter().flatten().collect())
}

/// Returns a description of what fstab asks for, and the reason why `mount` would fail or do harm, if there is one.
fn examine(host: &Host, table: &MountTable, entry: &FstabEntry) -> Result<(String, Option<String>)> {
    let point = words::name(&entry.point);
    let source = words::name(&loopbot_model::redact(&entry.source));
    let below = table
        .holding(&entry.point)
        .map(|mount| format!(" Whatever is written there goes to {} instead.", words::name(&mount.point)));
    let cause =
        format!("/etc/fstab mounts {source} ({}) there.{}", words::name(&entry.kind), below.unwrap_or_default());
    if !words::is_showable(&entry.point) || !words::is_showable(&entry.source) {
        return Ok((cause, Some("Its name cannot be shown safely in a command.".into())));
    }
    // A share such as //server/files is no path on this host.
    let device = if entry.source.starts_with("//") { "" } else { &entry.source };
    let answer = host.ask("mount_point", &[&entry.point, device])?;
    let obstacle = match answer.field("file") {
        _ if answer.has_line("device=missing") => Some(format!("The host has no {source}, so mounting it would fail.")),
        _ if answer.has_line("folder=missing") && !entry.makes_its_folder() => {
            Some(format!("The folder {point} does not exist, so mounting would fail."))
        }
        Some(file) => Some(format!(
            "Files have been written there meanwhile, such as {}, and mounting would hide them.",
            words::name(file)
        )),
        None if !answer.passed() => {
            Some(format!("It could not be seen whether mounting would hide files, because {}.", answer.trouble()))
        }
        None => None,
    };
    Ok((cause, obstacle))
}

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let table = MountTable::of(host)?;
    let each = missing(host, &table)?.into_iter().map(|entry| {
        let (cause, obstacle) = examine(host, &table, entry)?;
        // `nofail` says that the host can boot without this mount.
        let severity = if entry.has("nofail") { Severity::Medium } else { Severity::High };
        let title = format!("{} is not mounted", words::name(&entry.point));
        let detail = words::sentences([obstacle.unwrap_or_default(), cause]);
        // An outer mount must be fixed before a mount inside it, so deeper paths rank later.
        let rank = i32::try_from(entry.point.matches('/').count().min(9)).unwrap_or_default();
        Ok(Finding { rank, ..finding(format!("mount:{}", entry.point), severity, title, detail) })
    });
    findings.extend(all(each)?);
    let open = host.open_findings().filter(|open| CHECK.owns(&open.key)).map(target_of);
    let mounted = all(open.map(|point| Ok(table.at_resolved(host, point)?.map(|_| point))))?;
    host.skip_unless("mount", |point| mounted.contains(&Some(point)));
    Ok(())
}

fn plan(host: &Host, open: &Finding) -> Result<Proposal> {
    let table = MountTable::of(host)?;
    let point = target_of(open);
    let Some(entry) = missing(host, &table)?.into_iter().find(|entry| entry.point == point) else {
        return Ok(Proposal::none([format!(
            "{} is mounted now, or /etc/fstab no longer asks for it.",
            words::name(point)
        )]));
    };
    let (cause, obstacle) = examine(host, &table, entry)?;
    if let Some(obstacle) = obstacle {
        return Ok(Proposal::none([obstacle, cause]));
    }
    let mount = rights::command(host, &User::Root, &["mount", point]);
    let folder = format!("{point}/");
    let find = rights::command(host, &User::Root, &["find", &folder, "-xdev", "-type", "f", "-size", "+0"])?;
    let (mount, find) = match (mount?, find) {
        (Ok(mount), Ok(find)) => (mount, find),
        (Err(obstacle), _) | (_, Err(obstacle)) => return Ok(Proposal::none([cause, obstacle])),
    };
    let is_mounted = format!("mountpoint -q {}", shell_word(point));
    Ok(Proposal::one(Fix {
        rule: "mount".into(),
        title: format!("Mount {point}"),
        why: words::sentences([&cause, "If it is meant to be off, reject this and add `noauto` to its line."]),
        risk: Risk::Medium,
        loses: Vec::new(),
        only_if: vec![
            Condition::new("it is still not mounted", format!("! {is_mounted}")),
            Condition::new("its folder holds no file that the mount would hide", format!("! {find} | grep -q .")),
        ],
        commands: vec![mount],
        passes_if: Condition::new(format!("{point} is mounted"), is_mounted),
    }))
}
