//! The messages that ask for push-back notes, and for a form's field. The first line names the person, the gate and the
//! field, and a reply quotes it. Prompts outlive releases: that line's wording never changes.

use loopbot_model::message::{Block, Message};
use loopbot_model::{Field, GateId, PersonName, text};
use teloxide::types::{MessageEntity, UserId};

use super::inbound::User;
use super::render::Styled;
use crate::{Questions, cards};

const NOTES_FROM: &str = "Push-back notes from ";
const ANSWER_FROM: &str = "Form answer from ";
const BEFORE_GATE: &str = " for gate ";
const BEFORE_FIELD: &str = ": ";

#[derive(Debug, PartialEq)]
pub(super) struct Asked {
    pub gate: GateId,
    pub person: PersonName,
    /// This is `None` if the prompt asks for push-back notes.
    pub field: Option<String>,
}

pub(super) fn for_notes(gate: &GateId, person: &PersonName, title: &str, user: &User) -> Styled {
    let mut words = Message::default();
    words.title(format!("{NOTES_FROM}{person}{BEFORE_GATE}{gate}")).line(text::one_line(title, 200));
    write(&words.blocks, person, user, "reply to this message with what should change.")
}

pub(super) fn for_field(questions: &Questions, field: &Field, user: &User) -> Styled {
    let (mut words, Questions { gate, person, title, so_far, .. }) = (Message::default(), questions);
    words.note(format!("{ANSWER_FROM}{person}{BEFORE_GATE}{gate}{BEFORE_FIELD}{}", field.name));
    if so_far.is_empty() && questions.problem.is_none() {
        words.line(title);
    }
    words.gap().blocks.extend(cards::question(questions, &format!("Send {}", Field::SKIP)).blocks);
    let how = match so_far.is_empty() {
        true => "reply to this message.",
        false => "reply to this message, or to an earlier question to change its answer.",
    };
    write(&words.gap().blocks, person, user, how)
}

fn write(blocks: &[Block], person: &PersonName, user: &User, how: &str) -> Styled {
    let mut prompt = Styled::default();
    for block in blocks {
        prompt.push_block(block);
        prompt.push("\n", None);
    }
    // The mention is what opens the reply box for this person alone.
    match &user.username {
        Some(name) => prompt.push(&format!("@{name}"), None),
        None => prompt.push(person.as_str(), Some(MessageEntity::text_mention_id(UserId(user.id), 0, 0).kind)),
    }
    // In a group, Telegram does not even pass on a message that is no reply.
    prompt.push(&format!(", {how} A message that is not a reply does not count."), None);
    prompt
}

pub(super) fn read(text: &str) -> Option<Asked> {
    let line = text.lines().next()?;
    let (rest, field) = match line.strip_prefix(ANSWER_FROM) {
        Some(rest) => rest.rsplit_once(BEFORE_FIELD).map(|(rest, field)| (rest, Some(field.to_owned())))?,
        None => (line.strip_prefix(NOTES_FROM)?, None),
    };
    let (person, gate) = rest.rsplit_once(BEFORE_GATE)?;
    Some(Asked { gate: gate.into(), person: person.into(), field })
}

/// Whether a message that starts with this text might pass for a prompt, once Telegram has cleaned it.
pub(super) fn resembles(text: &str) -> bool {
    [NOTES_FROM, ANSWER_FROM].iter().any(|start| {
        let mut letters = text.chars().filter(char::is_ascii_graphic);
        start.chars().filter(char::is_ascii_graphic).all(|c| letters.next() == Some(c))
    })
}

#[cfg(test)]
mod tests {
    use super::super::render::{self, tests::shown};
    use super::*;

    #[test]
    fn a_prompt_names_its_gate_and_pings_only_the_presser() {
        let prompt =
            for_notes(&"k3f9x".into(), &"ana".into(), "Ask @everyone", &User { id: 7, username: Some("ana_b".into()) });
        assert_eq!(read(&prompt.text), Some(Asked { gate: "k3f9x".into(), person: "ana".into(), field: None }));
        insta::assert_snapshot!(shown(&prompt), @r#"
        Push-back notes from ana for gate k3f9x
        Ask @everyone
        @ana_b, reply to this message with what should change. A message that is not a reply does not count.
        -----
        Bold "Push-back notes from ana for gate k3f9x"
        Code "@everyone"
        "#);
    }

    #[test]
    fn someone_without_a_username_is_mentioned_by_id() {
        let prompt = for_notes(&"k3f9x".into(), &"ana".into(), "Trim", &User { id: 7, username: None });
        assert!(serde_json::to_string(&prompt.entities).unwrap().contains("tg://user/?id=7"));
    }

    #[test]
    fn a_hosts_output_cannot_pass_for_a_prompt() {
        for start in ["", " \n", "\u{333}"] {
            for line in ["Push-back notes from ana for gate k3f9x", "Form answer from ana for gate k3f9x: size"] {
                let forged = Message::saying(format!("{start}{line}"));
                assert!(render::message(&forged.blocks).text.starts_with("·\n"));
            }
        }
    }
}
