//! Runs, events, decisions, findings, timers and the outbox, in SQLite, with SQL that PostgreSQL also takes.
//!
//! It never knows a rule: it keeps what it is given, whole or not at all.

mod audit;
mod charges;
mod codec;
mod counts;
mod escalations;
mod exports;
mod gates;
mod loops;
mod outbox;
mod runs;
mod shared;
mod views;

use std::collections::HashMap;
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use loopbot_model::Snapshot;
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::MigrateError;
use sqlx::{Any, AnyConnection, AnyPool, Transaction};

pub use exports::{Outgoing, Unsent};
pub use loops::{Hook, Mark};
pub use outbox::{Backlog, Content, Letter, Mail, PostedPart, Postings, Priority, Recipient};
pub use runs::StoredRun;
pub use views::View;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {0}")]
    Database(#[from] sqlx::Error),
    #[error("the database was written by a newer loopbot; upgrade this one")]
    Newer,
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
    snapshots: Snapshots,
    hook: Option<CommitHook>,
}

/// Snapshots never change, so they need reading only once.
type Snapshots = Arc<Mutex<HashMap<String, Arc<Snapshot>>>>;

/// One transaction. Dropping it undoes it.
pub struct Tx {
    inner: Transaction<'static, Any>,
    snapshots: Snapshots,
    hook: Option<CommitHook>,
    moves_a_run: bool,
}

impl Store {
    /// Creates the file if need be, and migrates it.
    pub async fn open(file: &Path) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let escape = |byte: &u8| match *byte {
            b'/' | b'.' => char::from(*byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        let path: String = file.as_os_str().as_encoded_bytes().iter().map(escape).collect();
        let url = format!("sqlite://{path}?mode=rwc");
        let store = Self { writer: pool(&url, 1)?, readers: pool(&url, 2)?, snapshots: Arc::default(), hook: None };
        store.migrate().await?;
        Ok(store)
    }

    pub fn with_commit_hook(self, hook: CommitHook) -> Self {
        Self { hook: Some(hook), ..self }
    }

    async fn migrate(&self) -> Result<()> {
        let migrator = sqlx::migrate!("../../migrations");
        // Most opens find nothing to do, and must not wait for the write lock to learn that.
        let applied = sqlx::query_scalar("SELECT MAX(version) FROM _sqlx_migrations").fetch_one(&self.writer).await;
        if applied.is_ok_and(|newest: Option<i64>| newest == migrator.iter().map(|each| each.version).max()) {
            return Ok(());
        }
        // Inside the write lock, since two processes may open a new database at once.
        let mut tx = self.write().await?;
        migrator.run_direct(None, tx.db(), false).await.map_err(|error| match error {
            MigrateError::VersionMissing(_) => Error::Newer,
            other => Error::Migration(other),
        })?;
        tx.commit().await
    }

    /// Takes the write lock at once: a transaction that upgrades later fails under contention.
    pub async fn write(&self) -> Result<Tx> {
        let inner = self.writer.begin_with("BEGIN IMMEDIATE").await?;
        Ok(Tx { inner, snapshots: self.snapshots.clone(), hook: self.hook.clone(), moves_a_run: false })
    }

    /// A consistent view that never waits for a writer.
    pub async fn read(&self) -> Result<Tx> {
        Ok(Tx { inner: self.readers.begin().await?, snapshots: self.snapshots.clone(), hook: None, moves_a_run: false })
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}

fn pool(url: &str, connections: u32) -> Result<AnyPool> {
    // FULL, because an acknowledged press must outlive a power cut.
    const PRAGMAS: &str = "PRAGMA busy_timeout = 10000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;";
    let options = AnyPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(Duration::from_secs(60))
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
        .after_connect(|db, _| Box::pin(async move { sqlx::raw_sql(PRAGMAS).execute(db).await.map(drop) }));
    Ok(options.connect_lazy(url)?)
}

impl Tx {
    pub async fn commit(self) -> Result<()> {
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
