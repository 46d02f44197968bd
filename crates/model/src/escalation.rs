//! Trouble that a person must hear of.

use serde::{Deserialize, Serialize};

use crate::{Actor, ChannelName, EscalationId, Exit, HostName, Platform, Reason, RunName, Timestamp};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Escalation {
    pub id: EscalationId,
    pub cause: Cause,
    pub run: Option<RunName>,
    pub channel: Option<ChannelName>,
    pub raised_at: Timestamp,
    pub detail: String,
    pub tail: String,
    pub already_ran: Vec<AlreadyRan>,
    /// Acknowledging unlocks these.
    pub locked: Vec<HostName>,
    pub closed: Option<Closed>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Ended(Reason),
    /// A plan failed, and its run goes on.
    PlanFailed,
    ChannelRefuses {
        platform: Platform,
        channel: ChannelName,
    },
    UploadRefused {
        platform: Platform,
        channel: ChannelName,
    },
    /// A message will never be delivered.
    Undelivered {
        platform: Platform,
    },
    /// An edit of the config cannot be read.
    ConfigBroken,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlreadyRan {
    pub host: HostName,
    pub command: String,
    pub exit: Option<Exit>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Closed {
    Acknowledged { by: Actor, at: Timestamp },
    Recovered { at: Timestamp },
}

impl Escalation {
    pub fn new(id: EscalationId, cause: Cause, detail: String, now: Timestamp) -> Self {
        Self {
            id,
            cause,
            run: None,
            channel: None,
            raised_at: now,
            detail,
            tail: String::new(),
            already_ran: Vec::new(),
            locked: Vec::new(),
            closed: None,
        }
    }
}

impl Cause {
    /// The same for all escalations of one lasting trouble.
    pub fn key(&self) -> String {
        match self {
            Self::Ended(reason) => reason.to_string(),
            Self::PlanFailed => "plan_failed".into(),
            Self::ChannelRefuses { platform, channel } => format!("channel_refuses:{platform}:{channel}"),
            Self::UploadRefused { platform, channel } => format!("upload_refused:{platform}:{channel}"),
            Self::Undelivered { platform } => format!("undelivered:{platform}"),
            Self::ConfigBroken => "config_broken".into(),
        }
    }
}
