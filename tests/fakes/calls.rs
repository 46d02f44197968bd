//! Either platform calling the bot over HTTP, as if through a proxy that leads every public address to the bot's port.

use std::time::{Duration, SystemTime};

use loopbot_model::Sha256;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use url::form_urlencoded::Serializer;

use super::state::Shared;
use super::{GLANCE, PATIENCE, SLACK_SIGNING_SECRET};

#[derive(Clone, PartialEq)]
pub struct Webhook {
    pub url: String,
    pub secret: String,
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().expect("a clock after 1970").as_secs()
}

pub fn post(shared: &Shared, path: &str) -> RequestBuilder {
    let port = shared.lock().bot_port.expect("the test has said where the bot is");
    let client = Client::builder().no_proxy().tls_built_in_root_certs(false).timeout(PATIENCE).build();
    client.expect("a client").post(format!("http://{port}{path}"))
}

/// HMAC-SHA256 from its definition, so that it shares no code with what checks it.
pub fn signature(secret: &str, at: u64, body: &str) -> String {
    let keyed = |pad: u8, rest: &[u8]| {
        let key = secret.bytes().chain(std::iter::repeat(0)).take(64).map(|byte| byte ^ pad);
        Sha256::of(key.chain(rest.iter().copied()).collect::<Vec<_>>())
    };
    format!("v0={}", keyed(0x5c, keyed(0x36, format!("v0:{at}:{body}").as_bytes()).bytes()))
}

/// The body that carries what an envelope of this kind would.
pub fn slack_body(kind: &str, payload: &Value) -> String {
    let mut form = Serializer::new(String::new());
    match (kind, payload.as_object()) {
        ("events_api", _) => return payload.to_string(),
        ("slash_commands", Some(fields)) => {
            form.extend_pairs(fields.iter().map(|(name, value)| (name, value.as_str().unwrap_or_default())))
        }
        _ => form.append_pair("payload", &payload.to_string()),
    };
    form.finish()
}

/// Gives the status and the body.
pub async fn as_slack(shared: &Shared, body: &str, at: u64, signature: &str) -> (u16, String) {
    let kind = if body.starts_with('{') { "application/json" } else { "application/x-www-form-urlencoded" };
    let request = post(shared, "/chat/slack").header("content-type", kind).header("x-slack-request-timestamp", at);
    let reply = request.header("x-slack-signature", signature).body(body.to_owned()).send().await.expect("a reply");
    (reply.status().as_u16(), reply.text().await.expect("a body"))
}

pub async fn signed(shared: &Shared, body: &str) -> (u16, String) {
    let at = now();
    as_slack(shared, body, at, &signature(SLACK_SIGNING_SECRET, at, body)).await
}

/// A 200 counts as the acknowledgement of the envelope `id`.
pub async fn from_slack(shared: Shared, id: String, body: String) {
    if let (200, answer) = signed(&shared, &body).await {
        let ack = if answer.is_empty() {
            json!({})
        } else {
            json!({ "payload": serde_json::from_str::<Value>(&answer).expect("an answer in JSON") })
        };
        shared.lock().slack.acks.insert(id, ack);
    }
}

/// Sends the oldest update until it gets a 2xx, for as long as this is the bot's webhook.
pub async fn from_telegram(shared: Shared, webhook: Webhook) {
    let path = url::Url::parse(&webhook.url).expect("a webhook's address").path().to_owned();
    while shared.lock().telegram.webhook.as_ref() == Some(&webhook) {
        tokio::time::sleep(GLANCE).await;
        let Some(update) = shared.lock().telegram.pending.first().cloned() else { continue };
        if shared.lock().telegram.is_hanging || shared.lock().telegram.webhook.as_ref() != Some(&webhook) {
            continue;
        }
        let reply = post(&shared, &path).header("x-telegram-bot-api-secret-token", &webhook.secret).json(&update);
        match reply.send().await.and_then(reqwest::Response::error_for_status) {
            Ok(_) => shared.lock().telegram.pending.retain(|each| *each != update),
            Err(error) => {
                let why =
                    error.status().map_or("Connection refused".into(), |status| format!("Wrong response: {status}"));
                shared.lock().telegram.last_error = Some((now(), why));
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
