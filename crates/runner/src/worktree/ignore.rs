//! Decides which files are ignored. Only the base commit's `.gitignore` files count, as a model can edit those in the
//! tree.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::WorktreePaths;
use super::git::{self, Git};

/// This path is relative to a git dir.
pub(super) const RULES: &str = "info/exclude";

impl WorktreePaths {
    pub(super) fn ignore_rules(&self) -> PathBuf {
        self.git_dir.join(RULES)
    }

    /// Whether a new file at this path would be ignored.
    pub(super) async fn ignores(&self, file: &Path) -> Result<bool, String> {
        // Git runs in a folder with no `.gitignore`. The `./` keeps a leading colon from being read as pathspec magic.
        let git = Git::own(&self.git_dir).within(&self.git_dir.join("info"));
        let git = git.input([b"./", file.as_os_str().as_bytes(), b"\0"].concat());
        let said = git.ask(&["check-ignore", "--no-index", "-z", "--stdin"]).await?;
        match said.code {
            Some(0) => Ok(true),
            Some(1) => Ok(false),
            _ => Err(format!("git failed: {}", said.complaint)),
        }
    }
}

/// Merges all the `.gitignore` files of a commit into one set of rules for the top folder.
pub(super) async fn rules_of(git_dir: &Path, commit: &str) -> Result<Vec<u8>, String> {
    let entries = git::entries(git_dir, commit).await?;
    let mut files: Vec<_> = entries.iter().filter(|(path, _)| path.ends_with(".gitignore")).collect();
    // The last matching rule wins, so the deepest files go last.
    files.sort_by_key(|(path, _)| path.components().count());
    let mut rules = Vec::new();
    for (path, entry) in files.into_iter().filter(|(_, entry)| !entry.is_link() && !entry.is_submodule()) {
        let text = Git::own(git_dir).run(&["cat-file", "blob", &entry.object]).await?;
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let folder = folder_pattern(path.parent().unwrap_or(path));
        rules.extend(text.split(|byte| *byte == b'\n').filter_map(|line| from_the_top(&folder, line)).flatten());
    }
    Ok(rules)
}

fn folder_pattern(folder: &Path) -> Vec<u8> {
    let escaped = |byte: &u8| match byte {
        b'*' | b'?' | b'[' | b'\\' => vec![b'\\', *byte],
        b'\n' => vec![b'?'],
        _ => vec![*byte],
    };
    folder.iter().flat_map(|name| [b'/'].into_iter().chain(name.as_bytes().iter().flat_map(escaped))).collect()
}

fn from_the_top(folder: &[u8], line: &[u8]) -> Option<Vec<u8>> {
    let (sign, pattern) = line.split_at(usize::from(line.starts_with(b"!")));
    let name = pattern.trim_ascii_end();
    let name = name.strip_suffix(b"/").unwrap_or(name);
    if name.is_empty() || line.starts_with(b"#") {
        return None;
    }
    let between: &[u8] = if name.contains(&b'/') { b"/" } else { b"/**/" };
    Some([sign, folder, between, pattern.strip_prefix(b"/").unwrap_or(pattern), b"\n"].concat())
}
