//! Follows one job, here or on a worker, until its result is stored.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::base::Base;
use crate::base::timing::before;
use loopbot_model::{BuiltinInput, Event, Exit, Job, JobResult, Snapshot, StepWork, Trend, Work};
use loopbot_runner::Log;
use loopbot_store::Error as StoreError;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::base::locked;
use crate::base::timing::{AFTER_A_STORE_ERROR, TICK};
use crate::cluster::files::{Checkout, LiveLog};
use crate::jobs::control::EngineControl;
use crate::jobs::executor::ProcessExecutor;
use crate::jobs::stall::StallDetector;
use crate::transaction::executor::PendingJob;
use crate::{Error, Result};

/// Adds its host's recent measurements to a built-in inspection. They are read here, outside the write lock.
async fn with_trends(base: &Base, job: &Arc<Job>) -> Result<Arc<Job>> {
    let Work::Step(step) = &job.work else { return Ok(job.clone()) };
    let Some(input) = step.builtin_input.as_ref().filter(|input| input.target.is_none()) else {
        return Ok(job.clone());
    };
    let now = base.now();
    let series = base.store.read().await?.series(&input.host, before(now, Trend::REACH)).await?;
    let input = BuiltinInput { trends: series.into_iter().map(|each| Trend::of(each, now)).collect(), ..input.clone() };
    let work = Work::Step(Box::new(StepWork { builtin_input: Some(input), ..StepWork::clone(step) }));
    Ok(Arc::new(Job { work, ..Job::clone(job) }))
}

pub(super) struct RunningJob {
    pub executor: Arc<ProcessExecutor>,
    pub job: PendingJob,
    pub snapshot: Arc<Snapshot>,
    pub log: Log,
    pub cancel: CancellationToken,
}

impl RunningJob {
    pub async fn run_to_end(self: Arc<Self>) {
        let Self { executor, job, .. } = &*self;
        let pool = &executor.pool;
        let checkout =
            if job.uses_files() { pool.cluster.check_out(job.id().run, &executor.letting_go).await } else { Ok(None) };
        let (result, files) = match checkout {
            Ok(files) => (self.clone().follow().await, files),
            Err(error) => {
                let why = format!("its run's files cannot be fetched: {error}");
                let is_new = matches!(job, PendingJob::New { .. });
                (Some(if is_new { JobResult::silent(Exit::NotStarted(why)) } else { JobResult::Lost(why) }), None)
            }
        };
        pool.steps.fetch_sub(usize::from(job.is_a_step()), Ordering::Relaxed);
        if let Some(mut result) = result {
            // Nothing else knows how the job ended, so keep trying until the store takes the result.
            while let Err(error) = self.record(&result, files.as_ref()).await {
                match (&error, &mut result) {
                    (Error::Store(StoreError::Lost { .. }), result) => {
                        let exit = if let JobResult::Ran(ran) = result { Some(ran.exit.to_string()) } else { None };
                        tracing::error!(%error, exit, "cannot record how this job ended");
                        break;
                    }
                    (Error::Store(StoreError::TooDeep), JobResult::Ran(ran)) if ran.output.is_some() => {
                        (ran.output, ran.problem) = (None, Some("its output is nested too deep to be stored".into()));
                    }
                    _ => {
                        tracing::error!(%error, "cannot record how this job ended; will try again");
                        tokio::time::sleep(AFTER_A_STORE_ERROR).await;
                    }
                }
            }
        }
        locked(&executor.jobs).remove(&job.id());
    }

    /// Waits for the job's result. Returns `None` if the job is left on its worker for the next executor.
    async fn follow(self: Arc<Self>) -> Option<JobResult> {
        let mut running = tokio::spawn(self.clone().perform().in_current_span());
        let pool = &self.executor.pool;
        let id = self.job.id();
        let mut shared = LiveLog::default();
        let mut stall = StallDetector::new(pool, id, &self.log, self.snapshot.manifest.stall_after);
        loop {
            match tokio::time::timeout(TICK, &mut running).await {
                Ok(Ok(result)) => return result,
                Ok(Err(error)) => {
                    return Some(JobResult::silent(Exit::Unknown(format!("loopbot lost track of it ({error})"))));
                }
                Err(_) if self.executor.lost.is_cancelled() => {}
                Err(_) => {
                    stall.check().await;
                    pool.cluster.share_log(id.run, &self.log, &mut shared).await;
                }
            }
        }
    }

    async fn perform(self: Arc<Self>) -> Option<JobResult> {
        let Self { executor, snapshot, cancel, .. } = &*self;
        let (job, idempotent, decided) = match &self.job {
            PendingJob::New { job, idempotent, decided } => (job, *idempotent, *decided),
            PendingJob::Adopted(dispatch) => return self.collect(&dispatch.queue).await,
        };
        match &job.work {
            Work::Command(_) => tracing::info!("running an approved command"),
            _ => tracing::debug!("starting"),
        }
        let job = &match with_trends(&executor.pool.base, job).await {
            Ok(job) => job,
            Err(error) => {
                return Some(JobResult::silent(Exit::NotStarted(format!(
                    "its host's measurements cannot be read: {error}"
                ))));
            }
        };
        let control = EngineControl { executor: executor.clone(), job: job.id, decided };
        match &job.queue {
            Some(queue) => self.dispatch(&control, job, idempotent, queue).await,
            None => Some(executor.pool.base.runner.run(job, snapshot, Arc::new(control), cancel.clone()).await),
        }
    }

    async fn record(&self, result: &JobResult, files: Option<&Checkout>) -> Result<()> {
        let pool = &self.executor.pool;
        let job = self.job.id();
        if self.executor.is_lost() {
            let exit = if let JobResult::Ran(ran) = result { Some(ran.exit.to_string()) } else { None };
            tracing::warn!(exit, "this job has ended after another replica took its run over, so that is not recorded");
            return Ok(());
        }
        let written = pool.cluster.check_in(job.run, files, &self.log).await?;
        let mut transaction = pool.transactions.begin_for(std::slice::from_ref(&self.snapshot.manifest.name)).await?;
        if transaction.epoch() == Some(self.executor.epoch) {
            if let Some(written) = &written {
                written.save(&mut transaction.tx).await?;
            }
            transaction.run_event(job.run, Event::Finished { job, result: result.clone() }).await?;
        }
        transaction.commit().await
    }
}
