//! Escalations, with their timers.

use loopbot_model::{Escalation, LoopName, RunId, Timestamp};
use sqlx::{query, query_scalar};

use crate::codec::{encode, millis, prefix_range};
use crate::{Result, Table, Tx};

/// Returns the `loop_name` column's value. The bot's own escalations have an empty name, which no loop can have.
pub(crate) fn owner(name: Option<&LoopName>) -> &str {
    name.map_or("", LoopName::as_str)
}

impl Tx {
    pub async fn save_escalation(&mut self, escalation: &Escalation, wake_at: Option<Timestamp>) -> Result<()> {
        query(
            "INSERT INTO escalations (id, seq, loop_name, run_id, over_at, wake_at, page_at, body)
             VALUES ($1, (SELECT COALESCE(MAX(seq), 0) + 1 FROM escalations), $2, $3, $4, $5, $6, $7)
             ON CONFLICT (id) DO UPDATE SET run_id = excluded.run_id, over_at = excluded.over_at,
                 wake_at = excluded.wake_at, page_at = excluded.page_at, body = excluded.body",
        )
        .bind(escalation.id.as_str())
        .bind(owner(escalation.loop_name.as_ref()))
        .bind(escalation.trouble.run.as_ref().map(|run| run.id.to_string()))
        .bind(escalation.over.map(|over| millis(over.at)))
        .bind(wake_at.map(millis))
        .bind(escalation.pending_pages().map(|(_, page)| millis(page.not_before)).min())
        .bind(encode(escalation)?)
        .execute(self.db())
        .await?;
        Ok(())
    }

    pub async fn escalations_starting_with(&mut self, prefix: &str) -> Result<Vec<Escalation>> {
        let (from, to) = prefix_range(prefix);
        let select = query_scalar("SELECT body FROM escalations WHERE id >= $1 AND id <= $2 ORDER BY id LIMIT 5");
        let bodies = select.bind(from).bind(to).fetch_all(self.db()).await?;
        self.readable(Table::Escalations, &bodies)
    }

    /// Lists the escalations whose latest trouble was in this run, oldest first.
    pub async fn escalations_of(&mut self, run: RunId) -> Result<Vec<Escalation>> {
        let select = query_scalar("SELECT body FROM escalations WHERE run_id = $1 ORDER BY seq");
        let bodies = select.bind(run.to_string()).fetch_all(self.db()).await?;
        self.readable(Table::Escalations, &bodies)
    }

    /// Lists the escalations that are not over, newest first.
    pub async fn live_escalations(&mut self) -> Result<Vec<Escalation>> {
        let select = query_scalar("SELECT body FROM escalations WHERE over_at IS NULL ORDER BY seq DESC");
        let bodies = select.fetch_all(self.db()).await?;
        self.readable(Table::Escalations, &bodies)
    }

    /// Lists a loop's or the bot's escalations that were not over at `since`, or still owe a webhook a call, oldest
    /// first.
    pub async fn escalations_since(&mut self, of: Option<&LoopName>, since: Timestamp) -> Result<Vec<Escalation>> {
        let select = query_scalar(
            "SELECT body FROM escalations
             WHERE loop_name = $1 AND (over_at IS NULL OR over_at >= $2 OR page_at IS NOT NULL) ORDER BY seq",
        );
        let bodies = select.bind(owner(of)).bind(millis(since)).fetch_all(self.db()).await?;
        self.readable(Table::Escalations, &bodies)
    }

    pub async fn due_escalations(&mut self, now: Timestamp) -> Result<Vec<Escalation>> {
        let select = query_scalar("SELECT body FROM escalations WHERE wake_at <= $1 ORDER BY wake_at LIMIT 200");
        let bodies = select.bind(now.timestamp_millis()).fetch_all(self.db()).await?;
        self.readable(Table::Escalations, &bodies)
    }

    /// Lists the escalations that owe a webhook a call by `now`.
    pub async fn due_pages(&mut self, now: Timestamp) -> Result<Vec<Escalation>> {
        let select = query_scalar("SELECT body FROM escalations WHERE page_at <= $1 ORDER BY page_at LIMIT 20");
        let bodies = select.bind(millis(now)).fetch_all(self.db()).await?;
        self.readable(Table::Escalations, &bodies)
    }
}
