//! Time that a test can move on, and waiting that does so.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use loopbot_model::{Timestamp, time};
use loopbot_service::Clock;

use crate::fakes::{FakeChat, PATIENCE};

const FIRST_GLANCE: Duration = Duration::from_millis(10);
const LONGEST_GLANCE: Duration = Duration::from_millis(150);
/// Enough to get past pacing and backoff, and too little for a gate or a budget to run out within `PATIENCE`.
const SPEED: u32 = 15;

/// A Monday, far from the next full hour and the next digest.
const START: &str = "2026-06-01T10:05:00Z";

/// It runs at the pace of real time, plus all that has been skipped.
pub struct TestClock {
    started: Instant,
    skipped: Mutex<Duration>,
    fakes: [FakeChat; 2],
}

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);

pub fn utc(rfc_3339: &str) -> Timestamp {
    rfc_3339.parse().expect("a time")
}

impl Clock for TestClock {
    fn now(&self) -> Timestamp {
        time::after(utc(START), self.started.elapsed() + *self.skipped.lock().expect("no panic"))
    }
}

impl TestClock {
    pub(super) fn new(fakes: [FakeChat; 2]) -> Arc<Self> {
        Arc::new(Self { started: Instant::now(), skipped: Mutex::default(), fakes })
    }

    pub fn advance(&self, time: Duration) {
        self.fakes.iter().for_each(|fake| fake.skip(time));
        *self.skipped.lock().expect("no panic") += time;
    }

    pub fn advance_to(&self, at: Timestamp) {
        assert!(self.now() < at, "it is already {}, and not yet {at}", self.now());
        self.advance(time::between(self.now(), at));
    }

    /// For what must not happen: each 15 s of this give the bot a second of real time to do it.
    pub async fn let_pass(&self, span: Duration) {
        let end = time::after(self.now(), span);
        self.until("time to pass", async || (self.now() >= end).then_some(())).await;
    }

    /// Lets time fly until `probe` finds something. If it never does, the panic shows both chats.
    pub async fn until<T>(&self, what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
        let started = Instant::now();
        loop {
            if let Some(found) = probe().await {
                return found;
            }
            assert!(started.elapsed() < PATIENCE, "waited in vain for {what}\n{}", self.transcript());
            // Ever less often, or looking would take the processor from what it waits for.
            let glance = (started.elapsed() / 3).clamp(FIRST_GLANCE, LONGEST_GLANCE);
            self.advance(glance * SPEED);
            tokio::time::sleep(glance).await;
        }
    }

    fn transcript(&self) -> String {
        let all = self.fakes.iter().flat_map(FakeChat::messages).filter(|seen| !seen.is_file);
        all.map(|seen| format!("--- in {} {:?}\n{}\n", seen.chat, seen.buttons, seen.text)).collect()
    }
}
