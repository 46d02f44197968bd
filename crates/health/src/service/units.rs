//! systemd's units, as `systemctl show` describes them.

use std::collections::{BTreeMap, BTreeSet};

use chrono::NaiveDateTime;

use crate::facts::Probe;
use crate::host::{Host, Result, Unknown};
use crate::settings::Settings;

/// One unit's properties. The collector leaves out those that are empty, zero or `no`.
pub struct Unit<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Unit<'a> {
    pub fn get(&self, property: &str) -> &'a str {
        self.0.get(property).copied().unwrap_or_default()
    }

    pub fn list(&self, property: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        // A name with a backslash is printed in quotes, with the backslash doubled.
        self.get(property).split_whitespace().map(|name| name.trim_matches('"'))
    }

    pub fn number(&self, property: &str) -> u64 {
        self.get(property).parse().unwrap_or(0)
    }

    /// Reads a timestamp property as seconds since 1970. The collector asks for times in UTC.
    pub fn time(&self, property: &str) -> Option<i64> {
        Some(NaiveDateTime::parse_from_str(self.get(property), "%a %Y-%m-%d %H:%M:%S UTC").ok()?.and_utc().timestamp())
    }

    /// Returns the full name, such as `nginx.service`.
    pub fn id(&self) -> &'a str {
        self.get("Id")
    }

    /// Returns the name without `.service`, such as `nginx` or `backup.timer`.
    pub fn name(&self) -> &'a str {
        self.id().strip_suffix(".service").unwrap_or(self.id())
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.id() == name
            || self.name() == name
            || self.list("Names").any(|own| own == name || own.strip_suffix(".service") == Some(name))
    }

    pub fn is_active(&self) -> bool {
        matches!(self.get("ActiveState"), "active" | "reloading" | "refreshing")
    }
}

pub struct Units<'a> {
    /// Every service that is not at rest, every failed unit, and those that the settings name.
    pub all: Vec<Unit<'a>>,
    active: BTreeSet<&'a str>,
}

impl<'a> Units<'a> {
    pub fn probe(settings: &Settings) -> Probe {
        let named: BTreeSet<_> = settings.service_names().chain(settings.urls.keys().map(String::as_str)).collect();
        Probe::new("units", &named.into_iter().collect::<Vec<_>>())
    }

    /// Reads the host's units. A host without systemd has none.
    pub fn of(host: &Host<'a>) -> Result<Self> {
        let answer = host.answer(Self::probe(host.settings))?;
        let read = |block: &'a str| Unit(block.lines().filter_map(|line| line.split_once('=')).collect());
        let mut ids = BTreeSet::new();
        let all: Vec<_> =
            answer.text.split("\n\n").map(read).filter(|unit| !unit.id().is_empty() && ids.insert(unit.id())).collect();
        if !answer.passed() || (all.is_empty() && host.about()?.has_systemd) {
            return Err(Unknown::Failed(format!("systemctl did not list them: {}", answer.trouble())));
        }
        Ok(Self { all, active: answer.field("Active").unwrap_or_default().split_whitespace().collect() })
    }

    pub fn called(&self, name: &str) -> Option<&Unit<'a>> {
        self.all.iter().find(|unit| unit.is_called(name))
    }

    /// Whether a unit that `all` leaves out is active. The facts do not list active mounts and swaps, so those are
    /// assumed to be.
    pub fn is_active_but_unlisted(&self, id: &str) -> bool {
        self.active.contains(id)
            || self.active.contains(format!("{id}.service").as_str())
            || pattern!(r"\.(mount|swap)$").is_match(id)
    }

    /// Whether any of the units that this property of a unit names is active.
    pub fn any_active(&self, unit: &Unit, property: &str) -> bool {
        unit.list(property).any(|id| self.active.contains(id))
    }

    /// The units that are started and stopped with this one, such as the clusters of `postgresql.service`.
    pub fn members_of(&self, umbrella: &Unit) -> impl Iterator<Item = &Unit<'a>> {
        let id = umbrella.id().to_owned();
        self.all.iter().filter(move |unit| unit.parent_units().any(|own| own == id))
    }

    pub fn is_member_of_an_active_unit(&self, unit: &Unit) -> bool {
        unit.parent_units().any(|id| self.active.contains(id))
    }
}

impl<'a> Unit<'a> {
    /// The units that both start this one and stop it.
    pub fn parent_units(&self) -> impl Iterator<Item = &'a str> {
        self.list("PartOf").filter(|id| self.list("WantedBy").chain(self.list("RequiredBy")).any(|wants| wants == *id))
    }
}
