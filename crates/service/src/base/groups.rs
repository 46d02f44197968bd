//! Caches the members of Slack's user groups, and adds them to the config while they are recent enough to count.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use loopbot_model::{Config, GroupId, Groups, Timestamp, time};
use loopbot_store::{StoredValue, Tx};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::base::locked;

/// Each user group that the config or a loop names. This is stored, so that terminals and the next start can use it.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct KnownGroups(pub BTreeMap<GroupId, GroupMembers>);

impl StoredValue for KnownGroups {
    const NAME: &str = "user-groups";
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupMembers {
    pub members: BTreeSet<String>,
    /// When Slack was asked for the members. This is `None` if Slack has never answered, or has since refused.
    pub as_of: Option<Timestamp>,
    /// Why the last attempt failed, and when this series of failures began.
    pub failing: Option<(String, Timestamp)>,
}

impl GroupMembers {
    /// Whether the list is recent enough to give rights. A list dated in the future is not, because the clock has gone
    /// back and its age is unknown.
    pub fn counts(&self, now: Timestamp) -> bool {
        self.as_of.is_some_and(|at| at <= now && time::between(at, now) <= Groups::GREATEST_AGE)
    }

    /// Describes what is wrong with the group, if anything is.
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
pub(crate) struct GroupCache(Mutex<State>);

#[derive(Default)]
struct State {
    groups: KnownGroups,
    /// This process asks Slack itself, so the store knows nothing newer.
    asks_slack: bool,
    /// The config that was last passed to `fill_in`, and the result.
    filled: Option<(Arc<Config>, Arc<Config>)>,
}

impl GroupCache {
    pub fn fill_in(&self, config: Arc<Config>, now: Timestamp) -> Arc<Config> {
        let State { groups, filled, .. } = &mut *locked(&self.0);
        let known: Vec<_> =
            groups.0.iter().filter(|(_, each)| each.counts(now)).map(|(id, each)| (id, &each.members)).collect();
        match filled {
            _ if groups.0.is_empty() => config,
            Some((from, whole))
                if Arc::ptr_eq(from, &config) && whole.groups.members.iter().eq(known.iter().copied()) =>
            {
                whole.clone()
            }
            _ => {
                let mut whole = Config::clone(&config);
                whole.groups.members = known.into_iter().map(|(id, members)| (id.clone(), members.clone())).collect();
                filled.insert((config, Arc::new(whole))).1.clone()
            }
        }
    }

    pub fn set(&self, groups: KnownGroups) {
        let mut state = locked(&self.0);
        (state.groups, state.asks_slack) = (groups, true);
    }

    /// Goes back to reading the groups from the store. A replica calls this when it stops being the leader.
    pub fn follow_the_store(&self) {
        locked(&self.0).asks_slack = false;
    }

    /// Loads the groups that the service last stored, unless this process asks Slack itself.
    pub async fn load(&self, tx: &mut Tx) -> Result<()> {
        if locked(&self.0).asks_slack {
            return Ok(());
        }
        let stored = tx.stored().await?.unwrap_or_default();
        let mut state = locked(&self.0);
        if !state.asks_slack {
            state.groups = stored;
        }
        Ok(())
    }

    /// Returns a sentence for each group that gives no rights, or will soon stop giving them.
    pub async fn troubles(&self, tx: &mut Tx, now: Timestamp) -> Result<Vec<String>> {
        self.load(tx).await?;
        let state = locked(&self.0);
        Ok(state.groups.0.iter().filter_map(|(group, known)| known.trouble(group, now)).collect())
    }
}
