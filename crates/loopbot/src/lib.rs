//! The binary: config, command line and terminal.
//!
//! It never knows a rule of a run: what someone types goes to the service, as it would from a chat.

mod arguments;
mod audit;
mod backup;
mod check;
pub mod config;
mod copy_store;
pub mod demo;
mod doctor;
mod export;
mod import;
mod init;
mod log_queue;
mod logging;
mod offline;
mod serve;
mod signals;
mod terminal;
mod worker;

use loopbot_engine::policy::{self, BrokenConfig};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use loopbot_chat::command::Command;
use tracing::Level;

use crate::arguments::{Arguments, Task};
use crate::config::ConfigFile;
use crate::terminal::{Options, Screen, Terminal};

/// Runs the command line. Wrong usage exits with status 2 before the runtime starts.
pub fn main() -> ExitCode {
    let arguments = Arguments::read();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(perform(arguments)));
    let is_read = logging::finish();
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        // Nobody is reading stderr, so writing the error would block for ever.
        Err(_) if !is_read => ExitCode::FAILURE,
        Err(error) => {
            Screen::complain(&error);
            ExitCode::FAILURE
        }
    }
}

/// Performs the task, and returns true on success.
async fn perform(Arguments { config, json, task }: Arguments) -> Result<bool> {
    match task {
        Task::Audit(given) => audit::perform(config.as_deref(), json, &given).await,
        Task::Backup(given) => backup::perform(config.as_deref(), json, &given).await,
        Task::Check { files } => check::check(config.as_deref(), &files, json),
        Task::Doctor(given) => doctor::perform(config.as_deref(), json, &given).await,
        Task::Completions(script) => Ok(Screen::Stdout.write(&String::from_utf8_lossy(&script)).map(|()| true)?),
        Task::Import(given) => import::perform(config.as_deref(), json, &given).await,
        Task::Export(given) => export::perform(config.as_deref(), json, &given).await,
        Task::Init(given) => init::perform(config.as_deref(), json, &given).await,
        Task::Test(given) => offline::test::perform(config.as_deref(), json, &given),
        Task::DryRun(run) => offline::dry_run::perform(config.as_deref(), json, run).await,
        Task::Serve => serve::serve(ConfigFile::find(config.as_deref())?).await.map(|()| true),
        Task::CopyStore => copy_store::perform(config.as_deref(), json).await,
        Task::Worker(given) => worker::perform(config.as_deref(), &given).await,
        Task::Demo => {
            logging::start(Level::ERROR, &[]);
            demo::demo().await
        }
        Task::Verb { command, detach } => {
            let config = config_for(&command, config.as_deref())?;
            let setup = config.setup()?;
            logging::start(Level::ERROR, &setup.secrets);
            let terminal = Terminal::open(setup, Options { json, detach }).await?;
            let catches_up = !matches!(command, Command::Query(_)) && !config.settings.is_stale;
            let went_well = terminal.perform(command).await;
            if catches_up && let Err(error) = terminal.service().cks.update().await {
                tracing::error!(%error, "The CKS files are not written");
            }
            if catches_up && let Err(error) = terminal.send_exports().await {
                tracing::error!(%error, "Traces and failures are not sent");
            }
            went_well
        }
    }
}

/// Reads the config for a command. A mistake in it must not keep anyone from rejecting, stopping or pausing.
fn config_for(command: &Command, named: Option<&Path>) -> Result<ConfigFile> {
    let holds_back = policy::rule(command.verb()).broken_config == BrokenConfig::Everywhere;
    ConfigFile::find(named).or_else(|mistake| {
        let Some(config) = holds_back.then(|| ConfigFile::salvage(named)).flatten() else { return Err(mistake.into()) };
        Screen::Stderr.say("The config has a mistake, so nothing can be approved. `loopbot check` shows it.")?;
        Ok(config)
    })
}
