//! Runs a job on the bot's own machine.

#[cfg(test)]
mod tests;

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;

use loopbot_model::Exit;
use tokio::process::Command;
use tokio::time::sleep;

use crate::exec::environment::Env;
use crate::exec::pipe_holder::PipeHolder;
use crate::exec::process::{Bounds, GRACE, OUTLIVED, Process};
use crate::output::capture::Capture;

/// Runs the command to its end. An error means that nothing ran, and says why.
pub(crate) async fn run(
    mut command: Command,
    working_dir: &Path,
    env: &Env,
    bounds: Bounds<'_>,
    capture: &mut Capture,
) -> Result<Exit, String> {
    let leave = bounds.may_start().await;
    if bounds.is_cancelled() {
        return Ok(Exit::Cancelled);
    }
    leave?;
    command.envs(env).current_dir(working_dir);
    let mut process = Process::spawn(&mut command, Stdio::null()).map_err(|error| refusal(&command, &error))?;
    let pipe_holder = PipeHolder::stand_by(&process);
    capture.begin();
    let exit = follow(&mut process, bounds, capture).await;
    if let Err(error) = pipe_holder.and_then(|pipe_holder| pipe_holder.release(process)) {
        tracing::warn!(%error, "could not keep a job's pipes open; what it left running will die if it prints");
    }
    Ok(exit)
}

pub(crate) fn refusal(command: &Command, error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::ArgumentListTooLong {
        return "its code and `env` are more than the system takes; pass large values in a file".into();
    }
    format!("{}: {error}", command.as_std().get_program().display())
}

pub(crate) async fn follow(process: &mut Process, bounds: Bounds<'_>, capture: &mut Capture) -> Exit {
    let interruption = async {
        tokio::select! {
            () = sleep(bounds.timeout) => Exit::TimedOut,
            () = bounds.cancelled() => Exit::Cancelled,
        }
    };
    let interrupted = copy_until(process, capture, interruption).await;
    match interrupted {
        Some(exit) if process.exit().is_none() => {
            end(process, capture).await;
            // A process under sudo may survive our signals, which shows in that it still holds the pipes.
            let outlived = process.exit().is_none() || process.pipes_are_held();
            if outlived && bounds.is_command() { Exit::Unknown(OUTLIVED.into()) } else { exit }
        }
        _ => {
            copy_until(process, capture, std::future::pending::<()>()).await;
            own_exit(process)
        }
    }
}

async fn end(process: &mut Process, capture: &mut Capture) {
    let mut ending = std::pin::pin!(process.group.end());
    if copy_until(process, capture, &mut ending).await.is_none() {
        ending.await;
    }
    process.drain_again();
    copy_until(process, capture, sleep(GRACE)).await;
}

/// Copies output until there is no more (`None`), or until `event`.
async fn copy_until<T>(process: &mut Process, capture: &mut Capture, event: impl Future<Output = T>) -> Option<T> {
    let mut event = std::pin::pin!(event);
    loop {
        let (stream, bytes) = tokio::select! {
            output = process.next() => output?,
            happened = &mut event => return Some(happened),
        };
        capture.write(stream, bytes).await;
    }
}

fn own_exit(process: &Process) -> Exit {
    let exit = match process.exit() {
        Some(Ok(status)) => status.code().map(Exit::Code).or(status.signal().map(Exit::Signal)),
        Some(Err(error)) => Some(Exit::Unknown(format!("loopbot could not wait for it: {error}"))),
        None => None,
    };
    exit.unwrap_or_else(|| Exit::Unknown("the system did not say how it ended".into()))
}
