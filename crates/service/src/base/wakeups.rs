//! How tasks learn that they have work. They share one cached query, which is why an idle bot costs so little.

use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use loopbot_model::Platform;
use loopbot_store::{DueWork, Store};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::base::locked;
use crate::base::timing::TICK;

/// A file's modification time can hide a write, so a query's result is never cached for longer than this.
const LONGEST_KEPT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Wakeups {
    /// A run's timer may have come due.
    pub timers: Notify,
    /// A message may have been queued for Slack, or for Telegram.
    outboxes: [Notify; Platform::ALL.len()],
    last: Mutex<Option<Reading>>,
    /// Tasks that wake together share one query.
    reading: tokio::sync::Mutex<()>,
}

/// What the store said was due, and when it was asked.
#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    due: DueWork,
    last_write: Option<SystemTime>,
    /// Whether two queries in a row saw the same `last_write`. A write shows in the file before its commit can be read,
    /// so one query may miss it. The second catches all but a slow commit.
    is_confirmed: bool,
}

impl Reading {
    fn new(at: Instant, due: DueWork, last_write: Option<SystemTime>, earlier: Option<Self>) -> Self {
        let is_confirmed = last_write.is_some() && earlier.is_some_and(|earlier| earlier.last_write == last_write);
        Self { at, due, last_write, is_confirmed }
    }

    fn holds(&self, now: Instant, last_write: Option<SystemTime>) -> bool {
        let is_undisturbed = self.is_confirmed && self.last_write == last_write;
        now.duration_since(self.at) < if is_undisturbed { LONGEST_KEPT } else { TICK / 2 }
    }
}

impl Wakeups {
    pub fn outbox(&self, platform: Platform) -> &Notify {
        &self.outboxes[platform as usize]
    }

    /// A commit may have made work, so the cached answer no longer holds.
    pub fn after_commit(&self, may_have_messages: bool) {
        *locked(&self.last) = None;
        self.outboxes.iter().filter(|_| may_have_messages).for_each(Notify::notify_one);
    }

    /// Returns what is due, or `None` if the store fails. An answer from an earlier tick is reused only if nothing has
    /// been written since.
    pub async fn due_work(&self, store: &Store) -> Option<DueWork> {
        // Behind a store that hangs, each task would otherwise wait for all the others to fail first.
        let _reading = timeout(TICK, self.reading.lock()).await;
        let at = Instant::now();
        let last_write = store.last_write();
        let earlier = *locked(&self.last);
        if let Some(reading) = earlier.filter(|reading| reading.holds(at, last_write)) {
            return Some(reading.due);
        }
        let due = store.due_work().await.ok()?;
        *locked(&self.last) = Some(Reading::new(at, due, last_write, earlier));
        Some(due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the second of two readings that are a tick apart.
    fn second_reading(writes: [Option<SystemTime>; 2]) -> Reading {
        let first = Reading::new(Instant::now(), DueWork::default(), writes[0], None);
        Reading::new(first.at + TICK, DueWork::default(), writes[1], Some(first))
    }

    fn written(second: u64) -> Option<SystemTime> {
        Some(SystemTime::UNIX_EPOCH + Duration::from_secs(second))
    }

    #[test]
    fn a_quiet_store_is_not_asked_again_until_someone_writes_or_the_look_is_old() {
        let look = second_reading([written(1), written(1)]);
        assert!(look.holds(look.at + TICK, written(1)));
        assert!(!look.holds(look.at + TICK, written(2)));
        assert!(!look.holds(look.at + LONGEST_KEPT, written(1)));
    }

    #[test]
    fn a_look_that_may_have_missed_a_commit_is_taken_again() {
        let look = second_reading([written(1), written(2)]);
        assert!(!look.holds(look.at + TICK, written(2)));
    }

    #[test]
    fn a_store_that_cannot_tell_its_last_write_is_asked_at_each_tick() {
        let look = second_reading([None, None]);
        assert!(look.holds(look.at, None));
        assert!(!look.holds(look.at + TICK, None));
    }
}
