//! The bot's own log, on stderr. `RUST_LOG` sets how much and `LOOPBOT_LOG_FORMAT` in what form, and no setting lets a
//! token through.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use loopbot_runner::Secrets;
use secrecy::SecretString;
use serde_json::json;
use tracing::Level;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use crate::log_queue::LogQueue;
use crate::terminal::{Screen, harmless};

/// These crates are never logged. They print whole payloads and socket URLs, which hold short-lived secrets that cannot
/// be masked.
const NEVER: [&str; 3] = ["slack_morphism", "tungstenite", "tokio_tungstenite"];

const FORMAT: &str = "LOOPBOT_LOG_FORMAT";

const MOST_WAITING_BYTES: usize = 1024 * 1024;
const TO_WRITE_THE_REST: Duration = Duration::from_secs(2);

/// This is set in a process that must keep going even if nobody reads its log.
static QUEUE: OnceLock<LogQueue> = OnceLock::new();

struct Redacted {
    secrets: Secrets,
    has_colour: bool,
}

impl Write for Redacted {
    /// Each call gets one whole event.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = harmless(&self.secrets.redact(&String::from_utf8_lossy(event)), self.has_colour);
        match QUEUE.get() {
            Some(queue) => queue.push(line),
            None => Screen::Stderr.write(&line)?,
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts the log for `serve` and `worker`. If nobody reads it, lines are dropped and counted.
pub fn start_without_waiting(secrets: &[SecretString]) {
    let is_json = std::env::var_os(FORMAT).is_some_and(|format| format == "json");
    let gap = move |dropped| {
        let now = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Micros, true);
        let message = "lines of this log were dropped, as its reader did not keep up";
        match is_json {
            true => format!("{}\n", json!({"timestamp": now, "level": "WARN", "message": message, "dropped": dropped})),
            false => format!("{now}  WARN {message} dropped={dropped}\n"),
        }
    };
    QUEUE.get_or_init(|| LogQueue::start(io::stderr(), MOST_WAITING_BYTES, gap));
    start(Level::INFO, secrets);
}

/// Flushes the log before the process ends, and returns whether its reader has taken all of it.
pub fn finish() -> bool {
    QUEUE.get().is_none_or(|queue| queue.drain(TO_WRITE_THE_REST))
}

pub fn start(level: Level, secrets: &[SecretString]) {
    let wanted = std::env::var("RUST_LOG").ok().filter(|wanted| !wanted.is_empty());
    let wanted = wanted.unwrap_or_else(|| format!("error,loopbot={level}"));
    // The spans with run and step ids stay enabled, even if `RUST_LOG` asks only for another module's lines.
    let filter = EnvFilter::new(format!("{wanted},loopbot_service::base::spans=error"));
    let format = std::env::var_os(FORMAT).unwrap_or_default();
    let has_colour = format != "json" && io::stderr().is_terminal();
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_ansi(has_colour);
    // A log that cannot be written must not take the bot down with it.
    let lines = lines
        .log_internal_errors(false)
        .with_writer(Mutex::new(Redacted { secrets: Secrets::new(secrets), has_colour }));
    let lines = match format == "json" {
        true => lines.json().flatten_event(true).with_span_list(false).boxed(),
        false => lines.boxed(),
    };
    let is_safe = filter_fn(|event| !NEVER.iter().any(|target| event.target().starts_with(target)));
    tracing_subscriber::registry().with(filter).with(is_safe).with(lines).init();
    if !["", "text", "json"].iter().any(|known| format == *known) {
        tracing::error!("{FORMAT} must be `text` or `json`, so this log is text");
    }
}
