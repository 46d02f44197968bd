//! A step's stdout, kept as a file.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::RunFolder;
use crate::files::folder::{Draft, within};

const MOST_MIB: usize = 64;

pub(crate) struct Artifact {
    name: String,
    length: usize,
    /// The file so far and its final place, or the first thing that went wrong.
    draft: io::Result<(Draft, PathBuf)>,
}

impl Artifact {
    pub fn begin(folder: &RunFolder, name: &str) -> Self {
        let draft = within(&folder.work(), name).and_then(|place| Ok((folder.draft(0o600)?, place)));
        Self { name: name.to_owned(), length: 0, draft }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        let Ok((draft, _)) = &mut self.draft else { return };
        self.length += bytes.len();
        if self.length > MOST_MIB << 20 {
            self.draft = Err(io::Error::other(format!("stdout is longer than the limit of {MOST_MIB} MiB")));
        } else if let Err(error) = draft.file.write_all(bytes) {
            self.draft = Err(error);
        }
    }

    /// Puts the file in its place. An earlier file of the same name is not replaced until then.
    pub fn keep(self) -> Result<(), String> {
        let kept = self.draft.and_then(|(draft, place)| draft.file.sync_all().and_then(|()| draft.put(&place)));
        kept.map_err(|error| format!("its artifact `{}` could not be kept: {error}", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::World;

    #[test]
    fn an_artifact_past_the_limit_is_refused_and_leaves_nothing() {
        let world = World::new();
        let mut artifact = Artifact::begin(&world.folder, "big");
        artifact.write(b"x");
        artifact.write(&vec![0; MOST_MIB << 20]);
        assert!(artifact.keep().unwrap_err().contains("limit of 64 MiB"));
        assert_eq!(std::fs::read_dir(world.folder.path()).unwrap().count(), 0);
    }

    #[test]
    fn an_artifact_stays_inside_the_runs_folder() {
        let world = World::new();
        for name in ["../x", "a/../../x", "", world.dir.path().join("x").to_str().unwrap()] {
            assert!(Artifact::begin(&world.folder, name).keep().unwrap_err().contains("not a file inside"), "{name}");
        }
    }
}
