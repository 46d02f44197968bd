//! `POST /chat/slack` and `POST /chat/telegram`, for a platform that calls the bot. Each checks its own callers.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router};
use loopbot_chat::{Chat, Request, Response};

use crate::http::{LONGEST_READ, MOST_BYTES, read};

pub(crate) fn routes(chats: Vec<Arc<dyn Chat>>) -> Router {
    Router::new().route("/chat/{platform}", post(call)).with_state(chats)
}

async fn call(
    State(chats): State<Vec<Arc<dyn Chat>>>,
    Path(platform): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> axum::response::Response {
    let chat = chats.iter().find(|chat| chat.platform().as_str() == platform);
    let Response { status, body } = match (chat, tokio::time::timeout(LONGEST_READ, read(body, MOST_BYTES)).await) {
        (None, _) => Response::not_called(),
        (Some(chat), Ok(Ok(Some(body)))) => chat.called(Request { headers, body }).await,
        (Some(_), Ok(Ok(None))) => Response::refusal(StatusCode::PAYLOAD_TOO_LARGE, "The body is over 1 MiB."),
        (Some(_), _) => Response::refusal(StatusCode::BAD_REQUEST, "The body did not arrive whole."),
    };
    match body {
        Some(body) => (status, Json(body)).into_response(),
        None => status.into_response(),
    }
}
