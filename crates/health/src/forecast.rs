//! When a disk will be full, going by how it has been filling.
//!
//! | In the last day, the disk | It is expected to |
//! |---|---|
//! | has only grown, or has been cleaned by a plan | go on at the slower of its paces in the two halves of the last six hours |
//! | has also shrunk by itself | do as it did then, from where it is now. It is full only if that takes it to 100%. |

use std::time::Duration;

const DAY: f64 = 24.0;
const RECENT: f64 = 6.0;
/// Growth for less than this many hours may be one large copy.
const SHORTEST: f64 = 3.0;
/// A fall by this many points is a cleanup, and not noise.
const DROP: f64 = 2.0;

/// Returns the hours until a percentage reaches 100, if it is growing steadily. `earlier` are its earlier values, oldest
/// first, each with its age.
pub fn hours_until_full(earlier: &[(Duration, f64)], now: f64, since_fix: Option<Duration>) -> Option<f64> {
    let hours = |age: &Duration| age.as_secs_f64() / 3600.0;
    let points: Vec<_> = earlier.iter().map(|(age, value)| (hours(age), *value)).chain([(0.0, now)]).collect();
    // Without a whole day to go by, a nightly job would look like trouble.
    let yesterday = points.iter().rposition(|(age, _)| *age >= DAY - 0.25)?;
    let since_fix = since_fix.as_ref().map_or(f64::INFINITY, hours);
    let day = &points[yesterday..];
    let peak = day.iter().map(|(_, value)| *value).fold(0.0, f64::max);
    let falls_from = |at: &usize| day[at + 1..].iter().any(|(_, later)| day[*at].1 - later > DROP);
    let last_fall = (0..day.len()).rfind(falls_from);
    if last_fall.is_some() && since_fix > DAY && peak + (now - day[0].1) < 100.0 {
        return None;
    }
    let recent = day[last_fall.map_or(0, |at| at + 1)..].iter().filter(|(age, _)| *age <= RECENT.min(since_fix) + 0.25);
    let recent: Vec<_> = recent.collect();
    let (first, middle) = (recent.first()?, recent[recent.len() / 2]);
    let pace = |(from, was): &(f64, f64), (to, is): &(f64, f64)| (is - was) / (from - to);
    let slower = pace(first, middle).min(pace(middle, &(0.0, now)));
    (recent.len() >= 4 && first.0 >= SHORTEST && slower > 0.0).then(|| (100.0 - now) / slower)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Measures every half hour for two days. `level` gives the value at an age in hours.
    fn forecast(level: impl Fn(f64) -> f64, since_fix: Option<u64>) -> Option<u32> {
        let earlier = (1..=96).rev().map(|nth| (Duration::from_secs(nth * 1800), level(nth as f64 / 2.0)));
        let since_fix = since_fix.map(|hours| Duration::from_secs(hours * 3600));
        hours_until_full(&earlier.collect::<Vec<_>>(), level(0.0), since_fix).map(|hours| hours.round() as u32)
    }

    #[test]
    fn steady_growth_is_seen_coming_even_if_it_began_lately() {
        assert_eq!(forecast(|age| 82.0 - 2.0 * age.min(30.0), None), Some(9));
        assert_eq!(forecast(|age| 60.0 - 5.0 * age.min(6.0), None), Some(8));
    }

    #[test]
    fn a_flat_disk_and_one_large_copy_are_not() {
        assert_eq!(forecast(|_| 85.0, None), None);
        for copied_ago in [0.0, 1.0, 3.0, 5.0] {
            assert_eq!(forecast(|age| if age > copied_ago { 40.0 } else { 80.0 }, None), None);
        }
    }

    #[test]
    fn a_disk_that_fills_and_empties_each_night_is_not_at_any_hour() {
        for hour in 0..24 {
            let since_emptied = |age: f64| (f64::from(hour) - age).rem_euclid(24.0);
            assert_eq!(forecast(|age| 20.0 + 2.8 * since_emptied(age), None), None);
            assert_eq!(forecast(|age| 30.0 + 9.0 * (since_emptied(age) - 18.0).max(0.0), None), None);
        }
    }

    #[test]
    fn one_that_fills_further_each_night_is_once_it_will_not_fit() {
        let level = |age: f64| 44.0 + 2.5 * (12.0 - age).rem_euclid(24.0) - age / 2.0;
        assert_eq!(forecast(level, None), Some(9));
    }

    #[test]
    fn a_cleanup_by_a_plan_is_no_nightly_habit() {
        let level = |age: f64| if age > 5.0 { 70.0 } else { 60.0 - 4.0 * age };
        assert_eq!([forecast(level, None), forecast(level, Some(5))], [None, Some(10)]);
    }

    #[test]
    fn less_than_a_day_of_history_says_nothing() {
        let earlier: Vec<_> =
            (1..=8).rev().map(|age| (Duration::from_secs(age * 3600), 80.0 - 4.0 * age as f64)).collect();
        assert_eq!(hours_until_full(&earlier, 80.0, None), None);
    }
}
