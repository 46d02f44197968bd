//! Deleting old temporary files and old sessions. There can be millions, so they are counted on the host and never listed.

use std::cmp::Reverse;

use super::actor::{self, Change};
use super::data::{self, DATA_NAMES, DATABASE_FILES};
use super::selection::Selection;
use super::{Action, Cleanup};
use crate::facts::{self, columns};
use crate::fix::Condition;
use crate::host::{Result, all};
use crate::rights::{self, Allowed, User};
use crate::survey::Measure;
use crate::words::{self, shell_word};

/// The age at which systemd itself clears /tmp.
const TEMPORARY_DAYS: i64 = 10;
const SESSION_DAYS: i64 = 7;
const DAY_SECONDS: i64 = 86_400;
/// As many as can be reviewed on a phone.
const MOST_ENTRIES: usize = 6;
/// Folders in which running services have their own /tmp, under other paths than they see.
const PRIVATE: [&str; 2] = ["systemd-private-", "snap-private-tmp"];
const OPEN_IN_ANY_PROCESS: &str = "ls -l /proc/[0-9]*/fd /proc/[0-9]*/cwd /proc/[0-9]*/map_files 2>/dev/null";

/// The old files under one entry of a temporary folder, or under all entries whose names begin alike.
struct Group<'a> {
    name: &'a str,
    is_prefix: bool,
    amount: u64,
    largest_id: &'a str,
    largest_uid: u32,
    largest_path: &'a str,
}

impl<'a> Group<'a> {
    fn read(line: &'a str, measure: Measure) -> Option<Self> {
        let [kb, count, kind, rest] = columns(line)?;
        let (name, largest) = rest.split_once('/')?;
        let [largest_id, uid, largest_path] = columns(largest)?;
        let amount = facts::amount(if measure == Measure::Inodes { count } else { kb })?;
        Some(Self {
            name,
            is_prefix: kind == "prefix",
            amount,
            largest_id,
            largest_uid: uid.parse().ok()?,
            largest_path,
        })
    }

    fn covers(&self, entry: &str) -> bool {
        if self.is_prefix { entry.starts_with(self.name) } else { entry == self.name }
    }
}

/// Rounded down to the hour, so that a card shows a plain time.
fn days_ago(cleanup: &Cleanup, days: i64) -> Result<i64> {
    Ok((cleanup.host.about()?.time.saturating_sub(days * DAY_SECONDS)) / 3600 * 3600)
}

pub fn old_files(cleanup: &Cleanup, folder: &str, amount: u64) -> Result<Option<Action>> {
    if !cleanup.goal.usual_places.contains(&folder) {
        return Ok(None);
    }
    let (host, cutoff) = (cleanup.host, days_ago(cleanup, TEMPORARY_DAYS)?);
    // Without root, it cannot be known whether another user's process has a file open.
    let Ok(find) = Selection::new(&[folder], &["-xdev"]).unused_since(host, cutoff)?.command(host, &User::Root)? else {
        return Ok(None);
    };
    let summary = host.ask("old_entries", &[folder, &find])?;
    let mut groups: Vec<_> =
        summary.text.split('\n').filter_map(|line| Group::read(line, cleanup.goal.measure)).collect();
    groups.retain(|group| group.amount >= (amount / 50).max(1) && words::is_showable(group.name));
    groups.sort_by_key(|group| Reverse(group.amount));
    if groups.is_empty() {
        return Ok(None);
    }
    let Some(groups) = cleanup.unless_barred(without_protected(cleanup, folder, groups)?) else { return Ok(None) };

    // Named entries are easier to review, so a prefix is used only where they are not enough.
    let (prefixes, entries): (Vec<_>, Vec<_>) = groups.into_iter().partition(|group| group.is_prefix);
    let mut chosen: Vec<Group> = Vec::new();
    let total = |groups: &[Group]| groups.iter().map(|group| group.amount).sum::<u64>();
    for entry in entries.into_iter().take(MOST_ENTRIES) {
        if total(&chosen) < amount {
            chosen.push(entry);
        }
    }
    if let Some(prefix) = prefixes.into_iter().next().filter(|prefix| total(&chosen) < amount.min(prefix.amount)) {
        chosen = vec![prefix];
    }
    if chosen.is_empty() {
        return Ok(None);
    }
    Ok(cleanup.unless_barred(deletion(cleanup, folder, &chosen, cutoff)?))
}

/// Leaves out each entry that is in use, or that holds anything that looks like data.
fn without_protected<'a>(cleanup: &Cleanup, folder: &str, groups: Vec<Group<'a>>) -> Result<Allowed<Vec<Group<'a>>>> {
    let host = cleanup.host;
    let in_use = host.ask("in_use", &[folder]);
    let starts =
        all(groups.iter().take(4 * MOST_ENTRIES).map(|group| data::begins_like_data(host, group.largest_path)));
    let signs = allowed!(data::named_like(host, 100, &format!("{DATABASE_FILES} {DATA_NAMES}"), &[folder]));
    let (in_use, starts) = (in_use?, starts?);
    if !in_use.passed() {
        return Ok(Err(format!("The old files in {folder} are left alone, as it could not be seen which are in use.")));
    }
    let entry_of = |path: &str| Some(path.strip_prefix(folder)?.strip_prefix('/')?.split('/').next()?.to_owned());
    let open: Vec<_> = in_use.text.split('\n').filter_map(entry_of).collect();
    let mut data: Vec<_> = signs.into_iter().filter_map(entry_of).collect();
    let by_content = groups.iter().zip(&starts).filter(|(_, is_data)| **is_data);
    data.extend(by_content.filter_map(|(group, _)| entry_of(group.largest_path)));

    let holders = all(groups.iter().map(|group| Ok((group.largest_id, cleanup.open.holder(host, group.largest_id)?))))?;
    let is_free = |group: &Group| {
        let obstacle = match () {
            () if PRIVATE.iter().any(|private| group.name.starts_with(private) || group.covers(private)) => {
                return false;
            }
            () if open.iter().any(|entry| group.covers(entry)) || cleanup.open.holds(group.largest_id) => {
                let holder = holders.iter().find(|(id, _)| *id == group.largest_id).and_then(|(_, name)| *name);
                format!("{} is using it", holder.map_or("a process".into(), words::name))
            }
            () if data.iter().any(|entry| group.covers(entry)) => "it looks like somebody's data".into(),
            () => return true,
        };
        if !group.is_prefix {
            cleanup.note(format!("{folder}/{} is old, but is left alone, as {obstacle}.", group.name));
        }
        false
    };
    Ok(Ok(groups.into_iter().take(starts.len()).filter(is_free).collect()))
}

fn deletion(cleanup: &Cleanup, folder: &str, groups: &[Group], cutoff: i64) -> Result<Allowed<Action>> {
    let paths: Vec<_> = groups.iter().map(|group| format!("{folder}/{}", group.name)).collect();
    let (selection, places) = match groups[0].is_prefix {
        true => (Selection::new(&[folder], &["-xdev", "-path", &format!("{}*", paths[0])]), format!("{}*", paths[0])),
        false => {
            (Selection::new(&paths.iter().map(String::as_str).collect::<Vec<_>>(), &["-xdev"]), words::and(&paths))
        }
    };
    let (host, selection) = (cleanup.host, selection.unused_since(cleanup.host, cutoff)?);
    let (selection, user) = match (host.about()?.has_gnu_tools, groups[0].largest_uid) {
        (true, _) => (selection, User::Root),
        // With busybox, one owner deletes only their own files.
        (false, uid) => match rights::account(host, uid)? {
            Some((user, _)) => (selection.owned_by(uid), user),
            None => return Ok(Err(format!("{places} is left alone, as its owner has no account."))),
        },
    };
    let pinned = allowed!(selection.pin(host, &User::Root, "the old files are the same as when this was planned"));
    let as_root = allowed!(rights::prefix(host, &User::Root, &["ls", "-l", "/proc/1/fd"]));
    let patterns: String = paths.iter().map(|path| format!(" -e {}", shell_word(&format!("> {path}")))).collect();
    let is_unused =
        Condition::new("no process is using them", format!("! {as_root}{OPEN_IN_ANY_PROCESS} | grep -qF{patterns}"));
    let count = words::count(pinned.count, "file");
    Ok(Ok(Action {
        rule: "temporary-files",
        title: format!("Delete old temporary files in {folder}"),
        evidence: format!("Only files that nothing has used for {TEMPORARY_DAYS} days are deleted."),
        frees: if cleanup.goal.measure == Measure::Inodes {
            pinned.count
        } else {
            pinned.kb.min(groups.iter().map(|group| group.amount).sum())
        },
        loses: Some(format!("{count} at {places}, last used before {}", host.day(cutoff + DAY_SECONDS))),
        only_if: vec![pinned.condition, is_unused],
        commands: vec![allowed!(selection.deletion(host, &user))],
    }))
}

/// PHP keeps each session in a file called `sess_ID`, and renews the file's time whenever the session is used.
pub fn old_sessions(cleanup: &Cleanup, _amount: u64) -> Result<Option<Action>> {
    let holds_sessions = |folder: &&super::File| {
        let is_data = data::has_a_path_of_data(&format!("{}/sess_", folder.path), None);
        folder.is_folder && words::is_showable(folder.path) && !is_data
    };
    // A folder's own size grows with the number of files that it has held, and the largest come first.
    let folders = cleanup.listing.files.iter().filter(holds_sessions).take(3);
    let actions = all(folders.map(|folder| sessions_in(cleanup, folder.path, folder.uid)))?;
    Ok(actions.into_iter().filter_map(|action| cleanup.unless_barred(action)).max_by_key(|action| action.frees))
}

fn sessions_in(cleanup: &Cleanup, folder: &str, owner: u32) -> Result<Allowed<Action>> {
    let (host, cutoff) = (cleanup.host, days_ago(cleanup, SESSION_DAYS)?);
    let actor = allowed!(actor::choose(host, &format!("{folder}/sess_"), owner, Change::Replace));
    // PHP can spread its sessions over subfolders, which only GNU's find can enter safely.
    let depth: &[&str] = if host.about()?.has_gnu_tools { &["-xdev"] } else { &["-maxdepth", "1"] };
    let selection = Selection::new(&[folder], &[depth, &["-name", "sess_*"]].concat()).written_before(host, cutoff)?;
    let pinned = allowed!(selection.pin(host, &actor.reader, "the old sessions are the same as when this was planned"));
    let count = words::count(pinned.count, "session");
    Ok(Ok(Action {
        rule: "old-sessions",
        title: format!("Delete {}", words::count(pinned.count, "old session file")),
        evidence: format!("Only sessions that nobody has used for {SESSION_DAYS} days are deleted."),
        frees: if cleanup.goal.measure == Measure::Inodes { pinned.count } else { pinned.kb },
        loses: Some(format!("{count} in {folder}, whose users must sign in again")),
        only_if: vec![pinned.condition],
        commands: vec![allowed!(selection.deletion(host, &actor.user))],
    }))
}
