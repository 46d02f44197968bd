//! Figures for a scrape of the metrics. None of these queries gets slower as finished runs pile up.

use std::collections::BTreeMap;

use loopbot_model::{Audit, LoopName, Platform, Sink, Timestamp};
use sqlx::{query_as, query_scalar};

use crate::codec::{damaged, timestamp};
use crate::{Result, Tx};

impl Tx {
    /// Returns the rows after `after`, up to and including `last`. A row for a run's end comes with the name of its
    /// loop.
    pub async fn audit_between(&mut self, after: i64, last: i64) -> Result<Vec<(Option<LoopName>, Audit)>> {
        #[derive(serde::Deserialize)]
        struct Line {
            run: Option<String>,
        }
        let select = query_scalar("SELECT line FROM audit WHERE seq > $1 AND seq <= $2").bind(after).bind(last);
        let (lines, mut rows): (Vec<String>, _) = (select.fetch_all(self.db()).await?, Vec::new());
        for line in lines {
            let entry = serde_json::from_str(&line).map_err(damaged)?;
            let mut name = None::<String>;
            if let Audit::RunEnded { .. } = entry {
                let Line { run } = serde_json::from_str(&line).map_err(damaged)?;
                let select = query_scalar("SELECT loop_name FROM finishes WHERE run_id = $1").bind(run);
                name = select.fetch_optional(self.db()).await?;
            }
            rows.push((name.map(Into::into), entry));
        }
        Ok(rows)
    }

    /// Returns how many gates are open, and when the oldest opened.
    pub async fn count_open_gates(&mut self) -> Result<(u64, Option<Timestamp>)> {
        let select = query_as("SELECT COUNT(*), MIN(opened_at) FROM gates WHERE is_open = 1");
        let (count, oldest): (i64, Option<i64>) = select.fetch_one(self.db()).await?;
        Ok((count.unsigned_abs(), oldest.map(timestamp).transpose()?))
    }

    pub async fn count_pending_messages(&mut self) -> Result<BTreeMap<Platform, u64>> {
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
