//! What is wrong with the bot itself, for `status`, `health` and the digest.

use std::time::Duration;

use loopbot_model::{RunState, text, time};
use loopbot_store::Tx;

use crate::Result;
use crate::base::health::{Alive, BETWEEN_ALIVE_WRITES, SILENT_SCHEDULER};
use crate::base::timing::before;
use crate::catalog::manifests;
use crate::queries::Queries;

const A_DAY: Duration = Duration::from_secs(24 * 3600);
const LONG_QUEUE: Duration = Duration::from_secs(5 * 60);

impl Queries {
    /// What is wrong with the bot itself, as this process or the serving one knows it.
    pub(crate) async fn own_troubles(&self, tx: &mut Tx) -> Result<Vec<String>> {
        self.base.rotas.load(tx, &self.base.config()).await?;
        let is_serving = self.base.health.has_beaten();
        let mut troubles = match tx.stored::<Alive>().await? {
            _ if is_serving => self.base.health.troubles(),
            _ if !self.cluster.is_served().await? => {
                vec!["`loopbot serve` is not running, so no schedule fires and nothing reaches chat.".into()]
            }
            Some(alive) if time::between(alive.at, self.base.now()) < SILENT_SCHEDULER + BETWEEN_ALIVE_WRITES => {
                alive.troubles
            }
            _ => vec!["`loopbot serve` is there, but its scheduler is not working.".into()],
        };
        troubles.extend(manifests::list(&self.base.setup.manifests).err().map(|why| why.to_string()));
        troubles.extend(self.cluster.troubles(tx).await?);
        troubles.extend(self.base.groups.troubles(tx, self.base.now()).await?);
        troubles.extend(self.base.rotas.troubles(&self.base.config(), self.base.audience(0)));
        for backlog in tx.backlog().await? {
            let count = text::count(backlog.count, "message");
            let platform = backlog.platform.title();
            troubles.push(format!("{count} not yet delivered to {platform}: {}", backlog.error));
        }
        troubles.extend(self.monitors.troubles(tx).await?);
        let abandoned = tx.abandoned_since(before(self.base.now(), A_DAY)).await?;
        troubles.extend(
            (abandoned > 0)
                .then(|| format!("{} could not be delivered in the last day.", text::count(abandoned, "message"))),
        );
        let waited = tx
            .queued_since()
            .await?
            .map(|since| time::between(since, self.base.now()))
            .filter(|waited| *waited > LONG_QUEUE);
        troubles.extend(
            waited.map(|waited| format!("A step has waited {} for its turn. See `max_steps`.", time::in_words(waited))),
        );
        for (name, count) in tx.queued_hooks().await? {
            // It is normal for a few events to wait while their loop is busy.
            if count >= 10 || tx.active_runs(&name).await?.iter().all(|run| run.state != RunState::Running) {
                troubles.push(format!("{} waiting for {name}.", text::count(count, "webhook event")));
            }
        }
        Ok(troubles)
    }
}
