//! Being a process that runs steps: recovery after a crash, timers, and leaving without losing any job.

pub(crate) mod by_hand;
pub(crate) mod jobs;
mod orphans;

use std::collections::HashMap;
use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use loopbot_model::{Event, JobId};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::agenda::is_due;
use crate::clock::{TICK, until_next};
use crate::replicas::doubt::Doubts;
use crate::replicas::files::Folders;
use crate::{Result, Service, lock, locked, spans};

pub(crate) const AFTER_A_STORE_ERROR: Duration = Duration::from_secs(2);

/// This process, under one epoch. A replica that has lost its lease goes on as a new one.
pub(crate) struct Owner {
    pub epoch: i64,
    pub duty: Arc<Duty>,
    /// Others have taken its jobs over.
    pub lost: CancellationToken,
    /// With `lost` or `draining`. Nothing new starts, and what can run again is ended.
    pub letting_go: CancellationToken,
    pub doubts: Doubts,
    pub folders: Folders,
    jobs: Mutex<HashMap<JobId, CancellationToken>>,
}

/// What lasts for a whole shift.
#[derive(Default)]
pub(crate) struct Duty {
    pub tasks: TaskTracker,
    pub draining: CancellationToken,
    /// Rung when there are runs whose owner has gone.
    pub orphans: Notify,
    /// How many of its jobs are steps whose processes have not ended.
    steps: AtomicUsize,
}

/// This process's time as one that runs steps. Dropping it without `end` is a crash.
pub struct Shift {
    service: Arc<Service>,
    duty: Arc<Duty>,
    right: Right,
}

enum Right {
    /// On SQLite, one process at a time.
    Lock { _held: File },
    /// Its task gives the lease up once the guard is dropped.
    Lease(JoinHandle<()>, DropGuard),
}

impl Service {
    /// Takes on the running of steps, unless another process has that to itself.
    pub async fn try_shift(self: &Arc<Self>, name: &str) -> Result<Option<Shift>> {
        self.name_reply_queue().await?;
        let duty = Arc::new(Duty::default());
        let right = if self.store.is_shared() {
            self.join(&duty).await?;
            let over = CancellationToken::new();
            Right::Lease(tokio::spawn(self.clone().keep_lease(duty.clone(), over.clone())), over.drop_guard())
        } else {
            let Some(lock) = lock::try_take(&self.setup.data_dir, lock::STEPS)? else { return Ok(None) };
            let epoch = self.take_over(name).await?;
            *locked(&self.owner) = Some(Owner::new(epoch, &duty));
            Right::Lock { _held: lock }
        };
        self.learn_every_secret();
        if let Err(error) = self.sweep_worktrees().await {
            tracing::error!(%error, "cannot look for worktrees that were left behind");
        }
        if self.hand.get().is_none() {
            duty.tasks.spawn(self.clone().keep_time(duty.clone()));
            duty.tasks.spawn(self.clone().keep_adopting(duty.clone()));
            duty.tasks.spawn(self.clone().keep_hearing_agents(duty.draining.clone()));
        }
        Ok(Some(Shift { service: self.clone(), duty, right }))
    }

    pub(crate) fn owner(&self) -> Option<Arc<Owner>> {
        locked(&self.owner).clone()
    }

    /// If no process is running steps, records the crashes and timers that nobody has seen. It starts nothing.
    pub async fn catch_up(self: &Arc<Self>) -> Result<()> {
        if self.is_served().await? {
            return Ok(());
        }
        // Whether a replica has gone, or a loop, is more than one look from one machine can tell.
        let mut _lock = None;
        if !self.store.is_shared() {
            self.note_removed_loops().await?;
            if !self.has_work().await? {
                return Ok(());
            }
            let Some(lock) = lock::try_take(&self.setup.data_dir, lock::STEPS)? else { return Ok(()) };
            _lock = Some(lock);
            self.take_over("terminal").await?;
        }
        let due = self.store.read().await?.due_runs(self.now(), None).await?;
        for run in due {
            self.deliver(run, Event::Wake).await?;
        }
        Ok(())
    }

    /// Whether a `loopbot serve` is alive on this store.
    pub async fn is_served(&self) -> Result<bool> {
        match self.store.is_shared() {
            true => Ok(self.crew.serves() || self.store.read().await?.is_served().await?),
            false => lock::is_held(&self.setup.data_dir, lock::SERVE),
        }
    }

    /// Whether any run needs a process to move it on.
    pub async fn has_work(&self) -> Result<bool> {
        Ok(self.store.read().await?.has_work(self.now()).await?)
    }

    /// Work that another process hands over arrives here too, as a timer that is already due.
    async fn keep_time(self: Arc<Self>, duty: Arc<Duty>) {
        while !duty.draining.is_cancelled() {
            if let Some(owner) = self.owner()
                && self.may_have(|agenda, now| agenda.has_queued_steps || is_due(agenda.run_timer, now)).await
            {
                let queue = self.start_queued(&owner).await;
                let queue = queue.inspect_err(|error| tracing::error!(%error, "cannot start the steps that wait"));
                if !(self.fire_timers(&owner).await && queue.is_ok()) {
                    duty.draining.run_until_cancelled(tokio::time::sleep(AFTER_A_STORE_ERROR)).await;
                }
            }
            duty.draining.run_until_cancelled(tokio::time::timeout(until_next(TICK), self.timers.notified())).await;
        }
        // Another replica may be asked to stop a run whose job is still here.
        while let Some(owner) = self.owner().filter(|owner| self.store.is_shared() && !locked(&owner.jobs).is_empty()) {
            if let Err(error) = self.wake_own_runs(&owner).await {
                tracing::error!(%error, "cannot look after the runs that are still here; will try again");
            }
            tokio::time::sleep(2 * TICK).await;
        }
    }

    async fn wake_own_runs(self: &Arc<Self>, owner: &Owner) -> Result<()> {
        let mut due = self.store.read().await?.due_runs(self.now(), Some(owner.epoch)).await?;
        due.retain(|run| locked(&owner.jobs).keys().any(|job| job.run == *run));
        for run in due {
            self.deliver(run, Event::Wake).await?;
        }
        Ok(())
    }

    /// A job's end fills the slot that it frees. This is for any other, as at a start.
    async fn start_queued(self: &Arc<Self>, owner: &Owner) -> Result<()> {
        if owner.steps() < self.directory().most_steps()
            && !self.store.read().await?.queued_runs(1, Some(owner.epoch)).await?.is_empty()
        {
            let mut turn = self.turn().await?;
            turn.fills_slots = true;
            turn.commit().await?;
        }
        Ok(())
    }

    /// Whether all went well. One run's trouble does not hold up the others.
    async fn fire_timers(self: &Arc<Self>, owner: &Owner) -> bool {
        let due = async { self.store.read().await?.due_runs(self.now(), Some(owner.epoch)).await };
        let Ok(due) = due.await.inspect_err(|error| tracing::error!(%error, "cannot read the timers")) else {
            return false;
        };
        let mut all_well = true;
        for run in due.into_iter().take_while(|_| !owner.letting_go.is_cancelled()) {
            let wake = async {
                let mut turn = self.turn().await?;
                // Every replica hears of it, and the first to get here takes it.
                if !self.store.is_shared() || turn.tx.is_due(run, turn.now, owner.epoch).await? {
                    turn.event(run, Event::Wake).await?;
                }
                turn.commit().await
            };
            if let Err(error) = wake.await {
                tracing::error!(parent: &spans::of_run(run), %error, "cannot move this run on; will try again");
                all_well = false;
            }
        }
        all_well
    }
}

impl Owner {
    pub fn new(epoch: i64, duty: &Arc<Duty>) -> Arc<Self> {
        let (lost, doubts, folders, jobs) = Default::default();
        Arc::new(Self {
            epoch,
            duty: duty.clone(),
            lost,
            letting_go: duty.draining.child_token(),
            doubts,
            folders,
            jobs,
        })
    }

    pub fn steps(&self) -> usize {
        self.duty.steps.load(Ordering::Relaxed)
    }

    pub fn has(&self, job: JobId) -> bool {
        locked(&self.jobs).contains_key(&job)
    }
}

impl Shift {
    /// How many processes it has running.
    pub fn jobs(&self) -> usize {
        self.service.owner().map_or(0, |owner| locked(&owner.jobs).len())
    }

    /// Starts nothing more, and ends the steps that can run again. What workers have is left for the next owner.
    pub(crate) fn drain(&self) {
        self.duty.draining.cancel();
    }

    /// Drains, and waits until all else has finished and is recorded.
    pub async fn end(self) {
        self.drain();
        self.duty.tasks.close();
        self.duty.tasks.wait().await;
        if let Right::Lease(keeper, guard) = self.right {
            drop(guard);
            keeper.await.unwrap_or_else(|error| tracing::error!(%error, "this replica's lease is left to expire"));
        }
        *locked(&self.service.owner) = None;
        self.service.runner.hang_up(None).await;
    }
}
