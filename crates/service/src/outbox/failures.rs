//! Trouble with delivery: a channel that refuses the bot, a message that cannot go, a chat that has moved.

use loopbot_chat::cards::replies;
use loopbot_engine::LoopEvent;
use loopbot_model::{Cause, ChannelName, EscalationStatus, Platform, RunId, Trouble};
use loopbot_store::{Content, OutboxRow, Recipient};

use crate::Result;
use crate::outbox::Outbox;
use crate::transaction::Transaction;
use crate::transaction::messages::escalation_of;

impl Transaction<'_> {
    /// Escalates a delivery failure as the bot's own trouble. It is routed like an escalation of the message's run.
    async fn cannot_deliver(&mut self, cause: Cause, run: Option<RunId>, detail: String) -> Result<()> {
        let (run, snapshot) = match run {
            Some(id) if self.tx.has_run(id).await? => {
                self.tx.run(id).await.map(|stored| (Some(stored.run.name()), Some(stored.snapshot)))?
            }
            _ => (None, None),
        };
        let trouble = Trouble { run, ..Trouble::new(cause, detail) };
        self.loop_event_for_version(None, snapshot, LoopEvent::StillWrong(trouble)).await.map(drop)
    }
}

fn refusal_of(row: &OutboxRow) -> Option<Cause> {
    let Recipient::Channel(channel) = &row.outgoing.to else { return None };
    let platform = row.platform;
    let channel = channel.clone();
    Some(match row.outgoing.content {
        Content::Message(_) => Cause::ChannelRefuses { platform, channel },
        Content::Report(_) | Content::Findings(_) | Content::Chart(..) => Cause::UploadRefused { platform, channel },
    })
}

impl Outbox {
    pub(crate) async fn channel_refuses(&self, row: &OutboxRow, code: &str) -> Result<()> {
        let Some(cause) = refusal_of(row) else { return Ok(()) };
        let mut transaction = self.transactions.begin().await?;
        transaction
            .cannot_deliver(cause, row.outgoing.run, format!("{} answers: {code}", row.platform.title()))
            .await?;
        transaction.commit().await
    }

    pub(crate) async fn channel_is_gone(&self, row: &OutboxRow, name: &ChannelName) -> Result<()> {
        let Some(cause) = refusal_of(row) else { return Ok(()) };
        let detail = format!(
            "The config has no address for {name}, so its messages wait. Put the channel back, or give the loop another."
        );
        let mut transaction = self.transactions.begin().await?;
        transaction.cannot_deliver(cause, row.outgoing.run, detail).await?;
        transaction.commit().await
    }

    /// Resolves any escalation about this channel. Any delivered message is proof enough, because the refused one may
    /// never be retried, as when its gate has been decided.
    pub(crate) async fn channel_works(&self, row: &OutboxRow) -> Result<()> {
        let Some(cause) = refusal_of(row) else { return Ok(()) };
        let own = self.base.store.read().await?.escalations_since(None, self.base.now()).await?;
        if !own.iter().any(|each| each.trouble.cause == cause && each.status() != EscalationStatus::Resolved) {
            return Ok(());
        }
        self.transactions.deliver_to_loop(None, LoopEvent::Checked { cause, problem: None }).await
    }

    /// Gives up on a message and escalates that. A failed reply is only logged: whoever typed the command sees that
    /// none came, and a stranger must not be able to wake anyone.
    pub(crate) async fn give_up_on(&self, mut row: OutboxRow, why: &str) -> Result<()> {
        tracing::error!(platform = %row.platform, message = row.outgoing.key, why, "this message will not be delivered");
        (row.error, row.not_before) = (Some(why.to_owned()), self.base.now());
        let mut transaction = self.transactions.begin().await?;
        transaction.tx.save_outbox_row(&row, true).await?;
        let cause = Cause::Undelivered { platform: row.platform };
        let what = match &row.outgoing.content {
            Content::Message(message) => format!("“{}”", message.first_line()),
            Content::Report(_) => "The report".to_owned(),
            Content::Chart(..) => "A chart".to_owned(),
            Content::Findings(_) => "The list of findings".to_owned(),
        };
        let to = match &row.outgoing.to {
            Recipient::Channel(channel) => Some(channel.as_str()),
            Recipient::Person(person) => Some(person.as_str()),
            Recipient::Reply { .. } => None,
        };
        // If the message is itself an escalation about delivery, escalating again would replace the original failure.
        let about = match escalation_of(&row.outgoing.key) {
            Some(id) => transaction.tx.escalations_starting_with(id).await?.pop(),
            None => None,
        };
        let is_about_delivery = about.is_some_and(|about| matches!(about.trouble.cause, Cause::Undelivered { .. }));
        if let Some(to) = to.filter(|_| !is_about_delivery) {
            transaction
                .cannot_deliver(cause, row.outgoing.run, format!("{what} was not delivered to {to}: {why}"))
                .await?;
        }
        transaction.commit().await
    }

    pub(crate) async fn follow_chat(&self, platform: Platform, from: &str, to: &str) -> Result<()> {
        let mut transaction = self.transactions.begin().await?;
        if transaction.tx.move_chat(platform, from, to).await? {
            tracing::warn!(%platform, from, to, "this chat has a new id; put it in the config");
            transaction.tx.post_cards_again(platform, from).await?;
            let config = transaction.config.clone();
            let moved =
                config.channels.iter().filter(|(_, channel)| channel.get(&platform).is_some_and(|at| at.chat == from));
            for (name, _) in moved {
                transaction.post_announcement_on(platform, name, replies::chat_moved(platform, name, to)).await?;
            }
        }
        transaction.commit().await
    }
}
