//! A run's own checkout of a repository, and the change that agents make in it.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worktree {
    /// This path is absolute.
    pub repo: PathBuf,
    /// The manifest's `ref`, at which the worktree starts.
    pub start: String,
    /// Globs for the files that a change may touch. An empty list allows all files.
    pub paths: Vec<String>,
    pub max_files: u32,
    /// A remote of the repository, to which an approved branch is pushed.
    pub push: Option<String>,
}

impl Worktree {
    pub const DEFAULT_MAX_FILES: u32 = 8;

    /// `*` stays within a folder, and `**` does not.
    pub fn glob(path: &str) -> Result<GlobMatcher, String> {
        let glob =
            GlobBuilder::new(path.trim_start_matches("./").trim_end_matches('/')).literal_separator(true).build();
        glob.map(|glob| glob.compile_matcher()).map_err(|error| error.kind().to_string())
    }

    /// A path that names a folder allows all that is in it.
    pub fn allows(&self, file: &str) -> bool {
        let within = || Path::new(file).ancestors().filter(|path| !path.as_os_str().is_empty());
        let matches = |path: &String| Self::glob(path).is_ok_and(|glob| within().any(|each| glob.is_match(each)));
        self.paths.is_empty() || self.paths.iter().any(matches)
    }
}

/// What a job needs to find its run's worktree, or to make it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkout {
    pub worktree: Worktree,
    /// The commit of the change so far, if there is one.
    pub commit: Option<String>,
}

/// Everything that has changed in the worktree, frozen as one commit on top of the worktree's starting point.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diff {
    pub commit: String,
    /// The run's own repository, which is the only place from which the commit can be fetched.
    pub git_dir: PathBuf,
    /// The relative paths of the changed files. A file that has moved is listed under both names.
    pub files: Vec<String>,
    pub patch: String,
}

impl Diff {
    /// A patch is limited in size because all of it goes on a card, which someone must read.
    pub const MOST_BYTES: usize = 40_000;
}

/// The config's `[sandbox]`: how code that a model has edited is confined.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sandbox {
    /// If this is false, such code runs unconfined where no sandbox is available.
    pub required: bool,
    /// The absolute paths that such code may read besides the system's own folders, such as a toolchain.
    pub read: Vec<PathBuf>,
    pub network: bool,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self { required: true, read: Vec::new(), network: false }
    }
}
