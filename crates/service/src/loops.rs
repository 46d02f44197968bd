//! The loops in the manifests folder. Each is read when it is wanted, so an edit applies to the next run.

use std::path::Path;

use loopbot_manifest::{Found, Problem};
use loopbot_model::{Directory, Refusal, Snapshot, text};

use crate::turn::Turn;
use crate::{Result, Service};

/// The snapshot, or the first mistake in one line.
pub(crate) fn load(found: &Found, directory: &Directory) -> std::result::Result<Snapshot, String> {
    match found.load(Some(directory)) {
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

pub(crate) fn find(folder: &Path) -> Result<Vec<Found>> {
    Ok(loopbot_manifest::find(folder).map_err(|problem| Refusal::BadInput(problem.to_string()))?)
}

/// As [`find`], but a folder that is surely not there holds no loops.
pub(crate) fn list(folder: &Path) -> Result<Vec<Found>> {
    if folder.try_exists().is_ok_and(|exists| !exists) { Ok(Vec::new()) } else { find(folder) }
}

pub(crate) fn no_such_loop(name: &str, all: &[Found]) -> Refusal {
    let hint = text::suggest(name, all.iter().map(|found| &found.name));
    Refusal::BadInput(format!("There is no loop `{}`. {hint}", text::one_line(name, 60)))
}

impl Service {
    pub(crate) fn has_loop(&self, name: &str) -> bool {
        find(&self.setup.manifests).is_ok_and(|all| all.iter().any(|found| found.name.as_str() == name))
    }

    /// Before any step runs, as one may print the secret of another loop. What cannot be read is reported elsewhere.
    pub(crate) fn learn_every_secret(&self) {
        let names_one = |found: &&Found| {
            let text = std::fs::read(&found.path).map(|bytes| text::decode_lossy(&bytes));
            text.is_ok_and(|text| text.contains("secrets") || text.contains("token_env"))
        };
        for found in find(&self.setup.manifests).iter().flatten().filter(names_one) {
            load(found, &self.directory()).iter().for_each(|loaded| _ = self.runner.learn_secrets_of(&loaded.manifest));
        }
    }

    pub(crate) fn load_loop(&self, name: &str) -> Result<Snapshot> {
        let all = find(&self.setup.manifests)?;
        let found = all.iter().find(|found| found.name.as_str() == name).ok_or_else(|| no_such_loop(name, &all))?;
        let snapshot =
            load(found, &self.directory()).map_err(|why| Refusal::BadInput(format!("{name} cannot run. {why}")))?;
        self.runner.learn_secrets_of(&snapshot.manifest);
        Ok(snapshot)
    }
}

impl Turn<'_> {
    /// The version that a person's request is about. `read` is this process's own, if it has been read already.
    pub async fn version_of(&mut self, name: &str, read: Option<Snapshot>) -> Result<Snapshot> {
        let service = self.service;
        if service.store.is_shared()
            && let Some(theirs) = service.version_elsewhere(&mut self.tx, &name.into(), service.has_loop(name)).await?
        {
            return Ok(theirs);
        }
        read.map_or_else(|| service.load_loop(name), Ok)
    }
}
