//! A mistake, where it is, and what to do about it.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use loopbot_model::text;

use crate::hide;

/// A range of bytes in a file's text.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl From<Range<usize>> for Span {
    fn from(Range { start, end }: Range<usize>) -> Self {
        Self { start, end }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub file: PathBuf,
    /// The line, counted from 1. It is `None` if the problem is with the file as a whole.
    pub line: Option<usize>,
    /// The column, counted in characters from 1.
    pub column: Option<usize>,
    /// What is wrong, with no full stop.
    pub message: String,
    /// What to do, in whole sentences.
    pub help: String,
    is_error: bool,
    excerpt: Option<Box<Excerpt>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Excerpt {
    line: Arc<str>,
    marked: Range<usize>,
}

impl Problem {
    pub(crate) fn in_file(file: &Path, message: impl AsRef<str>, help: impl AsRef<str>) -> Self {
        // Both texts may quote the manifest and end up in a terminal or a chat, so each is cut to one line.
        let [message, help] = [message.as_ref(), help.as_ref()].map(|words| text::one_line(words, 400));
        Self { file: file.to_owned(), line: None, column: None, message, help, is_error: true, excerpt: None }
    }

    /// A warning about a file as a whole.
    pub fn warning_in_file(file: &Path, message: impl AsRef<str>, help: impl AsRef<str>) -> Self {
        Self { is_error: false, ..Self::in_file(file, message, help) }
    }

    /// Returns `false` for a warning, which does not keep a loop from running.
    pub fn is_error(&self) -> bool {
        self.is_error
    }

    /// Renders the problem for a terminal, on several lines with the mistake underlined. There is no final newline.
    pub fn render(&self, colour: bool) -> String {
        let level = if self.is_error { Level::ERROR } else { Level::WARNING };
        let path = self.file.display().to_string();
        let group = Group::with_title(level.primary_title(&self.message));
        let group = match (&self.excerpt, self.line) {
            (Some(excerpt), Some(line)) => {
                let mark = AnnotationKind::Primary.span(excerpt.marked.clone());
                group.element(Snippet::source(&*excerpt.line).line_start(line).path(&path).annotation(mark))
            }
            _ => group.element(Origin::path(&path)),
        };
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[group.element(Level::HELP.message(&self.help))])
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        write!(f, ": {}. {}", self.message, self.help)
    }
}

impl std::error::Error for Problem {}

/// One file's text, and what has been found wrong with it so far.
#[derive(Clone)]
pub struct Problems {
    file: PathBuf,
    text: Arc<str>,
    /// Each line, with the offset at which it starts.
    lines: Arc<[(usize, Arc<str>)]>,
    found: Vec<Problem>,
}

impl Problems {
    pub fn new(file: &Path, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let lines = text.split_inclusive('\n').scan(0, |next, line| {
            let start = std::mem::replace(next, *next + line.len());
            Some((start, line.trim_end_matches('\n').into()))
        });
        Self { file: file.to_owned(), lines: lines.collect(), text: text.into(), found: Vec::new() }
    }

    /// The text that spans refer to: no byte-order mark, and `\n` between lines.
    pub fn text(&self) -> Arc<str> {
        Arc::clone(&self.text)
    }

    pub fn error(&mut self, span: Span, message: impl AsRef<str>, help: impl AsRef<str>) {
        self.found.push(self.at(span, message, help));
    }

    /// Reports a TOML line that is not understood. Any value on it might be a key, so the report shows none. What is
    /// marked is shown only if `marks_a_name` is set.
    pub fn error_hiding_values(&mut self, span: Span, marks_a_name: bool, message: &str, help: &str) {
        let mut problem = self.at(span, message, help);
        if let Some(Excerpt { line, marked }) = problem.excerpt.as_deref_mut() {
            *line = hide::values(line, &if marks_a_name { marked.clone() } else { 0..0 }).into();
        }
        self.found.push(problem);
    }

    pub fn warning(&mut self, span: Span, message: impl AsRef<str>, help: impl AsRef<str>) {
        self.found.push(Problem { is_error: false, ..self.at(span, message, help) });
    }

    pub fn file_error(&mut self, message: impl AsRef<str>, help: impl AsRef<str>) {
        self.found.push(Problem::in_file(&self.file, message, help));
    }

    /// Keeps what `attempt` finds only if it succeeds.
    pub fn tentatively<T>(&mut self, attempt: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let before = self.found.len();
        let result = attempt(self);
        if result.is_none() {
            self.found.truncate(before);
        }
        result
    }

    pub fn line_of(&self, span: Span) -> usize {
        self.lines.partition_point(|(start, _)| *start <= span.start).max(1)
    }

    /// The place of `part` within a span, or else the whole span.
    pub fn narrow(&self, span: Span, part: &str) -> Span {
        let found = self.text.get(span.start..span.end).and_then(|whole| whole.find(part));
        found.map_or(span, |offset| Span { start: span.start + offset, end: span.start + offset + part.len() })
    }

    pub fn in_line_order(mut self) -> Vec<Problem> {
        self.found.sort_by(|a, b| (a.line, a.column, &a.message).cmp(&(b.line, b.column, &b.message)));
        // A mistake under a YAML anchor is found once for each alias.
        self.found.dedup();
        self.found
    }

    fn at(&self, span: Span, message: impl AsRef<str>, help: impl AsRef<str>) -> Problem {
        let number = self.line_of(span);
        let Some((offset, line)) = self.lines.get(number - 1) else {
            return Problem::in_file(&self.file, message, help);
        };
        let [start, end] = [span.start, span.end].map(|byte| line.floor_char_boundary(byte.saturating_sub(*offset)));
        let shown = hide::addresses(line);
        let [message, help] = [message.as_ref(), help.as_ref()].map(|words| hide::in_quotations(words, line, &shown));
        Problem {
            line: Some(number),
            column: Some(line[..start].chars().count() + 1),
            excerpt: Some(Box::new(Excerpt { line: shown.into(), marked: start..end.max(start) })),
            ..Problem::in_file(&self.file, message, help)
        }
    }
}
