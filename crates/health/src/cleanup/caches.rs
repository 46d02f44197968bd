//! Clears the package cache and the journal, each with its own tool.

use super::files::File;
use super::selection::Selection;
use super::{Action, Cleanup};
use crate::fix::Condition;
use crate::host::Result;
use crate::rights::{self, Access, Allowed, User};
use crate::survey::Measure;
use crate::words::{self, is_within};

/// A cache that is smaller than this is not worth asking anyone to approve clearing.
const LEAST_KB: u64 = 10 * 1024;

const PACKAGE_CACHES: [(&str, &[&str]); 5] = [
    ("/var/cache/apt/archives", &["apt-get", "clean"]),
    ("/var/cache/dnf", &["dnf", "clean", "all"]),
    ("/var/cache/libdnf5", &["dnf", "clean", "all"]),
    ("/var/cache/yum", &["yum", "clean", "all"]),
    ("/var/cache/zypp/packages", &["zypper", "clean"]),
];

/// The files under a folder that pass a test, with their kB, if those are worth clearing.
fn worth_clearing<'a>(cleanup: &Cleanup<'a>, folder: &str, test: fn(&str) -> bool) -> Option<(Vec<File<'a>>, u64)> {
    let is_it = |file: &&File| is_within(file.path, folder) && !file.is_folder && test(file.name());
    let files: Vec<_> = cleanup.listing.files.iter().filter(is_it).copied().collect();
    let kb = files.iter().map(|file| file.kb).sum();
    (kb >= LEAST_KB && cleanup.goal.measure == Measure::Kilobytes).then_some((files, kb))
}

pub fn package_cache(cleanup: &Cleanup, _amount: u64) -> Result<Option<Action>> {
    for (folder, command) in PACKAGE_CACHES {
        let Some((_, kb)) = worth_clearing(cleanup, folder, |name| name.ends_with(".deb") || name.ends_with(".rpm"))
        else {
            continue;
        };
        if rights::locate(cleanup.host, command[0])?.is_none() {
            continue;
        }
        let Some(command) = cleanup.allowed_or_note(rights::command(cleanup.host, &User::Root, command)?) else {
            continue;
        };
        // Cleaning under a running upgrade would take its packages away.
        let is_idle = "! grep -qsxE 'apt|apt-get|dpkg|dnf5?|yum|zypper|rpm' /proc/[0-9]*/comm";
        return Ok(Some(Action {
            rule: "package-cache",
            title: "Clear the package cache".into(),
            evidence: format!("The package cache holds {}, which can be downloaded again.", words::size(kb)),
            frees: kb,
            loses: None,
            only_if: vec![Condition::new("no package manager is running", is_idle)],
            commands: vec![command],
        }));
    }
    Ok(None)
}

pub fn journal(cleanup: &Cleanup, amount: u64) -> Result<Option<Action>> {
    // A vacuum removes only archived files.
    let is_archived = |name: &str| name.contains('@') && name.contains(".journal");
    for folder in ["/var/log/journal", "/run/log/journal"] {
        if let Some((files, kb)) = worth_clearing(cleanup, folder, is_archived) {
            return Ok(cleanup.allowed_or_note(vacuum(cleanup, folder, &files, kb, amount)?));
        }
    }
    Ok(None)
}

fn vacuum(cleanup: &Cleanup, folder: &str, files: &[File], kb: u64, amount: u64) -> Result<Allowed<Action>> {
    // `--vacuum-size=0` would mean no limit, so at least 1 MB is kept.
    let host = cleanup.host;
    let keep_mb = (kb.saturating_sub(amount) / 1024).max(1);
    let command = allowed!(rights::command(
        host,
        &User::Root,
        &["journalctl", "-D", folder, &format!("--vacuum-size={keep_mb}M")]
    ));
    let newest = files.iter().map(|file| file.modified).max().unwrap_or_default();
    let reader = if Access::to(host, files[0].path)?.reads_folder { User::Own } else { User::Root };
    let archived =
        Selection::new(&[folder], &["-name", "*@*.journal*"]).written_before(host, newest.saturating_add(1))?;
    let pinned = allowed!(archived.pin(host, &reader, "the journal's old files are the same as when this was planned"));
    Ok(Ok(Action {
        rule: "journal",
        title: "Vacuum the journal".into(),
        evidence: format!("The journal's archived files hold {}.", words::size(kb)),
        frees: kb - keep_mb * 1024,
        loses: Some(format!(
            "the oldest journal entries of all services, beyond the newest {}",
            words::size(keep_mb * 1024)
        )),
        only_if: vec![pinned.condition],
        commands: vec![command],
    }))
}
