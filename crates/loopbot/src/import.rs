//! `loopbot import`.

use std::path::Path;

use anyhow::{Result, bail};
use clap::{ArgMatches, Command};

pub fn definition() -> Command {
    Command::new("import").about("Turn an agent-runbook, a Dagu workflow or an Ansible inventory into loopbot's own")
}

/// Whether it went well.
pub async fn perform(_config: Option<&Path>, _json: bool, _given: &ArgMatches) -> Result<bool> {
    bail!("this build has no `import`")
}
