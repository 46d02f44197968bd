//! Everything that can happen to a run.

use serde::{Deserialize, Serialize};

use crate::{
    Actor, AgentReport, Confirmation, FindingId, GateId, JobId, JobResult, PlanDigest, RunName, Timestamp, Verdict,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Look again: the run is new, a time has come, or a host is free.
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
    /// All of this gate's card is in each of the loop's chats.
    Delivered(GateId),
    Stop {
        by: Actor,
    },
    /// Give a run that is out of budget the same again.
    Extend {
        by: Actor,
    },
    /// A job has printed nothing for `stall_after`.
    Stalled {
        job: JobId,
        tail: String,
    },
    /// A job that had stalled has printed something.
    Stirred {
        job: JobId,
    },
    /// The process that ran its jobs has died. Those that workers have go on.
    Crashed,
    /// The store has been put back to how it was at this time.
    Restored {
        backup_at: Timestamp,
    },
    /// An inspection has resolved the finding that it claimed.
    FindingCleared(FindingId),
    /// The finding that it claimed is no longer checked.
    FindingDropped(FindingId),
    /// It is a rollback, and this run has seen that its host is healthy.
    SeenHealthy {
        by: RunName,
    },
    /// It is a rollback, and this run's plan has touched the host since.
    Superseded {
        by: RunName,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub gate: GateId,
    pub by: Actor,
    pub verdict: Verdict,
    pub note: Option<String>,
    /// To the gate's form, as typed.
    pub answers: Vec<(String, String)>,
    pub confirmation: Confirmation,
    pub saw: CardSeen,
}

/// A reply to one question of a gate's form. The one that completes the form approves.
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
    /// They filled in its form, which only such a button opens.
    Form,
    /// They typed the id, and a whole card has been delivered or printed.
    Card,
    Nothing,
}
