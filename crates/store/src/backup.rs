//! Backs up the whole store. A backup is labelled as one, and is a SQLite file even if the store is on PostgreSQL.

use std::path::Path;

use loopbot_model::{AuditHead, Timestamp};
use serde::{Deserialize, Serialize};
use sqlx::{query, query_scalar};

use crate::codec::damaged;
use crate::{Result, Store, StoredValue, pool, url};

/// Only a backup holds this value, so a store in use that holds it has just been restored.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Backup {
    pub at: Timestamp,
}

impl StoredValue for Backup {
    const NAME: &str = "backup";
}

impl Store {
    /// Copies the store as of one moment into an empty file, and checks the copy. No writer waits for it.
    pub async fn copy_to(&self, file: &Path, now: Timestamp) -> Result<AuditHead> {
        if !self.is_shared() {
            // The target is given as a URI, since a path need not be UTF-8.
            let target = format!("file:{}", crate::escaped(file));
            query("VACUUM INTO $1").bind(target).execute(&self.readers).await?;
        }
        // With no write-ahead log, the copy stays one file.
        let db = pool(&url(file, "rw"), 1, "PRAGMA synchronous = FULL;")?;
        let copy = Self::of(db.clone(), db);
        let sealed = async {
            if self.is_shared() {
                copy.fill_from(self).await?;
            }
            copy.label_as_backup(now).await
        };
        let sealed = sealed.await;
        copy.close().await;
        sealed
    }

    async fn fill_from(&self, server: &Self) -> Result<()> {
        self.migrate_to(server.schema().await?).await?;
        let mut tx = self.write().await?;
        tx.copy_from(&mut server.read().await?).await?;
        tx.commit().await
    }

    async fn label_as_backup(&self, now: Timestamp) -> Result<AuditHead> {
        let mut tx = self.write().await?;
        // A backup of a backup keeps the original's time, because it holds nothing newer.
        let backup = tx.stored().await?.unwrap_or(Backup { at: now });
        tx.set_stored(Some(&backup)).await?;
        let head = tx.audit_head().await?;
        tx.commit().await?;
        let verdict: String = query_scalar("PRAGMA integrity_check(1)").fetch_one(&self.readers).await?;
        if verdict == "ok" { Ok(head) } else { Err(damaged(verdict)) }
    }
}
