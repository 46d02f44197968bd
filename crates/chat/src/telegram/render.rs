//! A message as plain text with entities. No markup is parsed, so nothing needs escaping.

use loopbot_model::message::{Block, Button, Span};
use loopbot_model::{Confirmation, Platform, text};
use teloxide::types::{InlineKeyboardButton, InlineKeyboardMarkup, MessageEntity, MessageEntityKind};

use super::prompt;
use crate::split::Limits;

const MOST_UNITS: usize = 4096;
const MOST_CAPTION_UNITS: usize = 1024;
/// Telegram ignores entities beyond this many, and a name that should have been code would then ping.
const MOST_ENTITIES: usize = 100;
/// A line that is added at the start or end of a message, so that the text beside it is not at the edge.
const GUARD: &str = "·";

pub(crate) const LIMITS: Limits = Limits { characters: MOST_UNITS, fits };

fn fits(blocks: &[Block]) -> bool {
    let styled = message(blocks);
    styled.units <= MOST_UNITS && styled.entities.len() <= MOST_ENTITIES
}

#[derive(Debug, Default)]
pub(super) struct Styled {
    pub text: String,
    pub entities: Vec<MessageEntity>,
    /// The length of `text` in UTF-16 units, which is what entities count.
    units: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Style<'a> {
    Link(&'a str),
    /// The id of the person.
    Mention(&'a str),
    Plain,
    Bold,
    Italic,
    Code,
}

fn style(span: &Span) -> Style<'_> {
    match span {
        Span::Link { url: Some(url), .. } => Style::Link(url),
        Span::Mention { platform: Platform::Telegram, id, .. } => Style::Mention(id),
        Span::Plain(_) | Span::Link { .. } | Span::Mention { .. } => Style::Plain,
        Span::Bold(_) => Style::Bold,
        Span::Italic(_) => Style::Italic,
        Span::Code(_) => Style::Code,
    }
}

impl Styled {
    pub fn push(&mut self, text: &str, kind: Option<MessageEntityKind>) {
        let length = text.encode_utf16().count();
        if let Some(kind) = kind.filter(|_| !text.trim().is_empty()) {
            self.entities.push(MessageEntity::new(kind, self.units, length));
        }
        self.text.push_str(text);
        self.units += length;
    }

    pub fn push_block(&mut self, block: &Block) {
        match block {
            Block::Gap => {}
            Block::Code(code) => self.push(code, Some(MessageEntityKind::Pre { language: None })),
            Block::Note(note) => self.push_prose(note.chars().map(|c| (c, Style::Italic)).collect()),
            Block::Line(spans) => self.push_spans(spans),
            Block::Quote(spans) => {
                let place = self.entities.len();
                let start = self.units;
                self.push_spans(spans);
                self.entities
                    .insert(place, MessageEntity::new(MessageEntityKind::Blockquote, start, self.units - start));
            }
        }
    }

    fn push_spans(&mut self, spans: &[Span]) {
        self.push_prose(spans.iter().flat_map(|span| span.text().chars().map(|c| (c, style(span)))).collect());
    }

    /// Adds prose, and turns into code each word that Telegram would take for a name, link or command. Code cannot also
    /// be bold, so such a word loses its style.
    fn push_prose(&mut self, mut prose: Vec<(char, Style)>) {
        for word in prose.split_mut(|(c, _)| c.is_whitespace()) {
            let start = word.iter().position(|(c, _)| !"([<\"'“‘".contains(*c)).unwrap_or(word.len());
            let end = word.iter().rposition(|(c, _)| !")]>\"'”’.,;:!?…".contains(*c)).map_or(0, |last| last + 1);
            let word = &mut word[start..end.max(start)];
            if would_be_linked(&word.iter().map(|(c, _)| *c).collect::<Vec<_>>()) {
                let others = word.iter_mut().filter(|(_, style)| !matches!(style, Style::Mention(_)));
                others.for_each(|(_, style)| *style = Style::Code);
            }
        }
        for run in prose.chunk_by(|a, b| a.1 == b.1) {
            let kind = match run[0].1 {
                Style::Link(url) => url.parse().ok().map(|url| MessageEntityKind::TextLink { url }),
                Style::Mention(id) => {
                    format!("tg://user?id={id}").parse().ok().map(|url| MessageEntityKind::TextLink { url })
                }
                Style::Plain => None,
                Style::Bold => Some(MessageEntityKind::Bold),
                Style::Italic => Some(MessageEntityKind::Italic),
                Style::Code => Some(MessageEntityKind::Code),
            };
            self.push(&run.iter().map(|(c, _)| c).collect::<String>(), kind);
        }
    }
}

/// Whether Telegram would link this word. It errs towards yes, as code style does no harm and `inspect.sh` is a domain.
fn would_be_linked(word: &[char]) -> bool {
    let is = |at: usize, test: fn(char) -> bool| word.get(at).copied().is_some_and(test);
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let is_address = word.windows(2).filter(|pair| pair[0] == '.' && pair[1].is_ascii_digit()).count() >= 3;
    let starts_link = |(at, c): (usize, &char)| match c {
        '@' => is(at + 1, is_name),
        '/' => is(at + 1, is_name) && !(at > 0 && is(at - 1, |c| c.is_ascii_alphanumeric() || c == '<')),
        '#' | '$' => is(at + 1, char::is_alphabetic),
        '.' => at > 0 && is(at + 1, char::is_alphabetic) && is(at + 2, char::is_alphabetic),
        _ => false,
    };
    is_address || word.iter().enumerate().any(starts_link)
}

pub(super) fn message(blocks: &[Block]) -> Styled {
    let mut styled = Styled::default();
    // Telegram trims blanks from both ends of a message, even in code. And only a real prompt may start like one.
    let first = blocks.iter().map(Block::text).find(|text| !text.trim().is_empty()).unwrap_or_default();
    let starts_blank = matches!(blocks.first(), Some(Block::Code(code)) if code.starts_with(char::is_whitespace));
    if starts_blank || prompt::resembles(&first) {
        styled.push(&format!("{GUARD}\n"), None);
    }
    for (index, block) in blocks.iter().enumerate() {
        match (index.checked_sub(1).map(|before| &blocks[before]), block) {
            (None, _) => {}
            // Some clients draw no box around code, and two commands must not look like one.
            (Some(Block::Code(_)), Block::Code(_)) => styled.push("\n\n", None),
            _ => styled.push("\n", None),
        }
        styled.push_block(block);
    }
    if matches!(blocks.last(), Some(Block::Code(code)) if code.ends_with(char::is_whitespace)) {
        styled.push(&format!("\n{GUARD}"), None);
    }
    styled
}

pub(super) fn caption(words: &str) -> Styled {
    let words = clip_units(&text::showable(words), MOST_CAPTION_UNITS);
    let line = |span: Span| {
        let mut styled = Styled::default();
        styled.push_block(&Block::Line(vec![span]));
        styled
    };
    let plain = line(Span::Plain(words.clone()));
    if plain.entities.len() <= MOST_ENTITIES { plain } else { line(Span::Code(words)) }
}

/// Clips text to at most `most` UTF-16 units, with an ellipsis if any were cut.
pub(super) fn clip_units(words: &str, most: usize) -> String {
    let mut units = 0;
    let fitting = words.chars().take_while(|c| {
        units += c.len_utf16();
        units <= most
    });
    text::clip(words, fitting.count())
}

pub(super) fn keyboard(buttons: &[Button]) -> Option<InlineKeyboardMarkup> {
    let first = |button: &Button| InlineKeyboardButton::callback(&button.label, button.action.encode());
    let second = |button: &Button| {
        let confirm = button.confirm.as_ref().filter(|confirm| confirm.asked)?;
        Some(vec![InlineKeyboardButton::callback(
            &confirm.label,
            button.action.with(Confirmation::SecondPress).encode(),
        )])
    };
    // The confirmation gets a row of its own and the first row stays, so a double tap cannot confirm.
    let rows = buttons
        .chunks(if buttons.len() > 3 { 2 } else { 3 })
        .map(|row| row.iter().map(first).collect())
        .chain(buttons.iter().filter_map(second));
    (!buttons.is_empty()).then(|| InlineKeyboardMarkup::new(rows))
}

#[cfg(test)]
pub(super) mod tests {
    use loopbot_model::message::{Action, Confirm, Message};
    use teloxide::types::MessageEntityRef;

    use super::*;

    pub fn shown(styled: &Styled) -> String {
        let entities = MessageEntityRef::parse(&styled.text, &styled.entities);
        let entities = entities.iter().map(|entity| format!("\n{:?} {:?}", entity.kind(), entity.text()));
        format!("{}\n-----{}", styled.text, entities.collect::<String>())
    }

    #[test]
    fn a_card_keeps_its_text_and_its_commands_apart() {
        let mut card = Message::default();
        card.title("🔥 HIGH · /var is full").line("<b>ask</b> @everyone, or see https://example.com/a.");
        card.gap().prose("Runs on `web1`:").code("echo @ana").code("true").note("by plan.sh · gate k3f9x");
        insta::assert_snapshot!(shown(&message(&card.blocks)), @r#"
        🔥 HIGH · /var is full
        <b>ask</b> @everyone, or see https://example.com/a.

        Runs on web1:
        echo @ana

        true
        by plan.sh · gate k3f9x
        -----
        Bold "🔥 HIGH · "
        Code "/var"
        Bold " is full"
        Code "@everyone"
        Code "https://example.com/a"
        Code "web1"
        Pre { language: None } "echo @ana"
        Pre { language: None } "true"
        Italic "by "
        Code "plan.sh"
        Italic " · gate k3f9x"
        "#);
    }

    #[test]
    fn only_what_telegram_would_link_becomes_code() {
        let is_code = |word: &str| !caption(word).entities.is_empty();
        for word in
            ["@ana", "(@ana)", "a@example.com", "/stop", "x=/stop", "tg://user?id=1", "t.me/x", "10.0.0.1", "#tag"]
        {
            assert!(is_code(word), "{word}");
        }
        for word in ["5.4", "e.g.", "and/or", "3/10", "#12", "$5", "done.", "@", "...", "93%"] {
            assert!(!is_code(word), "{word}");
        }
    }

    #[test]
    fn a_name_across_two_spans_is_still_code() {
        let styled = message(&[Block::Line(vec![Span::plain("@"), Span::bold("everyone")])]);
        assert_eq!(styled.entities, [MessageEntity::code(0, 9)]);
    }

    #[test]
    fn blanks_at_the_ends_of_code_cannot_be_trimmed() {
        assert_eq!(message(&[Block::Code(" rm a\\ ".into())]).text, "·\n rm a\\ \n·");
    }

    #[test]
    fn a_caption_stays_within_both_limits() {
        assert!(caption(&"🔥".repeat(600)).units <= MOST_CAPTION_UNITS);
        assert_eq!(caption(&"@ana ".repeat(150)).entities.len(), 1);
    }

    #[test]
    fn the_second_button_comes_below_the_first() {
        let rows = |asked| {
            let confirm = Some(Confirm { question: "Sure?".into(), label: "Yes, run it".into(), asked });
            let button =
                Button { label: "Approve".into(), action: Action::decode("approve:k3f9x:ab").unwrap(), confirm };
            serde_json::to_string(&keyboard(&[button])).unwrap()
        };
        insta::assert_snapshot!([rows(false), rows(true)].join("\n"), @r#"
        {"inline_keyboard":[[{"text":"Approve","callback_data":"approve:k3f9x:ab"}]]}
        {"inline_keyboard":[[{"text":"Approve","callback_data":"approve:k3f9x:ab"}],[{"text":"Yes, run it","callback_data":"confirm:k3f9x:ab"}]]}
        "#);
    }
}
