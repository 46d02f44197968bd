//! Checks a database without changing it, because a database that an older service is using must not be migrated.

use std::path::Path;

use sqlx::{AnyConnection, Connection};

use crate::{Error, Result, newest_schema, url};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Examined {
    /// The first few things that SQLite finds wrong.
    pub damage: Vec<String>,
    /// Whether the database will be migrated when it is next opened.
    pub is_behind: bool,
}

pub async fn examine(file: &Path) -> Result<Examined> {
    sqlx::any::install_default_drivers();
    let mut db = AnyConnection::connect(&url(file, "ro")).await?;
    let mut damage: Vec<String> = sqlx::query_scalar("PRAGMA integrity_check(3)").fetch_all(&mut db).await?;
    damage.retain(|line| line != "ok");
    let ledger = sqlx::query("SELECT 1 FROM sqlite_master WHERE name = '_sqlx_migrations'");
    let applied: Option<i64> = match ledger.fetch_optional(&mut db).await? {
        Some(_) => sqlx::query_scalar("SELECT MAX(version) FROM _sqlx_migrations").fetch_one(&mut db).await?,
        None => None,
    };
    db.close().await?;
    let newest = newest_schema();
    if applied > newest { Err(Error::Newer) } else { Ok(Examined { damage, is_behind: applied < newest }) }
}
