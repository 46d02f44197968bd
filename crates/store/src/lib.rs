//! Runs, events, decisions, findings, timers and the outbox, in SQLite, with SQL that PostgreSQL also takes.
//!
//! It never knows a rule: it keeps what it is given, whole or not at all.

mod agenda;
mod audit;
mod backup;
mod charges;
mod codec;
mod counts;
mod escalations;
mod examine;
mod exports;
mod gates;
mod loops;
mod outbox;
mod retention;
mod runs;
mod shared;
mod verify;
mod views;

use std::collections::HashMap;
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use loopbot_model::{AuditHead, RunId, Snapshot};
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::{Any, AnyConnection, AnyPool, Transaction};

pub use agenda::Agenda;
pub use backup::Backup;
pub use examine::{Examined, examine};
pub use exports::{Outgoing, Unsent};
pub use loops::{Hook, Mark};
pub use outbox::{Backlog, Content, Letter, Mail, PostedPart, Postings, Priority, Recipient};
pub use retention::Sweep;
pub use runs::StoredRun;
pub use views::View;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {0}")]
    Database(#[from] sqlx::Error),
    #[error("the database was written by a newer loopbot; upgrade this one, or restore a backup from before that")]
    Newer,
    #[error("run {0} is no longer kept")]
    RunGone(RunId),
    #[error("the database cannot be brought up to date: {0}")]
    Migration(MigrateError),
    #[error("the database holds something that cannot be read ({0}); restore it from a backup")]
    Damaged(String),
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
    /// Those of the heartbeat and the outbox come whenever they like, and mostly do not.
    pub moves_a_run: bool,
}

/// Awaited around every commit. One that never returns is a crash at that point.
pub type CommitHook = Arc<dyn Fn(Commit) -> Pin<Box<dyn Future<Output = ()> + Send>> + Send + Sync>;

#[derive(Clone)]
pub struct Store {
    /// One connection: SQLite has one writer, and a queue here is fairer than its busy handler.
    writer: AnyPool,
    readers: AnyPool,
    known: Arc<Known>,
    hook: Option<CommitHook>,
}

/// What need not be read again.
#[derive(Default)]
struct Known {
    /// They never change.
    snapshots: Mutex<HashMap<String, Arc<Snapshot>>>,
    /// As this process last left it. Another may have moved it since.
    audit_head: Mutex<AuditHead>,
}

static MIGRATOR: Migrator = sqlx::migrate!("../../migrations");

/// One transaction. Dropping it undoes it.
pub struct Tx {
    inner: Transaction<'static, Any>,
    known: Arc<Known>,
    hook: Option<CommitHook>,
    moves_a_run: bool,
    unchained: Vec<audit::Unchained>,
}

impl Store {
    /// Creates the file if need be, and migrates it.
    pub async fn open(file: &Path) -> Result<Self> {
        let store = Self::connect(&url(file, "rwc"))?;
        store.migrate().await?;
        Ok(store)
    }

    /// Neither creates nor migrates it, so that it can be copied before an upgrade.
    pub async fn open_as_it_is(file: &Path) -> Result<Self> {
        let store = Self::connect(&url(file, "rw"))?;
        if store.schema().await? > newest_schema() { Err(Error::Newer) } else { Ok(store) }
    }

    /// `open` would migrate it.
    pub async fn is_behind(&self) -> Result<bool> {
        Ok(self.schema().await? < newest_schema())
    }

    fn connect(url: &str) -> Result<Self> {
        // FULL, because an acknowledged press must outlive a power cut.
        const PRAGMAS: &str = "PRAGMA busy_timeout = 10000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;";
        sqlx::any::install_default_drivers();
        Ok(Self { writer: pool(url, 1, PRAGMAS)?, readers: pool(url, 2, PRAGMAS)?, known: Arc::default(), hook: None })
    }

    /// The last migration that it has had.
    async fn schema(&self) -> Result<Option<i64>> {
        Ok(sqlx::query_scalar("SELECT MAX(version) FROM _sqlx_migrations").fetch_one(&self.writer).await?)
    }

    pub fn with_commit_hook(self, hook: CommitHook) -> Self {
        Self { hook: Some(hook), ..self }
    }

    async fn migrate(&self) -> Result<()> {
        // Most opens find nothing to do, and must not wait for the write lock to learn that.
        if self.schema().await.is_ok_and(|schema| schema == newest_schema()) {
            return Ok(());
        }
        // Inside the write lock, since two processes may open a new database at once.
        let mut tx = self.write().await?;
        MIGRATOR.run_direct(None, tx.db(), false).await.map_err(|error| match error {
            MigrateError::VersionMissing(_) => Error::Newer,
            other => Error::Migration(other),
        })?;
        tx.commit().await
    }

    /// Takes the write lock at once: a transaction that upgrades later fails under contention.
    pub async fn write(&self) -> Result<Tx> {
        let inner = self.writer.begin_with("BEGIN IMMEDIATE").await?;
        Ok(Tx { inner, known: self.known.clone(), unchained: Vec::new(), hook: self.hook.clone(), moves_a_run: false })
    }

    /// A consistent view that never waits for a writer.
    pub async fn read(&self) -> Result<Tx> {
        Ok(Tx {
            inner: self.readers.begin().await?,
            known: self.known.clone(),
            unchained: Vec::new(),
            hook: None,
            moves_a_run: false,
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
        if let Some(hook) = &self.hook {
            hook(Commit { moment: Moment::Before, moves_a_run: self.moves_a_run }).await;
        }
        self.inner.commit().await?;
        if let Some(hook) = &self.hook {
            hook(Commit { moment: Moment::After, moves_a_run: self.moves_a_run }).await;
        }
        Ok(())
    }

    fn db(&mut self) -> &mut AnyConnection {
        &mut self.inner
    }
}
