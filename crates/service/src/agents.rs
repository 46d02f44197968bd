//! What jobs need of the service: leave to start, a hearing before each call to a model, and worktrees cleared away.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use loopbot_model::{Event, JobId, Receipt, Report, RunId};
use loopbot_runner::Overseer;
use tracing::Instrument;

use crate::owner::{AFTER_A_STORE_ERROR, Owner};
use crate::{Result, Service, file_error, spans};

pub(crate) struct Hearing {
    pub service: Arc<Service>,
    pub owner: Arc<Owner>,
    pub job: JobId,
    pub decided: Instant,
}

#[async_trait]
impl Overseer for Hearing {
    async fn hears(&self, report: Report) -> bool {
        let (service, owner, job) = (self.service.clone(), self.owner.clone(), self.job);
        // In a task of its own, as a turn must not be dropped between its commit and its effects.
        let hearing = async move {
            while !owner.lost.is_cancelled() {
                match service.deliver(job.run, Event::Reported { job, report: report.clone() }).await {
                    Ok(receipt) => return receipt == Receipt::GoOn,
                    // No call may be made that is not on record.
                    Err(error) => tracing::error!(%error, "cannot record what an agent reports; will try again"),
                }
                tokio::time::sleep(AFTER_A_STORE_ERROR).await;
            }
            false
        };
        let heard = tokio::spawn(hearing.in_current_span());
        heard.await.inspect_err(|error| tracing::error!(%error, "an agent's report was lost")).unwrap_or(false)
    }

    async fn lets_it_start(&self) -> std::result::Result<(), String> {
        self.service.vouch_for(&self.owner, self.decided).await
    }
}

impl Service {
    pub(crate) async fn remove_worktree(&self, run: RunId) {
        if let Err(error) = self.runner.remove_worktree(run).await {
            tracing::error!(parent: &spans::of_run(run), %error, "cannot remove this run's worktree; will try again at the next start");
        }
    }

    /// Those that a crash has left behind.
    pub(crate) async fn sweep_worktrees(&self) -> Result<()> {
        for id in self.runner.worktrees().map_err(file_error(&self.setup.data_dir))? {
            let runs = self.store.read().await?.runs_starting_with(&id.to_string()).await?;
            if runs.iter().all(|run| run.state.is_over()) {
                self.remove_worktree(id).await;
            }
        }
        Ok(())
    }
}
