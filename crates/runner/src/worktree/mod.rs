//! A run's own checkout of a repository.
//!
//! Its git dir is in the run's folder, and borrows the objects of the user's repository, which is only ever read.

pub(crate) mod disk;
#[cfg(test)]
mod fixture;
mod freeze;
mod git;
mod ignore;
mod make;
mod reset;
mod sandbox;
#[cfg(test)]
mod tests;
mod tools;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, Weak};
use std::{fs, io};

use loopbot_model::{Checkout, RunId};
use serde_json::Value;
use tokio::sync::{Mutex, RwLock};

use crate::secrets::mask::Secrets;
use crate::{RunFolder, Runner, blocking};

const TREES: &str = "worktrees";

pub(crate) struct Tree {
    place: WorktreePaths,
    /// The commit where the worktree began.
    base: String,
    /// The commit that holds the change so far.
    commit: Option<String>,
    secrets: Secrets,
}

/// What a model is told of a tool.
#[derive(Debug, Clone)]
pub(crate) struct ToolSpec {
    pub name: String,
    pub description: String,
    /// The JSON Schema of its arguments.
    pub schema: Value,
}

/// Where a run's worktree is, or would be.
#[derive(Clone)]
struct WorktreePaths {
    folder: RunFolder,
    root: PathBuf,
    git_dir: PathBuf,
    /// The home of sandboxed steps.
    scratch: PathBuf,
    locks: Arc<Locks>,
}

#[derive(Default)]
struct Locks {
    making: Mutex<()>,
    /// Sandboxed steps share this lock. Git takes it exclusively, or their code could swap a folder for a link while
    /// git is at work.
    files: RwLock<()>,
}

impl Runner {
    /// Returns the run's worktree, and makes it if need be.
    pub(crate) async fn worktree(&self, run: RunId, checkout: &Checkout) -> Result<Tree, String> {
        let place = WorktreePaths::new(&self.data_dir, run);
        let locks = place.locks.clone();
        let _making = locks.making.lock().await;
        let base = place.base(&checkout.worktree).await?;
        let tree = Tree { place, base, commit: checkout.commit.clone(), secrets: self.secrets.clone() };
        tree.check_out().await?;
        Ok(tree)
    }

    /// The runs that have a worktree.
    pub fn worktrees(&self) -> io::Result<Vec<RunId>> {
        let entries = match fs::read_dir(self.data_dir.join(TREES)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut runs = BTreeSet::new();
        for entry in entries {
            runs.extend(entry?.file_name().to_str().and_then(|name| name.parse::<RunId>().ok()));
        }
        Ok(runs.into_iter().collect())
    }

    /// Removes the run's tree. The git dir is kept, and with it every frozen change.
    pub async fn remove_worktree(&self, run: RunId) -> io::Result<()> {
        let place = WorktreePaths::new(&self.data_dir, run);
        let locks = place.locks.clone();
        let _alone = (locks.making.lock().await, locks.files.write().await);
        blocking(move || place.clear()).await
    }
}

impl Tree {
    pub fn path(&self) -> &Path {
        &self.place.root
    }
}

impl WorktreePaths {
    fn new(data_dir: &Path, run: RunId) -> Self {
        let folder = RunFolder::new(data_dir, run);
        let name = run.to_string();
        let root = data_dir.join(TREES).join(&name);
        let scratch = data_dir.join("scratch").join(&name);
        Self { git_dir: folder.path().join("repo.git"), locks: Locks::of(run), folder, root, scratch }
    }

    /// A file that is there only while the tree is whole.
    fn ready(&self) -> PathBuf {
        self.git_dir.join("loopbot-ready")
    }

    /// Removes the tree and its scratch folder. The tree goes last, so that `worktrees` still lists a run whose removal
    /// was cut short.
    fn clear(&self) -> io::Result<()> {
        [&self.ready(), &self.scratch, &self.root].into_iter().try_for_each(|path| disk::remove(path))
    }

    /// Does file work off the async threads.
    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let place = self.clone();
        let done = blocking(move || work(&place)).await;
        done.map_err(|error| format!("the worktree {} cannot be used: {error}", self.root.display()))
    }
}

impl Locks {
    fn of(run: RunId) -> Arc<Self> {
        static IN_USE: std::sync::Mutex<BTreeMap<RunId, Weak<Locks>>> = std::sync::Mutex::new(BTreeMap::new());
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|_, locks| locks.strong_count() > 0);
        let locks = in_use.get(&run).and_then(Weak::upgrade).unwrap_or_default();
        in_use.insert(run, Arc::downgrade(&locks));
        locks
    }
}
