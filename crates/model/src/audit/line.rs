//! A row as it is stored and exported: one line of JSON, which ends in the hash of the row before and then its own.

use chrono::SecondsFormat;
use serde::{Deserialize, Serialize};

use super::Audit;
use crate::{RunId, Sha256, Timestamp, text};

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
    /// Advances the head by one row, and returns that row's line.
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
        let seq = self.rows + 1;
        let at = at.to_rfc3339_opts(SecondsFormat::Nanos, true);
        let mut line = text::escape_controls(&serde_json::to_string(&Row { seq, at, run, entry, prev: self.hash })?);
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
    /// Reads a line's place in the chain. Returns `None` unless the line has the hash that it claims.
    ///
    /// Version 0.1 stored and hashed some characters unescaped that an export escapes, so a line also passes if its
    /// hash matches once those escapes are undone.
    pub fn of(line: &[u8]) -> Option<Self> {
        let line = str::from_utf8(line).ok()?;
        Self::of_exactly(line).or_else(|| Self::of_exactly(&without_added_escapes(line)))
    }

    fn of_exactly(line: &str) -> Option<Self> {
        let (hashed, hash) = line.strip_suffix("\"}")?.rsplit_once(HASH)?;
        let (_, prev) = hashed.strip_suffix('"')?.rsplit_once(PREV)?;
        let (seq, _) = hashed.strip_prefix(r#"{"seq":"#)?.split_once(',')?;
        let link = Self { seq: seq.parse().ok()?, prev: prev.to_owned().try_into().ok()?, hash: Sha256::of(hashed) };
        (link.hash.to_string() == hash).then_some(link)
    }
}

/// Undoes [`text::escape_controls`]. Characters below the space stay escaped, as all JSON escapes them.
fn without_added_escapes(line: &str) -> String {
    let mut plain = String::new();
    let mut rest = line;
    while let Some((before, escape)) = rest.split_once('\\') {
        let code = escape.strip_prefix('u').and_then(|hex| u32::from_str_radix(hex.get(..4)?, 16).ok());
        plain += before;
        rest = match code.and_then(char::from_u32).filter(|c| *c > ' ' && text::is_unsafe_to_print(*c)) {
            Some(c) => {
                plain.push(c);
                &escape["u202e".len()..]
            }
            None => {
                let (escaped, after) = escape.split_at(escape.ceil_char_boundary(1));
                plain.extend(["\\", escaped]);
                after
            }
        };
    }
    plain + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_that_was_stored_unescaped_verifies_in_an_export() {
        let hashed =
            format!(r#"{{"seq":1,"note":"a{}b \\u202e \u001b"{PREV}{}""#, '\u{202e}', AuditHead::default().hash);
        let stored = format!("{hashed}{HASH}{}\"}}", Sha256::of(&hashed));
        let exported = text::escape_controls(&stored);
        assert_ne!(exported, stored);
        for line in [&stored, &exported] {
            assert_eq!(Link::of(line.as_bytes()).map(|link| link.hash), Some(Sha256::of(&hashed)));
        }
        assert!(Link::of(exported.replacen(r"a\u202e", r"a\u202d", 1).as_bytes()).is_none());
    }
}
