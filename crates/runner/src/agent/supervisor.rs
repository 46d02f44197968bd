//! What every provider's job shares: the deadline, the engine's permission to go on, the usage count and the log.

use std::sync::Arc;
use std::time::Duration;

use loopbot_model::{AgentReport, Exit, Usage};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::JobControl;
use crate::exec::process::Stream;
use crate::output::capture::Capture;

pub(super) struct Supervisor {
    control: Arc<dyn JobControl>,
    capture: Capture,
    cancel: CancellationToken,
    /// This is cancelled when `cancel` is, and also at the deadline.
    pub over: CancellationToken,
    began: Instant,
    timeout: Duration,
    _timer: AbortOnDropHandle<()>,
    /// The job's total so far.
    pub used: Usage,
}

impl Supervisor {
    pub fn begin(
        control: Arc<dyn JobControl>,
        capture: Capture,
        cancel: &CancellationToken,
        timeout: Duration,
    ) -> Self {
        let over = cancel.child_token();
        let alarm = over.clone();
        let _timer = AbortOnDropHandle::new(tokio::spawn(async move {
            sleep(timeout).await;
            alarm.cancel();
        }));
        let cancel = cancel.clone();
        let began = Instant::now();
        let used = Usage::default();
        Self { control, capture, cancel, over, began, timeout, _timer, used }
    }

    pub fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.began.elapsed())
    }

    pub fn check(&self) -> Result<(), Exit> {
        if self.over.is_cancelled() { Err(self.why_over()) } else { Ok(()) }
    }

    /// Drops `work` if the job is over first.
    pub async fn within<T>(&self, work: impl Future<Output = T>) -> Result<T, Exit> {
        self.over.run_until_cancelled(work).await.ok_or_else(|| self.why_over())
    }

    pub fn why_over(&self) -> Exit {
        if self.cancel.is_cancelled() { Exit::Cancelled } else { Exit::TimedOut }
    }

    /// Asks the engine whether the budget allows a call that may use `next`.
    pub async fn meter(&self, next: Usage) -> Result<(), Exit> {
        self.check()?;
        self.report(AgentReport::Meter { used: self.used, next: Some(next) }).await
    }

    pub async fn report(&self, report: AgentReport) -> Result<(), Exit> {
        if self.control.report(report).await { self.check() } else { Err(Exit::Cancelled) }
    }

    /// Adds a line of the bot's own to the log. A growing log also shows that the job has not stalled.
    pub async fn note(&mut self, note: &str) {
        self.log(format!("[loopbot: {note}]\n").into_bytes()).await;
    }

    pub async fn tell_context(&mut self, tokens: u64) {
        self.control.learns_the_context(tokens);
        self.note(&format!("the model's context holds {tokens} tokens")).await;
    }

    pub async fn log(&mut self, bytes: Vec<u8>) {
        self.capture.write(Stream::Err, bytes).await;
    }

    /// Reports the final usage. The engine's reply is ignored, since an answer that has been paid for is kept.
    pub async fn end(self) -> Capture {
        self.control.report(AgentReport::Meter { used: self.used, next: None }).await;
        self.capture
    }
}
