//! What only one process may do: poll Telegram, post, keep the schedules and do the chores.

use std::sync::Arc;
use std::time::Duration;

use loopbot_chat::Chat;
use loopbot_model::Platform;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::clock::TICK;
use crate::courier::Courier;
use crate::heartbeat::Heartbeat;
use crate::inbox::ChatInbox;
use crate::owner::AFTER_A_STORE_ERROR;
use crate::{Result, Service};

/// What has not gone by then stays in the outbox.
const LAST_POSTS: Duration = Duration::from_secs(3);

pub(crate) struct Lead {
    service: Arc<Service>,
    chats: Vec<Arc<dyn Chat>>,
    stop: CancellationToken,
    tasks: TaskTracker,
    last_post: CancellationToken,
    couriers: TaskTracker,
    /// Another replica may be leading by now, so not one more call goes out.
    deposed: CancellationToken,
}

/// Slack shares presses out among any number of sockets. Telegram takes one poll at a time.
pub(crate) fn takes_one_listener(chat: &dyn Chat) -> bool {
    chat.platform() == Platform::Telegram
}

impl Lead {
    /// Starts to listen and to post.
    pub fn begin(service: &Arc<Service>, chats: &[Arc<dyn Chat>], stop: &CancellationToken) -> Self {
        let (tasks, last_post, couriers, deposed) = Default::default();
        let lead = Self {
            service: service.clone(),
            chats: chats.into(),
            stop: stop.child_token(),
            tasks,
            last_post,
            couriers,
            deposed,
        };
        for chat in chats {
            let courier = Courier::new(service.clone(), chat.clone());
            lead.couriers.spawn(lead.unless_deposed(courier.run(lead.last_post.clone())));
            if !service.store.is_shared() {
                lead.tasks.spawn(
                    lead.stop.clone().run_until_cancelled_owned(service.clone().tell_of_a_lost_store(chat.clone())),
                );
            }
            if takes_one_listener(&**chat) {
                lead.tasks.spawn(lead.unless_deposed(service.listen(chat.clone(), lead.stop.clone())));
            }
        }
        lead
    }

    fn unless_deposed<F: Future<Output = ()>>(&self, work: F) -> impl Future<Output = ()> + use<F> {
        let (service, deposed) = (self.service.clone(), self.deposed.clone());
        async move {
            if deposed.run_until_cancelled(service.while_leased(work)).await == Some(None) {
                deposed.cancel();
            }
        }
    }

    /// Catches up on what has come due, and starts the chores.
    pub async fn take_up(&self) -> Result<()> {
        let Self { service, stop, tasks, .. } = self;
        let slack = self.chats.iter().find(|chat| chat.platform() == Platform::Slack).cloned();
        let heartbeat = Heartbeat::start().await?;
        let catch_up = async {
            if slack.is_none() {
                service.forget_groups().await?;
            }
            service.come_back().await
        };
        let caught_up = catch_up.await;
        // Also after a failure, as only this shuts its scheduler down.
        tasks.spawn(heartbeat.run(service.clone(), stop.clone()));
        caught_up?;
        tasks.spawn(service.clone().keep_paging(stop.clone()));
        tasks.spawn(service.clone().keep_pinging(stop.clone()));
        tasks.spawn(service.clone().keep_cks_files(stop.clone()));
        tasks.spawn(service.clone().keep_sweeping(stop.clone()));
        tasks.spawn(service.clone().keep_exporting(stop.clone()));
        slack.map(|slack| tasks.spawn(service.clone().keep_reading_groups(slack, stop.clone())));
        Ok(())
    }

    /// All but the posting.
    pub async fn stop_working(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub async fn stop_posting(self) {
        self.last_post.cancel();
        self.couriers.close();
        if timeout(LAST_POSTS, self.couriers.wait()).await.is_err() {
            tracing::warn!("some messages stay in the outbox, for whoever posts next");
        }
        self.deposed.cancel();
    }
}

impl Service {
    pub(crate) fn listen(
        self: &Arc<Self>,
        chat: Arc<dyn Chat>,
        stop: CancellationToken,
    ) -> impl Future<Output = ()> + use<> {
        self.vitals.connecting(chat.platform(), self.now());
        let inbox = Arc::new(ChatInbox { service: self.clone(), chat: chat.clone() });
        async move { chat.listen(inbox, stop).await }
    }

    /// For a replica, until `stop`.
    pub(crate) async fn lead_when_chosen(self: Arc<Self>, chats: Vec<Arc<dyn Chat>>, stop: CancellationToken) {
        self.crew.stand_for_lead(true);
        let mut chosen = self.crew.lead.subscribe();
        while !stop.is_cancelled() {
            let epoch = *chosen.borrow_and_update();
            if epoch.is_none() || !self.store.is_sure_of_its_lease() {
                stop.run_until_cancelled(timeout(TICK, chosen.changed())).await;
                continue;
            }
            tracing::info!(epoch, "leading");
            let lead = Lead::begin(&self, &chats, &stop);
            let term = async {
                match lead.take_up().await {
                    Ok(()) => std::future::pending().await,
                    Err(error) => tracing::error!(%error, "cannot take up the lead; will try again"),
                }
                sleep(AFTER_A_STORE_ERROR).await;
            };
            tokio::select! {
                () = term => {}
                () = stop.cancelled() => {}
                () = lead.deposed.cancelled() => {}
                () = async { drop(chosen.wait_for(|now| *now != epoch).await) } => lead.deposed.cancel(),
            }
            lead.stop_working().await;
            if stop.is_cancelled()
                && !lead.deposed.is_cancelled()
                && let Err(error) = self.record_vitals(true).await
            {
                tracing::warn!(%error, "cannot record that this replica has stopped in order");
            }
            lead.stop_posting().await;
            self.vitals.step_down(chats.iter().filter(|chat| takes_one_listener(&***chat)).map(|chat| chat.platform()));
            self.roll.take_second_hand();
            tracing::info!(epoch, "no longer leading");
        }
        self.crew.stand_for_lead(false);
    }
}
