//! What has been committed, read through a connection of the test's own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Connection, SqliteConnection};

#[derive(Debug, Default, Deserialize)]
pub struct Stored {
    /// Oldest first.
    pub runs: Vec<RunRow>,
    /// By id.
    pub gates: BTreeMap<String, GateRow>,
    pub decisions: BTreeSet<DecisionRow>,
    /// Each command that is on record as started, with its gate.
    pub commands: BTreeMap<String, String>,
    /// Events and refusals: an input that is handled leaves one or the other.
    pub traces: u64,
}

#[derive(Debug, Deserialize)]
pub struct RunRow {
    pub id: String,
    pub loop_name: String,
    pub parent: Option<String>,
    pub state: String,
    pub reason: Option<String>,
    pub revision: u64,
    /// It has a timer, or a place in the queue.
    pub will_wake: u8,
}

#[derive(Debug, Deserialize)]
pub struct GateRow {
    pub run: String,
    pub is_open: u8,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct DecisionRow {
    pub gate: String,
    pub person: String,
    pub verdict: String,
    pub is_unasked: u8,
}

/// As one row, since each row costs a trip between threads.
const EVERYTHING: &str = "SELECT json_array(
    json((SELECT json_group_array(json_array(id, loop_name, parent_id, state, reason, revision, COALESCE(wake_at, queued_at) IS NOT NULL))
          FROM (SELECT * FROM runs ORDER BY seq))),
    json((SELECT json_group_object(id, json_array(run_id, is_open)) FROM gates)),
    json((SELECT json_group_array(json_array(gate_id, person, verdict, via = 'autonomy')) FROM decisions)),
    json((SELECT json_group_object(line ->> 'text', line ->> 'gate') FROM audit WHERE line ->> 'kind' = 'command_started')),
    (SELECT COUNT(*) FROM events) + (SELECT COUNT(*) FROM audit WHERE line ->> 'kind' = 'refusal'))";

pub struct Audience(SqliteConnection);

impl Audience {
    pub async fn open(file: &Path) -> Self {
        Self(SqliteConnection::connect_with(&SqliteConnectOptions::new().filename(file)).await.expect("a database"))
    }

    pub async fn read(&mut self) -> Stored {
        let json: String = sqlx::query_scalar(EVERYTHING).fetch_one(&mut self.0).await.expect("a readable database");
        serde_json::from_str(&json).expect("the rows that were asked for")
    }
}

impl Stored {
    pub fn is_open(&self, gate: &str) -> bool {
        self.gates.get(gate).is_some_and(|gate| gate.is_open == 1)
    }

    pub fn active_runs(&self) -> impl Iterator<Item = &RunRow> {
        self.runs.iter().filter(|run| ["running", "waiting"].contains(&run.state.as_str()))
    }
}
