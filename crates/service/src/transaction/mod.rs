//! One transaction: read the state, let the engine decide, write it all, commit, and only then act.
//!
//! While a [`Transaction`] lives, every press waits. So it reads no file and never sleeps: the config and STOP files
//! are read before the lock is taken.

mod effects;
pub(crate) mod executor;
mod exports;
pub(crate) mod loops;
pub(crate) mod messages;
pub(crate) mod recipients;
mod runs;

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use loopbot_chat::cards::Audience;
use loopbot_engine::{Context, LoopEvent};
use loopbot_model::{Config, Event, LoopName, Receipt, RunId, Sha256, Timestamp};
use loopbot_store::{Moved, Tx};
use tokio::sync::MutexGuard;
use tokio::time::timeout;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::base::{Base, locked};
use crate::catalog::{Catalog, StopFiles};
use crate::cluster::Cluster;
use crate::transaction::executor::{AfterCommit, Executor, remove_worktree};
use crate::{Error, Result};

/// The config and STOP files are read again this often while a transaction waits for the write lock.
const FRESH_FOR: Duration = Duration::from_millis(20);

/// Begins transactions, one at a time.
pub struct Transactions {
    base: Arc<Base>,
    cluster: Arc<dyn Cluster>,
    catalog: Arc<Catalog>,
    /// This is held from the start of a transaction until its jobs are under way, so that jobs start in commit order.
    order: tokio::sync::Mutex<()>,
    /// Every transaction that is not for a person takes this first, so that only one of them at a time waits for `order`.
    behind_people: tokio::sync::Mutex<()>,
    /// It is set while this process is the one that runs steps.
    executor: Mutex<Option<Arc<dyn Executor>>>,
}

pub(crate) struct Transaction<'a> {
    pub tx: Tx,
    pub now: Timestamp,
    pub config: Arc<Config>,
    /// Whether the commit should start queued steps in any free slots.
    pub fills_slots: bool,
    pub after_commit: Vec<AfterCommit>,
    base: &'a Base,
    cluster: &'a dyn Cluster,
    stop_files: StopFiles,
    /// The token keeps a shutdown waiting until this transaction's jobs are under way.
    executor: Option<(Arc<dyn Executor>, TaskTrackerToken)>,
    may_start: bool,
    /// Events for other runs, which belong to the same transaction.
    signals: VecDeque<(RunId, Event)>,
    /// The loops that may now be free to take a webhook's next event.
    freed: Vec<LoopName>,
    /// A run has work that this transaction could not start, so its timer is due at once.
    has_put_work_off: bool,
    /// The most slots that the next decision may take.
    slot_share: Option<usize>,
    /// How many runs this transaction has started for webhook events.
    webhook_runs: usize,
    _order: (MutexGuard<'a, ()>, Option<MutexGuard<'a, ()>>),
}

impl Transactions {
    pub(crate) fn new(base: Arc<Base>, cluster: Arc<dyn Cluster>, catalog: Arc<Catalog>) -> Self {
        Self {
            base,
            cluster,
            catalog,
            order: Default::default(),
            behind_people: Default::default(),
            executor: Mutex::default(),
        }
    }

    pub fn set_executor(&self, executor: Option<Arc<dyn Executor>>) {
        *locked(&self.executor) = executor;
    }

    /// No transaction begins until the guard is dropped.
    pub(crate) async fn hold(&self) -> MutexGuard<'_, ()> {
        self.order.lock().await
    }

    /// Begins a transaction that reads no STOP file, and so starts no approved command. A timer starts any just
    /// afterwards.
    pub(crate) async fn begin(&self) -> Result<Transaction<'_>> {
        self.begin_for(&[]).await
    }

    /// Begins a transaction that may start these loops' commands and triggered runs.
    pub(crate) fn begin_for<'t>(&'t self, loops: &[LoopName]) -> BoxFuture<'t, Result<Transaction<'t>>> {
        Box::pin(self.lock(loops.to_vec(), false))
    }

    /// Like [`Self::begin_for`], for a person's input. It waits for at most one transaction of any other kind.
    pub(crate) fn begin_for_a_person<'t>(&'t self, loops: &[LoopName]) -> BoxFuture<'t, Result<Transaction<'t>>> {
        Box::pin(self.lock(loops.to_vec(), true))
    }

    async fn lock(&self, loops: Vec<LoopName>, goes_first: bool) -> Result<Transaction<'_>> {
        let base = &*self.base;
        let behind_people = if goes_first { None } else { Some(self.behind_people.lock().await) };
        let mut locks = pin!(async { (self.hold().await, base.store.write().await) });
        // A STOP file, or an edit of the config, must count even if it is made during a long wait for the lock.
        let (config, stop_files, (order, tx)) = loop {
            let config = base.setup.config.current().0;
            let stop_files = self.catalog.stop_files(&loops);
            if let Ok(locks) = timeout(FRESH_FOR, &mut locks).await {
                break (config, stop_files, locks);
            }
        };
        let mut tx = tx?;
        // Every job begins in a transaction, so none can print an address that an edit of the config has just added.
        base.runner.learn_addresses_of(&config);
        if goes_first {
            tx.hurry();
        }
        // A terminal that waits at a gate holds no lock, so the store may have been copied since it began.
        if !base.serves() && tx.stored::<Moved>().await?.is_some() {
            return Err(Error::Moved(base.setup.store_file()));
        }
        base.groups.load(&mut tx).await?;
        base.rotas.load(&mut tx, &config).await?;
        let now = base.now();
        let executor = locked(&self.executor).clone().map(|executor| (executor.clone(), executor.delay_shutdown()));
        Ok(Transaction {
            tx,
            now,
            config: base.fill_in(config, now),
            fills_slots: false,
            after_commit: Vec::new(),
            base,
            cluster: &*self.cluster,
            stop_files,
            may_start: executor.as_ref().is_some_and(|(executor, _)| executor.may_start()),
            executor,
            signals: VecDeque::new(),
            freed: Vec::new(),
            has_put_work_off: false,
            slot_share: None,
            webhook_runs: 0,
            _order: (order, behind_people),
        })
    }

    /// Applies one event to a run, in a transaction of its own.
    pub async fn deliver(&self, run: RunId, event: Event) -> Result<Receipt> {
        let mut transaction = self.begin().await?;
        let receipt = transaction.run_event(run, event).await?;
        transaction.commit().await.map(|()| receipt)
    }

    /// Like [`Self::deliver`], but for an event that may start a command of this loop.
    pub async fn deliver_for(&self, name: &LoopName, run: RunId, event: Event) -> Result<()> {
        let mut transaction = self.begin_for(std::slice::from_ref(name)).await?;
        transaction.run_event(run, event).await?;
        transaction.commit().await
    }

    /// Applies one event to a loop, or with no name to the bot itself, in a transaction of its own.
    pub(crate) async fn deliver_to_loop(&self, name: Option<&LoopName>, event: LoopEvent) -> Result<()> {
        let mut transaction = self.begin().await?;
        transaction.loop_event(name, event).await?;
        transaction.commit().await
    }
}

impl<'a> Transaction<'a> {
    /// All that the engine may know besides the state, for a decision about this loop.
    pub fn context(&self, name: Option<&LoopName>) -> Context<'_> {
        Context {
            now: self.now,
            config: &self.config,
            entropy: Sha256::of(self.base.setup.ids.draw()),
            may_start: self.may_start,
            free_slots: self.free_slots(),
            listening_since: self.cluster.listening_since(),
            stop_file: name.and_then(|name| self.stop_files.get(name)),
        }
    }

    pub fn audience(&self, most: usize) -> Audience {
        Audience { now: self.now, zone: self.config.timezone, most }
    }

    pub fn may_start(&self) -> bool {
        self.may_start
    }

    /// Returns the executor's epoch. It can change, because a replica that has lost its lease takes a new one.
    pub fn epoch(&self) -> Option<i64> {
        self.executor.as_ref().map(|(executor, _)| executor.epoch())
    }

    /// Returns the first run that this transaction has woken, for a terminal to follow.
    pub fn first_woken(&self) -> Option<RunId> {
        self.signals.front().map(|(run, _)| *run)
    }

    fn free_slots(&self) -> usize {
        let starting =
            self.after_commit.iter().filter(|each| matches!(each, AfterCommit::Start(job, _) if job.is_a_step()));
        let running = self.executor.as_ref().map_or(0, |(executor, _)| executor.running_steps());
        self.config.most_steps().saturating_sub(running + starting.count())
    }

    /// Applies the pending events for other runs and starts waiting webhook runs, until none are left.
    async fn follow_through(&mut self) -> Result<()> {
        loop {
            if let Some((run, event)) = self.signals.pop_front() {
                self.run_event(run, event).await?;
            } else if let Some(name) = self.freed.pop() {
                self.start_webhook_run(&name).await?;
            } else {
                return Ok(());
            }
        }
    }

    /// Shares the free slots equally among the runs that wait for one, starting with the run that has waited longest.
    async fn fill_slots(&mut self) -> Result<()> {
        let mut free = self.free_slots();
        while free > 0 {
            let waiting = self.tx.queued_runs(free, self.epoch()).await?;
            for run in &waiting {
                self.slot_share = Some(free / waiting.len());
                self.run_event(*run, Event::Wake).await?;
            }
            self.follow_through().await?;
            free = if self.free_slots() < free { self.free_slots() } else { 0 };
        }
        Ok(())
    }

    pub fn commit(self) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.commit_and_act())
    }

    async fn commit_and_act(mut self) -> Result<()> {
        self.follow_through().await?;
        if self.fills_slots && self.may_start {
            self.fill_slots().await?;
        }
        let is_news = self.tx.is_news();
        self.executor.iter().for_each(|(executor, _)| executor.before_commit(&self.after_commit));
        self.tx.commit().await?;
        match &self.executor {
            Some((executor, _)) => executor.clone().after_commit(self.after_commit),
            None => {
                drop(self._order);
                // A terminal can end a run too, as with `reject`.
                for each in self.after_commit {
                    if let AfterCommit::RemoveWorktree(run) = each {
                        remove_worktree(self.base, run).await;
                    }
                }
            }
        }
        self.base.wakeups.after_commit(is_news);
        if self.has_put_work_off {
            self.base.wakeups.timers.notify_one();
        }
        Ok(())
    }
}
