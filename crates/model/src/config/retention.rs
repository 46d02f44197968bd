//! How long what is over is kept.

use std::time::Duration;

const DAY: u64 = 24 * 3600;

/// `None` is for ever.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    /// From a run's end, for the run and all that belongs to it.
    pub runs: Option<Duration>,
    /// For what belongs to no run: inputs' keys, messages, escalations, charges, past findings and triage files.
    pub history: Option<Duration>,
}

impl Retention {
    /// The digest counts a day's runs, and may be late.
    pub const SHORTEST_FOR_RUNS: Duration = Duration::from_secs(2 * DAY);
    /// `cost` and repeat offenders look back 30 days.
    pub const SHORTEST_HISTORY: Duration = Duration::from_secs(31 * DAY);
}

impl Default for Retention {
    fn default() -> Self {
        let usual = Some(Duration::from_secs(90 * DAY));
        Self { runs: usual, history: usual }
    }
}
