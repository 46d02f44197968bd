//! Cuts a message into parts that each fit a platform, with nothing left out.
//!
//! It is greedy from the top and never counts its parts, so lines added to a message leave its earlier parts alone.

use std::mem;
use std::ops::Range;

use loopbot_model::message::{Block, Message, Span};
use loopbot_model::text;

const CUT_AT_LINE_END: &str = "The block above continues in the next message, on a new line.";
const CUT_IN_LINE: &str = "The block above continues in the next message, on the same line.";

/// If less than this much of a block would fit, the block is not cut there, and begins in the next part instead.
const SHORTEST_START: usize = 200;
/// Blocks are tried in batches, because each try renders a whole part and a file may have thousands of lines.
const TRIED_AT_ONCE: usize = 32;

/// What one message may hold.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// More than this never fits, which bounds the search for a cut.
    pub characters: usize,
    /// Asks the platform's own renderer, so the two cannot disagree.
    pub fits: fn(&[Block]) -> bool,
}

impl Limits {
    pub fn halved(self, times: u32) -> Self {
        Self { characters: self.characters >> times.min(crate::MOST_HALVINGS), ..self }
    }

    fn hold(&self, blocks: &[Block]) -> bool {
        let characters: usize = blocks.iter().map(|block| block.text().chars().count()).sum();
        characters <= self.characters && (self.fits)(blocks)
    }
}

pub(crate) fn split(message: &Message, limits: Limits) -> Vec<Message> {
    let heading = Block::Note(format!("Continued: {}", text::one_line(&message.first_line(), 60)));
    let mut parts = Parts { limits, heading, full: Vec::new(), open: Vec::new() };
    for blocks in message.blocks.chunks(TRIED_AT_ONCE) {
        if limits.hold(&[&parts.open, blocks].concat()) {
            parts.open.extend_from_slice(blocks);
        } else {
            blocks.iter().for_each(|block| parts.add(block));
        }
    }
    let last = Message { blocks: parts.take_open(), buttons: message.buttons.clone(), silent: message.silent };
    // Only the first part and the part with the buttons need to notify people.
    let earlier = |(index, blocks)| Message { blocks, buttons: Vec::new(), silent: message.silent || index > 0 };
    parts.full.into_iter().enumerate().map(earlier).chain([last]).collect()
}

struct Parts {
    limits: Limits,
    heading: Block,
    full: Vec<Vec<Block>>,
    open: Vec<Block>,
}

impl Parts {
    fn add(&mut self, block: &Block) {
        // A gap takes no room until something follows it.
        if *block == Block::Gap || self.fits(&self.open, block) {
            self.open.push(block.clone());
        } else if self.fits(std::slice::from_ref(&self.heading), block) {
            self.start_next();
            self.open.push(block.clone());
        } else {
            self.add_in_pieces(block);
        }
    }

    fn add_in_pieces(&mut self, block: &Block) {
        let text = block.text();
        let mut from = 0;
        loop {
            let rest = slice(block, from..text.len());
            if self.fits(&self.open, &rest) {
                return self.open.push(rest);
            }
            let to = self.cut(block, &text, from);
            let has_part_to_itself = self.open.is_empty() || self.open == [self.heading.clone()];
            if to - from >= SHORTEST_START || has_part_to_itself {
                self.open.push(slice(block, from..to));
                if to == text.len() {
                    return;
                }
                // With a note on either side, no platform can trim the blanks at the cut.
                let note = if text[..to].ends_with('\n') { CUT_AT_LINE_END } else { CUT_IN_LINE };
                self.open.push(Block::Note(note.into()));
                from = to;
            }
            self.start_next();
        }
    }

    /// Where to end the piece that starts at byte `from`: as late as fits, but after a line or a word if one is near.
    fn cut(&self, block: &Block, text: &str, from: usize) -> usize {
        let end_of = |(at, c): (usize, char)| from + at + c.len_utf8();
        let ends: Vec<usize> = text[from..].char_indices().take(self.limits.characters).map(end_of).collect();
        let fits = |to: &usize| {
            let piece = [slice(block, from..*to), Block::Note(CUT_IN_LINE.into())];
            self.limits.hold(&[&self.open[..], &piece].concat())
        };
        // Take at least one character, so that there is always progress.
        let latest = ends.get(ends.partition_point(fits).saturating_sub(1)).copied().unwrap_or(text.len());
        let after = |blank: char| text[from..latest].rfind(blank).map(|at| from + at + 1);
        let is_near = |to: &usize| to - from > (latest - from) / 2 && fits(to);
        ['\n', ' '].into_iter().filter_map(after).find(is_near).unwrap_or(latest)
    }

    fn fits(&self, before: &[Block], block: &Block) -> bool {
        block.text().chars().nth(self.limits.characters).is_none()
            && self.limits.hold(&[before, std::slice::from_ref(block)].concat())
    }

    fn start_next(&mut self) {
        let full = self.take_open();
        self.full.push(full);
        self.open.push(self.heading.clone());
    }

    fn take_open(&mut self) -> Vec<Block> {
        while self.open.pop_if(|last| *last == Block::Gap).is_some() {}
        mem::take(&mut self.open)
    }
}

/// Returns this byte range of the block's text, with its styles kept.
fn slice(block: &Block, range: Range<usize>) -> Block {
    match block {
        Block::Code(text) => Block::Code(text[range].into()),
        Block::Note(text) => Block::Note(text[range].into()),
        Block::Gap => Block::Gap,
        Block::Line(spans) => Block::Line(slice_spans(spans, range)),
        Block::Quote(spans) => Block::Quote(slice_spans(spans, range)),
    }
}

fn slice_spans(spans: &[Span], range: Range<usize>) -> Vec<Span> {
    let mut next = 0;
    let piece = |span: &Span| {
        let start = next;
        let text = span.text();
        next += text.len();
        let within = |at: usize| at.clamp(start, next) - start;
        let text = text[within(range.start)..within(range.end)].to_owned();
        match span {
            Span::Plain(_) => Span::Plain(text),
            Span::Bold(_) => Span::Bold(text),
            Span::Italic(_) => Span::Italic(text),
            Span::Code(_) => Span::Code(text),
            Span::Mention { platform, id, .. } => Span::Mention { text, platform: *platform, id: id.clone() },
            Span::Link { gate, url, .. } => Span::Link { text, gate: gate.clone(), url: url.clone() },
        }
    };
    spans.iter().map(piece).filter(|span| !span.text().is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use loopbot_model::message::{Action, Button};

    use super::*;

    const SMALL: Limits = Limits {
        characters: 160,
        fits: |blocks| blocks.iter().map(|b| b.text().chars().count()).sum::<usize>() <= 160,
    };

    fn shown(parts: &[Message]) -> String {
        parts.iter().map(Message::to_string).collect::<Vec<_>>().join("\n-----\n").replace("    \n", "\n")
    }

    /// Returns all the text but the notes that splitting adds.
    fn content(parts: &[Message]) -> String {
        let blocks = parts.iter().flat_map(|part| &part.blocks);
        blocks.filter(|block| !matches!(block, Block::Note(_))).map(Block::text).collect()
    }

    #[test]
    fn a_message_that_fits_is_left_alone() {
        let mut message = Message::saying("Run `this`.");
        message.gap().code("true").note("small print");
        assert_eq!(split(&message, SMALL), [message]);
    }

    #[test]
    fn commands_stay_whole_and_only_the_last_part_has_buttons() {
        let mut message = Message::saying("Plan");
        message.code("a".repeat(90)).gap().code("b".repeat(90)).code("c");
        let action = Action::Acknowledge { escalation: "k3f9x".into() };
        message.buttons.push(Button { label: "Acknowledge".into(), action, confirm: None });
        let parts = split(&message, SMALL);
        assert_eq!(parts.iter().map(|part| part.buttons.len()).collect::<Vec<_>>(), [0, 1]);
        insta::assert_snapshot!(shown(&parts), @r"
        Plan
            aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
        -----
        Continued: Plan
            bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb
            c
        ");
    }

    #[test]
    fn a_block_too_long_for_any_part_says_where_it_was_cut() {
        let mut message = Message::saying("Plan");
        message.code(format!("{}\n{}", "a".repeat(60), "b".repeat(170)));
        insta::assert_snapshot!(shown(&split(&message, SMALL)), @r"
        Plan
        -----
        Continued: Plan
            aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa

        The block above continues in the next message, on a new line.
        -----
        Continued: Plan
            bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb
        The block above continues in the next message, on the same line.
        -----
        Continued: Plan
            bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb
        ");
    }

    #[test]
    fn every_part_fits_and_nothing_is_lost() {
        let texts = ["🔥", "@someone /x ", "<&>", "line\n", "é    ", "x"];
        for limits in [crate::slack::LIMITS, crate::telegram::LIMITS] {
            for (text, times) in texts.iter().flat_map(|text| [1, 700, 4090].map(|times| (text, times))) {
                let long = text.repeat(times);
                let mut message = Message::saying("Title");
                message.code(&long).gap().spans([Span::bold(&long), Span::code("é"), Span::plain(&long)]);
                for n in 0..120 {
                    message.code(format!("command {n}"));
                }
                let parts = split(&message, limits);
                assert!(parts.iter().all(|part| (limits.fits)(&part.blocks)), "{text:?} x {times}");
                assert!(content(&parts) == content(&[message]), "{text:?} x {times}");
            }
        }
    }

    #[test]
    fn added_lines_leave_earlier_parts_unchanged() {
        let mut message = Message::saying("Status");
        let mut before = split(&message, SMALL);
        for n in 0..40 {
            message.line("word ".repeat(n * 7 % 50 + 1)).gap();
            let after = split(&message, SMALL);
            assert_eq!(after[..before.len() - 1], before[..before.len() - 1]);
            before = after;
        }
    }
}
