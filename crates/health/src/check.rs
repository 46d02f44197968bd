//! The `Check` type, and helpers that checks use to build their findings.

use loopbot_model::{Finding, Severity};

use crate::facts::Probe;
use crate::fix::Proposal;
use crate::host::{Host, Result};
use crate::settings::Settings;

pub struct Check {
    /// The name of the check's source file, and of its folder of fixtures.
    pub name: &'static str,
    /// Completes "Could not check ...".
    pub subject: &'static str,
    /// The key of the finding that is reported when the check cannot run.
    pub unchecked_key: &'static str,
    /// The keys of the check's findings. For a key such as `disk:/var`, this is the part before the colon.
    pub kinds: &'static [&'static str],
    /// Returns every probe that the check needs on a healthy host, so that one script can serve all checks. If there
    /// are no probes, the check is off.
    pub probes: fn(&Settings) -> Vec<Probe>,
    /// Adds the check's findings to the list. If it fails, the findings that it has already added are kept.
    pub inspect: fn(&Host, &mut Vec<Finding>) -> Result<()>,
    /// Proposes a fix for a finding. If this is `None`, only a person can fix what the check finds.
    pub plan: Option<fn(&Host, &Finding) -> Result<Proposal>>,
}

impl Check {
    pub fn owns(&self, key: &str) -> bool {
        self.kinds.contains(&key.split_once(':').map_or(key, |(kind, _)| kind))
    }
}

/// What follows the colon in a finding's key: a path, or the name of a service.
pub fn target_of(finding: &Finding) -> &str {
    finding.key.split_once(':').map_or("", |(_, target)| target)
}

/// The probes of a check that runs unless the host's `discover` is false.
pub fn when_discovering(settings: &Settings, functions: &[&str]) -> Vec<Probe> {
    functions.iter().filter(|_| settings.discover).map(|function| Probe::new(function, &[])).collect()
}

/// Builds a finding. The title should give the symptom, and the detail should begin with the cause.
pub fn finding(key: impl Into<String>, severity: Severity, title: String, detail: String) -> Finding {
    Finding { detail: Some(detail), ..Finding::new(key, severity, title) }
}

/// Builds a finding that says that something could not be checked. Give it the key that the real finding would have, so
/// that an open finding is not mistaken for resolved.
pub fn unchecked(key: impl Into<String>, subject: &str, why: &str) -> Finding {
    let detail = format!("It is not known to be healthy, because {why}.");
    Finding { unchecked: true, ..finding(key, Severity::Medium, format!("Could not check {subject}"), detail) }
}
