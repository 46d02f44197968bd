//! The bot's own calls of git, which nothing in the tree can influence.
//!
//! Only plumbing is used. `git add` and `git status` would run git inside a submodule, under that submodule's config.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use loopbot_model::text;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::WorktreePaths;
use crate::exec::environment::clean_command;

const TIMEOUT: Duration = Duration::from_secs(300);
const MOST_OUTPUT: u64 = 256 * 1024 * 1024;

const VARIABLES: [(&str, &str); 9] = [
    ("HOME", "/dev/null"),
    ("GIT_CONFIG_GLOBAL", "/dev/null"),
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_ATTR_NOSYSTEM", "1"),
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    ("GIT_AUTHOR_NAME", "loopbot"),
    ("GIT_AUTHOR_EMAIL", "loopbot@localhost"),
    ("GIT_COMMITTER_NAME", "loopbot"),
    ("GIT_COMMITTER_EMAIL", "loopbot@localhost"),
];

const SETTINGS: [&str; 4] =
    ["core.hooksPath=/dev/null", "core.fsmonitor=", "core.quotePath=false", "submodule.recurse=false"];

/// The content of `info/attributes`, which outranks every `.gitattributes`. It makes git store and show files byte for
/// byte.
pub(super) const ATTRIBUTES: &str = "* -text -crlf !eol -ident !filter !working-tree-encoding !diff\n";

pub(super) struct Git {
    command: Command,
    input: Vec<u8>,
}

pub(super) struct GitOutput {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub complaint: String,
}

/// One file of a commit.
pub(super) struct Entry {
    mode: String,
    pub object: String,
}

impl Entry {
    pub fn is_link(&self) -> bool {
        self.mode == "120000"
    }

    pub fn is_submodule(&self) -> bool {
        self.mode == "160000"
    }
}

impl Git {
    /// Runs git in the user's repository and under their config, which says whose repositories they trust.
    pub fn of_the_user(repo: &Path) -> Self {
        let mut command = clean_command("git");
        command.current_dir("/").env("LC_ALL", "C").arg("-C").arg(repo);
        Self { command, input: Vec::new() }
    }

    pub fn own(git_dir: &Path) -> Self {
        let mut command = clean_command("git");
        command.current_dir("/").env("LC_ALL", "C").envs(VARIABLES).env("GIT_DIR", git_dir);
        command.args(SETTINGS.into_iter().flat_map(|setting| ["-c", setting]));
        Self { command, input: Vec::new() }
    }

    pub fn within(mut self, work_tree: &Path) -> Self {
        self.command.current_dir(work_tree).env("GIT_WORK_TREE", work_tree);
        self
    }

    pub fn index(mut self, file: &Path) -> Self {
        self.command.env("GIT_INDEX_FILE", file);
        self
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    /// Runs git and returns its output, whatever its exit code. An error means that git did not run to its end.
    pub async fn ask(mut self, arguments: &[&str]) -> Result<GitOutput, String> {
        self.command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let spawned = self.command.process_group(0).kill_on_drop(true).spawn();
        let mut child = spawned.map_err(|error| {
            format!("git cannot be run: {error}; a loop with `worktree` needs git installed and on loopbot's PATH")
        })?;
        let (Some(mut stdin), Some(stdout)) = (child.stdin.take(), child.stdout.take()) else {
            return Err("git has no pipes".into());
        };
        let feed = async move {
            match stdin.write_all(&self.input).await {
                // Git has stopped reading, and its exit status will say why.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                fed => fed,
            }
        };
        let read = async move {
            let mut bytes = Vec::new();
            let count = stdout.take(MOST_OUTPUT).read_to_end(&mut bytes).await?;
            if count as u64 == MOST_OUTPUT { Err(io::Error::other("it printed too much")) } else { Ok(bytes) }
        };
        let all = tokio::time::timeout(TIMEOUT, async { tokio::try_join!(feed, read, child.wait_with_output()) });
        let all = all.await.map_err(|_| format!("git took more than {} seconds", TIMEOUT.as_secs()))?;
        let ((), stdout, ended) = all.map_err(|error| format!("git failed: {error}"))?;
        let complaint = text::one_line(&String::from_utf8_lossy(&ended.stderr), 400);
        Ok(GitOutput { code: ended.status.code(), stdout, complaint })
    }

    pub async fn run(self, arguments: &[&str]) -> Result<Vec<u8>, String> {
        let said = self.ask(arguments).await?;
        if said.code == Some(0) { Ok(said.stdout) } else { Err(format!("git failed: {}", said.complaint)) }
    }

    pub async fn line(self, arguments: &[&str]) -> Result<String, String> {
        Ok(String::from_utf8_lossy(&self.run(arguments).await?).trim_end().to_owned())
    }

    /// Runs git and returns the paths that it lists. The command must have `-z`.
    pub async fn paths(self, arguments: &[&str]) -> Result<Vec<PathBuf>, String> {
        Ok(records(&self.run(arguments).await?).map(path).collect())
    }
}

impl WorktreePaths {
    /// Returns a git command for this tree. It never reads the tree's `.git`, which may have been replaced.
    pub(super) fn git(&self) -> Git {
        Git::own(&self.git_dir).within(&self.root)
    }

    /// Starts an `ls-files` command that uses the base commit's ignore rules, and none from the tree.
    pub(super) fn ls_files(&self, git: Git) -> Git {
        let mut rules = OsString::from("--exclude-from=");
        rules.push(self.ignore_rules());
        git.arg("ls-files").arg("-z").arg(rules)
    }

    pub(super) async fn entries(&self, commit: &str) -> Result<BTreeMap<PathBuf, Entry>, String> {
        entries(&self.git_dir, commit).await
    }
}

pub(super) async fn entries(git_dir: &Path, commit: &str) -> Result<BTreeMap<PathBuf, Entry>, String> {
    let entry = |record: &[u8]| {
        let (head, name) = record.split_at(record.iter().position(|byte| *byte == b'\t')?);
        let mut fields = str::from_utf8(head).ok()?.split(' ');
        Some((path(&name[1..]), Entry { mode: fields.next()?.into(), object: fields.nth(1)?.into() }))
    };
    let listed = Git::own(git_dir).run(&["ls-tree", "-r", "-z", commit]).await?;
    records(&listed).map(entry).collect::<Option<_>>().ok_or_else(|| "git listed a commit in an unknown form".into())
}

pub(super) fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

pub(super) fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
