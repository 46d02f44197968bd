//! What the store remembers of a loop between its runs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::{
    Actor, Answered, Autonomy, CowValue, FindingId, Freeze, GateId, HostName, OpenFinding, PersonName, RunId, Severity,
    Sha256, StepId, Timestamp, Timetable, Trust,
};

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoopState {
    pub presence: Presence,
    /// The timetable is kept when the manifest or its schedule goes, until someone retires the loop.
    pub timetable: Option<Timetable>,
    pub has_webhook: bool,
    /// The latest few occasions on which runs were missed, oldest first.
    pub missed: Vec<Missed>,
    pub missed_in_all: u64,
    /// How many due times were skipped on purpose, because of an overlap or a pause.
    pub skipped: u64,
    pub pause: Option<Pause>,
    pub snoozes: Vec<Snooze>,
    pub intake: CowValue<Handled>,
    /// The number of the run that last advanced the loop's intake.
    pub intake_run: u32,
    /// Until when each set of items that a gate rejected is left alone.
    pub rejected: BTreeMap<Sha256, Timestamp>,
    pub tally: Tally,
    /// When each host last gave its complete set of findings. A host is left out if its latest answer was not complete.
    pub checked: CowValue<BTreeMap<HostName, Timestamp>>,
    /// The latest few fixes, oldest first.
    pub fixes: Vec<Fix>,
    /// The digests of what runs have recently had to say, each with the number of the last run that had it to say.
    pub said: BTreeMap<Sha256, u32>,
    /// The open gates that are about no finding.
    pub asking: BTreeSet<(RunId, StepId)>,
    /// The loop's notes for its next run.
    pub memory: String,
    /// The latest few answers that a fallback gave, oldest first.
    pub fallbacks: Vec<Answered>,
    pub trust: Trust,
    /// The number of the loop's newest [`crate::Inspection`].
    #[serde(default)]
    pub inspections: u64,
    /// When to look for findings that have expired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_expiry: Option<Timestamp>,
    /// When to look for high findings that nobody has answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_page: Option<Timestamp>,
    /// The digest of the last body that the webhook accepted, and when it came. Only an equal body can be a retry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_event: Option<(Sha256, Timestamp)>,
}

/// What was last found of a loop's manifest.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    #[default]
    Present,
    /// The manifest is there, but has lost the schedule that it once had.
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
    /// When the pause ends by itself, if it was given a time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// Whether it came from `pause all`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_all: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pauser {
    Person(Actor),
    /// One of the manifest's `stop` rules.
    Rule,
    StopFile,
    /// The loop was retired while its manifest still had a trigger.
    Retirement(Actor),
    /// The loop's stored state could not be read, and may have held a pause.
    LostState,
}

/// What was found where a loop's STOP file would be.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub enum StopFile {
    #[default]
    Absent,
    Present,
    /// The bot cannot tell whether the file is there, for this reason. The loop then stops as if it were.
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
    /// The finding is snoozed as long as it gets no worse than this severity.
    Finding(FindingId, Severity),
}

/// How far a loop's `intake` has got.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handled {
    pub watermark: Option<String>,
    /// The keys of the items that have been handled, oldest first.
    pub keys: Vec<String>,
}

/// The counts for a loop's stop rules. They cover the triggered runs since the loop was last resumed.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub runs: u32,
    pub quiet_in_a_row: u32,
    /// Whether each of the latest runs ended in trouble, newest first.
    pub errors: VecDeque<bool>,
    /// This counts runs of any kind, and `resume` does not reset it.
    pub failures_in_a_row: u32,
}

/// A plan that passed, and whose finding has not been seen since.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fix {
    pub gate: GateId,
    pub title: String,
    pub host: HostName,
    /// The list is empty if the plan was applied unasked.
    pub approved_by: Vec<PersonName>,
    /// The agent that made the plan, if one did.
    pub planned_by: Option<String>,
    pub at: Timestamp,
}

/// Something about a loop as a whole, for its channel.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Announcement {
    Paused(Pause),
    /// The actor is `None` if the loop resumed because its STOP file has gone.
    Resumed(Option<Actor>),
    /// A pause has come to the end of its time. The loops of one `pause all` share one message.
    PauseEnded(Pause),
    Frozen(Freeze),
    /// Someone has ended a freeze early.
    Unfrozen(Freeze, Actor),
    Retired(Actor),
    /// Someone has said that they are on these findings.
    Taken(Actor, Vec<OpenFinding>),
    /// These findings have expired.
    Dropped(Vec<OpenFinding>),
    Promoted {
        to: Autonomy,
        by: Actor,
    },
    /// The loop has been demoted to `draft`.
    Demoted {
        from: Autonomy,
        why: String,
    },
}

impl Pause {
    pub fn new(by: Pauser, why: Option<String>, since: Timestamp) -> Self {
        Self { by, why, since, until: None, is_for_all: false }
    }

    pub fn is_over(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }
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

    /// Returns when the loop's schedule is next due, if it has one that is in force.
    pub fn next_fire(&self) -> Option<Timestamp> {
        self.timetable.as_ref().filter(|_| self.presence == Presence::Present).map(|timetable| timetable.next)
    }

    /// Returns when the schedule is next due, a finding may expire or page, or a pause ends, whichever is soonest.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.next_fire()
            .into_iter()
            .chain(self.next_expiry)
            .chain(self.next_page)
            .chain(self.pause.as_ref().and_then(|pause| pause.until))
            .min()
    }

    /// Whether the loop is expected to run unasked, by a schedule or a webhook.
    pub fn has_trigger(&self) -> bool {
        self.timetable.is_some() || self.has_webhook
    }

    pub fn is_retired(&self) -> bool {
        matches!(self.pause, Some(Pause { by: Pauser::Retirement(_), .. }))
    }

    /// Returns the snooze that covers this finding for the longest time, if any covers it.
    pub fn snooze_of(&self, open: &OpenFinding, now: Timestamp) -> Option<&Snooze> {
        self.snoozes
            .iter()
            .filter(|snooze| snooze.until > now && snooze.of.covers(open))
            .max_by_key(|snooze| snooze.until)
    }

    /// Whether every possible finding on this machine is snoozed. A `host` of `None` is the bot's own machine.
    pub fn is_in_maintenance(&self, host: Option<&HostName>, now: Timestamp) -> bool {
        let covers = |of: &Snoozed| *of == Snoozed::Loop || matches!(of, Snoozed::Host(own) if Some(own) == host);
        self.snoozes.iter().any(|snooze| snooze.until > now && covers(&snooze.of))
    }

    pub fn missed_since(&self, since: Timestamp) -> usize {
        self.missed.iter().filter(|missed| missed.noted_at >= since).map(|missed| missed.count as usize).sum()
    }
}

/// Formats as "paused by ana: disk swap".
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
