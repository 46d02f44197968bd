//! Taking over a store that was restored from a backup, before anything in it is acted on.

use loopbot_chat::cards;
use loopbot_engine::{LoopEvent, LoopReceipt};
use loopbot_model::{Audit, Event};
use loopbot_store::Backup;

use crate::Result;
use crate::service::Service;
use crate::transaction::messages::card_key;

impl Service {
    /// Takes over a restored store in one transaction, so that no press can find the work half done.
    pub async fn notice_a_restore(&self) -> Result<()> {
        if self.base.store.read().await?.stored::<Backup>().await?.is_none() {
            return Ok(());
        }
        let mut transaction = self.transactions.begin().await?;
        let Some(Backup { at: backup_at }) = transaction.tx.stored().await? else { return Ok(()) };
        transaction.tx.set_stored::<Backup>(None).await?;
        transaction.tx.audit(None, &Audit::Restored { backup_at }, transaction.now).await?;

        let mut runs = Vec::new();
        let mut demoted = Vec::new();
        for name in transaction.tx.loop_names().await? {
            runs.extend(transaction.tx.active_runs(&name).await?.into_iter().map(|run| run.name.id));
            if transaction.loop_event(Some(&name), LoopEvent::Restored).await? == LoopReceipt::Done {
                demoted.push(name);
            }
        }
        for id in &runs {
            // Leave the old cards unedited. They may be the only record of what happened after the backup.
            for gate in transaction.tx.run(*id).await?.run.cards().filter(|gate| gate.result().is_none()) {
                transaction.tx.remove_outbox_message(&card_key(&gate.id)).await?;
            }
            transaction.run_event(*id, Event::Restored { backup_at }).await?;
        }
        let hooks = transaction.tx.queued_hooks().await?.into_iter().map(|(_, count)| count).sum();
        let audience = transaction.audience(5);
        transaction
            .post_announcement(None, cards::restored(backup_at, (runs.len(), hooks), &demoted, audience))
            .await?;
        transaction.commit().await?;
        tracing::warn!(%backup_at, runs = runs.len(), "the store was restored from a backup; every gate is asked again");
        Ok(())
    }
}
