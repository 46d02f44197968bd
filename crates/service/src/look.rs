//! The commands that only look. Each answer has words, and the JSON that `--json` prints.

use std::collections::BTreeSet;

use loopbot_chat::cards::{self, LoopState, Reader, Troubles, View};
use loopbot_chat::command::Look;
use loopbot_model::message::Message;
use loopbot_model::{ClaimKind, Gate, GateId, LoopName, RunId, RunSummary, text};
use loopbot_runner::RunFolder;
use loopbot_store::Tx;
use serde_json::{Value, json};

use crate::{Result, Service, file_error, locked, lookup, loops};

pub struct Reply {
    pub message: Message,
    pub json: Value,
}

/// How much the reader has room for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Chat,
    Terminal,
    Json,
}

fn run_json(run: &RunSummary) -> Value {
    json!({
        "id": run.name.id, "loop": run.name.loop_name, "number": run.name.number, "state": run.state,
        "reason": run.reason, "rollback": run.is_rollback, "started_at": run.started_at, "ended_at": run.ended_at,
    })
}

fn gate_json(gate: &Gate) -> Value {
    json!({
        "id": gate.id, "step": gate.step, "title": gate.title(), "prompt": gate.subject.prompt, "plan": gate.plan(),
        "plan_sha256": gate.sha256, "opened_at": gate.opened_at, "expires_at": gate.expires_at,
    })
}

fn loop_json(state: &LoopState) -> Value {
    let manifest = state.manifest.as_ref().ok();
    json!({
        "name": state.name, "error": state.manifest.as_ref().err(),
        "objective": manifest.map(|manifest| &manifest.objective), "autonomy": manifest.map(|manifest| manifest.autonomy),
        "active": state.active.iter().map(run_json).collect::<Value>(), "last": state.last_ended.as_ref().map(run_json),
        "open_findings": state.open_findings,
    })
}

fn merged(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}

impl Service {
    pub async fn look(&self, look: &Look, depth: Depth) -> Result<Reply> {
        let most = if depth == Depth::Chat { 15 } else { usize::MAX };
        let reader = Reader { now: self.now(), zone: self.directory().timezone, most };
        let tx = &mut self.store.read().await?;
        Ok(match look {
            Look::Help => Reply { message: cards::help(), json: Value::Null },
            Look::List => {
                let loops = self.loop_states(tx, None).await?;
                Reply { message: cards::loops(&loops, reader), json: loops.iter().map(loop_json).collect() }
            }
            Look::Status { name } => self.status(tx, name.as_deref(), reader).await?,
            Look::Runs { name } => {
                let (name, reader) = (name.as_deref().map(LoopName::from), Reader { most: most.min(30), ..reader });
                let runs = tx.runs(name.as_ref(), if depth == Depth::Json { u32::MAX } else { 31 }).await?;
                if let (Some(name), []) = (&name, &runs[..]) {
                    self.loop_states(tx, Some(name.as_str())).await?;
                }
                Reply { message: cards::runs(&runs, reader), json: runs.iter().map(run_json).collect() }
            }
            Look::Show { run } => {
                let run = lookup::run(tx, run).await?;
                self.show(tx, run).await?
            }
            Look::Logs { run } => {
                let run = lookup::run(tx, run).await?;
                self.logs(tx, run, depth).await?
            }
            Look::Pending => {
                let mut gates = Vec::new();
                for (gate, run) in tx.open_gates().await? {
                    let run = tx.run(run).await?.run;
                    gates.extend(
                        run.gate(&gate)
                            .filter(|gate| gate.expires_at > reader.now)
                            .map(|gate| (run.name(), gate.clone())),
                    );
                }
                let json = gates
                    .iter()
                    .map(|(run, gate)| merged(gate_json(gate), json!({"run": run.id, "loop": run.loop_name})));
                Reply { json: json.collect(), message: cards::pending(&gates, reader) }
            }
            Look::Findings => {
                let mut all = tx.all_findings().await?;
                all.sort_by(|(_, a), (_, b)| a.order().cmp(&b.order()));
                let json = all.iter().map(|(name, open)| {
                    let more = json!({"loop": name, "seen": open.seen, "first_seen": open.first_seen, "last_seen": open.last_seen});
                    merged(json!(open.finding), more)
                });
                Reply { json: json.collect(), message: cards::findings(&all, reader) }
            }
        })
    }

    /// The gate that `typed` names, and its card if it is open: what a terminal shows before it approves.
    pub async fn open_card(&self, typed: &str) -> Result<Option<(GateId, Message)>> {
        let tx = &mut self.store.read().await?;
        let (id, run) = lookup::gate(tx, typed).await?;
        let (stored, directory) = (tx.run(run).await?, self.directory());
        let view = View { run: &stored.run, manifest: &stored.snapshot.manifest, directory: &directory };
        Ok(stored.run.gate(&id).filter(|gate| gate.is_open()).map(|gate| (id, cards::card(view, gate))))
    }

    /// Whether a chat has shown all of this gate's card.
    pub async fn was_posted(&self, gate: &GateId) -> Result<bool> {
        Ok(self.store.read().await?.was_shown(&crate::letters::card_key(gate)).await?)
    }

    async fn loop_states(&self, tx: &mut Tx, only: Option<&str>) -> Result<Vec<LoopState>> {
        let (all, directory) = (loops::find(&self.setup.manifests)?, self.directory());
        let mut states = Vec::new();
        for found in all.iter().filter(|found| only.is_none_or(|name| found.name.as_str() == name)) {
            let active = tx.active_runs(&found.name).await?;
            let recent = tx.runs(Some(&found.name), u32::try_from(active.len() + 1).unwrap_or(u32::MAX)).await?;
            states.push(LoopState {
                name: found.name.clone(),
                manifest: loops::load(found, &directory).map(|snapshot| snapshot.manifest),
                last_ended: recent.into_iter().find(|run| run.state.is_over()),
                open_findings: tx.findings(&found.name).await?.len(),
                active,
            });
        }
        match only {
            Some(name) if states.is_empty() => Err(loops::no_such_loop(name, &all).into()),
            _ => Ok(states),
        }
    }

    async fn status(&self, tx: &mut Tx, only: Option<&str>, reader: Reader) -> Result<Reply> {
        let loops = self.loop_states(tx, only).await?;
        let mut troubles =
            Troubles { escalations: tx.open_escalations().await?, locked: tx.host_claims().await?, own: Vec::new() };
        troubles.locked.retain(|claim| claim.kind == ClaimKind::Unknown);
        troubles
            .escalations
            .retain(|each| each.run.as_ref().zip(only).is_none_or(|(run, name)| run.loop_name.as_str() == name));
        let served = self.is_served()?;
        troubles.own.extend((!served).then(|| "`loopbot serve` is not running, so nothing reaches chat.".to_owned()));
        for (platform, why) in locked(&self.links_down).iter() {
            troubles.own.push(format!("The link to {} is down: {why}", platform.title()));
        }
        for backlog in tx.backlog().await? {
            let (count, platform) = (text::count(backlog.count, "message"), backlog.platform.title());
            troubles.own.push(format!("{count} not yet delivered to {platform}: {}", backlog.error));
        }
        let escalations = troubles.escalations.iter().map(|each| {
            json!({"id": each.id, "run": each.run.as_ref().map(|run| run.id), "cause": each.cause.key(), "at": each.raised_at})
        });
        let json = json!({
            "serving": served, "warnings": troubles.own, "escalations": escalations.collect::<Value>(),
            "locked_hosts": troubles.locked.iter().map(|claim| &claim.host).collect::<BTreeSet<_>>(),
            "loops": loops.iter().map(loop_json).collect::<Value>(),
        });
        Ok(Reply { message: cards::overview(&loops, &troubles, only.is_some(), reader), json })
    }

    async fn show(&self, tx: &mut Tx, id: RunId) -> Result<Reply> {
        let (stored, directory) = (tx.run(id).await?, self.directory());
        let run = &stored.run;
        let mut decisions: Vec<_> =
            run.gates.iter().flat_map(|gate| gate.decisions.iter().map(move |each| (gate, each))).collect();
        decisions.sort_by_key(|(_, decision)| decision.at);
        let decisions = decisions.into_iter().map(|(gate, each)| {
            json!({
                "verdict": each.verdict, "by": each.by.name, "via": each.by.via, "note": each.note,
                "plan_sha256": gate.sha256, "at": each.at, "gate": gate.id,
            })
        });
        let report = RunFolder::new(&self.setup.data_dir, id).path().join("report.html");
        let more = json!({
            "detail": run.ended().map(|ending| &ending.detail), "params": run.params,
            "parent": run.parent.as_ref().map(|parent| parent.id), "decisions": decisions.collect::<Value>(),
            "gates": run.gates.iter().map(gate_json).collect::<Value>(),
            "report": report.exists().then(|| report.to_string_lossy()),
            // No kind of step calls a model.
            "usage": {"tokens": 0, "spend_usd": 0.0},
        });
        let message = cards::show(View { run, manifest: &stored.snapshot.manifest, directory: &directory });
        Ok(Reply { message, json: merged(run_json(&run.summary()), more) })
    }

    async fn logs(&self, tx: &mut Tx, id: RunId, depth: Depth) -> Result<Reply> {
        let (folder, name) = (RunFolder::new(&self.setup.data_dir, id), tx.run(id).await?.run.name());
        let all = folder.logs().map_err(file_error(folder.path()))?;
        let has_output = |log: &&loopbot_runner::Log| log.path.metadata().is_ok_and(|file| file.len() > 0);
        let chosen: Vec<_> = all.iter().filter(|log| depth != Depth::Chat || has_output(log)).collect();
        let (most, bytes) = if depth == Depth::Chat { (4, 800) } else { (usize::MAX, u64::MAX) };
        let (mut sections, mut json) = (Vec::new(), Vec::new());
        for log in &chosen[chosen.len().saturating_sub(most)..] {
            let output = log.tail(bytes).map_err(file_error(&log.path))?;
            json.push(json!({"step": log.step, "host": log.host, "path": log.path.to_string_lossy(), "text": output}));
            let host = log.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
            sections.push((format!("{}{host}", log.step), output));
        }
        Ok(Reply { message: cards::logs(&name, &sections, chosen.len()), json: json.into() })
    }
}
