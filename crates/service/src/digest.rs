//! Gathering how everything stands, and sending that as the digest and the triage files.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use loopbot_chat::cards::{self, Reader};
use loopbot_model::{
    DigestTime, Directory, Gate, Life, LoopHealth, LoopName, Overview, Presence, RunName, Schedule, Timestamp,
    Timetable, time,
};
use loopbot_store::{Mark, Tx};
use serde::{Deserialize, Serialize};

use crate::report::put_whole;
use crate::shared::{before, state_of};
use crate::turn::Turn;
use crate::{Result, Service, locked, loops};

const USUAL_SCHEDULE: &str = "0 9 * * *";
const SHORTEST_PERIOD: Duration = Duration::from_secs(24 * 3600);
const RUNS_IN_A_TREND: u32 = 8;
/// Another replica may have moved the timetable.
const LONGEST_LULL: Duration = Duration::from_secs(60);

#[derive(Default, Serialize, Deserialize)]
struct DigestPlace {
    timetable: Option<Timetable>,
    last_sent: Option<Timestamp>,
}

impl Mark for DigestPlace {
    const NAME: &str = "digest";
}

/// While it lasts, an idle beat need not ask the store whether a digest is due.
#[derive(Default)]
pub(crate) struct DigestLull(Mutex<Option<Lull>>);

struct Lull {
    times: std::ops::Range<Timestamp>,
    /// The config that it follows from.
    directory: Arc<Directory>,
}

impl DigestLull {
    pub fn lasts(&self, now: Timestamp, directory: &Directory) -> bool {
        locked(&self.0).as_ref().is_some_and(|Lull { times, directory: then }| {
            times.contains(&now) && then.digest.when == directory.digest.when && then.timezone == directory.timezone
        })
    }

    fn end(&self) {
        *locked(&self.0) = None;
    }
}

impl Service {
    /// Those in the manifests folder, and those that have gone but still matter.
    pub(crate) async fn loop_names(&self, tx: &mut Tx, only: Option<&str>) -> Result<Vec<LoopName>> {
        // A folder that has gone must not hide the loops that were in it.
        let found = loops::find(&self.setup.manifests);
        let mut names: std::collections::BTreeSet<_> = found.iter().flatten().map(|found| found.name.clone()).collect();
        names.extend(self.voices(tx).await?.elsewhere);
        for name in tx.loop_names().await? {
            let matters = names.contains(&name)
                || state_of(tx, &name).await?.is_watched()
                || !(tx.active_runs(&name).await?.is_empty() && tx.findings(&name).await?.is_empty());
            names.extend(matters.then_some(name));
        }
        match only {
            Some(name) if !names.contains(name) => Err(loops::no_such_loop(name, &found?).into()),
            Some(name) => Ok(vec![name.into()]),
            None => Ok(names.into_iter().collect()),
        }
    }

    /// Oldest first.
    pub(crate) async fn open_gates(&self, tx: &mut Tx) -> Result<Vec<(RunName, Gate)>> {
        let mut gates = Vec::new();
        for (gate, run) in tx.open_gates().await? {
            let run = tx.run(run).await?.run;
            gates.extend(
                run.gate(&gate).filter(|gate| gate.expires_at > self.now()).map(|gate| (run.name(), gate.clone())),
            );
        }
        Ok(gates)
    }

    pub(crate) async fn overview(&self, tx: &mut Tx, only: Option<&str>) -> Result<Overview> {
        let (now, directory, mut all) = (self.now(), self.directory(), Vec::new());
        let last_sent = tx.mark::<DigestPlace>().await?.and_then(|place| place.last_sent);
        let since = before(now, SHORTEST_PERIOD).min(last_sent.unwrap_or(now));
        // If it cannot be listed, the troubles say so.
        let (is_listed, on_disk) = loops::list(&self.setup.manifests).map_or((false, Vec::new()), |all| (true, all));
        for name in self.loop_names(tx, only).await? {
            let (mut state, found) =
                (state_of(tx, &name).await?, on_disk.binary_search_by(|found| found.name.cmp(&name)).ok());
            // With no service, nothing has told the store what the folder holds.
            if is_listed && found.is_none() && !self.store.is_shared() {
                state.presence = Presence::Missing;
            }
            let unread = || Some(Arc::new(loops::load(on_disk.get(found?)?, &directory).ok()?));
            let snapshot = tx.last_good(&name).await?.or_else(unread);
            if let Some(manifest) =
                snapshot.as_ref().map(|snapshot| &snapshot.manifest).filter(|_| found.is_some() && !state.is_watched())
            {
                let zone = directory.timezone_of(manifest);
                state.timetable = manifest.schedule.as_ref().map(|schedule| Timetable::new(schedule, zone, now));
                state.has_webhook = manifest.webhook.is_some();
            }
            let snapshot = snapshot.filter(|snapshot| snapshot.manifest.inspects() && !state.is_retired());
            all.push(LoopHealth {
                hosts: snapshot.map(|snapshot| directory.hosts_in(&snapshot.manifest.hosts)).unwrap_or_default(),
                runs: tx.runs(Some(&name), RUNS_IN_A_TREND).await?,
                endings: tx.endings_since(&name, since).await?,
                open: tx.findings(&name).await?,
                resolved: tx.resolved_findings(&name, before(now, Life::MEMORY)).await?,
                name,
                state,
            });
        }
        let (gates, escalations, troubles) =
            (self.open_gates(tx).await?, tx.live_escalations().await?, self.own_troubles(tx).await?);
        let (costs, audit) = (tx.costs(since, None).await?, tx.audit_head().await?);
        Ok(Overview { now, since, loops: all, gates, escalations, troubles, costs, audit })
    }

    /// With the triage files written. If they cannot be, the digest says so.
    pub(crate) async fn digest(&self, tx: &mut Tx) -> Result<Overview> {
        let mut overview = self.overview(tx, None).await?;
        let written = async {
            for each in &overview.loops {
                let (folder, date) = (
                    self.setup.data_dir.join(".triage").join(each.name.as_str()),
                    overview.now.format("%Y-%m-%d").to_string(),
                );
                put_whole(&folder.join(format!("{date}.md")), loopbot_report::triage(&overview, each)).await?;
                put_whole(&folder.join("last-run.txt"), date + "\n").await?;
            }
            Ok::<_, crate::Error>(())
        };
        let trouble = written.await.err().map(|error| format!("The triage files are not written: {error}"));
        overview.troubles.extend(trouble);
        Ok(overview)
    }

    /// However many times have passed, one digest covers them.
    pub(crate) async fn send_digest_if_due(self: &Arc<Self>) -> Result<()> {
        self.digest_lull.end();
        let (now, directory) = (self.now(), self.directory());
        let schedule = match &directory.digest.when {
            DigestTime::Usual => Schedule::parse(USUAL_SCHEDULE).ok(),
            DigestTime::At(schedule) => Some(schedule.clone()),
            DigestTime::Off => None,
        };
        let DigestPlace { timetable: old, mut last_sent } = self.store.read().await?.mark().await?.unwrap_or_default();
        let mut timetable = schedule.map(|schedule| {
            let kept = old.clone().filter(|old| old.follows(&schedule, directory.timezone));
            kept.unwrap_or_else(|| Timetable::new(&schedule, directory.timezone, now))
        });
        let mut digest = None;
        if timetable.as_mut().and_then(|timetable| timetable.advance(now)).is_some() {
            let overview = self.digest(&mut self.store.read().await?).await?;
            let is_wanted =
                directory.digest.when != DigestTime::Usual || overview.loops.iter().any(|each| each.state.is_watched());
            digest = is_wanted.then(|| cards::digest(&overview, Reader { now, zone: directory.timezone, most: 0 }));
            last_sent = Some(now);
        } else if timetable == old {
            let next = timetable.map_or(Timestamp::MAX_UTC, |timetable| timetable.next);
            *locked(&self.digest_lull.0) =
                Some(Lull { times: now..next.min(time::after(now, LONGEST_LULL)), directory });
            return Ok(());
        }
        let mut turn = self.turn().await?;
        turn.tx.set_mark(Some(&DigestPlace { timetable, last_sent })).await?;
        if let Some(digest) = digest {
            turn.post_word(directory.digest.channel.as_ref(), digest).await?;
        }
        turn.commit().await
    }
}

impl Turn<'_> {
    pub async fn reset_digest(&mut self) -> Result<()> {
        self.service.digest_lull.end();
        Ok(self.tx.set_mark::<DigestPlace>(None).await?)
    }
}
