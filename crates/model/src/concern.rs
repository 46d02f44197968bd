//! What an escalation is about. Trouble about anything else is new, and only a look at these can end it.

use serde::{Deserialize, Deserializer, Serialize};

use crate::{Finding, FindingId, FindingTag, HostName, StepId, text};

/// A finding, a step on a host, or a host.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Concern {
    pub finding: Option<FindingTag>,
    /// One of that finding's `members`.
    pub member: Option<String>,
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
        Self { host: host.cloned(), symptom: text::one_line(symptom, 120), ..Self::default() }
    }

    pub fn finding(id: &FindingId, symptom: &str) -> Self {
        Self { finding: Some(id.tag()), ..Self::host(id.host.as_ref(), symptom) }
    }

    /// One for each member of a finding, or else one for all of it.
    pub fn members(id: &FindingId, finding: &Finding) -> Vec<Self> {
        let whole = Self::finding(id, &finding.title);
        let members = finding.members.iter().map(|member| Self { member: Some(member.clone()), ..whole.clone() });
        if finding.members.is_empty() { vec![whole.clone()] } else { members.collect() }
    }

    /// Two concerns with the same key are the same trouble, whatever their words.
    pub fn key(&self) -> (Option<&str>, Option<&str>) {
        match &self.finding {
            Some(tag) => (Some(tag.as_str()), self.member.as_deref()),
            None => (self.step.as_ref().map(StepId::as_str), self.host.as_ref().map(HostName::as_str)),
        }
    }

    /// The member or the host that has it.
    pub fn place(&self) -> Option<String> {
        self.member.as_deref().or(self.host.as_ref().map(HostName::as_str)).map(|place| text::one_line(place, 60))
    }
}

/// Release 0.1.0 stored bare names, and the cause says whether one is a step's or a finding's.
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
