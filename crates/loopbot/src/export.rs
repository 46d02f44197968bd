//! `loopbot export`.

use std::path::Path;

use anyhow::Result;
use clap::{Arg, ArgMatches, Command};
use loopbot_service::Service;
use serde_json::json;

use crate::config::ConfigFile;
use crate::terminal::Screen;

pub fn definition() -> Command {
    let only = Arg::new("loop").value_name("LOOP").help("[default: every loop]");
    Command::new("export").about("Rebuild the CKS files from the store").arg(only)
}

pub async fn perform(config: Option<&Path>, json: bool, given: &ArgMatches) -> Result<bool> {
    let service = Service::open(ConfigFile::find(config)?.setup()?).await?;
    let folders = service.cks.export(given.get_one::<String>("loop").map(String::as_str)).await?;
    if json {
        Screen::Stdout.json(
            &folders.iter().map(|(name, folder)| json!({"loop": name, "folder": folder.to_string_lossy()})).collect(),
        )?;
    } else if folders.is_empty() {
        Screen::Stdout.text("There are no loops yet.")?;
    } else {
        folders.iter().try_for_each(|(_, folder)| Screen::Stdout.text(&format!("Wrote {}", folder.display())))?;
    }
    Ok(true)
}
