//! What `--json` prints. Fields may be added, and are never renamed or removed.

use loopbot_chat::cards;
use loopbot_chat::cards::{Costs, Listed};
use loopbot_model::{
    Answered, Attention, Author, Config, Cost, Escalation, Field, Freeze, Gate, LoopHealth, LoopName, OpenFinding,
    Overview, Presence, Run, RunSummary, Snooze, Usage, redact_json,
};
use serde_json::{Value, json};

/// The fields that a gate's `plan_sha256` or a decision covers.
const APPROVED: [&str; 5] = ["plan", "rollout", "diff", "artifacts", "answers"];

/// Redacts all but what people approve.
pub(crate) fn redact(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(redact),
        Value::Object(fields) => {
            let has_plan_digest = fields.contains_key("plan_sha256");
            for (name, field) in fields {
                match name.as_str() {
                    name if has_plan_digest && APPROVED.contains(&name) => {}
                    "gates" | "decisions" => redact(field),
                    name => redact_json(name, field),
                }
            }
        }
        other => redact_json("", other),
    }
}

pub(crate) fn run(run: &RunSummary) -> Value {
    json!({
        "id": run.name.id, "loop": run.name.loop_name, "number": run.name.number, "state": run.state,
        "reason": run.reason, "judged_by_model": run.is_judged, "rollback": run.is_rollback, "started_at": run.started_at, "ended_at": run.ended_at,
    })
}

pub(crate) fn freeze(freeze: &Freeze) -> Value {
    json!({"what": freeze.what, "until": freeze.until, "by": freeze.by.name, "why": freeze.why})
}

pub(crate) fn gate(run: &Run, gate: &Gate) -> Value {
    let rollout = gate.subject.rollout.as_ref().map(|rollout| {
        let part = |part: &Gate| json!({"plan": part.plan(), "result": part.result().map(ToString::to_string)});
        let hosts: Value = run.parts_of(gate).map(part).collect();
        json!({"hosts": hosts, "waves": rollout.waves, "max_failures": rollout.max_failures, "left_out": rollout.left_out})
    });
    json!({
        "rollout": rollout, "window": gate.subject.window.as_ref().map(|window| &window.name),
        "id": gate.id, "step": gate.step, "title": gate.title(), "prompt": gate.subject.prompt, "plan": gate.plan(),
        "planned_by": gate.planned_by(), "diff": gate.subject.diff.as_ref().map(|diff| &diff.patch),
        "artifacts": gate.subject.artifacts, "form": gate.subject.form.0.iter().map(field).collect::<Value>(),
        "plan_sha256": gate.sha256, "opened_at": gate.opened_at, "expires_at": gate.expires_at,
    })
}

fn field(Field { name, param }: &Field) -> Value {
    json!({
        "name": name, "type": param.kind, "description": param.description, "required": param.unless_given().is_none(),
        "default": param.default, "enum": param.choices,
    })
}

pub(crate) fn listed(state: &Listed) -> Value {
    let manifest = state.manifest.as_ref().ok();
    json!({
        "name": state.name, "error": state.manifest.as_ref().err(),
        "objective": manifest.map(|manifest| &manifest.objective), "autonomy": state.autonomy,
        "active": state.active.iter().map(run).collect::<Value>(), "last": state.last_ended.as_ref().map(run),
        "open_findings": state.open_findings, "paused": state.pause.is_some(),
    })
}

/// Describes a loop for `status`.
pub(crate) fn described(state: &Listed, config: &Config) -> Value {
    let contract = state.manifest.as_ref().ok().map(|manifest| manifest.contract_as_json(Some(config)));
    merged(listed(state), json!({"contract": contract, "memory": state.memory, "evidence": state.trust.proofs.len()}))
}

/// `tokens` and `spend_usd` are totals. The other two fields say how much of each is estimated.
pub(crate) fn usage(usage: Usage) -> Value {
    json!({
        "tokens": usage.tokens.total(), "spend_usd": usage.spend_usd(),
        "estimated_tokens": usage.tokens.estimated, "estimated_spend_usd": usage.spend.estimated as f64 / 1e6,
    })
}

fn period(costs: &[Cost]) -> Value {
    let each = costs.iter().map(|cost| merged(usage(cost.usage), json!({"loop": cost.loop_name, "agent": cost.agent})));
    merged(usage(cards::total(costs)), json!({"by_agent": each.collect::<Value>()}))
}

pub(crate) fn costs(costs: &Costs) -> Value {
    json!({"today": period(&costs.today), "last_30_days": period(&costs.month), "daily_cap": costs.daily_cap})
}

pub(crate) fn answer(Answered { step, attribution, at }: &Answered) -> Value {
    let model = if let Author::Agent { model, .. } = &attribution.author { model.as_ref() } else { None };
    json!({
        "step": step, "by": attribution.author.name(), "model": model, "fallback": !attribution.passed_over.is_empty(),
        "warnings": attribution.warnings(), "at": at,
    })
}

/// Lists the agents' tool calls, oldest first.
pub(crate) fn tool_calls(run: &Run) -> Value {
    let all = run.agent_jobs.iter().flat_map(|each| each.tool_calls.iter().map(move |look| (each, look)));
    all.map(|(each, look)| json!({"step": each.step, "agent": each.agent.name(), "call": look.call, "problem": look.problem})).collect()
}

pub(crate) fn merged(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}

/// Lists a run's votes and extensions, oldest first.
pub(crate) fn decisions(run: &Run) -> Value {
    let at_gates = run.cards().flat_map(|gate| {
        gate.decisions.iter().map(move |each| {
            let fields =
json!({
                "verdict": each.verdict, "note": each.note, "answers": each.answers, "plan_sha256": gate.sha256, "gate": gate.id,
            });
            (each.at, &each.by, fields)
        })
    });
    let extensions = run.extensions.iter().map(|each| {
        (
            each.at,
            &each.by,
            json!({"verdict": "extend", "note": null, "answers": {}, "plan_sha256": null, "gate": null}),
        )
    });
    let mut all: Vec<_> = at_gates.chain(extensions).collect();
    all.sort_by_key(|(at, ..)| *at);
    all.into_iter().map(|(at, by, fields)| merged(fields, json!({"by": by.name, "via": by.via, "at": at}))).collect()
}

pub(crate) fn finding(name: &LoopName, open: &OpenFinding, snooze: Option<&Snooze>) -> Value {
    let more = json!({
        "id": open.id().tag(), "loop": name, "seen": open.seen, "first_seen": open.first_seen, "last_seen": open.last_seen,
        "taken_by": if let Some(Attention::Taken(taken)) = &open.history.attention { Some(&taken.by.name) } else { None },
        "returns": open.history.returns.len(), "flapping": open.history.is_flapping(), "snoozed_until": snooze.map(|snooze| snooze.until),
    });
    merged(json!(open.finding), more)
}

pub(crate) fn escalation(each: &Escalation) -> Value {
    json!({
        "id": each.id, "loop": each.loop_name, "run": each.trouble.run.as_ref().map(|run| run.id),
        "cause": each.trouble.cause.key(), "status": each.status(), "count": each.count, "at": each.raised_at,
    })
}

fn loop_health(each: &LoopHealth) -> Value {
    let state = &each.state;
    json!({
        "loop": each.name, "missing": state.presence == Presence::Missing, "paused": state.pause.is_some(),
        "schedule": state.timetable.as_ref().map(|timetable| &timetable.schedule), "last_run": each.runs.first().map(run),
        "next_run": state.next_fire().filter(|_| state.pause.is_none()), "missed": state.missed_in_all,
        "skipped": state.skipped, "failure_streak": state.tally.failures_in_a_row,
    })
}

pub(crate) fn health(overview: &Overview) -> Value {
    json!({
        "warnings": overview.troubles, "loops": overview.loops.iter().map(loop_health).collect::<Value>(),
        "escalations": overview.escalations.iter().map(escalation).collect::<Value>(),
    })
}

pub(crate) fn digest(overview: &Overview) -> Value {
    let (checked, not_checked) = overview.hosts();
    let findings = overview.open().into_iter().chain(overview.snoozed());
    let findings = findings.map(|(each, open)| finding(&each.name, open, each.state.snooze_of(open, overview.now)));
    let more = json!({
        "usage": period(&overview.costs), "audit": overview.audit,
        "since": overview.since, "need_a_person": overview.things_that_need_a_person(), "hosts_checked": checked,
        "hosts_not_checked": not_checked, "findings": findings.collect::<Value>(),
        "fixed": overview.fixes().iter().map(|fix| json!({"title": fix.title, "host": fix.host, "approved_by": fix.approved_by, "at": fix.at})).collect::<Value>(),
    });
    merged(health(overview), more)
}

pub(crate) fn replica(lease: &loopbot_store::Lease) -> Value {
    let name = &lease.replica.name;
    let started_at = lease.replica.started_at;
    json!({"name": name, "started_at": started_at, "epoch": lease.epoch, "leads": lease.leads})
}
