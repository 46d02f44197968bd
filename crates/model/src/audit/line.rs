//! A row as it is stored and exported: one line of JSON, which ends in the hash of the row before and then its own.

use chrono::SecondsFormat;
use serde::{Deserialize, Serialize};

use super::Audit;
use crate::{RunId, Sha256, Timestamp};

const HASH: &str = r#","hash":""#;
const PREV: &str = r#","prev":""#;

/// How long the chain is, and the hash of its last row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditHead {
    pub rows: u64,
    pub hash: Sha256,
}

/// The line that closes an export.
#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Closing {
    End(AuditHead),
}

impl Default for AuditHead {
    fn default() -> Self {
        Self { rows: 0, hash: [0; 32].into() }
    }
}

impl AuditHead {
    /// Moves on by one row, and gives its line.
    pub fn append(&mut self, run: Option<RunId>, entry: &Audit, at: Timestamp) -> serde_json::Result<String> {
        #[derive(Serialize)]
        struct Row<'a> {
            seq: u64,
            at: String,
            run: Option<RunId>,
            #[serde(flatten)]
            entry: &'a Audit,
            prev: Sha256,
        }
        let (seq, at) = (self.rows + 1, at.to_rfc3339_opts(SecondsFormat::Nanos, true));
        let mut line = serde_json::to_string(&Row { seq, at, run, entry, prev: self.hash })?;
        line.pop();
        *self = Self { rows: seq, hash: Sha256::of(&line) };
        Ok(format!("{line}{HASH}{}\"}}", self.hash))
    }

    pub fn closing_line(self) -> serde_json::Result<String> {
        serde_json::to_string(&Closing::End(self))
    }

    pub fn of_closing_line(line: &[u8]) -> Option<Self> {
        let line = Some(line).filter(|line| line.starts_with(br#"{"kind":"end","#))?;
        serde_json::from_slice(line).ok().map(|Closing::End(head)| head)
    }
}

/// A row's place in the chain.
#[derive(Debug, Clone, Copy)]
pub(super) struct Link {
    pub seq: u64,
    pub prev: Sha256,
    pub hash: Sha256,
}

impl Link {
    /// `None` unless the line has the hash that it claims. It takes the bytes as they are, whichever release wrote them.
    pub fn of(line: &[u8]) -> Option<Self> {
        let (hashed, hash) = str::from_utf8(line).ok()?.strip_suffix("\"}")?.rsplit_once(HASH)?;
        let (_, prev) = hashed.strip_suffix('"')?.rsplit_once(PREV)?;
        let (seq, _) = hashed.strip_prefix(r#"{"seq":"#)?.split_once(',')?;
        let link = Self { seq: seq.parse().ok()?, prev: prev.to_owned().try_into().ok()?, hash: Sha256::of(hashed) };
        (link.hash.to_string() == hash).then_some(link)
    }
}
