//! Cron schedules, and when they are next due.

use std::fmt;

use chrono::SubsecRound;
use chrono_tz::Tz;
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// A cron pattern of five fields, or six with seconds first. Parsing has checked that it fires.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Schedule(String);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BadSchedule {
    pub message: String,
    pub help: &'static str,
}

impl Schedule {
    pub fn parse(pattern: &str) -> Result<Self, BadSchedule> {
        let schedule = Self(pattern.trim().to_owned());
        let bad = |message, help| Err(BadSchedule { message, help });
        match schedule.cron() {
            Err(why) => bad(
                format!("`{pattern}` is not a cron schedule: {}", why.to_string().trim_end_matches('.')),
                "Write minute, hour, day, month and weekday, as in `*/30 * * * *`. Seconds may come first.",
            ),
            // Any fixed date will do: the calendar repeats, and a pattern names no year.
            Ok(_) if schedule.after(Timestamp::UNIX_EPOCH, Tz::UTC).next().is_none() => {
                bad(format!("`{pattern}` never fires"), "Choose a day that its month has.")
            }
            Ok(_) => Ok(schedule),
        }
    }

    fn cron(&self) -> Result<Cron, croner::errors::CronError> {
        // As in Vixie cron: if the day or the weekday starts with a star, both must match. Otherwise either is enough.
        let both = self.0.split_whitespace().rev().step_by(2).take(2).any(|field| field.starts_with(['*', '?']));
        let parser = CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed).dom_and_dow(both);
        // As in Vixie cron: a fixed time fires once on a day when the clocks change, and an interval keeps its pace.
        parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(&self.0)
    }

    /// Returns the schedule's times that are later than `at`, in order.
    pub fn after(&self, at: Timestamp, zone: Tz) -> impl Iterator<Item = Timestamp> + use<> {
        let cron = self.cron().ok();
        let next = move |at: &Timestamp| {
            Some(cron.as_ref()?.find_next_occurrence(&at.with_timezone(&zone), false).ok()?.to_utc())
        };
        std::iter::successors(Some(at.trunc_subsecs(0)), next).skip(1)
    }

    fn latest(&self, at: Timestamp, zone: Tz) -> Option<Timestamp> {
        Some(self.cron().ok()?.find_previous_occurrence(&at.trunc_subsecs(0).with_timezone(&zone), true).ok()?.to_utc())
    }

    /// Describes the schedule, such as "At 09:00, on Monday".
    pub fn in_words(&self) -> String {
        self.cron()
            .map_or_else(|_| self.0.clone(), |cron| cron.describe().trim_end_matches('.').replace("At every", "Every"))
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A schedule and its next due time. That time advances in the transaction that acts on it, so each time is used once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timetable {
    pub schedule: Schedule,
    pub zone: Tz,
    pub next: Timestamp,
}

/// The times that have come due since a timetable last advanced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Due {
    pub first: Timestamp,
    pub last: Timestamp,
    /// The count stops at [`Due::MOST_COUNTED`].
    pub count: u32,
}

impl Due {
    /// The count is capped, because counting every second of a month would keep everything else waiting.
    pub const MOST_COUNTED: usize = 10_000;
}

impl Timetable {
    pub fn new(schedule: &Schedule, zone: Tz, now: Timestamp) -> Self {
        Self { schedule: schedule.clone(), zone, next: schedule.after(now, zone).next().unwrap_or(Timestamp::MAX_UTC) }
    }

    pub fn follows(&self, schedule: &Schedule, zone: Tz) -> bool {
        self.schedule == *schedule && self.zone == zone
    }

    /// Advances the timetable past `now`, and returns the times that came due.
    pub fn advance(&mut self, now: Timestamp) -> Option<Due> {
        let first = Some(self.next).filter(|next| *next <= now)?;
        let later = self.schedule.after(first, self.zone).take_while(|at| *at <= now).take(Due::MOST_COUNTED - 1);
        let (count, mut last) = later.fold((1, first), |(count, _), at| (count + 1, at));
        if count as usize == Due::MOST_COUNTED {
            last = self.schedule.latest(now, self.zone).unwrap_or(last);
        }
        *self = Self::new(&self.schedule, self.zone, now);
        Some(Due { first, last, count })
    }
}

#[cfg(test)]
mod tests {
    use chrono_tz::Europe::Berlin;

    use super::*;

    fn times(pattern: &str, from: &str, count: usize) -> Vec<String> {
        let times = Schedule::parse(pattern).expect("a schedule").after(from.parse().expect("a time"), Berlin);
        times.take(count).map(|at| at.with_timezone(&Berlin).format("%a %d %H:%M %Z").to_string()).collect()
    }

    #[test]
    fn a_fixed_time_fires_once_on_both_days_when_the_clocks_change() {
        assert_eq!(
            times("30 2 * * *", "2026-03-28T00:00:00Z", 3),
            ["Sat 28 02:30 CET", "Sun 29 03:00 CEST", "Mon 30 02:30 CEST"]
        );
        assert_eq!(times("30 2 * * *", "2026-10-24T12:00:00Z", 2), ["Sun 25 02:30 CEST", "Mon 26 02:30 CET"]);
        assert_eq!(times("30 2 * * *", "2026-10-25T01:10:00Z", 1), ["Mon 26 02:30 CET"], "not again after a restart");
    }

    #[test]
    fn an_interval_keeps_its_pace_through_both() {
        assert_eq!(times("0 * * * *", "2026-03-28T23:30:00Z", 2), ["Sun 29 01:00 CET", "Sun 29 03:00 CEST"]);
        assert_eq!(
            times("0 * * * *", "2026-10-24T23:30:00Z", 3),
            ["Sun 25 02:00 CEST", "Sun 25 02:00 CET", "Sun 25 03:00 CET"]
        );
    }

    #[test]
    fn day_and_weekday_are_alternatives_and_sunday_is_0_or_7() {
        assert_eq!(
            times("0 9 4 * MON", "2026-03-01T00:00:00Z", 3),
            ["Mon 02 09:00 CET", "Wed 04 09:00 CET", "Mon 09 09:00 CET"]
        );
        assert_eq!(times("0 9 * * 0", "2026-03-02T00:00:00Z", 1), times("0 9 * * 7", "2026-03-02T00:00:00Z", 1));
    }

    #[test]
    fn a_day_or_a_weekday_that_starts_with_a_star_narrows_the_other() {
        let from = "2026-03-02T00:00:00Z";
        for first_sunday in ["0 3 1-7 * */7", "0 0 3 1-7 * */7"] {
            assert_eq!(times(first_sunday, from, 2), ["Sun 05 03:00 CEST", "Sun 03 03:00 CEST"]);
        }
        assert_eq!(times("0 3 */2 * MON", from, 2), ["Mon 09 03:00 CET", "Mon 23 03:00 CET"]);
        assert_eq!(times("0 3 1-31/2 * MON", from, 2), ["Mon 02 03:00 CET", "Tue 03 03:00 CET"]);
        assert_eq!(times("0 3 */2 * *", from, 2), ["Tue 03 03:00 CET", "Thu 05 03:00 CET"]);
        let words = |pattern| Schedule::parse(pattern).unwrap().in_words();
        assert_eq!(words("0 3 1-7 * */7"), "At 03:00, on day 1-7 (if it is also Sunday)");
        assert_eq!(words("0 9 * * MON"), "At 09:00, on Monday");
    }

    #[test]
    fn a_timetable_gives_each_time_once_however_long_it_was_left() {
        let at = |text: &str| text.parse::<Timestamp>().unwrap();
        let mut timetable =
            Timetable::new(&Schedule::parse("* * * * * *").unwrap(), Tz::UTC, at("2026-03-01T00:00:00.5Z"));
        let due = timetable.advance(at("2026-03-01T00:00:03.2Z")).unwrap();
        assert_eq!((due.first, due.last, due.count), (at("2026-03-01T00:00:01Z"), at("2026-03-01T00:00:03Z"), 3));
        assert_eq!(timetable.advance(at("2026-03-01T00:00:03.9Z")), None);
        assert_eq!(timetable.advance(at("2026-04-01T00:00:00.5Z")).unwrap().last, at("2026-04-01T00:00:00Z"));
    }
}
