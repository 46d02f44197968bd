//! Names and ids, each a type of its own so that one cannot stand in for another.

use std::borrow::Borrow;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Sha256;

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident),+ $(,)?) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(name: &str) -> Self {
                Self(name.to_owned())
            }
        }

        impl From<String> for $name {
            fn from(name: String) -> Self {
                Self(name)
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )+};
}

names! {
    /// A loop's `name`.
    LoopName,
    /// A step's `id`, unique in its loop.
    StepId,
    /// A key of `[hosts]`.
    HostName,
    /// A key of `[people]`.
    PersonName,
    /// A key of `[agents]`.
    AgentName,
    /// A key of `[channels]`.
    ChannelName,
    /// A task queue in Temporal, from which workers take jobs.
    QueueName,
    /// Slack's id of a user group.
    GroupId,
    /// The short id on a card. It names one version of one gate, and is never used again.
    GateId,
    /// The short id on an escalation.
    EscalationId,
    /// The short id of a finding, within its loop.
    FindingTag,
}

/// Returns five characters that are easy to type on a phone: a letter first, no vowels, and none that look alike.
pub fn short_id(seed: &Sha256) -> String {
    const LETTERS: &[u8] = b"bcdfghjkmnpqrstvwxz";
    const ANY: &[u8] = b"bcdfghjkmnpqrstvwxz23456789";
    let pick = |from: &[u8], byte: u8| char::from(from[usize::from(byte) % from.len()]);
    let [first, b, c, d, e, ..] = *seed.bytes();
    [pick(LETTERS, first), pick(ANY, b), pick(ANY, c), pick(ANY, d), pick(ANY, e)].iter().collect()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunId(pub Uuid);

impl RunId {
    /// A version 4 UUID from bytes that are already random.
    pub fn from_seed(seed: &Sha256) -> Self {
        Self(uuid::Builder::from_random_bytes(std::array::from_fn(|at| seed.bytes()[at])).into_uuid())
    }

    /// The prefix that messages show.
    pub fn short(&self) -> String {
        self.to_string().chars().take(8).collect()
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::str::FromStr for RunId {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

/// One process that a run starts. Serials are never reused, so a late result cannot be taken for a newer job's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId {
    pub run: RunId,
    pub serial: u32,
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.run, self.serial)
    }
}
