//! A set of files as a `find` command, which both a precheck and a deletion can use.
//!
//! The precheck compares a hash of the files' inodes, times, sizes and names with the one from when the plan was made.
//! So a log that is rotated while the card waits is never deleted in place of the one that the card showed.

use chrono::DateTime;
use loopbot_model::Sha256;

use super::files::File;
use crate::fix::Condition;
use crate::host::{Host, Result};
use crate::rights::{self, Allowed, User};
use crate::words::{shell_word, shell_words};

/// The arguments of `find`.
pub struct Selection {
    first_path: String,
    arguments: String,
}

/// What a selection held when the plan was made.
pub struct Pinned {
    pub count: u64,
    pub kb: u64,
    /// The last time that any of the files was renamed or changed in any way. Unlike a file's other times, this one
    /// cannot be set by hand.
    pub last_change: Option<i64>,
    pub condition: Condition,
    hash: String,
}

impl Selection {
    /// The regular files at and under these paths that pass the tests.
    pub fn new(paths: &[&str], tests: &[&str]) -> Self {
        let arguments = shell_words(paths.iter().chain(tests).chain(&["-type", "f"]));
        Self { first_path: paths.first().copied().unwrap_or_default().to_owned(), arguments }
    }

    /// Keeps the files that were last written before this time. It is a fixed time, so waiting adds no file.
    pub fn written_before(self, host: &Host, time: i64) -> Result<Self> {
        Ok(match host.about()?.has_gnu_tools {
            true => self.and(&format!("! -newermt '{}'", utc(time))),
            false => self.and(&format!("-mmin +$((($(date +%s) - {time}) / 60))")),
        })
    }

    /// Selects what has not been written or read since `time`, at and under these paths, apart from the `excluded`
    /// patterns. busybox cannot tell when a file was read. A folder is judged only by its last change, because listing
    /// it counts as reading it.
    pub fn unused(
        host: &Host,
        paths: &[&str],
        excluded: &[String],
        with_empty_folders: bool,
        time: i64,
    ) -> Result<Self> {
        let depth: &[&str] = if excluded.is_empty() { &["-xdev"] } else { &["-xdev", "-mindepth", "1"] };
        let exclusions: String =
            excluded.iter().flat_map(|pattern| [" ! -path ".into(), shell_word(pattern)]).collect();
        let tests = shell_words(paths.iter().chain(depth)) + &exclusions;
        let unread = format!("-type f ! -newerat '{}'", utc(time));
        let kinds = match (host.about()?.has_gnu_tools, with_empty_folders) {
            (false, _) => "-type f".to_owned(),
            (true, false) => unread,
            (true, true) => format!("\\( {unread} -o -type d -empty \\)"),
        };
        Self { arguments: format!("{tests} {kinds}"), ..Self::new(paths, &[]) }.written_before(host, time)
    }

    pub fn owned_by(self, uid: u32) -> Self {
        self.and(&format!("-user {uid}"))
    }

    fn and(self, test: &str) -> Self {
        Self { arguments: format!("{} {test}", self.arguments), ..self }
    }

    /// The `find` command, as this user.
    pub fn command(&self, host: &Host, user: &User) -> Result<Allowed<String>> {
        // GNU's find fails if it cannot return to the folder that it started in, such as the ssh user's home.
        let leave_home = if matches!(user, User::Other(_)) { "cd / && " } else { "" };
        let prefix = rights::prefix(host, user, &["find", &self.first_path])?;
        Ok(prefix.map(|prefix| format!("{leave_home}{prefix}find {}", self.arguments)))
    }

    /// Builds the command that deletes the selection. GNU's `-delete` is safe even if a folder is swapped for a link
    /// while it runs. With busybox, the caller must choose a user and a selection for which such a swap does no harm.
    pub fn deletion(&self, host: &Host, user: &User) -> Result<Allowed<String>> {
        let action = if host.about()?.has_gnu_tools { "-delete" } else { "-exec rm -f {} +" };
        Ok(self.command(host, user)?.map(|find| format!("{find} {action}")))
    }

    /// Works like [`Self::pin`], but returns an obstacle unless the selection holds exactly these files, unchanged
    /// since they were listed.
    pub fn pin_exactly(&self, host: &Host, reader: &User, words: &str, files: &[File]) -> Result<Allowed<Pinned>> {
        let mut files = files.to_vec();
        files.sort_by_key(|file| file.inode().parse::<u64>().unwrap_or(0));
        let line = |file: &File| format!("{} {} {} {}\n", file.inode(), file.modified, file.bytes, file.path);
        let expected = Sha256::of(files.iter().map(line).collect::<String>()).to_string();
        let pinned = allowed!(self.pin(host, reader, words));
        let changed = || format!("The files at {} changed while they were being looked at.", self.first_path);
        Ok(expected.starts_with(&pinned.hash).then_some(pinned).ok_or_else(changed))
    }

    /// Records what the selection holds, with a precheck that it is unchanged. `words` completes "Only if: ...".
    pub fn pin(&self, host: &Host, reader: &User, words: &str) -> Result<Allowed<Pinned>> {
        let find = allowed!(self.command(host, reader));
        let answer = host.ask("selection", &[&find])?;
        let read = || {
            let hash = answer.field("hash").filter(|hash| pattern!("^[0-9a-f]{12}$").is_match(hash))?;
            let shell = format!("{find} -exec stat -c '%i %Y %s %n' {{}} + | sort -n | sha256sum | grep -q ^{hash}");
            Some(Pinned {
                count: answer.number("count")?,
                kb: answer.number("kb")?,
                last_change: answer.number("changed"),
                condition: Condition::new(words, shell),
                hash: hash.to_owned(),
            })
        };
        Ok(read().ok_or_else(|| {
            format!("The files at {} could not be listed, because {}.", self.first_path, answer.trouble())
        }))
    }
}

/// Escapes text so that a pattern of `find` matches it literally.
pub fn literal(text: &str) -> String {
    pattern!(r"[*?\[\\]").replace_all(text, r"\$0").into_owned()
}

fn utc(time: i64) -> String {
    DateTime::from_timestamp(time, 0).unwrap_or_default().format("%Y-%m-%d %H:%M:%S UTC").to_string()
}
