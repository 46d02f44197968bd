//! One look at the store for every task that waits for something to come due. It is why an idle bot costs so little.

use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use loopbot_model::Timestamp;
use loopbot_store::Agenda;

use crate::clock::TICK;
use crate::{Service, locked};

/// A file's time can hide a write, so no look is kept for longer.
const LONGEST_KEPT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Glance {
    last: Mutex<Option<Look>>,
    /// Tasks that wake together share one look.
    looking: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy)]
struct Look {
    at: Instant,
    agenda: Agenda,
    last_write: Option<SystemTime>,
    /// A write shows in the file before its commit can be read. A second look catches all but a slow commit.
    is_confirmed: bool,
}

impl Look {
    fn new(at: Instant, agenda: Agenda, last_write: Option<SystemTime>, earlier: Option<Self>) -> Self {
        let is_confirmed = last_write.is_some() && earlier.is_some_and(|earlier| earlier.last_write == last_write);
        Self { at, agenda, last_write, is_confirmed }
    }

    fn holds(&self, now: Instant, last_write: Option<SystemTime>) -> bool {
        let is_undisturbed = self.is_confirmed && self.last_write == last_write;
        now.duration_since(self.at) < if is_undisturbed { LONGEST_KEPT } else { TICK / 2 }
    }
}

impl Glance {
    /// After a commit that may have made work.
    pub fn forget(&self) {
        *locked(&self.last) = None;
    }
}

pub(crate) fn is_due(at: Option<Timestamp>, now: Timestamp) -> bool {
    at.is_some_and(|at| at <= now)
}

impl Service {
    /// By a look that is from this tick, unless nothing has been written since. If the store fails, the answer is yes,
    /// and the work will say why.
    pub(crate) async fn may_have(&self, work: impl FnOnce(&Agenda, Timestamp) -> bool) -> bool {
        // Not for long: behind a store that hangs, each would wait for the others to fail first.
        let _looking = tokio::time::timeout(TICK, self.glance.looking.lock()).await;
        let (at, last_write, earlier) = (Instant::now(), self.store.last_write(), *locked(&self.glance.last));
        let agenda = match earlier.filter(|look| look.holds(at, last_write)) {
            Some(look) => look.agenda,
            None => {
                let Ok(agenda) = self.store.agenda().await else { return true };
                *locked(&self.glance.last) = Some(Look::new(at, agenda, last_write, earlier));
                agenda
            }
        };
        work(&agenda, self.now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second of two looks, a tick apart.
    fn second_look(writes: [Option<SystemTime>; 2]) -> Look {
        let first = Look::new(Instant::now(), Agenda::default(), writes[0], None);
        Look::new(first.at + TICK, Agenda::default(), writes[1], Some(first))
    }

    fn written(second: u64) -> Option<SystemTime> {
        Some(SystemTime::UNIX_EPOCH + Duration::from_secs(second))
    }

    #[test]
    fn a_quiet_store_is_not_asked_again_until_someone_writes_or_the_look_is_old() {
        let look = second_look([written(1), written(1)]);
        assert!(look.holds(look.at + TICK, written(1)));
        assert!(!look.holds(look.at + TICK, written(2)));
        assert!(!look.holds(look.at + LONGEST_KEPT, written(1)));
    }

    #[test]
    fn a_look_that_may_have_missed_a_commit_is_taken_again() {
        let look = second_look([written(1), written(2)]);
        assert!(!look.holds(look.at + TICK, written(2)));
    }

    #[test]
    fn a_store_that_cannot_tell_its_last_write_is_asked_at_each_tick() {
        let look = second_look([None, None]);
        assert!(look.holds(look.at, None));
        assert!(!look.holds(look.at + TICK, None));
    }
}
