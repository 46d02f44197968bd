//! Deleting old temporary files. There can be millions, so they are counted on the host and never listed.
//!
//! Each entry of the temporary folder, with all that is under it, is judged as a whole: if a process uses any of it, or
//! any of it looks like data, none of it is touched.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::data::{self, DATA_NAMES, DATABASE_FILES};
use super::selection::{Selection, literal};
use super::{Action, Cleanup};
use crate::facts::{self, columns};
use crate::fix::Condition;
use crate::host::{Result, all};
use crate::rights::{self, Allowed, User};
use crate::survey::Measure;
use crate::words::{self, shell_word};

/// The age at which systemd itself clears /tmp.
const DAYS: i64 = 10;
/// A plan names, or explicitly leaves out, at most this many entries, so that it can be reviewed on a phone.
const MOST_ENTRIES: usize = 6;
/// Entries whose names begin like this are never touched. Hidden folders hold sockets such as X11's. The other two hold
/// the private /tmp of services, which see those files under other paths.
const NEVER_TOUCHED: [&str; 3] = [".", "systemd-private-", "snap-private-tmp"];
const OPEN_IN_ANY_PROCESS: &str = "ls -l /proc/[0-9]*/fd /proc/[0-9]*/cwd /proc/[0-9]*/map_files 2>/dev/null";

/// The old files under one entry of the folder.
struct Entry<'a> {
    name: &'a str,
    amount: u64,
    largest_id: &'a str,
    largest_uid: u32,
    largest_path: &'a str,
}

impl<'a> Entry<'a> {
    fn read(line: &'a str, measure: Measure) -> Option<Self> {
        let [kb, count, rest] = columns(line)?;
        let (name, largest) = rest.split_once('/')?;
        let [largest_id, uid, largest_path] = columns(largest)?;
        let amount = facts::amount(if measure == Measure::Inodes { count } else { kb })?;
        Some(Self { name, amount, largest_id, largest_uid: uid.parse().ok()?, largest_path })
    }
}

/// A temporary folder, and the time before which its files count as old.
struct Folder<'a> {
    cleanup: &'a Cleanup<'a>,
    path: &'a str,
    cutoff: i64,
}

pub fn old_files(cleanup: &Cleanup, path: &str, amount: u64) -> Result<Option<Action>> {
    if !cleanup.goal.usual_places.contains(&path) {
        return Ok(None);
    }
    let host = cleanup.host;
    let measure = cleanup.goal.measure;
    let folder = Folder { cleanup, path, cutoff: cleanup.days_ago(DAYS)? };
    // Without root, it cannot be known whether another user's process has a file open.
    let Ok(find) = folder.all_but(&BTreeSet::new())?.command(host, &User::Root)? else { return Ok(None) };
    let summary = host.ask("old_entries", &[path, &find])?;
    let in_all: u64 = summary.number(if measure == Measure::Inodes { "count" } else { "kb" }).unwrap_or(0);
    if in_all < (amount / 50).max(1) {
        return Ok(None);
    }
    let mut entries: Vec<_> = summary.after("entry ").filter_map(|line| Entry::read(line, measure)).collect();
    entries.sort_by_key(|entry| Reverse(entry.amount));
    entries.truncate(4 * MOST_ENTRIES);
    let Some(protected) = cleanup.allowed_or_note(folder.protected(&entries)?) else { return Ok(None) };

    let (kept, free): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| protected.contains(entry.name));
    let total = |entries: &[&Entry]| entries.iter().map(|entry| entry.amount).sum::<u64>();
    let mut named: Vec<&Entry> = Vec::new();
    for entry in free.into_iter().filter(|entry| words::is_showable(entry.name)).take(MOST_ENTRIES) {
        if total(&named) < amount {
            named.push(entry);
        }
    }
    // Named entries are easier to review, so the whole folder is cleared only where they are not enough.
    let can_clear_it_all = protected.len() <= MOST_ENTRIES && protected.iter().all(|name| words::is_showable(name));
    let action = match total(&named) >= amount.min(in_all.saturating_sub(total(&kept))) {
        false if can_clear_it_all && host.about()?.has_gnu_tools => folder.clear_all_but(&protected)?,
        _ if !named.is_empty() => folder.clear(&named)?,
        false => {
            Err(format!("The old files in {path} are too many to name, and cannot safely be cleared all at once."))
        }
        true => return Ok(None),
    };
    Ok(cleanup.allowed_or_note(action))
}

impl Folder<'_> {
    fn selection(&self, paths: &[&str], excluded: &[String]) -> Result<Selection> {
        Selection::unused(self.cleanup.host, paths, excluded, self.cleanup.goal.measure == Measure::Inodes, self.cutoff)
    }

    fn all_but(&self, protected: &BTreeSet<String>) -> Result<Selection> {
        let starts = NEVER_TOUCHED.into_iter().chain(protected.iter().map(String::as_str));
        self.selection(
            &[self.path],
            &starts.map(|start| format!("{}/{}*", self.path, literal(start))).collect::<Vec<_>>(),
        )
    }

    /// Returns the names of the entries that are in use or look like data. For those among `largest`, it also records
    /// the reason for people to read.
    fn protected(&self, largest: &[Entry]) -> Result<Allowed<BTreeSet<String>>> {
        let (Cleanup { host, open, .. }, path) = (self.cleanup, self.path);
        let in_use = host.ask("in_use", &[path]);
        let looks = all(largest.iter().map(|entry| {
            let holder = open.holder(host, entry.largest_id);
            Ok((data::begins_like_data(host, entry.largest_path)?, holder?))
        }));
        let signs = allowed!(data::named_like(host, 100, &format!("{DATABASE_FILES} {DATA_NAMES}"), &[path]));
        let in_use = in_use?;
        let looks = looks?;
        if !in_use.passed() {
            return Ok(Err(format!(
                "The old files in {path} are left alone, as it could not be seen which are in use."
            )));
        }
        let entry_of = |file: &str| {
            let name = file.strip_prefix(path)?.strip_prefix('/')?.trim_end_matches(" (deleted)").split('/').next()?;
            NEVER_TOUCHED.iter().all(|start| !name.starts_with(start)).then(|| name.to_owned())
        };
        let used: BTreeSet<_> = in_use.text.split('\n').filter_map(entry_of).collect();
        let mut protected: BTreeSet<_> = signs.into_iter().filter_map(entry_of).chain(used.clone()).collect();
        for (entry, (is_data, holder)) in largest.iter().zip(looks) {
            let reason = match holder {
                Some(process) => format!("{} is using it", words::name(process)),
                None if used.contains(entry.name) || open.holds(entry.largest_id) => "a process is using it".into(),
                None if is_data || protected.contains(entry.name) => "it looks like somebody's data".into(),
                None => continue,
            };
            protected.insert(entry.name.to_owned());
            self.cleanup.note(format!("{path}/{} is old, but is left alone, as {reason}.", words::name(entry.name)));
        }
        Ok(Ok(protected))
    }

    fn clear(&self, entries: &[&Entry]) -> Result<Allowed<Action>> {
        let paths: Vec<_> = entries.iter().map(|entry| format!("{}/{}", self.path, entry.name)).collect();
        let host = self.cleanup.host;
        let places = words::and(&paths);
        let selection = self.selection(&paths.iter().map(String::as_str).collect::<Vec<_>>(), &[])?;
        let (selection, user) = match (host.about()?.has_gnu_tools, entries[0].largest_uid) {
            (true, _) => (selection, User::Root),
            // With busybox, one owner deletes only their own files.
            (false, uid) => match rights::account(host, uid)? {
                Some((user, _)) => (selection.owned_by(uid), user),
                None => return Ok(Err(format!("{places} is left alone, as its owner has no account."))),
            },
        };
        let mut action = allowed!(self.action(&selection, &user, &places, &format!("grep -qF{}", links_to(paths))));
        // A sparse file takes less room than its size says.
        action.frees = action.frees.min(entries.iter().map(|entry| entry.amount).sum());
        Ok(Ok(action))
    }

    fn clear_all_but(&self, protected: &BTreeSet<String>) -> Result<Allowed<Action>> {
        let starts = NEVER_TOUCHED.into_iter().chain(protected.iter().map(String::as_str));
        let inside = links_to([format!("{}/", self.path)]);
        let others = links_to(starts.map(|start| format!("{}/{start}", self.path)));
        self.action(&self.all_but(protected)?, &User::Root, self.path, &format!("grep -F{inside} | grep -qvF{others}"))
    }

    /// `finds_a_use` is a shell filter that reads the list of all open files, and passes if one of them may be among
    /// those to delete.
    fn action(&self, selection: &Selection, user: &User, places: &str, finds_a_use: &str) -> Result<Allowed<Action>> {
        let host = self.cleanup.host;
        let pinned = allowed!(selection.pin(host, &User::Root, "the old files are the same as when this was planned"));
        let as_root = allowed!(rights::prefix(host, &User::Root, &["ls", "-l", "/proc/1/fd"]));
        let is_unused =
            Condition::new("no process is using them", format!("! {as_root}{OPEN_IN_ANY_PROCESS} | {finds_a_use}"));
        let moved = pinned.last_change.filter(|time| *time > self.cutoff).map(|time| {
            format!(
                "But some were moved, copied or given other dates on {}, so make sure that nobody needs them.",
                host.day(time)
            )
        });
        let unused = format!("By their dates, nothing has used these files for {DAYS} days.");
        let count = words::count(pinned.count, "file");
        let day = host.day(self.cutoff.saturating_add(86_400));
        Ok(Ok(Action {
            rule: "temporary-files",
            title: format!("Delete old temporary files in {}", self.path),
            evidence: words::sentences([unused, moved.unwrap_or_default()]),
            frees: if self.cleanup.goal.measure == Measure::Inodes { pinned.count } else { pinned.kb },
            loses: Some(format!("{count} at {places}, last used before {day}")),
            only_if: vec![pinned.condition, is_unused],
            commands: vec![allowed!(selection.deletion(host, user))],
        }))
    }
}

/// Options for `grep -F` that match the lines of `ls -l` whose links lead to paths that begin with these.
fn links_to(paths: impl IntoIterator<Item = String>) -> String {
    paths.into_iter().flat_map(|path| [" -e ".into(), shell_word(&format!("> {path}"))]).collect()
}
