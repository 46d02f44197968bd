//! Numbers that inspections print, which are kept for trends and charts.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Number;

use crate::{HostName, Timestamp, time};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Measurement {
    /// A finding with the same key gets this measurement's chart.
    #[schemars(length(min = 1, max = 200))]
    pub key: String,
    pub value: Number,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 20))]
    pub unit: String,
    /// The value above which there is trouble.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Number>,
    /// Filled in for a step that ran on a host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<HostName>,
}

/// All that is kept of one key on one host.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub key: String,
    /// The unit and the limit are those of the newest point.
    pub unit: String,
    pub limit: Option<f64>,
    /// The oldest comes first.
    pub points: Vec<(Timestamp, f64)>,
}

const HOUR: u64 = 3600;

impl Measurement {
    /// The most measurements that one step may print for one host.
    pub const MOST: usize = 100;
    /// The first sample in each period of the first length is kept for the second, both in seconds.
    const KEPT: [(u64, u64); 3] = [(6 * HOUR, 30 * 24 * HOUR), (2 * HOUR, 7 * 24 * HOUR), (HOUR / 2, 48 * HOUR)];

    /// Rounds the value to two decimals. Returns `None` if it is not a finite number.
    pub fn new(key: impl Into<String>, value: f64, unit: &str, limit: f64) -> Option<Self> {
        let value = Number::from_f64((value * 100.0).round() / 100.0)?;
        Some(Self { key: key.into(), value, unit: unit.into(), limit: Number::from_f64(limit), host: None })
    }

    /// Returns until when a sample is kept. `previous` is when the one before it was taken.
    pub fn kept_until(at: Timestamp, previous: Option<Timestamp>) -> Timestamp {
        let is_first = |period: u64| {
            let number = |at: Timestamp| at.timestamp().div_euclid(period.cast_signed());
            previous.is_none_or(|previous| number(previous) != number(at))
        };
        let seconds = Self::KEPT.into_iter().find(|(period, _)| is_first(*period)).map_or(HOUR, |(_, kept)| kept);
        time::after(at, Duration::from_secs(seconds))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_of_samples_is_thinned_to_about_250_however_often_they_are_taken() {
        for minutes in [1, 30] {
            let at = |nth: u64| time::after(Timestamp::UNIX_EPOCH, Duration::from_secs(nth * minutes * 60));
            let last = 40 * 24 * 60 / minutes;
            let is_kept = |nth: &u64| Measurement::kept_until(at(*nth), Some(at(nth - 1))) > at(last);
            let kept: Vec<_> = (1..=last).filter(is_kept).collect();
            assert_eq!(kept.len() as u64, 248 + 60 / minutes - 2);
            assert!(time::between(at(kept[0]), at(last)).as_secs() > 29 * 24 * HOUR);
        }
    }
}
