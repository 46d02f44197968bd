//! Lays lines out: their bullets and indents, their quotes, and the gaps between them.

use std::mem;

use loopbot_model::message::{Block, Span};

/// A phone has no room for deeper indents.
const MOST_INDENTS: usize = 4;

#[derive(Default)]
pub(super) struct Page {
    blocks: Vec<Block>,
    line: Vec<Span>,
    /// How many list items and quotes are open.
    items: usize,
    quotes: usize,
    /// The bullets that the next line starts with.
    bullets: Vec<String>,
    wants_gap: bool,
    is_under_heading: bool,
}

impl Page {
    pub fn add(&mut self, span: Span) {
        match (self.line.last_mut(), span) {
            (_, span) if span.text().is_empty() => {}
            (Some(Span::Plain(last)), Span::Plain(more)) => last.push_str(&more),
            (_, span) => self.line.push(span),
        }
    }

    pub fn end_line(&mut self) {
        let line = mem::take(&mut self.line);
        if !line.iter().all(|span| span.text().trim().is_empty()) {
            self.push_line(line);
        }
    }

    pub fn end_heading(&mut self) {
        self.end_line();
        self.is_under_heading = true;
    }

    /// Asks for a gap before the next block, except inside a list or directly under a heading.
    pub fn gap(&mut self) {
        self.end_line();
        self.wants_gap |= self.items == 0 && !self.is_under_heading;
    }

    /// Adds a block unless it is empty, because both platforms refuse an empty block.
    pub fn block(&mut self, block: Block) {
        if !block.text().trim().is_empty() {
            self.end_item_line();
            self.push(block);
        }
    }

    pub fn open_item(&mut self, bullet: &str) {
        self.end_line();
        self.items += 1;
        self.bullets.push(bullet.to_owned());
    }

    pub fn close_item(&mut self) {
        self.end_item_line();
        self.items -= 1;
    }

    pub fn open_quote(&mut self) {
        self.gap();
        self.quotes += 1;
    }

    pub fn close_quote(&mut self) {
        self.end_line();
        self.quotes -= 1;
    }

    pub fn finish(mut self) -> Vec<Block> {
        self.end_line();
        self.blocks
    }

    /// Ends the line, and shows a pending bullet even if no words follow it.
    fn end_item_line(&mut self) {
        self.end_line();
        if !self.bullets.is_empty() {
            self.push_line(Vec::new());
        }
    }

    fn push_line(&mut self, mut line: Vec<Span>) {
        let quoted = "› ".repeat(self.quotes.saturating_sub(1).min(MOST_INDENTS));
        let indent = "   ".repeat((self.items - self.bullets.len()).min(MOST_INDENTS));
        let start = quoted + &indent + &mem::take(&mut self.bullets).concat();
        if !start.is_empty() {
            line.insert(0, Span::Plain(start));
        }
        match self.blocks.last_mut() {
            _ if self.quotes == 0 => self.push(Block::Line(line)),
            Some(Block::Quote(quote)) => {
                quote.push(Span::plain(if self.wants_gap { "\n\n" } else { "\n" }));
                quote.extend(line);
                (self.wants_gap, self.is_under_heading) = (false, false);
            }
            _ => self.push(Block::Quote(line)),
        }
    }

    fn push(&mut self, block: Block) {
        if self.wants_gap && !self.blocks.is_empty() {
            self.blocks.push(Block::Gap);
        }
        self.blocks.push(block);
        (self.wants_gap, self.is_under_heading) = (false, false);
    }
}
