//! Filesystems that are running out of space or inodes.

use loopbot_model::{Finding, Severity};

use crate::check::{Check, finding, target_of, unchecked};
use crate::cleanup::{self, Gauge, Goal};
use crate::facts::{Answer, Probe};
use crate::fix::Proposal;
use crate::host::{Host, Result, Unknown, all, limit_in_words};
use crate::mounts::{self, Level, Measured, Mount, MountTable, Usage};
use crate::settings::Settings;
use crate::survey::{self, Measure};
use crate::words;

pub const CHECK: Check = Check {
    name: "disks",
    subject: "disks",
    unchecked_key: "disk:auto",
    kinds: &["disk", "inodes"],
    probes,
    inspect,
    plan: Some(plan),
};

/// A filesystem that will be full within this many hours is a finding, which stays open up to the second number.
const FORECAST_HOURS: f64 = 24.0;
const FORECAST_CLEARS_AT: f64 = 36.0;
/// A plan for such a finding aims to bring the filesystem down by this many points.
const FORECAST_MARGIN: u64 = 10;

/// Whether a finding says that a filesystem will be full, and not that it is.
fn is_a_forecast(finding: &Finding) -> bool {
    finding.severity == Severity::Medium && !finding.unchecked
}

fn probes(Settings { mounts, .. }: &Settings) -> Vec<Probe> {
    let listed = mounts.listed.iter().map(|point| Probe::new("usage", &[point]));
    let local = mounts.auto.then(|| Probe::new("local_usage", &[]));
    let shared =
        ["mount_table", "zfs_pools"].into_iter().filter(|_| !mounts.is_empty()).map(|name| Probe::new(name, &[]));
    listed.chain(local).chain(shared).collect()
}

/// One thing that can fill up: a filesystem, or a whole ZFS pool.
struct Filesystem<'t> {
    /// The path that its findings' keys name.
    path: String,
    mount: &'t Mount,
    usage: Measured,
    /// The name of the ZFS pool, if `usage` describes the whole pool.
    pool: Option<&'t str>,
}

/// The filesystems that the host's `mounts` covers, and the listed paths at which nothing is mounted.
fn filesystems<'t>(host: &Host, table: &'t MountTable) -> Result<(Vec<Filesystem<'t>>, Vec<String>)> {
    let settings = &host.settings.mounts;
    let mut found = Vec::<Filesystem>::new();
    let mut unmounted = Vec::new();
    for (path, mount) in
        settings.listed.iter().zip(all(settings.listed.iter().map(|path| table.at_resolved(host, path)))?)
    {
        match mount {
            Some(mount) => {
                found.push(Filesystem { path: path.clone(), mount, usage: mounts::usage_of(host, path)?, pool: None })
            }
            None => unmounted.push(path.clone()),
        }
    }
    if settings.auto {
        let local = mounts::local_filesystems(host, table)?;
        if local.is_empty() {
            return Err(Unknown::Failed(
                "/proc/self/mountinfo shows no local filesystem; name some in `mounts`".into(),
            ));
        }
        for (mount, usage) in local {
            if !table.is_read_only_by_design(mount) && found.iter().all(|listed| listed.mount.device != mount.device) {
                found.push(Filesystem { path: mount.point.clone(), mount, usage, pool: None });
            }
        }
    }
    Ok((by_pool(host, found, host.ask("zfs_pools", &[])?), unmounted))
}

/// Merges the datasets of each ZFS pool. They share the pool's free space, so the first one represents them all. A
/// dataset stays separate only if its own quota leaves it less room while the pool is not full.
fn by_pool<'t>(host: &Host, mut all: Vec<Filesystem<'t>>, pools: &Answer) -> Vec<Filesystem<'t>> {
    let mut names: Vec<_> = all.iter().filter_map(|each| each.mount.zfs_pool()).collect();
    names.sort_unstable();
    names.dedup();
    for name in names {
        let space_of = |each: &Filesystem| {
            each.usage.as_ref().ok().filter(|_| each.mount.zfs_pool() == Some(name)).map(|usage| usage.space)
        };
        let datasets: Vec<_> = all.iter().filter_map(space_of).collect();
        let reported = pools.after(&format!("{name}\t")).find_map(|line| {
            let (used, available) = line.split_once('\t')?;
            Some(Level::new(used.parse::<u64>().ok()? / 1024, available.parse::<u64>().ok()? / 1024))
        });
        // A container on ZFS has no `zfs` program, and sees only its own datasets.
        let seen = Level::new(
            datasets.iter().map(|each| each.used).sum(),
            datasets.iter().map(|each| each.available).max().unwrap_or(0),
        );
        let pool = reported.unwrap_or(seen);
        let is_full = pool.percent() > host.settings.disk_percent;
        let mut is_represented = false;
        all.retain_mut(|each| {
            let Some(own) = space_of(each) else { return true };
            let has_a_quota = own.available < pool.available / 2 && !is_full;
            if !has_a_quota && !is_represented {
                (each.usage, each.pool, is_represented) =
                    (Ok(Usage { space: pool, inodes: Level::new(0, 0) }), Some(name), true);
                return true;
            }
            has_a_quota
        });
    }
    all
}

impl Filesystem<'_> {
    /// Returns the mount points that hold this filesystem's files. There can be several, because each ZFS dataset and
    /// each btrfs subvolume is mounted separately.
    fn folders<'t>(&self, table: &'t MountTable) -> Vec<&'t str> {
        let is_part = |other: &&Mount| match self.pool {
            _ if other.point == self.mount.point => true,
            Some(pool) => other.zfs_pool() == Some(pool) && other.root == "/",
            None => {
                self.mount.kind == "btrfs"
                    && other.device == self.mount.device
                    && !words::is_within(&other.root, &format!("{}/var/lib/docker", self.mount.root))
            }
        };
        table
            .mounts
            .iter()
            .filter(is_part)
            .map(|mount| mount.point.as_str())
            .filter(|point| words::is_showable(point))
            .take(20)
            .collect()
    }

    fn level(usage: &Usage, measure: Measure) -> Level {
        if measure == Measure::Inodes { usage.inodes } else { usage.space }
    }

    fn key(&self, measure: Measure) -> String {
        format!("{}:{}", if measure == Measure::Inodes { "inodes" } else { "disk" }, self.path)
    }

    fn finding(&self, host: &Host, table: &MountTable, measure: Measure) -> Result<Option<Finding>> {
        let key = self.key(measure);
        let path = words::name(&self.path);
        let limit = host.settings.disk_percent;
        let level = match &self.usage {
            Ok(usage) => Self::level(usage, measure),
            Err(_) if measure == Measure::Inodes => return Ok(host.still_open(&key)),
            Err(why) => return Ok(Some(unchecked(key, &format!("disk {path}"), why))),
        };
        let percent = level.percent();
        // btrfs and others make inodes as they need them, and report none.
        if level.used == 0 || host.ignores(&key) {
            return Ok(None);
        }
        let exactly = level.used as f64 * 100.0 / level.used.saturating_add(level.available) as f64;
        host.measure(&key, exactly, "%", limit as f64);
        let is_forecast = host.still_open(&key).is_some_and(|open| is_a_forecast(&open));
        let is_over = if is_forecast { percent > limit } else { host.is_over(&key, percent as f64, limit as f64) };
        let horizon = if is_forecast { FORECAST_CLEARS_AT } else { FORECAST_HOURS };
        let full_in = host.hours_until_full(&key, exactly).filter(|hours| *hours <= horizon);
        if !is_over && full_in.is_none() {
            return Ok(None);
        }
        let soon = full_in.map(|hours| words::count(hours.round().max(1.0) as u64, "hour"));
        let folders = self.folders(table);
        let used = (self.mount.root == "/" && measure == Measure::Kilobytes).then_some(level.used);
        let cause = if folders.is_empty() { String::new() } else { survey::explain(host, &folders, measure, used)? };
        let title = match (measure, self.pool) {
            (Measure::Inodes, _) => format!("{path} has used {percent}% of its inodes"),
            (_, Some(pool)) => format!("The ZFS pool {} is {percent}% full", words::name(pool)),
            (_, None) => format!("{path} is {percent}% full"),
        };
        let (title, severity, outlook) = match soon {
            Some(soon) if !is_over => {
                let full = if measure == Measure::Inodes { "run out" } else { "be full" };
                (
                    format!("{title}, and will {full} in about {soon}"),
                    Severity::Medium,
                    format!("The limit is {limit}%."),
                )
            }
            soon => {
                let pace = soon.map(|soon| format!("At this pace it is full in about {soon}.")).unwrap_or_default();
                (title, Severity::High, words::sentences([pace, limit_in_words(percent, limit)]))
            }
        };
        let left = match measure {
            Measure::Kilobytes => {
                format!("{} of {} is free.", words::size(level.available), words::size(level.used + level.available))
            }
            Measure::Inodes => format!("There is room for {} more files.", words::number(level.available)),
        };
        let has_a_quota = self.mount.zfs_pool().is_some() && self.pool.is_none();
        let quota = if has_a_quota { "A quota sets that size, and its ZFS pool has more room." } else { "" };
        Ok(Some(finding(key, severity, title, words::sentences([cause, left, quota.into(), outlook]))))
    }
}

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let table = MountTable::of(host)?;
    let (filesystems, unmounted) = filesystems(host, &table)?;
    let in_fstab =
        |path: &str| table.fstab.iter().any(|entry| entry.point == path.trim_end_matches('/') && !entry.has("noauto"));
    // A path that fstab names is reported by the `missing_mounts` check instead.
    for path in unmounted.iter().filter(|path| !(host.settings.discover && in_fstab(path))) {
        let above =
            table.holding(path).map(|mount| format!("; it would be a folder on {}", mount.point)).unwrap_or_default();
        findings.push(unchecked(
            format!("disk:{path}"),
            &format!("disk {path}"),
            &format!("nothing is mounted there{above}"),
        ));
    }
    for entry in
        table.fstab.iter().filter(|entry| table.holding(&entry.point).is_some_and(Mount::is_hidden) && !entry.is_bind())
    {
        let why = "the bot's systemd unit hides it; set `ProtectHome=read-only` there, or reach this host over ssh";
        findings.push(unchecked(format!("disk:{}", entry.point), &format!("disk {}", words::name(&entry.point)), why));
    }
    // A filesystem that has gone missing has not been seen to have room.
    let is_missing =
        |open: &&Finding| CHECK.owns(&open.key) && in_fstab(target_of(open)) && table.at(target_of(open)).is_none();
    findings.extend(host.open_findings().filter(is_missing).cloned());
    // The datasets of a pool are measured together, under the path of one of them.
    let is_measured = |path: &str| {
        let pool = table.at(path).and_then(Mount::zfs_pool);
        filesystems.iter().any(|each| each.path == path || (pool.is_some() && each.pool == pool))
    };
    CHECK.kinds.iter().for_each(|kind| host.skip_unless(kind, is_measured));

    let each = filesystems
        .iter()
        .flat_map(|each| [Measure::Kilobytes, Measure::Inodes].map(|measure| each.finding(host, &table, measure)));
    findings.extend(all(each)?.into_iter().flatten());
    Ok(())
}

fn plan(host: &Host, open: &Finding) -> Result<Proposal> {
    let table = MountTable::of(host)?;
    let cause = open.detail.as_deref().unwrap_or_default();
    let filesystems = filesystems(host, &table)?.0;
    let measures =
        filesystems.iter().flat_map(|each| [Measure::Kilobytes, Measure::Inodes].map(|measure| (each, measure)));
    let Some((filesystem, measure, Ok(usage))) = measures
        .map(|(each, measure)| (each, measure, &each.usage))
        .find(|(each, measure, _)| each.key(*measure) == open.key)
    else {
        return Ok(Proposal::none([cause]));
    };
    let path = &filesystem.path;
    let level = Filesystem::level(usage, measure);
    let cleanable = &host.settings.cleanable;
    let is_local = || {
        Ok(mounts::local_filesystems(host, &table)?.iter().any(|(local, _)| local.device == filesystem.mount.device))
    };
    if !(cleanable.listed.contains(path) || (cleanable.auto && is_local()?)) {
        return Ok(Proposal::none([
            cause,
            "Only a mount that the manifest or the config names is cleaned, and this one was typed.",
        ]));
    }
    if !words::is_showable(path) || !words::is_showable(&filesystem.mount.point) {
        return Ok(Proposal::none([cause, "Its name cannot be shown safely in a command."]));
    }
    if filesystem.mount.is_read_only {
        return Ok(Proposal::none([cause, "Nothing can be removed from it while it is read-only."]));
    }
    let folders = filesystem.folders(&table);
    let is_here = |place: &&str| table.holding(place).is_some_and(|mount| folders.contains(&mount.point.as_str()));
    let capacity = level.capacity;
    let goal = Goal {
        path: path.clone(),
        usual_places: Goal::USUAL_PLACES.into_iter().filter(is_here).collect(),
        folders: folders.iter().map(|folder| (*folder).to_owned()).collect(),
        measure,
        gauge: if filesystem.pool.is_some() { Gauge::Pool { capacity } } else { Gauge::Filesystem { capacity } },
        used: level.used,
        limit: match is_a_forecast(open) {
            true => host.settings.disk_percent.min(level.percent().saturating_sub(FORECAST_MARGIN).max(1)),
            false => host.settings.disk_percent,
        },
        room: usage.space.available,
    };
    if goal.needed() == 0 {
        return Ok(Proposal::none([format!("{path} is now at {}%, which is within the limit.", level.percent())]));
    }
    cleanup::plan(host, &goal, cause)
}
