//! Takes over runs whose executor has gone. Its local jobs are lost, but those that it gave to workers can be
//! collected.

use crate::transaction::executor::Executor;
use std::sync::Arc;

use loopbot_model::{Event, RunId};
use loopbot_store::StoredRun;
use tokio::time::sleep;

use crate::Result;
use crate::base::timing::AFTER_A_STORE_ERROR;
use crate::base::{Base, spans};
use crate::error::file_error;
use crate::jobs::JobPool;
use crate::transaction::Transactions;
use crate::transaction::executor::remove_worktree;

/// On a single node, whoever holds the lock on steps knows that every other executor has gone. This records that, and
/// returns the new epoch.
pub async fn take_over(base: &Base, transactions: &Transactions, name: &str) -> Result<i64> {
    let mut tx = base.store.write().await?;
    let epoch = tx.take_over(&format!("{name}, pid {}", std::process::id()), base.now()).await?;
    let orphans = tx.orphaned_runs(epoch).await?;
    tx.commit().await?;

    // There is no executor yet, so these transactions start nothing, and each orphan's jobs are still the old ones.
    for id in orphans {
        let recover = async {
            end_leftovers(base, id, epoch).await?;
            transactions.deliver(id, Event::Crashed).await
        };
        match recover.await {
            Err(error) if error.is_in_one_row() => {
                tracing::error!(parent: &spans::of_run(id), %error, "cannot take this run over; will try again");
            }
            recovered => _ = recovered?,
        }
    }
    Ok(epoch)
}

impl JobPool {
    pub(super) async fn keep_adopting(self: Arc<Self>) {
        while !self.draining.is_cancelled() {
            match self.adopt_orphans().await {
                Ok(()) => self.draining.run_until_cancelled(self.orphans.notified()).await,
                Err(error) => {
                    tracing::error!(%error, "cannot take over the runs whose executor has gone; will try again");
                    self.draining.run_until_cancelled(sleep(AFTER_A_STORE_ERROR)).await
                }
            };
        }
    }

    async fn adopt_orphans(&self) -> Result<()> {
        let Some(executor) = self.executor() else { return Ok(()) };
        let epoch = executor.epoch;
        let orphans = self.base.store.read().await?.orphaned_runs(epoch).await?;
        let mut outcome = Ok(());
        for id in orphans.into_iter().take_while(|_| executor.may_start()) {
            let adopt = async {
                end_leftovers(&self.base, id, epoch).await?;
                let mut transaction = self.transactions.begin().await?;
                // Another replica may have been quicker.
                if transaction.epoch() == Some(epoch) && transaction.tx.orphaned_runs(epoch).await?.contains(&id) {
                    transaction.adopt(id).await?;
                }
                transaction.commit().await
            };
            outcome = adopt.await.and(outcome);
        }
        outcome
    }
}

/// Ends the processes of the jobs that will run again, as far as they are on this machine.
async fn end_leftovers(base: &Base, id: RunId, epoch: i64) -> Result<()> {
    let mut tx = base.store.read().await?;
    // If the run has been adopted meanwhile, its jobs are new and must not be ended.
    if !tx.orphaned_runs(epoch).await?.contains(&id) {
        return Ok(());
    }
    let StoredRun { run, snapshot, .. } = tx.run(id).await?;
    drop(tx);
    let span = spans::of_run(id);
    let is_own = |job: &_| run.dispatch_of(*job).is_none();
    if run.open_jobs().any(|job| is_own(&job)) {
        tracing::warn!(parent: &span, run = %run.name(), "loopbot went down while this run had a job running");
    }
    for job in loopbot_engine::leftovers(&run, &snapshot.manifest).into_iter().filter(is_own) {
        if let Err(error) = base.runner.end_leftovers(job).await {
            tracing::error!(parent: &span, %job, %error, "its processes may still be running");
        }
    }
    Ok(())
}

/// Removes the worktrees that a crash has left behind.
pub(crate) async fn sweep_worktrees(base: &Base) -> Result<()> {
    for id in base.runner.worktrees().map_err(file_error(&base.setup.data_dir))? {
        let runs = base.store.read().await?.runs_starting_with(&id.to_string()).await?;
        if runs.iter().all(|run| run.state.is_over()) {
            remove_worktree(base, id).await;
        }
    }
    Ok(())
}
