//! Replicas may have different manifests, as in a rolling deploy. Of those that have a loop, the newest speaks for it.

use std::collections::BTreeSet;

use loopbot_model::{LoopName, Presence, Snapshot};
use loopbot_store::{Lease, Tx};

use super::GRACE;
use crate::shared::state_of;
use crate::{Result, Service};

/// What the other replicas have.
#[derive(Debug, Default, Clone)]
pub(crate) struct Voices {
    pub elsewhere: BTreeSet<LoopName>,
    on_a_newer_one: BTreeSet<LoopName>,
    /// One has joined, and has yet to say.
    is_incomplete: bool,
}

impl Voices {
    /// Whether what this replica sees of a loop is not for it to tell. A loop has vanished only if none has it.
    pub fn drown_out(&self, name: &LoopName, is_here: bool) -> bool {
        if is_here { self.on_a_newer_one.contains(name) } else { self.is_incomplete || self.elsewhere.contains(name) }
    }
}

impl Service {
    pub(crate) async fn voices(&self, tx: &mut Tx) -> Result<Voices> {
        let mut voices = Voices::default();
        if !self.store.is_shared() {
            return Ok(voices);
        }
        let (me, mut listed) = (self.as_a_replica(), tx.listed_loops().await?);
        for Lease { epoch, is_over, age, replica, .. } in tx.leases().await? {
            let is_own = (&replica.name, replica.started_at) == (&me.name, me.started_at);
            if is_own || !replica.serves || (is_over && age > GRACE) {
                continue;
            }
            let names = listed.remove(&epoch);
            voices.is_incomplete |= names.is_none() && !is_over;
            if replica.is_newer_than(&me) || !me.serves {
                voices.on_a_newer_one.extend(names.iter().flatten().cloned());
            }
            voices.elsewhere.extend(names.into_iter().flatten());
        }
        Ok(voices)
    }

    /// The version that runs, if it is another replica's to say which that is.
    pub(crate) async fn version_elsewhere(
        &self,
        tx: &mut Tx,
        name: &LoopName,
        is_here: bool,
    ) -> Result<Option<Snapshot>> {
        if !self.voices(tx).await?.drown_out(name, is_here) || state_of(tx, name).await?.presence == Presence::Missing {
            return Ok(None);
        }
        Ok(tx.last_good(name).await?.map(|snapshot| Snapshot::clone(&snapshot)))
    }
}
