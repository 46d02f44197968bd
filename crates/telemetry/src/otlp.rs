//! A trace as OTLP over HTTP, in protobuf.

use std::time::Duration;

use loopbot_model::{Sha256, Sink, Timestamp, TraceSegment, time};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{
    self as wire, ResourceSpans, ScopeSpans, span::SpanKind, status::StatusCode,
};
use prost::Message;
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde_json::{Value, json};
use url::Url;

use crate::trace::{Kind, Span};
use crate::{Call, Client, Failure, Record};

const PROTOBUF: &str = "application/x-protobuf";
/// LangSmith refuses what began over a day ago.
const OLDEST_FOR_LANGSMITH: Duration = Duration::from_secs(23 * 3600);

impl Client {
    pub(crate) async fn send_trace(&self, call: &Call<'_>, record: &Record<'_>) -> Result<(), Failure> {
        let mut root = record.trace(call.config);
        let request = if call.sink == Sink::LangSmith {
            bring_forward(&mut root, call.now - OLDEST_FOR_LANGSMITH);
            self.to_langsmith(call, Method::POST, &["otel", "v1", "traces"])?.header("langsmith-project", call.setting)
        } else {
            self.request(Method::POST, Url::parse(call.setting).map_err(|why| Failure::for_now(why.to_string()))?)?
        };
        let request = request.header(CONTENT_TYPE, PROTOBUF).body(encode(call, record.segment, &root));
        let reply = match call.perform(request).await {
            // LangSmith already has these ids, from an earlier try whose answer was lost.
            Err(Failure { status: Some(409), .. }) if call.sink == Sink::LangSmith => return Ok(()),
            reply => reply?,
        };
        if reply.headers.get(CONTENT_TYPE).is_none_or(|kind| kind != PROTOBUF) {
            return Ok(());
        }
        let answer = ExportTraceServiceResponse::decode(&reply.body[..])
            .map_err(|_| Failure::for_good("its answer cannot be read"))?;
        match answer.partial_success.filter(|partial| partial.rejected_spans > 0) {
            Some(partial) => Err(Failure::for_good(format!(
                "it rejected {} of the spans: {}",
                partial.rejected_spans,
                call.quote(&partial.error_message)
            ))),
            None => Ok(()),
        }
    }
}

/// Moves a span that began before `horizon` to begin there, and records its real start. A span that also ended before
/// `horizon` keeps its length.
fn bring_forward(span: &mut Span, horizon: Timestamp) {
    if span.start < horizon {
        span.attributes.push(("loopbot.really_began_at", json!(span.start)));
        if span.end < horizon {
            span.end = time::after(horizon, time::between(span.start, span.end).min(OLDEST_FOR_LANGSMITH));
        }
        span.start = horizon;
    }
    span.children.iter_mut().for_each(|child| bring_forward(child, horizon));
    span.end = span.children.iter().map(|child| child.end).fold(span.end, Timestamp::max);
}

fn encode(call: &Call, segment: TraceSegment, root: &Span) -> Vec<u8> {
    let trace_id = match segment.extensions {
        0 => segment.run.0.as_bytes().to_vec(),
        nth => Sha256::of(format!("{} {nth}", segment.run)).bytes()[..16].to_vec(),
    };
    let mut encoder = Encoder { call, trace_id, spans: Vec::new() };
    encoder.add(root, &[]);
    let name = "loopbot";
    let version = env!("CARGO_PKG_VERSION");
    let attributes = encoder.attributes([("service.name", json!(name)), ("service.version", json!(version))].iter());
    let scope = InstrumentationScope { name: name.into(), version: version.into(), ..Default::default() };
    let all = ResourceSpans {
        resource: Some(Resource { attributes, ..Default::default() }),
        scope_spans: vec![ScopeSpans { scope: Some(scope), spans: encoder.spans, ..Default::default() }],
        ..Default::default()
    };
    ExportTraceServiceRequest { resource_spans: vec![all] }.encode_to_vec()
}

struct Encoder<'a> {
    call: &'a Call<'a>,
    trace_id: Vec<u8>,
    spans: Vec<wire::Span>,
}

impl Encoder<'_> {
    fn add(&mut self, span: &Span, parent: &[u8]) {
        // The id is the same at each try, so that a second copy can be told from a new span.
        let id = Sha256::of_parts([&self.trace_id[..], &self.spans.len().to_be_bytes()]).bytes()[..8].to_vec();
        let (kind, langsmith_kind) = match span.kind {
            Kind::Group => (SpanKind::Internal, "chain"),
            Kind::Process => (SpanKind::Internal, "tool"),
            Kind::Model => (SpanKind::Client, "llm"),
        };
        let more = [
            ("error.type", json!(span.error)),
            ("langsmith.span.kind", json!((self.call.sink == Sink::LangSmith).then_some(langsmith_kind))),
        ];
        // LangSmith takes a span's error from this event.
        let exception = |error: &str| wire::span::Event {
            name: "exception".into(),
            time_unix_nano: nanos(span.end),
            attributes: self.attributes([("exception.message", json!(error))].iter()),
            ..Default::default()
        };
        let encoded = wire::Span {
            trace_id: self.trace_id.clone(),
            span_id: id.clone(),
            parent_span_id: parent.to_vec(),
            name: (self.call.mask)(&span.name),
            kind: kind.into(),
            start_time_unix_nano: nanos(span.start),
            end_time_unix_nano: nanos(span.end),
            attributes: self.attributes(span.attributes.iter().chain(&more)),
            events: span.error.map(exception).into_iter().collect(),
            status: span.error.map(|error| wire::Status { message: error.into(), code: StatusCode::Error.into() }),
            ..Default::default()
        };
        self.spans.push(encoded);
        span.children.iter().for_each(|child| self.add(child, &id));
    }

    fn attributes<'v>(&self, all: impl Iterator<Item = &'v (&'static str, Value)>) -> Vec<KeyValue> {
        let attribute = |(key, value): &(&str, Value)| {
            let value = match value {
                Value::String(text) => any_value::Value::StringValue((self.call.mask)(text)),
                Value::Bool(flag) => any_value::Value::BoolValue(*flag),
                other => any_value::Value::IntValue(other.as_i64()?),
            };
            // LangSmith can filter by an attribute that has this prefix.
            let key = match key.strip_prefix("loopbot.") {
                Some(own) if self.call.sink == Sink::LangSmith => format!("langsmith.metadata.{own}"),
                _ => (*key).to_owned(),
            };
            Some(KeyValue { key, value: Some(AnyValue { value: Some(value) }), ..Default::default() })
        };
        all.filter_map(attribute).collect()
    }
}

fn nanos(at: Timestamp) -> u64 {
    at.timestamp_nanos_opt().unwrap_or(i64::MAX).max(0).cast_unsigned()
}
