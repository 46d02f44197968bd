//! Each loop's history of finished runs, and how up to date the CKS files that show it are.

use loopbot_model::{Finish, LoopName, Run, RunId, redacted_line};
use sqlx::{query, query_as, query_scalar};

use crate::codec::{damaged, decode_all, encode};
use crate::{Result, Tx};

/// A loop whose files are to be written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CksRevision {
    pub name: LoopName,
    pub revision: i64,
    /// The revision that its files last showed.
    pub written: i64,
}

impl Tx {
    /// Marks a loop's files as out of date, and returns the new revision.
    pub(crate) async fn outdate_view(&mut self, name: &LoopName) -> Result<i64> {
        let upsert = query_scalar(
            "INSERT INTO views (loop_name, revision, written) VALUES ($1, 1, 0)
             ON CONFLICT (loop_name) DO UPDATE SET revision = views.revision + 1 RETURNING revision",
        );
        Ok(upsert.bind(name.as_str()).fetch_one(self.db()).await?)
    }

    /// Marks every loop's files as out of date.
    pub async fn outdate_views(&mut self) -> Result<()> {
        query("UPDATE views SET revision = revision + 1").execute(self.db()).await?;
        Ok(())
    }

    /// Adds a run's end to its loop's history. A run that was extended ends a second time, and keeps its place.
    pub async fn add_finish(&mut self, run: &Run) -> Result<()> {
        let Some((ending, at)) = run.ended().zip(run.ended_at) else { return Ok(()) };
        let name = run.loop_name.as_str();
        let revision = self.outdate_view(&run.loop_name).await?;
        let place = query_scalar(
            "SELECT COALESCE((SELECT iteration FROM finishes WHERE run_id = $1),
                             (SELECT MAX(iteration) + 1 FROM finishes WHERE loop_name = $2), 1)",
        );
        let iteration: i64 = place.bind(run.id.to_string()).bind(name).fetch_one(self.db()).await?;
        let summary = redacted_line(&ending.in_words(), 300);
        let finish = Finish {
            run: run.id,
            iteration: iteration.try_into().map_err(damaged)?,
            at,
            reason: ending.reason,
            summary,
        };
        let upsert = query(
            "INSERT INTO finishes (loop_name, iteration, run_id, revision, body) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (run_id) DO UPDATE SET revision = excluded.revision, body = excluded.body",
        );
        upsert
            .bind(name)
            .bind(iteration)
            .bind(run.id.to_string())
            .bind(revision)
            .bind(encode(&finish)?)
            .execute(self.db())
            .await?;
        Ok(())
    }

    /// Whether a run has finished. This also works for a run that is no longer kept.
    pub async fn has_finished(&mut self, run: RunId) -> Result<bool> {
        let select = query_scalar("SELECT iteration FROM finishes WHERE run_id = $1").bind(run.to_string());
        Ok(select.fetch_optional(self.db()).await?.is_some_and(|_: i64| true))
    }

    /// Lists a loop's finishes that have changed since this revision, in order.
    pub async fn finishes_since(&mut self, name: &LoopName, revision: i64) -> Result<Vec<Finish>> {
        let select = query_scalar("SELECT body FROM finishes WHERE loop_name = $1 AND revision > $2");
        let mut all: Vec<Finish> = decode_all(select.bind(name.as_str()).bind(revision).fetch_all(self.db()).await?)?;
        all.sort_by_key(|finish| finish.iteration);
        Ok(all)
    }

    /// Lists a loop's latest finishes, newest first.
    pub async fn last_finishes(&mut self, name: &LoopName, most: u32) -> Result<Vec<Finish>> {
        let select = query_scalar("SELECT body FROM finishes WHERE loop_name = $1 ORDER BY iteration DESC LIMIT $2");
        decode_all(select.bind(name.as_str()).bind(i64::from(most)).fetch_all(self.db()).await?)
    }

    /// Lists the loops whose files are out of date, and whose names sort after `after`.
    pub async fn views_behind(&mut self, after: &str, most: u32) -> Result<Vec<CksRevision>> {
        let select = query_as(
            "SELECT loop_name, revision, written FROM views WHERE written < revision AND loop_name > $1
             ORDER BY loop_name LIMIT $2",
        );
        let rows: Vec<(String, i64, i64)> = select.bind(after).bind(i64::from(most)).fetch_all(self.db()).await?;
        Ok(rows
            .into_iter()
            .map(|(name, revision, written)| CksRevision { name: name.into(), revision, written })
            .collect())
    }

    /// Every loop that has had a run, a state or a good version.
    pub async fn viewed_loops(&mut self) -> Result<Vec<LoopName>> {
        let names: Vec<String> = query_scalar("SELECT loop_name FROM views").fetch_all(self.db()).await?;
        Ok(names.into_iter().map(Into::into).collect())
    }

    pub async fn view_is_written(&mut self, view: &CksRevision) -> Result<()> {
        let update = query("UPDATE views SET written = $2 WHERE loop_name = $1");
        update.bind(view.name.as_str()).bind(view.revision).execute(self.db()).await?;
        Ok(())
    }
}
