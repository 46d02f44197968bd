//! Time that a test can move on, and waiting that does so.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use loopbot_model::{Timestamp, time};
use loopbot_service::{Clock, SystemClock};

use crate::fakes::{FakeChat, PATIENCE};

const FIRST_GLANCE: Duration = Duration::from_millis(10);
const LONGEST_GLANCE: Duration = Duration::from_millis(150);
/// Enough to get past pacing and backoff, and too little for a gate or a budget to run out within `PATIENCE`.
const SPEED: u32 = 15;

/// Real time, plus all that has been skipped.
pub struct TestClock {
    skipped: Mutex<Duration>,
    fakes: [FakeChat; 2],
}

impl Clock for TestClock {
    fn now(&self) -> Timestamp {
        time::after(SystemClock.now(), *self.skipped.lock().expect("no panic"))
    }
}

impl TestClock {
    pub(super) fn new(fakes: [FakeChat; 2]) -> Arc<Self> {
        Arc::new(Self { skipped: Mutex::default(), fakes })
    }

    pub fn advance(&self, time: Duration) {
        self.fakes.iter().for_each(|fake| fake.skip(time));
        *self.skipped.lock().expect("no panic") += time;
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
