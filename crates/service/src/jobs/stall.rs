//! Noticing that a job has gone quiet, or has started to print again.

use std::time::{Duration, SystemTime};

use loopbot_model::{Event, JobId, Timestamp, time};
use loopbot_runner::Log;

use crate::jobs::JobPool;

pub(crate) struct StallDetector<'a> {
    pool: &'a JobPool,
    job: JobId,
    log: &'a Log,
    stall_after: Duration,
    progress: Option<(u64, SystemTime)>,
    since: Timestamp,
    /// Whether the store has the job recorded as stalled.
    is_stalled: bool,
}

impl<'a> StallDetector<'a> {
    pub fn new(pool: &'a JobPool, job: JobId, log: &'a Log, stall_after: Duration) -> Self {
        Self { pool, job, log, stall_after, progress: None, since: pool.base.now(), is_stalled: false }
    }

    pub async fn check(&mut self) {
        let job = self.job;
        let now = self.pool.base.now();
        let progress = self.log.progress();
        if std::mem::replace(&mut self.progress, progress) != progress {
            self.since = now;
        }
        let event = match (self.is_stalled, time::between(self.since, now) >= self.stall_after) {
            (false, true) => Event::Stalled { job, tail: self.log.last_output() },
            (true, false) => Event::OutputResumed { job },
            _ => return,
        };
        match self.pool.transactions.deliver(job.run, event).await {
            Ok(_) => self.is_stalled = !self.is_stalled,
            Err(error) => tracing::error!(%error, "cannot record whether this job has stalled; will try again"),
        }
    }
}
