//! Who a plan's command runs as, and whether the ssh user has the right to that.

use crate::facts::columns;
use crate::host::{Host, Result};
use crate::words::{self, shell_word, shell_words};

/// A value such as a command, or the sentence that says why it cannot be offered.
pub type Allowed<T> = std::result::Result<T, String>;

/// Programs that live in /usr/sbin, which the PATH of an approved command may lack.
const IN_SBIN: [&str; 3] = ["runuser", "service", "rc-service"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum User {
    /// The ssh user.
    Own,
    Root,
    Other(String),
}

impl User {
    pub fn name<'a>(&'a self, host: &Host<'a>) -> Result<&'a str> {
        Ok(match self {
            Self::Own => host.about()?.user,
            Self::Root => "root",
            Self::Other(name) => name,
        })
    }
}

/// The user that has this id, with the group that it has to itself. `None` if the id has no account.
pub fn account(host: &Host, uid: u32) -> Result<Option<(User, Option<u32>)>> {
    let about = host.about()?;
    if uid == 0 || uid == about.uid {
        return Ok(Some(if uid == 0 { (User::Root, Some(0)) } else { (User::Own, about.own_gid) }));
    }
    let answer = host.ask("account", &[&uid.to_string()])?;
    let name = answer.field("user").filter(|name| words::is_showable(name));
    Ok(name.map(|name| (User::Other(name.to_owned()), answer.number("own_gid"))))
}

/// Where a program is, if the host has it.
pub fn locate<'a>(host: &Host<'a>, program: &str) -> Result<Option<&'a str>> {
    let answer = host.ask("locate_program", &[program])?;
    Ok(Some(answer.text.trim()).filter(|path| answer.passed() && path.starts_with('/')))
}

/// What goes before a command so that it runs as this user: nothing, or `sudo -n` and the like.
pub fn prefix(host: &Host, user: &User, command: &[&str]) -> Result<Allowed<String>> {
    let about = host.about()?;
    let name = user.name(host)?;
    match user {
        User::Own => return Ok(Ok(String::new())),
        User::Root if about.uid == 0 => return Ok(Ok(String::new())),
        User::Other(_) if about.uid == 0 => {
            if let Some(runuser) = locate(host, "runuser")? {
                return Ok(Ok(format!("{} -u {} -- ", shell_word(runuser), shell_word(name))));
            }
        }
        User::Root | User::Other(_) => {}
    }
    let answer = host.ask("may", &[&[name], command].concat())?;
    if answer.passed() {
        let as_other = if *user == User::Root { String::new() } else { format!("-u {} ", shell_word(name)) };
        return Ok(Ok(format!("sudo -n {as_other}")));
    }
    let said = answer.text.lines().find(|line| !line.trim().is_empty());
    let said = said.map(|said| format!(" The host said {}.", words::quoted(said))).unwrap_or_default();
    let command = loopbot_model::text::clip(&command.join(" "), 120);
    Ok(Err(format!("{} lacks the right to run `{command}` as {name} with sudo and no password.{said}", about.user)))
}

/// A whole command, as a card shows it.
pub fn command(host: &Host, user: &User, words: &[&str]) -> Result<Allowed<String>> {
    let mut words = words.to_vec();
    if let Some(program) = words.first_mut().filter(|program| IN_SBIN.contains(program)) {
        *program = locate(host, program)?.unwrap_or(program);
    }
    Ok(prefix(host, user, &words)?.map(|prefix| prefix + &shell_words(words)))
}

/// A file's or a folder's mode and owners, from a line of `ls -ldn`.
#[derive(Debug, Clone)]
pub struct Ownership {
    mode: String,
    pub uid: u32,
    gid: u32,
}

impl Ownership {
    pub fn read(line: &str) -> Option<Self> {
        let line = line.split_whitespace().take(5).collect::<Vec<_>>().join(" ");
        let [mode, _, uid, gid, _] = columns(&line)?;
        (mode.len() >= 10).then_some(Self { mode: mode.to_owned(), uid: uid.parse().ok()?, gid: gid.parse().ok()? })
    }

    fn has(&self, position: usize, letters: &[u8]) -> bool {
        self.mode.as_bytes().get(position).is_some_and(|letter| letters.contains(letter))
    }

    /// In a sticky folder, such as /tmp, each user can replace only their own files.
    fn is_sticky(&self) -> bool {
        self.has(9, b"tT")
    }

    pub fn is_writable_by(&self, uid: u32, gid: Option<u32>) -> bool {
        (self.uid == uid && self.has(2, b"w")) || (Some(self.gid) == gid && self.has(5, b"w")) || self.has(8, b"w")
    }
}

/// The users and groups who are trusted with write access along a path that a command follows.
///
/// Anyone else who can write to a folder on the way could put a symbolic link there, and aim the command at another
/// file.
#[derive(Clone)]
pub struct Trusted {
    uids: Vec<u32>,
    gids: Vec<u32>,
}

impl Trusted {
    /// Root, the ssh user, and the group of the system's log daemon, which may write to /var/log on Ubuntu.
    /// `folders` starts with `/`, whose owner is root even where a user namespace gives root another number.
    pub fn usual(host: &Host, folders: &[Ownership]) -> Result<Self> {
        let about = host.about()?;
        let uids = [0, about.uid].into_iter().chain(folders.first().map(|top| top.uid)).collect();
        Ok(Self { uids, gids: [Some(0), about.own_gid, about.syslog_gid].into_iter().flatten().collect() })
    }

    pub fn with(&self, uid: u32, gid: Option<u32>) -> Self {
        Self { uids: [&self.uids[..], &[uid]].concat(), gids: self.gids.iter().copied().chain(gid).collect() }
    }

    /// Whether only trusted users can change what is in this file or folder.
    pub fn only_trusted_can_write(&self, entry: &Ownership) -> bool {
        // With an access list, the group's bits stand for everyone on that list.
        let is_group_trusted = self.gids.contains(&entry.gid) && !entry.mode.ends_with('+');
        self.uids.contains(&entry.uid)
            && !entry.has(0, b"l")
            && !entry.has(8, b"w")
            && (is_group_trusted || !entry.has(5, b"w"))
    }

    /// Whether only trusted users can replace an entry that `owner` has in the last of these folders.
    pub fn only_trusted_can_replace(&self, folders: &[Ownership], owner: u32) -> bool {
        let owners = folders.iter().skip(1).map(|inner| inner.uid).chain([owner]);
        folders.iter().zip(owners).all(|(folder, inner)| match folder.is_sticky() {
            true => self.uids.contains(&folder.uid) && self.uids.contains(&inner),
            false => self.only_trusted_can_write(folder),
        })
    }
}

/// What the ssh user may do with a file, and who owns the folders above it.
pub struct Access {
    pub writes_file: bool,
    pub reads_folder: bool,
    pub writes_folder: bool,
    /// The folders from `/` down to the file's own. The list is empty if some of them could not be read.
    pub folders: Vec<Ownership>,
}

impl Access {
    pub fn to(host: &Host, file: &str) -> Result<Self> {
        let answer = host.ask("access", &[file])?;
        let folders: Vec<_> = answer.text.lines().filter_map(Ownership::read).collect();
        let is_whole = answer.passed() && folders.len() == file.matches('/').count();
        Ok(Self {
            writes_file: answer.has_line("can=write-file"),
            reads_folder: answer.has_line("can=read-folder"),
            writes_folder: answer.has_line("can=write-folder"),
            folders: if is_whole { folders } else { Vec::new() },
        })
    }
}
