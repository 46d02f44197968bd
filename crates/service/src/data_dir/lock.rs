//! Locks between processes. The system lets go of them when a process dies, however it dies.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::Result;
use crate::error::file_error;

/// Held by `serve` for as long as it lives.
pub(crate) const SERVE: &str = "serve.lock";
/// Held by whichever process runs steps.
pub(crate) const STEPS: &str = "steps.lock";
/// Held while the CKS files are written.
pub(crate) const CKS: &str = "cks.lock";

/// Takes a lock, or returns `None` if another process holds it.
pub(crate) fn try_take(data_dir: &Path, name: &str) -> Result<Option<File>> {
    attempt(&data_dir.join(name), File::try_lock)
}

/// Tests with a shared lock, so that two processes that are both testing do not mistake each other for the holder.
pub(crate) fn is_held(data_dir: &Path, name: &str) -> Result<bool> {
    Ok(attempt(&data_dir.join(name), File::try_lock_shared)?.is_none())
}

/// Whether a `serve` is using this folder. It creates no file there, because that file might belong to the wrong user.
pub fn is_serving(data_dir: &Path) -> Result<bool> {
    let path = data_dir.join(SERVE);
    Ok(path.try_exists().map_err(file_error(&path))? && is_held(data_dir, SERVE)?)
}

fn attempt(path: &Path, lock: fn(&File) -> std::result::Result<(), TryLockError>) -> Result<Option<File>> {
    let file = File::options().create(true).append(true).read(true).mode(0o600).open(path).map_err(file_error(path))?;
    match lock(&file) {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(file_error(path)(error)),
    }
}
