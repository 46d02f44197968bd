//! A program's home for one job: empty, private and away from `data_dir`, so that no setting or login comes with it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use loopbot_model::{Exit, JobId};
use tempfile::TempDir;
use tokio::process::Command;

use crate::blocking;
use crate::files::folder::make_private;

/// The folder is also removed when this value is dropped.
pub(super) struct Home(TempDir);

impl Home {
    pub fn make(job: JobId) -> Result<Self, Exit> {
        let private = Permissions::from_mode(0o700);
        let home = Self(tempfile::Builder::new().prefix(&prefix(job)).permissions(private).tempdir().map_err(trouble)?);
        ["home", "work", "tmp"].iter().try_for_each(|name| make_private(&home.0.path().join(name))).map_err(trouble)?;
        Ok(home)
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("home")
    }

    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf, Exit> {
        let path = self.path().join(name);
        fs::write(&path, text).map_err(trouble)?;
        Ok(path)
    }

    pub fn apply_to(&self, command: &mut Command) {
        let root = self.0.path();
        command.env("HOME", self.path()).env("TMPDIR", root.join("tmp")).current_dir(root.join("work"));
        // The temporary folder may itself lie in a repository.
        command.env("GIT_CEILING_DIRECTORIES", root);
    }

    pub async fn remove(self) {
        let path = self.0.path().to_owned();
        warn(&path, blocking(|| self.0.close()).await);
    }
}

/// Removes the homes that a job left behind in a crash.
pub(crate) fn remove_homes(job: JobId) {
    let temporary = std::env::temp_dir();
    let prefix = prefix(job);
    let remove = |entry: io::Result<fs::DirEntry>| match entry? {
        entry if entry.file_name().to_string_lossy().starts_with(&prefix) => fs::remove_dir_all(entry.path()),
        _ => Ok(()),
    };
    warn(&temporary, fs::read_dir(&temporary).and_then(|mut entries| entries.try_for_each(remove)));
}

/// The start of a home's name. `look.sh` recognises it, and keeps agents out of these folders.
fn prefix(job: JobId) -> String {
    format!("loopbot-agent-{}-{}-", job.run, job.serial)
}

fn trouble(error: io::Error) -> Exit {
    Exit::NotStarted(format!("its home cannot be made: {error}; give loopbot a `TMPDIR` that it can write"))
}

fn warn(path: &Path, removed: io::Result<()>) {
    if let Err(error) = removed {
        tracing::warn!(path = %path.display(), %error, "could not remove an agent's home");
    }
}
