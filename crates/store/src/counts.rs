//! Figures for a scrape. None of these reads more as finished runs pile up.

use std::collections::BTreeMap;

use loopbot_model::{Audit, LoopName, Platform, Sink, Timestamp};
use sqlx::{query_as, query_scalar};

use crate::codec::{damaged, decode, timestamp};
use crate::{Result, Tx};

impl Tx {
    /// The number of the audit log's newest row.
    pub async fn audit_length(&mut self) -> Result<i64> {
        Ok(query_scalar("SELECT COALESCE(MAX(seq), 0) FROM audit").fetch_one(self.db()).await?)
    }

    /// The rows of these kinds after `after`, up to and with `last`, each with the loop of its run.
    pub async fn audit_of_kinds(
        &mut self,
        kinds: [&str; 4],
        after: i64,
        last: i64,
    ) -> Result<Vec<(Option<LoopName>, Audit)>> {
        let select = query_as(
            "SELECT runs.loop_name, audit.body FROM audit LEFT JOIN runs ON runs.id = audit.run_id
             WHERE audit.seq > $1 AND audit.seq <= $2 AND audit.kind IN ($3, $4, $5, $6)",
        );
        let select = kinds.into_iter().fold(select.bind(after).bind(last), |select, kind| select.bind(kind));
        let rows: Vec<(Option<String>, String)> = select.fetch_all(self.db()).await?;
        rows.into_iter().map(|(name, body)| Ok((name.map(Into::into), decode(&body)?))).collect()
    }

    /// How many there are, and when the oldest opened.
    pub async fn count_open_gates(&mut self) -> Result<(u64, Option<Timestamp>)> {
        let select = query_as("SELECT COUNT(*), MIN(opened_at) FROM gates WHERE is_open = 1");
        let (count, oldest): (i64, Option<i64>) = select.fetch_one(self.db()).await?;
        Ok((count.unsigned_abs(), oldest.map(timestamp).transpose()?))
    }

    pub async fn count_pending_mail(&mut self) -> Result<BTreeMap<Platform, u64>> {
        let select = query_as("SELECT platform, COUNT(*) FROM outbox WHERE pending = 1 GROUP BY platform");
        let count = |(word, count): (String, i64)| {
            Ok((Platform::from_word(&word).ok_or_else(|| damaged(word))?, count.unsigned_abs()))
        };
        select.fetch_all(self.db()).await?.into_iter().map(count).collect()
    }

    pub async fn count_pending_exports(&mut self) -> Result<BTreeMap<Sink, u64>> {
        let select = query_as("SELECT sink, COUNT(*) FROM exports WHERE not_before IS NOT NULL GROUP BY sink");
        let count = |(word, count): (String, i64)| Ok((crate::exports::sink(word)?, count.unsigned_abs()));
        select.fetch_all(self.db()).await?.into_iter().map(count).collect()
    }
}
