//! Turns YAML into a checked loop, or into every mistake in it, each with its line and a suggestion.
//!
//! It never knows what time it is, runs nothing, and reads only the loop's own files.
//!
//! A manifest passes through four stages, and only a syntax error stops it early: `yaml` makes a tree that knows its
//! lines, `read` fills the types in `keys` from it, `check` judges the keys against each other and the config, and
//! `build` makes the model's `Loop`.

mod build;
mod cases;
mod check;
mod find;
mod folder;
mod hide;
mod keys;
mod outline;
mod problem;
mod read;
#[cfg(test)]
mod tests;
mod values;
pub mod yaml;

use std::path::Path;

use loopbot_model::{Config, Snapshot};
use schemars::generate::SchemaSettings;

pub use crate::cases::{Case, CommandOn, ExpectedEnding, GivenResult, TESTS, read_cases, tests_of};
pub use crate::find::{Found, find};
use crate::folder::Folder;
use crate::keys::Manifest;
use crate::outline::Outline;
pub use crate::problem::{Problem, Problems, Span};
use crate::read::Read;

/// A manifest with no errors.
#[derive(Debug, Clone)]
pub struct Checked {
    pub snapshot: Snapshot,
    pub warnings: Vec<Problem>,
}

/// Returns the manifest at a path, which is that file or a loop's folder.
pub fn manifest_at(path: &Path) -> Result<std::path::PathBuf, Problem> {
    find::locate(path).map(|location| location.file)
}

/// Reads and checks a manifest: a file, or a folder that holds `loop.yaml`.
///
/// Without a `config`, the names of hosts, people and channels are not checked. `Err` holds every error and every
/// warning, in line order.
pub fn load(path: &Path, config: Option<&Config>) -> Result<Checked, Vec<Problem>> {
    load_from(find::locate(path).map_err(|problem| vec![problem])?, config)
}

impl Found {
    /// Works like [`load`], but the loop's name must match its file or folder, or runs and commands would disagree.
    pub fn load(&self, config: Option<&Config>) -> Result<Checked, Vec<Problem>> {
        let location = find::locate(&self.path).map_err(|problem| vec![problem])?;
        load_from(find::Location { is_installed: true, ..location }, config)
    }
}

fn load_from(location: find::Location, config: Option<&Config>) -> Result<Checked, Vec<Problem>> {
    let (mut folder, text) = Folder::open(&location).map_err(|problem| vec![problem])?;
    let mut problems = Problems::new(&location.file, &text);
    location.report_duplicates(&mut problems);
    folder.take_the_rest(&mut problems);

    let manifest = yaml::parse(&mut problems).and_then(|tree| Manifest::read(&tree, "the manifest", &mut problems));
    let built = manifest.and_then(|manifest| {
        let outline = Outline::new(&manifest, &mut problems)?;
        let context = check::Context { manifest: &manifest, outline: &outline, location: &location, config };
        let loaded = check::everything(&context, &mut folder, &mut problems);
        build::build(&context, &loaded, folder.sha256())
    });

    let problems = problems.in_line_order();
    match built {
        Some(manifest) if !problems.iter().any(Problem::is_error) => {
            Ok(Checked { snapshot: Snapshot { manifest, files: folder.into_files() }, warnings: problems })
        }
        _ => Err(problems),
    }
}

/// The JSON Schema of a manifest, for editors. It knows keys and types; only `load` knows the rest.
pub fn json_schema() -> serde_json::Value {
    // Draft 7 is the newest that every YAML language server understands.
    SchemaSettings::draft07().into_generator().into_root_schema_for::<Manifest>().to_value()
}
