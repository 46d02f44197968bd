//! Reaches hosts with the system's OpenSSH, so that the user's keys, agent, jump hosts and known hosts all apply.

mod complaint;
mod drops;
mod markers;
mod resolve;
mod session;
mod sharing;
#[cfg(test)]
mod tests;
mod wrapper;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use loopbot_model::JobId;

use self::drops::Logins;
use self::sharing::{Sharing, Socket};
use crate::exec::environment::{self, clean_command};
use crate::exec::process::Process;

/// These options override the user's ssh config. Host key checks are left to that config.
const OPTIONS: [&str; 12] = [
    "BatchMode=yes",
    "LogLevel=INFO",
    "RequestTTY=no",
    "RemoteCommand=none",
    "PermitLocalCommand=no",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "Tunnel=no",
];

#[derive(Clone)]
pub(crate) struct Client {
    /// This is `ssh`, except in tests.
    pub program: OsString,
    /// These arguments come before all others.
    pub leading: Vec<OsString>,
    /// How long one login may take. `ConnectTimeout` does not cover one that hangs.
    pub login_limit: Duration,
    sharing: Sharing,
    logins: Logins,
}

impl Client {
    pub fn new(config: Option<PathBuf>) -> Self {
        let leading = config.map(|config| vec!["-F".into(), config.into()]).unwrap_or_default();
        let login_limit = Duration::from_secs(30);
        Self { program: "ssh".into(), leading, login_limit, sharing: Sharing::default(), logins: Logins::default() }
    }

    /// `arguments` follow the options.
    fn spawn(&self, job: JobId, arguments: &[&str], stdin: Stdio) -> Result<Process, String> {
        self.spawn_through(None, job, arguments, stdin)
    }

    fn spawn_through(
        &self,
        socket: Option<&Socket>,
        job: JobId,
        arguments: &[&str],
        stdin: Stdio,
    ) -> Result<Process, String> {
        // The user's own shared connections are never used, as they could lead elsewhere than the config says today.
        let sharing = match socket {
            Some(Socket { pattern, .. }) => {
                vec![
                    "ControlMaster=auto".into(),
                    format!("ControlPath={pattern}"),
                    format!("ControlPersist={}", sharing::IDLE.as_secs()),
                ]
            }
            None => vec!["ControlMaster=no".into(), "ControlPath=none".into()],
        };
        let options = OPTIONS.into_iter().chain(sharing.iter().map(String::as_str));
        let mut command = clean_command(&self.program);
        command.args(&self.leading).args(options.flat_map(|option| ["-o", option])).args(arguments);
        Process::spawn(command.envs(environment::for_ssh(job)), stdin).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                "there is no `ssh` on loopbot's PATH; install the OpenSSH client (on Debian, openssh-client)".into()
            }
            _ => format!("ssh: {error}"),
        })
    }
}
