//! Keeping each loop's CKS files current. They follow the store, so a crash can delay them and cannot spoil them.

use std::io::SeekFrom;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use loopbot_engine::policy;
use loopbot_model::{Finish, LoopName, Monitoring, Snapshot};
use loopbot_report::cks;
use loopbot_report::cks::LoopStatus;
use loopbot_store::{CksRevision, StoredValue, Tx};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::base::Base;
use crate::base::timing::{TICK, until_next};
use crate::catalog::{Catalog, manifests};
use crate::cluster::Cluster;
use crate::data_dir::{lock, loop_folder, put_whole};
use crate::error::file_error;
use crate::transaction::loops::state_of;

const LOOPS_AT_ONCE: u32 = 100;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The keys of `[defaults]` that the files were last brought up to date with.
#[derive(Default, Serialize, Deserialize)]
struct ShownDefaults(Monitoring);

impl StoredValue for ShownDefaults {
    const NAME: &str = "cks-defaults";
}

/// The files in the layout of CKS, which other tools read: `STATE.md`, `health.jsonl` and the rest.
pub struct CksFiles {
    pub(crate) base: Arc<Base>,
    pub(crate) cluster: Arc<dyn Cluster>,
    pub(crate) catalog: Arc<Catalog>,
}

impl CksFiles {
    pub(crate) async fn keep_current(self: Arc<Self>, is_a_takeover: bool, stop: CancellationToken) {
        // Another replica may have been writing the files, to its own disk.
        if is_a_takeover && let Some(Err(error)) = stop.run_until_cancelled(self.export(None)).await {
            tracing::error!(%error, "the CKS files may lack what has happened on other replicas");
        }
        let mut shown = None;
        while !stop.is_cancelled() {
            let defaults = Some(self.base.config().telemetry.defaults.clone());
            if (shown != defaults || self.base.may_have(|due, _| due.has_views_behind).await)
                && let Some(written) = stop.run_until_cancelled(self.update()).await
            {
                shown = defaults.filter(|_| written.is_ok());
                self.base
                    .health
                    .task_failed("The CKS files are not written", written.err().map(|error| error.to_string()));
            }
            stop.run_until_cancelled(tokio::time::sleep(until_next(POLL_INTERVAL))).await;
        }
    }

    /// Writes what has changed. One loop's trouble does not hold up the others.
    pub fn update(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            self.notice_new_defaults().await?;
            let mut after = String::new();
            let mut outcome = Ok(());
            while !self.base.store.read().await?.views_behind(&after, 1).await?.is_empty() {
                let _lock = self.lock().await?;
                let mut tx = self.base.store.read().await?;
                let mut done = Vec::new();
                for view in tx.views_behind(&after, LOOPS_AT_ONCE).await? {
                    let written = self.write_view(&mut tx, &view).await;
                    after = view.name.to_string();
                    outcome = outcome.and(written.map(|()| done.push(view)));
                }
                drop(tx);
                let mut tx = self.base.store.write().await?;
                for view in &done {
                    tx.view_is_written(view).await?;
                }
                tx.commit().await?;
            }
            outcome
        })
    }

    async fn notice_new_defaults(&self) -> Result<()> {
        let ShownDefaults(shown) = self.base.store.read().await?.stored().await?.unwrap_or_default();
        let defaults = self.base.config().telemetry.defaults.clone();
        if shown != defaults {
            let mut tx = self.base.store.write().await?;
            tx.outdate_views().await?;
            tx.set_stored(Some(&ShownDefaults(defaults))).await?;
            tx.commit().await?;
        }
        Ok(())
    }

    /// Rewrites all the files, for one loop or for every loop. Returns each loop's folder.
    pub async fn export(&self, only: Option<&str>) -> Result<Vec<(LoopName, PathBuf)>> {
        let _lock = self.lock().await?;
        let mut tx = self.base.store.read().await?;
        let on_disk = manifests::list(&self.base.setup.manifests)?;
        let mut names: std::collections::BTreeSet<_> = tx.viewed_loops().await?.into_iter().collect();
        names.extend(on_disk.iter().map(|found| found.name.clone()));
        if let Some(only) = only.filter(|only| !names.contains(*only)) {
            return Err(manifests::no_such_loop(only, &on_disk).into());
        }
        let mut folders = Vec::new();
        for name in names.into_iter().filter(|name| only.is_none_or(|only| only == name.as_str())) {
            self.write_view(&mut tx, &CksRevision { name: name.clone(), revision: 0, written: 0 }).await?;
            folders.push((name.clone(), loop_folder(&self.base.setup.data_dir, &name)));
        }
        Ok(folders)
    }

    /// Takes the lock on the CKS files, so that a terminal and the service do not both append the same line.
    pub(crate) async fn lock(&self) -> Result<std::fs::File> {
        loop {
            match lock::try_take(&self.base.setup.data_dir, lock::CKS)? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(TICK).await,
            }
        }
    }

    async fn write_view(&self, tx: &mut Tx, CksRevision { name, written, .. }: &CksRevision) -> Result<()> {
        let folder = loop_folder(&self.base.setup.data_dir, name);
        let new = tx.finishes_since(name, *written).await?;
        let latest = tx.last_finishes(name, cks::MOST_IN_A_LIST as u32).await?;
        for finish in &new {
            if tx.has_run(finish.run).await? {
                let text = cks::output(&tx.run(finish.run).await?.run, finish);
                put_whole(&folder.join(format!("output/{}.md", finish.run)), text).await?;
            }
        }
        if let Some(snapshot) = self.newest_version(tx, name).await? {
            let state = state_of(tx, name, self.base.now()).await?;
            let open = tx.findings(name).await?;
            let config = self.base.config();
            let status = LoopStatus {
                manifest: &snapshot.manifest,
                config: &config,
                state: &state,
                autonomy: policy::autonomy(&state.trust, &snapshot.manifest, &config),
                open: &open,
                latest: &latest,
            };
            for (file, text) in
                [("STATE.md", status.state()), ("state.json", status.state_json()), ("LOOP-DESIGN.md", status.design())]
            {
                if !tokio::fs::read(folder.join(file)).await.is_ok_and(|old| old == text.as_bytes()) {
                    put_whole(&folder.join(file), text).await?;
                }
            }
        }
        // This file is written last, so that whoever sees a run's line also finds the run's other files.
        let path = folder.join("health.jsonl");
        let lines = |all: &[Finish]| all.iter().map(|each| cks::health_line(name, each)).collect::<String>();
        let in_the_file = last_iteration(&path).await.filter(|_| *written > 0);
        let follows_on = |last: u32| {
            new.iter().map(|each| each.iteration).eq(last + 1..=latest.first().map_or(0, |newest| newest.iteration))
        };
        match in_the_file
            .filter(|last| follows_on(*last) && latest.first().map_or(0, |newest| newest.iteration) >= *last)
        {
            Some(_) if new.is_empty() => Ok(()),
            Some(_) => append(&path, &lines(&new)).await.map_err(file_error(&path)),
            None => put_whole(&path, lines(&tx.finishes_since(name, 0).await?)).await,
        }
    }

    /// Finds the loop's newest version. If no service is running, the store knows of no edits, so the disk is read
    /// first.
    async fn newest_version(&self, tx: &mut Tx, name: &LoopName) -> Result<Option<Arc<Snapshot>>> {
        let on_disk = || self.catalog.read(|found| found.name == *name).snapshot(name).ok().map(Arc::new);
        let known = match tx.last_good(name).await? {
            Some(snapshot) if self.cluster.is_served().await? => Some(snapshot),
            last_good => on_disk().or(last_good),
        };
        match tx.runs(Some(name), 10).await?.iter().find(|run| !run.is_rollback).filter(|_| known.is_none()) {
            Some(run) => Ok(Some(tx.run(run.name.id).await?.snapshot)),
            None => Ok(known),
        }
    }
}

/// Reads the iteration in the file's last line, or 0 if the file is empty. Returns `None` if that line is not whole.
async fn last_iteration(path: &Path) -> Option<u32> {
    let mut file = tokio::fs::File::open(path).await.ok()?;
    let mut end = Vec::new();
    file.seek(SeekFrom::Start(file.metadata().await.ok()?.len().saturating_sub(8192))).await.ok()?;
    if file.read_to_end(&mut end).await.ok()? == 0 {
        return Some(0);
    }
    let line = end.strip_suffix(b"\n")?.rsplit(|byte| *byte == b'\n').next()?;
    serde_json::from_slice::<serde_json::Value>(line).ok()?["iteration"].as_u64()?.try_into().ok()
}

async fn append(path: &Path, text: &str) -> std::io::Result<()> {
    let mut file = tokio::fs::File::options().append(true).open(path).await?;
    file.write_all(text.as_bytes()).await?;
    file.sync_data().await
}
