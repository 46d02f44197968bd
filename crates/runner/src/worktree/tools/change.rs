//! The tools that write.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::fcntl::OFlag;

use super::path::{MOST_FILE_BYTES, TreePath};
use crate::worktree::Tree;

const MOST_NEW_BYTES: usize = 256 * 1024;

impl Tree {
    pub(super) async fn write(
        &self,
        file: TreePath,
        content: String,
        executable: Option<bool>,
    ) -> Result<String, String> {
        fits(&content)?;
        self.change(file, move |root, file| put(root, file, &content, executable).map(|()| "Wrote")).await
    }

    pub(super) async fn edit(&self, file: TreePath, old: String, new: String) -> Result<String, String> {
        fits(&new)?;
        let edit = self.change(file, move |root, file| {
            let text = file.read(root)?;
            let Some(at) = text.find(&old).filter(|_| !old.is_empty()) else {
                return Err(format!("`old` is not in `{file}`. Copy it exactly, with its spaces and line breaks."));
            };
            if text.rfind(&old) != Some(at) {
                return Err(format!("`old` is in `{file}` more than once. Add some of the text around it."));
            }
            let text = text.replacen(&old, &new, 1);
            if text.len() > MOST_FILE_BYTES {
                return Err(format!("`{file}` would be larger than {MOST_FILE_BYTES} bytes."));
            }
            put(root, file, &text, None).map(|()| "Edited")
        });
        edit.await
    }

    pub(super) async fn delete(&self, file: TreePath) -> Result<String, String> {
        self.change(file, |root, file| file.delete(root).map(|()| "Deleted")).await
    }

    /// Makes a change to a file. It refuses one that no diff would show, since that could make tests pass unseen.
    async fn change(
        &self,
        file: TreePath,
        work: impl FnOnce(&Path, &TreePath) -> Result<&'static str, String> + Send + 'static,
    ) -> Result<String, String> {
        let path = file.as_path();
        let entries = self.place.entries(&self.base).await?;
        if path.ancestors().any(|path| entries.get(path).is_some_and(|entry| entry.is_submodule())) {
            return Err(format!("`{file}` belongs to a submodule, which cannot be changed."));
        }
        if path.file_name().is_some() && !entries.contains_key(path) && self.place.ignores(path).await? {
            return Err(format!("Git ignores `{file}`, so nobody would see the change. Use another path."));
        }
        // The lock is exclusive, as a model may send two edits of one file at once.
        let _alone = self.place.locks.files.write().await;
        self.in_root(move |root| Ok(format!("{} `{file}`.", work(root, &file)?))).await
    }
}

fn fits(text: &str) -> Result<(), String> {
    if text.len() > MOST_NEW_BYTES || text.contains('\0') {
        return Err(format!("Write at most {MOST_NEW_BYTES} bytes of text, with no NUL character."));
    }
    Ok(())
}

fn put(root: &Path, file: &TreePath, text: &str, executable: Option<bool>) -> Result<(), String> {
    let mut opened = file.open(root, OFlag::O_WRONLY | OFlag::O_CREAT)?;
    let mode = executable.map(|executable| Permissions::from_mode(if executable { 0o755 } else { 0o644 }));
    let written = opened.set_len(0).and_then(|()| opened.write_all(text.as_bytes()));
    written.and_then(|()| mode.map_or(Ok(()), |mode| opened.set_permissions(mode))).map_err(|error| file.failed(&error))
}
