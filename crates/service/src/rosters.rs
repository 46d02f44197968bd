//! What Slack last said of each user group, and today's directory with the members that are recent enough to count.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use loopbot_model::{Directory, GroupId, Groups, Timestamp, time};
use loopbot_store::{Mark, Tx};
use serde::{Deserialize, Serialize};

use crate::{Result, Service, locked};

/// One for each group that the config or a loop names. They are stored, for terminals and for the next start.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rosters(pub BTreeMap<GroupId, Roster>);

impl Mark for Rosters {
    const NAME: &str = "user-groups";
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Roster {
    pub members: BTreeSet<String>,
    /// When Slack was asked for them. `None` if it has never said, or has since refused.
    pub as_of: Option<Timestamp>,
    /// Why the last try failed, and when the first in a row did.
    pub failing: Option<(String, Timestamp)>,
}

impl Roster {
    /// A list from the future is of unknown age: the clock has gone back.
    pub fn counts(&self, now: Timestamp) -> bool {
        self.as_of.is_some_and(|at| at <= now && time::between(at, now) <= Groups::GREATEST_AGE)
    }

    /// A sentence, unless all is well.
    pub fn trouble(&self, group: &GroupId, now: Timestamp) -> Option<String> {
        let age = time::in_words(Groups::GREATEST_AGE);
        Some(match (&self.failing, self.counts(now)) {
            (None, true) if self.members.is_empty() => {
                format!("The user group {group} is empty, so it gives no rights.")
            }
            (None, true) => return None,
            (Some((why, _)), true) => {
                format!("The user group {group} cannot be read, so its rights will lapse within {age}: {why}")
            }
            (Some((why, _)), false) => format!("The user group {group} cannot be read, so it gives no rights: {why}"),
            (None, false) => {
                format!("The user group {group} has not been read in the last {age}, so it gives no rights.")
            }
        })
    }
}

#[derive(Default)]
pub(crate) struct Roll(Mutex<State>);

#[derive(Default)]
struct State {
    rosters: Rosters,
    /// This process asks Slack itself, so the store knows nothing newer.
    is_first_hand: bool,
    /// The config that was last filled in, and what came of it.
    filled: Option<(Arc<Directory>, Arc<Directory>)>,
}

impl Roll {
    pub fn fill_in(&self, config: Arc<Directory>, now: Timestamp) -> Arc<Directory> {
        let State { rosters, filled, .. } = &mut *locked(&self.0);
        let known: Vec<_> =
            rosters.0.iter().filter(|(_, each)| each.counts(now)).map(|(id, each)| (id, &each.members)).collect();
        match filled {
            _ if rosters.0.is_empty() => config,
            Some((from, whole))
                if Arc::ptr_eq(from, &config) && whole.groups.members.iter().eq(known.iter().copied()) =>
            {
                whole.clone()
            }
            _ => {
                let mut whole = Directory::clone(&config);
                whole.groups.members = known.into_iter().map(|(id, members)| (id.clone(), members.clone())).collect();
                filled.insert((config, Arc::new(whole))).1.clone()
            }
        }
    }

    pub fn set(&self, rosters: Rosters) {
        let mut state = locked(&self.0);
        (state.rosters, state.is_first_hand) = (rosters, true);
    }

    /// For a replica that no longer leads.
    pub fn take_second_hand(&self) {
        locked(&self.0).is_first_hand = false;
    }

    /// Takes what the service last stored, unless this is the service.
    pub async fn recall(&self, tx: &mut Tx) -> Result<()> {
        if locked(&self.0).is_first_hand {
            return Ok(());
        }
        let stored = tx.mark().await?.unwrap_or_default();
        let mut state = locked(&self.0);
        if !state.is_first_hand {
            state.rosters = stored;
        }
        Ok(())
    }
}

impl Service {
    pub(crate) async fn group_troubles(&self, tx: &mut Tx) -> Result<Vec<String>> {
        self.roll.recall(tx).await?;
        let (now, state) = (self.now(), locked(&self.roll.0));
        Ok(state.rosters.0.iter().filter_map(|(group, roster)| roster.trouble(group, now)).collect())
    }
}
