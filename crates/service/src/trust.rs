//! Promoting and demoting a loop, and telling a gate when its veto window may start.

use std::sync::Arc;

use loopbot_chat::cards::{self, Reader};
use loopbot_engine::Seen;
use loopbot_model::message::Message;
use loopbot_model::{Actor, Event, Snapshot, Veto};
use loopbot_store::{Mail, Priority};

use crate::letters::card_key;
use crate::turn::Turn;
use crate::{Handled, Result, Service};

impl Turn<'_> {
    /// Of the loop as it is on disk now, which the last look at the folder may not have seen.
    pub async fn promote(&mut self, by: &Actor, snapshot: Snapshot) -> Result<Handled> {
        let (name, version) = (snapshot.manifest.name.clone(), self.directory.version_of(&snapshot.manifest));
        self.take_version(&snapshot).await?;
        let (to, evidence) = self.watch(&name, |watch| watch.promote(by)).await?;
        let reader = Reader { now: self.now, zone: self.directory.timezone, most: 10 };
        Ok(Handled::new(cards::promoted(&name, to, (&evidence, version), reader), None))
    }

    /// Makes it the last good version. If it is another, a promotion ends.
    pub async fn take_version(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.tx.set_last_good(snapshot, self.now).await?;
        self.note(Some(&snapshot.manifest.name), |watch| watch.see_version(&Seen::Good { hook_trouble: None })).await
    }

    /// It only holds things back, so like a pause it is anyone's to ask for.
    pub async fn demote(&mut self, by: &Actor, typed: &str) -> Result<Handled> {
        let name = self.known_loop(typed).await?;
        let was_promoted = self.note(Some(&name), |watch| watch.demote(format!("{} demoted it.", by.name))).await?;
        let words = if was_promoted { "is back at draft" } else { "was not promoted" };
        Ok(Handled::new(Message::saying(format!("{name} {words}. No plan runs without approval.")), None))
    }
}

impl Service {
    /// After a letter has been posted in full on one platform.
    pub(crate) async fn note_delivery(self: &Arc<Self>, mail: &Mail) -> Result<()> {
        let Some(id) = mail.letter.run.filter(|_| mail.letter.priority == Priority::Card) else { return Ok(()) };
        let mut tx = self.store.read().await?;
        if !tx.has_run(id).await? {
            return Ok(());
        }
        let run = tx.run(id).await?.run;
        let is_announced =
            |gate: &&loopbot_model::Gate| gate.veto == Some(Veto::Announced) && card_key(&gate.id) == mail.letter.key;
        let Some(gate) = run.open_gates().find(is_announced) else { return Ok(()) };
        if tx.was_shown_everywhere(&mail.letter.key).await? {
            drop(tx);
            self.deliver(id, Event::Delivered(gate.id.clone())).await?;
        }
        Ok(())
    }
}
