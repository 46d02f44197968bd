//! Checking the audit log as it is stored, and the `decisions` table against it.

use std::hash::{BuildHasher, RandomState};

use loopbot_model::{AuditCheck, AuditFault, Sha256, Timestamp, Verified};
use serde::Deserialize;
use sqlx::query_as;

use crate::codec::{damaged, millis};
use crate::{Result, Tx};

/// The part of an audit line that the `decisions` table repeats.
#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Line {
    Decision(Decided),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Decided {
    gate: String,
    by: String,
    verdict: String,
    via: String,
    note: Option<String>,
    plan_sha256: String,
    at: Timestamp,
}

impl Tx {
    /// Verifies the audit log. `outside` is a head that was kept elsewhere. The inner error is the first fault.
    pub async fn verify_audit(&mut self, outside: Option<Sha256>) -> Result<std::result::Result<Verified, AuditFault>> {
        let mut check = AuditCheck::new(outside);
        let mut after = i64::MIN;
        let mut differs = None;
        // The only memory that grows with the log is eight bytes for each decision.
        let mut recorded = Vec::new();
        let hasher = RandomState::new();
        while let page @ [.., (last, _)] = &self.audit_lines(after).await?[..] {
            after = *last;
            for (_, line) in page {
                let Some(row) = check.line(line.as_bytes()) else { continue };
                if line.contains(r#""kind":"decision""#)
                    && let Line::Decision(decided) = serde_json::from_str(line).map_err(damaged)?
                {
                    recorded.push(hasher.hash_one((&decided.gate, &decided.by, &decided.verdict)));
                    if differs.is_none() && !self.has_decision(&decided).await? {
                        differs = Some(AuditFault::DecisionDiffers { row, gate: decided.gate.into() });
                    }
                }
            }
        }
        let verdict = check.finish(Some(self.audit_head().await?)).and_then(|good| differs.map_or(Ok(good), Err));
        if verdict.is_err() {
            return Ok(verdict);
        }

        recorded.sort_unstable();
        let mut from = <(String, String, String)>::default();
        loop {
            let select = query_as(
                "SELECT gate_id, person, verdict FROM decisions WHERE (gate_id, person, verdict) > ($1, $2, $3)
                 ORDER BY gate_id, person, verdict LIMIT 500",
            );
            let mut keys: Vec<(String, String, String)> =
                select.bind(from.0).bind(from.1).bind(from.2).fetch_all(self.db()).await?;
            if let Some((gate, ..)) = keys.iter().find(|key| recorded.binary_search(&hasher.hash_one(key)).is_err()) {
                return Ok(Err(AuditFault::DecisionUnrecorded(gate.as_str().into())));
            }
            let Some(last) = keys.pop() else { return Ok(verdict) };
            from = last;
        }
    }

    async fn has_decision(
        &mut self,
        Decided { gate, by, verdict, via, note, plan_sha256, at }: &Decided,
    ) -> Result<bool> {
        let select = query_as(
            "SELECT via, note, plan_sha256, at FROM decisions WHERE gate_id = $1 AND person = $2 AND verdict = $3",
        );
        let stored = select.bind(gate).bind(by).bind(verdict).fetch_optional(self.db()).await?;
        Ok(stored == Some((via.clone(), note.clone(), plan_sha256.clone(), millis(*at))))
    }
}
