//! With no `loopbot serve`, the terminal runs the steps itself: while there is work, and until a service starts.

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

    /// Waits for what cannot be cut off.
    pub async fn leave(self) -> Result<()> {
        match self {
            Self::Off => {}
            Self::On(guard) => guard.end().await,
            Self::HandingOver(ending) => ending.await?,
        }
        Ok(())
    }
}
