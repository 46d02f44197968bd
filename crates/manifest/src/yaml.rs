//! YAML as a tree that knows where each part was written.
//!
//! It is built from the parser's events rather than through serde, which would lose two things that matter to a shell:
//! a scalar's spelling (`1.10`, `0755`), and the `!` that YAML takes for a tag in `run: ! grep -q x file`.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{self as parser, Event, Parser, ScalarStyle, StrInput};

use crate::problem::{Problems, Span};

const DEEPEST: usize = 48;
/// What all aliases together may expand to, in nodes and bytes of text.
const MOST_ALIASED: usize = 200_000;

#[derive(Debug, Clone)]
pub struct Node {
    /// Where a message about this node should point. For a list, a mapping or a missing value, that is its key.
    pub span: Span,
    pub value: Value,
}

#[derive(Debug, Clone)]
pub enum Value {
    /// The text as it was written, and what it means.
    Scalar(String, serde_json::Value),
    List(Vec<Node>),
    Map(Vec<Entry>),
    /// The value has a mistake, which has already been reported.
    Broken,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: String,
    pub span: Span,
    pub node: Node,
}

impl Node {
    /// Converts the node to JSON. Returns `None` if any part of it is broken.
    pub fn to_json(&self) -> Option<serde_json::Value> {
        match &self.value {
            Value::Scalar(_, meaning) => Some(meaning.clone()),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(entries) => entries.iter().map(|entry| Some((&*entry.key, entry.node.to_json()?))).collect(),
            Value::Broken => None,
        }
    }

    /// Returns the node's size and its depth.
    fn measure(&self) -> (usize, usize) {
        let add = |(size, depth): (usize, usize), (more, inner): (usize, usize)| (size + more, depth.max(inner + 1));
        match &self.value {
            Value::Scalar(text, _) => (1 + text.len(), 0),
            Value::List(items) => items.iter().map(Self::measure).fold((1, 0), add),
            Value::Map(entries) => {
                let keys: usize = entries.iter().map(|entry| entry.key.len()).sum();
                entries.iter().map(|entry| entry.node.measure()).fold((1 + keys, 0), add)
            }
            Value::Broken => (1, 0),
        }
    }
}

/// Parses the file's one document. Returns `None`, after reporting an error, if the file is empty or cannot be parsed.
pub fn parse(problems: &mut Problems) -> Option<Node> {
    parse_with_help(problems, "A manifest needs `version`, `name`, `objective` and `steps`.")
}

/// As [`parse`], with this help for an empty file.
pub(crate) fn parse_with_help(problems: &mut Problems, if_empty: &str) -> Option<Node> {
    let text = problems.text();
    let events = Parser::new_from_str(&text);
    let mut tree = Tree { text: &text, events, anchors: HashMap::new(), aliased: 0, problems };
    let mut root = None;
    loop {
        let (event, span) = tree.next()?;
        if matches!(event, Event::StreamEnd { .. }) {
            break;
        }
        let node = tree.node(event, span, 0)?;
        match (&node.value, &root) {
            (Value::Scalar(_, serde_json::Value::Null), _) => {}
            (_, None) => root = Some(node),
            _ => tree.problems.error(
                node.span,
                "a second document starts here",
                "Remove the `---`, or move the rest to a file of its own.",
            ),
        }
    }
    if root.is_none() {
        problems.file_error("the file is empty", if_empty);
    }
    root
}

struct Tree<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    aliased: usize,
    problems: &'a mut Problems,
}

impl<'a> Tree<'a> {
    /// The next event that starts or ends a node, or ends the stream.
    fn next(&mut self) -> Option<(Event<'a>, Span)> {
        loop {
            match self.events.next()? {
                Ok((
                    event @ (Event::Scalar { .. }
                    | Event::Alias { .. }
                    | Event::SequenceStart { .. }
                    | Event::SequenceEnd { .. }
                    | Event::MappingStart { .. }
                    | Event::MappingEnd { .. }
                    | Event::StreamEnd { .. }),
                    span,
                )) => {
                    let bytes = span.byte_range().unwrap_or_default();
                    return Some((event, Span { start: bytes.start, end: bytes.end }));
                }
                Ok(_) => {}
                Err(error) => {
                    self.syntax_error(&error);
                    return None;
                }
            }
        }
    }

    fn syntax_error(&mut self, error: &parser::ScanError) {
        let start = self.text.char_indices().nth(error.marker().index()).map_or(self.text.len(), |(byte, _)| byte);
        let span = Span { start, end: start + 1 };
        let number = self.problems.line_of(span);
        let line = self.text.lines().nth(number - 1).unwrap_or_default();
        let above = self.text.lines().nth(number.saturating_sub(2)).unwrap_or_default();
        let help = if error.info().contains("recursion limit") {
            &format!("Flatten it, to at most {DEEPEST} levels.")
        } else if line.trim_start_matches(' ').starts_with('\t') {
            "Indent with spaces, not tabs."
        } else if [line, above].iter().any(|line| line.contains('\u{a0}')) {
            "This line or the one above has a no-break space, as in text copied from a web page. Type a plain one."
        } else if self.problems.text().lines().any(|line| line.starts_with("```")) {
            "Remove the Markdown fence."
        } else if line.contains(": {{") {
            "Put a value that starts with `{{` in quotes."
        } else if line.contains(": *") {
            "Put a value that starts with `*` in quotes, unless it is the alias of an anchor above."
        } else {
            "Check the indentation, quotes and brackets here and just above. A value that holds `: ` needs quotes."
        };
        self.problems.error(span, format!("this is not valid YAML: {}", error.info()), help);
    }

    fn node(&mut self, event: Event<'a>, mut span: Span, depth: usize) -> Option<Node> {
        self.within_depth(span, depth)?;
        let (mut value, anchor, tag) = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, span, depth),
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let is_text = !matches!(style, ScalarStyle::Plain { .. }) || tag.is_some();
                let meaning = if is_text { value.as_ref().into() } else { meaning(&value) };
                (Value::Scalar(value.into_owned(), meaning), anchor_id, tag)
            }
            Event::SequenceStart { anchor_id, tag, .. } => (self.list(depth)?, anchor_id, tag),
            Event::MappingStart { anchor_id, tag, .. } => (self.map(span, depth)?, anchor_id, tag),
            _ => (Value::Broken, 0, None),
        };
        if tag.is_some_and(|tag| !(tag.is_yaml_core_schema() && tag.suffix() == "str")) {
            let start = self.text.get(..span.start).and_then(|before| before.rfind('!')).unwrap_or(span.start);
            let help = "Put the whole value in quotes. In an expression, write `not` for `!`.";
            self.problems.error(Span { start, end: start + 1 }, "YAML takes this `!` for a tag, and drops it", help);
            value = Value::Broken;
        }
        if let Value::Map(entries) = &value {
            span = entries.first().map_or(span, |first| first.span);
        }
        let node = Node { span, value };
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Some(node)
    }

    fn within_depth(&mut self, span: Span, depth: usize) -> Option<()> {
        if depth > DEEPEST {
            self.problems.error(span, format!("this is nested more than {DEEPEST} levels deep"), "Flatten it.");
            return None;
        }
        Some(())
    }

    fn alias(&mut self, anchor: usize, span: Span, depth: usize) -> Option<Node> {
        let Some(node) = self.anchors.get(&anchor).cloned() else {
            self.problems.error(span, "this alias is inside its own anchor", "Write the value out.");
            return Some(Node { span, value: Value::Broken });
        };
        let (size, inner) = node.measure();
        self.aliased += size;
        if self.aliased > MOST_ALIASED {
            self.problems.error(
                span,
                "the aliases expand to too much: over 200 KB",
                "Move long shared text into a script.",
            );
            return None;
        }
        self.within_depth(span, depth + inner)?;
        Some(Node { span, ..node })
    }

    fn list(&mut self, depth: usize) -> Option<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Some(Value::List(items)),
                (event, span) => items.push(self.node(event, span, depth + 1)?),
            }
        }
    }

    fn map(&mut self, start: Span, depth: usize) -> Option<Value> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut seen = HashMap::new();
        let mut broken = false;
        loop {
            let key = match self.next()? {
                (Event::MappingEnd { .. }, _) => break,
                (event, span) => self.node(event, span, depth + 1)?,
            };
            let (event, span) = self.next()?;
            let mut node = self.node(event, span, depth + 1)?;
            if !matches!(&node.value, Value::Scalar(_, meaning) if !meaning.is_null()) {
                node.span = key.span;
            }
            let Value::Scalar(name, _) = key.value else {
                let help = "Put a value that starts with `{{` in quotes.";
                self.problems.error(start, "YAML reads this as a mapping whose key is not a word", help);
                broken = true;
                continue;
            };
            if let Some(first) = seen.get(&name) {
                let help = format!("It is also on line {}. Keep one.", self.problems.line_of(*first));
                self.problems.error(key.span, format!("`{name}` is given twice"), help);
                continue;
            }
            seen.insert(name.clone(), key.span);
            if name == "<<" {
                merged = self.merge(node);
            } else {
                entries.push(Entry { key: name, span: key.span, node });
            }
        }
        let mut taken: HashSet<String> = seen.into_keys().collect();
        entries.extend(merged.into_iter().filter(|entry| taken.insert(entry.key.clone())));
        Some(if broken { Value::Broken } else { Value::Map(entries) })
    }

    /// Returns the entries that `<<` brings in. If two have the same key, the earlier one wins.
    fn merge(&mut self, node: Node) -> Vec<Entry> {
        match node.value {
            Value::Map(entries) => entries,
            Value::List(items) => items.into_iter().flat_map(|item| self.merge(item)).collect(),
            Value::Broken => Vec::new(),
            Value::Scalar(..) => {
                self.problems.error(node.span, "`<<` merges only mappings", "Write `<<: *anchor`.");
                Vec::new()
            }
        }
    }
}

/// Interprets unquoted text. Booleans follow YAML 1.2 and numbers follow JSON, so `no` and `0755` are both strings.
pub(crate) fn meaning(text: &str) -> serde_json::Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => serde_json::Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => text.parse().map_or_else(|_| text.into(), serde_json::Value::Number),
    }
}
