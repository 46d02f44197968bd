//! Opens a path that a model gives, inside the tree and nowhere else.
//!
//! Each folder is opened from its parent and no link is followed, so swapping a folder for a link cannot lead outside.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use loopbot_model::text;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

pub(super) const MOST_FILE_BYTES: usize = 4 * 1024 * 1024;
const MOST_PATH_BYTES: usize = 1000;

/// A relative path with no `..` and no `.git`. It is empty for the top folder.
pub(super) struct TreePath(String);

impl TreePath {
    pub fn new(path: &str) -> Result<Self, String> {
        if path.len() > MOST_PATH_BYTES || path.contains(char::is_control) || text::first_hidden(path).is_some() {
            return Err("The path is too long, or has a hidden character.".into());
        }
        let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if path.starts_with('/') || parts.contains(&"..") {
            return Err("Give a path from the top of the repository, with no `..` and no leading `/`.".into());
        }
        if parts.iter().any(|part| part.eq_ignore_ascii_case(".git")) {
            return Err("`.git` is off limits.".into());
        }
        Ok(Self(parts.join("/")))
    }

    pub fn as_path(&self) -> &Path {
        Path::new(&self.0)
    }

    pub fn read(&self, root: &Path) -> Result<String, String> {
        let mut bytes = Vec::new();
        let file = self.open(root, OFlag::O_RDONLY)?;
        file.take(MOST_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| self.failed(&error))?;
        if bytes.len() > MOST_FILE_BYTES {
            return Err(format!("`{self}` is larger than {MOST_FILE_BYTES} bytes."));
        }
        String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or(format!("`{self}` is not UTF-8 text."))
    }

    /// Opens the file. With `O_CREAT`, it also makes the file's folders.
    pub fn open(&self, root: &Path, flags: OFlag) -> Result<File, String> {
        let (folder, name) = self.folder(root, flags.contains(OFlag::O_CREAT))?;
        // Opening a pipe would wait for its other end.
        let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let opened = openat(folder, &name, flags, Mode::from_bits_truncate(0o644));
        let file = File::from(opened.map_err(|errno| self.refused(errno))?);
        let found = file.metadata().map_err(|error| self.failed(&error))?;
        if found.is_file() { Ok(file) } else { Err(self.refused(Errno::EISDIR)) }
    }

    pub fn delete(&self, root: &Path) -> Result<(), String> {
        self.open(root, OFlag::O_RDONLY)?;
        let (folder, name) = self.folder(root, false)?;
        unlinkat(folder, &name, UnlinkatFlags::NoRemoveDir).map_err(|errno| self.refused(errno))
    }

    pub fn failed(&self, error: &io::Error) -> String {
        format!("`{self}` cannot be used: {error}.")
    }

    /// Opens the folder that holds the file, and returns it with the file's name.
    fn folder(&self, root: &Path, make: bool) -> Result<(OwnedFd, PathBuf), String> {
        let mut parts = self.as_path().iter();
        let name = parts.next_back().ok_or("Give the path of a file.")?;
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let descend = |folder: OwnedFd, part| {
            if make
                && let Err(errno) = mkdirat(&folder, part, Mode::from_bits_truncate(0o755))
                && errno != Errno::EEXIST
            {
                return Err(errno);
            }
            openat(folder, part, flags, Mode::empty())
        };
        let folder = open(root, flags, Mode::empty()).and_then(|top| parts.try_fold(top, descend));
        Ok((folder.map_err(|errno| self.refused(errno))?, name.into()))
    }

    fn refused(&self, errno: Errno) -> String {
        match errno {
            Errno::ENOENT => format!("`{self}` does not exist."),
            Errno::ELOOP => format!("`{self}` is a symbolic link, and those are not followed."),
            Errno::ENOTDIR => format!("A folder in `{self}` is really a file or a symbolic link."),
            Errno::EISDIR | Errno::ENXIO => format!("`{self}` is not a regular file."),
            _ => self.failed(&errno.into()),
        }
    }
}

impl std::fmt::Display for TreePath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
