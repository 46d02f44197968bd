//! The folder `data_dir`: the store in it, who may read it, and the locks between the processes that use it.

pub(crate) mod lock;
pub(crate) mod private;
pub(crate) mod store;

use std::io;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use loopbot_model::LoopName;
use tokio::io::AsyncWriteExt;

use crate::Result;
use crate::error::file_error;

/// The folder of a loop's STOP file, and of the files that describe it to other tools.
pub(crate) fn loop_folder(data_dir: &Path, name: &LoopName) -> PathBuf {
    data_dir.join(".loops").join(name.as_str())
}

/// Writes a file atomically. No reader sees half of it, even if a terminal and the service both write it.
pub(crate) async fn put_whole(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let draft = path.with_extension(uuid::Uuid::new_v4().to_string());
    let written = async {
        tokio::fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path)).await?;
        let mut file = tokio::fs::File::options().write(true).create_new(true).mode(0o600).open(&draft).await?;
        file.write_all(content.as_ref()).await?;
        file.flush().await?;
        tokio::fs::rename(&draft, path).await
    };
    written.await.map_err(file_error(path))
}

pub(crate) fn unless_absent<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(T::default()),
        other => other,
    }
}

pub(crate) fn paths_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    unless_absent(paths).map_err(file_error(folder))
}
