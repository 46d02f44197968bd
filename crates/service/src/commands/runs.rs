//! Starting, stopping and extending a run.

use std::sync::Arc;

use loopbot_chat::cards::replies;
use loopbot_chat::cards::replies::{Started, Version};
use loopbot_chat::command::as_meant;
use loopbot_engine::{LoopEvent, RunRequest};
use loopbot_model::{Actor, Event, LoopName, Presence, Refusal, RunId, Snapshot, Trigger, Via};

use crate::commands::{Accepted, Handler};
use crate::queries::lookup;
use crate::transaction::loops::state_of;
use crate::{Error, Result};

impl Handler<'_, '_> {
    pub(super) async fn run(
        &mut self,
        name: &LoopName,
        hosts: Option<Vec<String>>,
        typed: Vec<(String, String)>,
    ) -> Result<Accepted> {
        let (snapshot, version) = self.version_of(name).await?;
        let params = params_as_meant(&self.by, &snapshot, typed)?;
        let config = &self.transaction.config;
        let kept_to = hosts
            .map(|names| names.into_iter().map(|name| config.spelling_of(&name).map_or(name, str::to_owned)).collect());
        self.start(&snapshot, version, RunRequest { params, kept_to, ..self.run_request() }).await
    }

    /// Starts a run from a button. The person who presses cannot fix a broken manifest, so they get the last good
    /// version and are told so.
    pub(super) async fn start_by_button(&mut self, name: &LoopName, request: RunRequest) -> Result<Accepted> {
        let refusal = match self.version_of(name).await {
            Ok((snapshot, version)) => return self.start(&snapshot, version, request).await,
            Err(refusal @ Error::Refused(_)) => refusal,
            Err(other) => return Err(other),
        };
        let snapshot = self.last_good_unless_missing(name).await?.ok_or(refusal)?;
        self.start(&snapshot, Version::LastGood, request).await
    }

    pub(super) fn run_request(&self) -> RunRequest {
        RunRequest::new(Trigger::Person(self.by.clone()))
    }

    /// Returns the loop's version on disk, unless another replica decides which version runs.
    pub(super) async fn version_of(&mut self, name: &LoopName) -> Result<(Arc<Snapshot>, Version)> {
        let own = self.known.files.snapshot(name);
        let peers = self.cluster.peer_manifests(&mut self.transaction.tx).await?;
        if peers.defers_to_a_peer(name, self.known.files.loaded.contains_key(name))
            && let Some(theirs) = self.last_good_unless_missing(name).await?
        {
            let differs = own.is_ok_and(|own| own.manifest.sha256 != theirs.manifest.sha256);
            return Ok((theirs, if differs { Version::Newer } else { Version::OnDisk }));
        }
        Ok((Arc::new(own?), Version::OnDisk))
    }

    async fn last_good_unless_missing(&mut self, name: &LoopName) -> Result<Option<Arc<Snapshot>>> {
        let now = self.transaction.now;
        let tx = &mut self.transaction.tx;
        let is_missing = state_of(tx, name, now).await?.presence == Presence::Missing;
        Ok(tx.last_good(name).await?.filter(|_| !is_missing))
    }

    /// Makes this the loop's last good version. If it differs from the previous one, any promotion ends.
    pub(super) async fn take_version(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.transaction.tx.set_last_good(snapshot, self.transaction.now).await?;
        self.transaction.loop_event(Some(&snapshot.manifest.name), LoopEvent::VersionTaken).await.map(drop)
    }

    async fn start(&mut self, snapshot: &Snapshot, version: Version, request: RunRequest) -> Result<Accepted> {
        let config = self.transaction.config.clone();
        let channel = config.channel_of(&snapshot.manifest).and_then(|name| config.channels.get_key_value(name));
        let channel = channel.filter(|(_, addresses)| !addresses.is_empty());
        let is_at_a_terminal = self.by.via == Via::Cli;
        if channel.is_none() && !is_at_a_terminal {
            return Err(Refusal::NowhereToPost(snapshot.manifest.name.clone()).into());
        }
        let run = self.transaction.start_run(snapshot, request).await?;
        self.take_version(snapshot).await?;
        let state = state_of(&mut self.transaction.tx, &run.loop_name, self.transaction.now).await?;
        let message = replies::started(Started {
            run: &run,
            posts_to: channel.map(|(name, addresses)| (name, addresses.keys().copied().collect())),
            waits_for_the_service: is_at_a_terminal && !self.known.is_served,
            pause: state.pause.as_ref(),
            version,
        });
        Ok(Accepted::new(message, Some(run.id)))
    }

    pub(super) async fn stop(&mut self, typed: &str) -> Result<Accepted> {
        let id = lookup::active_run(&mut self.transaction.tx, typed).await?;
        self.stop_run(id).await
    }

    pub(super) async fn stop_run(&mut self, id: RunId) -> Result<Accepted> {
        self.transaction.run_event(id, Event::Stop { by: self.by.clone() }).await?;
        Ok(Accepted::new(replies::stopping(&self.transaction.tx.run(id).await?.run), Some(id)))
    }

    pub(super) async fn extend(&mut self, id: RunId) -> Result<Accepted> {
        self.transaction.run_event(id, Event::Extend { by: self.by.clone() }).await?;
        Ok(Accepted::new(replies::extended(&self.transaction.tx.run(id).await?.run.name()), Some(id)))
    }
}

fn params_as_meant(by: &Actor, snapshot: &Snapshot, typed: Vec<(String, String)>) -> Result<Vec<(String, String)>> {
    let meant = |(name, value): (String, String)| {
        let param = snapshot.manifest.params.iter().find(|(own, _)| own.eq_ignore_ascii_case(&name));
        let value = as_meant(&name, &value, param.map(|(_, param)| param), by.via).map_err(Refusal::BadInput)?;
        Ok((name, value))
    };
    typed.into_iter().map(meant).collect()
}
