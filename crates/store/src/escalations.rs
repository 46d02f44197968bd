use loopbot_model::{Cause, Escalation, RunId};
use sqlx::{query, query_scalar};

use crate::codec::{decode_all, encode, millis, prefix_range};
use crate::{Result, Tx};

impl Tx {
    pub async fn save_escalation(&mut self, escalation: &Escalation) -> Result<()> {
        query(
            "INSERT INTO escalations (id, run_id, cause, is_open, raised_at, body) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (id) DO UPDATE SET is_open = excluded.is_open, body = excluded.body",
        )
        .bind(escalation.id.as_str())
        .bind(escalation.run.as_ref().map(|run| run.id.to_string()))
        .bind(escalation.cause.key())
        .bind(i64::from(escalation.closed.is_none()))
        .bind(millis(escalation.raised_at))
        .bind(encode(escalation)?)
        .execute(self.db())
        .await?;
        Ok(())
    }

    pub async fn escalations_starting_with(&mut self, prefix: &str) -> Result<Vec<Escalation>> {
        let (from, to) = prefix_range(prefix);
        let select = query_scalar("SELECT body FROM escalations WHERE id >= $1 AND id <= $2 ORDER BY id LIMIT 5");
        decode_all(select.bind(from).bind(to).fetch_all(self.db()).await?)
    }

    /// Oldest first.
    pub async fn escalations_of(&mut self, run: RunId) -> Result<Vec<Escalation>> {
        let select = query_scalar("SELECT body FROM escalations WHERE run_id = $1 ORDER BY raised_at, id");
        decode_all(select.bind(run.to_string()).fetch_all(self.db()).await?)
    }

    /// Newest first.
    pub async fn open_escalations(&mut self) -> Result<Vec<Escalation>> {
        let select = query_scalar("SELECT body FROM escalations WHERE is_open = 1 ORDER BY raised_at DESC");
        decode_all(select.fetch_all(self.db()).await?)
    }

    pub async fn open_escalations_for(&mut self, cause: &Cause) -> Result<Vec<Escalation>> {
        let select = query_scalar("SELECT body FROM escalations WHERE is_open = 1 AND cause = $1").bind(cause.key());
        decode_all(select.fetch_all(self.db()).await?)
    }
}
