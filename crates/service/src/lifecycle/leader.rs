//! What only one process may do: poll Telegram, post, keep the schedules, and sweep the store.

use std::sync::Arc;
use std::time::Duration;

use loopbot_chat::Chat;
use loopbot_model::Platform;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Result;
use crate::inbound::rotas::RotaReader;
use crate::inbound::user_groups::{GroupReader, forget_groups};
use crate::outbox::sender::OutboxSender;
use crate::scheduler::heartbeat::Heartbeat;
use crate::service::Service;

/// How long posting may go on at shutdown. What has not been posted by then stays in the outbox.
const LAST_POSTS: Duration = Duration::from_secs(3);

pub(super) struct Leader {
    service: Arc<Service>,
    chats: Vec<Arc<dyn Chat>>,
    /// Another replica may have led until just now.
    is_a_takeover: bool,
    stop: CancellationToken,
    tasks: TaskTracker,
    last_post: CancellationToken,
    senders: TaskTracker,
    /// This is cancelled when another replica may have become the leader. No further call goes out after that.
    pub deposed: CancellationToken,
}

/// Slack shares presses out among any number of sockets. Telegram takes one poll at a time.
pub(super) fn takes_one_listener(chat: &dyn Chat) -> bool {
    chat.platform() == Platform::Telegram
}

impl Leader {
    /// Starts to listen and to post.
    pub fn begin(
        service: &Arc<Service>,
        chats: &[Arc<dyn Chat>],
        stop: &CancellationToken,
        is_a_takeover: bool,
    ) -> Self {
        let leader = Self {
            service: service.clone(),
            chats: chats.into(),
            is_a_takeover,
            stop: stop.child_token(),
            tasks: TaskTracker::new(),
            last_post: CancellationToken::new(),
            senders: TaskTracker::new(),
            deposed: CancellationToken::new(),
        };
        for chat in chats {
            let sender = OutboxSender::new(service.outbox.clone(), chat.clone(), is_a_takeover);
            leader.senders.spawn(leader.unless_deposed(sender.run(leader.last_post.clone())));
            if takes_one_listener(&**chat) {
                leader.tasks.spawn(leader.unless_deposed(service.chats.listen(chat.clone(), leader.stop.clone())));
            }
        }
        leader
    }

    /// Takes no further step of `work` once another replica may have taken this one's place.
    fn unless_deposed<F: Future<Output = ()>>(&self, work: F) -> impl Future<Output = ()> + use<F> {
        let store = self.service.base.store.clone();
        let deposed = self.deposed.clone();
        async move {
            let mut work = std::pin::pin!(work);
            let while_leased = std::future::poll_fn(|context| match store.is_sure_of_its_lease() {
                true => work.as_mut().poll(context),
                false => {
                    deposed.cancel();
                    std::task::Poll::Ready(())
                }
            });
            deposed.run_until_cancelled(while_leased).await;
        }
    }

    /// Catches up on what has come due, and starts the periodic tasks.
    pub async fn take_up(&self) -> Result<()> {
        let Self { service, stop, tasks, .. } = self;
        let Service { base, catalog, transactions, scheduler, outbox, cks, .. } = &**service;
        let slack = self.chats.iter().find(|chat| chat.platform() == Platform::Slack).cloned();
        let heartbeat = Heartbeat::start().await?;
        let catch_up = async {
            if slack.is_none() {
                forget_groups(base, transactions).await?;
            }
            scheduler.come_back(self.is_a_takeover).await
        };
        let caught_up = catch_up.await;
        // The heartbeat runs even after a failure, because the cron scheduler is shut down only when the heartbeat
        // ends.
        tasks.spawn(heartbeat.run(scheduler.clone(), stop.clone()));
        caught_up?;
        tasks.spawn(outbox.clone().keep_paging(stop.clone()));
        tasks.spawn(outbox.clone().keep_pinging(stop.clone()));
        tasks.spawn(cks.clone().keep_current(self.is_a_takeover, stop.clone()));
        tasks.spawn(service.sweeper.clone().keep_sweeping(stop.clone()));
        tasks.spawn(service.monitors.clone().keep_exporting(stop.clone()));
        tasks.spawn(RotaReader::new(base.clone(), transactions.clone()).keep_reading(stop.clone()));
        if let Some(slack) = slack {
            tasks.spawn(
                GroupReader::new(base.clone(), catalog.clone(), transactions.clone(), slack).keep_reading(stop.clone()),
            );
        }
        Ok(())
    }

    /// Stops everything but the posting.
    pub async fn stop_working(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub async fn stop_posting(self) {
        self.last_post.cancel();
        self.senders.close();
        if timeout(LAST_POSTS, self.senders.wait()).await.is_err() {
            tracing::warn!("some messages stay in the outbox, for whoever posts next");
        }
        self.deposed.cancel();
    }
}
