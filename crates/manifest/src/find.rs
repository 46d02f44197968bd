//! Which files are manifests, and which loop each stands for.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use loopbot_model::LoopName;

use crate::problem::{Problem, Problems};

const EXTENSIONS: [&str; 2] = ["yaml", "yml"];
const IN_FOLDER: [&str; 2] = ["loop.yaml", "loop.yml"];

/// A manifest that has not been read yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Found {
    /// The name of its file or folder.
    pub name: LoopName,
    /// The manifest's file.
    pub path: PathBuf,
}

/// Every `NAME.yaml` and `NAME/loop.yaml` (or `.yml`) in a folder, by name. A name with two files is listed once, and
/// `load` reports it.
pub fn find(folder: &Path) -> Result<Vec<Found>, Problem> {
    let unreadable = |error| {
        let help = "Create the folder, or set `manifests` in loopbot.toml.";
        Problem::in_file(folder, format!("cannot list the manifests: {error}"), help)
    };
    let mut entries: Vec<_> = fs::read_dir(folder).and_then(Iterator::collect).map_err(unreadable)?;
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    let mut found = BTreeMap::new();
    for entry in entries {
        // This runs every second, so it uses the file type from the listing instead of a `stat` for each plain file.
        let path = entry.path();
        let is_file = entry.file_type().is_ok_and(|kind| kind.is_file());
        // An entry that cannot be examined may be a loop's folder, so it is kept, and `load` reports the problem.
        let may_be_a_folder =
            |why: std::io::Error| why.kind() != std::io::ErrorKind::NotFound && path.extension().is_none();
        let (name, file) = if !is_file && path.metadata().map_or_else(may_be_a_folder, |found| found.is_dir()) {
            (lossy(path.file_name()), manifest_in(&path))
        } else {
            (lossy(path.file_stem()), EXTENSIONS.contains(&&*lossy(path.extension())).then_some(path))
        };
        // Skip hidden files, those that editors leave behind, and the tests of loops.
        let is_a_loop = !name.starts_with(['.', '#', '~']) && !name.ends_with('~') && !name.ends_with(".tests");
        if let Some(file) = file.filter(|_| is_a_loop) {
            found.entry(name).or_insert(file);
        }
    }
    Ok(found.into_iter().map(|(name, path)| Found { name: name.into(), path }).collect())
}

/// Finds the manifest in a loop's folder. A broken link or an unreadable folder counts as one, so that `load` reports
/// the problem and the loop does not silently vanish.
fn manifest_in(folder: &Path) -> Option<PathBuf> {
    let absent = |file: &PathBuf| file.symlink_metadata().is_err_and(|why| why.kind() == std::io::ErrorKind::NotFound);
    let is_system = folder.ends_with("lost+found");
    IN_FOLDER.iter().map(|name| folder.join(name)).find(|file| !is_system && !absent(file))
}

fn lossy(name: Option<&OsStr>) -> String {
    name.unwrap_or_default().to_string_lossy().into_owned()
}

pub(crate) struct Location {
    pub file: PathBuf,
    /// The folder that holds the file, as an absolute path.
    pub folder: PathBuf,
    /// The name that the loop should have.
    pub name: String,
    /// Whether all of the folder belongs to this loop.
    pub owns_folder: bool,
    /// Whether commands will know the loop by `name`.
    pub is_installed: bool,
}

pub(crate) fn locate(path: &Path) -> Result<Location, Problem> {
    let no_manifest = || Problem::in_file(path, "this folder has no loop.yaml", "Name a manifest, or a loop's folder.");
    let file = if path.is_dir() { manifest_in(path).ok_or_else(no_manifest)? } else { path.to_owned() };
    let absolute = std::path::absolute(&file)
        .map_err(|error| Problem::in_file(path, format!("cannot find the manifest: {error}"), "Check the path."))?;
    let mut folder = absolute.parent().unwrap_or(&absolute).to_owned();
    if folder.file_name().is_none() {
        // The path ends in `..`, so it has no name until it is resolved. Other paths stay unresolved, because a loop
        // behind a link takes the link's name.
        folder = folder.canonicalize().unwrap_or(folder);
    }
    let owns_folder = IN_FOLDER.contains(&&*lossy(file.file_name()));
    let name = lossy(if owns_folder { folder.file_name() } else { file.file_stem() });
    Ok(Location { file, folder, name, owns_folder, is_installed: false })
}

impl Location {
    pub fn file_name(&self) -> String {
        lossy(self.file.file_name())
    }

    /// Reports a second manifest for the same loop, since it would be left to chance which of them runs.
    pub fn report_duplicates(&self, problems: &mut Problems) {
        let Self { name, folder, .. } = self;
        if !EXTENSIONS.contains(&&*lossy(self.file.extension())) {
            return;
        }
        let Some(manifests) = (if self.owns_folder { folder.parent() } else { Some(folder.as_path()) }) else { return };
        let alone = EXTENSIONS.map(|extension| format!("{name}.{extension}"));
        for twin in alone.into_iter().chain(IN_FOLDER.map(|file| format!("{name}/{file}"))) {
            let path = manifests.join(&twin);
            if path != folder.join(self.file_name()) && path.is_file() {
                problems.file_error(format!("{twin} is also a manifest for `{name}`"), "Remove or rename one of them.");
            }
        }
    }
}
