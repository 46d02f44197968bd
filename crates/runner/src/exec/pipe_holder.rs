//! Keeps a job's pipes open when the bot no longer reads them.
//!
//! A process that prints to a pipe with no reader dies of SIGPIPE. That would be a daemon that a job started on
//! purpose, or an approved command half way through when the bot crashes. So a small shell stands by with both pipes,
//! and empties them from the moment that its stdin closes.

use std::io;
use std::os::fd::AsFd;
use std::process::Stdio;

use tokio::process::{Child, ChildStderr, ChildStdout};

use crate::exec::environment::clean_command;
use crate::exec::process::Process;
use crate::exec::shell::SHELL;

/// The pipes arrive as stdout and stderr, the only way to pass them without `unsafe`. After a crash they are still
/// non-blocking, so `cat` fails whenever one is empty.
const STAND_BY: &str = "exec 3<&1 4<&2 >/dev/null 2>&1; read -r _
drain() { until cat || [ $? != 1 ]; do sleep 1; done; }
drain <&3 & drain <&4";

pub(crate) struct PipeHolder(Child);

impl PipeHolder {
    pub fn stand_by(process: &Process) -> io::Result<Self> {
        let mut command = clean_command(SHELL);
        command.args(["-c", STAND_BY, "loopbot-pipe-holder"]).current_dir("/").process_group(0).stdin(Stdio::piped());
        command.stdout(share(&process.stdout.open)?).stderr(share(&process.stderr.open)?).spawn().map(Self)
    }

    /// Leaves the pipes to the holder if some process can still write to them, and otherwise ends the holder.
    pub fn release(mut self, process: Process) -> io::Result<()> {
        if !process.pipes_are_held() {
            return self.0.start_kill();
        }
        // Converting the pipes makes them blocking again.
        process.stdout.open.map(ChildStdout::into_owned_fd).transpose()?;
        process.stderr.open.map(ChildStderr::into_owned_fd).transpose()?;
        Ok(())
    }
}

fn share(pipe: &Option<impl AsFd>) -> io::Result<Stdio> {
    let pipe = pipe.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
    Ok(pipe.as_fd().try_clone_to_owned()?.into())
}
