//! `loopbot init --upgrade`: brings copies of library loops up to date, and keeps whatever someone has edited.
//!
//! `installed` reads a copy, `compare` and `plan` decide what to do with it, `write` changes the files, and `report`
//! describes the result.

mod compare;
mod header;
mod installed;
mod library;
mod plan;
mod report;
#[cfg(test)]
mod tests;
mod warning;
mod write;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use loopbot_manifest::Found;
use loopbot_model::text;

use self::compare::Age;
use self::header::BadRevision;
use self::installed::Installed;
use self::library::{FileSet, Files, Library, MANIFEST};
use self::plan::Action;
use self::report::{Changes, FileReport, LoopReport, Report, State};
pub use self::warning::warnings;
use self::write::Staged;
use super::library::SCHEMA;
use super::loopbot_command;
use crate::config::ConfigFile;
use crate::terminal::Screen;

/// Upgrades the loops in `names`, or every copied loop if there are none. Gives `false` if anything failed.
pub fn perform(config: &ConfigFile, names: &[&str], json: bool) -> Result<bool> {
    let report = upgrade(&Library::carried()?, config, names)?;
    match json {
        true => Screen::Stdout.json(&serde_json::to_value(&report)?)?,
        false => Screen::Stdout.text(&text::showable(&report.in_words()))?,
    }
    Ok(report.ok)
}

fn command_for(config: &ConfigFile, name: &str) -> Result<String> {
    Ok(format!("{} init --upgrade --loop {name}", loopbot_command(&config.file)?))
}

/// A loop that fails does not stop the others.
fn upgrade(library: &Library, config: &ConfigFile, names: &[&str]) -> Result<Report> {
    let all = loopbot_manifest::find(&config.fixed.manifests)?;
    let mut loops = Vec::new();
    let mut a_copy = None;
    for (name, set) in library.loops.iter().filter(|(name, _)| names.is_empty() || names.contains(&name.as_str())) {
        let found = all.iter().find(|found| found.name.as_str() == name);
        let result = match found.map(|found| upgrade_loop(set, found, &all, config)) {
            Some(Ok(Some(report))) => Ok(report),
            Some(Err(error)) => Err(error),
            _ if names.is_empty() => continue,
            Some(Ok(None)) => Err(anyhow!(
                "it is your own loop, and only shares its name with the library's. To get the library's, rename \
                 yours and run `{} init --loop {name}`.",
                loopbot_command(&config.file)?
            )),
            None => Err(anyhow!("it is not installed. Run `{} init --loop {name}`.", loopbot_command(&config.file)?)),
        };
        let report = result.unwrap_or_else(|error| LoopReport::failed(name, &error));
        if !matches!(report.state, State::Failed | State::Newer) {
            a_copy = found;
        }
        loops.push(report);
    }
    let schema = a_copy.map(|found| upgrade_schema(&library.schema, &config.fixed.manifests, &found.path));
    let schema = schema.unwrap_or_default();
    Ok(Report { ok: schema.error.is_none() && loops.iter().all(|each| each.state != State::Failed), loops, schema })
}

/// Upgrades one loop. Returns `None` if the loop did not come from the library.
fn upgrade_loop(set: &FileSet, found: &Found, all: &[Found], config: &ConfigFile) -> Result<Option<LoopReport>> {
    let name = found.name.as_str();
    let installed = Installed::read(found)?;
    let age = match compare::age(set, &installed.files).map_err(|bad| anyhow!("{bad}. {}", BadRevision::HELP))? {
        Age::Unrelated => return Ok(None),
        Age::Newer { installed, library } => return Ok(Some(LoopReport::newer(name, installed, library))),
        age => age,
    };
    if installed.folder.is_none() && set.current.keys().filter(|file| *file != loopbot_manifest::TESTS).count() > 1 {
        let wanted = config.fixed.manifests.join(name).join(MANIFEST);
        bail!(
            "the library's loop has several files, so it needs a folder. Move {} to {}, with any scripts that it \
             names, and upgrade again.",
            found.path.display(),
            wanted.display()
        );
    }
    let dropped: Vec<_> =
        installed.files.keys().map(String::as_str).filter(|file| plan::is_dropped(set, file)).collect();
    let actions = plan::plan(set, &installed.files, &installed.needed_elsewhere(name, &dropped, all)?);
    let changes = apply(set, &installed.files, &actions, |file| installed.path_of(file), &found.path);

    let to_merge = actions.iter().filter(|(file, action)| **action == Action::KeepEdited && set.has_changed(file));
    let to_merge: Vec<_> = to_merge.map(|(file, _)| file.as_str()).collect();
    let mut report = LoopReport::new(name, &age, changes, &to_merge, &command_for(config, name)?);
    // The new version may need something that the config lacks.
    if let Err(problems) = found.load(Some(&config.settings)) {
        report.to_do.extend(problems.iter().filter(|problem| problem.is_error()).map(ToString::to_string));
    }
    Ok(Some(report))
}

/// A missing schema is added with the owner and the mode of `sibling`.
fn upgrade_schema(set: &FileSet, manifests: &Path, sibling: &Path) -> Changes {
    let path = manifests.join(SCHEMA);
    match path.exists().then(|| installed::read_text(&path)).transpose() {
        Ok(text) => {
            let found: Files = text.map(|text| (SCHEMA.to_owned(), text)).into_iter().collect();
            apply(set, &found, &plan::plan(set, &found, &BTreeMap::new()), |_| path.clone(), sibling)
        }
        Err(error) => Changes { files: Vec::new(), error: Some(format!("{error:#}")) },
    }
}

/// Every new file is written in full before any takes its place, so an error in writing changes nothing. The manifest
/// is replaced after the files that it names, and files are removed last, so it never names a file that is missing.
fn apply(
    set: &FileSet,
    found: &Files,
    actions: &BTreeMap<String, Action>,
    path_of: impl Fn(&str) -> PathBuf,
    sibling: &Path,
) -> Changes {
    let mut in_order: Vec<_> = actions.iter().collect();
    in_order.sort_by_key(|(file, action)| match action {
        Action::Add => 0,
        Action::Replace if *file != MANIFEST => 1,
        Action::Replace => 2,
        Action::Remove => 3,
        Action::KeepEdited | Action::KeepNeeded { .. } | Action::KeepUnused => 4,
    });
    let mut files = Vec::new();
    let stage_and_commit = || -> Result<()> {
        let mut prepared = Vec::new();
        for (file, action) in in_order {
            let path = path_of(file);
            let old = found.get(file).map_or("", String::as_str);
            let staged = match (action, set.current.get(file)) {
                (Action::Add, Some(new)) => Some(Staged::add(&path, new, sibling)?),
                (Action::Replace, Some(new)) => Some(Staged::replace(&path, new, old)?),
                (Action::Remove, _) => Some(Staged::remove(&path, old)),
                _ => None,
            };
            prepared.push((staged, FileReport::new(set, file, path, action, old)));
        }
        for (staged, report) in prepared {
            staged.map(Staged::commit).transpose()?;
            files.push(report);
        }
        Ok(())
    };
    let error = stage_and_commit().err().map(|error| format!("{error:#}"));
    Changes { files, error }
}
