//! One of several processes that share a database, as it describes itself to the others.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{LoopName, Timestamp};

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replica {
    /// Its machine and process.
    pub name: String,
    /// If not, it is a terminal that runs steps while nothing serves.
    pub serves: bool,
    /// The newest to have a loop's manifest says which version runs.
    pub started_at: Timestamp,
    /// For each of its chat links, since when it has been up.
    pub links: Vec<Option<Timestamp>>,
    /// Each a sentence.
    pub troubles: Vec<String>,
    /// Why it goes by an older version of its config.
    pub config_mistake: Option<String>,
    pub stop_files: BTreeSet<LoopName>,
}

impl Replica {
    pub fn is_newer_than(&self, other: &Self) -> bool {
        (self.started_at, &self.name) > (other.started_at, &other.name)
    }
}
