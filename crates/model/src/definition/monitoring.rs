//! Where a loop's failures and traces go, and what those services say of it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::{Config, Escalation, Exit, HostName, Loop, LoopName, Reason, RunId, StepId, Timestamp, web_address, words};

words! {
    /// A service that the bot sends to.
    Sink {
        Sentry = "sentry",
        LangSmith = "langsmith",
        /// Any collector that takes OTLP. It gets every loop's traces.
        Collector = "otlp",
    }
}

/// The monitoring keys of a manifest, or of `[defaults]`. `None` means that a key is not set, and an empty value opts
/// out.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Monitoring {
    pub sentry_dsn: Option<String>,
    pub langsmith_project: Option<String>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Telemetry {
    /// The sinks that this build can send to.
    pub built: BTreeSet<Sink>,
    pub defaults: Monitoring,
    pub sentry_api: Option<Url>,
    pub sentry_organization: Option<String>,
    pub langsmith_api: Option<Url>,
    /// An API key that covers a whole organization needs a workspace id.
    pub langsmith_workspace: Option<uuid::Uuid>,
    pub collector: Option<Url>,
}

/// Something that a sink is to be told.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Export {
    Trace(TraceSegment),
    /// An escalation, as it was when the failure happened.
    Failure(Box<Escalation>),
}

/// The part of a run up to one ending. A run that is extended ends again, and each part is a trace of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceSegment {
    pub run: RunId,
    /// How many extensions came before this part.
    pub extensions: usize,
    pub ended_at: Timestamp,
    pub reason: Reason,
}

/// The start of a step's job. The job's end is recorded as an event.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobStart {
    pub serial: u32,
    pub step: StepId,
    pub host: Option<HostName>,
    pub at: Timestamp,
}

/// What a sink says of a loop.
#[derive(Debug, Clone, PartialEq)]
pub struct MonitorCheck {
    pub loop_name: LoopName,
    pub sink: Sink,
    pub word: MonitorStatus,
}

#[derive(Debug, Clone, PartialEq)]
pub enum MonitorStatus {
    OptedOut,
    /// Neither the manifest nor the config names this service.
    NotSet,
    /// The service was not checked, for this reason.
    NotChecked(String),
    /// The unresolved issues. If `has_more` is set, `count` covers only the first page.
    Issues {
        count: usize,
        has_more: bool,
        latest: Option<String>,
    },
    /// The traces of the last day.
    Traces {
        count: u64,
        failed: Option<u64>,
        tokens: Option<u64>,
    },
}

/// What a Sentry DSN says besides its key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Dsn {
    pub host: String,
    pub project: u64,
}

impl Dsn {
    pub fn parse(text: &str) -> Option<Self> {
        let url = web_address(text).filter(|url| !url.username().is_empty())?;
        let project = url.path().trim_end_matches('/').rsplit('/').next()?.parse().ok()?;
        Some(Self { host: url.host_str()?.to_owned(), project })
    }
}

impl Sink {
    /// The sinks that each loop chooses for itself.
    pub const CHOSEN: [Self; 2] = [Self::Sentry, Self::LangSmith];

    pub fn title(self) -> &'static str {
        match self {
            Self::Sentry => "Sentry",
            Self::LangSmith => "LangSmith",
            Self::Collector => "the OTLP collector",
        }
    }

    /// Returns the key that switches this sink on.
    pub fn key(self) -> &'static str {
        match self {
            Self::Sentry => "sentry_dsn",
            Self::LangSmith => "langsmith_project",
            Self::Collector => "[otlp]",
        }
    }

    /// Returns the cargo feature that this sink needs.
    pub fn feature(self) -> &'static str {
        if self == Self::Sentry { "sentry" } else { "otlp" }
    }

    /// Returns the name of the variable that holds this sink's API token.
    pub fn token(self) -> Option<&'static str> {
        match self {
            Self::Sentry => Some("SENTRY_AUTH_TOKEN"),
            Self::LangSmith => Some("LANGSMITH_API_KEY"),
            Self::Collector => None,
        }
    }

    /// Checks a value of this sink's key. Returns what is wrong with it, and the fix.
    pub fn mistake_in(self, value: &str) -> Option<(&'static str, &'static str)> {
        let fits_a_header =
            value.len() <= 200 && value.trim() == value && value.chars().all(|c| matches!(c, ' '..='~'));
        match self {
            _ if value.is_empty() => None,
            Self::Sentry if Dsn::parse(value).is_none() => {
                Some(("this is not a Sentry DSN", "It looks like `https://KEY@HOST/NUMBER`. Write `\"\"` to opt out."))
            }
            Self::LangSmith if !fits_a_header => Some((
                "this cannot be the name of a LangSmith project",
                "Use up to 200 ASCII characters, with no space at either end. Write `\"\"` to opt out.",
            )),
            _ => None,
        }
    }
}

impl Exit {
    pub const WORDS: [&str; 6] = ["passed", "failed", "timed_out", "cancelled", "not_started", "unknown"];

    /// Returns one of [`Self::WORDS`], so the result never holds text from outside.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Code(0) => "passed",
            Self::Code(_) | Self::Signal(_) | Self::NoAnswer(_) | Self::Denied(_) => "failed",
            Self::TimedOut => "timed_out",
            Self::Cancelled => "cancelled",
            Self::NotStarted(_) | Self::Unreachable(_) | Self::NoWorker(_) | Self::Moved(_) => "not_started",
            Self::Unknown(_) => "unknown",
        }
    }

    pub fn code(&self) -> Option<i32> {
        if let Self::Code(code) = self { Some(*code) } else { None }
    }
}

impl Monitoring {
    pub fn of(&self, sink: Sink) -> Option<&str> {
        match sink {
            Sink::Sentry => self.sentry_dsn.as_deref(),
            Sink::LangSmith => self.langsmith_project.as_deref(),
            Sink::Collector => None,
        }
    }
}

impl Telemetry {
    /// A warning and its fix, for a value that this build cannot act on.
    pub fn unbuilt(&self, sink: Sink, value: &str) -> Option<(String, String)> {
        let message = || format!("`{}` is set, but this build sends nothing to {}", sink.key(), sink.title());
        let help = || format!("Use a packaged build, or build with `--features {}`.", sink.feature());
        (!value.is_empty() && !self.built.contains(&sink)).then(|| (message(), help()))
    }
}

impl Config {
    /// Returns the loop's own value for this sink, or else the config's. The bot's own trouble has no manifest.
    pub fn setting<'a>(&'a self, sink: Sink, manifest: Option<&'a Loop>) -> Option<&'a str> {
        match sink {
            Sink::Collector => self.telemetry.collector.as_ref().map(Url::as_str),
            _ => manifest.and_then(|manifest| manifest.monitoring.of(sink)).or(self.telemetry.defaults.of(sink)),
        }
    }

    /// As [`Self::setting`], but returns the value only if something is really sent to that sink.
    pub fn sends_to<'a>(&'a self, sink: Sink, manifest: Option<&'a Loop>) -> Option<&'a str> {
        self.setting(sink, manifest).filter(|value| !value.is_empty() && self.telemetry.built.contains(&sink))
    }

    /// The keys that this build could act on, and that have neither a value nor an opt-out.
    pub fn unset_monitoring_keys(&self, manifest: &Loop) -> Vec<&'static str> {
        let is_unsaid =
            |sink: &Sink| self.telemetry.built.contains(sink) && self.setting(*sink, Some(manifest)).is_none();
        Sink::CHOSEN.into_iter().filter(is_unsaid).map(Sink::key).collect()
    }
}
