//! Translates `human.task` and `approval` into gates, and sets the variables that a push-back gives to the steps that
//! it reruns.

use serde_json::json;

use super::Translator;
use super::chain::Chain;
use super::params::Param;
use super::scope::Scope;
use super::step::{Action, Gate, Step, artifact_path};
use super::value::{Value, Variables, result};
use crate::write::{Map, Yaml};

impl<'a> Translator<'a> {
    /// Adds the `wait` handler and the gate. `earlier` is the artifact of the step that the gate approves, if it has
    /// one.
    pub fn gate(
        &mut self,
        at: usize,
        id: &str,
        scope: &Scope<'a>,
        earlier: Option<&str>,
        chain: &mut Chain,
    ) -> Option<()> {
        let graph = self.graph;
        let step = &graph.steps[at];
        let gate = graph.steps[at].gate.as_ref()?;
        let is_human = matches!(step.action, Action::Human);
        self.waiting(step, scope, chain);
        if chain.links.is_empty() && graph.rewinds.contains(&Some(at)) {
            let keys = Map::new().with("run", "true").comment("A push-back cannot start at a gate, so it starts here.");
            chain.add(&self.ids.fresh(&format!("before_{id}")), keys);
        }
        let prompt = match gate.prompt {
            Some(prompt) => self.fill(prompt, scope)?.template(),
            None => Value::text(format!("Approve what {} has done?", step.name())).template(),
        };
        // The step ran first so that its result could be judged, so the prompt shows a command's output. An agent's
        // answer is attached through `earlier` instead.
        let prompt = match step.action {
            Action::Run(_) => {
                let printed = format!("{}.stdout | default('(too much to show here; see `logs`)')", result(&step.id));
                let end = format!(
                    "{{{{ '\\n\\nThe end of what it printed:\\n' ~ ({printed})[-2000:] if {printed} else '' }}}}"
                );
                prompt.trim_end().to_owned() + &end
            }
            _ => prompt,
        };
        let artifact = |field| {
            let path = artifact_path(field).and_then(|_| self.fill(field, scope))?;
            path.constant().map(String::from).or_else(|| field.must_be("a fixed path, with no reference"))
        };
        let artifacts: Vec<_> =
            gate.artifacts.iter().copied().filter_map(artifact).chain(earlier.map(Into::into)).collect();
        let first = |target: usize| {
            if target == at { chain.links.first().map(|it| it.id.clone()) } else { self.placed[target].first.clone() }
        };
        let push_back = graph.rewinds[at].and_then(first);
        let keys = Map::new()
            .with("prompt", prompt)
            .unless_empty("artifacts", artifacts)
            .unless_empty("form", Param::write_all(&gate.form))
            .maybe("push_back", push_back.as_ref())
            .maybe("max_push_backs", push_back.as_ref().map(|_| 100))
            .maybe("optional", step.continue_on.skipped.then_some(true))
            .with("expires", "30d");
        chain.add(id, Map::new().with("gate", keys).comment(step.description.filter(|_| is_human).unwrap_or_default()));
        tell(gate, is_human, push_back.is_some());
        Some(())
    }
}

fn tell(gate: &Gate, is_human: bool, has_push_back: bool) {
    let reject = if is_human { " They can also reject it, which ends the run." } else { "" };
    gate.at.differs(format!(
        "Only the config's approvers can answer this, in chat or at a terminal, within 30 days.{reject}"
    ));
    if has_push_back {
        let names: Vec<_> = gate
            .feedback
            .iter()
            .filter(|field| takes_notes(field, &gate.feedback))
            .map(|it| format!("`{}`", it.name))
            .collect();
        let scripts = if names.is_empty() { "`LOOP_FEEDBACK`".into() } else { names.join(" and in ") };
        gate.at.differs(format!(
            "A push-back, of which there can be 100, takes free text and no form. Commands find all of it in {scripts}, \
             and agents are given it in loopbot's own words."
        ));
    }
}

/// Whether this field receives a push-back's notes. The first text field does, and so does any field with no default.
/// The other fields keep their defaults.
fn takes_notes(field: &Param, all: &[Param]) -> bool {
    field.default.is_none() || all.iter().find(|other| other.is_text).is_some_and(|first| first.name == field.name)
}

/// Sets the variables that a push-back fills in. Until there is a push-back, each is empty or keeps its earlier value.
pub fn set_push_back(fields: &[Param], variables: &mut Variables) {
    let mut inputs = Vec::new();
    for field in fields {
        let given = match &field.default {
            Some(Yaml::Text(default) | Yaml::Bare(default)) if !takes_notes(field, fields) => {
                crate::template::string(default)
            }
            _ => "feedback.notes".into(),
        };
        let value = match variables.get(&field.name).map(Value::template) {
            None if given == "feedback.notes" => Value::of(&given),
            Some(before) if before.contains(&given) => Value::jinja(before),
            before => Value::jinja(format!(
                "{{% if feedback.count %}}{{{{ {given} }}}}{{% else %}}{}{{% endif %}}",
                before.unwrap_or_default()
            )),
        };
        variables.set(&field.name, value);
        inputs.push(format!("{}: {given}", json!(field.name)));
    }
    // The dashes drop the line breaks, so the JSON is one line.
    let one = |of: &str, iteration: &str| {
        let inputs = inputs.join(", ").replace("feedback.notes", &format!("{of}.notes"));
        format!(
            "{{\"iteration\": {{{{ {iteration} }}}}, \"by\": {{{{ {of}.by | tojson }}}}, \"at\": {{{{ {of}.at | tojson -}}}}\n  \
             , \"inputs\": {{{{ {{{inputs}}} }}}}"
        )
    };
    let whole = format!(
        "{{% if feedback.count -%}}\n  {}, \"history\": [\n{{%- for each in feedback.history -%}}\n  \
         {} }}{{{{ '' if loop.last else ', ' }}}}\n{{%- endfor %}}]}}{{% endif %}}",
        one("feedback", "feedback.count"),
        one("each", "loop.index"),
    );
    variables.set("DAG_PUSHBACK_ITERATION", Value::of("feedback.count or ''"));
    variables.set("DAG_PUSHBACK", Value::jinja(whole));
}

/// The file that a step's stdout is kept in for a push-back, or for the card that approves it.
pub fn kept_stdout(step: &Step) -> String {
    format!("{}.{}", step.id, if matches!(step.action, Action::Harness(_)) { "md" } else { "log" })
}
