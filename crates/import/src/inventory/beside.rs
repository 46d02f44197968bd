//! `group_vars` and `host_vars`. They often say how to connect, so they cannot be passed over.

use std::collections::BTreeMap;
use std::path::Path;

use loopbot_manifest::Problems;
use loopbot_manifest::yaml::{self, Value};

use super::vars::{self, Vars};
use super::{CORRECT_IT, Filed, Inventory, tree};
use crate::notes::Notes;
use crate::{Source, detect};

/// The endings of a file of vars, in the order in which Ansible tries them.
const ENDINGS: [&str; 4] = ["", ".yml", ".yaml", ".json"];

/// Reads the vars among `files`, whose paths start from `folder`, into the part of each member that `layer` chooses.
/// Returns whether any of them is for a host or a group of this inventory.
pub(super) fn read(
    source: &Source,
    folder: &Path,
    files: &[String],
    layer: fn(&mut Filed) -> &mut Vars,
    notes: &Notes,
    inventory: &mut Inventory,
) -> bool {
    let mut has_any = false;
    for (kind, members) in [("group_vars/", &mut inventory.groups), ("host_vars/", &mut inventory.hosts)] {
        // Each entry of the folder, with the files that it is or holds.
        let mut entries = BTreeMap::<&str, Vec<&String>>::new();
        for (file, rest) in files.iter().filter_map(|file| Some((file, file.strip_prefix(kind)?))) {
            let (entry, inner) = rest.split_once('/').unwrap_or((rest, ""));
            entries.entry(entry).or_default().extend(is_read_in_a_folder(inner).then_some(file));
        }
        for (name, member) in members {
            // Ansible reads only the first entry that it finds for a name.
            let found = ENDINGS.iter().find_map(|ending| entries.get(format!("{name}{ending}").as_str()));
            for file in found.into_iter().flatten() {
                let path = folder.join(file).to_string_lossy().into_owned();
                has_any = true;
                let text = (source.neighbour)(&path).map_err(|why| (why, CORRECT_IT.to_owned()));
                match text.and_then(|text| vars_in(&path, &text, notes)) {
                    Ok(vars) => layer(&mut member.filed).extend(vars),
                    Err((why, help)) => notes.refuse_file(format!("`{path}` cannot be read: {why}"), help),
                }
            }
        }
    }
    has_any
}

/// Whether Ansible reads the file at this path within a host's or a group's own folder.
fn is_read_in_a_folder(path: &str) -> bool {
    let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
    let ending = name.rfind('.').map_or("", |dot| &name[dot..]);
    !folders.contains(['.', '~']) && !name.starts_with('.') && !name.ends_with('~') && ENDINGS.contains(&ending)
}

/// An error is a reason and its help.
fn vars_in(file: &str, text: &str, notes: &Notes) -> Result<Vars, (String, String)> {
    if vars::is_encrypted(text) {
        notes.differs(None, format!("`{file}` is encrypted, so its vars are left out."));
        return Ok(Vars::new());
    }
    if detect::is_blank(text) {
        return Ok(Vars::new());
    }
    let mut problems = Problems::new(Path::new(file), &tree::without_tags(text));
    let root = yaml::parse(&mut problems);
    let text = problems.text();
    if let Some(first) = problems.in_line_order().first() {
        return Err((format!("line {}: {}", first.line.unwrap_or(1), first.message), first.help.clone()));
    }
    let Some(Value::Map(entries)) = root.map(|root| root.value) else {
        return Err(("it is not a mapping".into(), CORRECT_IT.into()));
    };
    Ok(entries.iter().map(|entry| vars::named(&entry.key, tree::meaning(&entry.node, &text), None)).collect())
}
