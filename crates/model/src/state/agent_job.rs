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
    Meter {
        used: Usage,
        next: Option<Usage>,
    },
    Looked(ToolCall),
}

/// One call of a tool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    /// The tool and its arguments, on one short line with no secret: `read_file host=web1 path=/var/log/app.log`.
    pub call: String,
    /// Of the tool and all of its arguments, whatever their order.
    pub sha256: Sha256,
    /// Why it was refused, or failed.
    pub problem: Option<String>,
    pub host: Option<HostName>,
    /// That host did not answer.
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
    pub looks: Vec<ToolCall>,
    /// Its provider refused its key, so this run does not ask it again.
    pub denied: Option<String>,
}

/// How far one attempt at an agent step has got.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentProgress {
    /// As many as have been passed over, so many places down the line is the one being asked.
    pub passed_over: Vec<PassedOver>,
    pub author: Option<Author>,
    /// How many of this one's answers have been sent back.
    pub corrections: u32,
    pub correction: Option<Correction>,
    pub stage: Stage,
    /// The hosts that this one has looked at, in any of its tries.
    pub seen: BTreeSet<HostName>,
    /// Where the next answer's edits start, if not at the run's own change.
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
        /// Of the reviewer's own answers that were no verdict.
        corrections: Vec<Correction>,
    },
    /// The step has failed like this, and the artifact of its refused answer is being removed.
    Discarding(Box<Ran>),
}

/// An answer that goes back, and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Correction {
    pub answer: String,
    pub why: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PassedOver {
    pub name: String,
    /// Follows the name: "gave no answer: HTTP 401".
    pub why: String,
    pub cause: AgentFailure,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentFailure {
    /// Its key was refused, which no retry will change.
    Denied,
    /// The review failed its last answer.
    Blocked,
    Other,
}

/// Who really answered, and why it was them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attribution {
    pub author: Author,
    /// Any makes the author a fallback.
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

/// An answer that a step went on with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answered {
    pub step: StepId,
    pub credit: Attribution,
    pub at: Timestamp,
}

impl Attribution {
    /// What people must not miss, each a sentence.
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

/// "agent default (sonnet), reviewed by agent judge (opus)".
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
