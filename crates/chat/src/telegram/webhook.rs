//! Updates by webhook. Nothing stays connected, so the link is judged by what Telegram says of its own deliveries.

use std::sync::Arc;
use std::time::Duration;

use loopbot_model::{Platform, Sha256, text};
use reqwest::StatusCode;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;
use teloxide::payloads::{DeleteWebhook, GetWebhookInfo, SetWebhook};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::Url;
use uuid::Uuid;

use super::api::{Api, CALL_TIMEOUT};
use super::updates::{UpdateHandler, WANTED};
use crate::endpoint::HttpEndpoint;
use crate::liveness::{self, Backoff, LinkState};
use crate::{Failure, Inbox, NotStored, Request, Response};

const SECRET_HEADER: &str = "x-telegram-bot-api-secret-token";
/// A stuck update shows by the second check, which is within 21 s even with the checks' timeouts.
const CHECK_INTERVAL: Duration = Duration::from_secs(3);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Webhook {
    url: Url,
    /// This is random at each start, and not derived from the token, so that the token is not enough to forge a press.
    secret: SecretString,
    endpoint: HttpEndpoint<UpdateHandler>,
}

/// What Telegram says of a bot's webhook.
#[derive(Debug, Deserialize)]
struct Info {
    /// This is empty if no webhook is set. It is never shown, because another program's address may hold a secret.
    url: String,
    pending_update_count: u64,
    last_error_date: Option<i64>,
    last_error_message: Option<String>,
}

impl Webhook {
    pub fn new(url: Url) -> Self {
        let secret = format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        Self { url, secret: secret.into(), endpoint: HttpEndpoint::shut() }
    }

    /// The webhook stays set after `stop`, so Telegram keeps what comes meanwhile.
    pub async fn listen(&self, api: &Api, inbox: Arc<dyn Inbox>, stop: CancellationToken) {
        let link = LinkState::new(Platform::Telegram, inbox.clone());
        let answers = TaskTracker::new();
        let start = UpdateHandler::start(api, inbox.clone(), &link, &answers);
        let Some(handler) = stop.run_until_cancelled(start).await else { return };
        self.endpoint
            .open_during(Arc::new(handler), stop.run_until_cancelled(self.keep_set(api, &*inbox, &link)))
            .await;
        liveness::finish(&answers).await;
    }

    pub async fn take(&self, request: Request) -> Response {
        // Digests are compared, so the time that it takes says nothing of the secret.
        if Sha256::of(request.header(SECRET_HEADER)) != Sha256::of(self.secret.expose_secret()) {
            return self.endpoint.refuse_unsigned("It lacks the secret that the bot gave Telegram.");
        }
        let Ok(update) = serde_json::from_slice::<Value>(&request.body) else {
            return Response::refusal(StatusCode::BAD_REQUEST, "The body is not JSON.");
        };
        let take = |handler: Arc<UpdateHandler>| async move {
            match handler.take(&update).await {
                Ok(()) => Response::ok(None),
                Err(error) => {
                    tracing::error!(%error, "a Telegram update was not stored, and will be sent again");
                    Response::not_stored()
                }
            }
        };
        self.endpoint.enter(take).await
    }

    async fn keep_set(&self, api: &Api, inbox: &dyn Inbox, link: &LinkState) {
        loop {
            let mut backoff = Backoff::default();
            while let Err(failure) = self.set(api, inbox).await {
                link.report(failure).await;
                backoff.wait().await;
            }
            let why = self.watch(api, link).await;
            link.set(Err(format!("{why}; setting it again")));
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    async fn set(&self, api: &Api, inbox: &dyn Inbox) -> Result<(), Failure> {
        // Recorded first, so that a crash cannot leave a webhook that the bot does not know for its own.
        inbox.set_own_webhook(Some(digest(self.url.as_str()))).await.map_err(no_store)?;
        let payload = SetWebhook {
            secret_token: Some(self.secret.expose_secret().to_owned()),
            allowed_updates: Some(WANTED.into()),
            ..SetWebhook::new(self.url.clone())
        };
        match api.call(payload, CALL_TIMEOUT).await {
            Err(Failure::Invalid(why)) => Err(Failure::Invalid(format!("Telegram refused `webhook_url`: {why}"))),
            other => other.map(drop),
        }
    }

    /// Monitors the webhook, and returns the reason once it must be set again.
    async fn watch(&self, api: &Api, link: &LinkState) -> &'static str {
        let mut before = None;
        let is_turned_away = |before: Option<&Info>, now: &Info| {
            digest(&now.url) == digest(self.url.as_str())
                && before.is_some_and(|before| now.last_error_date > before.last_error_date)
                && now.last_error_message.as_ref().is_some_and(|error| error.contains("401"))
        };
        loop {
            match info(api).await {
                Ok(now) if now.url.is_empty() => return "another program has removed the bot's webhook",
                Ok(now) if is_turned_away(before.as_ref(), &now) => {
                    return "Telegram's updates get 401 at `webhook_url`, from a proxy or since its secret was replaced";
                }
                Ok(now) => {
                    judge(&self.url, before.as_ref(), &now).into_iter().for_each(|state| link.set(state));
                    before = Some(now);
                }
                Err(failure) => link.report(failure).await,
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}

/// Judges the link's state. Returns `None` if it is too soon to say, as a pending update may be on its way.
fn judge(own: &Url, before: Option<&Info>, now: &Info) -> Option<Result<(), String>> {
    if digest(&now.url) != digest(own.as_str()) {
        let fix = "Stop it, or give each its own bot, and restart this one.";
        return Some(Err(format!("another program has set its own webhook with TELEGRAM_BOT_TOKEN. {fix}")));
    }
    let has_failed = before.is_some_and(|before| now.last_error_date > before.last_error_date);
    let is_stuck = before.is_some_and(|before| before.pending_update_count > 0) && now.pending_update_count > 0;
    if has_failed || is_stuck {
        let why = text::one_line(now.last_error_message.as_deref().unwrap_or("none yet"), 200);
        return Some(Err(format!("Telegram's updates do not get through to `webhook_url`. Its last error: {why}")));
    }
    (now.pending_update_count == 0).then_some(Ok(()))
}

/// Removes the webhook if this bot set it, and returns whether it did. This lets the bot poll again, and keeps pending
/// updates.
pub(super) async fn remove_if_own(api: &Api, inbox: &dyn Inbox) -> Result<bool, Failure> {
    let Some(own) = inbox.own_webhook().await.map_err(no_store)? else { return Ok(false) };
    if digest(&info(api).await?.url) != own {
        return Ok(false);
    }
    api.call(DeleteWebhook::new(), CALL_TIMEOUT).await?;
    tracing::info!("removed the bot's own webhook, to poll Telegram instead");
    inbox.set_own_webhook(None).await.map_err(no_store).map(|()| true)
}

async fn info(api: &Api) -> Result<Info, Failure> {
    let reply = api.call(GetWebhookInfo::new(), CHECK_TIMEOUT).await?;
    serde_json::from_value(reply).map_err(|_| Failure::Unavailable("getWebhookInfo's reply is odd".into()))
}

/// Hashes an address, so that two spellings of the same address give the same digest.
fn digest(url: &str) -> Sha256 {
    Sha256::of(Url::parse(url).as_ref().map_or(url, Url::as_str))
}

fn no_store(error: NotStored) -> Failure {
    Failure::Unavailable(format!("the store fails: {error}"))
}
