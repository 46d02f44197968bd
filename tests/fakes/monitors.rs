//! Sentry, LangSmith and an OTLP collector on one port. A request that is not in the documented form is a fault.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::Json;
use axum::body::Bytes;
use axum::extract::Query;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use loopbot_model::Timestamp;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::any_value;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::{Value, json};

pub const SENTRY_TOKEN: &str = "made-up-sentry-token";
pub const LANGSMITH_KEY: &str = "made-up-langsmith-key";
const PROTOBUF: &str = "application/x-protobuf";

#[derive(Clone, Copy, Default)]
pub enum Mood {
    #[default]
    Well,
    /// It also quotes the request's keys back.
    Answers(u16),
    Throttles {
        seconds: u32,
    },
    RejectsSpans,
    /// With 200, as a proxy before it may.
    AsksToSignIn,
    Hangs,
}

#[derive(Clone)]
pub struct Trace {
    /// `None` at the collector.
    pub project: Option<String>,
    pub spans: Vec<Span>,
}

#[derive(Default)]
pub struct State {
    pub mood: Mood,
    pub requests: usize,
    /// If set, the LangSmith key is for a whole organization, and each request must name this workspace.
    pub workspace: Option<&'static str>,
    /// Each with its project's number.
    pub events: Vec<(u64, Value)>,
    pub traces: Vec<Trace>,
    pub faults: Vec<String>,
}

pub struct Monitors {
    address: String,
    state: Arc<Mutex<State>>,
}

fn must(holds: bool, what: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("it must have {what}")) }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn json_in(bytes: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(bytes).map_err(|why| why.to_string())
}

impl Monitors {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("a bound address").to_string();
        let state = Arc::default();
        let shared: Arc<Mutex<State>> = Arc::clone(&state);
        let take = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let answer = shared.lock().expect("no panic").answer(&method, &uri, &headers, &body);
            match answer {
                Some(answer) => answer,
                None => std::future::pending().await,
            }
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(take)).into_future());
        Self { address, state }
    }

    pub fn dsn(&self, project: u64) -> String {
        format!("http://publickey@{}/{project}", self.address)
    }

    /// The tables that point both APIs here.
    pub fn apis(&self) -> String {
        let at = &self.address;
        format!(
            "[sentry]\napi_url = 'http://{at}'\norganization = 'acme'\n[langsmith]\napi_url = 'http://{at}/api/v1'\n"
        )
    }

    pub fn collector(&self) -> String {
        format!("[otlp]\nurl = 'http://{}/v1/traces'\n", self.address)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        let state = self.state.lock().expect("no panic");
        assert_eq!(state.faults, [""; 0]);
        state
    }
}

impl State {
    fn answer(&mut self, method: &Method, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Option<Response> {
        self.requests += 1;
        Some(match self.mood {
            Mood::Hangs => return None,
            Mood::AsksToSignIn => axum::response::Html("<form>").into_response(),
            Mood::Answers(status) => {
                let keys = [header(headers, "x-api-key"), header(headers, "authorization")].concat();
                (StatusCode::from_u16(status).expect("a status"), format!("no {keys}")).into_response()
            }
            Mood::Throttles { seconds } => {
                (StatusCode::TOO_MANY_REQUESTS, [("retry-after", seconds.to_string())]).into_response()
            }
            Mood::RejectsSpans => {
                let partial_success =
                    Some(ExportTracePartialSuccess { rejected_spans: 2, error_message: "old".into() });
                ([("content-type", PROTOBUF)], ExportTraceServiceResponse { partial_success }.encode_to_vec())
                    .into_response()
            }
            Mood::Well => self.route(method, uri, headers, body).unwrap_or_else(|fault| {
                self.faults.push(format!("{method} {uri}: {fault}"));
                StatusCode::BAD_REQUEST.into_response()
            }),
        })
    }

    fn route(&mut self, method: &Method, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Result<Response, String> {
        let Query(query) = Query::<BTreeMap<String, String>>::try_from_uri(uri).map_err(|why| why.to_string())?;
        let path = uri.path().split('/').skip(1).collect::<Vec<_>>();
        let asked = |key| query.get(key).cloned();
        let is_for_langsmith = uri.path().starts_with("/api/v1/");
        must(header(headers, "x-api-key") == if is_for_langsmith { LANGSMITH_KEY } else { "" }, "the right key")?;
        if is_for_langsmith && self.workspace.is_some_and(|id| id != header(headers, "x-tenant-id")) {
            return Ok(
                (StatusCode::FORBIDDEN, Json(json!({"error": "org_scoped_key_requires_workspace"}))).into_response()
            );
        }
        let answer = match (method.as_str(), &path[..]) {
            ("POST", ["api", project, "envelope", ""]) => self.take_envelope(project, headers, body)?,
            ("POST", ["v1", "traces"]) => return self.take_trace(None, headers, body),
            ("POST", ["api", "v1", "otel", "v1", "traces"]) => {
                return self.take_trace(Some(header(headers, "langsmith-project").into()), headers, body);
            }
            ("GET", ["api", "0", "organizations", "acme", "issues", ""]) => {
                must(header(headers, "authorization") == format!("Bearer {SENTRY_TOKEN}"), "the token")?;
                let is_wanted = |(project, event): &&(u64, Value)| {
                    let search = format!("is:unresolved loop:{}", event["tags"]["loop"].as_str().unwrap_or_default());
                    (asked("project"), asked("query")) == (Some(project.to_string()), Some(search))
                };
                let issues = self.events.iter().filter(is_wanted).map(|(_, event)| {
                    (event["fingerprint"].to_string(), json!({"id": "1", "title": event["message"], "count": "1"}))
                });
                issues.collect::<BTreeMap<_, _>>().into_values().collect()
            }
            ("GET", ["api", "v1", "sessions"]) => {
                let known = self.traces.iter().filter_map(|trace| trace.project.clone());
                let named = known.filter(|name| Some(name) == asked("name").as_ref()).take(1);
                named.map(|name| json!({"id": format!("id of {name}"), "name": name})).collect()
            }
            ("POST", ["api", "v1", "runs", "stats"]) => self.stats(&json_in(body)?)?,
            _ => return Err("there is no such route".into()),
        };
        Ok(Json(answer).into_response())
    }

    fn take_envelope(&mut self, project: &str, headers: &HeaderMap, body: &[u8]) -> Result<Value, String> {
        let auth = header(headers, "x-sentry-auth");
        let is_signed = ["Sentry ", "sentry_key=publickey", "sentry_version=7"].iter().all(|part| auth.contains(part));
        must(is_signed && header(headers, "content-type") == "application/x-sentry-envelope", "Sentry's headers")?;
        let [envelope, item, payload] = body.trim_ascii_end().split(|byte| *byte == b'\n').collect::<Vec<_>>()[..]
        else {
            return Err("an envelope of one item has three lines".into());
        };
        let envelope = json_in(envelope)?;
        let item = json_in(item)?;
        let event = json_in(payload)?;
        must(item["type"] == "event" && item["length"] == payload.len(), "an event, and its length")?;
        let id = |of: &Value| of["event_id"].as_str().unwrap_or_default().replace('-', "");
        must(
            id(&event).len() == 32 && id(&event) == id(&envelope) && event["timestamp"].is_number(),
            "an id and a time",
        )?;
        self.events.push((project.parse().map_err(|_| "a project is a number")?, event));
        Ok(json!({"id": id(&envelope)}))
    }

    fn take_trace(&mut self, project: Option<String>, headers: &HeaderMap, body: &[u8]) -> Result<Response, String> {
        must(header(headers, "content-type") == PROTOBUF, "protobuf")?;
        let request = ExportTraceServiceRequest::decode(body).map_err(|why| why.to_string())?;
        let scopes = request.resource_spans.into_iter().flat_map(|each| each.scope_spans);
        let spans: Vec<_> = scopes.flat_map(|each| each.spans).collect();
        must(spans.iter().filter(|span| span.parent_span_id.is_empty()).count() == 1, "one root")?;
        for span in &spans {
            let all =
                || self.traces.iter().filter(|old| old.project == project).flat_map(|old| &old.spans).chain(&spans);
            must(span.trace_id.len() == 16 && span.span_id.len() == 8, "ids of 16 and 8 bytes")?;
            must(all().filter(|other| other.span_id == span.span_id).count() == 1, "a new id for each span")?;
            let parent = spans.iter().find(|each| each.span_id == span.parent_span_id);
            let parent = parent.or(span.parent_span_id.is_empty().then_some(span)).ok_or("a span has no parent")?;
            let times = [parent.start_time_unix_nano, span.start_time_unix_nano, span.end_time_unix_nano];
            must(times.is_sorted() && times[2] <= parent.end_time_unix_nano, "each span within its parent")?;
        }
        self.traces.push(Trace { project, spans });
        Ok(([("content-type", PROTOBUF)], ExportTraceServiceResponse::default().encode_to_vec()).into_response())
    }

    fn stats(&self, query: &Value) -> Result<Value, String> {
        let since = serde_json::from_value::<Timestamp>(query["start_time"].clone());
        must(query["is_root"] == true && since.is_ok(), "only roots, since a time")?;
        let is_wanted = |trace: &&Trace| {
            query["session"] == json!([format!("id of {}", trace.project.as_deref().unwrap_or_default())])
                && query["filter"] == format!("eq(name, \"{}\")", trace.spans[0].name)
        };
        let has_failed = |trace: &&Trace| trace.spans[0].events.iter().any(|event| event.name == "exception");
        let wanted = || self.traces.iter().filter(is_wanted);
        let rate = wanted().filter(has_failed).count() as f64 / wanted().count() as f64;
        Ok(json!({"run_count": wanted().count(), "error_rate": rate, "total_tokens": null}))
    }
}

impl Trace {
    /// One line for each span, indented under its parent, with the attributes that `shows` picks.
    pub fn outline(&self, shows: impl Fn(&str) -> bool) -> String {
        let line = |span: &Span| {
            let parent = |span: &&Span| self.spans.iter().find(|each| each.span_id == span.parent_span_id);
            let indent = "  ".repeat(std::iter::successors(Some(span), parent).count() - 1);
            let attributes = span.attributes.iter().filter(|each| shows(&each.key)).map(|each| {
                match each.value.clone().and_then(|value| value.value) {
                    Some(any_value::Value::StringValue(text)) => format!(" {}={text}", each.key),
                    Some(any_value::Value::IntValue(number)) => format!(" {}={number}", each.key),
                    Some(any_value::Value::BoolValue(flag)) => format!(" {}={flag}", each.key),
                    other => panic!("{} holds {other:?}", each.key),
                }
            });
            format!("{indent}{}{}\n", span.name, attributes.collect::<String>())
        };
        self.spans.iter().map(line).collect()
    }
}
