//! A run's folder follows it from replica to replica: fetched before a job, and stored with the job's result.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use loopbot_model::{FileTransfer, Files, Listing, RunId};
use loopbot_runner::{Log, Packed};
use loopbot_store::{Tx, Wanted};
use tokio::sync::MutexGuard;
use tokio_util::sync::CancellationToken;

use crate::base::setup::Setup;
use crate::base::timing::AFTER_A_STORE_ERROR;
use crate::base::{Base, locked};
use crate::cluster::replicas::{Replicas, machine_name};
use crate::error::file_error;
use crate::{Error, Result};

/// The limit on the files that one job has changed. It leaves room to spare beyond the largest artifact.
pub(super) const MOST_JOB_BYTES: u64 = 96 << 20;
const BETWEEN_LOG_UPDATES: Duration = Duration::from_secs(2);

/// Whether a run's local folder is known to be up to date. That lasts only while a job keeps the run on this replica.
type Folder = tokio::sync::Mutex<bool>;

#[derive(Default)]
pub(crate) struct Folders(Mutex<HashMap<RunId, Weak<Folder>>>);

/// One job's hold on its run's folder.
pub struct Checkout {
    folder: Arc<Folder>,
    before: Listing,
}

/// What goes into the store with a job's result.
pub struct JobFiles<'a> {
    run: RunId,
    place: String,
    files: Files,
    log: Option<(String, Vec<u8>)>,
    /// This lock makes parallel jobs store the versions of a file in order.
    _alone: Option<MutexGuard<'a, bool>>,
}

pub(super) fn whereabouts(setup: &Setup) -> String {
    format!("{}:{}", machine_name(), setup.data_dir.display())
}

impl Folders {
    /// Marks every folder as stale. After a gap in this replica's lease, any run may have been on another replica.
    pub fn forget_all(&self) {
        locked(&self.0).clear();
    }

    fn of(&self, run: RunId) -> Arc<Folder> {
        let mut all = locked(&self.0);
        all.retain(|_, folder| folder.strong_count() > 0);
        let folder = all.get(&run).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(run, Arc::downgrade(&folder));
        folder
    }
}

impl JobFiles<'_> {
    pub async fn save(&self, tx: &mut Tx) -> Result<()> {
        if let Some((name, bytes)) = &self.log {
            tx.save_log(self.run, name, bytes).await?;
        }
        Ok(tx.save_files(self.run, &self.files, &self.place).await?)
    }
}

impl Replicas {
    pub(super) async fn fetch_for_a_job(&self, run: RunId, give_up: &CancellationToken) -> Result<Checkout> {
        let folder = self.folders.of(run);
        let mut is_current = folder.lock().await;
        while !*is_current {
            match self.fetch_files(run, true).await {
                Err(error @ Error::Store(_)) if !give_up.is_cancelled() => {
                    tracing::error!(%error, "cannot fetch this run's files; will try again");
                    tokio::time::sleep(AFTER_A_STORE_ERROR).await;
                }
                fetched => *is_current = fetched.map(|()| true)?,
            }
        }
        let before = self.base.runner.list_files(run).await.map_err(file_error(&self.base.setup.data_dir))?;
        drop(is_current);
        Ok(Checkout { folder, before })
    }

    /// Fetches a run's files from the store. Unless `replaces` is set, it only adds missing files, so it disturbs no
    /// job.
    pub(super) async fn fetch_files(&self, run: RunId, replaces: bool) -> Result<()> {
        let here = self.base.runner.list_files(run).await.map_err(file_error(&self.base.setup.data_dir))?;
        let mut tx = self.base.store.read().await?;
        let stored = tx.files(run, &whereabouts(&self.base.setup)).await?;
        let lists_all = stored.get(FileTransfer::THE_REST) != Some(&Wanted::ItsOwn);
        let is_gone = |name: &String| stored.get(name).map_or(lists_all, |wanted| *wanted == Wanted::Nothing);
        let gone = here.keys().filter(|name| replaces && is_gone(name));
        let mut files: Files = gone.map(|name| (name.clone(), FileTransfer::Removed)).collect();
        for (name, wanted) in stored {
            if let Wanted::Version(version) = wanted
                && here.get(&name).is_none_or(|own| replaces && *own != version)
            {
                files.insert(name, FileTransfer::File(tx.content(run, version).await?));
            }
        }
        drop(tx);
        self.base.runner.unpack(run, files).await.map_err(file_error(&self.base.setup.data_dir))
    }

    /// Collects a job's files and log. Only a store failure is an error, as a result must not wait for a failing disk.
    pub(super) async fn collect_files<'a>(
        &self,
        run: RunId,
        held: Option<&'a Checkout>,
        log: &Log,
    ) -> Result<JobFiles<'a>> {
        let mut job_files =
            JobFiles { run, place: whereabouts(&self.base.setup), files: Files::new(), log: None, _alone: None };
        let mut notes = Vec::new();
        if let Some(Checkout { folder, before }) = held {
            let mut is_current = folder.lock().await;
            let packed = self.base.runner.pack(run, before.clone(), MOST_JOB_BYTES).await;
            Packed { files: job_files.files, notes } = packed.unwrap_or_else(|error| {
                tracing::error!(%error, "cannot read the files that this job wrote");
                Packed {
                    notes: vec![format!("the files that it wrote cannot be read, and are lost: {error}")],
                    ..Packed::default()
                }
            });
            if !job_files.files.is_empty() {
                self.base.store.add_contents(run, &job_files.files).await?;
            }
            *is_current = Arc::strong_count(folder) > 1;
            job_files._alone = Some(is_current);
        }
        let read =
            log.read(usize::MAX).unwrap_or_else(|error| Some(format!("[loopbot: cannot be read: {error}]\n").into()));
        let notes: String = notes.iter().map(|note| format!("[loopbot: {note}]\n")).collect();
        if read.is_some() || !notes.is_empty() {
            job_files.log = Some((log.name(), [read.unwrap_or_default(), notes.into()].concat()));
        }
        Ok(job_files)
    }
}

/// Tracks how much of a running job's log has been stored for the other replicas.
#[derive(Default)]
pub struct LiveLog {
    stored: Option<(u64, SystemTime)>,
    tried: Option<Instant>,
}

impl LiveLog {
    pub(super) async fn update(&mut self, base: &Base, run: RunId, log: &Log) {
        if self.tried.is_some_and(|at| at.elapsed() < BETWEEN_LOG_UPDATES) {
            return;
        }
        let Some(progress) = log.progress().filter(|now| self.stored != Some(*now)) else { return };
        let store = async {
            // Presses wait for the write lock, so only part of a long log is stored here. The whole is stored with the
            // result.
            let bytes = log.read(128 * 1024).map_err(file_error(&log.path))?.unwrap_or_default();
            let mut tx = base.store.write().await?;
            tx.save_log(run, &log.name(), &bytes).await?;
            Ok::<_, Error>(tx.commit().await?)
        };
        match store.await {
            Ok(()) => self.stored = Some(progress),
            Err(error) => tracing::warn!(%error, "the other replicas do not have this job's latest output"),
        }
        self.tried = Some(Instant::now());
    }
}
