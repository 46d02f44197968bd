//! The steps that `--gate` and `--apply` name, and the plan between them, which is made from the runbook's own.

use serde_json::{Value, json};

use super::agent::moved;
use super::book::{At, Book, Output, Role, Step, result};
use super::evidence::with_evidence;
use super::prose;
use super::steps::{ManifestStep, Writer, quoted};
use crate::template;
use crate::write::Map;

const COMMANDS: &[&str] = &["commands", "command"];
const HOST: &[&str] = &["host", "hostname", "target_host", "target", "server"];
const TITLE: &[&str] = &["title", "issue", "summary", "action", "description"];
const WHY: &[&str] = &["why", "reason", "rationale", "root_cause"];
const RISKS: [&str; 3] = ["low", "medium", "high"];

/// Returns the schema and each of its alternatives, whether it lists them in `oneOf`, `anyOf` or `allOf`.
fn shapes(schema: &Value) -> Vec<&Value> {
    let choices = ["oneOf", "anyOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    let all = [schema].into_iter().chain(choices);
    all.map(|shape| shape["$ref"].as_str().and_then(|to| schema.pointer(to.strip_prefix('#')?)).unwrap_or(shape))
        .collect()
}

/// The first of these fields that a file may have, with its schema.
fn field<'o>(output: &'o Output, names: &[&'static str]) -> Option<(&'static str, &'o Value)> {
    let shapes = shapes(&output.schema.as_ref()?.json);
    let is_required =
        |shape: &Value, name| shape["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name));
    let has = |shape: &&&Value, name| shape["properties"].get(name).is_some() || is_required(shape, name);
    names
        .iter()
        .find_map(|name| shapes.iter().find(|shape| has(shape, *name)).map(|shape| (*name, &shape["properties"][name])))
}

fn plan_of<'s>(step: &'s Step) -> Option<&'s Output> {
    step.outputs.iter().find(|output| field(output, COMMANDS).is_some())
}

/// Finds the step that plans for a gate. Among the earlier steps that write commands, that is the one whose file the
/// gate names, or else the latest.
pub(super) fn planner(book: &Book, gate: At) -> Option<At> {
    let is_beside =
        |at: &At| book.steps[*at].around == book.steps[gate].around && book.steps[*at].role == Role::AsWritten;
    let plans =
        || book.before(gate).into_iter().filter(is_beside).filter_map(|at| Some((at, plan_of(&book.steps[at])?)));
    plans().find(|(_, plan)| prose::names(&book.steps[gate].text, &plan.file)).or(plans().next()).map(|(at, _)| at)
}

/// Whether the planner's schema allows an answer with no commands at all.
fn may_have_no_plan(book: &Book, planner: At) -> bool {
    let required = plan_of(&book.steps[planner]).and_then(|plan| plan.schema.as_ref()?.json["required"].as_array());
    !required.into_iter().flatten().any(|name| COMMANDS.iter().any(|commands| name == commands))
}

impl Writer<'_> {
    pub fn gate(&mut self, at: At, planner: Option<At>) -> Vec<ManifestStep> {
        let book = self.book;
        let step = &self.book.steps[at];
        let id = &step.id;
        let words = format!(
            "`{id}` is a gate: the loop's approvers decide, in chat or at a terminal, within 24 hours. It writes no \
             files. Reject ends the run, and nothing after the gate runs."
        );
        book.notes.differs(step.span, words);
        // The gate is optional in two cases. A round with no plan must still inspect again, or a healthy fleet could
        // never meet the goal. And if a condition skips the gate, the steps of another branch must still run, because
        // they follow it in the list without depending on it.
        let may_not_ask =
            book.may_be_skipped(at) || planner.is_some_and(|at| step.around.is_some() && may_have_no_plan(book, at));
        let optional = may_not_ask.then_some(true);
        let Some((planner, plan)) = planner.and_then(|at| Some((&book.steps[at], plan_of(&book.steps[at])?))) else {
            let question = [step.description, if step.is_agent() { step.text.trim() } else { "" }];
            let question = question.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n");
            let question = if question.is_empty() { format!("Go on past step {id}?") } else { question };
            let (mut row, evidence) = self.handed(at, &step.text);
            let prompt = with_evidence(book.with_params(&question, step.text_span), &evidence);
            let comment = if step.is_script() { format!("In place of:{}", quoted(&step.text)) } else { String::new() };
            row.push(
                ManifestStep::new(id)
                    .with("gate", Map::new().with("prompt", prompt).maybe("optional", optional))
                    .comment(comment),
            );
            return row;
        };
        let made = ManifestStep::new(book.new_id(&format!("{id}_plan")))
            .comment(format!("Spells {} as a plan. Its commands pass through unchanged.", plan.file))
            .with("env", Map::new().with("PLAN", self.as_a_plan(planner, plan)))
            .with("run", "printf '%s\\n' \"$PLAN\"")
            .with("output", "plan");
        let gate = Map::new().with("plan", &*made.id).with("push_back", &*planner.id).maybe("optional", optional);
        vec![made, ManifestStep::new(id).with("gate", gate)]
    }

    pub fn apply(&mut self, at: At, gate: At) -> ManifestStep {
        let step = &self.book.steps[at];
        let words = format!(
            "`{}` is done by the bot, and its prompt is not used. The approved commands run on the plan's host, exactly \
             as shown, up to the first that fails. Later agents are told how that went; no file is written.",
            step.id
        );
        self.book.notes.differs(step.span, words);
        ManifestStep::new(&step.id).with("apply", &*self.book.steps[gate].id)
    }

    /// Builds a template that turns the planner's answer into a loopbot plan. It also reads a loopbot plan's own
    /// fields, except `rule`, which a model must not set.
    fn as_a_plan(&self, planner: &Step, plan: &Output) -> String {
        let read = |names, own: &str, otherwise: &str| match field(plan, names).filter(|(name, _)| *name != own) {
            Some((name, _)) => format!("it.{name} | default(it.{own}){otherwise}"),
            None => format!("it.{own}{otherwise}"),
        };
        let commands = match field(plan, COMMANDS) {
            Some((name, schema)) if schema["type"] == "string" || name == "command" => {
                format!("[it.{name}] if it.{name} is string else it.{name} | default(it.commands) | default([])")
            }
            _ => "it.commands | default([])".into(),
        };
        let host = read(HOST, "host", &self.host_by_default(plan));
        let is_ours = |schema: &Value| {
            schema["enum"].as_array().is_some_and(|all| all.iter().all(|it| RISKS.iter().any(|ours| it == ours)))
        };
        let risk = match field(plan, &["risk"]) {
            Some((_, schema)) if is_ours(schema) => "it.risk | default('high')",
            _ => {
                self.book
                    .notes
                    .differs(plan.span, "A plan counts as high-risk unless its `risk` is `low` or `medium`.");
                "it.risk if it.risk | default('') in ['low', 'medium'] else 'high'"
            }
        };
        let title =
            read(TITLE, "title", &format!(" | default({})", template::string(&format!("The plan of {}", planner.id))));
        let why = match field(plan, &["expected_result"]) {
            Some(_) => format!(
                "'Expected: ' ~ it.expected_result if it.expected_result is defined else {}",
                read(WHY, "why", " | default(none)")
            ),
            None => read(WHY, "why", " | default(none)"),
        };
        let nothing = template::string(&format!("Step {} found nothing to do.", planner.id));
        let answer = result(plan.holder.as_deref().unwrap_or_default(), "output");
        let rollback = match field(plan, &["rollback"]) {
            Some((_, schema)) if schema["type"] != "array" => "[]",
            _ => "it.rollback | default([])",
        };
        format!(
            "\
{{% set it = {answer} or {{}} %}}
{{% set commands = {commands} %}}
{{% if it.done | default(false) or not commands %}}
  {{{{ {{'no_plan': it.no_plan | default({nothing})}} }}}}
{{% else %}}
  {{{{ {{'title': {title},
      'host': {host},
      'risk': {risk},
      'why': {why},
      'commands': commands,
      'precheck': it.precheck | default(none),
      'verify': it.verify | default(none),
      'rollback': {rollback}}} }}}}
{{% endif %}}
"
        )
    }

    /// Returns a Jinja filter that supplies the host, if the plan's schema names none.
    fn host_by_default(&self, plan: &Output) -> String {
        let book = self.book;
        let param =
            book.params.iter().find(|param| HOST.contains(&param.name.as_str())).map(super::params::Param::expression);
        let hosts = if book.options.hosts.is_empty() { &book.options.surroundings.hosts } else { &book.options.hosts };
        let only = if let [only] = &hosts[..] { Some(template::string(only)) } else { None };
        match param.or(only) {
            _ if field(plan, HOST).is_some() => String::new(),
            Some(host) => {
                book.notes.differs(plan.span, format!("This plan's schema names no host, so it runs on {host}."));
                format!(" | default({host})")
            }
            None => {
                let help = "Add `host` to its schema, or name one host with `--hosts`.";
                book.notes.refuse(
                    plan.span,
                    format!("`{}` does not say on which host its commands run", plan.file),
                    help,
                );
                String::new()
            }
        }
    }

    /// Writes a schema that also lets a planner answer with a loopbot plan, which can have checks and a rollback. It
    /// returns `None` if a script or a condition may read the planner's file, because they rely on the runbook's
    /// schema.
    pub fn schema_of_a_plan(&mut self, at: At) -> Option<String> {
        let book = self.book;
        let step = &self.book.steps[at];
        book.steps.iter().find(|gate| gate.role == Role::Gate(Some(at)))?;
        let plan = plan_of(step)?;
        let relies = |other: At| {
            let Step { text, needs, branches_from, .. } = &book.steps[other];
            let reads = || {
                needs.contains(&at)
                    || book.wanted(other, &self.with_what_it_calls(text), &[]).iter().any(|it| it.file == plan.file)
            };
            *branches_from == Some(at) || (book.steps[other].is_script() && reads())
        };
        if book.all().any(relies) {
            return None;
        }
        let words = format!(
            "`{}` may answer to its own schema, or with a loopbot plan, which can have a `precheck`, a `verify` and a \
             `rollback`. Its `host` must be one of the loop's, by its name in the config.",
            step.id
        );
        book.notes.differs(plan.span, words);
        let own = &plan.schema.as_ref()?.json;
        let text = json!({"type": "string"});
        let list = json!({"type": "array", "items": {"type": "string"}});
        let fields = json!({
            "title": text, "host": text, "risk": {"enum": RISKS}, "why": text, "finding": text,
            "precheck": text, "commands": list, "verify": text, "rollback": list,
        });
        let closed = |required: Value, fields| json!({"type": "object", "required": required, "properties": fields, "additionalProperties": false});
        let mut either = vec![moved(own, "#/anyOf/0"), closed(json!(["title", "host", "risk", "commands"]), fields)];
        either.extend(may_have_no_plan(book, at).then(|| closed(json!(["no_plan"]), json!({"no_plan": text}))));
        let mut schema = json!({"anyOf": either});
        if let Some(dialect) = own.get("$schema") {
            schema["$schema"] = dialect.clone();
        }
        Some(self.add_file("schemas", &format!("{}.answer.json", step.id), format!("{schema:#}\n")))
    }
}
