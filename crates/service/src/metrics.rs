//! `GET /metrics`. Counters follow the audit log from behind, so no run ever waits for one, and terminals count too.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use loopbot_model::time;
use loopbot_telemetry::metrics::{CONTENT_TYPE, Counters, Levels};
use tokio_util::sync::CancellationToken;

use crate::{Result, Service};

const ROWS_AT_ONCE: i64 = 1000;
/// So that the first scrape in a month has no month to catch up on.
const BETWEEN_COUNTS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Tally {
    counters: Counters,
    /// The last row of the audit log that has been counted.
    counted: i64,
}

pub(crate) async fn scrape(State(service): State<Arc<Service>>) -> Response {
    // Held throughout, so that many scrapes at once take only one of the store's connections.
    let mut tally = service.tally.lock().await;
    let levels = async { service.count(&mut tally).await.and(service.levels().await) }.await;
    let page = levels.map_err(|error| error.to_string());
    match page.and_then(|levels| tally.counters.page(&levels).map_err(|error| error.to_string())) {
        Ok(page) => ([(header::CONTENT_TYPE, CONTENT_TYPE)], page).into_response(),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, service.redact(&why)).into_response(),
    }
}

impl Service {
    /// Before recovery, whose unknown outcomes must count.
    pub(crate) async fn start_counting(&self) -> Result<()> {
        self.tally.lock().await.counted = self.store.read().await?.audit_length().await?;
        Ok(())
    }

    pub(crate) async fn keep_counting(self: Arc<Self>, stop: CancellationToken) {
        while stop.run_until_cancelled(tokio::time::sleep(BETWEEN_COUNTS)).await.is_some() {
            let counted = self.count(&mut *self.tally.lock().await).await;
            self.vitals.chore("The metrics are not counted", counted.err().map(|error| error.to_string()));
        }
    }

    async fn count(&self, tally: &mut Tally) -> Result<()> {
        let newest = self.store.read().await?.audit_length().await?;
        while tally.counted < newest {
            let last = newest.min(tally.counted + ROWS_AT_ONCE);
            let rows = self.store.read().await?.audit_between(tally.counted, last).await?;
            rows.iter().for_each(|(name, row)| tally.counters.count(name.as_ref(), row));
            tally.counted = last;
        }
        Ok(())
    }

    async fn levels(&self) -> Result<Levels> {
        let (now, directory, mut tx) = (self.now(), self.directory(), self.store.read().await?);
        let (open_gates, oldest) = tx.count_open_gates().await?;
        Ok(Levels {
            loops: tx.loop_names().await?,
            open_gates,
            oldest_gate: time::between(oldest.unwrap_or(now), now),
            findings: tx.all_findings().await?,
            escalations: tx.live_escalations().await?,
            outbox: tx.count_pending_mail().await?,
            links: self.vitals.links_up(),
            since_last_beat: self.vitals.since_last_beat(),
            costs_today: tx.costs(directory.start_of_day(now), None).await?,
            daily_cap: directory.daily_cap(),
            exports: tx.count_pending_exports().await?,
        })
    }
}
