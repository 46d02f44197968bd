//! Runs whose owner has gone. What it ran itself is lost, and what it gave to workers is still there to collect.

use std::sync::Arc;

use loopbot_model::{Event, RunId};

use super::{AFTER_A_STORE_ERROR, Duty};
use crate::{Result, Service, spans};

impl Service {
    /// For SQLite, where whoever has the lock knows that every other owner has gone. Gives this process's epoch.
    pub(super) async fn take_over(self: &Arc<Self>, name: &str) -> Result<i64> {
        let mut tx = self.store.write().await?;
        let epoch = tx.take_over(&format!("{name}, pid {}", std::process::id()), self.now()).await?;
        let orphans = tx.orphaned_runs(epoch).await?;
        tx.commit().await?;

        // While there is no owner, these turns start nothing, so each orphan's jobs are still the old owner's.
        for id in orphans {
            let recover = async {
                self.end_leftovers(id).await?;
                self.deliver(id, Event::Crashed).await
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

    pub(super) async fn keep_adopting(self: Arc<Self>, duty: Arc<Duty>) {
        while !duty.draining.is_cancelled() {
            match self.adopt_orphans().await {
                Ok(()) => duty.draining.run_until_cancelled(duty.orphans.notified()).await,
                Err(error) => {
                    tracing::error!(%error, "cannot take over the runs whose owner has gone; will try again");
                    duty.draining.run_until_cancelled(tokio::time::sleep(AFTER_A_STORE_ERROR)).await
                }
            };
        }
    }

    async fn adopt_orphans(self: &Arc<Self>) -> Result<()> {
        let Some(owner) = self.owner() else { return Ok(()) };
        let (orphans, mut outcome) = (self.store.read().await?.orphaned_runs(owner.epoch).await?, Ok(()));
        for id in orphans.into_iter().take_while(|_| !owner.letting_go.is_cancelled()) {
            let adopt = async {
                self.end_leftovers(id).await?;
                let mut turn = self.turn().await?;
                // Another replica may have been quicker.
                if turn.is_by(&owner) && turn.tx.orphaned_runs(owner.epoch).await?.contains(&id) {
                    turn.adopt(id).await?;
                }
                turn.commit().await
            };
            outcome = adopt.await.and(outcome);
        }
        outcome
    }

    /// As far as they are on this machine.
    async fn end_leftovers(&self, id: RunId) -> Result<()> {
        let (stored, span) = {
            let mut tx = self.store.read().await?;
            let owner = self.owner().map(|owner| owner.epoch);
            // If it has been adopted meanwhile, its jobs are new ones.
            if let Some(epoch) = owner
                && !tx.orphaned_runs(epoch).await?.contains(&id)
            {
                return Ok(());
            }
            (tx.run(id).await?, spans::of_run(id))
        };
        let is_own = |job: &_| stored.run.dispatch_of(*job).is_none();
        if stored.run.open_jobs().any(|job| is_own(&job)) {
            tracing::warn!(parent: &span, run = %stored.run.name(), "loopbot went down while this run had a job running");
        }
        for job in loopbot_engine::leftovers(&stored.run, &stored.snapshot.manifest).into_iter().filter(is_own) {
            if self.hand.get().is_none()
                && let Err(error) = self.runner.end_leftovers(job).await
            {
                tracing::error!(parent: &span, %job, %error, "its processes may still be running");
            }
        }
        Ok(())
    }
}
