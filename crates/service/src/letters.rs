//! What a turn puts in the outbox: to whom, how urgently, and under which key.

use loopbot_chat::ReplyTo;
use loopbot_chat::cards::{self, View};
use loopbot_model::message::Message;
use loopbot_model::{Account, ChannelName, Escalation, EscalationId, GateId, GateState, Notice, Platform, RunId};
use loopbot_store::{Content, Letter, Priority, Recipient, StoredRun};

use crate::Result;
use crate::turn::Turn;

pub(crate) fn card_key(gate: &GateId) -> String {
    format!("card:{gate}")
}

pub(crate) fn escalation_key(escalation: &EscalationId) -> String {
    format!("escalation:{escalation}")
}

fn status_key(run: RunId) -> String {
    format!("status:{run}")
}

fn letter(key: String, to: &ChannelName, content: Content, run: Option<RunId>) -> Letter {
    let to = Recipient::Channel(to.clone());
    Letter { key, to, content, priority: Priority::Routine, under: None, run, edit_only: false }
}

impl Turn<'_> {
    fn view<'v>(&'v self, stored: &'v StoredRun) -> View<'v> {
        View { run: &stored.run, manifest: &stored.snapshot.manifest, directory: &self.directory }
    }

    /// A letter to a run's channel. A loop with no channel is one for the terminal.
    fn to_its_channel(&self, stored: &StoredRun, key: String, content: Content) -> Option<Letter> {
        Some(letter(key, self.directory.channel_of(&stored.snapshot.manifest)?, content, Some(stored.run.id)))
    }

    /// Queues a letter once for each platform that its channel is on.
    async fn send(&mut self, letter: Option<Letter>) -> Result<()> {
        let Some(letter @ Letter { to: Recipient::Channel(name), .. }) = &letter else { return Ok(()) };
        let platforms: Vec<_> = match self.directory.channels.get(name) {
            Some(channel) => channel.keys().collect(),
            // The config has changed since the run began. Any one courier will find that out, and escalate it.
            None => {
                tracing::error!(channel = %name, letter = letter.key, "the config no longer has this channel");
                self.directory.channels.values().flat_map(|channel| channel.keys()).take(1).collect()
            }
        };
        for platform in platforms {
            self.tx.send(*platform, letter).await?;
        }
        Ok(())
    }

    /// A rollback has none: its card says it all.
    pub async fn post_status(&mut self, stored: &StoredRun) -> Result<()> {
        let content = Content::Message(cards::status(self.view(stored)));
        let letter = self.to_its_channel(stored, status_key(stored.run.id), content);
        self.send(letter.filter(|_| stored.run.parent.is_none())).await
    }

    pub async fn post_card(&mut self, stored: &StoredRun, id: &GateId) -> Result<()> {
        let Some(gate) = stored.run.gate(id) else { return Ok(()) };
        self.tx.index_gate(stored.run.id, gate).await?;
        let is_news = matches!(gate.state, GateState::Open | GateState::Suggested);
        let priority = if is_news { Priority::Card } else { Priority::Closing };
        let letter = self.to_its_channel(stored, card_key(id), Content::Message(cards::card(self.view(stored), gate)));
        self.send(letter.map(|letter| Letter { priority, edit_only: !is_news, ..letter })).await
    }

    pub async fn post_notice(&mut self, stored: &StoredRun, notice: &Notice) -> Result<()> {
        let (run, message) = (stored.run.id, cards::notice(&stored.run.name(), notice));
        let key = format!("notice:{run}:{}", self.tx.add_notice(run, &message).await?);
        let under = (!matches!(notice, Notice::Output { .. })).then(|| status_key(run));
        let letter = self.to_its_channel(stored, key, Content::Message(message));
        self.send(letter.map(|letter| Letter { under, ..letter })).await
    }

    pub async fn post_report(&mut self, stored: &StoredRun) -> Result<()> {
        let run = stored.run.id;
        let letter = self.to_its_channel(stored, format!("report:{run}"), Content::Report(run));
        self.send(letter.map(|letter| Letter { under: Some(status_key(run)), ..letter })).await
    }

    pub async fn post_escalation(&mut self, escalation: &Escalation) -> Result<()> {
        self.tx.save_escalation(escalation).await?;
        let is_open = escalation.closed.is_none();
        if is_open {
            let run = escalation.run.as_ref().map(tracing::field::display);
            tracing::warn!(escalation = %escalation.id, run, cause = escalation.cause.key(), detail = escalation.detail, "escalated");
        }
        let content = Content::Message(cards::escalation(escalation, self.directory.timezone));
        let (key, run) = (escalation_key(&escalation.id), escalation.run.as_ref().map(|run| run.id));
        let priority = if is_open { Priority::Card } else { Priority::Closing };
        let letter = escalation.channel.as_ref().map(|to| letter(key, to, content, run));
        self.send(letter.map(|letter| Letter { priority, edit_only: !is_open, ..letter })).await
    }

    /// The bot's own word to one channel, on one platform.
    pub async fn post_word(
        &mut self,
        platform: Platform,
        key: String,
        to: &ChannelName,
        message: Message,
    ) -> Result<()> {
        Ok(self.tx.send(platform, &letter(key, to, Content::Message(message), None)).await?)
    }

    pub async fn post_reply(
        &mut self,
        platform: Platform,
        input: &str,
        (from, to): (&Account, &ReplyTo),
        message: Message,
    ) -> Result<()> {
        // A stranger must not be able to crowd out what the team is waiting for.
        let priority = if self.directory.identify(from).is_some() { Priority::Reply } else { Priority::Spare };
        let letter = Letter {
            key: format!("reply:{input}"),
            to: Recipient::Reply { address: to.address.clone(), message: to.message.clone() },
            content: Content::Message(message),
            priority,
            under: None,
            run: None,
            edit_only: false,
        };
        Ok(self.tx.send(platform, &letter).await?)
    }
}
