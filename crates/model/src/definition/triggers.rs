//! What starts a run, how a loop avoids redoing old work, and the rules that pause a loop.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Actor, StepId, Timestamp};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Person(Actor),
    Schedule { due: Timestamp },
    Webhook,
}

impl Trigger {
    pub fn person(&self) -> Option<&Actor> {
        if let Self::Person(actor) = self { Some(actor) } else { None }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Person(_) => "manual",
            Self::Schedule { .. } => "schedule",
            Self::Webhook => "webhook",
        }
    }
}

/// Completes "started ...".
impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Person(actor) => write!(f, "by {} {}", actor.name, actor.via.place()),
            Self::Schedule { .. } | Self::Webhook => write!(f, "by its {}", self.kind()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Webhook {
    /// The variable that holds its bearer token.
    pub token_env: String,
    /// Whether the webhook's bodies are alerts, which become findings.
    pub findings: bool,
    /// How long an alert stays open after its sender last repeated it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expire_after: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolve_within: Option<Duration>,
}

impl Webhook {
    /// The `source` of the findings that come from alerts.
    pub const SOURCE: &str = "webhook";
    /// The default is longer than a day, so that a sender which repeats its alerts daily keeps them open.
    pub const DEFAULT_EXPIRY: Duration = Duration::from_secs(26 * 3600);
    /// By default, Alertmanager takes up to five minutes to report an end, and many rules look back over five more.
    pub const DEFAULT_RESOLVE_WITHIN: Duration = Duration::from_secs(15 * 60);
}

/// How a loop avoids redoing old work.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intake {
    /// The step is told how far the last good run got, and lists what came after.
    Watermark { step: StepId },
    /// The step lists everything, and what has been handled is taken out.
    Keys { step: StepId, limit: Option<u32> },
}

impl Intake {
    pub fn step(&self) -> &StepId {
        let (Self::Watermark { step } | Self::Keys { step, .. }) = self;
        step
    }
}

/// Rules that pause the loop. They count the triggered runs since the loop was last resumed.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct StopRules {
    pub runs: Option<u32>,
    pub error_rate: Option<ErrorRate>,
    pub quiet_runs: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorRate {
    /// The loop pauses if at least this percentage of its runs ended in trouble.
    pub percent: u32,
    /// How many of the latest runs are counted.
    pub over: u32,
}
