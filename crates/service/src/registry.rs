//! Following the manifests folder while the service runs, and keeping each loop's last good version in the store.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use loopbot_engine::{Seen, Watch};
use loopbot_manifest::Found;
use loopbot_model::{Directory, LoopName, Snapshot};

use crate::heartbeat::BATCH;
use crate::replicas::voices::Voices;
use crate::stop_file::StopFile;
use crate::{Result, Service, locked, loops};

/// A file that changed more lately than this may still be changing.
const SETTLING: Duration = Duration::from_millis(300);

/// What the last look found. Only differences from it reach the store.
#[derive(Default)]
pub(crate) struct Registry {
    directory: Option<Arc<Directory>>,
    loops: BTreeMap<LoopName, Entry>,
    /// What the other replicas have been told is here, and under which epoch.
    listed: Option<(i64, BTreeSet<LoopName>)>,
}

#[derive(Clone, Default, PartialEq)]
struct Entry {
    /// While these stay as they are, the loop need not be read again.
    files: Vec<(PathBuf, Option<Stamp>)>,
    /// What the store has been told.
    seen: Option<Seen>,
    stop_file: StopFile,
    /// It looked broken or missing the last time, which a deploy in progress does too.
    is_in_doubt: bool,
    /// Another replica speaks for it, so the store has not been told after all.
    is_silent: bool,
}

/// A file's inode, and the time of its last change, which no tool can set.
type Stamp = (u64, SystemTime);

fn stamp(path: &Path) -> Option<Stamp> {
    let file = path.metadata().ok()?;
    let changed = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
    Some((file.ino(), SystemTime::UNIX_EPOCH + changed))
}

/// With each folder of a loop that has its own, since a new file changes only that.
fn files_of(found: &Found, snapshot: &Snapshot) -> Vec<(PathBuf, Option<Stamp>)> {
    let folder = found.path.parent().unwrap_or(Path::new(""));
    let owns_folder = found.path.file_stem().is_some_and(|stem| stem == "loop");
    let within = snapshot
        .files
        .keys()
        .flat_map(|name| Path::new(name).ancestors().take(if owns_folder { usize::MAX } else { 1 }));
    let paths: BTreeSet<_> = within.map(|path| folder.join(path)).chain([found.path.clone()]).collect();
    paths.into_iter().map(|path| (path.clone(), stamp(&path))).collect()
}

struct Change {
    name: LoopName,
    is_here: bool,
    entry: Entry,
    /// Set if it has been read afresh.
    snapshot: Option<Snapshot>,
}

impl Service {
    /// Tells the other replicas which loops are here, and hears of theirs.
    async fn compare_loops(&self, registry: &mut Registry) -> Result<Voices> {
        let Some(owner) = self.owner().filter(|_| self.store.is_shared()) else { return Ok(Voices::default()) };
        let here = match loops::list(&self.setup.manifests) {
            Ok(found) => found.into_iter().map(|found| found.name).collect(),
            // They may all be here still.
            Err(_) => registry.listed.as_ref().map(|(_, names)| names.clone()).unwrap_or_default(),
        };
        let listed = (owner.epoch, here);
        if registry.listed.as_ref() != Some(&listed) {
            let mut tx = self.store.write().await?;
            tx.list_loops(owner.epoch, &listed.1).await?;
            tx.commit().await?;
            // Others may have spoken while it had no lease.
            if registry.listed.replace(listed).is_some_and(|(epoch, _)| epoch != owner.epoch) {
                registry.loops.values_mut().for_each(|entry| entry.is_silent = true);
            }
        }
        let voices = self.voices(&mut self.store.read().await?).await?;
        for name in &voices.elsewhere {
            registry.loops.entry(name.clone()).or_default();
        }
        let stopped = registry.loops.keys().filter(|name| self.own_stop_file(name) != StopFile::Absent);
        self.crew.note_stop_files(stopped.cloned().collect());
        Ok(voices)
    }

    /// Looks at the manifests folder once, and gives how many loops it holds.
    pub async fn reload(self: &Arc<Self>) -> Result<usize> {
        let mut registry = self.registry.lock().await;
        let (directory, is_first) = (self.setup.directory.current().0, registry.directory.is_none());
        if is_first {
            registry.loops =
                self.store.read().await?.loop_names().await?.into_iter().map(|name| (name, Entry::default())).collect();
        }
        let voices = self.compare_loops(&mut registry).await?;
        for name in std::mem::take(&mut *locked(&self.stop_files)) {
            if let Some(entry) = registry.loops.get_mut(&name).filter(|entry| entry.stop_file == StopFile::Absent) {
                entry.stop_file = StopFile::Present;
            }
        }
        // Whether a loop is good depends on the config too.
        if registry.directory.as_ref().is_none_or(|old| !Arc::ptr_eq(old, &directory)) {
            registry.loops.values_mut().for_each(|entry| entry.files.clear());
        }
        registry.directory = Some(directory.clone());
        let (service, known) = (self.clone(), std::mem::take(&mut registry.loops));
        let scan = tokio::task::spawn_blocking(move || (service.scan(&known, &directory, &voices, is_first), known));
        let ((mut changes, folder_trouble), known) =
            scan.await.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()));
        registry.loops = known;

        for batch in changes.chunks_mut(BATCH as usize) {
            let mut turn = self.turn().await?;
            // Again, under the write lock: a newer replica may have spoken since.
            let voices = self.voices(&mut turn.tx).await?;
            for Change { name, is_here, entry, snapshot } in batch.iter_mut() {
                entry.is_silent |= voices.drown_out(name, *is_here);
                let seen = entry.seen.as_ref().filter(|_| !entry.is_silent);
                if let Some(snapshot) = snapshot.as_ref().filter(|_| !entry.is_silent) {
                    turn.tx.set_last_good(snapshot, turn.now).await?;
                } else if seen == Some(&Seen::Missing) {
                    turn.tx.note_version(name, None, turn.now).await?;
                }
                let see = |watch: &mut Watch<'_>| {
                    seen.iter().for_each(|seen| watch.see(seen));
                    entry.stop_file.show_to(watch);
                };
                turn.note(Some(name), see).await?;
                tracing::debug!(%name, seen = ?entry.seen, "a loop has been read");
            }
            turn.commit().await?;
            self.vitals.beat();
            self.loops_have_changed.store(true, std::sync::atomic::Ordering::Relaxed);
            registry.loops.extend(batch.iter().map(|change| (change.name.clone(), change.entry.clone())));
        }
        let stop_files = registry.loops.values().filter_map(|entry| match &entry.stop_file {
            StopFile::Unreadable(why) => Some(why.clone()),
            _ => None,
        });
        self.vitals.unreadable(folder_trouble.into_iter().chain(stop_files).collect());
        Ok(registry.loops.values().filter(|entry| entry.seen != Some(Seen::Missing)).count())
    }

    /// Has the next look at the folder tell the store all about this loop, as the first did.
    pub(crate) async fn read_afresh(&self, name: LoopName) {
        self.registry.lock().await.loops.insert(name, Entry::default());
    }

    /// For when no service is there to notice. A folder that cannot be read says nothing either way.
    pub(crate) async fn note_removed_loops(&self) -> Result<()> {
        let Ok(on_disk) = loops::find(&self.setup.manifests) else { return Ok(()) };
        let mut gone = self.store.read().await?.loops_with_a_version().await?;
        gone.retain(|name| on_disk.binary_search_by(|found| found.name.cmp(name)).is_err());
        if gone.is_empty() {
            return Ok(());
        }
        let mut tx = self.store.write().await?;
        for name in &gone {
            tx.note_version(name, None, self.now()).await?;
        }
        Ok(tx.commit().await?)
    }

    /// What has changed, and why the folder cannot be listed. In that case, every loop stays as it was last seen.
    fn scan(
        &self,
        known: &BTreeMap<LoopName, Entry>,
        directory: &Directory,
        voices: &Voices,
        is_first: bool,
    ) -> (Vec<Change>, Option<String>) {
        let listed = loops::list(&self.setup.manifests);
        if is_first && let Err(error) = loops::find(&self.setup.manifests) {
            tracing::error!(%error, "no loop can be read");
        }
        let on_disk: BTreeMap<_, _> = listed.iter().flatten().map(|found| (&found.name, found)).collect();
        let (names, unknown) = (known.keys().chain(on_disk.keys().copied()).collect::<BTreeSet<_>>(), Entry::default());
        let look = |name: &LoopName| {
            let old = known.get(name).unwrap_or(&unknown);
            if listed.is_err() {
                let entry = Entry { stop_file: self.stop_file(name), ..old.clone() };
                let is_here = old.seen != Some(Seen::Missing);
                return (entry != *old).then(|| Change { name: name.clone(), is_here, entry, snapshot: None });
            }
            let found = on_disk.get(name).copied();
            let is_silent = voices.drown_out(name, found.is_some());
            // Once it may speak, it reads the loop afresh.
            let afresh = (old.is_silent && !is_silent).then(|| Entry { files: Vec::new(), ..old.clone() });
            let (mut entry, snapshot) = self.look_at(found, afresh.as_ref().unwrap_or(old), directory, is_first);
            (entry.stop_file, entry.is_silent) = (self.stop_file(name), is_silent);
            (entry != *old).then(|| Change { name: name.clone(), is_here: found.is_some(), entry, snapshot })
        };
        (names.into_iter().filter_map(look).collect(), listed.as_ref().err().map(ToString::to_string))
    }

    fn look_at(
        &self,
        found: Option<&Found>,
        old: &Entry,
        directory: &Directory,
        is_first: bool,
    ) -> (Entry, Option<Snapshot>) {
        let is_listed = |found: &Found| old.files.iter().any(|(path, _)| *path == found.path);
        if found.is_some_and(is_listed) && old.files.iter().all(|(path, then)| stamp(path) == *then) {
            return (old.clone(), None);
        }
        let began = SystemTime::now();
        let trouble = match found.map(|found| (found, loops::load(found, directory))) {
            Some((found, Ok(snapshot))) => {
                let mut files = files_of(found, &snapshot);
                let is_fresh =
                    |changed: SystemTime| changed + SETTLING > began && changed < SystemTime::now() + SETTLING;
                if files.iter().any(|(_, stamp)| stamp.is_some_and(|(_, changed)| is_fresh(changed))) {
                    if !is_first {
                        // It is being written, so it is neither missing nor ready.
                        return (Entry { is_in_doubt: false, ..old.clone() }, None);
                    }
                    files.clear();
                }
                let unset = self.runner.learn_secrets_of(&snapshot.manifest);
                // Workers have their own.
                for why in unset.iter().filter(|_| !directory.uses_workers(&snapshot.manifest)) {
                    tracing::warn!(name = %found.name, "{why}");
                }
                let seen = Some(Seen::Good { hook_trouble: self.hook_trouble(&snapshot.manifest) });
                return (Entry { files, seen, ..Entry::default() }, Some(snapshot));
            }
            Some((_, Err(mistake))) => Seen::Broken(self.redact(&mistake)),
            None => Seen::Missing,
        };
        let is_sure = is_first || old.is_in_doubt || old.seen.as_ref() == Some(&trouble);
        let seen = if is_sure { Some(trouble) } else { old.seen.clone() };
        (Entry { seen, is_in_doubt: !is_sure, ..Entry::default() }, None)
    }
}
