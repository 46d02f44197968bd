//! Runs the jobs that transactions have recorded, here or on workers, and brings each result back as an event.

mod control;
pub(crate) mod executor;
mod job;
pub(crate) mod recovery;
mod remote;
mod stall;
pub(crate) mod timers;
mod unconfirmed;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, Weak};

use loopbot_model::QueueName;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Result;
use crate::base::{Base, locked};
use crate::cluster::Cluster;
use crate::jobs::executor::ProcessExecutor;
use crate::jobs::recovery::sweep_worktrees;
use crate::jobs::remote::reply_queue;
use crate::transaction::Transactions;

/// The jobs and tasks of this process, for as long as it is one that runs steps.
pub(crate) struct JobPool {
    base: Arc<Base>,
    cluster: Arc<dyn Cluster>,
    transactions: Arc<Transactions>,
    /// Agents on workers report to this queue. It is `None` without Temporal.
    reply_queue: Option<QueueName>,
    pub tasks: TaskTracker,
    /// Once it is cancelled, nothing new starts, and the steps that can run again are ended.
    pub draining: CancellationToken,
    /// It is notified when there are runs whose executor has gone.
    pub orphans: Notify,
    /// How many of its jobs are steps whose processes have not ended.
    steps: AtomicUsize,
    executor: Mutex<Weak<ProcessExecutor>>,
}

impl JobPool {
    pub async fn new(base: Arc<Base>, cluster: Arc<dyn Cluster>, transactions: Arc<Transactions>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            reply_queue: reply_queue(&base).await?,
            base,
            cluster,
            transactions,
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            orphans: Notify::new(),
            steps: AtomicUsize::new(0),
            executor: Mutex::default(),
        }))
    }

    /// From now on, transactions start their jobs under this epoch.
    pub fn begin_epoch(self: &Arc<Self>, epoch: i64) {
        let executor = Arc::new(ProcessExecutor::new(self.clone(), epoch));
        *locked(&self.executor) = Arc::downgrade(&executor);
        self.transactions.set_executor(Some(executor));
    }

    pub fn executor(&self) -> Option<Arc<ProcessExecutor>> {
        locked(&self.executor).upgrade()
    }

    /// Starts the tasks that fire runs' timers, take over orphaned runs, and hear from agents on workers.
    pub async fn start(self: &Arc<Self>) {
        if let Err(error) = sweep_worktrees(&self.base).await {
            tracing::error!(%error, "cannot look for worktrees that were left behind");
        }
        self.tasks.spawn(self.clone().keep_time());
        self.tasks.spawn(self.clone().keep_adopting());
        self.tasks.spawn(self.clone().keep_hearing_agents());
    }
}
