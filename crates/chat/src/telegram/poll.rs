//! Polls for updates, and confirms each only after its commit. teloxide's Dispatcher confirms first, so it is not used.

use std::sync::Arc;
use std::time::Duration;

use loopbot_model::Platform;
use serde_json::Value;
use teloxide::payloads::{GetUpdates, SetMyCommands};
use teloxide::types::{AllowedUpdate, BotCommand};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::answer::answer;
use super::api::{Api, CALL_TIMEOUT};
use super::inbound::{self, Me, Update};
use crate::liveness::{self, Backoff, LinkState, hand_in};
use crate::{Failure, Inbox, NotStored};

/// With the call's own timeout on top, a dead link is noticed within 25 s.
const LONG_POLL_SECONDS: u32 = 15;
const LAST_POLL_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) async fn listen(api: &Api, inbox: Arc<dyn Inbox>, stop: CancellationToken) {
    let link = LinkState::new(Platform::Telegram, inbox.clone());
    let mut poller = Poller {
        api,
        inbox,
        link,
        answers: TaskTracker::new(),
        backoff: Backoff::default(),
        offset: None,
        probe: true,
    };
    if let Some(me) = stop.run_until_cancelled(poller.find_me()).await {
        poller.answers.spawn(register_menu(api.clone()));
        while let Some(updates) = stop.run_until_cancelled(poller.next_updates()).await {
            if poller.take_all(&updates, &me, &stop).await {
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
    liveness::finish(&poller.answers).await;
}

struct Poller<'a> {
    api: &'a Api,
    inbox: Arc<dyn Inbox>,
    link: LinkState,
    /// Answers go here, and so cannot hold up the next update.
    answers: TaskTracker,
    backoff: Backoff,
    /// Set only from a commit until the poll that confirms it. After an idle week Telegram's ids restart at random,
    /// and an old offset would discard new updates.
    offset: Option<i32>,
    /// The next poll returns at once, to learn that the link is up.
    probe: bool,
}

impl Poller<'_> {
    async fn find_me(&mut self) -> Me {
        loop {
            match self.api.me().await {
                Ok(me) => return me,
                Err(failure) => self.recover(failure).await,
            }
        }
    }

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
        let allowed_updates = Some(vec![AllowedUpdate::Message, AllowedUpdate::CallbackQuery]);
        GetUpdates { offset: self.offset, limit: None, timeout: Some(seconds), allowed_updates }
    }

    async fn recover(&mut self, failure: Failure) {
        let why = failure.to_string();
        let has_rival = why.contains("terminated by other getUpdates");
        // Beside a rival, a short poll succeeds and proves nothing.
        self.probe = !has_rival;
        self.link.set(Err(if has_rival {
            "409 Conflict: another program is polling with TELEGRAM_BOT_TOKEN. Stop it, or give each its own bot."
                .into()
        } else if why.to_lowercase().contains("webhook") {
            // It is somebody's, so it is not ours to delete.
            "409 Conflict: this bot has a webhook, so it cannot poll. If nothing needs the webhook, remove it: \
             curl https://api.telegram.org/bot$TELEGRAM_BOT_TOKEN/deleteWebhook"
                .into()
        } else {
            why
        }));
        match failure {
            Failure::Throttled(delay) => tokio::time::sleep(delay).await,
            _ => self.backoff.wait().await,
        }
    }

    /// Returns false if the same updates will come again.
    async fn take_all(&mut self, updates: &[Value], me: &Me, stop: &CancellationToken) -> bool {
        for update in updates.iter().take_while(|_| !stop.is_cancelled()) {
            if let Err(error) = self.take(update, me).await {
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

    async fn take(&self, update: &Value, me: &Me) -> Result<(), NotStored> {
        let id = update["update_id"].as_i64();
        match inbound::read(update, me, chrono::Utc::now().timestamp()) {
            Ok(Update::Input(input, sender)) => {
                let said_back = hand_in(&self.inbox, *input).await?;
                self.answers.spawn(answer(self.api.clone(), sender, said_back));
            }
            Ok(Update::Moved { from, to }) => self.inbox.chat_moved(Platform::Telegram, &from, &to).await?,
            Ok(Update::NotForUs) => tracing::debug!(id, "ignored a Telegram message that is not for this bot"),
            Err(why) => {
                let fields: Vec<_> = update.as_object().into_iter().flat_map(|update| update.keys()).collect();
                tracing::warn!(id, ?fields, why, "could not understand what Telegram sent");
            }
        }
        Ok(())
    }
}

async fn register_menu(api: Api) {
    let menu = [
        BotCommand::new("loop", "Run and steer loops: /loop list, /loop run NAME"),
        BotCommand::new("help", "What you can type"),
    ];
    if let Err(failure) = api.call(SetMyCommands::new(menu), CALL_TIMEOUT).await {
        tracing::warn!(%failure, "could not set Telegram's command menu; typed commands still work");
    }
}
