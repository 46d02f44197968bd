//! Being the one process that runs steps: recovery after a crash, timers, jobs, and leaving without losing any.

pub(crate) mod by_hand;

use std::collections::HashMap;
use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use loopbot_model::{Event, Exit, Job, JobId, JobResult, Ran, Snapshot, Work};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::agenda::is_due;
use crate::agents::Hearing;
use crate::clock::TICK;
use crate::quiet::Quiet;
use crate::turn::Act;
use crate::{Result, Service, lock, locked, spans};

pub(crate) const AFTER_A_STORE_ERROR: Duration = Duration::from_secs(2);

pub(crate) struct Worker {
    pub epoch: i64,
    pub tasks: TaskTracker,
    /// Once cancelled, nothing new starts.
    pub draining: CancellationToken,
    jobs: Mutex<HashMap<JobId, CancellationToken>>,
    /// How many of them are steps whose processes have not ended.
    steps: AtomicUsize,
}

/// This process's time as the one that runs steps. Dropping it without `end` is a crash.
pub struct Shift {
    service: Arc<Service>,
    worker: Arc<Worker>,
    _lock: File,
}

impl Service {
    /// Takes over the running of steps, unless another process has it.
    pub async fn try_shift(self: &Arc<Self>, name: &str) -> Result<Option<Shift>> {
        let Some(lock) = lock::try_take(&self.setup.data_dir, lock::STEPS)? else { return Ok(None) };
        let epoch = self.take_over(name).await?;
        let worker = Worker {
            epoch,
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            jobs: Mutex::default(),
            steps: AtomicUsize::new(0),
        };
        let worker = Arc::new(worker);
        *locked(&self.worker) = Some(worker.clone());
        if self.hand.get().is_none() {
            worker.tasks.spawn(self.clone().keep_time(worker.clone()));
        }
        Ok(Some(Shift { service: self.clone(), worker, _lock: lock }))
    }

    /// If no process is running steps, records the crashes and timers that nobody has seen. It starts nothing.
    pub async fn catch_up(self: &Arc<Self>) -> Result<()> {
        if self.is_served()? {
            return Ok(());
        }
        self.note_removed_loops().await?;
        if !self.has_work().await? {
            return Ok(());
        }
        let Some(_lock) = lock::try_take(&self.setup.data_dir, lock::STEPS)? else { return Ok(()) };
        self.take_over("terminal").await?;
        let due = self.store.read().await?.due_runs(self.now()).await?;
        for run in due {
            self.deliver(run, Event::Wake).await?;
        }
        Ok(())
    }

    /// Gives this process's epoch.
    async fn take_over(self: &Arc<Self>, name: &str) -> Result<i64> {
        let mut tx = self.store.write().await?;
        let epoch = tx.take_over(&format!("{name}, pid {}", std::process::id()), self.now()).await?;
        let orphans = tx.orphaned_runs(epoch).await?;
        tx.commit().await?;

        // While there is no worker, these turns start nothing, so each orphan's jobs are still the old owner's.
        for id in orphans {
            let stored = self.store.read().await?.run(id).await?;
            tracing::warn!(parent: &spans::of_run(id), run = %stored.run.name(), "loopbot went down while this run had a job running");
            for job in loopbot_engine::leftovers(&stored.run, &stored.snapshot.manifest) {
                if self.hand.get().is_none()
                    && let Err(error) = self.runner.end_leftovers(job).await
                {
                    tracing::error!(parent: &spans::of_run(id), %job, %error, "its processes may still be running");
                }
            }
            self.deliver(id, Event::Crashed).await?;
        }
        if let Err(error) = self.sweep_worktrees().await {
            tracing::error!(%error, "cannot look for worktrees that were left behind");
        }
        Ok(epoch)
    }

    /// Whether a `loopbot serve` is alive on this store.
    pub fn is_served(&self) -> Result<bool> {
        lock::is_held(&self.setup.data_dir, lock::SERVE)
    }

    /// Whether any run needs a process to move it on.
    pub async fn has_work(&self) -> Result<bool> {
        Ok(self.store.read().await?.has_work(self.now()).await?)
    }

    /// Work that another process hands over arrives here too, as a timer that is already due.
    async fn keep_time(self: Arc<Self>, worker: Arc<Worker>) {
        while !worker.draining.is_cancelled() {
            let mut pause = TICK;
            if self.may_have(|agenda, now| agenda.has_queued_steps || is_due(agenda.run_timer, now)).await {
                let queue = self.start_queued(&worker).await;
                let queue = queue.inspect_err(|error| tracing::error!(%error, "cannot start the steps that wait"));
                if !(self.fire_timers(&worker.draining).await && queue.is_ok()) {
                    pause = AFTER_A_STORE_ERROR;
                }
            }
            worker.draining.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
    }

    /// A job's end fills the slot that it frees. This is for any other, as at a start.
    async fn start_queued(self: &Arc<Self>, worker: &Worker) -> Result<()> {
        let is_waiting = !self.store.read().await?.queued_runs(1).await?.is_empty();
        if is_waiting && worker.steps() < self.directory().most_steps() {
            let mut turn = self.turn().await?;
            turn.fills_slots = true;
            turn.commit().await?;
        }
        Ok(())
    }

    /// Whether all went well. One run's trouble does not hold up the others.
    async fn fire_timers(self: &Arc<Self>, draining: &CancellationToken) -> bool {
        let due = async { self.store.read().await?.due_runs(self.now()).await };
        let Ok(due) = due.await.inspect_err(|error| tracing::error!(%error, "cannot read the timers")) else {
            return false;
        };
        let mut all_well = true;
        for run in due.into_iter().take_while(|_| !draining.is_cancelled()) {
            if let Err(error) = self.deliver(run, Event::Wake).await {
                tracing::error!(parent: &spans::of_run(run), %error, "cannot move this run on; will try again");
                all_well = false;
            }
        }
        all_well
    }

    async fn run_job(
        self: Arc<Self>,
        worker: &Worker,
        job: Arc<Job>,
        snapshot: Arc<Snapshot>,
        cancel: CancellationToken,
    ) {
        let (id, runner, stall_after) = (job.id, self.runner.clone(), snapshot.manifest.stall_after);
        match &job.work {
            Work::Command(_) => tracing::info!("running an approved command"),
            _ => tracing::debug!("starting"),
        }
        let mut running = tokio::spawn({
            let (job, hearing) = (job.clone(), Arc::new(Hearing { service: self.clone(), job: id }));
            async move { runner.run(&job, &snapshot, hearing, cancel).await }.in_current_span()
        });
        let mut quiet = Quiet::new(&self, &job, stall_after);
        let ended = loop {
            match tokio::time::timeout(TICK, &mut running).await {
                Ok(ended) => break ended,
                Err(_) => quiet.check().await,
            }
        };
        worker.steps.fetch_sub(usize::from(job.work.is_a_step()), Ordering::Relaxed);
        let result = ended.unwrap_or_else(|error| {
            JobResult::Ran(Box::new(Ran::silent(Exit::Unknown(format!("loopbot lost track of it ({error})")))))
        });
        // Nobody else knows how it ended, so this is kept until the store takes it.
        while let Err(error) = self.deliver(id.run, Event::Finished { job: id, result: result.clone() }).await {
            tracing::error!(%error, "cannot record how this job ended; will try again");
            tokio::time::sleep(AFTER_A_STORE_ERROR).await;
        }
    }
}

impl Worker {
    pub fn steps(&self) -> usize {
        self.steps.load(Ordering::Relaxed)
    }

    pub fn act(self: &Arc<Self>, service: &Arc<Service>, act: Act) {
        if let Some(hand) = service.hand.get() {
            return hand.take(self, act);
        }
        let (worker, service) = (self.clone(), service.clone());
        match act {
            Act::Start { job, idempotent, snapshot } => {
                let cancel = if idempotent { self.draining.child_token() } else { CancellationToken::new() };
                locked(&self.jobs).insert(job.id, cancel.clone());
                self.steps.fetch_add(usize::from(job.work.is_a_step()), Ordering::Relaxed);
                self.tasks.spawn(async move {
                    let (id, span) = (job.id, spans::of_job(&job, &snapshot.manifest.name));
                    service.run_job(&worker, job.into(), snapshot, cancel).instrument(span).await;
                    locked(&worker.jobs).remove(&id);
                });
            }
            Act::Cancel(job) => locked(&self.jobs).get(&job).into_iter().for_each(CancellationToken::cancel),
            Act::RemoveWorktree(run) => _ = self.tasks.spawn(async move { service.remove_worktree(run).await }),
            Act::HangUp(run) => _ = self.tasks.spawn(async move { service.runner.hang_up(Some(run)).await }),
            Act::WriteReport(run) => {
                self.tasks.spawn(async move {
                    if let Err(error) = service.write_report(run).await {
                        tracing::error!(parent: &spans::of_run(run), %error, "cannot save the report");
                    }
                });
            }
        }
    }
}

impl Shift {
    /// How many processes it has running.
    pub fn jobs(&self) -> usize {
        locked(&self.worker.jobs).len()
    }

    /// Starts nothing more, ends the steps that can run again, and waits until all else has finished and is recorded.
    pub async fn end(self) {
        self.worker.draining.cancel();
        self.worker.tasks.close();
        self.worker.tasks.wait().await;
        *locked(&self.service.worker) = None;
        self.service.runner.hang_up(None).await;
    }
}
