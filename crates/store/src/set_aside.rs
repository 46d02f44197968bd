//! Unreadable rows, other than runs. The query that meets such a row notes it, and the service moves it to `marks`.

use std::sync::PoisonError;

use loopbot_model::{LoopName, RunId, Timestamp};
use serde::de::DeserializeOwned;
use sqlx::{AssertSqlSafe, query, query_as};

use crate::codec::{decode, millis};
use crate::{Error, Result, Store, Tx};

/// The tables whose rows the bot can go on without. It cannot go on without a host's lock, or without `pause all`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Loops,
    Escalations,
    Findings,
    Hooks,
    Exports,
    Outbox,
}

/// What the other columns of a row said, before it was set aside.
#[derive(Debug, Clone)]
pub struct SetAside {
    pub table: Table,
    pub key: String,
    pub loop_name: Option<LoopName>,
    pub run: Option<RunId>,
}

impl Table {
    /// Returns the table's name, and the SQL for a row's key, loop, run and contents.
    fn columns(self) -> (&'static str, &'static str) {
        match self {
            Self::Loops => ("loops", "name, name, '', body"),
            Self::Escalations => ("escalations", "id, loop_name, COALESCE(run_id, ''), body"),
            Self::Findings => ("findings", "finding_id, loop_name, '', body"),
            Self::Hooks => ("hooks", "CAST(seq AS TEXT), loop_name, '', body"),
            Self::Exports => ("exports", "export_key, COALESCE(loop_name, ''), '', body"),
            Self::Outbox => ("outbox", "letter_key, '', '', body || ' ' || posted"),
        }
    }
}

impl Store {
    /// Reads each loop's state and each live escalation, so that any which cannot be read is noted.
    pub async fn check_rows(&self) -> Result<()> {
        let mut tx = self.read().await?;
        for name in tx.loop_names().await? {
            match tx.loop_state(&name).await {
                Ok(_) | Err(Error::Damaged(_) | Error::Newer) => {}
                Err(other) => return Err(other),
            }
        }
        tx.live_escalations().await.map(drop)
    }

    pub fn has_unreadable_rows(&self) -> bool {
        !self.cache.unreadable_rows.lock().unwrap_or_else(PoisonError::into_inner).is_empty()
    }
}

impl Tx {
    /// Decodes a row that a decision cannot do without. An unreadable row is noted, and fails until it has been set
    /// aside.
    pub(crate) fn decode_or_note<T: DeserializeOwned>(&self, table: Table, body: &str) -> Result<T> {
        let read = decode(body);
        if let Err(Error::Damaged(_)) = read {
            self.cache.unreadable_rows.lock().unwrap_or_else(PoisonError::into_inner).insert((table, body.to_owned()));
        }
        read
    }

    /// Decodes a row. If the row cannot be read, this notes it and returns `None`.
    pub(crate) fn decode_or_skip<T: DeserializeOwned>(&self, table: Table, body: &str) -> Result<Option<T>> {
        match self.decode_or_note(table, body) {
            Err(Error::Damaged(_)) => Ok(None),
            read => read.map(Some),
        }
    }

    pub(crate) fn readable<T: DeserializeOwned>(&self, table: Table, bodies: &[String]) -> Result<Vec<T>> {
        bodies.iter().filter_map(|body| self.decode_or_skip(table, body).transpose()).collect()
    }

    /// Moves the noted rows to the `marks` table for good. If this is rolled back, their next reader notes them again.
    pub async fn set_rows_aside(&mut self, now: Timestamp) -> Result<Vec<SetAside>> {
        let noted = std::mem::take(&mut *self.cache.unreadable_rows.lock().unwrap_or_else(PoisonError::into_inner));
        let mut all = Vec::new();
        for (table, unreadable) in noted {
            let (name, columns) = table.columns();
            let rows =
                format!("FROM {name} WHERE body = $1{}", if table == Table::Outbox { " OR posted = $1" } else { "" });
            let select = query_as(AssertSqlSafe(format!("SELECT {columns} {rows}"))).bind(&unreadable);
            let found: Vec<(String, String, String, String)> = select.fetch_all(self.db()).await?;
            query(AssertSqlSafe(format!("DELETE {rows}"))).bind(&unreadable).execute(self.db()).await?;
            if table == Table::Findings {
                query("UPDATE finding_revisions SET revision = revision + 1").execute(self.db()).await?;
            }
            for (key, of, run, body) in found {
                let mark = format!("unreadable-row:{name}:{key}:{}-{}", millis(now), all.len());
                let insert = query("INSERT INTO marks (name, body) VALUES ($1, $2) ON CONFLICT DO NOTHING");
                insert.bind(mark).bind(body).execute(self.db()).await?;
                let loop_name = (!of.is_empty()).then(|| of.into());
                all.push(SetAside { table, key, loop_name, run: run.parse().ok() });
            }
        }
        Ok(all)
    }
}
