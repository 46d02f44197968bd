//! Several processes on one PostgreSQL database: what this one tells the others, and what it has last heard of them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use loopbot_model::{LoopName, Replica, Run, RunId, Timestamp, time};
use loopbot_runner::{Log, RunFolder};
use loopbot_store::{Lease, Tx};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::base::timing::TICK;
use crate::base::{Base, locked};
use crate::cluster::Cluster;
use crate::cluster::failure_detector::LATE;
use crate::cluster::files::{Checkout, Folders, JobFiles, LiveLog};
use crate::cluster::peers::PeerManifests;

/// For this long after its last commit, a replica's loops still count, because it may only be restarting.
pub(crate) const GRACE: Duration = Duration::from_secs(60);
/// An approval is meant to take effect at once, so its command must start within this time. That allows for a slow ssh
/// login.
const LATEST_START: Duration = Duration::from_secs(120);
const LONGEST_DEPLOY: Duration = Duration::from_secs(30 * 60);

pub(crate) struct Replicas {
    pub(super) base: Arc<Base>,
    pub(super) folders: Folders,
    name: String,
    started_at: Timestamp,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// It is `None` while this process has no lease.
    epoch: Option<i64>,
    /// The loops that the others have been told are here, and the epoch under which they were told.
    listed: Option<(i64, BTreeSet<LoopName>)>,
    own_stop_files: BTreeSet<LoopName>,
    others_stop_files: BTreeSet<LoopName>,
    others_config_mistake: Option<String>,
    /// When this process last saw the others, and since when all of them had been listening by then.
    listening: Option<(Instant, Option<Timestamp>)>,
}

pub fn machine_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}

impl Replicas {
    pub fn new(base: Arc<Base>) -> Self {
        let name = format!("{} (pid {})", machine_name(), std::process::id());
        Self { started_at: base.now(), base, folders: Folders::default(), name, state: Mutex::default() }
    }

    /// Returns just enough to tell this replica from the others. Unlike [`Self::describe`], it reads no file.
    fn identity(&self) -> Replica {
        Replica {
            name: self.name.clone(),
            serves: self.base.serves(),
            started_at: self.started_at,
            ..Replica::default()
        }
    }

    /// Returns everything that this replica tells the others.
    pub fn describe(&self) -> Replica {
        Replica {
            links: self.base.health.links_since(),
            troubles: self.base.health.troubles(),
            config_mistake: self.base.setup.config.current().1.map(|mistake| self.base.redact(&mistake)),
            stop_files: locked(&self.state).own_stop_files.clone(),
            ..self.identity()
        }
    }

    pub fn set_epoch(&self, epoch: Option<i64>) {
        locked(&self.state).epoch = epoch;
        self.folders.forget_all();
    }

    /// Remembers what the others said when this replica last renewed its lease.
    pub fn saw(&self, others: Vec<Lease>, listening_since: Option<Timestamp>) {
        let mistake =
            |Lease { replica, .. }: &Lease| Some(format!("On {}: {}", replica.name, replica.config_mistake.as_ref()?));
        let is_another = |other: &Lease| other.replica.name != self.name || other.replica.started_at != self.started_at;
        let state = &mut *locked(&self.state);
        state.others_config_mistake = others.iter().filter(|other| other.is_serving()).find_map(mistake);
        let counted = others.into_iter().filter(|other| (!other.is_over || other.age <= GRACE) && is_another(other));
        state.others_stop_files = counted.flat_map(|other| other.replica.stop_files).collect();
        state.listening = Some((Instant::now(), listening_since));
    }
}

#[async_trait]
impl Cluster for Replicas {
    async fn is_served(&self) -> Result<bool> {
        Ok(self.base.serves() || self.base.store.read().await?.is_served().await?)
    }

    fn listening_since(&self) -> Option<Timestamp> {
        let all = locked(&self.state).listening.filter(|(seen, _)| seen.elapsed() < LATE)?.1;
        self.base.health.links_since().into_iter().try_fold(all?, |latest, own| Some(latest.max(own?)))
    }

    fn sees_every_manifest(&self) -> bool {
        false
    }

    async fn list_loops(&self, here: &BTreeSet<LoopName>, with_stop_files: BTreeSet<LoopName>) -> Result<bool> {
        let (epoch, earlier) = {
            let state = &mut *locked(&self.state);
            state.own_stop_files = with_stop_files;
            (state.epoch, state.listed.clone())
        };
        let listed = epoch.map(|epoch| (epoch, here.clone()));
        let Some(epoch) = epoch.filter(|_| listed != earlier) else { return Ok(false) };
        let mut tx = self.base.store.write().await?;
        tx.list_loops(epoch, here).await?;
        tx.commit().await?;
        locked(&self.state).listed = listed;
        Ok(earlier.is_some_and(|(old, _)| old != epoch))
    }

    async fn peer_manifests(&self, tx: &mut Tx) -> Result<PeerManifests> {
        PeerManifests::read(tx, &self.identity()).await
    }

    fn has_stop_file_elsewhere(&self, name: &LoopName) -> bool {
        locked(&self.state).others_stop_files.contains(name)
    }

    fn config_mistake_elsewhere(&self) -> Option<String> {
        locked(&self.state).others_config_mistake.clone()
    }

    async fn is_being_replaced(&self) -> Result<bool> {
        let is_new = |other: &Replica| {
            other.is_newer_than(&self.identity()) && time::between(other.started_at, self.base.now()) < LONGEST_DEPLOY
        };
        Ok(self
            .base
            .store
            .read()
            .await?
            .leases()
            .await?
            .iter()
            .any(|other| other.is_serving() && is_new(&other.replica)))
    }

    /// A terminal already reports the leader's troubles as the bot's own, so it leaves them out here.
    async fn troubles(&self, tx: &mut Tx) -> Result<Vec<String>> {
        let own = locked(&self.state).epoch;
        let mut troubles = Vec::new();
        for Lease { epoch, age, is_over, leads, replica, .. } in tx.leases().await? {
            if !is_over && age > Lease::TERM {
                troubles.push(format!("The replica {} has gone silent.", replica.name));
            } else if !is_over && own != Some(epoch) && (self.base.serves() || !leads) {
                troubles.extend(replica.troubles.iter().map(|trouble| format!("On {}: {trouble}", replica.name)));
            }
        }
        Ok(troubles)
    }

    async fn confirm_start(&self, epoch: i64, decided: Instant) -> std::result::Result<(), String> {
        loop {
            // Check the lease before the epoch, so that a newly taken lease cannot be mistaken for this epoch's.
            let is_sure = self.base.store.is_sure_of_its_lease();
            if locked(&self.state).epoch != Some(epoch) {
                return Err("its replica had been replaced".into());
            } else if decided.elapsed() > LATEST_START {
                return Err("its replica was held up, or without its database, for too long".into());
            } else if is_sure {
                return Ok(());
            }
            sleep(TICK).await;
        }
    }

    async fn check_out(&self, run: RunId, give_up: &CancellationToken) -> Result<Option<Checkout>> {
        self.fetch_for_a_job(run, give_up).await.map(Some)
    }

    async fn check_in<'a>(&self, run: RunId, held: Option<&'a Checkout>, log: &Log) -> Result<Option<JobFiles<'a>>> {
        self.collect_files(run, held, log).await.map(Some)
    }

    async fn share_log(&self, run: RunId, log: &Log, shared: &mut LiveLog) {
        shared.update(&self.base, run, log).await;
    }

    async fn fetch_to_show(&self, run: &Run) -> Result<bool> {
        if !run.has_jobs() {
            self.fetch_files(run.id, run.ended_at.is_some()).await?;
        }
        Ok(true)
    }

    async fn logs(&self, tx: &mut Tx, run: RunId) -> Result<Vec<(Log, bool)>> {
        let folder = RunFolder::new(&self.base.setup.data_dir, run);
        let stored = tx.logs(run).await?.into_iter();
        let mut all: Vec<_> =
            stored.filter_map(|(name, has_output)| Some((Log::at(folder.path().join(name))?, has_output))).collect();
        all.sort_by_key(|(log, _)| log.serial);
        Ok(all)
    }

    async fn log_tail(&self, tx: &mut Tx, run: RunId, log: &Log, bytes: u64) -> Result<String> {
        Ok(Log::end_of(tx.log(run, &log.name()).await?.as_bytes(), bytes))
    }
}
