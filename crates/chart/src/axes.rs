//! The ranges, ticks and labels of the two axes.

use chrono::{DateTime, NaiveTime, TimeDelta, Utc};
use chrono_tz::Tz;

use crate::Panel;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// The seconds between ticks, for spans that are too short for whole weeks.
const STEPS: [i64; 18] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY];

pub struct TimeAxis {
    start: DateTime<Utc>,
    end: DateTime<Utc>,
    pub left: f64,
    pub right: f64,
    pub ticks: Vec<(f64, String)>,
    pub caption: String,
}

impl TimeAxis {
    /// An axis that covers every point and the fixes near them, or `None` if there is no point.
    pub fn new(panels: &[Panel], zone: Tz, left: f64, right: f64) -> Option<Self> {
        let times = panels.iter().flat_map(|panel| &panel.points).map(|(at, _)| *at);
        let (first, last) = (times.clone().min()?, times.max()?);
        let reach = ((last - first) / 10).max(TimeDelta::minutes(1));
        let fixes = panels.iter().flat_map(|panel| &panel.fixes).copied();
        let fixes = fixes.filter(|at| (first - reach..=last + reach).contains(at));
        let (mut start, mut end) = (fixes.clone().fold(first, Ord::min), fixes.fold(last, Ord::max));
        if end - start < TimeDelta::seconds(1) {
            (start, end) = (start - TimeDelta::seconds(1), end + TimeDelta::seconds(1));
        }
        let caption = format!("to {}, {}", last.with_timezone(&zone).format("%b %-d %H:%M"), zone.name());
        let mut axis = Self { start, end, left, right, ticks: Vec::new(), caption };
        axis.ticks = ticks(start, end, zone).into_iter().map(|(at, label)| (axis.x(at), label)).collect();
        Some(axis)
    }

    pub fn contains(&self, at: DateTime<Utc>) -> bool {
        (self.start..=self.end).contains(&at)
    }

    pub fn x(&self, at: DateTime<Utc>) -> f64 {
        let share = (at - self.start).as_seconds_f64() / (self.end - self.start).as_seconds_f64();
        self.left + share.clamp(0.0, 1.0) * (self.right - self.left)
    }
}

/// A few times that are round in `zone`, with their labels. Weeks start on Monday.
fn ticks(start: DateTime<Utc>, end: DateTime<Utc>, zone: Tz) -> Vec<(DateTime<Utc>, String)> {
    let span = (end - start).num_seconds();
    let fits = |step: &i64| span * 10 <= step * if *step < 60 { 35 } else { 49 };
    let step = STEPS.into_iter().chain([2 * DAY, 3 * DAY]).find(fits).unwrap_or((span / (34 * DAY) + 1) * 7 * DAY);
    let monday = 4 * DAY;
    let local = |at: DateTime<Utc>| at.with_timezone(&zone).naive_local().and_utc().timestamp() - monday;
    // A change of the clocks repeats local times, so the search starts early, ends late and takes both readings.
    let rounds = (local(start) - 2 * HOUR).div_euclid(step)..=(local(end) + 2 * HOUR).div_euclid(step);
    let mut times: Vec<DateTime<Tz>> = rounds
        .filter_map(|round| DateTime::from_timestamp(round * step + monday, 0))
        .map(|at| at.naive_utc().and_local_timezone(zone))
        .flat_map(|at| [at.earliest(), at.latest().filter(|_| step <= HOUR)])
        .flatten()
        .filter(|at| (start..=end).contains(&at.to_utc()))
        .collect();
    times.sort();
    times.dedup();
    let format = |at: &DateTime<Tz>| match step {
        ..60 => "%H:%M:%S",
        _ if span > 365 * DAY => "%b %Y",
        _ if at.time() == NaiveTime::MIN => "%b %-d",
        _ => "%H:%M",
    };
    times.iter().map(|at| (at.to_utc(), at.format(format(at)).to_string())).collect()
}

/// The bottom, middle and top of a panel's axis. They are round, and cover zero, every value and the limit.
pub fn value_range(panel: &Panel) -> [f64; 3] {
    if panel.unit == "%" {
        return [0.0, 50.0, 100.0];
    }
    let round_up = |value: f64| {
        let value = value.clamp(0.01, 1e300);
        let power = 10_f64.powf(value.log10().floor());
        [1.0, 2.0, 3.0, 4.0, 6.0, 8.0].into_iter().find(|digit| digit * power >= value).unwrap_or(10.0) * power
    };
    let values = panel.points.iter().map(|(_, value)| *value).chain(panel.limit);
    match (values.clone().fold(0.0, f64::min), values.fold(0.0, f64::max)) {
        (0.0, 0.0) => [0.0, 0.5, 1.0],
        (0.0, high) => [0.0, round_up(high) / 2.0, round_up(high)],
        (low, high) => [-round_up(high.max(-low)), 0.0, round_up(high.max(-low))],
    }
}

/// A value in about three digits, such as `0.25`, `91.4` or `12.5k`.
pub fn number(value: f64) -> String {
    let size = value.abs();
    if size >= 1e15 {
        return format!("{value:.1e}").replace(".0e", "e");
    }
    let prefixes = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (scale, prefix) = prefixes.into_iter().find(|(scale, _)| size >= *scale).unwrap_or((1.0, ""));
    let places = [100.0, 10.0, 0.1].into_iter().take_while(|bound| size / scale < *bound).count();
    let precision = 10_f64.powi(places as i32);
    // Adding zero turns a negative zero into a plain one.
    format!("{}{prefix}", (value / scale * precision).round() / precision + 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(start: &str, seconds: i64, zone: Tz) -> String {
        let start: DateTime<Utc> = start.parse().unwrap();
        let ticks = ticks(start, start + TimeDelta::seconds(seconds), zone);
        ticks.into_iter().map(|(_, label)| label).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn ticks_are_round_in_the_zone_and_suit_the_span() {
        let start = "2026-03-03T10:07:01Z";
        assert_eq!(labels(start, 2, Tz::UTC), "10:07:01, 10:07:02, 10:07:03");
        assert_eq!(labels(start, 3 * HOUR, Tz::Asia__Kathmandu), "16:00, 17:00, 18:00");
        assert_eq!(labels(start, DAY, Tz::Europe__Berlin), "12:00, 18:00, Mar 4, 06:00");
        assert_eq!(labels(start, 30 * DAY, Tz::Europe__Berlin), "Mar 9, Mar 16, Mar 23, Mar 30");
    }

    #[test]
    fn ticks_follow_a_change_of_the_clocks() {
        assert_eq!(labels("2026-10-25T00:30:00Z", HOUR, Tz::Europe__Berlin), "02:30, 02:45, 02:00, 02:15, 02:30");
        assert_eq!(labels("2026-03-29T00:00:00Z", 3 * HOUR, Tz::Europe__Berlin), "01:00, 03:00, 04:00, 05:00");
    }

    #[test]
    fn numbers_are_short() {
        let numbers = [91.44, 100.0, 0.25, -1e-9, 12_500.0, -3e9, f64::MAX].map(number);
        assert_eq!(numbers, ["91.4", "100", "0.25", "0", "12.5k", "-3G", "1.8e308"]);
    }
}
