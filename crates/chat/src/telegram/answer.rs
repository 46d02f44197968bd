//! Answers a person, once their input is stored.

use loopbot_model::message::Message;
use loopbot_model::{Address, text};
use teloxide::payloads::AnswerCallbackQuery;
use teloxide::types::{CallbackQueryId, ForceReply};

use super::api::{Api, CALL_TIMEOUT};
use super::inbound::Sender;
use super::render::Styled;
use super::{LIMITS, prompt, render};
use crate::split::split;
use crate::{Answer, Failure};

const MOST_IN_TOAST: usize = 200;
const MOST_IN_BOX: usize = 64;

pub(super) async fn answer(api: Api, sender: Sender, answer: Answer) {
    let (message, is_alert) = match answer {
        Answer::Silent => (None, false),
        Answer::Done(message) => (Some(message), false),
        Answer::Refused(message) => (Some(message), true),
        Answer::InvalidAnswers(wrong) => {
            (Some(Message::saying(text::list(wrong.iter().map(|each| &each.why), 10))), true)
        }
        Answer::AskNotes { gate, person, title } => {
            let prompt = prompt::for_notes(&gate, &person, &title, &sender.user);
            let instead = format!("Could not ask for your notes here. Type `/loop push-back {gate} NOTES` instead.");
            ask(&api, &sender, prompt, "What should change?", instead).await
        }
        Answer::AskForm(questions) => match questions.form.next(&questions.so_far) {
            None => (None, false),
            Some(field) => {
                let prompt = prompt::for_field(&questions, field, &sender.user);
                let gate = &questions.gate;
                let instead = format!(
                    "Could not ask you here. Press the button again, or type `/loop approve {gate} key=value ...`."
                );
                ask(&api, &sender, prompt, field.label(), instead).await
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
        let words = message.as_ref().map(Message::to_string);
        let toast = words.as_ref().map(|words| render::clip_units(words, MOST_IN_TOAST));
        let is_clipped = toast != words;
        let payload = AnswerCallbackQuery {
            text: toast,
            show_alert: Some(is_alert),
            ..AnswerCallbackQuery::new(CallbackQueryId(press.clone()))
        };
        let shown = api.call(payload, CALL_TIMEOUT).await;
        // Send the whole message privately, because the part that was cut off often says how to fix the problem.
        if let Some(message) = message.filter(|_| is_clipped) {
            send(api, &Address { chat: sender.user.id.to_string(), topic: None }, None, &message).await?;
        }
        shown?;
    } else if let (Some(message), Some(place)) = (message, &sender.place) {
        send(api, &place.address, Some(&place.message), &message).await?;
    }
    Ok(())
}

async fn send(api: &Api, to: &Address, under: Option<&str>, message: &Message) -> Result<(), Failure> {
    for part in split(message, LIMITS) {
        api.send(to, under, render::message(&part.blocks), None, part.silent).await?;
    }
    Ok(())
}

/// Posts a prompt. Returns what is left to tell the person, and whether as an alert: nothing, or `instead` on a
/// failure.
async fn ask(api: &Api, sender: &Sender, prompt: Styled, in_the_box: &str, instead: String) -> (Option<Message>, bool) {
    let posted = async {
        let place = sender.place.as_ref().ok_or_else(|| Failure::Invalid("the press names no chat".into()))?;
        let placeholder = render::clip_units(&text::one_line(in_the_box, MOST_IN_BOX), MOST_IN_BOX);
        let mut reply_box = ForceReply::new().input_field_placeholder(placeholder);
        // Only in a group must the reply box be limited to one person.
        reply_box.selective = place.address.chat.starts_with('-');
        api.send(&place.address, Some(&place.message), prompt, Some(reply_box.into()), false).await
    };
    match posted.await {
        Ok(_) => (None, false),
        Err(failure) => {
            tracing::warn!(%failure, user = sender.user.id, "could not post a prompt in Telegram");
            (Some(Message::saying(instead)), true)
        }
    }
}
