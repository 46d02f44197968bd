//! Times and durations. Nothing here reads a clock.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};

pub type Timestamp = DateTime<Utc>;

/// Returns `from + wait`, or the latest possible time if that overflows.
pub fn after(from: Timestamp, wait: Duration) -> Timestamp {
    TimeDelta::from_std(wait).ok().and_then(|wait| from.checked_add_signed(wait)).unwrap_or(Timestamp::MAX_UTC)
}

/// How long passed from `earlier` to `later`: zero if the clock went back.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    (later - earlier).to_std().unwrap_or_default()
}

/// Reads `90` (seconds), `90s` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
    let text = text.trim();
    if text.contains('M') {
        return Err(format!("`{text}` could mean minutes or months; write `m` for minutes"));
    }
    let duration = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => humantime::parse_duration(text)
            .map_err(|_| format!("`{text}` is not a duration; write one like `90s`, `15m` or `1h 30m`"))?,
    };
    if duration > LONGEST {
        return Err(format!("`{text}` is longer than a year; write a shorter duration"));
    }
    Ok(duration)
}

/// A duration in its two largest units, such as `1 h 30 min`.
pub fn in_words(duration: Duration) -> String {
    let seconds = duration.as_secs();
    if seconds == 0 && !duration.is_zero() {
        return format!("{} ms", duration.as_millis().max(1));
    }
    let units = [(seconds / 86_400, "d"), (seconds / 3600 % 24, "h"), (seconds / 60 % 60, "min"), (seconds % 60, "s")];
    let largest = units.iter().skip_while(|(count, _)| *count == 0).take(2);
    let words: Vec<_> =
        largest.filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count} {unit}")).collect();
    if words.is_empty() { "0 s".into() } else { words.join(" ") }
}

/// A duration in its largest unit, rounded to the nearest, such as `2 h`.
pub fn roughly(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let unit = [86_400, 3600, 60].into_iter().find(|unit| seconds >= *unit).unwrap_or(1);
    in_words(Duration::from_secs((seconds + unit / 2) / unit * unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_write_them() {
        for text in ["90", "90s", "1m 30s", " 1m30s "] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        assert!(parse_duration("1M").unwrap_err().contains("minutes or months"));
        assert!(parse_duration("soon").unwrap_err().contains("like `90s`"));
        assert!(parse_duration("9999y").unwrap_err().contains("longer than a year"));
    }

    #[test]
    fn durations_are_said_in_two_units() {
        let said = [0, 59, 900, 5401, 86_460].map(|seconds| in_words(Duration::from_secs(seconds)));
        assert_eq!(said, ["0 s", "59 s", "15 min", "1 h 30 min", "1 d"]);
    }
}
