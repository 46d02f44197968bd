//! Inputs from a chat. Each is stored before its platform hears that it arrived, and counts once.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use loopbot_chat::command::{Command, Look};
use loopbot_chat::{Answer, Chat, Inbox, Input, NotStored, Posted, ReplyTo, Said};
use loopbot_model::message::{Action, Message};
use loopbot_model::{Account, GateId, PersonName, Platform, Receipt, Refusal, Sha256, text, time};
use loopbot_store::Mark;
use serde::{Deserialize, Serialize};

use crate::letters::{card_key, escalation_key};
use crate::rate::Flood;
use crate::turn::Turn;
use crate::vitals::Direction;
use crate::{Depth, Error, Handled, Request, Result, Service};

/// Telegram keeps what people type for a day. An order that old may no longer be wanted.
const OLDEST_ORDER: Duration = Duration::from_secs(15 * 60);
/// Well within the three seconds that Slack waits.
const LONGEST_WAIT_FOR_A_POST: Duration = Duration::from_secs(1);

pub(crate) struct ChatInbox {
    pub service: Arc<Service>,
    pub chat: Arc<dyn Chat>,
}

#[derive(Serialize, Deserialize)]
struct OwnWebhook(Sha256);

impl Mark for OwnWebhook {
    const NAME: &str = "telegram-webhook";
}

#[async_trait]
impl Inbox for ChatInbox {
    async fn receive(&self, input: Input) -> std::result::Result<Answer, NotStored> {
        self.take(input).await.map_err(not_stored)
    }

    async fn home(&self, of: &Account) -> Message {
        self.service.home(&*self.chat, of).await.unwrap_or_else(|error| {
            tracing::error!(%error, "a person's page could not be read");
            Message::saying(format!("I could not look that up: {}", text::one_line(&error.to_string(), 500)))
        })
    }

    async fn own_webhook(&self) -> std::result::Result<Option<Sha256>, NotStored> {
        let read = async { self.service.store.read().await?.mark().await };
        read.await.map(|own| own.map(|OwnWebhook(address)| address)).map_err(|error| NotStored(error.to_string()))
    }

    async fn set_own_webhook(&self, address: Option<Sha256>) -> std::result::Result<(), NotStored> {
        let write = async {
            let mut turn = self.service.turn().await?;
            turn.tx.set_mark(address.map(OwnWebhook).as_ref()).await?;
            turn.commit().await
        };
        write.await.map_err(|error| NotStored(error.to_string()))
    }

    async fn chat_moved(&self, platform: Platform, from: &str, to: &str) -> std::result::Result<(), NotStored> {
        self.service.follow_chat(platform, from, to).await.map_err(not_stored)
    }

    fn link_changed(&self, platform: Platform, state: std::result::Result<(), String>) {
        match &state {
            Ok(()) => tracing::info!(%platform, "connected"),
            Err(why) => tracing::warn!(%platform, why, "the link is down; reconnecting"),
        }
        self.service.vitals.link(platform, Direction::Hearing, state, self.service.now());
    }
}

fn not_stored(error: Error) -> NotStored {
    tracing::error!(%error, "an input could not be stored, so it was not acknowledged");
    NotStored(error.to_string())
}

impl ChatInbox {
    async fn take(&self, Input { key, from, said }: Input) -> Result<Answer> {
        let service = &self.service;
        let mut request = self.read(&from, &said);
        let reply_to = match &said {
            Said::Command { reply_to, .. }
            | Said::Words { reply_to, .. }
            | Said::Notes { reply_to, .. }
            | Said::Field { reply_to, .. } => reply_to.as_ref(),
            Said::Press { .. } | Said::Form { .. } => None,
        };
        match matches!(said, Said::Command { .. } | Said::Words { .. })
            .then(|| service.flood(&from, &request))
            .flatten()
        {
            Some(Flood { why, is_news: true }) => request = Request::Refused { attempt: request.attempt(), why },
            // In Telegram each answer is a message to the whole group.
            Some(_) if reply_to.is_some() => return Ok(Answer::Silent),
            Some(Flood { why, .. }) => return Ok(Answer::Refused(Message::saying(why.to_string()))),
            None => {}
        }
        // Looking needs no write lock, so it is done first.
        let mut seen = None;
        match &request {
            Request::Typed { command: Command::Look(look), .. } if service.directory().identify(&from).is_some() => {
                seen = Some(match service.look(look, Depth::Chat).await {
                    Ok(mut reply) => service
                        .link_cards(&*self.chat, &mut reply.message)
                        .await
                        .map(|()| Answer::Done(reply.message))?,
                    Err(Error::Refused(why)) => Answer::Refused(Message::saying(why.to_string())),
                    Err(trouble) => Answer::Refused(Message::saying(format!("I could not look that up: {trouble}"))),
                });
            }
            // A card can be on someone's screen a moment before it is recorded as posted.
            Request::Typed { command: Command::Approve { .. }, .. } => {
                drop(tokio::time::timeout(LONGEST_WAIT_FOR_A_POST, service.in_flight.write()).await);
            }
            _ => {}
        }
        if let (Some(answer), None) = (&seen, reply_to) {
            return Ok(answer.clone());
        }

        let is_help = matches!(request, Request::Typed { command: Command::Look(Look::Help), .. });
        let reveals = matches!(said, Said::Command { .. }) && !is_help && service.directory().identify(&from).is_some();
        let prepared = service.prepare(&from, request)?;
        let mut turn = service.turn().await?;
        let key = format!("{}:{key}", self.chat.platform());
        if !turn.tx.is_new_input(&key, turn.now).await? {
            return Ok(Answer::Silent);
        }
        let mut answer = match seen {
            Some(answer) => answer,
            None => {
                let taken = turn.take(&from, prepared).await?;
                if let Said::Press { action: Some(action), on: Some(posted) } = &said {
                    self.adopt(&mut turn, action, posted, &taken).await?;
                }
                self.answer(&turn, &from, &said, taken)
            }
        };
        if let (Some(to), Answer::Done(message) | Answer::Refused(message)) = (reply_to, &answer) {
            let (platform, mut message) = (self.chat.platform(), message.clone());
            if reveals && !self.is_trusted(&mut turn, &from, to).await? {
                turn.post_private_reply(platform, &key, &from, message).await?;
                message = answered_privately(platform, to, matches!(answer, Answer::Refused(_)));
            }
            turn.post_reply(platform, &key, (&from, to), message).await?;
            answer = Answer::Silent;
        }
        turn.commit().await?;
        Ok(answer)
    }

    /// Whether all who read this chat may know what the bot knows: it is the person's own, or the config names it.
    async fn is_trusted(&self, turn: &mut Turn<'_>, from: &Account, to: &ReplyTo) -> Result<bool> {
        let (platform, here) = (self.chat.platform(), &to.address.chat);
        if *here == from.id {
            return Ok(true);
        }
        for named in turn.directory.channels.values().filter_map(|channel| channel.get(&platform)) {
            if named.chat == *here || turn.tx.current_chat(platform, &named.chat).await? == *here {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read(&self, from: &Account, said: &Said) -> Request {
        let refused = |attempt: &str, why| Request::Refused { attempt: attempt.to_owned(), why };
        let is_for =
            |asked: &PersonName| self.service.directory().identify(from).is_some_and(|actor| actor.name == *asked);
        let (command, age) = match said {
            Said::Press { action: Some(action), .. } => return Request::Press(action.clone()),
            Said::Press { action: None, .. } => return refused("press", Refusal::UnknownButton),
            Said::Words { gate, .. } => {
                let how = how_to_say_it(self.chat.platform(), gate.as_ref());
                return refused("words that are no command", Refusal::BadInput(how));
            }
            Said::Form { gate, asked, .. } | Said::Field { gate, asked, .. } if !is_for(asked) => {
                return refused(&format!("answer {gate}"), Refusal::NotYourForm(asked.clone()));
            }
            Said::Field { gate, age, .. } if *age > OLDEST_ORDER => {
                return refused(&format!("answer {gate}"), Refusal::Late(time::in_words(*age)));
            }
            Said::Form { gate, answers, .. } => return Request::Form { gate: gate.clone(), answers: answers.clone() },
            Said::Field { gate, field, text, .. } => {
                return Request::Field { gate: gate.clone(), field: field.clone(), text: text.clone() };
            }
            Said::Command { text, age, .. } => {
                let text = self.service.runner.secrets().redact_code(text);
                match Command::from_text(&text) {
                    Ok(command) => (command, age),
                    Err(usage) => return refused(&text, Refusal::BadInput(usage.0)),
                }
            }
            Said::Notes { gate, asked, text, age, .. } => {
                if !is_for(asked) {
                    return refused(&format!("push-back {gate}"), Refusal::NotYourQuestion(asked.clone()));
                }
                (Command::PushBack { gate: gate.to_string(), notes: text.clone() }, age)
            }
        };
        match command {
            // These only hold things back, or look.
            Command::Reject { .. }
            | Command::PushBack { .. }
            | Command::Pause { .. }
            | Command::Demote { .. }
            | Command::Look(_) => Request::Typed { command, printed: None },
            command if *age > OLDEST_ORDER => refused(&command.to_string(), Refusal::Late(time::in_words(*age))),
            command => Request::Typed { command, printed: None },
        }
    }

    /// A post whose reply was lost leaves a copy that only a press can reveal. It must lose its buttons too.
    async fn adopt(&self, turn: &mut Turn<'_>, action: &Action, on: &Posted, taken: &Taken) -> Result<()> {
        if !matches!(taken, Ok(_) | Err(Refusal::Closed { .. } | Refusal::AlreadySettled(_))) {
            return Ok(());
        }
        let key = match action {
            Action::Approve { gate, .. }
            | Action::Reject { gate, .. }
            | Action::PushBack { gate, .. }
            | Action::FillIn { gate, .. } => card_key(gate),
            // Any hop's copy says the same as the first's.
            Action::Acknowledge { escalation }
            | Action::RunAgain { escalation }
            | Action::Pause { escalation }
            | Action::Extend { escalation } => escalation_key(escalation, 0),
            Action::Snooze(_) | Action::FixNow(_) | Action::Test => return Ok(()),
        };
        Ok(turn.tx.adopt(self.chat.platform(), &key, &on.chat, &on.id).await?)
    }

    fn answer(&self, turn: &Turn<'_>, from: &Account, said: &Said, taken: Taken) -> Answer {
        match (taken, turn.directory.identify(from)) {
            (Ok(Handled { wants_notes: Some((gate, title)), .. }), Some(actor)) => {
                Answer::AskNotes { gate, person: actor.name, title }
            }
            (Ok(Handled { wants_answers: Some(questions), .. }), _) => Answer::AskForm(questions),
            (Err(Refusal::Misfilled { wrong, .. }), _) if matches!(said, Said::Form { .. }) => Answer::Misfilled(wrong),
            (Ok(Handled { receipt: Receipt::ConfirmFirst, message, .. }), _) => Answer::Refused(message),
            // The card says so, and a group has few messages to spare.
            (Ok(_), _) if matches!(said, Said::Notes { reply_to: Some(_), .. }) => Answer::Silent,
            (Ok(handled), _) => Answer::Done(handled.message),
            (Err(refusal), _) => {
                let mut message = Message::saying(text::clip(&refusal.to_string(), 8000));
                // Telegram shows a chat's id nowhere, and whoever sets the bot up needs it.
                if let Refusal::Stranger(_) = refusal
                    && let Said::Command { reply_to: Some(to), .. } | Said::Words { reply_to: Some(to), .. } = said
                {
                    message.prose(for_the_config(self.chat.platform(), to));
                }
                Answer::Refused(message)
            }
        }
    }
}

fn for_the_config(platform: Platform, ReplyTo { address, .. }: &ReplyTo) -> String {
    let topic = address.topic.map(|topic| format!(", `telegram_topic = {topic}`")).unwrap_or_default();
    format!("For `[channels]`, this chat is `{platform} = {}`{topic}.", address.chat)
}

/// All that a group which the config does not name gets to read.
fn answered_privately(platform: Platform, to: &ReplyTo, is_refused: bool) -> Message {
    let mut message = Message::saying(format!(
        "{}This group is not in my config, so I am sending you the answer privately. If it does not come, open a \
         chat with me and press Start.",
        if is_refused { "That did not work. " } else { "" }
    ));
    message.prose(for_the_config(platform, to));
    message
}

/// Words are never taken for notes or for an answer by guessing, as either closes a gate.
fn how_to_say_it(platform: Platform, gate: Option<&GateId>) -> String {
    let id = gate.map_or("GATE", GateId::as_str);
    let first = match platform {
        Platform::Slack => "For notes or answers, use the buttons on the card.",
        Platform::Telegram => "To send notes or an answer, reply to my question: press it, and choose Reply.",
    };
    format!(
        "I did not act on that message. {first}\nYou can also type `/loop push-back {id} NOTES`, or \
         `/loop reject {id} WHY` to reject with a reason. `/loop help` lists the rest."
    )
}

type Taken = std::result::Result<Handled, Refusal>;
