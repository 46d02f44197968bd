use std::time::Duration;

use loopbot_model::Timestamp;

/// The longest that anything sleeps before it reads the clock again, so a clock that jumps is noticed.
pub(crate) const TICK: Duration = Duration::from_millis(200);

pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        chrono::Utc::now()
    }
}
