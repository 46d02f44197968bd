//! The bot's side of a job on a worker: sending it once, following it, and saying only what is known of its end.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use loopbot_model::{
    Carried, Delivery, Event, Exit, Headway, Job, JobId, JobResult, Listing, Loop, Monitoring, Order, QueueName, Reach,
    Receipt, Report, Snapshot, SnapshotFile, Work, text, time,
};
use loopbot_remote::{Bookmark, Ears, Queues, Standing, Undispatched};
use loopbot_runner::{Log, Overseer, Packed};
use loopbot_store::Mark;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::agents::Hearing;
use crate::owner::{AFTER_A_STORE_ERROR, Owner};
use crate::{Result, Service};

/// If Temporal itself is down, it has given the job up by then too.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
const NO_TEMPORAL: &str = "the config has no `[temporal]`";
const UNHEARD: &str = "Workers cannot be reached";

#[derive(Serialize, Deserialize)]
struct ReplyQueue(QueueName);

impl Mark for ReplyQueue {
    const NAME: &str = "reply-queue";
}

fn not_started(why: String) -> Option<JobResult> {
    Some(JobResult::silent(Exit::NotStarted(why)))
}

impl Service {
    /// `None` if it is left to the next owner.
    pub(crate) async fn dispatch(
        &self,
        hearing: &Hearing,
        (job, idempotent, snapshot): (&Job, bool, &Snapshot),
        queue: &QueueName,
        log: &Log,
        cancel: &CancellationToken,
    ) -> Option<JobResult> {
        let Some((queues, reply_to)) = self.setup.queues.as_ref().zip(self.reply_queue.get()) else {
            return not_started(NO_TEMPORAL.into());
        };
        self.runner.learn_secrets_of(&snapshot.manifest);
        let (before, Packed { files, mut notes }) = match self.files_for(job).await {
            Ok(packed) => packed,
            Err(error) => return not_started(format!("its run's files cannot be read: {error}")),
        };
        let snapshot = self.without_secrets(job, snapshot, &mut notes);
        let (run_dir, reply_to) = (self.directory().run_dir(job.id.run), reply_to.clone());
        let order = Order { job: job.clone(), idempotent, snapshot, files, run_dir, reply_to };
        if let Err(why) = hearing.lets_it_start().await {
            return not_started(why);
        }
        let follower =
            Follower { service: self, queues: &**queues, job: job.id, queue, log, cancel, before: Some(before) };
        let is_sure = match queues.dispatch(queue, &order).await {
            Ok(()) => true,
            Err(Undispatched::Surely(why)) => return not_started(format!("Temporal {why}")),
            Err(Undispatched::Again) => {
                return Some(JobResult::Lost("Temporal has had a job with its id before".into()));
            }
            Err(Undispatched::Perhaps(why)) => {
                tracing::warn!(why, "Temporal may or may not have this job");
                false
            }
        };
        let result = hearing.owner.letting_go.run_until_cancelled(follower.follow(is_sure)).await;
        complain(log.add_notes(&notes));
        result
    }

    /// For a job that an earlier owner has dispatched, or was about to. It is never dispatched again.
    pub(crate) async fn collect(
        &self,
        owner: &Owner,
        job: JobId,
        queue: &QueueName,
        log: &Log,
        cancel: &CancellationToken,
    ) -> Option<JobResult> {
        let Some(queues) = &self.setup.queues else { return Some(JobResult::Lost(NO_TEMPORAL.into())) };
        tracing::info!(%queue, "waiting for a job that a worker already has");
        let follower = Follower { service: self, queues: &**queues, job, queue, log, cancel, before: None };
        owner.letting_go.run_until_cancelled(follower.follow(false)).await
    }

    async fn files_for(&self, job: &Job) -> io::Result<(Listing, Packed)> {
        if !job.work.uses_files() {
            return Ok(Default::default());
        }
        let before = self.runner.list_files(job.id.run).await?;
        // A step on a host can leave an artifact, but reads nothing here.
        if matches!(&job.work, Work::Step(step) if step.reach != Reach::Local) {
            return Ok((before, Packed::default()));
        }
        Ok((before, self.runner.pack(job.id.run, Listing::new(), Order::MOST_FILE_BYTES).await?))
    }

    /// A pager's address, or Sentry's, is as good as a key. Both are in the manifest's own file too.
    fn without_secrets(&self, job: &Job, snapshot: &Snapshot, notes: &mut Vec<String>) -> Snapshot {
        let manifest = Loop { escalate_to: None, monitoring: Monitoring::default(), ..snapshot.manifest.clone() };
        let is_the_manifest = |name: &str| {
            let stem = [".yaml", ".yml", ".json"].iter().find_map(|ending| name.strip_suffix(ending));
            stem.is_some_and(|stem| ["loop", manifest.name.as_str()].contains(&stem))
        };
        let is_clean = |(name, file): &(&String, &SnapshotFile)| {
            let text = String::from_utf8_lossy(&file.bytes);
            let is_clean = self.runner.mask(&text) == text;
            notes.extend((!is_clean).then(|| format!("its loop's file {name} was not sent, as a secret is in it")));
            is_clean
        };
        let files = snapshot.files.iter().filter(|(name, _)| job.work.is_a_step() && !is_the_manifest(name));
        let files = files.filter(is_clean).map(|(name, file)| (name.clone(), file.clone())).collect();
        Snapshot { manifest, files }
    }

    /// It is the store's, so all replicas have the same, and no other bot in the namespace does.
    pub(crate) async fn name_reply_queue(&self) -> Result<()> {
        if self.setup.queues.is_none() || self.reply_queue.get().is_some() {
            return Ok(());
        }
        let mut tx = self.store.write().await?;
        let new = || ReplyQueue(format!("loopbot-reports-{}", self.draw().simple()).into());
        let queue = tx.mark().await?.unwrap_or_else(new);
        tx.set_mark(Some(&queue)).await?;
        tx.commit().await?;
        self.reply_queue.get_or_init(|| queue.0);
        Ok(())
    }

    pub(crate) async fn keep_hearing_agents(self: Arc<Self>, stop: CancellationToken) {
        let Some((queues, queue)) = self.setup.queues.as_ref().zip(self.reply_queue.get()) else { return };
        while !stop.is_cancelled() {
            let ears = Arc::new(Listener(self.clone()));
            let (listening, over) = (queues.listen(queue, ears, stop.clone()), async {
                // It has been up for long enough to count as well again.
                sleep(Duration::from_secs(20)).await;
                self.vitals.chore(UNHEARD, None);
                std::future::pending().await
            });
            let ended = tokio::select! { ended = listening => ended, never = over => never };
            self.vitals.chore(UNHEARD, ended.err().map(|why| format!("Temporal {why}")));
            stop.run_until_cancelled(sleep(AFTER_A_STORE_ERROR)).await;
        }
    }
}

fn complain(written: io::Result<()>) {
    written.unwrap_or_else(|error| tracing::error!(%error, "cannot write this job's log"));
}

struct Follower<'a> {
    service: &'a Service,
    queues: &'a dyn Queues,
    job: JobId,
    queue: &'a QueueName,
    log: &'a Log,
    cancel: &'a CancellationToken,
    /// The run's files when it was dispatched, if that was here.
    before: Option<Listing>,
}

impl Follower<'_> {
    /// Unless it is sure to have been dispatched, its id is used up first, so that what Temporal then says is final.
    async fn follow(&self, is_dispatched: bool) -> JobResult {
        let (mut is_settled, mut is_told, mut changes) = (is_dispatched, false, 0);
        let (mut bookmark, mut silent_since) = (Bookmark::default(), None);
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
                    standing = self.queues.wait(self.job, &mut bookmark) => standing,
                    () = self.cancel.cancelled(), if !is_told => Ok(Standing::Waiting),
                }
            };
            match look.await.inspect(|_| silent_since = None) {
                Ok(Standing::Waiting) => {}
                Ok(Standing::Running(Headway { changes: now, tail })) => {
                    if std::mem::replace(&mut changes, now) != now {
                        complain(self.log.replace(tail.as_bytes()));
                    }
                }
                Ok(Standing::Done(delivery)) => return self.take(*delivery).await,
                Ok(Standing::NoWorker) => return JobResult::silent(Exit::NoWorker(self.queue.clone())),
                Ok(Standing::Cancelled) if self.cancel.is_cancelled() => return JobResult::silent(Exit::Cancelled),
                Ok(Standing::Cancelled) => return JobResult::Lost("someone cancelled it in Temporal".into()),
                Ok(Standing::Lost(why)) => return JobResult::Lost(why),
                Ok(Standing::Unheard) => return JobResult::Lost("Temporal has no record of it".into()),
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

    async fn take(&self, Delivery { mut result, log, mut files }: Delivery) -> JobResult {
        log.into_iter().for_each(|log| complain(self.log.replace(&log.bytes)));
        // The copy here would be an older one.
        files.values_mut().filter(|each| **each == Carried::LeftBehind).for_each(|each| *each = Carried::Removed);
        let (runner, run) = (&self.service.runner, self.job.run);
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

/// Any replica takes any report, as the engine's answer is the same from each.
struct Listener(Arc<Service>);

#[async_trait]
impl Ears for Listener {
    async fn hear(&self, job: JobId, nth: u64, report: Report) -> std::result::Result<bool, String> {
        let heard = tokio::spawn(self.0.clone().hear(job, nth, report)).await;
        heard.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }
}

impl Service {
    async fn hear(self: Arc<Self>, job: JobId, nth: u64, report: Report) -> Result<bool> {
        let mut turn = self.turn().await?;
        // A meter's reading replaces the last. A call of a tool would be counted twice.
        if matches!(report, Report::Looked(_))
            && !turn.tx.is_new_input(&format!("report:{job}:{nth}"), turn.now).await?
        {
            return Ok(turn.tx.run(job.run).await?.run.ending.is_none());
        }
        let receipt = turn.event(job.run, Event::Reported { job, report }).await?;
        turn.commit().await.map(|()| receipt == Receipt::GoOn)
    }
}
