//! Says whether the manifests may have changed, so that a folder at rest is not read again.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

/// The kernel does not report every change: an edit on another machine of a network filesystem is one that it misses.
const LONGEST_REST: Duration = Duration::from_secs(15);

pub(super) struct Watcher {
    /// `None` if the kernel cannot watch every path. The folder then always counts as changed.
    inotify: Option<Inotify>,
    /// Where the folder led when the watches were last set, and when that was. A deploy may swap a link above it.
    armed: Option<(PathBuf, Instant)>,
}

fn warn(error: Errno) {
    tracing::warn!(%error, "cannot watch the manifests, so they are scanned each second; raise fs.inotify's limits");
}

impl Watcher {
    pub fn new() -> Self {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).map_err(warn).ok();
        Self { inotify, armed: None }
    }

    /// Whether nothing has changed since [`Self::watch`].
    pub fn is_at_rest(&mut self, folder: &Path) -> bool {
        let (Some(inotify), Some((target, since))) = (&self.inotify, &self.armed) else { return false };
        let events = std::iter::repeat_with(|| inotify.read_events()).take_while(Result::is_ok).count();
        if events > 0 || since.elapsed() >= LONGEST_REST || !folder.canonicalize().is_ok_and(|now| now == *target) {
            self.armed = None;
        }
        self.armed.is_some()
    }

    /// Watches the folder, the folders in it, and these files. Call it before they are read, so that no change is missed.
    pub fn watch<'p>(&mut self, folder: &Path, files: impl Iterator<Item = &'p PathBuf>) {
        let (Some(inotify), Ok(target), Ok(entries)) = (&self.inotify, folder.canonicalize(), folder.read_dir()) else {
            return;
        };
        let reads = AddWatchFlags::IN_ACCESS | AddWatchFlags::IN_OPEN | AddWatchFlags::IN_CLOSE_NOWRITE;
        let mut paths = entries.flatten().map(|entry| entry.path()).chain([target.clone()]).chain(files.cloned());
        // A path that has gone or cannot be read is for the scan to report.
        let is_refused = |path: PathBuf| {
            inotify.add_watch(&path, AddWatchFlags::IN_ALL_EVENTS - reads).err().filter(|error| *error == Errno::ENOSPC)
        };
        if paths.find_map(is_refused).map(warn).is_some() {
            self.inotify = None;
        }
        self.armed = Some((target, Instant::now()));
    }

    /// Makes the folder count as changed until the next [`Self::watch`].
    pub fn disarm(&mut self) {
        self.armed = None;
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_read_is_no_change_but_an_edit_a_new_file_and_a_swapped_link_are() {
        let scratch = tempfile::tempdir().unwrap();
        let path = |name: &str| scratch.path().join(name);
        ["v1/fix", "v2"].into_iter().for_each(|folder| fs::create_dir_all(path(folder)).unwrap());
        std::os::unix::fs::symlink("v1", path("current")).unwrap();
        fs::write(path("outside.sh"), "").unwrap();
        let mut watcher = Watcher::new();
        let mut rests_after = |act: &dyn Fn()| {
            watcher.watch(&path("current"), [path("outside.sh")].iter());
            act();
            watcher.is_at_rest(&path("current"))
        };
        assert!(rests_after(&|| _ = fs::read(path("outside.sh")).unwrap()));
        assert!(!rests_after(&|| fs::write(path("outside.sh"), "true").unwrap()));
        assert!(!rests_after(&|| fs::write(path("v1/fix/loop.yaml"), "").unwrap()));
        assert!(!rests_after(&|| {
            fs::remove_file(path("current")).and_then(|()| std::os::unix::fs::symlink("v2", path("current"))).unwrap()
        }));
    }
}
