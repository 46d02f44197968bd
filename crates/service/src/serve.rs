//! The long-running service: its start, its tasks, and an end that loses nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use loopbot_chat::Chat;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::clock::TICK;
use crate::courier::Courier;
use crate::heartbeat::Heartbeat;
use crate::inbox::ChatInbox;
use crate::{Error, Result, Service, Shift, http, lock};

/// What has not gone by then stays in the outbox.
const LAST_POSTS: Duration = Duration::from_secs(3);
/// Two looks confirm a mistake, and both must fit in five seconds.
const BETWEEN_RELOADS: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(2);

impl Service {
    /// Serves until `stop`, and then lets what is running finish.
    pub async fn serve(self: &Arc<Self>, chats: Vec<Arc<dyn Chat>>, stop: CancellationToken) -> Result<()> {
        let _serving = self.become_the_service().await?;
        self.notice_a_restore().await?;
        let port = self.open_port().await?;
        let checks = futures::future::try_join_all(chats.iter().map(|chat| chat.check_tokens()));
        stop.run_until_cancelled(checks).await.transpose()?;
        self.start_counting().await?;
        let heartbeat = Heartbeat::start().await?;
        let Some(shift) = self.wait_for_shift(&stop).await? else { return Ok(()) };

        let (tasks, couriers, last_post) = (TaskTracker::new(), TaskTracker::new(), CancellationToken::new());
        self.vitals.beat();
        let doors = crate::doors::routes(chats.clone());
        let slack = chats.iter().find(|chat| chat.platform() == loopbot_model::Platform::Slack).cloned();
        for chat in chats {
            let (platform, stop) = (chat.platform(), stop.clone());
            self.vitals.connecting(platform, self.now());
            let inbox = Arc::new(ChatInbox { service: self.clone(), chat: chat.clone() });
            couriers.spawn(Courier::new(self.clone(), chat.clone()).run(last_post.clone()));
            tasks.spawn(async move { chat.listen(inbox, stop).await });
        }
        // The folder is read first, so that a loop which has gone does not catch up.
        let start = async {
            let loops = self.reload().await?;
            if slack.is_none() {
                self.forget_groups().await?;
            }
            self.come_back().await.map(|()| tracing::info!(loops, "serving"))
        };
        let started = stop.run_until_cancelled(start).await.unwrap_or(Ok(()));
        if started.is_ok() {
            tasks.spawn(heartbeat.run(self.clone(), stop.clone()));
            tasks.spawn(self.clone().keep_reloading(stop.clone()));
            tasks.spawn(self.clone().keep_paging(stop.clone()));
            tasks.spawn(self.clone().keep_pinging(stop.clone()));
            tasks.spawn(self.clone().keep_cks_files(stop.clone()));
            tasks.spawn(self.clone().keep_sweeping(stop.clone()));
            slack.map(|slack| tasks.spawn(self.clone().keep_reading_groups(slack, stop.clone())));
            tasks.spawn(self.clone().keep_exporting(stop.clone()));
            port.is_some().then(|| tasks.spawn(self.clone().keep_counting(stop.clone())));
            port.map(|port| tasks.spawn(http::serve(self.clone(), port, doors, stop.clone())));
            stop.cancelled().await;
        }

        stop.cancel();
        self.vitals.stopping();
        tracing::info!(jobs = shift.jobs(), "stopping, once what cannot be cut off has finished");
        tasks.close();
        let (_, stopped) = tokio::join!(shift.end(), async {
            tasks.wait().await;
            self.record_vitals(true).await
        });
        last_post.cancel();
        couriers.close();
        if timeout(LAST_POSTS, couriers.wait()).await.is_err() {
            tracing::warn!("some messages stay in the outbox until the next start");
        }
        started.and(stopped)
    }

    async fn open_port(&self) -> Result<Option<TcpListener>> {
        let Some(address) = &self.setup.listen else { return Ok(None) };
        let trouble = |error| Error::Port { address: address.clone(), error };
        let port = TcpListener::bind(address).await.map_err(trouble)?;
        let address = port.local_addr().map_err(trouble)?;
        tracing::info!(%address, "listening");
        _ = self.address.set(address);
        Ok(Some(port))
    }

    pub(crate) async fn become_the_service(&self) -> Result<std::fs::File> {
        // A terminal that only looks whether there is a service holds the lock for an instant.
        for _ in 0..10 {
            match lock::try_take(&self.setup.data_dir, lock::SERVE)? {
                Some(lock) => return Ok(lock),
                None => sleep(TICK).await,
            }
        }
        Err(Error::AlreadyServing(self.setup.data_dir.clone()))
    }

    pub(crate) async fn wait_for_shift(self: &Arc<Self>, stop: &CancellationToken) -> Result<Option<Shift>> {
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

    async fn keep_reloading(self: Arc<Self>, stop: CancellationToken) {
        let mut pause = *BETWEEN_RELOADS.start();
        while stop.run_until_cancelled(sleep(pause)).await.is_some() {
            let began = Instant::now();
            if let Err(error) = self.reload().await {
                tracing::error!(%error, "cannot record the state of the manifests; will try again");
            }
            pause = (10 * began.elapsed()).clamp(*BETWEEN_RELOADS.start(), *BETWEEN_RELOADS.end());
        }
    }
}
