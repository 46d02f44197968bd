//! One call of a model over HTTP, with its retries. Each try is metered first.

use std::io;
use std::time::{Duration, SystemTime};

use loopbot_http::root_cause;
use loopbot_model::{Exit, Usage};
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Url};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::time::sleep;

use super::{Dialect, Question, Supervisor};
use crate::agent::retry::{FailedCall, Failure, Retries};
use crate::blocking;

const MOST_MIB: usize = 4;
const CONNECT: Duration = Duration::from_secs(10);
/// OpenAI's error code for a 429 that means the account has no credit, so waiting will not help.
const NO_CREDIT: &str = "insufficient_quota";

pub(super) struct Endpoint {
    client: Client,
    url: Url,
    sign: fn(RequestBuilder, Option<&str>) -> RequestBuilder,
}

struct Reply {
    status: u16,
    wait: Option<Duration>,
    /// This is `None` if the body is too long.
    body: Option<Vec<u8>>,
}

impl Endpoint {
    pub async fn new<D: Dialect>(question: &Question<'_>) -> Result<Self, Exit> {
        if let (Some(key), Some(name)) = (&question.key, &question.work.agent.api_key_env)
            && !key.expose_secret().bytes().all(|byte| byte.is_ascii_graphic())
        {
            return Err(Exit::Denied(format!("`{name}` holds a space or a line break; put only the key in it")));
        }
        let url = Url::parse(&D::url(question.base_url()));
        let url = url.map_err(|error| Exit::NotStarted(format!("its `base_url` is not valid: {error}")))?;
        let builder = loopbot_http::client_for(&url).connect_timeout(CONNECT);
        // Building the client reads the system's certificates, which blocks.
        let client = blocking(|| builder.build().map_err(io::Error::other)).await;
        let client = client.map_err(|error| Exit::NotStarted(format!("no HTTP client: {}", root_cause(&error))))?;
        Ok(Self { client, url, sign: D::sign })
    }

    /// Posts a request, with retries, and returns the body of the successful reply. The caller must count that reply's
    /// usage.
    pub async fn post(
        &self,
        body: &str,
        question: &Question<'_>,
        supervisor: &mut Supervisor,
    ) -> Result<Vec<u8>, Exit> {
        let unseen = Usage::guessed(body.len(), None, question.work.agent.price);
        let mut retries = Retries::default();
        loop {
            supervisor.meter(unseen).await?;
            supervisor.note(&format!("asking {}", question.model()?)).await;
            let request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
            let sent = supervisor.within(self.send(request.body(body.to_owned()), question)).await;
            let failed_call = match sent {
                Ok(Ok(Reply { status: 200..300, body: Some(body), .. })) => return Ok(body),
                Ok(Ok(Reply { status: 200..300, body: None, .. })) => {
                    supervisor.used = supervisor.used + unseen;
                    return Err(Exit::NoAnswer(format!("the reply is longer than {MOST_MIB} MiB")));
                }
                Ok(Ok(Reply { status, wait, body })) => {
                    let body = body.unwrap_or_default();
                    let said = match status {
                        300..400 => "a redirect, which is not followed; set `base_url` to the final address".into(),
                        _ => complaint(&body),
                    };
                    let failed_call = FailedCall { failure: Failure::Status(status), said, wait };
                    if serde_json::from_slice::<Value>(&body).is_ok_and(|body| body["error"]["code"] == NO_CREDIT) {
                        return Err(failed_call.into_exit(question));
                    }
                    failed_call
                }
                Ok(Err(error)) => broken(error),
                Err(exit) => {
                    supervisor.used = supervisor.used + unseen;
                    return Err(exit);
                }
            };
            if failed_call.failure.may_have_cost() {
                supervisor.used = supervisor.used + unseen;
            }
            let wait = retries.after(failed_call, question, supervisor).await?;
            supervisor.note(&format!("waiting {:.1} s", wait.as_secs_f64())).await;
            supervisor.within(sleep(wait)).await?;
        }
    }

    /// Makes one GET request to the same server. Returns `None` if it does not answer with JSON.
    pub async fn get(&self, url: &str, question: &Question<'_>) -> Option<Value> {
        let reply = self.send(self.client.get(url).timeout(CONNECT), question).await.ok()?;
        serde_json::from_slice(&reply.body?).ok()
    }

    async fn send(&self, request: RequestBuilder, question: &Question<'_>) -> reqwest::Result<Reply> {
        let mut response = (self.sign)(request, question.key.as_ref().map(ExposeSecret::expose_secret)).send().await?;
        let status = response.status().as_u16();
        let wait = retry_after(response.headers());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > MOST_MIB << 20 {
                return Ok(Reply { status, wait, body: None });
            }
        }
        Ok(Reply { status, wait, body: Some(body) })
    }
}

fn broken(error: reqwest::Error) -> FailedCall {
    let was_sent = !error.is_connect() && !error.is_builder();
    let cause = root_cause(&error.without_url());
    if was_sent {
        return FailedCall { failure: Failure::Lost, said: format!("the connection broke: {cause}"), wait: None };
    }
    FailedCall { failure: Failure::NoConnection, said: cause, wait: None }
}

/// Reads the `Retry-After` header, which holds either seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let told = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match told.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => Some(httpdate::parse_http_date(told).ok()?.duration_since(SystemTime::now()).unwrap_or_default()),
    }
}

/// The message in an error's body, wherever this server puts it.
pub(super) fn complaint(body: &[u8]) -> String {
    let json = serde_json::from_slice::<Value>(body).unwrap_or_default();
    let message = [&json["error"]["message"], &json["error"], &json["message"]].into_iter().find_map(Value::as_str);
    message.map_or_else(|| String::from_utf8_lossy(body).into_owned(), Into::into)
}
