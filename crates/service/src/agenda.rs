//! One look at the store for every task that waits for something to come due. It is why an idle bot costs so little.

use std::sync::Mutex;
use std::time::Instant;

use loopbot_model::Timestamp;
use loopbot_store::Agenda;

use crate::clock::TICK;
use crate::{Service, locked};

#[derive(Default)]
pub(crate) struct Glance(Mutex<Option<(Instant, Agenda)>>);

impl Glance {
    /// After a commit that may have made work.
    pub fn forget(&self) {
        *locked(&self.0) = None;
    }
}

pub(crate) fn is_due(at: Option<Timestamp>, now: Timestamp) -> bool {
    at.is_some_and(|at| at <= now)
}

impl Service {
    /// By a look that is at most one tick old. If the store fails, the answer is yes, and the work will say why.
    pub(crate) async fn may_have(&self, work: impl FnOnce(&Agenda, Timestamp) -> bool) -> bool {
        let recent = locked(&self.glance.0).filter(|(at, _)| at.elapsed() < TICK);
        let agenda = match recent {
            Some((_, agenda)) => agenda,
            None => {
                let (at, Ok(agenda)) = (Instant::now(), self.store.agenda().await) else { return true };
                *locked(&self.glance.0) = Some((at, agenda));
                agenda
            }
        };
        work(&agenda, self.now())
    }
}
