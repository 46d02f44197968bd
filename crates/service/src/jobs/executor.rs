//! The executor that starts real processes.

use crate::observe::report::write_report;
use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use loopbot_model::{JobId, Snapshot};
use loopbot_runner::RunFolder;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument;

use crate::base::{locked, spans};
use crate::jobs::JobPool;
use crate::jobs::job::RunningJob;
use crate::jobs::unconfirmed::UnconfirmedCommits;
use crate::transaction::executor::{AfterCommit, Executor, PendingJob, remove_worktree};

/// A replica that has lost its lease goes on with a new executor, under a new epoch.
pub(crate) struct ProcessExecutor {
    pub(super) pool: Arc<JobPool>,
    pub(super) epoch: i64,
    /// This is cancelled once other replicas have taken over this executor's jobs.
    pub(super) lost: CancellationToken,
    /// It is cancelled with `lost`, or when the pool drains.
    pub(super) letting_go: CancellationToken,
    pub(super) unconfirmed: UnconfirmedCommits,
    pub(super) jobs: Mutex<HashMap<JobId, CancellationToken>>,
}

impl ProcessExecutor {
    pub(super) fn new(pool: Arc<JobPool>, epoch: i64) -> Self {
        Self {
            letting_go: pool.draining.child_token(),
            pool,
            epoch,
            lost: CancellationToken::new(),
            unconfirmed: UnconfirmedCommits::default(),
            jobs: Mutex::default(),
        }
    }

    pub fn running_jobs(&self) -> usize {
        locked(&self.jobs).len()
    }

    pub fn is_lost(&self) -> bool {
        self.lost.is_cancelled()
    }

    pub fn lose(&self) {
        self.lost.cancel();
        self.letting_go.cancel();
    }

    fn start(self: &Arc<Self>, job: PendingJob, snapshot: Arc<Snapshot>) {
        let cancel = match &job {
            PendingJob::New { job, idempotent: true, .. } if job.queue.is_none() => self.letting_go.child_token(),
            _ => CancellationToken::new(),
        };
        locked(&self.jobs).insert(job.id(), cancel.clone());
        self.pool.steps.fetch_add(usize::from(job.is_a_step()), Ordering::Relaxed);
        let log = job.log_in(&RunFolder::new(&self.pool.base.setup.data_dir, job.id().run));
        let span = spans::of_job(job.id(), &log, &snapshot.manifest.name);
        let running = RunningJob { executor: self.clone(), job, snapshot, log, cancel };
        self.pool.tasks.spawn(Arc::new(running).run_to_end().instrument(span));
    }
}

impl Executor for ProcessExecutor {
    fn epoch(&self) -> i64 {
        self.epoch
    }

    fn may_start(&self) -> bool {
        !self.letting_go.is_cancelled()
    }

    fn running_steps(&self) -> usize {
        self.pool.steps.load(Ordering::Relaxed)
    }

    fn delay_shutdown(&self) -> TaskTrackerToken {
        self.pool.tasks.token()
    }

    fn before_commit(&self, work: &[AfterCommit]) {
        self.unconfirmed.add(work);
    }

    fn after_commit(self: Arc<Self>, work: Vec<AfterCommit>) {
        self.unconfirmed.confirm(&work);
        let tasks = &self.pool.tasks;
        for each in work {
            let base = self.pool.base.clone();
            match each {
                AfterCommit::Start(job, snapshot) => self.start(job, snapshot),
                AfterCommit::Cancel(job) => {
                    locked(&self.jobs).get(&job).into_iter().for_each(CancellationToken::cancel)
                }
                AfterCommit::RemoveWorktree(run) => _ = tasks.spawn(async move { remove_worktree(&base, run).await }),
                AfterCommit::CloseConnections(run) => {
                    _ = tasks.spawn(async move { base.runner.close_connections(Some(run)).await })
                }
                AfterCommit::WriteReport(run) => {
                    tasks.spawn(async move {
                        if let Err(error) = write_report(&base, run).await {
                            tracing::error!(parent: &spans::of_run(run), %error, "cannot save the report");
                        }
                    });
                }
            }
        }
    }
}
