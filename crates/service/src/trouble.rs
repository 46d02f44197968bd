//! Trouble with delivery: a channel that refuses the bot, a message that cannot go, a chat that has moved.

use std::sync::Arc;

use loopbot_engine::Watch;
use loopbot_model::message::Message;
use loopbot_model::{Cause, ChannelName, Platform, RunId, Standing, Trouble};
use loopbot_store::{Content, Mail, Recipient};

use crate::turn::Turn;
use crate::{Result, Service};

impl Turn<'_> {
    /// It is the bot's own trouble, and goes where that of the message's run would.
    async fn cannot_deliver(&mut self, cause: Cause, run: Option<RunId>, detail: String) -> Result<()> {
        let (run, snapshot) = match run {
            Some(id) if self.tx.has_run(id).await? => {
                self.tx.run(id).await.map(|stored| (Some(stored.run.name()), Some(stored.snapshot)))?
            }
            _ => (None, None),
        };
        let trouble = Trouble { run, ..Trouble::new(cause, detail) };
        let ensure = |watch: &mut Watch<'_>| {
            watch.ensure(trouble.clone());
            Ok(())
        };
        self.watch_with(None, snapshot, ensure).await
    }
}

fn refusal_of(mail: &Mail) -> Option<Cause> {
    let Recipient::Channel(channel) = &mail.letter.to else { return None };
    let (platform, channel) = (mail.platform, channel.clone());
    Some(match mail.letter.content {
        Content::Message(_) => Cause::ChannelRefuses { platform, channel },
        Content::Report(_) | Content::Findings(_) => Cause::UploadRefused { platform, channel },
    })
}

impl Service {
    pub(crate) async fn channel_refuses(self: &Arc<Self>, mail: &Mail, code: &str) -> Result<()> {
        let Some(cause) = refusal_of(mail) else { return Ok(()) };
        let mut turn = self.turn().await?;
        turn.cannot_deliver(cause, mail.letter.run, format!("{} answers: {code}", mail.platform.title())).await?;
        turn.commit().await
    }

    pub(crate) async fn channel_is_gone(self: &Arc<Self>, mail: &Mail, name: &ChannelName) -> Result<()> {
        let Some(cause) = refusal_of(mail) else { return Ok(()) };
        let detail = format!(
            "The config has no address for {name}, so its messages wait. Put the channel back, or give the loop another."
        );
        let mut turn = self.turn().await?;
        turn.cannot_deliver(cause, mail.letter.run, detail).await?;
        turn.commit().await
    }

    /// Any message proves it: the one that was refused may never be tried again, as when its gate has been decided.
    pub(crate) async fn channel_works(self: &Arc<Self>, mail: &Mail) -> Result<()> {
        let Some(cause) = refusal_of(mail) else { return Ok(()) };
        let own = self.store.read().await?.escalations_since(None, self.now()).await?;
        if !own.iter().any(|each| each.trouble.cause == cause && each.standing() != Standing::Resolved) {
            return Ok(());
        }
        let mut turn = self.turn().await?;
        turn.note(None, |watch| watch.recover(&cause)).await?;
        turn.commit().await
    }

    /// A reply is only logged: whoever typed the command sees that none came, and a stranger must not wake anyone.
    pub(crate) async fn give_up_on(self: &Arc<Self>, mut mail: Mail, why: &str) -> Result<()> {
        tracing::error!(platform = %mail.platform, letter = mail.letter.key, why, "this message will not be delivered");
        (mail.error, mail.not_before) = (Some(why.to_owned()), self.now());
        let mut turn = self.turn().await?;
        turn.tx.save_mail(&mail, true).await?;
        let cause = Cause::Undelivered { platform: mail.platform };
        let what = match &mail.letter.content {
            Content::Message(message) => format!("“{}”", message.first_line()),
            Content::Report(_) => "The report".to_owned(),
            Content::Findings(_) => "The list of findings".to_owned(),
        };
        let to = match &mail.letter.to {
            Recipient::Channel(channel) => Some(channel.as_str()),
            Recipient::Person(person) => Some(person.as_str()),
            Recipient::Reply { .. } => None,
        };
        // That this very escalation was not delivered must not take the place of what it is about.
        let is_about_delivery =
            Platform::ALL.iter().any(|platform| what.contains(&Cause::Undelivered { platform: *platform }.in_words()));
        if let Some(to) = to.filter(|_| !is_about_delivery) {
            turn.cannot_deliver(cause, mail.letter.run, format!("{what} was not delivered to {to}: {why}")).await?;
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
                turn.post_word_on(platform, name, Message::saying(words)).await?;
            }
        }
        turn.commit().await
    }
}
