//! `GET /metrics`. Counters are derived from the audit log afterwards, so no run waits for them and they include what
//! terminals do.

use std::sync::Arc;
use std::time::Duration;

use loopbot_model::time;
use loopbot_telemetry::metrics::{Counters, Levels};
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::base::Base;

const ROWS_AT_ONCE: i64 = 1000;
/// Rows are counted even without a scrape, so that the first scrape after a long gap has little to catch up on.
const BETWEEN_COUNTS: Duration = Duration::from_secs(60);

pub(crate) struct Metrics {
    base: Arc<Base>,
    tally: tokio::sync::Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    counters: Counters,
    /// The last row of the audit log that has been counted.
    counted: i64,
}

impl Metrics {
    pub fn new(base: Arc<Base>) -> Self {
        Self { base, tally: tokio::sync::Mutex::default() }
    }

    /// The answer to a scrape, or why there is none.
    pub async fn page(&self) -> std::result::Result<String, String> {
        // The lock is held throughout, so that many scrapes at once take only one of the store's connections.
        let mut tally = self.tally.lock().await;
        let levels = async { self.count(&mut tally).await.and(self.levels().await) }.await;
        let page = levels.map_err(|error| error.to_string());
        page.and_then(|levels| tally.counters.page(&levels).map_err(|error| error.to_string()))
            .map_err(|why| self.base.redact(&why))
    }

    /// Sets where counting starts. Call this before crash recovery, so that the unknown outcomes it records are
    /// counted.
    pub(crate) async fn start_counting(&self) -> Result<()> {
        self.tally.lock().await.counted = self.base.store.read().await?.last_audit_row().await?;
        Ok(())
    }

    pub(crate) async fn keep_counting(self: Arc<Self>, stop: CancellationToken) {
        while stop.run_until_cancelled(tokio::time::sleep(BETWEEN_COUNTS)).await.is_some() {
            let counted = self.count(&mut *self.tally.lock().await).await;
            self.base.health.task_failed("The metrics are not counted", counted.err().map(|error| error.to_string()));
        }
    }

    async fn count(&self, tally: &mut Tally) -> Result<()> {
        let newest = self.base.store.read().await?.last_audit_row().await?;
        while tally.counted < newest {
            let last = newest.min(tally.counted + ROWS_AT_ONCE);
            let rows = self.base.store.read().await?.audit_between(tally.counted, last).await?;
            rows.iter().for_each(|(name, row)| tally.counters.count(name.as_ref(), row));
            tally.counted = last;
        }
        Ok(())
    }

    async fn levels(&self) -> Result<Levels> {
        let now = self.base.now();
        let config = self.base.config();
        let mut tx = self.base.store.read().await?;
        let (open_gates, oldest) = tx.count_open_gates().await?;
        Ok(Levels {
            loops: tx.loop_names().await?,
            open_gates,
            oldest_gate: time::between(oldest.unwrap_or(now), now),
            findings: tx.all_findings().await?,
            escalations: tx.live_escalations().await?,
            outbox: tx.count_pending_messages().await?,
            links: self.base.health.links_up(),
            since_last_beat: self.base.health.since_last_beat(),
            costs_today: tx.costs(config.start_of_day(now), None).await?,
            daily_cap: config.daily_cap(),
            exports: tx.count_pending_exports().await?,
        })
    }
}
