//! `group_vars` and `host_vars` in the inventory's folder. They often say how to connect, so they cannot be passed
//! over.

use std::path::Path;

use loopbot_manifest::Problems;
use loopbot_manifest::yaml::{self, Value};

use super::vars::{self, Vars};
use super::{Inventory, tree};
use crate::Source;
use crate::notes::Notes;

pub(super) fn read(source: &Source, files: &[String], notes: &Notes, inventory: &mut Inventory) {
    for file in files {
        let (members, rest) = match file.split_once('/') {
            Some(("group_vars", rest)) => (&mut inventory.groups, rest),
            Some(("host_vars", rest)) => (&mut inventory.hosts, rest),
            _ => continue,
        };
        let stem = [".yml", ".yaml", ".json"].iter().find_map(|ending| rest.strip_suffix(ending));
        let name = match rest.split_once('/') {
            Some((_, inner)) if stem.is_none() && inner.contains(['.', '~']) => continue,
            Some((folder, _)) => folder,
            None => stem.unwrap_or(rest),
        };
        let Some(member) = members.get_mut(name) else { continue };
        match (source.neighbour)(file).and_then(|text| vars_in(file, &text, notes)) {
            Ok(vars) => member.filed.extend(vars),
            Err(why) => notes.refuse_file(format!("`{file}` cannot be read: {why}"), "Correct it, or move it away."),
        }
    }
}

fn vars_in(file: &str, text: &str, notes: &Notes) -> Result<Vars, String> {
    if vars::is_encrypted(text) {
        notes.differs(None, format!("`{file}` is encrypted, so its vars are left out."));
        return Ok(Vars::new());
    }
    if text.lines().map(str::trim).all(|line| matches!(line, "" | "---") || line.starts_with('#')) {
        return Ok(Vars::new());
    }
    let mut problems = Problems::new(Path::new(file), &tree::without_tags(text));
    let root = yaml::parse(&mut problems);
    let text = problems.text();
    if let Some(first) = problems.in_line_order().first() {
        return Err(format!("line {}: {}", first.line.unwrap_or(1), first.message));
    }
    let Some(Value::Map(entries)) = root.map(|root| root.value) else { return Err("it is not a mapping".into()) };
    Ok(entries.iter().map(|entry| vars::named(&entry.key, tree::meaning(&entry.node, &text), None)).collect())
}
