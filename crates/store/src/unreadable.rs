//! Salvages what it can of a run whose row cannot be read, so that no other work has to stop.

use std::collections::BTreeSet;
use std::sync::PoisonError;

use loopbot_model::{CowList, CowValue, Ending, Gate, HostName, Params, Run, RunId, RunName, RunSummary, Trigger};
use serde::Deserialize;
use sqlx::{query, query_scalar};

use crate::codec::{decode, run_ids};
use crate::{Result, Store, Tx};

/// The fields that say who started a run and what it has asked. The other fields are skipped, however deep their JSON.
#[derive(Deserialize)]
struct Essentials {
    trigger: Trigger,
    parent: Option<RunName>,
    params: Params,
    hosts: CowValue<BTreeSet<HostName>>,
    gates: CowList<Gate>,
    jobs: u32,
}

/// Rebuilds a run from its row's other columns, and from as much of its `body` as can be read.
pub(crate) fn salvage(summary: RunSummary, body: &str, why: &str) -> Run {
    let RunSummary { name, reason, started_at, ended_at, .. } = summary;
    let mut run = Run::new(name, Trigger::Schedule { due: started_at }, Params::new(), BTreeSet::new(), started_at);
    if let Ok(Essentials { trigger, parent, params, hosts, gates, jobs }) = decode(body) {
        run = Run { trigger, parent, params, hosts, gates, jobs, ..run };
    }
    let ending = reason.map(|reason| Ending::new(reason, format!("Its record cannot be read ({why}).")));
    Run { ending, ended_at, ..run }
}

impl Store {
    /// Reads every run that has not ended, so that [`Self::unreadable_runs`] knows of them all.
    pub async fn check_active_runs(&self) -> Result<()> {
        let mut tx = self.read().await?;
        for id in run_ids(query_scalar("SELECT id FROM runs WHERE ended_at IS NULL").fetch_all(tx.db()).await?)? {
            tx.run(id).await?;
        }
        Ok(())
    }

    /// Returns the runs that this process could not read the last time that it tried.
    pub fn unreadable_runs(&self) -> BTreeSet<RunId> {
        self.cache.unreadable.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Tx {
    pub(crate) fn note_reading(&self, id: RunId, is_unreadable: bool) {
        let mut unreadable = self.cache.unreadable.lock().unwrap_or_else(PoisonError::into_inner);
        _ = if is_unreadable { unreadable.insert(id) } else { unreadable.remove(&id) };
    }

    /// Copies an unreadable run and its snapshot to the `marks` table for good, before its row is written over. This
    /// also closes its gates, because the salvaged run may not know them all.
    pub(crate) async fn set_aside(&mut self, id: RunId, snapshot: &str) -> Result<()> {
        for statement in [
            "INSERT INTO marks (name, body) SELECT 'unreadable-run:' || id || ':' || revision, body FROM runs WHERE id = $1",
            "INSERT INTO marks (name, body) SELECT 'unreadable-run:' || id || ':' || revision || ':loop', snapshots.body
             FROM runs JOIN snapshots ON sha256 = snapshot WHERE id = $1",
            "INSERT INTO marks (name, body)
             SELECT 'unreadable-run:' || id || ':' || revision || ':' || name || ':' || position, run_parts.body
             FROM runs JOIN run_parts ON run_id = id WHERE id = $1",
            "DELETE FROM run_parts WHERE run_id = $1",
            "UPDATE gates SET is_open = 0, awaits_veto = 0 WHERE run_id = $1",
        ] {
            query(statement).bind(id.to_string()).execute(self.db()).await?;
        }
        query("UPDATE runs SET snapshot = $2 WHERE id = $1")
            .bind(id.to_string())
            .bind(snapshot)
            .execute(self.db())
            .await?;
        Ok(())
    }
}
