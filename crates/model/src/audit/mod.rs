//! The audit log's rows: every decision, refusal, command, promotion and change of a manifest.
//!
//! Their JSON is what `loopbot audit` prints: fields and kinds may be added, and are never renamed or removed.

mod check;
mod fields;
mod line;

use serde::{Deserialize, Serialize};

pub use self::check::{AuditCheck, AuditFault, Verified};
use self::fields::*;
pub use self::line::AuditHead;
use crate::{
    Account, Actor, Autonomy, Decision, Destination, EscalationId, Exit, GateId, HostName, JobId, LoopName, Missed,
    Params, Pause, PersonName, QueueName, Reason, Role, Sha256, Snooze, Timestamp, ToolCall, Trigger,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Audit {
    RunStarted {
        #[serde(rename = "loop")]
        loop_name: LoopName,
        number: u32,
        version: Sha256,
        #[serde(flatten, with = "OfTrigger")]
        trigger: Trigger,
        params: Params,
    },
    StopAsked {
        #[serde(flatten, with = "OfActor")]
        by: Actor,
    },
    RunEnded {
        reason: Reason,
    },
    Decision {
        gate: GateId,
        plan_sha256: Sha256,
        #[serde(flatten, with = "OfDecision")]
        decision: Decision,
    },
    Refusal {
        #[serde(flatten, with = "OfAccount")]
        account: Account,
        #[serde(rename = "by")]
        person: Option<PersonName>,
        attempt: String,
        why: String,
    },
    CommandStarted {
        gate: GateId,
        #[serde(flatten, with = "OfJob")]
        job: JobId,
        host: HostName,
        #[serde(flatten, with = "OfDestination")]
        destination: Destination,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        queue: Option<QueueName>,
        role: Role,
        text: String,
        #[serde(default, skip_serializing_if = "std::collections::BTreeMap::is_empty")]
        env: std::collections::BTreeMap<String, String>,
    },
    CommandEnded {
        gate: GateId,
        #[serde(flatten, with = "OfJob")]
        job: JobId,
        #[serde(flatten, with = "OfExit")]
        exit: Exit,
    },
    Acknowledged {
        escalation: EscalationId,
        #[serde(flatten, with = "OfActor")]
        by: Actor,
        unlocked: Vec<HostName>,
    },
    /// Someone has said that they are on these findings.
    Taken {
        #[serde(rename = "loop")]
        loop_name: LoopName,
        findings: Vec<crate::FindingTag>,
        #[serde(flatten, with = "OfActor")]
        by: Actor,
    },
    Extended {
        #[serde(flatten, with = "OfActor")]
        by: Actor,
    },
    Paused {
        #[serde(rename = "loop")]
        loop_name: LoopName,
        #[serde(flatten, with = "OfPause")]
        pause: Pause,
    },
    /// A freeze whose `until` is the row's own time has been ended.
    Frozen {
        what: String,
        until: crate::Timestamp,
        #[serde(flatten, with = "OfActor")]
        by: Actor,
        why: Option<String>,
    },
    Resumed {
        #[serde(rename = "loop")]
        loop_name: LoopName,
        #[serde(flatten, with = "of_anyone")]
        by: Option<Actor>,
    },
    Retired {
        #[serde(rename = "loop")]
        loop_name: LoopName,
        #[serde(flatten, with = "OfActor")]
        by: Actor,
    },
    Snoozed {
        #[serde(rename = "loop")]
        loop_name: LoopName,
        #[serde(flatten, with = "OfSnooze")]
        snooze: Snooze,
    },
    Missed {
        #[serde(rename = "loop")]
        loop_name: LoopName,
        #[serde(flatten, with = "OfMissed")]
        missed: Missed,
    },
    #[serde(rename = "looked")]
    ToolCalled {
        #[serde(flatten, with = "OfJob")]
        job: JobId,
        #[serde(flatten, with = "OfToolCall")]
        look: ToolCall,
    },
    Promoted {
        #[serde(rename = "loop")]
        loop_name: LoopName,
        to: Autonomy,
        #[serde(flatten, with = "OfActor")]
        by: Actor,
        evidence: Vec<GateId>,
    },
    Demoted {
        #[serde(rename = "loop")]
        loop_name: LoopName,
        from: Autonomy,
        why: String,
    },
    ManifestChanged {
        #[serde(rename = "loop")]
        loop_name: LoopName,
        version: Sha256,
        previous: Option<Sha256>,
    },
    ManifestRemoved {
        #[serde(rename = "loop")]
        loop_name: LoopName,
        previous: Sha256,
    },
    Restored {
        backup_at: Timestamp,
    },
}

impl Audit {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::RunStarted { .. } => "run_started",
            Self::StopAsked { .. } => "stop_asked",
            Self::RunEnded { .. } => "run_ended",
            Self::Decision { .. } => "decision",
            Self::Refusal { .. } => "refusal",
            Self::CommandStarted { .. } => "command_started",
            Self::CommandEnded { .. } => "command_ended",
            Self::Acknowledged { .. } => "acknowledged",
            Self::Extended { .. } => "extended",
            Self::Paused { .. } => "paused",
            Self::Frozen { .. } => "frozen",
            Self::Taken { .. } => "taken",
            Self::Resumed { .. } => "resumed",
            Self::Retired { .. } => "retired",
            Self::Snoozed { .. } => "snoozed",
            Self::Missed { .. } => "missed",
            Self::ToolCalled { .. } => "looked",
            Self::Promoted { .. } => "promoted",
            Self::Demoted { .. } => "demoted",
            Self::ManifestChanged { .. } => "manifest_changed",
            Self::ManifestRemoved { .. } => "manifest_removed",
            Self::Restored { .. } => "restored",
        }
    }
}
