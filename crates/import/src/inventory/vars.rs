//! A host's vars: which are secret, and what a template in one comes to.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use loopbot_model::{may_hold_a_secret, may_name_a_secret};
use regex::Regex;
use serde_json::Value;

use super::Place;

pub(super) const PRIORITY: &str = "ansible_group_priority";
/// Keeps vars that name each other from growing without end.
const LONGEST_FILLED: usize = 10_000;
const DEEPEST: usize = 4;

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{\s*(\w+)\s*\}\}").expect("the pattern is valid"));

pub(super) type Vars = BTreeMap<String, Var>;

#[derive(Clone)]
pub(super) struct Var {
    pub value: Value,
    /// Where the var is set, or `None` if it does not come from the inventory's own files.
    pub place: Option<Place>,
}

/// Why a var has no value that can be written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unfit {
    Secret,
    Template,
}

pub(super) fn named(name: &str, value: Value, place: Option<Place>) -> (String, Var) {
    (name.to_owned(), Var { value, place })
}

pub(super) fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub(super) fn is_encrypted(text: &str) -> bool {
    text.trim_start().starts_with("$ANSIBLE_VAULT")
}

pub(super) fn may_show_a_secret(line: &str) -> bool {
    may_name_a_secret(line) || may_hold_a_secret(line)
}

/// One host's vars, as they would be used.
pub(super) struct Scope<'a> {
    pub host: &'a str,
    pub vars: &'a Vars,
}

impl Scope<'_> {
    /// The value with each plain `{{ other }}` filled in.
    pub fn value(&self, name: &str, value: &Value) -> Result<Value, Unfit> {
        self.filled(name, value, DEEPEST)
    }

    fn filled(&self, name: &str, value: &Value, depth: usize) -> Result<Value, Unfit> {
        if !value.is_boolean() && may_name_a_secret(name) && !name.ends_with("_file") && !name.ends_with("_path") {
            return Err(Unfit::Secret);
        }
        match value {
            Value::String(text) if is_encrypted(text) || may_hold_a_secret(text) => Err(Unfit::Secret),
            Value::String(text) if text.contains("{{") || text.contains("{%") => self.rendered(text, depth),
            Value::Array(items) => items.iter().map(|item| self.filled("", item, depth)).collect(),
            Value::Object(all) => all.iter().map(|(key, value)| Ok((key, self.filled(key, value, depth)?))).collect(),
            other => Ok(other.clone()),
        }
    }

    fn rendered(&self, template: &str, depth: usize) -> Result<Value, Unfit> {
        let rest = REFERENCE.replace_all(template, "");
        if depth == 0 || rest.contains("{{") || rest.contains("{%") {
            return Err(Unfit::Template);
        }
        let mut filled = template.to_owned();
        for found in REFERENCE.captures_iter(template) {
            let value = match self.vars.get(&found[1]) {
                Some(other) => self.filled(&found[1], &other.value, depth - 1)?,
                None if &found[1] == "inventory_hostname" => self.host.into(),
                None => return Err(Unfit::Template),
            };
            if &found[0] == template {
                return Ok(value);
            }
            filled = filled.replacen(&found[0], &text(&value), 1);
            if filled.len() > LONGEST_FILLED || !(value.is_string() || value.is_number()) {
                return Err(Unfit::Template);
            }
        }
        Ok(filled.into())
    }
}
