//! The audit log, which is only ever appended to, and the keys of inputs.

use std::sync::PoisonError;

use loopbot_model::{Audit, AuditHead, LoopName, RunId, Sha256, Timestamp};
use sqlx::{AssertSqlSafe, query, query_as, query_scalar};

use crate::codec::{damaged, millis};
use crate::{Result, Tx};

const ROWS_AT_ONCE: usize = 8;

/// A row that gets its place in the chain when its transaction commits.
pub(crate) struct Unchained {
    run: Option<RunId>,
    entry: Audit,
    at: Timestamp,
}

fn sha256(hex: String) -> Result<Sha256> {
    hex.try_into().map_err(damaged)
}

impl Tx {
    pub async fn audit(&mut self, run: Option<RunId>, entry: &Audit, now: Timestamp) -> Result<()> {
        self.unchained.push(Unchained { run, entry: entry.clone(), at: now });
        Ok(())
    }

    /// Appends this transaction's rows to the log. To save a query, it tries the cached head first, and reads the real
    /// head only if that was stale.
    pub(crate) async fn chain_audit(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.unchained);
        if rows.is_empty() {
            return Ok(());
        }
        let guess = *self.cache.audit_head.lock().unwrap_or_else(PoisonError::into_inner);
        if self.append(guess, &rows).await? {
            return Ok(());
        }
        let head = self.audit_head().await?;
        self.append(head, &rows).await?.then_some(()).ok_or_else(|| damaged("the head of the audit log"))
    }

    /// Appends the rows if `old` is the head, and returns whether it was. If it was not, nothing is written.
    async fn append(&mut self, old: AuditHead, rows: &[Unchained]) -> Result<bool> {
        let mut head = old;
        let lines = rows.iter().map(|row| head.append(row.run, &row.entry, row.at));
        let lines: Vec<_> = lines.collect::<serde_json::Result<_>>().map_err(damaged)?;
        let update = query("UPDATE audit_head SET seq = $1, hash = $2 WHERE seq = $3 AND hash = $4");
        let update = update.bind(head.rows.cast_signed()).bind(head.hash.to_string());
        let update = update.bind(old.rows.cast_signed()).bind(old.hash.to_string());
        if update.execute(self.db()).await?.rows_affected() == 0 {
            return Ok(false);
        }
        let numbered: Vec<_> = (old.rows.cast_signed() + 1..).zip(lines).collect();
        for some in numbered.chunks(ROWS_AT_ONCE) {
            let values: Vec<_> = (1..=some.len()).map(|nth| format!("(${}, ${})", 2 * nth - 1, 2 * nth)).collect();
            let sql = format!("INSERT INTO audit (seq, line) VALUES {} ON CONFLICT DO NOTHING", values.join(", "));
            let insert = some.iter().fold(query(AssertSqlSafe(sql)), |insert, (seq, line)| insert.bind(seq).bind(line));
            if insert.execute(self.db()).await?.rows_affected() != some.len() as u64 {
                return Err(damaged("the audit log has rows past its head"));
            }
        }
        *self.cache.audit_head.lock().unwrap_or_else(PoisonError::into_inner) = head;
        Ok(true)
    }

    pub async fn audit_head(&mut self) -> Result<AuditHead> {
        let row: Option<(i64, String)> = query_as("SELECT seq, hash FROM audit_head").fetch_optional(self.db()).await?;
        let (rows, hash) = row.ok_or_else(|| damaged("the audit log has no head"))?;
        Ok(AuditHead { rows: rows.try_into().map_err(damaged)?, hash: sha256(hash)? })
    }

    /// Returns the number of the last row. This equals the head's number, unless the log has been tampered with.
    pub async fn last_audit_row(&mut self) -> Result<i64> {
        Ok(query_scalar("SELECT COALESCE(MAX(seq), 0) FROM audit").fetch_one(self.db()).await?)
    }

    /// The next page of rows, each with its number. It is empty at the end.
    pub async fn audit_lines(&mut self, after: i64) -> Result<Vec<(i64, String)>> {
        let select = query_as("SELECT seq, line FROM audit WHERE seq > $1 ORDER BY seq LIMIT 500");
        Ok(select.bind(after).fetch_all(self.db()).await?)
    }

    /// Reads the whole log at once, oldest first.
    pub async fn audit_log(&mut self) -> Result<Vec<Audit>> {
        let lines: Vec<String> = query_scalar("SELECT line FROM audit ORDER BY seq").fetch_all(self.db()).await?;
        lines.iter().map(|line| serde_json::from_str(line).map_err(damaged)).collect()
    }

    /// Records which version of a loop is in use, or that none is, unless the log says so already.
    pub async fn note_version(&mut self, name: &LoopName, version: Option<Sha256>, now: Timestamp) -> Result<()> {
        let select = query_scalar("SELECT version FROM versions WHERE loop_name = $1").bind(name.as_str());
        let previous = select.fetch_optional(self.db()).await?.map(sha256).transpose()?;
        let loop_name = name.clone();
        let (change, entry) = match (version, previous) {
            (Some(version), previous) if previous != Some(version) => {
                let upsert = query(
                    "INSERT INTO versions (version, loop_name) VALUES ($1, $2)
                     ON CONFLICT (loop_name) DO UPDATE SET version = excluded.version",
                );
                (upsert.bind(version.to_string()), Audit::ManifestChanged { loop_name, version, previous })
            }
            (None, Some(previous)) => {
                (query("DELETE FROM versions WHERE loop_name = $1"), Audit::ManifestRemoved { loop_name, previous })
            }
            _ => return Ok(()),
        };
        change.bind(name.as_str()).execute(self.db()).await?;
        self.audit(None, &entry, now).await
    }

    /// Lists the loops that the audit log does not record as removed.
    pub async fn loops_with_a_version(&mut self) -> Result<Vec<LoopName>> {
        let names: Vec<String> = query_scalar("SELECT loop_name FROM versions").fetch_all(self.db()).await?;
        Ok(names.into_iter().map(Into::into).collect())
    }

    /// Notes an input, and says whether this is the first time.
    pub async fn is_new_input(&mut self, key: &str, now: Timestamp) -> Result<bool> {
        let insert = query("INSERT INTO inputs (input_key, at) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        Ok(insert.bind(key).bind(millis(now)).execute(self.db()).await?.rows_affected() == 1)
    }
}
