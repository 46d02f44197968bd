//! What a transaction puts in the outbox: to whom, how urgently, and under which key.

use loopbot_chat::cards::RunView;
use loopbot_chat::{ReplyTo, cards};
use loopbot_engine::policy::{self, Mentions};
use loopbot_model::message::{Block, Message};
use loopbot_model::{
    Account, Address, Cause, Change, ChannelName, Closure, Escalation, EscalationId, EscalationStatus, FindingId,
    GateId, HostName, Loop, Notice, Place, Platform, Reached, RunId, Severity,
};
use loopbot_store::{Content, OutboxMessage, Priority, Recipient, StoredRun};

use crate::Result;
use crate::base::timing::before;
use crate::transaction::Transaction;
use crate::transaction::recipients::addresses;

/// A notice of more changes than this is a summary already, and is never merged with others.
const MOST_MERGED: usize = 200;
/// A finding gets a chart if it has been measured more than once within this time.
const ENOUGH_FOR_A_CHART: std::time::Duration = std::time::Duration::from_secs(3 * 24 * 3600);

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

/// The key and the recipient of each message that an escalation has led to so far.
pub(crate) fn copies(escalation: &Escalation) -> Vec<(String, Recipient)> {
    let of_hop = |(hop, reached): (usize, &Reached)| {
        let key = escalation_key(&escalation.id, hop);
        match reached {
            Reached::Channel(channel) => vec![(key, Recipient::Channel(channel.clone()))],
            Reached::Person(person) => vec![(key, Recipient::Person(person.clone()))],
            Reached::Role(_, people) => {
                people.iter().map(|name| (format!("{key}:{name}"), Recipient::Person(name.clone()))).collect()
            }
            Reached::Webhook(_) => Vec::new(),
        }
    };
    escalation.reached.iter().enumerate().flat_map(of_hop).collect()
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
        self.send_mentioning(outgoing, &Mentions::default()).await
    }

    async fn send_mentioning(&mut self, outgoing: Option<OutboxMessage>, mentions: &Mentions) -> Result<()> {
        let Some(outgoing) = &outgoing else { return Ok(()) };
        let addresses = addresses(&mut self.tx, &self.config, outgoing).await?;
        let is_for_the_terminal =
            matches!(&outgoing.to, Recipient::Channel(name) if self.config.channels.contains_key(name));
        for (nth, platform) in self.config.platforms.iter().enumerate() {
            let outgoing = &mut outgoing.clone();
            if let Content::Message(message) = &mut outgoing.content {
                cards::mention(message, mentions, *platform, &self.config);
            }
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
        self.tx.index_gate(&stored.run, gate).await?;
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
        let mentions = policy::mentions_on_a_card(&stored.run, &stored.snapshot.manifest, gate, &self.config);
        let outgoing = outgoing.map(|outgoing| OutboxMessage { priority, edit_only: !is_news, ..outgoing });
        self.send_mentioning(outgoing, &mentions).await?;
        if let Some(evidence) = gate.evidence.as_ref().filter(|_| gate.is_open()) {
            self.post_chart(stored, &evidence.id, card_key(id)).await?;
        }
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
        let mentions = policy::mentions_on_a_card(&stored.run, &stored.snapshot.manifest, gate, &self.config);
        self.send_mentioning(
            outgoing.map(|outgoing| OutboxMessage { priority: Priority::Urgent, ..outgoing }),
            &mentions,
        )
        .await
    }

    /// Posts a finding's chart under a message, if it has measurements. A run posts each chart once.
    async fn post_chart(&mut self, stored: &StoredRun, id: &FindingId, under: String) -> Result<()> {
        let Some(host) = &id.host else { return Ok(()) };
        let key = format!("chart:{}:{}", stored.run.id, id.tag());
        let Some(platform) = self.config.platforms.first() else { return Ok(()) };
        let recent = self.tx.series(host, before(self.now, ENOUGH_FOR_A_CHART)).await?;
        if !recent.iter().any(|series| series.key == id.key && series.points.len() > 1)
            || self.tx.outbox_row(*platform, &key).await?.is_some()
        {
            return Ok(());
        }
        let outgoing = self.to_its_channel(stored, key, Content::Chart(host.clone(), Some(id.key.clone())));
        self.send(outgoing.map(|outgoing| OutboxMessage { under: Some(under), ..outgoing })).await
    }

    /// Posts a chart of a host for someone who has asked about it.
    pub async fn post_chart_to(&mut self, place: Place, input: &str, host: HostName) -> Result<()> {
        let to = Recipient::Reply { address: place.address, message: place.under };
        let outgoing = routine(format!("chart:{input}"), to, Content::Chart(host, None), None);
        Ok(self.tx.send(place.platform, &OutboxMessage { priority: Priority::Urgent, ..outgoing }).await?)
    }

    pub async fn post_notice(&mut self, stored: &StoredRun, notice: &Notice) -> Result<()> {
        let run = stored.run.id;
        let message = cards::notice(self.view(stored), notice);
        let key = format!("notice:{run}:{}", self.tx.add_notice(run, &message).await?);
        if let Some(question) = &stored.run.question {
            let Some(Place { platform, address, under }) = question.place.clone() else { return Ok(()) };
            let outgoing =
                routine(key, Recipient::Reply { address, message: under }, Content::Message(message), Some(run));
            return Ok(self.tx.send(platform, &OutboxMessage { priority: Priority::Reply, ..outgoing }).await?);
        }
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
            Notice::Changes { .. } | Notice::Output { .. } | Notice::Printed { .. } | Notice::Answer { .. } => {
                (None, Priority::Routine)
            }
            Notice::NoPlan { .. } | Notice::Trouble { .. } => (Some(status_key(run)), Priority::Routine),
        };
        let outgoing = self.to_its_channel(stored, key.clone(), Content::Message(message));
        self.send(outgoing.map(|outgoing| OutboxMessage { under, priority, changes, ..outgoing })).await?;
        match notice {
            Notice::Changes { changes, .. }
                if let [(Change::New | Change::BackAgain | Change::Worse { .. }, open)] = &changes[..] =>
            {
                self.post_chart(stored, &open.id(), key).await
            }
            _ => Ok(()),
        }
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

    pub async fn post_escalation(&mut self, escalation: &Escalation, manifest: Option<&Loop>) -> Result<()> {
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
        let mentions = policy::mentions_on_an_escalation(escalation, manifest, &self.config);
        for (key, to) in copies(escalation) {
            let recovery_key = key.replacen("escalation", "recovery", 1);
            let mentions = if matches!(to, Recipient::Channel(_)) { &mentions } else { &Mentions::default() };
            let priority = match (self.tx.was_shown(&key).await?, is_firing) {
                (false, true) => Priority::Card,
                // An edit that only raises the count must not use up the rate limit that cards need.
                _ if has_just_happened => Priority::Routine,
                _ => Priority::Closing,
            };
            let content = Content::Message(cards::escalation(escalation, zone));
            let outgoing = OutboxMessage { priority, edit_only: !is_firing, ..routine(key, to.clone(), content, run) };
            self.send_mentioning(Some(outgoing), mentions).await?;
            // Whoever has answered a page hears of the finding's end from the finding's own message.
            let is_known = escalation.trouble.cause == Cause::Unanswered && escalation.acknowledged.is_some();
            if let Some(over) = escalation.over.filter(|over| over.how == Closure::Recovered && !is_known) {
                let content = Content::Message(cards::recovery(escalation, over, zone));
                self.send(Some(routine(recovery_key, to, content, run))).await?;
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
