//! Keeps loopbot's files in `data_dir` from other users. The folder itself may belong to anyone, as a volume's root
//! does.

use std::fs::{DirBuilder, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::data_dir::lock;
use crate::error::file_error;
use crate::{Error, Result};

/// The top-level entries that loopbot makes. All its other files are inside these.
const OWN: [&str; 11] = [
    "loopbot.db",
    "loopbot.db-wal",
    "loopbot.db-shm",
    lock::SERVE,
    lock::STEPS,
    lock::CKS,
    "runs",
    "worktrees",
    "workers",
    ".loops",
    ".triage",
];

const OF_THE_GROUP: u32 = 0o070;
const OF_OTHERS: u32 = 0o007;

/// Creates a folder that only its owner can enter, because whoever can write the database can approve anything.
pub(crate) fn make_private(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(file_error(folder))
}

/// Lists loopbot's files and folders that other users can reach, each with the mode that it should have.
pub fn exposed_in(data_dir: &Path) -> Result<Vec<(PathBuf, u32)>> {
    let mut modes = Vec::new();
    for path in OWN.map(|name| data_dir.join(name)) {
        match path.metadata() {
            Ok(found) => modes.push((path, found.permissions().mode() & 0o7777)),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(file_error(&path)(error)),
        }
    }
    // No default gives a database this mode, so someone has chosen to share it with a group of admins.
    let is_shared = modes.iter().any(|(path, mode)| path.ends_with(OWN[0]) && *mode == 0o660);
    let closed = if is_shared { OF_OTHERS } else { OF_THE_GROUP | OF_OTHERS };
    Ok(modes.into_iter().filter(|(_, mode)| mode & closed != 0).map(|(path, mode)| (path, mode & !closed)).collect())
}

/// Tightens the modes of files that an earlier version has made, or that someone has copied in.
pub(crate) fn close_to_others(data_dir: &Path) -> Result<()> {
    for (path, mode) in exposed_in(data_dir)? {
        match std::fs::set_permissions(&path, Permissions::from_mode(mode)) {
            // SQLite removes its log when another process closes the store.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            done => done.map_err(|error| Error::NotPrivate { path, error })?,
        }
    }
    Ok(())
}
