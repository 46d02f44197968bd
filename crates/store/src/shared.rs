//! What runs share: findings, and claims on hosts.

use std::collections::BTreeMap;

use loopbot_model::{FindingId, HostClaim, LoopName, OpenFinding, Sha256, SharedState, Timestamp};
use sqlx::{query, query_as, query_scalar};

use crate::codec::{damaged, decode, decode_all, encode, millis};
use crate::escalations::owner;
use crate::{Result, Table, Tx};

fn column(id: &FindingId) -> Result<String> {
    let whole = serde_json::to_string(&(&id.source, &id.host, &id.key)).map_err(damaged)?;
    // PostgreSQL's indexes take no long key.
    Ok(if whole.len() > 2000 { Sha256::of(whole).to_string() } else { whole })
}

impl Tx {
    /// Reads all that a decision needs besides its run. It uses one statement, because each statement delays a press.
    /// `of` is `None` for the bot itself. The returned flag says whether the loop has a state yet.
    pub async fn shared(
        &mut self,
        of: Option<&LoopName>,
        escalations_since: Timestamp,
        resolved_since: Timestamp,
    ) -> Result<(SharedState, bool)> {
        let select = query_as(
            "SELECT CAST('escalation' AS TEXT), seq, body FROM escalations
                 WHERE loop_name = $1 AND (over_at IS NULL OR over_at >= $2 OR page_at IS NOT NULL)
             UNION ALL SELECT 'claim', seq, body FROM host_claims
             UNION ALL SELECT 'state', 0, body FROM loops WHERE name = $1
             UNION ALL SELECT 'open', 0, body FROM findings WHERE loop_name = $1 AND resolved_at IS NULL
             UNION ALL SELECT 'resolved', resolved_at, body FROM (
                 SELECT resolved_at, body FROM findings WHERE loop_name = $1 AND resolved_at >= $3
                 ORDER BY resolved_at DESC, finding_id LIMIT 1000
             ) latest",
        );
        let select = select.bind(owner(of)).bind(millis(escalations_since)).bind(millis(resolved_since));
        let mut rows: Vec<(String, i64, String)> = select.fetch_all(self.db()).await?;
        rows.sort_by_key(|(_, place, _)| *place);
        let mut shared = SharedState::default();
        let mut has_a_state = false;
        for (kind, _, body) in &rows {
            match kind.as_str() {
                "escalation" => shared.escalations.extend(self.decode_or_skip(Table::Escalations, body)?),
                "claim" => shared.hosts.push(decode(body)?),
                "state" => (shared.state, has_a_state) = (self.decode_or_note(Table::Loops, body)?, true),
                "open" => shared.findings.extend(self.decode_or_skip(Table::Findings, body)?),
                _ => shared.resolved.extend(self.decode_or_skip(Table::Findings, body)?),
            }
        }
        Ok((shared, has_a_state))
    }

    pub async fn findings(&mut self, of: &LoopName) -> Result<Vec<OpenFinding>> {
        let select = query_scalar("SELECT body FROM findings WHERE loop_name = $1 AND resolved_at IS NULL");
        let bodies = select.bind(of.as_str()).fetch_all(self.db()).await?;
        self.readable(Table::Findings, &bodies)
    }

    pub async fn all_findings(&mut self) -> Result<Vec<(LoopName, OpenFinding)>> {
        let select = query_as("SELECT loop_name, body FROM findings WHERE resolved_at IS NULL");
        let rows: Vec<(String, String)> = select.fetch_all(self.db()).await?;
        let mut all = Vec::new();
        for (name, body) in rows {
            all.extend(self.decode_or_skip(Table::Findings, &body)?.map(|finding| (name.into(), finding)));
        }
        Ok(all)
    }

    /// Returns the latest thousand findings that were resolved at or after `since`, oldest first.
    pub async fn resolved_findings(&mut self, of: &LoopName, since: Timestamp) -> Result<Vec<OpenFinding>> {
        let select = query_scalar(
            "SELECT body FROM findings WHERE loop_name = $1 AND resolved_at >= $2 ORDER BY resolved_at DESC, finding_id LIMIT 1000",
        );
        let bodies = select.bind(of.as_str()).bind(millis(since)).fetch_all(self.db()).await?;
        let mut resolved = self.readable(Table::Findings, &bodies)?;
        resolved.reverse();
        Ok(resolved)
    }

    /// Writes only the findings that have changed, whether they are open or resolved.
    pub async fn save_findings(&mut self, of: &LoopName, before: &SharedState, after: &SharedState) -> Result<()> {
        let mut before: BTreeMap<_, _> =
            before.findings.iter().chain(&before.resolved).map(|each| (each.id(), each)).collect();
        for each in after.findings.iter().chain(&after.resolved) {
            if before.remove(&each.id()) != Some(each) {
                let upsert = query(
                    "INSERT INTO findings (loop_name, finding_id, resolved_at, body) VALUES ($1, $2, $3, $4)
                     ON CONFLICT (loop_name, finding_id) DO UPDATE SET resolved_at = excluded.resolved_at, body = excluded.body",
                );
                let upsert =
                    upsert.bind(of.as_str()).bind(column(&each.id())?).bind(each.history.resolved_at.map(millis));
                upsert.bind(encode(each)?).execute(self.db()).await?;
            }
        }
        for id in before.into_keys() {
            let delete = query("DELETE FROM findings WHERE loop_name = $1 AND finding_id = $2");
            delete.bind(of.as_str()).bind(column(&id)?).execute(self.db()).await?;
        }
        Ok(())
    }

    /// Lists the claims on hosts, oldest first.
    pub async fn host_claims(&mut self) -> Result<Vec<HostClaim>> {
        decode_all(query_scalar("SELECT body FROM host_claims ORDER BY seq").fetch_all(self.db()).await?)
    }

    pub async fn save_host_claims(&mut self, before: &[HostClaim], after: &[HostClaim]) -> Result<()> {
        for gone in before.iter().filter(|claim| !after.iter().any(|kept| kept.gate == claim.gate)) {
            query("DELETE FROM host_claims WHERE gate_id = $1").bind(gone.gate.as_str()).execute(self.db()).await?;
        }
        for claim in after.iter().filter(|claim| !before.contains(claim)) {
            let upsert = query(
                "INSERT INTO host_claims (gate_id, seq, body)
                 VALUES ($1, (SELECT COALESCE(MAX(seq), 0) + 1 FROM host_claims), $2)
                 ON CONFLICT (gate_id) DO UPDATE SET body = excluded.body",
            );
            upsert.bind(claim.gate.as_str()).bind(encode(claim)?).execute(self.db()).await?;
        }
        Ok(())
    }
}
