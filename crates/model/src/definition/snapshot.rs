//! A loop and its files, frozen when a run starts, so that an edit never reaches a run in progress.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Loop;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub manifest: Loop,
    /// Each key is a path within the loop's folder, with `/` between parts and no `.` or `..`.
    pub files: BTreeMap<String, SnapshotFile>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotFile {
    #[serde(with = "as_base64")]
    pub bytes: Vec<u8>,
    pub executable: bool,
}

mod as_base64 {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
