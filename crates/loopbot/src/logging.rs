//! The bot's own log, on stderr. `RUST_LOG` sets how much and `LOOPBOT_LOG_FORMAT` in what form, and no setting lets a
//! token through.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;

use secrecy::{ExposeSecret, SecretString};
use tracing::Level;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

/// These log whole payloads and socket URLs, which hold short-lived secrets that cannot be masked.
const NEVER: [&str; 3] = ["slack_morphism", "tungstenite", "tokio_tungstenite"];

const FORMAT: &str = "LOOPBOT_LOG_FORMAT";

struct Masked(Vec<SecretString>);

impl Write for Masked {
    /// Gets one whole event at a time.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let mask = |text: String, secret: &SecretString| text.replace(secret.expose_secret(), "[secret]");
        crate::terminal::progress::erase();
        io::stderr().write_all(self.0.iter().fold(String::from_utf8_lossy(event).into_owned(), mask).as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

/// Both formats escape quotes and backslashes before the mask sees them.
fn with_escaped(secrets: Vec<SecretString>) -> Vec<SecretString> {
    let spellings = |secret: SecretString| {
        let quoted = serde_json::Value::from(secret.expose_secret()).to_string();
        let escaped = Some(&quoted[1..quoted.len() - 1]).filter(|escaped| *escaped != secret.expose_secret());
        [escaped.map(SecretString::from), Some(secret)]
    };
    secrets.into_iter().flat_map(spellings).flatten().collect()
}

pub fn start(level: Level, secrets: Vec<SecretString>) {
    let wanted = std::env::var("RUST_LOG").ok().filter(|wanted| !wanted.is_empty());
    let wanted = wanted.unwrap_or_else(|| format!("error,loopbot={level}"));
    // The ids of runs and steps, even if only another module's lines are wanted.
    let filter = EnvFilter::new(format!("{wanted},loopbot_service::spans=error"));
    let format = std::env::var_os(FORMAT).unwrap_or_default();
    let lines = tracing_subscriber::fmt::layer().with_target(false);
    // A log that cannot be written must not take the bot down with it.
    let lines = lines.log_internal_errors(false).with_writer(Mutex::new(Masked(with_escaped(secrets))));
    let lines = match format == "json" {
        true => lines.with_ansi(false).json().flatten_event(true).with_span_list(false).boxed(),
        false => lines.with_ansi(io::stderr().is_terminal()).boxed(),
    };
    let is_safe = filter_fn(|event| !NEVER.iter().any(|target| event.target().starts_with(target)));
    tracing_subscriber::registry().with(filter).with(is_safe).with(lines).init();
    if !["", "text", "json"].iter().any(|known| format == *known) {
        tracing::error!("{FORMAT} must be `text` or `json`, so this log is text");
    }
}
