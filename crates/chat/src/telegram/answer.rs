//! Answers a person, once their input is stored.

use loopbot_model::message::Message;
use loopbot_model::{GateId, PersonName};
use teloxide::payloads::AnswerCallbackQuery;
use teloxide::types::{CallbackQueryId, ForceReply};

use super::api::{Api, CALL_TIMEOUT};
use super::inbound::Sender;
use super::{LIMITS, prompt, render};
use crate::split::split;
use crate::{Answer, Failure};

const MOST_IN_TOAST: usize = 200;

pub(super) async fn answer(api: Api, sender: Sender, answer: Answer) {
    let (message, is_alert) = match answer {
        Answer::Silent | Answer::AskForm(_) | Answer::Misfilled(_) => (None, false),
        Answer::Done(message) => (Some(message), false),
        Answer::Refused(message) => (Some(message), true),
        Answer::AskNotes { gate, person, title } => match ask_notes(&api, &sender, &gate, &person, &title).await {
            Ok(()) => (None, false),
            Err(failure) => {
                tracing::warn!(%failure, %gate, "could not ask for notes in Telegram");
                let instead =
                    format!("Could not ask for your notes here. Type `/loop push-back {gate} NOTES` instead.");
                (Some(Message::saying(instead)), true)
            }
        },
    };
    if let Err(failure) = tell(&api, &sender, message, is_alert).await {
        tracing::warn!(%failure, user = sender.user.id, "could not answer in Telegram");
    }
}

async fn tell(api: &Api, sender: &Sender, message: Option<Message>, is_alert: bool) -> Result<(), Failure> {
    // Even with nothing to say, a press is answered: that stops the button's spinner.
    if let Some(press) = &sender.press {
        let payload = AnswerCallbackQuery {
            text: message.map(|message| render::clip_units(&message.to_string(), MOST_IN_TOAST)),
            show_alert: Some(is_alert),
            ..AnswerCallbackQuery::new(CallbackQueryId(press.clone()))
        };
        api.call(payload, CALL_TIMEOUT).await?;
    } else if let (Some(message), Some(place)) = (message, &sender.place) {
        for part in split(&message, LIMITS) {
            api.send(&place.address, Some(&place.message), render::message(&part.blocks), None, part.silent).await?;
        }
    }
    Ok(())
}

async fn ask_notes(api: &Api, sender: &Sender, gate: &GateId, person: &PersonName, title: &str) -> Result<(), Failure> {
    let place = sender.place.as_ref().ok_or_else(|| Failure::Invalid("the press names no chat".into()))?;
    let mut reply_box = ForceReply::new().input_field_placeholder("What should change?".to_owned());
    // A private chat has nobody to leave out.
    reply_box.selective = place.address.chat.starts_with('-');
    let prompt = prompt::write(gate, person, title, &sender.user);
    api.send(&place.address, Some(&place.message), prompt, Some(reply_box.into()), false).await.map(drop)
}
