//! Turns what differs in a tree into one commit, and a patch that shows all of it.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::path::{Path, PathBuf};

use loopbot_model::{Diff, text};

use super::git::{Entry, records};
use super::{Tree, disk};

/// Keeps a huge file out of the git dir, which outlives the run.
const MOST_FILE_BYTES: u64 = 16 * 1024 * 1024;

impl Tree {
    /// Commits the tree's changes and returns their diff, or `None` if there are none. An error, such as that for a
    /// binary file, is worded to follow "the answer was refused: ".
    pub async fn freeze(&self, message: &str) -> Result<Option<Diff>, String> {
        let place = &self.place;
        let _alone = place.locks.files.write().await;
        // A fresh index makes git compare every file by its content, and none by its size and time.
        let index = place.git_dir.join("freeze");
        let stale = [index.clone(), index.with_extension("lock")];
        place.on_disk(move |place| disk::open_up(&place.root)).await?;
        place.on_disk(move |_| stale.iter().try_for_each(|path| disk::remove(path))).await?;
        let git = || place.git().index(&index);
        git().run(&["read-tree", &self.base]).await?;
        let files = self.vet(place.ls_files(git()).paths(&["--modified", "--others"]).await?).await?;
        if files.is_empty() {
            return Ok(None);
        }
        let names: String = files.iter().flat_map(|file| [file, "\0"]).collect();
        git().input(names).run(&["update-index", "--add", "--remove", "--replace", "-z", "--stdin"]).await?;
        let tree = git().line(&["write-tree"]).await?;
        let patch = self.patch(&tree, &files).await?;

        let message = format!("{}\n", message.replace('\0', "").trim_end());
        let commit = git().input(message).line(&["commit-tree", "-p", &self.base, &tree]).await?;
        git().run(&["update-ref", &format!("refs/loopbot/{commit}"), &commit]).await?;
        Ok(Some(Diff { commit, git_dir: place.git_dir.clone(), files: files.into_iter().collect(), patch }))
    }

    /// Makes the checks that are possible before anything is stored, and returns the names of the changed files.
    async fn vet(&self, changed: Vec<PathBuf>) -> Result<BTreeSet<String>, String> {
        if let Some(submodule) = self.filled_submodules().await?.first() {
            return Err(unshowable(submodule, "is a submodule"));
        }
        let before = self.place.entries(&self.base).await?;
        let found = self.place.on_disk(|place| {
            changed.into_iter().map(|path| Ok((disk::look(&place.root.join(&path))?, path))).collect()
        });
        let found: Vec<(Option<Metadata>, PathBuf)> = found.await?;
        let mut files = BTreeSet::new();
        let mut least_bytes = 0;
        for (now, path) in found {
            let before = before.get(&path);
            let now = now.as_ref();
            let name = showable_name(&path, before, now).map_err(|what| unshowable(&path, what))?;
            least_bytes += name.len() as u64 + now.filter(|_| before.is_none()).map_or(0, Metadata::len);
            files.insert(name.to_owned());
        }
        if least_bytes > Diff::MOST_BYTES as u64 { Err(too_long(&files)) } else { Ok(files) }
    }

    async fn patch(&self, tree: &str, files: &BTreeSet<String>) -> Result<String, String> {
        let diff = async |form: &[&str]| {
            let plain = ["diff-tree", "-r", "--no-renames", "--no-ext-diff", "--no-textconv"];
            self.place.git().run(&[&plain, form, &[&self.base, tree]].concat()).await
        };
        let counts = diff(&["--numstat", "-z"]).await?;
        let mut stored = BTreeSet::new();
        for record in records(&counts).map(String::from_utf8_lossy) {
            let name = record.splitn(3, '\t').last().unwrap_or_default();
            if record.starts_with('-') {
                return Err(unshowable(name, "is binary"));
            }
            stored.insert(name.to_owned());
        }
        // Git passes over some names, such as `.GIT`, with only a warning.
        if let Some(name) = files.symmetric_difference(&stored).next() {
            return Err(format!("git cannot store `{name}` as it is"));
        }
        let Ok(patch) = String::from_utf8(diff(&["--patch"]).await?) else {
            return Err("the change holds text that is not UTF-8, which a card cannot show".into());
        };
        let patch = shorten(&patch);
        if patch.len() > Diff::MOST_BYTES {
            return Err(too_long(files));
        }
        let added = patch.lines().filter(|line| line.starts_with('+')).flat_map(|line| line.split('\t'));
        if let Some(hidden) = added.filter_map(text::first_hidden).next().or(patch.contains('\0').then_some('\0')) {
            return Err(format!(
                "the change holds the character U+{:04X}, which a card cannot show",
                u32::from(hidden)
            ));
        }
        if self.secrets.redact_code(&patch) != patch {
            return Err("the change would show a secret, such as a password or a private key; \
                        add none, and leave the lines around one alone"
                .into());
        }
        Ok(patch)
    }
}

/// Returns the file's name, if a card can show a change to that file. An error is worded to follow the name.
fn showable_name<'a>(path: &'a Path, before: Option<&Entry>, now: Option<&Metadata>) -> Result<&'a str, &'static str> {
    let name = path.to_str().ok_or("has a name that is not UTF-8")?;
    if name.contains(char::is_control) || text::first_hidden(name).is_some() {
        Err("has a hidden character in its name")
    } else if before.is_some_and(Entry::is_link) || now.is_some_and(Metadata::is_symlink) {
        Err("is a symbolic link")
    } else if before.is_some_and(Entry::is_submodule) {
        Err("is a submodule")
    } else if name.ends_with('/') {
        Err("is a repository of its own")
    } else if now.is_some_and(|now| now.len() > MOST_FILE_BYTES) {
        Err("is too large")
    } else {
        Ok(name)
    }
}

fn unshowable(path: impl AsRef<Path>, what: &str) -> String {
    format!("`{}` {what}, so a card cannot show the change", text::one_line(&path.as_ref().to_string_lossy(), 200))
}

fn too_long(files: &BTreeSet<String>) -> String {
    let files = text::list(files, 5);
    let most = Diff::MOST_BYTES;
    format!("the change to {files} is longer than the {most} bytes that a card can show; make a smaller one")
}

/// Drops the lines of git's headers that say nothing which `---` and `+++` do not.
fn shorten(patch: &str) -> String {
    let mut short = String::new();
    let mut header = Vec::new();
    // Every line of content has a prefix, so none can pass for the start of a header.
    for line in patch.split_inclusive('\n').filter(|line| !line.starts_with("index ")) {
        if line.starts_with("diff --git ") {
            short.extend(header.drain(..));
            header.push(line);
        } else if header.is_empty() {
            short.push_str(line);
        } else if line.starts_with("--- ") {
            let plain = header[1..].iter().all(|line| line.ends_with(" file mode 100644\n"));
            short.extend(header.drain(..).filter(|_| !plain));
            short.push_str(line);
        } else {
            header.push(line);
        }
    }
    short.extend(header);
    short
}
