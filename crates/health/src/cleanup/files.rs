//! The files that a cleanup may consider, and which of them are open.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use loopbot_model::text;

use super::Goal;
use crate::facts::{MOST_AMOUNT, Status, amount, columns};
use crate::host::{Host, Result, all};
use crate::words;

/// If not every process can be seen, a file that has not been written for this long is taken to be closed.
const RESTED_SECONDS: i64 = 600;

#[derive(Debug, Clone, Copy)]
pub struct File<'a> {
    pub path: &'a str,
    pub is_folder: bool,
    /// The space that the file takes on the disk.
    pub kb: u64,
    pub bytes: u64,
    /// This has the form `DEVICE:INODE`.
    pub id: &'a str,
    pub links: u32,
    pub uid: u32,
    /// When the file was last written, in seconds since 1970.
    pub modified: i64,
}

impl<'a> File<'a> {
    fn read(line: &'a str) -> Option<Self> {
        let [mode, blocks, block, id, links, uid, modified, bytes, path] = columns(line)?;
        let kb = (amount(blocks)?.saturating_mul(amount(block)?) / 1024).min(MOST_AMOUNT);
        path.starts_with('/').then_some(Self {
            path,
            is_folder: mode.starts_with('4'),
            kb,
            bytes: bytes.parse().ok()?,
            id,
            links: links.parse().ok()?,
            uid: uid.parse().ok()?,
            modified: modified.parse().ok()?,
        })
    }

    pub fn name(&self) -> &'a str {
        words::file_name(self.path)
    }

    /// Returns a name that is short enough for a title. Docker names a container's log by the container's whole id.
    pub fn short_name(&self) -> String {
        match pattern!("^([0-9a-f]{12})[0-9a-f]{52}-json.log$").captures(self.name()) {
            Some(id) => format!("the log of container {}", &id[1]),
            None => text::clip(self.name(), 60),
        }
    }

    pub fn folder(&self) -> &'a str {
        words::folder_of(self.path)
    }

    pub fn inode(&self) -> &'a str {
        self.id.rsplit(':').next().unwrap_or(self.id)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Search {
    AsOwnUser,
    /// Searches as root, if sudo allows it.
    AsRoot,
}

impl Search {
    fn argument(self) -> &'static str {
        if self == Self::AsRoot { "root" } else { "own" }
    }
}

/// The files that are named like something that a rule may remove. Largest first.
pub struct Listing<'a> {
    pub files: Vec<File<'a>>,
    /// A sentence for people, if the search did not see everything.
    pub caveat: Option<&'static str>,
}

impl<'a> Listing<'a> {
    pub fn of(host: &Host<'a>, goal: &Goal) -> Result<Self> {
        // The usual places go first, in case the search of a large disk is cut short.
        let large = (goal.wanted() / 50).max(16).to_string();
        let folders = goal.usual_places.iter().copied().chain(goal.folders.iter().map(String::as_str));
        let folders: Vec<_> = folders.collect();
        let search = |search: Search| host.ask("candidates", &[&[search.argument(), &large], &folders[..]].concat());
        let own = if goal.is_whole_filesystem() { None } else { Some(search(Search::AsOwnUser)?) };
        let answer = match own.filter(|own| !matches!(own.stream_status(), Status::Failed(_))) {
            Some(own) => own,
            None => search(Search::AsRoot)?,
        };
        let mut files: Vec<_> = answer.text.split('\n').filter_map(File::read).collect();
        files.sort_by_key(|file| (Reverse(file.kb), file.path));
        let caveat = match answer.stream_status() {
            Status::Passed => None,
            Status::TimedOut => Some("The search for such files was cut short after 40 s."),
            _ => Some("Some folders could not be searched, which takes the right to run `find` with sudo."),
        };
        Ok(Self { files, caveat })
    }
}

/// The files that processes hold open. The path of each is its descriptor, `/proc/PID/fd/N`.
pub struct OpenFiles<'a> {
    by_id: BTreeMap<&'a str, File<'a>>,
    has_seen_every_process: bool,
    now: i64,
}

/// A file that has been deleted, and keeps its space because a process still has it open.
pub struct DeletedFile<'a> {
    /// The path of this file is its descriptor, `/proc/PID/fd/N`.
    pub file: File<'a>,
    pub descriptor: Descriptor<'a>,
    pub former_path: &'a str,
}

impl DeletedFile<'_> {
    pub fn in_words(&self) -> String {
        let path = words::name(self.former_path);
        let process = words::name(self.descriptor.process);
        format!("{path} was deleted, but {process} still has it open, and it holds {}", words::size(self.file.kb))
    }
}

pub struct Descriptor<'a> {
    pub process: &'a str,
    pub uid: u32,
    /// The descriptor's target, as `readlink` prints it.
    pub link: &'a str,
    /// Whether the ssh user can read the link without sudo.
    pub is_readable: bool,
}

impl<'a> Descriptor<'a> {
    /// Returns `None` if the descriptor has been closed since it was listed.
    fn of(host: &Host<'a>, path: &str) -> Result<Option<Self>> {
        let answer = host.ask("descriptor", &[path])?;
        let read = || {
            let process = answer.field("process")?;
            let link = answer.field("link")?;
            Some(Self { process, uid: answer.number("uid")?, link, is_readable: answer.has_line("readable=yes") })
        };
        Ok(read().filter(|_| answer.passed()))
    }
}

impl<'a> OpenFiles<'a> {
    pub fn of(host: &Host<'a>, search: Search) -> Result<Self> {
        let answer = host.ask("open_files", &[search.argument()])?;
        let by_id = answer.text.lines().filter_map(File::read).map(|file| (file.id, file)).collect();
        Ok(Self { by_id, has_seen_every_process: answer.has_line("seen=all"), now: host.about()?.time })
    }

    pub fn holds(&self, id: &str) -> bool {
        self.by_id.contains_key(id)
    }

    /// Whether a process may still be writing to the file. Removing such a file frees nothing, and loses all that is
    /// written afterwards.
    pub fn may_be_in_use(&self, file: &File) -> bool {
        let is_fresh = self.now.saturating_sub(file.modified) < RESTED_SECONDS;
        // Small files are not listed even when they are open.
        self.holds(file.id) || (is_fresh && (!self.has_seen_every_process || file.kb <= 16))
    }

    /// The name of a process that has this file open.
    pub fn holder(&self, host: &Host<'a>, id: &str) -> Result<Option<&'a str>> {
        let Some(open) = self.by_id.get(id) else { return Ok(None) };
        Ok(Descriptor::of(host, open.path)?.map(|descriptor| descriptor.process))
    }

    /// The deleted files of at least this size that were on the filesystems of these folders. Largest first.
    pub fn deleted(&self, host: &Host<'a>, folders: &[&str], least_kb: u64) -> Result<Vec<DeletedFile<'a>>> {
        let devices = host.ask("devices_of", folders)?;
        let is_here = |file: &&File| file.id.split(':').next().is_some_and(|device| devices.has_line(device));
        let mut files: Vec<_> =
            self.by_id.values().filter(|file| file.links == 0 && file.kb >= least_kb).filter(is_here).collect();
        files.sort_by_key(|file| Reverse(file.kb));
        let describe = |file: &File<'a>| {
            let descriptor = Descriptor::of(host, file.path)?;
            Ok(descriptor.and_then(|descriptor| {
                Some(DeletedFile { file: *file, former_path: descriptor.link.strip_suffix(" (deleted)")?, descriptor })
            }))
        };
        Ok(all(files.into_iter().take(5).map(describe))?.into_iter().flatten().collect())
    }
}
