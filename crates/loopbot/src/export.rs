//! `loopbot export`.

use std::path::Path;

use anyhow::{Result, bail};
use clap::{ArgMatches, Command};

pub fn definition() -> Command {
    Command::new("export").about("Rebuild the CKS files from the store")
}

/// Whether it went well.
pub async fn perform(_config: Option<&Path>, _json: bool, _given: &ArgMatches) -> Result<bool> {
    bail!("this build has no `export`")
}
