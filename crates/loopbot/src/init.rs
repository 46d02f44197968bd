//! `loopbot init`.

use std::path::Path;

use anyhow::{Result, bail};
use clap::{ArgMatches, Command};

pub fn definition() -> Command {
    Command::new("init").about("Copy a loop out of the library")
}

/// Whether it went well.
pub async fn perform(_config: Option<&Path>, _json: bool, _given: &ArgMatches) -> Result<bool> {
    bail!("this build has no `init`")
}
