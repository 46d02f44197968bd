//! Earned autonomy: the evidence that a loop has gathered, and the level that an admin has granted it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Autonomy, FindingId, Gate, GateId, HostName, PersonName, Sha256, Timestamp};

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trust {
    pub grant: Option<Grant>,
    /// The latest few proofs since the last failure or change of level, oldest first.
    pub proofs: Vec<Proof>,
    /// Plans that have passed, and wait for the next inspection.
    pub unproven: Vec<Proof>,
    /// The findings, or else the gates, whose last plan was rejected. Their plans do not run unasked until a person
    /// approves one.
    pub vetoed: BTreeSet<String>,
    /// Where the last plan for each host went.
    pub addresses: BTreeMap<HostName, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub level: Autonomy,
    pub by: PersonName,
    pub at: Timestamp,
    /// The digest of the loop's files and hosts. The grant covers no other version.
    pub version: Sha256,
}

/// An approved plan whose finding was gone at the next inspection.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proof {
    pub gate: GateId,
    pub title: String,
    pub host: HostName,
    pub finding: FindingId,
    /// The list is empty if the plan was applied unasked.
    pub approved_by: Vec<PersonName>,
    pub at: Timestamp,
    pub version: Sha256,
}

/// How far a gate has got on its way to being approved with nobody pressing anything.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Veto {
    /// The gate's card has not reached every chat yet.
    Announced,
    /// Every chat has had the gate's card since this time.
    Delivered(Timestamp),
    /// The gate needs a person's approval after all, for this reason.
    Off(String),
}

/// An entry of `allow`. It matches a whole command. `*` stands for part of one word, and `\*` for a star.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Allowed(pub String);

impl Gate {
    pub fn awaits_a_veto(&self) -> bool {
        self.is_open() && matches!(self.veto, Some(Veto::Announced | Veto::Delivered(_)))
    }
}

impl Trust {
    pub const MOST_PROOFS: usize = 100;
}

impl Allowed {
    /// Returns the pieces of text around the wildcards.
    pub fn literals(&self) -> Vec<String> {
        let pieces = self.0.replace(r"\*", "\0");
        pieces.split('*').map(|piece| piece.replace('\0', "*")).collect()
    }
}
