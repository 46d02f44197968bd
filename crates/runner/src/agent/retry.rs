//! Decides which failed calls are tried again, and which may have cost something. APIs and CLIs share these rules.

use std::time::Duration;

use loopbot_model::{Exit, time};

use super::Question;
use super::supervisor::Supervisor;
use crate::exec::jitter::jittered;

pub(super) const MOST_WAITS: u32 = 5;
const MOST_RETRIES: u32 = 2;
const FIRST_WAIT: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Failure {
    Status(u16),
    /// No request was sent.
    NoConnection,
    /// A request was sent, or may have been, and no whole reply came.
    Lost,
}

impl Failure {
    /// Whether the call may have been charged. If a gateway gives up, the model behind it may still have done the work.
    pub fn may_have_cost(self) -> bool {
        !matches!(self, Self::NoConnection | Self::Status(..=501 | 503 | 529))
    }
}

/// One call that failed.
pub(super) struct FailedCall {
    pub failure: Failure,
    pub said: String,
    /// The wait before the next try, if the provider has asked for one or a CLI has chosen one.
    pub wait: Option<Duration>,
}

impl FailedCall {
    pub fn why(&self, question: &Question) -> String {
        let said = question.quote(&self.said);
        match self.failure {
            Failure::Status(status) if said.is_empty() => format!("HTTP {status}"),
            Failure::Status(status @ 404) => format!("HTTP {status}: {said}; check its `model` and `base_url`"),
            Failure::Status(status) => format!("HTTP {status}: {said}"),
            Failure::NoConnection => format!("no connection: {said}; check its `base_url`"),
            Failure::Lost => said,
        }
    }

    pub fn into_exit(self, question: &Question) -> Exit {
        match self.failure {
            Failure::Status(status @ (401 | 403)) => question.denied(status),
            _ => Exit::NoAnswer(self.why(question)),
        }
    }
}

/// Fails if the wait would pass the step's timeout. Giving up at once leaves a fallback the time to answer.
pub(super) fn check_wait_fits(wait: Duration, why: &str, supervisor: &Supervisor) -> Result<(), Exit> {
    if wait < supervisor.time_left() {
        return Ok(());
    }
    let wait = time::in_words(wait.max(Duration::from_secs(1)));
    Err(Exit::NoAnswer(format!("{why}; a wait of {wait} would pass the step's timeout")))
}

/// The failures since the last call that worked.
#[derive(Default)]
pub(super) struct Retries {
    waits: u32,
    retries: u32,
}

impl Retries {
    /// How long to wait before the next try, if there is to be one.
    pub async fn after(
        &mut self,
        failed_call: FailedCall,
        question: &Question<'_>,
        supervisor: &mut Supervisor,
    ) -> Result<Duration, Exit> {
        let why = failed_call.why(question);
        supervisor.note(&format!("the call failed: {why}")).await;
        let (count, most, first) = match failed_call.failure {
            // A timeout, a conflict, a rate limit or an overload, each of which passes by itself.
            Failure::Status(408 | 409 | 429 | 529) => (&mut self.waits, MOST_WAITS, FIRST_WAIT),
            Failure::Status(..500) => return Err(failed_call.into_exit(question)),
            _ => (&mut self.retries, MOST_RETRIES, FIRST_RETRY),
        };
        if *count == most {
            return Err(Exit::NoAnswer(format!("{why} (tried {} times)", most + 1)));
        }
        let wait = failed_call.wait.unwrap_or_else(|| jittered(first * 2u32.pow(*count)));
        *count += 1;
        check_wait_fits(wait, &why, supervisor)?;
        Ok(wait)
    }
}
