//! Who hears of trouble, and how soon.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::{ChannelName, PersonName};

/// An `escalate_to`. Its hops are in the order of their delays.
pub type Chain = Vec<Hop>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hop {
    pub to: Target,
    /// The delay, counted from when the trouble was raised.
    pub after: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Channel(ChannelName),
    /// A direct message, in each chat where the person has an account.
    Person(PersonName),
    /// A direct message to everyone who has this role when the hop comes due.
    Role(String),
    /// One of the config's `[pagers]`.
    Pager(String),
    /// An outgoing webhook, such as a pager's.
    Webhook(Url),
}

impl Target {
    /// Whether the hop is a call to another service, and not a message in a chat.
    pub fn is_a_call(&self) -> bool {
        matches!(self, Self::Pager(_) | Self::Webhook(_))
    }
}

impl Hop {
    pub fn at_once(channel: ChannelName) -> Self {
        Self { to: Target::Channel(channel), after: Duration::ZERO }
    }
}

/// Parses an `http` or `https` address.
pub fn web_address(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}
