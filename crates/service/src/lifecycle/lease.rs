//! A replica's lease. Each renewal also ends the leases of replicas that have gone silent, and settles who leads.

use crate::transaction::executor::Executor;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use loopbot_chat::cards;
use loopbot_store::Lease;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::base::Base;
use crate::base::timing::AFTER_A_STORE_ERROR;
use crate::cluster::failure_detector::FailureDetector;
use crate::cluster::replicas::{GRACE, Replicas};
use crate::jobs::JobPool;
use crate::jobs::executor::ProcessExecutor;
use crate::lifecycle::StepPermit;
use crate::service::Service;
use crate::transaction::Transactions;
use crate::{Error, Result};

const BETWEEN_RENEWALS: Duration = Duration::from_secs(1);

pub(crate) struct LeaseRenewer {
    base: Arc<Base>,
    replicas: Arc<Replicas>,
    transactions: Arc<Transactions>,
    pool: Arc<JobPool>,
    /// It is set from when this replica is ready to lead until it has stopped leading for good.
    pub is_a_candidate: AtomicBool,
    /// The epoch under which this replica leads.
    pub leads: watch::Sender<Option<i64>>,
}

impl Service {
    pub(super) async fn take_lease(&self, replicas: &Arc<Replicas>, pool: &Arc<JobPool>) -> Result<StepPermit> {
        let renewer = Arc::new(LeaseRenewer {
            base: self.base.clone(),
            replicas: replicas.clone(),
            transactions: self.transactions.clone(),
            pool: pool.clone(),
            is_a_candidate: AtomicBool::new(false),
            leads: watch::Sender::default(),
        });
        renewer.join().await?;
        pool.tasks.spawn(pool.clone().keep_time_while_draining());
        let over = CancellationToken::new();
        Ok(StepPermit::Lease(renewer.clone(), tokio::spawn(renewer.keep(over.clone())), over.drop_guard()))
    }
}

impl LeaseRenewer {
    /// Takes a lease, and with it a new epoch.
    async fn join(&self) -> Result<()> {
        let me = self.replicas.describe();
        let _no_transaction_meanwhile = self.transactions.hold().await;
        let epoch = self.base.store.join(&me, self.base.now()).await?;
        self.replicas.set_epoch(Some(epoch));
        self.pool.begin_epoch(epoch);
        tracing::info!(epoch, replica = me.name, "joined");
        Ok(())
    }

    /// Renews the lease until `over`, and then gives it up.
    async fn keep(self: Arc<Self>, over: CancellationToken) {
        let keep = async {
            let mut detector = FailureDetector::default();
            while let Some(executor) = self.pool.executor() {
                let kept =
                    if executor.is_lost() { self.join().await } else { self.renew(&executor, &mut detector).await };
                if let Err(error) = &kept {
                    detector = FailureDetector::default();
                    if matches!(error, Error::Store(loopbot_store::Error::Fenced)) {
                        self.leads.send_replace(None);
                        self.replicas.set_epoch(None);
                        executor.lose();
                    }
                }
                let error = kept.err().map(|error| self.base.redact(&error.to_string()));
                self.base.health.lease(error, self.leads.borrow().is_some());
                sleep(BETWEEN_RENEWALS).await;
            }
        };
        over.run_until_cancelled(async { tokio::join!(keep, self.hear_of_commits()) }).await;
        self.replicas.set_epoch(None);
        if let Err(error) = self.base.store.leave().await {
            tracing::warn!(%error, "this replica's lease is left to expire");
        }
    }

    /// Wakes tasks when any replica commits. This is only for speed: the next query of the store finds whatever it
    /// misses.
    async fn hear_of_commits(&self) {
        let wake = || {
            self.base.wakeups.after_commit(true);
            self.base.wakeups.timers.notify_one();
        };
        loop {
            if let Err(error) = self.base.store.listen(wake).await {
                tracing::debug!(%error, "cannot hear of the other replicas' commits; will try again");
            }
            sleep(AFTER_A_STORE_ERROR).await;
        }
    }

    async fn renew(&self, executor: &ProcessExecutor, detector: &mut FailureDetector) -> Result<()> {
        let me = self.replicas.describe();
        let epoch = executor.epoch();
        let mut transaction = self.transactions.begin().await?;
        let (own, mut others): (Vec<_>, Vec<_>) =
            transaction.tx.leases().await?.into_iter().partition(|lease| lease.epoch == epoch);
        if own.iter().any(|own| own.replica != me) {
            transaction.tx.describe(epoch, &me).await?;
        }
        detector.see(&others, Instant::now(), transaction.now);
        for other in &mut others {
            if other.is_over && other.age > GRACE {
                transaction.tx.forget_lease(other.epoch).await?;
            } else if !other.is_over && detector.silence_of(other, Instant::now()) >= Lease::EXPIRY {
                tracing::warn!(
                    replica = other.replica.name,
                    epoch = other.epoch,
                    "has gone silent; taking over its work"
                );
                transaction.tx.end_lease(other.epoch).await?;
                other.is_over = true;
                other.leads = false;
                if other.replica.serves {
                    transaction.post_hourly("replica", cards::replica_lost(&other.replica.name, &me.name)).await?;
                }
            }
        }
        let leads = self.is_a_candidate.load(Ordering::Relaxed) && others.iter().all(|other| !other.leads);
        if own.iter().any(|own| own.leads != leads) {
            transaction.tx.set_leader(epoch, leads).await?;
        }
        executor.settle_unconfirmed(&mut transaction).await?;
        let has_orphans = !transaction.tx.orphaned_runs(epoch).await?.is_empty();
        let listening_since = detector.listening_since((&me, leads), &others, Instant::now(), transaction.now);
        transaction.commit().await?;

        if has_orphans {
            self.pool.orphans.notify_one();
        }
        self.replicas.saw(others, listening_since);
        let lead = leads.then_some(epoch);
        self.leads.send_if_modified(|old| std::mem::replace(old, lead) != lead);
        Ok(())
    }
}
