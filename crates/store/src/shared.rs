//! What runs share: findings, and claims on hosts.

use std::collections::BTreeMap;

use loopbot_model::{FindingId, Freezes, HostClaim, LoopName, OpenFinding, Sha256, SharedState, Timestamp};
use sqlx::{query, query_as, query_scalar};

use crate::batch::Column;
use crate::codec::{damaged, decode, decode_all, encode, millis};
use crate::decoded::DecodedLoop;
use crate::escalations::owner;
use crate::{Result, StoredValue, Table, Tx};

/// How many resolved findings a decision can see. The statements below have the same limit.
const MOST_RESOLVED: usize = 1000;
/// A loop with no more findings and hosts than this is quick to read afresh.
const WORTH_KEEPING: usize = 20;

impl StoredValue for Freezes {
    const NAME: &str = "freezes";
}

fn column(id: &FindingId) -> Result<String> {
    let whole = serde_json::to_string(&(&id.source, &id.host, &id.key)).map_err(damaged)?;
    // PostgreSQL's indexes take no long key.
    Ok(if whole.len() > 2000 { Sha256::of(whole).to_string() } else { whole })
}

/// The findings of `own`, open or resolved, that `other` does not share.
fn by_id<'s>(own: &'s SharedState, other: &SharedState) -> BTreeMap<FindingId, &'s OpenFinding> {
    let all =
        own.findings.not_shared_with(&other.findings).into_iter().chain(own.resolved.not_shared_with(&other.resolved));
    all.map(|each| (each.id(), each)).collect()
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
        let known = of.and_then(|name| self.cached_loop(name));
        let select = query_as(
            "WITH seen (revision) AS (SELECT COALESCE(MAX(revision), 0) FROM finding_revisions WHERE loop_name = $1),
             changed (name) AS (SELECT CAST($1 AS TEXT) FROM seen WHERE revision <> $4)
             SELECT CAST('escalation' AS TEXT), seq, body FROM escalations
                 WHERE loop_name = $1 AND (over_at IS NULL OR over_at >= $2 OR page_at IS NOT NULL)
             UNION ALL SELECT 'claim', seq, body FROM host_claims
             UNION ALL SELECT 'state', 0, body FROM loops WHERE name = $1
             UNION ALL SELECT 'freezes', 0, body FROM marks WHERE name = 'freezes'
             UNION ALL SELECT 'revision', revision, '' FROM seen
             UNION ALL SELECT 'open', 0, body FROM findings
                 WHERE loop_name = (SELECT name FROM changed) AND resolved_at IS NULL
             UNION ALL SELECT 'resolved', resolved_at, body FROM (
                 SELECT resolved_at, body FROM findings WHERE loop_name = (SELECT name FROM changed) AND resolved_at >= $3
                 ORDER BY resolved_at DESC, finding_id LIMIT 1000
             ) latest",
        );
        let select = select.bind(owner(of)).bind(millis(escalations_since)).bind(millis(resolved_since));
        let select = select.bind(known.as_ref().map_or(-1, |known| known.revision));
        let mut rows: Vec<(String, i64, String)> = select.fetch_all(self.db()).await?;
        rows.sort_by_key(|(_, place, _)| *place);
        let mut shared = SharedState::default();
        let mut revision = 0;
        let mut state = None;
        for (kind, number, body) in &rows {
            match kind.as_str() {
                "escalation" => shared.escalations.extend(self.decode_or_skip(Table::Escalations, body)?),
                "claim" => shared.hosts.push(decode(body)?),
                "freezes" => shared.freezes = decode::<Option<_>>(body)?.unwrap_or_default(),
                "revision" => revision = *number,
                "state" => match known.iter().flat_map(|known| &known.state).find(|(text, _)| **text == **body) {
                    Some(same) => state = Some(same.clone()),
                    None => state = Some((body.as_str().into(), self.decode_or_note(Table::Loops, body)?)),
                },
                "open" => shared.findings.extend(self.decode_or_skip(Table::Findings, body)?),
                _ => shared.resolved.extend(self.decode_or_skip(Table::Findings, body)?),
            }
        }
        if let Some(known) = known.filter(|known| known.revision == revision) {
            (shared.findings, shared.resolved) = (known.open, known.resolved);
            let surplus = shared.resolved.len().saturating_sub(MOST_RESOLVED);
            let oldest = shared.resolved.iter().nth(surplus).and_then(|gone| gone.history.resolved_at);
            let since = oldest.filter(|_| surplus > 0).max(Some(resolved_since));
            shared.resolved.extract(|gone| gone.history.resolved_at < since);
        }
        let has_a_state = state.is_some();
        shared.state = state.as_ref().map(|(_, state)| state.clone()).unwrap_or_default();
        if let Some(name) = of {
            let decoded =
                DecodedLoop { revision, open: shared.findings.clone(), resolved: shared.resolved.clone(), state };
            let is_large = decoded.open.len() + decoded.resolved.len() + shared.state.checked.len() > WORTH_KEEPING;
            self.decoded.loops.insert(name.clone(), is_large.then_some(decoded));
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
        let mut old = by_id(before, after);
        let mut rows = Vec::new();
        for (id, each) in by_id(after, before) {
            if old.remove(&id) != Some(each) {
                let resolved_at = Column::Number(each.history.resolved_at.map(millis));
                rows.push([
                    Column::Text(of.to_string()),
                    Column::Text(column(&id)?),
                    resolved_at,
                    Column::Text(encode(each)?),
                ]);
            }
        }
        if rows.is_empty() && old.is_empty() {
            return Ok(());
        }
        let on_conflict = "ON CONFLICT (loop_name, finding_id) DO UPDATE SET resolved_at = excluded.resolved_at, body = excluded.body";
        self.insert_rows("findings (loop_name, finding_id, resolved_at, body)", on_conflict, rows).await?;
        for id in old.into_keys() {
            let delete = query("DELETE FROM findings WHERE loop_name = $1 AND finding_id = $2");
            delete.bind(of.as_str()).bind(column(&id)?).execute(self.db()).await?;
        }
        let count = query_scalar(
            "INSERT INTO finding_revisions (loop_name, revision) VALUES ($1, 1)
             ON CONFLICT (loop_name) DO UPDATE SET revision = finding_revisions.revision + 1 RETURNING revision",
        );
        let revision = count.bind(of.as_str()).fetch_one(self.db()).await?;
        let state = self.cached_loop(of).and_then(|known| known.state);
        let decoded = DecodedLoop { revision, open: after.findings.clone(), resolved: after.resolved.clone(), state };
        let is_large = decoded.open.len() + decoded.resolved.len() > WORTH_KEEPING;
        self.decoded.loops.insert(of.clone(), is_large.then_some(decoded));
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
