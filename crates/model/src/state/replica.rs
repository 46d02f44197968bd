//! One of several processes that share a database, as it describes itself to the others.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{LoopName, Timestamp};

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replica {
    /// The name identifies the replica's machine and process.
    pub name: String,
    /// If this is false, the replica is a terminal that runs steps while no process serves.
    pub serves: bool,
    /// Of the replicas that have a loop's manifest, the one that started last decides which version runs.
    pub started_at: Timestamp,
    /// For each of the replica's chat links, the time since which it has been up.
    pub links: Vec<Option<Timestamp>>,
    /// Each trouble is a sentence.
    pub troubles: Vec<String>,
    /// The mistake that makes the replica use an older version of its config.
    pub config_mistake: Option<String>,
    pub stop_files: BTreeSet<LoopName>,
}

impl Replica {
    pub fn is_newer_than(&self, other: &Self) -> bool {
        (self.started_at, &self.name) > (other.started_at, &other.name)
    }
}
