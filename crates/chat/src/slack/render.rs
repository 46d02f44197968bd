//! A message as Block Kit. Text goes in `rich_text` and `plain_text`, which know no markup, so no text can ping anyone.

use loopbot_model::message::{Action, Block, Button, Message, Span};
use loopbot_model::{Confirmation, GroupId, Platform, text};
use serde_json::{Value, json};

use crate::split::Limits;

/// Slack documents no limit on the total. Its users report refusals from about 11,000 characters on.
const MOST_CHARACTERS: usize = 9000;
/// Slack allows 50 blocks, and one is kept for the buttons.
const MOST_BLOCKS: usize = 49;
const MOST_IN_CONTEXT: usize = 3000;

pub(crate) const LIMITS: Limits = Limits { characters: MOST_CHARACTERS, fits };

fn fits(blocks: &[Block]) -> bool {
    let characters: usize = blocks.iter().map(|block| block.text().encode_utf16().count() + 1).sum();
    characters <= MOST_CHARACTERS && groups(blocks).count() <= MOST_BLOCKS
}

/// The fields that a post, an edit and a private answer share.
pub(super) fn message(part: &Message) -> Value {
    let mut blocks: Vec<Value> = groups(&part.blocks).map(block).collect();
    if !part.buttons.is_empty() {
        let buttons: Vec<Value> = part.buttons.iter().enumerate().map(button).collect();
        blocks.push(json!({ "type": "actions", "block_id": "buttons", "elements": buttons }));
    }
    json!({
        "text": escape(&text::one_line(&part.first_line(), 200)),
        "blocks": blocks,
        "mrkdwn": false,
        "parse": "none",
        "unfurl_links": false,
        "unfurl_media": false,
    })
}

/// A Home tab, with a block for each run of lines between gaps. It has no buttons: those belong under a whole card.
pub(super) fn home(page: &Message) -> Value {
    let blocks: Value = page.blocks.split(|block| *block == Block::Gap).flat_map(groups).map(block).collect();
    json!({ "type": "home", "blocks": blocks })
}

/// What goes in each of Slack's blocks: lines share one, and a command, a quote or a note has its own.
fn groups(blocks: &[Block]) -> impl Iterator<Item = &[Block]> {
    let is_line = |block: &Block| matches!(block, Block::Line(_) | Block::Gap);
    blocks.chunk_by(move |a, b| is_line(a) && is_line(b)).filter_map(|group| {
        // Slack leaves its own space between blocks.
        let is_text = |block: &Block| !block.text().is_empty();
        Some(&group[group.iter().position(is_text)?..=group.iter().rposition(is_text)?])
    })
}

fn block(group: &[Block]) -> Value {
    let rich = |kind, elements| json!({ "type": "rich_text", "elements": [{ "type": kind, "elements": elements }] });
    match group {
        [Block::Code(code)] => rich("rich_text_preformatted", vec![json!({ "type": "text", "text": code })]),
        [Block::Quote(_)] => rich("rich_text_quote", joined(group).iter().map(element).collect()),
        [Block::Note(note)] if escape(note).encode_utf16().count() <= MOST_IN_CONTEXT => {
            json!({ "type": "context", "elements": [plain(note, MOST_IN_CONTEXT)] })
        }
        [Block::Note(note)] => rich("rich_text_section", vec![element(&Span::Plain(note.clone()))]),
        lines => rich("rich_text_section", joined(lines).iter().map(element).collect()),
    }
}

/// Joins the lines' spans with line breaks, merging adjacent plain spans.
fn joined(lines: &[Block]) -> Vec<Span> {
    let mut joined: Vec<Span> = Vec::new();
    let line_break = Span::Plain("\n".into());
    for (index, line) in lines.iter().enumerate() {
        let spans = if let Block::Line(spans) | Block::Quote(spans) = line { &spans[..] } else { &[] };
        for span in (index > 0).then_some(&line_break).into_iter().chain(spans) {
            match (joined.last_mut(), span) {
                (Some(Span::Plain(last)), Span::Plain(more)) => last.push_str(more),
                _ if span.text().is_empty() => {}
                _ => joined.push(span.clone()),
            }
        }
    }
    joined
}

fn element(span: &Span) -> Value {
    match span {
        Span::Link { text, url: Some(url), .. } => json!({ "type": "link", "text": text, "url": url }),
        Span::Mention { platform: Platform::Slack, id, .. } if GroupId::read(id).is_some() => {
            json!({ "type": "usergroup", "usergroup_id": id })
        }
        // Someone from another workspace is known as `TEAM/USER`.
        Span::Mention { platform: Platform::Slack, id, .. } => {
            json!({ "type": "user", "user_id": id.rsplit('/').next() })
        }
        Span::Plain(text) | Span::Link { text, .. } | Span::Mention { text, .. } => {
            json!({ "type": "text", "text": text })
        }
        Span::Bold(text) => json!({ "type": "text", "text": text, "style": { "bold": true } }),
        Span::Italic(text) => json!({ "type": "text", "text": text, "style": { "italic": true } }),
        Span::Code(text) => json!({ "type": "text", "text": text, "style": { "code": true } }),
    }
}

fn button((index, button): (usize, &Button)) -> Value {
    let mut element = json!({
        "type": "button",
        "action_id": format!("button-{index}"),
        "text": plain(&button.label, 75),
        "value": button.action.encode(),
    });
    match button.action {
        Action::Approve { .. } => element["style"] = json!("primary"),
        Action::Reject { .. } => element["style"] = json!("danger"),
        _ => {}
    }
    if let Some(confirm) = &button.confirm {
        // Slack sends the press only once its dialog is confirmed.
        element["value"] = json!(button.action.with(Confirmation::Given).encode());
        element["confirm"] = json!({
            "title": plain("Are you sure?", 100),
            "text": plain(&confirm.question, 300),
            "confirm": plain(&confirm.label, 30),
            "deny": plain("Cancel", 30),
            "style": "danger",
        });
    }
    element
}

/// A `plain_text` object of at most `most` characters, as Slack counts them: after escaping.
pub(super) fn plain(words: &str, most: usize) -> Value {
    let mut shorter_and_shorter = (1..=most).rev().map(|length| escape(&text::clip(words, length)));
    let fitting = shorter_and_shorter.find(|escaped| escaped.encode_utf16().count() <= most);
    json!({ "type": "plain_text", "text": fitting.unwrap_or_default(), "emoji": false })
}

/// Formats a file's comment. Slack always reads that as markup and has no escape, so text with such signs is shown as
/// code.
pub(super) fn comment(caption: &str) -> String {
    let line = escape(&text::one_line(caption, 1000));
    let is_markup = line.contains(['*', '_', '~', '`']) || line.contains("://");
    if is_markup { format!("`{}`", line.replace('`', "'")) } else { line }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use loopbot_model::message::Confirm;

    use super::*;

    #[test]
    fn a_card_keeps_its_text_and_its_commands_apart() {
        let mut card = Message::default();
        card.title("HIGH · <!channel> & co").line("*as* written").gap().prose("Runs on `web1`:").gap();
        card.code("echo '<a>' &amp;").code("true").note("gate <k3f9x>");
        let confirm = Confirm { question: "Run it on web1?".into(), label: "Yes, run it".into(), asked: false };
        for (label, data, confirm) in
            [("Approve", "approve:k3f9x:ab", Some(confirm)), ("Reject", "reject:k3f9x:ab", None)]
        {
            card.buttons.push(Button { label: label.into(), action: Action::decode(data).unwrap(), confirm });
        }
        let body = message(&card);
        assert_eq!(body["text"], "HIGH · &lt;!channel&gt; &amp; co");
        insta::assert_snapshot!(serde_json::to_string_pretty(&body).unwrap());
    }

    #[test]
    fn plain_text_is_clipped_without_breaking_an_entity() {
        assert_eq!(plain("a<b<c<d", 10)["text"], "a&lt;b…");
    }

    #[test]
    fn a_note_too_long_for_small_print_is_shown_whole() {
        let note = "<".repeat(1000);
        assert_eq!(block(&[Block::Note(note.clone())])["elements"][0]["elements"][0]["text"], note);
    }

    #[test]
    fn a_caption_is_neither_markup_nor_a_ping() {
        assert_eq!(comment("Report <!here>"), "Report &lt;!here&gt;");
        assert_eq!(comment("Report of *a*"), "`Report of *a*`");
    }
}
