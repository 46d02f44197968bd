//! Tells data apart from logs and leftovers by a file's path, its neighbours and its first bytes. A cleanup never
//! offers to remove data.

use crate::host::{Host, Result};
use crate::rights::Allowed;
use crate::words;

/// Names of files that only a database or a queue keeps. Any file beside one of them is taken to belong to that
/// program, whatever it is called.
pub const DATABASE_FILES: &str = "PG_VERSION ibdata1 ib_logfile0 aria_log_control *.ibd WiredTiger MANIFEST-[0-9]* \
    meta.properties [0-9]*.index *.timeindex *.sst *.ldb *.rdb *.aof data.mdb segments_[0-9a-z]* *.dbf";

/// Names that say that a file or a folder among temporary files is somebody's data.
pub const DATA_NAMES: &str = "*backup* *.bak *upload* *.sql *.sql.* *dump* *.db *.db-* *.sqlite* *.mbox *maildir* mail \
    *.eml *:2,* *audit* *restore* .git";

/// Outside a folder of logs, a file that ends in .log may belong to a database that keeps these beside it.
const COMPANIONS: &str = "*.script *.data *.db *.idx *.index *.sqlite*";

/// How databases, their dumps and mailboxes begin.
const DATA_SIGNATURES: [&[u8]; 13] = [
    b"SQLite format 3",
    b"PGDMP",
    b"REDIS",
    b"\xfebin",
    b"--\n-- PostgreSQL",
    b"-- MySQL dump",
    b"-- MariaDB dump",
    b"/*M!",
    b"PRAGMA foreign_keys",
    b"From ",
    b"Return-Path:",
    b"Received:",
    b"Delivered-To:",
];

/// Whether a file's path marks it as data. `log_folder` is the part of the path that is known to be a folder of logs.
pub fn has_a_path_of_data(path: &str, log_folder: Option<&str>) -> bool {
    let path = path.to_lowercase();
    let log_folder = log_folder.map(str::to_lowercase);
    // Databases and queues call their data "logs", and the bot must not delete audit trails.
    let is_data_anywhere = pattern!(
        r"/(journal|auditd?|sudo-io|pg_wal|pg_xlog|pg_xact|wal|binlogs?|commitlogs?|translog|redo|#innodb_redo|oradata|kafka-logs|\.git)/"
    );
    let is_named_as_data = pattern!(
        r"(^|[^a-z])(wal|redo|undo|bin|binlog|relay|commitlog|aria_log|txn|transactions?|translog|oplog|ledger)([^a-z]|$)|audit|^(s[0-9]+|tc|ddl_recovery|edb[0-9a-f]*)\.log"
    );
    // /var/log/backup holds the logs of backups, while /srv/backup/var/log holds a backup of logs.
    let above = log_folder.as_deref().unwrap_or(words::folder_of(&path));
    let holds_data =
        pattern!(r"upload|backup|snapshot|(^|[^a-z])(bak|archives?|v?mail|maildir|spool|attachments|media)([^a-z]|$)");
    // A /var/log below some other folder is a copy of a host's logs, unless it belongs to a container.
    let is_a_copy = path.rfind("/var/log/").is_some_and(|at| at > 0)
        && !pattern!("^/var/lib/(docker|containers|containerd|lxc|machines)/").is_match(&path);
    // Queues name their segments by number. Two kinds of real logs are exempt: Kubernetes numbers a pod's logs, and
    // some programs name a log by its date.
    let name = words::file_name(&path);
    let is_a_segment = pattern!(r"^[0-9]+\.log").is_match(name)
        && !path.starts_with("/var/log/pods/")
        && !(log_folder.is_some() && pattern!(r"^20\d\d[01]\d[0-3]\d\.log").is_match(name));
    is_data_anywhere.is_match(&path)
        || is_named_as_data.is_match(name)
        || holds_data.is_match(above)
        || is_a_copy
        || is_a_segment
}

/// The paths under these folders, down to this depth, whose names fit one of the patterns.
pub fn named_like<'a>(host: &Host<'a>, depth: u32, patterns: &str, folders: &[&str]) -> Result<Allowed<Vec<&'a str>>> {
    let patterns = patterns.split_whitespace().collect::<Vec<_>>().join(" ");
    let answer = host.ask("named_like", &[&[&depth.to_string(), patterns.as_str()], folders].concat())?;
    Ok(match answer.passed() {
        true => Ok(answer.text.split('\n').filter(|line| line.starts_with('/')).collect()),
        false => Err(format!(
            "{} is left alone: it could not be searched for data, because {}.",
            folders[0],
            answer.trouble()
        )),
    })
}

/// Returns an obstacle if the folder, or one of the three above it, seems to belong to a database. For a folder of
/// logs, such as PostgreSQL's `log`, the folders above it are not searched.
pub fn is_no_database(host: &Host, folder: &str, is_log_folder: bool) -> Result<Allowed<()>> {
    let folders: Vec<_> = words::with_folders_above(folder).take(if is_log_folder { 1 } else { 4 }).collect();
    let companions = (!is_log_folder).then(|| named_like(host, 1, COMPANIONS, &[folder])).transpose();
    let signs = allowed!(named_like(host, 1, DATABASE_FILES, &folders));
    let companions = allowed!(companions.map(Option::transpose)).unwrap_or_default();
    Ok(match signs.iter().chain(&companions).next() {
        Some(sign) => Err(format!("{folder} is left alone: {} shows that it may be a database's.", words::name(sign))),
        None => Ok(()),
    })
}

/// Whether a file, or what it unpacks to, begins like a database, a dump or a mailbox. A file that cannot be read
/// counts as data too. Unlike taking a [`Sample`], this does not count as a use of the file.
pub fn begins_like_data(host: &Host, path: &str) -> Result<bool> {
    let answer = host.ask("first_bytes", &[path])?;
    Ok(!answer.passed() || answer.text.lines().any(|hex| from_hex(hex).is_none_or(|start| is_data(&start))))
}

fn is_data(start: &[u8]) -> bool {
    DATA_SIGNATURES.iter().any(|signature| start.starts_with(signature))
}

fn from_hex(hex: &str) -> Option<Vec<u8>> {
    hex.as_bytes().chunks(2).map(|pair| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok()).collect()
}

/// What the first and last 128 kB of a file are made of.
pub struct Sample {
    bytes: u64,
    control: u64,
    nul: u64,
    start: Vec<u8>,
    /// The sample's size once compressed, if the host has a suitable gzip.
    packed: Option<u64>,
}

impl Sample {
    pub fn of(host: &Host, path: &str) -> Result<Allowed<Self>> {
        let answer = host.ask("sample", &[path])?;
        let read = || {
            Some(Self {
                bytes: answer.number("bytes").filter(|bytes| *bytes > 0)?,
                control: answer.number("control")?,
                nul: answer.number("nul")?,
                start: from_hex(answer.field("start")?)?,
                packed: answer.number("packed"),
            })
        };
        Ok(read().ok_or_else(|| {
            format!("{path} is left alone, as it could not be read. That takes the right to run `head` and `tail` with sudo.")
        }))
    }

    /// Whether the sample is text. Truncating an open log leaves a run of NULs, so callers allow those where a file is
    /// known to be a log.
    pub fn is_text(&self, allows_nul: bool) -> bool {
        self.control.saturating_add(if allows_nul { 0 } else { self.nul }) <= self.bytes / 1000
    }

    pub fn is_data(&self) -> bool {
        is_data(&self.start)
    }

    /// Whether this is an ELF file of type 4 (a core dump), in either byte order.
    pub fn is_core_dump(&self) -> bool {
        self.start.starts_with(b"\x7fELF") && matches!(self.start.get(16..18), Some([4, 0] | [0, 4]))
    }

    /// Estimates the kB that the whole file will take once compressed. The estimate is raised by half, because the
    /// middle of the file may compress worse than its ends.
    pub fn packed_kb(&self, file_bytes: u64) -> Option<u64> {
        Some(self.packed?.saturating_mul(file_bytes / 1024).saturating_mul(3) / 2 / self.bytes + 4)
    }
}
