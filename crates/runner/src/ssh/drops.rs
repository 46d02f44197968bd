//! Handles logins that an sshd drops because too many are under way.
//!
//! With OpenSSH's default `MaxStartups`, drops begin at ten logins, and a login through a jump host counts at that host
//! too. Once a target has been dropped, its logins wait in a queue for the first sshd on their way. All other targets
//! log in at once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

/// This stays under sshd's limit of ten, to leave room for people.
const AT_ONCE: usize = 8;
/// A login gives up its place after this long, so that hosts that are down do not hold up the rest.
const FIRST_HOLD: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const FEWEST_TRIES: u32 = 6;
/// The logins that crowded the sshd can take this long, given their `ConnectTimeout`.
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST: Duration = Duration::from_secs(120);

#[derive(Clone, Default)]
pub(super) struct Logins(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    under_way: usize,
    by_sshd: HashMap<String, Arc<Queue>>,
    by_target: HashMap<String, Arc<Queue>>,
}

struct Queue {
    places: Arc<Semaphore>,
    last_success: Mutex<Option<Instant>>,
}

/// A login that is under way, until this is dropped.
pub(super) struct Login {
    logins: Logins,
    queue: Option<Arc<Queue>>,
    _place: Option<AbortOnDropHandle<()>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Logins {
    /// Waits for a place, if the target has a queue. `drops` is how often this job has been dropped.
    pub async fn begin(&self, target: &str, drops: u32) -> Login {
        let queue = locked(&self.0).by_target.get(target).cloned();
        let place = match &queue {
            Some(queue) => queue.places.clone().acquire_owned().await.ok(),
            None => None,
        };
        // Another drop may mean that the link is slow, and that places were given up too soon.
        let hold = FIRST_HOLD * (1 << drops.saturating_sub(1).min(4));
        let keep = |place| async move {
            sleep(hold).await;
            drop(place);
        };
        let _place = place.map(|place| AbortOnDropHandle::new(tokio::spawn(keep(place))));
        locked(&self.0).under_way += 1;
        Login { logins: self.clone(), queue, _place }
    }

    pub fn queue_at(&self, sshd: &str, target: &str) {
        let mut state = locked(&self.0);
        let new = || Arc::new(Queue { places: Arc::new(Semaphore::new(AT_ONCE)), last_success: Mutex::default() });
        let queue = state.by_sshd.entry(sshd.into()).or_insert_with(new).clone();
        state.by_target.insert(target.into(), queue);
    }

    pub fn other_logins_at(&self, target: &str) -> OtherLogins {
        let state = locked(&self.0);
        let last_success = state.by_target.get(target).and_then(|queue| *locked(&queue.last_success));
        OtherLogins { is_there: state.under_way > 0, last_success }
    }
}

impl Login {
    pub fn succeeded(self) {
        if let Some(queue) = &self.queue {
            *locked(&queue.last_success) = Some(Instant::now());
        }
    }
}

impl Drop for Login {
    fn drop(&mut self) {
        locked(&self.logins.0).under_way -= 1;
    }
}

/// The bot's other logins, which may be why one is dropped.
#[derive(Clone, Copy)]
pub(super) struct OtherLogins {
    is_there: bool,
    /// When a login from the same queue last succeeded.
    last_success: Option<Instant>,
}

/// The drops of one job.
#[derive(Default)]
pub(super) struct DroppedLogins {
    pub count: u32,
    first: Option<Instant>,
}

impl DroppedLogins {
    /// Counts one drop, and returns the pause before the next try, or `None` to give up.
    pub fn add(&mut self, now: Instant, other_logins: OtherLogins) -> Option<Duration> {
        let first = *self.first.get_or_insert(now);
        self.count += 1;
        let is_clearing = now - other_logins.last_success.map_or(first, |at| at.max(first)) < PATIENCE;
        let goes_on = self.count < FEWEST_TRIES || (other_logins.is_there && is_clearing && now - first < LONGEST);
        goes_on.then(|| (FIRST_PAUSE * (1 << (self.count - 1).min(4))).min(LONGEST_PAUSE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds until a job that is dropped every time gives up.
    fn gives_up_after(other_logins: impl Fn(Instant) -> OtherLogins) -> u64 {
        let began = Instant::now();
        let mut drops = DroppedLogins::default();
        let mut now = began;
        while let Some(pause) = drops.add(now, other_logins(now)) {
            now += pause;
        }
        (now - began).as_secs()
    }

    #[test]
    fn a_job_tries_for_as_long_as_the_bots_own_logins_may_be_the_cause() {
        assert_eq!(gives_up_after(|_| OtherLogins { is_there: false, last_success: None }), 5);
        assert_eq!(gives_up_after(|_| OtherLogins { is_there: true, last_success: None }), 11);
        assert_eq!(gives_up_after(|now| OtherLogins { is_there: true, last_success: Some(now) }), 121);
    }

    #[tokio::test]
    async fn only_targets_that_were_dropped_take_turns() {
        use futures::FutureExt;
        let logins = Logins::default();
        ["web1", "web2"].into_iter().for_each(|target| logins.queue_at("gate", target));
        let mut first: Vec<_> = (0..AT_ONCE).map(|_| logins.begin("web1", 9).now_or_never().unwrap()).collect();
        assert!(logins.begin("web2", 0).now_or_never().is_none());
        assert!(logins.begin("db1", 0).now_or_never().is_some());
        first.pop().unwrap().succeeded();
        tokio::time::timeout(Duration::from_secs(10), logins.begin("web2", 0)).await.unwrap();
        assert!(logins.other_logins_at("web2").last_success.is_some());
    }
}
