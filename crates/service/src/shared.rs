//! Reading and writing what a loop's runs share, around one decision of the engine's.

use std::sync::Arc;

use chrono::TimeDelta;
use loopbot_engine::Watch;
use loopbot_model::{Escalation, Life, LoopName, LoopState, Pause, Refusal, Shared, Snapshot, Timestamp};
use loopbot_store::{Mark, Tx};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::turn::{Scene, Turn};

/// While `pause all` holds, a loop that is new starts out paused.
#[derive(Serialize, Deserialize)]
pub(crate) struct PauseAll(pub Pause);

impl Mark for PauseAll {
    const NAME: &str = "pause-all";
}

pub(crate) fn before(now: Timestamp, span: std::time::Duration) -> Timestamp {
    TimeDelta::from_std(span).ok().and_then(|span| now.checked_sub_signed(span)).unwrap_or(Timestamp::MIN_UTC)
}

pub(crate) async fn state_of(tx: &mut Tx, name: &LoopName) -> Result<LoopState> {
    Ok(match tx.loop_state(name).await? {
        Some(state) => state,
        None => LoopState { pause: tx.mark().await?.map(|PauseAll(pause)| pause), ..LoopState::default() },
    })
}

impl Turn<'_> {
    /// `name` is `None` for the bot itself.
    pub async fn read_shared(&mut self, name: Option<&LoopName>) -> Result<Shared> {
        let (ended_since, resolved_since) = (before(self.now, Escalation::PROBATION), before(self.now, Life::MEMORY));
        let (mut shared, has_a_state) = self.tx.shared(name, ended_since, resolved_since).await?;
        if let Some(name) = name.filter(|_| !has_a_state) {
            shared.state = state_of(&mut self.tx, name).await?;
        }
        Ok(shared)
    }

    /// Escalations are saved with their messages.
    pub async fn save_shared(&mut self, name: Option<&LoopName>, before: &Shared, after: &Shared) -> Result<()> {
        if let Some(name) = name {
            self.tx.save_findings(name, before, after).await?;
            if before.state != after.state {
                self.tx.save_loop_state(name, &after.state).await?;
            }
        }
        Ok(self.tx.save_host_claims(&before.hosts, &after.hosts).await?)
    }

    /// Short ids are drawn at random, so now and then one is taken, and the engine must draw again.
    pub async fn escalation_ids_are_new(&mut self, before: &Shared, after: &Shared) -> Result<bool> {
        for new in after.escalations.iter().skip(before.escalations.len()) {
            let is_doubled = after.escalations.iter().filter(|other| other.id == new.id).count() > 1;
            if is_doubled || !self.tx.escalations_starting_with(new.id.as_str()).await?.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Has the engine decide something about a loop as a whole, by its last good version.
    pub async fn watch<T>(
        &mut self,
        name: &LoopName,
        act: impl Fn(&mut Watch<'_>) -> std::result::Result<T, Refusal>,
    ) -> Result<T> {
        let snapshot = self.tx.last_good(name).await?;
        self.watch_with(Some(name), snapshot, act).await
    }

    /// The same, for what cannot be refused.
    pub async fn note<T>(&mut self, name: Option<&LoopName>, act: impl Fn(&mut Watch<'_>) -> T) -> Result<T> {
        match name {
            Some(name) => self.watch(name, |watch| Ok(act(watch))).await,
            None => self.watch_with(None, None, |watch| Ok(act(watch))).await,
        }
    }

    /// A refusal writes nothing.
    pub async fn watch_with<T>(
        &mut self,
        name: Option<&LoopName>,
        snapshot: Option<Arc<Snapshot>>,
        act: impl Fn(&mut Watch<'_>) -> std::result::Result<T, Refusal>,
    ) -> Result<T> {
        let (before, manifest) = (self.read_shared(name).await?, snapshot.as_ref().map(|snapshot| &snapshot.manifest));
        loop {
            let mut shared = before.clone();
            let mut watch = Watch::new(name, manifest, &mut shared, self.context());
            let (answer, effects) = (act(&mut watch)?, watch.effects);
            if self.escalation_ids_are_new(&before, &shared).await? {
                self.save_shared(name, &before, &shared).await?;
                self.carry_out(Scene { name, manifest, run: None }, effects).await?;
                return Ok(answer);
            }
        }
    }
}
