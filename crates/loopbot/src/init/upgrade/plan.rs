//! Decides what an upgrade does with each file of a copied loop. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::library::{FileSet, Files, MANIFEST};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// The library has the file, and the copy does not.
    Add,
    /// The file is an earlier version that nobody has edited.
    Replace,
    /// The library has dropped the file, nobody has edited it, and nothing needs it.
    Remove,
    /// The file matches no version that the library has had.
    KeepEdited,
    /// The library has dropped the file, but the file `by` still needs it.
    KeepNeeded { by: String },
    /// The library has dropped the file, and the loop no longer uses it, but it has been edited.
    KeepUnused,
}

/// An action for each file that differs from the library. Files that the library never had are left out.
///
/// `needed_elsewhere` maps files of this loop to a link, or a file of another loop, that needs them.
pub fn plan(set: &FileSet, found: &Files, needed_elsewhere: &BTreeMap<String, String>) -> BTreeMap<String, Action> {
    let mut actions = BTreeMap::new();
    for (file, current) in &set.current {
        let action = match found.get(file) {
            None => Action::Add,
            Some(text) if text == current => continue,
            Some(text) if set.is_unedited(file, text) => Action::Replace,
            Some(_) => Action::KeepEdited,
        };
        actions.insert(file.clone(), action);
    }

    let upgraded = Upgraded::new(set, found);
    let used = upgraded.needed_by([MANIFEST]);
    let is_removable = |file: &str, text: &str| {
        is_dropped(set, file) && set.is_unedited(file, text) && !needed_elsewhere.contains_key(file)
    };
    let kept = upgraded.files.iter().filter(|(file, text)| !is_removable(file, text)).map(|(file, _)| *file);
    let needed = upgraded.needed_by(kept);
    for (file, text) in found.iter().filter(|(file, _)| is_dropped(set, file)) {
        let user = used.get(file.as_str()).copied().or(needed_elsewhere.get(file).map(String::as_str));
        let action = match (user, needed.get(file.as_str()).copied()) {
            (Some(by), _) => Action::KeepNeeded { by: by.to_owned() },
            _ if !set.is_unedited(file, text) => Action::KeepUnused,
            (None, Some(by)) => Action::KeepNeeded { by: by.to_owned() },
            (None, None) => Action::Remove,
        };
        actions.insert(file.clone(), action);
    }
    actions
}

pub fn is_dropped(set: &FileSet, file: &str) -> bool {
    set.has_had(file) && !set.current.contains_key(file)
}

/// Whether `text` has `path` as a whole word, so that `reinspect.sh` does not count as `inspect.sh`.
pub fn names(text: &str, path: &str) -> bool {
    let is_part_of_a_name = |c: char| c.is_alphanumeric() || c == '_';
    text.match_indices(path).any(|(start, _)| {
        !text[..start].ends_with(is_part_of_a_name) && !text[start + path.len()..].starts_with(is_part_of_a_name)
    })
}

/// The loop's files as they will be once the additions and replacements are made.
struct Upgraded<'a> {
    set: &'a FileSet,
    files: BTreeMap<&'a str, &'a str>,
}

impl<'a> Upgraded<'a> {
    fn new(set: &'a FileSet, found: &'a Files) -> Self {
        let staying = found.iter().filter(|(file, text)| is_dropped(set, file) || !set.is_unedited(file, text));
        let files = set.current.iter().chain(staying).map(|(file, text)| (file.as_str(), text.as_str())).collect();
        Self { set, files }
    }

    /// Maps each file that `roots` refer to, directly or through other files, to one file that refers to it.
    fn needed_by(&self, roots: impl IntoIterator<Item = &'a str>) -> BTreeMap<&'a str, &'a str> {
        let mut to_visit: BTreeSet<&str> = roots.into_iter().collect();
        let mut needed = BTreeMap::new();
        while let Some(user) = to_visit.pop_first() {
            for &file in self.files.keys() {
                if file != user && !needed.contains_key(file) && self.needs(user, file) {
                    needed.insert(file, user);
                    to_visit.insert(file);
                }
            }
        }
        needed
    }

    fn needs(&self, user: &str, file: &str) -> bool {
        let Some(text) = self.files.get(user) else { return false };
        // A file of today's library may mention a dropped file in a comment, but it never needs one.
        let is_current = self.set.current.get(user).is_some_and(|current| current == text);
        // A script may reach a file in a subfolder by any relative path, so only the last part is compared.
        let file_name = file.rsplit('/').next().unwrap_or(file);
        !(is_current && is_dropped(self.set, file)) && names(text, file_name)
    }
}
