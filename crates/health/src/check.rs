//! What a check is.

use loopbot_model::{Finding, Severity};

use crate::facts::Probe;
use crate::fix::Proposal;
use crate::host::{Host, Result};
use crate::settings::Settings;

pub struct Check {
    /// The name of its file, and of its folder of fixtures.
    pub name: &'static str,
    /// Completes "Could not check ...".
    pub subject: &'static str,
    /// The key of its finding when it cannot run.
    pub unchecked_key: &'static str,
    /// Its findings' keys, or what stands before the colon in them.
    pub kinds: &'static [&'static str],
    /// All that it asks of a healthy host, so that one session serves every check. With none, the check is off.
    pub probes: fn(&Settings) -> Vec<Probe>,
    /// Adds its findings. If it fails, those that it has added are kept.
    pub inspect: fn(&Host, &mut Vec<Finding>) -> Result<()>,
    /// With none, only a person can fix what it finds.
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

/// The title gives the symptom, and the detail begins with the cause.
pub fn finding(key: impl Into<String>, severity: Severity, title: String, detail: String) -> Finding {
    Finding { detail: Some(detail), ..Finding::new(key, severity, title) }
}

/// It takes the key of the finding that might be there, so that an open one is not mistaken for resolved.
pub fn unchecked(key: impl Into<String>, subject: &str, why: &str) -> Finding {
    let detail = format!("It is not known to be healthy, because {why}.");
    Finding { unchecked: true, ..finding(key, Severity::Medium, format!("Could not check {subject}"), detail) }
}
