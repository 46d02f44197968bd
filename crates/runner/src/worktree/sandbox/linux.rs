//! Starts a process under Landlock.
//!
//! Landlock restricts the thread that asks for it and all that it starts, so a thread is made for the purpose. Until
//! that thread has gone, the child could reach the bot's memory through it, so the child waits for a line on its stdin.

use std::path::Path;
use std::process::Stdio;
use std::time::Instant;
use std::{fs, io, thread};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated, RulesetError, Scope,
};
use nix::unistd::{geteuid, gettid};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::runtime::Handle;

use super::reaper::Reaper;
use super::{SandboxPolicy, grants, sockets};
use crate::blocking;
use crate::exec::process::{GRACE, POLL, Process};
use crate::exec::shell::SHELL;

const HOLD_BACK: &str = r#"read -r _ && exec "$@" </dev/null"#;

#[cfg(test)]
thread_local! {
    /// Lets a test simulate an older kernel.
    pub(super) static NEWEST: std::cell::Cell<ABI> = const { std::cell::Cell::new(ABI::V9) };
}

pub(super) struct Kernel {
    abi: ABI,
    /// A command that runs its arguments with no capabilities. Empty if the bot has none.
    drop_capabilities: Vec<&'static str>,
}

impl Kernel {
    /// Checks that this system can provide a sandbox. An error says why it cannot.
    pub fn adequate() -> Result<Self, String> {
        let abi = abi();
        // Before ABI version 3, Landlock cannot stop a file from being truncated.
        if abi < ABI::V3 {
            return Err("this system does not offer the Landlock of Linux 6.2 or later".into());
        }
        Ok(Self { abi, drop_capabilities: drop_capabilities()? })
    }

    pub async fn spawn(self, command: &Command, policy: SandboxPolicy) -> io::Result<(Process, Option<Reaper>)> {
        let inner = command.as_std();
        let runtime = Handle::current();
        let mut held = Command::new(SHELL);
        held.args(["-c", HOLD_BACK, "loopbot"])
            .args(&self.drop_capabilities)
            .arg(inner.get_program())
            .args(inner.get_args());
        held.env_clear().envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        held.current_dir(&policy.place.root);

        let abi = self.abi;
        let start = move || {
            let rules = grants::add(rules(abi).map_err(io::Error::other)?, abi, &policy)?;
            let filter = sockets::filter(policy.sandbox.network, abi >= ABI::V9).map_err(io::Error::other)?;
            on_temporary_thread(move || {
                rules.restrict_self().map_err(io::Error::other)?;
                seccompiler::apply_filter(&filter).map_err(io::Error::other)?;
                let _runtime = runtime.enter();
                Process::spawn(&mut held, Stdio::piped())
            })
        };
        let (mut process, reaper) = if abi >= ABI::V6 {
            Reaper::over(start).await.map(|(process, reaper)| (process, Some(reaper)))?
        } else {
            (blocking(start).await?, None)
        };
        process.take_stdin().ok_or(io::ErrorKind::BrokenPipe)?.write_all(b"\n").await?;
        Ok((process, reaper))
    }
}

/// Starts a ruleset that fails if the kernel cannot enforce all of it.
pub(super) fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

/// Builds a ruleset that denies everything that this version can, except the network, which [`sockets`] closes on every
/// version.
fn rules(abi: ABI) -> Result<RulesetCreated, RulesetError> {
    let mut rules = strict().handle_access(AccessFs::from_all(abi))?;
    if abi >= ABI::V6 {
        rules = rules.scope(Scope::from_all(abi))?;
    }
    rules.create()
}

/// Returns the newest Landlock version that the kernel offers, among those that added something to deny.
pub(super) fn abi() -> ABI {
    let offered = |abi: &ABI| rules(*abi).is_ok();
    let abi = [ABI::V9, ABI::V6, ABI::V5, ABI::V3].into_iter().find(offered);
    #[cfg(test)]
    let abi = abi.min(Some(NEWEST.get()));
    abi.unwrap_or(ABI::Unsupported)
}

/// Returns the command prefix that drops capabilities. Landlock leaves root its capabilities, with which it could load
/// a kernel module or read any process's variables.
fn drop_capabilities() -> Result<Vec<&'static str>, String> {
    let status = fs::read_to_string("/proc/self/status").map_err(|error| format!("/proc cannot be read: {error}"))?;
    let permitted = status.lines().find_map(|line| line.strip_prefix("CapPrm:"));
    if permitted.is_some_and(|bits| bits.trim().bytes().all(|digit| digit == b'0')) {
        return Ok(Vec::new());
    }
    let setpriv = ["/usr/bin/setpriv", "/bin/setpriv"].into_iter().find(|path| Path::new(path).exists());
    let setpriv = setpriv.ok_or("loopbot has root's powers and no `setpriv` (from util-linux) to drop them with")?;
    let for_good = geteuid().is_root().then_some("--bounding-set=-all");
    Ok([setpriv, "--inh-caps=-all"].into_iter().chain(for_good).chain(["--"]).collect())
}

/// Runs `work` on a new thread, and returns once the kernel has removed that thread, which is a little after it can be
/// joined.
fn on_temporary_thread(work: impl FnOnce() -> io::Result<Process> + Send + 'static) -> io::Result<Process> {
    let thread = thread::Builder::new().spawn(|| (gettid(), work()))?;
    let (id, process) = thread.join().map_err(|_| io::Error::other("its thread panicked"))?;
    let began = Instant::now();
    while fs::exists(format!("/proc/self/task/{id}"))? {
        if began.elapsed() > GRACE {
            return Err(io::Error::other("its thread did not end"));
        }
        thread::sleep(POLL / 20);
    }
    process
}
