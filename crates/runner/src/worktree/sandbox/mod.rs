//! Runs a step in a tree that a model has edited, away from the bot's files, processes and network.

#[cfg(target_os = "linux")]
mod grants;
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod linux;
#[cfg(target_os = "linux")]
mod reaper;
#[cfg(target_os = "linux")]
mod sockets;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::path::PathBuf;
use std::process::Stdio;

use loopbot_model::{Exit, Sandbox};
use nix::sys::signal::Signal;
use tokio::process::Command;

use self::linux::Kernel;
use super::{Tree, WorktreePaths};
use crate::exec::environment::Env;
use crate::exec::local;
use crate::exec::process::{Bounds, Process, Stream};
use crate::files::folder::make_private;
use crate::output::capture::Capture;

/// All that decides what one step may reach.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
struct SandboxPolicy {
    place: WorktreePaths,
    sandbox: Sandbox,
    private: Vec<PathBuf>,
}

impl Tree {
    /// Like [`local::run`], except that what the step leaves running is ended.
    pub async fn run_sandboxed(
        &self,
        mut command: Command,
        sandbox: &Sandbox,
        private: &[PathBuf],
        env: &Env,
        bounds: Bounds<'_>,
        capture: &mut Capture,
    ) -> Result<Exit, String> {
        let place = &self.place;
        let _shared = tokio::select! {
            biased;
            () = bounds.cancelled() => return Ok(Exit::Cancelled),
            shared = place.locks.files.read() => shared,
        };
        place.on_disk(|place| make_private(&place.scratch)).await?;
        command.envs(env).env("HOME", &place.scratch).env("TMPDIR", &place.scratch).current_dir(&place.root);

        let (mut process, reaper) = match Kernel::adequate() {
            Ok(kernel) => {
                let policy =
                    SandboxPolicy { place: place.clone(), sandbox: sandbox.clone(), private: private.to_vec() };
                let started = kernel.spawn(&command, policy).await;
                started.map_err(|error| format!("the sandbox failed: {}", local::refusal(&command, &error)))?
            }
            Err(why) if sandbox.required => {
                return Err(format!(
                    "code that a model has edited runs only in a sandbox, and {why}; to run it unconfined, set \
                     `required = false` under `[sandbox]` in the config"
                ));
            }
            Err(why) => {
                let note = format!("[loopbot: this step runs with no sandbox, as {why}]\n");
                capture.write(Stream::Err, note.into_bytes()).await;
                let started = Process::spawn(&mut command, Stdio::null());
                (started.map_err(|error| local::refusal(&command, &error))?, None)
            }
        };
        capture.begin();
        let exit = local::follow(&mut process, bounds, capture).await;
        process.group.signal(Signal::SIGKILL);
        if let Some(reaper) = reaper
            && let Err(error) = reaper.end_all().await
        {
            return Ok(Exit::Unknown(format!("what it started may still run: {error}")));
        }
        Ok(exit)
    }
}
