//! Writes YAML as a person would. It is written here because no serializer keeps comments, or chooses a style for each
//! value.

use loopbot_manifest::yaml::{Node, Value};
use loopbot_model::text;

const WIDTH: usize = 110;

#[derive(Debug, Clone, PartialEq)]
pub enum Yaml {
    Text(String),
    /// A number, a boolean or null.
    Bare(String),
    List(Vec<Yaml>),
    Map(Map),
}

/// A mapping that keeps its keys in the order in which they were added.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Map {
    entries: Vec<(String, Yaml)>,
    comment: Option<String>,
    is_short: bool,
}

impl Map {
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates a mapping that is written as `{ a: 1 }` if it fits on its line.
    pub fn short() -> Self {
        Self { is_short: true, ..Self::default() }
    }

    /// Sets a key. A key that is already there keeps its position.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Yaml>) {
        let key = key.into();
        let value = value.into();
        match self.entries.iter_mut().find(|(known, _)| *known == key) {
            Some((_, old)) => *old = value,
            None => self.entries.push((key, value)),
        }
    }

    pub fn with(mut self, key: impl Into<String>, value: impl Into<Yaml>) -> Self {
        self.set(key, value);
        self
    }

    pub fn maybe(self, key: &str, value: Option<impl Into<Yaml>>) -> Self {
        match value {
            Some(value) => self.with(key, value),
            None => self,
        }
    }

    /// Leaves an empty list or mapping out.
    pub fn unless_empty(self, key: &str, value: impl Into<Yaml>) -> Self {
        match value.into() {
            Yaml::List(items) if items.is_empty() => self,
            Yaml::Map(map) if map.is_empty() => self,
            value => self.with(key, value),
        }
    }

    /// Adds a comment, which is written above the mapping. It may have several lines, and follows any earlier comment.
    pub fn comment(mut self, comment: impl AsRef<str>) -> Self {
        if comment.as_ref().trim().is_empty() {
            return self;
        }
        let above = self.comment.map(|above| above + "\n").unwrap_or_default();
        self.comment = Some(above + comment.as_ref().trim());
        self
    }

    /// Adds the entries and the comment of another.
    pub fn and(self, other: Self) -> Self {
        let both = other.entries.into_iter().fold(self, |both, (key, value)| both.with(key, value));
        both.comment(other.comment.unwrap_or_default())
    }

    pub fn without(mut self, key: &str) -> Self {
        self.entries.retain(|(known, _)| known != key);
        self
    }

    pub fn get(&self, key: &str) -> Option<&Yaml> {
        self.entries.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Renders the mapping as the text of a whole file.
    pub fn document(&self) -> String {
        let mut out = String::new();
        self.write_comment(&mut out, 0);
        self.write(&mut out, 0, false);
        out
    }

    fn write_comment(&self, out: &mut String, indent: usize) {
        let comment = text::showable(self.comment.as_deref().unwrap_or_default());
        for line in comment.replace(['\u{fffe}', '\u{ffff}'], "").lines() {
            *out += format!("{:indent$}# {line}", "").trim_end();
            out.push('\n');
        }
    }

    fn write(&self, out: &mut String, indent: usize, is_after_dash: bool) {
        for (index, (key, value)) in self.entries.iter().enumerate() {
            if indent == 0 && index > 0 && key == "steps" {
                out.push('\n');
            }
            let margin = if index == 0 && is_after_dash { 0 } else { indent };
            *out += &format!("{:margin$}{}:", "", scalar(key, false));
            value.write(out, indent, indent + key.len() + 2, key == "steps");
        }
    }
}

impl Yaml {
    /// Converts a part of the source, such as a schema, and keeps the order of its keys. Returns `None` if it is
    /// broken.
    pub fn of(node: &Node) -> Option<Self> {
        Some(match &node.value {
            Value::Scalar(_, meaning) => meaning.into(),
            Value::List(items) => Self::List(items.iter().map(Self::of).collect::<Option<_>>()?),
            Value::Map(entries) => {
                let entries = entries.iter().map(|entry| Some((entry.key.clone(), Self::of(&entry.node)?)));
                Self::Map(Map { entries: entries.collect::<Option<_>>()?, ..Map::short() })
            }
            Value::Broken => return None,
        })
    }

    /// Returns the value in YAML's one-line flow style, or `None` if it should not be on one line.
    fn flow(&self) -> Option<String> {
        let inner = |value: &Self| if matches!(value, Self::Map(map) if !map.is_empty()) { None } else { value.flow() };
        match self {
            Self::Text(text) => (!text.contains('\n')).then(|| scalar(text, true)),
            Self::Bare(bare) => Some(bare.clone()),
            Self::List(items) => Some(format!("[{}]", items.iter().map(inner).collect::<Option<Vec<_>>>()?.join(", "))),
            Self::Map(map) if map.is_empty() => Some("{}".into()),
            Self::Map(map) if map.is_short && map.comment.is_none() => {
                let pair = |(key, value): &(String, Self)| Some(format!("{}: {}", scalar(key, true), inner(value)?));
                Some(format!("{{ {} }}", map.entries.iter().map(pair).collect::<Option<Vec<_>>>()?.join(", ")))
            }
            Self::Map(_) => None,
        }
    }

    /// Writes the value after a `key:` or `-` that ends at `column`.
    fn write(&self, out: &mut String, indent: usize, column: usize, is_spaced: bool) {
        let inner = indent + 2;
        match (self, self.flow().filter(|flow| column + flow.len() <= WIDTH || flow.len() == 2)) {
            (Self::Text(text), _) => {
                *out += &block(text, inner).unwrap_or_else(|| format!(" {}\n", scalar(text, false)))
            }
            (Self::Bare(line), _) => *out += &format!(" {line}\n"),
            (_, Some(line)) => *out += &format!(" {line}\n"),
            (Self::Map(map), None) => {
                out.push('\n');
                map.write_comment(out, inner);
                map.write(out, inner, false);
            }
            (Self::List(items), None) => {
                out.push('\n');
                for (index, item) in items.iter().enumerate() {
                    if is_spaced && index > 0 {
                        out.push('\n');
                    }
                    item.write_item(out, inner);
                }
            }
        }
    }

    fn write_item(&self, out: &mut String, indent: usize) {
        match self {
            Self::Map(map) if !map.is_empty() && self.flow().is_none_or(|flow| indent + 2 + flow.len() > WIDTH) => {
                map.write_comment(out, indent);
                *out += &format!("{:indent$}- ", "");
                map.write(out, indent + 2, true);
            }
            _ => {
                *out += &format!("{:indent$}-", "");
                self.write(out, indent, indent + 2, false);
            }
        }
    }
}

fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Writes text of several lines as a block scalar. Returns `None` if a block would not preserve the text exactly.
fn block(text: &str, indent: usize) -> Option<String> {
    let is_odd = text.chars().any(|c| needs_escape(c) && !matches!(c, '\n' | '\t'));
    let last = text.strip_suffix('\n').unwrap_or(text).rsplit('\n').next().unwrap_or_default();
    if !text.contains('\n') || is_odd || last.trim().is_empty() {
        return None;
    }
    let width = if text.starts_with([' ', '\t', '\n']) { "2" } else { "" };
    let line = |line: &str| if line.is_empty() { "\n".into() } else { format!("{:indent$}{line}\n", "") };
    let lines: String = text.lines().map(line).collect();
    Some(format!(" |{width}{}\n{lines}", if text.ends_with('\n') { "" } else { "-" }))
}

fn scalar(text: &str, is_in_flow: bool) -> String {
    let words = ["null", "true", "false", "yes", "no", "on", "off", "<<"];
    let is_plain = !text.is_empty()
        && text.trim() == text
        && !text.starts_with(|c| "-?:,[]{}#&*!|>'\"%@`~".contains(c))
        && !text.starts_with("...")
        && !text.ends_with(':')
        && !text.contains(": ")
        && !text.contains(" #")
        && !(is_in_flow && text.contains([',', '[', ']', '{', '}', ':', '?']))
        && !words.contains(&text.to_lowercase().as_str())
        && text.parse::<f64>().is_err();
    if text.chars().any(needs_escape) || (!is_plain && !text.contains(['"', '\\'])) {
        let escape = |c: char| match c {
            '"' | '\\' => format!("\\{c}"),
            '\n' => "\\n".into(),
            '\t' => "\\t".into(),
            c if needs_escape(c) => format!("\\u{:04x}", u32::from(c)),
            c => c.into(),
        };
        return format!("\"{}\"", text.chars().map(escape).collect::<String>());
    }
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', "''")) }
}

impl From<&serde_json::Value> for Yaml {
    fn from(json: &serde_json::Value) -> Self {
        match json {
            serde_json::Value::String(text) => Self::Text(text.clone()),
            serde_json::Value::Array(items) => Self::List(items.iter().map(Self::from).collect()),
            serde_json::Value::Object(entries) => {
                Self::Map(entries.iter().fold(Map::short(), |map, (key, value)| map.with(key, value)))
            }
            other => Self::Bare(other.to_string()),
        }
    }
}

impl<T: Into<Yaml>> From<Vec<T>> for Yaml {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl From<Map> for Yaml {
    fn from(map: Map) -> Self {
        Self::Map(map)
    }
}

macro_rules! scalars {
    ($variant:ident: $($kind:ty),+) => {$(
        impl From<$kind> for Yaml {
            fn from(value: $kind) -> Self {
                Self::$variant(value.to_string())
            }
        }
    )+};
}

scalars!(Text: &str, String, &String);
scalars!(Bare: bool, i32, u64, usize, f64);

#[cfg(test)]
mod tests {
    use loopbot_manifest::{Problems, yaml};
    use serde_json::json;

    use super::*;

    #[test]
    fn any_text_reads_back_as_it_was_wherever_it_stands() {
        let parts = [
            "", "a", " ", "\n", "\t", "'", "\"", "\\", ": ", " #", "- ", "{", ",", "1", "true", "é", "\u{85}", "\r",
            "---",
        ];
        let pairs = parts.iter().flat_map(|a| parts.map(|b| format!("{a}{b}")));
        for text in pairs.flat_map(|pair| parts.map(|c| format!("{pair}{c}"))) {
            let step = Map::new().with("run", &text).with("env", Map::short().with("A", &text)).comment(&text);
            let written = Map::new().with("a", &text).with("b", vec![&text]).with("steps", vec![step]).document();
            let read = yaml::parse(&mut Problems::new("a".as_ref(), &written)).and_then(|tree| tree.to_json());
            let wanted = json!({"a": text, "b": [text], "steps": [{"run": text, "env": {"A": text}}]});
            assert_eq!(read, Some(wanted), "{written}");
        }
    }
}
