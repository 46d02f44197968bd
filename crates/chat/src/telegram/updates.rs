//! Handles one update, from a poll or the webhook: commits its input, and then answers the person.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use loopbot_model::Verb;
use loopbot_model::message::Message;
use loopbot_model::{GateId, Platform};
use serde_json::Value;
use teloxide::payloads::SetMyCommands;
use teloxide::types::{AllowedUpdate, BotCommand};
use tokio_util::task::TaskTracker;

use super::answer::answer;
use super::api::{Api, CALL_TIMEOUT};
use super::inbound::{self, Me, Sender, Update};
use crate::liveness::{Backoff, LinkState, submit};
use crate::{Answer, Inbox, Input, InputKind, NotStored};

pub(super) const WANTED: [AllowedUpdate; 3] =
    [AllowedUpdate::Message, AllowedUpdate::EditedMessage, AllowedUpdate::CallbackQuery];

/// For this long after a question, that person's next words in its chat are likely to be their answer.
const ANSWER_IS_AWAITED: Duration = Duration::from_secs(15 * 60);

/// For each chat and user, the gate that they were last asked about, and when.
type Awaited = HashMap<(String, u64), (GateId, Instant)>;

pub(super) struct UpdateHandler {
    api: Api,
    inbox: Arc<dyn Inbox>,
    me: Me,
    /// Answers run as tasks here, so that they cannot hold up the next update.
    answers: TaskTracker,
    awaited: Mutex<Awaited>,
}

impl UpdateHandler {
    /// Tries until Telegram has said which bot this is, as only then can its commands be told from another's.
    pub async fn start(api: &Api, inbox: Arc<dyn Inbox>, link: &LinkState, answers: &TaskTracker) -> Self {
        let mut backoff = Backoff::default();
        loop {
            match api.me().await {
                Ok(me) => {
                    answers.spawn(register_menu(api.clone()));
                    return Self { api: api.clone(), inbox, me, answers: answers.clone(), awaited: Mutex::default() };
                }
                Err(failure) => link.report(failure).await,
            }
            backoff.wait().await;
        }
    }

    /// After `Ok`, Telegram may be told that the update has arrived.
    pub async fn take(&self, update: &Value) -> Result<(), NotStored> {
        let id = update["update_id"].as_i64();
        match inbound::read(update, &self.me, chrono::Utc::now().timestamp()) {
            Ok(Update::Input(input, sender)) => self.take_input(*input, sender).await?,
            Ok(Update::EditedReply(sender)) => self.refuse_an_edit(sender),
            Ok(Update::Moved { from, to }) => self.inbox.chat_moved(Platform::Telegram, &from, &to).await?,
            Ok(Update::NotForUs) => tracing::debug!(id, "ignored a Telegram message that is not for this bot"),
            Err(why) => {
                let fields: Vec<_> = update.as_object().into_iter().flat_map(|update| update.keys()).collect();
                tracing::warn!(id, ?fields, why, "could not understand what Telegram sent");
            }
        }
        Ok(())
    }

    async fn take_input(&self, mut input: Input, sender: Sender) -> Result<(), NotStored> {
        let person = person(&sender);
        let is_a_group = person.0.starts_with('-');
        // Someone who has just pressed Push back, and replies to the card, means that as their notes.
        if let InputKind::Question { reply_to, .. } = &input.kind
            && self.awaited().contains_key(&person)
        {
            input.kind = InputKind::Words { gate: None, reply_to: Some(reply_to.clone()) };
        }
        if let InputKind::Words { gate, .. } = &mut input.kind {
            *gate = self.awaited().get(&person).map(|(gate, _)| gate.clone());
            // People talk among themselves in a group, so plain words are ignored unless an answer is awaited.
            if is_a_group && gate.is_none() {
                return Ok(());
            }
        }
        let said_back = submit(&self.inbox, input).await?;
        match &said_back {
            Answer::AskNotes { gate, .. } => self.awaited().insert(person, (gate.clone(), Instant::now())),
            Answer::AskForm(questions) => self.awaited().insert(person, (questions.gate.clone(), Instant::now())),
            _ => self.awaited().remove(&person),
        };
        self.answers.spawn(answer(self.api.clone(), sender, said_back));
        Ok(())
    }

    /// Tells the person that an edit has no effect. Otherwise they would go on believing that their answer had changed.
    fn refuse_an_edit(&self, sender: Sender) {
        if self.awaited().contains_key(&person(&sender)) {
            let words = "An edit changes no answer. To change one, send a new reply to its question.";
            self.answers.spawn(answer(self.api.clone(), sender, Answer::Refused(Message::saying(words))));
        }
    }

    fn awaited(&self) -> MutexGuard<'_, Awaited> {
        let mut awaited = self.awaited.lock().unwrap_or_else(PoisonError::into_inner);
        awaited.retain(|_, (_, asked)| asked.elapsed() < ANSWER_IS_AWAITED);
        awaited
    }
}

fn person(sender: &Sender) -> (String, u64) {
    (sender.place.as_ref().map(|place| place.address.chat.clone()).unwrap_or_default(), sender.user.id)
}

async fn register_menu(api: Api) {
    // A tap sends a command at once, so the menu has only verbs that need no argument and change nothing.
    let verbs = [Verb::Status, Verb::Pending, Verb::Findings, Verb::Digest, Verb::Health, Verb::List, Verb::Help];
    let verbs = verbs.map(|verb| BotCommand::new(verb.as_str(), crate::command::summary(verb)));
    let menu =
        verbs.into_iter().chain([BotCommand::new("loop", "Type any command after this, as in /loop run host-health")]);
    if let Err(failure) = api.call(SetMyCommands::new(menu), CALL_TIMEOUT).await {
        tracing::warn!(%failure, "could not set Telegram's command menu; typed commands still work");
    }
}
