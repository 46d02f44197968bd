//! A freeze holds back approved commands for a time, while inspections, cards and escalations go on.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Actor, Config, HostName, LoopName, RunId, Timestamp};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Freeze {
    /// [`Self::ALL`], or a name. It covers the loop, the group and the host of that name.
    pub what: String,
    pub until: Timestamp,
    pub by: Actor,
    pub why: Option<String>,
}

/// The freezes of the whole bot. Some may have ended.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Freezes {
    pub all: Vec<Freeze>,
    /// The runs that a freeze or a window has held back, which must be woken if that changes.
    pub held: BTreeSet<RunId>,
}

impl Freeze {
    pub const ALL: &str = "all";
}

impl Freezes {
    pub fn in_force(&self, now: Timestamp) -> impl Iterator<Item = &Freeze> {
        self.all.iter().filter(move |freeze| freeze.until > now)
    }

    /// The freeze that lasts longest, among those that cover this loop or any of these hosts.
    pub fn covering(&self, name: &LoopName, hosts: &[&HostName], config: &Config, now: Timestamp) -> Option<&Freeze> {
        let covers = |Freeze { what, .. }: &&Freeze| {
            what == Freeze::ALL
                || what == name.as_str()
                || hosts.iter().any(|host| config.host_among(host, std::slice::from_ref(what)).is_some())
        };
        self.in_force(now).filter(covers).max_by_key(|freeze| freeze.until)
    }
}

/// Formats as "ana's freeze of web (sale)".
impl fmt::Display for Freeze {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.what == Self::ALL { "everything" } else { &self.what };
        write!(f, "{}'s freeze of {what}", self.by.name)?;
        self.why.iter().try_for_each(|why| write!(f, " ({why})"))
    }
}
