//! Following the manifests folder while the service runs, and keeping each loop's last good version in the store.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use loopbot_engine::{LoopEvent, Seen};
use loopbot_manifest::Found;
use loopbot_model::{Config, LoopName, Snapshot, StopFile};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::base::{Base, locked};
use crate::catalog::{Catalog, manifests};
use crate::cluster::Cluster;
use crate::cluster::peers::PeerManifests;
use crate::inbound::watcher::Watcher;
use crate::inbound::webhooks::Webhooks;
use crate::scheduler::BATCH;
use crate::transaction::Transactions;

/// It takes two scans to confirm a mistake, and both must fit in five seconds.
const BETWEEN_RELOADS: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(2);
/// A scan costs more with each loop, so a folder with many loops is scanned less often.
const PAUSE_PER_LOOP: Duration = Duration::from_millis(20);
/// A file that changed more lately than this may still be changing.
const SETTLING: Duration = Duration::from_millis(300);

/// What the last scan found. Only differences from it reach the store.
#[derive(Default)]
pub(crate) struct Registry {
    config: Option<Arc<Config>>,
    loops: BTreeMap<LoopName, Entry>,
    /// The loops that were in the folder when it could last be listed.
    here: BTreeSet<LoopName>,
    /// It is made at the first reload, because a terminal never needs one.
    watcher: Option<Watcher>,
}

impl Registry {
    /// Whether the manifests need no scan. If they need one, they are watched from now on.
    fn is_at_rest(&mut self, folder: &Path) -> bool {
        let watcher = self.watcher.get_or_insert_with(Watcher::new);
        // A broken loop is read each time, because it is not known which files it needs.
        let is_settled = |entry: &Entry| !entry.files.is_empty() || entry.seen == Some(Seen::Missing);
        let is_at_rest = watcher.is_at_rest(folder) && self.loops.values().all(is_settled);
        if !is_at_rest {
            watcher.watch(folder, self.loops.values().flat_map(|entry| &entry.files).map(|(path, _)| path));
        }
        is_at_rest
    }
}

#[derive(Clone, Default, PartialEq)]
struct Entry {
    /// While these stay as they are, the loop need not be read again.
    files: Vec<(PathBuf, Option<Stamp>)>,
    /// What the store has been told.
    seen: Option<Seen>,
    stop_file: StopFile,
    /// The loop seemed broken or missing at the last scan. That needs confirming, as a deploy in progress looks the
    /// same.
    is_in_doubt: bool,
    /// Another replica reports on this loop, so `seen` has not reached the store.
    is_silent: bool,
}

/// A file's inode, and the time of its last change, which no tool can set.
type Stamp = (u64, SystemTime);

fn stamp(path: &Path) -> Option<Stamp> {
    let file = path.metadata().ok()?;
    let changed = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
    Some((file.ino(), SystemTime::UNIX_EPOCH + changed))
}

/// Stamps a loop's files. If the loop has its own folder, its folders are stamped too, as a new file changes only
/// those.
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
    /// This is set if the loop has just been read again.
    snapshot: Option<Snapshot>,
}

pub struct Reloader {
    pub(crate) base: Arc<Base>,
    pub(crate) cluster: Arc<dyn Cluster>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) transactions: Arc<Transactions>,
    pub(crate) webhooks: Arc<Webhooks>,
    pub(crate) registry: tokio::sync::Mutex<Registry>,
}

impl Reloader {
    pub(crate) async fn keep_reloading(self: Arc<Self>, stop: CancellationToken) {
        let mut pause = *BETWEEN_RELOADS.start();
        while stop.run_until_cancelled(sleep(pause)).await.is_some() {
            let began = Instant::now();
            let loops = self.reload().await.unwrap_or_else(|error| {
                tracing::error!(%error, "cannot record the state of the manifests; will try again");
                0
            });
            let earned = PAUSE_PER_LOOP.mul_f64(loops as f64).max(10 * began.elapsed());
            pause = earned.clamp(*BETWEEN_RELOADS.start(), *BETWEEN_RELOADS.end());
        }
    }

    /// Tells the other replicas which loops are here, and hears of theirs.
    async fn compare_loops(&self, registry: &mut Registry) -> Result<PeerManifests> {
        if self.cluster.sees_every_manifest() {
            return Ok(PeerManifests::default());
        }
        // If the folder cannot be listed, its loops may all be here still.
        if let Ok(found) = manifests::list(&self.base.setup.manifests) {
            registry.here = found.into_iter().map(|found| found.name).collect();
        }
        let known = registry.here.iter().chain(registry.loops.keys());
        let stopped = known.filter(|name| self.catalog.own_stop_file(name) != StopFile::Absent).cloned().collect();
        if self.cluster.list_loops(&registry.here, stopped).await? {
            registry.loops.values_mut().for_each(|entry| entry.is_silent = true);
        }
        let peers = self.cluster.peer_manifests(&mut self.base.store.read().await?).await?;
        for name in &peers.elsewhere {
            registry.loops.entry(name.clone()).or_default();
        }
        Ok(peers)
    }

    /// Scans the manifests folder once, and returns how many loops it holds.
    pub async fn reload(self: &Arc<Self>) -> Result<usize> {
        let mut registry = self.registry.lock().await;
        let config = self.base.setup.config.current().0;
        let is_first = registry.config.is_none();
        if is_first {
            registry.loops = self
                .base
                .store
                .read()
                .await?
                .loop_names()
                .await?
                .into_iter()
                .map(|name| (name, Entry::default()))
                .collect();
        }
        let peers = self.compare_loops(&mut registry).await?;
        let afresh = std::mem::take(&mut *locked(&self.catalog.to_read_afresh));
        registry.loops.extend(afresh.into_iter().map(|name| (name, Entry::default())));
        for name in std::mem::take(&mut *locked(&self.catalog.seen_stop_files)) {
            if let Some(entry) = registry.loops.get_mut(&name).filter(|entry| entry.stop_file == StopFile::Absent) {
                entry.stop_file = StopFile::Present;
            }
        }
        // Whether a loop is good depends on the config too.
        if registry.config.as_ref().is_none_or(|old| !Arc::ptr_eq(old, &config)) {
            registry.loops.values_mut().for_each(|entry| entry.files.clear());
        }
        if registry.config.as_ref().map_or(!config.windows.is_empty(), |old| old.windows != config.windows) {
            self.transactions.deliver_to_loop(None, LoopEvent::WindowsChanged).await?;
        }
        registry.config = Some(config.clone());
        let reloader = self.clone();
        let mut known = std::mem::take(&mut *registry);
        let scan = tokio::task::spawn_blocking(move || (reloader.scan(&mut known, &config, &peers, is_first), known));
        let ((mut changes, folder_trouble), known) =
            scan.await.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()));
        *registry = known;

        for batch in changes.chunks_mut(BATCH as usize) {
            let names: Vec<_> = batch.iter().map(|change| change.name.clone()).collect();
            let mut transaction = self.transactions.begin_for(&names).await?;
            // Check again under the write lock, because a newer replica may have listed its loops since.
            let peers = self.cluster.peer_manifests(&mut transaction.tx).await?;
            for Change { name, is_here, entry, snapshot } in batch.iter_mut() {
                entry.is_silent |= peers.defers_to_a_peer(name, *is_here);
                let seen = entry.seen.as_ref().filter(|_| !entry.is_silent);
                if let Some(snapshot) = snapshot.as_ref().filter(|_| !entry.is_silent) {
                    transaction.tx.set_last_good(snapshot, transaction.now).await?;
                } else if seen == Some(&Seen::Missing) {
                    transaction.tx.note_version(name, None, transaction.now).await?;
                }
                transaction.loop_event(Some(name), LoopEvent::FilesSeen(seen.cloned())).await?;
                tracing::debug!(%name, seen = ?entry.seen, "a loop has been read");
            }
            transaction.commit().await?;
            self.base.health.beat();
            self.catalog.has_changed.store(true, std::sync::atomic::Ordering::Relaxed);
            registry.loops.extend(batch.iter().map(|change| (change.name.clone(), change.entry.clone())));
        }
        let stop_files = registry.loops.values().filter_map(|entry| match &entry.stop_file {
            StopFile::Unreadable(why) => Some(why.clone()),
            _ => None,
        });
        self.base.health.unreadable(folder_trouble.into_iter().chain(stop_files).collect());
        Ok(registry.loops.values().filter(|entry| entry.seen != Some(Seen::Missing)).count())
    }

    /// Records the loops that were removed while no service was running. It does nothing if the folder cannot be read.
    pub(crate) async fn note_removed_loops(&self) -> Result<()> {
        let Ok(on_disk) = manifests::find(&self.base.setup.manifests) else { return Ok(()) };
        let mut gone = self.base.store.read().await?.loops_with_a_version().await?;
        gone.retain(|name| on_disk.binary_search_by(|found| found.name.cmp(name)).is_err());
        if gone.is_empty() {
            return Ok(());
        }
        let mut tx = self.base.store.write().await?;
        for name in &gone {
            tx.note_version(name, None, self.base.now()).await?;
        }
        Ok(tx.commit().await?)
    }

    /// Returns what has changed, and any error from listing the folder. After such an error, every loop stays as last
    /// seen.
    fn scan(
        &self,
        registry: &mut Registry,
        config: &Config,
        peers: &PeerManifests,
        is_first: bool,
    ) -> (Vec<Change>, Option<String>) {
        // What another replica has may change at any time.
        let is_at_rest = self.cluster.sees_every_manifest() && registry.is_at_rest(&self.base.setup.manifests);
        let known = &registry.loops;
        let listed = if is_at_rest { Ok(Vec::new()) } else { manifests::list(&self.base.setup.manifests) };
        if is_first && let Err(error) = manifests::find(&self.base.setup.manifests) {
            tracing::error!(%error, "no loop can be read");
        }
        let on_disk: BTreeMap<_, _> = listed.iter().flatten().map(|found| (&found.name, found)).collect();
        let names = known.keys().chain(on_disk.keys().copied()).collect::<BTreeSet<_>>();
        let unknown = Entry::default();
        let mut is_all_read = listed.is_ok();
        let look = |name: &LoopName| {
            let old = known.get(name).unwrap_or(&unknown);
            if is_at_rest || listed.is_err() {
                let entry = Entry { stop_file: self.catalog.stop_file(name), ..old.clone() };
                let is_here = old.seen != Some(Seen::Missing);
                return (entry != *old).then(|| Change { name: name.clone(), is_here, entry, snapshot: None });
            }
            let found = on_disk.get(name).copied();
            let is_silent = peers.defers_to_a_peer(name, found.is_some());
            // When this replica stops deferring to a peer, it reads the loop afresh.
            let afresh = (old.is_silent && !is_silent).then(|| Entry { files: Vec::new(), ..old.clone() });
            let (mut entry, snapshot) = self.look_at(found, afresh.as_ref().unwrap_or(old), config, is_first);
            is_all_read &= entry.files.iter().all(|(path, then)| stamp(path) == *then)
                && (found.is_none() || !entry.files.is_empty());
            (entry.stop_file, entry.is_silent) = (self.catalog.stop_file(name), is_silent);
            (entry != *old).then(|| Change { name: name.clone(), is_here: found.is_some(), entry, snapshot })
        };
        let changes: Vec<_> = names.into_iter().filter_map(look).collect();
        // A file that was still being written must be read again, and the files of a loop that has changed need watches.
        if !is_all_read || !changes.is_empty() {
            registry.watcher.iter_mut().for_each(Watcher::disarm);
        }
        (changes, listed.as_ref().err().map(ToString::to_string))
    }

    fn look_at(
        &self,
        found: Option<&Found>,
        old: &Entry,
        config: &Config,
        is_first: bool,
    ) -> (Entry, Option<Snapshot>) {
        let is_listed = |found: &Found| old.files.iter().any(|(path, _)| *path == found.path);
        if found.is_some_and(is_listed) && old.files.iter().all(|(path, then)| stamp(path) == *then) {
            return (old.clone(), None);
        }
        let began = SystemTime::now();
        let trouble = match found.map(|found| (found, manifests::load(found, config))) {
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
                let unset = self.base.runner.learn_secrets_of(&snapshot.manifest);
                // Workers have their own secrets.
                for why in unset.iter().filter(|_| !config.uses_workers(&snapshot.manifest)) {
                    tracing::warn!(name = %found.name, "{why}");
                }
                let seen = Some(Seen::Good { hook_trouble: self.webhooks.hook_trouble(&snapshot.manifest) });
                return (Entry { files, seen, ..Entry::default() }, Some(snapshot));
            }
            Some((_, Err(mistake))) => Seen::Broken(self.base.redact(&mistake)),
            None => Seen::Missing,
        };
        let is_sure = is_first || old.is_in_doubt || old.seen.as_ref() == Some(&trouble);
        let seen = if is_sure { Some(trouble) } else { old.seen.clone() };
        (Entry { seen, is_in_doubt: !is_sure, ..Entry::default() }, None)
    }
}
