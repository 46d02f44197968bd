//! Several processes on one PostgreSQL database. Each holds a lease, ends those that have gone silent, and one leads.

pub(crate) mod copy;
pub(crate) mod doubt;
pub(crate) mod files;
mod lookout;
pub(crate) mod voices;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use loopbot_chat::{Chat, cards};
use loopbot_model::{LoopName, Replica, Timestamp, time};
use loopbot_store::{Lease, Tx};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::lookout::{LATE, Lookout};
use crate::owner::{AFTER_A_STORE_ERROR, Duty, Owner};
use crate::{Error, Result, Service, locked};

const BETWEEN_RENEWALS: Duration = Duration::from_secs(1);
/// For so long after its last commit a replica's loops still count, as it may only be restarting.
const GRACE: Duration = Duration::from_secs(60);
/// Beyond a slow ssh login, or a hiccup of the database. An approval is for now, and not for whenever it wakes.
const LATEST_START: Duration = Duration::from_secs(120);
const LONGEST_DEPLOY: Duration = Duration::from_secs(30 * 60);

pub(crate) struct Crew {
    name: String,
    started_at: Timestamp,
    serves: AtomicBool,
    /// Set from when it is ready to lead until it has stopped leading for good.
    stands: AtomicBool,
    /// The epoch under which it leads.
    pub lead: watch::Sender<Option<i64>>,
    view: Mutex<View>,
}

#[derive(Default)]
struct View {
    own_stop_files: BTreeSet<LoopName>,
    others_stop_files: BTreeSet<LoopName>,
    others_config_mistake: Option<String>,
    /// When it last saw the others, and since when all of them had been listening by then.
    listening: Option<(Instant, Option<Timestamp>)>,
}

pub fn machine_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}

impl Crew {
    pub fn new(now: Timestamp) -> Self {
        let (serves, stands, lead, view) = Default::default();
        Self {
            name: format!("{} (pid {})", machine_name(), std::process::id()),
            started_at: now,
            serves,
            stands,
            lead,
            view,
        }
    }

    pub fn serves(&self) -> bool {
        self.serves.load(Ordering::Relaxed)
    }

    pub fn begin_serving(&self) {
        self.serves.store(true, Ordering::Relaxed);
    }

    pub fn stand_for_lead(&self, stands: bool) {
        self.stands.store(stands, Ordering::Relaxed);
    }

    pub fn note_stop_files(&self, own: BTreeSet<LoopName>) {
        locked(&self.view).own_stop_files = own;
    }

    pub fn config_mistake_elsewhere(&self) -> Option<String> {
        locked(&self.view).others_config_mistake.clone()
    }

    pub fn has_stop_file_elsewhere(&self, name: &LoopName) -> bool {
        locked(&self.view).others_stop_files.contains(name)
    }
}

impl Service {
    fn as_a_replica(&self) -> Replica {
        Replica {
            name: self.crew.name.clone(),
            serves: self.crew.serves(),
            started_at: self.crew.started_at,
            links: self.vitals.links_since(),
            troubles: self.vitals.troubles(),
            config_mistake: self.setup.directory.current().1.map(|mistake| self.redact(&mistake)),
            stop_files: locked(&self.crew.view).own_stop_files.clone(),
        }
    }

    /// Takes a lease, and with it a new epoch.
    pub(crate) async fn join(&self, duty: &Arc<Duty>) -> Result<()> {
        let _no_turn_meanwhile = self.turns.lock().await;
        let epoch = self.store.join(&self.as_a_replica(), self.now()).await?;
        *locked(&self.owner) = Some(Owner::new(epoch, duty));
        tracing::info!(epoch, replica = self.crew.name, "joined");
        Ok(())
    }

    /// Until `over`, and then it gives the lease up.
    pub(crate) async fn keep_lease(self: Arc<Self>, duty: Arc<Duty>, over: CancellationToken) {
        let keep = async {
            let mut lookout = Lookout::default();
            while let Some(owner) = self.owner() {
                let kept = match owner.lost.is_cancelled() {
                    true => self.join(&duty).await,
                    false => self.renew(&owner, &mut lookout).await,
                };
                if let Err(error) = &kept {
                    lookout = Lookout::default();
                    if matches!(error, Error::Store(loopbot_store::Error::Fenced)) {
                        self.crew.lead.send_replace(None);
                        [&owner.lost, &owner.letting_go].into_iter().for_each(CancellationToken::cancel);
                    }
                }
                self.vitals
                    .lease(kept.err().map(|error| self.redact(&error.to_string())), self.crew.lead.borrow().is_some());
                sleep(BETWEEN_RENEWALS).await;
            }
        };
        over.run_until_cancelled(async { tokio::join!(keep, self.hear_the_others()) }).await;
        if let Err(error) = self.store.leave().await {
            tracing::warn!(%error, "this replica's lease is left to expire");
        }
    }

    /// Only for speed. Whatever is missed here is found by the next look.
    async fn hear_the_others(&self) {
        loop {
            let ring = || {
                self.glance.forget();
                self.mail.values().chain([&self.timers]).for_each(|bell| bell.notify_one());
            };
            if let Err(error) = self.store.listen(ring).await {
                tracing::debug!(%error, "cannot hear of the other replicas' commits; will try again");
            }
            sleep(AFTER_A_STORE_ERROR).await;
        }
    }

    async fn renew(self: &Arc<Self>, owner: &Owner, lookout: &mut Lookout) -> Result<()> {
        let (mut turn, me) = (self.turn().await?, self.as_a_replica());
        let (own, mut others): (Vec<_>, Vec<_>) =
            turn.tx.leases().await?.into_iter().partition(|lease| lease.epoch == owner.epoch);
        if own.iter().any(|own| own.replica != me) {
            turn.tx.describe(owner.epoch, &me).await?;
        }
        lookout.see(&others, Instant::now(), turn.now);
        for other in &mut others {
            if other.is_over && other.age > GRACE {
                turn.tx.forget_lease(other.epoch).await?;
            } else if !other.is_over && lookout.silence_of(other, Instant::now()) >= Lease::EXPIRY {
                tracing::warn!(
                    replica = other.replica.name,
                    epoch = other.epoch,
                    "has gone silent; taking over its work"
                );
                turn.tx.end_lease(other.epoch).await?;
                (other.is_over, other.leads) = (true, false);
                if other.replica.serves {
                    turn.post_hourly("replica", cards::replica_lost(&other.replica.name, &me.name)).await?;
                }
            }
        }
        let leads = self.crew.stands.load(Ordering::Relaxed) && others.iter().all(|other| !other.leads);
        if own.iter().any(|own| own.leads != leads) {
            turn.tx.set_lead(owner.epoch, leads).await?;
        }
        turn.settle_doubts(owner).await?;
        let has_orphans = !turn.tx.orphaned_runs(owner.epoch).await?.is_empty();
        let listening = lookout.listening_since((&me, leads), &others, Instant::now(), turn.now);
        turn.commit().await?;

        if has_orphans {
            owner.duty.orphans.notify_one();
        }
        let mistake =
            |Lease { replica, .. }: &Lease| Some(format!("On {}: {}", replica.name, replica.config_mistake.as_ref()?));
        let mistake = others.iter().filter(|other| other.is_serving()).find_map(mistake);
        let counted = others.into_iter().filter(|other| !other.is_over || other.age <= GRACE);
        let counted =
            counted.filter(|other| other.replica.name != me.name || other.replica.started_at != me.started_at);
        let view = &mut *locked(&self.crew.view);
        view.others_stop_files = counted.flat_map(|other| other.replica.stop_files).collect();
        view.others_config_mistake = mistake;
        view.listening = Some((Instant::now(), listening));
        let lead = leads.then_some(owner.epoch);
        self.crew.lead.send_if_modified(|old| std::mem::replace(old, lead) != lead);
        Ok(())
    }

    /// Since when no press can have been missed, by this process or by any other replica.
    pub(crate) fn listening_since(&self) -> Option<Timestamp> {
        if !self.store.is_shared() {
            return self.vitals.listening_since();
        }
        let all = locked(&self.crew.view).listening.filter(|(seen, _)| seen.elapsed() < LATE)?.1;
        self.vitals.links_since().into_iter().try_fold(all?, |latest, own| Some(latest.max(own?)))
    }

    /// Whether a job may start at this instant. If not, why.
    pub(crate) async fn vouch_for(&self, owner: &Owner, decided: Instant) -> std::result::Result<(), String> {
        while self.store.is_shared() {
            if owner.lost.is_cancelled() {
                return Err("its replica had been replaced".into());
            } else if decided.elapsed() > LATEST_START {
                return Err("its replica was held up, or without its database, for too long".into());
            } else if self.store.is_sure_of_its_lease() && self.owner().is_some_and(|now| now.epoch == owner.epoch) {
                break;
            }
            sleep(crate::clock::TICK).await;
        }
        Ok(())
    }

    /// Gives `None`, and takes no further step of `work`, once another replica may have taken this one's place.
    pub(crate) async fn while_leased<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        std::future::poll_fn(|context| match self.store.is_sure_of_its_lease() {
            true => work.as_mut().poll(context).map(Some),
            false => Poll::Ready(None),
        })
        .await
    }

    /// Slack would go on handing presses to a replica that cannot store them, rather than to one that can.
    pub(crate) async fn listen_while_leased(self: Arc<Self>, chat: Arc<dyn Chat>, stop: CancellationToken) {
        let until = async |is_sure| {
            while self.store.is_sure_of_its_lease() != is_sure {
                sleep(crate::clock::TICK).await;
            }
        };
        while stop.run_until_cancelled(until(true)).await.is_some() {
            let hang_up = stop.child_token();
            let watch = async {
                hang_up.run_until_cancelled(until(false)).await;
                hang_up.cancel();
            };
            tokio::join!(self.listen(chat.clone(), hang_up.clone()), watch);
            self.vitals.connecting(chat.platform(), self.now());
        }
    }

    /// Whether a replica has lately started that may have a newer config.
    pub(crate) async fn is_being_replaced(&self) -> Result<bool> {
        let (me, now) = (self.as_a_replica(), self.now());
        let is_new =
            |other: &Replica| other.is_newer_than(&me) && time::between(other.started_at, now) < LONGEST_DEPLOY;
        Ok(self.store.read().await?.leases().await?.iter().any(|other| other.is_serving() && is_new(&other.replica)))
    }

    /// Each a sentence. The leader's own are told as the bot's.
    pub(crate) async fn replica_troubles(&self, tx: &mut Tx) -> Result<Vec<String>> {
        let (own, mut troubles) = (self.owner().map(|owner| owner.epoch), Vec::new());
        for Lease { epoch, age, is_over, leads, replica, .. } in tx.leases().await? {
            if !is_over && age > Lease::TERM {
                troubles.push(format!("The replica {} has gone silent.", replica.name));
            } else if !is_over && own != Some(epoch) && (self.crew.serves() || !leads) {
                troubles.extend(replica.troubles.iter().map(|trouble| format!("On {}: {trouble}", replica.name)));
            }
        }
        Ok(troubles)
    }
}
