//! What every part of the service needs.

pub(crate) mod groups;
pub(crate) mod health;
pub(crate) mod rotas;
pub(crate) mod setup;
pub(crate) mod spans;
pub(crate) mod timing;
pub(crate) mod wakeups;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use loopbot_chat::cards::Audience;
use loopbot_model::{Config, Timestamp};
use loopbot_runner::Runner;
use loopbot_store::{DueWork, Store};

use crate::base::groups::GroupCache;
use crate::base::health::Health;
use crate::base::rotas::RotaCache;
use crate::base::setup::Setup;
use crate::base::wakeups::Wakeups;

pub struct Base {
    pub(crate) setup: Setup,
    pub store: Store,
    pub(crate) runner: Runner,
    pub(crate) health: Health,
    pub(crate) groups: GroupCache,
    pub(crate) rotas: RotaCache,
    pub(crate) wakeups: Wakeups,
    /// This process is `loopbot serve`, and not a terminal.
    pub(crate) serves: AtomicBool,
}

impl Base {
    pub(crate) fn new(setup: Setup, store: Store) -> Self {
        Self {
            runner: setup.runner(&setup.data_dir),
            setup,
            store,
            health: Health::default(),
            groups: GroupCache::default(),
            rotas: RotaCache::default(),
            wakeups: Wakeups::default(),
            serves: AtomicBool::new(false),
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.setup.clock.now()
    }

    pub(crate) fn serves(&self) -> bool {
        self.serves.load(Ordering::Relaxed)
    }

    /// Returns the current config, with the members of its user groups and the people on call filled in.
    pub fn config(&self) -> Arc<Config> {
        self.fill_in(self.setup.config.current().0, self.now())
    }

    pub(crate) fn fill_in(&self, config: Arc<Config>, now: Timestamp) -> Arc<Config> {
        self.rotas.fill_in(self.groups.fill_in(config, now), now)
    }

    /// Builds the audience for a message that shows at most `most` items of each list.
    pub(crate) fn audience(&self, most: usize) -> Audience {
        Audience { now: self.now(), zone: self.config().timezone, most }
    }

    /// Masks secrets in data that is stored, such as a webhook's body. A step that would read a masked value fails.
    pub fn mask(&self, text: &str) -> String {
        self.runner.mask(text)
    }

    /// Masks secrets in words that are shown, such as a reason or an error.
    pub(crate) fn redact(&self, text: &str) -> String {
        self.runner.secrets().redact(text)
    }

    /// Whether there may be work of some kind. If the store fails, the answer is yes, and the work will report why.
    pub(crate) async fn may_have(&self, work: impl FnOnce(&DueWork, Timestamp) -> bool) -> bool {
        self.wakeups.due_work(&self.store).await.is_none_or(|due| work(&due, self.now()))
    }
}

/// Locks a mutex even if it is poisoned. That is safe because no code in this crate leaves a value half-changed.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
