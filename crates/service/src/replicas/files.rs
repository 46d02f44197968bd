//! A run's folder follows it from replica to replica: fetched before a job, and stored with the job's result.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use loopbot_model::{Carried, Files, Listing, RunId};
use loopbot_runner::{Log, Packed};
use loopbot_store::{Tx, Wanted};
use tokio::sync::MutexGuard;

use crate::owner::{AFTER_A_STORE_ERROR, Owner};
use crate::{Error, Result, Service, Setup, file_error, locked};

/// Of what one job has changed. It leaves room beside the largest artifact.
pub(super) const MOST_BYTES: u64 = 96 << 20;
const BETWEEN_LOG_UPDATES: Duration = Duration::from_secs(2);

/// Whether it is known to be up to date. That holds only while a job here keeps its run from going elsewhere.
type Folder = tokio::sync::Mutex<bool>;

#[derive(Default)]
pub(crate) struct Folders(Mutex<HashMap<RunId, Weak<Folder>>>);

/// One job's hold on its run's folder.
pub(crate) struct Checkout {
    folder: Arc<Folder>,
    before: Listing,
}

/// What goes into the store with a job's result.
pub(crate) struct Parcel<'a> {
    run: RunId,
    files: Files,
    log: Option<(String, Vec<u8>)>,
    /// So that parallel jobs store the versions of a file in order.
    _alone: Option<MutexGuard<'a, bool>>,
}

pub(super) fn whereabouts(setup: &Setup) -> String {
    format!("{}:{}", super::machine_name(), setup.data_dir.display())
}

impl Folders {
    fn of(&self, run: RunId) -> Arc<Folder> {
        let mut all = locked(&self.0);
        all.retain(|_, folder| folder.strong_count() > 0);
        let folder = all.get(&run).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(run, Arc::downgrade(&folder));
        folder
    }
}

impl Parcel<'_> {
    pub async fn save(&self, tx: &mut Tx, setup: &Setup) -> Result<()> {
        if let Some((name, bytes)) = &self.log {
            tx.save_log(self.run, name, bytes).await?;
        }
        Ok(tx.save_files(self.run, &self.files, &whereabouts(setup)).await?)
    }
}

impl Service {
    pub(crate) async fn check_out(&self, owner: &Owner, run: RunId, uses_files: bool) -> Result<Option<Checkout>> {
        if !(uses_files && self.store.is_shared()) {
            return Ok(None);
        }
        let folder = owner.folders.of(run);
        let mut is_current = folder.lock().await;
        while !*is_current {
            match self.fetch_files(run, true).await {
                Err(error @ Error::Store(_)) if !owner.letting_go.is_cancelled() => {
                    tracing::error!(%error, "cannot fetch this run's files; will try again");
                    tokio::time::sleep(AFTER_A_STORE_ERROR).await;
                }
                fetched => *is_current = fetched.map(|()| true)?,
            }
        }
        let before = self.runner.list_files(run).await.map_err(file_error(&self.setup.data_dir))?;
        drop(is_current);
        Ok(Some(Checkout { folder, before }))
    }

    /// Unless it `replaces`, it only adds what is missing, and so cannot disturb a job.
    pub(crate) async fn fetch_files(&self, run: RunId, replaces: bool) -> Result<()> {
        let here = self.runner.list_files(run).await.map_err(file_error(&self.setup.data_dir))?;
        let mut tx = self.store.read().await?;
        let stored = tx.files(run, &whereabouts(&self.setup)).await?;
        let lists_all = stored.get(Carried::THE_REST) != Some(&Wanted::ItsOwn);
        let is_gone = |name: &String| stored.get(name).map_or(lists_all, |wanted| *wanted == Wanted::Nothing);
        let gone = here.keys().filter(|name| replaces && is_gone(name));
        let mut files: Files = gone.map(|name| (name.clone(), Carried::Removed)).collect();
        for (name, wanted) in stored {
            if let Wanted::Version(version) = wanted
                && here.get(&name).is_none_or(|own| replaces && *own != version)
            {
                files.insert(name, Carried::File(tx.content(run, version).await?));
            }
        }
        drop(tx);
        self.runner.unpack(run, files).await.map_err(file_error(&self.setup.data_dir))
    }

    /// Only the store's trouble is an error. A job's result must not wait for a disk that fails.
    pub(crate) async fn check_in<'a>(&self, run: RunId, held: Option<&'a Checkout>, log: &Log) -> Result<Parcel<'a>> {
        let mut parcel = Parcel { run, files: Files::new(), log: None, _alone: None };
        if !self.store.is_shared() {
            return Ok(parcel);
        }
        let mut notes = Vec::new();
        if let Some(Checkout { folder, before }) = held {
            let mut is_current = folder.lock().await;
            let packed = self.runner.pack(run, before.clone(), MOST_BYTES).await;
            Packed { files: parcel.files, notes } = packed.unwrap_or_else(|error| {
                tracing::error!(%error, "cannot read the files that this job wrote");
                Packed {
                    notes: vec![format!("the files that it wrote cannot be read, and are lost: {error}")],
                    ..Packed::default()
                }
            });
            if !parcel.files.is_empty() {
                self.store.add_contents(run, &parcel.files).await?;
            }
            *is_current = Arc::strong_count(folder) > 1;
            parcel._alone = Some(is_current);
        }
        let read =
            log.read(usize::MAX).unwrap_or_else(|error| Some(format!("[loopbot: cannot be read: {error}]\n").into()));
        let notes: String = notes.iter().map(|note| format!("[loopbot: {note}]\n")).collect();
        if read.is_some() || !notes.is_empty() {
            parcel.log = Some((log.name(), [read.unwrap_or_default(), notes.into()].concat()));
        }
        Ok(parcel)
    }
}

/// A running job's log, as the other replicas have it.
#[derive(Default)]
pub(crate) struct LiveLog {
    stored: Option<(u64, SystemTime)>,
    tried: Option<Instant>,
}

impl LiveLog {
    pub async fn update(&mut self, service: &Service, run: RunId, log: &Log) {
        if !service.store.is_shared() || self.tried.is_some_and(|at| at.elapsed() < BETWEEN_LOG_UPDATES) {
            return;
        }
        let Some(progress) = log.progress().filter(|now| self.stored != Some(*now)) else { return };
        let store = async {
            // It is written under the lock that presses wait for, so all of a long one comes only with the result.
            let bytes = log.read(128 * 1024).map_err(file_error(&log.path))?.unwrap_or_default();
            let mut tx = service.store.write().await?;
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
