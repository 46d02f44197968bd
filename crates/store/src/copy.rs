//! Copying a whole store between SQLite and PostgreSQL, row for row.

use futures::TryStreamExt;
use loopbot_model::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row, query, query_as, query_scalar};

use crate::codec::damaged;
use crate::{Error, Result, StoredValue, Tx};

const ROWS_AT_ONCE: usize = 100;
/// The tables in which a single row may be large.
const BULKY: [&str; 3] = ["snapshots", "logs", "contents"];

/// Marks a SQLite store that has been copied to PostgreSQL. Going on with both could use an approval twice.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Moved {
    pub at: Timestamp,
}

impl StoredValue for Moved {
    const NAME: &str = "moved";
}

struct Table {
    name: String,
    /// Each column's name, and whether it holds text.
    columns: Vec<(String, bool)>,
}

impl Tx {
    /// Copies `source` into this unused store, and returns the number of rows. One of the two stores must be SQLite.
    pub async fn copy_from(&mut self, source: &mut Tx) -> Result<u64> {
        if self.is_a_server {
            self.lift_idle_timeout().await?;
        }
        let used = query_scalar("SELECT (SELECT COUNT(*) FROM owners) + (SELECT COUNT(*) FROM audit)");
        if used.fetch_one(self.db()).await.map(|rows: i64| rows > 0)? {
            return Err(Error::NotEmpty);
        }
        let tables = if self.is_a_server { source.tables().await? } else { self.tables().await? };
        let mut copied = 0;
        for table in tables.iter().rev() {
            query(AssertSqlSafe(format!("DELETE FROM {}", table.name))).execute(self.db()).await?;
        }
        for table in &tables {
            let names = table.columns.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
            let mut rows = query(AssertSqlSafe(format!("SELECT {names} FROM {}", table.name))).fetch(source.db());
            let most = if BULKY.contains(&table.name.as_str()) { 1 } else { ROWS_AT_ONCE };
            let mut some = Vec::new();
            while let Some(row) = rows.try_next().await? {
                some.push(row);
                if some.len() == most {
                    copied += self.insert(table, &names, &std::mem::take(&mut some)).await?;
                }
            }
            copied += self.insert(table, &names, &some).await?;
        }
        query("DELETE FROM marks WHERE name = $1").bind(Moved::NAME).execute(self.db()).await?;
        Ok(copied)
    }

    /// Lists the tables in the order of their creation, so that each comes after those that it refers to. Leases are
    /// left out, because they apply to one database only.
    async fn tables(&mut self) -> Result<Vec<Table>> {
        let select = query_scalar(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'
             AND name NOT IN ('_sqlx_migrations', 'leases', 'write_lock') ORDER BY rowid",
        );
        let (names, mut tables): (Vec<String>, _) = (select.fetch_all(self.db()).await?, Vec::new());
        for name in names {
            let select = query_as("SELECT name, type FROM pragma_table_info($1)").bind(&name);
            let columns: Vec<(String, String)> = select.fetch_all(self.db()).await?;
            tables.push(Table {
                name,
                columns: columns.into_iter().map(|(name, kind)| (name, kind == "TEXT")).collect(),
            });
        }
        Ok(tables)
    }

    async fn insert(&mut self, table: &Table, names: &str, rows: &[AnyRow]) -> Result<u64> {
        if rows.is_empty() {
            return Ok(0);
        }
        let width = table.columns.len();
        let places =
            |row| (1..=width).map(|column| format!("${}", row * width + column)).collect::<Vec<_>>().join(", ");
        let values = (0..rows.len()).map(places).collect::<Vec<_>>().join("), (");
        let mut insert = query(AssertSqlSafe(format!("INSERT INTO {} ({names}) VALUES ({values})", table.name)));
        for row in rows {
            for (at, (_, is_text)) in table.columns.iter().enumerate() {
                insert = match is_text {
                    true => insert.bind(row.try_get::<Option<String>, _>(at).map_err(damaged)?),
                    false => insert.bind(row.try_get::<Option<i64>, _>(at).map_err(damaged)?),
                };
            }
        }
        Ok(insert.execute(self.db()).await?.rows_affected())
    }
}
