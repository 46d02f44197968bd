//! Charts of a host's measurements. They are drawn from the store whenever they are wanted.

use loopbot_chart::Panel;
use loopbot_model::{HostName, Series, TimelineEntry, Timestamp, Trend, redacted};
use loopbot_store::TimelineOf;

use crate::Result;
use crate::base::Base;
use crate::base::timing::before;

const MOST_PANELS: usize = 4;
const MOST_ENTRIES: u32 = 2000;

/// Whether there is enough of a series to draw.
pub(crate) fn can_be_drawn(series: &Series) -> bool {
    series.points.len() > 1
}

/// Draws the measurement with this key, or else those that are nearest to their limits. Returns `None` if there is nothing
/// to draw.
pub(crate) async fn chart(base: &Base, host: &HostName, key: Option<&str>) -> Result<Option<Vec<u8>>> {
    let mut tx = base.store.read().await?;
    // Over a whole month, the hours that have led to a finding would be too narrow to read.
    let since = if key.is_some() { before(base.now(), Trend::REACH) } else { Timestamp::UNIX_EPOCH };
    let mut all = tx.series(host, since).await?;
    let entries = tx.timeline(TimelineOf::Host(host), Timestamp::UNIX_EPOCH, MOST_ENTRIES).await?;
    drop(tx);
    all.retain(|series| can_be_drawn(series) && key.is_none_or(|key| series.key == key));
    let share = |series: &Series| {
        let limit = series.limit.or((series.unit == "%").then_some(100.0));
        series.points.last().zip(limit).map_or(0.0, |((_, value), limit)| value / limit)
    };
    all.sort_by(|a, b| share(b).total_cmp(&share(a)));
    let panel = |Series { key, unit, limit, points }: Series| {
        let is_its_fix =
            |entry: &&TimelineEntry| entry.is_a_change() && entry.key.as_ref().is_none_or(|own| *own == key);
        let fixes = entries.iter().filter(is_its_fix).map(|entry| entry.at).collect();
        Panel { title: redacted(&key), unit, points, limit, fixes }
    };
    let panels: Vec<_> = all.into_iter().take(MOST_PANELS).map(panel).collect();
    if panels.is_empty() {
        return Ok(None);
    }
    let (title, zone) = (host.to_string(), base.config().timezone);
    let drawn =
        tokio::task::spawn_blocking(move || loopbot_chart::png(&title, &panels, zone).map_err(|why| why.to_string()));
    // A chart only adds to a message that has the same numbers, so a failure must not hold up the outbox or a report.
    let drawn = drawn.await.unwrap_or_else(|why| Err(why.to_string()));
    Ok(drawn.inspect_err(|why| tracing::error!(%host, why, "cannot draw a chart")).ok())
}
