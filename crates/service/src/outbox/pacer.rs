//! Keeping to a chat's limits: a small burst, then a steady rate.

use std::collections::HashMap;

use loopbot_chat::Pace;
use loopbot_model::{Timestamp, time};

/// For each chat and each of its limits, the time at which the whole burst will be available again.
#[derive(Debug, Default)]
pub(crate) struct Pacer {
    rested: HashMap<String, Vec<Timestamp>>,
    spent_at: Option<Timestamp>,
}

impl Pacer {
    /// Starts with every burst used up. A replica that takes over the posting must assume that the last leader used
    /// them.
    pub fn spent_at(now: Timestamp) -> Self {
        Self { spent_at: Some(now), ..Self::default() }
    }

    fn of(&self, chat: &str, limits: &[Pace], now: Timestamp) -> Vec<Timestamp> {
        let unknown = |pace: &Pace| self.spent_at.map_or(now, |at| time::after(at, pace.every * pace.burst));
        self.rested.get(chat).cloned().unwrap_or_else(|| limits.iter().map(unknown).collect())
    }

    /// Returns when the next message may go. A message that `can_wait` leaves a quarter of each burst for urgent ones.
    pub fn free_at(&self, chat: &str, limits: &[Pace], now: Timestamp, can_wait: bool) -> Timestamp {
        let usable = |pace: &Pace| pace.burst - if can_wait { pace.burst / 4 } else { 0 };
        let limits = limits.iter().zip(self.of(chat, limits, now));
        let waits = limits.map(|(pace, rested)| {
            time::between(now, rested).saturating_sub(pace.every * usable(pace).saturating_sub(1))
        });
        time::after(now, waits.max().unwrap_or_default())
    }

    pub fn spend(&mut self, chat: &str, limits: &[Pace], now: Timestamp) {
        self.rested.retain(|_, rested| rested.iter().any(|at| *at > now));
        let before = limits.iter().zip(self.of(chat, limits, now));
        self.rested.insert(chat.to_owned(), before.map(|(pace, at)| time::after(at.max(now), pace.every)).collect());
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_busy_group_gets_its_burst_and_then_twenty_a_minute_at_most() {
        let second = Duration::from_secs(1);
        let limits = [Pace { burst: 3, every: second }, Pace { burst: 8, every: 5 * second }];
        let mut pacer = Pacer::default();
        let mut sent = Vec::new();
        for tenth in 0..=600 {
            let now = time::after(Timestamp::UNIX_EPOCH, second * tenth / 10);
            while pacer.free_at("ops", &limits, now, false) == now {
                pacer.spend("ops", &limits, now);
                sent.push(tenth);
            }
            assert_eq!(pacer.free_at("alerts", &limits, now, false), now, "another chat is not held up");
        }
        assert_eq!(sent[..5], [0, 0, 0, 10, 20]);
        assert_eq!(sent.len(), 20);
    }

    #[test]
    fn whoever_takes_over_gets_no_burst_of_its_own() {
        let limits = [Pace { burst: 8, every: Duration::from_secs(5) }];
        let start = Timestamp::UNIX_EPOCH;
        let mut pacer = Pacer::spent_at(start);
        let mut sent = Vec::new();
        for second in 0..=15 {
            let now = time::after(start, Duration::from_secs(second));
            while pacer.free_at("ops", &limits, now, false) == now {
                pacer.spend("ops", &limits, now);
                sent.push(second);
            }
        }
        assert_eq!(sent, [5, 10, 15]);
    }
}
