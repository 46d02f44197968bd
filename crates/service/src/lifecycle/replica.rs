//! One of several replicas. Each listens to Slack and runs steps, and one at a time leads.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use loopbot_chat::Chat;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::base::timing::{AFTER_A_STORE_ERROR, TICK};
use crate::lifecycle::leader::{Leader, takes_one_listener};
use crate::lifecycle::lease::LeaseRenewer;
use crate::lifecycle::{ExecutorGuard, Serving};
use crate::service::Service;

impl Serving {
    pub(super) async fn serve_as_a_replica(
        self,
        renewer: Arc<LeaseRenewer>,
        executor: ExecutorGuard,
        port: Option<TcpListener>,
    ) -> Result<()> {
        let Self { service, chats, stop, tasks, .. } = &self;
        for chat in chats.iter().filter(|chat| !takes_one_listener(&***chat)) {
            tasks.spawn(listen_while_leased(service.clone(), chat.clone(), stop.clone()));
        }
        let stand_for_leader = async {
            tasks.spawn(lead_when_chosen(service.clone(), renewer, chats.clone(), stop.clone()));
            tasks.spawn(service.sweeper.clone().keep_clearing_copies(stop.clone()));
            Ok(())
        };
        let started = self.until_stopped(&executor, port, stand_for_leader).await;
        // Leadership is handed over while the lease is still held, and the lease ends with the executor.
        executor.pool.draining.cancel();
        tasks.wait().await;
        executor.end().await;
        started
    }
}

/// Listens only while this replica is sure of its lease. Otherwise Slack would go on handing presses to a replica that
/// cannot store them.
async fn listen_while_leased(service: Arc<Service>, chat: Arc<dyn Chat>, stop: CancellationToken) {
    let base = &service.base;
    let until = async |is_sure| {
        while base.store.is_sure_of_its_lease() != is_sure {
            sleep(TICK).await;
        }
    };
    while stop.run_until_cancelled(until(true)).await.is_some() {
        let hang_up = stop.child_token();
        let watch = async {
            hang_up.run_until_cancelled(until(false)).await;
            hang_up.cancel();
        };
        tokio::join!(service.chats.listen(chat.clone(), hang_up.clone()), watch);
        base.health.connecting(chat.platform(), base.now());
    }
}

async fn lead_when_chosen(
    service: Arc<Service>,
    renewer: Arc<LeaseRenewer>,
    chats: Vec<Arc<dyn Chat>>,
    stop: CancellationToken,
) {
    renewer.is_a_candidate.store(true, Ordering::Relaxed);
    let mut chosen = renewer.leads.subscribe();
    while !stop.is_cancelled() {
        let epoch = *chosen.borrow_and_update();
        if epoch.is_none() || !service.base.store.is_sure_of_its_lease() {
            stop.run_until_cancelled(timeout(TICK, chosen.changed())).await;
            continue;
        }
        tracing::info!(epoch, "leading");
        let leader = Leader::begin(&service, &chats, &stop, true);
        let term = async {
            match leader.take_up().await {
                Ok(()) => std::future::pending().await,
                Err(error) => tracing::error!(%error, "cannot take up the lead; will try again"),
            }
            sleep(AFTER_A_STORE_ERROR).await;
        };
        tokio::select! {
            () = term => {}
            () = stop.cancelled() => {}
            () = leader.deposed.cancelled() => {}
            () = async { drop(chosen.wait_for(|now| *now != epoch).await) } => leader.deposed.cancel(),
        }
        leader.stop_working().await;
        if stop.is_cancelled()
            && !leader.deposed.is_cancelled()
            && let Err(error) = service.scheduler.record_health(true).await
        {
            tracing::warn!(%error, "cannot record that this replica has stopped in order");
        }
        leader.stop_posting().await;
        service
            .base
            .health
            .step_down(chats.iter().filter(|chat| takes_one_listener(&***chat)).map(|chat| chat.platform()));
        service.scheduler.step_down();
        service.base.groups.follow_the_store();
        tracing::info!(epoch, "no longer leading");
    }
    renewer.is_a_candidate.store(false, Ordering::Relaxed);
}
