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
    /// `None` for the bot's own trouble.
    pub loop_name: Option<LoopName>,
    /// As of the last time that it happened.
    pub trouble: Trouble,
    pub raised_at: Timestamp,
    pub last_at: Timestamp,
    pub count: u32,
    /// It came back soon after a recovery, so its next recovery must last before it is announced.
    pub is_relapse: bool,
    /// Someone has pressed Run again since it last happened.
    pub was_run_again: bool,

    /// The manifest's `escalate_to` and `channel`. What it leaves out follows today's config.
    pub own_chain: Option<Chain>,
    pub own_channel: Option<ChannelName>,
    /// One for each hop of its chain that has come.
    pub reached: Vec<Reached>,

    pub acknowledged: Option<Acknowledgement>,
    /// Since when a relapse has been well again.
    pub quiet_since: Option<Timestamp>,
    /// Set while a relapse that had gone quiet is back.
    pub comeback: Option<Comeback>,
    pub over: Option<Over>,
}

/// Trouble that comes and goes does not ring each time. If it stays, it does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comeback {
    pub rings_at: Timestamp,
    /// In a row.
    pub times: u32,
}

/// What has gone wrong, once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    pub cause: Cause,
    pub run: Option<RunName>,
    pub detail: String,
    pub tail: String,
    pub already_ran: Vec<AlreadyRan>,
    /// Acknowledging unlocks these.
    pub locked: Vec<HostName>,
    /// Worst first. The escalation stands for these, and for no others.
    #[serde(deserialize_with = "crate::state::concern::read_concerns")]
    pub about: Vec<Concern>,
    /// The typed params of its run, as `key=value`. Unless it is about findings, only a run with these can end it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub params: Vec<String>,
    /// It will happen again with nobody asking, so an acknowledgement quiets it and only a recovery ends it.
    pub lasts: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Ended(Reason),
    /// A plan failed, and its run goes on.
    PlanFailed,
    /// A job has printed nothing for `stall_after`.
    Stalled,
    /// Nobody has taken a job from a queue.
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
    /// A webhook in a chain does not take its call.
    PagerFails,
    /// The dead-man address does not take the ping.
    PingFails,
    /// An edit of the config cannot be read.
    ConfigBroken,
    /// The manifests folder cannot be listed, or a STOP file cannot be looked for.
    FilesUnreadable,
    /// A loop has lost its webhook.
    HookRemoved,
    /// A row of the store cannot be read, and has been set aside.
    RowUnreadable,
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
    /// Without its address, which may hold a secret.
    Webhook(Page),
}

/// What an outgoing webhook has been told.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    pub told: Option<EscalationStatus>,
    /// In a row.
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
    /// This one is announced.
    Recovered,
    /// A person has dealt with something that will not recur by itself.
    Handled,
    /// Its run has been given its budget again.
    Extended,
    /// What it was about has ended, been retired, or is now in a newer escalation.
    Moot,
}

impl Trouble {
    /// One that lasts until it recovers.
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
    /// Trouble that returns within this is a relapse, and a relapse must stay away this long.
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

    /// Whether Run again and the like still make sense. They do for whoever has just acknowledged it.
    pub fn takes_action(&self) -> bool {
        self.status() != EscalationStatus::Resolved || self.over.is_some_and(|over| over.how == Closure::Handled)
    }

    /// For whoever presses too late.
    pub fn how_it_ended(&self) -> String {
        match self.over.map(|over| over.how) {
            Some(Closure::Extended) => "Its run has been extended.".into(),
            Some(Closure::Moot) => "It no longer applies. See `status`.".into(),
            _ => "The trouble is over.".into(),
        }
    }

    /// `host-health #12`, `host-health` or `loopbot`.
    pub fn who(&self) -> String {
        let name = || self.loop_name.as_ref().map_or("loopbot".into(), LoopName::to_string);
        self.trouble.run.as_ref().map_or_else(name, RunName::to_string)
    }

    /// The webhooks that have not heard how it stands now, each with the place of its hop.
    pub fn pending_pages(&self) -> impl Iterator<Item = (usize, &Page)> {
        let status = self.status();
        self.reached.iter().enumerate().filter_map(move |(hop, reached)| match reached {
            // One that never heard of it need not hear of its end.
            Reached::Webhook(page) if page.told.map_or(status == EscalationStatus::Firing, |told| told != status) => {
                Some((hop, page))
            }
            _ => None,
        })
    }
}

impl Cause {
    /// The same for all escalations of one lasting trouble.
    pub fn key(&self) -> String {
        match self {
            Self::Ended(reason) => reason.to_string(),
            Self::PlanFailed => "plan_failed".into(),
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
            Self::PagerFails => "pager_fails".into(),
            Self::PingFails => "ping_fails".into(),
            Self::ConfigBroken => "config_broken".into(),
            Self::FilesUnreadable => "files_unreadable".into(),
            Self::HookRemoved => "webhook_removed".into(),
            Self::RowUnreadable => "row_unreadable".into(),
        }
    }

    pub fn is_budget(&self) -> bool {
        matches!(self, Self::Ended(reason) if reason.state() == RunState::BudgetExhausted)
    }

    /// For a first line, after whose trouble it is.
    pub fn in_words(&self) -> String {
        match self {
            Self::Ended(reason) => reason.in_words().into(),
            Self::PlanFailed => "a plan failed".into(),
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
            Self::PagerFails => "an escalation's webhook fails".into(),
            Self::PingFails => "the dead-man ping fails".into(),
            Self::ConfigBroken => "the config cannot be read".into(),
            Self::FilesUnreadable => "a folder cannot be read".into(),
            Self::HookRemoved => "has lost its webhook".into(),
            Self::RowUnreadable => "a record in the store cannot be read".into(),
        }
    }
}
