//! Whether a step changed any file in its working folder.

use std::fs;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use loopbot_model::Sha256;
use walkdir::{DirEntry, WalkDir};

use crate::blocking;

const MOST_ENTRIES: usize = 20_000;
/// Larger files, and all that come after `MOST_READ` bytes, are compared by size and time.
const SMALL: u64 = 256 * 1024;
const MOST_READ: u64 = 64 * 1024 * 1024;

pub(crate) struct FolderWatcher {
    root: PathBuf,
    data_dir: PathBuf,
    before: Option<Sha256>,
}

impl FolderWatcher {
    pub async fn begin(root: &Path, data_dir: &Path) -> Self {
        let watch = Self { root: root.to_owned(), data_dir: data_dir.to_owned(), before: None };
        Self { before: watch.look().await, ..watch }
    }

    /// Whether any file has changed. If in doubt it says yes, since a run must not be stopped as idle on a guess.
    pub async fn changed(self) -> bool {
        self.before.is_none() || self.look().await != self.before
    }

    async fn look(&self) -> Option<Sha256> {
        let root = self.root.clone();
        let data_dir = self.data_dir.clone();
        let found = blocking(move || fingerprint(&root, &data_dir, MOST_ENTRIES)).await;
        found.inspect_err(|error| tracing::info!(root = %self.root.display(), %error, "counted as changed")).ok()
    }
}

fn fingerprint(root: &Path, data_dir: &Path, most_entries: usize) -> io::Result<Sha256> {
    // The bot's own logs and database change all the time, and may lie inside a `working_dir`.
    let root = root.canonicalize()?;
    let data_dir = data_dir.canonicalize()?;
    let walk = WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter();
    let mut parts = Vec::new();
    let mut may_read = MOST_READ;
    for entry in walk.filter_entry(|entry| entry.path() != data_dir) {
        if parts.len() == most_entries {
            return Err(io::Error::other(format!("it holds more than {most_entries} files")));
        }
        let described = entry.map_err(io::Error::from).and_then(|entry| describe(&entry, &mut may_read));
        // An unreadable entry counts as unchanged for as long as it gives the same error.
        parts.push(described.unwrap_or_else(|error| Sha256::of(error.to_string())));
    }
    Ok(Sha256::of_parts(parts.iter().map(Sha256::bytes)))
}

fn describe(entry: &DirEntry, may_read: &mut u64) -> io::Result<Sha256> {
    let found = entry.metadata()?;
    let content = if found.is_symlink() {
        fs::read_link(entry.path())?.into_os_string().into_vec()
    } else if !found.is_file() {
        Vec::new()
    } else if found.len() <= SMALL.min(*may_read) {
        *may_read -= found.len();
        fs::read(entry.path())?
    } else {
        format!("{} {} {}", found.len(), found.mtime(), found.mtime_nsec()).into_bytes()
    };
    Ok(Sha256::of_parts([entry.path().as_os_str().as_bytes(), &found.mode().to_be_bytes(), &content]))
}

#[cfg(test)]
mod tests {
    use loopbot_model::StepWork;

    use super::*;
    use crate::testing::{World, step};

    #[tokio::test]
    async fn only_a_real_difference_is_a_change() {
        let world = World::new();
        for (code, changed) in [
            ("echo one >a", true),
            ("echo one >a; echo noise", false),
            ("echo two >a", true),
            ("mkdir d; mv a d/a", true),
            ("mkfifo pipe; ln -s nowhere link; head -c 300000 /dev/zero >big", true),
            (":", false),
            ("touch -t 200101010000 big", true),
            ("rm d/a", true),
        ] {
            let ran = world.run(StepWork { watch_files: true, ..step(code) }).await;
            assert_eq!((ran.passed(), ran.changed_files), (true, changed), "{code}");
        }
    }

    #[tokio::test]
    async fn the_bots_own_files_are_no_change() {
        let world = World::new();
        let working_dir = Some(world.dir.path().to_owned());
        assert!(!world.run(StepWork { watch_files: true, working_dir, ..step("echo logged") }).await.changed_files);
    }

    #[test]
    fn the_walk_is_bounded() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir_all(dir.path().join("a/b/c")).unwrap();
        assert!(fingerprint(dir.path(), Path::new("/"), 3).is_ok());
        assert!(fingerprint(dir.path(), Path::new("/"), 2).is_err());
    }
}
