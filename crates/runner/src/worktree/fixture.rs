//! A runner beside a scratch repository.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use loopbot_model::{Checkout, Diff, Ran, StepWork, Worktree};

use super::Tree;
use crate::testing::{World, step};

pub struct Project {
    pub world: World,
    pub repo: PathBuf,
    pub checkout: Checkout,
}

impl Project {
    pub fn new() -> Self {
        Self::with(":")
    }

    /// `setup` adds to the first commit.
    pub fn with(setup: &str) -> Self {
        let world = World::new();
        let repo = world.dir.path().join("the repo");
        fs::create_dir(&repo).unwrap();
        sh(&repo, "git init -qb main; mkdir src; echo one >a.txt; echo code >src/lib; echo build/ >.gitignore");
        sh(&repo, &format!("{setup}; git add -A; git commit -qm first"));
        let worktree = Worktree { repo: repo.clone(), start: "main".into(), paths: vec![], max_files: 8, push: None };
        Self { world, repo, checkout: Checkout { worktree, commit: None } }
    }

    pub async fn try_tree(&self) -> Result<Tree, String> {
        self.world.runner.worktree(self.world.run, &self.checkout).await
    }

    pub async fn tree(&self) -> Tree {
        self.try_tree().await.unwrap()
    }

    /// Resets the tree, runs `code` in it, and freezes the change.
    pub async fn freeze(&self, code: &str) -> Result<Option<Diff>, String> {
        let tree = self.tree().await;
        tree.reset().await.unwrap();
        sh(tree.path(), code);
        tree.freeze("Fix it").await
    }

    pub fn step(&self, code: &str) -> StepWork {
        StepWork { checkout: Some(self.checkout.clone()), ..step(code) }
    }

    pub async fn run(&self, code: &str) -> Ran {
        self.world.run(self.step(code)).await
    }

    /// A path beside the repository and `data_dir`.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.world.dir.path().join(name)
    }
}

/// Runs shell code, asserts that it passes, and returns its stdout.
pub fn sh(folder: &Path, code: &str) -> String {
    let mut command = Command::new("/bin/sh");
    command.args(["-ec", code]).current_dir(folder).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.env("GIT_CONFIG_NOSYSTEM", "1");
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "Ana").env(format!("GIT_{role}_EMAIL"), "ana@example.test");
    }
    let output = command.output().unwrap();
    assert!(output.status.success(), "{code}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}
