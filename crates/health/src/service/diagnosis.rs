//! Why a service is down, and whether that still stands in the way of a start.

use std::cmp::Reverse;

use super::config_test::{self, ConfigTest};
use super::state::{self, Down};
use super::units::Unit;
use crate::facts::{Status, columns};
use crate::fix::Condition;
use crate::host::{Host, Result};
use crate::mounts::{self, MountTable};
use crate::{logs, words};

/// What a process logged earlier than this before a signal killed it has nothing to do with its end.
const LAST_WORDS_SECONDS: f64 = 60.0;

#[derive(Default)]
pub struct Diagnosis {
    /// Sentences, with the most telling one first.
    pub causes: Vec<String>,
    /// Whether a start is bound to fail as things stand.
    pub blocks_a_start: bool,
    /// What a precheck must find unchanged, besides the service's state.
    pub only_if: Vec<Condition>,
    /// systemd has given up on the unit, or may have, and will refuse to start it until it is reset.
    pub may_be_at_start_limit: bool,
}

impl Diagnosis {
    /// For a service with no journal, only its config can be looked at.
    pub fn of_config(host: &Host, service: &str, unit: Option<&Unit>) -> Result<Self> {
        Ok(match config_test::run(host, service, unit)? {
            ConfigTest::None => Self::default(),
            ConfigTest::NotAllowed => {
                Self { causes: vec!["Its config could not be tested.".into()], ..Self::default() }
            }
            ConfigTest::Passed(condition) => Self { only_if: vec![condition], ..Self::default() },
            ConfigTest::Failed(complaint) => Self { causes: vec![complaint], blocks_a_start: true, ..Self::default() },
        })
    }

    pub fn of_unit(host: &Host, unit: &Unit, down: Down) -> Result<Self> {
        let has_an_error = !matches!(down, Down::Stopped | Down::NeverStarted | Down::Masked);
        let log = has_an_error.then(|| host.ask("unit_log", &[unit.id()])).transpose();
        let mut diagnosis = Self::of_config(host, unit.name(), Some(unit))?;
        let log = log?;
        diagnosis.may_be_at_start_limit = unit.get("ActiveState") == "failed"
            && (unit.get("Result") == "start-limit-hit"
                || unit.number("NRestarts") > 0
                || log.is_none_or(|log| !log.passed() || log.text.contains("repeated too quickly")));
        let Some(log) = log.filter(|_| !diagnosis.blocks_a_start) else { return Ok(diagnosis) };

        let lines = last_run(&log.text, state::was_killed(unit));
        let errors = logs::error_lines(lines.iter().map(|line| line.text));
        let last_line = lines.last().map(|line| line.text).filter(|_| !state::was_killed(unit) && down != Down::Exited);
        let mut causes = vec![match (log.status, errors.is_empty(), last_line) {
            (Status::NotAllowed, ..) => {
                format!("Its journal could not be read; add {} to the group systemd-journal.", host.about()?.user)
            }
            (Status::Passed, false, _) => logs::says("Its journal", &errors),
            (Status::Passed, true, Some(last)) => logs::says("The last line of its journal", &[last]),
            (Status::Passed, true, None) => String::new(),
            _ => format!("Its journal could not be read, because {}.", log.trouble()),
        }];
        // An error that ended a long run may have been a passing one. One that stops a start will stop the next too.
        if matches!(down, Down::FailedToStart | Down::CrashLoop | Down::Restarting)
            && let Some(error) = errors.last().and_then(|error| lines.iter().rfind(|line| line.text.trim() == *error))
            && let Some((sentence, blocks)) = obstacle(host, unit, error)?
        {
            causes.push(sentence);
            diagnosis.blocks_a_start = blocks;
        }
        causes.push(state::ending_in_words(unit));
        diagnosis.causes.splice(0..0, causes);
        Ok(diagnosis)
    }
}

struct Line<'a> {
    /// In seconds since 1970.
    time: f64,
    is_from_systemd: bool,
    text: &'a str,
}

/// The lines that the unit's last run printed, and systemd's own if they give an error of the system.
fn last_run(log: &str, was_killed: bool) -> Vec<Line<'_>> {
    let mut lines: Vec<Line> = Vec::new();
    for raw in log.lines() {
        match (pattern!(r"^(\d+\.\d+) \S+ (\S+?): (.*)$").captures(raw), lines.last()) {
            (Some(found), _) => {
                let text = found.get(3).map_or("", |text| text.as_str());
                lines.push(Line {
                    time: found[1].parse().unwrap_or(0.0),
                    is_from_systemd: &found[2] == "systemd[1]",
                    text,
                });
            }
            (None, Some(last)) if raw.starts_with(' ') => lines.push(Line { text: raw.trim_start(), ..*last }),
            (None, _) => {}
        }
    }
    let last_of = |lines: &[Line], words: &regex::Regex| {
        lines.iter().rposition(|line| line.is_from_systemd && words.is_match(line.text))
    };
    let end = last_of(&lines, pattern!("exited, code=")).or_else(|| last_of(&lines, pattern!("Failed with result")));
    let before_the_end = &lines[..end.map_or(lines.len(), |end| end + 1)];
    // A process's first lines can reach the journal just before systemd's "Started".
    let mut since = last_of(before_the_end, pattern!("^Start(ing|ed) ")).map_or(0.0, |start| lines[start].time - 0.2);
    if was_killed {
        since = since.max(before_the_end.last().map_or(0.0, |end| end.time - LAST_WORDS_SECONDS));
    }
    let is_a_cause = pattern!("No such file|Permission denied|Address already in use|No space left|Read-only file");
    lines.retain(|line| line.time >= since && (!line.is_from_systemd || is_a_cause.is_match(line.text)));
    lines
}

/// What has become of the thing that an error names, and whether it would stop a start now.
fn obstacle(host: &Host, unit: &Unit, error: &Line) -> Result<Option<(String, bool)>> {
    let says = |pattern: &regex::Regex| pattern.is_match(error.text);
    if says(pattern!("(?i)already in use|EADDRINUSE")) {
        return port_holder(host, error.text);
    }
    let is_missing = says(pattern!("(?i)no such file|ENOENT"));
    if is_missing || says(pattern!("(?i)permission denied|EACCES")) {
        return Ok(unchanged_path(host, unit, error, is_missing)?.map(|sentence| (sentence, true)));
    }
    if says(pattern!("(?i)no space left|ENOSPC|read-only file")) {
        return Ok(unwritable_filesystem(host)?.map(|sentence| (sentence, true)));
    }
    Ok(None)
}

fn port_holder(host: &Host, error: &str) -> Result<Option<(String, bool)>> {
    let mut listeners: Vec<_> = host.ask("listeners", &[])?.text.lines().filter_map(columns::<4>).collect();
    let named =
        pattern!(r#"(?i)(?:\d\.\d+|\]|::|\*|localhost|tcp ):(\d{1,5})\b|\bport:? (\d{1,5})\b|['"], (\d{1,5})\)"#);
    if let Some(port) = named.captures(error).and_then(|found| found.iter().skip(1).flatten().next()) {
        let holder = listeners.iter().find(|[own, ..]| *own == port.as_str());
        return Ok(holder.map(|[port, pid, _, name]| {
            (format!("Port {port} is held by {} (process {pid}).", words::name(name)), true)
        }));
    }
    // Some programs do not say which port. The likeliest holder is the one that started last.
    listeners.sort_by_key(|[_, _, started, _]| Reverse(started.parse::<u64>().unwrap_or(0)));
    listeners.dedup_by_key(|[port, ..]| *port);
    let newest = listeners
        .iter()
        .take(3)
        .map(|[port, pid, _, name]| format!("{} (process {pid}) on port {port}", words::name(name)));
    let sentence =
        format!("It does not say which port. The processes that began to listen last are {}.", words::and(newest));
    Ok((!listeners.is_empty()).then_some((sentence, false)))
}

/// If the error names a path, and nothing that decides about it has changed since, says how it stands.
fn unchanged_path(host: &Host, unit: &Unit, error: &Line, is_missing: bool) -> Result<Option<String>> {
    // What is under these is made anew at each start.
    let is_lasting =
        |path: &&str| !pattern!("^/(run|var/run|tmp|proc|sys|dev)/").is_match(path) && words::is_showable(path);
    let paths =
        pattern!(r#"(?:^|[\s'"(=])(/[^\s'":,;()]+)"#).captures_iter(error.text).filter_map(|found| found.get(1));
    let paths: Vec<_> =
        paths.map(|path| path.as_str().trim_end_matches(['.', '/'])).filter(|path| path.len() > 1).take(3).collect();
    if paths.is_empty() || !paths.iter().all(is_lasting) {
        return Ok(None);
    }
    let settings = [unit.get("FragmentPath"), "/etc/group"].into_iter().filter(|path| path.starts_with('/'));
    let mut asked: Vec<_> = paths.iter().copied().flat_map(words::with_folders_above).chain(settings).collect();
    asked.sort_unstable();
    asked.dedup();
    let answer = host.ask("ownership", &asked)?;
    let found: Vec<[&str; 4]> =
        answer.text.lines().filter_map(columns::<4>).filter(|[time, ..]| time.parse::<f64>().is_ok()).collect();
    let entry = |path: &str| found.iter().find(|[.., own]| *own == path);
    let is_unchanged = |[time, ..]: &[&str; 4]| time.parse().is_ok_and(|time: f64| time < error.time);
    if answer.text.contains("Permission denied")
        || entry(unit.get("FragmentPath")).is_some_and(|file| !is_unchanged(file))
    {
        return Ok(None);
    }
    if is_missing {
        let is_still_missing = |path: &&str| {
            entry(path).is_none() && words::with_folders_above(*path).find_map(entry).is_none_or(is_unchanged)
        };
        return Ok(paths.into_iter().find(is_still_missing).map(|path| format!("{path} is still missing.")));
    }
    let user = Some(unit.get("User")).filter(|user| !user.is_empty()).unwrap_or("root");
    let nearest = paths
        .last()
        .and_then(|path| words::with_folders_above(*path).find_map(entry))
        .filter(|_| found.iter().all(is_unchanged));
    Ok(nearest.map(|[_, mode, owner, path]| {
        format!("It runs as {user}, and {path} still belongs to {owner}, with the mode {mode}.")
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
