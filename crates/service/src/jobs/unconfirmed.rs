//! A commit whose answer was lost may have happened. Then its jobs are on record, and nobody has started them.

use std::collections::HashMap;
use std::sync::Mutex;

use loopbot_model::{Event, JobId};

use crate::Result;
use crate::base::locked;
use crate::jobs::executor::ProcessExecutor;
use crate::transaction::Transaction;
use crate::transaction::executor::AfterCommit;

/// The work that was to follow each unconfirmed commit. A job's serial is reused only if the earlier commit failed.
#[derive(Default)]
pub(super) struct UnconfirmedCommits(Mutex<HashMap<Key, AfterCommit>>);

/// A job, and whether the commit starts it (true) or cancels it (false).
type Key = (JobId, bool);

fn key_of(act: &AfterCommit) -> Option<Key> {
    match act {
        AfterCommit::Start(task, _) => Some((task.id(), true)),
        AfterCommit::Cancel(job) => Some((*job, false)),
        _ => None,
    }
}

impl UnconfirmedCommits {
    pub fn add(&self, work: &[AfterCommit]) {
        locked(&self.0).extend(work.iter().filter_map(|act| Some((key_of(act)?, act.clone()))));
    }

    pub fn confirm(&self, work: &[AfterCommit]) {
        work.iter().filter_map(key_of).for_each(|key| _ = locked(&self.0).remove(&key));
    }
}

impl ProcessExecutor {
    /// Starts the jobs of any unconfirmed commit that did happen. `transaction` holds the write lock, so each such
    /// commit has either succeeded or failed by now.
    pub async fn settle_unconfirmed(&self, transaction: &mut Transaction<'_>) -> Result<()> {
        let unconfirmed = locked(&self.unconfirmed.0).clone();
        for (key @ (job, is_a_start), act) in unconfirmed {
            let stored =
                if transaction.tx.has_run(job.run).await? { Some(transaction.tx.run(job.run).await?) } else { None };
            let is_open = stored.is_some_and(|stored| {
                stored.owner == Some(self.epoch) && stored.run.open_jobs().any(|open| open == job)
            });
            if is_open && is_a_start && !locked(&self.jobs).contains_key(&job) {
                tracing::warn!(%job, "a commit that the database did not confirm has happened; carrying on from it");
                transaction.after_commit.insert(0, act);
            } else {
                locked(&self.unconfirmed.0).remove(&key);
            }
            if is_open {
                // Waking the run makes the engine repeat any cancellations.
                transaction.run_event(job.run, Event::Wake).await?;
            }
        }
        Ok(())
    }
}
