//! The service with no task, process or chance of its own. The simulation makes each thing happen, one at a time.
//!
//! Every transaction is the one that `serve` makes, so a history can be replayed from a seed.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use loopbot_chat::{Chat, Inbox};
use loopbot_model::{Event, Job, JobId, JobResult, LoopName, Platform, RunId, Sha256};
use loopbot_service::{
    AfterCommit, Executor, IdSource, OutboxSender, PendingJob, Result, Service, Setup, fire_timers, start_queued_steps,
    take_over,
};
use loopbot_store::Store;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use uuid::Uuid;

/// What the runner would have been told.
#[derive(Debug)]
pub enum JobOrder {
    Start(Box<Job>),
    Cancel(JobId),
}

struct SeededIds(Mutex<Sha256>);

impl IdSource for SeededIds {
    fn draw(&self) -> Uuid {
        let mut seed = self.0.lock().expect("no panic");
        *seed = Sha256::of(seed.bytes());
        RunId::from_seed(&seed).0
    }
}

/// An executor that only writes down what it is asked to do.
#[derive(Default)]
struct Recorder {
    epoch: i64,
    steps: AtomicUsize,
    orders: Mutex<Vec<JobOrder>>,
    loops: Mutex<BTreeMap<RunId, LoopName>>,
}

impl Executor for Recorder {
    fn epoch(&self) -> i64 {
        self.epoch
    }

    fn may_start(&self) -> bool {
        true
    }

    fn running_steps(&self) -> usize {
        self.steps.load(Ordering::Relaxed)
    }

    fn delay_shutdown(&self) -> TaskTrackerToken {
        TaskTracker::new().token()
    }

    fn after_commit(self: Arc<Self>, work: Vec<AfterCommit>) {
        let mut orders = self.orders.lock().expect("no panic");
        for each in work {
            match each {
                AfterCommit::Start(PendingJob::New { job, .. }, snapshot) => {
                    self.steps.fetch_add(usize::from(job.work.is_a_step()), Ordering::Relaxed);
                    self.loops.lock().expect("no panic").insert(job.id.run, snapshot.manifest.name.clone());
                    orders.push(JobOrder::Start(Box::new(Job::clone(&job))));
                }
                AfterCommit::Cancel(job) => orders.push(JobOrder::Cancel(job)),
                _ => {}
            }
        }
    }
}

/// Until `start`, it is a terminal. Dropping it is a crash.
pub struct Driver {
    pub service: Arc<Service>,
    senders: BTreeMap<Platform, OutboxSender>,
    executor: Arc<Recorder>,
    lock: Option<File>,
}

impl Driver {
    pub fn new(setup: Setup, store: Store, seed: Sha256) -> Self {
        let service = Service::new(Setup { ids: Arc::new(SeededIds(Mutex::new(seed))), ..setup }, store);
        Self { service, senders: BTreeMap::new(), executor: Arc::default(), lock: None }
    }

    /// Does what `serve` does first.
    pub async fn start(&mut self, chats: &[Arc<dyn Chat>]) -> Result<()> {
        let service = &self.service;
        self.lock = service.begin_serving().await?;
        service.notice_a_restore().await?;
        let epoch = take_over(&service.base, &service.transactions, "serve").await?;
        self.executor = Arc::new(Recorder { epoch, ..Recorder::default() });
        service.transactions.set_executor(Some(self.executor.clone()));
        for chat in chats {
            self.senders.insert(chat.platform(), OutboxSender::new(service.outbox.clone(), chat.clone(), false));
            service.chats.inbox(chat.clone()).link_changed(chat.platform(), Ok(()));
        }
        service.reloader.reload().await?;
        service.scheduler.come_back(false).await
    }

    pub fn inbox(&self, chat: Arc<dyn Chat>) -> Arc<dyn Inbox> {
        self.service.chats.inbox(chat)
    }

    /// The orders that have been given since the last call.
    pub fn orders(&self) -> Vec<JobOrder> {
        std::mem::take(&mut *self.executor.orders.lock().expect("no panic"))
    }

    pub async fn job_ended(&self, job: &Job, result: JobResult) -> Result<()> {
        self.executor.steps.fetch_sub(usize::from(job.work.is_a_step()), Ordering::Relaxed);
        let name = self.executor.loops.lock().expect("no panic")[&job.id.run].clone();
        self.service.transactions.deliver_for(&name, job.id.run, Event::Finished { job: job.id, result }).await
    }

    /// One round of the timers, and one heartbeat. Returns whether every timer could be fired.
    pub async fn tick(&self) -> Result<bool> {
        let Service { base, transactions, scheduler, .. } = &*self.service;
        start_queued_steps(base, transactions, &*self.executor).await?;
        let all_well = fire_timers(base, transactions, &*self.executor).await;
        scheduler.beat().await.map(|_| all_well)
    }

    /// Makes at most one call to a platform. Returns whether there may be more to do at once.
    pub async fn send_one(&mut self, platform: Platform) -> Result<bool> {
        let Some(sender) = self.senders.get_mut(&platform) else { return Ok(false) };
        Ok(sender.send_one().await?.is_none())
    }
}
