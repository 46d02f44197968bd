//! One node on SQLite. File locks keep a second service, and a second runner of steps, away from its store.

use std::fs::File;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::time::sleep;

use crate::base::timing::TICK;
use crate::data_dir::lock;
use crate::jobs::JobPool;
use crate::jobs::recovery::take_over;
use crate::lifecycle::leader::{Leader, takes_one_listener};
use crate::lifecycle::{ExecutorGuard, Serving, StepPermit};
use crate::service::Service;
use crate::{Error, Result};

impl Service {
    pub(super) async fn lock_for_serving(&self) -> Result<File> {
        let data_dir = &self.base.setup.data_dir;
        // Retry, because a terminal that checks whether there is a service holds the lock for an instant.
        for _ in 0..10 {
            match lock::try_take(data_dir, lock::SERVE)? {
                Some(lock) => return Ok(lock),
                None => sleep(TICK).await,
            }
        }
        Err(Error::AlreadyServing(data_dir.clone()))
    }

    pub(super) async fn take_lock(&self, name: &str, pool: &Arc<JobPool>) -> Result<Option<StepPermit>> {
        let Some(lock) = lock::try_take(&self.base.setup.data_dir, lock::STEPS)? else { return Ok(None) };
        pool.begin_epoch(take_over(&self.base, &self.transactions, name).await?);
        Ok(Some(StepPermit::Lock { _held: lock }))
    }

    pub(super) async fn catch_up_alone(&self) -> Result<()> {
        self.reloader.note_removed_loops().await?;
        if !self.has_work().await? {
            return Ok(());
        }
        let Some(_lock) = lock::try_take(&self.base.setup.data_dir, lock::STEPS)? else { return Ok(()) };
        take_over(&self.base, &self.transactions, "terminal").await?;
        self.wake_due_runs().await
    }
}

impl Serving {
    pub(super) async fn alone(self, executor: ExecutorGuard, port: Option<TcpListener>) -> Result<()> {
        let Self { service, chats, stop, tasks, .. } = &self;
        for chat in chats {
            tasks.spawn(
                stop.clone().run_until_cancelled_owned(service.outbox.clone().tell_of_a_lost_store(chat.clone())),
            );
            if !takes_one_listener(&**chat) {
                tasks.spawn(service.chats.listen(chat.clone(), stop.clone()));
            }
        }
        let leader = Leader::begin(service, chats, stop, false);
        let started = self.until_stopped(&executor, port, leader.take_up()).await;
        let (_, stopped) = tokio::join!(executor.end(), async {
            tokio::join!(tasks.wait(), leader.stop_working());
            service.scheduler.record_health(true).await
        });
        leader.stop_posting().await;
        started.and(stopped)
    }
}
