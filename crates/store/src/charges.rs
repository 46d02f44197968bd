//! What each agent's job has used. This is stored separately from the run, so that a day's total takes one query.

use loopbot_model::{AgentJob, Cost, Figure, JobId, LoopName, Timestamp, Usage};
use sqlx::{query, query_as};

use crate::codec::{damaged, millis};
use crate::{Result, Tx};

/// A provider can report any number, and a sum of columns must not overflow.
const MOST: u64 = 1 << 40;

impl Tx {
    pub async fn charge(&mut self, of: &LoopName, AgentJob { job, agent, at, usage, .. }: &AgentJob) -> Result<()> {
        let upsert = query(
            "INSERT INTO charges (job_id, loop_name, agent, at, tokens_reported, tokens_estimated, spend_reported, spend_estimated,
                 output_tokens)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
             ON CONFLICT (job_id) DO UPDATE SET tokens_reported = $5, tokens_estimated = $6, spend_reported = $7, spend_estimated = $8,
                 output_tokens = $9",
        );
        let upsert = upsert.bind(job.to_string()).bind(of.as_str()).bind(agent.name()).bind(millis(*at));
        let amounts = [
            usage.tokens.reported,
            usage.tokens.estimated,
            usage.spend.reported,
            usage.spend.estimated,
            usage.output_tokens,
        ];
        let upsert = amounts.into_iter().fold(upsert, |upsert, amount| upsert.bind(amount.min(MOST).cast_signed()));
        upsert.execute(self.db()).await?;
        Ok(())
    }

    /// Totals the usage by loop and agent, for the jobs that began at or after `since` and used anything.
    pub async fn costs(&mut self, since: Timestamp, except: Option<JobId>) -> Result<Vec<Cost>> {
        let select = query_as(
            "SELECT loop_name, agent, CAST(SUM(tokens_reported) AS BIGINT), CAST(SUM(tokens_estimated) AS BIGINT),
                 CAST(SUM(spend_reported) AS BIGINT), CAST(SUM(spend_estimated) AS BIGINT), CAST(SUM(output_tokens) AS BIGINT)
             FROM charges WHERE at >= $1 AND job_id <> $2 AND tokens_reported + tokens_estimated > 0
             GROUP BY loop_name, agent ORDER BY loop_name, agent",
        );
        let select = select.bind(millis(since)).bind(except.map(|job| job.to_string()).unwrap_or_default());
        let rows: Vec<(String, String, i64, i64, i64, i64, i64)> = select.fetch_all(self.db()).await?;
        let figure = |reported: i64, estimated: i64| {
            Ok::<_, crate::Error>(Figure {
                reported: reported.try_into().map_err(damaged)?,
                estimated: estimated.try_into().map_err(damaged)?,
            })
        };
        let cost = |(name, agent, a, b, c, d, output): (String, String, _, _, _, _, i64)| {
            Ok(Cost {
                loop_name: name.into(),
                agent: agent.into(),
                usage: Usage { tokens: figure(a, b)?, spend: figure(c, d)?, output_tokens: output.unsigned_abs() },
            })
        };
        rows.into_iter().map(cost).collect()
    }
}
