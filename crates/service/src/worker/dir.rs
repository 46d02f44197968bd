//! A worker's folder. Each job gets its own numbered place in it, which holds only the files that the job has brought.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use loopbot_model::{JobId, RunId};
use loopbot_runner::{RunFolder, Runner};

use crate::Result;
use crate::data_dir::lock;
use crate::data_dir::private::make_private;

/// This folder has a file for each job that may be killed after a crash. The file names the job's place.
const JOB_FILES: &str = "jobs";
const PLACES: &str = "places";
const KEPT: &str = "kept";
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) struct WorkerDir {
    pub folder: PathBuf,
    _lock: File,
}

impl WorkerDir {
    /// Takes the first free worker folder, because several workers and the bot may share one `data_dir`. After a
    /// restart, a worker finds the same folder again.
    pub fn take(data_dir: &Path) -> Result<Self> {
        let mut number = 1;
        loop {
            let folder = data_dir.join(format!("workers/{number}"));
            [JOB_FILES, KEPT].into_iter().try_for_each(|name| make_private(&folder.join(name)))?;
            match lock::try_take(&folder, lock::STEPS)? {
                Some(lock) => return Ok(Self { folder, _lock: lock }),
                None => number += 1,
            }
        }
    }

    /// Clears up after a worker that was killed here. A job that cannot run again may still be at work, and is left
    /// alone.
    pub async fn clear_up(&self, runner: &Runner) -> io::Result<()> {
        for mark in paths_in(&self.folder.join(JOB_FILES))? {
            let name = mark.file_name().and_then(|name| name.to_str()?.split_once('.'));
            if let Some((run, serial)) = name.and_then(|(run, serial)| run.parse().ok().zip(serial.parse().ok())) {
                runner.end_leftovers(JobId { run, serial }).await?;
                let place = fs::read_to_string(&mark)?.parse().ok();
                place.into_iter().try_for_each(|place| RunFolder::new(&self.place(place), run).remove())?;
            }
            fs::remove_file(mark)?;
        }
        paths_in(&self.folder.join(PLACES))?.iter().try_for_each(|place| remove_old(place))?;
        self.remove_what_was_kept()
    }

    /// Returns the path of a place, which serves a job as its `data_dir`.
    pub fn place(&self, number: usize) -> PathBuf {
        self.folder.join(PLACES).join(number.to_string())
    }

    /// Gives a job the first free place, so that jobs which follow each other find their files under the same path.
    pub fn admit(&self, job: JobId, idempotent: bool) -> io::Result<usize> {
        let mut number = 1;
        loop {
            let folder = RunFolder::new(&self.place(number), job.run);
            folder.path().parent().map(fs::create_dir_all).transpose()?;
            match fs::create_dir(folder.path()) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
                made if idempotent => {
                    return made.and_then(|()| fs::write(self.job_file(job), number.to_string())).map(|()| number);
                }
                made => return made.map(|()| number),
            }
        }
    }

    pub fn clear(&self, job: JobId, place: usize) -> io::Result<()> {
        RunFolder::new(&self.place(place), job.run).remove()?;
        if self.job_file(job).exists() { fs::remove_file(self.job_file(job)) } else { Ok(()) }
    }

    /// Where [`Self::keep`] puts a job's folder.
    pub fn kept(&self, job: JobId) -> RunFolder {
        RunFolder::new(&self.folder.join(KEPT).join(job.serial.to_string()), job.run)
    }

    /// Keeps a job's folder for a week, because it holds something that the bot will never receive.
    pub fn keep(&self, job: JobId, place: usize) -> io::Result<()> {
        let kept = self.kept(job);
        kept.path().parent().map(fs::create_dir_all).transpose()?;
        fs::rename(RunFolder::new(&self.place(place), job.run).path(), kept.path())?;
        self.remove_what_was_kept()
    }

    fn remove_what_was_kept(&self) -> io::Result<()> {
        paths_in(&self.folder.join(KEPT))?.iter().try_for_each(|place| remove_old(place))
    }

    fn job_file(&self, job: JobId) -> PathBuf {
        self.folder.join(JOB_FILES).join(format!("{}.{}", job.run, job.serial))
    }
}

fn remove_old(place: &Path) -> io::Result<()> {
    for path in paths_in(&place.join("runs"))? {
        let is_old = path.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEPT_FOR);
        let run = path.file_name().and_then(|name| name.to_str()?.parse::<RunId>().ok()).filter(|_| is_old);
        run.into_iter().try_for_each(|run| RunFolder::new(place, run).remove())?;
    }
    Ok(())
}

fn paths_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    crate::data_dir::paths_in(folder).map_err(io::Error::other)
}
