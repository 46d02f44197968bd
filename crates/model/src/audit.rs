//! The audit log's rows: every decision, refusal and command.

use serde::{Deserialize, Serialize};

use crate::{
    Account, Actor, Autonomy, Decision, Destination, EscalationId, Exit, GateId, HostName, JobId, Look, LoopName,
    Missed, Params, Pause, PersonName, Proof, Reason, Role, Sha256, Snooze, Trigger,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Audit {
    RunStarted { trigger: Trigger, params: Params },
    StopAsked { by: Actor },
    RunEnded { reason: Reason },
    Decision { gate: GateId, plan_sha256: Sha256, decision: Decision },
    Refusal { account: Account, person: Option<PersonName>, attempt: String, why: String },
    CommandStarted { gate: GateId, job: JobId, host: HostName, destination: Destination, role: Role, text: String },
    CommandEnded { gate: GateId, job: JobId, exit: Exit },
    Acknowledged { escalation: EscalationId, by: Actor, unlocked: Vec<HostName> },
    Extended { by: Actor },
    Paused { loop_name: LoopName, pause: Pause },
    Resumed { loop_name: LoopName, by: Option<Actor> },
    Retired { loop_name: LoopName, by: Actor },
    Snoozed { loop_name: LoopName, snooze: Snooze },
    Missed { loop_name: LoopName, missed: Missed },
    Looked { job: JobId, look: Look },
    Promoted { loop_name: LoopName, to: Autonomy, by: Actor, evidence: Vec<Proof> },
    Demoted { loop_name: LoopName, from: Autonomy, why: String },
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
            Self::Resumed { .. } => "resumed",
            Self::Retired { .. } => "retired",
            Self::Snoozed { .. } => "snoozed",
            Self::Missed { .. } => "missed",
            Self::Looked { .. } => "looked",
            Self::Promoted { .. } => "promoted",
            Self::Demoted { .. } => "demoted",
        }
    }
}
