//! Which inspection may say that a finding is over: a newer one than the last to see it, with the same settings.

use serde::{Deserialize, Serialize};

use crate::Sha256;

/// One machine's part in an inspection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inspection {
    /// A loop numbers its inspections in the order that they start, which holds even if the clock is set back.
    pub number: u64,
    /// A digest of the run's params, the host's vars, and what the inspection reads of a webhook's body.
    pub settings: Sha256,
}

/// How a finding was found.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Basis {
    /// The number of the latest inspection or fix that concerned this finding. An inspection with a lower number began
    /// earlier, and so cannot change the finding.
    pub inspection: u64,
    /// The number of the newest run that has seen the finding.
    pub run: u32,
    /// The settings under which the finding was seen. The list is empty if they are not known.
    pub settings: Vec<Sha256>,
    /// Whether the finding has been seen only by runs with typed params, or whose inspections read a webhook's body.
    pub is_typed: bool,
    /// Whether the finding's host was one of the loop's `hosts`.
    pub is_of_own_host: bool,
}

/// Why a finding was closed although nobody has seen that it is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dropped {
    HostLeft,
    InspectionRemoved,
    SettingsChanged,
    /// The inspection lists the finding under `skipped`.
    Skipped,
    /// The finding was found with typed params, and nobody has typed them again.
    NotRunAgain,
    /// The finding is an alert, and its sender has stopped repeating it.
    NotHeardOf,
    /// The finding is an alert, and its sender ended it for a reason other than a recovery.
    NotEvaluated,
}

/// New trouble under the key of a finding that is already open.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Renewal {
    /// The finding has gained these members.
    Spread(Vec<String>),
    /// The finding's `since` has moved to a later time.
    Again,
    /// A check that could not run now finds a fault, or the other way round.
    Changed,
}

impl Dropped {
    pub fn label(self) -> &'static str {
        if self == Self::NotHeardOf { "No longer heard of" } else { "No longer checked" }
    }

    /// Returns the reason as a whole sentence.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::HostLeft => "The host is no longer one of the loop's hosts.",
            Self::InspectionRemoved => "The step that found it has left the manifest, or runs on another host.",
            Self::SettingsChanged => "The loop's params or the host's vars have changed since it was last seen.",
            Self::Skipped => "The inspection can no longer see whether it is over.",
            Self::NotRunAgain => {
                "It was found with typed params or a webhook's body, and no run has had the same ones for a week."
            }
            Self::NotHeardOf => "Its sender has stopped repeating the alert, and has not said that it is over.",
            Self::NotEvaluated => "Its sender has ended the alert because it no longer evaluates the rule.",
        }
    }
}
