//! Which files are logs, and the actions that compress or empty them.

use super::actor::{self, Actor, Change};
use super::data::{self, Sample};
use super::files::File;
use super::selection::Selection;
use super::{Action, Cleanup};
use crate::fix::Condition;
use crate::host::{Result, all};
use crate::rights::{self, Allowed, User};
use crate::survey::Measure;
use crate::words::{self, is_within, shell_word};

/// One action compresses at most this many logs, so that it can be reviewed on a phone.
const MOST_COMPRESSED: usize = 6;
/// Truncating is the last resort, so one action may cover more logs rather than free too little.
const MOST_TRUNCATED: usize = 30;
/// gzip gets through this many bytes within the ten minutes that a command may take.
const MOST_GZIP_BYTES: u64 = 5 << 30;
const DAY_SECONDS: i64 = 86_400;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Live,
    Rotated,
    Compressed,
}

/// What a path says of a log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogName {
    pub stage: Stage,
    /// The name without what rotation adds. It is the same for all of one log's files.
    pub stem: String,
    /// Its name has a date where a live log's may have one too, as in `app-2026-01-03.log`.
    is_dated: bool,
    is_in_log_folder: bool,
}

pub struct Log<'a> {
    pub file: File<'a>,
    pub name: LogName,
}

/// The part of the path that is a folder of logs, if any is.
fn log_folder(path: &str) -> Option<&str> {
    let found = pattern!(r"^.*?/(logs?|pg_log)/|^/var/lib/docker/containers/").find(path)?;
    Some(found.as_str())
}

impl LogName {
    /// `None` if the path is not plainly that of a log.
    fn of(path: &str, log_dirs: &[&str]) -> Option<Self> {
        // If the config lists a folder as a log folder, its name and the names above it cannot mark it as data.
        let configured = log_dirs.iter().find(|folder| is_within(path, folder));
        let is_data = match configured {
            Some(folder) => data::has_a_path_of_data(&path[folder.trim_end_matches('/').len()..], Some("")),
            None => data::has_a_path_of_data(path, log_folder(path)),
        };
        let is_in_log_folder = configured.is_some() || log_folder(path).is_some();
        let name = words::file_name(path).to_lowercase();
        let suffixes = pattern!(r"([._-](\d{1,5}|20\d\d-?[01]\d-?[0-3]\d[\d_t-]*|old)|\.(gz|xz|bz2|zst|lz4))+$");
        let plain = suffixes.replace(&name, "");
        let stem = pattern!(r"(^|[._-])20\d\d-?[01]\d-?[0-3]\d[\d_t.-]*\.").replace(&plain, ".").into_owned();
        let stage = match () {
            () if pattern!(r"\.(gz|xz|bz2|zst|lz4)([._-]\d+)*$").is_match(&name) => Stage::Compressed,
            () if plain != name => Stage::Rotated,
            () => Stage::Live,
        };
        let is_for_logs_alone = configured.is_some() || is_within(path, "/var/log");
        let is_a_log = match is_in_log_folder {
            true if is_for_logs_alone && pattern!(r"\.(txt|json|jsonl|ndjson)$").is_match(&stem) => true,
            true => pattern!(
                r"[._-]log(\.txt)?$|\.(out|err)$|^(syslog|messages|secure|maillog|mainlog|cron|debug|mail\.(info|warn))$"
            )
            .is_match(&stem),
            // Anywhere else, a program may keep its data in a file that ends in .log.
            false => stem.strip_suffix(".log").map_or(matches!(&*stem, "nohup.out" | "catalina.out"), |base| {
                pattern!(r"(^|[^a-z])(access|app|application|console|debug|errors?|out|output|server|stderr|stdout|trace)([^a-z]|$)")
                    .is_match(base)
                    || words::folder_of(path).split('/').any(|folder| folder.eq_ignore_ascii_case(base))
            }),
        };
        let is_dated = stem != plain || pattern!(r"/20\d\d[/-]?[01]\d[/-]?[0-3]\d/").is_match(path);
        (is_a_log && !is_data).then_some(Self { stage, is_dated, stem, is_in_log_folder })
    }
}

/// The logs among the files that were found, largest first.
pub fn among<'a>(cleanup: &Cleanup<'a>) -> Result<Vec<Log<'a>>> {
    let now = cleanup.host.about()?.time;
    let mut logs = Vec::new();
    for file in cleanup.listing.files.iter().filter(|file| !file.is_folder) {
        let shown = || words::name(file.path);
        let is_large = file.kb >= cleanup.goal.needed() / 2 && file.kb >= 1024;
        let obstacle = match LogName::of(file.path, &cleanup.log_dirs) {
            None if file.name().contains(".journal") => continue,
            None if !file.name().contains(".log") && log_folder(file.path).is_none() => continue,
            None if data::has_a_path_of_data(file.path, log_folder(file.path)) => {
                "its name or its place is that of a database's file, an audit trail or a backup"
            }
            None if log_folder(file.path).is_some() => "it is not named like a plain log",
            None => "it may be data; if it is a plain log, add its folder to `log_dirs`",
            Some(_) if !words::is_showable(file.path) => "its name cannot be shown safely in a command",
            Some(_) if file.links != 1 => "it has other hard links",
            Some(mut name) => {
                let is_in_use = cleanup.open.may_be_in_use(file);
                name.stage = match name.stage {
                    Stage::Compressed if is_in_use => continue,
                    Stage::Rotated if is_in_use => Stage::Live,
                    Stage::Live if name.is_dated && !is_in_use && now.saturating_sub(file.modified) > DAY_SECONDS => {
                        Stage::Rotated
                    }
                    stage => stage,
                };
                logs.push(Log { file: *file, name });
                continue;
            }
        };
        if is_large {
            cleanup.note(format!("{} is left alone, as {obstacle}.", shown()));
        }
    }
    Ok(logs)
}

impl Log<'_> {
    /// Inspects the file and its neighbours, and returns an obstacle if they show that it is not a log after all.
    /// Otherwise it returns the file's sample. A compressed or empty log has none, and is judged by its name and place.
    pub fn confirm(&self, cleanup: &Cleanup) -> Result<Allowed<Option<Sample>>> {
        let host = cleanup.host;
        let path = self.file.path;
        let is_empty = self.name.stage == Stage::Compressed || self.file.bytes == 0;
        let sample = (!is_empty).then(|| Sample::of(host, path)).transpose();
        let neighbours = data::is_no_database(host, self.file.folder(), self.name.is_in_log_folder)?;
        let sample = sample?.transpose();
        Ok(neighbours.and(sample).and_then(|sample| match sample {
            Some(sample) if sample.is_data() || !sample.is_text(self.name.is_in_log_folder) => {
                Err(format!("{path} is named like a log, but holds other data, so it is left alone."))
            }
            sample => Ok(sample),
        }))
    }

    /// A live log grows, so it is pinned by its inode, and by being at least half as large as it was.
    fn is_the_same_live_log(&self, cleanup: &Cleanup, reader: &User) -> Result<Allowed<Condition>> {
        let size = format!("+{}k", self.file.bytes / 2048);
        let find = Selection::new(&[self.file.path], &["-inum", self.file.inode(), "-size", &size])
            .command(cleanup.host, reader)?;
        Ok(find.map(|find| {
            Condition::new(format!("{} has not been rotated", self.file.short_name()), find + " | grep -q .")
        }))
    }
}

/// One log's share of an action.
struct Part<'a> {
    file: File<'a>,
    frees: u64,
    commands: Vec<String>,
    only_if: Condition,
}

/// Takes the largest logs of a stage until they free `amount`. `part` returns `Ok(None)` for a log that is not worth
/// including.
fn largest<'a>(
    cleanup: &Cleanup<'a>,
    (stage, most): (Stage, usize),
    amount: u64,
    mut part: impl FnMut(&Log<'a>, Sample) -> Result<Allowed<Option<Part<'a>>>>,
) -> Result<Vec<Part<'a>>> {
    let is_candidate = |log: &&Log| log.name.stage == stage && log.file.kb >= (amount / 100).max(1);
    let logs: Vec<_> = cleanup.logs.iter().filter(is_candidate).take(most + 6).collect();
    let mut parts: Vec<Part> = Vec::new();
    if cleanup.goal.measure == Measure::Inodes {
        return Ok(parts);
    }
    for (log, sample) in logs.iter().zip(all(logs.iter().map(|log| log.confirm(cleanup)))?) {
        if parts.len() == most || parts.iter().map(|part| part.frees).sum::<u64>() >= amount {
            break;
        }
        if let Some(sample) = cleanup.allowed_or_note(sample).flatten() {
            parts.extend(cleanup.allowed_or_note(part(log, sample)?).flatten());
        }
    }
    Ok(parts)
}

/// Combines the parts into one action. `loses` is called with the logs' names, and says what the action destroys.
fn action(
    cleanup: &Cleanup,
    rule: &'static str,
    verb: &str,
    parts: Vec<Part>,
    loses: fn(&str) -> Option<String>,
) -> Result<Option<Action>> {
    let Some(first) = parts.first() else { return Ok(None) };
    let name = first.file.short_name();
    let names = if parts.len() == 1 { name } else { format!("{name} and {} more", parts.len() - 1) };
    let words =
        |own: &Condition| if parts.len() == 1 { own.words.clone() } else { "the logs have not been rotated".into() };
    let holder = cleanup.open.holder(cleanup.host, first.file.id)?;
    Ok(Some(Action {
        rule,
        title: format!("{verb} {names}"),
        evidence: holder
            .map(|process| format!("{} writes to that log, and goes on running.", words::name(process)))
            .unwrap_or_default(),
        frees: parts.iter().map(|part| part.frees).sum(),
        loses: loses(&names),
        only_if: parts.iter().map(|part| Condition { words: words(&part.only_if), ..part.only_if.clone() }).collect(),
        commands: parts.into_iter().flat_map(|part| part.commands).collect(),
    }))
}

/// Keeps track of the room and the time that compressing takes.
struct Compression {
    room: u64,
    bytes: u64,
}

impl Compression {
    /// The kB that compressing this log frees, if it packs well and there is twice the room that its copy needs.
    fn frees(&mut self, file: &File, sample: &Sample) -> Option<u64> {
        let packed = sample.packed_kb(file.bytes)?;
        let fits = packed <= file.kb / 4 * 3
            && packed <= self.room / 2
            && self.bytes.saturating_add(file.bytes) <= MOST_GZIP_BYTES;
        fits.then(|| {
            (self.room, self.bytes) = (self.room - packed, self.bytes + file.bytes);
            file.kb - packed
        })
    }
}

/// The `gzip` command. If the log has a compressed copy already, the new one gets the time in its name.
fn gzip(cleanup: &Cleanup, actor: &Actor, file: &File, options: &[&str]) -> Result<Allowed<String>> {
    let now = chrono::DateTime::from_timestamp(cleanup.host.about()?.time, 0).unwrap_or_default();
    let taken = format!("{}.gz", file.path);
    let suffix = now.format("-%Y%m%d-%H%M%S.gz").to_string();
    let naming: &[&str] = match cleanup.listing.files.iter().any(|other| other.path == taken) {
        false => &[],
        true if cleanup.host.about()?.has_gnu_tools => &["-S", &suffix],
        true => return Ok(Err(format!("{taken} is there already, and busybox's gzip cannot choose another name."))),
    };
    actor.command(cleanup.host, &[&["gzip"], options, naming, &[file.path]].concat())
}

pub fn compress_rotated(cleanup: &Cleanup, amount: u64) -> Result<Option<Action>> {
    let host = cleanup.host;
    let mut compression = Compression { room: cleanup.goal.room, bytes: 0 };
    let parts = largest(cleanup, (Stage::Rotated, MOST_COMPRESSED), amount, |&Log { file, .. }, sample| {
        let Some(frees) = compression.frees(&file, &sample) else { return Ok(Ok(None)) };
        let actor = allowed!(actor::choose(host, file.path, file.uid, Change::Replace));
        let commands = vec![allowed!(gzip(cleanup, &actor, &file, &[]))];
        let words = "the logs have not been rotated or changed";
        let pinned = allowed!(Selection::new(&[file.path], &[]).pin_exactly(host, &actor.reader, words, &[file]));
        Ok(Ok(Some(Part { file, frees, commands, only_if: pinned.condition })))
    })?;
    action(cleanup, "compress-log", "Compress", parts, |_| None)
}

pub fn compress_live(cleanup: &Cleanup, amount: u64) -> Result<Option<Action>> {
    let host = cleanup.host;
    let mut compression = Compression { room: cleanup.goal.room, bytes: 0 };
    let parts = largest(cleanup, (Stage::Live, MOST_COMPRESSED), amount, |log, sample| {
        let file = log.file;
        let Some(frees) = compression.frees(&file, &sample) else { return Ok(Ok(None)) };
        let copier = allowed!(actor::choose(host, file.path, file.uid, Change::Replace));
        let emptier = allowed!(actor::choose(host, file.path, file.uid, Change::Empty));
        let commands =
            vec![allowed!(gzip(cleanup, &copier, &file, &["-k"])), allowed!(emptier.emptying(host, file.path))];
        Ok(Ok(Some(Part {
            file,
            frees,
            commands,
            only_if: allowed!(log.is_the_same_live_log(cleanup, &emptier.reader)),
        })))
    })?;
    action(cleanup, "compress-log", "Compress", parts, |names| {
        Some(format!("the lines written to {names} between the copy and the truncate (the rest is kept in a .gz file)"))
    })
}

pub fn empty_live(cleanup: &Cleanup, amount: u64) -> Result<Option<Action>> {
    let parts = largest(cleanup, (Stage::Live, MOST_TRUNCATED), amount, |log, _| {
        let host = cleanup.host;
        let file = log.file;
        let actor = allowed!(actor::choose(host, file.path, file.uid, Change::Empty));
        let commands = vec![allowed!(actor.emptying(host, file.path))];
        Ok(Ok(Some(Part {
            file,
            frees: file.kb,
            commands,
            only_if: allowed!(log.is_the_same_live_log(cleanup, &actor.reader)),
        })))
    })?;
    action(cleanup, "disk-log", "Truncate", parts, |names| Some(format!("everything in {names}")))
}

/// A log that was deleted while it was open keeps its space, and can be reached only through /proc.
pub fn empty_deleted(cleanup: &Cleanup, amount: u64) -> Result<Option<Action>> {
    if cleanup.goal.measure == Measure::Inodes {
        return Ok(None);
    }
    let folders: Vec<_> = cleanup.goal.folders.iter().map(String::as_str).collect();
    for deleted in cleanup.open.deleted(cleanup.host, &folders, amount / 10)? {
        if let Some(action) = cleanup.allowed_or_note(emptying_of_deleted(cleanup, &deleted)?) {
            return Ok(Some(action));
        }
    }
    Ok(None)
}

fn emptying_of_deleted(cleanup: &Cleanup, deleted: &super::DeletedFile) -> Result<Allowed<Action>> {
    let host = cleanup.host;
    let descriptor = &deleted.descriptor;
    let path = deleted.file.path;
    let process = words::name(descriptor.process);
    let name = words::file_name(deleted.former_path);
    let not_a_log =
        || Ok(Err(format!("What {process} holds open is not plainly a log. Restarting {process} would free it.")));
    let log = LogName::of(deleted.former_path, &cleanup.log_dirs).filter(|_| words::is_showable(descriptor.link));
    let Some(log) = log.filter(|log| log.stage != Stage::Compressed) else { return not_a_log() };
    let sample = allowed!(Sample::of(host, path));
    // The process decides where its descriptor points, so the command runs as its user.
    let Some((user, _)) = rights::account(host, descriptor.uid)? else { return not_a_log() };
    if sample.is_data() || !sample.is_text(log.is_in_log_folder) {
        return not_a_log();
    }
    let reader = if descriptor.is_readable { User::Own } else { User::Root };
    let readlink = allowed!(rights::command(host, &reader, &["readlink", path]));
    let is_the_same = format!("test \"$({readlink})\" = {}", shell_word(descriptor.link));
    Ok(Ok(Action {
        rule: "deleted-log",
        title: format!("Truncate the deleted {name}"),
        evidence: format!("The deleted {name} will grow again until {process} reopens it or is restarted."),
        frees: deleted.file.kb,
        loses: Some(format!("everything in the deleted {name}")),
        only_if: vec![Condition::new(format!("{process} still has the deleted {name} open"), is_the_same)],
        commands: vec![allowed!(rights::command(host, &user, &["truncate", "-c", "-s", "0", path]))],
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stage(path: &str) -> Option<Stage> {
        LogName::of(path, &["/srv/backup-tool/output"]).map(|name| name.stage)
    }

    #[test]
    fn logs_are_known_by_their_names_and_places() {
        for (path, expected) in [
            ("/var/log/nginx/access.log", Stage::Live),
            ("/var/log/syslog", Stage::Live),
            ("/var/log/mail.log", Stage::Live),
            ("/var/log/backup/nightly.log", Stage::Live),
            ("/var/log/httpd/error_log-20260103", Stage::Rotated),
            ("/var/log/app.log.1", Stage::Rotated),
            ("/var/log/app.log.1.gz.1.gz", Stage::Compressed),
            ("/opt/app/logs/app.2026-01-03.0.log.gz", Stage::Compressed),
            ("/var/lib/docker/containers/3f/3f-json.log", Stage::Live),
            ("/var/log/pods/default_shop_1a2b/shop/0.log", Stage::Live),
            ("/var/log/shop/shop.json", Stage::Live),
            ("/srv/log/20260103.log.gz", Stage::Compressed),
            ("/home/ana/nohup.out", Stage::Live),
            ("/srv/shop/debug.log", Stage::Live),
            ("/srv/shop/shop.log", Stage::Live),
            ("/srv/backup-tool/output/run.out", Stage::Live),
        ] {
            assert_eq!(stage(path), Some(expected), "{path}");
        }
        let stem = |path| LogName::of(path, &[]).map(|name| name.stem);
        assert_eq!(stem("/srv/log/2026-01-03.log"), stem("/srv/log/2026-01-04.log"));
        assert_eq!(stem("/var/log/app-2026-01-03.log.gz"), stem("/var/log/app.log.7"));
    }

    #[test]
    fn data_is_no_log_whatever_it_is_called() {
        for path in [
            "/var/log/wtmp.1",
            "/var/log/lastlog",
            "/var/log/data.csv",
            "/var/log/audit/audit.log.1",
            "/var/log/kubernetes/kube-audit.log",
            "/var/log/journal/x/system.journal",
            "/var/log/mysql/mysql-bin.000001",
            "/var/log/mysql/mysql-bin.log",
            "/var/log/mysql/tc.log",
            "/var/log/kafka/orders-0/00000000000000000000.log",
            "/srv/db/redo01.log",
            "/srv/db/CommitLog-7-1.log",
            "/srv/db/orders.log",
            "/srv/results/simulation.out",
            "/srv/uploads/error.log",
            "/srv/backups/web1/var/log/syslog.2.gz",
            "/srv/nightly-backup/app.log.1.gz",
            "/var/cache/rsnapshot/daily.0/web2/var/log/syslog.2.gz",
            "/srv/web2/var/log/syslog.2.gz",
            "/srv/userUploads/app.log",
            "/srv/shop/logs/orders.json",
            "/var/mail/app.log",
            "/srv/backup-tool/output/wal/a.log",
        ] {
            assert_eq!(stage(path), None, "{path}");
        }
    }
}
