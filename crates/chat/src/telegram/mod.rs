//! Telegram: inputs by long polling or by webhook, and messages through the Bot API.

mod answer;
mod api;
pub mod doctor;
mod inbound;
mod poll;
mod prompt;
mod render;
mod updates;
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use loopbot_model::message::Message;
use loopbot_model::{Address, Platform};
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;
use url::Url;

use self::api::Api;
pub(crate) use self::render::LIMITS;
use crate::{BadToken, Chat, Failure, Inbox, Method, Pace, Posted, Request, Response, Upload, split};

#[derive(Debug, Clone)]
pub struct Settings {
    pub api_url: Url,
    pub token: SecretString,
}

pub struct Telegram {
    api: Api,
    /// This is `None` if the bot polls.
    webhook: Option<webhook::Webhook>,
}

impl Telegram {
    /// Sets up Telegram for polling, without calling it yet.
    pub fn new(settings: Settings) -> Result<Self, String> {
        Ok(Self { api: Api::new(&settings)?, webhook: None })
    }

    /// Has Telegram send its updates to this public address, which must lead to [`Chat::called`].
    pub fn with_webhook(self, url: Url) -> Self {
        Self { webhook: Some(webhook::Webhook::new(url)), ..self }
    }
}

#[async_trait]
impl Chat for Telegram {
    fn platform(&self) -> Platform {
        Platform::Telegram
    }

    async fn check_tokens(&self) -> Result<(), BadToken> {
        match self.api.me().await {
            Ok(_) => {}
            Err(Failure::Refused(why)) => return Err(BadToken(why)),
            Err(failure) => tracing::warn!(%failure, "could not check Telegram's token"),
        }
        Ok(())
    }

    async fn listen(&self, inbox: Arc<dyn Inbox>, stop: CancellationToken) {
        match &self.webhook {
            Some(webhook) => webhook.listen(&self.api, inbox, stop).await,
            None => poll::listen(&self.api, inbox, stop).await,
        }
    }

    async fn called(&self, request: Request) -> Response {
        match &self.webhook {
            Some(webhook) => webhook.take(request).await,
            None => Response::not_called(),
        }
    }

    fn pace(&self, chat: &str) -> Vec<Pace> {
        let any_chat = Pace { burst: 3, every: Duration::from_secs(1) };
        // Groups have negative ids. They allow 20 messages in any minute, which is a burst of 8 and then 12 more.
        let group = chat.starts_with('-').then_some(Pace { burst: 8, every: Duration::from_secs(5) });
        [any_chat].into_iter().chain(group).collect()
    }

    fn rate_limit(&self, _: Method, chat: &str) -> String {
        chat.to_owned()
    }

    fn split(&self, message: &Message, halvings: u32) -> Vec<Message> {
        split::split(message, LIMITS.halved(halvings))
    }

    fn link_to(&self, posted: &Posted) -> Option<String> {
        // Only a supergroup's messages have addresses, which use its id without the Bot API's offset.
        let group = (-1_000_000_000_000_i64).checked_sub(posted.chat.parse().ok()?).filter(|group| *group > 0)?;
        Some(format!("https://t.me/c/{group}/{}", posted.id))
    }

    async fn post(&self, to: &Address, part: &Message, under: Option<&str>) -> Result<Posted, Failure> {
        let keyboard = render::keyboard(&part.buttons).map(Into::into);
        self.api.send(to, under, render::message(&part.blocks), keyboard, part.silent).await
    }

    async fn edit(&self, posted: &Posted, part: &Message) -> Result<(), Failure> {
        self.api.edit(posted, render::message(&part.blocks), render::keyboard(&part.buttons).unwrap_or_default()).await
    }

    async fn upload(&self, to: &Address, file: &Upload, under: Option<&str>) -> Result<(), Failure> {
        self.api.upload(to, under, file, render::caption(&file.caption)).await
    }
}
