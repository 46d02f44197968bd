//! One approval for many hosts.
//!
//! A rollout is one gate with a card, and one more gate for each host. People decide the first. Each of the others holds
//! its host's plan, lock and results, just as the gate of a single plan does.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Applied, Destination, Gate, GateId, GateState, HostName, JobId, Risk, Run, Sha256, text};

/// What a rollout's card asks people to approve, besides each host's own plan.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    pub title: String,
    /// The highest risk of any host's plan.
    pub risk: Risk,
    /// The hosts in order, each with the digest of its own gate.
    pub hosts: Vec<(HostName, Sha256)>,
    /// How many hosts each wave has.
    pub waves: Vec<usize>,
    pub max_failures: u32,
    /// The hosts that have no plan, each with the reason.
    pub left_out: BTreeMap<HostName, String>,
}

/// Where a host's gate stands in its rollout.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InRollout {
    /// The gate that has the card.
    pub card: GateId,
    /// The number of the host's wave, from 0. It is set when that wave begins.
    pub wave: Option<usize>,
}

/// The search for where one host's plan would run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lookup {
    pub host: HostName,
    pub job: Option<JobId>,
    pub found: Option<Result<Destination, String>>,
}

/// A rollout's hosts, by what has become of them.
#[derive(Debug, Default)]
pub struct RolloutTally<'r> {
    pub passed: Vec<&'r Gate>,
    pub failed: Vec<&'r Gate>,
    pub unknown: Vec<&'r Gate>,
    /// These were stopped after some of their commands had run.
    pub cut_short: Vec<&'r Gate>,
    /// These were stale, or their trouble had gone, so nothing was changed there.
    pub skipped: Vec<&'r Gate>,
    pub under_way: Vec<&'r Gate>,
    pub untouched: Vec<&'r Gate>,
}

impl Run {
    /// The gates that people are asked about, oldest first. That leaves out the gates of a rollout's hosts.
    pub fn cards(&self) -> impl DoubleEndedIterator<Item = &Gate> + Clone {
        self.gates.iter().filter(|gate| gate.in_rollout.is_none())
    }

    /// The gates that hold a card's plans: one for each host of a rollout, and otherwise the card's own gate.
    pub fn parts_of<'r>(&'r self, card: &'r Gate) -> impl Iterator<Item = &'r Gate> + Clone {
        self.gates.iter().filter(|gate| gate.card_id() == &card.id && gate.subject.rollout.is_none())
    }

    pub fn tally<'r>(&'r self, card: &'r Gate) -> RolloutTally<'r> {
        let mut tally = RolloutTally::default();
        for gate in self.parts_of(card) {
            let list = match (gate.result(), &gate.state) {
                (Some(Applied::Verified | Applied::Unverified), _) => &mut tally.passed,
                (Some(Applied::Failed(_)), _) => &mut tally.failed,
                (Some(Applied::Unknown(_)), _) => &mut tally.unknown,
                (Some(Applied::Stopped(_)), _) if gate.commands_run().next().is_some() => &mut tally.cut_short,
                (Some(Applied::Stale(_)), _) | (None, GateState::Skipped { .. }) => &mut tally.skipped,
                (None, _) if gate.application.is_some() => &mut tally.under_way,
                (Some(Applied::Stopped(_)) | None, _) => &mut tally.untouched,
            };
            list.push(gate);
        }
        tally
    }

    /// The hosts that this run's newest rollout has not touched, if it has begun.
    pub fn untouched_hosts(&self) -> Vec<&HostName> {
        let Some(card) = self.newest_rollout() else { return Vec::new() };
        self.tally(card).untouched.into_iter().filter_map(Gate::host).collect()
    }

    /// The newest card with plans, if it is a rollout and has begun.
    pub fn newest_rollout(&self) -> Option<&Gate> {
        self.cards().rfind(|gate| gate.application.is_some()).filter(|gate| gate.subject.rollout.is_some())
    }
}

impl RolloutTally<'_> {
    /// One sentence for each kind of outcome that any host has had. Each names at most `most` hosts.
    pub fn in_words(&self, most: usize) -> Vec<String> {
        let kinds = [
            ("Changed", &self.passed),
            ("Failed", &self.failed),
            ("Outcome unknown", &self.unknown),
            ("Cut short", &self.cut_short),
            ("Skipped", &self.skipped),
            ("Running", &self.under_way),
            ("Not touched", &self.untouched),
        ];
        let line = |(label, gates): (&str, &Vec<&Gate>)| {
            let hosts = text::list(gates.iter().filter_map(|gate| gate.host()), most);
            match gates.len() {
                0 => None,
                1 => Some(format!("{label}: {hosts}.")),
                count => Some(format!("{label}, {count} hosts: {hosts}.")),
            }
        };
        kinds.into_iter().filter_map(line).collect()
    }
}
