//! Makes the scheduler beat once a second.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio_cron_scheduler::{Job, JobScheduler, JobSchedulerError};
use tokio_util::sync::CancellationToken;

use crate::base::timing::is_due;
use crate::scheduler::Scheduler;

/// The cron crate only ticks. It keeps no loop's schedule, as it would skip missed times and freeze the UTC offset.
pub(crate) struct Heartbeat {
    cron: JobScheduler,
    tick: Arc<Notify>,
}

impl Heartbeat {
    pub async fn start() -> std::result::Result<Self, JobSchedulerError> {
        let cron = JobScheduler::new().await?;
        let tick = Arc::new(Notify::new());
        let wakeup = tick.clone();
        cron.add(Job::new("* * * * * *", move |_, _| wakeup.notify_one())?).await?;
        cron.start().await?;
        Ok(Self { cron, tick })
    }

    pub async fn run(mut self, scheduler: Arc<Scheduler>, stop: CancellationToken) {
        let base = &scheduler.base;
        // The cron crate goes by the wall clock, and falls silent for as long as that has been set back.
        let tick = async || _ = tokio::time::timeout(std::time::Duration::from_secs(2), self.tick.notified()).await;
        while stop.run_until_cancelled(tick()).await.is_some() {
            let has_work = base.may_have(|due, now| {
                due.has_hooks || due.has_vetoes || is_due(due.schedule, now) || is_due(due.escalation_timer, now)
            });
            let has_work =
                has_work.await || !base.store.unreadable_runs().is_empty() || base.store.has_unreadable_rows();
            let beat = if has_work { scheduler.beat().await.map(drop) } else { scheduler.idle_beat().await };
            if let Err(error) = beat {
                tracing::error!(%error, "the scheduler cannot do its work; will try again");
            }
        }
        if let Err(error) = self.cron.shutdown().await {
            tracing::warn!(%error, "the scheduler did not stop in order");
        }
    }
}
