//! The loop's files. Each is read once, so the bytes that are checked are the bytes that run.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use loopbot_model::{Sha256, SnapshotFile, text};
use walkdir::WalkDir;

use crate::find::Location;
use crate::problem::{Problem, Problems};
use crate::read::At;

const LARGEST_MANIFEST: usize = 256 * 1024;
/// The total size is limited because every run stores a copy of the files.
const MOST_BYTES: usize = 8 * 1024 * 1024;
const MOST_FILES: usize = 1000;

pub(crate) struct Folder<'a> {
    location: &'a Location,
    files: BTreeMap<String, SnapshotFile>,
}

impl<'a> Folder<'a> {
    /// Reads the manifest, and returns its text too.
    pub fn open(location: &'a Location) -> Result<(Self, String), Problem> {
        let refuse = |message: String, help| Problem::in_file(&location.file, message, help);
        let file = read(&location.file, LARGEST_MANIFEST).map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => refuse(
                format!("the manifest is larger than {} KiB", LARGEST_MANIFEST / 1024),
                "Move long scripts and schemas into files of their own.",
            ),
            _ => refuse(format!("cannot read the manifest: {error}"), "Check the path, and who may read it."),
        })?;
        let text =
            text::decode(&file.bytes).map_err(|why| refuse(format!("the manifest {why}"), "Save it as UTF-8."))?;
        let file = SnapshotFile { bytes: text.clone().into_bytes(), ..file };
        Ok((Self { location, files: BTreeMap::from([(location.file_name(), file)]) }, text))
    }

    /// If the loop has its own folder, reads every file in it, since the loop's scripts may use any of them.
    pub fn take_the_rest(&mut self, problems: &mut Problems) {
        if self.location.owns_folder
            && let Err(message) = self.walk()
        {
            problems.file_error(message, "Each run keeps a copy of the loop's folder. Move out what it does not need.");
            // Clearing frees the size allowance, so that the files that steps name can still be checked.
            self.files.clear();
        }
    }

    fn walk(&mut self) -> Result<(), String> {
        let root = &self.location.folder;
        // In a Kubernetes ConfigMap each file is a link into `..data`, itself a link to `..TIMESTAMP`.
        let skipped = |name: &str| name == ".git" || name.starts_with("..");
        let walk = WalkDir::new(root).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
        for (count, entry) in walk.filter_entry(|entry| !skipped(&entry.file_name().to_string_lossy())).enumerate() {
            if count >= MOST_FILES {
                return Err(format!("the loop's folder holds more than {MOST_FILES} files"));
            }
            let entry = match entry {
                Ok(entry) if entry.file_type().is_file() => entry,
                Ok(_) => continue,
                // This is a link to nothing, such as an editor's lock.
                Err(error) if error.io_error().is_some_and(|why| why.kind() == io::ErrorKind::NotFound) => continue,
                Err(error) => return Err(format!("cannot read the loop's folder: {error}")),
            };
            let path = entry.path().strip_prefix(root).unwrap_or(entry.path());
            let key = path.to_str().ok_or_else(|| format!("the name of {} is not UTF-8", path.display()))?;
            self.take(key).map_err(|error| cannot_take(key, &error))?;
        }
        Ok(())
    }

    fn take(&mut self, key: &str) -> io::Result<&SnapshotFile> {
        if !self.files.contains_key(key) {
            let used: usize = self.files.values().map(|file| file.bytes.len()).sum();
            let mut file = read(&self.location.folder.join(key), MOST_BYTES.saturating_sub(used))?;
            if looks_like_a_script(key, &file) {
                tidy(&mut file);
            }
            self.files.insert(key.to_owned(), file);
        }
        Ok(&self.files[key])
    }

    /// The text of a file that the manifest names. `noun` says what it is.
    pub fn text(&mut self, path: &At<String>, noun: &str, problems: &mut Problems) -> Option<String> {
        let root = &self.location.folder;
        let written = path.as_str();
        let (message, help) = match within(written).map(|key| (self.take(&key), key)) {
            None => (
                format!("the {noun} `{written}` is outside the loop's folder"),
                "A run works from a copy of the loop's own files. Move it, or link to it, beside the manifest.".into(),
            ),
            Some((Ok(file), _)) => match text::decode(&file.bytes) {
                Ok(text) => return Some(text),
                Err(why) => (format!("the {noun} `{written}` {why}"), "Save it as UTF-8.".into()),
            },
            Some((Err(error), key)) if error.kind() == io::ErrorKind::NotFound => {
                (format!("there is no {noun} `{written}`"), help_for_missing(root, &key, noun))
            }
            Some((Err(error), key)) => (cannot_take(&key, &error), "Name a text file that loopbot may read.".into()),
        };
        problems.error(path.span, message, help);
        None
    }

    pub fn take_script(&mut self, path: &At<String>, problems: &mut Problems) {
        let taken = self.text(path, "script", problems).and_then(|_| self.files.get_mut(&within(path)?));
        taken.into_iter().for_each(tidy);
    }

    /// The text of each file that has been read, apart from the manifest.
    pub fn texts(&self) -> impl Iterator<Item = String> {
        let manifest = self.location.file_name();
        self.files.iter().filter(move |(name, _)| **name != manifest).map(|(_, file)| text::decode_lossy(&file.bytes))
    }

    pub fn sha256(&self) -> Sha256 {
        Sha256::of_parts(self.files.iter().flat_map(|(name, file)| [name.as_bytes(), &file.bytes]))
    }

    pub fn into_files(self) -> BTreeMap<String, SnapshotFile> {
        self.files
    }
}

/// Removes `.` and `..` from a relative path. Returns `None` if the path leaves its folder, or is that folder.
pub(crate) fn within(path: &str) -> Option<String> {
    if path.starts_with(['/', '~']) {
        return None;
    }
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            _ => parts.push(part),
        }
    }
    (!parts.is_empty()).then(|| parts.join("/"))
}

fn read(path: &Path, most: usize) -> io::Result<SnapshotFile> {
    let metadata = fs::metadata(path)?;
    // Opening a pipe would wait for ever.
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    if File::open(path)?.take(most as u64 + 1).read_to_end(&mut bytes)? > most {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(SnapshotFile { bytes, executable: metadata.permissions().mode() & 0o111 != 0 })
}

fn cannot_take(key: &str, error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::FileTooLarge => format!("`{key}` takes the loop's files over {} MiB", MOST_BYTES >> 20),
        _ => format!("cannot read `{key}`: {error}"),
    }
}

/// Converts a script to plain UTF-8 with LF line ends. A shell would read a byte-order mark as a command, and a
/// carriage return as part of each line.
fn tidy(script: &mut SnapshotFile) {
    if let Ok(text) = text::decode(&script.bytes) {
        script.bytes = text.into_bytes();
    }
}

fn looks_like_a_script(name: &str, file: &SnapshotFile) -> bool {
    name.ends_with(".sh") || text::decode_lossy(&file.bytes[..file.bytes.len().min(8)]).starts_with("#!")
}

fn help_for_missing(root: &Path, key: &str, noun: &str) -> String {
    if noun == "script" && key.contains(char::is_whitespace) {
        return "`script` names one file, with no arguments. For a command, use `run`.".into();
    }
    let nearby = WalkDir::new(root).min_depth(1).max_depth(3).into_iter().flatten().take(MOST_FILES);
    let nearby: Vec<String> =
        nearby.filter_map(|entry| Some(entry.path().strip_prefix(root).ok()?.to_str()?.to_owned())).collect();
    let elsewhere = nearby.iter().map(String::as_str).filter(|path| path.ends_with(&format!("/{key}"))).min();
    let others = nearby.iter().map(String::as_str).filter(|path| *path != key);
    match text::closest(key, others).or(elsewhere) {
        Some(meant) => format!("Did you mean `{meant}`?"),
        None => "Create it. Paths are relative to the manifest.".into(),
    }
}
