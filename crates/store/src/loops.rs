//! The state of loops between their runs, the webhook events that wait for them, and the bot's own stored values.

use std::sync::Arc;

use loopbot_model::{LoopName, LoopState, Snapshot, Timestamp};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sqlx::{query, query_as, query_scalar};

use crate::codec::{decode, encode, millis};
use crate::{Result, Table, Tx};

/// One value that the bot keeps for itself.
pub trait StoredValue: Serialize + DeserializeOwned {
    const NAME: &str;
}

/// A webhook's event that has not had its run yet.
#[derive(Debug, Clone)]
pub struct WebhookEvent {
    pub seq: i64,
    pub body: Value,
}

fn names(rows: Vec<String>) -> Vec<LoopName> {
    rows.into_iter().map(Into::into).collect()
}

impl Tx {
    pub async fn loop_state(&mut self, name: &LoopName) -> Result<Option<LoopState>> {
        let select = query_scalar("SELECT body FROM loops WHERE name = $1").bind(name.as_str());
        let body: Option<String> = select.fetch_optional(self.db()).await?;
        body.map(|body| self.decode_or_note(Table::Loops, &body)).transpose()
    }

    pub async fn save_loop_state(&mut self, name: &LoopName, state: &LoopState) -> Result<()> {
        let upsert = query(
            "INSERT INTO loops (name, next_fire, body) VALUES ($1, $2, $3)
             ON CONFLICT (name) DO UPDATE SET next_fire = excluded.next_fire, body = excluded.body",
        );
        upsert.bind(name.as_str()).bind(state.wake_at().map(millis)).bind(encode(state)?).execute(self.db()).await?;
        self.outdate_view(name).await.map(drop)
    }

    /// Every loop that has ever had a good version, or a state.
    pub async fn loop_names(&mut self) -> Result<Vec<LoopName>> {
        let select = query_scalar("SELECT name FROM loops UNION SELECT loop_name FROM last_good ORDER BY 1");
        Ok(names(select.fetch_all(self.db()).await?))
    }

    /// Lists the loops whose schedule is due, or that have a finding which may have expired, longest overdue first.
    pub async fn due_loops(&mut self, now: Timestamp, most: u32) -> Result<Vec<LoopName>> {
        let select = query_scalar("SELECT name FROM loops WHERE next_fire <= $1 ORDER BY next_fire LIMIT $2");
        Ok(names(select.bind(now.timestamp_millis()).bind(i64::from(most)).fetch_all(self.db()).await?))
    }

    pub async fn last_good(&mut self, name: &LoopName) -> Result<Option<Arc<Snapshot>>> {
        let select = query_scalar("SELECT snapshot FROM last_good WHERE loop_name = $1").bind(name.as_str());
        let Some(sha256) = select.fetch_optional(self.db()).await? else { return Ok(None) };
        self.snapshot(sha256).await.map(Some)
    }

    pub async fn set_last_good(&mut self, snapshot: &Snapshot, now: Timestamp) -> Result<()> {
        self.note_version(&snapshot.manifest.name, Some(snapshot.manifest.sha256), now).await?;
        let sha256 = self.add_snapshot(snapshot).await?;
        let upsert = query(
            "INSERT INTO last_good (loop_name, snapshot) VALUES ($1, $2)
             ON CONFLICT (loop_name) DO UPDATE SET snapshot = excluded.snapshot WHERE last_good.snapshot <> excluded.snapshot",
        );
        if upsert.bind(snapshot.manifest.name.as_str()).bind(sha256).execute(self.db()).await?.rows_affected() > 0 {
            self.outdate_view(&snapshot.manifest.name).await?;
        }
        Ok(())
    }

    pub async fn queue_hook(&mut self, name: &LoopName, body: &Value) -> Result<()> {
        let insert = query(
            "INSERT INTO hooks (seq, loop_name, body) VALUES ((SELECT COALESCE(MAX(seq), 0) + 1 FROM hooks), $1, $2)",
        );
        insert.bind(name.as_str()).bind(encode(body)?).execute(self.db()).await?;
        Ok(())
    }

    /// Each loop that has events waiting, with how many.
    pub async fn queued_hooks(&mut self) -> Result<Vec<(LoopName, usize)>> {
        let select = query_as("SELECT loop_name, COUNT(*) FROM hooks GROUP BY loop_name ORDER BY loop_name");
        let rows: Vec<(String, i64)> = select.fetch_all(self.db()).await?;
        Ok(rows.into_iter().map(|(name, count)| (name.into(), usize::try_from(count).unwrap_or(usize::MAX))).collect())
    }

    pub async fn oldest_hook(&mut self, name: &LoopName) -> Result<Option<WebhookEvent>> {
        let select =
            query_as("SELECT seq, body FROM hooks WHERE loop_name = $1 ORDER BY seq LIMIT 1").bind(name.as_str());
        let row: Option<(i64, String)> = select.fetch_optional(self.db()).await?;
        let Some((seq, body)) = row else { return Ok(None) };
        Ok(self.decode_or_skip(Table::Hooks, &body)?.map(|body| WebhookEvent { seq, body }))
    }

    pub async fn drop_hook(&mut self, seq: i64) -> Result<()> {
        query("DELETE FROM hooks WHERE seq = $1").bind(seq).execute(self.db()).await?;
        Ok(())
    }

    pub async fn count_hooks_of(&mut self, name: &LoopName) -> Result<usize> {
        let select = query_scalar("SELECT COUNT(*) FROM hooks WHERE loop_name = $1").bind(name.as_str());
        Ok(select.fetch_one(self.db()).await.map(|count: i64| usize::try_from(count).unwrap_or(usize::MAX))?)
    }

    pub async fn drop_hooks_of(&mut self, name: &LoopName) -> Result<()> {
        query("DELETE FROM hooks WHERE loop_name = $1").bind(name.as_str()).execute(self.db()).await?;
        Ok(())
    }

    pub async fn stored<T: StoredValue>(&mut self) -> Result<Option<T>> {
        let select = query_scalar("SELECT body FROM marks WHERE name = $1").bind(T::NAME);
        Ok(select
            .fetch_optional(self.db())
            .await?
            .map(|body: String| decode::<Option<T>>(&body))
            .transpose()?
            .flatten())
    }

    pub async fn set_stored<T: StoredValue>(&mut self, value: Option<&T>) -> Result<()> {
        let upsert = query(
            "INSERT INTO marks (name, body) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET body = excluded.body",
        );
        upsert.bind(T::NAME).bind(encode(&value)?).execute(self.db()).await?;
        Ok(())
    }
}
