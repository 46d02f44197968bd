//! A plan: the exact commands that people approve, and where they will run.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostName, MASK, Reach, text, words};

/// What a step with `output: plan` prints. A misspelt `verify` must not pass as none, so unknown fields are refused.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    #[schemars(length(min = 1))]
    pub title: String,
    pub host: HostName,
    pub risk: Risk,
    #[serde(default)]
    pub why: Option<String>,
    /// The key of the finding that it fixes.
    #[serde(default)]
    pub finding: Option<String>,
    /// The rule that made it.
    #[serde(default)]
    pub rule: Option<String>,
    /// Environment variables for all of its commands and checks.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub precheck: Option<String>,
    /// What the precheck makes sure of. It completes "Only if: ...".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precheck_in_words: Option<String>,
    #[schemars(length(min = 1))]
    pub commands: Vec<String>,
    #[serde(default)]
    pub verify: Option<String>,
    /// What `verify` measures. It completes "Passes if: ...".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify_in_words: Option<String>,
    #[serde(default)]
    pub rollback: Vec<String>,
    /// Each thing that is lost for good if it runs. An empty list says that nothing is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loses: Option<Vec<String>>,
    /// The last command may reboot the host. `verify` is then repeated until the host is back and passes it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reboot: bool,
}

/// What a planner with nothing to offer prints.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoPlan {
    #[schemars(length(min = 1))]
    pub no_plan: String,
}

words! {
    #[derive(JsonSchema)]
    Risk {
        Low = "low",
        Medium = "medium",
        High = "high",
    }
}

words! {
    /// Which part of a plan a command is.
    Role {
        Precheck = "precheck",
        Command = "command",
        Verify = "verify",
    }
}

impl Plan {
    /// How long a host may take to pass `verify` after a reboot.
    pub const BACK_WITHIN: std::time::Duration = std::time::Duration::from_secs(15 * 60);

    /// A plan with only the fields that every plan needs.
    pub fn new(title: String, host: HostName, risk: Risk, commands: Vec<String>) -> Self {
        Self {
            title,
            host,
            risk,
            why: None,
            finding: None,
            rule: None,
            env: BTreeMap::new(),
            precheck: None,
            precheck_in_words: None,
            commands,
            verify: None,
            verify_in_words: None,
            rollback: Vec::new(),
            loses: None,
            reboot: false,
        }
    }

    pub fn losses(&self) -> &[String] {
        self.loses.as_deref().unwrap_or_default()
    }

    /// Each variable of `env`, as `NAME=value`. A value of several lines is quoted, or it would look like several variables.
    pub fn variables(&self) -> impl Iterator<Item = String> {
        self.env.iter().map(|(name, value)| match value.contains(['\n', '\'', '"']) {
            true => format!("{name}={}", crate::expr::quoted(value)),
            false => format!("{name}={value}"),
        })
    }

    /// Every command and check, and the rollback's commands, each with the name of its part.
    pub fn all_commands(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let rollback = self.rollback.iter().map(|text| ("rollback", text.as_str()));
        self.sequence().map(|(role, text)| (role.as_str(), text)).chain(rollback)
    }

    /// Refuses a plan in which `redact` finds a secret, because its card could not show it as it would run.
    pub fn refuse_secrets(&self, redact: impl Fn(&str) -> String) -> Result<(), String> {
        let shown =
            self.all_commands().map(|(_, command)| redact(command)).chain(self.variables().map(|it| redact(&it)));
        let Some(shown) = shown.into_iter().find(|it| it.contains(MASK)) else { return Ok(()) };
        Err(format!(
            "its plan holds a secret, so it cannot be shown as it would run: `{}`; \
             write `$NAME` there, and list NAME in the `secrets` of the step that applies it",
            text::one_line(shown.lines().find(|line| line.contains(MASK)).unwrap_or_default().trim_start(), 120)
        ))
    }

    /// Everything that an approval lets run, in order.
    pub fn sequence(&self) -> impl Iterator<Item = (Role, &str)> {
        let precheck = self.precheck.iter().map(|text| (Role::Precheck, text.as_str()));
        let commands = self.commands.iter().map(|text| (Role::Command, text.as_str()));
        precheck.chain(commands).chain(self.verify.iter().map(|text| (Role::Verify, text.as_str())))
    }
}

/// Where a plan's commands really go. It is part of what is approved.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    Local,
    Ssh {
        /// The destination as the config spells it.
        target: String,
        /// The target as OpenSSH resolves it: `user@hostname:port`, and any proxy.
        resolved: String,
    },
}

impl Destination {
    pub fn reach(&self) -> Reach {
        match self {
            Self::Local => Reach::Local,
            Self::Ssh { target, .. } => Reach::Ssh(target.clone()),
        }
    }

    pub fn resolved(&self) -> Option<&str> {
        match self {
            Self::Local => None,
            Self::Ssh { resolved, .. } => Some(resolved),
        }
    }
}
