//! Taking over a store that was restored from a backup, before anything in it is acted on.

use std::sync::Arc;

use loopbot_chat::cards;
use loopbot_model::{Audit, Event};
use loopbot_store::Backup;

use crate::letters::card_key;
use crate::shared::state_of;
use crate::{Result, Service};

impl Service {
    /// In one transaction, so that no press can meet a store that is half taken over.
    pub(crate) async fn notice_a_restore(self: &Arc<Self>) -> Result<()> {
        if self.store.read().await?.mark::<Backup>().await?.is_none() {
            return Ok(());
        }
        let mut turn = self.turn().await?;
        let Some(Backup { at: backup_at }) = turn.tx.mark().await? else { return Ok(()) };
        turn.tx.set_mark::<Backup>(None).await?;
        turn.tx.audit(None, &Audit::Restored { backup_at }, turn.now).await?;

        let (mut runs, mut demoted) = (Vec::new(), Vec::new());
        for name in turn.tx.loop_names().await? {
            runs.extend(turn.tx.active_runs(&name).await?.into_iter().map(|run| run.name.id));
            if state_of(&mut turn.tx, &name).await?.trust.grant.is_some() {
                let why = "The store was restored from a backup, and its promotion may have been taken back since.";
                turn.note(Some(&name), |watch| watch.demote(why.into())).await?;
                demoted.push(name);
            }
        }
        for id in &runs {
            // A card in chat may say what happened after the backup, and be the only thing that does.
            for gate in turn.tx.run(*id).await?.run.gates.iter().filter(|gate| gate.result().is_none()) {
                turn.tx.forget_letter(&card_key(&gate.id)).await?;
            }
            turn.event(*id, Event::Restored { backup_at }).await?;
        }
        let hooks = turn.tx.queued_hooks().await?.into_iter().map(|(_, count)| count).sum();
        let reader = cards::Reader { now: turn.now, zone: turn.directory.timezone, most: 5 };
        turn.post_word(None, cards::restored(backup_at, (runs.len(), hooks), &demoted, reader)).await?;
        turn.commit().await?;
        tracing::warn!(%backup_at, runs = runs.len(), "the store was restored from a backup; every gate is asked again");
        Ok(())
    }
}
