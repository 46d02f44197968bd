//! Gathers one person's page. It only reads, and asks the engine what is theirs to do.

use std::collections::BTreeSet;

use loopbot_chat::cards::{Home, HomeEscalation, HomeGate, HomeLoop, Top, replies};
use loopbot_chat::{Chat, Posted, cards};
use loopbot_engine::policy;
use loopbot_model::message::Message;
use loopbot_model::{Account, Config, Escalation, EscalationStatus, PersonName};
use loopbot_store::Recipient;
use loopbot_store::{StoredRun, Tx};

use crate::Result;
use crate::catalog::manifests;
use crate::queries::Queries;
use crate::transaction::loops::state_of;
use crate::transaction::messages::copies;

impl Queries {
    pub(crate) async fn home(&self, chat: &dyn Chat, of: &Account) -> Result<Message> {
        let config = self.base.config();
        let actor = match policy::identify(of, &config) {
            Ok(actor) => actor,
            Err(refusal) => return Ok(replies::refusal(&refusal)),
        };
        let mut tx = self.base.store.read().await?;
        let mut firing = tx.live_escalations().await?;
        firing.retain(|each| each.status() == EscalationStatus::Firing);
        let home = Home {
            troubles: self.own_troubles(&mut tx).await?,
            gates: self.gates_for(&mut tx, &actor.name, &config).await?,
            loops: self.loop_summaries(&mut tx, &firing, &config).await?,
            escalations: escalations_for(&mut tx, chat, firing, &actor.name, &config).await?,
        };
        drop(tx);
        Ok(cards::home(&home, self.base.audience(0)))
    }

    async fn gates_for(&self, tx: &mut Tx, person: &PersonName, config: &Config) -> Result<Top<HomeGate>> {
        let now = self.base.now();
        let mut theirs = Vec::new();
        let runs: BTreeSet<_> = tx.open_gates().await?.into_iter().map(|(_, run)| run).collect();
        for run in runs {
            let StoredRun { run, snapshot, .. } = tx.run(run).await?;
            for gate in run.open_gates().filter(|gate| gate.expires_at > now) {
                let say = policy::voting_right(&run, &snapshot.manifest, gate, person, config);
                theirs.extend(say.map(|say| HomeGate::new(&run.name(), gate, say)));
            }
        }
        theirs.sort_by_key(HomeGate::order);
        Ok(Top::of(theirs, Home::MOST_GATES))
    }

    async fn loop_summaries(&self, tx: &mut Tx, firing: &[Escalation], config: &Config) -> Result<Top<HomeLoop>> {
        let escalated: BTreeSet<_> = firing.iter().filter_map(|each| each.loop_name.as_ref()).collect();
        let mut all = Vec::new();
        for name in self.catalog.loop_names(tx, None).await? {
            let state = state_of(tx, &name, self.base.now()).await?;
            let run = match tx.active_runs(&name).await?.into_iter().max_by_key(|run| run.name.number) {
                Some(active) => Some(active),
                None => tx.runs(Some(&name), 1).await?.pop(),
            };
            all.push(HomeLoop {
                mistake: None,
                is_escalated: escalated.contains(&name),
                is_paused: state.pause.is_some(),
                open_findings: tx.findings(&name).await?.len(),
                next_run: state.next_fire(),
                run,
                name,
            });
        }
        all.sort_by_key(HomeLoop::order);
        let mut top = Top::of(all, Home::MOST_LOOPS);
        // Only the loops that are shown are read from disk. A mistake in a loop that runs by itself has been escalated
        // anyway.
        let on_disk = manifests::find(&self.base.setup.manifests);
        let elsewhere = self.cluster.peer_manifests(tx).await?.elsewhere;
        for each in &mut top.shown {
            each.mistake = match on_disk.as_ref().map(|all| all.iter().find(|found| found.name == each.name)) {
                Ok(Some(found)) => manifests::load(found, config).err().map(|_| "its manifest has a mistake".into()),
                Ok(None) if elsewhere.contains(&each.name) => None,
                Ok(None) => Some("its manifest is missing".into()),
                Err(_) => Some("the manifests folder cannot be read".into()),
            };
        }
        top.shown.sort_by_key(HomeLoop::order);
        Ok(top)
    }
}

async fn escalations_for(
    tx: &mut Tx,
    chat: &dyn Chat,
    firing: Vec<Escalation>,
    person: &PersonName,
    config: &Config,
) -> Result<Top<HomeEscalation>> {
    let mut theirs = Vec::new();
    for escalation in firing {
        let snapshot = match &escalation.loop_name {
            Some(name) => tx.last_good(name).await?,
            None => None,
        };
        let manifest = snapshot.as_ref().map(|snapshot| &snapshot.manifest);
        if policy::may_acknowledge(&escalation, manifest, person, config).is_ok() {
            theirs.push(HomeEscalation { escalation, url: None });
        }
    }
    let mut top = Top::of(theirs, Home::MOST_ESCALATIONS);
    for each in &mut top.shown {
        each.url = link_to(tx, chat, &each.escalation, person).await?;
    }
    Ok(top)
}

/// Links to an escalation's first copy that is in a channel, or in this person's own messages.
async fn link_to(tx: &mut Tx, chat: &dyn Chat, escalation: &Escalation, person: &PersonName) -> Result<Option<String>> {
    for (key, to) in copies(escalation) {
        if matches!(&to, Recipient::Person(other) if other != person) {
            continue;
        }
        let copy = tx.outbox_row(chat.platform(), &key).await?;
        if let Some(first) = copy.and_then(|copy| copy.posted.parts.into_iter().next()) {
            return Ok(chat.link_to(&Posted { chat: first.chat, id: first.id }));
        }
    }
    Ok(None)
}
