//! One attempt at a Web API call, with a timeout, and what its failure means.
//!
//! Replies are read as plain JSON: with slack-morphism's types, one odd field turns a successful post into an error.

use std::collections::BTreeSet;
use std::time::Duration;

use loopbot_http::root_cause;
use loopbot_model::GroupId;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use slack_morphism::api::SlackApiFilesGetUploadUrlExternalRequest;
use slack_morphism::errors::SlackClientError;
use slack_morphism::hyper_tokio::SlackClientHyperConnector;
use slack_morphism::{ClientResult, SlackApiToken, SlackClient, SlackClientApiCallContext, SlackClientHttpConnector};
use url::Url;

use super::Settings;
use super::connector::{self, Connector};
use super::inbound::Home;
use crate::Failure;

pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);
/// How long to wait if Slack throttles the bot without naming a delay.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(5);

pub(super) const BOT_TOKEN_FIX: &str = "Copy the Bot User OAuth Token (xoxb-...) from OAuth & Permissions, in the app's \
                             settings at https://api.slack.com/apps.";
pub(super) const APP_TOKEN_FIX: &str = "Make an app-level token (xapp-...) with the scope connections:write under Basic \
                             Information, in the app's settings at https://api.slack.com/apps.";

pub(super) struct Api {
    client: SlackClient<SlackClientHyperConnector<Connector>>,
    pub connector: Connector,
    /// This is `None` over HTTP, which opens no socket.
    app_token: Option<SlackApiToken>,
    bot_token: SlackApiToken,
}

impl Api {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let api = Self::without_sockets(&settings.api_url, &settings.bot_token)?;
        Ok(Self { app_token: Some(token(&settings.app_token, "SLACK_APP_TOKEN", APP_TOKEN_FIX)?), ..api })
    }

    pub fn without_sockets(api_url: &Url, bot_token: &SecretString) -> Result<Self, String> {
        let connector = connector::new(api_url)?;
        let client = SlackClientHyperConnector::with_connector(connector.clone());
        Ok(Self {
            client: SlackClient::new(client.with_slack_api_url(api_url.as_str().trim_end_matches('/'))),
            connector,
            bot_token: token(bot_token, "SLACK_BOT_TOKEN", BOT_TOKEN_FIX)?,
            app_token: None,
        })
    }

    pub async fn call(&self, method: &str, body: &Value) -> Result<Value, Failure> {
        self.call_with(&self.bot_token, method, body).await
    }

    async fn call_with(&self, token: &SlackApiToken, method: &str, body: &Value) -> Result<Value, Failure> {
        let session = self.client.open_session(token);
        let reply: Value = within(CALL_TIMEOUT, session.http_session_api.http_post(method, body, None)).await?;
        // slack-morphism takes any page with status 200, such as a captive portal's, for a success.
        if reply["ok"] == true { Ok(reply) } else { Err(Failure::Unavailable("the reply is not Slack's".into())) }
    }

    /// Checks the bot token, and returns the workspace that the bot belongs to.
    pub async fn check_bot_token(&self) -> Result<Home, Failure> {
        let bad = |why: &str| Failure::Refused(format!("Slack refused SLACK_BOT_TOKEN ({why}). {BOT_TOKEN_FIX}"));
        let me = match self.call("auth.test", &json!({})).await {
            Err(Failure::Refused(code)) => return Err(bad(&code)),
            other => other?,
        };
        // auth.test also accepts a person's token and an app-level token.
        if !me["bot_id"].is_string() {
            return Err(bad("it is not a bot's token"));
        }
        let id = |name: &str| me[name].as_str().filter(|id| !id.is_empty()).map(String::from);
        Ok(Home { team: id("team_id").unwrap_or_default(), org: id("enterprise_id") })
    }

    /// Asks for a socket's address, and does not use it.
    pub async fn check_app_token(&self) -> Result<(), Failure> {
        if self.app_token.is_some() { self.socket_url().await.map(drop) } else { Ok(()) }
    }

    /// Asks for a socket's address. The address holds a ticket, so it must stay out of the log.
    pub async fn socket_url(&self) -> Result<String, Failure> {
        let bad = |why: &str| Failure::Refused(format!("Slack refused SLACK_APP_TOKEN ({why}). {APP_TOKEN_FIX}"));
        let app_token = self.app_token.as_ref().ok_or_else(|| bad("there is none"))?;
        match self.call_with(app_token, "apps.connections.open", &json!({})).await {
            Err(Failure::Refused(code)) => Err(bad(&code)),
            reply => Ok(reply?["url"].as_str().unwrap_or_default().to_owned()),
        }
    }

    /// A message can be sent to a person's id, but a file only to that of their conversation with the bot.
    pub async fn channel_id(&self, chat: &str) -> Result<String, Failure> {
        if !is_a_person(chat) {
            return Ok(chat.to_owned());
        }
        let reply = self.call("conversations.open", &json!({ "users": chat })).await?;
        let id = reply["channel"]["id"].as_str().map(String::from);
        id.ok_or_else(|| Failure::Unavailable("Slack's reply names no conversation".into()))
    }

    pub async fn members(&self, group: &GroupId) -> Result<BTreeSet<String>, Failure> {
        let session = self.client.open_session(&self.bot_token);
        let query = vec![("usergroup", Some(group.as_str()))];
        let call = session.http_session_api.http_get("usergroups.users.list", &query, None);
        let mut reply: Value = within(CALL_TIMEOUT, call).await?;
        let users = reply.get_mut("users").and_then(|users| serde_json::from_value(users.take()).ok());
        users.ok_or_else(|| Failure::Unavailable("the reply lists no users".into()))
    }

    pub async fn respond(&self, response_url: &Url, body: &Value) -> Result<(), Failure> {
        let span = tracing::Span::current();
        let call = self.client.http_api.connector.http_post_uri(response_url.clone(), body, without_token(&span));
        within::<Value>(CALL_TIMEOUT, call).await.map(drop)
    }

    /// Uploads a file, and returns its id. Nobody sees the file until it is shared.
    pub async fn store_file(&self, name: &str, bytes: &[u8]) -> Result<String, Failure> {
        let request = SlackApiFilesGetUploadUrlExternalRequest::new(name.into(), bytes.len());
        let session = self.client.open_session(&self.bot_token);
        let place = within(CALL_TIMEOUT, session.get_upload_url_external(&request)).await?;
        let span = tracing::Span::current();
        let kind = "application/octet-stream".to_owned();
        let call =
            self.client.http_api.connector.http_post_uri_binary(place.upload_url.0, kind, bytes, without_token(&span));
        within::<Value>(UPLOAD_TIMEOUT, call).await?;
        Ok(place.file_id.0)
    }
}

pub(super) fn is_a_person(chat: &str) -> bool {
    chat.starts_with(['U', 'W'])
}

fn token(secret: &SecretString, variable: &str, fix: &str) -> Result<SlackApiToken, String> {
    let value = secret.expose_secret().trim();
    if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("{variable} is empty, or holds a character that no token has. {fix}"));
    }
    Ok(SlackApiToken::new(value.into()))
}

/// For a URL that is its own credential: it needs no token, and stays out of the log.
fn without_token(tracing_span: &tracing::Span) -> SlackClientApiCallContext<'_> {
    SlackClientApiCallContext { rate_control_params: None, token: None, tracing_span, is_sensitive_url: true }
}

async fn within<T>(limit: Duration, call: impl Future<Output = ClientResult<T>>) -> Result<T, Failure> {
    match tokio::time::timeout(limit, call).await {
        Ok(result) => result.map_err(failure),
        Err(_) => Err(Failure::Unavailable(format!("no answer in {} s", limit.as_secs()))),
    }
}

/// Classifies an error. It never quotes a body, because a proxy's error page can echo the request with its token.
fn failure(error: SlackClientError) -> Failure {
    let network = |cause: Option<Box<dyn std::error::Error + Send + Sync>>| {
        Failure::Unavailable(cause.map_or_else(|| "the connection failed".into(), |cause| root_cause(&*cause)))
    };
    match error {
        SlackClientError::ApiError(error) => classify(error.code),
        SlackClientError::RateLimitError(error) => Failure::Throttled(error.retry_after.unwrap_or(DEFAULT_RETRY_AFTER)),
        SlackClientError::HttpError(error) if error.status_code == 413 => Failure::TooLong("HTTP 413".into()),
        SlackClientError::HttpError(error) => Failure::Unavailable(format!("HTTP {}", error.status_code)),
        SlackClientError::HttpProtocolError(error) => network(error.cause),
        SlackClientError::SystemError(error) => network(error.cause),
        SlackClientError::EndOfStream(_) | SlackClientError::SocketModeProtocolError(_) => network(None),
        SlackClientError::ProtocolError(_) => Failure::Unavailable("the reply is not Slack's".into()),
    }
}

pub(super) fn classify(code: String) -> Failure {
    match code.as_str() {
        "ratelimited" | "rate_limited" => Failure::Throttled(DEFAULT_RETRY_AFTER),
        "message_not_found" | "cant_update_message" | "edit_window_closed" => Failure::Gone,
        "service_unavailable"
        | "fatal_error"
        | "internal_error"
        | "request_timeout"
        | "team_added_to_org"
        | "org_login_required"
        | "update_failed"
        | "file_not_found" => Failure::Unavailable(code),
        "msg_blocks_too_long" | "msg_too_long" => Failure::TooLong(code),
        "invalid_blocks"
        | "invalid_blocks_format"
        | "invalid_arguments"
        | "no_text"
        | "view_too_large"
        | "cannot_reply_to_message"
        | "file_upload_size_restricted" => Failure::Invalid(code),
        // The rest are about the channel or the token, or are unknown codes. Each needs a person.
        _ => Failure::Refused(code),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_codes_say_who_must_act() {
        let codes =
            ["not_in_channel", "brand_new", "invalid_blocks", "fatal_error", "ratelimited", "message_not_found"];
        insta::assert_snapshot!(codes.map(|code| format!("{:?}", classify(code.into()))).join("\n"), @r#"
        Refused("not_in_channel")
        Refused("brand_new")
        Invalid("invalid_blocks")
        Unavailable("fatal_error")
        Throttled(5s)
        Gone
        "#);
    }
}
