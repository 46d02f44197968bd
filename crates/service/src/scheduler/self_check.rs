//! Records that the bot is alive, and escalates what is wrong with the bot itself.

use std::time::Duration;

use loopbot_chat::cards;
use loopbot_engine::{Fired, LoopEvent};
use loopbot_model::{Cause, LoopName, time};

use crate::base::health::{Alive, BETWEEN_ALIVE_WRITES};
use crate::base::{Base, locked};
use crate::queries::overview::DigestPlace;
use crate::scheduler::Scheduler;
use crate::{Error, Result};

/// A clean restart that takes less than this, and misses nothing, is not worth a message.
const BRIEF_ABSENCE: Duration = Duration::from_secs(60);
/// A clock that goes back further than this has been corrected, rather than nudged.
const CLOCK_RESET: Duration = Duration::from_secs(3600);

/// What the store has last been told.
#[derive(Default, Clone)]
pub(super) struct Recorded {
    alive: Option<Alive>,
    /// What is wrong with the config, the manifests folder and STOP files.
    files: Vec<(Cause, Option<String>)>,
}

impl Scheduler {
    /// This ends each beat. `error` is what went wrong in the beat.
    pub(super) async fn check_health(&self, error: Option<&Error>) -> Result<()> {
        self.base.health.beat();
        let note = |error: Option<&Error>| {
            self.base.health.scheduler_failed(error.map(|error| self.base.redact(&error.to_string())))
        };
        // An earlier error stands until a write has worked, and a write can hang for long before it fails.
        if error.is_some() {
            note(error);
        }
        let recorded = self.record_health(false).await;
        note(recorded.as_ref().err().or(error));
        recorded
    }

    /// Forgets what was recorded, because the next leader may store something different.
    pub(crate) fn step_down(&self) {
        *locked(&self.recorded) = Recorded::default();
    }

    pub(crate) async fn record_health(&self, was_stopped: bool) -> Result<()> {
        let Base { health, setup, .. } = &*self.base;
        let now = self.base.now();
        let links = health.changed_links(now);
        let alive = Alive { at: now, was_stopped, troubles: health.troubles() };
        let first_few = |whys: Vec<String>| (!whys.is_empty()).then(|| whys[..whys.len().min(5)].join("\n"));
        let unreadable = health.unreadable_files().map(|whys| (Cause::FilesUnreadable, first_few(whys)));
        let mistake = setup.config.current().1.or(self.cluster.config_mistake_elsewhere());
        let files: Vec<_> = unreadable.into_iter().chain([(Cause::ConfigBroken, mistake)]).collect();
        let recorded = locked(&self.recorded).clone();
        let is_recent = |last: Alive| {
            last.at <= now && time::between(last.at, now) < BETWEEN_ALIVE_WRITES && last.troubles == alive.troubles
        };
        if recorded.alive.is_some_and(is_recent) && recorded.files == files && links.is_empty() && !was_stopped {
            return Ok(());
        }

        let mut transaction = self.transactions.begin().await?;
        if transaction.tx.stored::<Alive>().await?.is_some_and(|last| time::between(now, last.at) > CLOCK_RESET) {
            tracing::warn!("the clock has gone back, so every schedule starts afresh from now");
            for name in transaction.tx.loop_names().await? {
                transaction.loop_event(Some(&name), LoopEvent::ClockWentBack).await?;
            }
            self.digest_lull.end();
            transaction.tx.set_stored::<DigestPlace>(None).await?;
        }
        transaction.tx.set_stored(Some(&alive)).await?;
        let of_links = links.iter().map(|(platform, why)| (Cause::LinkDown { platform: *platform }, why.clone()));
        let of_files = files.iter().filter(|_| recorded.files != files).cloned();
        for (cause, why) in of_links.chain(of_files).collect::<Vec<_>>() {
            let problem = why.map(|why| self.base.redact(&why));
            transaction.loop_event(None, LoopEvent::Checked { cause, problem }).await?;
        }
        transaction.commit().await?;
        health.links_are_recorded(links);
        *locked(&self.recorded) = Recorded { alive: Some(alive), files };
        Ok(())
    }

    /// Makes the first beat, and says how long the bot was away and what it missed.
    pub async fn come_back(&self, is_a_takeover: bool) -> Result<()> {
        let last = self.base.store.read().await?.stored::<Alive>().await?;
        let fired = match self.base.store.check_active_runs().await.map_err(Error::from).and(self.beat().await) {
            Err(error) if error.is_in_one_row() => {
                tracing::error!(%error, "some work cannot be done; the rest goes on");
                Vec::new()
            }
            fired => fired?,
        };
        let Some(Alive { at, was_stopped, .. }) = last else { return Ok(()) };
        let due = fired.into_iter().filter(|(_, fired)| *fired != Fired::default());
        let due: Vec<(LoopName, u32, bool)> =
            due.map(|(name, fired)| (name, fired.missed, fired.run.is_some())).collect();
        let away = time::between(at, self.base.now());
        let missed = due.iter().map(|(_, missed, _)| *missed).sum::<u32>();
        tracing::info!(away = time::in_words(away), was_stopped, missed, "back");
        // When a replica goes, the one that takes over from it reports that.
        if (was_stopped || is_a_takeover) && away < BRIEF_ABSENCE && missed == 0 {
            return Ok(());
        }
        let mut transaction = self.transactions.begin().await?;
        match cards::back(away, was_stopped, &due) {
            brief if away < BRIEF_ABSENCE && missed == 0 => transaction.post_hourly("back", brief).await?,
            news => transaction.post_announcement(None, news).await?,
        }
        transaction.commit().await
    }
}
