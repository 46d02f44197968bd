//! Everything that can happen to a run.

use serde::{Deserialize, Serialize};

use crate::{
    Actor, AgentReport, Confirmation, FindingId, GateId, JobId, JobResult, PlanDigest, RunName, Timestamp, Verdict,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Re-evaluate the run, because it is new, a timer is due, or a host is free.
    Wake,
    Finished {
        job: JobId,
        result: JobResult,
    },
    /// An agent's job says what it has used or looked at, and waits to hear whether it may go on.
    Reported {
        job: JobId,
        report: AgentReport,
    },
    Vote(Vote),
    Answer(FieldAnswer),
    /// This gate's whole card has been posted in each of the loop's chats.
    Delivered(GateId),
    Stop {
        by: Actor,
    },
    /// Give a run that is out of budget the same budget again.
    Extend {
        by: Actor,
    },
    /// A job has printed nothing for `stall_after`.
    Stalled {
        job: JobId,
        tail: String,
    },
    /// A job that had stalled has printed something.
    #[serde(rename = "stirred")]
    OutputResumed {
        job: JobId,
    },
    /// The process that ran the run's jobs has died. Jobs on workers go on.
    Crashed,
    /// The store has been put back to how it was at this time.
    Restored {
        backup_at: Timestamp,
    },
    /// An inspection has resolved the finding that this run claimed.
    FindingCleared(FindingId),
    /// The finding that this run claimed is no longer checked.
    FindingDropped(FindingId),
    /// This event goes to a rollback. The run `by` has seen that the rollback's host is healthy.
    SeenHealthy {
        by: RunName,
        /// The rollback's gate for that host.
        #[serde(default)]
        gate: Option<GateId>,
    },
    /// This event goes to a rollback. A plan of the run `by` has touched the rollback's host since it was offered.
    Superseded {
        by: RunName,
        #[serde(default)]
        gate: Option<GateId>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub gate: GateId,
    pub by: Actor,
    pub verdict: Verdict,
    pub note: Option<String>,
    /// The answers to the gate's form, as they were typed.
    pub answers: Vec<(String, String)>,
    pub confirmation: Confirmation,
    pub saw: CardSeen,
}

/// A reply to one question of a gate's form. The reply that completes the form counts as an approval.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldAnswer {
    pub gate: GateId,
    pub by: Actor,
    pub field: String,
    pub text: String,
}

/// The reason to believe that a voter could see all that they vote on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CardSeen {
    /// They pressed a button, which comes only after the last part of a card.
    Button(PlanDigest),
    /// They filled in the gate's form, which only such a button opens.
    Form,
    /// They typed the id, and a whole card has been delivered or printed.
    Card,
    Nothing,
}
