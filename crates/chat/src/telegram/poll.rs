//! Polls for updates, and confirms each only after its commit. teloxide's Dispatcher confirms first, so it is not used.

use std::sync::Arc;
use std::time::Duration;

use loopbot_model::Platform;
use serde_json::Value;
use teloxide::payloads::GetUpdates;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::api::{Api, CALL_TIMEOUT};
use super::updates::{UpdateHandler, WANTED};
use super::webhook;
use crate::liveness::{self, Backoff, LinkState};
use crate::{Failure, Inbox};

/// With the call's own timeout on top, a dead link is noticed within 25 s.
const LONG_POLL_SECONDS: u32 = 15;
const LAST_POLL_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) async fn listen(api: &Api, inbox: Arc<dyn Inbox>, stop: CancellationToken) {
    let link = LinkState::new(Platform::Telegram, inbox.clone());
    let answers = TaskTracker::new();
    let mut poller = Poller { api, inbox: inbox.clone(), link, backoff: Backoff::default(), offset: None, probe: true };
    if let Some(handler) = stop.run_until_cancelled(UpdateHandler::start(api, inbox, &poller.link, &answers)).await {
        while let Some(updates) = stop.run_until_cancelled(poller.next_updates()).await {
            if poller.take_all(&updates, &handler, &stop).await {
                poller.backoff = Backoff::default();
            } else {
                stop.run_until_cancelled(poller.backoff.wait()).await;
            }
        }
    }
    if poller.offset.is_some()
        && let Err(failure) = api.call(poller.request(0), LAST_POLL_TIMEOUT).await
    {
        tracing::debug!(%failure, "Telegram will send its last updates again, and their keys will stop them");
    }
    liveness::finish(&answers).await;
}

struct Poller<'a> {
    api: &'a Api,
    inbox: Arc<dyn Inbox>,
    link: LinkState,
    backoff: Backoff,
    /// Set only from a commit until the poll that confirms it. After an idle week Telegram's ids restart at random,
    /// and an old offset would discard new updates.
    offset: Option<i32>,
    /// The next poll returns at once, to learn that the link is up.
    probe: bool,
}

impl Poller<'_> {
    async fn next_updates(&mut self) -> Vec<Value> {
        loop {
            let seconds = if self.probe || self.offset.is_some() { 0 } else { LONG_POLL_SECONDS };
            match self.api.call(self.request(seconds), Duration::from_secs(seconds.into()) + CALL_TIMEOUT).await {
                Ok(Value::Array(updates)) => {
                    (self.offset, self.probe) = (None, false);
                    self.link.set(Ok(()));
                    return updates;
                }
                Ok(_) => self.recover(Failure::Unavailable("the reply to getUpdates is not a list".into())).await,
                Err(failure) => self.recover(failure).await,
            }
        }
    }

    fn request(&self, seconds: u32) -> GetUpdates {
        let allowed_updates = Some(WANTED.into());
        GetUpdates { offset: self.offset, limit: None, timeout: Some(seconds), allowed_updates }
    }

    async fn recover(&mut self, failure: Failure) {
        let why = failure.to_string();
        let has_rival = why.contains("terminated by other getUpdates");
        // If another program is polling too, a short poll succeeds and proves nothing.
        self.probe = !has_rival;
        self.link.set(Err(if has_rival {
            "409 Conflict: another program is polling with TELEGRAM_BOT_TOKEN. Stop it, or give each its own bot."
                .into()
        } else if why.to_lowercase().contains("webhook") {
            match webhook::remove_if_own(self.api, &*self.inbox).await {
                Ok(true) => return,
                // Another program set this webhook, so the bot must not delete it.
                Ok(false) => "409 Conflict: this bot has a webhook, so it cannot poll. If nothing needs the webhook, \
                              remove it: curl https://api.telegram.org/bot$TELEGRAM_BOT_TOKEN/deleteWebhook"
                    .into(),
                Err(failure) => format!("409 Conflict: this bot has a webhook, and could not remove it: {failure}"),
            }
        } else {
            why
        }));
        match failure {
            Failure::Throttled(delay) => tokio::time::sleep(delay).await,
            _ => self.backoff.wait().await,
        }
    }

    /// Handles a batch of updates. Returns false if the same updates will come again.
    async fn take_all(&mut self, updates: &[Value], handler: &UpdateHandler, stop: &CancellationToken) -> bool {
        for update in updates.iter().take_while(|_| !stop.is_cancelled()) {
            if let Err(error) = handler.take(update).await {
                tracing::error!(%error, "a Telegram update was not stored, and will be tried again");
                return false;
            }
            match update["update_id"].as_i64().and_then(|id| i32::try_from(id.saturating_add(1)).ok()) {
                Some(next) => self.offset = Some(next),
                None => tracing::warn!("a Telegram update has no id to confirm it by"),
            }
        }
        updates.is_empty() || self.offset.is_some()
    }
}
