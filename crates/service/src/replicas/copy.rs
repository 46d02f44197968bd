//! Moving from SQLite to PostgreSQL: all of it, or nothing.

use std::path::Path;

use loopbot_model::{AuditHead, Listing, RunId};
use loopbot_runner::{RunFolder, Runner};
use loopbot_store::{Moved, Store, Tx};

use super::files::MOST_BYTES;
use crate::retention::paths_in;
use crate::{Error, Result, Setup, file_error, lock};

#[derive(Debug)]
pub struct Copied {
    pub rows: u64,
    pub waiting_gates: u64,
    pub folders: usize,
    pub audit: AuditHead,
    /// On files that stay on this machine.
    pub notes: Vec<String>,
}

/// The store in `data_dir` is refused from then on, so that no approval can be used in both.
pub async fn copy_store(setup: &Setup, target: &Store) -> Result<Copied> {
    let take =
        |name| lock::try_take(&setup.data_dir, name)?.ok_or_else(|| Error::AlreadyServing(setup.data_dir.clone()));
    let _locks = (take(lock::SERVE)?, take(lock::STEPS)?);
    let source = Store::open(&setup.store_file()).await?;
    // With its write lock, so that no terminal decides a gate meanwhile.
    let (mut from, mut to) = (source.write().await?, target.write().await?);
    let rows = to.copy_from(&mut from).await?;
    let audit = to.verify_audit(None).await?.map_err(Error::AuditBroken)?.head;
    let mut copied =
        Copied { rows, waiting_gates: to.count_open_gates().await?.0, folders: 0, audit, notes: Vec::new() };
    let runner = setup.runner(&setup.data_dir);
    for folder in paths_in(&setup.data_dir.join("runs"))? {
        let Some(run) = folder.file_name().and_then(|name| name.to_str()?.parse().ok()) else { continue };
        if to.has_run(run).await? {
            let notes = copy_folder(&runner, &setup.data_dir, run, &mut to).await?;
            copied.notes.extend(notes.iter().map(|note| format!("In run {}, {note}.", run.short())));
            copied.folders += 1;
        }
    }
    // This first. If the other commit then fails, the command can be given again.
    from.set_mark(Some(&Moved { at: setup.clock.now() })).await?;
    from.commit().await?;
    to.commit().await?;
    source.close().await;
    Ok(copied)
}

async fn copy_folder(runner: &Runner, data_dir: &Path, run: RunId, to: &mut Tx) -> Result<Vec<String>> {
    let folder = RunFolder::new(data_dir, run);
    for log in folder.logs().map_err(file_error(folder.path()))? {
        to.save_log(run, &log.name(), &log.read(usize::MAX).map_err(file_error(&log.path))?.unwrap_or_default())
            .await?;
    }
    runner.learn_secrets_of(&to.run(run).await?.snapshot.manifest);
    let packed = runner.pack(run, Listing::new(), MOST_BYTES).await.map_err(file_error(folder.path()))?;
    to.add_contents(run, &packed.files).await?;
    to.save_files(run, &packed.files).await?;
    Ok(packed.notes)
}
