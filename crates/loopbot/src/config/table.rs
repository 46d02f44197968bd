//! Reading a TOML table key by key, so that one pass finds every mistake and each has its line.

use std::cell::RefCell;

use loopbot_manifest::{Problems, Span};
use loopbot_model::text;
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub(super) struct Table<'a> {
    /// The last part of the table's name, such as `ana` in `[people.ana]`.
    pub name: String,
    pub span: Span,
    /// The keys that have not been taken.
    entries: DeTable<'a>,
    known: Vec<&'static str>,
    problems: &'a RefCell<Problems>,
}

impl<'a> Table<'a> {
    pub fn parse(text: &'a str, problems: &'a RefCell<Problems>) -> Option<Self> {
        let top =
            Self { name: String::new(), span: Span::default(), entries: DeTable::new(), known: Vec::new(), problems };
        match DeTable::parse(text) {
            Ok(entries) => Some(Self { entries: entries.into_inner(), ..top }),
            Err(error) => {
                let span = Span::from(error.span().unwrap_or_default());
                let line = text.lines().nth(problems.borrow().line_of(span) - 1).unwrap_or_default();
                let help = "Write `key = value`, with text in straight double quotes, and each key and section once.";
                match line.split_once('=').map(|(key, _)| key.trim()).filter(|key| is_for_a_token(key)) {
                    Some(key) => top.refuse_token(key, span),
                    None => top.bad_value(span, &format!("this is not TOML: {}", error.message()), help),
                }
                None
            }
        }
    }

    pub fn error(&self, span: impl Into<Span>, message: impl AsRef<str>, help: impl AsRef<str>) {
        self.problems.borrow_mut().error(span.into(), message, help);
    }

    /// Reports a value that is not understood, and so is not shown, as it might be a key.
    pub fn bad_value(&self, span: impl Into<Span>, message: &str, help: &str) {
        self.problems.borrow_mut().error_hiding_values(span.into(), false, message, help);
    }

    pub fn warning(&self, span: impl Into<Span>, message: impl AsRef<str>, help: impl AsRef<str>) {
        self.problems.borrow_mut().warning(span.into(), message, help);
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// Removes and reads a key. A value of the wrong type is reported with `example`, and then counts as absent.
    pub fn take<T: DeserializeOwned>(&mut self, key: &'static str, example: &str) -> Option<Spanned<T>> {
        self.known.push(key);
        let value = self.entries.remove(key)?;
        let span = value.span();
        let kind = value.get_ref().type_str();
        let read = T::deserialize(value.into_deserializer());
        if read.is_err() {
            let help = format!("Write it like `{key} = {example}`.");
            self.bad_value(span.clone(), &format!("`{key}` cannot be this {kind}"), &help);
        }
        read.ok().map(|value| Spanned::new(span, value))
    }

    pub fn table(&mut self, key: &'static str) -> Option<Self> {
        self.known.push(key);
        let (name, value) = self.entries.remove_entry(key)?;
        self.inner(name.get_ref(), name.span().into(), value, key)
    }

    /// Takes every `[key.NAME]` section.
    pub fn tables(&mut self, key: &'static str) -> Vec<Self> {
        let entries = self.table(key).into_iter().flat_map(|outer| outer.entries);
        let header = format!("{key}.NAME");
        entries.filter_map(|(name, value)| self.inner(name.get_ref(), name.span().into(), value, &header)).collect()
    }

    /// The tables in `key = [{ ... }, { ... }]`, if it is a list.
    pub fn list(&mut self, key: &'static str) -> Option<Vec<Self>> {
        let items = self.entries.get(key)?.get_ref().as_array()?.clone();
        let (name, _) = self.entries.remove_entry(key)?;
        self.known.push(key);
        if items.is_empty() {
            self.error(name.span(), format!("`{key}` is empty"), "Give it at least one item, or remove it.");
        }
        let table = |item: Spanned<DeValue<'a>>| {
            let (span, DeValue::Table(entries)) = (item.span().into(), item.into_inner()) else {
                self.error(
                    name.span(),
                    format!("each item of `{key}` must be in braces"),
                    "Write one like `{ channel = \"alerts\" }`.",
                );
                return None;
            };
            Some(Self { name: String::new(), span, entries, known: Vec::new(), problems: self.problems })
        };
        Some(items.into_iter().filter_map(table).collect())
    }

    fn inner(&self, name: &str, span: Span, value: Spanned<DeValue<'a>>, header: &str) -> Option<Self> {
        let DeValue::Table(entries) = value.into_inner() else {
            let help = format!("Put its keys under a line `[{header}]`.");
            self.problems.borrow_mut().error_hiding_values(span, true, &format!("`{name}` must be a section"), &help);
            return None;
        };
        Some(Self { name: name.to_owned(), span, entries, known: Vec::new(), problems: self.problems })
    }

    fn refuse_token(&self, key: &str, span: Span) {
        self.refuse_value(key, span, "Remove it. Tokens come from the environment: see docs/reference/config.md.");
    }

    /// Reports a value without quoting its line, which could show a token.
    pub fn refuse_value(&self, key: &str, span: Span, help: &str) {
        self.unquoted_error(key, span, "does not belong here", help);
    }

    pub fn unquoted_error(&self, key: &str, span: impl Into<Span>, what: &str, help: &str) {
        let mut problems = self.problems.borrow_mut();
        let message = format!("`{key}` on line {} {what}", problems.line_of(span.into()));
        problems.file_error(message, help);
    }

    /// Reports each key that nothing has taken.
    pub fn finish(self) {
        const TOP_LEVEL: [&str; 6] = ["data_dir", "database", "manifests", "timezone", "ssh_config", "max_steps"];
        for (key, value) in &self.entries {
            let name = key.get_ref().as_ref();
            let is_section = value.get_ref().is_table();
            let help = match name {
                _ if is_for_a_token(name) && text::closest(name, self.known.clone()) != Some("daily_tokens") => {
                    self.refuse_token(name, key.span().into());
                    continue;
                }
                _ if TOP_LEVEL.contains(&name) => "Move it to the top of the file, before the first section.".into(),
                _ if is_section && !self.name.is_empty() && text::closest(name, self.known.clone()).is_none() => {
                    format!("For a name with a dot, use quotes: `\"{}.{name}\"`.", self.name)
                }
                _ => text::suggest(name, &self.known),
            };
            let message = format!("unknown key `{name}`");
            self.problems.borrow_mut().error_hiding_values(key.span().into(), true, &message, &help);
        }
    }
}

fn is_for_a_token(key: &str) -> bool {
    let key = key.to_lowercase();
    (key.contains("token") && !key.ends_with("tokens")) || key.contains("secret") || key.ends_with("key")
}
