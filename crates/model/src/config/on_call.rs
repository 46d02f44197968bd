//! Who is on call, how a pager is called, and which agent answers questions.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::expr::Template;
use crate::{AgentName, Cap, Config, EscalationStatus, Loop, PersonName, Timestamp};

/// How long a high finding may go unanswered before it climbs the chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PageAfter {
    Never,
    Wait(Duration),
}

/// Where a role's rota is published, in iCalendar format.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Calendar {
    /// The address often holds a secret, so it is never shown or stored.
    Feed(Url),
    File(PathBuf),
}

/// One event of a rota. The start counts, and the end does not.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shift {
    pub start: Timestamp,
    pub end: Timestamp,
    pub people: BTreeSet<PersonName>,
}

/// A role's shifts, by their start.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rota(pub Vec<Shift>);

impl Rota {
    fn at(&self, now: Timestamp) -> impl Iterator<Item = &Shift> {
        self.0.iter().filter(move |shift| shift.start <= now && now < shift.end && !shift.people.is_empty())
    }

    pub fn on_call(&self, now: Timestamp) -> BTreeSet<PersonName> {
        self.at(now).flat_map(|shift| &shift.people).cloned().collect()
    }

    /// When the first of the current shifts ends.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        self.at(now).map(|shift| shift.end).min()
    }

    /// The first time from `from` on at which nobody is on call, and when someone next is.
    pub fn next_gap(&self, from: Timestamp) -> (Timestamp, Option<Timestamp>) {
        let mut covered_until = from;
        for shift in self.0.iter().filter(|shift| !shift.people.is_empty()) {
            if shift.start > covered_until {
                return (covered_until, Some(shift.start));
            }
            covered_until = covered_until.max(shift.end);
        }
        (covered_until, None)
    }
}

/// A table of `[pagers]`.
#[derive(Debug, Clone, PartialEq)]
pub struct Pager {
    pub url: Url,
    /// The variable that holds the pager's key.
    pub key_env: Option<String>,
    pub kind: PagerKind,
}

#[derive(Debug, Clone, PartialEq)]
pub enum PagerKind {
    PagerDuty,
    Ntfy {
        topic: String,
    },
    Webhook {
        headers: BTreeMap<String, Template>,
        /// Each string in it is a template. With none, the body has every field of the escalation.
        body: Option<serde_json::Value>,
        /// The statuses that it is told of.
        statuses: BTreeSet<EscalationStatus>,
    },
}

/// `[ask]`.
#[derive(Debug, Clone, PartialEq)]
pub struct AskSettings {
    pub agent: AgentName,
    /// The hosts and groups that the agent may look at.
    pub hosts: Vec<String>,
    pub paths: Vec<String>,
    /// Who decides on a fix that it proposes, if not the config's default approvers.
    pub approvers: Option<Vec<String>>,
    /// The most that one question may use.
    pub each: Cap,
    pub daily: Cap,
}

impl Config {
    /// Returns `None` if the loop's findings never page.
    pub fn page_after(&self, manifest: Option<&Loop>) -> Option<Duration> {
        match manifest.and_then(|manifest| manifest.page_after).or(self.defaults.page_after) {
            Some(PageAfter::Never) => None,
            Some(PageAfter::Wait(wait)) => Some(wait),
            None => Some(Duration::from_secs(15 * 60)),
        }
    }

    pub fn is_read_only(&self, person: &PersonName) -> bool {
        self.people.get(person).is_some_and(|person| person.is_read_only)
    }

    /// Whether a list of people and roles names a user group or a rota, whose members change with no edit of the config.
    pub fn changes_by_itself(&self, names: &[String]) -> bool {
        !self.groups_in(names).is_empty() || names.iter().any(|name| self.calendars.contains_key(name))
    }

    /// Every name that a list of approvers may hold, apart from a user group's id.
    pub fn people_and_roles(&self) -> BTreeSet<&str> {
        let people = self.people.iter();
        let own = people.flat_map(|(name, person)| person.roles.iter().map(String::as_str).chain([name.as_str()]));
        own.chain(self.groups.of_role.keys().chain(self.calendars.keys()).map(String::as_str)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shift_that_names_nobody_is_a_gap() {
        let hour = |hour: i64| Timestamp::UNIX_EPOCH + chrono::TimeDelta::hours(hour);
        let shift = |start, end, people: &[&str]| Shift {
            start: hour(start),
            end: hour(end),
            people: people.iter().map(|name| (*name).into()).collect(),
        };
        let rota = Rota(vec![shift(0, 8, &["ana"]), shift(4, 6, &["cy"]), shift(8, 9, &[]), shift(9, 12, &["bo"])]);
        assert_eq!([5, 8, 9].map(|at| rota.on_call(hour(at)).len()), [2, 0, 1]);
        assert_eq!([1, 8].map(|at| rota.next_gap(hour(at))), [(hour(8), Some(hour(9))); 2]);
        assert_eq!(rota.next_gap(hour(9)), (hour(12), None));
    }
}
