//! Whether an installed loop is a copy of a library loop, and whether that copy is older. It does no I/O.

use super::header::{self, BadRevision};
use super::library::{FileSet, Files, MANIFEST};

#[derive(Debug, PartialEq, Eq)]
pub enum Age {
    /// Someone's own loop, which only has the same name.
    Unrelated,
    /// Its manifest is at an earlier revision.
    OlderRevision { installed: u32, library: u32 },
    /// These unedited files are earlier versions.
    OlderFiles(Vec<String>),
    /// It may have been edited, but nothing in it is known to be old.
    Current,
    /// It came from a later loopbot.
    Newer { installed: u32, library: u32 },
}

pub fn age(set: &FileSet, found: &Files) -> Result<Age, BadRevision> {
    let manifest = found.get(MANIFEST).map_or("", String::as_str);
    let is_a_copy = header::stated_revision(manifest)?.is_some()
        || found.iter().any(|(file, text)| set.is_unedited(file, text))
        || header::objective(manifest).is_some_and(|objective| set.has_had_objective(&objective));
    if !is_a_copy {
        return Ok(Age::Unrelated);
    }
    let installed = header::revision(manifest)?;
    let library = header::revision(set.current.get(MANIFEST).map_or("", String::as_str))?;
    let older_files: Vec<_> = found
        .iter()
        .filter(|(file, text)| set.is_unedited(file, text) && set.current.get(*file).is_some_and(|now| now != *text))
        .map(|(file, _)| file.clone())
        .collect();
    Ok(if installed > library {
        Age::Newer { installed, library }
    } else if installed < library {
        Age::OlderRevision { installed, library }
    } else if older_files.is_empty() {
        Age::Current
    } else {
        Age::OlderFiles(older_files)
    })
}
