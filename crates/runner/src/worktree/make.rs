//! Makes a run's git dir and its tree in such a way that a crash cannot leave a half-made one that looks complete.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use loopbot_model::Worktree;

use super::git::{self, ATTRIBUTES, Git};
use super::{Tree, WorktreePaths, disk, ignore};
use crate::files::folder::make_private;

/// The file in a git dir that names the base commit.
const BASE: &str = "loopbot-base";
pub(super) const ALTERNATES: &str = "info/alternates";

/// What the user's repository says of itself.
struct Source {
    base: String,
    /// The repository's own git dir, which is usually `.git`.
    git_dir: PathBuf,
}

impl WorktreePaths {
    /// Returns the commit where the worktree began. The first call chooses it, and makes the git dir.
    pub(super) async fn base(&self, worktree: &Worktree) -> Result<String, String> {
        let known = self.on_disk(|place| {
            disk::look(&place.git_dir)?.map(|_| fs::read_to_string(place.git_dir.join(BASE))).transpose()
        });
        if let Some(base) = known.await? {
            return Ok(base);
        }
        let Source { base, git_dir: theirs } = Source::of(worktree).await?;
        let draft = self.git_dir.with_extension("draft");
        let path = draft.clone();
        self.on_disk(move |_| disk::remove(&path).and_then(|()| make_private(&path))).await?;
        let format = if base.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
        Git::own(&draft).run(&["init", "--quiet", "--bare", "--template=", format]).await?;
        Git::own(&draft).run(&["config", "core.bare", "false"]).await?;

        let path = draft.clone();
        let commit = base.clone();
        let borrow = self.on_disk(move |_| {
            make_private(&path.join("info"))?;
            fs::write(path.join("info/attributes"), ATTRIBUTES)?;
            fs::write(path.join("objects").join(ALTERNATES), theirs.join("objects").as_os_str().as_bytes())?;
            if disk::look(&theirs.join("shallow"))?.is_some() {
                fs::copy(theirs.join("shallow"), path.join("shallow"))?;
            }
            fs::write(path.join(BASE), commit)
        });
        borrow.await?;
        let rules = ignore::rules_of(&draft, &base).await?;
        let finish = self.on_disk(move |place| {
            fs::write(draft.join(ignore::RULES), rules)?;
            fs::rename(draft, &place.git_dir)
        });
        finish.await.map(|()| base)
    }
}

impl Tree {
    /// Checks the tree out, unless it is already complete.
    pub(super) async fn check_out(&self) -> Result<(), String> {
        let whole = self.place.on_disk(|place| Ok(place.ready().try_exists()? && place.root.try_exists()?));
        if whole.await? {
            return Ok(());
        }
        let empty = self.place.on_disk(|place| {
            place.clear()?;
            disk::remove(&place.git_dir.join("index"))?;
            make_private(&place.root)
        });
        empty.await?;
        self.reset().await?;
        self.place.on_disk(|place| fs::write(place.ready(), "")).await
    }
}

impl Source {
    async fn of(Worktree { repo, start, .. }: &Worktree) -> Result<Self, String> {
        let shown = repo.display();
        let said = Git::of_the_user(repo).ask(&["rev-parse", "--show-cdup", "--git-common-dir"]).await?;
        if said.code != Some(0) {
            let why = said.complaint;
            return Err(format!("{shown} cannot be used ({why}); set `worktree.repo` to a git repository"));
        }
        if said.stdout.starts_with(b"../") {
            return Err(format!("{shown} is a folder inside a git repository; set `worktree.repo` to its top"));
        }
        let git_dir = repo.join(last_line(&said.stdout));

        let commit = format!("{start}^{{commit}}");
        let said = Git::of_the_user(repo).ask(&["rev-parse", "--verify", "--end-of-options", &commit]).await?;
        let base = String::from_utf8_lossy(&said.stdout).trim().to_owned();
        if said.code != Some(0) || !is_an_id(&base) {
            return Err(format!(
                "{shown} has no commit `{start}`; set `worktree.ref` to a branch, tag or commit of it"
            ));
        }
        Ok(Self { base, git_dir })
    }
}

pub(super) fn is_an_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn last_line(output: &[u8]) -> impl AsRef<Path> {
    git::path(output.split(|byte| *byte == b'\n').rfind(|line| !line.is_empty()).unwrap_or_default())
}
