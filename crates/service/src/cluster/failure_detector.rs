//! Detects which other replicas have gone silent, using only this replica's clock.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use loopbot_model::{Replica, Timestamp};
use loopbot_store::Lease;

use crate::cluster::replicas::GRACE;

/// A replica that is silent for this long may have received a press and not stored it.
pub(crate) const LATE: Duration = Duration::from_secs(3);
/// If the leases go unread for this long, this replica or the database was away, so no peer is blamed for the silence.
const LONGEST_GAP: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct FailureDetector {
    /// For each epoch, its latest beat and when that beat was first seen.
    beats: HashMap<i64, (i64, Instant)>,
    last_look: Option<Instant>,
    last_gap: Option<Timestamp>,
}

impl FailureDetector {
    pub fn see(&mut self, others: &[Lease], at: Instant, now: Timestamp) {
        let away = self.last_look.replace(at).map_or(Duration::MAX, |last| at - last);
        if away > LATE {
            self.last_gap = Some(now);
        }
        let known = if away > LONGEST_GAP { HashMap::new() } else { std::mem::take(&mut self.beats) };
        let since = |other: &Lease| known.get(&other.epoch).filter(|(beat, _)| *beat == other.beat).map(|(_, at)| *at);
        self.beats = others.iter().map(|other| (other.epoch, (other.beat, since(other).unwrap_or(at)))).collect();
    }

    pub fn silence_of(&self, other: &Lease, at: Instant) -> Duration {
        self.beats.get(&other.epoch).map_or(Duration::ZERO, |(_, since)| at - *since)
    }

    /// Returns the time since which there has been a leader, every replica has answered, and all their links have been
    /// up.
    pub fn listening_since(
        &mut self,
        (me, leads): (&Replica, bool),
        others: &[Lease],
        at: Instant,
        now: Timestamp,
    ) -> Option<Timestamp> {
        // Slack may not know yet that a replica has gone.
        let has_lately_gone = others.iter().any(|other| other.is_over && other.replica.serves && other.age <= GRACE);
        let others: Vec<_> = others.iter().filter(|other| !other.is_over && other.replica.serves).collect();
        let is_whole = !has_lately_gone
            && (leads || others.iter().any(|other| other.leads))
            && others.iter().all(|other| self.silence_of(other, at) < LATE);
        let links = others.iter().flat_map(|other| &other.replica.links).chain(&me.links);
        let since =
            links.copied().collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max()).filter(|_| is_whole);
        if since.is_none() {
            self.last_gap = Some(now);
        }
        since.map(|since| since.max(self.last_gap.unwrap_or(since)))
    }
}

#[cfg(test)]
mod tests {
    use loopbot_model::time;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn leader(beat: i64) -> Lease {
        let started_at = Timestamp::UNIX_EPOCH;
        let troubles = Vec::new();
        let stop_files = Default::default();
        let replica = Replica {
            name: "a".into(),
            serves: true,
            started_at,
            links: vec![Some(started_at)],
            troubles,
            config_mistake: None,
            stop_files,
        };
        Lease { epoch: 1, beat, age: Duration::ZERO, is_over: false, leads: true, replica }
    }

    /// Feeds each (second, beat) to a detector. Returns the final silence, and the second since which all have
    /// listened.
    fn after(tool_calls: &[(u32, i64)]) -> (u64, Option<i64>) {
        let mut detector = FailureDetector::default();
        let start = Instant::now();
        let mut last = (0, None);
        for (second, beat) in tool_calls {
            let at = start + *second * SECOND;
            let now = time::after(Timestamp::UNIX_EPOCH, *second * SECOND);
            let others = [leader(*beat)];
            detector.see(&others, at, now);
            let since = detector.listening_since((&others[0].replica, false), &others, at, now);
            last = (detector.silence_of(&others[0], at).as_secs(), since.map(|since| since.timestamp()));
        }
        last
    }

    #[test]
    fn a_replica_is_silent_for_as_long_as_it_has_been_seen_not_to_commit() {
        assert_eq!(after(&[(0, 1), (1, 2), (2, 3)]), (0, Some(0)));
        assert_eq!(after(&[(0, 1), (2, 1), (4, 1), (7, 1)]), (7, None));
    }

    #[test]
    fn nobody_is_judged_by_an_outage_of_the_database() {
        assert_eq!(after(&[(0, 1), (600, 1), (601, 1)]), (1, Some(600)));
    }

    #[test]
    fn a_pause_that_is_over_is_still_a_gap_in_listening() {
        assert_eq!(after(&[(0, 1), (2, 1), (4, 1), (5, 2), (6, 3)]), (0, Some(4)));
    }
}
