//! The commands that only look. Each answer has words, and the JSON that `--json` prints.

use std::collections::BTreeSet;
use std::time::Duration;

use loopbot_chat::cards::{self, Costs, Listed, Reader, Troubles, View};
use loopbot_chat::command::Look;
use loopbot_model::message::Message;
use loopbot_model::{ClaimKind, GateId, LoopName, RunId, Standing};
use loopbot_runner::{Log, RunFolder};
use loopbot_store::{Lease, Tx};
use serde_json::{Value, json};

use crate::json::{self, merged};
use crate::shared::{before, state_of};
use crate::{Result, Service, file_error, lookup, loops};

pub struct Reply {
    pub message: Message,
    /// Only for [`Depth::Json`].
    pub json: Value,
}

/// How much the reader has room for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Chat,
    Terminal,
    Json,
}

impl Service {
    pub async fn look(&self, look: &Look, depth: Depth) -> Result<Reply> {
        let most = if depth == Depth::Chat { 15 } else { usize::MAX };
        let reader = Reader { now: self.now(), zone: self.directory().timezone, most };
        let mut read = self.store.read().await?;
        let tx = &mut read;
        let mut reply = match look {
            Look::Help => Reply { message: cards::help(), json: Value::Null },
            Look::List => {
                let loops = self.listed(tx, None).await?;
                Reply { message: cards::loops(&loops, reader), json: loops.iter().map(json::listed).collect() }
            }
            Look::Status { name } => self.status(tx, name.as_deref(), reader).await?,
            Look::Runs { name } => {
                let (name, reader) = (name.as_deref().map(LoopName::from), Reader { most: most.min(30), ..reader });
                let runs = tx.runs(name.as_ref(), if depth == Depth::Json { u32::MAX } else { 31 }).await?;
                if let (Some(name), []) = (&name, &runs[..]) {
                    self.listed(tx, Some(name.as_str())).await?;
                }
                Reply { message: cards::runs(&runs, reader), json: runs.iter().map(json::run).collect() }
            }
            Look::Show { run } => {
                let run = lookup::run_to_look_at(tx, run).await?;
                self.show(tx, run, reader, depth).await?
            }
            Look::Logs { run } => {
                let run = lookup::run_to_look_at(tx, run).await?;
                self.logs(tx, run, depth).await?
            }
            Look::Pending => {
                let gates = self.open_gates(tx).await?;
                let json = gates
                    .iter()
                    .map(|(run, gate)| merged(json::gate(gate), json!({"run": run.id, "loop": run.loop_name})));
                Reply { json: json.collect(), message: cards::pending(&gates, reader) }
            }
            Look::Findings => self.findings(tx, reader).await?,
            Look::Digest => {
                let overview = self.digest(tx).await?;
                Reply { message: cards::digest(&overview, reader), json: json::digest(&overview) }
            }
            Look::Cost { name } => self.cost(tx, name.as_deref(), reader).await?,
            Look::Health { name } => self.health(read, name.as_deref(), reader, depth).await?,
        };
        match depth {
            Depth::Json => json::redact(&mut reply.json),
            Depth::Chat | Depth::Terminal => reply.json = Value::Null,
        }
        Ok(reply)
    }

    /// The gate that `typed` names, and its card if it is open: what a terminal shows before it approves.
    pub async fn open_card(&self, typed: &str) -> Result<Option<(GateId, Message)>> {
        let tx = &mut self.store.read().await?;
        self.roll.recall(tx).await?;
        let (id, run) = lookup::gate(tx, typed).await?;
        let (stored, directory) = (tx.run(run).await?, self.directory());
        let view = View { run: &stored.run, manifest: &stored.snapshot.manifest, directory: &directory };
        Ok(stored.run.gate(&id).filter(|gate| gate.is_open()).map(|gate| (id, cards::card(view, gate))))
    }

    /// Whether a chat has shown all of this gate's card.
    pub async fn was_posted(&self, gate: &GateId) -> Result<bool> {
        Ok(self.store.read().await?.was_shown(&crate::letters::card_key(gate)).await?)
    }

    async fn findings(&self, tx: &mut Tx, reader: Reader) -> Result<Reply> {
        let mut all = Vec::new();
        for (name, open) in tx.all_findings().await? {
            let snooze = state_of(tx, &name).await?.snooze_of(&open, reader.now).cloned();
            all.push((name, open, snooze));
        }
        all.sort_by(|(_, a, _), (_, b, _)| a.order().cmp(&b.order()));
        let json = all.iter().map(|(name, open, snooze)| json::finding(name, open, snooze.as_ref()));
        Ok(Reply { json: json.collect(), message: cards::findings(&all, reader) })
    }

    async fn cost(&self, tx: &mut Tx, only: Option<&str>, reader: Reader) -> Result<Reply> {
        let (directory, month) = (self.directory(), before(reader.now, Duration::from_secs(30 * 24 * 3600)));
        let (mut today, mut month) =
            (tx.costs(directory.start_of_day(reader.now), None).await?, tx.costs(month, None).await?);
        let mut daily_cap = Some(directory.daily_cap());
        if let Some(name) = only {
            [&mut today, &mut month].into_iter().for_each(|costs| costs.retain(|cost| cost.loop_name.as_str() == name));
            // A loop that has gone has still cost what it did.
            let listed = self
                .listed(tx, only)
                .await
                .or_else(|unknown| if month.is_empty() { Err(unknown) } else { Ok(Vec::new()) })?;
            daily_cap = listed.into_iter().find_map(|each| each.manifest.ok()).map(|manifest| manifest.budget.daily);
        }
        let costs = Costs { today, month, daily_cap };
        Ok(Reply { message: cards::cost(&costs, reader), json: json::costs(&costs) })
    }

    async fn listed(&self, tx: &mut Tx, only: Option<&str>) -> Result<Vec<Listed>> {
        let (names, on_disk, directory) =
            (self.loop_names(tx, only).await?, loops::find(&self.setup.manifests), self.directory());
        let why_not =
            loops::list(&self.setup.manifests).err().map_or("Its manifest is missing.".into(), |why| why.to_string());
        let on_disk = if names.is_empty() { on_disk? } else { on_disk.unwrap_or_default() };
        let (mut listed, voices) = (Vec::new(), self.voices(tx).await?);
        for name in names {
            let active = tx.active_runs(&name).await?;
            let recent = tx.runs(Some(&name), u32::try_from(active.len() + 1).unwrap_or(u32::MAX)).await?;
            let found = on_disk.binary_search_by(|found| found.name.cmp(&name)).map_err(|_| why_not.clone());
            let theirs = if voices.drown_out(&name, found.is_ok()) { tx.last_good(&name).await? } else { None };
            let (state, found_it) = (state_of(tx, &name).await?, found.is_ok() || theirs.is_some());
            let own = || found.and_then(|at| loops::load(&on_disk[at], &directory)).map(|snapshot| snapshot.manifest);
            let manifest = theirs.map_or_else(own, |theirs| Ok(theirs.manifest.clone()));
            listed.push(Listed {
                autonomy: manifest.as_ref().ok().map(|manifest| state.trust.level(manifest, &directory)),
                manifest,
                last_ended: recent.into_iter().find(|run| run.state.is_over()),
                open_findings: tx.findings(&name).await?.len(),
                goes_on: found_it && state.is_watched(),
                pause: state.pause,
                trust: state.trust,
                memory: self.redact(&state.memory),
                active,
                name,
            });
        }
        Ok(listed)
    }

    async fn status(&self, tx: &mut Tx, only: Option<&str>, reader: Reader) -> Result<Reply> {
        let (loops, own, served) =
            (self.listed(tx, only).await?, self.own_troubles(tx).await?, self.is_served().await?);
        let mut troubles = Troubles { escalations: tx.live_escalations().await?, locked: tx.host_claims().await?, own };
        troubles.locked.retain(|claim| claim.kind == ClaimKind::Unknown);
        troubles.escalations.retain(|each| {
            each.standing() == Standing::Firing
                && each.loop_name.as_ref().zip(only).is_none_or(|(own, name)| own.as_str() == name)
        });
        let escalations = troubles.escalations.iter().map(json::escalation);
        let directory = self.directory();
        let mut replicas = tx.leases().await?;
        replicas.retain(Lease::is_serving);
        let json = json!({
            "replicas": replicas.iter().map(json::replica).collect::<Value>(),
            "serving": served, "warnings": troubles.own, "escalations": escalations.collect::<Value>(),
            "locked_hosts": troubles.locked.iter().map(|claim| &claim.host).collect::<BTreeSet<_>>(),
            "loops": loops.iter().map(|each| json::described(each, &directory)).collect::<Value>(),
        });
        let mut message = cards::overview(&loops, &troubles, only.map(|_| &*directory), reader);
        if !replicas.is_empty() {
            let name = |each: &Lease| format!("{}{}", each.replica.name, if each.leads { ", which leads" } else { "" });
            message.gap().note(format!("Replicas: {}.", replicas.iter().map(name).collect::<Vec<_>>().join("; ")));
        }
        Ok(Reply { message, json })
    }

    async fn show(&self, tx: &mut Tx, id: RunId, reader: Reader, depth: Depth) -> Result<Reply> {
        let (stored, directory) = (tx.run(id).await?, self.directory());
        let run = &stored.run;
        let (folder, is_fetched) =
            (RunFolder::new(&self.setup.data_dir, id), self.store.is_shared() && depth != Depth::Chat);
        // Whoever asks at a terminal may go on to open them.
        if is_fetched && !run.has_jobs() {
            self.fetch_files(id, run.ended_at.is_some()).await?;
        }
        if is_fetched && run.ended_at.is_some() && run.applied_a_plan() {
            self.write_report(id).await?;
        }
        let (report, files) = (folder.path().join("report.html"), Some(folder.work()).filter(|work| work.exists()));
        let more = json!({
            "detail": run.ended().map(|ending| &ending.detail), "params": run.params,
            "parent": run.parent.as_ref().map(|parent| parent.id), "decisions": json::decisions(run), "trigger": run.trigger.kind(),
            "gates": run.gates.iter().map(json::gate).collect::<Value>(),
            "report": report.exists().then(|| report.to_string_lossy()),
            "usage": json::usage(run.usage()), "answers": run.answers.iter().map(json::answer).collect::<Value>(),
            "files": files.as_ref().map(|work| work.to_string_lossy()), "looked_at": json::looks(run),
        });
        let mut message = cards::show(View { run, manifest: &stored.snapshot.manifest, directory: &directory }, reader);
        if let Some(work) = files.filter(|_| is_fetched) {
            message.note(format!("Its files are in {}", work.display()));
        }
        Ok(Reply { message, json: merged(json::run(&run.summary()), more) })
    }

    /// In job order, each with whether its job has printed anything.
    async fn logs_in(&self, tx: &mut Tx, id: RunId, folder: &RunFolder) -> Result<Vec<(Log, bool)>> {
        if !self.store.is_shared() {
            let all = folder.logs().map_err(file_error(folder.path()))?.into_iter();
            return Ok(all.map(|log| (log.clone(), log.progress().is_some())).collect());
        }
        let stored = tx.logs(id).await?.into_iter();
        let mut all: Vec<_> =
            stored.filter_map(|(name, has_output)| Some((Log::at(folder.path().join(name))?, has_output))).collect();
        all.sort_by_key(|(log, _)| log.serial);
        Ok(all)
    }

    async fn logs(&self, tx: &mut Tx, id: RunId, depth: Depth) -> Result<Reply> {
        let stored = tx.run(id).await?;
        self.runner.learn_secrets_of(&stored.snapshot.manifest);
        let (folder, name) = (RunFolder::new(&self.setup.data_dir, id), stored.run.name());
        let all = self.logs_in(tx, id, &folder).await?;
        let chosen: Vec<_> = all.iter().filter(|(_, has_output)| depth != Depth::Chat || *has_output).collect();
        let (most, bytes) = if depth == Depth::Chat { (4, 800) } else { (usize::MAX, u64::MAX) };
        let (mut sections, mut json) = (Vec::new(), Vec::new());
        for (log, _) in &chosen[chosen.len().saturating_sub(most)..] {
            let output = self.redact(&match self.store.is_shared() {
                true => Log::end_of(tx.log(id, &log.name()).await?.as_bytes(), bytes),
                false => log.tail(bytes).map_err(file_error(&log.path))?,
            });
            let path = log.path.exists().then(|| log.path.to_string_lossy());
            json.push(json!({"step": log.step, "host": log.host, "path": path, "text": output}));
            let host = log.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
            sections.push((format!("{}{host}", log.step), output));
        }
        Ok(Reply { message: cards::logs(&name, &sections, chosen.len()), json: json.into() })
    }
}
