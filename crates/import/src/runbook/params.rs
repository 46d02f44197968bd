//! `input_params`, and the `{name}` that stands for one.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use loopbot_manifest::Span;
use loopbot_model::text;
use regex::Regex;
use serde_json::Value;

use super::book::Book;
use super::prose::{self, pattern};
use crate::read::{Field, Unknown};
use crate::template::{self, Template};
use crate::write::Map;

static BRACES: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{([\w-]+)\}"));

pub(super) struct Param {
    written: String,
    pub name: String,
    is_text: bool,
    keys: Map,
}

impl Param {
    /// Returns the name of the param's shell variable. It has a prefix, because a param may well be called `path` or
    /// `user`.
    pub fn variable(&self) -> String {
        format!("PARAM_{}", self.name.to_uppercase())
    }

    pub fn expression(&self) -> String {
        format!("params.{}", self.name)
    }
}

pub(super) fn read(list: Field) -> Vec<Param> {
    let mut all: Vec<Param> = Vec::new();
    for field in list.list().unwrap_or_default() {
        let Some(param) = param(field) else { continue };
        if all.iter().any(|known| known.variable() == param.variable()) {
            field.refuse(format!("there is a param `{}` already", param.name), "Give each a name of its own.");
        }
        all.push(param);
    }
    all
}

fn param(field: Field) -> Option<Param> {
    let keys = field.keys("a param", Unknown::IsIgnored)?;
    let written = keys.require("name");
    let kind = keys.get("type");
    let is_required = keys.get("required").map(super::parse::flag);
    let description = keys.get("description");
    let kind = kind.map_or(Some("string"), type_of)?;
    let written = written?.words()?;
    let description = description.map_or(Some(""), Field::text)?.trim();
    let name = written.replace('-', "_");
    if !template::is_identifier(&name) {
        field.refuse(format!("`{written}` cannot be the name of a param"), "Use letters, digits, `_` and `-`.");
    } else if name != written {
        field.differs(format!("The param `{written}` is called `{name}`."));
    }

    let mut out = Map::short().with("type", kind);
    if is_required == Some(Some(false)) {
        match prose::stated_default(description).and_then(|stated| typed(stated, kind)) {
            Some(default) => {
                field.differs(format!("`{name}` has the default {default}, which its description states."));
                out.set("default", &default);
            }
            None => {
                field.differs("An optional param that is not given is empty. No model makes a value up for it.");
                out.set("required", false);
            }
        }
    }
    let keys = out.maybe("description", (!description.is_empty()).then_some(description));
    Some(Param { written: written.into(), name, is_text: matches!(kind, "string" | "list"), keys })
}

/// Returns the manifest's type for a param. agent-runbook takes any word for a type, and only shows it to a model.
fn type_of(field: Field) -> Option<&'static str> {
    let written = field.text()?.trim();
    let word = written.to_lowercase();
    Some(match word.split(['[', '<']).next().unwrap_or_default() {
        first if matches!(first, "array" | "list") || word.ends_with("[]") => {
            field.differs("A list is typed with commas, as in `name=a,b`, and reaches a prompt or a command as JSON.");
            "list"
        }
        "string" | "str" | "text" => "string",
        "integer" | "int" => "integer",
        "number" | "float" | "double" => "number",
        "boolean" | "bool" => "boolean",
        _ => {
            let written = text::one_line(written, 40);
            field.differs(format!("A param of the type `{written}` is text, and is not checked against that type."));
            "string"
        }
    })
}

fn typed(stated: &str, kind: &str) -> Option<Value> {
    match kind {
        "integer" => stated.parse::<i64>().ok().map(Value::from),
        "list" if stated.contains(['[', '{']) => serde_json::from_str::<Vec<String>>(stated).ok().map(Value::from),
        "list" => Some(stated.split(',').map(str::trim).collect()),
        "number" => stated.parse().ok().map(Value::Number),
        "boolean" => stated.to_lowercase().parse().ok().map(Value::Bool),
        _ => Some(stated.into()),
    }
}

pub(super) fn write(book: &Book) -> Map {
    let keys =
        |param: &Param| param.keys.clone().maybe("typed", book.notes.typed(&param.name).filter(|_| param.is_text));
    book.params.iter().fold(Map::new(), |map, param| map.with(&param.name, keys(param)))
}

impl Book<'_> {
    /// If a param's reference begins at `start`, returns its length and the param. `${name}` and `{{name}}` are other
    /// tools' syntax, and do not count.
    pub fn param_at(&self, text: &str, start: usize) -> Option<(usize, &Param)> {
        let (before, rest) = text.split_at_checked(start)?;
        let inside = rest.strip_prefix('{')?;
        let closes = |param: &&Param| inside.strip_prefix(&param.written).is_some_and(|rest| rest.starts_with('}'));
        let param = self.params.iter().find(closes)?;
        let length = param.written.len() + 2;
        let is_doubled = before.ends_with('{') && rest[length..].starts_with('}');
        (!before.ends_with('$') && !is_doubled).then_some((length, param))
    }

    /// Returns each different `{name}` in a file's name that is not a param.
    pub fn placeholders<'f>(&self, file: &'f str) -> Vec<&'f str> {
        let free = BRACES.captures_iter(file).filter(|found| self.param_at(file, found.get_match().start()).is_none());
        Vec::from_iter(free.filter_map(|found| Some(found.get(1)?.as_str())).collect::<BTreeSet<_>>())
    }

    /// Turns prose into a template, with each `{name}` replaced by its param.
    pub fn with_params(&self, prose: &str, span: Span) -> Template {
        self.warn_of_near_misses(prose, span);
        let mut template = Template::default();
        let mut done = 0;
        for (start, _) in prose.match_indices('{') {
            let Some((length, param)) = self.param_at(prose, start) else { continue };
            template.text(&prose[done..start]);
            template.value(&param.expression());
            done = start + length;
        }
        template.text(&prose[done..]);
        template
    }

    /// Warns about each `{name}` that is not a param. Under agent-runbook, a model might have filled it in from what it
    /// knew.
    pub fn warn_of_near_misses(&self, text: &str, span: Span) {
        for found in BRACES.captures_iter(text) {
            let start = found.get_match().start();
            let name = &found[1];
            let is_code =
                text[..start].ends_with(['$', '{', '%', '@', '\\']) || name == "print" || name.parse::<i64>().is_ok();
            let mut outputs = self.steps.iter().flat_map(|step| &step.outputs);
            let is_an_item = outputs.any(|it| it.per_item.as_ref().is_some_and(|each| each.placeholder == name));
            if !is_code && !is_an_item && self.param_at(text, start).is_none() {
                let help = match text::closest(name, self.params.iter().map(|param| &*param.written)) {
                    Some(meant) => format!("Did you mean `{{{meant}}}`?"),
                    None => "If it stands for a value, add it to `input_params`.".into(),
                };
                let message = format!("`{{{name}}}` is not a param, so it stays as it is");
                self.notes.warn(self.notes.narrow(span, &found[0]), message, help);
            }
        }
    }
}
