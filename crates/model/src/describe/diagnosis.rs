//! The result of one check of the bot's set-up.

use serde::Serialize;

use crate::words;

words! {
    Status {
        Ok = "ok",
        /// The bot works, but not all of it, or not for long.
        Warning = "warning",
        Failed = "failed",
        NotChecked = "not_checked",
    }
}

/// The result of one check. Every result that is not ok comes with a fix.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Diagnosis {
    pub status: Status,
    /// What was seen, with no full stop.
    pub detail: String,
    /// What to do, in whole sentences.
    pub fix: Option<String>,
}

impl Diagnosis {
    pub fn ok(detail: impl Into<String>) -> Self {
        Self { status: Status::Ok, detail: detail.into(), fix: None }
    }

    pub fn warning(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Warning, detail: detail.into(), fix: Some(fix.into()) }
    }

    pub fn failed(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Failed, detail: detail.into(), fix: Some(fix.into()) }
    }

    pub fn not_checked(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::NotChecked, detail: detail.into(), fix: Some(fix.into()) }
    }

    /// Builds the result of a check that could not run, because a check that it depends on has failed.
    pub fn blocked(detail: impl Into<String>) -> Self {
        Self::not_checked(detail, "Mend the failure above first.")
    }

    pub fn has_failed(&self) -> bool {
        self.status == Status::Failed
    }
}
