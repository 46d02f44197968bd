//! Seeing one job through, here or on a worker, until its result is stored.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use loopbot_model::{Dispatch, Event, Exit, Job, JobId, JobResult, Snapshot, Work};
use loopbot_runner::{Log, RunFolder};
use loopbot_store::Error as StoreError;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{AFTER_A_STORE_ERROR, Owner};
use crate::agents::Hearing;
use crate::clock::TICK;
use crate::quiet::Quiet;
use crate::replicas::files::{Checkout, LiveLog};
use crate::turn::Act;
use crate::{Error, Result, Service, locked, spans};

/// A job, as its owner comes by it.
#[derive(Clone)]
pub(crate) enum Task {
    New {
        job: Arc<Job>,
        idempotent: bool,
        decided: Instant,
    },
    /// An earlier owner has given it to a worker.
    Adopted(Dispatch),
}

struct Watch {
    service: Arc<Service>,
    owner: Arc<Owner>,
    task: Task,
    snapshot: Arc<Snapshot>,
    log: Log,
    cancel: CancellationToken,
}

impl Task {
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

    fn uses_files(&self) -> bool {
        match self {
            Self::New { job, .. } => job.work.uses_files(),
            Self::Adopted(dispatch) => dispatch.uses_files,
        }
    }

    fn log_in(&self, folder: &RunFolder) -> Log {
        match self {
            Self::New { job, .. } => folder.log_of(job),
            Self::Adopted(Dispatch { job, step, host, .. }) => folder.log(*job, step, host.as_ref()),
        }
    }
}

impl Owner {
    pub fn act(self: &Arc<Self>, service: &Arc<Service>, act: Act) {
        if let Some(hand) = service.hand.get() {
            return hand.take(self, act);
        }
        let (service, tasks) = (service.clone(), &self.duty.tasks);
        match act {
            Act::Start(task, snapshot) => {
                let cancel = match &task {
                    Task::New { job, idempotent: true, .. } if job.queue.is_none() => self.letting_go.child_token(),
                    _ => CancellationToken::new(),
                };
                locked(&self.jobs).insert(task.id(), cancel.clone());
                self.duty.steps.fetch_add(usize::from(task.is_a_step()), Ordering::Relaxed);
                let log = task.log_in(&RunFolder::new(&service.setup.data_dir, task.id().run));
                let span = spans::of_job(task.id(), &log, &snapshot.manifest.name);
                let watch = Watch { service, owner: self.clone(), task, snapshot, log, cancel };
                tasks.spawn(Arc::new(watch).see_through().instrument(span));
            }
            Act::Cancel(job) => locked(&self.jobs).get(&job).into_iter().for_each(CancellationToken::cancel),
            Act::RemoveWorktree(run) => _ = tasks.spawn(async move { service.remove_worktree(run).await }),
            Act::HangUp(run) => _ = tasks.spawn(async move { service.runner.hang_up(Some(run)).await }),
            Act::WriteReport(run) => {
                tasks.spawn(async move {
                    if let Err(error) = service.write_report(run).await {
                        tracing::error!(parent: &spans::of_run(run), %error, "cannot save the report");
                    }
                });
            }
        }
    }
}

impl Watch {
    async fn see_through(self: Arc<Self>) {
        let Self { service, owner, task, .. } = &*self;
        let (result, files) = match service.check_out(owner, task.id().run, task.uses_files()).await {
            Ok(files) => (self.follow().await, files),
            Err(error) => {
                let why = format!("its run's files cannot be fetched: {error}");
                let is_new = matches!(task, Task::New { .. });
                (Some(if is_new { JobResult::silent(Exit::NotStarted(why)) } else { JobResult::Lost(why) }), None)
            }
        };
        owner.duty.steps.fetch_sub(usize::from(task.is_a_step()), Ordering::Relaxed);
        if let Some(mut result) = result {
            // Nobody else knows how it ended, so this is kept until the store takes it.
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
        locked(&owner.jobs).remove(&task.id());
    }

    /// `None` if it is left on its worker, for the next owner.
    async fn follow(self: &Arc<Self>) -> Option<JobResult> {
        let mut running = tokio::spawn(self.clone().perform().in_current_span());
        let (id, mut shared) = (self.task.id(), LiveLog::default());
        let mut quiet = Quiet::new(&self.service, id, &self.log, self.snapshot.manifest.stall_after);
        loop {
            match tokio::time::timeout(TICK, &mut running).await {
                Ok(Ok(result)) => return result,
                Ok(Err(error)) => {
                    return Some(JobResult::silent(Exit::Unknown(format!("loopbot lost track of it ({error})"))));
                }
                Err(_) if self.owner.lost.is_cancelled() => {}
                Err(_) => {
                    quiet.check().await;
                    shared.update(&self.service, id.run, &self.log).await;
                }
            }
        }
    }

    async fn perform(self: Arc<Self>) -> Option<JobResult> {
        let Self { service, owner, snapshot, log, cancel, .. } = &*self;
        let (job, idempotent, decided) = match &self.task {
            Task::New { job, idempotent, decided } => (job, *idempotent, *decided),
            Task::Adopted(dispatch) => return service.collect(owner, dispatch.job, &dispatch.queue, log, cancel).await,
        };
        match &job.work {
            Work::Command(_) => tracing::info!("running an approved command"),
            _ => tracing::debug!("starting"),
        }
        let hearing = Hearing { service: service.clone(), owner: owner.clone(), job: job.id, decided };
        match &job.queue {
            Some(queue) => service.dispatch(&hearing, (job, idempotent, snapshot), queue, log, cancel).await,
            None => Some(service.runner.run(job, snapshot, Arc::new(hearing), cancel.clone()).await),
        }
    }

    async fn record(&self, result: &JobResult, files: Option<&Checkout>) -> Result<()> {
        let Self { service, owner, log, .. } = self;
        let job = self.task.id();
        if owner.lost.is_cancelled() {
            let exit = if let JobResult::Ran(ran) = result { Some(ran.exit.to_string()) } else { None };
            tracing::warn!(exit, "this job has ended after another replica took its run over, so that is not recorded");
            return Ok(());
        }
        let parcel = service.check_in(job.run, files, log).await?;
        let mut turn = service.turn().await?;
        if turn.is_by(owner) {
            parcel.save(&mut turn.tx, &service.setup).await?;
            turn.event(job.run, Event::Finished { job, result: result.clone() }).await?;
        }
        turn.commit().await
    }
}
