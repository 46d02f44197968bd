//! What an upgrade did and what is left to do, for a person and for a program.

use std::path::{Path, PathBuf};

use serde::Serialize;
use similar::TextDiff;

use super::compare::Age;
use super::library::{FileSet, MANIFEST};
use super::plan::Action;

#[derive(Serialize)]
pub struct Report {
    pub ok: bool,
    pub loops: Vec<LoopReport>,
    pub schema: Changes,
}

#[derive(Serialize)]
pub struct LoopReport {
    pub name: String,
    pub state: State,
    #[serde(flatten)]
    pub changes: Changes,
    /// What a person still has to do, in whole sentences.
    pub to_do: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    UpToDate,
    Upgraded,
    /// An edited file may lack changes that the library has made.
    NeedsMerge,
    Newer,
    Failed,
}

#[derive(Default, Serialize)]
pub struct Changes {
    /// A file is listed as changed only once the change has been made.
    pub files: Vec<FileReport>,
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct FileReport {
    pub path: PathBuf,
    pub action: Outcome,
    /// Why a file was kept, and what to do about it.
    pub note: Option<String>,
    /// The diff from the edited file to the library's version.
    pub diff: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Added,
    Replaced,
    Removed,
    Kept,
}

impl FileReport {
    /// `found` is the file's text before the upgrade.
    pub fn new(set: &FileSet, file: &str, path: PathBuf, action: &Action, found: &str) -> Self {
        let (outcome, note) = match action {
            Action::Add => (Outcome::Added, None),
            Action::Replace => (Outcome::Replaced, None),
            Action::Remove => (Outcome::Removed, None),
            Action::KeepEdited if !set.has_changed(file) => (Outcome::Kept, Some(ONLY_EDITED.to_owned())),
            Action::KeepEdited if file == MANIFEST => (Outcome::Kept, Some(EDITED_MANIFEST.to_owned())),
            Action::KeepEdited => (Outcome::Kept, Some(EDITED.to_owned())),
            Action::KeepUnused => (Outcome::Kept, Some(UNUSED.to_owned())),
            Action::KeepNeeded { by } => {
                (Outcome::Kept, Some(format!("The library has dropped it, but {by} still refers to it.")))
            }
        };
        let current = set.current.get(file).filter(|_| *action == Action::KeepEdited);
        Self { diff: current.map(|current| diff(&path, found, current)), path, action: outcome, note }
    }

    fn in_words(&self) -> String {
        let mut words = format!("  {:?} {}", self.action, self.path.display());
        words.extend(self.note.iter().map(|note| format!(". {note}")));
        words.extend(self.diff.iter().map(|diff| format!("\n\n{diff}")));
        words
    }
}

const EDITED: &str = "It has been edited. Lines with - are yours, and lines with + are the library's. Copy the \
                      library's changes into it, or delete it and upgrade again to get the library's version.";
const ONLY_EDITED: &str = "It has been edited, and the library has never changed it, so there is nothing to merge.";
const EDITED_MANIFEST: &str = "It has been edited. Lines with - are yours, and lines with + are the library's. Copy \
                               any changes that it lacks from the library, and keep your own settings.";
const UNUSED: &str = "It has been edited, but the loop no longer uses it, so your changes to it have no effect. \
                      Move what you need into the loop, and then delete it.";

fn diff(path: &Path, yours: &str, library: &str) -> String {
    let path = path.display().to_string();
    TextDiff::from_lines(yours, library).unified_diff().header(&path, &format!("{path} (library)")).to_string()
}

impl LoopReport {
    pub fn failed(name: &str, error: &anyhow::Error) -> Self {
        let changes = Changes { files: Vec::new(), error: Some(format!("{error:#}")) };
        Self { name: name.to_owned(), state: State::Failed, changes, to_do: Vec::new() }
    }

    pub fn newer(name: &str, installed: u32, library: u32) -> Self {
        let to_do = format!(
            "It is at revision {installed}, and this loopbot has only revision {library}. Install a later loopbot."
        );
        Self { name: name.to_owned(), state: State::Newer, changes: Changes::default(), to_do: vec![to_do] }
    }

    /// `age` is that of the copy before the upgrade. `edited` lists the edited files that the library has changed too,
    /// and `command` upgrades this loop.
    pub fn new(name: &str, age: &Age, changes: Changes, edited: &[&str], command: &str) -> Self {
        let has_changes = changes.files.iter().any(|file| file.action != Outcome::Kept);
        let is_manifest_edited = edited.contains(&MANIFEST);
        let mut to_do = Vec::new();
        if is_manifest_edited && changes.files.iter().any(|file| file.action == Outcome::Replaced) {
            to_do.push(
                "The replaced files were written for the library's manifest, so merge its changes before the next run."
                    .to_owned(),
            );
        }
        if let (Age::OlderRevision { library, .. }, true) = (age, is_manifest_edited) {
            to_do.push(format!(
                "Once the manifest has the library's changes, give it the line `# Library revision: {library}`, which \
                 ends the warning in `check`. Then run `{command}` again."
            ));
        }
        let state = if changes.error.is_some() {
            State::Failed
        } else if *age != Age::Current && !edited.is_empty() {
            State::NeedsMerge
        } else if has_changes {
            State::Upgraded
        } else {
            State::UpToDate
        };
        Self { name: name.to_owned(), state, changes, to_do }
    }

    fn in_words(&self) -> Vec<String> {
        let has_edits = self.changes.files.iter().any(|file| file.diff.is_some());
        let state = match self.state {
            // There is no telling which version an edited file started from.
            State::UpToDate if has_edits => "its unedited files are up to date",
            State::UpToDate => "up to date",
            State::Upgraded => "upgraded",
            State::NeedsMerge => "has edited files to merge by hand",
            State::Newer => "newer than this loopbot's library, so it was left alone",
            State::Failed => "failed",
        };
        let mut lines = vec![format!("{}: {state}", self.name)];
        lines.extend(self.changes.in_words());
        lines.extend(self.to_do.iter().map(|to_do| format!("  To do: {to_do}")));
        lines
    }
}

impl Changes {
    fn in_words(&self) -> Vec<String> {
        let error = self.error.iter().map(|error| format!("  Error: {error}"));
        self.files.iter().map(FileReport::in_words).chain(error).collect()
    }
}

impl Report {
    pub fn in_words(&self) -> String {
        if self.loops.is_empty() {
            return "No installed loop came from the library, so there is nothing to upgrade.".into();
        }
        let mut lines: Vec<_> = self.loops.iter().flat_map(LoopReport::in_words).collect();
        let schema = self.schema.in_words();
        lines.extend((!schema.is_empty()).then(|| "The schema for editors:".to_owned()));
        lines.extend(schema);
        lines.join("\n")
    }
}
