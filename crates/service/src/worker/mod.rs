//! `loopbot worker`: the jobs of one queue, with the bot's own runner. It has no store and no chat.

mod dir;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use loopbot_model::{
    AgentReport, Exit, FileTransfer, JobProgress, JobResult, Listing, QueueName, RemoteJob, RemoteResult, SnapshotFile,
    Step, Work,
};
use loopbot_remote::{BotLink, JobHandler, MOST_BYTES};
use loopbot_runner::{JobControl, Log, Packed, RunFolder, Runner};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::base::setup::Setup;
use crate::base::spans;
use crate::error::file_error;
use crate::worker::dir::WorkerDir;
use crate::{Error, Result};

const BETWEEN_BEATS: Duration = Duration::from_secs(1);
const MOST_TAIL: u64 = 16 * 1024;
const MOST_LOG: usize = 512 * 1024;

pub struct Worker {
    queue: QueueName,
    runner: Runner,
    dir: WorkerDir,
    slots: Semaphore,
    stop: CancellationToken,
}

/// A job that is running in its place in the worker's folder.
struct RunningJob<'a> {
    worker: &'a Worker,
    order: RemoteJob,
    runner: Runner,
    link: &'a Arc<dyn BotLink>,
    log: &'a Log,
}

impl Worker {
    /// Runs jobs until `stop`, and then waits for those that cannot be interrupted.
    pub fn work(setup: Setup, queue: QueueName, stop: CancellationToken) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let queues = setup.queues.clone().ok_or_else(|| Error::Temporal("is not named in the config".into()))?;
            let dir = WorkerDir::take(&setup.data_dir)?;
            let runner = setup.runner(&setup.data_dir);
            dir.clear_up(&runner).await.map_err(file_error(&dir.folder))?;
            queues.workers(&queue).await.map_err(Error::Temporal)?;
            tracing::info!(%queue, "working");
            let slots = Semaphore::new(setup.config.current().0.most_steps());
            let worker = Arc::new(Self { queue, runner, dir, slots, stop });
            let worked = queues.work(&worker.queue, worker.clone(), worker.stop.clone()).await;
            worker.runner.close_connections(None).await;
            worked.map_err(Error::Temporal)
        })
    }
}

fn without_files(error: &std::io::Error) -> RemoteResult {
    RemoteResult::of(JobResult::silent(Exit::NotStarted(format!("its worker cannot keep its files: {error}"))))
}

impl RunningJob<'_> {
    async fn run_to_end(mut self, place: usize) -> RemoteResult {
        let job = self.order.job.id;
        let files = std::mem::take(&mut self.order.files);
        let dir = &self.worker.dir;
        let arrive = async {
            self.runner.unpack(job.run, files).await?;
            self.runner.list_files(job.run).await
        };
        let cancel = match self.order.idempotent && self.order.job.work.is_a_step() {
            true => self.worker.stop.child_token(),
            false => CancellationToken::new(),
        };
        let delivery = match arrive.await {
            Ok(before) => {
                let result = tokio::select! {
                    result = self.run(cancel.clone()) => result,
                    never = cancel_when_asked(&**self.link, self.order.idempotent, &cancel) => never,
                };
                self.pack(result, before).await
            }
            Err(error) => without_files(&error),
        };
        let left = match self.is_worth_keeping(&delivery).await {
            true => {
                tracing::warn!(folder = %dir.kept(job).path().display(), "keeping what the bot will not get");
                dir.keep(job, place)
            }
            false => dir.clear(job, place),
        };
        left.unwrap_or_else(|error| tracing::error!(%error, "cannot clear this job's folder away"));
        delivery
    }

    /// Whether to keep the job's folder. Someone who is told of an unknown outcome needs something to look at.
    async fn is_worth_keeping(&self, delivery: &RemoteResult) -> bool {
        let has_run = matches!(&delivery.result, JobResult::Ran(ran) if ran.exit.may_have_run());
        has_run
            && !self.order.idempotent
            && (delivery.files.values().any(|each| *each == FileTransfer::LeftBehind)
                || self.link.confirm().await.is_err())
    }

    async fn run(&self, cancel: CancellationToken) -> JobResult {
        let RemoteJob { job, snapshot, .. } = &self.order;
        let _slot = match &job.work {
            Work::Command(command) if !command.is_approved_for(&self.worker.queue) => {
                tracing::error!("refused a command that is not the one that was approved");
                return JobResult::silent(Exit::NotStarted("its worker found that it is not what was approved".into()));
            }
            Work::Command(_) => {
                tracing::info!("running an approved command");
                None
            }
            work if work.is_a_step() => match cancel.run_until_cancelled(self.worker.slots.acquire()).await {
                Some(slot) => slot.ok(),
                None => return JobResult::silent(Exit::Cancelled),
            },
            _ => None,
        };
        let result = self.runner.run(job, snapshot, Arc::new(Bot(self.link.clone(), cancel.clone())), cancel).await;
        if let (Work::Command(_), JobResult::Ran(ran)) = (&job.work, &result) {
            tracing::info!("the command {}", ran.exit);
        }
        result
    }

    async fn pack(&self, mut result: JobResult, before: Listing) -> RemoteResult {
        let job = &self.order.job;
        let log = self.log;
        let packed = match job.work.uses_files() {
            true => self.runner.pack(job.id.run, before, RemoteJob::MOST_FILE_BYTES).await,
            false => Ok(Packed::default()),
        };
        let (Packed { mut files, mut notes }, mut problem) = match packed {
            Ok(packed) => (packed, None),
            Err(error) => (Packed::default(), Some(format!("its worker cannot read the files that it wrote: {error}"))),
        };
        if let Some(name) =
            artifacts_of(&self.order).find(|name| files.get(&format!("work/{name}")) == Some(&FileTransfer::LeftBehind))
        {
            problem = Some(format!("the artifact `{name}` cannot leave its worker; see its log"));
        }
        if !notes.is_empty() && !self.order.idempotent {
            let kept = self.worker.dir.kept(job.id).work();
            notes.push(format!("its worker keeps its files for a week in {}", kept.display()));
        }
        let read = log.add_notes(&notes).and_then(|()| log.read(MOST_LOG));
        let bytes =
            read.unwrap_or_else(|error| Some(format!("[loopbot: its worker cannot read this: {error}]\n").into()));
        let log = bytes.map(|bytes| SnapshotFile { bytes, executable: false });
        let is_too_large = serde_json::to_vec(&(&result, &log, &files)).map_or(true, |all| all.len() > MOST_BYTES);
        if let JobResult::Ran(ran) = &mut result {
            if is_too_large {
                files.clear();
                problem = Some("its output, log and files are more than the 2 MB that Temporal takes".into());
            }
            if problem.is_some() {
                (ran.output, ran.problem) = (None, problem);
            }
        }
        RemoteResult { result, log, files }
    }
}

#[async_trait]
impl JobHandler for Worker {
    async fn perform(&self, mut order: RemoteJob, link: Arc<dyn BotLink>) -> RemoteResult {
        let job = order.job.id;
        let place = match self.dir.admit(job, order.idempotent) {
            Ok(place) => place,
            Err(error) => return without_files(&error),
        };
        let folder = RunFolder::new(&self.dir.place(place), job.run);
        rewrite_run_dir(&mut order, &folder.work());
        let log = folder.log_of(&order.job);
        let runner = self.runner.within(self.dir.place(place));
        let span = spans::of_job(job, &log, &order.snapshot.manifest.name);
        let running = RunningJob { worker: self, order, runner, link: &link, log: &log };
        tokio::select! {
            delivery = running.run_to_end(place).instrument(span) => delivery,
            never = send_heartbeats(&*link, &log) => never,
        }
    }
}

async fn send_heartbeats(link: &dyn BotLink, log: &Log) -> ! {
    let mut progress = JobProgress::default();
    let mut last = None;
    loop {
        sleep(BETWEEN_BEATS).await;
        if let Some((length, _)) = log.progress().filter(|now| last.replace(*now) != Some(*now)) {
            let cut = if length > MOST_TAIL { "[loopbot: its start comes when the job has ended]\n" } else { "" };
            let tail = log.tail(MOST_TAIL).unwrap_or_else(|error| format!("[loopbot: cannot be read: {error}]"));
            progress = JobProgress { changes: progress.changes + 1, tail: format!("{cut}{tail}") };
        }
        link.beat(progress.clone()).await;
    }
}

/// A step that cannot run again is ended only if the bot asks, and not because the bot has lost sight of it.
async fn cancel_when_asked(link: &dyn BotLink, idempotent: bool, cancel: &CancellationToken) -> ! {
    link.cancelled().await;
    while !idempotent && link.confirm().await != Ok(true) {
        sleep(5 * BETWEEN_BEATS).await;
    }
    cancel.cancel();
    loop {
        std::future::pending::<()>().await;
    }
}

/// The bot, as a job on a worker sees it.
struct Bot(Arc<dyn BotLink>, CancellationToken);

#[async_trait]
impl JobControl for Bot {
    async fn report(&self, report: AgentReport) -> bool {
        let heard = self.0.report(report).await;
        // An agent may not make a call until that call has been recorded.
        heard.inspect_err(|why| tracing::error!(why, "cannot report to the bot, so the agent stops")).unwrap_or(false)
    }

    async fn confirm_start(&self) -> std::result::Result<(), String> {
        let is_called_off = self.0.confirm().await.map_err(|why| {
            tracing::warn!(why, "not starting a job that the bot may have given up");
            format!("its worker could not confirm that it was still wanted, as Temporal {why}")
        })?;
        if is_called_off {
            self.1.cancel();
            return Err("its run is ending".into());
        }
        Ok(())
    }
}

/// Lists the job's own artifact, and the artifacts that gates show.
fn artifacts_of(order: &RemoteJob) -> impl Iterator<Item = &String> {
    let own = match &order.job.work {
        Work::Step(step) => step.artifact.as_ref(),
        Work::Agent(agent) => agent.artifact.as_ref(),
        _ => None,
    };
    let gates = order.snapshot.manifest.all_steps().into_iter().filter_map(Step::as_gate);
    own.into_iter().chain(gates.flat_map(|gate| &gate.artifacts))
}

/// Replaces the bot's `run.dir` with its path on this machine. An approved command is never changed.
fn rewrite_run_dir(RemoteJob { job, run_dir, .. }: &mut RemoteJob, here: &Path) {
    let texts: Vec<_> = match &mut job.work {
        Work::Step(step) => step.env.values_mut().collect(),
        Work::Agent(agent) => vec![&mut agent.prompt],
        _ => Vec::new(),
    };
    texts.into_iter().for_each(|text| *text = text.replace(&*run_dir.to_string_lossy(), &here.to_string_lossy()));
}
