//! If `loopbot serve` is not running, the terminal runs steps itself, until the work is done or a service starts.

use std::sync::Arc;

use anyhow::Result;
use loopbot_service::{ExecutorGuard, Service};
use tokio::task::JoinHandle;

#[derive(Default)]
pub(super) enum LocalRunner {
    #[default]
    Off,
    On(ExecutorGuard),
    HandingOver(JoinHandle<()>),
}

impl LocalRunner {
    pub async fn start_or_stop(&mut self, service: &Arc<Service>) -> Result<()> {
        let is_needed = !service.cluster.is_served().await? && service.has_work().await?;
        *self = match std::mem::take(self) {
            Self::Off if is_needed => service.try_to_run_steps("terminal").await?.map_or(Self::Off, Self::On),
            Self::On(guard) if !is_needed => Self::HandingOver(tokio::spawn(guard.end())),
            Self::HandingOver(ending) if ending.is_finished() => ending.await.map(|()| Self::Off)?,
            unchanged => unchanged,
        };
        Ok(())
    }

    pub fn has_jobs(&self) -> bool {
        matches!(self, Self::On(guard) if guard.jobs() > 0)
    }

    /// Stops running steps, and waits for the jobs that cannot be interrupted.
    pub async fn leave(self) -> Result<()> {
        match self {
            Self::Off => {}
            Self::On(guard) => guard.end().await,
            Self::HandingOver(ending) => ending.await?,
        }
        Ok(())
    }
}
