//! Reads an on-call calendar in iCalendar format. It does no I/O and has no clock.

mod component;
mod people;
mod time;

use std::collections::{BTreeSet, HashMap, HashSet};

use chrono::{DateTime, TimeDelta, Utc};
use chrono_tz::Tz;

use component::{Component, param};
pub use people::Person;
use time::{Budget, Time};

/// One occurrence of an event. It includes its start and excludes its end.
#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub start: DateTime<Utc>,
    pub end: DateTime<Utc>,
    pub title: String,
    /// The address, without "mailto:", and the CN of each attendee who has not declined.
    pub attendees: Vec<String>,
}

/// Why a calendar cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Returns every occurrence that overlaps `from..to`, sorted by start. `zone` is for floating times and all-day events
/// when the calendar has no X-WR-TIMEZONE.
pub fn events(text: &str, from: DateTime<Utc>, to: DateTime<Utc>, zone: Tz) -> Result<Vec<Event>, Error> {
    let text = icalendar::parser::unfold(text.trim_start_matches('\u{feff}'));
    let unreadable = |cause| Error(format!("The calendar cannot be read, because {cause}."));
    let (calendar, components) = component::read(&text).map_err(unreadable)?;
    let zone = calendar.value("X-WR-TIMEZONE").map_or(Ok(zone), time::zone).map_err(unreadable)?;

    // An event is replaced by one with the same UID and RECURRENCE-ID and a higher SEQUENCE.
    let mut latest = HashMap::new();
    let mut overrides: HashMap<_, Vec<_>> = HashMap::new();
    for event in &components {
        let Some(id) = event.id() else { continue };
        latest.entry(id).and_modify(|n| *n = event.sequence().max(*n)).or_insert(event.sequence());
        overrides.entry(id.0).or_default().extend(event.all("RECURRENCE-ID"));
    }
    let current = components.iter().filter(|event| event.id().is_none_or(|id| latest[&id] == event.sequence()));
    let (cancelled, live): (Vec<_>, Vec<_>) = current.partition(|event| event.is_cancelled());
    let cancelled: HashSet<_> = cancelled.into_iter().filter_map(Component::id).collect();

    let mut budget = Budget::default();
    let mut found = Vec::new();
    for event in live {
        let replaced = match event.id() {
            // Cancelling a series also cancels its overrides.
            Some((uid, Some(_))) if cancelled.contains(&(uid, None)) => continue,
            Some((uid, None)) => overrides[uid].as_slice(),
            _ => &[],
        };
        found.extend(occurrences(event, replaced, from, to, zone, &mut budget).map_err(|cause| {
            let name = event.value("SUMMARY").or(event.value("UID")).unwrap_or("untitled");
            Error(format!("The event {} cannot be read, because {cause}.", quote(name)))
        })?);
    }
    found.sort_by_key(|event| event.start);
    Ok(found)
}

/// Expands one event, leaving out the occurrences that the RECURRENCE-IDs in `replaced` name.
fn occurrences(
    event: &Component,
    replaced: &[&icalendar::parser::Property],
    from: DateTime<Utc>,
    to: DateTime<Utc>,
    zone: Tz,
    budget: &mut Budget,
) -> Result<Vec<Event>, String> {
    budget.spend(replaced.len())?;
    let mut ids = event.all("RECURRENCE-ID").chain(replaced.iter().copied());
    if ids.any(|id| param(id, "RANGE").is_some()) || event.all("EXRULE").next().is_some() {
        return Err("RANGE=THISANDFUTURE and EXRULE are not supported".into());
    }
    let first = event.time("DTSTART", zone)?.ok_or("it has no DTSTART")?;
    let last = event.time("DTEND", if first.all_day { first.zone } else { zone })?;
    // DTEND keeps its time of day across a clock change, so that one shift still ends when the next begins.
    let (on_clock, elapsed) = match (last, event.value("DURATION")) {
        (Some(last), _) if last.utc() < first.utc() => return Err("it ends before it starts".into()),
        (Some(last), _) => (last.on_clock_of(first.zone) - first.local, TimeDelta::zero()),
        (None, Some(duration)) => time::duration(duration)?,
        (None, None) => (TimeDelta::days(first.all_day.into()), TimeDelta::zero()),
    };

    let mut starts = BTreeSet::new();
    if event.all("RRULE").next().is_none() {
        starts.insert(first.local);
    }
    for rule in event.all("RRULE") {
        starts.extend(time::repeat(rule.val.as_str(), first, to, budget)?);
    }
    for dates in event.all("RDATE") {
        for date in Time::list(dates, first.zone)? {
            let day = date.local.date().and_time(first.local.time());
            starts.insert(if date.all_day { day } else { date.on_clock_of(first.zone) });
        }
    }
    let (mut skipped_days, mut skipped_times) = (HashSet::new(), HashSet::new());
    for dates in event.all("EXDATE").chain(replaced.iter().copied()) {
        budget.spend(dates.params.len() + dates.val.as_str().len() / 16)?;
        for date in Time::list(dates, first.zone)? {
            if date.all_day || first.all_day {
                skipped_days.insert(date.local.date());
            } else {
                skipped_times.insert(date.utc());
            }
        }
    }

    let (title, attendees) = (event.value("SUMMARY").unwrap_or_default(), event.attendees());
    let size = title.len() + attendees.iter().map(|attendee| attendee.len() + size_of::<String>()).sum::<usize>();
    let mut found = Vec::new();
    for local in starts {
        let start = Time { local, ..first }.utc();
        let end = match last {
            Some(last) if local == first.local => last.utc(),
            _ => Time { local: local + on_clock, ..first }.utc() + elapsed,
        };
        let skipped = skipped_days.contains(&local.date()) || skipped_times.contains(&start);
        if !skipped && start < end && start < to && from < end {
            budget.spend(1 + size / 32)?;
            found.push(Event { start, end, title: title.into(), attendees: attendees.clone() });
        }
    }
    Ok(found)
}

/// Quotes the calendar's own text for an error, on one short line.
fn quote(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
}
