//! The warning that `check`, `doctor` and `init` give for a copy that is older than the library's loop.

use anyhow::Result;
use loopbot_manifest::{Found, Problem};
use loopbot_model::text;

use super::command_for;
use super::compare::{self, Age};
use super::header::BadRevision;
use super::installed::Installed;
use super::library::Library;
use crate::config::ConfigFile;

/// Returns at most one warning for each of these loops.
pub fn warnings(config: &ConfigFile, loops: &[Found]) -> Vec<Problem> {
    let each = |library: Library| -> Result<Vec<_>> {
        loops.iter().filter_map(|found| warning(&library, config, found).transpose()).collect()
    };
    Library::carried().and_then(each).unwrap_or_else(|error| {
        let message = format!("cannot compare the loops with the library: {error:#}");
        vec![Problem::warning_in_file(&config.fixed.manifests, message, "Report this as a bug in loopbot.")]
    })
}

fn warning(library: &Library, config: &ConfigFile, found: &Found) -> Result<Option<Problem>> {
    let name = found.name.as_str();
    let Some(set) = library.loops.get(name) else { return Ok(None) };
    // Loading the loop reads the same files, and has already reported any that cannot be read.
    let Ok(installed) = Installed::read(found) else { return Ok(None) };
    let evidence = match compare::age(set, &installed.files) {
        Ok(Age::Unrelated | Age::Current | Age::Newer { .. }) => return Ok(None),
        Ok(Age::OlderRevision { installed, library }) => {
            format!("it is at revision {installed}, and the library is at {library}")
        }
        Ok(Age::OlderFiles(files)) => {
            let paths = files.iter().map(|file| installed.path_of(file));
            let names = paths.map(|path| path.file_name().unwrap_or_default().to_string_lossy().into_owned());
            format!("the library has changed {}", text::list(names, 5))
        }
        Err(bad) => return Ok(Some(Problem::warning_in_file(&found.path, bad.to_string(), BadRevision::HELP))),
    };
    let message = format!("`{name}` is older than the loop in this loopbot's library: {evidence}");
    let help = format!(
        "Run `{}`. It replaces the files that nobody has edited, and shows the difference for the others.",
        command_for(config, name)?
    );
    Ok(Some(Problem::warning_in_file(&found.path, message, help)))
}
