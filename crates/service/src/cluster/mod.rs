//! The one seam between a single node on SQLite and several replicas on PostgreSQL.
//!
//! Other modules ask [`Cluster`], and never test which of the two they are in. Only `lifecycle` starts them
//! differently.

pub(crate) mod copy;
pub(crate) mod failure_detector;
pub(crate) mod files;
pub(crate) mod peers;
pub(crate) mod replicas;
pub(crate) mod single;

use std::collections::BTreeSet;
use std::time::Instant;

use async_trait::async_trait;
use loopbot_model::{LoopName, Run, RunId, Timestamp};
use loopbot_runner::Log;
use loopbot_store::Tx;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::cluster::files::{Checkout, JobFiles, LiveLog};
use crate::cluster::peers::PeerManifests;

/// The default methods do what is right for a node with no peers.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// Whether a `loopbot serve` is alive on this store.
    async fn is_served(&self) -> Result<bool>;

    /// Returns the time since which no press can have been missed, by this process or by any other.
    fn listening_since(&self) -> Option<Timestamp>;

    /// Whether this machine has all the manifests. If it does, a loop that is not in its folder has been removed.
    fn sees_every_manifest(&self) -> bool {
        true
    }

    /// Tells the peers which loops this machine has. Returns whether this process has had a gap in its lease, during
    /// which the peers reported on those loops instead.
    async fn list_loops(&self, _here: &BTreeSet<LoopName>, _with_stop_files: BTreeSet<LoopName>) -> Result<bool> {
        Ok(false)
    }

    async fn peer_manifests(&self, _tx: &mut Tx) -> Result<PeerManifests> {
        Ok(PeerManifests::default())
    }

    fn has_stop_file_elsewhere(&self, _name: &LoopName) -> bool {
        false
    }

    fn config_mistake_elsewhere(&self) -> Option<String> {
        None
    }

    /// Whether a peer has lately started that may have a newer config.
    async fn is_being_replaced(&self) -> Result<bool> {
        Ok(false)
    }

    /// Returns a sentence for each thing that is wrong with a peer.
    async fn troubles(&self, _tx: &mut Tx) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Checks that a job that was decided under this epoch may start right now. An error says why it may not.
    async fn confirm_start(&self, _epoch: i64, _decided: Instant) -> std::result::Result<(), String> {
        Ok(())
    }

    /// Brings a run's folder up to date before a job uses it. It tries the store again until `give_up`.
    async fn check_out(&self, _run: RunId, _give_up: &CancellationToken) -> Result<Option<Checkout>> {
        Ok(None)
    }

    /// Collects what a job has written, to be stored with its result.
    async fn check_in<'a>(&self, _run: RunId, _held: Option<&'a Checkout>, _log: &Log) -> Result<Option<JobFiles<'a>>> {
        Ok(None)
    }

    /// Lets the peers see what a running job has printed so far.
    async fn share_log(&self, _run: RunId, _log: &Log, _shared: &mut LiveLog) {}

    /// Fetches a run's files for a person to open. Returns whether they had to be fetched.
    async fn fetch_to_show(&self, _run: &Run) -> Result<bool> {
        Ok(false)
    }

    /// Lists a run's logs in the order of their jobs, and whether each job has printed anything.
    async fn logs(&self, tx: &mut Tx, run: RunId) -> Result<Vec<(Log, bool)>>;

    async fn log_tail(&self, tx: &mut Tx, run: RunId, log: &Log, bytes: u64) -> Result<String>;
}
