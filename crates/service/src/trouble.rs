//! The bot's own troubles: a channel that refuses it, a message that cannot go, a config that cannot be read.

use std::sync::Arc;

use loopbot_model::message::Message;
use loopbot_model::{Cause, Closed, Escalation, Platform, RunId};
use loopbot_store::{Content, Mail, Recipient};

use crate::turn::Turn;
use crate::{Result, Service};

impl Turn<'_> {
    /// One escalation stands for a trouble until it is over, or until someone has acknowledged it.
    async fn raise(&mut self, cause: Cause, run: Option<RunId>, detail: String) -> Result<()> {
        if !self.tx.open_escalations_for(&cause).await?.is_empty() {
            return Ok(());
        }
        let mut escalation = Escalation::new(self.new_escalation_id().await?, cause, detail, self.now);
        let defaults = &self.directory.defaults;
        escalation.channel = defaults.escalate_to.clone().or(defaults.channel.clone());
        if let Some(run) = run {
            let stored = self.tx.run(run).await?;
            escalation.run = Some(stored.run.name());
            // The trouble may be that the loop's own channel has left the config.
            let own = self.directory.escalations_of(&stored.snapshot.manifest);
            let own = own.filter(|name| self.directory.channels.contains_key(*name));
            escalation.channel = own.cloned().or(escalation.channel);
        }
        self.post_escalation(&escalation).await
    }

    async fn recover(&mut self, cause: &Cause) -> Result<()> {
        for escalation in self.tx.open_escalations_for(cause).await? {
            self.post_escalation(&Escalation { closed: Some(Closed::Recovered { at: self.now }), ..escalation })
                .await?;
        }
        Ok(())
    }
}

fn refusal_of(mail: &Mail) -> Option<Cause> {
    let Recipient::Channel(channel) = &mail.letter.to else { return None };
    let (platform, channel) = (mail.platform, channel.clone());
    Some(match mail.letter.content {
        Content::Message(_) => Cause::ChannelRefuses { platform, channel },
        Content::Report(_) => Cause::UploadRefused { platform, channel },
    })
}

impl Service {
    pub(crate) async fn channel_refuses(self: &Arc<Self>, mail: &Mail, code: &str) -> Result<()> {
        let Some(cause) = refusal_of(mail) else { return Ok(()) };
        let mut turn = self.turn().await?;
        turn.raise(cause, mail.letter.run, format!("{} answers: {code}", mail.platform.title())).await?;
        turn.commit().await
    }

    pub(crate) async fn channel_works(self: &Arc<Self>, mail: &Mail) -> Result<()> {
        let Some(cause) = refusal_of(mail) else { return Ok(()) };
        let mut turn = self.turn().await?;
        turn.recover(&cause).await?;
        turn.commit().await
    }

    /// A reply is only logged: whoever typed the command sees that none came, and a stranger must not wake anyone.
    pub(crate) async fn give_up_on(self: &Arc<Self>, mut mail: Mail, why: &str) -> Result<()> {
        tracing::error!(platform = %mail.platform, letter = mail.letter.key, why, "this message will not be delivered");
        mail.error = Some(why.to_owned());
        let mut turn = self.turn().await?;
        turn.tx.save_mail(&mail, true).await?;
        if let Recipient::Channel(channel) = &mail.letter.to {
            let what = match &mail.letter.content {
                Content::Message(message) => format!("“{}”", message.first_line()),
                Content::Report(_) => "The report".to_owned(),
            };
            let detail = format!("{what} was not delivered to {channel}: {why}");
            turn.raise(Cause::Undelivered { platform: mail.platform }, mail.letter.run, detail).await?;
        }
        turn.commit().await
    }

    pub(crate) async fn follow_chat(self: &Arc<Self>, platform: Platform, from: &str, to: &str) -> Result<()> {
        let mut turn = self.turn().await?;
        if turn.tx.move_chat(platform, from, to).await? {
            tracing::warn!(%platform, from, to, "this chat has a new id; put it in the config");
            turn.tx.post_cards_again(platform, from).await?;
            let directory = turn.directory.clone();
            let moved = directory
                .channels
                .iter()
                .filter(|(_, channel)| channel.get(&platform).is_some_and(|at| at.chat == from));
            for (name, _) in moved {
                let words = format!(
                    "This group has a new id, and I have followed it. Set `{platform} = {to}` under `[channels.{name}]`."
                );
                turn.post_word(platform, format!("moved:{name}:{to}"), name, Message::saying(words)).await?;
            }
        }
        turn.commit().await
    }

    /// Says that the config on disk is broken, or that it no longer is.
    pub(crate) async fn config_changed(self: &Arc<Self>, mistake: Option<&str>) -> Result<()> {
        let mut turn = self.turn().await?;
        match mistake {
            Some(mistake) => turn.raise(Cause::ConfigBroken, None, self.mask(mistake)).await?,
            None => turn.recover(&Cause::ConfigBroken).await?,
        }
        turn.commit().await
    }
}
