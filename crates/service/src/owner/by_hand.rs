//! The service with no task, process or chance of its own: its caller makes each thing happen, one at a time.
//!
//! Every transaction is the one that `serve` makes. So a simulation can replay a history from a seed.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use loopbot_chat::{Chat, Inbox};
use loopbot_model::{Event, Job, JobId, JobResult, Platform, RunId, Sha256};
use loopbot_store::Store;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::jobs::Task;
use super::{Owner, Shift};
use crate::courier::Courier;
use crate::inbox::ChatInbox;
use crate::turn::Act;
use crate::{Result, Service, Setup, locked};

/// What the runner would have been told.
#[derive(Debug)]
pub enum Order {
    Start(Box<Job>),
    Cancel(JobId),
}

pub(crate) struct Hand {
    seed: Mutex<Sha256>,
    orders: Mutex<Vec<Order>>,
}

impl Hand {
    pub(super) fn take(&self, owner: &Owner, act: Act) {
        match act {
            Act::Start(Task::New { job, .. }, _) => {
                owner.duty.steps.fetch_add(usize::from(job.work.is_a_step()), Ordering::Relaxed);
                locked(&self.orders).push(Order::Start(Box::new(Job::clone(&job))));
            }
            Act::Cancel(job) => locked(&self.orders).push(Order::Cancel(job)),
            _ => {}
        }
    }
}

impl Service {
    pub(crate) fn draw(&self) -> Uuid {
        let Some(hand) = self.hand.get() else { return Uuid::new_v4() };
        let mut seed = locked(&hand.seed);
        *seed = Sha256::of(seed.bytes());
        RunId::from_seed(&seed).0
    }
}

/// Until `start`, it is a terminal. Dropping it is a crash.
pub struct ByHand {
    pub service: Arc<Service>,
    couriers: BTreeMap<Platform, Courier>,
    serving: Option<(Option<File>, Shift)>,
}

impl ByHand {
    pub fn new(setup: Setup, store: Store, seed: Sha256) -> Self {
        let service = Service::new(setup, store);
        service.hand.get_or_init(|| Hand { seed: Mutex::new(seed), orders: Mutex::default() });
        Self { service, couriers: BTreeMap::new(), serving: None }
    }

    /// What `serve` does first.
    pub async fn start(&mut self, chats: &[Arc<dyn Chat>]) -> Result<()> {
        let lock = self.service.become_the_service().await?;
        self.service.notice_a_restore().await?;
        self.serving = self.service.wait_for_shift(&CancellationToken::new()).await?.map(|shift| (lock, shift));
        for chat in chats {
            self.couriers.insert(chat.platform(), Courier::new(self.service.clone(), chat.clone()));
            self.inbox(chat.clone()).link_changed(chat.platform(), Ok(()));
        }
        self.service.reload().await?;
        self.service.come_back().await
    }

    pub fn inbox(&self, chat: Arc<dyn Chat>) -> impl Inbox + use<> {
        ChatInbox { service: self.service.clone(), chat }
    }

    /// Those given since the last call.
    pub fn orders(&self) -> Vec<Order> {
        self.service.hand.get().map(|hand| std::mem::take(&mut *locked(&hand.orders))).unwrap_or_default()
    }

    pub async fn job_ended(&self, job: &Job, result: JobResult) -> Result<()> {
        if let Some((_, shift)) = &self.serving {
            shift.duty.steps.fetch_sub(usize::from(job.work.is_a_step()), Ordering::Relaxed);
        }
        self.service.deliver(job.id.run, Event::Finished { job: job.id, result }).await.map(drop)
    }

    /// One round of the timers, and one heartbeat. Whether every timer could be fired.
    pub async fn tick(&self) -> Result<bool> {
        let Some(owner) = self.service.owner() else { return Ok(false) };
        self.service.start_queued(&owner).await?;
        let all_well = self.service.fire_timers(&owner).await;
        self.service.beat().await.map(|_| all_well)
    }

    /// At most one call to a platform. Whether there may be more to do at once.
    pub async fn send_one(&mut self, platform: Platform) -> Result<bool> {
        let Some(courier) = self.couriers.get_mut(&platform) else { return Ok(false) };
        Ok(courier.send_one().await?.is_none())
    }
}
