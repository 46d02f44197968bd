//! A commit whose answer was lost may have happened. Then its jobs are on record, and nobody has started them.

use std::collections::HashMap;
use std::sync::Mutex;

use loopbot_model::{Event, JobId};

use crate::owner::Owner;
use crate::turn::{Act, Turn};
use crate::{Result, locked};

/// What was to follow each such commit. A serial is given out again only if the earlier commit did not happen.
#[derive(Default)]
pub(crate) struct Doubts(Mutex<HashMap<Key, Act>>);

/// With whether it is to be started, rather than ended.
type Key = (JobId, bool);

fn key_of(act: &Act) -> Option<Key> {
    match act {
        Act::Start(task, _) => Some((task.id(), true)),
        Act::Cancel(job) => Some((*job, false)),
        _ => None,
    }
}

impl Doubts {
    pub fn raise(&self, acts: &[Act]) {
        locked(&self.0).extend(acts.iter().filter_map(|act| Some((key_of(act)?, act.clone()))));
    }

    pub fn lay(&self, acts: &[Act]) {
        acts.iter().filter_map(key_of).for_each(|key| _ = locked(&self.0).remove(&key));
    }
}

impl Turn<'_> {
    /// This turn has the write lock, so that commit is over, one way or the other.
    pub async fn settle_doubts(&mut self, owner: &Owner) -> Result<()> {
        let doubts = locked(&owner.doubts.0).clone();
        for (key @ (job, is_a_start), act) in doubts {
            let stored = if self.tx.has_run(job.run).await? { Some(self.tx.run(job.run).await?) } else { None };
            let is_open = stored.is_some_and(|stored| {
                stored.owner == Some(owner.epoch) && stored.run.open_jobs().any(|open| open == job)
            });
            if is_open && is_a_start && !owner.has(job) {
                tracing::warn!(%job, "a commit that the database did not confirm has happened; carrying on from it");
                self.acts.insert(0, act);
            } else {
                locked(&owner.doubts.0).remove(&key);
            }
            if is_open {
                // The engine says again what is to be ended, if anything is.
                self.event(job.run, Event::Wake).await?;
            }
        }
        Ok(())
    }
}
