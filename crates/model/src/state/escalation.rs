//! Trouble that a person must hear of. One escalation stands for the same trouble, however often it happens.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Actor, Chain, ChannelName, Concern, EscalationId, Exit, HostName, LoopName, PersonName, Platform, QueueName,
    Reason, RunName, RunState, Timestamp, words,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Escalation {
    pub id: EscalationId,
    /// This is `None` for the bot's own trouble.
    pub loop_name: Option<LoopName>,
    /// The trouble as it was the last time that it happened.
    pub trouble: Trouble,
    pub raised_at: Timestamp,
    pub last_at: Timestamp,
    pub count: u32,
    /// Whether the trouble came back soon after a recovery. Its next recovery must then last before it is announced.
    pub is_relapse: bool,
    /// Whether it must wake nobody, and so goes only to the channels of its chain.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_minor: bool,
    /// Whether someone has pressed Run again since the trouble last happened.
    pub was_run_again: bool,

    /// The manifest's `escalate_to` and `channel`. If the manifest leaves one out, the current config applies.
    pub own_chain: Option<Chain>,
    pub own_channel: Option<ChannelName>,
    /// An entry for each hop of the chain that has come due.
    pub reached: Vec<Reached>,

    pub acknowledged: Option<Acknowledgement>,
    /// If the trouble of a relapse has gone again, the time when it went.
    pub quiet_since: Option<Timestamp>,
    /// This is set while the trouble is back after a relapse had gone quiet.
    pub comeback: Option<Comeback>,
    pub over: Option<Over>,
}

/// The return of trouble that comes and goes. It alerts people again only if it stays.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comeback {
    pub rings_at: Timestamp,
    /// How many times in a row the trouble has happened since it returned.
    pub times: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutSoFar {
    /// Which hosts were changed, which failed and which were not touched, as sentences.
    pub tally: Vec<String>,
    pub has_hosts_left: bool,
}

/// One occurrence of something going wrong.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    pub cause: Cause,
    pub run: Option<RunName>,
    pub detail: String,
    pub tail: String,
    pub already_ran: Vec<AlreadyRan>,
    /// The steps that have run because a gate was approved, apart from plans.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ran_behind_a_gate: Vec<crate::StepId>,
    /// How far the run's newest plan got, if that was a rollout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutSoFar>,
    /// The hosts that an acknowledgement unlocks.
    pub locked: Vec<HostName>,
    /// The only concerns that the escalation covers, worst first.
    #[serde(deserialize_with = "crate::state::concern::read_concerns")]
    pub about: Vec<Concern>,
    /// The typed params of the run, as `key=value`. Unless the trouble is about findings, only a run with the same
    /// params can end it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub params: Vec<String>,
    /// Whether the trouble will happen again by itself. If so, an acknowledgement only quiets the escalation, and a
    /// recovery ends it.
    pub lasts: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Ended(Reason),
    /// A plan failed, and its run goes on.
    PlanFailed,
    /// Nobody has answered a high finding within `page_after`.
    Unanswered,
    /// A job has printed nothing for `stall_after`.
    Stalled,
    /// No worker has taken a job from a queue.
    NoWorker {
        queue: QueueName,
    },
    /// A loop has not run when it was due.
    Missed,
    /// The manifest of a triggered loop has gone.
    Vanished,
    /// A loop has lost its schedule.
    Unscheduled,
    ManifestBroken,
    /// A loop's webhook cannot take events.
    HookOff,
    /// A loop's webhook has refused an event from a sender who has its token.
    HookRefused,
    ChannelRefuses {
        platform: Platform,
        channel: ChannelName,
    },
    UploadRefused {
        platform: Platform,
        channel: ChannelName,
    },
    /// A message will never be delivered.
    Undelivered {
        platform: Platform,
    },
    LinkDown {
        platform: Platform,
    },
    /// Slack does not say who is in a user group.
    GroupUnknown,
    /// The calendar of a role cannot be read.
    RotaUnreadable,
    /// A pager or a webhook in a chain does not take its call.
    PagerFails,
    /// Each of the config's `[pagers]` fails and recovers by itself.
    NamedPagerFails {
        pager: String,
    },
    /// The dead-man address does not take the ping.
    PingFails,
    /// An edit of the config cannot be read.
    ConfigBroken,
    /// The manifests folder cannot be listed, or the bot cannot check for a STOP file.
    FilesUnreadable,
    /// A loop has lost its webhook.
    HookRemoved,
    /// A row of the store cannot be read, and has been set aside.
    RowUnreadable,
    /// `doctor` is trying a pager. This is never stored.
    Test,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlreadyRan {
    pub host: HostName,
    pub command: String,
    pub exit: Option<Exit>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reached {
    Channel(ChannelName),
    Person(PersonName),
    /// These people had the role when the hop came due. There are none during a gap in its rota.
    Role(String, Vec<PersonName>),
    /// A pager or a webhook. Its address is not stored, because it may hold a secret.
    Webhook(Page),
}

/// What an outgoing webhook has been told.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    /// The name of the pager, if the hop is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pager: Option<String>,
    pub told: Option<EscalationStatus>,
    /// How many calls in a row have failed.
    pub failures: u32,
    pub not_before: Timestamp,
}

words! {
    EscalationStatus {
        Firing = "firing",
        Acknowledged = "acknowledged",
        Resolved = "resolved",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acknowledgement {
    pub by: Actor,
    pub at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Over {
    pub how: Closure,
    pub at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Closure {
    /// The trouble is over, and people are told so.
    Recovered,
    /// A person has dealt with something that will not recur by itself.
    Handled,
    /// The escalation's run has been given its budget again.
    Extended,
    /// What the escalation was about has ended, has been retired, or has moved to a newer escalation.
    #[serde(rename = "moot")]
    Obsolete,
}

impl Reached {
    /// The people who get a direct message at this hop.
    pub fn people(&self) -> &[PersonName] {
        match self {
            Self::Person(person) => std::slice::from_ref(person),
            Self::Role(_, people) => people,
            Self::Channel(_) | Self::Webhook(_) => &[],
        }
    }
}

impl Trouble {
    /// Builds a trouble that lasts until it recovers, unless it is an undelivered message or an unreadable row.
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        let tail = String::new();
        let about = Vec::new();
        let lasts = !matches!(cause, Cause::Undelivered { .. } | Cause::RowUnreadable);
        Self {
            cause,
            run: None,
            detail,
            tail,
            already_ran: Vec::new(),
            ran_behind_a_gate: Vec::new(),
            rollout: None,
            locked: Vec::new(),
            about,
            params: Vec::new(),
            lasts,
        }
    }

    /// The cause, with the host and the symptom: "nothing left to try: db1 · nginx is down (and 2 more)".
    pub fn in_words(&self) -> String {
        let Some(first) = self.about.first().filter(|first| !first.symptom.is_empty()) else {
            return self.cause.in_words();
        };
        let (alike, others): (Vec<_>, Vec<_>) = self.about.iter().partition(|each| each.symptom == first.symptom);
        let places = Some(crate::text::list(alike.iter().filter_map(|each| each.place()), 3));
        let places = places.filter(|list| !list.is_empty()).map(|list| format!("{list} · ")).unwrap_or_default();
        let more = if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
        format!("{}: {places}{}{more}", self.cause.in_words(), first.symptom)
    }
}

impl Escalation {
    /// Trouble that returns within this time is a relapse. A relapse has recovered once it has stayed away this long.
    pub const PROBATION: Duration = Duration::from_secs(24 * 3600);

    pub fn new(id: EscalationId, loop_name: Option<LoopName>, trouble: Trouble, now: Timestamp) -> Self {
        Self {
            id,
            loop_name,
            trouble,
            raised_at: now,
            last_at: now,
            count: 1,
            is_relapse: false,
            is_minor: false,
            was_run_again: false,
            own_chain: None,
            own_channel: None,
            reached: Vec::new(),
            acknowledged: None,
            quiet_since: None,
            comeback: None,
            over: None,
        }
    }

    /// The first line of its messages, and a pager's summary.
    pub fn summary(&self) -> String {
        format!("{} · {}", self.who(), self.trouble.in_words())
    }

    pub fn status(&self) -> EscalationStatus {
        match (self.over.map(|over| over.how), self.quiet_since, &self.acknowledged) {
            (None, None, None) => EscalationStatus::Firing,
            (None, None, Some(_)) => EscalationStatus::Acknowledged,
            _ => EscalationStatus::Resolved,
        }
    }

    /// Whether buttons such as Run again still make sense. They still do after an acknowledgement has closed the
    /// escalation.
    pub fn takes_action(&self) -> bool {
        self.status() != EscalationStatus::Resolved || self.over.is_some_and(|over| over.how == Closure::Handled)
    }

    /// Returns the reply for someone who presses a button after the escalation has ended.
    pub fn how_it_ended(&self) -> String {
        match self.over.map(|over| over.how) {
            Some(Closure::Extended) => "Its run has been extended.".into(),
            Some(Closure::Obsolete) => "It no longer applies. See `status`.".into(),
            _ => "The trouble is over.".into(),
        }
    }

    /// Names whose trouble it is: `host-health #12`, `host-health` or `loopbot`.
    pub fn who(&self) -> String {
        let name = || self.loop_name.as_ref().map_or("loopbot".into(), LoopName::to_string);
        self.trouble.run.as_ref().map_or_else(name, RunName::to_string)
    }

    /// Returns the webhooks that have not been told the current status, each with the index of its hop.
    pub fn pending_pages(&self) -> impl Iterator<Item = (usize, &Page)> {
        let status = self.status();
        self.reached.iter().enumerate().filter_map(move |(hop, reached)| match reached {
            // A webhook that never heard of the escalation need not hear of its end.
            Reached::Webhook(page) if page.told.map_or(status == EscalationStatus::Firing, |told| told != status) => {
                Some((hop, page))
            }
            _ => None,
        })
    }
}

impl Cause {
    /// Returns a key that is the same for all escalations with this cause.
    pub fn key(&self) -> String {
        match self {
            Self::Ended(reason) => reason.to_string(),
            Self::PlanFailed => "plan_failed".into(),
            Self::Unanswered => "unanswered".into(),
            Self::RotaUnreadable => "rota_unreadable".into(),
            Self::Stalled => "stalled".into(),
            Self::NoWorker { queue } => format!("no_worker:{queue}"),
            Self::Missed => "missed".into(),
            Self::Vanished => "vanished".into(),
            Self::Unscheduled => "unscheduled".into(),
            Self::ManifestBroken => "manifest_broken".into(),
            Self::HookOff => "webhook_off".into(),
            Self::HookRefused => "webhook_refused".into(),
            Self::ChannelRefuses { platform, channel } => format!("channel_refuses:{platform}:{channel}"),
            Self::UploadRefused { platform, channel } => format!("upload_refused:{platform}:{channel}"),
            Self::Undelivered { platform } => format!("undelivered:{platform}"),
            Self::LinkDown { platform } => format!("link_down:{platform}"),
            Self::GroupUnknown => "group_unknown".into(),
            Self::PagerFails | Self::NamedPagerFails { .. } => "pager_fails".into(),
            Self::PingFails => "ping_fails".into(),
            Self::ConfigBroken => "config_broken".into(),
            Self::FilesUnreadable => "files_unreadable".into(),
            Self::HookRemoved => "webhook_removed".into(),
            Self::RowUnreadable => "row_unreadable".into(),
            Self::Test => "test".into(),
        }
    }

    pub fn is_budget(&self) -> bool {
        matches!(self, Self::Ended(reason) if reason.state() == RunState::BudgetExhausted)
    }

    /// Returns the words that follow [`Escalation::who`] in the first line of a message.
    pub fn in_words(&self) -> String {
        match self {
            Self::Ended(reason) => reason.in_words().into(),
            Self::PlanFailed => "a plan failed".into(),
            Self::Unanswered => "nobody has answered".into(),
            Self::RotaUnreadable => "a rota cannot be read".into(),
            Self::Stalled => "stalled".into(),
            Self::NoWorker { queue } => format!("the queue {queue} has no worker"),
            Self::Missed => "missed its schedule".into(),
            Self::Vanished => "its manifest has vanished".into(),
            Self::Unscheduled => "has lost its schedule".into(),
            Self::ManifestBroken => "its manifest has a mistake".into(),
            Self::HookOff => "its webhook cannot take events".into(),
            Self::HookRefused => "its webhook refused an event".into(),
            Self::ChannelRefuses { platform, channel } => format!("cannot post to {channel} in {}", platform.title()),
            Self::UploadRefused { platform, channel } => {
                format!("cannot send a report to {channel} in {}", platform.title())
            }
            Self::Undelivered { platform } => format!("{} would not take a message", platform.title()),
            Self::LinkDown { platform } => format!("the link to {} is down", platform.title()),
            Self::GroupUnknown => "a Slack user group cannot be read".into(),
            Self::PagerFails => "a pager or a webhook fails".into(),
            Self::NamedPagerFails { pager } => format!("the pager {pager} fails"),
            Self::PingFails => "the dead-man ping fails".into(),
            Self::ConfigBroken => "the config cannot be read".into(),
            Self::FilesUnreadable => "a folder cannot be read".into(),
            Self::HookRemoved => "has lost its webhook".into(),
            Self::RowUnreadable => "a record in the store cannot be read".into(),
            Self::Test => "a test page from loopbot doctor".into(),
        }
    }
}
