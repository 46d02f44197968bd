//! What people ask of a loop as a whole: pause, resume, freeze, retire, promote and demote.

use std::time::Duration;

use loopbot_chat::cards;
use loopbot_chat::cards::replies;
use loopbot_engine::{LoopEvent, LoopReceipt};
use loopbot_model::{Freeze, Freezes, LoopName, Refusal, text};

use crate::commands::{Accepted, Handler};
use crate::transaction::Transaction;
use crate::{Error, Result};

pub(super) const ALL_LOOPS: &str = "all";

impl Handler<'_, '_> {
    /// Refuses a name that is neither in the manifests folder nor in the store.
    pub(super) async fn require_loop(&mut self, name: &LoopName) -> Result<()> {
        let Transaction { tx, now, .. } = self.transaction;
        if self.known.is_served && tx.last_good(name).await?.is_some() {
            return Ok(());
        }
        // No service has read this loop, so the store does not know yet who its approvers are.
        match self.known.files.loaded.get(name) {
            Some(Ok(snapshot)) => Ok(tx.set_last_good(snapshot, *now).await?),
            Some(Err(_)) => Ok(()),
            None if self.known.files.listing.is_ok() && tx.loop_names().await?.contains(name) => Ok(()),
            None => Err(self.known.files.missing(name).into()),
        }
    }

    async fn steer(&mut self, name: &LoopName, event: LoopEvent) -> Result<LoopReceipt> {
        self.require_loop(name).await?;
        self.transaction.loop_event(Some(name), event).await
    }

    pub(super) async fn pause(
        &mut self,
        name: &LoopName,
        wait: Option<Duration>,
        why: Option<String>,
    ) -> Result<Accepted> {
        let by = self.by.clone();
        let why = why.map(|why| text::one_line(&why, 300));
        if name.as_str() != ALL_LOOPS {
            let receipt = self.steer(name, LoopEvent::Pause { by, wait, why }).await?;
            return Ok(Accepted::new(replies::paused(name, wait, receipt == LoopReceipt::Done), None));
        }
        let event = LoopEvent::PauseAll { by, wait, why };
        for name in self.transaction.tx.loop_names().await?.iter().map(Some).chain([None]) {
            self.transaction.loop_event(name, event.clone()).await?;
        }
        Ok(Accepted::new(replies::paused_all(wait), None))
    }

    pub(super) async fn freeze(&mut self, typed: &str, wait: Duration, why: Option<String>) -> Result<Accepted> {
        let config = self.transaction.config.clone();
        let frozen = self.transaction.tx.stored::<Freezes>().await?.unwrap_or_default().all;
        // A freeze can be ended even if what it names has since left the config.
        let known = frozen
            .iter()
            .map(|freeze| freeze.what.as_str())
            .chain([Freeze::ALL])
            .find(|what| what.to_lowercase() == typed);
        let known = config.spelling_of(typed).or(known);
        let name = LoopName::from(typed);
        let of_loop = match self.require_loop(&name).await {
            Ok(()) => Some(&name),
            Err(Error::Refused(_)) if known.is_some() => None,
            Err(Error::Refused(_)) => {
                let why = format!(
                    "There is no loop, group or host `{}`. To freeze everything, use `all`.",
                    text::one_line(typed, 60)
                );
                return Err(Refusal::BadInput(why).into());
            }
            Err(other) => return Err(other),
        };
        let what = known.unwrap_or(typed).to_owned();
        let why = why.map(|why| text::one_line(&why, 300));
        let event = LoopEvent::Freeze { what: what.clone(), wait, by: self.by.clone(), why };
        let has_changed = self.transaction.loop_event(of_loop, event).await? == LoopReceipt::Done;
        let message = replies::frozen(&what, wait, has_changed, self.transaction.audience(0));
        Ok(Accepted::new(message, self.transaction.first_woken()))
    }

    pub(super) async fn resume(&mut self, name: &LoopName) -> Result<Accepted> {
        if name.as_str() == ALL_LOOPS {
            return self.resume_all().await;
        }
        let receipt = self.steer(name, LoopEvent::Resume { by: self.by.clone() }).await?;
        Ok(Accepted::new(replies::resumed(name, receipt == LoopReceipt::Done), self.transaction.first_woken()))
    }

    async fn resume_all(&mut self) -> Result<Accepted> {
        let mut count = 0;
        let mut left = Vec::new();
        for name in self.transaction.tx.loop_names().await? {
            match self.transaction.loop_event(Some(&name), LoopEvent::ResumeAll { by: self.by.clone() }).await {
                Ok(receipt) => count += usize::from(receipt == LoopReceipt::Done),
                Err(Error::Refused(why)) => left.push((name, why)),
                Err(other) => return Err(other),
            }
        }
        self.transaction.loop_event(None, LoopEvent::AllResumed { by: self.by.clone(), count }).await?;
        let (answer, announcement) = replies::resumed_all(&self.by, count, &left, self.transaction.audience(0));
        if count > 0 {
            self.transaction.post_announcement(None, announcement).await?;
        }
        Ok(Accepted::new(answer, self.transaction.first_woken()))
    }

    pub(super) async fn retire(&mut self, name: &LoopName) -> Result<Accepted> {
        let waiting = self.transaction.tx.count_hooks_of(name).await?;
        let receipt = self.steer(name, LoopEvent::Retire { by: self.by.clone() }).await?;
        let dropped = waiting - self.transaction.tx.count_hooks_of(name).await?;
        Ok(Accepted::new(replies::retired(name, receipt == LoopReceipt::Retired { can_resume: true }, dropped), None))
    }

    /// Promotes the version of the loop that is on disk, which the last reload may not have seen.
    pub(super) async fn promote(&mut self, name: &LoopName) -> Result<Accepted> {
        let (snapshot, _) = self.version_of(name).await?;
        self.take_version(&snapshot).await?;
        let version = self.transaction.config.version_of(&snapshot.manifest);
        let message = match self.transaction.loop_event(Some(name), LoopEvent::Promote { by: self.by.clone() }).await? {
            LoopReceipt::Promoted { to, evidence } => {
                cards::promoted(name, to, (&evidence, version), self.transaction.audience(10))
            }
            other => unreachable!("a promotion that is not refused has its own receipt, and not {other:?}"),
        };
        Ok(Accepted::new(message, None))
    }

    pub(super) async fn demote(&mut self, name: &LoopName) -> Result<Accepted> {
        let receipt = self.steer(name, LoopEvent::Demote { by: self.by.clone() }).await?;
        Ok(Accepted::new(replies::demoted(name, receipt == LoopReceipt::Done), None))
    }
}
