//! Tracing spans that add the ids of a run or a job to each log line.
//!
//! The spans are at the error level, so that no filter shows a line without its ids. They have no parent, because one
//! run's job may advance another run.

use loopbot_model::{Event, JobId, LoopName, Run, RunId};
use loopbot_runner::Log;
use tracing::field::{Empty, display};
use tracing::{Span, error_span};

pub(crate) fn of_run(id: RunId) -> Span {
    error_span!(parent: None, "run", run_id = %id, loop_name = Empty, step = Empty)
}

pub(crate) fn of_job(id: JobId, Log { step, host, .. }: &Log, name: &LoopName) -> Span {
    let host = host.as_ref().map(display);
    error_span!(parent: None, "job", run_id = %id.run, loop_name = %name, %step, job = id.serial, host)
}

/// Fills in a span from [`of_run`], once the run has been read.
pub(crate) fn describe(span: &Span, run: &Run, event: &Event) {
    let step = match event {
        Event::Finished { job, .. } | Event::Reported { job, .. } | Event::Stalled { job, .. } => {
            run.attempt_of(*job).map(|(step, _)| step)
        }
        Event::Vote(vote) => run.gate(&vote.gate).map(|gate| &gate.step),
        Event::Answer(answer) => run.gate(&answer.gate).map(|gate| &gate.step),
        _ => None,
    };
    span.record("loop_name", display(&run.loop_name));
    if let Some(step) = step {
        span.record("step", display(step));
    }
}
