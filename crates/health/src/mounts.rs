//! A host's filesystems: what is mounted, what fstab asks for, and how full each one is.

use crate::facts::{Answer, MOST_AMOUNT, Status, columns};
use crate::host::{Host, Result, Unknown};
use crate::words::{self, is_within};

#[derive(Debug, Clone)]
pub struct Mount {
    pub point: String,
    /// The device number, which is the same for every mount of one filesystem.
    pub device: String,
    /// The folder of the filesystem that is mounted here. It is `/` unless this is a bind mount or a subvolume.
    pub root: String,
    pub kind: String,
    pub source: String,
    /// The filesystem itself takes no writes, wherever it is mounted.
    pub is_read_only: bool,
    /// This mount takes no writes. `None` if a sandbox may be the reason, so that the host's own view is not known.
    pub is_mounted_read_only: Option<bool>,
    pub is_degraded: bool,
}

impl Mount {
    /// Whether a systemd sandbox has put an empty folder over this mount point.
    pub fn is_hidden(&self) -> bool {
        self.root.starts_with("/systemd/inaccessible")
    }

    pub fn zfs_pool(&self) -> Option<&str> {
        self.source.split('/').next().filter(|_| self.kind == "zfs")
    }
}

/// A line of /etc/fstab.
#[derive(Debug)]
pub struct FstabEntry {
    pub source: String,
    pub point: String,
    pub kind: String,
    options: String,
}

impl FstabEntry {
    pub fn has(&self, option: &str) -> bool {
        has_option(&self.options, option)
    }

    pub fn makes_its_folder(&self) -> bool {
        self.options.split(',').any(|option| option.to_lowercase().starts_with("x-mount.mkdir"))
    }

    pub fn is_bind(&self) -> bool {
        self.has("bind") || self.has("rbind")
    }
}

pub struct MountTable {
    /// A mount that a later one hides is left out.
    pub mounts: Vec<Mount>,
    pub fstab: Vec<FstabEntry>,
}

impl MountTable {
    pub fn of(host: &Host) -> Result<Self> {
        let answer = host.read("mount_table", &[])?;
        let mut mounts: Vec<Mount> = Vec::new();
        for mount in answer.after("own ").filter_map(|line| read_mount(line, answer)) {
            mounts.retain(|earlier| earlier.point != mount.point);
            mounts.push(mount);
        }
        if mounts.is_empty() {
            return Err(Unknown::Failed("/proc/self/mountinfo lists no filesystem".into()));
        }
        let entry = |line| {
            let [source, point, kind, options] = columns(line)?;
            let source = unescape(source).replace('"', "");
            let point = without_last_slash(&unescape(point)).to_owned();
            Some(FstabEntry { source, point, kind: kind.into(), options: options.into() })
        };
        Ok(Self { mounts, fstab: answer.after("fstab ").filter_map(entry).collect() })
    }

    pub fn at(&self, point: &str) -> Option<&Mount> {
        self.mounts.iter().find(|mount| mount.point == without_last_slash(point))
    }

    /// Works like [`Self::at`], but the path may lead through a symbolic link.
    pub fn at_resolved(&self, host: &Host, point: &str) -> Result<Option<&Mount>> {
        if let Some(mount) = self.at(point) {
            return Ok(Some(mount));
        }
        let resolved = host.ask("resolve_path", &[point])?;
        Ok(self.at(&resolved.text).filter(|_| resolved.passed()))
    }

    /// The mount that a path lies on.
    pub fn holding(&self, path: &str) -> Option<&Mount> {
        self.mounts.iter().filter(|mount| is_within(path, &mount.point)).max_by_key(|mount| mount.point.len())
    }

    /// What fstab says of this filesystem itself, and not of a bind mount of it.
    pub fn entry_for(&self, mount: &Mount) -> Option<&FstabEntry> {
        let is_its =
            |entry: &&FstabEntry| !entry.is_bind() && self.at(&entry.point).is_some_and(|at| at.device == mount.device);
        self.fstab.iter().rfind(|entry| entry.point == mount.point).or_else(|| self.fstab.iter().rfind(is_its))
    }

    /// Whether a filesystem should take writes and does not.
    pub fn has_gone_read_only(&self, mount: &Mount) -> bool {
        let is_always_read_only = matches!(mount.kind.as_str(), "squashfs" | "iso9660" | "erofs" | "udf" | "cramfs");
        match self.entry_for(mount) {
            _ if is_always_read_only => false,
            Some(entry) if entry.has("ro") => false,
            Some(entry) if entry.point == mount.point => mount.is_read_only || mount.is_mounted_read_only == Some(true),
            // When the kernel protects a damaged filesystem, it leaves the mount's own flag as it was.
            _ => mount.is_read_only && mount.is_mounted_read_only != Some(true),
        }
    }

    /// Whether a filesystem is meant to be read-only. Nothing can be written to it, so it does no harm by being full.
    pub fn is_read_only_by_design(&self, mount: &Mount) -> bool {
        (mount.is_read_only || mount.is_mounted_read_only == Some(true)) && !self.has_gone_read_only(mount)
    }
}

fn read_mount(line: &str, table: &Answer) -> Option<Mount> {
    let (own, shared) = line.split_once(" - ")?;
    let [_, _, device, root, point, _] = columns(own)?;
    let [kind, source, options] = columns(shared)?;
    let seen_by_init = table.after(&format!("init {point} ")).last();
    Some(Mount {
        point: unescape(point),
        device: device.into(),
        root: unescape(root),
        kind: kind.into(),
        source: unescape(source),
        // Since Linux 6.15, a damaged ext4 keeps `rw` and gains `emergency_ro`.
        is_read_only: has_option(options, "ro") || has_option(options, "emergency_ro"),
        is_mounted_read_only: seen_by_init.map(|flags| has_option(flags, "ro")),
        is_degraded: kind == "btrfs" && has_option(options, "degraded"),
    })
}

fn has_option(options: &str, option: &str) -> bool {
    options.split(',').any(|each| each == option)
}

fn without_last_slash(path: &str) -> &str {
    Some(path.trim_end_matches('/')).filter(|rest| !rest.is_empty()).unwrap_or(path)
}

/// The kernel and fstab write a space as `\040`.
fn unescape(field: &str) -> String {
    let decode = |found: &regex::Captures| char::from(u8::from_str_radix(&found[1], 8).unwrap_or(b'?')).to_string();
    pattern!(r"\\([01][0-7]{2})").replace_all(field, decode).into_owned()
}

/// How much of a filesystem's space or inodes is used.
#[derive(Debug, Clone, Copy)]
pub struct Level {
    pub used: u64,
    /// What an ordinary user can still take.
    pub available: u64,
    /// The total that `used` will be measured against once a cleanup has made something available again.
    pub capacity: u64,
}

impl Level {
    pub fn new(used: u64, available: u64) -> Self {
        Self { used, available, capacity: used.saturating_add(available) }
    }

    pub fn percent(&self) -> u64 {
        words::percent(self.used, self.used.saturating_add(self.available))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Usage {
    /// Space is counted in kB.
    pub space: Level,
    pub inodes: Level,
}

impl Usage {
    fn read(line: &str) -> Option<Self> {
        let numbers: Vec<u64> = line.split(' ').map(str::parse).collect::<std::result::Result<_, _>>().ok()?;
        let [block, all, free, available, inodes, free_inodes] = numbers.try_into().ok()?;
        let kb = |blocks: u64| (blocks.saturating_mul(block) / 1024).min(MOST_AMOUNT);
        let mut space = Level::new(kb(all.saturating_sub(free)), kb(available));
        // With nothing available, root may have used part of its reserve, which users do not get back.
        if available == 0 {
            space.capacity = space.capacity.min(kb(all) / 100 * 95);
        }
        Some(Self { space, inodes: Level::new(inodes.saturating_sub(free_inodes), free_inodes) })
    }
}

/// A filesystem's usage, or why it could not be measured.
pub type Measured = std::result::Result<Usage, String>;

fn measured(answer: &Answer) -> Measured {
    match answer.status {
        Status::TimedOut => Err("it gave no answer in 5 s, so the mount may be hung".into()),
        _ => Usage::read(&answer.text).filter(|_| answer.passed()).ok_or_else(|| answer.trouble()),
    }
}

pub fn usage_of(host: &Host, path: &str) -> Result<Measured> {
    Ok(measured(host.ask("usage", &[path])?))
}

/// Returns each local filesystem once, with its usage. A bind mount is chosen only if the filesystem is not mounted in
/// any other way.
pub fn local_filesystems<'t>(host: &Host, table: &'t MountTable) -> Result<Vec<(&'t Mount, Measured)>> {
    let read = |line| {
        let [point, status, rest] = columns(line)?;
        Some((table.at(&unescape(point))?, measured(&Answer { status: Status::of(status), text: rest.to_owned() })))
    };
    let mut all: Vec<_> = host.read("local_usage", &[])?.text.lines().filter_map(read).collect();
    all.sort_by_key(|(mount, _)| (mount.point != "/", mount.root != "/", mount.point.len()));
    let mut devices = std::collections::BTreeSet::new();
    all.retain(|(mount, _)| devices.insert(&mount.device));
    Ok(all)
}

/// The filesystems that the host's `mounts` covers, without measuring those that are listed.
pub fn watched<'t>(host: &Host, table: &'t MountTable) -> Result<Vec<&'t Mount>> {
    let mounts = &host.settings.mounts;
    let local = if mounts.auto { local_filesystems(host, table)? } else { Vec::new() };
    let listed = mounts.listed.iter().filter_map(|point| table.at(point));
    Ok(listed.chain(local.into_iter().map(|(mount, _)| mount)).collect())
}
