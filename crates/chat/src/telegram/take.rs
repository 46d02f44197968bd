//! One update, polled for or sent to the webhook: commit its input, and then answer the person.

use std::sync::Arc;

use loopbot_model::Platform;
use serde_json::Value;
use teloxide::payloads::SetMyCommands;
use teloxide::types::{AllowedUpdate, BotCommand};
use tokio_util::task::TaskTracker;

use super::answer::answer;
use super::api::{Api, CALL_TIMEOUT};
use super::inbound::{self, Me, Update};
use crate::liveness::{Backoff, LinkState, hand_in};
use crate::{Inbox, NotStored};

pub(super) const WANTED: [AllowedUpdate; 2] = [AllowedUpdate::Message, AllowedUpdate::CallbackQuery];

pub(super) struct Taker {
    api: Api,
    inbox: Arc<dyn Inbox>,
    me: Me,
    /// Answers go here, and so cannot hold up the next update.
    answers: TaskTracker,
}

impl Taker {
    /// Tries until Telegram has said which bot this is, as only then can its commands be told from another's.
    pub async fn start(api: &Api, inbox: Arc<dyn Inbox>, link: &LinkState, answers: &TaskTracker) -> Self {
        let mut backoff = Backoff::default();
        loop {
            match api.me().await {
                Ok(me) => {
                    answers.spawn(register_menu(api.clone()));
                    return Self { api: api.clone(), inbox, me, answers: answers.clone() };
                }
                Err(failure) => link.report(failure).await,
            }
            backoff.wait().await;
        }
    }

    /// After `Ok`, Telegram may be told that the update has arrived.
    pub async fn take(&self, update: &Value) -> Result<(), NotStored> {
        let id = update["update_id"].as_i64();
        match inbound::read(update, &self.me, chrono::Utc::now().timestamp()) {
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
