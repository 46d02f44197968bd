//! The INI form: `[group]`, `[group:children]` and `[group:vars]`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use loopbot_manifest::Span;
use loopbot_model::text;
use regex::Regex;
use serde_json::Value;

use super::{File, Inventory, Place, UNGROUPED, refuse, vars};

static SECTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\[([^:\]\s]+)(?::(\w+))?\]\s*(?:#.*)?$").expect("the pattern is valid"));
static PYTHON_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^\s*('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\w.+-]+|[\[\]{}(),:]|#.*)"#).expect("the pattern is valid")
});

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Hosts,
    Children,
    Vars,
    /// A section of an unknown kind. Its header has already been refused, so its lines are skipped.
    Unknown,
}

pub(super) fn read(file: File, inventory: &mut Inventory) {
    let notes = file.notes;
    let source = notes.text();
    let mut group = UNGROUPED;
    let mut section = Section::Hosts;
    inventory.group(UNGROUPED, Place::default());
    // A file may name the groups of the files that were read before it.
    let mut declared: BTreeSet<_> = inventory.groups.keys().cloned().collect();
    let mut next = 0;
    for whole in source.split_inclusive('\n') {
        let line = whole.trim();
        let start = next + whole.len() - whole.trim_start().len();
        let span = Span { start, end: start + line.len() };
        let place = file.place(span);
        next += whole.len();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some(found) = SECTION.captures(line) {
            group = found.get(1).map_or(group, |name| name.as_str());
            section = match found.get(2).map(|kind| kind.as_str()) {
                None | Some("hosts") => Section::Hosts,
                Some("children") => Section::Children,
                Some("vars") => Section::Vars,
                Some(other) => {
                    let help = text::suggest(other, ["children", "vars"]);
                    refuse(notes, span, &format!("a section cannot be `:{other}`"), &help);
                    Section::Unknown
                }
            };
            declared.extend((section != Section::Vars).then(|| group.to_owned()));
            inventory.group(group, place);
            continue;
        }
        let read = match section {
            _ if line.starts_with('[') && line.ends_with(']') => Err(("this is not a section", "Write `[group]`.")),
            Section::Hosts => {
                host(line, place).map(|(host, vars)| inventory.add_hosts(&host, group, &vars, span, file))
            }
            Section::Children => child(line).map(|name| _ = inventory.group(name, place).parents.insert(group.into())),
            Section::Vars => var(line, place).map(|var| inventory.group(group, place).vars.extend([var])),
            Section::Unknown => Ok(()),
        };
        if let Err((message, help)) = read {
            refuse(notes, span, message, help);
        }
    }
    for (name, group) in inventory.groups.iter().filter(|(name, _)| !declared.contains(name.as_str())) {
        let help = match text::closest(name, declared.iter().map(String::as_str)) {
            Some(meant) => format!("Did you mean `{meant}`?"),
            None => format!("Add a section `[{name}]`."),
        };
        refuse(notes, group.place.span(), &format!("there is no group `{name}`"), &help);
    }
}

/// A message and its help.
type Mistake = (&'static str, &'static str);

fn host(line: &str, place: Place) -> Result<(String, vars::Vars), Mistake> {
    let mut words = shlex::split(line).ok_or(("this line has a quote that is never closed", "Close it."))?.into_iter();
    let host = words.next().unwrap_or_default();
    Ok((host, words.map(|word| var(&word, place)).collect::<Result<_, _>>()?))
}

fn child(line: &str) -> Result<&str, Mistake> {
    let name = line.split('#').next().unwrap_or_default().trim();
    let is_a_name = !name.contains(|c: char| c.is_whitespace() || ":]".contains(c));
    is_a_name.then_some(name).ok_or(("this is not the name of a group", "Put one group on each line."))
}

fn var(written: &str, place: Place) -> Result<(String, vars::Var), Mistake> {
    let help = "Put a value that holds a space in quotes. A comment after a host starts with `#`.";
    let (name, value) = written.split_once('=').ok_or(("a var must be written as `name=value`", help))?;
    Ok(vars::named(name.trim(), python_literal(value.trim()).unwrap_or_else(|| value.trim().into()), Some(place)))
}

/// Ansible reads a value as Python if it can. So `True` is a boolean, and `true` a word.
fn python_literal(mut rest: &str) -> Option<Value> {
    let mut json = String::new();
    while !rest.is_empty() {
        let found = PYTHON_TOKEN.captures(rest)?;
        rest = &rest[found[0].len()..];
        match &found[1] {
            "True" => json += " true",
            "False" => json += " false",
            "None" => json += " null",
            "true" | "false" | "null" => return None,
            "(" => json += "[",
            ")" | "]" => json = json.trim_end_matches([',', ' ']).to_owned() + "]",
            "}" => json = json.trim_end_matches([',', ' ']).to_owned() + "}",
            comment if comment.starts_with('#') => {}
            quoted if quoted.starts_with(['\'', '"']) => json += &Value::from(unquoted(quoted)).to_string(),
            other => json += &format!(" {other}"),
        }
    }
    serde_json::from_str(&json).ok()
}

fn unquoted(quoted: &str) -> String {
    let mut text = String::new();
    let mut rest = quoted[1..quoted.len() - 1].chars();
    while let Some(c) = rest.next() {
        match (c == '\\').then(|| rest.next()).flatten() {
            None => text.push(c),
            Some('n') => text.push('\n'),
            Some('t') => text.push('\t'),
            Some(same @ ('\\' | '\'' | '"')) => text.push(same),
            Some(other) => text.extend([c, other]),
        }
    }
    text
}
