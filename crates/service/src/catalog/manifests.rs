//! Finds and loads the manifests in a folder.

use std::collections::BTreeMap;
use std::path::Path;

use loopbot_manifest::{Found, Problem};
use loopbot_model::{Config, LoopName, Refusal, Snapshot, text};

/// Loads a manifest's snapshot. The error is its first mistake, in one line.
pub(crate) fn load(found: &Found, config: &Config) -> std::result::Result<Snapshot, String> {
    match found.load(Some(config)) {
        Ok(checked) => Ok(checked.snapshot),
        Err(problems) => {
            let errors: Vec<&Problem> = problems.iter().filter(|problem| problem.is_error()).collect();
            let first = errors.first().map(ToString::to_string).unwrap_or_default();
            Err(match errors.len() {
                0 | 1 => first,
                all => format!("{first} (`loopbot check` shows all {all} mistakes.)"),
            })
        }
    }
}

pub(crate) fn find(folder: &Path) -> std::result::Result<Vec<Found>, Refusal> {
    loopbot_manifest::find(folder).map_err(|problem| Refusal::BadInput(problem.to_string()))
}

/// Like [`find`], but returns an empty list if the folder is known not to exist.
pub(crate) fn list(folder: &Path) -> std::result::Result<Vec<Found>, Refusal> {
    if folder.try_exists().is_ok_and(|exists| !exists) { Ok(Vec::new()) } else { find(folder) }
}

pub(crate) fn no_such_loop(name: &str, all: &[Found]) -> Refusal {
    let hint = text::suggest(name, all.iter().map(|found| &found.name));
    Refusal::BadInput(format!("There is no loop `{}`. {hint}", text::one_line(name, 60)))
}

/// What a request may need of the manifests folder. It is read before the write lock is taken.
#[derive(Debug)]
pub(crate) struct LoopFiles {
    pub listing: std::result::Result<Vec<Found>, Refusal>,
    /// Each requested loop that exists, with its snapshot or its first mistake.
    pub loaded: BTreeMap<LoopName, std::result::Result<Snapshot, String>>,
}

impl Default for LoopFiles {
    fn default() -> Self {
        Self { listing: Ok(Vec::new()), loaded: BTreeMap::new() }
    }
}

impl LoopFiles {
    pub fn snapshot(&self, name: &LoopName) -> std::result::Result<Snapshot, Refusal> {
        match self.loaded.get(name) {
            Some(loaded) => loaded.clone().map_err(|why| Refusal::BadInput(format!("{name} cannot run. {why}"))),
            None => Err(self.missing(name)),
        }
    }

    /// Builds the refusal that says why this loop was not found.
    pub fn missing(&self, name: &LoopName) -> Refusal {
        self.listing.as_ref().map_or_else(Refusal::clone, |all| no_such_loop(name.as_str(), all))
    }
}
