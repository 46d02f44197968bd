//! All that differs on PostgreSQL: connecting, locking, and hearing of other replicas' commits.

use std::time::Duration;

use sqlx::any::AnyPoolOptions;
use sqlx::postgres::PgListener;
use sqlx::{AnyConnection, AnyPool, AssertSqlSafe, Connection, query_as, query_scalar, raw_sql};

use crate::statement::in_time;
use crate::{Error, MIGRATOR, Result, Store, Tx, newest_schema};

/// Allows one writer at a time, as on SQLite. The audit log is one chain, so more writers could not commit any faster.
pub(crate) const BEGIN_WRITING: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT id FROM write_lock FOR UPDATE";
pub(crate) const BEGIN_READING: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
/// Takes an advisory lock, because there may be no row to lock yet. The number spells "loopbot".
pub(crate) const BEGIN_MIGRATING: &str = "BEGIN; SELECT pg_advisory_xact_lock(30521821131075444)";
pub(crate) const ANNOUNCE: &str = "NOTIFY loopbot";

/// The timeouts take the write lock from a replica that is paused. Commits are synchronous, because an acknowledged
/// press must outlive a power cut.
const FOR_WRITERS: &str = "SET idle_in_transaction_session_timeout = '3s'; SET tcp_user_timeout = '5s';
    SET lock_timeout = '15s'; SET client_min_messages = error;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
const FOR_READERS: &str = "SET idle_in_transaction_session_timeout = '10min'";
const TO_CONNECT: Duration = Duration::from_secs(5);

/// Finds the text columns that do not yet sort by their bytes, as they do in SQLite. They must, because ids are looked
/// up by range and names are read in order.
const UNSORTED: &str = "SELECT CAST(table_name AS TEXT), CAST(column_name AS TEXT) FROM information_schema.columns
    WHERE table_schema = current_schema() AND data_type = 'text' AND collation_name IS DISTINCT FROM 'C'
        AND column_name <> 'body'";

impl Store {
    /// Connects to PostgreSQL without creating or migrating the tables.
    pub async fn open_server_as_it_is(url: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        // Connect once directly for a useful error. A pool would only say that it had waited too long.
        let mut first = in_time(true, AnyConnection::connect(url)).await.map_err(Error::NoConnection)?;
        let encoding: String = query_scalar("SHOW server_encoding").fetch_one(&mut first).await?;
        first.close().await?;
        if !["UTF8", "SQL_ASCII"].contains(&encoding.as_str()) {
            return Err(Error::Encoding(encoding));
        }
        let writer = pool(url, 1, FOR_WRITERS)?;
        let readers = pool(url, 6, FOR_READERS)?;
        let store = Self { server: Some(url.into()), ..Self::of(writer, readers) };
        if store.schema().await? > newest_schema() { Err(Error::Newer) } else { Ok(store) }
    }

    /// Connects to PostgreSQL and migrates the database. It fails if replicas of an older version are using it.
    pub async fn open_server(url: &str) -> Result<Self> {
        let store = Self::open_server_as_it_is(url).await?;
        if store.is_behind().await? && !store.is_new().await? && store.read().await?.is_served().await? {
            return Err(Error::OlderReplicas);
        }
        store.migrate().await.map(|()| store)
    }

    /// Calls `ring` after each commit, by any process, that may have made work. It returns when the link breaks.
    pub async fn listen(&self, on_commit: impl Fn()) -> Result<()> {
        let Some(url) = &self.server else { return Ok(()) };
        let mut listener = in_time(true, PgListener::connect(url)).await?;
        in_time(true, listener.listen("loopbot")).await?;
        loop {
            on_commit();
            match tokio::time::timeout(Duration::from_secs(60), listener.try_recv()).await {
                Ok(heard) => _ = heard?,
                // Silence may be a link that has died.
                Err(_) => _ = in_time(true, raw_sql("SELECT 1").execute(&mut listener)).await?,
            }
        }
    }
}

impl Tx {
    /// Gives the text columns the "C" collation. No migration can do that, as SQLite has no collation of that name.
    pub(crate) async fn sort_by_bytes(&mut self) -> Result<()> {
        let columns: Vec<(String, String)> = query_as(UNSORTED).fetch_all(self.db()).await?;
        let is_own =
            |table: &str| MIGRATOR.iter().any(|each| each.sql.as_str().contains(&format!("CREATE TABLE {table} (")));
        for (table, column) in columns.iter().filter(|(table, _)| is_own(table)) {
            let alter = format!(r#"ALTER TABLE "{table}" ALTER "{column}" TYPE TEXT COLLATE "C""#);
            raw_sql(AssertSqlSafe(alter)).execute(&mut *self.inner).await?;
        }
        Ok(())
    }

    /// Lifts this transaction's idle timeout, for a long piece of work on a store that nothing else uses.
    pub(crate) async fn lift_idle_timeout(&mut self) -> Result<()> {
        Ok(raw_sql("SET LOCAL idle_in_transaction_session_timeout = 0").execute(self.db()).await.map(drop)?)
    }
}

fn pool(url: &str, connections: u32, settings: &'static str) -> Result<AnyPool> {
    let options = AnyPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(TO_CONNECT)
        .after_connect(move |db, _| Box::pin(async move { raw_sql(settings).execute(db).await.map(drop) }))
        .after_release(|db, _| {
            // The pool would wait for ever on a connection that has hung.
            Box::pin(async move {
                tokio::time::timeout(TO_CONNECT, db.ping())
                    .await
                    .unwrap_or(Err(sqlx::Error::PoolTimedOut))
                    .map(|()| true)
            })
        });
    Ok(options.connect_lazy(url)?)
}
