//! Changes files so that a running service sees each one whole, in its old version or its new one.

use std::fs::{self, Metadata, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::installed::{read_text, target_of};

/// The service skips names that start with two dots, both among the manifests and inside a loop's folder.
const STAGING_PREFIX: &str = "..upgrade-";

/// A change that has been prepared. Dropping it leaves the file as it was.
pub enum Staged<'a> {
    Add { path: PathBuf, new: NamedTempFile },
    Replace { path: PathBuf, new: NamedTempFile, old: &'a str },
    Remove { path: PathBuf, old: &'a str },
}

impl<'a> Staged<'a> {
    /// The new file gets the owner and the mode of `sibling`, so whoever can read that file can read this one.
    pub fn add(path: &Path, text: &str, sibling: &Path) -> Result<Self> {
        ensure!(
            path.symlink_metadata().is_err(),
            "{} is a broken link, or is not a file. Move it aside.",
            path.display()
        );
        Ok(Self::Add { new: stage(path, text, sibling)?, path: path.to_owned() })
    }

    /// The file keeps its owner and its mode. If `path` is a link, the link stays and its target is replaced.
    pub fn replace(path: &Path, text: &str, old: &'a str) -> Result<Self> {
        let path = target_of(path)?;
        Ok(Self::Replace { new: stage(&path, text, &path)?, path, old })
    }

    /// If `path` is a link, only the link is removed.
    pub fn remove(path: &Path, old: &'a str) -> Self {
        Self::Remove { path: path.to_owned(), old }
    }

    pub fn commit(self) -> Result<()> {
        if let Self::Replace { path, old, .. } | Self::Remove { path, old } = &self {
            ensure!(read_text(path)? == *old, "{} changed during the upgrade. Run it again.", path.display());
        }
        let (result, path) = match self {
            Self::Add { path, new } => (new.persist_noclobber(&path).map(drop).map_err(|failed| failed.error), path),
            Self::Replace { path, new, .. } => (new.persist(&path).map(drop).map_err(|failed| failed.error), path),
            Self::Remove { path, .. } => (fs::remove_file(&path), path),
        };
        result.with_context(|| format!("cannot change {}", path.display()))
    }
}

/// Writes `text` to a temporary file beside `path`, with the owner and the mode of `model`.
fn stage(path: &Path, text: &str, model: &Path) -> Result<NamedTempFile> {
    let write = |model: Metadata| -> Result<NamedTempFile> {
        let folder = path.parent().context("it has no folder")?;
        fs::create_dir_all(folder)?;
        let mut staged = tempfile::Builder::new().prefix(STAGING_PREFIX).tempfile_in(folder)?;
        staged.write_all(text.as_bytes())?;
        let file = staged.as_file();
        let created = file.metadata()?;
        if (created.uid(), created.gid()) != (model.uid(), model.gid()) {
            fchown(file, Some(model.uid()), Some(model.gid())).context("its owner cannot be kept")?;
        }
        file.set_permissions(Permissions::from_mode(model.mode() & 0o7777))?;
        file.sync_all()?;
        Ok(staged)
    };
    fs::metadata(model).map_err(Into::into).and_then(write).map_err(|error| {
        anyhow::anyhow!(
            "cannot write {}: {error:#}. Run the upgrade as the owner of the loop's files, on a disk that can be written to.",
            path.display()
        )
    })
}
