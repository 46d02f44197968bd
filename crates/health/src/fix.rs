//! What a rule proposes, and the plan that is made of it.

use loopbot_model::{Finding, HostName, NoPlan, Plan, Risk};
use serde_json::{Value, json};

use crate::words;

/// A test to run on the host, written both in words and as shell.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Condition {
    /// Completes "Only if: ..." or "Passes if: ...".
    pub words: String,
    pub shell: String,
}

impl Condition {
    pub fn new(words: impl Into<String>, shell: impl Into<String>) -> Self {
        Self { words: words.into(), shell: shell.into() }
    }

    fn all(conditions: &[Self]) -> Self {
        let mut words: Vec<_> = conditions.iter().map(|each| each.words.as_str()).collect();
        words.dedup();
        let shell: Vec<_> = conditions.iter().map(|each| each.shell.as_str()).collect();
        Self::new(words::and(words), shell.join(" &&\n"))
    }
}

/// No fix has a rollback: undoing one would only fill the disk or stop the service again.
#[derive(Debug, Clone)]
pub struct Fix {
    pub rule: String,
    pub title: String,
    /// The explanation for people, which begins with the cause.
    pub why: String,
    pub risk: Risk,
    /// Each completes "Lost: ...".
    pub loses: Vec<String>,
    /// A card may wait for hours, so these conditions check that what it showed is still true.
    pub only_if: Vec<Condition>,
    pub commands: Vec<String>,
    pub passes_if: Condition,
}

pub enum Proposal {
    /// The least harmful fix comes first, and each push-back moves on to the next.
    Fixes(Vec<Fix>),
    /// The cause, and why no rule can fix it.
    NoFix(String),
}

impl Proposal {
    pub fn one(fix: Fix) -> Self {
        Self::Fixes(vec![fix])
    }

    pub fn none<S: AsRef<str>>(sentences: impl IntoIterator<Item = S>) -> Self {
        Self::NoFix(words::sentences(sentences))
    }

    /// What a step with `output: plan` prints.
    pub fn into_output(self, host: &HostName, finding: &Finding, push_backs: usize) -> Value {
        let apology = if push_backs > 0 { "Rules cannot read your notes." } else { "" };
        let none = |why: &str| json!(NoPlan { no_plan: words::sentences([apology, why]) });
        let fix = match self {
            Self::NoFix(why) => return none(&why),
            Self::Fixes(fixes) => fixes.into_iter().nth(push_backs),
        };
        let Some(fix) = fix else { return none("They have no other fix to offer.") };
        let only_if = Condition::all(&fix.only_if);
        let next = if push_backs > 0 { "Rules cannot read your notes, so this is just the next option." } else { "" };
        let risk = if fix.loses.is_empty() { fix.risk } else { fix.risk.max(Risk::Medium) };
        json!(Plan {
            why: Some(words::sentences([&fix.why, next])),
            finding: Some(finding.key.clone()),
            rule: Some(fix.rule),
            precheck: Some(only_if.shell),
            precheck_in_words: Some(only_if.words),
            verify: Some(fix.passes_if.shell),
            verify_in_words: Some(fix.passes_if.words),
            loses: Some(fix.loses),
            ..Plan::new(fix.title, host.clone(), risk, fix.commands)
        })
    }
}
