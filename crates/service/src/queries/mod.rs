//! Answers the commands that change nothing. Each answer has words, and the JSON that `--json` prints.

mod health;
mod home;
pub(crate) mod hosts;
pub(crate) mod json;
pub(crate) mod lookup;
pub(crate) mod overview;
pub(crate) mod transcript;
mod troubles;
pub(crate) mod why;

use crate::observe::report::write_report;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use loopbot_chat::cards;
use loopbot_chat::cards::{Audience, Costs, Listed, RunView, Troubles};
use loopbot_chat::command::Query;
use loopbot_engine::policy;
use loopbot_model::message::Message;
use loopbot_model::{ClaimKind, EscalationStatus, Freezes, GateId, HostName, RunId};
use loopbot_runner::RunFolder;
use loopbot_store::{Lease, Tx};
use serde_json::Value;

use crate::Result;
use crate::base::Base;
use crate::base::timing::before;
use crate::catalog::{Catalog, manifests};
use crate::cluster::Cluster;
use crate::observe::monitors::Monitors;
use crate::queries::hosts::Named;
use crate::transaction::loops::state_of;

pub struct Reply {
    pub message: Message,
    /// This is set only for [`Depth::Json`].
    pub json: Value,
    /// The host whose chart should follow, in a chat.
    pub chart: Option<HostName>,
}

impl Reply {
    fn new(message: Message, json: Value) -> Self {
        Self { message, json, chart: None }
    }
}

/// How much the reader has room for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Chat,
    Terminal,
    Json,
}

pub struct Queries {
    pub(crate) base: Arc<Base>,
    pub(crate) cluster: Arc<dyn Cluster>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) monitors: Arc<Monitors>,
    /// When Sentry or LangSmith last kept `health` waiting.
    pub(crate) monitors_were_slow: Mutex<Option<tokio::time::Instant>>,
}

impl Queries {
    pub fn answer<'f>(&'f self, query: &'f Query, depth: Depth) -> BoxFuture<'f, Result<Reply>> {
        Box::pin(async move {
            let most = if depth == Depth::Chat { 15 } else { usize::MAX };
            let audience = self.base.audience(most);
            let mut read = self.base.store.read().await?;
            let tx = &mut read;
            let mut reply = match query {
                Query::Help(verb) => Reply::new(loopbot_chat::command::help(*verb), Value::Null),
                Query::List => {
                    let loops = self.listed(tx, None).await?;
                    Reply::new(cards::loops(&loops, audience), loops.iter().map(json::listed).collect())
                }
                Query::Status { name: None } => self.status(tx, None, audience).await?,
                Query::Status { name: Some(name) } => match self.named(tx, name).await? {
                    Named::Loop(_) => self.status(tx, Some(name), audience).await?,
                    Named::Host(_) => Reply { chart: None, ..self.host(tx, name, audience).await? },
                },
                Query::Runs { name } => self.runs(tx, name.as_deref(), depth, audience).await?,
                Query::Why { what } => why::why(tx, what, audience).await?,
                Query::Hosts => self.hosts(tx, audience).await?,
                Query::Host { name } => self.host(tx, name, audience).await?,
                Query::Timeline { name, since } => self.timeline(tx, name.as_deref(), *since, audience).await?,
                Query::Show { run } => {
                    let run = lookup::run_to_look_at(tx, run).await?;
                    self.show(tx, run, audience, depth).await?
                }
                Query::Logs { run } => {
                    let run = lookup::run_to_look_at(tx, run).await?;
                    self.logs(tx, run, depth).await?
                }
                Query::Pending => {
                    let gates = self.open_gates(tx).await?;
                    let mut json = Vec::new();
                    for (name, gate) in gates.iter().filter(|_| depth == Depth::Json) {
                        let place = serde_json::json!({"run": name.id, "loop": name.loop_name});
                        json.push(json::merged(json::gate(&tx.run(name.id).await?.run, gate), place));
                    }
                    Reply::new(cards::pending(&gates, audience), json.into())
                }
                Query::Findings { name } => self.findings(tx, name.as_deref(), audience).await?,
                Query::Digest => {
                    let overview = self.digest(tx).await?;
                    Reply::new(cards::digest(&overview, audience), json::digest(&overview))
                }
                Query::Cost { name } => self.cost(tx, name.as_deref(), audience).await?,
                Query::Health { name } => self.health(read, name.as_deref(), audience, depth).await?,
            };
            match depth {
                Depth::Json => json::redact(&mut reply.json),
                Depth::Chat | Depth::Terminal => reply.json = Value::Null,
            }
            Ok(reply)
        })
    }

    /// Returns the gate that `typed` names and its card, if the gate is open. A terminal shows the card before it
    /// approves.
    pub async fn open_card(&self, typed: &str) -> Result<Option<(GateId, Message)>> {
        let tx = &mut self.base.store.read().await?;
        self.base.groups.load(tx).await?;
        self.base.rotas.load(tx, &self.base.config()).await?;
        let (id, run) = lookup::gate(tx, typed).await?;
        let stored = tx.run(run).await?;
        let config = self.base.config();
        let view = RunView { run: &stored.run, manifest: &stored.snapshot.manifest, config: &config };
        Ok(stored.run.gate(&id).filter(|gate| gate.is_open()).map(|gate| (id, cards::card(view, gate))))
    }

    async fn runs(&self, tx: &mut Tx, name: Option<&str>, depth: Depth, audience: Audience) -> Result<Reply> {
        let most = if depth == Depth::Json { u32::MAX } else { 31 };
        let runs = match name {
            None => tx.runs(None, most).await?,
            Some(name) => match self.named(tx, name).await? {
                Named::Loop(name) => tx.runs(Some(&name), most).await?,
                Named::Host(host) => self.runs_on(tx, &host, most as usize).await?,
            },
        };
        let audience = Audience { most: audience.most.min(30), ..audience };
        Ok(Reply::new(cards::runs(&runs, audience), runs.iter().map(json::run).collect()))
    }

    async fn findings(&self, tx: &mut Tx, name: Option<&str>, audience: Audience) -> Result<Reply> {
        let mut all = hosts::open_findings(tx, audience.now).await?;
        if let Some(name) = name {
            match self.named(tx, name).await? {
                Named::Loop(name) => all.retain(|(own, ..)| *own == name),
                Named::Host(host) => all.retain(|(_, open, _)| hosts::is_on(open, &host)),
            }
        }
        let json = all.iter().map(|(name, open, snooze)| json::finding(name, open, snooze.as_ref()));
        let message = match name.filter(|_| all.is_empty()) {
            Some(name) => Message::saying(format!(
                "No findings are open for {name}. `status {name}` says when it last ran or was checked."
            )),
            None => cards::findings(&all, audience),
        };
        Ok(Reply::new(message, json.collect()))
    }

    async fn cost(&self, tx: &mut Tx, only: Option<&str>, audience: Audience) -> Result<Reply> {
        let config = self.base.config();
        let month = before(audience.now, Duration::from_secs(30 * 24 * 3600));
        let mut today = tx.costs(config.start_of_day(audience.now), None).await?;
        let mut month = tx.costs(month, None).await?;
        let mut daily_cap = Some(config.daily_cap());
        if let Some(name) = only {
            [&mut today, &mut month].into_iter().for_each(|costs| costs.retain(|cost| cost.loop_name.as_str() == name));
            // A loop that has been removed still has its past costs.
            let listed = self
                .listed(tx, only)
                .await
                .or_else(|unknown| if month.is_empty() { Err(unknown) } else { Ok(Vec::new()) })?;
            daily_cap = listed.into_iter().find_map(|each| each.manifest.ok()).map(|manifest| manifest.budget.daily);
        }
        let costs = Costs { today, month, daily_cap };
        Ok(Reply::new(cards::cost(&costs, audience), json::costs(&costs)))
    }

    async fn listed(&self, tx: &mut Tx, only: Option<&str>) -> Result<Vec<Listed>> {
        let names = self.catalog.loop_names(tx, only).await?;
        let on_disk = manifests::find(&self.base.setup.manifests);
        let config = self.base.config();
        let why_not = manifests::list(&self.base.setup.manifests)
            .err()
            .map_or("Its manifest is missing.".into(), |why| why.to_string());
        let on_disk = if names.is_empty() { on_disk? } else { on_disk.unwrap_or_default() };
        let mut listed = Vec::new();
        let peers = self.cluster.peer_manifests(tx).await?;
        for name in names {
            let active = tx.active_runs(&name).await?;
            let recent = tx.runs(Some(&name), u32::try_from(active.len() + 1).unwrap_or(u32::MAX)).await?;
            let found = on_disk.binary_search_by(|found| found.name.cmp(&name)).map_err(|_| why_not.clone());
            let theirs = if peers.defers_to_a_peer(&name, found.is_ok()) { tx.last_good(&name).await? } else { None };
            let state = state_of(tx, &name, self.base.now()).await?;
            let found_it = found.is_ok() || theirs.is_some();
            let own = || found.and_then(|at| manifests::load(&on_disk[at], &config)).map(|snapshot| snapshot.manifest);
            let manifest = theirs.map_or_else(own, |theirs| Ok(theirs.manifest.clone()));
            listed.push(Listed {
                autonomy: manifest.as_ref().ok().map(|manifest| policy::autonomy(&state.trust, manifest, &config)),
                manifest,
                last_ended: recent.into_iter().find(|run| run.state.is_over()),
                open_findings: tx.findings(&name).await?.len(),
                goes_on: found_it && state.has_trigger(),
                pause: state.pause,
                trust: state.trust,
                memory: self.base.redact(&state.memory),
                active,
                name,
            });
        }
        Ok(listed)
    }

    async fn status(&self, tx: &mut Tx, only: Option<&str>, audience: Audience) -> Result<Reply> {
        let loops = self.listed(tx, only).await?;
        let own = self.own_troubles(tx).await?;
        let served = self.cluster.is_served().await?;
        let freezes = tx.stored::<Freezes>().await?.unwrap_or_default().in_force(audience.now).cloned().collect();
        let on_call = self.base.rotas.on_call(&self.base.config(), audience.now);
        let mut troubles = Troubles {
            escalations: tx.live_escalations().await?,
            locked: tx.host_claims().await?,
            freezes,
            on_call,
            own,
        };
        troubles.locked.retain(|claim| claim.kind == ClaimKind::Unknown);
        troubles.escalations.retain(|each| {
            each.status() == EscalationStatus::Firing
                && each.loop_name.as_ref().zip(only).is_none_or(|(own, name)| own.as_str() == name)
        });
        let escalations = troubles.escalations.iter().map(json::escalation);
        let config = self.base.config();
        let mut replicas = tx.leases().await?;
        replicas.retain(Lease::is_serving);
        let json = serde_json::json!({
            "replicas": replicas.iter().map(json::replica).collect::<Value>(),
            "serving": served, "warnings": troubles.own, "escalations": escalations.collect::<Value>(),
            "on_call": troubles.on_call.iter().map(|it| serde_json::json!({"role": it.role, "people": it.people, "until": it.until})).collect::<Value>(),
            "freezes": troubles.freezes.iter().map(json::freeze).collect::<Value>(),
            "locked_hosts": troubles.locked.iter().map(|claim| &claim.host).collect::<BTreeSet<_>>(),
            "loops": loops.iter().map(|each| json::described(each, &config)).collect::<Value>(),
        });
        let mut message = cards::overview(&loops, &troubles, only.map(|_| &*config), audience);
        if !replicas.is_empty() {
            let name = |each: &Lease| format!("{}{}", each.replica.name, if each.leads { ", which leads" } else { "" });
            message.gap().note(format!("Replicas: {}.", replicas.iter().map(name).collect::<Vec<_>>().join("; ")));
        }
        Ok(Reply::new(message, json))
    }

    async fn show(&self, tx: &mut Tx, id: RunId, audience: Audience, depth: Depth) -> Result<Reply> {
        let stored = tx.run(id).await?;
        let config = self.base.config();
        let run = &stored.run;
        let folder = RunFolder::new(&self.base.setup.data_dir, id);
        // Whoever asks at a terminal may go on to open the run's files.
        let is_fetched = depth != Depth::Chat && self.cluster.fetch_to_show(run).await?;
        if is_fetched && run.ended_at.is_some() && run.applied_a_plan() {
            write_report(&self.base, id).await?;
        }
        let report = folder.path().join("report.html");
        let files = Some(folder.work()).filter(|work| work.exists());
        let more = serde_json::json!({
            "detail": run.ended().map(|ending| &ending.detail), "params": run.params,
            "parent": run.parent.as_ref().map(|parent| parent.id), "decisions": json::decisions(run), "trigger": run.trigger.kind(),
            "gates": run.cards().map(|gate| json::gate(run, gate)).collect::<Value>(),
            "report": report.exists().then(|| report.to_string_lossy()),
            "usage": json::usage(run.usage()), "answers": run.answers.iter().map(json::answer).collect::<Value>(),
            "files": files.as_ref().map(|work| work.to_string_lossy()), "looked_at": json::tool_calls(run),
        });
        let mut message = cards::show(RunView { run, manifest: &stored.snapshot.manifest, config: &config }, audience);
        if let Some(work) = files.filter(|_| is_fetched) {
            message.note(format!("Its files are in {}", work.display()));
        }
        Ok(Reply::new(message, json::merged(json::run(&run.summary()), more)))
    }

    async fn logs(&self, tx: &mut Tx, id: RunId, depth: Depth) -> Result<Reply> {
        let stored = tx.run(id).await?;
        self.base.runner.learn_secrets_of(&stored.snapshot.manifest);
        let name = stored.run.name();
        let all = self.cluster.logs(tx, id).await?;
        let chosen: Vec<_> = all.iter().filter(|(_, has_output)| depth != Depth::Chat || *has_output).collect();
        let (most, bytes) = if depth == Depth::Chat { (4, 800) } else { (usize::MAX, u64::MAX) };
        let mut sections = Vec::new();
        let mut json = Vec::new();
        for (log, _) in &chosen[chosen.len().saturating_sub(most)..] {
            let output = self.base.redact(&self.cluster.log_tail(tx, id, log, bytes).await?);
            let path = log.path.exists().then(|| log.path.to_string_lossy());
            json.push(serde_json::json!({"step": log.step, "host": log.host, "path": path, "text": output}));
            let host = log.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
            sections.push((format!("{}{host}", log.step), output));
        }
        Ok(Reply::new(cards::logs(&name, &sections, chosen.len()), json.into()))
    }
}
