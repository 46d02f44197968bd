//! With no `loopbot serve`, the terminal runs the steps itself: while there is work, and until a service starts.

use std::sync::Arc;

use anyhow::Result;
use loopbot_service::{Service, Shift};
use tokio::task::JoinHandle;

#[derive(Default)]
pub(super) enum StandIn {
    #[default]
    Off,
    On(Shift),
    HandingOver(JoinHandle<()>),
}

impl StandIn {
    pub async fn tend(&mut self, service: &Arc<Service>) -> Result<()> {
        let is_needed = !service.is_served().await? && service.has_work().await?;
        *self = match std::mem::take(self) {
            Self::Off if is_needed => service.try_shift("terminal").await?.map_or(Self::Off, Self::On),
            Self::On(shift) if !is_needed => Self::HandingOver(tokio::spawn(shift.end())),
            Self::HandingOver(ending) if ending.is_finished() => ending.await.map(|()| Self::Off)?,
            unchanged => unchanged,
        };
        Ok(())
    }

    pub fn has_jobs(&self) -> bool {
        matches!(self, Self::On(shift) if shift.jobs() > 0)
    }

    /// Waits for what cannot be cut off.
    pub async fn leave(self) -> Result<()> {
        match self {
            Self::Off => {}
            Self::On(shift) => shift.end().await,
            Self::HandingOver(ending) => ending.await?,
        }
        Ok(())
    }
}
