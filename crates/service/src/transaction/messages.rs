//! What a transaction puts in the outbox: to whom, how urgently, and under which key.

use loopbot_chat::cards::RunView;
use loopbot_chat::{ReplyTo, cards};
use loopbot_engine::policy;
use loopbot_model::message::{Block, Message};
use loopbot_model::{
    Account, Address, ChannelName, Closure, Escalation, EscalationId, EscalationStatus, GateId, Notice, Platform,
    Reached, RunId, Severity,
};
use loopbot_store::{Content, OutboxMessage, Priority, Recipient, StoredRun};

use crate::Result;
use crate::transaction::Transaction;
use crate::transaction::recipients::addresses;

/// A notice of more changes than this is a summary already, and is never merged with others.
const MOST_MERGED: usize = 200;

pub(crate) fn card_key(gate: &GateId) -> String {
    format!("card:{gate}")
}

/// The gate whose card has this key.
pub(crate) fn gate_of(key: &str) -> Option<GateId> {
    key.strip_prefix("card:").map(Into::into)
}

/// `hop` is the copy's position in the escalation's chain.
pub(crate) fn escalation_key(escalation: &EscalationId, hop: usize) -> String {
    format!("escalation:{escalation}:{hop}")
}

/// Returns the id of the escalation that the outbox message with this key is about.
pub(crate) fn escalation_of(key: &str) -> Option<&str> {
    key.strip_prefix("escalation:").or(key.strip_prefix("recovery:"))?.split(':').next()
}

/// Redacts a stored message, which an earlier release may have queued. A card or a reply has only its headline
/// redacted, because the rest may show what people approve.
pub(crate) fn redact_stored(key: &str, message: &mut Message) {
    match key.split(':').next() {
        Some("card" | "reply" | "private-reply") => message.blocks.iter_mut().take(1).for_each(Block::redact),
        _ => message.redact(),
    }
}

fn status_key(run: RunId) -> String {
    format!("status:{run}")
}

fn reminder_key(gate: &GateId, nth: u32) -> String {
    format!("reminder:{gate}:{nth}")
}

fn routine(key: String, to: Recipient, content: Content, run: Option<RunId>) -> OutboxMessage {
    OutboxMessage { key, to, content, priority: Priority::Routine, under: None, run, edit_only: false, changes: None }
}

/// Builds a message that is posted once and never edited.
fn announcement(to: &ChannelName, message: Message) -> OutboxMessage {
    routine(format!("word:{}", uuid::Uuid::new_v4()), Recipient::Channel(to.clone()), Content::Message(message), None)
}

impl Transaction<'_> {
    fn view<'v>(&'v self, stored: &'v StoredRun) -> RunView<'v> {
        RunView { run: &stored.run, manifest: &stored.snapshot.manifest, config: &self.config }
    }

    /// Builds a message to a run's channel. Returns `None` if the loop has no channel and so is only for the terminal.
    fn to_its_channel(&self, stored: &StoredRun, key: String, content: Content) -> Option<OutboxMessage> {
        let channel = self.config.channel_of(&stored.snapshot.manifest)?;
        Some(routine(key, Recipient::Channel(channel.clone()), content, Some(stored.run.id)))
    }

    /// Queues a message once for each platform that its recipient is on.
    async fn send(&mut self, outgoing: Option<OutboxMessage>) -> Result<()> {
        let Some(outgoing) = &outgoing else { return Ok(()) };
        let addresses = addresses(&mut self.tx, &self.config, outgoing).await?;
        let is_for_the_terminal =
            matches!(&outgoing.to, Recipient::Channel(name) if self.config.channels.contains_key(name));
        for (nth, platform) in self.config.platforms.iter().enumerate() {
            // A message with no address is queued on the first platform, whose outbox sender will escalate that.
            if addresses.contains_key(platform) || (addresses.is_empty() && nth == 0 && !is_for_the_terminal) {
                self.tx.send(*platform, outgoing).await?;
            } else {
                // A copy from before the config changed must still lose its buttons.
                self.tx.revise(*platform, outgoing).await?;
            }
        }
        Ok(())
    }

    pub async fn post_status(&mut self, stored: &StoredRun) -> Result<()> {
        let run = &stored.run;
        if !policy::has_status_message(run) {
            return Ok(());
        }
        self.send(self.to_its_channel(stored, status_key(run.id), Content::Message(cards::status(self.view(stored)))))
            .await
    }

    pub async fn post_card(&mut self, stored: &StoredRun, id: &GateId) -> Result<()> {
        let Some(gate) = stored.run.gate(id) else { return Ok(()) };
        self.tx.index_gate(stored.run.id, gate).await?;
        let is_news = gate.is_news();
        // A rollout's progress changes often, and must not use up what cards need.
        let is_progress = gate.result().is_none() && stored.run.parts_of(gate).any(|part| part.result().is_some());
        let priority = match () {
            () if is_progress => Priority::Routine,
            () if is_news => Priority::Card,
            () => Priority::Closing,
        };
        let outgoing =
            self.to_its_channel(stored, card_key(id), Content::Message(cards::card(self.view(stored), gate)));
        self.send(outgoing.map(|outgoing| OutboxMessage { priority, edit_only: !is_news, ..outgoing })).await?;
        for nth in (1..=gate.reminders).filter(|_| !gate.is_open()) {
            let outgoing = self.to_its_channel(
                stored,
                reminder_key(id, nth),
                Content::Message(cards::reminder(self.view(stored), gate)),
            );
            self.send(outgoing.map(|outgoing| OutboxMessage { edit_only: true, ..outgoing })).await?;
        }
        Ok(())
    }

    pub async fn post_reminder(&mut self, stored: &StoredRun, id: &GateId) -> Result<()> {
        let Some(gate) = stored.run.gate(id).filter(|gate| gate.is_open()) else { return Ok(()) };
        let content = Content::Message(cards::reminder(self.view(stored), gate));
        let outgoing = self.to_its_channel(stored, reminder_key(id, gate.reminders), content);
        self.send(outgoing.map(|outgoing| OutboxMessage { priority: Priority::Urgent, ..outgoing })).await
    }

    pub async fn post_notice(&mut self, stored: &StoredRun, notice: &Notice) -> Result<()> {
        let run = stored.run.id;
        let message = cards::notice(self.view(stored), notice);
        let key = format!("notice:{run}:{}", self.tx.add_notice(run, &message).await?);
        let changes = match notice {
            Notice::Changes { changes, .. } if changes.len() <= MOST_MERGED => {
                Some(cards::change_list(&stored.run.loop_name, changes))
            }
            _ => None,
        };
        let (under, priority) = match notice {
            Notice::Changes { changes, .. }
                if changes.iter().any(|(_, each)| each.finding.severity == Severity::High) =>
            {
                (None, Priority::Urgent)
            }
            Notice::Changes { .. } | Notice::Output { .. } | Notice::Printed { .. } => (None, Priority::Routine),
            Notice::NoPlan { .. } | Notice::Trouble { .. } => (Some(status_key(run)), Priority::Routine),
        };
        let outgoing = self.to_its_channel(stored, key, Content::Message(message));
        self.send(outgoing.map(|outgoing| OutboxMessage { under, priority, changes, ..outgoing })).await
    }

    pub async fn post_report(&mut self, stored: &StoredRun) -> Result<()> {
        let run = &stored.run;
        let last_card = run
            .cards()
            .next_back()
            .filter(|_| run.is_triggered() || run.parent.is_some())
            .map(|gate| card_key(&gate.id));
        let under = last_card.or(Some(status_key(run.id)));
        let outgoing =
            self.to_its_channel(stored, format!("report:{}:{}", run.id, run.allowance()), Content::Report(run.id));
        self.send(outgoing.map(|outgoing| OutboxMessage { under, ..outgoing })).await
    }

    pub async fn post_findings(&mut self, stored: &StoredRun) -> Result<()> {
        let run = &stored.run;
        let outgoing = self.to_its_channel(stored, format!("findings:{}", run.id), Content::Findings(run.id));
        self.send(outgoing.map(|outgoing| OutboxMessage { under: Some(status_key(run.id)), ..outgoing })).await
    }

    pub async fn post_escalation(&mut self, escalation: &Escalation) -> Result<()> {
        self.tx.save_escalation(escalation, policy::escalation_timer(escalation, &self.config)).await?;
        self.export_failure(escalation).await?;
        let id = &escalation.id;
        let zone = self.config.timezone;
        let is_firing = escalation.status() == EscalationStatus::Firing;
        let run = escalation.trouble.run.as_ref().map(|run| run.id);
        let has_just_happened = escalation.last_at == self.now;
        if is_firing && has_just_happened {
            let cause = escalation.trouble.cause.key();
            let count = escalation.count;
            let detail = &escalation.trouble.detail;
            tracing::warn!(escalation = %id, of = escalation.who(), cause, count, detail, "escalated");
        }
        if !policy::is_worth_an_edit(escalation, self.now) {
            return Ok(());
        }
        for (hop, reached) in escalation.reached.iter().enumerate() {
            let to = match reached {
                Reached::Channel(channel) => Recipient::Channel(channel.clone()),
                Reached::Person(person) => Recipient::Person(person.clone()),
                Reached::Webhook(_) => continue,
            };
            let key = escalation_key(id, hop);
            let priority = match (self.tx.was_shown(&key).await?, is_firing) {
                (false, true) => Priority::Card,
                // An edit that only raises the count must not use up the rate limit that cards need.
                _ if has_just_happened => Priority::Routine,
                _ => Priority::Closing,
            };
            let content = Content::Message(cards::escalation(escalation, zone));
            self.send(Some(OutboxMessage {
                priority,
                edit_only: !is_firing,
                ..routine(key, to.clone(), content, run)
            }))
            .await?;
            if let Some(over) = escalation.over.filter(|over| over.how == Closure::Recovered) {
                let content = Content::Message(cards::recovery(escalation, over, zone));
                self.send(Some(routine(format!("recovery:{id}:{hop}"), to, content, run))).await?;
            }
        }
        Ok(())
    }

    /// Posts an announcement from the bot to this channel, or else to the default channel.
    pub async fn post_announcement(&mut self, to: Option<&ChannelName>, message: Message) -> Result<()> {
        self.send(to.or(self.config.defaults.channel.as_ref()).map(|to| announcement(to, message))).await
    }

    pub async fn post_announcement_on(&mut self, platform: Platform, to: &ChannelName, message: Message) -> Result<()> {
        Ok(self.tx.send(platform, &announcement(to, message)).await?)
    }

    /// Announcements of one kind within an hour share a message, so that a bot which keeps crashing does not fill the
    /// channel.
    pub async fn post_hourly(&mut self, kind: &str, message: Message) -> Result<()> {
        self.post_once(format!("{kind}:{}", self.now.format("%Y-%m-%dT%H")), message).await
    }

    /// Posts to the default channel. Announcements with the same key share a message.
    pub async fn post_once(&mut self, key: String, message: Message) -> Result<()> {
        let outgoing = self.config.defaults.channel.as_ref().map(|to| announcement(to, message));
        self.send(outgoing.map(|outgoing| OutboxMessage { key, ..outgoing })).await
    }

    /// Posts a reply in the person's own chat with the bot.
    pub async fn post_private_reply(
        &mut self,
        platform: Platform,
        input: &str,
        to: &Account,
        message: Message,
    ) -> Result<()> {
        let to = Recipient::Reply { address: Address { chat: to.id.clone(), topic: None }, message: None };
        let outgoing = routine(format!("private-reply:{input}"), to, Content::Message(message), None);
        Ok(self.tx.send(platform, &OutboxMessage { priority: Priority::Reply, ..outgoing }).await?)
    }

    pub async fn post_reply(
        &mut self,
        platform: Platform,
        input: &str,
        (from, to): (&Account, &ReplyTo),
        message: Message,
    ) -> Result<()> {
        // A stranger must not be able to crowd out what the team is waiting for.
        let priority = if self.config.identify(from).is_some() { Priority::Reply } else { Priority::Spare };
        let to = Recipient::Reply { address: to.address.clone(), message: Some(to.message.clone()) };
        let outgoing =
            OutboxMessage { priority, ..routine(format!("reply:{input}"), to, Content::Message(message), None) };
        Ok(self.tx.send(platform, &outgoing).await?)
    }
}
