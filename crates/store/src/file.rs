//! Detects the loss of SQLite's file. SQLite goes on writing to a removed file and reports success, so each write
//! checks.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::due_work::wal_of;
use crate::{Error, Result};

/// The file as it was when it was opened.
pub(crate) struct Opened {
    path: PathBuf,
    device_and_inode: (u64, u64),
    /// This stays open, since closing any handle of a file drops the locks that SQLite holds on it.
    file: File,
    wal: Option<PathBuf>,
    /// How the file was lost. This is never cleared, because a commit that was reported as failed may have happened.
    loss: OnceLock<String>,
}

/// SQLite would let everyone read a new file. It gives the `-wal` and `-shm` files the mode of this one.
pub(crate) fn create_if_missing(path: &Path) -> Result<()> {
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(Error::File { path: path.into(), error }),
        _ => Ok(()),
    }
}

impl Opened {
    /// Call it while a connection is open.
    pub fn at(path: &Path) -> Result<Self> {
        let trouble = |error| Error::File { path: path.into(), error };
        // SQLite keeps its log beside the file that a link leads to.
        let wal = wal_of(&path.canonicalize().map_err(trouble)?);
        let found = path.metadata().map_err(trouble)?;
        let wal = wal.try_exists().map_err(trouble)?.then_some(wal);
        let file = File::open(path).map_err(trouble)?;
        Ok(Self { path: path.into(), file, device_and_inode: (found.dev(), found.ino()), wal, loss: OnceLock::new() })
    }

    /// Fails if an earlier check found that the file is lost.
    pub fn last_check(&self) -> Result<()> {
        self.loss.get().map_or(Ok(()), |how| Err(Error::Lost { path: self.path.clone(), how: how.clone() }))
    }

    /// Checks that the file is not lost. Call it while a connection is open.
    pub fn check(&self) -> Result<()> {
        let has_lost_its_log = || self.wal.as_ref().is_some_and(|wal| wal.metadata().is_err());
        let how = match self.path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => "has been removed".into(),
            Err(error) => format!("cannot be reached ({error})"),
            Ok(found) if (found.dev(), found.ino()) != self.device_and_inode => "has been replaced".into(),
            Ok(found) if found.len() == 0 => "has been emptied".into(),
            Ok(_) if self.wal.is_some() && !self.is_in_wal_mode() => "has been written over".into(),
            Ok(_) if has_lost_its_log() => "has lost its `-wal` file".into(),
            Ok(_) => return self.last_check(),
        };
        self.loss.get_or_init(|| how);
        self.last_check()
    }

    /// Reads the journal mode from the header. A backup is not in WAL mode, so this detects a `cp` of one over the
    /// file.
    fn is_in_wal_mode(&self) -> bool {
        const WRITE_VERSION_AT: u64 = 18;
        let mut version = [0];
        self.file.read_exact_at(&mut version, WRITE_VERSION_AT).is_ok() && version == [2]
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::Store;

    #[tokio::test]
    async fn no_commit_succeeds_once_the_file_is_lost() {
        type Mishap = fn(&Path) -> io::Result<()>;
        let mishaps: [(Mishap, &str); 4] = [
            (|file| fs::remove_file(file), "has been removed"),
            (|file| fs::remove_file(file).and_then(|()| fs::write(file, "other")), "has been replaced"),
            (|file| fs::copy(file.with_extension("backup"), file).map(drop), "has been written over"),
            (|file| fs::remove_file(wal_of(file)), "has lost its `-wal` file"),
        ];
        for (mishap, words) in mishaps {
            let folder = tempfile::tempdir().unwrap();
            let file = folder.path().join("loopbot.db");
            let store = Store::open(&file).await.unwrap();
            store.copy_to(&file.with_extension("backup"), chrono::Utc::now()).await.unwrap();
            let mut tx = store.write().await.unwrap();
            tx.is_new_input("press", chrono::Utc::now()).await.unwrap();
            mishap(&file).unwrap();
            assert!(tx.commit().await.unwrap_err().to_string().contains(words), "{words}");
            assert!(matches!(store.write().await, Err(Error::Lost { .. })));
            assert!(matches!(store.read().await, Err(Error::Lost { .. })));
        }
    }
}
