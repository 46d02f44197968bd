//! Which tool a file was written for, by what it holds rather than by its name.

use std::sync::LazyLock;

use loopbot_manifest::yaml::{Node, Value};
use regex::Regex;

use crate::read::Field;

pub(crate) const WHAT_IS_READ: &str =
    "`import` reads a Dagu workflow or an agent-runbook, which have `steps`, or an Ansible inventory.";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Dagu,
    Runbook,
    Inventory,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dagu => "dagu",
            Self::Runbook => "agent-runbook",
            Self::Inventory => "ansible-inventory",
        }
    }

    pub fn in_words(self) -> &'static str {
        match self {
            Self::Dagu => "a Dagu workflow",
            Self::Runbook => "an agent-runbook",
            Self::Inventory => "an Ansible inventory",
        }
    }
}

/// Whether the text holds nothing but comments.
pub(crate) fn is_blank(text: &str) -> bool {
    text.lines().map(str::trim).all(|line| matches!(line, "" | "---") || line.starts_with(['#', ';']))
}

/// Whether the text starts as an INI inventory does: with `[group]`, or with a host and its `key=value` pairs.
pub(crate) fn is_ini(text: &str) -> bool {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        let host = r"[\w\[][\w.:\[\]-]*[\w\]]|\w";
        Regex::new(&format!(r"^(\[[\w.:-]+\]|{host})(\s+\w+=.*|\s*[#;].*)?$")).expect("the pattern is valid")
    });
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', ';']));
    lines.next().is_some_and(|line| LINE.is_match(line))
}

/// Detects the format of a YAML file, and refuses a file that is in none of the known formats.
pub(crate) fn format(root: Field) -> Option<Format> {
    let node = root.node;
    let notes = root.notes;
    let has = |key| under(node, key).is_some();
    if has("version") && has("objective") {
        notes.refuse_file("this is a loopbot manifest already", "Copy it into the config's `manifests` folder.");
        return None;
    }
    if let Some(steps) = under(node, "steps") {
        let steps = if let Value::List(steps) = &steps.value { &steps[..] } else { &[] };
        let any = |keys: &[&str]| steps.iter().any(|step| keys.iter().any(|key| under(step, key).is_some()));
        let is_typed = |step| under(step, "type").is_some_and(|kind| is_one_of(kind, &["inline", "script", "loop"]));
        let is_runbook = has("input_params")
            || has("error_handling")
            || any(&["depends_on", "prompt", "prompt_file", "goal"])
            || steps.iter().any(is_typed);
        // A file with `run` or `action` is Dagu's. A runbook's key in it is a mistake, which the Dagu reader reports.
        return Some(if is_runbook && !any(&["run", "action"]) { Format::Runbook } else { Format::Dagu });
    }
    let is_group = |group: &Node| ["hosts", "children", "vars"].iter().any(|key| under(group, key).is_some());
    match &node.value {
        Value::Map(groups) if groups.iter().any(|group| is_group(&group.node)) => return Some(Format::Inventory),
        Value::List(plays) if plays.iter().any(|play| under(play, "hosts").is_some()) => {
            notes.refuse_file("this is an Ansible playbook, not an inventory", "Call it from a `run` step.");
        }
        _ => notes.refuse_file("this is not a format that can be imported", WHAT_IS_READ),
    }
    None
}

pub(crate) fn under<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
    let Value::Map(entries) = &node.value else { return None };
    entries.iter().find(|entry| entry.key == key).map(|entry| &entry.node)
}

fn is_one_of(node: &Node, words: &[&str]) -> bool {
    matches!(&node.value, Value::Scalar(word, _) if words.contains(&word.as_str()))
}
