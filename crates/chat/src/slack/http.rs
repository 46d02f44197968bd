//! Slack's requests over HTTP. Each is verified, put in an envelope, and handled as if it had come over a socket.

use std::sync::Arc;
use std::time::Duration;

use loopbot_model::Platform;
use reqwest::StatusCode;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use slack_morphism::signature_verifier::{SlackEventSignatureVerifier as Verifier, SlackEventSignatureVerifierError};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::answer::{Responder, Unacknowledged};
use super::api::Api;
use crate::endpoint::HttpEndpoint;
use crate::liveness::{self, LinkState};
use crate::{Inbox, Request, Response};

const BETWEEN_CHECKS: Duration = Duration::from_secs(5);

pub(super) struct Endpoint {
    /// It compares in constant time, and refuses a timestamp that is more than 5 minutes off.
    verifier: Verifier,
    endpoint: HttpEndpoint<Responder>,
}

impl Endpoint {
    pub fn new(signing_secret: &SecretString) -> Self {
        Self { verifier: Verifier::new(&signing_secret.expose_secret().trim().into()), endpoint: HttpEndpoint::shut() }
    }

    /// The link counts as up while the bot can reach Slack. Nothing tells it whether Slack can reach the bot.
    pub async fn listen(&self, api: Arc<Api>, inbox: Arc<dyn Inbox>, stop: CancellationToken) {
        let link = LinkState::new(Platform::Slack, inbox.clone());
        let answers = TaskTracker::new();
        let start = Responder::start(api.clone(), inbox, &link, &answers);
        let Some(responder) = stop.run_until_cancelled(start).await else { return };
        self.endpoint.open_during(responder, stop.run_until_cancelled(watch(&api, &link))).await;
        liveness::finish(&answers).await;
    }

    pub async fn take(&self, request: Request) -> Response {
        let is_json = request.header("content-type").starts_with("application/json");
        let fields = || url::form_urlencoded::parse(&request.body);
        // Slack's test of the certificate need not be signed, and asks for nothing.
        if !is_json && fields().any(|(name, value)| name == "ssl_check" && value == "1") {
            return Response::ok(None);
        }
        if let Err(why) = self.verify(&request) {
            return self.endpoint.refuse_unsigned(why);
        }
        let (kind, payload) = match fields().find(|(name, _)| name == "payload") {
            _ if is_json => ("events_api", serde_json::from_slice(&request.body)),
            Some((_, payload)) => ("interactive", serde_json::from_str(&payload)),
            None => ("slash_commands", Ok(fields().collect::<Value>())),
        };
        let Ok(payload) = payload else { return not_understood() };
        if is_json && payload["type"] == "url_verification" {
            return Response::ok(Some(json!({ "challenge": payload["challenge"] })));
        }
        // An input's key is its trigger id. If it has none, the signature serves as the key, which at least stops a
        // replay.
        let id = request.header(Verifier::SLACK_SIGNED_HASH_HEADER);
        let envelope = json!({ "envelope_id": id, "type": kind, "payload": payload });
        let answer = |responder: Arc<Responder>| async move {
            match responder.take(&envelope).await {
                Ok(answer) => Response::ok(answer),
                Err(Unacknowledged::NotUnderstood) => not_understood(),
                Err(Unacknowledged::NotStored) => Response::not_stored(),
            }
        };
        self.endpoint.enter(answer).await
    }

    fn verify(&self, request: &Request) -> Result<(), &'static str> {
        const UNSIGNED: &str = "It is not signed with SLACK_SIGNING_SECRET.";
        let body = str::from_utf8(&request.body).map_err(|_| UNSIGNED)?;
        let signature = request.header(Verifier::SLACK_SIGNED_HASH_HEADER);
        match self.verifier.verify(signature, body, request.header(Verifier::SLACK_SIGNED_TIMESTAMP)) {
            Ok(()) => Ok(()),
            Err(SlackEventSignatureVerifierError::IncorrectOrExpiredTimestampError(_)) => {
                Err("Its timestamp is more than 5 minutes off: it is a replay, or the bot's clock is wrong.")
            }
            Err(_) => Err(UNSIGNED),
        }
    }
}

fn not_understood() -> Response {
    Response::refusal(StatusCode::BAD_REQUEST, "It is not a command, a press, a form or an event.")
}

async fn watch(api: &Api, link: &LinkState) {
    link.set(Ok(()));
    loop {
        tokio::time::sleep(BETWEEN_CHECKS).await;
        match api.call("auth.test", &json!({})).await {
            Ok(_) => link.set(Ok(())),
            Err(failure) => link.report(failure).await,
        }
    }
}
