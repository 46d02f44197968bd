//! Traces and failures that wait to be sent, and what a trace is made from.

use loopbot_model::{Event, Export, JobStart, LoopName, RunId, Sha256, Sink, Timestamp};
use sqlx::{query, query_as, query_scalar};

use crate::codec::{damaged, decode, decode_all, encode, millis, timestamp};
use crate::{Result, Table, Tx};

#[derive(Debug, Clone)]
pub struct QueuedExport {
    pub key: String,
    pub sink: Sink,
    /// Exports to the same destination share a lane, and wait together after a failure.
    pub lane: String,
    pub loop_name: Option<LoopName>,
    /// How many times in a row its lane has failed.
    pub failures: u32,
    pub export: Export,
}

/// A summary of the exports to one sink that have failed.
#[derive(Debug, Clone)]
pub struct Unsent {
    pub sink: Sink,
    pub is_given_up: bool,
    pub count: usize,
    pub error: String,
}

pub(crate) fn sink(word: String) -> Result<Sink> {
    Sink::from_word(&word).ok_or_else(|| damaged(word))
}

impl Tx {
    pub async fn note_job_start(&mut self, run: RunId, start: &JobStart) -> Result<()> {
        let insert = query("INSERT INTO job_starts (run_id, serial, body) VALUES ($1, $2, $3)");
        insert.bind(run.to_string()).bind(i64::from(start.serial)).bind(encode(start)?).execute(self.db()).await?;
        Ok(())
    }

    /// Lists when a run's jobs started, oldest first.
    pub async fn job_starts(&mut self, run: RunId) -> Result<Vec<JobStart>> {
        let select = query_scalar("SELECT body FROM job_starts WHERE run_id = $1 ORDER BY serial");
        decode_all(select.bind(run.to_string()).fetch_all(self.db()).await?)
    }

    /// Lists a run's events with their times, oldest first.
    pub async fn timed_events(&mut self, run: RunId) -> Result<Vec<(Timestamp, Event)>> {
        let select = query_as("SELECT at, body FROM events WHERE run_id = $1 ORDER BY revision");
        let rows: Vec<(i64, String)> = select.bind(run.to_string()).fetch_all(self.db()).await?;
        rows.into_iter().map(|(at, body)| Ok((timestamp(at)?, decode(&body)?))).collect()
    }

    /// Queues an export, which waits as long as the rest of its lane. Queueing the same key again does nothing.
    pub async fn queue_export(
        &mut self,
        (sink, setting): (Sink, &str),
        of: Option<&LoopName>,
        export: &Export,
        now: Timestamp,
    ) -> Result<()> {
        let key = match export {
            Export::Trace(leg) => format!("{sink}:{}:{}", leg.run, leg.extensions),
            Export::Failure(escalation) => format!("{sink}:{}:{}", escalation.id, escalation.count),
        };
        let insert = query(
            "INSERT INTO exports (export_key, sink, lane, loop_name, at, not_before, failures, body)
             VALUES ($1, $2, $3, $4, $5, COALESCE((SELECT MAX(not_before) FROM exports WHERE lane = $3), 0), 0, $6)
             ON CONFLICT DO NOTHING",
        );
        let insert = insert.bind(key).bind(sink.as_str()).bind(Sha256::of(setting).to_string());
        insert.bind(of.map(LoopName::as_str)).bind(millis(now)).bind(encode(export)?).execute(self.db()).await?;
        Ok(())
    }

    /// Lists the exports that are due, oldest first.
    pub async fn due_exports(&mut self, now: Timestamp, most: u32) -> Result<Vec<QueuedExport>> {
        let select = query_as(
            "SELECT export_key, sink, lane, loop_name, failures, body FROM exports WHERE not_before <= $1
             ORDER BY at LIMIT $2",
        );
        let rows: Vec<(String, String, String, Option<String>, i64, String)> =
            select.bind(millis(now)).bind(i64::from(most)).fetch_all(self.db()).await?;
        let mut outgoing = Vec::new();
        for (key, word, lane, name, failures, body) in rows {
            let Some(export) = self.decode_or_skip(Table::Exports, &body)? else { continue };
            let failures = failures.try_into().map_err(damaged)?;
            outgoing.push(QueuedExport {
                key,
                sink: sink(word)?,
                lane,
                loop_name: name.map(Into::into),
                failures,
                export,
            });
        }
        Ok(outgoing)
    }

    pub async fn drop_export(&mut self, key: &str) -> Result<()> {
        query("DELETE FROM exports WHERE export_key = $1").bind(key).execute(self.db()).await?;
        Ok(())
    }

    pub async fn give_up_export(&mut self, key: &str, why: &str, now: Timestamp) -> Result<()> {
        let update = query("UPDATE exports SET not_before = NULL, at = $2, error = $3 WHERE export_key = $1");
        update.bind(key).bind(millis(now)).bind(why).execute(self.db()).await?;
        Ok(())
    }

    /// Makes a whole lane wait, and gives up on the exports in it that were queued before `oldest`.
    pub async fn postpone_exports(
        &mut self,
        lane: &str,
        why: &str,
        until: Timestamp,
        (oldest, now): (Timestamp, Timestamp),
    ) -> Result<()> {
        let update = query(
            "UPDATE exports SET failures = failures + 1, error = $2,
                 not_before = CASE WHEN at >= $4 THEN $3 END, at = CASE WHEN at >= $4 THEN at ELSE $5 END
             WHERE lane = $1 AND not_before IS NOT NULL",
        );
        update
            .bind(lane)
            .bind(why)
            .bind(millis(until))
            .bind(millis(oldest))
            .bind(millis(now))
            .execute(self.db())
            .await?;
        Ok(())
    }

    /// Deletes the exports that were given up on before this time.
    pub async fn forget_exports(&mut self, before: Timestamp) -> Result<()> {
        query("DELETE FROM exports WHERE not_before IS NULL AND at < $1")
            .bind(millis(before))
            .execute(self.db())
            .await?;
        Ok(())
    }

    /// Summarises the exports that wait after a failure, and those that were given up on at or after `since`.
    pub async fn unsent_exports(&mut self, since: Timestamp) -> Result<Vec<Unsent>> {
        let select = query_as(
            "SELECT sink, CAST(CASE WHEN not_before IS NULL THEN 1 ELSE 0 END AS BIGINT), COUNT(*), MAX(error) FROM exports
             WHERE not_before IS NOT NULL OR at >= $1 GROUP BY 1, 2 HAVING COUNT(error) > 0 ORDER BY 1, 2",
        );
        let rows: Vec<(String, i64, i64, String)> = select.bind(millis(since)).fetch_all(self.db()).await?;
        let unsent = rows.into_iter().map(|(word, given_up, count, error)| {
            Ok(Unsent {
                sink: sink(word)?,
                is_given_up: given_up == 1,
                count: count.try_into().map_err(damaged)?,
                error,
            })
        });
        unsent.collect()
    }
}
