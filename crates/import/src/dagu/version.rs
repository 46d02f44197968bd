//! Which versions of Dagu a workflow was written for. The file does not say, but its keys often show it, and Dagu's
//! defaults have changed between versions.

use loopbot_manifest::yaml::{Entry, Node, Value};

use crate::notes::Notes;

/// The keys that Dagu 1 spelled in camelCase. It read them in any mix of capitals.
const ONCE_CAMEL_CASE: &[&str] = &[
    "catchup_window",
    "continue_on",
    "exit_code",
    "handler_on",
    "hist_retention_days",
    "interval_sec",
    "log_dir",
    "log_output",
    "mark_success",
    "max_active_runs",
    "max_active_steps",
    "max_interval_sec",
    "overlap_policy",
    "repeat_policy",
    "retry_policy",
    "timeout_sec",
    "working_dir",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    /// A key is spelled as only Dagu 1 spelled it.
    One,
    /// A step has `action`, or a command in `run`. Both came with Dagu 2.7.
    Recent,
    /// The file has only keys that many versions read.
    Unknown,
}

/// A mapping whose keys are Dagu's own. In any other, such as `env`, the keys are the author's and stay as they are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Root,
    Step,
    Handlers,
    Policy,
    Precondition,
}

/// Returns the workflow with each key spelled as Dagu now spells it, and the version that its keys point to.
pub fn normalize(root: &Node, notes: &Notes) -> (Node, Version) {
    let mut root = root.clone();
    let has_old_keys = rename(&mut root, Place::Root, notes);
    let steps = match entries(&root).iter().find(|entry| entry.key == "steps").map(|entry| &entry.node.value) {
        Some(Value::List(steps)) => &steps[..],
        _ => &[],
    };
    let keys = || steps.iter().flat_map(entries);
    let has = |key| keys().any(|entry| entry.key == key);
    let version = match has_old_keys {
        true => Version::One,
        false if has("run") || has("action") => Version::Recent,
        false => Version::Unknown,
    };
    for call in keys().filter(|entry| entry.key == "run" && may_name_a_workflow(&entry.node)) {
        let help = "A loop cannot start another, so copy that workflow's steps here. For a program, write `command`.";
        if version == Version::One {
            notes.refuse(call.span, "in Dagu 1, `run` starts another workflow", help);
        } else if has("command") {
            notes.warn(call.span, "`run` is read as a command, but in Dagu 1 it started another workflow", help);
        }
    }
    (root, version)
}

fn entries(node: &Node) -> &[Entry] {
    if let Value::Map(entries) = &node.value { entries } else { &[] }
}

fn may_name_a_workflow(node: &Node) -> bool {
    let Value::Scalar(text, _) = &node.value else { return false };
    let name = [".yaml", ".yml"].iter().find_map(|ending| text.strip_suffix(ending)).unwrap_or(text);
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-/".contains(c))
}

/// Renames the old keys of a mapping, or of each mapping in a list, and returns whether there were any.
fn rename(node: &mut Node, place: Place, notes: &Notes) -> bool {
    let entries = match &mut node.value {
        Value::List(items) => return items.iter_mut().fold(false, |any, item| rename(item, place, notes) | any),
        Value::Map(entries) => entries,
        _ => return false,
    };
    let mut has_old_keys = false;
    for at in 0..entries.len() {
        if let Some(new) = current_name(&entries[at].key, place) {
            if entries.iter().any(|other| other.key == new) {
                let message = format!("`{}` is an older name for `{new}`, and both are given", entries[at].key);
                notes.refuse(entries[at].span, message, "Keep one.");
            }
            entries[at].key = new.into();
            has_old_keys = true;
        }
        let inner = match (place, entries[at].key.as_str()) {
            (Place::Root, "steps") | (Place::Handlers, _) => Place::Step,
            (Place::Root, "handler_on") => Place::Handlers,
            (Place::Root | Place::Step, "preconditions") => Place::Precondition,
            (Place::Step, "continue_on" | "retry_policy" | "repeat_policy") => Place::Policy,
            _ => continue,
        };
        has_old_keys |= rename(&mut entries[at].node, inner, notes);
    }
    has_old_keys
}

fn current_name(key: &str, place: Place) -> Option<&'static str> {
    match (place, key) {
        (Place::Root | Place::Step, "precondition") => Some("preconditions"),
        (Place::Step, "dir") => Some("working_dir"),
        (Place::Handlers, "cancel") => Some("abort"),
        (Place::Precondition, "command") => Some("condition"),
        _ => ONCE_CAMEL_CASE.iter().copied().find(|name| name.replace('_', "").eq_ignore_ascii_case(key)),
    }
}
