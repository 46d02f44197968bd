//! `loopbot completions SHELL`.

use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;

pub fn definition() -> Command {
    let shell = Arg::new("shell").value_name("SHELL").required(true).value_parser(value_parser!(Shell));
    Command::new("completions").about("Print a shell's completion script").arg(shell)
}

/// Builds the script in memory, since clap_complete panics if its reader goes away.
pub fn script(given: &ArgMatches, mut loopbot: Command) -> Vec<u8> {
    let mut script = Vec::new();
    if let Some(shell) = given.get_one::<Shell>("shell") {
        clap_complete::generate(*shell, &mut loopbot, "loopbot", &mut script);
    }
    script
}
