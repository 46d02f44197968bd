//! The library as an upgrade needs it: the text of each file today, and the hash of each earlier version.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow};
use include_dir::{Dir, DirEntry};
use loopbot_manifest::TESTS;
use loopbot_model::{Sha256, text};

use super::header;
use crate::init::library::{FILES, SCHEMA};

/// A loop's files are keyed by their paths in its folder. The manifest has this key, whatever its file is called.
pub const MANIFEST: &str = "loop.yaml";

const HASHES: &str = include_str!("library-hashes.txt");
/// In the list of hashes, `PATH#objective` stands for the objective of the manifest at `PATH`.
const OBJECTIVE: &str = "#objective";

/// Text by path, with no byte-order mark and with LF line ends.
pub type Files = BTreeMap<String, String>;

#[derive(Default)]
pub struct Library {
    pub loops: BTreeMap<String, FileSet>,
    /// This set has one file, the JSON Schema.
    pub schema: FileSet,
}

/// Files that are upgraded together.
#[derive(Default)]
pub struct FileSet {
    pub current: Files,
    /// Every version of each file, including the files that have been dropped.
    versions: BTreeMap<String, BTreeSet<Sha256>>,
    objectives: BTreeSet<Sha256>,
}

impl Library {
    /// Returns the library that is built into this binary.
    pub fn carried() -> Result<Self> {
        Self::new(carried_files(), HASHES).context("this build's list of library hashes is broken")
    }

    /// Paths in `files` and in `hashes` are relative to the manifests folder. The current versions need not be listed.
    pub fn new(files: Files, hashes: &str) -> Result<Self> {
        let mut library = Self::default();
        for line in hashes.lines().map(str::to_owned).chain(hash_lines(&files)) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let (hash, path) = line.split_once("  ").with_context(|| format!("`{line}` is not a hash and a path"))?;
            let hash = Sha256::try_from(hash.to_owned()).map_err(|why| anyhow!(why))?;
            if let Some(manifest) = path.strip_suffix(OBJECTIVE) {
                library.place_of(manifest).0.objectives.insert(hash);
            } else {
                let (set, file) = library.place_of(path);
                set.versions.entry(file).or_default().insert(hash);
            }
        }
        for (path, text) in files {
            let (set, file) = library.place_of(&path);
            set.current.insert(file, text);
        }
        // A loop that the library has dropped altogether now belongs to whoever has a copy.
        library.loops.retain(|_, set| set.current.contains_key(MANIFEST));
        Ok(library)
    }

    /// The set that a path belongs to, and its key there.
    fn place_of(&mut self, path: &str) -> (&mut FileSet, String) {
        match loop_and_file(path) {
            Some((name, file)) => (self.loops.entry(name.to_owned()).or_default(), file.to_owned()),
            None => (&mut self.schema, SCHEMA.to_owned()),
        }
    }
}

impl FileSet {
    /// Whether the library has ever had a file of this name.
    pub fn has_had(&self, file: &str) -> bool {
        self.versions.contains_key(file)
    }

    /// Whether `text` is exactly a version of this file, old or current.
    pub fn is_unedited(&self, file: &str, text: &str) -> bool {
        self.versions.get(file).is_some_and(|versions| versions.contains(&Sha256::of(text)))
    }

    /// Whether the library has had more than one version of this file.
    pub fn has_changed(&self, file: &str) -> bool {
        self.versions.get(file).is_some_and(|versions| versions.len() > 1)
    }

    pub fn has_had_objective(&self, objective: &str) -> bool {
        self.objectives.contains(&Sha256::of(objective))
    }
}

/// Splits a path into a loop's name and its file. Returns `None` for the schema, which belongs to no loop.
fn loop_and_file(path: &str) -> Option<(&str, &str)> {
    let tests = path.strip_suffix(TESTS).and_then(|name| Some((name.strip_suffix('.')?, TESTS)));
    (path != SCHEMA).then(|| path.split_once('/').or(tests).unwrap_or((path.trim_end_matches(".yaml"), MANIFEST)))
}

fn carried_files() -> Files {
    fn collect(folder: &Dir, files: &mut Files) {
        for entry in folder.entries() {
            match entry {
                DirEntry::Dir(inner) => collect(inner, files),
                DirEntry::File(file) => {
                    files.insert(file.path().to_string_lossy().into_owned(), text::decode_lossy(file.contents()));
                }
            }
        }
    }
    let mut files = Files::new();
    collect(&FILES, &mut files);
    files
}

/// The lines that the list of hashes must have for these files.
pub fn hash_lines(files: &Files) -> Vec<String> {
    let mut lines = Vec::new();
    for (path, text) in files {
        lines.push(format!("{}  {path}", Sha256::of(text)));
        if matches!(loop_and_file(path), Some((_, MANIFEST))) {
            lines.extend(header::objective(text).map(|words| format!("{}  {path}{OBJECTIVE}", Sha256::of(words))));
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn library_hashes_are_up_to_date() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/init/upgrade/library-hashes.txt");
        let missing = || {
            let listed = fs::read_to_string(path).unwrap();
            let mut lines = hash_lines(&carried_files());
            lines.retain(|line| !listed.lines().any(|listed| listed == line));
            lines
        };
        if std::env::var_os("UPDATE_LIBRARY").is_some() {
            let added: String = missing().iter().map(|line| format!("{line}\n")).collect();
            fs::write(path, fs::read_to_string(path).unwrap() + &added).unwrap();
        }
        assert_eq!(
            missing(),
            [""; 0],
            "manifests/ has changed. If people who have edited their copy of a loop should hear of it, raise that \
             loop's `# Library revision`. Then run `UPDATE_LIBRARY=1 cargo test --lib library_hashes`."
        );
    }

    #[test]
    fn each_carried_loop_has_a_revision_and_an_objective_that_can_be_read() {
        let library = Library::carried().unwrap();
        assert!(library.loops.len() >= 10 && library.schema.current.contains_key(SCHEMA));
        for (name, set) in &library.loops {
            let manifest = &set.current[MANIFEST];
            assert!(header::revision(manifest).is_ok() && header::objective(manifest).is_some(), "{name}");
        }
    }

    #[test]
    fn a_broken_list_is_an_error() {
        for (list, words) in [("abc", "`abc` is not a hash and a path"), ("abc  a.yaml", "`abc` is not a SHA-256")] {
            assert_eq!(Library::new(Files::new(), list).err().unwrap().to_string(), words);
        }
    }
}
