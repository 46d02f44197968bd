//! Reads what Slack sends. It takes only the fields that it needs, so an odd one elsewhere cannot lose a press.

use std::time::Duration;

use loopbot_model::message::Action;
use loopbot_model::{Account, Address, GateId, PersonName, Via};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::{form, slash_text};
use crate::{Input, InputKind, Posted, ReplyTo};

/// The id of both the modal's input block and its field.
pub(super) const NOTES: &str = "notes";

/// The workspace that the bot belongs to.
#[derive(Debug, Clone)]
pub(super) struct Home {
    pub team: String,
    /// Its Enterprise Grid org, if it has one.
    pub org: Option<String>,
}

impl Home {
    /// Someone from outside, in a shared channel, gets an id that matches no member's.
    fn account(&self, user: &str, team: Option<&str>, org: Option<&str>) -> Account {
        let is_outside = match &self.org {
            // On Enterprise Grid, a press may name any of the person's workspaces, so only the org counts. User ids are
            // global there.
            Some(own) => org.is_some_and(|org| org != own),
            None => team.is_some_and(|team| team != self.team),
        };
        let id = match team.or(org).filter(|_| is_outside) {
            Some(team) => format!("{team}/{user}"),
            None => user.to_owned(),
        };
        Account { via: Via::Slack, id }
    }

    fn author_of(&self, payload: &Value, user: &str) -> Account {
        match payload["event"]["user_team"].as_str() {
            Some(team) => self.account(user, Some(team), None),
            None => self.account(user, payload["team_id"].as_str(), payload["enterprise_id"].as_str()),
        }
    }
}

/// This travels with the modal, so that the modal can be submitted after a restart.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Asked {
    pub gate: GateId,
    pub person: PersonName,
    pub channel: Option<String>,
}

/// The ways to answer one person.
#[derive(Debug)]
pub(super) struct Sender {
    pub user: String,
    pub channel: Option<String>,
    pub response_url: Option<Url>,
    pub trigger: Option<String>,
}

/// Someone has opened the app's Home tab.
pub(super) struct Visit {
    /// The event's id, which is the same each time that Slack sends it.
    pub event: Option<String>,
    pub user: String,
    pub by: Account,
}

pub(super) fn visit(payload: &Value, home: &Home) -> Option<Visit> {
    let event = &payload["event"];
    let user = event["user"].as_str().filter(|_| event["type"] == "app_home_opened" && event["tab"] == "home")?;
    let by = home.author_of(payload, user);
    Some(Visit { event: payload["event_id"].as_str().map(String::from), user: user.into(), by })
}

/// What a person has written in the app's Messages tab. The bot's own messages, and all edits, come as events too.
pub(super) fn direct_message(payload: &Value, home: &Home) -> Option<(Input, Sender)> {
    let event = &payload["event"];
    let is_typed = event["type"] == "message" && event["subtype"].is_null() && event["bot_id"].is_null();
    let user = event["user"].as_str().filter(|_| is_typed && event["channel_type"] == "im")?;
    // Slack sends no `app_mention` for a direct message.
    if event["thread_ts"].is_string() || event["text"].as_str().is_some_and(|text| text.starts_with("<@")) {
        return question(payload, user, home);
    }
    let key = format!("slack:{}", payload["event_id"].as_str()?);
    let kind = InputKind::Words { gate: None, reply_to: None };
    let channel = event["channel"].as_str().map(String::from);
    let sender = Sender { user: user.into(), channel, response_url: None, trigger: None };
    Some((Input { key, from: home.author_of(payload, user), kind }, sender))
}

/// What a person has written after mentioning the bot. The answer goes in that thread.
pub(super) fn mention(payload: &Value, home: &Home) -> Option<(Input, Sender)> {
    let event = &payload["event"];
    let is_typed = event["type"] == "app_mention" && event["bot_id"].is_null() && event["edited"].is_null();
    question(payload, event["user"].as_str().filter(|_| is_typed)?, home)
}

fn question(payload: &Value, user: &str, home: &Home) -> Option<(Input, Sender)> {
    let event = &payload["event"];
    let chat = event["channel"].as_str()?.to_owned();
    let thread = event["thread_ts"].as_str().or(event["ts"].as_str())?.to_owned();
    let text = event["text"].as_str().unwrap_or_default().trim();
    let text = text.strip_prefix("<@").and_then(|rest| rest.split_once('>')).map_or(text, |(_, rest)| rest);
    let kind = InputKind::Question {
        text: slash_text::decode(text.trim_start_matches([' ', ':', ','])),
        about: Some(Posted { chat: chat.clone(), id: thread.clone() }),
        age: Duration::ZERO,
        reply_to: ReplyTo { address: Address { chat: chat.clone(), topic: None }, message: thread },
    };
    let key = format!("slack:{}", payload["event_id"].as_str()?);
    let sender = Sender { user: user.into(), channel: Some(chat), response_url: None, trigger: None };
    Some((Input { key, from: home.author_of(payload, user), kind }, sender))
}

/// Reads a command, a press or a form. The error says what is missing and quotes no value, as a payload holds
/// credentials.
pub(super) fn read(envelope: &Value, home: &Home) -> Result<(Input, Sender), &'static str> {
    let payload = &envelope["payload"];
    let field = |pointer: &str| payload.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
    let mut channel =
        ["/channel_id", "/container/channel_id", "/channel/id"].into_iter().find_map(field).map(String::from);

    let kind = match (envelope["type"].as_str(), field("/type")) {
        (Some("slash_commands"), _) => {
            let text = slash_text::decode(field("/text").unwrap_or_default());
            InputKind::Command { text, age: Duration::ZERO, reply_to: None }
        }
        (Some("interactive"), Some("block_actions")) => {
            let message = field("/container/message_ts").or(field("/message/ts"));
            let on = channel.clone().zip(message).map(|(chat, id)| Posted { chat, id: id.into() });
            InputKind::Press { action: field("/actions/0/value").and_then(Action::decode), on }
        }
        (Some("interactive"), Some("view_submission")) => {
            let asked = field("/view/private_metadata").and_then(|json| serde_json::from_str::<Asked>(json).ok());
            let asked = asked.ok_or("the form is not one of this bot's")?;
            channel = asked.channel;
            if field("/view/callback_id") == Some(form::CALLBACK) {
                InputKind::Form { gate: asked.gate, asked: asked.person, answers: form::answers(&payload["view"]) }
            } else {
                let text = field(&format!("/view/state/values/{NOTES}/{NOTES}/value")).unwrap_or_default().into();
                InputKind::Notes { gate: asked.gate, asked: asked.person, text, age: Duration::ZERO, reply_to: None }
            }
        }
        _ => return Err("it is neither a command, a press nor a form"),
    };

    // In a press, `team` and `enterprise` describe the app, whoever pressed. Only `user` describes the person.
    let user = field("/user/id").or(field("/user_id")).ok_or("it names no user")?;
    let team = ["/user/team_id", "/team_id", "/team/id"].into_iter().find_map(field);
    let from = home.account(user, team, field("/user/enterprise_id").or(field("/enterprise_id")));

    let trigger = field("/trigger_id");
    let key = format!("slack:{}", trigger.or(envelope["envelope_id"].as_str()).ok_or("it has no id")?);
    let response_url = field("/response_url").and_then(|url| url.parse().ok());
    let sender = Sender { user: user.into(), channel, response_url, trigger: trigger.map(String::from) };
    Ok((Input { key, from, kind }, sender))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn input(kind: &str, payload: Value) -> Result<Input, &'static str> {
        let envelope = json!({ "envelope_id": "e1", "type": kind, "payload": payload });
        read(&envelope, &Home { team: "T1".into(), org: Some("E1".into()) }).map(|(input, _)| input)
    }

    #[test]
    fn a_press_with_odd_optional_fields_counts() {
        let press = json!({
            "type": "block_actions", "user": { "id": "U1" }, "team": null, "channel": 7, "response_url": "no url",
            "message": { "metadata": { "event_payload": { "n": 1 } } }, "actions": [{ "value": "reject:k3f9x:ab" }],
        });
        insta::assert_snapshot!(format!("{:?}", input("interactive", press)), @r#"Ok(Input { key: "slack:e1", from: Account { via: Slack, id: "U1" }, kind: Press { action: Some(Reject { gate: GateId("k3f9x"), digest: PlanDigest("ab") }), on: None } })"#);
    }

    #[test]
    fn on_enterprise_grid_only_another_org_makes_an_outsider() {
        for (user, id) in [
            (json!({ "id": "U1", "team_id": "T1" }), "U1"),
            (json!({ "id": "U1", "team_id": "E1" }), "U1"),
            (json!({ "id": "U1", "team_id": "T2", "enterprise_id": "E1" }), "U1"),
            (json!({ "id": "U1", "team_id": "T2", "enterprise_id": "E2" }), "T2/U1"),
            (json!({ "id": "U1", "team_id": "T2" }), "U1"),
        ] {
            let press =
                json!({ "type": "block_actions", "user": user, "team": { "id": "T1" }, "enterprise": { "id": "E1" } });
            assert_eq!(input("interactive", press).unwrap().from.id, id);
        }
    }

    #[test]
    fn the_bot_does_not_answer_its_own_direct_messages() {
        let is_taken = |more: Value| {
            let mut event = json!({ "type": "message", "channel_type": "im", "channel": "D1", "user": "U1" });
            event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            direct_message(&json!({ "event_id": "Ev1", "event": event }), &Home { team: "T1".into(), org: None })
                .is_some()
        };
        let events = [json!({}), json!({ "bot_id": "B1" }), json!({ "subtype": "message_changed" })];
        assert_eq!(events.map(is_taken), [true, false, false]);
    }

    #[test]
    fn a_direct_message_in_a_thread_is_a_question_about_that_thread() {
        let event = json!({
            "type": "message", "channel_type": "im", "channel": "D1", "user": "U1", "text": "why?", "ts": "2.0", "thread_ts": "1.0"
        });
        let payload = json!({ "event_id": "Ev1", "event": event });
        let (input, _) = direct_message(&payload, &Home { team: "T1".into(), org: None }).unwrap();
        let InputKind::Question { text, about: Some(about), .. } = input.kind else { panic!("{input:?}") };
        assert_eq!((&*text, &*about.id), ("why?", "1.0"));
    }

    #[test]
    fn notes_are_not_decoded() {
        let view = json!({
            "private_metadata": r#"{"gate":"k3f9x","person":"ana"}"#,
            "state": { "values": { "notes": { "notes": { "value": "a &amp; <@U2>" } } } },
        });
        let form = json!({ "type": "view_submission", "user": { "id": "U1" }, "trigger_id": "t1", "view": view });
        insta::assert_snapshot!(format!("{:?}", input("interactive", form)), @r#"Ok(Input { key: "slack:t1", from: Account { via: Slack, id: "U1" }, kind: Notes { gate: GateId("k3f9x"), asked: PersonName("ana"), text: "a &amp; <@U2>", age: 0ns, reply_to: None } })"#);
    }
}
