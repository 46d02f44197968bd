//! `loopbot worker`.

use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::{Arg, ArgMatches, Command};
use loopbot_model::QueueName;
use loopbot_service::Worker;

use crate::config::ConfigFile;
use crate::{logging, signals};

pub fn definition() -> Command {
    let queue = Arg::new("queue").long("queue").value_name("NAME").required(true);
    let queue = queue.value_parser(|name: &str| QueueName::read(name).ok_or(QueueName::HELP));
    Command::new("worker")
        .about("Run the steps of one task queue, with no database and no chat token")
        .arg(queue.help("As a loop's `queue` or the bot's `[queues]` names it"))
}

pub async fn perform(config: Option<&Path>, given: &ArgMatches) -> Result<bool> {
    if !loopbot_remote::IS_BUILT {
        bail!(loopbot_remote::UNBUILT);
    }
    let config = ConfigFile::find(config)?;
    let queue = given.get_one::<QueueName>("queue").context("name a queue")?;
    if config.fixed.temporal.is_none() {
        bail!("{} has no `[temporal]`. Add it, with the server's `address`.", config.file.display());
    }
    let setup = config.setup()?;
    logging::start_without_waiting(&setup.secrets);
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Worker::work(setup, queue.clone(), signals::stop()?).await?;
    tracing::info!("stopped");
    Ok(true)
}
