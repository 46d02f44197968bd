//! How a run ends.

use serde::{Deserialize, Serialize};

use crate::{Concern, RunId, Timestamp, words};

words! {
    RunState {
        Running = "running",
        /// The run waits for people, and for nothing else.
        Waiting = "waiting",
        VerifiedComplete = "verified-complete",
        Completed = "completed",
        NoWorkFound = "no-work-found",
        BlockedNeedsHuman = "blocked-needs-human",
        BudgetExhausted = "budget-exhausted",
        FailedUnrecoverable = "failed-unrecoverable",
        Cancelled = "cancelled",
    }
}

words! {
    Reason {
        GoalMet = "goal_met",
        PlanVerified = "plan_verified",
        StepsPassed = "steps_passed",
        FindingsOpen = "findings_open",
        NothingToDo = "nothing_to_do",
        Rejected = "rejected",
        SuggestOnly = "suggest_only",
        AlreadyAsked = "already_asked",
        Snoozed = "snoozed",
        CouldNotCheck = "could_not_check",
        OutcomeUnknown = "outcome_unknown",
        GateExpired = "gate_expired",
        StalePlan = "stale_plan",
        NothingLeftToTry = "nothing_left_to_try",
        Repetition = "repetition",
        Idle = "idle",
        Rounds = "rounds",
        Tokens = "tokens",
        Spend = "spend",
        WallClock = "wall_clock",
        StepFailed = "step_failed",
        ApplyFailed = "apply_failed",
        Stopped = "stopped",
        FindingCleared = "finding_cleared",
        NoLongerChecked = "no_longer_checked",
        Superseded = "superseded",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub reason: Reason,
    /// What happened, as a sentence.
    pub detail: String,
    /// The last lines of the output that is relevant to the ending.
    pub tail: String,
    /// Only a model says that the goal holds.
    pub is_judged: bool,
    /// What failed. The run's escalation is about these concerns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub about: Vec<Concern>,
}

/// A run that has ended, as a line of its loop's history.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finish {
    pub run: RunId,
    /// This counts the loop's runs from 1, in the order that they first ended, with no gaps.
    pub iteration: u32,
    pub at: Timestamp,
    pub reason: Reason,
    /// The summary is a single line.
    pub summary: String,
}

impl Ending {
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), tail: String::new(), is_judged: false, about: Vec::new() }
    }

    /// Describes the ending where no state or reason is shown beside it. If the goal holds, the detail is only the goal
    /// itself, so the reason is added.
    pub fn in_words(&self) -> String {
        match self.reason {
            Reason::GoalMet | Reason::NothingToDo => {
                format!("{} ({})", self.detail, self.reason.in_words_if(self.is_judged))
            }
            _ => self.detail.clone(),
        }
    }

    pub fn with_tail(self, tail: &str) -> Self {
        Self { tail: tail.to_owned(), ..self }
    }

    pub fn about(self, concerns: impl IntoIterator<Item = Concern>) -> Self {
        Self { about: concerns.into_iter().collect(), ..self }
    }
}

impl RunState {
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Running | Self::Waiting)
    }

    pub fn is_success(self) -> bool {
        matches!(self, Self::VerifiedComplete | Self::Completed | Self::NoWorkFound)
    }
}

impl Reason {
    pub fn state(self) -> RunState {
        match self {
            Self::GoalMet | Self::PlanVerified => RunState::VerifiedComplete,
            Self::StepsPassed | Self::FindingsOpen => RunState::Completed,
            Self::NothingToDo => RunState::NoWorkFound,
            Self::Rejected
            | Self::SuggestOnly
            | Self::AlreadyAsked
            | Self::Snoozed
            | Self::CouldNotCheck
            | Self::OutcomeUnknown
            | Self::GateExpired
            | Self::StalePlan
            | Self::NothingLeftToTry
            | Self::Repetition
            | Self::Idle => RunState::BlockedNeedsHuman,
            Self::Rounds | Self::Tokens | Self::Spend | Self::WallClock => RunState::BudgetExhausted,
            Self::StepFailed | Self::ApplyFailed => RunState::FailedUnrecoverable,
            Self::Stopped | Self::FindingCleared | Self::NoLongerChecked | Self::Superseded => RunState::Cancelled,
        }
    }

    pub fn is_escalated(self) -> bool {
        match self.state() {
            RunState::BlockedNeedsHuman => !matches!(
                self,
                Self::Rejected | Self::SuggestOnly | Self::AlreadyAsked | Self::Snoozed | Self::CouldNotCheck
            ),
            state => matches!(state, RunState::BudgetExhausted | RunState::FailedUnrecoverable),
        }
    }

    /// Whether a trend and a triage file count it as a failure.
    pub fn is_failure(self) -> bool {
        self.is_escalated() || self == Self::CouldNotCheck
    }

    /// As [`Self::in_words`], for a goal that may rest on a model's word.
    pub fn in_words_if(self, is_judged: bool) -> String {
        format!("{}{}", self.in_words(), if is_judged { ", by a model's judgement only" } else { "" })
    }

    /// Returns the words that follow the run's name in the first line of a message.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::GoalMet => "goal met",
            Self::PlanVerified => "done and verified",
            Self::StepsPassed => "completed",
            Self::FindingsOpen => "completed, with findings open",
            Self::NothingToDo => "nothing to do",
            Self::Rejected => "rejected",
            Self::SuggestOnly => "suggestions only",
            Self::AlreadyAsked => "already asked",
            Self::Snoozed => "what is left is snoozed",
            Self::CouldNotCheck => "could not check everything",
            Self::OutcomeUnknown => "outcome unknown",
            Self::GateExpired => "gate expired",
            Self::StalePlan => "the plan went stale",
            Self::NothingLeftToTry => "nothing left to try",
            Self::Repetition => "repeating itself",
            Self::Idle => "idle, with no progress",
            Self::Rounds => "out of budget (rounds)",
            Self::Tokens => "out of budget (tokens)",
            Self::Spend => "out of budget (spend)",
            Self::WallClock => "out of budget (wall clock)",
            Self::StepFailed => "a step failed",
            Self::ApplyFailed => "a plan failed",
            Self::Stopped => "stopped",
            Self::FindingCleared => "the finding cleared by itself",
            Self::NoLongerChecked => "the finding is no longer checked",
            Self::Superseded => "superseded",
        }
    }
}
