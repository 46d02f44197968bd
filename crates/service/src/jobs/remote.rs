//! The bot's side of a job on a worker: sends the job once, follows it, and reports only what is known of how it ended.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use loopbot_model::{
    AgentReport, Event, Exit, FileTransfer, Job, JobId, JobProgress, JobResult, Listing, Loop, Monitoring, QueueName,
    Reach, Receipt, RemoteJob, RemoteResult, Snapshot, SnapshotFile, Work, text, time,
};
use loopbot_remote::{Bookmark, DispatchError, JobStatus, Queues, ReportHandler};
use loopbot_runner::{JobControl, Log, Packed};
use loopbot_store::StoredValue;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::base::Base;
use crate::base::timing::AFTER_A_STORE_ERROR;
use crate::jobs::JobPool;
use crate::jobs::control::EngineControl;
use crate::jobs::job::RunningJob;
use crate::transaction::Transactions;

/// How long Temporal may go without answering. If Temporal itself is down, it will also have given the job up by then.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
const NO_TEMPORAL: &str = "the config has no `[temporal]`";
const WORKERS_UNREACHABLE: &str = "Workers cannot be reached";

#[derive(Serialize, Deserialize)]
struct ReplyQueue(QueueName);

impl StoredValue for ReplyQueue {
    const NAME: &str = "reply-queue";
}

fn not_started(why: String) -> Option<JobResult> {
    Some(JobResult::silent(Exit::NotStarted(why)))
}

impl RunningJob {
    /// Sends a job to a worker and waits for the result. Returns `None` if the job is left to the next executor.
    pub async fn dispatch(
        &self,
        control: &EngineControl,
        job: &Job,
        idempotent: bool,
        queue: &QueueName,
    ) -> Option<JobResult> {
        let Self { executor, snapshot, log, cancel, .. } = self;
        let JobPool { base, reply_queue, .. } = &*executor.pool;
        let Some((queues, reply_to)) = base.setup.queues.as_ref().zip(reply_queue.as_ref()) else {
            return not_started(NO_TEMPORAL.into());
        };
        base.runner.learn_secrets_of(&snapshot.manifest);
        let (before, Packed { files, mut notes }) = match files_for(base, job).await {
            Ok(packed) => packed,
            Err(error) => return not_started(format!("its run's files cannot be read: {error}")),
        };
        let snapshot = without_secrets(base, job, snapshot, &mut notes);
        let run_dir = base.config().run_dir(job.id.run);
        let reply_to = reply_to.clone();
        let order = RemoteJob { job: job.clone(), idempotent, snapshot, files, run_dir, reply_to };
        if let Err(why) = control.confirm_start().await {
            return not_started(why);
        }
        let follower = Follower { base, queues: &**queues, job: job.id, queue, log, cancel, before: Some(before) };
        let is_sure = match queues.dispatch(queue, &order).await {
            Ok(()) => true,
            Err(DispatchError::Failed(why)) => return not_started(format!("Temporal {why}")),
            Err(DispatchError::Again) => {
                return Some(JobResult::Lost("Temporal has had a job with its id before".into()));
            }
            Err(DispatchError::Unknown(why)) => {
                tracing::warn!(why, "Temporal may or may not have this job");
                false
            }
        };
        let result = executor.letting_go.run_until_cancelled(follower.follow(is_sure)).await;
        complain(log.add_notes(&notes));
        result
    }

    /// Waits for a job that an earlier executor dispatched, or was about to dispatch. The job is never dispatched
    /// again.
    pub async fn collect(&self, queue: &QueueName) -> Option<JobResult> {
        let Self { executor, log, cancel, .. } = self;
        let base = &executor.pool.base;
        let Some(queues) = &base.setup.queues else { return Some(JobResult::Lost(NO_TEMPORAL.into())) };
        tracing::info!(%queue, "waiting for a job that a worker already has");
        let follower = Follower { base, queues: &**queues, job: self.job.id(), queue, log, cancel, before: None };
        executor.letting_go.run_until_cancelled(follower.follow(false)).await
    }
}

async fn files_for(base: &Base, job: &Job) -> io::Result<(Listing, Packed)> {
    if !job.work.uses_files() {
        return Ok(Default::default());
    }
    let before = base.runner.list_files(job.id.run).await?;
    // A step on a host can leave an artifact, but reads nothing here.
    if matches!(&job.work, Work::Step(step) if step.reach != Reach::Local) {
        return Ok((before, Packed::default()));
    }
    Ok((before, base.runner.pack(job.id.run, Listing::new(), RemoteJob::MOST_FILE_BYTES).await?))
}

/// Strips a snapshot of secrets before it goes to a worker. A pager's or Sentry's address is as good as a key, and the
/// manifest's file holds both, so that file is left out too.
fn without_secrets(base: &Base, job: &Job, snapshot: &Snapshot, notes: &mut Vec<String>) -> Snapshot {
    let manifest = Loop { escalate_to: None, monitoring: Monitoring::default(), ..snapshot.manifest.clone() };
    let is_the_manifest = |name: &str| {
        let stem = [".yaml", ".yml", ".json"].iter().find_map(|ending| name.strip_suffix(ending));
        stem.is_some_and(|stem| ["loop", manifest.name.as_str()].contains(&stem))
    };
    let is_clean = |(name, file): &(&String, &SnapshotFile)| {
        let text = String::from_utf8_lossy(&file.bytes);
        let is_clean = base.runner.mask(&text) == text;
        notes.extend((!is_clean).then(|| format!("its loop's file {name} was not sent, as a secret is in it")));
        is_clean
    };
    let files = snapshot.files.iter().filter(|(name, _)| job.work.is_a_step() && !is_the_manifest(name));
    let files = files.filter(is_clean).map(|(name, file)| (name.clone(), file.clone())).collect();
    Snapshot { manifest, files }
}

/// Returns the queue for agents' reports. Its name is stored, so all replicas share it and no other bot uses it.
pub(super) async fn reply_queue(base: &Base) -> Result<Option<QueueName>> {
    if base.setup.queues.is_none() {
        return Ok(None);
    }
    let mut tx = base.store.write().await?;
    let new = || ReplyQueue(format!("loopbot-reports-{}", base.setup.ids.draw().simple()).into());
    let queue = tx.stored().await?.unwrap_or_else(new);
    tx.set_stored(Some(&queue)).await?;
    tx.commit().await?;
    Ok(Some(queue.0))
}

impl JobPool {
    pub(super) async fn keep_hearing_agents(self: Arc<Self>) {
        let Self { base, draining: stop, .. } = &*self;
        let Some((queues, queue)) = base.setup.queues.as_ref().zip(self.reply_queue.as_ref()) else { return };
        while !stop.is_cancelled() {
            let handler = Arc::new(Listener(self.transactions.clone()));
            let (listening, over) = (queues.listen(queue, handler, stop.clone()), async {
                // A listener that has stayed up for this long counts as healthy again.
                sleep(Duration::from_secs(20)).await;
                base.health.task_failed(WORKERS_UNREACHABLE, None);
                std::future::pending().await
            });
            let ended = tokio::select! { ended = listening => ended, never = over => never };
            base.health.task_failed(WORKERS_UNREACHABLE, ended.err().map(|why| format!("Temporal {why}")));
            stop.run_until_cancelled(sleep(AFTER_A_STORE_ERROR)).await;
        }
    }
}

fn complain(written: io::Result<()>) {
    written.unwrap_or_else(|error| tracing::error!(%error, "cannot write this job's log"));
}

struct Follower<'a> {
    base: &'a Base,
    queues: &'a dyn Queues,
    job: JobId,
    queue: &'a QueueName,
    log: &'a Log,
    cancel: &'a CancellationToken,
    /// The run's files when the job was dispatched, if this executor dispatched it.
    before: Option<Listing>,
}

impl Follower<'_> {
    /// Waits for the job's result. If the job may not have been dispatched, its id is used up first, so that it cannot
    /// start later and Temporal's answer is final.
    async fn follow(&self, is_dispatched: bool) -> JobResult {
        let mut is_settled = is_dispatched;
        let mut is_told = false;
        let mut changes = 0;
        let mut bookmark = Bookmark::default();
        let mut silent_since = None;
        loop {
            let look = async {
                if !is_settled {
                    self.queues.close(self.job).await?;
                    is_settled = true;
                }
                if self.cancel.is_cancelled() && !is_told {
                    self.queues.cancel(self.job).await?;
                    is_told = true;
                }
                tokio::select! {
                    status = self.queues.wait(self.job, &mut bookmark) => status,
                    () = self.cancel.cancelled(), if !is_told => Ok(JobStatus::Waiting),
                }
            };
            match look.await.inspect(|_| silent_since = None) {
                Ok(JobStatus::Waiting) => {}
                Ok(JobStatus::Running(JobProgress { changes: now, tail })) => {
                    if std::mem::replace(&mut changes, now) != now {
                        complain(self.log.replace(tail.as_bytes()));
                    }
                }
                Ok(JobStatus::Done(delivery)) => return self.take(*delivery).await,
                Ok(JobStatus::NoWorker) => return JobResult::silent(Exit::NoWorker(self.queue.clone())),
                Ok(JobStatus::Cancelled) if self.cancel.is_cancelled() => return JobResult::silent(Exit::Cancelled),
                Ok(JobStatus::Cancelled) => return JobResult::Lost("someone cancelled it in Temporal".into()),
                Ok(JobStatus::Lost(why)) => return JobResult::Lost(why),
                Ok(JobStatus::Unheard) => return JobResult::Lost("Temporal has no record of it".into()),
                Err(why) if silent_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_SILENCE => {
                    return JobResult::Lost(format!("for {} Temporal {why}", time::in_words(LONGEST_SILENCE)));
                }
                Err(why) => {
                    tracing::warn!(why, "cannot ask Temporal about this job; will try again");
                    sleep(AFTER_A_STORE_ERROR).await;
                }
            }
        }
    }

    async fn take(&self, RemoteResult { mut result, log, mut files }: RemoteResult) -> JobResult {
        log.into_iter().for_each(|log| complain(self.log.replace(&log.bytes)));
        // The local copy of a file that stayed on the worker is out of date, so remove it.
        files
            .values_mut()
            .filter(|each| **each == FileTransfer::LeftBehind)
            .for_each(|each| *each = FileTransfer::Removed);
        let runner = &self.base.runner;
        let run = self.job.run;
        let clashing = match self.before.clone() {
            Some(before) => runner.merge(run, files, before).await,
            None => runner.unpack(run, files).await.map(|()| Vec::new()),
        };
        let trouble = match clashing {
            Ok(names) if names.is_empty() => None,
            Ok(names) => Some(format!(
                "another job changed {} meanwhile; on workers, give each its own file",
                text::list(names, 5)
            )),
            Err(error) => Some(format!("the files that it wrote cannot be kept: {error}")),
        };
        if let Some(why) = trouble {
            complain(self.log.add_notes(std::slice::from_ref(&why)));
            if let JobResult::Ran(ran) = &mut result {
                ran.problem.get_or_insert(why);
            }
        }
        result
    }
}

/// Receives agents' reports. Any replica may take any report, as the engine gives the same answer on each.
struct Listener(Arc<Transactions>);

#[async_trait]
impl ReportHandler for Listener {
    async fn hear(&self, job: JobId, nth: u64, report: AgentReport) -> std::result::Result<bool, String> {
        let heard = tokio::spawn(record_report(self.0.clone(), job, nth, report)).await;
        heard.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }
}

async fn record_report(transactions: Arc<Transactions>, job: JobId, nth: u64, report: AgentReport) -> Result<bool> {
    let mut transaction = transactions.begin().await?;
    // A repeated usage report just replaces the last one, but a repeated tool call would be counted twice.
    if matches!(report, AgentReport::ToolCalled(_))
        && !transaction.tx.is_new_input(&format!("report:{job}:{nth}"), transaction.now).await?
    {
        return Ok(transaction.tx.run(job.run).await?.run.ending.is_none());
    }
    let receipt = transaction.run_event(job.run, Event::Reported { job, report }).await?;
    transaction.commit().await.map(|()| receipt == Receipt::GoOn)
}
