//! What happens because time passes. Every due time is in the store, so a beat that is late or lost loses nothing.

mod digest;
pub(crate) mod heartbeat;
pub(crate) mod retention;
mod self_check;
mod set_aside;

use std::sync::{Arc, Mutex};

use loopbot_engine::{Fired, LoopEvent, LoopReceipt, RunRequest, policy};
use loopbot_model::{Event, LoopName, Trigger};

use crate::Result;
use crate::base::Base;
use crate::catalog::Catalog;
use crate::cluster::Cluster;
use crate::queries::Queries;
use crate::scheduler::digest::NoDigestDue;
use crate::scheduler::self_check::Recorded;
use crate::transaction::{Transaction, Transactions};

/// A batch this size spreads the cost of a commit, and is small enough that a press never waits long for the store.
pub(crate) const BATCH: u32 = 100;

pub struct Scheduler {
    base: Arc<Base>,
    cluster: Arc<dyn Cluster>,
    catalog: Arc<Catalog>,
    transactions: Arc<Transactions>,
    queries: Arc<Queries>,
    /// It is held for a whole beat, because two beats at once would both find the digest due.
    beats: tokio::sync::Mutex<()>,
    digest_lull: NoDigestDue,
    recorded: Mutex<Recorded>,
}

impl Scheduler {
    pub(crate) fn new(transactions: Arc<Transactions>, queries: Arc<Queries>) -> Self {
        Self {
            base: queries.base.clone(),
            cluster: queries.cluster.clone(),
            catalog: queries.catalog.clone(),
            transactions,
            queries,
            beats: tokio::sync::Mutex::default(),
            digest_lull: NoDigestDue::default(),
            recorded: Mutex::default(),
        }
    }

    /// Does all that is due, and returns what became of each loop's due times. One part's failure does not hold up the
    /// others.
    pub async fn beat(&self) -> Result<Vec<(LoopName, Fired)>> {
        let _one_at_a_time = self.beats.lock().await;
        let set_aside = Box::pin(self.set_unreadable_rows_aside()).await;
        // This comes before the schedules, because an active run can keep its loop's next run from starting.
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
        self.check_health(outcome.as_ref().err()).await?;
        outcome
    }

    async fn idle_beat(&self) -> Result<()> {
        let _one_at_a_time = self.beats.lock().await;
        let is_quiet = self.digest_lull.lasts(self.base.now(), &self.base.config());
        let outcome = if is_quiet { Ok(()) } else { self.send_digest_if_due().await };
        self.check_health(outcome.as_ref().err()).await.and(outcome)
    }

    async fn fire_schedules(&self) -> Result<Vec<(LoopName, Fired)>> {
        // Whatever comes due meanwhile is left for the next beat, or this beat might never end.
        let until = self.base.now();
        let mut fired = Vec::new();
        loop {
            let due = self.base.store.read().await?.due_loops(until, BATCH).await?;
            if due.is_empty() {
                break;
            }
            let mut transaction = self.transactions.begin_for(&due).await?;
            if !transaction.may_start() || transaction.now < until {
                break;
            }
            for name in due {
                fired.push((name.clone(), fire(&mut transaction, &name).await?));
            }
            transaction.commit().await?;
            self.base.health.beat();
        }
        if !fired.is_empty() {
            self.transactions.deliver_to_loop(None, LoopEvent::SchedulesFired(fired.clone())).await?;
        }
        Ok(fired)
    }

    async fn start_queued_hooks(&self) -> Result<()> {
        let queued = self.base.store.read().await?.queued_hooks().await?;
        for (name, count) in queued {
            // Each transaction takes only a few events, so that a press never waits for a whole backlog.
            for _ in 0..count {
                let mut transaction = self.transactions.begin_for(std::slice::from_ref(&name)).await?;
                if !transaction.start_webhook_run(&name).await? {
                    break;
                }
                while transaction.start_webhook_run(&name).await? {}
                transaction.commit().await?;
                self.base.health.beat();
            }
        }
        Ok(())
    }

    /// Wakes each unreadable run. Any event ends such a run and tells people.
    async fn end_unreadable_runs(&self) -> Result<()> {
        let mut outcome = Ok(());
        for run in self.base.store.unreadable_runs() {
            outcome = self.transactions.deliver(run, Event::Wake).await.map(drop).and(outcome);
        }
        outcome
    }

    /// Wakes the gates that await a veto if the bot may have missed a press. Their cards must stop saying that the plan
    /// runs by itself.
    async fn notice_gaps(&self) -> Result<()> {
        let since = self.cluster.listening_since().unwrap_or(self.base.now());
        let gates = self.base.store.read().await?.gates_awaiting_a_veto(since).await?;
        for (_, run) in gates {
            self.transactions.deliver(run, Event::Wake).await?;
        }
        Ok(())
    }

    async fn wake_escalations(&self) -> Result<()> {
        let due = self.base.store.read().await?.due_escalations(self.base.now()).await?;
        for escalation in due {
            let mut transaction = self.transactions.begin().await?;
            transaction
                .loop_event(escalation.loop_name.as_ref(), LoopEvent::EscalationDue(escalation.id.clone()))
                .await?;
            // If the config has postponed the next hop, only the timer has changed, and it must still be saved.
            for woken in transaction.tx.escalations_starting_with(escalation.id.as_str()).await? {
                transaction.tx.save_escalation(&woken, policy::escalation_timer(&woken, &transaction.config)).await?;
            }
            transaction.commit().await?;
        }
        Ok(())
    }
}

/// The run is created in the transaction that moves the timetable on, so a due time makes one run at most.
async fn fire(transaction: &mut Transaction<'_>, name: &LoopName) -> Result<Fired> {
    let active = transaction.active_runs(name).await?;
    let LoopReceipt::Fired(fired) = transaction.loop_event(Some(name), LoopEvent::Due { active }).await? else {
        return Ok(Fired::default());
    };
    if let (Some(due), Some(snapshot)) = (fired.run, transaction.tx.last_good(name).await?) {
        transaction.start_run(&snapshot, RunRequest::new(Trigger::Schedule { due })).await?;
    }
    Ok(fired)
}
