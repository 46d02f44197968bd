//! Checks the audit log's hash chain one line at a time, in constant memory.

use super::line::{AuditHead, Link};
use crate::{GateId, Sha256};

/// The first thing that is wrong with a log.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum AuditFault {
    #[error("Row {0} has been edited: it does not have the hash that it ends in.")]
    Edited(u64),
    #[error("Row {0} has been edited and given a new hash: what follows it names another.")]
    Rewritten(u64),
    #[error("Row {row} is missing. The next one there is row {next}.")]
    Missing { row: u64, next: u64 },
    #[error("Row {row} is out of order: row {early} comes before it.")]
    Reordered { row: u64, early: u64 },
    #[error("A row has been added after row {after}.")]
    Added { after: u64 },
    #[error("The log has been cut off after row {last}. It had {rows} rows.")]
    CutOff { last: u64, rows: u64 },
    #[error("The export has been cut off after row {last}: its closing line is missing.")]
    Unclosed { last: u64 },
    #[error("No row has the hash {0}. The log was rewritten, cut off or restored since, or the hash is another log's.")]
    NotInTheChain(Sha256),
    #[error("Row {row} records a decision at gate {gate}, which the `decisions` table lacks or has otherwise.")]
    DecisionDiffers { row: u64, gate: GateId },
    #[error("The `decisions` table has a decision at gate {0} that the log does not record.")]
    DecisionUnrecorded(GateId),
}

impl AuditFault {
    /// The first row that cannot be trusted.
    pub fn row(&self) -> Option<u64> {
        match *self {
            Self::Edited(row) | Self::Rewritten(row) | Self::Reordered { row, .. } => Some(row),
            Self::Missing { row, .. } | Self::DecisionDiffers { row, .. } => Some(row),
            Self::Added { after: last } | Self::CutOff { last, .. } | Self::Unclosed { last } => Some(last + 1),
            Self::NotInTheChain(_) | Self::DecisionUnrecorded(_) => None,
        }
    }
}

/// A log whose hash chain is intact.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Verified {
    pub head: AuditHead,
    /// The number of the row whose hash matches the one that was kept outside the log.
    pub matched_row: Option<u64>,
}

#[derive(Debug, Default)]
pub struct AuditCheck {
    /// The head of the chain up to the first fault.
    good: AuditHead,
    /// The hash that the last good row names as its predecessor.
    before: Option<Sha256>,
    fault: Option<AuditFault>,
    outside: Option<Sha256>,
    matched_row: Option<u64>,
}

impl AuditCheck {
    /// `outside` is a row's hash that was kept elsewhere. The check fails unless the chain contains it.
    pub fn new(outside: Option<Sha256>) -> Self {
        Self { outside, ..Self::default() }
    }

    /// Checks the next line. Returns its row number if no fault has been found so far.
    pub fn line(&mut self, line: &[u8]) -> Option<u64> {
        let link = Link::of(line);
        let last = self.good.rows;
        let is_next = link.is_some_and(|link| link.seq == last + 1 && link.prev == self.good.hash);
        self.fault = Some(match (self.fault.take(), link) {
            (None, Some(link)) if is_next => {
                (self.before, self.good) = (Some(link.prev), AuditHead { rows: link.seq, hash: link.hash });
                self.matched_row = self.matched_row.or((self.outside == Some(link.hash)).then_some(link.seq));
                return Some(link.seq);
            }
            (None, None) => AuditFault::Edited(last + 1),
            (None, Some(link)) if link.seq > last + 1 => AuditFault::Missing { row: last + 1, next: link.seq },
            (None, Some(link)) if link.seq == last + 1 => AuditFault::Rewritten(last.max(1)),
            // The row before this one was forged, and took this row's place.
            (None, Some(link)) if link.seq == last && Some(link.prev) == self.before && link.hash != self.good.hash => {
                AuditFault::Added { after: last.saturating_sub(1) }
            }
            (None, Some(_)) => AuditFault::Added { after: last },
            // The expected row has turned up after all.
            (Some(AuditFault::Missing { row, next }), _) if is_next => AuditFault::Reordered { row, early: next },
            (Some(AuditFault::Edited(_)), _) if is_next => AuditFault::Added { after: last },
            (Some(first), _) => first,
        });
        None
    }

    /// Ends the check. `claimed` is the head that the store or the export says it has.
    pub fn finish(self, claimed: Option<AuditHead>) -> Result<Verified, AuditFault> {
        let Self { good: head, fault, outside, matched_row, .. } = self;
        let last = head.rows;
        match (fault, claimed, outside) {
            (Some(AuditFault::Edited(_)), Some(claimed), _) if claimed == head => {
                Err(AuditFault::Added { after: last })
            }
            (Some(fault), ..) => Err(fault),
            (_, None, _) => Err(AuditFault::Unclosed { last }),
            (_, Some(AuditHead { rows, .. }), _) if rows > last => Err(AuditFault::CutOff { last, rows }),
            (_, Some(AuditHead { rows, .. }), _) if rows < last => Err(AuditFault::Added { after: rows }),
            (_, Some(claimed), _) if claimed != head => Err(AuditFault::Rewritten(last)),
            // Every chain starts from the head of the empty chain, so that hash is always part of it.
            (_, _, Some(hash)) if hash == AuditHead::default().hash => Ok(Verified { head, matched_row: Some(0) }),
            (_, _, Some(hash)) if matched_row.is_none() => Err(AuditFault::NotInTheChain(hash)),
            _ => Ok(Verified { head, matched_row }),
        }
    }
}
