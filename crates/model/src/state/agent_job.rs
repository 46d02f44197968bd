//! What a run remembers of its agents: who was asked, what they used and looked at, and who answered in the end.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Author, Diff, HostName, JobId, Ran, Sha256, StepId, Timestamp, Usage};

/// What an agent's job tells the engine while it runs. It goes on only if the engine says so.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentReport {
    /// `used` is the job's total so far. `next` is the estimate for a call that is about to be made, or may be under
    /// way. It is charged at once, so that it stands if the bot goes down, and the next report replaces it.
    Meter { used: Usage, next: Option<Usage> },
    #[serde(rename = "looked")]
    ToolCalled(ToolCall),
}

/// One call of a tool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    /// The tool and its arguments, on one short line with no secret: `read_file host=web1 path=/var/log/app.log`.
    pub call: String,
    /// The digest of the tool and all of its arguments, whatever their order.
    pub sha256: Sha256,
    /// Why the call was refused or failed.
    pub problem: Option<String>,
    pub host: Option<HostName>,
    /// Whether the host did not answer.
    pub was_unreachable: bool,
}

/// One job of one agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentJob {
    pub job: JobId,
    pub step: StepId,
    pub agent: Author,
    pub is_review: bool,
    pub at: Timestamp,
    pub usage: Usage,
    #[serde(rename = "looks")]
    pub tool_calls: Vec<ToolCall>,
    /// This is set if the provider refused the agent's key. The run then does not ask that agent again.
    pub denied: Option<String>,
}

/// How far one attempt at an agent step has got.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentProgress {
    /// The agents and scripts that have been given up on. Their number is the index of the one that is being asked.
    pub passed_over: Vec<PassedOver>,
    pub author: Option<Author>,
    /// How many of the current author's answers have been sent back.
    pub corrections: u32,
    pub correction: Option<Correction>,
    pub stage: Stage,
    /// The hosts that the current author has inspected, in any of its tries.
    pub seen: BTreeSet<HostName>,
    /// The change that the next answer's edits start from. With `None`, they start from the run's own change.
    pub draft: Option<Diff>,
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    Asking,
    Checking(Box<Ran>),
    Reviewing {
        answer: Box<Ran>,
        /// The reviewer's own answers that were sent back because they held no verdict.
        corrections: Vec<Correction>,
    },
    /// The step has failed with this result, and the artifact of its refused answer is being removed.
    Discarding(Box<Ran>),
}

/// An answer that is sent back to its author, and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Correction {
    pub answer: String,
    pub why: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PassedOver {
    pub name: String,
    /// The reason, worded to follow the name: "gave no answer: HTTP 401".
    pub why: String,
    pub cause: AgentFailure,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentFailure {
    /// The agent's key was refused, which no retry will change.
    Denied,
    /// The agent's last answer failed its review.
    Blocked,
    Other,
}

/// Who really answered, and why it was them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attribution {
    pub author: Author,
    /// Those who were asked first and given up on. If there are any, the author is a fallback.
    pub passed_over: Vec<PassedOver>,
    pub review: Option<Reviewed>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reviewed {
    Passed { by: Author },
    Failed { by: Author, why: String },
    NotDone { why: String },
}

/// An answer that a step accepted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answered {
    pub step: StepId,
    #[serde(rename = "credit")]
    pub attribution: Attribution,
    pub at: Timestamp,
}

impl Attribution {
    /// Returns a sentence for each thing that people must not miss: a fallback, or a failed or missing review.
    pub fn warnings(&self) -> Vec<String> {
        let fallback = (!self.passed_over.is_empty())
            .then(|| format!("Fallback: {} answered, because {}.", self.author, PassedOver::all(&self.passed_over)));
        let review = self.review.as_ref().and_then(|review| match review {
            Reviewed::Passed { .. } => None,
            Reviewed::Failed { by, why } => Some(format!("It failed its review by {by}: {why}")),
            Reviewed::NotDone { why } => Some(format!("It was not reviewed: {why}.")),
        });
        fallback.into_iter().chain(review).collect()
    }

    pub fn is_in_doubt(&self) -> bool {
        self.review.as_ref().is_some_and(|review| !matches!(review, Reviewed::Passed { .. }))
    }
}

/// Formats as "agent default (sonnet), reviewed by agent judge (opus)".
impl fmt::Display for Attribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.review {
            Some(Reviewed::Passed { by }) => write!(f, "{}, reviewed by {by}", self.author),
            _ => self.author.fmt(f),
        }
    }
}

impl PassedOver {
    pub fn all(all: &[Self]) -> String {
        all.iter().map(|each| format!("{} {}", each.name, each.why)).collect::<Vec<_>>().join("; ")
    }
}
