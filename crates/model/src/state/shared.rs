//! What a run shares with others. It is read and written in the same transaction as the run.

use serde::{Deserialize, Serialize};

use crate::{
    Cost, CowList, Escalation, FindingId, Freeze, Freezes, GateId, HostName, LoopState, OpenFinding, RunName, RunState,
    Severity, Timestamp, words,
};

#[derive(Debug, Default, Clone, PartialEq)]
pub struct SharedState {
    /// The open findings of the run's own loop.
    pub findings: CowList<OpenFinding>,
    /// The loop's findings that were recently closed.
    pub resolved: CowList<OpenFinding>,
    pub state: LoopState,
    /// The loop's escalations that are not over, or have only just ended.
    pub escalations: Vec<Escalation>,
    /// The host claims of every loop, oldest first.
    pub hosts: Vec<HostClaim>,
    pub freezes: Freezes,
    /// What every other job of every loop has used today. This is read only for an agent's report.
    pub costs: Vec<Cost>,
    /// The loop's runs that have not ended, apart from rollbacks. They are read only when a run is to be extended.
    pub active: Vec<(RunName, RunState)>,
}

impl SharedState {
    /// Whether a host has trouble that began at this time or later, and that a plan may thus have caused.
    pub fn has_trouble_since(&self, host: &HostName, at: Timestamp) -> bool {
        let mut here = self.findings.iter().filter(|open| open.finding.host.as_ref() == Some(host));
        here.any(|open| open.first_seen >= at && open.finding.severity > Severity::Low)
    }
}

/// A plan's claim on its host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostClaim {
    pub gate: GateId,
    pub run: RunName,
    pub host: HostName,
    /// The resolved destination, so that two names for one machine share a lock.
    pub address: Option<String>,
    pub kind: ClaimKind,
    /// For a rollback, the finding that the failed plan was for. `failed_at` is when that plan ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<FindingId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_at: Option<Timestamp>,
    /// The number of the loop's newest inspection when the claim was made.
    #[serde(default)]
    pub after_inspection: u64,
}

words! {
    ClaimKind {
        /// The plan is running.
        Lock = "lock",
        /// The plan may still be running. Only a person can lift this lock.
        Unknown = "unknown",
        /// The plan is approved, and waits for the lock.
        Queued = "queued",
        /// The plan is a rollback on offer, which any other plan there makes unsafe.
        Rollback = "rollback",
    }
}

impl HostClaim {
    pub fn same_host(&self, other: &Self) -> bool {
        self.host == other.host || (self.address.is_some() && self.address == other.address)
    }

    pub fn is_lock(&self) -> bool {
        matches!(self.kind, ClaimKind::Lock | ClaimKind::Unknown)
    }
}

/// Why something that is approved has not started.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blocker {
    /// This run's plan is running on the host.
    Plan(RunName),
    /// This run's plan has an unknown outcome there.
    Unknown(RunName),
    Pause,
    Freeze(Freeze),
    /// The gate's window is closed, and next opens at this time.
    Window(Option<Timestamp>),
}

impl Blocker {
    /// When it ends by itself, if it does. The end of a pause wakes the loop's runs in any case.
    pub fn ends_at(&self) -> Option<Timestamp> {
        match self {
            Self::Freeze(freeze) => Some(freeze.until),
            Self::Window(opens) => *opens,
            Self::Plan(_) | Self::Unknown(_) | Self::Pause => None,
        }
    }
}
