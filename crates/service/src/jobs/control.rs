//! What a running job asks of the bot: whether it may start, and whether its agent may go on.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use loopbot_model::{AgentReport, Event, JobId, Receipt};
use loopbot_runner::JobControl;
use tokio::time::sleep;
use tracing::Instrument;

use crate::base::timing::AFTER_A_STORE_ERROR;
use crate::jobs::executor::ProcessExecutor;

pub(super) struct EngineControl {
    pub executor: Arc<ProcessExecutor>,
    pub job: JobId,
    pub decided: Instant,
}

#[async_trait]
impl JobControl for EngineControl {
    async fn report(&self, report: AgentReport) -> bool {
        let executor = self.executor.clone();
        let job = self.job;
        // This has a task of its own, because a transaction must not be dropped between its commit and its effects.
        let reporting = async move {
            while !executor.is_lost() {
                match executor.pool.transactions.deliver(job.run, Event::Reported { job, report: report.clone() }).await
                {
                    Ok(receipt) => return receipt == Receipt::GoOn,
                    // An agent may not make a call until that call has been recorded.
                    Err(error) => tracing::error!(%error, "cannot record what an agent reports; will try again"),
                }
                sleep(AFTER_A_STORE_ERROR).await;
            }
            false
        };
        let answer = tokio::spawn(reporting.in_current_span()).await;
        answer.inspect_err(|error| tracing::error!(%error, "an agent's report was lost")).unwrap_or(false)
    }

    async fn confirm_start(&self) -> std::result::Result<(), String> {
        self.executor.pool.cluster.confirm_start(self.executor.epoch, self.decided).await
    }
}
