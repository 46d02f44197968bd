//! Ties the other crates together: an input becomes an event, one transaction stores what the engine decides, and only
//! then does anything happen.
//!
//! It never knows a rule of a run, which is the engine's, or how a platform spells a message.

mod agenda;
mod agents;
mod calls;
mod cks;
mod clock;
mod courier;
mod digest;
mod dispatch;
mod doors;
mod exports;
mod form;
mod groups;
mod health;
mod heartbeat;
mod home;
mod hooks;
mod http;
mod inbox;
mod json;
mod lead;
mod letters;
mod lock;
mod look;
mod lookup;
mod loops;
mod lost_store;
mod metrics;
mod owner;
mod pacer;
mod private;
mod quiet;
mod rate;
mod registry;
mod replicas;
mod report;
mod request;
mod restore;
mod retention;
mod rosters;
mod serve;
mod set_aside;
mod shared;
mod snoozing;
mod spans;
mod steering;
mod stop_file;
mod story;
mod trouble;
mod trust;
mod turn;
mod vitals;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use loopbot_model::{Directory, LoopName, Platform, QueueName, Refusal};
use loopbot_remote::Queues;
use loopbot_runner::Runner;
use loopbot_store::{Moved, Store};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::{Notify, RwLock};

pub use calls::ping;
pub use clock::{Clock, SystemClock};
pub use lock::is_serving;
pub use look::{Depth, Reply};
pub use loopbot_telemetry::BUILT;
pub use lost_store::ensure_store_is_not_lost;
pub use owner::Shift;
pub use owner::by_hand::{ByHand, Order};
pub use private::exposed_in;
use private::make_private;
pub use replicas::copy::{Copied, copy_store};
pub use replicas::machine_name;
pub use request::{Handled, Request};
pub use story::{Card, Story};
pub use worker::Worker;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Store(loopbot_store::Error),
    #[error("cannot use {}: {error}", path.display())]
    File { path: PathBuf, error: std::io::Error },
    #[error("other users can read {}, and that cannot be changed ({error}). Give it to the bot's user.", path.display())]
    NotPrivate { path: PathBuf, error: std::io::Error },
    #[error(transparent)]
    BadToken(#[from] loopbot_chat::BadToken),
    #[error("another `loopbot serve` is already using {}. Stop it, or give this one its own `data_dir`.", .0.display())]
    AlreadyServing(PathBuf),
    #[error("an older `loopbot serve` is using {}. Restart it with this version first.", .0.display())]
    OlderService(PathBuf),
    #[error("{} has been copied to PostgreSQL, and must not be used again. Set `database` in the config.", .0.display())]
    Moved(PathBuf),
    #[error("the database is empty, and {} is not. Run `loopbot copy-store`, or move that file aside.", .0.display())]
    NotCopied(PathBuf),
    #[error(
        "the store is gone: {what}, but {} shows that there was a store. A new one would have none of its pauses, host \
         locks, gates or audit log. Put it back, or restore a backup. To start afresh on purpose, run `touch {}`.",
        trace.display(),
        consent.display()
    )]
    StoreGone { what: String, trace: PathBuf, consent: PathBuf },
    #[error("nothing was copied, as the audit log is not whole: {0}")]
    AuditBroken(loopbot_model::AuditFault),
    #[error("nothing was copied, as a waiting run's files may hold a secret ({0}). Give this the service's variables.")]
    SecretUnknown(String),
    #[error("Temporal {0}")]
    Temporal(String),
    #[error("cannot listen on {address}: {error}. Change `listen` under `[http]`, or stop what uses it.")]
    Port { address: String, error: std::io::Error },
    #[error("the scheduler cannot start: {0}")]
    Scheduler(#[from] tokio_cron_scheduler::JobSchedulerError),
}

impl From<loopbot_store::Error> for Error {
    fn from(error: loopbot_store::Error) -> Self {
        match error {
            // Cards, gates' ids and escalations outlast their runs, so anyone can come across one.
            loopbot_store::Error::RunGone(_) => Refusal::RunGone.into(),
            other => Self::Store(other),
        }
    }
}

impl Error {
    /// One row cannot be read, which need not stop work on the others.
    fn is_in_one_row(&self) -> bool {
        matches!(self, Self::Store(loopbot_store::Error::Damaged(_) | loopbot_store::Error::Newer))
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// Today's config, asked for at every input.
pub trait DirectorySource: Send + Sync {
    /// The last version that could be read, and what is wrong with any newer one.
    fn current(&self) -> (Arc<Directory>, Option<String>);
}

pub struct Setup {
    /// Absolute.
    pub data_dir: PathBuf,
    /// PostgreSQL's address, with any password. Without one, the store is a file in `data_dir`.
    pub database: Option<SecretString>,
    pub queues: Option<Arc<dyn Queues>>,
    pub manifests: PathBuf,
    pub ssh_config: Option<PathBuf>,
    /// Masked wherever they turn up.
    pub secrets: Vec<SecretString>,
    /// Absolute. What no agent, and no code that one has edited, may read.
    pub private: Vec<PathBuf>,
    /// For HTTP.
    pub listen: Option<String>,
    /// Reads a webhook's token, or an agent's key, by the name of its variable.
    pub read_token: fn(&str) -> std::result::Result<Option<SecretString>, String>,
    /// The same for a step's secret, which may be any text.
    pub read_secret: fn(&str) -> std::result::Result<Option<SecretString>, String>,
    pub directory: Arc<dyn DirectorySource>,
    pub clock: Arc<dyn Clock>,
}

impl Setup {
    /// One that keeps its runs' folders here.
    pub fn runner(&self, data_dir: &Path) -> Runner {
        Runner::new(loopbot_runner::Settings {
            data_dir: data_dir.to_owned(),
            ssh_config: self.ssh_config.clone(),
            secrets: self.secrets.clone(),
            private: self.private.iter().chain([&self.data_dir]).cloned().collect(),
            read_token: self.read_token,
            read_secret: self.read_secret,
        })
    }

    pub fn store_file(&self) -> PathBuf {
        self.data_dir.join("loopbot.db")
    }
}

pub struct Service {
    setup: Setup,
    store: Store,
    runner: Runner,
    /// Held from the start of a transaction until its effects are under way, so that they keep its order.
    turns: tokio::sync::Mutex<()>,
    /// Set while this process is the one that runs steps.
    owner: Mutex<Option<Arc<owner::Owner>>>,
    crew: replicas::Crew,
    /// Rung when another replica has made work.
    timers: Notify,
    /// Set if a simulation drives it.
    hand: OnceLock<owner::by_hand::Hand>,
    /// Rung after a commit that may have queued a letter.
    mail: BTreeMap<Platform, Notify>,
    /// Read-locked while a message is between being posted and being recorded as posted.
    in_flight: RwLock<()>,
    glance: agenda::Glance,
    digest_lull: digest::DigestLull,
    vitals: vitals::Vitals,
    tally: tokio::sync::Mutex<metrics::Tally>,
    /// Sentry, LangSmith and the collector.
    monitors: loopbot_telemetry::Client,
    /// When Sentry or LangSmith last kept `health` waiting.
    monitors_were_slow: Mutex<Option<tokio::time::Instant>>,
    rates: rate::Rates,
    /// Loops whose STOP file has been seen since the last reload, which must notice if it has gone again.
    stop_files: Mutex<BTreeSet<LoopName>>,
    registry: tokio::sync::Mutex<registry::Registry>,
    /// Set by a reload, for the reader of user groups.
    loops_have_changed: AtomicBool,
    roll: rosters::Roll,
    /// Held for a whole beat, as two at once would both find the digest due.
    beats: tokio::sync::Mutex<()>,
    address: OnceLock<SocketAddr>,
    reply_queue: OnceLock<QueueName>,
}

impl Service {
    pub fn new(setup: Setup, store: Store) -> Arc<Self> {
        Arc::new(Self {
            runner: setup.runner(&setup.data_dir),
            crew: replicas::Crew::new(setup.clock.now()),
            setup,
            store,
            turns: tokio::sync::Mutex::default(),
            owner: Mutex::default(),
            timers: Notify::new(),
            hand: OnceLock::new(),
            mail: Platform::ALL.iter().map(|platform| (*platform, Notify::new())).collect(),
            in_flight: RwLock::default(),
            glance: agenda::Glance::default(),
            digest_lull: digest::DigestLull::default(),
            vitals: vitals::Vitals::default(),
            tally: tokio::sync::Mutex::default(),
            monitors: loopbot_telemetry::Client::default(),
            monitors_were_slow: Mutex::default(),
            rates: rate::Rates::default(),
            stop_files: Mutex::default(),
            registry: tokio::sync::Mutex::default(),
            loops_have_changed: AtomicBool::new(false),
            roll: rosters::Roll::default(),
            beats: tokio::sync::Mutex::default(),
            address: OnceLock::new(),
            reply_queue: OnceLock::new(),
        })
    }

    /// Opens the store, making it and `data_dir` if need be.
    pub async fn open(setup: Setup) -> Result<Arc<Self>> {
        make_private(&setup.data_dir)?;
        private::close_to_others(&setup.data_dir)?;
        let file = setup.store_file();
        lost_store::ensure_store_is_not_lost(&setup).await?;
        let store = match &setup.database {
            Some(url) => Store::open_server(url.expose_secret()).await?,
            None if lock::is_serving(&setup.data_dir)? => Store::open_as_it_is(&file).await?,
            None => Store::open(&file).await?,
        };
        if store.is_behind().await? {
            return Err(Error::OlderService(setup.data_dir.clone()));
        }
        if store.read().await?.mark::<Moved>().await?.is_some() {
            return Err(Error::Moved(file));
        }
        if store.is_shared()
            && file.try_exists().map_err(file_error(&file))?
            && store.read().await?.audit_head().await?.rows == 0
        {
            return Err(Error::NotCopied(file));
        }
        lost_store::forget_fresh_start(&setup.data_dir)?;
        let service = Self::new(setup, store);
        service.notice_a_restore().await.map(|()| service)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Where it listens for HTTP, once it does. With port 0 in the config, only this knows.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address.get().copied()
    }

    pub fn directory(&self) -> Arc<Directory> {
        self.roll.fill_in(self.setup.directory.current().0, self.now())
    }

    fn now(&self) -> loopbot_model::Timestamp {
        self.setup.clock.now()
    }
}

fn file_error(path: &Path) -> impl FnOnce(std::io::Error) -> Error + use<> {
    let path = path.to_owned();
    move |error| Error::File { path, error }
}

/// Nothing here leaves a value half-changed, so a panic elsewhere does not spoil it.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
