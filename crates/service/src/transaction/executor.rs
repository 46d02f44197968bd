//! The work that a transaction leaves for after its commit, and the interface of the executor that does it.

use loopbot_model::Job;
use std::sync::Arc;
use std::time::Instant;

use loopbot_model::{Dispatch, JobId, RunId, Snapshot};
use loopbot_runner::{Log, RunFolder};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::base::{Base, spans};

/// Runs the jobs of this process, under one epoch.
pub trait Executor: Send + Sync {
    /// The store records this with each job, so that whoever comes later can tell whose jobs were lost.
    fn epoch(&self) -> i64;

    /// It is false once the process is stopping, or has lost its lease.
    fn may_start(&self) -> bool;

    fn running_steps(&self) -> usize;

    /// A shutdown waits until this token is dropped.
    fn delay_shutdown(&self) -> TaskTrackerToken;

    /// The commit may happen even if it seems to fail, so an executor may want to remember what was to follow it.
    fn before_commit(&self, _work: &[AfterCommit]) {}

    fn after_commit(self: Arc<Self>, work: Vec<AfterCommit>);
}

#[derive(Clone)]
pub enum AfterCommit {
    Start(PendingJob, Arc<Snapshot>),
    Cancel(JobId),
    WriteReport(RunId),
    RemoveWorktree(RunId),
    /// Close the ssh connections that a run's steps have shared.
    CloseConnections(RunId),
}

/// A job that the store has recorded as started.
#[derive(Clone)]
pub enum PendingJob {
    New {
        job: Arc<Job>,
        idempotent: bool,
        decided: Instant,
    },
    /// A job that an earlier executor gave to a worker.
    Adopted(Dispatch),
}

impl PendingJob {
    pub fn id(&self) -> JobId {
        match self {
            Self::New { job, .. } => job.id,
            Self::Adopted(dispatch) => dispatch.job,
        }
    }

    pub fn is_a_step(&self) -> bool {
        match self {
            Self::New { job, .. } => job.work.is_a_step(),
            Self::Adopted(dispatch) => dispatch.is_a_step,
        }
    }

    pub(crate) fn uses_files(&self) -> bool {
        match self {
            Self::New { job, .. } => job.work.uses_files(),
            Self::Adopted(dispatch) => dispatch.uses_files,
        }
    }

    pub(crate) fn log_in(&self, folder: &RunFolder) -> Log {
        match self {
            Self::New { job, .. } => folder.log_of(job),
            Self::Adopted(Dispatch { job, step, host, .. }) => folder.log(*job, step, host.as_ref()),
        }
    }
}

pub(crate) async fn remove_worktree(base: &Base, run: RunId) {
    if let Err(error) = base.runner.remove_worktree(run).await {
        tracing::error!(parent: &spans::of_run(run), %error, "cannot remove this run's worktree; will try again at the next start");
    }
}
