//! What both platforms' listeners share: saying whether the link is up, waiting between tries, and finishing.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use loopbot_model::Platform;
use tokio_util::task::TaskTracker;

use crate::{Answer, Failure, Inbox, Input, NotStored};

/// Tells the inbox about the link, on changes only. A new reason for being down is a change.
pub(crate) struct LinkState {
    platform: Platform,
    inbox: Arc<dyn Inbox>,
    last: Mutex<Option<Result<(), String>>>,
}

impl LinkState {
    pub fn new(platform: Platform, inbox: Arc<dyn Inbox>) -> Self {
        Self { platform, inbox, last: Mutex::default() }
    }

    pub fn set(&self, state: Result<(), String>) {
        let last = self.last.lock().unwrap_or_else(PoisonError::into_inner).replace(state.clone());
        if last.as_ref() != Some(&state) {
            self.inbox.link_changed(self.platform, state);
        }
    }

    /// Says why the link is down, and waits if the platform has asked for that.
    pub async fn report(&self, failure: Failure) {
        self.set(Err(failure.to_string()));
        if let Failure::Throttled(delay) = failure {
            tokio::time::sleep(delay).await;
        }
    }
}

/// Waits between attempts: not at all the first time, then 250 ms, doubling up to 4 s.
#[derive(Default)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = (self.0 * 2).clamp(Duration::from_millis(250), Duration::from_secs(4));
    }
}

/// Hands an input to the inbox in its own task, so that a panic loses one input and not the link.
pub(crate) async fn submit(inbox: &Arc<dyn Inbox>, input: Input) -> Result<Answer, NotStored> {
    let inbox = inbox.clone();
    let task = tokio::spawn(async move { inbox.receive(input).await });
    task.await.unwrap_or_else(|panic| Err(NotStored(panic.to_string())))
}

/// Waits briefly for answers that are being sent. Their inputs are stored, so they are not worth a slow shutdown.
pub(crate) async fn finish(answers: &TaskTracker) {
    answers.close();
    if tokio::time::timeout(Duration::from_secs(2), answers.wait()).await.is_err() {
        tracing::warn!(answers = answers.len(), "stopping before every private answer was sent");
    }
}
