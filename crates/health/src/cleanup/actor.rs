//! Which user may safely change a file.
//!
//! Whoever can write to a folder on a file's path could put a symbolic link there, and aim a command at another file.
//! So root acts only where nobody else can do that. Elsewhere the command runs as the owner, who gains nothing by it.

use crate::host::{Host, Result};
use crate::rights::{self, Access, Allowed, Trusted, User};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// `rm` and `gzip` work on the file's folder, and never follow a link that stands in the file's own place.
    Replace,
    /// `truncate` opens the file, and does follow such a link.
    Empty,
}

#[derive(PartialEq, Eq)]
pub struct Actor {
    pub user: User,
    /// The user who can list the file's folder. The precheck runs as this user.
    pub reader: User,
    /// The file itself could be swapped for a link, so the command must refuse to follow one.
    pub must_not_follow: bool,
}

pub fn choose(host: &Host, path: &str, owner: u32, change: Change) -> Result<Allowed<Actor>> {
    let access = Access::to(host, path)?;
    let refusal = || {
        Ok(Err(format!(
            "{path} is left alone: another user could swap it for a symbolic link, or its folders cannot be read."
        )))
    };
    let Some((folder, above)) = access.folders.split_last() else { return refusal() };
    let is_safe = |trusted: &Trusted, change| match change {
        Change::Replace => trusted.only_trusted_can_replace(above, folder.uid),
        Change::Empty => trusted.only_trusted_can_replace(&access.folders, owner),
    };
    let reader = if access.reads_folder { User::Own } else { User::Root };
    let actor = |user, must_not_follow| Ok(Ok(Actor { user, reader: reader.clone(), must_not_follow }));

    let usual = Trusted::usual(host, &access.folders)?;
    let about = host.about()?;
    if is_safe(&usual, change) {
        let is_able =
            if change == Change::Empty { access.writes_file } else { access.writes_folder && owner == about.uid };
        return actor(if is_able { User::Own } else { User::Root }, false);
    }
    if let Some((user @ User::Other(_), gid)) = rights::account(host, owner)?
        && is_safe(&usual.with(owner, gid), change)
        && (change == Change::Empty || folder.is_writable_by(owner, gid))
    {
        return actor(user, false);
    }
    if change == Change::Empty && about.has_gnu_tools && is_safe(&usual, Change::Replace) {
        return actor(User::Root, true);
    }
    refusal()
}

impl Actor {
    pub fn command(&self, host: &Host, words: &[&str]) -> Result<Allowed<String>> {
        rights::command(host, &self.user, words)
    }

    /// The command that empties the file, and leaves it open in whichever process writes to it.
    pub fn emptying(&self, host: &Host, path: &str) -> Result<Allowed<String>> {
        match self.must_not_follow {
            true => {
                self.command(host, &["dd", "if=/dev/null", &format!("of={path}"), "oflag=nofollow", "conv=nocreat"])
            }
            false => self.command(host, &["truncate", "-c", "-s", "0", path]),
        }
    }
}
