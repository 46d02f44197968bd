//! `loopbot backup`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, ArgMatches, Command, value_parser};
use loopbot_model::{AuditHead, text};
use loopbot_store::Store;
use secrecy::ExposeSecret;
use serde_json::json;

use crate::config::ConfigFile;
use crate::signals;
use crate::terminal::Screen;

pub fn definition() -> Command {
    let file = Arg::new("file").value_name("FILE").required(true).value_parser(value_parser!(PathBuf));
    Command::new("backup")
        .about("Copy the store, also while the service runs")
        .arg(file.help("A file that does not exist yet"))
}

/// Opens the existing store, and returns it with `data_dir`. It never creates a store, since a mistaken `data_dir`
/// would then look like an empty store, and it never upgrades an older one.
pub async fn existing_store(config: Option<&Path>) -> Result<(Store, PathBuf)> {
    let config = ConfigFile::find(config)?;
    let database = config.database()?;
    let data_dir = config.fixed.data_dir;
    if let Some(url) = database {
        let store = Store::open_server_as_it_is(url.expose_secret()).await?;
        if store.is_new().await? {
            bail!("the database holds no store. Check `database`, or run a loop first.");
        }
        return Ok((store, data_dir));
    }
    let file = data_dir.join("loopbot.db");
    if !file.try_exists().with_context(|| format!("cannot use {}", file.display()))? {
        bail!("there is no store at {}. Check `data_dir`, or run a loop first.", file.display());
    }
    Ok((Store::open_as_it_is(&file).await?, data_dir))
}

pub async fn perform(config: Option<&Path>, json: bool, given: &ArgMatches) -> Result<bool> {
    let file = std::path::absolute(given.get_one::<PathBuf>("file").context("name a file")?)?;
    if file.symlink_metadata().is_ok() {
        bail!("{} already exists, and a backup never overwrites. Name a new file.", file.display());
    }
    let ((store, data_dir), mut signals) = (existing_store(config).await?, signals::listen()?);
    let head = tokio::select! {
        written = write(&store, &file) => written.with_context(|| format!("no backup was written to {}", file.display()))?,
        _ = signals.recv() => bail!("interrupted, so no backup was written"),
    };
    let bytes = file.metadata()?.len();
    if json {
        Screen::Stdout.json(&json!({"file": file.to_string_lossy(), "bytes": bytes, "audit": head}))?;
    } else {
        let folders = match store.is_shared() {
            true => "It is a SQLite file, which `loopbot copy-store` puts back.".to_owned(),
            false => format!("The runs' folders in {} are not in it.", data_dir.join("runs").display()),
        };
        Screen::Stdout.text(&format!(
            "Wrote and checked {} ({} KiB). Its audit log has {}, head {}.\n{folders}",
            file.display(),
            bytes.div_ceil(1024),
            text::count(head.rows as usize, "row"),
            head.hash,
        ))?;
    }
    Ok(true)
}

/// The copy is private from its first byte, and gets its name only once it is whole, checked and on the disk.
async fn write(store: &Store, file: &Path) -> Result<AuditHead> {
    let folder = file.parent().unwrap_or(file);
    // The draft gets a folder of its own, because SQLite leaves a journal beside a copy that fails.
    let scratch = tempfile::Builder::new().prefix(".loopbot-backup-").tempdir_in(folder)?;
    let draft = tempfile::NamedTempFile::new_in(&scratch)?;
    let head = store.copy_to(draft.path(), chrono::Utc::now()).await.map_err(|error| anyhow!("{error}"))?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(file).map_err(|failed| failed.error)?;
    File::open(folder)?.sync_all()?;
    Ok(head)
}
