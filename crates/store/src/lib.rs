//! Runs, events, decisions, findings, timers and the outbox, in SQLite or PostgreSQL, with the same SQL.
//!
//! It never knows a rule: it keeps what it is given, whole or not at all.

mod audit;
mod backup;
mod batch;
mod charges;
mod codec;
mod copy;
mod counts;
mod decoded;
mod due_work;
mod escalations;
mod examine;
mod exports;
mod file;
mod files;
mod gates;
mod leases;
mod loops;
mod outbox;
mod postgres;
mod retention;
mod run_parts;
mod runs;
mod set_aside;
mod shared;
mod statement;
mod timeline;
mod unreadable;
mod verify;
mod views;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use loopbot_model::{AuditHead, RunId, Snapshot};
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::{Any, AnyPool, Transaction};

use self::statement::{Db, in_time};

pub use backup::Backup;
pub use copy::Moved;
pub use due_work::DueWork;
pub use examine::{Examined, examine};
pub use exports::{QueuedExport, Unsent};
pub use files::Wanted;
pub use leases::Lease;
pub use loops::{StoredValue, WebhookEvent};
pub use outbox::{Backlog, Content, OutboxMessage, OutboxRow, PostedPart, Postings, Priority, Recipient};
pub use retention::Sweep;
pub use runs::StoredRun;
pub use set_aside::{SetAside, Table};
pub use timeline::TimelineOf;
pub use views::CksRevision;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {0}")]
    Database(sqlx::Error),
    #[error("the database does not answer")]
    Away,
    #[error("cannot connect to the database ({0}). Check `database` in the config, and its password in PGPASSWORD.")]
    NoConnection(sqlx::Error),
    #[error("the database's encoding is {0}. Make one with `createdb --encoding UTF8 --template template0`.")]
    Encoding(String),
    #[error("replicas of an older loopbot are using the database, which this one must migrate. Stop them all first.")]
    OlderReplicas,
    #[error("this replica was silent for too long, and the others have taken over its work")]
    Fenced,
    #[error("that database has already been used, and nothing is copied over it. Name an empty one.")]
    NotEmpty,
    #[error("the database was written by a newer loopbot; upgrade this one, or restore a backup from before that")]
    Newer,
    #[error("run {0} is no longer kept")]
    RunGone(RunId),
    #[error("the database cannot be brought up to date: {0}")]
    Migration(MigrateError),
    #[error("the database holds something that cannot be read ({0}); restore it from a backup")]
    Damaged(String),
    #[error("a value is nested too deep to be read back, so it was not stored")]
    TooDeep,
    #[error("cannot use {}: {error}", path.display())]
    File { path: PathBuf, error: std::io::Error },
    #[error(
        "the store {} {how} while in use, so no press counts and no command starts. Stop loopbot, put the store back or \
         restore a backup, and start it again.",
        path.display()
    )]
    Lost { path: PathBuf, how: String },
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        if matches!(error, sqlx::Error::PoolTimedOut) { Self::Away } else { Self::Database(error) }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// Either side of a commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Before,
    After,
}

#[derive(Debug, Clone, Copy)]
pub struct Commit {
    pub moment: Moment,
    /// Whether the commit changes a run. Those of the heartbeat and the outbox come at any time, and mostly change
    /// none.
    pub moves_a_run: bool,
}

/// A hook that is awaited before and after every commit. A hook that never returns simulates a crash at that point.
pub type CommitHook = Arc<dyn Fn(Commit) -> Pin<Box<dyn Future<Output = ()> + Send>> + Send + Sync>;

#[derive(Clone)]
pub struct Store {
    /// This has one connection, because SQLite has one writer and a queue here is fairer than SQLite's busy handler.
    writer: AnyPool,
    readers: AnyPool,
    /// The address of PostgreSQL, which may hold a password.
    server: Option<Arc<str>>,
    /// SQLite's write-ahead log.
    wal: Option<Arc<Path>>,
    cache: Arc<Cache>,
    hook: Option<CommitHook>,
}

/// What need not be read again.
#[derive(Default)]
struct Cache {
    /// Snapshots never change, so they are safe to cache.
    snapshots: Mutex<HashMap<String, Arc<Snapshot>>>,
    /// The head as this process last left it. Another process may have moved it since.
    audit_head: Mutex<AuditHead>,
    lease: Mutex<Option<leases::Held>>,
    decoded: Mutex<decoded::Decoded>,
    unreadable: Mutex<BTreeSet<RunId>>,
    /// Unreadable rows are identified by their text, which finds a row for as long as nothing has written over it.
    unreadable_rows: Mutex<BTreeSet<(Table, String)>>,
    /// Not set on PostgreSQL.
    file: OnceLock<file::Opened>,
}

/// Takes the write lock at the start, because a transaction that takes it later fails under contention.
const BEGIN_WRITING: &str = "BEGIN IMMEDIATE";

static MIGRATOR: Migrator = sqlx::migrate!("../../migrations");

/// One transaction. Dropping it undoes it.
pub struct Tx {
    inner: Transaction<'static, Any>,
    cache: Arc<Cache>,
    hook: Option<CommitHook>,
    is_a_server: bool,
    polls: bool,
    moves_a_run: bool,
    has_messages: bool,
    renewed: Option<leases::Held>,
    unchained: Vec<audit::Unchained>,
    decoded: decoded::Decoded,
}

impl Store {
    /// Creates the file if need be, and migrates it.
    pub async fn open(file: &Path) -> Result<Self> {
        file::create_if_missing(file)?;
        let store = Self::connect(&url(file, "rwc"))?;
        store.migrate().await?;
        store.remember(file)?;
        Ok(Self { wal: Some(due_work::wal_of(file).into()), ..store })
    }

    /// Opens the file without creating or migrating it, so that it can be copied before an upgrade.
    pub async fn open_as_it_is(file: &Path) -> Result<Self> {
        let store = Self::connect(&url(file, "rw"))?;
        if store.schema().await? > newest_schema() { Err(Error::Newer) } else { store.remember(file).map(|()| store) }
    }

    fn remember(&self, file: &Path) -> Result<()> {
        let opened = file::Opened::at(file)?;
        self.cache.file.get_or_init(|| opened);
        Ok(())
    }

    /// Fails once a write has found that its file is gone.
    pub fn ensure_not_lost(&self) -> Result<()> {
        self.cache.file.get().map_or(Ok(()), file::Opened::last_check)
    }

    /// Whether `open` would migrate the store.
    pub async fn is_behind(&self) -> Result<bool> {
        Ok(self.schema().await? < newest_schema())
    }

    /// Whether the database has none of loopbot's tables.
    pub async fn is_new(&self) -> Result<bool> {
        Ok(self.schema().await?.is_none())
    }

    /// Whether several processes may serve it.
    pub fn is_shared(&self) -> bool {
        self.server.is_some()
    }

    fn of(writer: AnyPool, readers: AnyPool) -> Self {
        Self { writer, readers, server: None, wal: None, cache: Arc::default(), hook: None }
    }

    fn connect(url: &str) -> Result<Self> {
        // FULL, because an acknowledged press must outlive a power cut.
        const PRAGMAS: &str = "PRAGMA busy_timeout = 10000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;";
        sqlx::any::install_default_drivers();
        Ok(Self::of(pool(url, 1, PRAGMAS)?, pool(url, 2, PRAGMAS)?))
    }

    /// Returns the version of the last migration that was applied.
    async fn schema(&self) -> Result<Option<i64>> {
        const NO_SUCH_TABLE: &str = "42P01";
        match sqlx::query_scalar("SELECT MAX(version) FROM _sqlx_migrations").fetch_one(&self.writer).await {
            Err(sqlx::Error::Database(error)) if error.code().is_some_and(|code| code == NO_SUCH_TABLE) => Ok(None),
            schema => Ok(schema?),
        }
    }

    pub fn with_commit_hook(self, hook: CommitHook) -> Self {
        Self { hook: Some(hook), ..self }
    }

    async fn migrate(&self) -> Result<()> {
        // Most opens find nothing to do, and must not wait for the write lock to learn that.
        if self.schema().await.is_ok_and(|schema| schema == newest_schema()) {
            return Ok(());
        }
        self.migrate_to(None).await
    }

    /// Migrates to this version, or to the newest if `schema` is `None`.
    async fn migrate_to(&self, schema: Option<i64>) -> Result<()> {
        // Migrate inside the write lock, since two processes may open a new database at once.
        let mut tx =
            self.begin(&self.writer, if self.is_shared() { postgres::BEGIN_MIGRATING } else { BEGIN_WRITING }).await?;
        MIGRATOR.run_direct(schema, &mut *tx.inner, false).await.map_err(|error| match error {
            MigrateError::VersionMissing(_) => Error::Newer,
            other => Error::Migration(other),
        })?;
        if self.is_shared() {
            tx.sort_by_bytes().await?;
        }
        tx.commit().await
    }

    /// Takes the write lock. It fails for a replica whose lease has been ended.
    pub async fn write(&self) -> Result<Tx> {
        let mut tx = self.write_unfenced().await?;
        tx.renew().await.map(|()| tx)
    }

    async fn write_unfenced(&self) -> Result<Tx> {
        let tx =
            self.begin(&self.writer, if self.is_shared() { postgres::BEGIN_WRITING } else { BEGIN_WRITING }).await?;
        self.cache.file.get().map(file::Opened::check).transpose()?;
        Ok(Tx { hook: self.hook.clone(), ..tx })
    }

    /// A consistent view that never waits for a writer.
    pub async fn read(&self) -> Result<Tx> {
        self.begin(&self.readers, if self.is_shared() { postgres::BEGIN_READING } else { "BEGIN" }).await
    }

    async fn begin(&self, pool: &AnyPool, statement: &'static str) -> Result<Tx> {
        self.ensure_not_lost()?;
        Ok(Tx {
            inner: in_time(self.is_shared(), pool.begin_with(statement)).await?,
            cache: self.cache.clone(),
            hook: None,
            is_a_server: self.is_shared(),
            polls: false,
            moves_a_run: false,
            has_messages: false,
            renewed: None,
            unchained: Vec::new(),
            decoded: Default::default(),
        })
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}

fn newest_schema() -> Option<i64> {
    MIGRATOR.iter().map(|each| each.version).max()
}

fn escaped(file: &Path) -> String {
    let escape = |byte: &u8| match *byte {
        b'/' | b'.' => char::from(*byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    file.as_os_str().as_encoded_bytes().iter().map(escape).collect()
}

fn url(file: &Path, mode: &str) -> String {
    format!("sqlite://{}?mode={mode}", escaped(file))
}

fn pool(url: &str, connections: u32, pragmas: &'static str) -> Result<AnyPool> {
    let options = AnyPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(Duration::from_secs(60))
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
        .after_connect(move |db, _| Box::pin(async move { sqlx::raw_sql(pragmas).execute(db).await.map(drop) }));
    Ok(options.connect_lazy(url)?)
}

impl Tx {
    pub async fn commit(mut self) -> Result<()> {
        self.chain_audit().await?;
        if self.is_a_server && self.is_news() {
            sqlx::raw_sql(postgres::ANNOUNCE).execute(self.db()).await?;
        }
        if let Some(hook) = &self.hook {
            hook(Commit { moment: Moment::Before, moves_a_run: self.moves_a_run }).await;
        }
        in_time(self.is_a_server, self.inner.commit()).await?;
        self.cache.file.get().map(file::Opened::check).transpose()?;
        self.cache.keep(self.decoded);
        self.renewed.into_iter().for_each(|renewed| self.cache.note_renewal(renewed));
        if let Some(hook) = &self.hook {
            hook(Commit { moment: Moment::After, moves_a_run: self.moves_a_run }).await;
        }
        Ok(())
    }

    /// Spends some processor time to make this transaction's statements return sooner. It is for when a person waits.
    pub fn hurry(&mut self) {
        self.polls = !self.is_a_server;
    }

    /// Whether this transaction may give a timer or an outbox sender something to do.
    pub fn is_news(&self) -> bool {
        self.moves_a_run || self.has_messages
    }

    fn db(&mut self) -> Db<'_> {
        Db { connection: &mut self.inner, is_a_server: self.is_a_server, polls: self.polls }
    }
}
