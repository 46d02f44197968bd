//! Reads an update. It takes only the fields that it needs, so an odd one elsewhere cannot lose a press.

use std::time::Duration;

use loopbot_model::message::Action;
use loopbot_model::{Account, Address, Confirmation, Via};
use serde::Deserialize;
use serde_json::Value;

use super::prompt::{self, Asked};
use crate::{Input, InputKind, Posted, ReplyTo, command};

/// Everyone who writes as a group or a channel shares one made-up user, who must never count as a person.
const ANONYMOUS: &str = "anonymous admin";

#[derive(Debug, Deserialize)]
pub(super) struct Me {
    pub id: u64,
    pub username: String,
}

#[derive(Debug)]
pub(super) struct User {
    pub id: u64,
    pub username: Option<String>,
}

/// The ways to answer one person.
#[derive(Debug)]
pub(super) struct Sender {
    pub user: User,
    /// The id of their press, which must be answered.
    pub press: Option<String>,
    /// Their message, or the card that they pressed.
    pub place: Option<ReplyTo>,
}

#[derive(Debug)]
pub(super) enum Update {
    Input(Box<Input>, Sender),
    /// Someone has changed their reply to one of the bot's questions.
    EditedReply(Sender),
    Moved {
        from: String,
        to: String,
    },
    NotForUs,
}

/// Reads an update. `now` is in Unix seconds. The error says what is missing.
pub(super) fn read(update: &Value, me: &Me, now: i64) -> Result<Update, &'static str> {
    if let Some(press) = update.get("callback_query") {
        read_press(press)
    } else if let Some(message) = update.get("message") {
        read_message(message, me, now)
    } else if let Some(message) = update.get("edited_message") {
        let editor = user(&message["from"]).filter(|_| asked(&message["reply_to_message"], me).is_some());
        Ok(editor
            .map_or(Update::NotForUs, |user| Update::EditedReply(Sender { user, press: None, place: place(message) })))
    } else {
        Err("it is neither a message nor a press")
    }
}

fn read_press(press: &Value) -> Result<Update, &'static str> {
    let id = press["id"].as_str().ok_or("the press has no id")?;
    let user = user(&press["from"]).ok_or("the press names no user")?;
    let action = press["data"].as_str().and_then(Action::decode).map(|action| match action {
        // A client can send any data, so it is never proof of a confirmation.
        Action::Approve { confirmation: Confirmation::Given, .. } => action.with(Confirmation::SecondPress),
        other => other,
    });
    let place = place(&press["message"]);
    let on = place.as_ref().map(|place| Posted { chat: place.address.chat.clone(), id: place.message.clone() });
    let from = Account { via: Via::Telegram, id: user.id.to_string() };
    let input = Input { key: format!("telegram:press:{id}"), from, kind: InputKind::Press { action, on } };
    Ok(Update::Input(Box::new(input), Sender { user, press: Some(id.into()), place }))
}

fn read_message(message: &Value, me: &Me, now: i64) -> Result<Update, &'static str> {
    let place = place(message).ok_or("the message has no chat or no id")?;
    let chat = place.address.chat.clone();
    // The old chat and the new each get a notice, and the bot may see either.
    if let Some(to) = message["migrate_to_chat_id"].as_i64() {
        return Ok(Update::Moved { from: chat, to: to.to_string() });
    }
    if let Some(from) = message["migrate_from_chat_id"].as_i64() {
        return Ok(Update::Moved { from: from.to_string(), to: chat });
    }
    // Whoever forwards a command has not typed it.
    if ["forward_origin", "forward_date", "via_bot"].iter().any(|field| !message[field].is_null()) {
        return Ok(Update::NotForUs);
    }

    let text = message["text"].as_str().or(message["caption"].as_str()).unwrap_or_default();
    let sent = message["date"].as_i64().unwrap_or(now);
    let age = Duration::from_secs(now.saturating_sub(sent).max(0).unsigned_abs());
    let reply_to = Some(place.clone());
    // In a forum, every message counts as a reply to the one that made its topic.
    let parent = Some(&message["reply_to_message"])
        .filter(|parent| parent["from"]["id"] == me.id && parent["forum_topic_created"].is_null());
    let about =
        parent.and_then(|parent| Some(Posted { chat: chat.clone(), id: parent["message_id"].as_i64()?.to_string() }));
    let unaddressed = text.replace(&format!("@{}", me.username), "");
    let kind = match (typed(text, &me.username), asked(&message["reply_to_message"], me)) {
        (Typed::Command(text), _) => InputKind::Command { text: text.into(), age, reply_to },
        // Notes may start with a path such as /run, so in a reply only `/loop` makes a command.
        (Typed::Verb(text), None) => InputKind::Command { text, age, reply_to },
        (Typed::Words | Typed::Verb(_), Some(Asked { gate, person: asked, field })) => match field {
            Some(field) => InputKind::Field { gate, asked, field, text: text.into(), age, reply_to },
            None => InputKind::Notes { gate, asked, text: text.into(), age, reply_to },
        },
        (Typed::Words, None) if !text.is_empty() && (about.is_some() || unaddressed != text) => {
            InputKind::Question { text: unaddressed.trim().into(), about, age, reply_to: place.clone() }
        }
        (Typed::Words, None) if !text.is_empty() => InputKind::Words { gate: None, reply_to },
        (Typed::Words, None) | (Typed::ForAnotherBot, _) => return Ok(Update::NotForUs),
    };

    let (user, id) = match (user(&message["from"]), message["sender_chat"].is_null()) {
        (Some(user), true) => {
            let id = user.id.to_string();
            (user, id)
        }
        (_, false) => (User { id: 0, username: None }, ANONYMOUS.to_owned()),
        (None, true) => return Err("the message names no sender"),
    };
    let key = format!("telegram:message:{chat}:{}", place.message);
    let input = Input { key, from: Account { via: Via::Telegram, id }, kind };
    Ok(Update::Input(Box::new(input), Sender { user, press: None, place: Some(place) }))
}

enum Typed<'a> {
    /// What follows `/loop`.
    Command(&'a str),
    /// A verb as a command of its own, as in `/status`, with its arguments.
    Verb(String),
    ForAnotherBot,
    Words,
}

fn typed<'a>(text: &'a str, username: &str) -> Typed<'a> {
    let Some(text) = text.trim_start().strip_prefix('/') else { return Typed::Words };
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let (command, bot) = word.split_once('@').unwrap_or((word, username));
    match command.to_ascii_lowercase().as_str() {
        // Notes may well start with a path.
        _ if command.contains('/') => Typed::Words,
        _ if !bot.eq_ignore_ascii_case(username) => Typed::ForAnotherBot,
        "loop" => Typed::Command(rest.trim()),
        "start" => Typed::Command("help"),
        verb if command::find_verb(verb).is_ok() => {
            Typed::Verb(format!("{verb} {}", rest.trim()).trim_end().to_owned())
        }
        _ => Typed::Words,
    }
}

fn asked(parent: &Value, me: &Me) -> Option<Asked> {
    prompt::read(parent["text"].as_str().filter(|_| parent["from"]["id"] == me.id)?)
}

fn user(from: &Value) -> Option<User> {
    Some(User { id: from["id"].as_u64()?, username: from["username"].as_str().map(String::from) })
}

fn place(message: &Value) -> Option<ReplyTo> {
    // An ordinary chain of replies has a thread id too, which Telegram refuses as a topic.
    let thread = message["message_thread_id"].as_i64().filter(|_| message["is_topic_message"] == true);
    let topic = thread.and_then(|id| id.try_into().ok());
    let address = Address { chat: message["chat"]["id"].as_i64()?.to_string(), topic };
    Some(ReplyTo { address, message: message["message_id"].as_i64()?.to_string() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn input(update: Value) -> Option<Input> {
        match read(&update, &Me { id: 9, username: "Our_bot".into() }, 1030).unwrap() {
            Update::Input(input, _) => Some(*input),
            _ => None,
        }
    }

    fn message(text: &str, more: Value) -> Option<Input> {
        let mut message =
            json!({ "message_id": 5, "from": { "id": 7 }, "chat": { "id": -1 }, "date": 1000, "text": text });
        message.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        input(json!({ "message": message }))
    }

    fn gist(input: Option<Input>) -> String {
        match input.map(|input| input.kind) {
            Some(InputKind::Command { text, .. }) => format!("command {text:?}"),
            Some(InputKind::Notes { gate, asked, text, .. }) => format!("notes of {asked} on {gate}: {text:?}"),
            Some(InputKind::Words { .. }) => "words".into(),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn only_this_bots_commands_are_taken() {
        let texts = [
            "/loop",
            "/LOOP@our_BOT  run x",
            "/loop\nlist",
            "/start x",
            "/help@our_bot",
            "/loop@other_bot list",
            "/loops",
            "hi",
        ];
        insta::assert_snapshot!(texts.map(|text| format!("{text:?}: {}", gist(message(text, json!({}))))).join("\n"), @r#"
        "/loop": command ""
        "/LOOP@our_BOT  run x": command "run x"
        "/loop\nlist": command "list"
        "/start x": command "help"
        "/help@our_bot": command "help"
        "/loop@other_bot list": None
        "/loops": words
        "hi": words
        "#);
        assert_eq!(message("/loop list", json!({ "forward_origin": { "type": "user" } })), None);
        assert_eq!(input(json!({ "edited_message": { "text": "/loop list" } })), None);
    }

    #[test]
    fn a_verb_is_a_command_of_its_own() {
        assert_eq!(gist(message("/status", json!({}))), r#"command "status""#);
        assert_eq!(gist(message("/Run@our_bot  backup ", json!({}))), r#"command "run backup""#);
        assert_eq!(gist(message("/push_back k3f9x no", json!({}))), r#"command "push_back k3f9x no""#);
        assert_eq!(gist(message("/status@other_bot", json!({}))), "None");
    }

    #[test]
    fn a_command_knows_its_age_and_its_topic() {
        let in_topic = message("/loop list", json!({ "message_thread_id": 12, "is_topic_message": true }));
        insta::assert_snapshot!(format!("{in_topic:?}"), @r#"Some(Input { key: "telegram:message:-1:5", from: Account { via: Telegram, id: "7" }, kind: Command { text: "list", age: 30s, reply_to: Some(ReplyTo { address: Address { chat: "-1", topic: Some(12) }, message: "5" }) } })"#);
        let in_replies = message("/loop list", json!({ "message_thread_id": 12 }));
        assert!(format!("{in_replies:?}").contains("topic: None"));
    }

    #[test]
    fn an_anonymous_admin_is_nobody() {
        assert_eq!(message("/loop list", json!({ "sender_chat": { "id": -1 } })).unwrap().from.id, ANONYMOUS);
    }

    #[test]
    fn notes_are_a_reply_to_this_bots_own_prompt() {
        let reply = |text, to: u64| {
            let parent = json!({ "from": { "id": to }, "text": "Push-back notes from ana for gate k3f9x\nTrim" });
            gist(message(text, json!({ "reply_to_message": parent })))
        };
        assert_eq!(reply("/tmp is fine", 9), r#"notes of ana on k3f9x: "/tmp is fine""#);
        assert_eq!(reply("/run is full", 9), r#"notes of ana on k3f9x: "/run is full""#);
        assert_eq!(reply("/loop list", 9), r#"command "list""#);
        assert_eq!(reply("later", 8), "words");
    }

    #[test]
    fn a_press_cannot_claim_to_be_confirmed_and_needs_no_message() {
        let press = json!({ "callback_query": { "id": "44", "from": { "id": 7 }, "data": "confirmed:k3f9x:ab" } });
        insta::assert_snapshot!(format!("{:?}", input(press)), @r#"Some(Input { key: "telegram:press:44", from: Account { via: Telegram, id: "7" }, kind: Press { action: Some(Approve { gate: GateId("k3f9x"), digest: PlanDigest("ab"), confirmation: SecondPress }), on: None } })"#);
    }
}
