//! Gathers how everything stands, for the digest, the triage files and `health`.

use std::sync::Arc;
use std::time::Duration;

use loopbot_model::{FindingHistory, Gate, LoopHealth, Overview, Presence, RunName, Timestamp, Timetable};
use loopbot_store::{StoredValue, Tx};
use serde::{Deserialize, Serialize};

use crate::base::timing::before;
use crate::catalog::manifests;
use crate::data_dir::put_whole;
use crate::queries::Queries;
use crate::transaction::loops::state_of;
use crate::{Error, Result};

const SHORTEST_PERIOD: Duration = Duration::from_secs(24 * 3600);
const RUNS_IN_A_TREND: u32 = 8;

/// When the next digest is due, and when the last was sent.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct DigestPlace {
    pub timetable: Option<Timetable>,
    pub last_sent: Option<Timestamp>,
}

impl StoredValue for DigestPlace {
    const NAME: &str = "digest";
}

impl Queries {
    /// Lists the open gates that have not expired, oldest first.
    pub(crate) async fn open_gates(&self, tx: &mut Tx) -> Result<Vec<(RunName, Gate)>> {
        let mut gates = Vec::new();
        for (gate, run) in tx.open_gates().await? {
            let run = tx.run(run).await?.run;
            gates.extend(
                run.gate(&gate).filter(|gate| gate.expires_at > self.base.now()).map(|gate| (run.name(), gate.clone())),
            );
        }
        Ok(gates)
    }

    pub(crate) async fn overview(&self, tx: &mut Tx, only: Option<&str>) -> Result<Overview> {
        let now = self.base.now();
        let config = self.base.config();
        let mut all = Vec::new();
        let last_sent = tx.stored::<DigestPlace>().await?.and_then(|place| place.last_sent);
        let since = before(now, SHORTEST_PERIOD).min(last_sent.unwrap_or(now));
        // If the folder cannot be listed, `own_troubles` reports that.
        let (is_listed, on_disk) =
            manifests::list(&self.base.setup.manifests).map_or((false, Vec::new()), |all| (true, all));
        for name in self.catalog.loop_names(tx, only).await? {
            let mut state = state_of(tx, &name, self.base.now()).await?;
            let found = on_disk.binary_search_by(|found| found.name.cmp(&name)).ok();
            // With no service, nothing has told the store what the folder holds.
            if is_listed && found.is_none() && self.cluster.sees_every_manifest() {
                state.presence = Presence::Missing;
            }
            let unread = || Some(Arc::new(manifests::load(on_disk.get(found?)?, &config).ok()?));
            let snapshot = tx.last_good(&name).await?.or_else(unread);
            if let Some(manifest) =
                snapshot.as_ref().map(|snapshot| &snapshot.manifest).filter(|_| found.is_some() && !state.has_trigger())
            {
                let zone = config.timezone_of(manifest);
                state.timetable = manifest.schedule.as_ref().map(|schedule| Timetable::new(schedule, zone, now));
                state.has_webhook = manifest.webhook.is_some();
            }
            let snapshot = snapshot.filter(|snapshot| snapshot.manifest.inspects() && !state.is_retired());
            all.push(LoopHealth {
                hosts: snapshot.map(|snapshot| config.hosts_in(&snapshot.manifest.hosts)).unwrap_or_default(),
                runs: tx.runs(Some(&name), RUNS_IN_A_TREND).await?,
                endings: tx.endings_since(&name, since).await?,
                open: tx.findings(&name).await?,
                resolved: tx.resolved_findings(&name, before(now, FindingHistory::MEMORY)).await?,
                name,
                state,
            });
        }
        let gates = self.open_gates(tx).await?;
        let escalations = tx.live_escalations().await?;
        let troubles = self.own_troubles(tx).await?;
        let costs = tx.costs(since, None).await?;
        let audit = tx.audit_head().await?;
        Ok(Overview { now, since, loops: all, gates, escalations, troubles, costs, audit })
    }

    /// Gathers the digest's overview and writes the triage files. If they cannot be written, the digest says so.
    pub(crate) async fn digest(&self, tx: &mut Tx) -> Result<Overview> {
        let mut overview = self.overview(tx, None).await?;
        let written = async {
            for each in &overview.loops {
                let folder = self.base.setup.data_dir.join(".triage").join(each.name.as_str());
                let date = overview.now.format("%Y-%m-%d").to_string();
                put_whole(&folder.join(format!("{date}.md")), loopbot_report::triage(&overview, each)).await?;
                put_whole(&folder.join("last-run.txt"), date + "\n").await?;
            }
            Ok::<_, Error>(())
        };
        let trouble = written.await.err().map(|error| format!("The triage files are not written: {error}"));
        overview.troubles.extend(trouble);
        Ok(overview)
    }
}
