//! What was found, decided, run and acknowledged, for people to look back on. The audit log is the record of proof.

use serde::{Deserialize, Serialize};

use crate::{Applied, FindingTag, GateId, HostName, LoopName, OpenFinding, PersonName, Severity, Timestamp, Verdict};

/// Something that concerns several hosts has an entry for each.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimelineEntry {
    pub at: Timestamp,
    /// This is `None` for the bot itself.
    #[serde(rename = "loop")]
    pub loop_name: Option<LoopName>,
    pub host: Option<HostName>,
    pub finding: Option<FindingTag>,
    /// The finding's key, which is also that of its measurement.
    pub key: Option<String>,
    /// The finding, the plan or the trouble, in a few words.
    pub title: String,
    #[serde(flatten)]
    pub what: Happening,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Happening {
    Found {
        severity: Severity,
    },
    Worse {
        severity: Severity,
    },
    Resolved,
    NoLongerChecked,
    Decided {
        gate: GateId,
        verdict: Verdict,
        by: PersonName,
        note: Option<String>,
    },
    /// `approved_by` is empty if a promotion let the plan run.
    Ran {
        gate: GateId,
        result: Applied,
        approved_by: Vec<PersonName>,
    },
    Escalated,
    Acknowledged {
        by: PersonName,
    },
    Snoozed {
        by: PersonName,
        until: Timestamp,
    },
}

impl TimelineEntry {
    pub fn new(at: Timestamp, loop_name: Option<&LoopName>, title: &str, what: Happening) -> Self {
        let title = crate::redacted_line(title, 200);
        Self { at, loop_name: loop_name.cloned(), host: None, finding: None, key: None, title, what }
    }

    /// The same entry, about this finding and its host.
    pub fn about(self, id: &crate::FindingId) -> Self {
        Self { host: id.host.clone(), finding: Some(id.tag()), key: Some(id.key.clone()), ..self }
    }

    pub fn of_finding(at: Timestamp, loop_name: Option<&LoopName>, open: &OpenFinding, what: Happening) -> Self {
        Self::new(at, loop_name, &open.finding.title, what).about(&open.id())
    }

    /// Whether a plan's commands have changed the host, or may have.
    pub fn is_a_change(&self) -> bool {
        matches!(&self.what, Happening::Ran { result, .. } if !matches!(result, Applied::Stale(_)))
    }
}
