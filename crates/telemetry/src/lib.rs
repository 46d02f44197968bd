//! Metrics, traces and failures as monitoring services take them, and what those services report.
//!
//! It never knows where anything is stored, or when to try again: each call is one attempt.

mod http;
pub mod metrics;
#[cfg(feature = "otlp")]
mod otlp;
mod reports;
#[cfg(feature = "sentry")]
mod sentry;
#[cfg(feature = "otlp")]
mod trace;

use std::time::Duration;

use loopbot_model::{Config, Escalation, Event, JobStart, Loop, Run, Sink, Timestamp, TraceSegment};
use secrecy::SecretString;

pub use http::{Client, Failure};

/// The sinks that this build can send to.
pub const BUILT: &[Sink] = &[
    #[cfg(feature = "sentry")]
    Sink::Sentry,
    #[cfg(feature = "otlp")]
    Sink::LangSmith,
    #[cfg(feature = "otlp")]
    Sink::Collector,
];

/// All that one call to a sink needs.
pub struct Call<'a> {
    pub sink: Sink,
    /// The DSN, the project or the collector's address.
    pub setting: &'a str,
    /// The token for the sink's API, or why there is none.
    pub token: Result<SecretString, String>,
    pub config: &'a Config,
    pub now: Timestamp,
    pub patience: Duration,
    /// This is applied to all text that is sent, and to all that comes back.
    pub mask: &'a (dyn Fn(&str) -> String + Sync),
}

pub enum Payload<'a> {
    Trace(Record<'a>),
    Failure(&'a Escalation),
}

/// What is stored of a run.
pub struct Record<'a> {
    pub segment: TraceSegment,
    pub run: &'a Run,
    pub manifest: &'a Loop,
    pub starts: &'a [JobStart],
    /// The run's events, oldest first.
    pub events: &'a [(Timestamp, Event)],
}

impl Client {
    #[cfg_attr(not(any(feature = "otlp", feature = "sentry")), allow(clippy::match_single_binding))]
    pub async fn send(&self, call: &Call<'_>, payload: Payload<'_>) -> Result<(), Failure> {
        match payload {
            #[cfg(feature = "otlp")]
            Payload::Trace(record) => self.send_trace(call, &record).await,
            #[cfg(feature = "sentry")]
            Payload::Failure(escalation) => self.send_failure(call, escalation).await,
            #[cfg(not(all(feature = "otlp", feature = "sentry")))]
            _ => Err(Failure::for_good(format!("this build lacks the feature `{}`", call.sink.feature()))),
        }
    }
}
