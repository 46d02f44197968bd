//! The YAML form: groups with `hosts`, `children` and `vars`.

use std::borrow::Cow;
use std::sync::LazyLock;

use loopbot_manifest::yaml::{Node, Value};
use regex::{Captures, Regex};

use super::vars::{self, Vars};
use super::{File, Inventory};
use crate::read::{Field, Unknown};

/// Replaces Ansible's own tags with `!!str`, which the YAML reader accepts, padded so that no position changes. A vault
/// value can still be recognised by its text.
pub(crate) fn without_tags(text: &str) -> Cow<'_, str> {
    static TAG: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([:-] +)(!vault|!unsafe)(\s)").expect("the pattern is valid"));
    if text.lines().any(|line| line.trim_start_matches('\u{feff}').starts_with("steps:")) {
        return text.into();
    }
    TAG.replace_all(text, |found: &Captures| format!("{}{:3$}{}", &found[1], "!!str", &found[3], found[2].len()))
}

pub(super) fn read(root: Field, file: File, inventory: &mut Inventory) {
    for group in root.entries().unwrap_or_default() {
        read_group(group, file, inventory);
    }
}

fn read_group(group: Field, file: File, inventory: &mut Inventory) {
    inventory.group(group.key, file.place(group.key_span));
    if group.is_null() {
        return;
    }
    let Some(keys) = group.keys(format!("the group `{}`", group.key), Unknown::IsIgnored) else { return };
    let vars = keys.get("vars").map(|vars| vars_under(vars, file)).unwrap_or_default();
    inventory.group(group.key, file.place(group.key_span)).vars.extend(vars);
    for (name, host) in keys.get("hosts").map(members).unwrap_or_default() {
        let vars = if host.is_null() || host.key != name { Vars::new() } else { vars_under(host, file) };
        inventory.add_hosts(name, group.key, &vars, host.key_span, file);
    }
    for (name, child) in keys.get("children").map(members).unwrap_or_default() {
        inventory.group(name, file.place(child.key_span)).parents.insert(group.key.into());
        if child.key == name {
            read_group(child, file, inventory);
        }
    }
}

/// A mapping's entries by name, or one name alone.
fn members(field: Field<'_>) -> Vec<(&str, Field<'_>)> {
    match field.spelled() {
        Some(name) => vec![(name, field)],
        None => field.entries().unwrap_or_default().into_iter().map(|entry| (entry.key, entry)).collect(),
    }
}

fn vars_under(field: Field, file: File) -> Vars {
    let source = field.notes.text();
    let var = |entry: Field| vars::named(entry.key, meaning(entry.node, &source), Some(file.place(entry.key_span)));
    field.entries().unwrap_or_default().into_iter().map(var).collect()
}

/// Ansible reads YAML 1.1, in which a bare `yes` or `off` is a boolean.
pub(super) fn meaning(node: &Node, source: &str) -> serde_json::Value {
    match &node.value {
        Value::Scalar(written, value) => {
            let is_bare = source.get(node.span.start..).is_some_and(|rest| rest.starts_with(written));
            match written.as_str() {
                "yes" | "Yes" | "YES" | "on" | "On" | "ON" if is_bare => true.into(),
                "no" | "No" | "NO" | "off" | "Off" | "OFF" if is_bare => false.into(),
                _ => value.clone(),
            }
        }
        Value::List(items) => items.iter().map(|item| meaning(item, source)).collect(),
        Value::Map(entries) => entries.iter().map(|entry| (&*entry.key, meaning(&entry.node, source))).collect(),
        Value::Broken => serde_json::Value::Null,
    }
}
