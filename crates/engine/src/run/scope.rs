//! What expressions can read, and the environment that steps get.

use std::collections::BTreeMap;

use loopbot_model::expr::{References, Scope};
use loopbot_model::{
    Attempt, CowValue, Decision, Feedback, GateState, HostName, Intake, OpenFinding, Output, Progress, Reach, Reason,
    Step, StepId, StepResult, Task, downstream, text,
};
use serde_json::{Value, json};

use crate::run::machine::RunMachine;

impl RunMachine<'_> {
    /// Builds the values that the expressions of `step` can read. The large ones are built only if `references` read
    /// them.
    pub fn scope(&self, step: &StepId, references: &References, attempt: Option<&Attempt>) -> Scope {
        let read = |id: &StepId| references.touch(&format!("steps.{id}"));
        let results = self.run.results.iter().filter(|(id, _)| read(id));
        let typed: Vec<_> = self.manifest.typed_params(&self.run.params).into_iter().map(|(name, _)| name).collect();
        let by = self.run.trigger.person().map(|actor| &actor.name);
        let mut values = json!({
            "params": self.run.params,
            "findings": {},
            "round": self.round_of(step),
            "trigger": {"kind": self.run.trigger.kind(), "by": by, "typed": typed},
        });
        if references.touch("steps") {
            let is_for_a_plan = self.manifest.step(step).is_some_and(Step::is_a_written_plan);
            let each = results.map(|(id, result)| (id, step_value(result, is_for_a_plan)));
            values["steps"] = json!(each.collect::<BTreeMap<_, _>>());
        }
        if let Some(body) = self.run.body.as_deref().filter(|_| references.touch("trigger.body")) {
            values["trigger"]["body"] = body.clone();
        }
        if references.touch("findings.open") {
            values["findings"]["open"] = self.open_findings().into_iter().map(finding_value).collect();
        }
        if references.touch("findings.next") {
            values["findings"]["next"] = self
                .next_finding_on(step, attempt.and_then(|attempt| attempt.host.as_ref()))
                .map_or(Value::Null, finding_value);
        }
        if references.touch("run") {
            values["run"] = self.run_value();
        }
        if references.touch("feedback") {
            values["feedback"] = self.feedback_value(step);
        }
        if references.touch("memory") {
            values["memory"] = json!(self.shared.state.memory);
        }
        if let Some(item) = attempt.and_then(|attempt| attempt.item.as_ref()) {
            values["item"] = item.value.clone();
        }
        let host = attempt.and_then(|attempt| attempt.host.as_ref());
        if let Some((name, host)) = host.and_then(|name| self.context.config.hosts.get_key_value(name)) {
            values["host"] = json!({"name": name, "vars": host.vars});
        }
        let mut scope = Scope::new(&values).with_typed(typed);
        for name in ["steps", "findings", "item", "memory"] {
            scope.note_alterations(name, &values[name]);
        }
        scope.note_alterations("trigger.body", &values["trigger"]["body"]);
        scope
    }

    fn run_value(&self) -> Value {
        let run = &self.run;
        let reason = self.run.ending.as_ref().map(|ending| ending.reason);
        json!({
            "id": run.id, "number": run.number, "loop": run.loop_name,
            "dir": self.context.config.run_dir(run.id).to_string_lossy(),
            "ok": reason.map(|reason| reason.state().is_success()), "state": reason.map(Reason::state), "reason": reason,
        })
    }

    fn feedback_value(&self, step: &StepId) -> Value {
        let feedback = self.manifest.step(step).and_then(|step| self.feedback_for(step));
        let push_backs = feedback.map(|feedback| self.push_backs_of(feedback)).unwrap_or_default();
        let one = |each: &&Decision| json!({"notes": each.note, "by": each.by.name, "at": each.at});
        let mut value = push_backs.last().map_or_else(|| json!({"notes": "", "by": "", "at": ""}), one);
        value["count"] = push_backs.len().into();
        value["history"] = push_backs.iter().map(one).collect();
        value
    }

    /// Returns a gate's push-backs in this round, oldest first.
    pub fn push_backs_of(&self, feedback: &Feedback) -> Vec<&Decision> {
        let gates = self.run.cards().filter(|gate| gate.step == feedback.gate && gate.state == GateState::PushedBack);
        let mut all: Vec<_> = gates.filter_map(|gate| gate.decisions.last()).collect();
        all.split_off(all.len().saturating_sub(feedback.count as usize))
    }

    /// Returns the round that a step is in, or that a repeat has reached. It is zero outside any repeat.
    pub fn round_of(&self, step: &StepId) -> u32 {
        let around = self.manifest.repeat_around(step).map(|repeat| &repeat.id);
        let round = |id| if let Some(Progress::Repeating(round)) = self.run.steps.get(id) { Some(round) } else { None };
        round(step).or_else(|| around.and_then(round)).map_or(0, |round| round.number)
    }

    /// Whether any expression of the loop reads this path.
    pub fn is_read(&self, path: &str) -> bool {
        let of_steps = self.manifest.all_steps().into_iter().map(Step::reads);
        of_steps.chain(self.manifest.env.values().map(|each| each.references())).any(|read| read.touch(path))
    }

    /// Returns the `LOOP_*` variables that every job gets.
    pub fn own_env(&self, host: Option<&HostName>) -> BTreeMap<String, String> {
        let host = host.map(|name| ("LOOP_HOST", name.to_string()));
        let all = [("LOOP_NAME", self.run.loop_name.to_string()), ("LOOP_RUN_ID", self.run.id.to_string())];
        all.into_iter().chain(host).map(|(name, value)| (name.to_owned(), value)).collect()
    }

    pub fn step_env(&self, step: &Step, task: &Task, attempt: &Attempt) -> Result<BTreeMap<String, String>, String> {
        let host = attempt.host.as_ref();
        // The loop's `env` serves all of its steps, so a value that cannot apply to this one is left out.
        let applies = |read: References| {
            (host.is_some() || !read.touch("host")) && (!names_next(&read) || self.takes_next_from_loop_env(step))
        };
        let mut templates: BTreeMap<_, _> = self.manifest.env.iter().filter(|(_, t)| applies(t.references())).collect();
        templates.extend(&task.env);
        let mut env = self.own_env(host);
        for (name, template) in templates {
            let scope = self.scope(&step.id, &template.references(), Some(attempt));
            let value = template.render(&scope).map_err(|why| self.explain(name, template.references(), why))?;
            env.insert(name.clone(), value);
        }
        if let Some(Intake::Watermark { .. }) = self.intake_at(step) {
            env.insert("LOOP_WATERMARK".into(), self.shared.state.intake.watermark.clone().unwrap_or_default());
        }
        if let Some(feedback) = self.feedback_for(step) {
            env.insert("LOOP_FEEDBACK".into(), feedback.notes.clone());
            env.insert("LOOP_PUSH_BACKS".into(), feedback.count.to_string());
        }
        Ok(env)
    }

    /// The push-back that this step is being done again for.
    pub fn feedback_for(&self, step: &Step) -> Option<&Feedback> {
        let redone = |gate: &StepId| {
            let target = self.manifest.step(gate).and_then(Step::as_gate).and_then(|gate| gate.push_back.as_ref());
            let redone = target.map(|target| downstream(self.manifest.siblings(gate), target)).unwrap_or_default();
            redone.contains(&step.id) || self.repeats_around(&step.id).iter().any(|repeat| redone.contains(*repeat))
        };
        self.run.feedback.iter().rfind(|feedback| redone(&feedback.gate))
    }

    /// Whether this step reads `findings.next` through the loop's `env`. An inspection never does, because it runs
    /// before there is a next finding.
    pub fn takes_next_from_loop_env(&self, step: &Step) -> bool {
        let named = || self.manifest.env.values().any(|template| names_next(&template.references()));
        !step.inspects() && !step.is_a_written_plan() && self.manifest.repeat_around(&step.id).is_some() && named()
    }

    /// Whether this is a `plan` step for each host, in a repeat that works on findings. It then plans only where the
    /// round's finding is, even if it reads nothing of that finding.
    pub fn plans_where_the_finding_is(&self, step: &Step, task: &Task) -> bool {
        let around = self.manifest.repeat_around(&step.id);
        step.is_a_written_plan() && task.plans_for_each_host() && around.is_some_and(|it| it.reads().touch("findings"))
    }

    pub fn explain(&self, name: &str, read: References, why: String) -> String {
        let too_long = |(id, result): &(&StepId, &CowValue<StepResult>)| {
            result.stdout.is_none() && read.0.contains(&format!("steps.{id}.stdout"))
        };
        match self.run.results.iter().find(too_long) {
            Some((id, _)) => {
                format!("`{name}` reads the stdout of {id}, which is over 64 KiB; pass it as an `artifact`")
            }
            None if self.run.body.is_none() && read.0.iter().any(|path| path.starts_with("trigger.body")) => {
                format!("`{name}` reads `trigger.body`, and no webhook started this run")
            }
            None => format!("`{name}` cannot be filled in: {why}"),
        }
    }

    /// Returns the repeats that hold a step, innermost first.
    pub fn repeats_around(&self, step: &StepId) -> Vec<&StepId> {
        let outer = |step: &StepId| self.manifest.repeat_around(step).map(|repeat| &repeat.id);
        std::iter::successors(outer(step), |repeat| outer(repeat)).collect()
    }

    /// Returns how to reach a host, if both this run and the current config count it among the loop's hosts.
    pub fn reach(&self, host: &HostName) -> Result<Reach, String> {
        let known = self.context.config.host_among(host, &self.manifest.hosts);
        known.filter(|_| self.run.hosts.contains(host)).map(|host| host.reach.clone()).ok_or_else(|| {
            let host = text::one_line(host.as_str(), 80);
            format!("`{host}` is not one of this loop's `hosts` ({})", text::list(&self.manifest.hosts, 8))
        })
    }
}

/// Whether an expression names `findings.next`. This is stricter than `touch`, so that showing all of `findings` claims
/// nothing.
pub(crate) fn names_next(references: &References) -> bool {
    references.0.iter().any(|name| name == "findings.next" || name.starts_with("findings.next."))
}

fn finding_value(open: &OpenFinding) -> Value {
    let mut value = json!(open.finding);
    value["source"] = json!(open.source);
    // Stored findings leave these out when they are empty.
    (value["labels"], value["annotations"]) = (json!(open.finding.labels), json!(open.finding.annotations));
    value["url"] = json!(open.finding.url);
    value
}

fn output(result: &StepResult) -> Value {
    match &result.output {
        Some(Output::Findings(findings)) => json!(findings),
        Some(Output::Plan(plan)) => json!(plan),
        Some(Output::NoPlan(none)) => json!(none),
        Some(Output::Json(value)) => value.clone(),
        None => Value::Null,
    }
}

/// Whether a step's stdout is empty only because it was skipped or has failed.
pub(crate) fn has_no_output(result: &StepResult) -> bool {
    (result.skipped || !result.ok) && result.stdout.as_deref().is_some_and(str::is_empty)
}

/// A plan gets no stdout from a step that has none, so that `/var/{{ steps.look.stdout }}` cannot become `/var/`.
fn step_value(result: &StepResult, is_for_a_plan: bool) -> Value {
    let step_value = |result: &StepResult| step_value(result, is_for_a_plan);
    let by_host = |value: &dyn Fn(&StepResult) -> Value| {
        Value::Object(result.hosts.iter().map(|(host, each)| (host.to_string(), value(each))).collect())
    };
    let mut value = json!({
        "ok": result.ok,
        "skipped": result.skipped,
        "exit_code": result.exit_code,
        "output": if result.hosts.is_empty() { output(result) } else { by_host(&output) },
        "hosts": by_host(&step_value),
    });
    if let Some(items) = &result.items {
        value["output"] = items.iter().map(output).collect();
        value["items"] = items.iter().map(step_value).collect();
    }
    if let Some(stdout) = result.stdout.as_ref().filter(|_| !(is_for_a_plan && has_no_output(result))) {
        value["stdout"] = json!(stdout);
    }
    value
}
