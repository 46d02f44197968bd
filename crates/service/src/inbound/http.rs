//! The HTTP port: `GET /healthz`, `GET /metrics`, `POST /hooks/LOOP` and `POST /chat/PLATFORM`.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::StreamExt;
use loopbot_chat::Chat;
use loopbot_model::LoopName;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::base::Base;
use crate::inbound::webhooks::{Declined, Webhooks};
use crate::observe::metrics::Metrics;

/// The size limit for a request from a chat platform.
const MOST_BYTES: usize = 1024 * 1024;
/// The size limit for a webhook's event. It is enough for a storm of about 20,000 alerts.
const MOST_EVENT_MIB: usize = 16;
/// A sender that is cut off in mid-body sees a broken pipe instead of the answer, so this much is read and dropped.
const MOST_DROPPED: usize = 128 << 20;
const LONGEST_READ: Duration = Duration::from_secs(30);

pub(crate) fn routes(
    base: Arc<Base>,
    metrics: Arc<Metrics>,
    webhooks: Arc<Webhooks>,
    chats: Vec<Arc<dyn Chat>>,
) -> Router {
    Router::new()
        .route("/healthz", get(healthz).with_state(base))
        .route("/metrics", get(scrape).with_state(metrics))
        .route("/hooks/{name}", post(hook).with_state(webhooks))
        .route("/chat/{platform}", post(chat_call).with_state(chats))
}

pub(crate) async fn serve_http(listener: TcpListener, routes: Router, stop: CancellationToken) {
    if let Some(Err(error)) = stop.run_until_cancelled(axum::serve(listener, routes).into_future()).await {
        tracing::error!(%error, "the HTTP port has stopped working");
    }
}

async fn healthz(State(base): State<Arc<Base>>) -> Response {
    let problems = base.health.problems();
    let status = if problems.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Json(json!({"ok": problems.is_empty(), "problems": problems}))).into_response()
}

async fn scrape(State(metrics): State<Arc<Metrics>>) -> Response {
    match metrics.page().await {
        Ok(page) => ([(header::CONTENT_TYPE, loopbot_telemetry::metrics::CONTENT_TYPE)], page).into_response(),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why).into_response(),
    }
}

/// Handles a call from a chat platform. Each platform's code authenticates its own callers.
async fn chat_call(
    State(chats): State<Vec<Arc<dyn Chat>>>,
    Path(platform): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let chat = chats.iter().find(|chat| chat.platform().as_str() == platform);
    let loopbot_chat::Response { status, body } =
        match (chat, tokio::time::timeout(LONGEST_READ, read(body, MOST_BYTES)).await) {
            (None, _) => loopbot_chat::Response::not_called(),
            (Some(chat), Ok(Ok(Some(body)))) => chat.called(loopbot_chat::Request { headers, body }).await,
            (Some(_), Ok(Ok(None))) => {
                loopbot_chat::Response::refusal(StatusCode::PAYLOAD_TOO_LARGE, "The body is over 1 MiB.")
            }
            (Some(_), _) => loopbot_chat::Response::refusal(StatusCode::BAD_REQUEST, "The body did not arrive whole."),
        };
    match body {
        Some(body) => (status, Json(body)).into_response(),
        None => status.into_response(),
    }
}

fn refuse(status: StatusCode, why: &str) -> Response {
    (status, Json(json!({"error": why}))).into_response()
}

async fn hook(
    State(webhooks): State<Arc<Webhooks>>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let authorization = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token =
        authorization.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token.trim());
    let name = LoopName::from(name);
    let caller = webhooks.admit(&name, token).await;
    let is_admitted = caller.is_ok();
    let read = tokio::time::timeout(LONGEST_READ, read(body, if is_admitted { MOST_EVENT_MIB << 20 } else { 0 })).await;
    let key = headers.get("idempotency-key").map(|key| key.as_bytes()).filter(|key| !key.is_empty());
    let accepted = match (caller, read) {
        (Err(declined), _) => Err(declined),
        (Ok(caller), Ok(Ok(Some(bytes)))) => webhooks.accept(caller, key, &bytes).await,
        (Ok(_), Ok(Ok(None))) => Err(Declined::TooLarge(format!("The body is over {MOST_EVENT_MIB} MiB."))),
        (Ok(_), _) => Err(Declined::BadBody("The body did not arrive whole.".into())),
    };
    // A caller with no token must not be able to wake anyone.
    if let Err(Declined::BadBody(why) | Declined::TooLarge(why) | Declined::Full(why)) = &accepted
        && let Err(error) = webhooks.refused_event(&name, why).await
    {
        tracing::error!(%name, why, %error, "a webhook's event was refused, and that could not be escalated");
    }
    match accepted {
        Ok(is_new) => (StatusCode::ACCEPTED, Json(json!({"duplicate": !is_new}))).into_response(),
        Err(Declined::NoSuchHook) => refuse(StatusCode::NOT_FOUND, "No loop of that name has a webhook."),
        Err(Declined::WrongToken) => {
            let why = "Send the loop's token as `Authorization: Bearer TOKEN`.";
            ([(header::WWW_AUTHENTICATE, "Bearer")], refuse(StatusCode::UNAUTHORIZED, why)).into_response()
        }
        Err(Declined::BadBody(why)) => refuse(StatusCode::BAD_REQUEST, &why),
        Err(Declined::TooLarge(why)) => refuse(StatusCode::PAYLOAD_TOO_LARGE, &why),
        Err(Declined::Full(why) | Declined::Unavailable(why)) => refuse(StatusCode::SERVICE_UNAVAILABLE, &why),
    }
}

/// Reads a body, or returns `None` if it is longer than `most`.
async fn read(body: Body, most: usize) -> std::result::Result<Option<Vec<u8>>, axum::Error> {
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut length = 0;
    while let Some(chunk) = chunks.next().await.transpose()?.filter(|_| length < MOST_DROPPED) {
        length += chunk.len();
        if length <= most {
            bytes.extend(chunk);
        }
    }
    Ok((length <= most).then_some(bytes))
}
