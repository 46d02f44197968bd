//! Runs a step in a tree that a model has edited, away from the bot's files, processes and network.

#[cfg(target_os = "linux")]
mod grants;
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod linux;
#[cfg(target_os = "linux")]
mod sockets;
#[cfg(all(test, target_os = "linux"))]
mod tests;
#[cfg(target_os = "linux")]
mod warden;

use std::path::PathBuf;
use std::process::Stdio;

use loopbot_model::{Exit, Sandbox};
use nix::sys::signal::Signal;
use tokio::process::Command;

use self::linux::Kernel;
use super::{Place, Tree};
use crate::capture::Capture;
use crate::environment::Env;
use crate::folder::make_private;
use crate::local;
use crate::process::{Bounds, Process, Stream};

/// All that decides what one step may reach.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
struct Cell {
    place: Place,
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

        let (mut process, warden) = match Kernel::adequate() {
            Ok(kernel) => {
                let cell = Cell { place: place.clone(), sandbox: sandbox.clone(), private: private.to_vec() };
                let started = kernel.spawn(&command, cell).await;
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
        if let Some(warden) = warden
            && let Err(error) = warden.end_all().await
        {
            return Ok(Exit::Unknown(format!("what it started may still run: {error}")));
        }
        Ok(exit)
    }
}
