//! The long-running service: its start, its tasks, and an end that loses nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use loopbot_chat::Chat;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::clock::TICK;
use crate::lead::{Lead, takes_one_listener};
use crate::{Error, Result, Service, Shift, http, lock};

/// Two looks confirm a mistake, and both must fit in five seconds.
const BETWEEN_RELOADS: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(2);
/// A look costs more with each loop, so many loops are looked at less often.
const PAUSE_PER_LOOP: Duration = Duration::from_millis(20);

impl Service {
    /// Serves until `stop`, and then lets what is running finish.
    pub async fn serve(self: &Arc<Self>, chats: Vec<Arc<dyn Chat>>, stop: CancellationToken) -> Result<()> {
        let _serving = self.become_the_service().await?;
        self.notice_a_restore().await?;
        let port = self.open_port().await?;
        let checks = futures::future::try_join_all(chats.iter().map(|chat| chat.check_tokens()));
        stop.run_until_cancelled(checks).await.transpose()?;
        self.start_counting().await?;
        let Some(shift) = self.wait_for_shift(&stop).await? else { return Ok(()) };

        let tasks = TaskTracker::new();
        self.vitals.beat();
        for chat in chats.iter().filter(|chat| !takes_one_listener(&***chat)) {
            match self.store.is_shared() {
                true => tasks.spawn(self.clone().listen_while_leased(chat.clone(), stop.clone())),
                false => tasks.spawn(self.listen(chat.clone(), stop.clone())),
            };
        }
        let alone = (!self.store.is_shared()).then(|| Lead::begin(self, &chats, &stop));
        // The folder is read first, so that a loop which has gone does not catch up.
        let start = async {
            self.store.check_rows().await?;
            Box::pin(self.set_unreadable_rows_aside()).await?;
            let loops = self.reload().await?;
            match &alone {
                Some(lead) => lead.take_up().await?,
                None => {
                    tasks.spawn(self.clone().lead_when_chosen(chats.clone(), stop.clone()));
                    tasks.spawn(self.clone().keep_clearing_copies(stop.clone()));
                }
            }
            tracing::info!(loops, "serving");
            Ok(())
        };
        let started = stop.run_until_cancelled(Box::pin(start)).await.unwrap_or(Ok(()));
        if started.is_ok() {
            tasks.spawn(self.clone().keep_reloading(stop.clone()));
            port.is_some().then(|| tasks.spawn(self.clone().keep_counting(stop.clone())));
            port.map(|port| tasks.spawn(http::serve(self.clone(), port, crate::doors::routes(chats), stop.clone())));
            stop.cancelled().await;
        }

        stop.cancel();
        self.vitals.stopping();
        tracing::info!(jobs = shift.jobs(), "stopping, once what cannot be cut off has finished");
        tasks.close();
        let Some(lead) = alone else {
            // The lead is handed over under the lease, which goes with the shift.
            shift.drain();
            tasks.wait().await;
            shift.end().await;
            return started;
        };
        let (_, stopped) = tokio::join!(shift.end(), async {
            tokio::join!(tasks.wait(), lead.stop_working());
            self.record_vitals(true).await
        });
        lead.stop_posting().await;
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

    pub(crate) async fn become_the_service(&self) -> Result<Option<std::fs::File>> {
        self.crew.begin_serving();
        if self.store.is_shared() {
            return Ok(None);
        }
        // A terminal that only looks whether there is a service holds the lock for an instant.
        for _ in 0..10 {
            match lock::try_take(&self.setup.data_dir, lock::SERVE)? {
                Some(lock) => return Ok(Some(lock)),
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
            let loops = self.reload().await.unwrap_or_else(|error| {
                tracing::error!(%error, "cannot record the state of the manifests; will try again");
                0
            });
            let earned = PAUSE_PER_LOOP.mul_f64(loops as f64).max(10 * began.elapsed());
            pause = earned.clamp(*BETWEEN_RELOADS.start(), *BETWEEN_RELOADS.end());
        }
    }
}
