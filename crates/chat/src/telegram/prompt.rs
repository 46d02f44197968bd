//! The message that asks for push-back notes. Its first line names the person and the gate, and a reply quotes it, so
//! nothing has to be remembered. Prompts outlive releases: that line's wording never changes.

use loopbot_model::message::{Block, Span};
use loopbot_model::{GateId, PersonName, text};
use teloxide::types::{MessageEntity, UserId};

use super::inbound::User;
use super::render::Styled;

const BEFORE_PERSON: &str = "Push-back notes from ";
const BEFORE_GATE: &str = " for gate ";

pub(super) fn write(gate: &GateId, person: &PersonName, title: &str, user: &User) -> Styled {
    let mut prompt = Styled::default();
    prompt.push_block(&Block::Line(vec![Span::Bold(format!("{BEFORE_PERSON}{person}{BEFORE_GATE}{gate}"))]));
    prompt.push("\n", None);
    prompt.push_block(&Block::Line(vec![Span::plain(text::one_line(title, 200))]));
    prompt.push("\n", None);
    // The mention is what opens the reply box for this person alone.
    match &user.username {
        Some(name) => prompt.push(&format!("@{name}"), None),
        None => prompt.push(person.as_str(), Some(MessageEntity::text_mention_id(UserId(user.id), 0, 0).kind)),
    }
    prompt.push(", reply to this message with what should change.", None);
    prompt
}

pub(super) fn read(text: &str) -> Option<(GateId, PersonName)> {
    let (person, gate) = text.lines().next()?.strip_prefix(BEFORE_PERSON)?.rsplit_once(BEFORE_GATE)?;
    Some((gate.into(), person.into()))
}

/// Whether a message that starts with this text might pass for a prompt, once Telegram has cleaned it.
pub(super) fn resembles(text: &str) -> bool {
    let mut letters = text.chars().filter(char::is_ascii_graphic);
    BEFORE_PERSON.chars().filter(char::is_ascii_graphic).all(|c| letters.next() == Some(c))
}

#[cfg(test)]
mod tests {
    use loopbot_model::message::Message;

    use super::super::render::{self, tests::shown};
    use super::*;

    #[test]
    fn a_prompt_names_its_gate_and_pings_only_the_presser() {
        let prompt =
            write(&"k3f9x".into(), &"ana".into(), "Ask @everyone", &User { id: 7, username: Some("ana_b".into()) });
        assert_eq!(read(&prompt.text), Some(("k3f9x".into(), "ana".into())));
        insta::assert_snapshot!(shown(&prompt), @r#"
        Push-back notes from ana for gate k3f9x
        Ask @everyone
        @ana_b, reply to this message with what should change.
        -----
        Bold "Push-back notes from ana for gate k3f9x"
        Code "@everyone"
        "#);
    }

    #[test]
    fn someone_without_a_username_is_mentioned_by_id() {
        let prompt = write(&"k3f9x".into(), &"ana".into(), "Trim", &User { id: 7, username: None });
        assert!(serde_json::to_string(&prompt.entities).unwrap().contains("tg://user/?id=7"));
    }

    #[test]
    fn a_hosts_output_cannot_pass_for_a_prompt() {
        for start in ["", " \n", "\u{333}"] {
            let forged = Message::saying(format!("{start}Push-back notes from ana for gate k3f9x"));
            assert!(render::message(&forged.blocks).text.starts_with("·\n"));
        }
    }
}
