//! `loopbot copy-store`.

use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::Command;
use loopbot_model::text;
use loopbot_service::Copied;
use loopbot_store::Store;
use secrecy::ExposeSecret;
use serde_json::json;

use crate::config::ConfigFile;
use crate::terminal::Screen;

pub fn definition() -> Command {
    Command::new("copy-store").about("Copy the SQLite store into the config's PostgreSQL `database`")
}

pub async fn perform(config: Option<&Path>, json: bool) -> Result<bool> {
    let setup = ConfigFile::find(config)?.setup()?;
    let (file, Some(url)) = (setup.store_file(), &setup.database) else {
        bail!("the config has no `database`. Set it to the empty PostgreSQL database that is to take the store.");
    };
    if !file.try_exists().with_context(|| format!("cannot use {}", file.display()))? {
        bail!("there is no store at {}. Check `data_dir`. A new bot needs no copy.", file.display());
    }
    let target = Store::open_server(url.expose_secret()).await?;
    let Copied { rows, waiting_gates, folders, audit, notes } = loopbot_service::copy_store(&setup, &target).await?;
    if json {
        let copied =
            json!({"rows": rows, "waiting_gates": waiting_gates, "folders": folders, "audit": audit, "notes": notes});
        return Ok(Screen::Stdout.json(&copied).map(|()| true)?);
    }
    let gates = text::count(waiting_gates as usize, "waiting gate");
    let folders = text::count(folders, "run");
    Screen::Stdout.text(&format!("Copied {rows} rows, with {gates} and the logs and files of {folders}."))?;
    Screen::Stdout.text(&format!(
        "The audit log is whole: {}, head {}.",
        text::count(audit.rows as usize, "row"),
        audit.hash
    ))?;
    notes.iter().try_for_each(|note| Screen::Stdout.text(note))?;
    Screen::Stdout
        .text(&format!("{} is refused from now on. Start `loopbot serve` on each replica.", file.display()))?;
    Ok(true)
}
