//! Delivers what transactions have queued. [`sender`] retries messages, and [`calls`] retries pagers.

pub(crate) mod calls;
mod failures;
mod pacer;
pub(crate) mod pagers;
pub(crate) mod sender;
mod storms;

use std::sync::Arc;
use std::time::Duration;

use loopbot_chat::cards::replies;
use loopbot_chat::{Chat, Failure, Posted};
use loopbot_model::message::Message;
use loopbot_model::{Event, Veto};
use loopbot_store::{OutboxRow, PostedPart, Priority};
use tokio::time::sleep;

use crate::Result;
use crate::base::Base;
use crate::cluster::Cluster;
use crate::transaction::Transactions;
use crate::transaction::messages::card_key;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(30);

pub struct Outbox {
    pub(crate) base: Arc<Base>,
    pub(crate) cluster: Arc<dyn Cluster>,
    pub(crate) transactions: Arc<Transactions>,
    /// A sender holds a read lock while a message is between being posted and being recorded as posted.
    pub(crate) in_flight: tokio::sync::RwLock<()>,
}

impl Outbox {
    /// Gives each link the address of its card in this chat.
    pub(crate) async fn link_cards(&self, chat: &dyn Chat, message: &mut Message) -> Result<()> {
        for (gate, url) in message.links().collect::<Vec<_>>() {
            let card = self.base.store.read().await?.outbox_row(chat.platform(), &card_key(gate)).await?;
            let first = card.and_then(|card| card.posted.parts.into_iter().next());
            *url = first.and_then(|PostedPart { chat: room, id, .. }| chat.link_to(&Posted { chat: room, id }));
        }
        Ok(())
    }

    /// Tells the run once an announced gate's card is on every platform. Call this when a row has been posted in full.
    pub(crate) async fn note_delivery(&self, row: &OutboxRow) -> Result<()> {
        let Some(id) = row.outgoing.run.filter(|_| row.outgoing.priority == Priority::Card) else { return Ok(()) };
        let mut tx = self.base.store.read().await?;
        if !tx.has_run(id).await? {
            return Ok(());
        }
        let run = tx.run(id).await?.run;
        let is_announced =
            |gate: &&loopbot_model::Gate| gate.veto == Some(Veto::Announced) && card_key(&gate.id) == row.outgoing.key;
        let Some(gate) = run.open_gates().find(is_announced) else { return Ok(()) };
        if tx.was_shown_everywhere(&row.outgoing.key).await? {
            drop(tx);
            self.transactions.deliver(id, Event::Delivered(gate.id.clone())).await?;
        }
        Ok(())
    }

    /// Waits until the store is lost, posts a message that says so, and returns. The heartbeat's writes detect the
    /// loss. This message is posted directly, because the outbox is in the store.
    pub(crate) async fn tell_of_a_lost_store(self: Arc<Self>, chat: Arc<dyn Chat>) {
        let loss = loop {
            match self.base.store.ensure_not_lost() {
                Ok(()) => sleep(POLL_INTERVAL).await,
                Err(loss) => break loss,
            }
        };
        let message = replies::store_is_gone(&loss);
        let config = self.base.config();
        // Post to the default channel, or to every channel if there is no default.
        let channels = config.channels.iter();
        let channels = channels.filter(|(name, _)| config.defaults.channel.as_ref().is_none_or(|own| own == *name));
        for address in channels.filter_map(|(_, channel)| channel.get(&chat.platform())) {
            while let Err(failure) = chat.post(address, &message, None).await {
                tracing::error!(platform = %chat.platform(), %failure, "cannot say that the store is gone");
                match failure {
                    Failure::Throttled(wait) => sleep(wait).await,
                    Failure::Unavailable(_) => sleep(BETWEEN_ATTEMPTS).await,
                    _ => break,
                }
            }
        }
    }
}
