//! A run's files, on their way to another machine.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Sha256, SnapshotFile};

/// By path within the run's folder. A path that ends in `/` is an empty folder.
pub type Files = BTreeMap<String, FileTransfer>;

/// What tells one version of each file from another.
pub type Listing = BTreeMap<String, Sha256>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileTransfer {
    File(SnapshotFile),
    Removed,
    /// It exists, and stays on the machine where it was made.
    LeftBehind,
}

impl FileTransfer {
    /// As a name that is left behind, it stands for more files than can be listed.
    pub const THE_REST: &str = "work/(the rest)";
}

impl SnapshotFile {
    pub fn version(&self) -> Sha256 {
        Self::version_of(Sha256::of(&self.bytes), self.executable)
    }

    pub fn version_of(content: Sha256, executable: bool) -> Sha256 {
        Sha256::of_parts([content.bytes().as_slice(), &[u8::from(executable)]])
    }
}
