//! Makes one request to a monitoring service, and decides whether a failure is worth a retry.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use loopbot_http::root_cause;
use loopbot_model::{text, time};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::ExposeSecret;
use url::Url;

use crate::Call;

const LANGSMITH: &str = "https://api.smith.langchain.com";
const MOST_BYTES: usize = 4 * 1024 * 1024;

/// Makes HTTP clients when first needed, and caches them by whether they bypass a proxy and whether they use TLS.
#[derive(Default)]
pub struct Client(Mutex<HashMap<(bool, bool), reqwest::Client>>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    /// The reason, with secrets masked and without the address.
    pub why: String,
    /// The least time to wait. `None` if the same request can never work.
    pub retry_after: Option<Duration>,
    pub status: Option<u16>,
}

pub(crate) struct Reply {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Failure {
    pub fn for_now(why: impl Into<String>) -> Self {
        Self { why: why.into(), retry_after: Some(Duration::ZERO), status: None }
    }

    pub fn for_good(why: impl Into<String>) -> Self {
        Self { why: why.into(), retry_after: None, status: None }
    }
}

impl Client {
    pub(crate) fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, Failure> {
        let kind = (url.host_str().is_some_and(loopbot_http::is_loopback), url.scheme() == "https");
        let mut made = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = made.get(&kind) {
            return Ok(client.request(method, url));
        }
        let client = loopbot_http::client_for(&url).build().map_err(|error| Failure::for_now(root_cause(&error)))?;
        Ok(made.entry(kind).or_insert(client).request(method, url))
    }

    pub(crate) fn to_langsmith(&self, call: &Call, method: Method, path: &[&str]) -> Result<RequestBuilder, Failure> {
        let api = call.config.telemetry.langsmith_api.as_ref().map_or(LANGSMITH, Url::as_str);
        let request = self.request(method, below(api, path)?)?.header("x-api-key", call.credential("")?);
        Ok(match call.config.telemetry.langsmith_workspace {
            Some(workspace) => request.header("x-tenant-id", workspace.to_string()),
            None => request,
        })
    }
}

impl Call<'_> {
    pub(crate) fn credential(&self, scheme: &str) -> Result<HeaderValue, Failure> {
        let token = self.token.as_ref().map_err(Failure::for_now)?;
        let mut value = HeaderValue::try_from(format!("{scheme}{}", token.expose_secret()))
            .map_err(|_| Failure::for_now("its token cannot be sent in a header"))?;
        value.set_sensitive(true);
        Ok(value)
    }

    /// Masks and shortens text from outside, so that it can be shown.
    pub(crate) fn quote(&self, said: &str) -> String {
        text::one_line(&(self.mask)(said), 160)
    }

    pub(crate) async fn perform(&self, request: RequestBuilder) -> Result<Reply, Failure> {
        let lost = |error: reqwest::Error| match error.is_timeout() {
            true => Failure::for_now(format!("it gave no answer in {}", time::in_words(self.patience))),
            false => Failure::for_now(self.quote(&root_cause(&error.without_url()))),
        };
        let mut response = request.timeout(self.patience).send().await.map_err(lost)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(lost)? {
            body.extend(chunk);
            if body.len() > MOST_BYTES {
                return Err(Failure::for_now("its answer is over 4 MiB"));
            }
        }
        let status = response.status();
        let headers = std::mem::take(response.headers_mut());
        // A sign-in page answers with success and HTML, although it has accepted nothing.
        if status.is_success()
            && headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
        {
            return Err(Failure::for_now("it answers with a web page; check its address"));
        }
        if status.is_success() {
            return Ok(Reply { headers, body });
        }
        let said = match String::from_utf8_lossy(&body) {
            said if said.contains("org_scoped_key_requires_workspace") => {
                "its key is for a whole organization, so set `workspace_id` under `[langsmith]`".into()
            }
            said => self.quote(&said),
        };
        let why = format!("it answers {status}{}{said}", if said.is_empty() { "" } else { ": " });
        // A wrong key or address can be corrected, so that is retried. A body that the service rejects is not.
        let retry_after = match status.as_u16() {
            400 | 409 | 413 | 415 | 422 => None,
            _ => Some(self.asked_wait(status, &headers)),
        };
        Err(Failure { why, retry_after, status: Some(status.as_u16()) })
    }

    fn asked_wait(&self, status: StatusCode, headers: &HeaderMap) -> Duration {
        let until = |date| httpdate::parse_http_date(date).ok()?.duration_since(SystemTime::from(self.now)).ok();
        let said = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        let asked = said.and_then(|said| said.parse().ok().map(Duration::from_secs).or_else(|| until(said)));
        asked.unwrap_or(Duration::from_secs(if status == StatusCode::TOO_MANY_REQUESTS { 60 } else { 0 }))
    }
}

/// Appends `path` to `base`, keeping any path that `base` has, as a self-hosted service's address does.
pub(crate) fn below(base: &str, path: &[&str]) -> Result<Url, Failure> {
    let bad = || Failure::for_now("its address is not a web address");
    let mut url = Url::parse(base).map_err(|_| bad())?;
    url.path_segments_mut().map_err(|()| bad())?.pop_if_empty().extend(path);
    Ok(url)
}
