//! Messages as a terminal shows them.

use std::io::{self, IsTerminal, Write};

use loopbot_model::message::{Block, Message, Span};
use loopbot_model::text;

pub const BOLD: &str = "1";
pub const FAINT: &str = "2";
const ITALIC: &str = "3";
pub const GREEN: &str = "32";
pub const YELLOW: &str = "33";
const CYAN: &str = "36";
pub const BOLD_RED: &str = "1;31";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Screen {
    Stdout,
    Stderr,
}

impl Screen {
    pub fn has_colour(self) -> bool {
        let is_terminal = if self == Self::Stdout { io::stdout().is_terminal() } else { io::stderr().is_terminal() };
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        is_terminal && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
    }

    /// Unlike `print!`, it does not panic when the reader has gone.
    pub fn write(self, text: &str) -> io::Result<()> {
        super::progress::erase();
        match self {
            Self::Stdout => io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()),
            Self::Stderr => io::stderr().write_all(text.as_bytes()),
        }
    }

    /// Prints a line, escaping anything that could move the cursor or reorder text. Tabs and colours stay.
    pub fn text(self, text: &str) -> io::Result<()> {
        self.write(&format!("{}\n", harmless(text, self.has_colour())))
    }

    pub fn json(self, value: &serde_json::Value) -> io::Result<()> {
        self.text(&text::escape_controls(&format!("{value:#}")))
    }

    pub fn show(self, message: &Message) -> io::Result<()> {
        self.text(&message.blocks.iter().map(|block| self.block(block)).collect::<Vec<_>>().join("\n"))
    }

    /// Prints the bot's own words, in which backticks mark what to type.
    pub fn say(self, words: impl AsRef<str>) -> io::Result<()> {
        self.show(&Message::saying(words))
    }

    pub fn complain(error: &anyhow::Error) {
        // Whoever closed the pipe, as `head` does, has read all that they want.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return;
        }
        for line in text::showable(&format!("{error:#}")).lines() {
            // With no stderr, the exit code is all that is left.
            _ = Self::Stderr.text(&format!("{} {line}", Self::Stderr.paint(BOLD_RED, "error:")));
        }
    }

    pub fn paint(self, style: &str, text: &str) -> String {
        if self.has_colour() { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_owned() }
    }

    fn block(self, block: &Block) -> String {
        let span = |span: &Span| match span {
            Span::Link { gate: None, url: Some(url), .. } => url.clone(),
            Span::Plain(text) | Span::Link { text, .. } | Span::Mention { text, .. } => text.clone(),
            Span::Bold(text) => self.paint(BOLD, text),
            Span::Italic(text) => self.paint(ITALIC, text),
            Span::Code(text) if self.has_colour() => self.paint(CYAN, text),
            Span::Code(text) => format!("`{text}`"),
        };
        match block {
            Block::Line(spans) => spans.iter().map(span).collect(),
            Block::Quote(spans) => format!("│ {}", spans.iter().map(span).collect::<String>().replace('\n', "\n│ ")),
            Block::Code(text) => self.paint(CYAN, &format!("    {}", text.replace('\n', "\n    "))),
            Block::Note(text) => self.paint(FAINT, text),
            Block::Gap => String::new(),
        }
    }
}

/// Escapes what a terminal would act on, apart from tabs and, if they are wanted, colours.
pub fn harmless(text: &str, keeps_colours: bool) -> String {
    let escaped = |piece: &str| piece.split('\t').map(text::escape_controls).collect::<Vec<_>>().join("\t");
    let mut pieces = text.split('\x1b');
    let first = escaped(pieces.next().unwrap_or_default());
    pieces.fold(first, |shown, piece| {
        let style = piece.strip_prefix('[').and_then(|rest| rest.split_once('m')).map(|(style, _)| style);
        let is_a_colour = style.is_some_and(|style| style.chars().all(|c| c.is_ascii_digit() || c == ';'));
        shown + if keeps_colours && is_a_colour { "\x1b" } else { "\\u001b" } + &escaped(piece)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_colours_and_tabs_reach_a_terminal() {
        let said = "\x1b[1;31ma\t\x1b[2Jb\r\u{202e}";
        assert_eq!(harmless(said, true), "\x1b[1;31ma\t\\u001b[2Jb\\u000d\\u202e");
        assert_eq!(harmless(said, false), "\\u001b[1;31ma\t\\u001b[2Jb\\u000d\\u202e");
    }
}
