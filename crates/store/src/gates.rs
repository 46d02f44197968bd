//! Finding a gate by its id, and the decisions made at it.

use loopbot_model::{Decision, Gate, GateId, LoopName, Run, RunId, Sha256, Timestamp};
use sqlx::{query, query_as, query_scalar};

use crate::codec::{millis, prefix_range, run_id};
use crate::statement::Db;
use crate::{Result, Store, Tx};

fn located(rows: Vec<(String, String)>) -> Result<Vec<(GateId, RunId)>> {
    rows.into_iter().map(|(gate, run)| Ok((gate.into(), run_id(&run)?))).collect()
}

impl Store {
    /// A gate's run, and that run's loop if the run is still kept. A press asks this before it takes the write lock.
    pub async fn locate_gate(&self, gate: &GateId) -> Result<Option<(RunId, Option<LoopName>)>> {
        if let Some((run, name)) = self.cache.place_of(gate) {
            return Ok(Some((run, Some(name))));
        }
        let select = query_as("SELECT run_id, (SELECT loop_name FROM runs WHERE id = run_id) FROM gates WHERE id = $1");
        let connection = &mut *self.readers.acquire().await?;
        let db = Db { connection, is_a_server: self.is_shared(), polls: false };
        let row: Option<(String, Option<String>)> = select.bind(gate.as_str()).fetch_optional(db).await?;
        row.map(|(run, name)| Ok((run_id(&run)?, name.map(Into::into)))).transpose()
    }
}

impl Tx {
    pub async fn index_gate(&mut self, run: &Run, gate: &Gate) -> Result<()> {
        self.decoded.gates.insert(gate.id.clone(), gate.is_open().then(|| (run.id, run.loop_name.clone())));
        let upsert = query(
            "INSERT INTO gates (id, run_id, is_open, opened_at, awaits_veto) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (id) DO UPDATE SET is_open = excluded.is_open, awaits_veto = excluded.awaits_veto",
        );
        let upsert = upsert.bind(gate.id.as_str()).bind(run.id.to_string()).bind(i64::from(gate.is_open()));
        upsert.bind(millis(gate.opened_at)).bind(i64::from(gate.awaits_a_veto())).execute(self.db()).await?;
        Ok(())
    }

    pub async fn run_of_gate(&mut self, gate: &GateId) -> Result<Option<RunId>> {
        let select = query_scalar("SELECT run_id FROM gates WHERE id = $1").bind(gate.as_str());
        select.fetch_optional(self.db()).await?.map(|run: String| run_id(&run)).transpose()
    }

    /// This includes closed gates, so that a prefix of an old card's id is never taken to mean a new gate.
    pub async fn gates_starting_with(&mut self, prefix: &str) -> Result<Vec<(GateId, RunId)>> {
        let (from, to) = prefix_range(prefix);
        let select = query_as("SELECT id, run_id FROM gates WHERE id >= $1 AND id <= $2 ORDER BY id LIMIT 5");
        located(select.bind(from).bind(to).fetch_all(self.db()).await?)
    }

    /// Lists the open gates, oldest first.
    pub async fn open_gates(&mut self) -> Result<Vec<(GateId, RunId)>> {
        let select = query_as("SELECT id, run_id FROM gates WHERE is_open = 1 ORDER BY opened_at, id");
        located(select.fetch_all(self.db()).await?)
    }

    /// Lists the gates that opened before this time, and that will be approved unless someone says no.
    pub async fn gates_awaiting_a_veto(&mut self, before: Timestamp) -> Result<Vec<(GateId, RunId)>> {
        let select = query_as("SELECT id, run_id FROM gates WHERE awaits_veto = 1 AND opened_at < $1");
        located(select.bind(millis(before)).fetch_all(self.db()).await?)
    }

    pub async fn add_decision(&mut self, gate: &GateId, plan_sha256: Sha256, decision: &Decision) -> Result<()> {
        let write = query(
            "INSERT INTO decisions (gate_id, person, verdict, via, note, plan_sha256, at)
             VALUES ($1, $2, $3, $4, $5, $6, $7)",
        )
        .bind(gate.as_str())
        .bind(decision.by.name.as_str())
        .bind(decision.verdict.as_str())
        .bind(decision.by.via.as_str())
        .bind(decision.note.as_deref())
        .bind(plan_sha256.to_string())
        .bind(millis(decision.at));
        write.execute(self.db()).await?;
        Ok(())
    }
}
