//! `run`, `script`, `builtin` and `agent` steps: their code, their hosts, and what becomes of their output.

use std::path::Path;
use std::sync::LazyLock;

use loopbot_model::expr::Scope;
use loopbot_model::{Builtin, Code, ForEach, OutputKind, text};
use regex::Regex;
use serde_json::Value;

use super::{Context, is_identifier, top};
use crate::folder::{self, Folder};
use crate::outline::{Kind, Placed};
use crate::problem::Problems;
use crate::read::At;
use crate::values::{Names, SchemaSource};
use crate::{build, yaml};

/// This matches only templates that use loopbot's own names, since `docker ps --format '{{.Names}}'` is a valid
/// command.
static OUR_TEMPLATE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"\{\{-?\s*(?:(?:params|steps|findings|host|trigger|item|run|feedback)[.\[][^{}\n]*|(?:round|item|memory)\s*)\}\}";
    Regex::new(pattern).expect("the pattern is valid")
});

pub(super) fn check(context: &Context, step: &Placed, folder: &mut Folder, problems: &mut Problems) {
    top::check_env(&step.keys.env, problems);
    if let Some(run) = step.keys.run.get()
        && let Some(template) = OUR_TEMPLATE.find(run).map(|found| found.as_str())
    {
        let help = format!("Pass the value in `env: {{ VALUE: \"{template}\" }}`, and write `\"$VALUE\"` here.");
        let message = "`run` is never a template, so the shell gets this as it is";
        problems.warning(problems.narrow(run.span, template), message, help);
    }
    if let Some(path) = step.keys.script.get() {
        folder.take_script(path, problems);
    }
    if let Some(builtin) = step.keys.builtin.get() {
        check_builtin(builtin, step, problems);
    }
    check_hosts(context, step, problems);
    check_source(context, step, problems);
    check_artifact(context, step, problems);
    check_many(step, problems);
    check_retry(step, problems);
    check_outputs(context, step, problems);
}

/// `builtin` is the step's own code, or one of its fallbacks.
pub(super) fn check_builtin(builtin: &At<Builtin>, step: &Placed, problems: &mut Problems) {
    let name = builtin.value;
    let output = builtin.output();
    if !step.may_output(output) {
        let message = format!("`{name}` gives `output: {output}`, and this step asks for something else");
        problems.error(builtin.span, message, format!("Write `output: {output}`."));
    }
    if !step.on_each_host() && step.keys.host.is_absent() {
        let help = "Add `each_host: true`.";
        problems.error(builtin.span, format!("`{name}` looks at a host, and this step names none for it"), help);
    }
    let is_unused =
        |key: &str| matches!(key, "env" | "secrets" | "outputs" | "for_each") && !step.keys.builtin.is_absent();
    for (key, span) in step.keys.written.iter().filter(|(key, _)| is_unused(key)) {
        let help = "Remove it. A built-in step takes its settings from the loop's params and the host's vars.";
        problems.error(span, format!("a built-in step takes no `{key}`"), help);
    }
}

/// Reports keys that need a single result, on a step that has one for each host or item.
fn check_many(step: &Placed, problems: &mut Problems) {
    let keys = step.keys;
    if let Some(memory) = keys.memory.get().filter(|it| it.value && (step.on_each_host() || !keys.for_each.is_absent()))
    {
        problems.error(
            memory.span,
            "only a step with one result can write `memory`",
            "Sum its results up in a later step.",
        );
    }
    let Some(each) = keys.for_each.get() else { return };
    if step.on_each_host() {
        let help = "Keep one. To choose a host for each item, write `host: \"{{ item }}\"`.";
        problems.error(each.span, "this step has both `for_each` and `each_host`", help);
    }
    if !keys.plan.is_absent() {
        problems.error(
            each.span,
            "a `plan` step takes no `for_each`",
            "For a plan on each host, use `each_host: true`.",
        );
    } else if let Some(output) = keys.output.get().filter(|output| output.value != OutputKind::Json) {
        let help = "Use `output: json`, and put the results together in a later step.";
        problems.error(output.span, format!("a step with `for_each` cannot have `output: {}`", output.value), help);
    }
    if each.items.0.written().len() > ForEach::MOST_ITEMS {
        problems.error(each.span, format!("`for_each` has more than {} items", ForEach::MOST_ITEMS), "Split it up.");
    }
}

fn check_retry(step: &Placed, problems: &mut Problems) {
    let Some(retry) = step.keys.retry.value() else { return };
    if let Some(backoff) = retry.backoff.get().filter(|backoff| backoff.0 < 1.0 || retry.delay.is_absent()) {
        problems.error(
            backoff.span,
            "`backoff` must be at least 1, and needs a `delay`",
            "Write `delay: 5s, backoff: 2`.",
        );
    }
    if let Some(codes) = retry.exit_codes.get().filter(|_| !step.keys.agent.is_absent()) {
        problems.error(codes.span, "an agent has no exit code", "Remove `exit_codes`.");
    }
}

fn check_outputs(context: &Context, step: &Placed, problems: &mut Problems) {
    let Some(outputs) = step.keys.outputs.get() else { return };
    for name in outputs.0.items.iter().filter(|name| !is_identifier(name)) {
        let help = "Use letters, digits and `_`, and start with a letter.";
        problems.error(name.span, format!("`{}` cannot be the name of an output", name.value), help);
    }
    let is_sandboxed = context.outline.steps.iter().any(Placed::edits);
    let clash =
        step.keys.written.iter().find(|(key, _)| matches!(*key, "agent" | "output" | "schema" | "host" | "each_host"));
    if let Some(what) = clash.map(|(key, _)| format!("`{key}`")).or(is_sandboxed.then(|| "a worktree's sandbox".into()))
    {
        problems.error(
            outputs.span,
            format!("`outputs` does not go with {what}"),
            "Print JSON, and use `output: json`.",
        );
    }
}

fn check_hosts(context: &Context, step: &Placed, problems: &mut Problems) {
    let keys = step.keys;
    let hosts = &context.manifest.hosts;
    let each_host = keys.each_host.get().filter(|each| each.value);
    let plan = keys.output.get().filter(|output| output.value == OutputKind::Plan);
    if let Some(each_host) = each_host.filter(|_| keys.host.get().is_some()) {
        problems.error(each_host.span, "this step has both `each_host` and `host`", "Keep one.");
    }
    let uses = [
        each_host.map(|each| (each.span, "`each_host`")),
        keys.host.get().map(|host| (host.span, "`host`")),
        plan.map(|plan| (plan.span, "a plan")),
    ];
    if let Some((span, what)) = uses.into_iter().flatten().next()
        && (hosts.is_absent() || hosts.value().is_some_and(Names::is_empty))
    {
        let help = "List the hosts or groups that it may touch at the top, as in `hosts: [fleet]`.";
        problems.error(span, format!("{what} needs the loop to have `hosts`"), help);
    }
    if let (Some(host), Some(allowed)) = (keys.host.get(), context.hosts())
        && host.references().0.is_empty()
        && let Ok(name) = host.render(&Scope::new(&Value::Null))
        && !allowed.contains(name.trim())
    {
        problems.error(host.span, format!("`{name}` is not one of the loop's hosts"), text::suggest(&name, &allowed));
    }
}

/// An inspection resolves whatever it does not report, so two that share a source would undo each other.
fn check_source(context: &Context, step: &Placed, problems: &mut Problems) {
    let source = &step.keys.source;
    if let Some(source) = source.get().filter(|_| !step.may_output(OutputKind::Findings)) {
        let help = "Add `output: findings`, or remove it.";
        problems.error(source.span, "`source` names an inspection, and this step is not one", help);
    }
    let inspects = |step: &Placed| step.kind == Some(Kind::Task) && step.output() == Some(OutputKind::Findings);
    let Some(code) = what_it_does(step).filter(|_| inspects(step) && source.is_absent()) else { return };
    let others = || {
        let inspections = context.outline.steps.iter().filter(|other| inspects(other));
        inspections.filter_map(|other| Some((other, what_it_does(other)? == code)))
    };
    if let Some((first, false)) = others().find(|(other, _)| other.keys.source.is_absent()) {
        let message = format!("`{}` and `{}` are different inspections, and neither has a `source`", first.id, step.id);
        let help = "Give each a `source` (the same, if they report the same), or one resolves the other's findings.";
        problems.error(step.span, message, help);
    } else if let Some((twin, name)) =
        others().find_map(|(other, same)| Some((other.id, other.keys.source.value().filter(|_| same)?)))
    {
        let message =
            format!("`{}` has the code of `{twin}` but not its `source`, so it cannot resolve its findings", step.id);
        problems.warning(step.span, message, format!("Add `source: {name}`, or a source of its own."));
    }
}

fn what_it_does(step: &Placed) -> Option<Code> {
    let keys = step.keys;
    let Some(agent) = keys.agent.value() else { return build::code(&keys.run, &keys.script, &keys.builtin) };
    let inline = agent.prompt.value().map(|prompt| Code::Text(prompt.source().to_owned()));
    inline.or_else(|| agent.prompt_file.value().cloned().map(Code::File))
}

fn check_artifact(context: &Context, step: &Placed, problems: &mut Problems) {
    let Some(written) = step.keys.artifact.get() else { return };
    let Some(path) = folder::within(written).filter(|_| !written.ends_with('/')) else {
        let message = format!("the artifact `{}` is not a file inside the run's folder", written.value);
        return problems.error(written.span, message, "Use a relative name, such as `report.txt`.");
    };
    let clashes = |other: String| Path::new(&path).starts_with(&other) || Path::new(&other).starts_with(&path);
    let mut earlier = context.outline.steps[..step.index].iter();
    if let Some(other) =
        earlier.find(|other| other.keys.artifact.value().and_then(|it| folder::within(it)).is_some_and(clashes))
    {
        let message = format!("the artifact `{path}` would overwrite that of `{}`", other.id);
        problems.error(written.span, message, "Give each a name of its own.");
    }
}

/// The step's JSON Schema, if it has one that compiles.
pub(super) fn schema(step: &Placed, folder: &mut Folder, problems: &mut Problems) -> Option<Value> {
    let At { span, value: source } = step.keys.schema.get()?;
    let (schema, what) = match source {
        SchemaSource::Inline(schema) => (schema.clone(), "this".to_owned()),
        SchemaSource::File(path) => {
            (schema_file(&At { span: *span, value: path.clone() }, folder, problems)?, format!("`{path}`"))
        }
    };
    if let Err(error) = jsonschema::validator_for(&schema) {
        let help = match error.instance_path().to_string() {
            place if place.is_empty() => "Correct it. A `$ref` may point only within the schema.".into(),
            place => format!("Correct it at `{place}`."),
        };
        problems.error(*span, format!("{what} is not a valid JSON Schema: {error}"), help);
        return None;
    }
    Some(schema)
}

fn schema_file(path: &At<String>, folder: &mut Folder, problems: &mut Problems) -> Option<Value> {
    let mut inner = Problems::new(Path::new(&path.value), &folder.text(path, "schema", problems)?);
    let tree = yaml::parse(&mut inner);
    let Some(first) = inner.in_line_order().into_iter().next() else { return tree?.to_json() };
    let (message, help) = match first.line {
        Some(line) => (format!("in `{}`, line {line}: {}", path.value, first.message), first.help),
        None => (format!("the schema `{}` is empty", path.value), "Write one like `{ \"type\": \"object\" }`.".into()),
    };
    problems.error(path.span, message, help);
    None
}
