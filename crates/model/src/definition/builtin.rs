//! Steps whose code is part of loopbot, and what the engine tells them.

use std::time::Duration;

use chrono_tz::Tz;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::expr::References;
use crate::{Finding, HostName, OutputKind, Params, Series, Timestamp, time, words};

words! {
    #[derive(JsonSchema)]
    Builtin {
        /// Checks a host's services, disks, memory and upkeep, and prints its findings.
        InspectHost = "inspect-host",
        /// Plans a fix for `findings.next`, if it is one that `inspect-host` made.
        PlanFix = "plan-fix",
    }
}

impl Builtin {
    /// The names of the params and host vars that built-in steps read.
    pub const SETTINGS: [&str; 10] = [
        "discover",
        "disk_percent",
        "ignore",
        "load_per_core",
        "log_dir_mb",
        "log_dirs",
        "memory_percent",
        "mounts",
        "services",
        "urls",
    ];

    pub fn output(self) -> OutputKind {
        match self {
            Self::InspectHost => OutputKind::Findings,
            Self::PlanFix => OutputKind::Plan,
        }
    }

    /// What the step reads, as if its manifest had named each value in a template.
    pub fn references(self) -> References {
        let finding = (self == Self::PlanFix).then(|| "findings.next".to_owned());
        References(Self::SETTINGS.iter().map(|name| format!("params.{name}")).chain(finding).collect())
    }
}

/// All that a built-in step knows before it looks at its host.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BuiltinInput {
    pub host: HostName,
    /// The time zone in which the step writes times.
    pub timezone: Tz,
    /// The params' defaults from the manifest, overridden by the host's vars from the config.
    pub configured: Params,
    /// The settings that a person typed for this run.
    pub typed: Params,
    /// The host's open findings, and those recently resolved ones for which a plan has run.
    pub history: Vec<PastFinding>,
    /// What earlier inspections have measured on the host in the last two days. The service adds this when the job
    /// starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trends: Vec<Trend>,
    /// The finding to plan for.
    pub target: Option<Finding>,
    /// How many plans for that finding have been pushed back.
    pub push_backs: u32,
}

/// The earlier values of one measurement, oldest first, each with its age.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trend {
    pub key: String,
    pub points: Vec<(Duration, f64)>,
}

impl Trend {
    /// How far back a trend goes.
    pub const REACH: Duration = Duration::from_secs(48 * 3600);

    pub fn of(Series { key, points, .. }: Series, now: Timestamp) -> Self {
        Self { key, points: points.into_iter().map(|(at, value)| (time::between(at, now), value)).collect() }
    }
}

/// What earlier runs know of a finding. It holds ages and not times, as a host's clock may differ from the bot's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PastFinding {
    pub finding: Finding,
    /// How long it has been open, or `None` if it is resolved.
    pub open_for: Option<Duration>,
    /// How long ago a plan for it last ran, whether or not that passed.
    pub since_fix: Option<Duration>,
}
