//! What an escalation is about. Trouble about anything else is new, and the escalation recovers only once its concerns
//! have been checked again.

use serde::{Deserialize, Deserializer, Serialize};

use crate::{FindingId, FindingTag, HostName, OpenFinding, Severity, StepId, redacted_line, text};

/// A finding, a step on a host, or a host.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Concern {
    pub finding: Option<FindingTag>,
    /// How often that finding had been renewed or got worse. Each such episode counts as new trouble.
    pub episode: u32,
    /// The severity of that finding, if it is open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    pub step: Option<StepId>,
    pub host: Option<HostName>,
    /// What is wrong, in a few words.
    pub symptom: String,
}

impl Concern {
    pub fn step(step: &StepId, host: Option<&HostName>, symptom: &str) -> Self {
        Self { step: Some(step.clone()), ..Self::host(host, symptom) }
    }

    pub fn host(host: Option<&HostName>, symptom: &str) -> Self {
        Self { host: host.cloned(), symptom: redacted_line(symptom, 200), ..Self::default() }
    }

    pub fn finding(id: &FindingId, symptom: &str) -> Self {
        Self { finding: Some(id.tag()), ..Self::host(id.host.as_ref(), symptom) }
    }

    /// Builds the concern for an open finding in its current state.
    pub fn open_finding(open: &OpenFinding) -> Self {
        let gained = Some(text::list(&open.history.gained, 3)).filter(|list| !list.is_empty());
        let gained = gained.map(|list| format!(" (now also {list})")).unwrap_or_default();
        let symptom = redacted_line(&open.finding.title, 120) + &gained;
        Self {
            episode: open.history.episode,
            severity: Some(open.finding.severity),
            ..Self::finding(&open.id(), &symptom)
        }
    }

    /// Two concerns with the same key are the same trouble, whatever their words.
    pub fn key(&self) -> (Option<&str>, Option<&HostName>, u32) {
        match &self.finding {
            Some(tag) => (Some(tag.as_str()), None, self.episode),
            None => (self.step.as_ref().map(StepId::as_str), self.host.as_ref(), 0),
        }
    }

    pub fn place(&self) -> Option<String> {
        self.host.as_ref().map(|host| text::one_line(host.as_str(), 60))
    }
}

/// Also reads the bare names that release 0.1.0 stored. The escalation's cause says whether such a name is a step's or
/// a finding's.
pub(crate) fn read_concerns<'de, D: Deserializer<'de>>(stored: D) -> Result<Vec<Concern>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Whole(Concern),
        Name(String),
    }
    let read = |stored| match stored {
        Stored::Whole(concern) => concern,
        Stored::Name(name) => {
            Concern { finding: Some(name.as_str().into()), step: Some(name.into()), ..Concern::default() }
        }
    };
    Ok(Vec::deserialize(stored)?.into_iter().map(read).collect())
}
