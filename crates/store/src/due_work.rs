//! One query that says what work is due. An idle bot makes no other query.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use loopbot_model::Timestamp;
use sqlx::query_as;

use crate::codec::timestamp;
use crate::statement::Db;
use crate::{Result, Store};

/// Each time is the earliest of its kind.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct DueWork {
    pub run_timer: Option<Timestamp>,
    pub schedule: Option<Timestamp>,
    pub escalation_timer: Option<Timestamp>,
    pub page: Option<Timestamp>,
    pub export: Option<Timestamp>,
    pub has_queued_steps: bool,
    pub has_hooks: bool,
    pub has_vetoes: bool,
    pub has_views_behind: bool,
    pub has_messages: bool,
}

pub(crate) fn wal_of(file: &Path) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push("-wal");
    name.into()
}

impl Store {
    /// Returns when any process last wrote to the store, if that can be told without a query.
    pub fn last_write(&self) -> Option<SystemTime> {
        self.wal.as_ref()?.metadata().and_then(|wal| wal.modified()).ok()
    }

    /// Asks what is due. This is cheap, because each subquery reads only the first entry of an index.
    pub async fn due_work(&self) -> Result<DueWork> {
        type At = Option<i64>;
        let select = query_as(
            "SELECT (SELECT MIN(wake_at) FROM runs WHERE wake_at IS NOT NULL),
                 (SELECT MIN(next_fire) FROM loops WHERE next_fire IS NOT NULL),
                 (SELECT MIN(wake_at) FROM escalations WHERE wake_at IS NOT NULL),
                 (SELECT MIN(page_at) FROM escalations WHERE page_at IS NOT NULL),
                 (SELECT MIN(not_before) FROM exports),
                 (SELECT MIN(queued_at) FROM runs WHERE queued_at IS NOT NULL),
                 (SELECT MIN(seq) FROM hooks),
                 (SELECT awaits_veto FROM gates WHERE awaits_veto = 1 LIMIT 1),
                 (SELECT revision FROM views WHERE written < revision LIMIT 1),
                 (SELECT seq FROM outbox WHERE pending = 1 ORDER BY platform LIMIT 1)",
        );
        let connection = &mut *self.readers.acquire().await?;
        let db = Db { connection, is_a_server: self.is_shared(), polls: false };
        let row: (At, At, At, At, At, At, At, At, At, At) = select.fetch_one(db).await?;
        let (run_timer, schedule, escalation_timer, page, export, queued, hook, veto, view, outgoing) = row;
        let time = |at: At| at.map(timestamp).transpose();
        Ok(DueWork {
            run_timer: time(run_timer)?,
            schedule: time(schedule)?,
            escalation_timer: time(escalation_timer)?,
            page: time(page)?,
            export: time(export)?,
            has_queued_steps: queued.is_some(),
            has_hooks: hook.is_some(),
            has_vetoes: veto.is_some(),
            has_views_behind: view.is_some(),
            has_messages: outgoing.is_some(),
        })
    }
}
