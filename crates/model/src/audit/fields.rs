//! How each part of an entry is spelt in the log. These names are public, and must outlast changes to the types.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    Account, Actor, Decision, Destination, Exit, FindingId, HostName, JobId, Missed, Params, Pause, Pauser, PersonName,
    RunId, Severity, Sha256, Snooze, Snoozed, Timestamp, ToolCall, Trigger, Verdict, Via,
};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Actor")]
pub(super) struct OfActor {
    #[serde(rename = "by")]
    name: PersonName,
    via: Via,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Account")]
pub(super) struct OfAccount {
    via: Via,
    #[serde(rename = "account")]
    id: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Trigger", tag = "trigger", rename_all = "snake_case")]
pub(super) enum OfTrigger {
    #[serde(rename = "manual", with = "OfActor")]
    Person(Actor),
    Schedule {
        due: Timestamp,
    },
    Webhook,
}

// The types below skip the fields that every line has anyway: the run and the time.

#[derive(Serialize, Deserialize)]
#[serde(remote = "Decision")]
pub(super) struct OfDecision {
    verdict: Verdict,
    #[serde(flatten, with = "OfActor")]
    by: Actor,
    note: Option<String>,
    answers: Params,
    #[serde(skip_serializing)]
    at: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "JobId")]
pub(super) struct OfJob {
    #[serde(skip_serializing)]
    run: RunId,
    #[serde(rename = "job")]
    serial: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Destination", tag = "reach", rename_all = "snake_case")]
pub(super) enum OfDestination {
    Local,
    Ssh { target: String, resolved: String },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Exit", tag = "exit", content = "detail", rename_all = "snake_case")]
pub(super) enum OfExit {
    Code(i32),
    Signal(i32),
    TimedOut,
    Cancelled,
    NotStarted(String),
    Unreachable(String),
    NoWorker(crate::QueueName),
    Moved(String),
    NoAnswer(String),
    Denied(String),
    Unknown(String),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Pause")]
pub(super) struct OfPause {
    #[serde(flatten, with = "OfPauser")]
    by: Pauser,
    why: Option<String>,
    #[serde(rename = "at", skip_serializing)]
    since: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    until: Option<Timestamp>,
    #[serde(skip)]
    is_for_all: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Pauser", tag = "cause", rename_all = "snake_case")]
enum OfPauser {
    #[serde(with = "OfActor")]
    Person(Actor),
    Rule,
    StopFile,
    #[serde(with = "OfActor")]
    Retirement(Actor),
    LostState,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Snooze")]
pub(super) struct OfSnooze {
    #[serde(flatten, with = "of_snoozed")]
    of: Snoozed,
    until: Timestamp,
    #[serde(flatten, with = "OfActor")]
    by: Actor,
    why: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Missed")]
pub(super) struct OfMissed {
    since: Timestamp,
    count: u32,
    #[serde(rename = "at", skip_serializing)]
    noted_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ToolCall")]
pub(super) struct OfToolCall {
    call: String,
    #[serde(rename = "call_sha256")]
    sha256: Sha256,
    problem: Option<String>,
    host: Option<HostName>,
    #[serde(rename = "unreachable")]
    was_unreachable: bool,
}

pub(super) mod of_anyone {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Fields {
        by: Option<PersonName>,
        via: Option<Via>,
    }

    pub fn serialize<S: Serializer>(actor: &Option<Actor>, to: S) -> Result<S::Ok, S::Error> {
        let (by, via) = actor.clone().map(|Actor { name, via }| (name, via)).unzip();
        Fields { by, via }.serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Actor>, D::Error> {
        Fields::deserialize(from).map(|Fields { by, via }| Some(Actor { name: by?, via: via? }))
    }
}

mod of_snoozed {
    use super::*;

    #[derive(Serialize, Deserialize)]
    #[serde(tag = "of", rename_all = "snake_case")]
    enum Fields {
        Loop,
        Host { host: HostName },
        Finding { source: String, host: Option<HostName>, key: String, severity: Severity },
    }

    pub fn serialize<S: Serializer>(snoozed: &Snoozed, to: S) -> Result<S::Ok, S::Error> {
        let fields = match snoozed.clone() {
            Snoozed::Loop => Fields::Loop,
            Snoozed::Host(host) => Fields::Host { host },
            Snoozed::Finding(FindingId { source, host, key }, severity) => {
                Fields::Finding { source, host, key, severity }
            }
        };
        fields.serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Snoozed, D::Error> {
        Ok(match Fields::deserialize(from)? {
            Fields::Loop => Snoozed::Loop,
            Fields::Host { host } => Snoozed::Host(host),
            Fields::Finding { source, host, key, severity } => {
                Snoozed::Finding(FindingId { source, host, key }, severity)
            }
        })
    }
}
