//! Times, time zones and recurrence rules.

use chrono::{DateTime, NaiveDateTime, Offset, TimeDelta, TimeZone, Utc};
use chrono_tz::Tz;
use icalendar::parser::Property;
use rrule::{Frequency, RRule, Unvalidated};
use windows_timezones::WindowsTimezone;

use crate::component::param;
use crate::quote;

/// The work done on one calendar. A unit is about one occurrence, or one day that a rule passes over.
#[derive(Default)]
pub struct Budget(usize);

impl Budget {
    pub fn spend(&mut self, units: usize) -> Result<(), String> {
        self.0 += units;
        if self.0 > 1_000_000 { Err("the calendar has too many occurrences".into()) } else { Ok(()) }
    }
}

#[derive(Clone, Copy)]
pub struct Time {
    pub local: NaiveDateTime,
    pub zone: Tz,
    pub all_day: bool,
}

impl Time {
    pub fn parse(text: &str, tzid: Option<&str>, floating: Tz) -> Result<Self, String> {
        let named = tzid.map_or(Ok(floating), zone)?;
        let (digits, zone) = text.strip_suffix('Z').map_or((text, named), |digits| (digits, Tz::UTC));
        let all_day = text.len() == 8;
        let full = if all_day { format!("{digits}T000000") } else { digits.to_owned() };
        match NaiveDateTime::parse_from_str(&full, "%Y%m%dT%H%M%S") {
            Ok(local) if full.len() == 15 && full.chars().all(char::is_alphanumeric) => {
                Ok(Self { local, zone, all_day })
            }
            _ => Err(format!("{} is not a date or a time", quote(text))),
        }
    }

    pub fn list(property: &Property, floating: Tz) -> Result<Vec<Self>, String> {
        let tzid = param(property, "TZID");
        property.val.as_str().split(',').map(|text| Self::parse(text, tzid, floating)).collect()
    }

    /// As RFC 5545 says, a time that a clock change skips or repeats takes the offset from before the change.
    pub fn utc(self) -> DateTime<Utc> {
        let before = || self.zone.offset_from_utc_datetime(&(self.local - TimeDelta::days(1)));
        let offset = self.zone.offset_from_local_datetime(&self.local).earliest().unwrap_or_else(before);
        (self.local - offset.fix()).and_utc()
    }

    pub fn on_clock_of(self, zone: Tz) -> NaiveDateTime {
        if zone == self.zone { self.local } else { self.utc().with_timezone(&zone).naive_local() }
    }
}

/// Finds a time zone by its IANA or Windows name.
pub fn zone(name: &str) -> Result<Tz, String> {
    let windows = || name.parse::<WindowsTimezone>().ok()?.tzdb_id().parse().ok();
    name.parse().ok().or_else(windows).ok_or_else(|| format!("the time zone {} is unknown", quote(name)))
}

/// Splits a DURATION into its days, which follow the clock, and the rest, which is elapsed time.
pub fn duration(text: &str) -> Result<(TimeDelta, TimeDelta), String> {
    use iso8601::Duration::{Weeks, YMDHMS};
    let (days, seconds) = match iso8601::parsers::parse_duration(text.trim_start_matches('+').as_bytes()) {
        Ok(([], Weeks(weeks @ ..100_000))) => (weeks * 7, 0),
        Ok(([], YMDHMS { year: 0, month: 0, day: day @ ..1_000_000, hour, minute, second, .. })) => {
            (day, i64::from(hour) * 3600 + i64::from(minute) * 60 + i64::from(second))
        }
        _ => (0, i64::MAX),
    };
    if seconds > u32::MAX.into() {
        return Err(format!("{} is not a valid duration", quote(text)));
    }
    Ok((TimeDelta::days(days.into()), TimeDelta::seconds(seconds)))
}

/// Returns the local times at which a rule starts an occurrence before `to`.
///
/// `rrule` ends its list in the same way whether a rule is complete or it has given up the search. So it gets the rule
/// without COUNT and UNTIL, and a list that ends is an error.
pub fn repeat(text: &str, first: Time, to: DateTime<Utc>, budget: &mut Budget) -> Result<Vec<NaiveDateTime>, String> {
    let invalid = || format!("its rule {} is not valid", quote(text));
    // `rrule` panics on some text that is not ASCII.
    if !text.is_ascii() || text.len() > 1000 {
        return Err(invalid());
    }
    let text = text.to_ascii_uppercase();
    let (mut count, mut until, mut parts) = (usize::MAX, DateTime::<Utc>::MAX_UTC, Vec::new());
    for part in text.split_terminator(';') {
        match part.split_once('=') {
            Some(("COUNT", number)) => count = number.parse().ok().filter(|count| *count > 0).ok_or_else(invalid)?,
            Some(("UNTIL", time)) => {
                let time = Time::parse(time, None, first.zone)?;
                let rest_of_day = TimeDelta::seconds(if time.all_day { 86_399 } else { 0 });
                until = Time { local: time.local + rest_of_day, ..time }.utc();
            }
            _ => parts.push(part),
        }
    }
    let rule: RRule<Unvalidated> = parts.join(";").parse().map_err(|_| invalid())?;
    if matches!(rule.get_freq(), Frequency::Minutely | Frequency::Secondly)
        || rule.get_by_minute().len() > 1
        || rule.get_by_second().len() > 1
    {
        return Err("it repeats more often than once an hour".into());
    }
    // `rrule` may work out a whole year before it gives the first occurrence.
    budget.spend(100 * rule.get_by_hour().len().max(1))?;
    // The rule runs on local time, passed off as UTC, so that clock changes do not move it.
    let set = rule.build(rrule::Tz::UTC.from_utc_datetime(&first.local)).map_err(|_| invalid())?.limit();
    let mut later = set.into_iter().map(|time| time.naive_utc()).filter(|local| *local > first.local);

    let (mut starts, mut time) = (Vec::new(), first);
    while time.utc() <= until && time.utc() < to {
        starts.push(time.local);
        if starts.len() == count {
            break;
        }
        let local = later.next().ok_or("its rule gives no next date")?;
        budget.spend((local - time.local).num_days().max(1) as usize)?;
        time.local = local;
    }
    Ok(starts)
}
