//! Messages as a terminal shows them.

use std::io::{self, IsTerminal, Write};

use loopbot_model::message::{Block, Message, Span};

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

    pub fn text(self, text: &str) -> io::Result<()> {
        self.write(&format!("{text}\n"))
    }

    pub fn json(self, value: &serde_json::Value) -> io::Result<()> {
        self.text(&format!("{value:#}"))
    }

    pub fn show(self, message: &Message) -> io::Result<()> {
        self.text(&message.blocks.iter().map(|block| self.block(block)).collect::<Vec<_>>().join("\n"))
    }

    /// The bot's own words, in which backticks mark what to type.
    pub fn say(self, words: impl AsRef<str>) -> io::Result<()> {
        self.show(&Message::saying(words))
    }

    pub fn complain(error: &anyhow::Error) {
        // Whoever closed the pipe, as `head` does, has read all that they want.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return;
        }
        for line in loopbot_model::text::showable(&format!("{error:#}")).lines() {
            // With no stderr, the exit code is all that is left.
            _ = Self::Stderr.text(&format!("{} {line}", Self::Stderr.paint(BOLD_RED, "error:")));
        }
    }

    pub fn paint(self, style: &str, text: &str) -> String {
        if self.has_colour() { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_owned() }
    }

    fn block(self, block: &Block) -> String {
        let span = |span: &Span| match span {
            Span::Plain(text) | Span::Link { text, .. } => text.clone(),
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
