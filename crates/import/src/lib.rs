//! Turns other tools' files into manifests.
//!
//! It never touches a disk: text comes in, and files or refusals go out. Each format has a `translate`, which reads
//! with `read`, reports to `notes`, and writes with `write`, `template` and `shell`.

mod dagu;
mod detect;
mod inventory;
pub mod notes;
pub mod read;
mod runbook;
pub mod shell;
pub mod template;
pub mod write;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use loopbot_manifest::{Problem, yaml};

pub use crate::detect::Format;
use crate::notes::Notes;
pub use crate::notes::{AgentNeed, Difference};
use crate::read::Field;

/// The file of a loop that holds its manifest.
pub const MANIFEST: &str = "loop.yaml";
/// The one file that an inventory becomes.
pub const HOSTS: &str = "hosts.toml";

/// Text by path, relative to the folder that it is written to.
pub type Files = BTreeMap<String, String>;

pub struct Source<'a> {
    /// The file's path as it was typed, which messages show.
    pub path: &'a Path,
    /// The absolute path of the folder that holds the file, or of the source itself if that is a folder.
    pub folder: &'a Path,
    pub text: &'a str,
    /// The text of a file whose path is absolute or relative to `folder`, or why it cannot be read.
    pub neighbour: &'a dyn Fn(&str) -> Result<String, String>,
}

impl Source<'_> {
    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

#[derive(Debug, Default, Clone)]
pub struct Options {
    pub name: String,
    /// The one agent that every agent step asks.
    pub agent: Option<String>,
    pub hosts: Vec<String>,
    pub gates: Vec<String>,
    pub applies: Vec<String>,
    pub no_gates: bool,
    /// Steps, each with the expression that replaces its goal.
    pub untils: Vec<(String, String)>,
    pub surroundings: Surroundings,
}

/// What the `import` command has found out for this crate, which reads neither the disk nor the config itself.
#[derive(Debug, Default, Clone)]
pub struct Surroundings {
    /// The names of the hosts in the config.
    pub hosts: Vec<String>,
    /// The sorted entries of the source's folder. For `group_vars` and `host_vars`, it lists the files inside them.
    /// If the source is a folder, it lists all the files below it.
    pub files: Vec<String>,
    /// The other folders in which Ansible may be run with this source, the likeliest first.
    pub projects: Vec<Project>,
}

/// A folder that has `ansible.cfg`, `group_vars` or `host_vars`.
#[derive(Debug, Default, Clone)]
pub struct Project {
    /// Its absolute path.
    pub folder: PathBuf,
    /// The sorted paths, from that folder, of `ansible.cfg` and of the files in those two folders.
    pub files: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Imported {
    pub format: Format,
    pub files: Files,
    pub differences: Vec<Difference>,
    pub warnings: Vec<Problem>,
    /// The agents that the loop asks.
    pub agents: Vec<AgentNeed>,
    /// Folders that steps run in, each with the warning to give if it is not there.
    pub folders: Vec<(PathBuf, Problem)>,
}

/// `Err` holds every refusal and every warning, in line order.
pub fn import(source: &Source, options: &Options) -> Result<Imported, Vec<Problem>> {
    let notes = Notes::new(source.path, &inventory::without_tags(source.text));
    let translated = translate(source, options, &notes);
    if translated.is_none() && !notes.has_refused() {
        notes.refuse_file("this file cannot be translated", "Check that the tool it was written for accepts it.");
    }
    notes.finish(translated)
}

/// Imports a folder, which can only be an Ansible inventory. The source's `text` is not read.
pub fn import_folder(source: &Source, options: &Options) -> Result<Imported, Vec<Problem>> {
    let notes = Notes::new(source.path, "");
    refuse_unused_options(Format::Inventory, options, &notes);
    let files = inventory::translate_folder(source, options, &notes);
    notes.finish(files.map(|files| (Format::Inventory, files)))
}

fn translate(source: &Source, options: &Options, notes: &Notes) -> Option<(Format, Files)> {
    let text = notes.text();
    if detect::is_blank(&text) {
        notes.refuse_file("the file is empty", detect::WHAT_IS_READ);
        return None;
    }
    // An INI file has no tree: its reader takes `notes.text()`.
    let tree = if detect::is_ini(&text) { None } else { Some(notes.with_problems(yaml::parse)?) };
    let root = tree.as_ref().map(|tree| Field::root(tree, notes));
    let format = root.map_or(Some(Format::Inventory), detect::format)?;
    refuse_unused_options(format, options, notes);
    let files = match format {
        Format::Dagu => dagu::translate(root?, source, options),
        Format::Runbook => runbook::translate(root?, source, options),
        Format::Inventory => inventory::translate(root, source, options, notes),
    };
    Some((format, files?))
}

/// Refuses options that do nothing for this format. The user gave them for a reason, so they are not silently ignored.
fn refuse_unused_options(format: Format, options: &Options, notes: &Notes) {
    let is_runbook = format == Format::Runbook;
    let is_loop = format != Format::Inventory;
    let idle = [
        ("--gate", !options.gates.is_empty() && !is_runbook),
        ("--apply", !options.applies.is_empty() && !is_runbook),
        ("--until", !options.untils.is_empty() && !is_runbook),
        ("--agent", options.agent.is_some() && !is_loop),
        ("--hosts", !options.hosts.is_empty() && !is_loop),
    ];
    for (flag, _) in idle.iter().filter(|(_, is_idle)| *is_idle) {
        notes.refuse_file(format!("`{flag}` does not apply to {}", format.in_words()), "Leave it out.");
    }
    if options.no_gates && format == Format::Dagu {
        notes.warn_of_file("`--no-gates` does nothing for a Dagu workflow", "Its approvals always become gates.");
    }
}
