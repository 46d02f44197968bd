//! Handles inputs from a chat. Each is stored before it is acknowledged to the platform, and takes effect only once.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use loopbot_chat::cards::replies;
use loopbot_chat::command::{Command, Query};
use loopbot_chat::{Answer, Chat, Inbox, Input, InputKind, NotStored, Posted, ReplyTo};
use loopbot_engine::policy;
use loopbot_model::message::{Action, Message};
use loopbot_model::{
    Account, Actor, Address, HostName, PersonName, Place, Platform, Receipt, Refusal, Sha256, Thread, Verb,
};
use loopbot_store::StoredValue;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::base::Base;
use crate::base::health::Direction;
use crate::commands::{Accepted, Commands, Request};
use crate::inbound::rate::{Flood, RateLimiter};
use crate::outbox::Outbox;
use crate::queries::{Depth, Queries, Reply};
use crate::transaction::messages::{card_key, escalation_key};
use crate::transaction::{Transaction, Transactions};
use crate::{Error, Result};

/// This is well within the three seconds that Slack waits.
const LONGEST_WAIT_FOR_A_POST: Duration = Duration::from_secs(1);

/// Takes the inputs of every chat.
pub struct ChatInputs {
    pub(crate) base: Arc<Base>,
    pub(crate) transactions: Arc<Transactions>,
    pub(crate) commands: Arc<Commands>,
    pub(crate) queries: Arc<Queries>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) rates: RateLimiter,
}

/// Takes the inputs of one chat.
struct ChatInbox {
    inputs: Arc<ChatInputs>,
    chat: Arc<dyn Chat>,
}

impl ChatInputs {
    pub fn inbox(self: &Arc<Self>, chat: Arc<dyn Chat>) -> Arc<dyn Inbox> {
        Arc::new(ChatInbox { inputs: self.clone(), chat })
    }

    pub(crate) fn listen(
        self: &Arc<Self>,
        chat: Arc<dyn Chat>,
        stop: CancellationToken,
    ) -> impl Future<Output = ()> + use<> {
        self.base.health.connecting(chat.platform(), self.base.now());
        let inbox = self.inbox(chat.clone());
        async move { chat.listen(inbox, stop).await }
    }
}

#[derive(Serialize, Deserialize)]
struct OwnWebhook(Sha256);

impl StoredValue for OwnWebhook {
    const NAME: &str = "telegram-webhook";
}

#[async_trait]
impl Inbox for ChatInbox {
    async fn receive(&self, input: Input) -> std::result::Result<Answer, NotStored> {
        self.accept(input).await.map_err(not_stored)
    }

    async fn home(&self, of: &Account) -> Message {
        let page = async {
            let mut page = self.inputs.queries.home(&*self.chat, of).await?;
            self.inputs.outbox.link_cards(&*self.chat, &mut page).await.map(|()| page)
        };
        page.await.unwrap_or_else(|error| {
            tracing::error!(%error, "a person's page could not be read");
            replies::lookup_failed(&error)
        })
    }

    async fn own_webhook(&self) -> std::result::Result<Option<Sha256>, NotStored> {
        let read = async { self.inputs.base.store.read().await?.stored().await };
        read.await.map(|own| own.map(|OwnWebhook(address)| address)).map_err(|error| NotStored(error.to_string()))
    }

    async fn set_own_webhook(&self, address: Option<Sha256>) -> std::result::Result<(), NotStored> {
        let write = async {
            let mut transaction = self.inputs.transactions.begin().await?;
            transaction.tx.set_stored(address.map(OwnWebhook).as_ref()).await?;
            transaction.commit().await
        };
        write.await.map_err(|error| NotStored(error.to_string()))
    }

    async fn chat_moved(&self, platform: Platform, from: &str, to: &str) -> std::result::Result<(), NotStored> {
        self.inputs.outbox.follow_chat(platform, from, to).await.map_err(not_stored)
    }

    fn link_changed(&self, platform: Platform, state: std::result::Result<(), String>) {
        match &state {
            Ok(()) => tracing::info!(%platform, "connected"),
            Err(why) => tracing::warn!(%platform, why, "the link is down; reconnecting"),
        }
        self.inputs.base.health.link(platform, Direction::Inbound, state, self.inputs.base.now());
    }
}

fn not_stored(error: Error) -> NotStored {
    tracing::error!(%error, "an input could not be stored, so it was not acknowledged");
    NotStored(error.to_string())
}

impl ChatInbox {
    async fn accept(&self, Input { key, from, kind }: Input) -> Result<Answer> {
        let ChatInputs { base, transactions, commands, outbox, rates, .. } = &*self.inputs;
        let person = base.config().identify(&from);
        let platform = self.chat.platform();
        let reply_to = self.reply_to(&kind);
        let reply_to = reply_to.as_ref();
        let is_trusted = if let Some(to) = reply_to { self.is_trusted(&from, to).await? } else { false };
        // Where to send what follows the answer. A command in Slack has no thread, so that goes to the person.
        let place = match reply_to.filter(|_| is_trusted) {
            Some(to) => Place { platform, address: to.address.clone(), under: Some(to.message.clone()) },
            None => Place { platform, address: Address { chat: from.id.clone(), topic: None }, under: None },
        };
        let mut request = self.read(&from, &kind, &place);
        let verb = match &request {
            Request::Typed { command, .. } => Some(command.verb()),
            Request::Question { .. } => Some(Verb::Ask),
            _ => None,
        };
        let is_typed = matches!(kind, InputKind::Command { .. } | InputKind::Words { .. } | InputKind::Question { .. });
        match is_typed.then(|| rates.flood(&from, person.as_ref(), verb, base.now())).flatten() {
            Some(Flood { why, is_news: true }) => request = Request::Refused { attempt: request.attempt(), why },
            // In Telegram each answer is a message to the whole group.
            Some(_) if reply_to.is_some() => return Ok(Answer::Silent),
            Some(Flood { why, .. }) => return Ok(Answer::Refused(replies::refusal(&why))),
            None => {}
        }
        // A query needs no write lock, so it is answered first.
        let (mut seen, mut chart) = (None, None);
        match &request {
            Request::Typed { command: Command::Query(query), .. } if let Some(by) = &person => {
                let (answer, host) = self.query(query, by, reply_to.is_none()).await?;
                (seen, chart) = (Some(answer), host);
            }
            // A card can be on someone's screen a moment before it is recorded as posted.
            Request::Typed { command: Command::Approve { .. }, .. } => {
                drop(tokio::time::timeout(LONGEST_WAIT_FOR_A_POST, outbox.in_flight.write()).await);
            }
            _ => {}
        }
        if let (Some(answer), None, None) = (&seen, reply_to, &chart) {
            return Ok(answer.clone());
        }

        let is_a_request =
            matches!(kind, InputKind::Command { .. } | InputKind::Question { .. } | InputKind::Press { .. });
        let reveals = is_a_request && verb != Some(Verb::Help) && person.is_some();
        let (request, prepared) = commands.prepare(person.as_ref(), request).await?;
        let mut transaction = transactions.begin_for_a_person(&prepared.loops).await?;
        let key = format!("{platform}:{key}");
        if !transaction.tx.is_new_input(&key, transaction.now).await? {
            return Ok(Answer::Silent);
        }
        let mut answer = match seen {
            Some(answer) => answer,
            None => {
                let taken = commands.handle(&mut transaction, &from, request, prepared).await?;
                if let InputKind::Press { action: Some(action), on: Some(posted) } = &kind {
                    self.adopt(&mut transaction, action, posted, &taken).await?;
                }
                self.answer(&transaction, &from, &kind, taken)
            }
        };
        // A refused press needs only the few words that the person alone sees.
        let is_a_press = matches!(kind, InputKind::Press { .. });
        let reply_to = reply_to.filter(|_| !(is_a_press && matches!(answer, Answer::Refused(_))));
        if let (Some(to), Answer::Done(message) | Answer::Refused(message)) = (reply_to, &answer) {
            let mut message = message.clone();
            if reveals && !is_trusted {
                transaction.post_private_reply(platform, &key, &from, message).await?;
                message = replies::answered_privately(platform, to, matches!(answer, Answer::Refused(_)));
            }
            transaction.post_reply(platform, &key, (&from, to), message).await?;
            answer = if is_a_press { Answer::Done(replies::answered_under_the_message()) } else { Answer::Silent };
        }
        if let Some(host) = chart {
            transaction.post_chart_to(place, &key, host).await?;
        }
        transaction.commit().await?;
        Ok(answer)
    }

    /// Returns where the answer goes through the outbox, if the platform cannot give it to the person alone.
    fn reply_to(&self, kind: &InputKind) -> Option<ReplyTo> {
        match kind {
            InputKind::Command { reply_to, .. }
            | InputKind::Words { reply_to, .. }
            | InputKind::Notes { reply_to, .. }
            | InputKind::Field { reply_to, .. } => reply_to.clone(),
            InputKind::Question { reply_to, .. } => Some(reply_to.clone()),
            // Telegram answers a press with a few words at most.
            InputKind::Press { action: Some(Action::Why(_)), on: Some(on) }
                if self.chat.platform() == Platform::Telegram =>
            {
                Some(ReplyTo { address: Address { chat: on.chat.clone(), topic: None }, message: on.id.clone() })
            }
            InputKind::Press { .. } | InputKind::Form { .. } => None,
        }
    }

    /// Returns the answer, and the host whose chart should follow it.
    async fn query(&self, query: &Query, by: &Actor, is_private: bool) -> Result<(Answer, Option<HostName>)> {
        let ChatInputs { base, queries, outbox, .. } = &*self.inputs;
        let reply = async {
            policy::authorize_for_loop(query.verb(), &by.name, None, &base.config())?;
            queries.answer(query, Depth::Chat).await
        };
        match reply.await {
            Ok(Reply { mut message, chart, .. }) => {
                if is_private && chart.is_some() {
                    replies::chart_follows_directly(&mut message);
                }
                outbox.link_cards(&*self.chat, &mut message).await.map(|()| (Answer::Done(message), chart))
            }
            Err(Error::Refused(why)) => Ok((Answer::Refused(replies::refusal(&why)), None)),
            Err(error) => Ok((Answer::Refused(replies::lookup_failed(&error)), None)),
        }
    }

    /// Whether the bot may reveal what it knows in this chat. It may if the chat is the person's own, or is in the
    /// config.
    async fn is_trusted(&self, from: &Account, to: &ReplyTo) -> Result<bool> {
        let platform = self.chat.platform();
        let here = &to.address.chat;
        // In Slack, the id of a direct message begins with a D.
        if *here == from.id || (platform == Platform::Slack && here.starts_with('D')) {
            return Ok(true);
        }
        let (config, mut tx) = (self.inputs.base.config(), self.inputs.base.store.read().await?);
        for named in config.channels.values().filter_map(|channel| channel.get(&platform)) {
            if named.chat == *here || tx.current_chat(platform, &named.chat).await? == *here {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read(&self, from: &Account, kind: &InputKind, place: &Place) -> Request {
        let refused = |attempt: &str, why| Request::Refused { attempt: attempt.to_owned(), why };
        let is_for =
            |asked: &PersonName| self.inputs.base.config().identify(from).is_some_and(|actor| actor.name == *asked);
        let (command, age) = match kind {
            InputKind::Press { action: Some(Action::Why(id)), .. } => {
                (Command::Query(Query::Why { what: vec![id.clone()] }), &Duration::ZERO)
            }
            InputKind::Question { age, .. } if let Err(late) = policy::refuse_if_late(Verb::Ask, *age) => {
                return refused("ask", late);
            }
            InputKind::Question { text, about, .. } => {
                let thread = |Posted { chat, id }| Thread { platform: place.platform, chat, message: id };
                return Request::Question { text: text.clone(), place: place.clone(), on: about.clone().map(thread) };
            }
            InputKind::Press { action: Some(action), .. } => return Request::Press(action.clone()),
            InputKind::Press { action: None, .. } => return refused("press", Refusal::UnknownButton),
            InputKind::Words { gate, .. } => {
                return refused(
                    "words that are no command",
                    replies::not_a_command(self.chat.platform(), gate.as_ref()),
                );
            }
            InputKind::Form { gate, asked, .. } | InputKind::Field { gate, asked, .. } if !is_for(asked) => {
                return refused(&format!("answer {gate}"), Refusal::NotYourForm(asked.clone()));
            }
            InputKind::Field { gate, age, .. } if let Err(late) = policy::refuse_if_late(Verb::Approve, *age) => {
                return refused(&format!("answer {gate}"), late);
            }
            InputKind::Form { gate, answers, .. } => {
                return Request::Form { gate: gate.clone(), answers: answers.clone() };
            }
            InputKind::Field { gate, field, text, .. } => {
                return Request::Field { gate: gate.clone(), field: field.clone(), text: text.clone() };
            }
            InputKind::Command { text, age, .. } => {
                let text = self.inputs.base.runner.secrets().redact_code(text);
                match Command::from_text(&text) {
                    Ok(command) => (command, age),
                    Err(usage) => return refused(&text, Refusal::BadInput(usage.0)),
                }
            }
            InputKind::Notes { gate, asked, text, age, .. } => {
                if !is_for(asked) {
                    return refused(&format!("push-back {gate}"), Refusal::NotYourQuestion(asked.clone()));
                }
                (Command::PushBack { gate: gate.to_string(), notes: text.clone() }, age)
            }
        };
        match policy::refuse_if_late(command.verb(), *age) {
            Ok(()) if let Command::Ask { question } = &command => {
                Request::Question { text: question.clone(), place: place.clone(), on: None }
            }
            Ok(()) => Request::Typed { command, printed: None },
            Err(late) => refused(&command.to_string(), late),
        }
    }

    /// Records the message that was pressed as a copy of its card or escalation, so that it loses its buttons too. If
    /// the response to a post was lost, a press is the only way to learn of that copy.
    async fn adopt(
        &self,
        transaction: &mut Transaction<'_>,
        action: &Action,
        on: &Posted,
        taken: &Taken,
    ) -> Result<()> {
        if !matches!(taken, Ok(_) | Err(Refusal::Closed { .. } | Refusal::AlreadySettled(_))) {
            return Ok(());
        }
        let key = match action {
            Action::Approve { gate, .. }
            | Action::Reject { gate, .. }
            | Action::PushBack { gate, .. }
            | Action::FillIn { gate, .. } => card_key(gate),
            // The copies for all hops have the same text, so the first hop's key will do.
            Action::Acknowledge { escalation }
            | Action::RunAgain { escalation }
            | Action::Pause { escalation }
            | Action::Extend { escalation } => escalation_key(escalation, 0),
            Action::Stop { .. }
            | Action::Snooze(_)
            | Action::FixNow(_)
            | Action::Take(_)
            | Action::Why(_)
            | Action::Test => return Ok(()),
        };
        Ok(transaction.tx.adopt(self.chat.platform(), &key, &on.chat, &on.id).await?)
    }

    fn answer(&self, transaction: &Transaction<'_>, from: &Account, kind: &InputKind, taken: Taken) -> Answer {
        match (taken, transaction.config.identify(from)) {
            (Ok(Accepted { wants_notes: Some((gate, title)), .. }), Some(actor)) => {
                Answer::AskNotes { gate, person: actor.name, title }
            }
            (Ok(Accepted { wants_answers: Some(questions), .. }), _) => Answer::AskForm(questions),
            (Err(Refusal::InvalidAnswers { wrong, .. }), _) if matches!(kind, InputKind::Form { .. }) => {
                Answer::InvalidAnswers(wrong)
            }
            (Ok(Accepted { receipt: Receipt::ConfirmFirst, message, .. }), _) => Answer::Refused(message),
            // The card already shows the push back, and a group's rate limit leaves few messages to spare.
            (Ok(_), _) if matches!(kind, InputKind::Notes { reply_to: Some(_), .. }) => Answer::Silent,
            (Ok(accepted), _) => Answer::Done(accepted.message),
            (Err(refusal), _) => {
                let mut message = replies::refusal(&refusal);
                // Telegram shows a chat's id nowhere, and whoever sets the bot up needs it.
                if let Refusal::Stranger(_) = refusal
                    && let InputKind::Command { reply_to: Some(to), .. } | InputKind::Words { reply_to: Some(to), .. } =
                        kind
                {
                    message.prose(replies::chat_id(self.chat.platform(), to));
                }
                Answer::Refused(message)
            }
        }
    }
}

type Taken = std::result::Result<Accepted, Refusal>;
