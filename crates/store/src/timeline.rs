//! The timeline, and hosts' measurements.

use std::collections::BTreeMap;

use loopbot_model::{FindingTag, HostName, LoopName, Measurement, Series, TimelineEntry, Timestamp};
use serde_json::Number;
use sqlx::{AssertSqlSafe, query, query_as, query_scalar};

use crate::batch::Column;
use crate::codec::{decode, encode, millis, timestamp};
use crate::{Result, Tx};

/// Which entries of the timeline to read.
#[derive(Debug, Clone, Copy)]
pub enum TimelineOf<'a> {
    Everything,
    Loop(&'a LoopName),
    Host(&'a HostName),
    Finding(&'a FindingTag),
}

/// A key, its value, its unit and its limit. With no names, a month of a large fleet takes half the space.
type Sample = Vec<(String, Number, String, Option<Number>)>;

/// An entry's loop, host and finding, as they are stored.
fn names(entry: &TimelineEntry) -> [&str; 3] {
    let TimelineEntry { loop_name, host, finding, .. } = entry;
    [
        loop_name.as_ref().map(LoopName::as_str),
        host.as_ref().map(HostName::as_str),
        finding.as_ref().map(FindingTag::as_str),
    ]
    .map(Option::unwrap_or_default)
}

impl Tx {
    pub async fn add_to_timeline(&mut self, entries: &[TimelineEntry]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        } else if let [entry] = entries {
            // A press adds one entry, and waits for each statement.
            let insert = query(
                "INSERT INTO timeline (seq, at, loop_name, host, finding, body)
                 VALUES ((SELECT COALESCE(MAX(seq), 0) + 1 FROM timeline), $1, $2, $3, $4, $5)",
            );
            let insert = names(entry).into_iter().fold(insert.bind(millis(entry.at)), |insert, name| insert.bind(name));
            return Ok(insert.bind(encode(entry)?).execute(self.db()).await.map(drop)?);
        }
        let last: i64 = query_scalar("SELECT COALESCE(MAX(seq), 0) FROM timeline").fetch_one(self.db()).await?;
        let row = |(seq, entry): (i64, &TimelineEntry)| {
            let [loop_name, host, finding] = names(entry).map(|name| Column::Text(name.to_owned()));
            Ok([
                Column::Number(Some(seq)),
                Column::Number(Some(millis(entry.at))),
                loop_name,
                host,
                finding,
                Column::Text(encode(entry)?),
            ])
        };
        let rows = (last + 1..).zip(entries).map(row).collect::<Result<_>>()?;
        self.insert_rows("timeline (seq, at, loop_name, host, finding, body)", "", rows).await
    }

    /// Returns the newest `most` entries from this time on, oldest first.
    pub async fn timeline(&mut self, of: TimelineOf<'_>, since: Timestamp, most: u32) -> Result<Vec<TimelineEntry>> {
        let (which, name) = match of {
            TimelineOf::Everything => ("'' = $1", ""),
            TimelineOf::Loop(name) => ("loop_name = $1", name.as_str()),
            TimelineOf::Host(name) => ("host = $1", name.as_str()),
            TimelineOf::Finding(tag) => ("finding = $1", tag.as_str()),
        };
        let sql = format!("SELECT body FROM timeline WHERE {which} AND at >= $2 ORDER BY at DESC, seq DESC LIMIT $3");
        let select = query_scalar(AssertSqlSafe(sql)).bind(name).bind(millis(since)).bind(i64::from(most));
        let bodies: Vec<String> = select.fetch_all(self.db()).await?;
        bodies.iter().rev().map(|body| decode(body)).collect()
    }

    /// Stores a sample, and removes those of its host and source whose time is up.
    pub async fn add_measurements(
        &mut self,
        (host, source): (&HostName, &str),
        measurements: Vec<Measurement>,
        now: Timestamp,
    ) -> Result<()> {
        let select = query_scalar("SELECT MAX(at) FROM measurements WHERE host = $1 AND source = $2");
        let previous: Option<i64> = select.bind(host.as_str()).bind(source).fetch_one(self.db()).await?;
        let delete = query("DELETE FROM measurements WHERE host = $1 AND source = $2 AND kept_until <= $3");
        delete.bind(host.as_str()).bind(source).bind(millis(now)).execute(self.db()).await?;
        let sample: Sample = measurements.into_iter().map(|it| (it.key, it.value, it.unit, it.limit)).collect();
        let insert = query(
            "INSERT INTO measurements (host, source, at, kept_until, body) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (host, source, at) DO UPDATE SET body = excluded.body",
        );
        let kept_until = Measurement::kept_until(now, previous.map(timestamp).transpose()?);
        let insert = insert.bind(host.as_str()).bind(source).bind(millis(now)).bind(millis(kept_until));
        insert.bind(encode(&sample)?).execute(self.db()).await?;
        Ok(())
    }

    /// Returns what has been measured on a host from this time on, in the order of the keys.
    pub async fn series(&mut self, host: &HostName, since: Timestamp) -> Result<Vec<Series>> {
        let select = query_as("SELECT at, body FROM measurements WHERE host = $1 AND at >= $2 ORDER BY at");
        let rows: Vec<(i64, String)> = select.bind(host.as_str()).bind(millis(since)).fetch_all(self.db()).await?;
        let mut all = BTreeMap::<String, Series>::new();
        for (at, body) in rows {
            let at = timestamp(at)?;
            for (key, value, unit, limit) in decode::<Sample>(&body)? {
                let new = || Series { key: key.clone(), unit: String::new(), limit: None, points: Vec::new() };
                let series = all.entry(key.clone()).or_insert_with(new);
                (series.unit, series.limit) = (unit, limit.and_then(|limit| limit.as_f64()));
                series.points.extend(value.as_f64().map(|value| (at, value)));
            }
        }
        Ok(all.into_values().collect())
    }
}
