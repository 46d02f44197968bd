//! The bot's own log, on stderr. `RUST_LOG` sets how much, and no setting lets a token through.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;

use secrecy::{ExposeSecret, SecretString};
use tracing::Level;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

/// These log whole payloads and socket URLs, which hold short-lived secrets that cannot be masked.
const NEVER: [&str; 3] = ["slack_morphism", "tungstenite", "tokio_tungstenite"];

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

pub fn start(level: Level, secrets: Vec<SecretString>) {
    let wanted = std::env::var("RUST_LOG").ok().filter(|wanted| !wanted.is_empty());
    let filter = EnvFilter::new(wanted.unwrap_or_else(|| format!("error,loopbot={level}")));
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_ansi(io::stderr().is_terminal());
    // A log that cannot be written must not take the bot down with it.
    let lines = lines.log_internal_errors(false).with_writer(Mutex::new(Masked(secrets)));
    let is_safe = filter_fn(|event| !NEVER.iter().any(|target| event.target().starts_with(target)));
    tracing_subscriber::registry().with(filter).with(is_safe).with(lines).init();
}
