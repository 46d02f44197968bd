//! Checks whether the port, file or full disk that a service's error names would still stop it from starting.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::journal::Line;
use super::units::{Unit, Units};
use crate::facts::columns;
use crate::host::{Host, Result};
use crate::mounts::{self, MountTable};
use crate::words;

/// Whether the cause of an error is still there. Each variant holds a sentence that explains it.
pub enum Obstacle {
    /// A start would fail in the same way.
    Stands(String),
    MayBeGone(String),
}

/// Checks whether the cause of a logged error is still there. An error about a path counts only if it was the last
/// error that the service logged (`is_last`).
pub fn of(host: &Host, units: &Units, unit: &Unit, error: &Line, is_last: bool) -> Result<Option<Obstacle>> {
    let says = |pattern: &regex::Regex| pattern.is_match(error.text);
    let is_missing = says(pattern!("(?i)no such file|ENOENT"));
    if says(pattern!("(?i)already in use|EADDRINUSE")) {
        port_holder(host, units, error.text)
    } else if is_last && (is_missing || says(pattern!("(?i)permission denied|EACCES"))) {
        path_as_it_is_now(host, unit, error, is_missing)
    } else if says(pattern!("(?i)no space left|ENOSPC|read-only file")) {
        let has_room = || Obstacle::MayBeGone("No local disk is completely full or read-only now.".into());
        Ok(Some(unwritable_filesystem(host)?.map_or_else(has_room, Obstacle::Stands)))
    } else {
        Ok(None)
    }
}

struct Listener<'a> {
    port: &'a str,
    pid: &'a str,
    /// When the process started, in ticks since the boot.
    started: u64,
    cgroup: &'a str,
    name: &'a str,
}

fn port_holder(host: &Host, units: &Units, error: &str) -> Result<Option<Obstacle>> {
    let read = |line| {
        let [port, pid, started, cgroup, name] = columns(line)?;
        Some(Listener { port, pid, started: started.parse().ok()?, cgroup, name })
    };
    let mut listeners: Vec<_> = host.ask("listeners", &[])?.text.lines().filter_map(read).collect();
    let who = |listener: &Listener| format!("{} (process {})", words::name(listener.name), words::name(listener.pid));
    let named =
        pattern!(r#"(?i)(?:\d\.\d+|\]|::|\*|localhost|tcp ):(\d{1,5})\b|\bport:? (\d{1,5})\b|['"], (\d{1,5})\)"#);
    if let Some(port) = named.captures(error).and_then(|found| Some(found.iter().skip(1).flatten().next()?.as_str())) {
        return Ok(match listeners.iter().find(|listener| listener.port == port) {
            Some(holder) => Some(Obstacle::Stands(format!("Port {port} is held by {}.", who(holder)))),
            None if listeners.is_empty() => None,
            None => Some(Obstacle::MayBeGone(format!("Nothing is seen to hold port {port} now."))),
        });
    }

    // Some programs do not say which port. The likeliest holder is then the listener that started last, unless it is
    // one of the host's own services.
    listeners.sort_by_key(|listener| Reverse(listener.started));
    listeners.dedup_by_key(|listener| listener.port);
    let Some(newest) = listeners.first() else { return Ok(None) };
    let is_a_service = |unit: &str| units.called(unit).is_some_and(|unit| unit.get("UnitFileState") != "transient");
    let on_its_port = |listener: &Listener| format!("{} on port {}", who(listener), words::name(listener.port));
    Ok(Some(match newest.cgroup == "/" || newest.pid == "1" || newest.cgroup.split('/').any(is_a_service) {
        false => {
            Obstacle::Stands(format!("It does not say which port, but someone has started {}.", on_its_port(newest)))
        }
        true => {
            let all = words::and(listeners.iter().take(3).map(on_its_port));
            Obstacle::MayBeGone(format!("It does not say which port. The newest processes that listen are {all}."))
        }
    }))
}

/// The paths that an error is about. systemd's own errors name a setting of the unit instead.
fn paths_in<'a>(unit: &Unit<'a>, error: &'a str) -> Vec<&'a str> {
    let text = match () {
        () if error.contains("environment files") => {
            unit.get("EnvironmentFiles").strip_suffix(" (ignore_errors=no)").unwrap_or_default()
        }
        () if error.contains("CHDIR") || error.contains("working directory") => unit.get("WorkingDirectory"),
        () => error,
    };
    let found = pattern!(r#"(?:^|[\s'"(=])(/[^\s'":,;()]+)"#).captures_iter(text).filter_map(|found| found.get(1));
    found.map(|path| path.as_str().trim_end_matches(['.', '/'])).filter(|path| path.len() > 1).take(3).collect()
}

/// Checks the paths that an error names. The obstacle stands if the paths, their folders, the unit's files and
/// /etc/group are all unchanged since the error.
fn path_as_it_is_now(host: &Host, unit: &Unit, error: &Line, is_missing: bool) -> Result<Option<Obstacle>> {
    let paths = paths_in(unit, error.text);
    // Files under these folders are made anew at each start, so their present state proves nothing.
    let is_lasting =
        |path: &&str| !pattern!("^/(run|var/run|tmp|proc|sys|dev)/").is_match(path) && words::is_showable(path);
    let Some(last) = paths.last().filter(|_| paths.iter().all(is_lasting)) else { return Ok(None) };
    let unit_file = unit.get("FragmentPath");
    let settings =
        [unit_file, "/etc/group"].into_iter().chain(unit.list("DropInPaths")).filter(|path| path.starts_with('/'));
    let settings: Vec<_> = settings.collect();
    let asked: BTreeSet<_> =
        paths.iter().copied().flat_map(words::with_folders_above).chain(settings.clone()).collect();
    let answer = host.ask("ownership", &asked.into_iter().collect::<Vec<_>>())?;
    let found: Vec<_> =
        answer.text.lines().filter_map(columns::<4>).filter(|[time, ..]| time.parse::<f64>().is_ok()).collect();
    let entry = |path: &str| found.iter().find(|[.., own]| *own == path);
    let is_unchanged = |[time, ..]: &[&str; 4]| time.parse().is_ok_and(|time: f64| time < error.time);
    if found.is_empty()
        || answer.text.contains("Permission denied")
        || !settings.into_iter().filter_map(entry).all(is_unchanged)
    {
        return Ok(None);
    }
    let nearest = |path| words::with_folders_above(path).find_map(entry);
    if is_missing {
        // A file that the service makes for itself is missing too, until its folder is there.
        return Ok(match paths.iter().find(|path| entry(path).is_none()) {
            Some(path) if nearest(path).is_none_or(is_unchanged) => {
                Some(Obstacle::Stands(format!("{path} is still missing.")))
            }
            Some(_) => None,
            None => Some(Obstacle::MayBeGone(format!("{last} is there now."))),
        });
    }
    let user = Some(unit.get("User")).filter(|user| !user.is_empty()).unwrap_or("root");
    Ok(nearest(last).map(|[_, mode, owner, path]| {
        let sentence = format!("It runs as {user}, and {path} belongs to {owner}, with the mode {mode}.");
        if found.iter().all(is_unchanged) { Obstacle::Stands(sentence) } else { Obstacle::MayBeGone(sentence) }
    }))
}

fn unwritable_filesystem(host: &Host) -> Result<Option<String>> {
    let table = MountTable::of(host)?;
    let trouble = |(mount, usage): (&mounts::Mount, mounts::Measured)| {
        let is_full = |level: mounts::Level| level.used > 0 && level.percent() == 100;
        let point = words::name(&mount.point);
        match usage {
            _ if table.has_gone_read_only(mount) => Some(format!("{point} is still read-only.")),
            Ok(usage) if (is_full(usage.space) || is_full(usage.inodes)) && !table.is_read_only_by_design(mount) => {
                Some(format!("{point} is still full."))
            }
            _ => None,
        }
    };
    Ok(mounts::local_filesystems(host, &table)?.into_iter().find_map(trouble))
}
