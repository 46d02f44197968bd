//! Moves a store from SQLite to PostgreSQL, either completely or not at all.

use loopbot_model::{AuditHead, Listing, RunId};
use loopbot_runner::{RunFolder, Runner};
use loopbot_store::{Backup, Moved, Store, StoredRun, Tx};

use crate::base::setup::Setup;
use crate::cluster::files::{MOST_JOB_BYTES, whereabouts};
use crate::data_dir::{lock, paths_in};
use crate::error::file_error;
use crate::{Error, Result};

#[derive(Debug)]
pub struct Copied {
    pub rows: u64,
    pub waiting_gates: u64,
    pub folders: usize,
    pub audit: AuditHead,
    /// Notes about the files that stay on this machine.
    pub notes: Vec<String>,
}

/// Copies the store in `data_dir` to `target`. The source is refused afterwards, so no approval can be used in both.
pub async fn copy_store(setup: &Setup, target: &Store) -> Result<Copied> {
    let take =
        |name| lock::try_take(&setup.data_dir, name)?.ok_or_else(|| Error::AlreadyServing(setup.data_dir.clone()));
    let _locks = (take(lock::SERVE)?, take(lock::STEPS)?);
    let source = Store::open(&setup.store_file()).await?;
    // Hold the source's write lock, so that no terminal decides a gate during the copy.
    let mut from = source.write().await?;
    let mut to = target.write().await?;
    let rows = to.copy_from(&mut from).await?;
    let is_a_backup = from.stored::<Backup>().await?.is_some();
    // The source was copied before, and that copy has been in use since. So this copy is as stale as a backup.
    if let Some(Moved { at }) = from.stored().await?.filter(|_| !is_a_backup) {
        to.set_stored(Some(&Backup { at })).await?;
    }
    let audit = to.verify_audit(None).await?.map_err(Error::AuditBroken)?.head;
    let mut copied =
        Copied { rows, waiting_gates: to.count_open_gates().await?.0, folders: 0, audit, notes: Vec::new() };
    let runner = setup.runner(&setup.data_dir);
    for folder in paths_in(&setup.data_dir.join("runs"))? {
        let Some(run) = folder.file_name().and_then(|name| name.to_str()?.parse().ok()) else { continue };
        // A backup taken from replicas contains the runs' files. Those on this disk are only one replica's copies.
        let has_its_own = is_a_backup && !to.logs(run).await?.is_empty();
        if to.has_run(run).await? && !has_its_own {
            let notes = copy_folder(&runner, setup, run, &mut to).await?;
            copied.notes.extend(notes.iter().map(|note| format!("In run {}, {note}.", run.short())));
            copied.folders += 1;
        }
    }
    // Commit the source first. If the target's commit then fails, the command can be run again.
    from.set_stored(Some(&Moved { at: setup.clock.now() })).await?;
    from.commit().await?;
    to.commit().await?;
    source.close().await;
    Ok(copied)
}

async fn copy_folder(runner: &Runner, setup: &Setup, run: RunId, to: &mut Tx) -> Result<Vec<String>> {
    let folder = RunFolder::new(&setup.data_dir, run);
    for log in folder.logs().map_err(file_error(folder.path()))? {
        to.save_log(run, &log.name(), &log.read(usize::MAX).map_err(file_error(&log.path))?.unwrap_or_default())
            .await?;
    }
    let StoredRun { run: state, snapshot, .. } = to.run(run).await?;
    // Without the run's secrets, nothing can tell which files contain one. A worker has already withheld such files.
    let unread = runner.learn_secrets_of(&snapshot.manifest).into_iter().next();
    match unread.filter(|_| !setup.config.current().0.uses_workers(&snapshot.manifest)) {
        Some(why) if state.ended_at.is_none() => return Err(Error::SecretUnknown(why)),
        Some(why) => return Ok(vec![format!("the files stay here, as they may hold a secret ({why})")]),
        None => {}
    }
    let packed = runner.pack(run, Listing::new(), MOST_JOB_BYTES).await.map_err(file_error(folder.path()))?;
    to.add_contents(run, &packed.files).await?;
    to.save_files(run, &packed.files, &whereabouts(setup)).await?;
    Ok(packed.notes)
}
