//! What happens because time passes. Every due time is in the store, so a beat that is late or lost loses nothing.

use std::sync::Arc;

use loopbot_engine::{Fired, Request, Watch};
use loopbot_model::{Event, LoopName, Trigger};
use tokio::sync::Notify;
use tokio_cron_scheduler::{Job, JobScheduler, JobSchedulerError};
use tokio_util::sync::CancellationToken;

use crate::agenda::is_due;
use crate::turn::Turn;
use crate::{Result, Service};

/// Enough to spread the cost of a commit, and few enough that a press never waits long for the store.
pub(crate) const BATCH: u32 = 100;

/// The scheduler only ticks. It keeps no loop's schedule, as it would skip missed times and freeze the UTC offset.
pub(crate) struct Heartbeat {
    scheduler: JobScheduler,
    tick: Arc<Notify>,
}

impl Heartbeat {
    pub async fn start() -> std::result::Result<Self, JobSchedulerError> {
        let (scheduler, tick) = (JobScheduler::new().await?, Arc::new(Notify::new()));
        let bell = tick.clone();
        scheduler.add(Job::new("* * * * * *", move |_, _| bell.notify_one())?).await?;
        scheduler.start().await?;
        Ok(Self { scheduler, tick })
    }

    pub async fn run(mut self, service: Arc<Service>, stop: CancellationToken) {
        // The scheduler goes by the wall clock, and falls silent for as long as that has been set back.
        let tick = async || _ = tokio::time::timeout(std::time::Duration::from_secs(2), self.tick.notified()).await;
        while stop.run_until_cancelled(tick()).await.is_some() {
            let has_work = service.may_have(|agenda, now| {
                agenda.has_hooks
                    || agenda.has_vetoes
                    || is_due(agenda.schedule, now)
                    || is_due(agenda.escalation_timer, now)
            });
            let has_work =
                has_work.await || !service.store.unreadable_runs().is_empty() || service.store.has_unreadable_rows();
            let beat = if has_work { service.beat().await.map(drop) } else { service.idle_beat().await };
            if let Err(error) = beat {
                tracing::error!(%error, "the scheduler cannot do its work; will try again");
            }
        }
        if let Err(error) = self.scheduler.shutdown().await {
            tracing::warn!(%error, "the scheduler did not stop in order");
        }
    }
}

impl Service {
    /// Does all that is due, and gives what became of each loop's times. One part's trouble does not hold up the others.
    pub async fn beat(self: &Arc<Self>) -> Result<Vec<(LoopName, Fired)>> {
        let _one_at_a_time = self.beats.lock().await;
        let set_aside = Box::pin(self.set_unreadable_rows_aside()).await;
        // Before the schedules, as an active run can keep its loop's next one from starting.
        let unreadable = self.end_unreadable_runs().await;
        let fired = self.fire_schedules().await;
        let others = [
            set_aside,
            unreadable,
            self.start_queued_hooks().await,
            self.wake_escalations().await,
            self.notice_gaps().await,
            self.send_digest_if_due().await,
        ];
        let outcome = others.into_iter().collect::<Result<()>>().and(fired);
        self.check_vitals(outcome.as_ref().err()).await?;
        outcome
    }

    async fn idle_beat(self: &Arc<Self>) -> Result<()> {
        let _one_at_a_time = self.beats.lock().await;
        let is_quiet = self.digest_lull.lasts(self.now(), &self.directory());
        let outcome = if is_quiet { Ok(()) } else { self.send_digest_if_due().await };
        self.check_vitals(outcome.as_ref().err()).await.and(outcome)
    }

    async fn fire_schedules(self: &Arc<Self>) -> Result<Vec<(LoopName, Fired)>> {
        // What comes due meanwhile is for the next beat, or this one might never end.
        let (until, mut fired) = (self.now(), Vec::new());
        while !self.store.read().await?.due_loops(until, 1).await?.is_empty() {
            let mut turn = self.turn().await?;
            if !turn.may_start || turn.now < until {
                break;
            }
            for name in turn.tx.due_loops(until, BATCH).await? {
                fired.push((name.clone(), turn.fire(&name).await?));
            }
            turn.commit().await?;
            self.vitals.beat();
        }
        if !fired.is_empty() {
            let mut turn = self.turn().await?;
            turn.note(None, |watch| watch.see_beat(&fired)).await?;
            turn.commit().await?;
        }
        Ok(fired)
    }

    /// Any event ends one, and tells people.
    async fn end_unreadable_runs(self: &Arc<Self>) -> Result<()> {
        let mut outcome = Ok(());
        for run in self.store.unreadable_runs() {
            outcome = self.deliver(run, Event::Wake).await.map(drop).and(outcome);
        }
        outcome
    }

    /// A card must stop saying that its plan runs by itself as soon as that is no longer so.
    async fn notice_gaps(self: &Arc<Self>) -> Result<()> {
        let since = self.listening_since().unwrap_or(self.now());
        let gates = self.store.read().await?.gates_awaiting_a_veto(since).await?;
        for (_, run) in gates {
            self.deliver(run, Event::Wake).await?;
        }
        Ok(())
    }

    async fn wake_escalations(self: &Arc<Self>) -> Result<()> {
        let due = self.store.read().await?.due_escalations(self.now()).await?;
        for escalation in due {
            let mut turn = self.turn().await?;
            turn.note(escalation.loop_name.as_ref(), |watch| watch.wake(&escalation.id)).await?;
            // If the config has put its next hop off, nothing has changed but the time to look again.
            for woken in turn.tx.escalations_starting_with(escalation.id.as_str()).await? {
                turn.tx.save_escalation(&woken, woken.wake_at(&turn.directory)).await?;
            }
            turn.commit().await?;
        }
        Ok(())
    }
}

impl Turn<'_> {
    /// The run is created in the transaction that moves the timetable on, so a due time makes one at most.
    async fn fire(&mut self, name: &LoopName) -> Result<Fired> {
        let (active, stop_file) = (self.active_runs(name).await?, self.service.stop_file(name));
        let come_due = |watch: &mut Watch<'_>| {
            stop_file.show_to(watch);
            watch.come_due(&active)
        };
        let fired = self.note(Some(name), come_due).await?;
        if let (Some(due), Some(snapshot)) = (fired.run, self.tx.last_good(name).await?) {
            self.begin(&snapshot, Request::new(Trigger::Schedule { due })).await?;
        }
        Ok(fired)
    }
}
