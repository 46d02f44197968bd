use std::sync::LazyLock;
use std::time::{Duration, Instant};

use loopbot_model::Timestamp;

/// The longest that anything sleeps before it reads the clock again, so a clock that jumps is noticed.
pub(crate) const TICK: Duration = Duration::from_millis(200);

/// How long until the next whole `period`. Tasks that rest by this wake together, and waking is most of what idling costs.
pub(crate) fn until_next(period: Duration) -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    period - Duration::from_nanos_u128(START.elapsed().as_nanos() % period.as_nanos())
}

pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        chrono::Utc::now()
    }
}
