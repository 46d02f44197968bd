//! The folder in which Ansible is run. Its `ansible.cfg` may say how to connect, and its `group_vars` and `host_vars`
//! apply as well as those beside the inventory.

use std::path::Path;

use super::vars::{self, Vars};
use super::{CORRECT_IT, Inventory, beside};
use crate::notes::Notes;
use crate::{Project, Source};

const CONFIG: &str = "ansible.cfg";

/// Settings by section and key, each with the var that overrides it.
const SETTINGS: [(&str, &str, &str); 8] = [
    ("defaults", "remote_user", "ansible_user"),
    ("defaults", "remote_port", "ansible_port"),
    ("defaults", "private_key_file", "ansible_private_key_file"),
    ("defaults", "transport", "ansible_connection"),
    ("privilege_escalation", "become", "ansible_become"),
    ("ssh_connection", "ssh_args", "ansible_ssh_args"),
    ("ssh_connection", "ssh_common_args", "ansible_ssh_common_args"),
    ("ssh_connection", "ssh_extra_args", "ansible_ssh_extra_args"),
];

/// The settings that change which hosts and vars Ansible reads, and that the import does not follow.
const NOT_FOLLOWED: [&str; 7] = [
    "hash_behaviour",
    "ignore_extensions",
    "ignore_patterns",
    "inventory_ignore_extensions",
    "inventory_ignore_patterns",
    "playbook_dir",
    "precedence",
];

/// Applies the first project that has a config, or else the first of all, and names the vars of the others.
pub(super) fn read(source: &Source, projects: &[Project], notes: &Notes, inventory: &mut Inventory) {
    let has_config = |project: &&Project| project.files.iter().any(|file| file == CONFIG);
    let is_elsewhere = |project: &&Project| project.folder != source.folder;
    let Some(project) = projects.iter().find(has_config).or_else(|| projects.iter().find(is_elsewhere)) else { return };
    let folder = &project.folder;
    if has_config(&project) {
        let path = folder.join(CONFIG).to_string_lossy().into_owned();
        match (source.neighbour)(&path) {
            Ok(text) => inventory.defaults = settings(&text, folder, notes),
            Err(why) => notes.refuse_file(format!("`{path}` cannot be read: {why}"), CORRECT_IT),
        }
    }
    if is_elsewhere(&project)
        && beside::read(source, folder, &project.files, |filed| &mut filed.project, notes, inventory)
    {
        let folder = folder.display();
        notes.differs(
            None,
            format!("The `group_vars` and `host_vars` in {folder} apply, as when Ansible is run there."),
        );
    }
    let has_vars = |other: &&Project| other.files.iter().any(|file| file != CONFIG);
    for other in projects.iter().filter(|other| other.folder != *folder).filter(is_elsewhere).filter(has_vars) {
        let words = format!(
            "The `group_vars` and `host_vars` in {} are left out. Ansible applies them only to a playbook in that \
             folder. If you need them, copy them beside the inventory and import it again.",
            other.folder.display()
        );
        notes.differs(None, words);
    }
}

/// Reads the settings of `ansible.cfg` that say how to reach a host.
fn settings(text: &str, folder: &Path, notes: &Notes) -> Vars {
    let path = folder.join(CONFIG);
    let path = path.display();
    let mut vars = Vars::new();
    let mut applied = Vec::new();
    for (section, key, value) in entries(text) {
        if NOT_FOLLOWED.contains(&key.as_str()) && value != "replace" {
            notes.differs(None, format!("`{key}` in {path} is not followed. The import uses Ansible's default."));
        }
        let Some((.., name)) = SETTINGS.iter().find(|it| (it.0, it.1) == (section, &key)) else { continue };
        let value = match key.as_str() {
            "become" if !["true", "yes", "on", "1"].contains(&value.to_lowercase().as_str()) => continue,
            "private_key_file" if !value.starts_with(['~', '$']) => folder.join(value).to_string_lossy().into_owned(),
            _ => value.into(),
        };
        vars.extend([vars::named(name, value.into(), None)]);
        applied.push(format!("`{key}`"));
    }
    if !applied.is_empty() {
        notes.differs(None, format!("These settings of {path} count as vars of every host: {}.", applied.join(", ")));
    }
    vars
}

/// Returns the section, key and value of each setting that has a value, as Python's configparser reads them.
fn entries(text: &str) -> Vec<(&str, String, &str)> {
    let mut section = "";
    let mut all = Vec::new();
    for line in text.split(['\n', '\r']).map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
        let comment = line.match_indices(';').find(|(at, _)| line[..*at].ends_with(char::is_whitespace));
        let line = line[..comment.map_or(line.len(), |(at, _)| at)].trim_end();
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            section = name;
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            let value = value.trim();
            let unquoted = ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
            all.push((section, key.trim().to_lowercase(), unquoted.unwrap_or(value)));
        }
    }
    all.retain(|(.., value)| !value.is_empty());
    all
}
