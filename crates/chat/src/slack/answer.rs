//! Handles one envelope, from a socket or over HTTP: commits its input, then acknowledges it and answers the person.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use loopbot_model::message::Message;
use loopbot_model::{FieldError, text};
use serde_json::{Value, json};
use tokio_util::task::TaskTracker;

use super::api::Api;
use super::home_tab::HomeTabs;
use super::inbound::{self, Asked, Home, NOTES, Sender};
use super::{LIMITS, form, render};
use crate::liveness::{Backoff, LinkState, submit};
use crate::split::split;
use crate::{Answer, Failure, HEAD_START, Inbox, InputKind, MOST_HALVINGS};

const RESPONSE_URL_USES: usize = 5;
/// Lets the first part of an answer, which rides on the acknowledgement, arrive before the second.
const BETWEEN_PARTS: Duration = Duration::from_millis(300);

pub(super) struct Responder {
    pub api: Arc<Api>,
    pub home: Home,
    pub inbox: Arc<dyn Inbox>,
    /// Answers that need a call to Slack run as tasks here, so that they cannot hold up the socket.
    pub answers: TaskTracker,
    tabs: Arc<HomeTabs>,
}

/// Why an envelope is not acknowledged. Slack then shows the person an error, so they know to try again.
pub(super) enum Unacknowledged {
    NotUnderstood,
    NotStored,
}

impl Responder {
    /// Tries until Slack has said whose bot this is, as only then can members be told from outsiders.
    pub async fn start(api: Arc<Api>, inbox: Arc<dyn Inbox>, link: &LinkState, answers: &TaskTracker) -> Arc<Self> {
        let mut backoff = Backoff::default();
        loop {
            match api.check_bot_token().await {
                Ok(home) => {
                    let tabs = Arc::new(HomeTabs::new(api.clone(), inbox.clone()));
                    return Arc::new(Self { api, home, inbox, answers: answers.clone(), tabs });
                }
                Err(failure) => link.report(failure).await,
            }
            backoff.wait().await;
        }
    }

    /// Returns what the acknowledgement carries.
    pub async fn take(&self, envelope: &Value) -> Result<Option<Value>, Unacknowledged> {
        let kind = envelope["type"].as_str();
        let (input, sender) = if kind == Some("events_api") {
            if let Some(visit) = inbound::visit(&envelope["payload"], &self.home) {
                self.answers.spawn(self.tabs.clone().show(visit));
            }
            let mut read = [inbound::direct_message, inbound::mention].into_iter();
            let Some(words) = read.find_map(|read| read(&envelope["payload"], &self.home)) else { return Ok(None) };
            words
        } else {
            inbound::read(envelope, &self.home).map_err(|why| {
                let payload = envelope["payload"]["type"].as_str();
                tracing::warn!(kind, payload, why, "could not understand what Slack sent");
                Unacknowledged::NotUnderstood
            })?
        };
        let input_kind = input.kind.clone();
        let answer = submit(&self.inbox, input).await.map_err(|error| {
            tracing::error!(%error, "not acknowledging a Slack input that was not stored");
            Unacknowledged::NotStored
        })?;
        Ok(self.answer(&input_kind, sender, answer))
    }

    /// Returns as much of the answer as fits in the acknowledgement.
    fn answer(&self, kind: &InputKind, sender: Sender, answer: Answer) -> Option<Value> {
        let api = self.api.clone();
        match (kind, answer) {
            (_, Answer::Silent) => None,
            (_, Answer::AskNotes { gate, person, title }) => {
                let asked = Asked { gate, person, channel: sender.channel.clone() };
                let view = modal(&asked, &title);
                let instead = format!("push-back {} NOTES", asked.gate);
                self.answers.spawn(async move { open(&api, &sender, view, &instead).await });
                None
            }
            (_, Answer::AskForm(questions)) => {
                let gate = questions.gate.clone();
                let person = questions.person.clone();
                let instead = format!("approve {gate} key=value ...");
                let view = form::modal(&Asked { gate, person, channel: sender.channel.clone() }, &questions);
                self.answers.spawn(async move { open(&api, &sender, view, &instead).await });
                None
            }
            (_, Answer::InvalidAnswers(wrong)) => Some(form::errors(&wrong)),
            // A modal can show an error only under a field.
            (InputKind::Form { answers, .. }, Answer::Refused(why)) => {
                Some(form::errors(&[FieldError { field: answers.first()?.0.clone(), why: why.to_string() }]))
            }
            (InputKind::Notes { .. }, Answer::Refused(why)) => {
                Some(json!({ "response_action": "errors", "errors": { NOTES: text::one_line(&why.to_string(), 500) } }))
            }
            (InputKind::Command { .. }, Answer::Done(message) | Answer::Refused(message)) => {
                let mut parts = split(&message, LIMITS);
                let first = parts.first().map(private).filter(fits_an_acknowledgement);
                parts.drain(..usize::from(first.is_some()));
                if !parts.is_empty() {
                    self.answers.spawn(async move {
                        tokio::time::sleep(BETWEEN_PARTS).await;
                        tell(&api, &sender, parts).await;
                    });
                }
                first
            }
            (_, Answer::Done(message) | Answer::Refused(message)) => {
                self.answers.spawn(async move {
                    tokio::time::sleep(HEAD_START).await;
                    tell(&api, &sender, split(&message, LIMITS)).await;
                });
                None
            }
        }
    }
}

fn private(part: &Message) -> Value {
    let mut body = render::message(part);
    body["response_type"] = json!("ephemeral");
    body
}

/// Slack closes a socket on a frame of more than 20,480 bytes. This leaves room for the envelope's id.
pub(super) fn fits_an_acknowledgement(payload: &Value) -> bool {
    payload.to_string().len() <= 20_000
}

async fn tell(api: &Api, sender: &Sender, parts: Vec<Message>) {
    let mut parts: VecDeque<_> = parts.into_iter().map(|part| (part, 0)).collect();
    let mut responses = 0;
    let mut has_waited = false;
    while let Some((part, halvings)) = parts.pop_front() {
        // The response URL comes first, since it works in channels that the bot is not in.
        if let Some(url) = sender.response_url.as_ref().filter(|_| responses < RESPONSE_URL_USES) {
            let mut body = private(&part);
            // Without this, the answer to a press replaces the card.
            body["replace_original"] = json!(false);
            responses += 1;
            match api.respond(url, &body).await {
                Ok(()) => continue,
                Err(failure) => tracing::debug!(%failure, "Slack's response URL failed; posting privately instead"),
            }
        }
        let mut body = render::message(&part);
        body["channel"] = json!(sender.channel.as_ref().unwrap_or(&sender.user));
        body["user"] = json!(sender.user);
        match api.call("chat.postEphemeral", &body).await {
            Ok(_) => {}
            Err(Failure::TooLong(_)) if halvings < MOST_HALVINGS => {
                let smaller = split(&part, LIMITS.halved(halvings + 1));
                smaller.into_iter().rev().for_each(|part| parts.push_front((part, halvings + 1)));
            }
            Err(Failure::Throttled(wait)) if !std::mem::replace(&mut has_waited, true) => {
                tokio::time::sleep(wait).await;
                parts.push_front((part, halvings));
            }
            Err(failure) => return tracing::warn!(%failure, user = sender.user, "could not answer privately in Slack"),
        }
    }
}

/// Opens a modal. If that fails, the person is told to type the command `instead`.
async fn open(api: &Api, sender: &Sender, view: Value, instead: &str) {
    let opened = match &sender.trigger {
        Some(trigger) => api.call("views.open", &json!({ "trigger_id": trigger, "view": view })).await,
        None => Err(Failure::Invalid("no trigger_id".into())),
    };
    if let Err(failure) = opened {
        tracing::warn!(%failure, instead, "could not open a form in Slack");
        let instead = format!("The form did not open. Type `/loop {instead}` instead.");
        tell(api, sender, vec![Message::saying(instead)]).await;
    }
}

fn modal(asked: &Asked, title: &str) -> Value {
    json!({
        "type": "modal",
        "callback_id": "push-back",
        "private_metadata": json!(asked).to_string(),
        "title": render::plain("Push back", 24),
        "submit": render::plain("Send", 24),
        "close": render::plain("Cancel", 24),
        "blocks": [
            { "type": "section", "text": render::plain(&format!("Gate {}: {}", asked.gate, text::one_line(title, 300)), 3000) },
            {
                "type": "input",
                "block_id": NOTES,
                "label": render::plain("What should change?", 2000),
                "element": { "type": "plain_text_input", "action_id": NOTES, "multiline": true, "max_length": 2000 },
            },
        ],
    })
}
