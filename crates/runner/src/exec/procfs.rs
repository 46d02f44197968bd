//! Reads what `/proc` says about other processes. A process that has gone, or that we may not read, gives `None`.

use std::{fs, io};

pub(crate) struct ProcessInfo {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    /// False once it has exited, even if nobody has reaped it.
    pub alive: bool,
}

pub(crate) fn process(pid: i32) -> Option<ProcessInfo> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The program's name comes before these fields, and may hold spaces and brackets.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    let alive = !matches!(fields.next()?, "Z" | "X");
    Some(ProcessInfo { pid, alive, parent: fields.next()?.parse().ok()?, group: fields.next()?.parse().ok()? })
}

pub(crate) fn living() -> io::Result<Vec<ProcessInfo>> {
    let mut found = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let pid = entry?.file_name().to_str().and_then(|name| name.parse().ok());
        found.extend(pid.and_then(process).filter(|process| process.alive));
    }
    Ok(found)
}

/// Reads a process's variable, as it was when the process started its program.
pub(crate) fn variable(pid: i32, name: &str) -> Option<Vec<u8>> {
    let all = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let value = |entry: &[u8]| Some(entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?.to_vec());
    all.split(|byte| *byte == 0).find_map(value)
}
