//! Services that a script controls: OpenRC's, those of /etc/init.d, and any other that the config names by its path.

use crate::facts::{Probe, Status};
use crate::host::{Host, Result};
use crate::rights::{self, Access, Allowed, Ownership, Trusted, User};
use crate::words::{self, shell_word};

/// What OpenRC's `status` exits with for a service whose process has died. Such a service takes `restart`.
const OPENRC_CRASHED: u8 = 32;
/// What OpenRC's `status` exits with once the service's supervisor has died.
const OPENRC_UNSUPERVISED: u8 = 64;
/// What the collector returns for an init script that has no `status`.
const HAS_NO_STATUS: u8 = 78;

/// A name in /etc/init.d, or an absolute path.
#[derive(Clone, Copy)]
pub struct Script<'a>(pub &'a str);

pub enum State {
    Up,
    Down {
        has_crashed: bool,
        evidence: String,
    },
    /// The reason follows "because".
    Unknown(String),
}

impl Script<'_> {
    fn is_init_script(self) -> bool {
        !self.0.starts_with('/')
    }

    pub fn name(&self) -> &str {
        words::file_name(self.0)
    }

    fn path(self) -> String {
        if self.is_init_script() { format!("/etc/init.d/{}", self.0) } else { self.0.to_owned() }
    }

    pub fn probe(self) -> Probe {
        Probe::new(if self.is_init_script() { "init_status" } else { "script_status" }, &[self.0])
    }

    /// `status` exits as the Linux Standard Base says: 0 if the service runs, 1 or 2 if it has died, and 3 if it is
    /// stopped.
    pub fn state(self, host: &Host) -> Result<State> {
        let answer = host.answer(self.probe())?;
        let path = self.path();
        Ok(match answer.status {
            Status::Passed => State::Up,
            Status::Failed(3) if answer.has_line("openrc=failed") => {
                State::Down { has_crashed: true, evidence: "OpenRC has marked it as failed.".into() }
            }
            Status::Failed(OPENRC_UNSUPERVISED) if answer.has_line("process=gone") => {
                State::Down { has_crashed: true, evidence: "Its process and its supervisor have both died.".into() }
            }
            Status::Failed(code @ (1..=3 | OPENRC_CRASHED)) => {
                State::Down { has_crashed: code != 3, evidence: format!("`{path} status` exited with {code}.") }
            }
            Status::Failed(126 | 127) => State::Unknown(format!("{path} is missing or cannot be run")),
            Status::Failed(HAS_NO_STATUS) => State::Unknown(format!("{path} has no `status` command")),
            Status::Failed(code) => State::Unknown(format!("`{path} status` exited with {code}")),
            Status::TimedOut => State::Unknown(format!("`{path} status` did not end in 10 s")),
            Status::NotAllowed | Status::Missing => State::Unknown(format!("`{path} status` gave no usable answer")),
        })
    }

    /// Init scripts call programs in /usr/sbin, which the ssh user's PATH may lack.
    fn with_sbin(host: &Host, command: String) -> Result<String> {
        Ok(if host.about()?.has_sbin_in_path { command } else { format!("PATH=$PATH:/usr/sbin:/sbin {command}") })
    }

    pub fn status_command(self, host: &Host) -> Result<String> {
        Self::with_sbin(host, format!("{} status", shell_word(&self.path())))
    }

    /// The command that brings the service up: `start`, or `restart` if it runs or OpenRC thinks that it does.
    pub fn start_command(self, host: &Host) -> Result<Allowed<String>> {
        let status = host.answer(self.probe())?.status;
        let verb = if matches!(status, Status::Passed | Status::Failed(OPENRC_CRASHED | OPENRC_UNSUPERVISED)) {
            "restart"
        } else {
            "start"
        };
        if !self.is_init_script() {
            return self.as_its_owner(host, verb);
        }
        // `service` gives the daemon a clean environment.
        match rights::locate(host, "service")? {
            Some(_) => rights::command(host, &User::Root, &["service", self.0, verb]),
            None => rights::command(host, &User::Root, &[&self.path(), verb]),
        }
    }

    /// Another user's script runs as its owner, and only if no third user can replace it.
    fn as_its_owner(self, host: &Host, verb: &str) -> Result<Allowed<String>> {
        let answer = host.read("script_owner", &[self.0])?;
        let (real, listing) = answer.text.split_once('\n').unwrap_or_default();
        let unsafe_to_run = || {
            Ok(Err(format!("{} is not run, because another user could replace it, or its owner is unknown.", self.0)))
        };
        let Some(file) = Ownership::read(listing).filter(|_| words::is_showable(real)) else { return unsafe_to_run() };
        if file.uid == host.about()?.uid {
            return Ok(Ok(format!("{} {verb}", shell_word(self.0))));
        }
        let Some((user, gid)) = rights::account(host, file.uid)? else { return unsafe_to_run() };
        let folders = Access::to(host, real)?.folders;
        let trusted = Trusted::usual(host, &folders)?.with(file.uid, gid);
        if folders.is_empty()
            || !trusted.only_trusted_can_replace(&folders, file.uid)
            || !trusted.only_trusted_can_write(&file)
        {
            return unsafe_to_run();
        }
        rights::command(host, &user, &[real, verb])
    }
}
