//! Reads an installed loop's files from the manifests folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use loopbot_manifest::{Found, TESTS, tests_of};
use loopbot_model::text;
use walkdir::WalkDir;

use super::library::{Files, MANIFEST};
use super::plan;

/// A loop with more files than this, or with a larger file, cannot be loaded either.
const MOST_FILES: usize = 1000;
const MOST_BYTES: u64 = 8 * 1024 * 1024;

pub struct Installed {
    pub manifest: PathBuf,
    /// `None` for a loop that is one file, `NAME.yaml`.
    pub folder: Option<PathBuf>,
    pub files: Files,
}

impl Installed {
    pub fn read(found: &Found) -> Result<Self> {
        let manifest = found.path.clone();
        let has_folder = manifest.file_stem().is_some_and(|stem| stem == "loop");
        let folder = manifest.parent().filter(|_| has_folder).map(Path::to_owned);
        let mut files = Files::from([(MANIFEST.to_owned(), read_text(&manifest)?)]);
        if let Some(folder) = &folder {
            for path in files_in(folder)?.into_iter().filter(|path| *path != manifest) {
                files.insert(path.strip_prefix(folder)?.to_string_lossy().into_owned(), read_text(&path)?);
            }
        }
        if folder.is_none() && tests_of(&manifest).is_file() {
            files.insert(TESTS.to_owned(), read_text(&tests_of(&manifest))?);
        }
        Ok(Self { manifest, folder, files })
    }

    pub fn path_of(&self, file: &str) -> PathBuf {
        match &self.folder {
            Some(folder) if file != MANIFEST => folder.join(file),
            None if file == TESTS => tests_of(&self.manifest),
            _ => self.manifest.clone(),
        }
    }

    /// Finds those of `files` that a symbolic link in any loop points to, or that another loop names. It maps each to
    /// the path of that link, or of the file that names it.
    pub fn needed_elsewhere(&self, name: &str, files: &[&str], all: &[Found]) -> Result<BTreeMap<String, String>> {
        let mut needed = BTreeMap::new();
        for found in all.iter().filter(|_| !files.is_empty()) {
            let other = Self::read(found)
                .with_context(|| format!("cannot tell whether `{}` needs {}", found.name, text::list(files, 5)))?;
            for (other_file, text) in &other.files {
                let other_path = other.path_of(other_file);
                let other_target = target_of(&other_path)?;
                for file in files {
                    let path = self.path_of(file);
                    // The real file that a link points to does not need that link.
                    let is_only_its_target = path.is_symlink() && !other_path.is_symlink();
                    let is_linked = other_path != path && other_target == target_of(&path)? && !is_only_its_target;
                    let is_named = other.manifest != self.manifest && plan::names(text, &format!("{name}/{file}"));
                    if is_linked || is_named {
                        needed.entry((*file).to_owned()).or_insert_with(|| other_path.display().to_string());
                    }
                }
            }
        }
        Ok(needed)
    }
}

/// The file that `path` leads to, with every link resolved.
pub fn target_of(path: &Path) -> Result<PathBuf> {
    fs::canonicalize(path).with_context(|| format!("cannot resolve {}", path.display()))
}

/// Bytes that are not text are replaced, so such a file matches no version and counts as edited.
pub fn read_text(path: &Path) -> Result<String> {
    let read = || {
        // Opening a pipe would wait for ever.
        ensure!(fs::metadata(path)?.is_file(), "it is not a file");
        let mut bytes = Vec::new();
        File::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MOST_BYTES, "it is larger than {} MiB", MOST_BYTES >> 20);
        Ok(text::decode_lossy(&bytes))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Lists the same files that a run copies from the folder.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_skipped = |name: &str| name == ".git" || name.starts_with("..");
    let walk = WalkDir::new(folder).min_depth(1).follow_links(true).into_iter();
    let mut files = Vec::new();
    for (count, entry) in walk.filter_entry(|entry| !is_skipped(&entry.file_name().to_string_lossy())).enumerate() {
        ensure!(count < MOST_FILES, "{} holds more than {MOST_FILES} files", folder.display());
        match entry {
            Ok(entry) if entry.file_type().is_file() => files.push(entry.into_path()),
            Ok(_) => {}
            // This is a link to nothing, such as an editor's lock.
            Err(error) if error.io_error().is_some_and(|why| why.kind() == io::ErrorKind::NotFound) => {}
            Err(error) => bail!("cannot read {}: {error}", folder.display()),
        }
    }
    Ok(files)
}
