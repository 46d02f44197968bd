//! Removes old data. The search takes no write lock, so each removal checks again that the data may go.

use loopbot_model::{LoopName, RunId, Timestamp};
use sqlx::{AssertSqlSafe, query, query_as, query_scalar};

use crate::codec::{millis, run_id, timestamp};
use crate::{Result, Tx};

/// Matches a run that ended before `$1` and that nothing needs. A loop's newest run stays, because the next run's
/// number follows from it.
macro_rules! may_go {
    () => {
        "ended_at < $1
         AND number < (SELECT MAX(number) FROM runs newest WHERE newest.loop_name = runs.loop_name)
         AND id NOT IN (SELECT run_id FROM gates WHERE id IN (
             SELECT CASE WHEN gate_id LIKE '%.%' THEN rtrim(rtrim(gate_id, '0123456789'), '.') ELSE gate_id END FROM host_claims))
         AND NOT EXISTS (SELECT 1 FROM runs child WHERE child.parent_id = runs.id AND child.ended_at IS NULL)
         AND NOT EXISTS (SELECT 1 FROM escalations WHERE run_id = runs.id AND over_at IS NULL)
         AND NOT EXISTS (SELECT 1 FROM outbox WHERE owner = runs.id AND pending = 1)"
    };
}

/// One clean-up operation on rows that belong to no run.
#[derive(Debug, Clone, Copy)]
pub struct Sweep {
    table: &'static str,
    key: &'static str,
    /// The SQL condition that selects the rows. `$1` is the time that the caller gives.
    which: &'static str,
    /// What to set, if the rows are to stay.
    set: Option<&'static str>,
}

impl Sweep {
    /// Stamps sent messages with the given time, which should be the current time. Their age counts from that stamp.
    pub const STAMP_SENT_MESSAGES: Self = Self {
        set: Some("idle_since = $1"),
        ..Self::of("outbox", "seq", "owner IS NULL AND idle_since IS NULL AND pending = 0")
    };

    /// Removes what is older than the given time. The order matters, as the earlier sweeps free rows for the later
    /// ones.
    pub const HISTORY: [Self; 8] = [
        Self::of("timeline", "seq", "at < $1"),
        Self::of("inputs", "input_key", "at < $1"),
        Self::of("charges", "job_id", "at < $1"),
        Self::of("findings", "loop_name, finding_id", "resolved_at < $1"),
        Self::of("outbox", "seq", "owner IS NULL AND idle_since < $1 AND pending = 0"),
        Self::of("outbox", "seq", "owner IN (SELECT id FROM escalations WHERE over_at < $1) AND pending = 0"),
        Self::of(
            "escalations",
            "id",
            "over_at < $1 AND page_at IS NULL AND NOT EXISTS (SELECT 1 FROM outbox WHERE owner = escalations.id)",
        ),
        Self::of(
            "owners",
            "epoch",
            "since < $1 AND epoch < (SELECT MAX(epoch) FROM owners)
             AND NOT EXISTS (SELECT 1 FROM runs WHERE owner_epoch = owners.epoch)
             AND NOT EXISTS (SELECT 1 FROM leases WHERE epoch = owners.epoch)",
        ),
    ];

    /// Removes the samples of hosts that are no longer measured. The given time should be the current time.
    pub const OLD_MEASUREMENTS: Self = Self::of("measurements", "host, source, at", "kept_until < $1");

    /// Removes the snapshots that nothing uses, whatever the given time.
    pub const UNUSED_SNAPSHOTS: Self = Self::of(
        "snapshots",
        "sha256",
        "NOT EXISTS (SELECT 1 FROM runs WHERE snapshot = snapshots.sha256)
         AND NOT EXISTS (SELECT 1 FROM last_good WHERE snapshot = snapshots.sha256)",
    );

    const fn of(table: &'static str, key: &'static str, which: &'static str) -> Self {
        Self { table, key, which, set: None }
    }

    fn select(self) -> String {
        format!("SELECT {} FROM {} WHERE {} LIMIT $2", self.key, self.table, self.which)
    }
}

impl Tx {
    /// Counts the rows that a sweep would affect, up to `most`.
    pub async fn due_for(&mut self, sweep: Sweep, time: Timestamp, most: i64) -> Result<i64> {
        let count = query_scalar(AssertSqlSafe(format!("SELECT COUNT(*) FROM ({}) due", sweep.select())));
        Ok(count.bind(millis(time)).bind(most).fetch_one(self.db()).await?)
    }

    /// Applies a sweep to at most `most` rows. If that is exactly how many are due, the scan stops at the last of them.
    pub async fn sweep(&mut self, sweep: Sweep, time: Timestamp, most: i64) -> Result<()> {
        let Sweep { table, key, set, .. } = sweep;
        let change = set.map_or(format!("DELETE FROM {table}"), |set| format!("UPDATE {table} SET {set}"));
        let change = query(AssertSqlSafe(format!("{change} WHERE ({key}) IN ({})", sweep.select())));
        change.bind(millis(time)).bind(most).execute(self.db()).await?;
        Ok(())
    }

    /// Lists the next few runs that ended within this span and may be removed, each with its end time, oldest first.
    pub async fn old_runs(&mut self, span: std::ops::Range<Timestamp>) -> Result<Vec<(RunId, Timestamp)>> {
        let select = query_as(concat!(
            "SELECT id, ended_at FROM runs WHERE ended_at >= $2 AND ",
            may_go!(),
            " ORDER BY ended_at LIMIT 20"
        ));
        let rows: Vec<(String, i64)> =
            select.bind(millis(span.end)).bind(millis(span.start)).fetch_all(self.db()).await?;
        rows.into_iter().map(|(id, at)| Ok((run_id(&id)?, timestamp(at)?))).collect()
    }

    /// Removes a run, unless it has become needed again meanwhile. Its gates, decisions and finish stay.
    pub async fn remove_run(&mut self, id: RunId, ended_before: Timestamp) -> Result<()> {
        let insert = query(concat!(
            "INSERT INTO remains (run_id, loop_name) SELECT id, loop_name FROM runs WHERE id = $2 AND ",
            may_go!()
        ));
        if insert.bind(millis(ended_before)).bind(id.to_string()).execute(self.db()).await?.rows_affected() == 0 {
            return Ok(());
        }
        for delete in [
            "DELETE FROM events WHERE run_id = $1",
            "DELETE FROM run_parts WHERE run_id = $1",
            "DELETE FROM notices WHERE run_id = $1",
            "DELETE FROM outbox WHERE owner = $1",
            "DELETE FROM runs WHERE id = $1",
        ] {
            query(delete).bind(id.to_string()).execute(self.db()).await?;
        }
        Ok(())
    }

    /// The next few runs that have been removed, and whose files have not.
    pub async fn remains(&mut self, after: Option<RunId>) -> Result<Vec<(RunId, LoopName)>> {
        let select = query_as("SELECT run_id, loop_name FROM remains WHERE run_id > $1 ORDER BY run_id LIMIT 100");
        let after = after.map(|id| id.to_string()).unwrap_or_default();
        let rows: Vec<(String, String)> = select.bind(after).fetch_all(self.db()).await?;
        rows.into_iter().map(|(id, name)| Ok((run_id(&id)?, name.into()))).collect()
    }

    pub async fn files_are_removed(&mut self, run: RunId) -> Result<()> {
        query("DELETE FROM remains WHERE run_id = $1").bind(run.to_string()).execute(self.db()).await?;
        Ok(())
    }
}
