//! The loops on disk: their manifests, and their STOP files. Nothing here may be called while the write lock is held.

pub(crate) mod manifests;

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use loopbot_manifest::Found;
use loopbot_model::{LoopName, Question, StopFile, text};
use loopbot_store::Tx;

use crate::Result;
use crate::base::{Base, locked};
use crate::catalog::manifests::LoopFiles;
use crate::cluster::Cluster;
use crate::data_dir::loop_folder;

/// The state of each loop's STOP file, as it was just read.
pub(crate) type StopFiles = BTreeMap<LoopName, StopFile>;

pub(crate) struct Catalog {
    base: Arc<Base>,
    cluster: Arc<dyn Cluster>,
    /// The loops whose STOP file has been seen since the last reload, which must notice if it has gone again.
    pub seen_stop_files: Mutex<BTreeSet<LoopName>>,
    /// The loops whose stored state has been lost, and which the next reload must treat as new.
    pub to_read_afresh: Mutex<BTreeSet<LoopName>>,
    /// A reload sets this, so that the user groups which loops name are looked for again.
    pub has_changed: AtomicBool,
}

impl Catalog {
    pub fn new(base: Arc<Base>, cluster: Arc<dyn Cluster>) -> Self {
        let has_changed = AtomicBool::new(false);
        Self { base, cluster, seen_stop_files: Mutex::default(), to_read_afresh: Mutex::default(), has_changed }
    }

    /// Lists the folder, and loads the loops that `is_wanted` picks. Their secrets are masked from then on.
    pub fn read(&self, is_wanted: impl Fn(&Found) -> bool) -> LoopFiles {
        let listing = manifests::find(&self.base.setup.manifests);
        let config = self.base.config();
        let wanted = listing.iter().flatten().filter(|found| is_wanted(found));
        let loaded: BTreeMap<_, _> =
            wanted.map(|found| (found.name.clone(), manifests::load(found, &config))).collect();
        loaded.values().flatten().for_each(|snapshot| _ = self.base.runner.learn_secrets_of(&snapshot.manifest));
        LoopFiles { listing, loaded }
    }

    /// Learns the secrets of all loops. Call this before any step runs, because a step may print another loop's secret.
    pub fn learn_every_secret(&self) {
        self.read(|found| {
            let text = std::fs::read(&found.path).map(|bytes| text::decode_lossy(&bytes));
            text.is_ok_and(|text| text.contains("secrets") || text.contains("token_env"))
        });
    }

    /// Lists the loops in the folder, and removed loops that still matter. If `only` is given, it returns just that
    /// loop.
    pub async fn loop_names(&self, tx: &mut Tx, only: Option<&str>) -> Result<Vec<LoopName>> {
        // A folder that has gone must not hide the loops that were in it.
        let found = manifests::find(&self.base.setup.manifests);
        let mut names: BTreeSet<_> = found.iter().flatten().map(|found| found.name.clone()).collect();
        names.extend(self.cluster.peer_manifests(tx).await?.elsewhere);
        for name in tx.loop_names().await?.into_iter().filter(|name| !Question::is_loop(name)) {
            let matters = names.contains(&name)
                || tx.loop_state(&name).await?.is_some_and(|state| state.has_trigger())
                || !(tx.active_runs(&name).await?.is_empty() && tx.findings(&name).await?.is_empty());
            names.extend(matters.then_some(name));
        }
        match only {
            Some(name) if !names.contains(name) => Err(manifests::no_such_loop(name, &found?).into()),
            Some(name) => Ok(vec![name.into()]),
            None => Ok(names.into_iter().collect()),
        }
    }

    pub fn stop_files<'n>(&self, names: impl IntoIterator<Item = &'n LoopName>) -> StopFiles {
        names.into_iter().map(|name| (name.clone(), self.stop_file(name))).collect()
    }

    /// A STOP file counts whether it is here or on another replica.
    pub fn stop_file(&self, name: &LoopName) -> StopFile {
        let found =
            if self.cluster.has_stop_file_elsewhere(name) { StopFile::Present } else { self.own_stop_file(name) };
        locked(&self.seen_stop_files).extend((found != StopFile::Absent).then(|| name.clone()));
        found
    }

    pub fn own_stop_file(&self, name: &LoopName) -> StopFile {
        let path = loop_folder(&self.base.setup.data_dir, name).join("STOP");
        match path.symlink_metadata() {
            Ok(_) => StopFile::Present,
            Err(error) if error.kind() == ErrorKind::NotFound => StopFile::Absent,
            Err(error) => StopFile::Unreadable(format!("I cannot tell whether {} is there: {error}", path.display())),
        }
    }
}
