//! What the store remembers of a loop between its runs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::{
    Actor, Answered, Autonomy, FindingId, GateId, HostName, OpenFinding, PersonName, RunId, Severity, Sha256, StepId,
    Timestamp, Timetable, Trust,
};

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoopState {
    pub presence: Presence,
    /// Kept when its manifest or schedule goes, until someone retires the loop.
    pub timetable: Option<Timetable>,
    pub has_webhook: bool,
    /// Oldest first, and only the latest few.
    pub missed: Vec<Missed>,
    pub missed_in_all: u64,
    /// Due times that were let pass on purpose, for overlap or a pause.
    pub skipped: u64,
    pub pause: Option<Pause>,
    pub snoozes: Vec<Snooze>,
    pub intake: Handled,
    /// The number of the run that last moved its intake on.
    pub intake_run: u32,
    /// Until when each set of items that a gate rejected is left alone.
    pub rejected: BTreeMap<Sha256, Timestamp>,
    pub tally: Tally,
    /// When each host gave its complete set of findings, if it did so the last time that it was asked.
    pub checked: BTreeMap<HostName, Timestamp>,
    /// Oldest first, and only the latest few.
    pub fixes: Vec<Fix>,
    /// What triggered runs have had to say lately, with the number of the last run that had.
    pub said: BTreeMap<Sha256, u32>,
    /// The open gates that are about no finding.
    pub asking: BTreeSet<(RunId, StepId)>,
    /// Its notes for its next run.
    pub memory: String,
    /// The answers that a fallback gave. Oldest first, and only the latest few.
    pub fallbacks: Vec<Answered>,
    pub trust: Trust,
    /// The number of its newest [`crate::Inspection`].
    #[serde(default)]
    pub inspections: u64,
    /// When to look for findings that have expired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_expiry: Option<Timestamp>,
    /// The digest of the body that its webhook last took, and when. Only an equal body can be a retry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_event: Option<(Sha256, Timestamp)>,
}

/// How its manifest was last found.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    #[default]
    Present,
    /// Without the schedule that it once had.
    Unscheduled,
    Missing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Missed {
    pub since: Timestamp,
    pub count: u32,
    pub noted_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    pub by: Pauser,
    pub why: Option<String>,
    pub since: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pauser {
    Person(Actor),
    /// One of the manifest's `stop` rules.
    Rule,
    StopFile,
    /// It was retired while its manifest still had a trigger.
    Retirement(Actor),
    /// Its stored state could not be read, and may have held a pause.
    LostState,
}

/// What was found where a loop's STOP file would be.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub enum StopFile {
    #[default]
    Absent,
    Present,
    /// Nobody can tell whether it is there, for this reason. The loop then stops as if it were.
    Unreadable(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snooze {
    pub of: Snoozed,
    pub until: Timestamp,
    pub by: Actor,
    pub why: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Snoozed {
    Loop,
    Host(HostName),
    /// As long as it gets no worse than this.
    Finding(FindingId, Severity),
}

/// How far a loop's `intake` has got.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handled {
    pub watermark: Option<String>,
    /// Oldest first.
    pub keys: Vec<String>,
}

/// Of triggered runs since the loop was last resumed, for its stop rules.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub runs: u32,
    pub quiet_in_a_row: u32,
    /// Whether each of the latest ended in trouble, newest first.
    pub errors: VecDeque<bool>,
    /// Of runs of any kind, and not reset by `resume`.
    pub failures_in_a_row: u32,
}

/// A plan that passed, and whose finding has not been seen since.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fix {
    pub gate: GateId,
    pub title: String,
    pub host: HostName,
    /// Empty if it was applied unasked.
    pub approved_by: Vec<PersonName>,
    /// The agent that made it, if one did.
    pub planned_by: Option<String>,
    pub at: Timestamp,
}

/// Something about a loop as a whole, for its channel.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Announcement {
    Paused(Pause),
    /// By nobody, if its STOP file has gone.
    Resumed(Option<Actor>),
    Retired(Actor),
    /// These findings have expired.
    Dropped(Vec<OpenFinding>),
    Promoted {
        to: Autonomy,
        by: Actor,
    },
    /// To `draft`.
    Demoted {
        from: Autonomy,
        why: String,
    },
}

impl Snooze {
    /// How long a snooze lasts if nobody gives a time.
    pub const USUAL: std::time::Duration = std::time::Duration::from_secs(24 * 3600);
}

impl Snoozed {
    pub fn covers(&self, open: &OpenFinding) -> bool {
        match self {
            Self::Loop => true,
            Self::Host(host) => open.finding.host.as_ref() == Some(host),
            Self::Finding(id, severity) => open.is(id) && open.finding.severity <= *severity,
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Finding(one, _), Self::Finding(other, _)) if one == other) || self == other
    }
}

impl LoopState {
    pub const MOST_MEMORY_LINES: usize = 50;
    pub const MOST_MEMORY_BYTES: usize = 8000;

    /// When its schedule is next due, if it has one that is in force.
    pub fn next_fire(&self) -> Option<Timestamp> {
        self.timetable.as_ref().filter(|_| self.presence == Presence::Present).map(|timetable| timetable.next)
    }

    /// When its schedule is next due, or a finding may expire.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.next_fire().into_iter().chain(self.next_expiry).min()
    }

    /// Whether runs are expected with nobody asking.
    pub fn is_watched(&self) -> bool {
        self.timetable.is_some() || self.has_webhook
    }

    pub fn is_retired(&self) -> bool {
        matches!(self.pause, Some(Pause { by: Pauser::Retirement(_), .. }))
    }

    /// The one that lasts longest.
    pub fn snooze_of(&self, open: &OpenFinding, now: Timestamp) -> Option<&Snooze> {
        self.snoozes
            .iter()
            .filter(|snooze| snooze.until > now && snooze.of.covers(open))
            .max_by_key(|snooze| snooze.until)
    }

    /// Whether all that could be found on this machine is snoozed. `None` is the bot's own.
    pub fn is_in_maintenance(&self, host: Option<&HostName>, now: Timestamp) -> bool {
        let covers = |of: &Snoozed| *of == Snoozed::Loop || matches!(of, Snoozed::Host(own) if Some(own) == host);
        self.snoozes.iter().any(|snooze| snooze.until > now && covers(&snooze.of))
    }

    pub fn missed_since(&self, since: Timestamp) -> usize {
        self.missed.iter().filter(|missed| missed.noted_at >= since).map(|missed| missed.count as usize).sum()
    }
}

/// "paused by ana: disk swap".
impl std::fmt::Display for Pause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.by {
            Pauser::Person(actor) => write!(f, "paused by {}", actor.name),
            Pauser::Rule => write!(f, "paused by its stop rule"),
            Pauser::LostState => write!(f, "paused because its stored state could not be read"),
            Pauser::StopFile => write!(f, "paused by its STOP file"),
            Pauser::Retirement(actor) => write!(f, "retired by {}", actor.name),
        }?;
        self.why.iter().try_for_each(|why| write!(f, ": {why}"))
    }
}
