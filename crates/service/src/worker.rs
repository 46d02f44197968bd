//! `loopbot worker`: the jobs of one queue, with the bot's own runner. It has no store and no chat.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use loopbot_model::{
    Carried, Delivery, Exit, Files, Headway, Job, JobId, JobResult, Listing, Order, QueueName, Report, RunId,
    SnapshotFile, Work,
};
use loopbot_remote::{Hands, Line, MOST_BYTES};
use loopbot_runner::{Log, Overseer, Packed, RunFolder, Runner};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{Error, Result, Setup, file_error, lock, make_private, spans};

const BETWEEN_BEATS: Duration = Duration::from_secs(1);
const MOST_TAIL: u64 = 16 * 1024;
const MOST_LOG: usize = 512 * 1024;
/// Holds an empty file for each job that may be ended after a crash.
const LEFTOVERS: &str = "jobs";

pub struct Worker {
    queue: QueueName,
    runner: Runner,
    /// Its own, within `data_dir`.
    folder: PathBuf,
    slots: Semaphore,
    stop: CancellationToken,
    runs: Mutex<HashMap<RunId, Visit>>,
    _lock: File,
}

/// A run that has jobs here. Its folder goes with the last of them, as each job brings what it needs.
#[derive(Default)]
struct Visit {
    jobs: usize,
    /// The versions that the bot is known to have. Any other is a running job's, and is not overwritten.
    known: Listing,
}

impl Worker {
    /// Until `stop`, and then until what cannot be cut off has ended.
    pub async fn work(setup: Setup, queue: QueueName, stop: CancellationToken) -> Result<()> {
        let queues = setup.queues.clone().ok_or_else(|| Error::Temporal("is not named in the config".into()))?;
        let (folder, lock) = free_folder(&setup.data_dir)?;
        let (runner, slots) = (setup.runner(&folder), Semaphore::new(setup.directory.current().0.most_steps()));
        let worker = Self { queue, runner, folder, slots, stop, runs: Mutex::default(), _lock: lock };
        worker.clear_up().await.map_err(file_error(&worker.folder))?;
        queues.workers(&worker.queue).await.map_err(Error::Temporal)?;
        tracing::info!(queue = %worker.queue, "working");
        let worker = Arc::new(worker);
        let worked = queues.work(&worker.queue, worker.clone(), worker.stop.clone()).await;
        worker.runner.hang_up(None).await;
        worked.map_err(Error::Temporal)
    }

    /// After a worker that was killed here.
    async fn clear_up(&self) -> io::Result<()> {
        for (name, path) in names_in(&self.folder.join(LEFTOVERS))? {
            let job = name.split_once('.').and_then(|(run, serial)| run.parse().ok().zip(serial.parse().ok()));
            if let Some((run, serial)) = job {
                self.runner.end_leftovers(JobId { run, serial }).await?;
            }
            fs::remove_file(path)?;
        }
        let runs = names_in(&self.folder.join("runs"))?.into_iter().filter_map(|(name, _)| name.parse().ok());
        runs.into_iter().try_for_each(|run| RunFolder::new(&self.folder, run).remove())
    }

    fn mark_of(&self, job: JobId) -> PathBuf {
        self.folder.join(LEFTOVERS).join(format!("{}.{}", job.run, job.serial))
    }

    /// Gives the run's files as the job finds them.
    async fn arrive(&self, run: RunId, mut files: Files) -> io::Result<Listing> {
        let mut runs = self.runs.lock().await;
        let visit = runs.entry(run).or_default();
        visit.jobs += 1;
        files.retain(|name, each| match each {
            Carried::File(file) => visit.known.insert(name.clone(), file.version()) != Some(file.version()),
            _ => false,
        });
        self.runner.unpack(run, files).await?;
        self.runner.list_files(run).await
    }

    async fn leave(&self, run: RunId, sent: &Files) {
        let mut runs = self.runs.lock().await;
        let visit = runs.entry(run).or_default();
        visit.jobs = visit.jobs.saturating_sub(1);
        for (name, each) in sent {
            visit.known.extend(if let Carried::File(file) = each {
                Some((name.clone(), file.version()))
            } else {
                None
            });
        }
        if visit.jobs == 0 {
            runs.remove(&run);
            let removed = RunFolder::new(&self.folder, run).remove();
            removed.unwrap_or_else(|error| tracing::error!(%error, "cannot remove this run's folder"));
        }
    }

    async fn run(&self, order: &Order, line: Arc<dyn Line>, cancel: CancellationToken) -> JobResult {
        let Order { job, idempotent, snapshot, .. } = order;
        let _slot = match &job.work {
            Work::Command(command) if !command.is_warranted_on(&self.queue) => {
                tracing::error!("refused a command that is not the one that was approved");
                return JobResult::silent(Exit::NotStarted("its worker found that it is not what was approved".into()));
            }
            Work::Command(_) => {
                tracing::info!("running an approved command");
                None
            }
            work if work.is_a_step() => match cancel.run_until_cancelled(self.slots.acquire()).await {
                Some(slot) => slot.ok(),
                None => return JobResult::silent(Exit::Cancelled),
            },
            _ => None,
        };
        let mark = self.mark_of(job.id);
        if *idempotent && let Err(error) = fs::write(&mark, "") {
            return JobResult::silent(Exit::NotStarted(format!("its worker cannot write {}: {error}", mark.display())));
        }
        let result = self.runner.run(job, snapshot, Arc::new(Bot(line, cancel.clone())), cancel).await;
        if *idempotent && let Err(error) = fs::remove_file(&mark) {
            tracing::warn!(%error, "cannot remove this job's mark");
        }
        result
    }

    async fn see_through(&self, mut order: Order, line: &Arc<dyn Line>, log: &Log) -> Delivery {
        let (run, cancel) = (
            order.job.id.run,
            match order.idempotent && order.job.work.is_a_step() {
                true => self.stop.child_token(),
                false => CancellationToken::new(),
            },
        );
        move_in(&mut order, &RunFolder::new(&self.folder, run).work());
        let delivery = match self.arrive(run, std::mem::take(&mut order.files)).await {
            Ok(before) => {
                let result = tokio::select! {
                    result = self.run(&order, line.clone(), cancel.clone()) => result,
                    never = obey(&**line, order.idempotent, &cancel) => never,
                };
                self.pack(&order.job, result, before, log).await
            }
            Err(error) => {
                Delivery::of(JobResult::silent(Exit::NotStarted(format!("its worker cannot keep its files: {error}"))))
            }
        };
        self.leave(run, &delivery.files).await;
        delivery
    }

    async fn pack(&self, job: &Job, mut result: JobResult, before: Listing, log: &Log) -> Delivery {
        let packed = match job.work.uses_files() {
            true => self.runner.pack(job.id.run, before, Order::MOST_FILE_BYTES).await,
            false => Ok(Packed::default()),
        };
        let (Packed { mut files, notes }, mut problem) = match packed {
            Ok(packed) => (packed, None),
            Err(error) => (Packed::default(), Some(format!("its worker cannot read the files that it wrote: {error}"))),
        };
        if let Some(name) =
            artifact_of(job).filter(|name| files.get(&format!("work/{name}")) == Some(&Carried::LeftBehind))
        {
            problem = Some(format!("its artifact `{name}` cannot leave its worker; see its log"));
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
        Delivery { result, log, files }
    }
}

#[async_trait]
impl Hands for Worker {
    async fn perform(&self, order: Order, line: Arc<dyn Line>) -> Delivery {
        let log = RunFolder::new(&self.folder, order.job.id.run).log_of(&order.job);
        let span = spans::of_job(order.job.id, &log, &order.snapshot.manifest.name);
        tokio::select! {
            delivery = self.see_through(order, &line, &log).instrument(span) => delivery,
            never = keep_beating(&*line, &log) => never,
        }
    }
}

async fn keep_beating(line: &dyn Line, log: &Log) -> ! {
    let (mut headway, mut last) = (Headway::default(), None);
    loop {
        sleep(BETWEEN_BEATS).await;
        if let Some((length, _)) = log.progress().filter(|now| last.replace(*now) != Some(*now)) {
            let cut = if length > MOST_TAIL { "[loopbot: its start comes when the job has ended]\n" } else { "" };
            let tail = log.tail(MOST_TAIL).unwrap_or_else(|error| format!("[loopbot: cannot be read: {error}]"));
            headway = Headway { changes: headway.changes + 1, tail: format!("{cut}{tail}") };
        }
        line.beat(headway.clone()).await;
    }
}

/// A step that cannot run again is ended only if the bot asks, and not because the bot has lost sight of it.
async fn obey(line: &dyn Line, idempotent: bool, cancel: &CancellationToken) -> ! {
    line.called_off().await;
    if idempotent || line.confirm().await == Ok(true) {
        cancel.cancel();
    }
    loop {
        std::future::pending::<()>().await;
    }
}

/// The bot, as a job on a worker sees it.
struct Bot(Arc<dyn Line>, CancellationToken);

#[async_trait]
impl Overseer for Bot {
    async fn hears(&self, report: Report) -> bool {
        let heard = self.0.report(report).await;
        // No call may be made that is not on record.
        heard.inspect_err(|why| tracing::error!(why, "cannot report to the bot, so the agent stops")).unwrap_or(false)
    }

    async fn lets_it_start(&self) -> std::result::Result<(), String> {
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

/// Several workers, and the bot, may share one `data_dir`. After a restart, a worker finds the same one again.
fn free_folder(data_dir: &Path) -> Result<(PathBuf, File)> {
    let mut number = 1;
    loop {
        let folder = data_dir.join(format!("workers/{number}"));
        make_private(&folder.join(LEFTOVERS))?;
        match lock::try_take(&folder, lock::STEPS)? {
            Some(lock) => return Ok((folder, lock)),
            None => number += 1,
        }
    }
}

fn names_in(folder: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let paths = crate::retention::paths_in(folder).map_err(io::Error::other)?.into_iter();
    Ok(paths.map(|path| (path.file_name().unwrap_or_default().to_string_lossy().into_owned(), path)).collect())
}

fn artifact_of(job: &Job) -> Option<&String> {
    match &job.work {
        Work::Step(step) => step.artifact.as_ref(),
        Work::Agent(agent) => agent.artifact.as_ref(),
        _ => None,
    }
}

/// `run.dir` is elsewhere on this machine. An approved command is never touched.
fn move_in(Order { job, run_dir, .. }: &mut Order, here: &Path) {
    let texts: Vec<_> = match &mut job.work {
        Work::Step(step) => step.env.values_mut().collect(),
        Work::Agent(agent) => vec![&mut agent.prompt],
        _ => Vec::new(),
    };
    texts.into_iter().for_each(|text| *text = text.replace(&*run_dir.to_string_lossy(), &here.to_string_lossy()));
}
