//! `loopbot doctor`: tries all that the bot depends on, and names the fix for whatever is wrong.
//!
//! It only looks, unless a flag says otherwise, so it is safe beside a running service.

mod chats;
mod files;
mod jobs;
mod monitoring;
mod on_call;
mod report;
mod store;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, ArgMatches, Command};
use loopbot_model::{ChannelName, Diagnosis, Target};
use loopbot_runner::Runner;
use loopbot_service::Setup;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::report::{Area, Check, Report};
use crate::config::ConfigFile;
use crate::signals;
use crate::terminal::Screen;
use crate::terminal::progress::ProgressLine;

const BETWEEN_DRAWS: Duration = Duration::from_millis(100);
/// How long an interrupted doctor waits for the processes that it started to end.
const WIND_DOWN: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
struct Options {
    send_card: bool,
    send_page: bool,
    ask_agents: bool,
}

pub fn definition() -> Command {
    let flag = |name: &'static str, help: &'static str| Arg::new(name).long(name).action(ArgAction::SetTrue).help(help);
    Command::new("doctor")
        .about("Check tokens, channels, hosts, agents and the store")
        .arg(flag("send-card", "Post a test card, which decides nothing, in each channel"))
        .arg(flag("send-page", "Send a test through every hop of every chain, which really pages"))
        .arg(flag("ask-agents", "Ask each agent for one call of a tool, which costs a little"))
}

/// Returns only if it cannot finish. Otherwise it exits, with 1 if a check has failed.
pub async fn perform(config: Option<&Path>, json: bool, given: &ArgMatches) -> Result<bool> {
    let options = Options {
        send_card: given.get_flag("send-card"),
        send_page: given.get_flag("send-page"),
        ask_agents: given.get_flag("ask-agents"),
    };
    let report = match ConfigFile::find(config).and_then(|config| Ok((config.setup()?, config))) {
        Ok((setup, config)) => {
            let runner = setup.runner(&setup.data_dir);
            Report::new(watch(&config, &setup, &runner, options).await?, |words| runner.secrets().redact(words))
        }
        // The config's mistakes need no masking, because they do not quote its lines, which may hold a token.
        Err(error) => Report::new(without_a_config(error), str::to_owned),
    };
    match json {
        true => Screen::Stdout.json(&report.json())?,
        false => Screen::Stdout.text(&report.in_words(Screen::Stdout))?,
    }
    // A name lookup that hangs cannot be cancelled, and the runtime would wait for it.
    std::process::exit(i32::from(!report.is_ok()))
}

fn without_a_config(error: crate::config::Error) -> Vec<Check> {
    let rest = Diagnosis::blocked("they depend on the config");
    let mut checks = files::unusable_config(error);
    checks.push(Area::Config.check("loops, chats, hosts, agents and the store", rest));
    checks
}

async fn watch(config: &ConfigFile, setup: &Setup, runner: &Runner, options: Options) -> Result<Vec<Check>> {
    let cancel = CancellationToken::new();
    let mut signals = signals::listen()?;
    let mut progress = ProgressLine::new();
    let mut checks = std::pin::pin!(examine(config, setup, runner, options, &cancel));
    loop {
        progress.show("Checking");
        tokio::select! {
            checks = &mut checks => return Ok(checks),
            () = sleep(BETWEEN_DRAWS) => {}
            _ = signals.recv() => break,
        }
    }
    cancel.cancel();
    // The checks get time to end, but their results are not needed.
    _ = timeout(WIND_DOWN, checks).await;
    bail!("interrupted before every check had ended")
}

/// Runs all the checks at once, so that doctor takes only as long as the slowest.
async fn examine(
    config: &ConfigFile,
    setup: &Setup,
    runner: &Runner,
    options: Options,
    cancel: &CancellationToken,
) -> Vec<Check> {
    let ((files, loops), settings) = (files::examine(config, setup, runner), &config.settings);
    let mut approvers: Vec<_> = loops.iter().flat_map(|each| settings.loop_approver_names(each)).collect();
    approvers.extend(settings.defaults.approvers.iter().chain(settings.groups.of_role.keys()).cloned());
    let groups = settings.groups_in(&approvers);
    let (rotas, people) = on_call::rotas(settings, &loops, setup).await;
    let is_a_hop =
        |name: &&ChannelName| on_call::hops(settings, &loops).any(|hop| *hop == Target::Channel((*name).clone()));
    let tests = chats::Tests {
        channels: settings
            .channels
            .keys()
            .filter(|name| options.send_card || options.send_page && is_a_hop(name))
            .cloned()
            .collect(),
        people: people.into_iter().filter(|_| options.send_page).collect(),
    };
    let (chats, pagers, hosts, agents, queues, monitoring, store) = tokio::join!(
        chats::examine(config, &groups, &tests),
        on_call::pagers(settings, &loops, setup, options.send_page),
        jobs::hosts(settings, runner, cancel),
        jobs::agents(settings, setup, options.ask_agents, cancel),
        jobs::queues(settings, &loops, setup),
        monitoring::examine(settings, &loops, setup),
        store::examine(setup),
    );
    [files, chats, hosts, agents, queues, rotas, pagers, monitoring, store].concat()
}
