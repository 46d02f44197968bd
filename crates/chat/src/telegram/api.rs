//! One attempt at a Bot API call, with a timeout, and what its failure means.

use std::time::Duration;

use loopbot_http::root_cause;
use loopbot_model::Address;
use reqwest::StatusCode;
use secrecy::ExposeSecret;
use serde::Serialize;
use serde_json::Value;
use teloxide::payloads::{EditMessageText, GetMe, SendMessage};
use teloxide::requests::{JsonRequest, Payload, Requester};
use teloxide::types::{
    ChatId, InlineKeyboardMarkup, InputFile, LinkPreviewOptions, MessageId, ReplyMarkup, ReplyParameters, ThreadId,
};
use teloxide::{ApiError, Bot, RequestError};
use tokio::sync::mpsc;
use url::Url;

use super::Settings;
use super::inbound::Me;
use super::render::Styled;
use crate::{Failure, Posted, Upload};

pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);
const GENERAL_TOPIC: i32 = 1;
pub(super) const TOKEN_FIX: &str = "Send /token to @BotFather in Telegram, and copy all of it (123456:ABC...).";

const NO_PREVIEW: LinkPreviewOptions = LinkPreviewOptions {
    is_disabled: true,
    url: None,
    prefer_small_media: false,
    prefer_large_media: false,
    show_above_text: false,
};

tokio::task_local! {
    /// teloxide sleeps for 10 s after any 5xx. The HTTP client reports one here first, so the call can end at once.
    static SERVER_ERROR: mpsc::UnboundedSender<StatusCode>;
}

/// This has no `Debug`, because that of `Bot` prints the token.
#[derive(Clone)]
pub(super) struct Api {
    bot: Bot,
}

impl Api {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let token = settings.token.expose_secret().trim();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(format!("TELEGRAM_BOT_TOKEN is empty, or holds a character that no token has. {TOKEN_FIX}"));
        }
        let mut url = settings.api_url.clone();
        let wrong_url = "telegram.api_url must start with https:// or http://.";
        if !matches!(url.scheme(), "https" | "http") {
            return Err(wrong_url.into());
        }
        url.path_segments_mut().map_err(|()| wrong_url)?.pop_if_empty();
        let client =
            client(&url).map_err(|error| format!("Cannot set up HTTPS for Telegram: {}.", root_cause(&error)))?;
        Ok(Self { bot: Bot::with_client(token, client).set_api_url(url) })
    }

    pub async fn call<P>(&self, payload: P, limit: Duration) -> Result<Value, Failure>
    where
        P: Payload + Serialize + Send + 'static,
    {
        self.within(limit, JsonRequest::new(self.bot.clone(), Untyped(payload)).into_future()).await
    }

    pub async fn me(&self) -> Result<Me, Failure> {
        let me = self.call(GetMe::new(), CALL_TIMEOUT).await?;
        serde_json::from_value(me).map_err(|error| Failure::Unavailable(format!("getMe's reply is odd: {error}")))
    }

    pub async fn send(
        &self,
        to: &Address,
        under: Option<&str>,
        styled: Styled,
        reply_markup: Option<ReplyMarkup>,
        silent: bool,
    ) -> Result<Posted, Failure> {
        let payload = SendMessage {
            entities: Some(styled.entities),
            message_thread_id: topic(to),
            reply_parameters: reply(under)?,
            link_preview_options: Some(NO_PREVIEW),
            disable_notification: Some(silent),
            reply_markup,
            ..SendMessage::new(chat_id(&to.chat)?, styled.text)
        };
        let id = self.call(payload, CALL_TIMEOUT).await?["message_id"].as_i64();
        let id = id.ok_or_else(|| Failure::Unavailable("Telegram's reply names no message".into()))?;
        Ok(Posted { chat: to.chat.clone(), id: id.to_string() })
    }

    pub async fn edit(&self, posted: &Posted, styled: Styled, keyboard: InlineKeyboardMarkup) -> Result<(), Failure> {
        let payload = EditMessageText {
            entities: Some(styled.entities),
            link_preview_options: Some(NO_PREVIEW),
            reply_markup: Some(keyboard),
            ..EditMessageText::new(chat_id(&posted.chat)?, message_id(&posted.id)?, styled.text)
        };
        match self.call(payload, CALL_TIMEOUT).await {
            Err(Failure::Invalid(why)) if why.contains("message is not modified") => Ok(()),
            other => other.map(drop),
        }
    }

    pub async fn upload(
        &self,
        to: &Address,
        under: Option<&str>,
        file: &Upload,
        caption: Styled,
    ) -> Result<(), Failure> {
        let (chat, content) = (chat_id(&to.chat)?, InputFile::memory(file.bytes.clone()).file_name(file.name.clone()));
        let under = reply(under)?;
        // A photo and a document have the same fields, and no type in common.
        macro_rules! send {
            ($method:ident) => {{
                let mut request = self.bot.$method(chat, content);
                // The upload is silent, because a file only adds to what people have just been told.
                request.disable_notification = Some(true);
                request.caption = Some(caption.text);
                request.caption_entities = Some(caption.entities);
                request.message_thread_id = topic(to);
                request.reply_parameters = under;
                request.await
            }};
        }
        let is_success = |raw: &str| serde_json::from_str::<Value>(raw).is_ok_and(|reply| reply["ok"] == true);
        let call = async {
            match if file.is_a_picture() { send!(send_photo) } else { send!(send_document) } {
                Err(RequestError::InvalidJson { raw, .. }) if is_success(&raw) => Ok(()),
                other => other.map(drop),
            }
        };
        self.within(UPLOAD_TIMEOUT, call).await
    }

    async fn within<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T, RequestError>>,
    ) -> Result<T, Failure> {
        let (report, mut reported) = mpsc::unbounded_channel();
        tokio::select! {
            result = SERVER_ERROR.scope(report, call) => result.map_err(|error| self.failure(error)),
            Some(status) = reported.recv() => Err(Failure::Unavailable(format!("HTTP {status}"))),
            () = tokio::time::sleep(limit) => Err(Failure::Unavailable(format!("no answer in {} s", limit.as_secs()))),
        }
    }

    /// Classifies an error. The token is part of every URL, so this quotes neither a URL nor a page that may echo one.
    fn failure(&self, error: RequestError) -> Failure {
        let secret = self.bot.token().rsplit(':').find(|piece| !piece.is_empty()).unwrap_or(self.bot.token());
        let clean = |text: String| text.replace(secret, "[token]");
        match error {
            RequestError::RetryAfter(delay) => Failure::Throttled(delay.duration()),
            RequestError::MigrateToChatId(to) => Failure::Moved(to.to_string()),
            RequestError::Api(ApiError::InvalidToken) => Failure::Refused(format!(
                "Telegram refused TELEGRAM_BOT_TOKEN (Unauthorized or Not Found). {TOKEN_FIX}"
            )),
            RequestError::Api(ApiError::Unknown(description)) => classify(clean(description)),
            RequestError::Api(known) => classify(clean(known.to_string())),
            RequestError::Network(error) => Failure::Unavailable(clean(root_cause(&*error))),
            RequestError::Io(error) => Failure::Unavailable(clean(error.to_string())),
            RequestError::InvalidJson { .. } => Failure::Unavailable("the reply is not Telegram's".into()),
        }
    }
}

/// teloxide's own client gives up after 17 s, too soon for a long poll. This one leaves timeouts to each call.
fn client(url: &Url) -> reqwest::Result<reqwest::Client> {
    // This policy never retries. It is only the place where reqwest shows a status before teloxide sees it.
    let watch_status =
        reqwest::retry::for_host(url.host_str().unwrap_or_default().to_owned()).classify_fn(|exchange| {
            if let Some(status) = exchange.status().filter(StatusCode::is_server_error)
                && !SERVER_ERROR.try_with(|report| report.send(status).is_ok()).unwrap_or(false)
            {
                tracing::debug!(%status, "no call was waiting for this reply of Telegram's");
            }
            exchange.success()
        });
    // With HTTP/1, a call that times out takes its connection with it, and the next gets a fresh one.
    loopbot_http::client_for(url).http1_only().pool_idle_timeout(Duration::from_secs(20)).retry(watch_status).build()
}

/// One of teloxide's requests, with its reply as plain JSON. With teloxide's types, one odd field in a reply would make
/// a sent message look unsent, or a press unreadable.
#[derive(Serialize)]
#[serde(transparent)]
struct Untyped<P>(P);

impl<P: Payload> Payload for Untyped<P> {
    type Output = Value;
    const NAME: &'static str = P::NAME;
}

/// Classifies an error by its description, because teloxide drops the number and misspells some errors that it knows.
fn classify(description: String) -> Failure {
    const GONE: &[&str] = &["message to edit not found", "message can't be edited", "message_id_invalid"];
    const REFUSED: &[&str] = &[
        "forbidden",
        "unauthorized",
        "chat not found",
        "rights",
        "thread not found",
        "topic_closed",
        "topic_deleted",
        "chat_restricted",
        "channel_private",
        "peer_id_invalid",
        "deactivated",
    ];
    let lower = description.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    if says(GONE) {
        Failure::Gone
    } else if says(REFUSED) {
        Failure::Refused(description)
    } else if says(&["message is too long", "message_too_long", "entities_too_long"]) {
        Failure::TooLong(description)
    } else if says(&["bad request", "too large"]) {
        Failure::Invalid(description)
    } else {
        Failure::Unavailable(description)
    }
}

fn chat_id(chat: &str) -> Result<ChatId, Failure> {
    chat.parse().map(ChatId).map_err(|_| Failure::Refused(format!("chat not found: {chat} is not a number")))
}

fn message_id(id: &str) -> Result<MessageId, Failure> {
    id.parse().map(MessageId).map_err(|_| Failure::Invalid(format!("{id} is not the id of a Telegram message")))
}

/// Links to the General topic show the number 1, but Telegram refuses a message that is sent there by number.
fn topic(to: &Address) -> Option<ThreadId> {
    to.topic.filter(|topic| *topic != GENERAL_TOPIC).map(|topic| ThreadId(MessageId(topic)))
}

fn reply(under: Option<&str>) -> Result<Option<ReplyParameters>, Failure> {
    under.map(|id| Ok(ReplyParameters::new(message_id(id)?).allow_sending_without_reply())).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descriptions_say_who_must_act() {
        let descriptions = [
            "Forbidden: bot is not a member of the supergroup chat",
            "Bad Request: not enough rights to send text messages to the chat",
            "Bad Request: message thread not found",
            "Bad Request: message to edit not found",
            "Bad Request: message is too long",
            "Bad Gateway",
        ];
        insta::assert_snapshot!(descriptions.map(|text| format!("{:?}", classify(text.into()))).join("\n"), @r#"
        Refused("Forbidden: bot is not a member of the supergroup chat")
        Refused("Bad Request: not enough rights to send text messages to the chat")
        Refused("Bad Request: message thread not found")
        Gone
        TooLong("Bad Request: message is too long")
        Unavailable("Bad Gateway")
        "#);
    }
}
