//! Replicas may have different manifests, as in a rolling deploy. The newest replica that has a loop decides its
//! version.

use std::collections::BTreeSet;

use loopbot_model::{LoopName, Replica};
use loopbot_store::{Lease, Tx};

use crate::Result;
use crate::cluster::replicas::GRACE;

/// The loops that the other replicas have.
#[derive(Debug, Default, Clone)]
pub struct PeerManifests {
    pub elsewhere: BTreeSet<LoopName>,
    on_a_newer_one: BTreeSet<LoopName>,
    /// A replica has joined, and has not yet listed its loops.
    is_incomplete: bool,
}

impl PeerManifests {
    pub(super) async fn read(tx: &mut Tx, me: &Replica) -> Result<Self> {
        let mut peers = Self::default();
        let mut listed = tx.listed_loops().await?;
        for Lease { epoch, is_over, age, replica, .. } in tx.leases().await? {
            let is_own = (&replica.name, replica.started_at) == (&me.name, me.started_at);
            if is_own || !replica.serves || (is_over && age > GRACE) {
                continue;
            }
            let names = listed.remove(&epoch);
            peers.is_incomplete |= names.is_none() && !is_over;
            if replica.is_newer_than(me) || !me.serves {
                peers.on_a_newer_one.extend(names.iter().flatten().cloned());
            }
            peers.elsewhere.extend(names.into_iter().flatten());
        }
        Ok(peers)
    }

    /// Whether this replica must leave it to a peer to report on this loop. A loop is missing only if no replica has
    /// it.
    pub fn defers_to_a_peer(&self, name: &LoopName, is_here: bool) -> bool {
        if is_here { self.on_a_newer_one.contains(name) } else { self.is_incomplete || self.elsewhere.contains(name) }
    }
}
