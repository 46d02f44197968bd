//! Keeps large runs, loops' findings and the places of open gates in memory between transactions.
//!
//! Each copy has the revision that it was stored with, and is used only while the database still has that revision. So
//! it does not matter which process wrote last. A gate needs none, because it never moves. A transaction's own copies are shared only once it has committed.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{MutexGuard, PoisonError};

use loopbot_model::{CowList, GateId, LoopName, LoopState, OpenFinding, Run, RunId};

use crate::{Cache, Tx};

const MOST_KEPT: usize = 16;
const MOST_GATES: usize = 256;

/// A value of `None` says that there is no longer a copy worth keeping.
#[derive(Default)]
pub(crate) struct Decoded {
    pub runs: HashMap<RunId, Option<(i64, Run)>>,
    pub loops: HashMap<LoopName, Option<DecodedLoop>>,
    pub gates: HashMap<GateId, Option<(RunId, LoopName)>>,
}

#[derive(Clone)]
pub(crate) struct DecodedLoop {
    /// The revision of the loop's findings.
    pub revision: i64,
    pub open: CowList<OpenFinding>,
    pub resolved: CowList<OpenFinding>,
    /// The loop's state, and the text that it was decoded from.
    pub state: Option<(std::sync::Arc<str>, LoopState)>,
}

fn merge<K: Clone + Eq + Hash, V>(kept: &mut HashMap<K, Option<V>>, new: HashMap<K, Option<V>>, most: usize) {
    for (key, value) in new {
        kept.remove(&key);
        if value.is_some() {
            if let Some(other) = kept.keys().next().filter(|_| kept.len() >= most).cloned() {
                kept.remove(&other);
            }
            kept.insert(key, value);
        }
    }
}

impl Cache {
    fn decoded(&self) -> MutexGuard<'_, Decoded> {
        self.decoded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn keep(&self, committed: Decoded) {
        let mut kept = self.decoded();
        merge(&mut kept.runs, committed.runs, MOST_KEPT);
        merge(&mut kept.loops, committed.loops, MOST_KEPT);
        merge(&mut kept.gates, committed.gates, MOST_GATES);
    }

    pub(crate) fn place_of(&self, gate: &GateId) -> Option<(RunId, LoopName)> {
        self.decoded().gates.get(gate)?.clone()
    }
}

impl Tx {
    pub(crate) fn cached_run(&self, id: RunId, revision: i64) -> Option<Run> {
        let kept = self.cache.decoded();
        let (own_revision, run) = self.decoded.runs.get(&id).or(kept.runs.get(&id))?.as_ref()?;
        (*own_revision == revision).then(|| run.clone())
    }

    pub(crate) fn cached_loop(&self, name: &LoopName) -> Option<DecodedLoop> {
        self.decoded.loops.get(name).or(self.cache.decoded().loops.get(name))?.clone()
    }
}
