//! A run's folder: `work/` for its steps, `loop/` for its snapshot, `logs/`, and `repo.git/` for its worktree.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use loopbot_model::{HostName, Job, JobId, RunId, SnapshotFile, StepId};
use uuid::Uuid;

use crate::Log;

/// The folder `data_dir/runs/RUN_ID`. It is not created until a job needs it.
#[derive(Debug, Clone)]
pub struct RunFolder {
    path: PathBuf,
}

impl RunFolder {
    pub fn new(data_dir: &Path, run: RunId) -> Self {
        Self { path: data_dir.join("runs").join(run.to_string()) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where steps work and artifacts are kept.
    pub fn work(&self) -> PathBuf {
        self.path.join("work")
    }

    /// Removes the folder and all that is in it, even what a step has made read-only. It follows no links.
    pub fn remove(&self) -> io::Result<()> {
        crate::worktree::disk::remove(&self.path)
    }

    /// Lists the run's logs in job order. A run with no folder yet has none.
    pub fn logs(&self) -> io::Result<Vec<Log>> {
        let entries = match fs::read_dir(self.path.join("logs")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut logs = Vec::new();
        for entry in entries {
            logs.extend(Log::at(entry?.path()));
        }
        logs.sort_by_key(|log| log.serial);
        Ok(logs)
    }

    /// Where a job's log is, or will be.
    pub fn log(&self, job: JobId, step: &StepId, host: Option<&HostName>) -> Log {
        let path = self.path.join("logs").join(Log::file_name(job, step, host));
        Log { serial: job.serial, step: step.clone(), host: host.cloned(), path }
    }

    pub fn log_of(&self, job: &Job) -> Log {
        self.log(job.id, &job.step, job.host.as_ref())
    }

    pub(crate) fn snapshot(&self) -> PathBuf {
        self.path.join("loop")
    }

    pub(crate) fn make_work(&self) -> io::Result<()> {
        make_private(&self.work())
    }

    pub(crate) fn trouble(&self, error: &io::Error) -> String {
        format!("the run's folder {} cannot be written: {error}", self.path.display())
    }

    /// Writes the files that are missing from `loop/`, or that a step has changed.
    pub(crate) fn write_snapshot(&self, files: &BTreeMap<String, SnapshotFile>) -> io::Result<()> {
        make_private(&self.snapshot())?;
        for (name, file) in files {
            let path = within(&self.snapshot(), name)?;
            let same_size = fs::metadata(&path).is_ok_and(|found| found.len() == file.bytes.len() as u64);
            if !(same_size && fs::read(&path).is_ok_and(|found| found == file.bytes)) {
                let mut draft = self.draft(if file.executable { 0o700 } else { 0o600 })?;
                draft.file.write_all(&file.bytes)?;
                draft.put(&path)?;
            }
        }
        Ok(())
    }

    pub(crate) fn draft(&self, mode: u32) -> io::Result<Draft> {
        make_private(&self.path)?;
        let path = self.path.join(format!(".draft-{}", Uuid::new_v4().simple()));
        let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&path)?;
        Ok(Draft { file, path })
    }
}

/// A file that other jobs see whole or not at all. It is removed unless it is put in place.
pub(crate) struct Draft {
    pub file: fs::File,
    pub path: PathBuf,
}

impl Draft {
    pub fn put(self, place: &Path) -> io::Result<()> {
        place.parent().map(make_private).transpose()?;
        fs::rename(&self.path, place)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_file(&self.path)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(path = %self.path.display(), %error, "could not remove an unfinished file");
        }
    }
}

/// Creates a folder that only the bot's user can enter, since it may hold what hosts have printed.
pub(crate) fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

pub(crate) fn within(folder: &Path, name: &str) -> io::Result<PathBuf> {
    let name = Path::new(name);
    let stays = name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if !stays || name.file_name().is_none() {
        let why = format!("`{}` is not a file inside the run's folder", name.display());
        return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
    }
    Ok(folder.join(name))
}
