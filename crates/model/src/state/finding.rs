//! What an inspection found.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Acknowledgement, Basis, Dropped, FindingTag, HostName, Measurement, Reason, Renewal, RunId, Sha256, Timestamp,
    redacted_line, short_id, text, words,
};

/// What a step with `output: findings` prints.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Findings {
    pub findings: Vec<Finding>,
    /// The set is not complete, so what is missing from it is not resolved.
    #[serde(default)]
    pub partial: bool,
    /// The keys that were not looked for, on purpose. A `*` at the end of one stands for the rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<String>,
    /// The keys that are known to be over, even if the set is partial or another webhook body found them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resolved: Vec<String>,
    /// Numbers to keep for trends and charts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub measurements: Vec<Measurement>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    #[schemars(length(min = 1))]
    pub key: String,
    pub severity: Severity,
    #[schemars(length(min = 1))]
    pub title: String,
    #[serde(default)]
    pub detail: Option<String>,
    /// Filled in for a step that ran on a host.
    #[serde(default)]
    pub host: Option<HostName>,
    /// Orders findings of one severity, lowest first.
    #[serde(default)]
    pub rank: i32,
    /// It says that a check could not run, rather than what is wrong.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unchecked: bool,
    /// What a finding for a whole group covers, such as hosts. A new member is news.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub members: BTreeSet<String>,
    /// When the trouble began, in RFC 3339. A later time is news.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", regex(pattern = r"^\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d"))]
    pub since: Option<Timestamp>,
    /// The labels of the alert that this finding came from.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(skip)]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(skip)]
    pub annotations: BTreeMap<String, String>,
    /// Where the alert's sender shows its graph or its rule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub url: Option<String>,
}

words! {
    #[derive(JsonSchema)]
    Severity {
        Low = "low",
        Medium = "medium",
        High = "high",
    }
}

impl Findings {
    /// The most findings that one host, or one step on the bot's machine, may report.
    pub const MOST: usize = 10_000;
    /// The most findings that all hosts together may report.
    pub const MOST_IN_ALL: usize = 50_000;
}

impl Severity {
    /// Parses a severity as monitoring tools spell it, in upper or lower case.
    pub fn from_any(word: &str) -> Option<Self> {
        Some(match word.trim().to_lowercase().as_str() {
            "high" | "critical" | "crit" | "page" | "error" | "fatal" | "emergency" => Self::High,
            "medium" | "warning" | "warn" => Self::Medium,
            "low" | "info" => Self::Low,
            _ => return None,
        })
    }

    pub fn upper_case(self) -> String {
        self.as_str().to_uppercase()
    }
}

/// Identifies a finding within its loop. A finding's title and detail are never part of its identity.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FindingId {
    pub source: String,
    pub host: Option<HostName>,
    pub key: String,
}

/// A finding that an inspection has opened. All runs of a loop share these, and the loop remembers each for a while
/// after it closes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenFinding {
    pub source: String,
    pub finding: Finding,
    /// The finding's position in its inspection's output.
    pub position: u32,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    /// How many runs have seen the finding since it last opened.
    pub seen: u32,
    pub last_run: RunId,
    /// The run that is planning for it, or asking about it.
    pub claimed_by: Option<RunId>,
    #[serde(rename = "life")]
    pub history: FindingHistory,
    #[serde(default)]
    pub basis: Basis,
}

/// What is remembered of a finding even when it goes and comes back.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FindingHistory {
    /// The highest severity that people have been told of. It is `None` if, as far as they know, the finding is not
    /// open.
    pub told: Option<Severity>,
    pub told_flapping: bool,
    /// Whether the finding has gone unmentioned since a snooze covered it.
    pub was_snoozed: bool,
    /// New trouble under the finding's key, which people have not been told of yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal: Option<Renewal>,
    /// How often people have heard that the finding was renewed or got worse. `gained` holds the members that it gained
    /// the last time.
    #[serde(default)]
    pub episode: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gained: Vec<String>,
    /// Whether the finding has been both a fault and a check that could not run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_changed_kind: bool,
    /// When the finding was resolved or dropped.
    pub resolved_at: Option<Timestamp>,
    /// This is set if the finding was closed without being resolved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped: Option<Dropped>,
    /// Whether it was a plan that last resolved the finding.
    pub was_fixed: bool,
    /// When a plan for the finding last ran, whether or not it passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_fix_at: Option<Timestamp>,
    /// How many runs in a row have not found it.
    pub absences: u32,
    /// The recent times at which the finding came back.
    pub returns: Vec<Timestamp>,
    /// How many times in a row the finding came back soon after it had cleared by itself.
    pub flaps: u32,
    /// The most runs that have seen the finding between two flaps.
    pub longest_stay: u32,
    /// How many cards for the finding have expired in a row.
    pub unanswered: u32,
    #[serde(rename = "aside")]
    pub deferral: Option<Deferral>,
    /// Whether a person has answered the finding as it now is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attention: Option<Attention>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attention {
    /// The finding is high, and climbs the chain at this time unless someone answers it.
    PagesAt(Timestamp),
    /// An escalation has taken over.
    Escalated,
    /// Someone has decided on its card, or has snoozed it.
    Answered(Acknowledgement),
    /// Someone has said that they are on it.
    Taken(Acknowledgement),
}

/// Why triggered runs leave a finding alone, unless it gets worse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deferral {
    pub reason: Reason,
    pub severity: Severity,
    pub until: Option<Timestamp>,
}

impl FindingHistory {
    /// How long a resolved finding, and each of its returns, is remembered.
    pub const MEMORY: Duration = Duration::from_secs(30 * 24 * 3600);

    pub fn is_flapping(&self) -> bool {
        self.flaps >= 2
    }
}

impl FindingId {
    /// Returns the short id that people type and that buttons carry.
    pub fn tag(&self) -> FindingTag {
        short_id(&Sha256::of_parts([self.source.as_str(), self.host.as_ref().map_or("", HostName::as_str), &self.key]))
            .into()
    }
}

impl Finding {
    /// The key of the bot's own finding for a host that does not answer.
    pub const UNREACHABLE: &str = "unreachable";
    /// The same for several hosts behind one jump host, whose name follows. The hosts are the finding's members.
    pub const UNREACHABLE_VIA: &str = "unreachable:via:";
    /// The key of the bot's own finding for an inspection that failed, but was allowed to.
    pub const UNCHECKED: &str = "unchecked";

    pub fn new(key: impl Into<String>, severity: Severity, title: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            severity,
            title: title.into(),
            detail: None,
            host: None,
            rank: 0,
            unchecked: false,
            members: BTreeSet::new(),
            since: None,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            url: None,
        }
    }

    /// Returns a line such as `HIGH · web1 · /var/log is 93% full`.
    pub fn headline(&self) -> String {
        let host = self.host.as_ref().map(|host| format!("{} · ", text::one_line(host.as_str(), 60)));
        format!("{} · {}{}", self.severity.upper_case(), host.unwrap_or_default(), redacted_line(&self.title, 330))
    }

    /// Whether the finding says "could not check", about one thing or about a whole machine.
    pub fn is_unchecked(&self) -> bool {
        self.unchecked || self.is_failed_check()
    }

    /// Whether the finding says that nothing at all is known of its machine.
    pub fn is_failed_check(&self) -> bool {
        self.key == Self::UNREACHABLE || self.key == Self::UNCHECKED || self.is_about_a_jump_host()
    }

    pub fn is_about_a_jump_host(&self) -> bool {
        self.host.is_none() && self.key.starts_with(Self::UNREACHABLE_VIA)
    }

    /// The machines that the finding is about: its own, or those behind its jump host. `None` is the bot's machine.
    pub fn machines(&self) -> Vec<Option<HostName>> {
        match self.is_about_a_jump_host() {
            true => self.members.iter().map(|host| Some(host.as_str().into())).collect(),
            false => vec![self.host.clone()],
        }
    }
}

impl OpenFinding {
    pub fn id(&self) -> FindingId {
        FindingId { source: self.source.clone(), host: self.finding.host.clone(), key: self.finding.key.clone() }
    }

    pub fn is(&self, id: &FindingId) -> bool {
        self.finding.key == id.key && self.finding.host == id.host && self.source == id.source
    }

    /// Sorts the worst first.
    pub fn order(&self) -> impl Ord + use<'_> {
        (Reverse(self.finding.severity), self.finding.rank, self.position, &self.finding.host, &self.finding.key)
    }
}
