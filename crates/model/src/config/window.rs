//! The times at which an approved change may start.

use std::collections::BTreeSet;

use chrono::{Datelike, DurationRound, TimeDelta, Timelike};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// A moment is in the window if it matches every list that is not empty.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub name: String,
    /// Each range is in minutes after midnight. Its start counts and its end does not. It may cross midnight.
    pub times: Vec<(u32, u32)>,
    /// Monday is 1.
    pub weekdays: BTreeSet<u32>,
    /// A negative number counts from the month's end, so -1 is its last day.
    pub days_of_month: BTreeSet<i32>,
    pub months: BTreeSet<u32>,
    pub timezone: Tz,
}

impl Window {
    /// A window that does not open within this time counts as never opening. It is long enough for 29 February.
    const LONGEST_WAIT: TimeDelta = TimeDelta::days(4 * 366);

    fn has_the_day(&self, at: Timestamp) -> bool {
        let day = at.with_timezone(&self.timezone).date_naive();
        let number = day.day().cast_signed();
        let from_the_end = number - 1 - i32::from(day.num_days_in_month());
        (self.weekdays.is_empty() || self.weekdays.contains(&day.weekday().number_from_monday()))
            && (self.months.is_empty() || self.months.contains(&day.month()))
            && (self.days_of_month.is_empty()
                || [number, from_the_end].iter().any(|day| self.days_of_month.contains(day)))
    }

    pub fn is_open(&self, at: Timestamp) -> bool {
        let minute = at.with_timezone(&self.timezone).num_seconds_from_midnight() / 60;
        let covers = |&(start, end): &(u32, u32)| {
            if start < end { (start..end).contains(&minute) } else { minute >= start || minute < end }
        };
        self.has_the_day(at) && (self.times.is_empty() || self.times.iter().any(covers))
    }

    /// The first moment from `from` on at which the window is open.
    pub fn opens(&self, from: Timestamp) -> Option<Timestamp> {
        // This steps through real time and not through local times, so a change of the clocks needs no special case.
        let mut at = from;
        while !self.is_open(at) {
            // In every time zone, a day begins on a quarter of an hour.
            let step = TimeDelta::minutes(if self.has_the_day(at) { 1 } else { 15 });
            at = at.duration_trunc(step).ok()?.checked_add_signed(step).filter(|at| *at - from < Self::LONGEST_WAIT)?;
        }
        Some(at)
    }

    /// Everything that decides when the window is open, for the digest of what is approved.
    pub(crate) fn definition(&self) -> String {
        let Self { name, times, weekdays, days_of_month, months, timezone } = self;
        serde_json::json!([name, times, weekdays, days_of_month, months, timezone]).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opens(window: &Window, from: &str) -> String {
        window.opens(from.parse().unwrap()).map_or("never".into(), |at| at.format("%a %F %R").to_string())
    }

    #[test]
    fn the_start_counts_and_the_end_does_not() {
        let night = Window { times: vec![(120, 240)], ..Window::default() };
        assert_eq!(opens(&night, "2026-03-02T15:00:30Z"), "Tue 2026-03-03 02:00");
        assert_eq!(opens(&night, "2026-03-03T03:59:59Z"), "Tue 2026-03-03 03:59");
        assert_eq!(opens(&night, "2026-03-03T04:00:00Z"), "Wed 2026-03-04 02:00");
    }

    #[test]
    fn every_key_must_match_also_after_midnight() {
        let late = Window { times: vec![(22 * 60, 120)], weekdays: [4].into(), ..Window::default() };
        assert_eq!(opens(&late, "2026-03-05T03:00:00Z"), "Thu 2026-03-05 22:00");
        assert_eq!(opens(&late, "2026-03-06T01:00:00Z"), "Thu 2026-03-12 00:00");
    }

    #[test]
    fn an_hour_that_the_clocks_skip_opens_when_they_have_changed() {
        let night = Window { times: vec![(120, 240)], timezone: Tz::Europe__Berlin, ..Window::default() };
        assert_eq!(opens(&night, "2026-03-28T12:00:00Z"), "Sun 2026-03-29 01:00");
        let skipped = Window { times: vec![(120, 150)], ..night };
        assert_eq!(opens(&skipped, "2026-03-28T12:00:00Z"), "Mon 2026-03-30 00:00");
    }

    #[test]
    fn a_day_may_count_from_the_end_of_its_month_or_never_come() {
        let last = Window { days_of_month: [-1].into(), months: [2].into(), ..Window::default() };
        assert_eq!(opens(&last, "2027-03-01T00:00:00Z"), "Tue 2028-02-29 00:00");
        assert_eq!(opens(&Window { days_of_month: [30].into(), ..last }, "2027-03-01T00:00:00Z"), "never");
    }
}
