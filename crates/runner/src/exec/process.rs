//! A child in a process group of its own: what it prints, how it exits, and how to end it.

use std::io;
use std::os::fd::AsFd;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::JobControl;

/// The time between SIGTERM and SIGKILL.
pub(crate) const GRACE: Duration = Duration::from_secs(2);
pub(crate) const POLL: Duration = Duration::from_millis(20);
/// How long output is awaited after the exit. A background child may hold the pipes for ever.
pub(crate) const DRAIN: Duration = Duration::from_millis(200);
const CHUNK: usize = 64 * 1024;
/// The most that a pipe can hold.
const PIPE: usize = 1024 * 1024;

/// Why an approved command's timeout leaves its outcome unknown.
pub(crate) const OUTLIVED: &str = "it timed out, and something that it started could not be ended and may still run";

/// What ends a job early.
#[derive(Clone, Copy)]
pub(crate) struct Bounds<'a> {
    pub timeout: Duration,
    /// This is `None` for an approved command, which cannot be cancelled.
    pub cancel: Option<&'a CancellationToken>,
    pub control: Option<&'a dyn JobControl>,
}

impl Bounds<'_> {
    pub async fn may_start(&self) -> Result<(), String> {
        let Some(control) = self.control else { return Ok(()) };
        control.confirm_start().await
    }

    pub fn is_command(&self) -> bool {
        self.cancel.is_none()
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_some_and(CancellationToken::is_cancelled)
    }

    pub async fn cancelled(&self) {
        match self.cancel {
            Some(cancel) => cancel.cancelled().await,
            None => std::future::pending().await,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stream {
    Out,
    Err,
}

#[derive(Clone, Copy)]
pub(crate) struct Group(Pid);

impl Group {
    pub fn new(id: i32) -> Self {
        Self(Pid::from_raw(id))
    }

    pub fn signal(self, signal: Signal) {
        match killpg(self.0, signal) {
            Ok(()) | Err(Errno::ESRCH) => {}
            Err(error) => tracing::warn!(group = %self.0, %signal, %error, "could not signal a job's processes"),
        }
    }

    pub fn ask_to_end(self) {
        self.signal(Signal::SIGTERM);
        // A process that tried to use the terminal has been stopped, and cannot act on SIGTERM until it continues.
        self.signal(Signal::SIGCONT);
    }

    /// Sends SIGTERM, and then SIGKILL to whatever is left after `GRACE`.
    pub async fn end(self) {
        self.ask_to_end();
        let deadline = Instant::now() + GRACE;
        while killpg(self.0, None) != Err(Errno::ESRCH) {
            if Instant::now() >= deadline {
                return self.signal(Signal::SIGKILL);
            }
            sleep(POLL).await;
        }
    }
}

pub(crate) struct Process {
    child: Child,
    pub group: Group,
    pub stdout: Pipe<ChildStdout>,
    pub stderr: Pipe<ChildStderr>,
    /// How the child exited, and the deadline for the rest of its output.
    exit: Option<(io::Result<ExitStatus>, Instant)>,
}

impl Process {
    pub fn spawn(command: &mut Command, stdin: Stdio) -> io::Result<Self> {
        let mut child = command.process_group(0).stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let id = child.id().and_then(|id| i32::try_from(id).ok()).ok_or_else(|| io::Error::other("it has no pid"))?;
        let stdout = Pipe::new(child.stdout.take());
        let stderr = Pipe::new(child.stderr.take());
        Ok(Self { child, group: Group::new(id), stdout, stderr, exit: None })
    }

    pub fn take_stdin(&mut self) -> Option<ChildStdin> {
        self.child.stdin.take()
    }

    pub fn exit(&self) -> Option<&io::Result<ExitStatus>> {
        self.exit.as_ref().map(|(status, _)| status)
    }

    /// Whether some process could still print.
    pub fn pipes_are_held(&self) -> bool {
        self.stdout.open.is_some() || self.stderr.open.is_some()
    }

    /// Returns the next piece of output, or `None` once the child has exited and all of its output has been read. This
    /// is cancel safe.
    pub async fn next(&mut self) -> Option<(Stream, Vec<u8>)> {
        loop {
            let until = self.exit.as_ref().map(|(_, until)| *until);
            if until.is_some_and(|until| !self.pipes_are_held() || Instant::now() >= until) {
                // On a busy machine the deadline can pass with output still in the pipes.
                let out = self.stdout.waiting().map(|bytes| (Stream::Out, bytes));
                return out.or_else(|| self.stderr.waiting().map(|bytes| (Stream::Err, bytes)));
            }
            let (stream, bytes) = tokio::select! {
                bytes = self.stdout.read() => (Stream::Out, bytes),
                bytes = self.stderr.read() => (Stream::Err, bytes),
                status = self.child.wait(), if until.is_none() => {
                    self.exit = Some((status, Instant::now() + DRAIN));
                    continue;
                }
                () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => continue,
            };
            if !bytes.is_empty() {
                return Some((stream, bytes));
            }
        }
    }

    /// Gives the pipes a little more time to close, as after a KILL.
    pub fn drain_again(&mut self) {
        if let Some((_, until)) = &mut self.exit {
            *until = Instant::now() + GRACE / 2;
        }
    }

    /// Kills the child, and leaves the rest of its group alone.
    pub async fn kill(mut self) {
        if let Err(error) = self.child.kill().await {
            tracing::warn!(%error, "could not end a process");
        }
    }

    /// Ends the whole group, and ignores what it still prints.
    pub async fn end(mut self) {
        let group = self.group;
        // Reading also reaps the child. Until it is reaped, its process group is never empty.
        let reading = async {
            while self.next().await.is_some() {}
            std::future::pending().await
        };
        tokio::select! {
            () = group.end() => {}
            () = reading => {}
        }
    }
}

pub(crate) struct Pipe<R> {
    /// This is `None` once the pipe has reached its end.
    pub open: Option<R>,
    /// How many bytes `waiting` has read.
    swept: usize,
}

impl<R: AsyncRead + AsFd + Unpin> Pipe<R> {
    fn new(open: Option<R>) -> Self {
        Self { open, swept: 0 }
    }

    /// Reads the next chunk. The chunk is empty at the end of the pipe, and later calls never complete.
    async fn read(&mut self) -> Vec<u8> {
        let Some(pipe) = &mut self.open else { return std::future::pending().await };
        let mut bytes = Vec::with_capacity(CHUNK);
        let read = pipe.read_buf(&mut bytes).await;
        self.note(read);
        bytes
    }

    /// Reads what is in the pipe without waiting. The total is limited, as a background child may keep the pipe full.
    fn waiting(&mut self) -> Option<Vec<u8>> {
        let pipe = self.open.as_ref().filter(|_| self.swept < PIPE)?;
        let mut bytes = vec![0; CHUNK];
        let count = match nix::unistd::read(pipe, &mut bytes) {
            Err(Errno::EAGAIN) => return None,
            read => self.note(read.map_err(io::Error::from)),
        };
        self.swept += count;
        bytes.truncate(count);
        (count > 0).then_some(bytes)
    }

    fn note(&mut self, read: io::Result<usize>) -> usize {
        let count = read.unwrap_or_else(|error| {
            tracing::error!(%error, "could not read a job's output");
            0
        });
        if count == 0 {
            self.open = None;
        }
        count
    }
}
