//! A loop's STOP file. If it cannot be told whether there is one, the loop stops as if there were.

use std::io::ErrorKind;

use loopbot_engine::Watch;
use loopbot_model::{LoopName, Pauser};

use crate::{Service, locked};

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(crate) enum StopFile {
    #[default]
    Absent,
    Present,
    /// With why.
    Unreadable(String),
}

impl StopFile {
    pub fn show_to(&self, watch: &mut Watch<'_>) {
        match self {
            Self::Unreadable(why) => _ = watch.pause(Pauser::StopFile, Some(why.clone())),
            known => watch.see_stop_file(*known == Self::Present),
        }
    }
}

impl Service {
    /// Here or at another replica.
    pub(crate) fn stop_file(&self, name: &LoopName) -> StopFile {
        let found = if self.crew.has_stop_file_elsewhere(name) { StopFile::Present } else { self.own_stop_file(name) };
        locked(&self.stop_files).extend((found != StopFile::Absent).then(|| name.clone()));
        found
    }

    pub(crate) fn has_stop_file(&self, name: &LoopName) -> bool {
        self.stop_file(name) != StopFile::Absent
    }

    pub(crate) fn own_stop_file(&self, name: &LoopName) -> StopFile {
        let path = self.cks_folder(name).join("STOP");
        match path.symlink_metadata() {
            Ok(_) => StopFile::Present,
            Err(error) if error.kind() == ErrorKind::NotFound => StopFile::Absent,
            Err(error) => StopFile::Unreadable(format!("I cannot tell whether {} is there: {error}", path.display())),
        }
    }
}
