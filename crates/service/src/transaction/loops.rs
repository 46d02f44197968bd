//! Applies an event to a loop as a whole, and reads and writes the state that its runs share.

use std::sync::Arc;

use futures::future::BoxFuture;
use loopbot_engine::{LoopEvent, LoopReceipt};
use loopbot_model::{Escalation, FindingHistory, LoopName, LoopState, Pause, SharedState, Snapshot, Timestamp};
use loopbot_store::{StoredValue, Tx};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::base::timing::before;
use crate::transaction::Transaction;
use crate::transaction::effects::EffectSource;

/// While `pause all` holds, a loop that is new starts out paused.
#[derive(Serialize, Deserialize)]
pub(super) struct PauseAll(pub Pause);

impl StoredValue for PauseAll {
    const NAME: &str = "pause-all";
}

pub(crate) async fn state_of(tx: &mut Tx, name: &LoopName, now: Timestamp) -> Result<LoopState> {
    Ok(match tx.loop_state(name).await? {
        Some(state) => state,
        None => {
            let pause = tx.stored().await?.map(|PauseAll(pause)| pause).filter(|pause| !pause.is_over(now));
            LoopState { pause, ..LoopState::default() }
        }
    })
}

impl Transaction<'_> {
    /// Applies an event to a loop, using its last good version. With no name, the event is for the bot itself.
    pub async fn loop_event(&mut self, name: Option<&LoopName>, event: LoopEvent) -> Result<LoopReceipt> {
        let version = if let Some(name) = name { self.tx.last_good(name).await? } else { None };
        self.loop_event_for_version(name, version, event).await
    }

    /// Applies an event to a loop, using the given version. A refusal writes nothing.
    pub fn loop_event_for_version<'f>(
        &'f mut self,
        name: Option<&'f LoopName>,
        version: Option<Arc<Snapshot>>,
        event: LoopEvent,
    ) -> BoxFuture<'f, Result<LoopReceipt>> {
        Box::pin(async move {
            let before = self.read_shared(name).await?;
            let manifest = version.as_ref().map(|snapshot| &snapshot.manifest);
            loop {
                let mut shared = before.clone();
                let outcome = loopbot_engine::decide_loop(name, manifest, &mut shared, &event, self.context(name))?;
                if self.escalation_ids_are_new(&before, &shared).await? {
                    self.save_shared(name, &before, &shared).await?;
                    self.carry_out(EffectSource { name, manifest, run: None }, outcome.effects).await?;
                    return Ok(outcome.receipt);
                }
            }
        })
    }

    pub(super) async fn read_shared(&mut self, name: Option<&LoopName>) -> Result<SharedState> {
        let ended_since = before(self.now, Escalation::PROBATION);
        let resolved_since = before(self.now, FindingHistory::MEMORY);
        let (mut shared, has_a_state) = self.tx.shared(name, ended_since, resolved_since).await?;
        if let Some(name) = name.filter(|_| !has_a_state) {
            shared.state = state_of(&mut self.tx, name, self.now).await?;
            // A pause with a time needs the loop's timer, and only a stored state has one.
            if shared.state.wake_at().is_some() {
                self.tx.save_loop_state(name, &shared.state).await?;
            }
        }
        Ok(shared)
    }

    /// Saves the shared state apart from escalations, which are saved with their messages.
    pub(super) async fn save_shared(
        &mut self,
        name: Option<&LoopName>,
        old: &SharedState,
        new: &SharedState,
    ) -> Result<()> {
        if let Some(name) = name {
            self.tx.save_findings(name, old, new).await?;
            if old.state != new.state {
                self.tx.save_loop_state(name, &new.state).await?;
            }
        }
        if old.freezes != new.freezes {
            self.tx.set_stored(Some(&new.freezes)).await?;
        }
        Ok(self.tx.save_host_claims(&old.hosts, &new.hosts).await?)
    }

    /// Whether the new escalations' ids are unused. Short random ids can collide, and then the engine must draw again.
    pub(super) async fn escalation_ids_are_new(&mut self, old: &SharedState, new: &SharedState) -> Result<bool> {
        for raised in new.escalations.iter().skip(old.escalations.len()) {
            let is_doubled = new.escalations.iter().filter(|other| other.id == raised.id).count() > 1;
            if is_doubled || !self.tx.escalations_starting_with(raised.id.as_str()).await?.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
