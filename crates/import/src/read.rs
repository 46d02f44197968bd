//! Reads a YAML tree so that no key is dropped in silence: each is either asked for, or reported.
//!
//! A method that returns `None` for a value of the wrong type has refused it already.

use std::cell::{Cell, RefCell};

use loopbot_manifest::Span;
use loopbot_manifest::yaml::{Entry, Node, Value};
use loopbot_model::text;

use crate::notes::Notes;

/// A value, and the key that it is under. An item of a list has the list's key.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub key: &'a str,
    pub key_span: Span,
    pub node: &'a Node,
    pub notes: &'a Notes,
    /// If set, `text` gives only this much of the value, such as what follows `NAME=`.
    pub part: Option<&'a str>,
}

/// What the source tool does with a key that it does not know.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unknown {
    /// The key may mean something to that tool, so it is refused.
    Matters,
    /// The tool ignores the key, so it only causes a warning.
    IsIgnored,
}

impl<'a> Field<'a> {
    pub fn root(node: &'a Node, notes: &'a Notes) -> Self {
        Self { key: "the file", key_span: node.span, node, notes, part: None }
    }

    fn of(entry: &'a Entry, notes: &'a Notes) -> Self {
        Self { key: &entry.key, key_span: entry.span, node: &entry.node, notes, part: None }
    }

    pub fn span(self) -> Span {
        self.node.span
    }

    pub fn refuse(self, message: impl AsRef<str>, help: impl AsRef<str>) {
        self.notes.refuse(self.span(), message, help);
    }

    pub fn warn(self, message: impl AsRef<str>, help: impl AsRef<str>) {
        self.notes.warn(self.span(), message, help);
    }

    pub fn differs(self, sentences: impl AsRef<str>) {
        self.notes.differs(self.key_span, sentences);
    }

    /// Refuses the value for not being `wanted`, such as "a list".
    pub fn must_be<T>(self, wanted: &str) -> Option<T> {
        let found = match &self.node.value {
            Value::Broken => return None,
            _ if self.is_null() => "empty".into(),
            Value::Scalar(written, _) => format!("`{}`", text::one_line(written, 40)),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a mapping".into(),
        };
        self.refuse(format!("`{}` must be {wanted}, not {found}", self.key), format!("Write {wanted}."));
        None
    }

    pub fn is_null(self) -> bool {
        matches!(&self.node.value, Value::Scalar(_, meaning) if meaning.is_null())
    }

    pub fn is_list(self) -> bool {
        matches!(self.node.value, Value::List(_))
    }

    pub fn is_map(self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    /// Returns any scalar as it was spelled. Null gives empty text.
    pub fn text(self) -> Option<&'a str> {
        match &self.node.value {
            _ if self.part.is_some() => self.part,
            Value::Scalar(written, _) => Some(if self.is_null() { "" } else { written }),
            _ => self.must_be("text"),
        }
    }

    /// Text that is not blank.
    pub fn words(self) -> Option<&'a str> {
        let text = self.text()?;
        if text.trim().is_empty() {
            self.refuse(format!("`{}` is blank", self.key), "Fill it in, or remove it.");
            return None;
        }
        Some(text)
    }

    pub fn one_of(self, choices: &[&str]) -> Option<&'a str> {
        let word = self.text()?;
        if !choices.contains(&word) {
            self.refuse(format!("`{}` cannot be `{word}`", self.key), text::suggest(word, choices));
            return None;
        }
        Some(word)
    }

    pub fn boolean(self) -> Option<bool> {
        self.json()?.as_bool().or_else(|| self.must_be("`true` or `false`"))
    }

    /// Reads a whole number of 0 or more, in quotes or not.
    pub fn count(self) -> Option<u64> {
        self.spelled().and_then(|text| text.parse().ok()).or_else(|| self.must_be("a whole number"))
    }

    pub fn number(self) -> Option<f64> {
        let number = self.spelled().and_then(|text| text.parse::<f64>().ok());
        number.filter(|number| number.is_finite()).or_else(|| self.must_be("a number"))
    }

    /// Returns a scalar's text. Any other value gives `None`, and is not refused.
    pub fn spelled(self) -> Option<&'a str> {
        if let Value::Scalar(written, _) = &self.node.value { Some(written) } else { None }
    }

    pub fn json(self) -> Option<serde_json::Value> {
        self.node.to_json()
    }

    pub fn list(self) -> Option<Vec<Self>> {
        if self.is_list() { Some(self.one_or_many()) } else { self.must_be("a list") }
    }

    /// A list's items, or the value alone.
    pub fn one_or_many(self) -> Vec<Self> {
        match &self.node.value {
            Value::List(items) => items.iter().map(|node| Self { node, key_span: node.span, ..self }).collect(),
            _ => vec![self],
        }
    }

    /// A mapping whose keys are the author's own, such as names of variables.
    pub fn entries(self) -> Option<Vec<Self>> {
        let Value::Map(entries) = &self.node.value else { return self.must_be("a mapping") };
        Some(entries.iter().map(|entry| Self::of(entry, self.notes)).collect())
    }

    /// A mapping whose keys are the format's. `noun` is what messages call it, such as "a step".
    pub fn keys(self, noun: impl Into<String>, unknown: Unknown) -> Option<Keys<'a>> {
        let entries = self.entries()?;
        let asked = RefCell::default();
        let is_finished = Cell::new(false);
        Some(Keys { whole: self, noun: noun.into(), unknown, entries, asked, is_finished })
    }
}

pub struct Keys<'a> {
    pub whole: Field<'a>,
    noun: String,
    unknown: Unknown,
    entries: Vec<Field<'a>>,
    asked: RefCell<Vec<String>>,
    is_finished: Cell<bool>,
}

impl<'a> Keys<'a> {
    /// A key with no value counts as absent.
    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        self.asked.borrow_mut().push(key.into());
        self.peek(key)
    }

    /// Works like `get`, but the key does not count as read.
    pub fn peek(&self, key: &str) -> Option<Field<'a>> {
        self.entries.iter().copied().find(|field| field.key == key && !field.is_null())
    }

    pub fn require(&self, key: &str) -> Option<Field<'a>> {
        let field = self.get(key);
        if field.is_none() {
            self.whole.refuse(format!("{} needs `{key}`", self.noun), "Add it.");
        }
        field
    }

    /// Returns the keys that have not been asked for, and counts them as read.
    pub fn rest(&self) -> Vec<Field<'a>> {
        let mut asked = self.asked.borrow_mut();
        let rest: Vec<_> =
            self.entries.iter().copied().filter(|field| !asked.iter().any(|key| key == field.key)).collect();
        asked.extend(rest.iter().map(|field| field.key.into()));
        rest
    }

    /// Reports the keys that have not been asked for.
    pub fn finish(&self) {
        self.is_finished.set(true);
        let absent: Vec<_> = self.asked.borrow().iter().filter(|key| self.peek(key).is_none()).cloned().collect();
        for Field { key, key_span, notes, .. } in self.rest() {
            let meant =
                text::closest(key, absent.iter().map(String::as_str)).map(|meant| format!("Did you mean `{meant}`?"));
            match self.unknown {
                Unknown::Matters => notes.refuse(
                    key_span,
                    format!("`{key}` in {} cannot be translated", self.noun),
                    meant.as_deref().unwrap_or("It may change what runs. Remove it if the loop can do without it."),
                ),
                Unknown::IsIgnored => notes.warn(
                    key_span,
                    format!("`{key}` in {} is left out: the tool that this was written for ignores it", self.noun),
                    meant.as_deref().unwrap_or("Nothing changes."),
                ),
            }
        }
    }
}

impl Drop for Keys<'_> {
    /// Reports the unread keys, unless something was refused. After a refusal a reader may have returned early, so the
    /// keys that it did not reach are not necessarily unknown.
    fn drop(&mut self) {
        if !self.is_finished.get() && !self.whole.notes.has_refused() {
            self.finish();
        }
    }
}
