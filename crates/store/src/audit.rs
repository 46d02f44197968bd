//! The audit log, which is only ever appended to, and the keys of inputs.

use loopbot_model::{Audit, RunId, Timestamp};
use sqlx::{query, query_scalar};

use crate::codec::{decode_all, encode, millis};
use crate::{Result, Tx};

impl Tx {
    pub async fn audit(&mut self, run: Option<RunId>, entry: &Audit, now: Timestamp) -> Result<()> {
        let insert = query(
            "INSERT INTO audit (seq, at, kind, run_id, body)
             VALUES ((SELECT COALESCE(MAX(seq), 0) + 1 FROM audit), $1, $2, $3, $4)",
        );
        let insert = insert.bind(millis(now)).bind(entry.kind()).bind(run.map(|run| run.to_string()));
        insert.bind(encode(entry)?).execute(self.db()).await?;
        Ok(())
    }

    /// Oldest first.
    pub async fn audit_log(&mut self) -> Result<Vec<Audit>> {
        decode_all(query_scalar("SELECT body FROM audit ORDER BY seq").fetch_all(self.db()).await?)
    }

    /// As `is_new_input`, but one that was noted before `since` counts as new again.
    pub async fn is_new_input_since(&mut self, key: &str, since: Timestamp, now: Timestamp) -> Result<bool> {
        let upsert = query(
            "INSERT INTO inputs (input_key, at) VALUES ($1, $2)
             ON CONFLICT (input_key) DO UPDATE SET at = excluded.at WHERE inputs.at < $3",
        );
        Ok(upsert.bind(key).bind(millis(now)).bind(millis(since)).execute(self.db()).await?.rows_affected() == 1)
    }

    /// Notes an input, and says whether this is the first time.
    pub async fn is_new_input(&mut self, key: &str, now: Timestamp) -> Result<bool> {
        let insert = query("INSERT INTO inputs (input_key, at) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        Ok(insert.bind(key).bind(millis(now)).execute(self.db()).await?.rows_affected() == 1)
    }
}
