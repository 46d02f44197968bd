//! Ends all that a step started, even processes that have left its group and cleared their variables.
//!
//! The reaper is a thread that Landlock lets signal only its own descendants, and the step is started from it. So the
//! kernel decides which processes are the step's. The step's own rules are a second layer, which keeps it from
//! signalling the reaper.

use std::time::{Duration, Instant};
use std::{fs, io, thread};

use landlock::{AccessFs, PathBeneath, PathFd, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid};
use tokio::sync::oneshot;

use super::linux::strict;
use crate::exec::process::{POLL, Process};
use crate::exec::procfs;

const GIVE_UP_AFTER: Duration = Duration::from_secs(10);

/// Dropping this value also ends the processes.
pub(super) struct Reaper {
    wait: oneshot::Sender<()>,
    ended: oneshot::Receiver<io::Result<()>>,
}

/// Proof that this thread can signal nothing but the bot and what the thread has started.
struct Scoped;

impl Reaper {
    pub async fn over(start: impl FnOnce() -> io::Result<Process> + Send + 'static) -> io::Result<(Process, Self)> {
        let (tell_start, started) = oneshot::channel();
        let (wait, waited) = oneshot::channel();
        let (tell_end, ended) = oneshot::channel();
        thread::Builder::new().name("reaper".into()).spawn(move || {
            let (scoped, process) = match Scoped::enter() {
                Ok(scoped) => (Some(scoped), start()),
                Err(error) => (None, Err(io::Error::other(error))),
            };
            if tell_start.send(process).is_ok() {
                // Nothing is ever sent. This returns when the sender is dropped.
                waited.blocking_recv().unwrap_or_default();
            }
            if let Some(scoped) = scoped
                && let Err(Err(error)) = tell_end.send(scoped.end_all())
            {
                tracing::warn!(%error, "what a sandboxed step started may still run");
            }
        })?;
        Ok((started.await.map_err(io::Error::other)??, Self { wait, ended }))
    }

    pub async fn end_all(self) -> io::Result<()> {
        drop(self.wait);
        self.ended.await.map_err(io::Error::other)?
    }
}

impl Scoped {
    fn enter() -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        // Every Landlock layer forbids moving files between folders by default, so this one allows it explicitly.
        let rules = strict().scope(Scope::Signal)?.handle_access(AccessFs::Refer)?.create()?;
        let status = rules.add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer))?.restrict_self()?;
        if status.ruleset == RulesetStatus::FullyEnforced { Ok(Self) } else { Err("signals are not confined".into()) }
    }

    fn end_all(&self) -> io::Result<()> {
        let began = Instant::now();
        loop {
            let mut any_lived = false;
            for entry in fs::read_dir("/proc")? {
                let pid = entry?.file_name().to_str().and_then(|name| name.parse().ok()).map(Pid::from_raw);
                if let Some(pid) = pid.filter(|pid| *pid != getpid() && is_confined(*pid)) {
                    let lived = procfs::process(pid.as_raw()).is_some_and(|process| process.alive);
                    any_lived |= kill(pid, Signal::SIGKILL).is_ok() && lived;
                }
            }
            if !any_lived {
                return Ok(());
            }
            if began.elapsed() > GIVE_UP_AFTER {
                return Err(io::Error::other("some of its processes could not be ended"));
            }
            thread::sleep(POLL);
        }
    }
}

/// Whether the process has `NoNewPrivs` set. Every process under Landlock has, so the others need not be signalled.
fn is_confined(pid: Pid) -> bool {
    let status = fs::read(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| status.split(|byte| *byte == b'\n').any(|line| line == b"NoNewPrivs:\t1"))
}
