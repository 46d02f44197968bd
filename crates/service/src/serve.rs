//! The long-running service: its start, its tasks, and an end that loses nothing.

use std::sync::Arc;
use std::time::Duration;

use loopbot_chat::Chat;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::clock::TICK;
use crate::courier::Courier;
use crate::inbox::ChatInbox;
use crate::{Error, Result, Service, Shift, lock, loops};

/// What has not gone by then stays in the outbox.
const LAST_POSTS: Duration = Duration::from_secs(3);
const BETWEEN_LOOKS_AT_THE_CONFIG: Duration = Duration::from_secs(2);

impl Service {
    /// Serves until `stop`, and then lets what is running finish.
    pub async fn serve(self: &Arc<Self>, chats: Vec<Arc<dyn Chat>>, stop: CancellationToken) -> Result<()> {
        let _serving = self.become_the_service().await?;
        let checks = futures::future::try_join_all(chats.iter().map(|chat| chat.check_tokens()));
        stop.run_until_cancelled(checks).await.transpose()?;
        let Some(shift) = self.wait_for_shift(&stop).await? else { return Ok(()) };
        self.log_loops();

        let (listeners, couriers, last_post) = (TaskTracker::new(), TaskTracker::new(), CancellationToken::new());
        for chat in chats {
            let (inbox, stop) =
                (Arc::new(ChatInbox { service: self.clone(), platform: chat.platform() }), stop.clone());
            couriers.spawn(Courier::new(self.clone(), chat.clone()).run(last_post.clone()));
            listeners.spawn(async move { chat.listen(inbox, stop).await });
        }
        self.watch_the_config(&stop).await;

        tracing::info!(jobs = shift.jobs(), "stopping, once what cannot be cut off has finished");
        listeners.close();
        tokio::join!(shift.end(), listeners.wait());
        last_post.cancel();
        couriers.close();
        if timeout(LAST_POSTS, couriers.wait()).await.is_err() {
            tracing::warn!("some messages stay in the outbox until the next start");
        }
        Ok(())
    }

    async fn become_the_service(&self) -> Result<std::fs::File> {
        // A terminal that only looks whether there is a service holds the lock for an instant.
        for _ in 0..10 {
            match lock::try_take(&self.setup.data_dir, lock::SERVE)? {
                Some(lock) => return Ok(lock),
                None => sleep(TICK).await,
            }
        }
        Err(Error::AlreadyServing(self.setup.data_dir.clone()))
    }

    async fn wait_for_shift(self: &Arc<Self>, stop: &CancellationToken) -> Result<Option<Shift>> {
        let mut has_said = false;
        while !stop.is_cancelled() {
            if let Some(shift) = self.try_shift("serve").await? {
                return Ok(Some(shift));
            }
            if !std::mem::replace(&mut has_said, true) {
                tracing::info!("a terminal is running steps; waiting for it to hand over");
            }
            sleep(TICK).await;
        }
        Ok(None)
    }

    /// One broken loop does not keep the others from running.
    fn log_loops(&self) {
        let directory = self.directory();
        let all = loops::find(&self.setup.manifests).inspect_err(|error| tracing::error!(%error, "no loop can run"));
        for found in all.iter().flatten() {
            match loops::load(found, &directory) {
                Err(mistake) => tracing::error!(name = %found.name, mistake, "this loop cannot run"),
                Ok(snapshot) if snapshot.manifest.schedule.is_some() => {
                    tracing::warn!(name = %found.name, "schedules do not fire in this version; start this loop with `run`");
                }
                Ok(_) => {}
            }
        }
        tracing::info!(loops = all.map_or(0, |all| all.len()), "serving");
    }

    async fn watch_the_config(self: &Arc<Self>, stop: &CancellationToken) {
        let mut told = None;
        while !stop.is_cancelled() {
            let (_, mistake) = self.setup.directory.current();
            if told.as_ref() != Some(&mistake) {
                match self.config_changed(mistake.as_deref()).await {
                    Ok(()) => told = Some(mistake),
                    Err(error) => tracing::error!(%error, "cannot record the state of the config; will try again"),
                }
            }
            stop.run_until_cancelled(sleep(BETWEEN_LOOKS_AT_THE_CONFIG)).await;
        }
    }
}
