//! Deleting the oldest rotated logs or core dumps, however many it takes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::actor::{self, Actor, Change};
use super::data::{self, Sample};
use super::files::File;
use super::logs::Stage;
use super::selection::{self, Selection};
use super::{Action, Cleanup};
use crate::fix::Condition;
use crate::host::{Host, Result, all};
use crate::rights::Allowed;
use crate::words;

/// Each series takes a few probes to confirm, and this many fit within a step's time.
const MOST_SERIES: usize = 100;
/// Where one command cannot serve several series, this many get a command each.
const MOST_COMMANDS: usize = 8;
/// If more files than this are to be deleted, files with the same modification time are deleted together, so that
/// `find` can select them by time.
const MOST_OF_ONE_SECOND: usize = 20;
/// Up to this many files are named one by one. More are selected by a pattern and a time, where that is exact.
const FEW: usize = 5;
/// One command names at most this many files.
const MOST_NAMED: usize = 100;
const DUMP_FOLDERS: [&str; 3] = ["/var/lib/systemd/coredump", "/var/lib/apport/coredump", "/var/crash"];

/// The files of one kind in one folder, and who may delete them.
struct Series<'a> {
    files: Vec<File<'a>>,
    actor: Actor,
}

/// Groups the members by key, and returns the largest groups first. A group that holds no more than a twentieth of the
/// largest is dropped.
fn largest_groups<'a, K: Ord, T>(
    cleanup: &Cleanup,
    members: impl Iterator<Item = (K, T)>,
    file: fn(&T) -> File<'a>,
) -> Vec<Vec<T>> {
    let mut groups: BTreeMap<K, Vec<T>> = BTreeMap::new();
    members.for_each(|(key, member)| groups.entry(key).or_default().push(member));
    let total = |group: &Vec<T>| group.iter().map(|member| cleanup.amount_of(&file(member))).sum::<u64>();
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_cached_key(|group| Reverse(total(group)));
    let least = groups.first().map_or(0, total) / 20;
    groups.retain(|group| total(group) > least);
    groups.truncate(MOST_SERIES);
    groups
}

fn series<'a>(host: &Host, files: Vec<File<'a>>) -> Result<Allowed<Series<'a>>> {
    let actor = allowed!(actor::choose(host, files[0].path, files[0].uid, Change::Replace));
    allowed!(actor.command(host, &["rm", "-f", files[0].path]));
    Ok(Ok(Series { files, actor }))
}

pub fn rotated_logs(cleanup: &Cleanup, amount: u64) -> Result<Option<Action>> {
    let rotated = cleanup.logs.iter().filter(|log| log.name.stage != Stage::Live);
    if rotated.clone().map(|log| cleanup.amount_of(&log.file)).sum::<u64>() < amount / 50 {
        return Ok(None);
    }
    let groups = largest_groups(cleanup, rotated.map(|log| ((log.file.folder(), &log.name.stem), log)), |log| log.file);
    let chosen = groups.iter().map(|logs| {
        // One log is inspected on behalf of the whole series: the largest that is not compressed.
        allowed!(logs.iter().find(|log| log.name.stage == Stage::Rotated).unwrap_or(&logs[0]).confirm(cleanup));
        series(cleanup.host, logs.iter().map(|log| log.file).collect())
    });
    delete_oldest(cleanup, all(chosen)?, amount, "old-logs", "rotated log")
}

pub fn core_dumps(cleanup: &Cleanup, amount: u64) -> Result<Option<Action>> {
    let is_a_dump = |file: &&File| {
        let is_named_so = match DUMP_FOLDERS.contains(&file.folder()) {
            true => pattern!(r"^core|\.(core|crash)$").is_match(file.name()),
            false => {
                pattern!(r"^core($|[._-])|\.core$").is_match(file.name())
                    && file.kb >= 1024
                    && !data::has_a_path_of_data(file.path, None)
            }
        };
        is_named_so
            && !file.is_folder
            && file.links == 1
            && words::is_showable(file.path)
            && !cleanup.open.may_be_in_use(file)
    };
    let dumps = cleanup.listing.files.iter().filter(is_a_dump).map(|file| (file.folder(), *file));
    let groups = largest_groups(cleanup, dumps, |file| *file);
    let groups = all(groups.into_iter().map(|files| confirmed_dumps(cleanup.host, files)))?;
    let chosen = groups.into_iter().filter(|files| !files.is_empty()).map(|files| series(cleanup.host, files));
    delete_oldest(cleanup, all(chosen)?, amount, "core-dumps", "core dump")
}

/// Keeps the files that really are core dumps. Outside the system's dump folders, only its header shows that a file
/// called `core` is a dump.
fn confirmed_dumps<'a>(host: &Host, mut files: Vec<File<'a>>) -> Result<Vec<File<'a>>> {
    if !DUMP_FOLDERS.contains(&files[0].folder()) {
        files.truncate(4 * FEW);
        let mut samples = all(files.iter().map(|file| Sample::of(host, file.path)))?.into_iter();
        files.retain(|_| samples.next().is_some_and(|sample| sample.is_ok_and(|sample| sample.is_core_dump())));
    }
    Ok(files)
}

/// Sorts the oldest first. Of two files with one time, the one that has been rotated more often is older.
fn age<'a>(file: &File<'a>) -> (i64, Reverse<u32>, &'a str) {
    let rotations =
        pattern!(r"\.(\d{1,5})(\.[a-z0-9]{2,3})?$").captures(file.path).and_then(|found| found[1].parse().ok());
    (file.modified, Reverse(rotations.unwrap_or(0)), file.path)
}

fn delete_oldest(
    cleanup: &Cleanup,
    all_series: Vec<Allowed<Series>>,
    amount: u64,
    rule: &'static str,
    noun: &str,
) -> Result<Option<Action>> {
    let all_series: Vec<_> = all_series.into_iter().filter_map(|series| cleanup.allowed_or_note(series)).collect();
    let mut oldest: Vec<_> = all_series.iter().flat_map(|series| &series.files).collect();
    oldest.sort_by_cached_key(|file| age(file));
    let mut freed = 0;
    let Some(last) = oldest.len().checked_sub(1) else { return Ok(None) };
    let last = oldest
        .iter()
        .position(|file| {
            freed += cleanup.amount_of(file);
            freed >= amount
        })
        .unwrap_or(last);
    let newest = age(oldest[last]);
    // If all the files have the same time, only their rotation numbers show which are oldest, and selecting by time
    // would delete the newest too.
    let goes_by_time =
        last >= MOST_OF_ONE_SECOND && (last >= MOST_NAMED || oldest.iter().any(|file| file.modified > newest.0));
    let is_chosen = |file: &File| if goes_by_time { file.modified <= newest.0 } else { age(file) <= newest };

    let words = format!("the {noun}s are the same files as when this was planned");
    let involved: Vec<_> = all_series.iter().filter(|series| series.files.iter().any(is_chosen)).collect();
    let deletions = match of_several(cleanup.host, &involved, &is_chosen, &words)? {
        Some(together) => vec![together],
        None => {
            let each =
                involved.iter().take(MOST_COMMANDS).map(|series| of_one(cleanup.host, series, &is_chosen, &words));
            all(each)?.into_iter().filter_map(|deletion| cleanup.allowed_or_note(deletion)).collect()
        }
    };
    let mut files: Vec<_> = deletions.iter().flat_map(|deletion| &deletion.files).collect();
    files.sort_by_cached_key(|file| age(file));
    let (Some(first), Some(last)) = (files.first(), files.last()) else { return Ok(None) };
    let count = words::count(files.len() as u64, noun);
    let kept = (oldest.len() - files.len()) as u64;
    let from = cleanup.host.day(first.modified);
    let to = cleanup.host.day(last.modified);
    let days = if from == to { format!("of {from}") } else { format!("from {from} to {to}") };
    Ok(Some(Action {
        rule,
        title: if files.len() == 1 { format!("Delete {}", first.short_name()) } else { format!("Delete {count}") },
        evidence: match kept {
            0 => String::new(),
            _ if files.len() < oldest.iter().filter(|file| is_chosen(file)).count() => {
                "There are more of that age than one card can show, and those stay for now.".into()
            }
            1 => format!("The oldest go first, and 1 newer {noun} stays."),
            _ => format!("The oldest go first, and {} stay.", words::count(kept, &format!("newer {noun}"))),
        },
        frees: files.iter().map(|file| cleanup.amount_of(file)).sum(),
        loses: Some(format!("{count} {days}")),
        only_if: deletions.iter().map(|deletion| deletion.only_if.clone()).collect(),
        commands: deletions.iter().map(|deletion| deletion.command.clone()).collect(),
    }))
}

struct Deletion<'a> {
    files: Vec<File<'a>>,
    only_if: Condition,
    command: String,
}

/// Selects the files whose names are like those of `files`, and that are no newer than the newest of them.
fn like(host: &Host, folder: &str, depth: &[&str], files: &[File]) -> Result<Selection> {
    let pattern = shared_pattern(&files.iter().map(File::name).collect::<Vec<_>>());
    let newest = files.iter().map(|file| file.modified).max().unwrap_or_default();
    Selection::new(&[folder], &[depth, &["-name", &pattern]].concat()).written_before(host, newest.saturating_add(1))
}

/// Returns the deletion of a selection, if the selection holds exactly these files.
fn if_exact<'a>(
    host: &Host,
    selection: &Selection,
    actor: &Actor,
    files: &[File<'a>],
    words: &str,
) -> Result<Option<Deletion<'a>>> {
    let command = selection.deletion(host, &actor.user);
    let both = selection.pin_exactly(host, &actor.reader, words, files)?.ok().zip(command?.ok());
    Ok(both.map(|(pinned, command)| Deletion { files: files.to_vec(), only_if: pinned.condition, command }))
}

/// One command for many series, such as the logs of many sites, if one user may delete them all and one pattern fits.
fn of_several<'a>(
    host: &Host,
    all: &[&Series<'a>],
    is_chosen: &dyn Fn(&File) -> bool,
    words: &str,
) -> Result<Option<Deletion<'a>>> {
    let Some(first) = all.first().filter(|_| all.len() > 2) else { return Ok(None) };
    let files: Vec<_> = all.iter().flat_map(|series| &series.files).filter(|file| is_chosen(file)).copied().collect();
    let holds_them_all = |folder: &&str| files.iter().all(|file| words::is_within(file.path, folder));
    let folder = words::with_folders_above(first.files[0].folder()).find(holds_them_all);
    let has_one_actor = all.iter().all(|series| series.actor == first.actor);
    match folder.filter(|_| has_one_actor) {
        Some(folder) if host.about()?.has_gnu_tools => {
            if_exact(host, &like(host, folder, &["-xdev"], &files)?, &first.actor, &files, words)
        }
        _ => Ok(None),
    }
}

fn of_one<'a>(
    host: &Host,
    Series { files, actor }: &Series<'a>,
    is_chosen: &dyn Fn(&File) -> bool,
    words: &str,
) -> Result<Allowed<Deletion<'a>>> {
    let mut chosen: Vec<_> = files.iter().filter(|file| is_chosen(file)).copied().collect();
    chosen.sort_by_cached_key(|file| age(file));
    let mut only_if = None;
    if let Some(last) = chosen.get(FEW..).and_then(<[_]>::last)
        && host.about()?.has_gnu_tools
    {
        let selection = like(host, last.folder(), &["-maxdepth", "1"], &chosen)?;
        if let Some(deletion) = if_exact(host, &selection, actor, &chosen, words)? {
            return Ok(Ok(deletion));
        }
        // The pattern matches more files than are to be deleted. It can still serve the precheck, which saves the card
        // from listing the files twice.
        let as_old: Vec<_> = files.iter().filter(|file| file.modified <= last.modified).copied().collect();
        only_if = selection.pin_exactly(host, &actor.reader, words, &as_old)?.ok().map(|pinned| pinned.condition);
    }
    chosen.truncate(MOST_NAMED);
    let paths: Vec<_> = chosen.iter().map(|file| file.path).collect();
    let command = actor.command(host, &[&["rm", "-f"], &paths[..]].concat());
    let only_if = match only_if {
        Some(only_if) => only_if,
        None => allowed!(Selection::new(&paths, &[]).pin_exactly(host, &actor.reader, words, &chosen)).condition,
    };
    Ok(Ok(Deletion { only_if, command: allowed!(command), files: chosen }))
}

/// A pattern for `find -name` that fits all of these names: what they begin and end with, around a `*`.
fn shared_pattern(names: &[&str]) -> String {
    let names: Vec<Vec<char>> = names.iter().map(|name| name.chars().collect()).collect();
    let first = &names[0];
    let shortest = names.iter().map(Vec::len).min().unwrap_or(0);
    let start = (0..shortest).take_while(|at| names.iter().all(|name| name[*at] == first[*at])).count();
    let is_shared = |back: &usize| names.iter().all(|name| name[name.len() - back] == first[first.len() - back]);
    let end = (1..=shortest - start).take_while(is_shared).count();
    let literal = |part: &[char]| selection::literal(&part.iter().collect::<String>());
    format!("{}*{}", literal(&first[..start]), literal(&first[first.len() - end..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_keeps_what_the_names_share_and_escapes_the_rest() {
        assert_eq!(shared_pattern(&["app.log.9.gz", "app.log.10.gz"]), "app.log.*.gz");
        assert_eq!(shared_pattern(&["a[1]*.log.1", "a[1]*.log.11"]), r"a\[1]\*.log.1*");
    }
}
