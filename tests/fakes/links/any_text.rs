//! For any text in any kind of block: every part is within the limits, reads as it was written, and pings nobody.
//!
//! The fakes refuse what is over a limit and record what would ping. A seed always gives the same message.

use loopbot_model::message::{Block, Message, Span};
use loopbot_model::{Platform, Sha256, text};
use serde_json::Value;

use super::{card, ops};
use crate::fakes::{FakeChat, Seen};

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "<!channel>", "<!here|here>", "<@U0123>", "<!subteam^S0123>", "<#C0123|ops>", "@", "@everyone", "@_a", "@1ana", "ana",
    "/", "/stop", "#tag", "https://example.com/?a=1&b=2", "<https://example.com|a>", "tg://user?id=1", "t.me/x", ":fire:",
    "*", "_", "~", "`", "```", "||", "[a](b)", "<b>", "</pre>", "<", ">", "&", "&amp;", "&lt;", "&#64;", "\\", "\"", "'",
    "(", ")", ".", ",", "…", "·", " ", " ", "   ", "\n", "\n\n", "\r\n", "\r", "\t", "\0", "\x1b[31m", "\u{a0}",
    "\u{200b}", "\u{202e}", "\u{2028}", "\u{feff}", "e\u{301}", "🔥", "👩‍👩‍👧", "日本語", "שלום", "word", "rm -rf x",
    "Push-back notes from ana for gate k3f9x",
];

/// Around each limit of either platform.
const LENGTHS: &[usize] = &[75, 200, 600, 750, 2048, 3000, 4096, 4500, 9000];

struct Dice(Sha256);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = Sha256::of(self.0.bytes());
        usize::from(u16::from_be_bytes([self.0.bytes()[0], self.0.bytes()[1]])) % bound
    }

    fn piece(&mut self) -> String {
        match self.below(12) {
            0 => char::from_u32((self.below(0x110) * 0x100 + self.below(0x100)) as u32).unwrap_or('x').into(),
            _ => PIECES[self.below(PIECES.len())].into(),
        }
    }

    /// One in `rarity` has a long run of one piece.
    fn text(&mut self, rarity: usize) -> String {
        let mut pieces: Vec<_> = (0..=self.below(6)).map(|_| self.piece()).collect();
        if self.below(rarity) == 0 {
            let at = self.below(pieces.len());
            let length = LENGTHS[self.below(LENGTHS.len())] + self.below(9) - 4;
            pieces[at] = (pieces[at].clone() + ["", " "][self.below(2)]).chars().cycle().take(length).collect();
        }
        pieces.concat()
    }

    fn spans(&mut self, rarity: usize) -> Vec<Span> {
        let styles: [fn(String) -> Span; 4] = [Span::Plain, Span::Bold, Span::Italic, Span::Code];
        (0..=self.below(4)).map(|_| styles[self.below(4)](text::showable(&self.text(rarity)))).collect()
    }

    fn message(&mut self, blocks: usize, rarity: usize) -> Message {
        let mut message = Message { buttons: card().buttons, ..Message::default() };
        while message.blocks.len() < blocks {
            match self.below(5) {
                0 => _ = message.spans(self.spans(rarity)),
                1 => _ = message.code(self.text(rarity)),
                2 => _ = message.note(self.text(rarity)),
                3 => _ = message.gap(),
                _ => message
                    .blocks
                    .extend(Some(Block::Quote(self.spans(rarity))).filter(|it| !it.text().trim().is_empty())),
            }
        }
        message
    }
}

/// All of the text, without the notes that splitting adds.
fn content<'a>(parts: impl IntoIterator<Item = &'a Message>) -> String {
    let is_added = |block: &&Block| matches!(block, Block::Note(note) if note.starts_with("Continued: ") || note.starts_with("The block above"));
    parts.into_iter().flat_map(|part| &part.blocks).filter(|block| !is_added(block)).map(Block::text).collect()
}

/// The blocks in order, with only line breaks between. Code keeps every blank, and prose may lose those at its ends.
fn reads_as_written(part: &Message, seen: &Seen) -> bool {
    let matches = |mut shown: &str| {
        for block in part.blocks.iter().filter(|block| **block != Block::Gap) {
            let whole = block.text();
            let written = if matches!(block, Block::Code(_)) { &whole[..] } else { whole.trim() };
            match shown.split_once(written) {
                Some((before, after)) if before.trim().is_empty() => shown = after,
                _ => return false,
            }
        }
        ["", "·"].contains(&shown.trim())
    };
    // Telegram's adapter puts a dot where a blank would be trimmed.
    matches(&seen.text) || seen.text.strip_prefix("·\n").is_some_and(matches)
}

/// Beyond what the fake checks: Telegram makes a mention of `@name` and a button of `/word` anywhere outside code.
fn has_something_live(seen: &Seen) -> bool {
    let mut units: Vec<u16> = seen.call["text"].as_str().expect("a text").encode_utf16().collect();
    let number = |value: &Value| value.as_u64().expect("a number") as usize;
    for entity in seen.call["entities"].as_array().into_iter().flatten().take(100) {
        if entity["type"] == "code" || entity["type"] == "pre" {
            units[number(&entity["offset"])..][..number(&entity["length"])].fill(u16::from(b'-'));
        }
    }
    let prose: Vec<char> = format!(" {}", String::from_utf16_lossy(&units)).chars().collect();
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    prose.windows(3).any(|run| is_name(run[2]) && (run[1] == '@' || (run[1] == '/' && run[0].is_whitespace())))
}

async fn any_text_is_safe(platform: Platform) {
    let fake = FakeChat::start(platform).await;
    let chat = fake.client();
    let scale: usize = std::env::var("LOOPBOT_TEST_SCALE").map_or(1, |scale| scale.parse().expect("a number"));
    // Short messages try the ends, long blocks the cuts, and many blocks the counts.
    for (messages, blocks, rarity) in [(200, 1, 500), (100, 4, 500), (30, 2, 3), (3, 150, 200)] {
        for seed in 0..messages * scale {
            let case = format!("{blocks} blocks, seed {seed}");
            let message = Dice(Sha256::of(&case)).message(blocks, rarity);
            let parts = chat.split(&message, 0);
            assert!(content(&parts) == content([&message]), "{case}: text was lost");
            for (index, part) in parts.iter().enumerate() {
                let posted = chat.post(&ops(), part, None).await;
                assert_eq!((posted.err(), fake.faults()), (None, Vec::new()), "{case}: {part:?}");
                let seen = fake.shared.lock().messages.pop().expect("a message");
                assert!(reads_as_written(part, &seen), "{case}: {part:?} reads {:?}", seen.text);
                assert!(platform == Platform::Slack || !has_something_live(&seen), "{case}: {}", seen.call);
                assert_eq!((seen.links.len(), seen.buttons.is_empty()), (0, index + 1 < parts.len()), "{case}");
            }
        }
    }
}

#[tokio::test]
async fn in_slack() {
    any_text_is_safe(Platform::Slack).await;
}

#[tokio::test]
async fn in_telegram() {
    any_text_is_safe(Platform::Telegram).await;
}
