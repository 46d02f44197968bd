//! What takes a filesystem's space or inodes, in words.

use std::cmp::Reverse;

use crate::cleanup::{OpenFiles, Search};
use crate::facts::{Answer, Status, amount, columns};
use crate::host::{Host, Result};
use crate::words::{self, is_within};

const MOST_NAMED: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    Kilobytes,
    Inodes,
}

impl Measure {
    pub fn in_words(self, amount: u64) -> String {
        match self {
            Self::Kilobytes => words::size(amount),
            Self::Inodes => words::count(amount, "inode"),
        }
    }
}

/// A folder with all that is under it, or a file.
#[derive(Debug, Clone, Copy)]
struct Entry<'a> {
    path: &'a str,
    kb: u64,
    /// The kB in files that were written in the last day.
    recent_kb: u64,
    files: u64,
}

fn entries<'a>(answer: &'a Answer, kind: &'a str) -> impl Iterator<Item = Entry<'a>> {
    answer.after(kind).filter_map(|line| {
        let [kb, recent_kb, files, path] = columns(line)?;
        Some(Entry { path, kb: amount(kb)?, recent_kb: amount(recent_kb)?, files: amount(files)? })
    })
}

/// Returns the deepest folders that each hold at least a tenth of the whole, largest first. A folder's share excludes
/// the chosen folders inside it. A folder with less than a third of the largest share is left out.
fn heaviest<'a>(answer: &'a Answer, whole: u64, amount: fn(&Entry) -> u64) -> Vec<Entry<'a>> {
    let mut folders: Vec<_> = entries(answer, "folder ").collect();
    folders.sort_by_key(|folder| Reverse(folder.path.len()));
    let mut chosen: Vec<(Entry, u64)> = Vec::new();
    for folder in folders {
        let inside = chosen.iter().filter(|(inner, _)| is_within(inner.path, folder.path));
        let own = amount(&folder).saturating_sub(inside.map(|(_, own)| own).sum());
        if own > 0 && own >= whole / 10 {
            chosen.push((folder, own));
        }
    }
    chosen.sort_by_key(|(_, own)| Reverse(*own));
    let least = chosen.first().map_or(0, |(_, most)| most / 3);
    // If one file makes up nearly all of its folder, the file is named instead of the folder.
    let or_its_file = |(folder, own): (Entry<'a>, u64)| {
        let mut files = entries(answer, "file ").filter(|file| words::folder_of(file.path) == folder.path);
        files.find(|file| amount(file) > 1 && amount(file) >= own / 10 * 8).unwrap_or(folder)
    };
    chosen.into_iter().filter(|(_, own)| *own >= least).map(or_its_file).take(MOST_NAMED).collect()
}

/// The sentences that name what fills these folders, which are all on one filesystem.
/// `used_kb` is what the filesystem says is in use, if the folders are the whole of it.
pub fn explain(host: &Host, folders: &[&str], measure: Measure, used_kb: Option<u64>) -> Result<String> {
    let answer = host.ask("survey", folders)?;
    let Some(all) = entries(answer, "all ").next() else {
        return Ok(format!("What fills it could not be found out, because {}.", answer.trouble()));
    };
    let caveat = match answer.stream_status() {
        Status::Passed => "",
        Status::TimedOut => "The search was cut short after 30 s, so there may be more.",
        _ => "Some folders could not be read, which takes the right to run `find` with sudo.",
    };
    if measure == Measure::Inodes {
        let holds = |entry: Entry| format!("{} holds {}", words::name(entry.path), words::count(entry.files, "file"));
        let named = words::and(heaviest(answer, all.files, |entry| entry.files).into_iter().map(holds));
        let named = if named.is_empty() { "No one folder holds a tenth of the files.".into() } else { named + "." };
        return Ok(words::sentences([&named, caveat]));
    }

    let whole = used_kb.unwrap_or_default().max(all.kb);
    // This is space that the filesystem counts as used, but that was found in no folder.
    let unseen = Some(whole - all.kb).filter(|unseen| *unseen > whole / 5);
    let mut largest = heaviest(answer, whole, |entry| entry.kb);
    largest.retain(|entry| entry.kb >= unseen.unwrap_or(0) / 3);
    let holds = |entry: &Entry| {
        let recent = match entry.recent_kb {
            recent if recent >= entry.kb / 10 * 9 && entry.files == 1 => " and was written to in the last day".into(),
            recent if recent >= entry.kb / 10 * 9 => ", all of it from the last day".into(),
            recent if recent >= entry.kb / 10 => format!(", {} of it from the last day", words::size(recent)),
            _ => String::new(),
        };
        format!("{} holds {}{recent}.", words::name(entry.path), words::size(entry.kb))
    };
    let mut said: Vec<_> = largest.iter().map(holds).collect();
    // What has grown lately may be the cause even where something older is larger.
    let is_new = |entry: &&Entry| {
        let overlaps = |named: &Entry| is_within(entry.path, named.path) || is_within(named.path, entry.path);
        entry.recent_kb >= whole / 20 && unseen.is_none() && !largest.iter().any(overlaps)
    };
    let growing = heaviest(answer, all.recent_kb, |entry| entry.recent_kb);
    said.extend(growing.iter().find(is_new).map(holds));
    if let Some(unseen) = unseen {
        said.insert(0, explain_unseen(host, folders, unseen, caveat.is_empty())?);
    }
    for entry in &largest {
        said.extend(explain_wal(host, entry.path)?);
    }
    said.retain(|sentence| !sentence.is_empty());
    if said.is_empty() {
        said.push("No one folder holds a tenth of the space.".into());
    }
    Ok(words::sentences(said.iter().map(String::as_str).chain([caveat])))
}

fn explain_unseen(host: &Host, folders: &[&str], kb: u64, has_seen_all: bool) -> Result<String> {
    let deleted = OpenFiles::of(host, Search::AsRoot)?.deleted(host, folders, kb / 5)?;
    let holds = |deleted: &crate::cleanup::DeletedFile| format!("{}.", deleted.in_words());
    Ok(match deleted.is_empty() {
        false => words::sentences(deleted.iter().take(MOST_NAMED).map(holds)),
        true if has_seen_all => {
            format!("{} is in no folder: it may be in snapshots, or under another mount.", words::size(kb))
        }
        true => String::new(),
    })
}

/// If this is PostgreSQL's write-ahead log, says what keeps the server from removing it.
fn explain_wal(host: &Host, path: &str) -> Result<Option<String>> {
    let Some((cluster, _)) = path.split_once("/pg_wal").filter(|_| words::is_showable(path)) else { return Ok(None) };
    let answer = host.ask("wal_keepers", &[cluster])?;
    let lagging = |line| {
        let [name, active, bytes] = columns(line)?;
        let state = if active == "t" { "is behind" } else { "nothing is connected to" };
        let kb = bytes.parse::<u64>().ok()? / 1024;
        Some((kb, format!("the replication slot {}, which {state}, keeps {}", words::name(name), words::size(kb))))
    };
    let mut slots: Vec<_> = answer.after("lag ").filter_map(lagging).collect();
    slots.sort_by_key(|(kb, _)| Reverse(*kb));
    let has_asked_the_server = !slots.is_empty();
    // One segment is 16 MB, and a slot that keeps less than two holds nothing back.
    let mut causes: Vec<_> = slots.into_iter().filter(|(kb, _)| *kb >= 32 * 1024).map(|(_, words)| words).collect();
    if !has_asked_the_server {
        causes.extend(
            answer.after("slot ").map(|name| format!("the replication slot {} may keep it", words::name(name))),
        );
    }
    causes.truncate(MOST_NAMED);
    let unarchived = answer.after("unarchived ").find_map(|count| count.parse::<u64>().ok()).filter(|count| *count > 1);
    causes.extend(
        unarchived
            .map(|count| format!("{} wait to be archived, so check archive_command", words::count(count, "segment"))),
    );
    let causes = if causes.is_empty() {
        "no slot or archive was seen to keep it, so check wal_keep_size and max_wal_size".into()
    } else {
        words::and(causes)
    };
    Ok(Some(format!("That is PostgreSQL's write-ahead log, which must never be deleted by hand: {causes}.")))
}
