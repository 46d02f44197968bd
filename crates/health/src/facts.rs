//! Facts: the script that asks a host for them, and what the host printed.
//!
//! Each fact is printed as the call that was made, its output with every line indented, and its exit status:
//!
//! ```text
//! $ usage /var
//!  1024 247719 212461 208365 16384 14992
//! = 0
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use crate::words::{self, shell_words};

const COLLECTORS: [&str; 10] = [
    include_str!("../collectors/common.sh"),
    include_str!("../collectors/containers.sh"),
    include_str!("../collectors/disks.sh"),
    include_str!("../collectors/files.sh"),
    include_str!("../collectors/host.sh"),
    include_str!("../collectors/kernel.sh"),
    include_str!("../collectors/network.sh"),
    include_str!("../collectors/processes.sh"),
    include_str!("../collectors/services.sh"),
    include_str!("../collectors/upkeep.sh"),
];

/// One call of a collector's function, as a line of shell.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Probe(String);

impl Probe {
    pub fn new(function: &str, arguments: &[&str]) -> Self {
        Self(shell_words([function].iter().chain(arguments)))
    }
}

/// How a probe ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Passed,
    /// The ssh user may not read this, and sudo does not allow it either.
    NotAllowed,
    TimedOut,
    Failed(u8),
    /// The host's output held no answer to the probe.
    Missing,
}

impl Status {
    pub fn of(code: &str) -> Self {
        match code.parse() {
            Ok(0) => Self::Passed,
            Ok(77) => Self::NotAllowed,
            Ok(124 | 137) => Self::TimedOut,
            Ok(other) => Self::Failed(other),
            Err(_) => Self::Missing,
        }
    }
}

/// What a probe printed, errors included.
#[derive(Debug, Clone)]
pub struct Answer {
    pub status: Status,
    pub text: String,
}

impl Answer {
    pub fn passed(&self) -> bool {
        self.status == Status::Passed
    }

    /// What follows the prefix, on each line that has it.
    pub fn after<'a>(&'a self, prefix: &str) -> impl Iterator<Item = &'a str> {
        self.text.split('\n').filter_map(move |line| line.strip_prefix(prefix))
    }

    pub fn has_line(&self, line: &str) -> bool {
        self.after(line).any(str::is_empty)
    }

    /// The value on the first line that reads `name=value`.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.after(name).find_map(|rest| rest.strip_prefix('='))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.field(name)?.trim().parse().ok()
    }

    /// Returns how a command with streamed output ended. It reports that on an `exit:` line, and without such a line it
    /// is taken to have timed out.
    pub fn stream_status(&self) -> Status {
        self.after("exit:").last().map_or(Status::TimedOut, Status::of)
    }

    /// Says why the probe did not pass, as a clause that can follow a colon or "because".
    pub fn trouble(&self) -> String {
        let said = self.text.lines().rfind(|line| !line.trim().is_empty());
        match (self.status, said) {
            (Status::NotAllowed, _) => "the ssh user is not allowed to read it, and may not use sudo for it".into(),
            (Status::TimedOut, _) => "there was no answer in time".into(),
            (Status::Missing, _) => "the host's answer was incomplete".into(),
            (_, Some(said)) => format!("the host said {}", words::quoted(said)),
            (Status::Failed(code), None) => format!("the command exited with {code}"),
            (Status::Passed, None) => "the command printed nothing".into(),
        }
    }
}

/// The probes that are to run next, all in one session.
#[derive(Debug)]
pub struct Script(pub(crate) BTreeSet<Probe>);

impl Script {
    /// Returns the script's source, which any POSIX `sh` can run.
    pub fn text(&self) -> String {
        let calls = self.0.iter().map(|Probe(call)| format!("probe {} {call}\n", words::shell_word(call)));
        COLLECTORS.into_iter().map(str::to_owned).chain(calls).collect()
    }

    /// Returns each probe's call, as it is written in the script's output.
    pub fn calls(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|Probe(call)| call.as_str())
    }
}

#[derive(Debug, Default, Clone)]
pub struct Facts(BTreeMap<Probe, Answer>);

impl Facts {
    pub fn get(&self, probe: &Probe) -> Option<&Answer> {
        self.0.get(probe)
    }

    /// Stores the answers in a script's output. A probe with no answer is stored as `Missing`, so that none is asked
    /// twice.
    pub fn learn(&mut self, script: &Script, printed: &str) {
        for probe in &script.0 {
            self.0.insert(probe.clone(), Answer { status: Status::Missing, text: String::new() });
        }
        let mut current: Option<(Probe, Vec<&str>)> = None;
        for line in printed.split('\n') {
            if let Some(call) = line.strip_prefix("$ ") {
                current = Some((Probe(call.to_owned()), Vec::new()));
            } else if let Some(code) = line.strip_prefix("= ") {
                if let Some((probe, lines)) = current.take().filter(|(probe, _)| script.0.contains(probe)) {
                    self.0.insert(probe, Answer { status: Status::of(code), text: lines.join("\n") });
                }
            } else if let Some((_, lines)) = &mut current {
                lines.push(line.strip_prefix(' ').unwrap_or(line));
            }
        }
    }
}

/// Splits a line at its first `N - 1` spaces. The last part, often a path, may hold more.
pub fn columns<const N: usize>(line: &str) -> Option<[&str; N]> {
    line.splitn(N, ' ').collect::<Vec<_>>().try_into().ok()
}

/// Parses a count, or a size in kB. The value is capped far above any real one, so that sums of what a host prints
/// cannot overflow.
pub fn amount(text: &str) -> Option<u64> {
    text.parse().ok().map(|amount: u64| amount.min(MOST_AMOUNT))
}

pub const MOST_AMOUNT: u64 = 1 << 44;
