//! Deleting the oldest rotated logs or core dumps, however many it takes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::actor::{self, Actor, Change};
use super::data::{self, Sample};
use super::files::File;
use super::logs::Stage;
use super::selection::Selection;
use super::{Action, Cleanup};
use crate::fix::Condition;
use crate::host::{Host, Result, all};
use crate::rights::Allowed;
use crate::words;

/// Each series has a command of its own.
const MOST_SERIES: usize = 8;
/// Up to this many files are named one by one. More are selected by a pattern and a time, where that is exact.
const FEW: usize = 5;
/// A command names no more than this.
const MOST_NAMED: usize = 100;
const DUMP_FOLDERS: [&str; 3] = ["/var/lib/systemd/coredump", "/var/lib/apport/coredump", "/var/crash"];

/// The files of one kind in one folder, and who may delete them.
struct Series<'a> {
    files: Vec<File<'a>>,
    actor: Actor,
}

/// The groups that hold enough to matter, largest first.
fn largest_groups<'a, K: Ord, T>(
    cleanup: &Cleanup,
    amount: u64,
    members: impl Iterator<Item = (K, T)>,
    file: fn(&T) -> File<'a>,
) -> Vec<Vec<T>> {
    let mut groups: BTreeMap<K, Vec<T>> = BTreeMap::new();
    members.for_each(|(key, member)| groups.entry(key).or_default().push(member));
    let total = |group: &Vec<T>| group.iter().map(|member| cleanup.amount_of(&file(member))).sum::<u64>();
    let mut groups: Vec<_> = groups.into_values().filter(|group| total(group) >= (amount / 50).max(1)).collect();
    groups.sort_by_cached_key(|group| Reverse(total(group)));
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
    let groups =
        largest_groups(cleanup, amount, rotated.map(|log| ((log.file.folder(), &log.name.stem), log)), |log| log.file);
    let chosen = groups.iter().map(|logs| {
        // The largest that is not compressed speaks for them all.
        allowed!(logs.iter().find(|log| log.name.stage == Stage::Rotated).unwrap_or(&logs[0]).confirm(cleanup));
        series(cleanup.host, logs.iter().map(|log| log.file).collect())
    });
    delete_oldest(cleanup, all(chosen)?, amount, "old-logs", "rotated log")
}

pub fn core_dumps(cleanup: &Cleanup, amount: u64) -> Result<Option<Action>> {
    let is_a_dump = |file: &&File| {
        let is_named_so = match DUMP_FOLDERS.contains(&file.folder()) {
            true => file.name().starts_with("core") || file.name().ends_with(".crash"),
            false => {
                pattern!(r"^core($|\.)").is_match(file.name())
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
    let groups = largest_groups(cleanup, amount, dumps, |file| *file);
    let groups = all(groups.into_iter().map(|files| confirmed_dumps(cleanup.host, files)))?;
    let chosen = groups.into_iter().filter(|files| !files.is_empty()).map(|files| series(cleanup.host, files));
    delete_oldest(cleanup, all(chosen)?, amount, "core-dumps", "core dump")
}

/// Outside the system's own folders for them, only its header shows that a file called `core` is a dump.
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
    let all_series: Vec<_> = all_series.into_iter().filter_map(|series| cleanup.unless_barred(series)).collect();
    let mut oldest: Vec<_> = all_series.iter().flat_map(|series| &series.files).collect();
    oldest.sort_by_cached_key(|file| age(file));
    let mut freed = 0;
    let last_needed = oldest.iter().find(|file| {
        freed += cleanup.amount_of(file);
        freed >= amount
    });
    let Some(newest) = last_needed.or(oldest.last()).map(|file| age(file)) else { return Ok(None) };

    let deletions = all(all_series.iter().map(|series| deletion(cleanup.host, series, newest, noun)))?;
    let deletions: Vec<_> =
        deletions.into_iter().filter_map(|deletion| cleanup.unless_barred(deletion).flatten()).collect();
    let mut files: Vec<_> = deletions.iter().flat_map(|deletion| &deletion.files).collect();
    files.sort_by_cached_key(|file| age(file));
    let (Some(first), Some(last)) = (files.first(), files.last()) else { return Ok(None) };
    let (count, kept) = (words::count(files.len() as u64, noun), (oldest.len() - files.len()) as u64);
    let (from, to) = (cleanup.host.day(first.modified), cleanup.host.day(last.modified));
    let days = if from == to { format!("of {from}") } else { format!("from {from} to {to}") };
    Ok(Some(Action {
        rule,
        title: if files.len() == 1 { format!("Delete {}", first.short_name()) } else { format!("Delete {count}") },
        evidence: match kept {
            0 => String::new(),
            1 => format!("The oldest go first, and the newest {noun} stays."),
            _ => format!("The oldest go first, and the newest {} stay.", words::count(kept, noun)),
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

/// Deletes the files of a series that are no newer than `newest`.
fn deletion<'a>(
    host: &Host,
    Series { files, actor }: &Series<'a>,
    newest: (i64, Reverse<u32>, &str),
    noun: &str,
) -> Result<Allowed<Option<Deletion<'a>>>> {
    let words = format!("the {noun}s are the same files as when this was planned");
    let mut chosen: Vec<_> = files.iter().filter(|file| age(file) <= newest).copied().collect();
    // A time cannot tell apart files of the same second. That matters less than a command that is too long to read.
    if chosen.len() > MOST_NAMED {
        chosen = files.iter().filter(|file| file.modified <= newest.0).copied().collect();
    }
    chosen.sort_by_cached_key(|file| age(file));
    let Some(last) = chosen.last() else { return Ok(Ok(None)) };

    let mut only_if = None;
    if chosen.len() > FEW && host.about()?.has_gnu_tools {
        let pattern = shared_pattern(&chosen.iter().map(File::name).collect::<Vec<_>>());
        let selection = Selection::new(&[last.folder()], &["-maxdepth", "1", "-name", &pattern]);
        let selection = selection.written_before(host, last.modified.saturating_add(1))?;
        let command = selection.deletion(host, &actor.user);
        if let (Ok(pinned), Ok(command)) = (selection.pin_exactly(host, &actor.reader, &words, &chosen)?, command?) {
            return Ok(Ok(Some(Deletion { files: chosen, only_if: pinned.condition, command })));
        }
        // The pattern takes in more than is to go. It can still pin the files, and spare the card a second list.
        let as_old: Vec<_> = files.iter().filter(|file| file.modified <= last.modified).copied().collect();
        only_if = selection.pin_exactly(host, &actor.reader, &words, &as_old)?.ok().map(|pinned| pinned.condition);
    }
    chosen.truncate(MOST_NAMED);
    let paths: Vec<_> = chosen.iter().map(|file| file.path).collect();
    let command = actor.command(host, &[&["rm", "-f"], &paths[..]].concat());
    let only_if = match only_if {
        Some(only_if) => only_if,
        None => allowed!(Selection::new(&paths, &[]).pin_exactly(host, &actor.reader, &words, &chosen)).condition,
    };
    Ok(Ok(Some(Deletion { only_if, command: allowed!(command), files: chosen })))
}

/// A pattern for `find -name` that fits all of these names: what they begin and end with, around a `*`.
fn shared_pattern(names: &[&str]) -> String {
    let names: Vec<Vec<char>> = names.iter().map(|name| name.chars().collect()).collect();
    let (first, shortest) = (&names[0], names.iter().map(Vec::len).min().unwrap_or(0));
    let start = (0..shortest).take_while(|at| names.iter().all(|name| name[*at] == first[*at])).count();
    let is_shared = |back: &usize| names.iter().all(|name| name[name.len() - back] == first[first.len() - back]);
    let end = (1..=shortest - start).take_while(is_shared).count();
    let literal =
        |part: &[char]| pattern!(r"[*?\[\\]").replace_all(&part.iter().collect::<String>(), r"\$0").into_owned();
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
