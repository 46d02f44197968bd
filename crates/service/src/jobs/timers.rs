//! Wakes the runs whose time has come. Work that another process hands over arrives here too, as a timer that is due.

use std::sync::Arc;

use loopbot_model::Event;
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::base::timing::{AFTER_A_STORE_ERROR, TICK, is_due, until_next};
use crate::base::{Base, locked, spans};
use crate::jobs::JobPool;
use crate::jobs::executor::ProcessExecutor;
use crate::transaction::Transactions;
use crate::transaction::executor::Executor;

impl JobPool {
    pub(super) async fn keep_time(self: Arc<Self>) {
        let Self { base, transactions, draining, .. } = &*self;
        while !draining.is_cancelled() {
            if let Some(executor) = self.executor()
                && base.may_have(|due, now| due.has_queued_steps || is_due(due.run_timer, now)).await
            {
                let queue = start_queued_steps(base, transactions, &*executor).await;
                let queue = queue.inspect_err(|error| tracing::error!(%error, "cannot start the steps that wait"));
                if !(fire_timers(base, transactions, &*executor).await && queue.is_ok()) {
                    draining.run_until_cancelled(sleep(AFTER_A_STORE_ERROR)).await;
                }
            }
            draining.run_until_cancelled(timeout(until_next(TICK), base.wakeups.timers.notified())).await;
        }
    }

    /// While a replica drains, another may be asked to stop a run whose job is still here.
    pub async fn keep_time_while_draining(self: Arc<Self>) {
        self.draining.cancelled().await;
        while let Some(executor) = self.executor().filter(|executor| executor.running_jobs() > 0) {
            if let Err(error) = self.wake_own_runs(&executor).await {
                tracing::error!(%error, "cannot look after the runs that are still here; will try again");
            }
            sleep(2 * TICK).await;
        }
    }

    async fn wake_own_runs(&self, executor: &ProcessExecutor) -> Result<()> {
        let mut due = self.base.store.read().await?.due_runs(self.base.now(), Some(executor.epoch)).await?;
        due.retain(|(run, _)| locked(&executor.jobs).keys().any(|job| job.run == *run));
        for (run, name) in due {
            self.transactions.deliver_for(&name, run, Event::Wake).await?;
        }
        Ok(())
    }
}

/// Starts queued steps in any free slots, as at startup. A slot that a job frees is filled when that job's end is
/// stored.
pub async fn start_queued_steps(base: &Base, transactions: &Transactions, executor: &dyn Executor) -> Result<()> {
    if executor.running_steps() < base.config().most_steps()
        && !base.store.read().await?.queued_runs(1, Some(executor.epoch())).await?.is_empty()
    {
        let mut transaction = transactions.begin().await?;
        transaction.fills_slots = true;
        transaction.commit().await?;
    }
    Ok(())
}

/// Wakes the runs that are due, and returns whether all went well. One run's failure does not hold up the others.
pub async fn fire_timers(base: &Base, transactions: &Transactions, executor: &dyn Executor) -> bool {
    let due = async { base.store.read().await?.due_runs(base.now(), Some(executor.epoch())).await };
    let Ok(due) = due.await.inspect_err(|error| tracing::error!(%error, "cannot read the timers")) else {
        return false;
    };
    let mut all_well = true;
    for (run, name) in due.into_iter().take_while(|_| executor.may_start()) {
        let wake = async {
            let mut transaction = transactions.begin_for(&[name]).await?;
            // Every replica sees that the run is due, and the first to get here takes it.
            if transaction.tx.is_due(run, transaction.now, executor.epoch()).await? {
                transaction.run_event(run, Event::Wake).await?;
            }
            transaction.commit().await
        };
        if let Err(error) = wake.await {
            tracing::error!(parent: &spans::of_run(run), %error, "cannot move this run on; will try again");
            all_well = false;
        }
    }
    all_well
}
