//! Keeps jobs that have failed together from trying again together.

use std::time::Duration;

use uuid::Uuid;

/// Shortens a pause by a random amount of up to a quarter.
pub(crate) fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(1.0 - f64::from(Uuid::new_v4().as_bytes()[0]) / 1024.0)
}
