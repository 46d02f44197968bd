//! Runs' logs and files, for replicas that share no disk.

use std::collections::BTreeMap;

use loopbot_model::{FileTransfer, Files, RunId, Sha256, SnapshotFile};
use sqlx::{query, query_as, query_scalar};

use crate::codec::{damaged, decode, encode};
use crate::{Result, Store, Tx};

/// What a machine should have on disk under one of a run's file names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Version(Sha256),
    /// The file was left behind on this machine, so the store has no copy.
    ItsOwn,
    /// The file was removed, or left behind on another machine.
    Nothing,
}

impl Store {
    /// Stores contents outside the write lock, as they may be large. Nothing sees them until [`Tx::save_files`].
    pub async fn add_contents(&self, run: RunId, files: &Files) -> Result<()> {
        let mut tx = self.begin(&self.readers, "BEGIN").await?;
        tx.add_contents(run, files).await?;
        tx.commit().await
    }
}

fn version_of(each: &FileTransfer) -> Option<String> {
    if let FileTransfer::File(file) = each { Some(file.version().to_string()) } else { None }
}

impl Tx {
    pub async fn add_contents(&mut self, run: RunId, files: &Files) -> Result<()> {
        for each in files.values() {
            let FileTransfer::File(file) = each else { continue };
            let insert =
                query("INSERT INTO contents (run_id, version, body) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
            insert.bind(run.to_string()).bind(version_of(each)).bind(encode(file)?).execute(self.db()).await?;
        }
        Ok(())
    }

    pub async fn save_files(&mut self, run: RunId, files: &Files, made_on: &str) -> Result<()> {
        for (name, each) in files {
            let change = query(match each {
                FileTransfer::Removed => "UPDATE files SET version = $3, made_on = $4 WHERE name = $1 AND run_id = $2",
                _ => {
                    "INSERT INTO files (name, run_id, version, made_on) VALUES ($1, $2, $3, $4)
                     ON CONFLICT (run_id, name) DO UPDATE SET version = excluded.version, made_on = excluded.made_on"
                }
            });
            let made_on = if *each == FileTransfer::Removed { "" } else { made_on };
            change.bind(name).bind(run.to_string()).bind(version_of(each)).bind(made_on).execute(self.db()).await?;
        }
        if !files.is_empty() {
            let unused = query(
                "DELETE FROM contents WHERE run_id = $1
                 AND version NOT IN (SELECT version FROM files WHERE run_id = $1 AND version IS NOT NULL)",
            );
            unused.bind(run.to_string()).execute(self.db()).await?;
        }
        Ok(())
    }

    pub async fn files(&mut self, run: RunId, here: &str) -> Result<BTreeMap<String, Wanted>> {
        let select = query_as("SELECT name, version, made_on FROM files WHERE run_id = $1").bind(run.to_string());
        let rows: Vec<(String, Option<String>, String)> = select.fetch_all(self.db()).await?;
        let wanted = |hex: Option<String>, made_on: String| match hex {
            Some(hex) => Sha256::try_from(hex).map(Wanted::Version).map_err(damaged),
            None => Ok(if made_on == here { Wanted::ItsOwn } else { Wanted::Nothing }),
        };
        rows.into_iter().map(|(name, hex, made_on)| Ok((name, wanted(hex, made_on)?))).collect()
    }

    pub async fn content(&mut self, run: RunId, version: Sha256) -> Result<SnapshotFile> {
        let select = query_scalar("SELECT body FROM contents WHERE run_id = $1 AND version = $2");
        let body: String = select.bind(run.to_string()).bind(version.to_string()).fetch_one(self.db()).await?;
        decode(&body)
    }

    pub async fn save_log(&mut self, run: RunId, name: &str, bytes: &[u8]) -> Result<()> {
        let upsert = query(
            "INSERT INTO logs (run_id, name, size, body) VALUES ($1, $2, $3, $4)
             ON CONFLICT (run_id, name) DO UPDATE SET size = excluded.size, body = excluded.body",
        );
        let upsert = upsert.bind(run.to_string()).bind(name).bind(i64::try_from(bytes.len()).map_err(damaged)?);
        upsert.bind(encode(&String::from_utf8_lossy(bytes))?).execute(self.db()).await?;
        Ok(())
    }

    /// Lists the names of a run's logs, and whether each job has printed anything.
    pub async fn logs(&mut self, run: RunId) -> Result<Vec<(String, bool)>> {
        let select = query_as("SELECT name, size FROM logs WHERE run_id = $1").bind(run.to_string());
        let rows: Vec<(String, i64)> = select.fetch_all(self.db()).await?;
        Ok(rows.into_iter().map(|(name, size)| (name, size > 0)).collect())
    }

    pub async fn log(&mut self, run: RunId, name: &str) -> Result<String> {
        let select = query_scalar("SELECT body FROM logs WHERE run_id = $1 AND name = $2");
        let body: String = select.bind(run.to_string()).bind(name).fetch_one(self.db()).await?;
        decode(&body)
    }
}
