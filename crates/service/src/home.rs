//! Gathers one person's page. It only reads, and asks the engine what is theirs to do.

use std::collections::BTreeSet;

use loopbot_chat::cards::{self, Home, HomeEscalation, HomeGate, HomeLoop, Reader, Top};
use loopbot_chat::{Chat, Posted};
use loopbot_model::message::Message;
use loopbot_model::{Account, Directory, Escalation, PersonName, Reached, Standing};
use loopbot_store::{StoredRun, Tx};

use crate::letters::escalation_key;
use crate::shared::state_of;
use crate::{Result, Service, loops};

impl Service {
    pub(crate) async fn home(&self, chat: &dyn Chat, of: &Account) -> Result<Message> {
        let directory = self.directory();
        let Some(actor) = directory.identify(of) else {
            return Ok(Message::saying(directory.refuse_stranger(of).to_string()));
        };
        let mut tx = self.store.read().await?;
        let mut firing = tx.live_escalations().await?;
        firing.retain(|each| each.standing() == Standing::Firing);
        let home = Home {
            troubles: self.own_troubles(&mut tx).await?,
            gates: self.gates_for(&mut tx, &actor.name, &directory).await?,
            loops: self.loops_at_a_glance(&mut tx, &firing, &directory).await?,
            escalations: escalations_for(&mut tx, chat, firing, &actor.name, &directory).await?,
        };
        drop(tx);
        let mut page = cards::home(&home, Reader { now: self.now(), zone: directory.timezone, most: 0 });
        self.link_cards(chat, &mut page).await.map(|()| page)
    }

    async fn gates_for(&self, tx: &mut Tx, person: &PersonName, directory: &Directory) -> Result<Top<HomeGate>> {
        let (now, mut theirs) = (self.now(), Vec::new());
        let runs: BTreeSet<_> = tx.open_gates().await?.into_iter().map(|(_, run)| run).collect();
        for run in runs {
            let StoredRun { run, snapshot, .. } = tx.run(run).await?;
            for gate in run.open_gates().filter(|gate| gate.expires_at > now) {
                let say = loopbot_engine::say_at(&run, &snapshot.manifest, gate, person, directory);
                theirs.extend(say.map(|say| HomeGate::new(&run.name(), gate, say)));
            }
        }
        theirs.sort_by_key(HomeGate::order);
        Ok(Top::of(theirs, Home::MOST_GATES))
    }

    async fn loops_at_a_glance(
        &self,
        tx: &mut Tx,
        firing: &[Escalation],
        directory: &Directory,
    ) -> Result<Top<HomeLoop>> {
        let escalated: BTreeSet<_> = firing.iter().filter_map(|each| each.loop_name.as_ref()).collect();
        let mut all = Vec::new();
        for name in self.loop_names(tx, None).await? {
            let state = state_of(tx, &name).await?;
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
        // Only those that are shown are read from disk. A mistake in one that runs unasked has been escalated.
        let (on_disk, elsewhere) = (loops::find(&self.setup.manifests), self.voices(tx).await?.elsewhere);
        for each in &mut top.shown {
            each.mistake = match on_disk.as_ref().map(|all| all.iter().find(|found| found.name == each.name)) {
                Ok(Some(found)) => loops::load(found, directory).err().map(|_| "its manifest has a mistake".into()),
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
    directory: &Directory,
) -> Result<Top<HomeEscalation>> {
    let mut theirs = Vec::new();
    for escalation in firing {
        let snapshot = match &escalation.loop_name {
            Some(name) => tx.last_good(name).await?,
            None => None,
        };
        let manifest = snapshot.as_ref().map(|snapshot| &snapshot.manifest);
        if loopbot_engine::may_acknowledge(&escalation, manifest, person, directory).is_ok() {
            theirs.push(HomeEscalation { escalation, url: None });
        }
    }
    let mut top = Top::of(theirs, Home::MOST_ESCALATIONS);
    for each in &mut top.shown {
        each.url = link_to(tx, chat, &each.escalation, person).await?;
    }
    Ok(top)
}

/// To its first copy in a channel, or in this person's own messages.
async fn link_to(tx: &mut Tx, chat: &dyn Chat, escalation: &Escalation, person: &PersonName) -> Result<Option<String>> {
    for (hop, reached) in escalation.reached.iter().enumerate() {
        if matches!(reached, Reached::Person(other) if other != person) {
            continue;
        }
        let copy = tx.mail(chat.platform(), &escalation_key(&escalation.id, hop)).await?;
        if let Some(first) = copy.and_then(|copy| copy.posted.parts.into_iter().next()) {
            return Ok(chat.link_to(&Posted { chat: first.chat, id: first.id }));
        }
    }
    Ok(None)
}
