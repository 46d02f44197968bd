//! The first signal asks for an orderly end. The second does not wait for it.

use std::io::{self, Write};

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    /// Ctrl-C.
    Interrupt,
    /// SIGTERM, or a terminal that has closed.
    Terminate,
}

pub fn listen() -> io::Result<mpsc::Receiver<Signal>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = if hangups_are_ignored() { None } else { Some(signal(SignalKind::hangup())?) };
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let first = tokio::select! {
            _ = interrupt.recv() => Signal::Interrupt,
            _ = terminate.recv() => Signal::Terminate,
            Some(_) = async { hangup.as_mut()?.recv().await } => Signal::Terminate,
        };
        // If nobody listens, the program is already on its way out.
        _ = sender.send(first).await;
        // Supervisors repeat SIGTERM and shells repeat SIGHUP, so only a person's Ctrl-C cuts the wait short.
        interrupt.recv().await;
        crate::terminal::progress::erase();
        _ = writeln!(io::stderr(), "\nLeaving at once. A command that was running will have an unknown outcome.");
        std::process::exit(1);
    });
    Ok(receiver)
}

/// Returns a token that is cancelled at the first signal.
pub fn stop() -> io::Result<CancellationToken> {
    let stop = CancellationToken::new();
    let mut signals = listen()?;
    let stopper = stop.clone();
    tokio::spawn(async move {
        signals.recv().await;
        stopper.cancel();
    });
    Ok(stop)
}

/// Whether SIGHUP is ignored, as it is under `nohup`. Installing a handler would undo that.
fn hangups_are_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|signals| signals & 1 == 1)
}
