//! Approvers who come from a Slack user group. A group's members get rights only if they are also in `[people]`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::{Account, Config, GateStep, GroupId, Loop, Person, Via};

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Groups {
    /// The user group of each role under `[roles]`.
    pub of_role: BTreeMap<String, GroupId>,
    /// The Slack ids in each group whose members are known today. Any other group gives no rights.
    pub members: BTreeMap<GroupId, BTreeSet<String>>,
}

impl Groups {
    /// A list of members from Slack is ignored once it is older than this.
    pub const GREATEST_AGE: Duration = Duration::from_secs(5 * 60);

    pub fn has(&self, group: &GroupId, account: &Account) -> bool {
        account.via == Via::Slack && self.members.get(group).is_some_and(|members| members.contains(&account.id))
    }
}

impl GroupId {
    /// Parses a group id. An id must contain a digit, so that a role such as `SECURITY` is never mistaken for one.
    pub fn read(name: &str) -> Option<Self> {
        let is_id = name.len() >= 5
            && name.starts_with('S')
            && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
            && name.bytes().any(|byte| byte.is_ascii_digit());
        is_id.then(|| name.into())
    }
}

impl Config {
    /// Returns the group that a name in `approvers` stands for. The name is read as a group id only if no person or
    /// role has it.
    pub fn group_named(&self, name: &str) -> Option<GroupId> {
        let is_taken = || self.people.iter().any(|(own, person)| own.as_str() == name || person.has_role(name));
        self.groups.of_role.get(name).cloned().or_else(|| GroupId::read(name).filter(|_| !is_taken()))
    }

    pub fn groups_in(&self, names: &[String]) -> BTreeSet<GroupId> {
        names.iter().filter_map(|name| self.group_named(name)).collect()
    }

    pub(crate) fn is_in_any(&self, groups: &BTreeSet<GroupId>, person: &Person) -> bool {
        groups.iter().any(|group| person.accounts.iter().any(|account| self.groups.has(group, account)))
    }

    /// The people, roles and groups that may decide for a loop as a whole, or at any of its gates.
    pub fn loop_approver_names(&self, manifest: &Loop) -> Vec<String> {
        let plain = GateStep::default();
        let gates = manifest.all_steps().into_iter().filter_map(|step| step.as_gate()).chain([&plain]);
        gates.flat_map(|gate| self.approvers(manifest, gate).to_vec()).collect()
    }
}

impl Person {
    pub(super) fn has_role(&self, name: &str) -> bool {
        self.roles.iter().any(|role| role == name)
    }
}
