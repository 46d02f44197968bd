//! The command line. The verbs that a chat also has come from the chat's own parser.

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use loopbot_chat::command::{self, Command};
use loopbot_model::Verb;

use crate::offline::dry_run::DryRun;
use crate::terminal::completions;
use crate::{audit, backup, copy_store, doctor, export, import, init, offline, worker};

pub struct Arguments {
    pub config: Option<PathBuf>,
    pub json: bool,
    pub task: Task,
}

pub enum Task {
    Demo,
    Serve,
    CopyStore,
    Worker(ArgMatches),
    Audit(ArgMatches),
    Backup(ArgMatches),
    Check { files: Vec<PathBuf> },
    Doctor(ArgMatches),
    Completions(Vec<u8>),
    Import(ArgMatches),
    Export(ArgMatches),
    Init(ArgMatches),
    Test(ArgMatches),
    DryRun(DryRun),
    Verb { command: Command, detach: bool },
}

fn flag(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).action(ArgAction::SetTrue).help(help)
}

fn json() -> Arg {
    flag("json", "Print JSON")
}

fn subcommand(verb: Verb) -> clap::Command {
    let command = clap::Command::new(verb.as_str()).about(command::summary(verb)).arg(json());
    let command = command.override_usage(format!("loopbot {} [OPTIONS]", command::usage(verb)));
    let command = command.after_help(command::details(verb, "loopbot").to_string());
    let command = command.arg(Arg::new("words").num_args(0..).allow_negative_numbers(true).hide(true));
    match verb {
        Verb::Run => command.args([
            flag("detach", "Hand the run to the service, and print its id"),
            flag("dry-run", "Inspect, plan and print the cards, but apply, post and store nothing")
                .conflicts_with("detach"),
        ]),
        Verb::PushBack => command.aliases(["pushback", "push_back"]),
        Verb::Ack => command.alias("acknowledge"),
        _ => command,
    }
}

fn definition() -> clap::Command {
    let config = Arg::new("config").long("config").env("LOOPBOT_CONFIG").value_name("FILE").global(true);
    let files = Arg::new("files").value_name("FILE").num_args(0..).value_parser(value_parser!(PathBuf));
    clap::Command::new("loopbot")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help("GATE is the short id on a card. RUN is a run's id, or a loop's name for its newest run.")
        .arg_required_else_help(true)
        .subcommand_required(true)
        .arg(config.value_parser(value_parser!(PathBuf)).help("The config [default: loopbot.toml]"))
        .arg(json().hide(true))
        .subcommand(clap::Command::new("demo").about("Fix a scratch host, with no token, config or network"))
        .subcommand(clap::Command::new("serve").about("Run the bot, in Slack and Telegram"))
        .subcommand(
            clap::Command::new("check")
                .about("Find the mistakes in the config and in manifests")
                .arg(files.help("A manifest or a loop's folder [default: every loop of the config]"))
                .arg(json()),
        )
        .subcommands([
            offline::test::definition().arg(json()),
            doctor::definition().arg(json()),
            completions::definition(),
        ])
        .subcommands([init::definition(), import::definition(), export::definition()].map(|verb| verb.arg(json())))
        .subcommands([audit::definition(), backup::definition(), copy_store::definition()].map(|verb| verb.arg(json())))
        .subcommand(worker::definition())
        .subcommands(Verb::ALL.iter().copied().filter(|verb| *verb != Verb::Help).map(subcommand))
}

impl Arguments {
    /// Parses the command line, and exits with status 2 on wrong usage.
    pub fn read() -> Self {
        let mut definition = definition();
        let all = definition.get_matches_mut();
        let Some((verb, own)) = all.subcommand() else {
            definition.error(ErrorKind::MissingSubcommand, "Give a command.").exit()
        };
        let task = match verb {
            "demo" => Task::Demo,
            "serve" => Task::Serve,
            "copy-store" => Task::CopyStore,
            "worker" => Task::Worker(own.clone()),
            "doctor" => Task::Doctor(own.clone()),
            "completions" => Task::Completions(completions::script(own, self::definition())),
            "import" => Task::Import(own.clone()),
            "export" => Task::Export(own.clone()),
            "init" => Task::Init(own.clone()),
            "test" => Task::Test(own.clone()),
            "audit" => Task::Audit(own.clone()),
            "backup" => Task::Backup(own.clone()),
            "check" => Task::Check { files: many(own, "files") },
            verb => match Command::from_words(verb, &many(own, "words")) {
                Ok(Command::Run { name, hosts, params }) if is_set(own, "dry-run") => {
                    Task::DryRun(DryRun { name, hosts, params })
                }
                Ok(command) => Task::Verb { command, detach: is_set(own, "detach") },
                Err(usage) => clap::Error::raw(ErrorKind::InvalidValue, format!("{usage}\n")).exit(),
            },
        };
        Self { config: own.get_one("config").cloned(), json: is_set(&all, "json") || is_set(own, "json"), task }
    }
}

fn many<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Vec<T> {
    matches.get_many(name).into_iter().flatten().cloned().collect()
}

/// Whether the flag was given. It is also false for a command that has no such flag.
fn is_set(matches: &ArgMatches, name: &str) -> bool {
    matches!(matches.try_get_one(name), Ok(Some(true)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_definition_is_consistent() {
        super::definition().debug_assert();
    }
}
