//! An inventory that is a folder. Ansible reads its files in the order of their names, into one inventory.

use loopbot_manifest::yaml;

use super::{CORRECT_IT, File, Inventory, Reports, vars, without_tags};
use crate::detect::{self, under};
use crate::notes::Notes;
use crate::read::Field;
use crate::{Files, Options, Source};

const VAR_FOLDERS: [&str; 2] = ["group_vars", "host_vars"];
/// The endings that Ansible passes over. Before version 2.19, `.ini` was among them.
const IGNORED_ENDINGS: [&str; 12] =
    [".pyc", ".pyo", ".swp", ".bak", "~", ".rpm", ".md", ".txt", ".rst", ".orig", ".cfg", ".retry"];
const LIST_THE_HOSTS: &str =
    "Save the hosts that it finds now with `ansible-inventory -i FOLDER --list --yaml >hosts.yml`, and import that.";

pub(crate) fn translate_folder(source: &Source, options: &Options, notes: &Notes) -> Option<Files> {
    let listed = &options.surroundings.files;
    if listed.iter().any(|file| file == "ansible.cfg") && listed.iter().any(|file| file.starts_with("roles/")) {
        let help = "Import the file or folder that `inventory` names in its ansible.cfg.";
        notes.refuse_file("this folder is an Ansible project, not an inventory", help);
        return None;
    }
    tell_of_deeper_vars(listed, notes);
    let mut inventory = Inventory::new();
    let mut files = Vec::new();
    for name in listed.iter().filter(|path| !path.split('/').any(is_ignored)) {
        match (source.neighbour)(name) {
            Ok(text) => {
                let own = Notes::new(&source.path.join(name), &without_tags(&text));
                read(File { number: files.len(), notes: &own }, &mut inventory);
                files.push(own);
            }
            Err(why) => notes.refuse_file(format!("`{name}` cannot be read: {why}"), CORRECT_IT),
        }
        if name.ends_with(".ini") {
            notes.differs(
                None,
                format!("`{name}` is read. Before version 2.19, Ansible skipped a folder's `.ini` files."),
            );
        }
    }
    let written = super::write(inventory, source, options, Reports { whole: notes, files: &files });
    files.into_iter().for_each(|file| notes.absorb(file));
    written
}

fn is_ignored(name: &str) -> bool {
    name.starts_with('.')
        || name == "vars_plugins"
        || VAR_FOLDERS.contains(&name)
        || IGNORED_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Ansible reads the inventories in a subfolder, but not the vars beside them.
fn tell_of_deeper_vars(listed: &[String], notes: &Notes) {
    for path in listed {
        for kind in VAR_FOLDERS {
            if let Some((folder, _)) = path.split_once(&format!("/{kind}/")) {
                let words = format!(
                    "`{folder}/{kind}` is left out, as Ansible leaves it out of this folder's inventory. To apply it, \
                     import `{folder}` by itself."
                );
                notes.differs(None, words);
            }
        }
    }
}

fn read(file: File, inventory: &mut Inventory) {
    let notes = file.notes;
    let text = notes.text();
    if text.starts_with("#!") {
        return notes.refuse_file("this is an inventory script, and the import runs no program", LIST_THE_HOSTS);
    }
    if vars::is_encrypted(&text) {
        return notes.refuse_file("this inventory is encrypted", LIST_THE_HOSTS);
    }
    if detect::is_blank(&text) {
        return;
    }
    if detect::is_ini(&text) {
        return inventory.read(None, file);
    }
    let Some(tree) = notes.with_problems(yaml::parse) else { return };
    let root = Field::root(&tree, notes);
    if under(&tree, "plugin").is_some_and(|plugin| matches!(plugin.value, yaml::Value::Scalar(..))) {
        notes.refuse_file("this is the config of an inventory plugin, which only Ansible can run", LIST_THE_HOSTS);
    } else if !root.is_map() || under(&tree, "steps").is_some() {
        let help = "Only an inventory can be imported as a folder. Move this file away, or import one file.";
        notes.refuse_file("this is not an Ansible inventory", help);
    } else {
        inventory.read(Some(root), file);
    }
}
