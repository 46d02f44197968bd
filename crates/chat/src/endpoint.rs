//! For a platform that calls the bot over HTTP: its requests, and when they are let in.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use tokio_util::task::TaskTracker;

/// Anyone can send forgeries, and must not be able to fill the log with them.
const BETWEEN_COMPLAINTS: Duration = Duration::from_secs(60);

pub struct Request {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Request {
    /// Returns a header's value, or an empty string if it is missing.
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: StatusCode,
    pub body: Option<Value>,
}

impl Response {
    pub(crate) fn ok(body: Option<Value>) -> Self {
        Self { status: StatusCode::OK, body }
    }

    pub fn refusal(status: StatusCode, why: &str) -> Self {
        Self { status, body: Some(json!({ "error": why })) }
    }

    pub(crate) fn not_stored() -> Self {
        Self::refusal(StatusCode::SERVICE_UNAVAILABLE, "That could not be stored. Send it again.")
    }

    pub fn not_called() -> Self {
        Self::refusal(StatusCode::NOT_FOUND, "The config does not have that platform call the bot over HTTP.")
    }
}

/// Passes requests to a handler of type `T` for as long as the platform's `listen` runs.
pub(crate) struct HttpEndpoint<T> {
    inside: Mutex<Option<(Arc<T>, TaskTracker)>>,
    complained: Mutex<Option<Instant>>,
}

impl<T> HttpEndpoint<T> {
    pub fn shut() -> Self {
        Self { inside: Mutex::default(), complained: Mutex::default() }
    }

    /// Accepts requests until `meanwhile` ends, and then waits for those in progress.
    pub async fn open_during(&self, inside: Arc<T>, meanwhile: impl Future) {
        let in_hand = TaskTracker::new();
        *self.inside.lock().unwrap_or_else(PoisonError::into_inner) = Some((inside, in_hand.clone()));
        meanwhile.await;
        *self.inside.lock().unwrap_or_else(PoisonError::into_inner) = None;
        in_hand.close();
        in_hand.wait().await;
    }

    /// Handles a request in its own task, so that a caller who hangs up cannot leave an input stored but unanswered.
    pub async fn enter<F>(&self, handle: impl FnOnce(Arc<T>) -> F) -> Response
    where
        F: Future<Output = Response> + Send + 'static,
    {
        let task = match &*self.inside.lock().unwrap_or_else(PoisonError::into_inner) {
            Some((inside, in_hand)) => in_hand.spawn(handle(inside.clone())),
            None => return Response::refusal(StatusCode::SERVICE_UNAVAILABLE, "The bot is starting or stopping."),
        };
        task.await.unwrap_or_else(|panic| {
            tracing::error!(%panic, "a chat's request was not handled");
            Response::not_stored()
        })
    }

    /// Refuses a request that does not prove its sender. The link's state is unaffected, as anyone can send such a
    /// request.
    pub fn refuse_unsigned(&self, why: &str) -> Response {
        let mut complained = self.complained.lock().unwrap_or_else(PoisonError::into_inner);
        if complained.is_none_or(|at| at.elapsed() >= BETWEEN_COMPLAINTS) {
            *complained = Some(Instant::now());
            tracing::warn!(why, "refused a request to a chat's path; more in the next minute are not logged");
        }
        Response::refusal(StatusCode::UNAUTHORIZED, why)
    }
}
