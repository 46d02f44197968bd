//! A run's files, on their way to another machine.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Sha256, SnapshotFile};

/// Files, keyed by their path within the run's folder. A path that ends in `/` is an empty folder.
pub type Files = BTreeMap<String, FileTransfer>;

/// A digest for each file, which tells one version of it from another.
pub type Listing = BTreeMap<String, Sha256>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileTransfer {
    File(SnapshotFile),
    Removed,
    /// The file exists, but stays on the machine where it was made.
    LeftBehind,
}

impl FileTransfer {
    /// When too many files are left behind to list them, this name stands for the rest.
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
