//! Puts a tree back, whatever was done in it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::make::is_an_id;
use super::{Tree, WorktreePaths, disk};

impl Tree {
    /// Resets the tree to the checkout's commit, or else to the base commit. Only files that git ignores are kept.
    ///
    /// `HEAD` and the index stay at the base, so that a step's `git status` shows the whole change.
    pub async fn reset(&self) -> Result<(), String> {
        let place = &self.place;
        let commit = self.commit.as_ref().unwrap_or(&self.base);
        if !is_an_id(commit) {
            return Err(format!("`{commit}` is not the id of a commit"));
        }
        let _alone = place.locks.files.write().await;
        place.on_disk(WorktreePaths::tidy).await?;
        place.git().run(&["read-tree", "--reset", commit]).await?;

        // Untracked files are removed first, because one of them may be a link in the place of a folder.
        let strays = place.ls_files(place.git()).paths(&["--others"]).await?;
        place.on_disk(move |place| strays.iter().try_for_each(|stray| remove_stray(&place.root, stray))).await?;
        for submodule in self.filled_submodules().await? {
            place.on_disk(move |place| disk::remove(&place.root.join(submodule))).await?;
        }

        place.git().run(&["read-tree", "--reset", "-u", commit]).await?;
        place.git().run(&["read-tree", "--reset", &self.base]).await?;
        place.git().run(&["update-ref", "--no-deref", "HEAD", &self.base]).await.map(drop)
    }

    /// Returns the submodule folders that are not empty. Submodules are not checked out, and git would not see what is
    /// put in their folders.
    pub(super) async fn filled_submodules(&self) -> Result<Vec<PathBuf>, String> {
        let entries = self.place.entries(&self.base).await?;
        let filled = self.place.on_disk(move |place| {
            let root = place.root.canonicalize()?;
            let mut filled = Vec::new();
            for (name, _) in entries.into_iter().filter(|(_, entry)| entry.is_submodule()) {
                let path = root.join(&name);
                let is_a_folder = disk::look(&path)?.is_some_and(|found| found.is_dir());
                if is_a_folder && path.canonicalize()? == path && fs::read_dir(&path)?.next().is_some() {
                    filled.push(name);
                }
            }
            Ok(filled)
        });
        filled.await
    }
}

impl WorktreePaths {
    fn tidy(&self) -> io::Result<()> {
        disk::open_up(&self.root)?;
        let pointer = self.root.join(".git");
        // The lock files may be left over from a git process that was cut short.
        for path in [&pointer, &self.scratch, &self.git_dir.join("index.lock"), &self.git_dir.join("HEAD.lock")] {
            disk::remove(path)?;
        }
        fs::write(pointer, [b"gitdir: ", self.git_dir.as_os_str().as_bytes(), b"\n"].concat())
    }
}

/// Removes an untracked file, and the folders that this leaves empty.
fn remove_stray(root: &Path, stray: &Path) -> io::Result<()> {
    disk::remove(&root.join(stray))?;
    for folder in stray.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
        match fs::remove_dir(root.join(folder)) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => break,
            removed => removed?,
        }
    }
    Ok(())
}
