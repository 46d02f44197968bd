//! Removing what has been over for long enough, a little at a time so that no press waits for it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::NaiveDate;
use loopbot_model::{LoopName, RunId, Timestamp, time};
use loopbot_runner::RunFolder;
use loopbot_store::Sweep;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::base::Base;
use crate::base::timing::before;
use crate::data_dir::{loop_folder, paths_in, unless_absent};
use crate::error::file_error;
use crate::jobs::recovery::sweep_worktrees;
use crate::observe::cks::CksFiles;

const BETWEEN_SWEEPS: Duration = Duration::from_secs(3600);
const AFTER_A_FAILURE: Duration = Duration::from_secs(60);
const ROWS_AT_ONCE: i64 = 100;
/// A batch takes no further run once it has held the write lock for this long.
const LONGEST_BATCH: Duration = Duration::from_millis(3);
/// A terminal does not queue for the write lock, and gets it only in a gap.
const BETWEEN_BATCHES: Duration = Duration::from_millis(10);
/// How much faster than real time the clock may move before it is doubted.
const FASTEST_CLOCK: u32 = 24;

pub struct Sweeper {
    pub(crate) base: Arc<Base>,
    pub(crate) cks: Arc<CksFiles>,
}

impl Sweeper {
    pub(crate) async fn keep_sweeping(self: Arc<Self>, stop: CancellationToken) {
        let mut now = self.base.now();
        while let Some(swept) = stop.run_until_cancelled(self.sweep(now)).await {
            let pause = if swept.is_ok() { BETWEEN_SWEEPS } else { AFTER_A_FAILURE };
            self.base.health.task_failed("Old data is not removed", swept.err().map(|error| error.to_string()));
            stop.run_until_cancelled(sleep(pause)).await;
            // If the clock jumps a year ahead for an hour, that must not cause every run to be removed.
            now = self.base.now().min(time::after(now, FASTEST_CLOCK * pause));
        }
    }

    /// Removes this replica's folders of removed runs. Every replica does this, whereas only the leader sweeps the
    /// store.
    pub(crate) async fn keep_clearing_copies(self: Arc<Self>, stop: CancellationToken) {
        while let Some(cleared) = stop.run_until_cancelled(self.clear_copies()).await {
            self.base
                .health
                .task_failed("Old runs' folders are not removed", cleared.err().map(|error| error.to_string()));
            stop.run_until_cancelled(sleep(BETWEEN_SWEEPS)).await;
        }
    }

    async fn clear_copies(&self) -> Result<()> {
        for path in paths_in(&self.base.setup.data_dir.join("runs"))? {
            let Some(run) = path.file_name().and_then(|name| name.to_str()?.parse().ok()) else { continue };
            let mut tx = self.base.store.read().await?;
            // A run that the store has never known is from before a restore, and its folder is left for people to read.
            if !tx.has_run(run).await? && tx.has_finished(run).await? {
                let folder = RunFolder::new(&self.base.setup.data_dir, run);
                on_disk(move || folder.remove().map_err(file_error(folder.path()))).await?;
            }
        }
        sweep_worktrees(&self.base).await
    }

    /// Removes all that `[retention]` no longer keeps. One part's trouble does not hold up the others.
    pub async fn sweep(&self, now: Timestamp) -> Result<()> {
        let retention = self.base.config().retention;
        let mut outcomes = Vec::new();
        if let Some(kept) = retention.runs {
            outcomes.push(self.remove_runs(before(now, kept)).await);
        }
        outcomes.push(self.remove_remains().await);
        outcomes.push(self.in_batches(Sweep::UNUSED_SNAPSHOTS, now).await);
        outcomes.push(self.in_batches(Sweep::OLD_MEASUREMENTS, now).await);
        if let Some(kept) = retention.history {
            outcomes.push(self.in_batches(Sweep::STAMP_SENT_MESSAGES, now).await);
            for sweep in Sweep::HISTORY {
                outcomes.push(self.in_batches(sweep, before(now, kept)).await);
            }
            let folder = self.base.setup.data_dir.join(".triage");
            let oldest = before(now, kept).date_naive();
            outcomes.push(on_disk(move || remove_triage_files(&folder, oldest)).await);
        }
        outcomes.into_iter().collect()
    }

    async fn in_batches(&self, sweep: Sweep, time: Timestamp) -> Result<()> {
        loop {
            let due = self.base.store.read().await?.due_for(sweep, time, ROWS_AT_ONCE).await?;
            if due == 0 {
                return Ok(());
            }
            let mut tx = self.base.store.write().await?;
            tx.sweep(sweep, time, due).await?;
            tx.commit().await?;
            sleep(BETWEEN_BATCHES).await;
        }
    }

    async fn remove_runs(&self, ended_before: Timestamp) -> Result<()> {
        let mut from = Timestamp::UNIX_EPOCH;
        loop {
            let old = self.base.store.read().await?.old_runs(from..ended_before).await?;
            if old.is_empty() {
                return Ok(());
            }
            let mut tx = self.base.store.write().await?;
            let began = Instant::now();
            for (run, ended_at) in old {
                tx.remove_run(run, ended_before).await?;
                from = ended_at;
                if began.elapsed() > LONGEST_BATCH {
                    break;
                }
            }
            tx.commit().await?;
            sleep(BETWEEN_BATCHES).await;
        }
    }

    /// Removes the files of removed runs. The store lists each run until its files have gone, so a crash leaves none
    /// behind.
    async fn remove_remains(&self) -> Result<()> {
        let mut after = None;
        let mut outcome = Ok(());
        loop {
            let remains = self.base.store.read().await?.remains(after).await?;
            let mut gone = Vec::new();
            let Some((last, _)) = remains.last() else { return outcome };
            after = Some(*last);
            for (run, name) in remains {
                outcome = outcome.and(self.remove_files(run, &name).await.map(|()| gone.push(run)));
            }
            let mut tx = self.base.store.write().await?;
            for run in gone {
                tx.files_are_removed(run).await?;
            }
            tx.commit().await?;
        }
    }

    async fn remove_files(&self, run: RunId, name: &LoopName) -> Result<()> {
        let folder = RunFolder::new(&self.base.setup.data_dir, run);
        on_disk(move || folder.remove().map_err(file_error(folder.path()))).await?;
        // Without this lock, `export` could write the page again from what it had read earlier.
        let _lock = self.cks.lock().await?;
        let page = loop_folder(&self.base.setup.data_dir, name).join(format!("output/{run}.md"));
        unless_absent(tokio::fs::remove_file(&page).await).map_err(file_error(&page))
    }
}

async fn on_disk(work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        // The process is ending.
        Err(_) => Ok(()),
    })
}

/// Removes old triage files, but only those that are named as the digest names them.
fn remove_triage_files(folder: &Path, oldest: NaiveDate) -> Result<()> {
    let day = |file: &Path| file.file_name()?.to_str()?.strip_suffix(".md")?.parse::<NaiveDate>().ok();
    let mut outcome = Ok(());
    for of_a_loop in paths_in(folder)? {
        for file in paths_in(&of_a_loop)?.iter().filter(|file| day(file).is_some_and(|day| day < oldest)) {
            outcome = outcome.and(unless_absent(std::fs::remove_file(file)).map_err(file_error(file)));
        }
    }
    outcome
}
