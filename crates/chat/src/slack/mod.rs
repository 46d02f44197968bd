//! Slack: inputs over Socket Mode or HTTP, and messages through the Web API.

mod answer;
mod api;
mod connector;
pub mod doctor;
mod form;
mod home_tab;
mod http;
mod inbound;
mod render;
mod slash_text;
mod socket;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use loopbot_model::message::Message;
use loopbot_model::{Address, GroupId, Platform};
use secrecy::SecretString;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use url::Url;

use self::api::Api;
pub(crate) use self::render::LIMITS;
use crate::{BadToken, Chat, Failure, Inbox, Method, Pace, Posted, Request, Response, Upload, split};

#[derive(Debug, Clone)]
pub struct Settings {
    pub api_url: Url,
    pub bot_token: SecretString,
    pub app_token: SecretString,
}

/// For an app that Slack calls over HTTP.
#[derive(Debug, Clone)]
pub struct HttpSettings {
    pub api_url: Url,
    pub bot_token: SecretString,
    pub signing_secret: SecretString,
}

pub struct Slack {
    api: Arc<Api>,
    /// `None` in Socket Mode.
    endpoint: Option<http::Endpoint>,
}

impl Slack {
    /// Sets up Slack in Socket Mode, without calling it yet.
    pub fn new(settings: Settings) -> Result<Self, String> {
        Ok(Self { api: Arc::new(Api::new(&settings)?), endpoint: None })
    }

    /// Sets up Slack over HTTP, without calling it yet.
    pub fn over_http(settings: HttpSettings) -> Result<Self, String> {
        let api = Arc::new(Api::without_sockets(&settings.api_url, &settings.bot_token)?);
        Ok(Self { api, endpoint: Some(http::Endpoint::new(&settings.signing_secret)) })
    }
}

#[async_trait]
impl Chat for Slack {
    fn platform(&self) -> Platform {
        Platform::Slack
    }

    async fn check_tokens(&self) -> Result<(), BadToken> {
        let (bot, app) = tokio::join!(self.api.check_bot_token(), self.api.check_app_token());
        let mut refusals = Vec::new();
        for failure in [bot.err(), app.err()].into_iter().flatten() {
            match failure {
                Failure::Refused(why) => refusals.push(why),
                failure => tracing::warn!(%failure, "could not check a Slack token"),
            }
        }
        if refusals.is_empty() { Ok(()) } else { Err(BadToken(refusals.join("\n"))) }
    }

    async fn listen(&self, inbox: Arc<dyn Inbox>, stop: CancellationToken) {
        match &self.endpoint {
            Some(endpoint) => endpoint.listen(self.api.clone(), inbox, stop).await,
            None => socket::listen(self.api.clone(), inbox, stop).await,
        }
    }

    async fn called(&self, request: Request) -> Response {
        match &self.endpoint {
            Some(endpoint) => endpoint.take(request).await,
            None => Response::not_called(),
        }
    }

    async fn members(&self, group: &GroupId) -> Result<BTreeSet<String>, Failure> {
        self.api.members(group).await
    }

    fn pace(&self, _chat: &str) -> Vec<Pace> {
        vec![Pace { burst: 4, every: Duration::from_secs(1) }]
    }

    fn rate_limit(&self, method: Method, _chat: &str) -> String {
        match method {
            Method::Post => "chat.postMessage".into(),
            Method::Edit => "chat.update".into(),
            Method::Upload => "files".into(),
        }
    }

    fn split(&self, message: &Message, halvings: u32) -> Vec<Message> {
        split::split(message, LIMITS.halved(halvings))
    }

    fn link_to(&self, posted: &Posted) -> Option<String> {
        Some(format!("https://slack.com/archives/{}/p{}", posted.chat, posted.id.replace('.', "")))
    }

    async fn post(&self, to: &Address, part: &Message, under: Option<&str>) -> Result<Posted, Failure> {
        let mut body = render::message(part);
        body["channel"] = json!(to.chat);
        if let Some(parent) = under {
            body["thread_ts"] = json!(parent);
        }
        let reply = self.api.call("chat.postMessage", &body).await?;
        let id = reply["ts"].as_str().ok_or_else(|| Failure::Unavailable("Slack's reply names no message".into()))?;
        // A post to a person lands in a channel with another id, and edits need that one.
        Ok(Posted { chat: reply["channel"].as_str().unwrap_or(&to.chat).into(), id: id.into() })
    }

    async fn edit(&self, posted: &Posted, part: &Message) -> Result<(), Failure> {
        let mut body = render::message(part);
        body["channel"] = json!(posted.chat);
        body["ts"] = json!(posted.id);
        self.api.call("chat.update", &body).await.map(drop)
    }

    async fn upload(&self, to: &Address, file: &Upload, under: Option<&str>) -> Result<(), Failure> {
        let channel = self.api.channel_id(&to.chat).await?;
        let id = self.api.store_file(&file.name, &file.bytes).await?;
        let mut body = json!({
            "files": [{ "id": id, "title": file.name }],
            "channel_id": channel,
            "initial_comment": render::comment(&file.caption),
        });
        if let Some(parent) = under {
            body["thread_ts"] = json!(parent);
        }
        self.api.call("files.completeUploadExternal", &body).await.map(drop)
    }
}
