//! Renders Markdown as typed blocks, for someone who is to approve it.
//!
//! A browser hides HTML, comments, link targets and more. Here only markup is removed, and whatever else the parser
//! skips is shown as written. No link is made.

mod page;
#[cfg(test)]
mod tests;

use std::ops::Range;

use loopbot_model::message::{Block, Span};
use loopbot_model::text;
use pulldown_cmark::{CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd};

use self::page::Page;

/// A line this long was wrapped by an editor, and a phone would wrap it again. A shorter one was ended on purpose.
const WRAPPED_FROM: usize = 60;

pub(crate) fn render(source: &str) -> Vec<Block> {
    let source = reveal(source);
    let mut reader = Reader { source: &source, ..Reader::default() };
    for (event, range) in Parser::new_ext(&source, Options::ENABLE_TABLES).into_offset_iter() {
        reader.take(event, range);
    }
    reader.catch_up(source.len());
    reader.page.finish()
}

/// Makes every character of the text visible.
pub(crate) fn literal(text: &str) -> String {
    // A tab would be shown as one space, and hide how a line is indented.
    reveal(text).replace('\t', "    ")
}

/// Names each character that has no glyph, apart from blanks and what emoji and some scripts are spelled with.
fn reveal(text: &str) -> String {
    let mut shown = String::new();
    let mut before = ' ';
    for c in text.chars() {
        let spells = matches!(c, '\u{200C}' | '\u{200D}' | '\u{FE0F}') && !before.is_ascii() && before != c;
        if spells
            || matches!(c, '\t' | '\u{A0}' | '\u{3000}')
            || text::first_hidden(c.encode_utf8(&mut [0; 4])).is_none()
        {
            shown.push(c);
        } else {
            shown.push_str(&format!("⟨U+{:04X}⟩", u32::from(c)));
        }
        before = c;
    }
    shown
}

fn is_markup(c: char) -> bool {
    c.is_whitespace() || ">#*_~`|:-=+".contains(c)
}

#[derive(Default)]
struct Reader<'a> {
    source: &'a str,
    /// All of the source before this byte is on the page, or was markup.
    read_to: usize,
    page: Page,
    bold: usize,
    italic: usize,
    /// For each list that is open, its first number and how many items it has had.
    lists: Vec<(Option<u64>, u64)>,
    /// The block of code or HTML that is open.
    code: Option<String>,
    cells: usize,
}

impl Reader<'_> {
    fn take(&mut self, event: Event<'_>, range: Range<usize>) {
        let read_to = if matches!(event, Event::Start(_)) { range.start } else { range.end };
        match event {
            Event::End(TagEnd::Link | TagEnd::Image) => self.target(range.end),
            Event::End(_) => self.catch_up(range.end),
            _ => self.catch_up(range.start),
        }
        self.read_to = self.read_to.max(read_to);
        match event {
            Event::Start(tag) => self.start(tag, range),
            Event::End(tag) => self.end(tag, range),
            Event::Text(text) | Event::Html(text) => self.words(&text),
            Event::Code(text) | Event::InlineHtml(text) => self.page.add(Span::code(literal(&text))),
            Event::SoftBreak if self.was_wrapped(range.start) => self.words(" "),
            Event::SoftBreak | Event::HardBreak => self.page.end_line(),
            Event::Rule => {
                self.page.gap();
                self.words("────────");
                self.page.gap();
            }
            _ => self.words(&self.source[range]),
        }
    }

    fn start(&mut self, tag: Tag<'_>, range: Range<usize>) {
        let written = &self.source[range.clone()];
        match tag {
            Tag::Paragraph | Tag::Table(_) => self.page.gap(),
            Tag::Heading { .. } => {
                self.page.gap();
                self.bold += 1;
            }
            Tag::BlockQuote(_) => self.page.open_quote(),
            Tag::CodeBlock(CodeBlockKind::Fenced(_)) => {
                let fence = written.lines().next().unwrap_or_default();
                self.read_to = range.start + fence.len();
                self.page.block(Block::Note(literal(fence.trim().trim_start_matches(['`', '~']).trim())));
                self.code = Some(String::new());
            }
            Tag::CodeBlock(CodeBlockKind::Indented) | Tag::HtmlBlock => self.code = Some(String::new()),
            Tag::List(first) => {
                self.page.gap();
                self.lists.push((first, 0));
            }
            Tag::Item => self.item(written, range.start),
            Tag::TableHead => (self.bold, self.cells) = (self.bold + 1, 0),
            Tag::TableRow => self.cells = 0,
            Tag::TableCell => {
                self.page.add(Span::plain(if self.cells > 0 { " │ " } else { "" }));
                self.cells += 1;
            }
            Tag::Emphasis if self.is_in_a_word(&range) => self.words(&written[..1]),
            Tag::Strong if self.is_in_a_word(&range) => self.words(&written[..2]),
            Tag::Emphasis => self.italic += 1,
            Tag::Strong => self.bold += 1,
            Tag::Link { link_type: LinkType::Autolink | LinkType::Email, .. } => self.read_to = range.start + "<".len(),
            Tag::Link { .. } => self.read_to = range.start + "[".len(),
            Tag::Image { .. } => {
                self.read_to = range.start + "![".len();
                self.words("Image: ");
            }
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd, range: Range<usize>) {
        let written = &self.source[range.clone()];
        match tag {
            TagEnd::Paragraph | TagEnd::TableRow => self.page.end_line(),
            TagEnd::Heading(_) | TagEnd::TableHead => {
                self.page.end_heading();
                self.bold -= 1;
            }
            TagEnd::BlockQuote(_) => self.page.close_quote(),
            TagEnd::CodeBlock | TagEnd::HtmlBlock => {
                let code = self.code.take().unwrap_or_default();
                self.page.block(Block::Code(code.trim_end_matches('\n').into()));
            }
            TagEnd::List(_) => _ = self.lists.pop(),
            TagEnd::Item => self.page.close_item(),
            TagEnd::Emphasis if self.is_in_a_word(&range) => self.words(&written[..1]),
            TagEnd::Strong if self.is_in_a_word(&range) => self.words(&written[..2]),
            TagEnd::Emphasis => self.italic -= 1,
            TagEnd::Strong => self.bold -= 1,
            _ => {}
        }
    }

    fn words(&mut self, words: &str) {
        let words = literal(words);
        match &mut self.code {
            Some(code) => code.push_str(&words),
            None if self.bold > 0 => self.page.add(Span::Bold(words)),
            None if self.italic > 0 => self.page.add(Span::Italic(words)),
            None => self.page.add(Span::Plain(words)),
        }
    }

    /// Shows what the parser has passed over, such as a link's definition or a cell beyond a table's last column.
    fn catch_up(&mut self, to: usize) {
        let Some(passed) = self.source.get(self.read_to..to) else { return };
        self.read_to = to;
        // In `\.` and `\\`, the backslash is more likely a pattern's or a path's than Markdown's.
        let (passed, has_backslash) = passed.strip_suffix('\\').map_or((passed, false), |rest| (rest, true));
        if passed.trim_matches(is_markup) == "[]" {
            self.words("[]");
        } else if !passed.chars().all(is_markup) {
            self.page.block(Block::Code(literal(passed.trim())));
        }
        if has_backslash && !self.source[to..].starts_with(['*', '_', '`', '[', ']', '#', '|']) {
            self.words("\\");
        }
    }

    /// Shows what follows a link's text, as written: `(address "title")` or `[name]`.
    fn target(&mut self, end: usize) {
        let written = self.source.get(self.read_to..end).unwrap_or_default().trim_start_matches(is_markup);
        let target = written.strip_prefix(']').unwrap_or(written);
        match target.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
            Some(address) => {
                self.page.add(Span::plain(" ("));
                self.page.add(Span::code(literal(address)));
                self.page.add(Span::plain(")"));
            }
            None if target.is_empty() => {}
            None => self.words(&format!(" {target}")),
        }
    }

    /// Opens a list item. It keeps its own number, unless it repeats the first item's, in which case the items are
    /// counted.
    fn item(&mut self, written: &str, at: usize) {
        let depth = self.lists.len();
        let marker = match self.lists.last_mut() {
            Some((Some(first), before)) => {
                let from_number = written.trim_start_matches(is_markup);
                let digits = from_number.find(|c: char| !c.is_ascii_digit()).unwrap_or_default();
                self.read_to = at + (written.len() - from_number.len()) + digits + usize::from(digits > 0);
                let number = &from_number[..digits];
                let counted = *first + *before;
                *before += 1;
                if counted > *first && number == first.to_string() {
                    format!("{counted}. ")
                } else {
                    format!("{number}. ")
                }
            }
            _ if depth > 1 => "◦ ".into(),
            _ => "• ".into(),
        };
        self.page.open_item(&marker);
    }

    /// Whether emphasis signs are inside a word, as in `/srv/*/logs/*/` or `__init__.py`, where they are not markup.
    fn is_in_a_word(&self, range: &Range<usize>) -> bool {
        let is_part = |c: char| c.is_ascii_alphanumeric() || c == '/';
        let mut before = self.source[..range.start].chars().rev().take(2);
        let mut after = self.source[range.end..].chars().take(2);
        let goes_on = |side: &mut dyn Iterator<Item = char>| match side.next() {
            Some('.' | '-') => side.next().is_some_and(is_part),
            next => next.is_some_and(is_part),
        };
        goes_on(&mut before) || goes_on(&mut after)
    }

    fn was_wrapped(&self, line_end: usize) -> bool {
        self.source[..line_end].chars().rev().take_while(|c| *c != '\n').nth(WRAPPED_FROM).is_some()
    }
}
