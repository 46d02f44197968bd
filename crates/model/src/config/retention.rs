//! How long ended runs and other old records are kept.

use std::time::Duration;

const DAY: u64 = 24 * 3600;

/// How long records are kept. `None` keeps them for ever.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    /// How long a run, and all that belongs to it, is kept after the run ends.
    pub runs: Option<Duration>,
    /// How long records that belong to no run are kept: inputs' keys, messages, escalations, charges, past findings and
    /// triage files.
    pub history: Option<Duration>,
}

impl Retention {
    /// Runs are kept for at least two days, because the digest counts a day's runs and may be late.
    pub const SHORTEST_FOR_RUNS: Duration = Duration::from_secs(2 * DAY);
    /// History is kept for at least this long, because `cost` and the list of repeat offenders look back 30 days.
    pub const SHORTEST_HISTORY: Duration = Duration::from_secs(31 * DAY);
}

impl Default for Retention {
    fn default() -> Self {
        let usual = Some(Duration::from_secs(90 * DAY));
        Self { runs: usual, history: usual }
    }
}
