//! How long tasks sleep, and helpers for arithmetic on times.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use chrono::TimeDelta;
use loopbot_model::Timestamp;

/// The longest that anything sleeps before it reads the clock again, so a clock that jumps is noticed.
pub(crate) const TICK: Duration = Duration::from_millis(200);

/// Returns the time until the next multiple of `period`. Tasks that sleep for this long wake together, which matters
/// because waking is most of an idle bot's cost.
pub(crate) fn until_next(period: Duration) -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    period - Duration::from_nanos_u128(START.elapsed().as_nanos() % period.as_nanos())
}

/// How long a task waits before it tries the store again.
pub(crate) const AFTER_A_STORE_ERROR: Duration = Duration::from_secs(2);

pub(crate) fn before(now: Timestamp, span: Duration) -> Timestamp {
    TimeDelta::from_std(span).ok().and_then(|span| now.checked_sub_signed(span)).unwrap_or(Timestamp::MIN_UTC)
}

pub(crate) fn is_due(at: Option<Timestamp>, now: Timestamp) -> bool {
    at.is_some_and(|at| at <= now)
}
