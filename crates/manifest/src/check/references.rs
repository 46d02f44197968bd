//! Checks that expressions read only values that exist, and that are available by the time they are read.

use loopbot_model::expr::{Condition, Scope, Template, paths};
use loopbot_model::{ParamKind, text};

use super::Context;
use super::dashes::mend_dashes;
use crate::outline::{Kind, Placed};
use crate::problem::{Problems, Span};
use crate::read::{At, Field};
use crate::values::{Items, Map};

const ROOTS: &[&str] =
    &["params", "steps", "findings", "host", "round", "trigger", "item", "memory", "run", "feedback"];
const RESULT: &[&str] = &["ok", "exit_code", "stdout", "output", "skipped"];
const FINDING: &[&str] =
    &["key", "host", "severity", "title", "detail", "source", "rank", "labels", "annotations", "url"];

pub(super) fn check(context: &Context, problems: &mut Problems) {
    let top = Site { context, step: None, has_host: true, has_item: false, is_until: false, has_ended: false };
    top.env(&context.manifest.env, problems);
    for step in &context.outline.steps {
        let keys = step.keys;
        let site = Site { step: Some(step), has_host: false, ..top };
        if let Some(condition) = keys.condition.get() {
            site.condition(condition, problems);
        }
        if let Some(when) = keys.allow_failure.get() {
            Site { has_ended: true, ..site }.condition(when, problems);
        }
        if let Some(until) = keys.repeat.value().and_then(|repeat| repeat.until.get()) {
            Site { is_until: true, ..site }.condition(until, problems);
        }
        if let Some(prompt) = keys.gate.value().and_then(|gate| gate.prompt.get()) {
            site.template(prompt.source(), prompt.span, problems);
        }
        if matches!(step.kind, Some(Kind::Task) | None) {
            if let Some(At { span, value: Items(loopbot_model::Items::From(list)) }) =
                keys.for_each.value().map(|each| &each.items)
            {
                site.template(&format!("{{{{ {} }}}}", list.source()), *span, problems);
            }
            if let Some(first) = keys.agent.value().and_then(|agent| agent.first.get()) {
                site.template(first.source(), first.span, problems);
            }
            if let Some(host) = keys.host.get() {
                Site { has_host: false, ..Site::within(context, step) }.template(host.source(), host.span, problems);
            }
            Site::within(context, step).env(&keys.env, problems);
        }
    }
}

pub(super) fn check_prompt(context: &Context, step: &Placed, prompt: &Template, span: Span, problems: &mut Problems) {
    Site::within(context, step).template(prompt.source(), span, problems);
}

pub(super) fn check_plan<'t>(
    context: &Context,
    step: &Placed,
    condition: Option<&At<Condition>>,
    templates: impl Iterator<Item = &'t At<Template>>,
    problems: &mut Problems,
) {
    // A missing `host` is reported by itself.
    let site = Site { has_host: true, ..Site::within(context, step) };
    condition.into_iter().for_each(|condition| site.condition(condition, problems));
    for template in templates {
        site.template(template.source(), template.span, problems);
        if condition.is_none() {
            site.host_vars(template, problems);
        }
    }
}

/// Where an expression stands, which decides what it can see.
#[derive(Clone, Copy)]
struct Site<'a> {
    context: &'a Context<'a>,
    /// This is `None` in the top-level `env`.
    step: Option<&'a Placed<'a>>,
    has_host: bool,
    has_item: bool,
    is_until: bool,
    /// Whether the step has ended, so that the expression can read its result.
    has_ended: bool,
}

/// What is wrong with a path.
struct Wrong {
    /// How many parts of the path lead up to the mistake.
    depth: usize,
    message: String,
    help: String,
}

/// The type of value that a valid path leads to.
#[derive(PartialEq)]
enum ValueType {
    /// A boolean, or something that only a run can tell.
    Maybe,
    NoBoolean,
}

fn wrong<T>(depth: usize, message: impl Into<String>, help: impl Into<String>) -> Result<T, Wrong> {
    Err(Wrong { depth, message: message.into(), help: help.into() })
}

/// Returns `path[at]` if the path is that long. It is an error if that part is not one of `known`.
fn part<'p>(path: &[&'p str], at: usize, known: &[&str]) -> Result<Option<&'p str>, Wrong> {
    match path.get(at) {
        Some(part) if !known.contains(part) => {
            wrong(at + 1, format!("`{}` has no `{part}`", path[..at].join(".")), text::suggest(part, known))
        }
        part => Ok(part.copied()),
    }
}

/// The first `length` parts name text, a number, a boolean or a list, so nothing can follow them.
fn leaf(path: &[&str], length: usize, leads: ValueType) -> Result<ValueType, Wrong> {
    let Some(extra) = path.get(length) else { return Ok(leads) };
    let whole = path[..length].join(".");
    wrong(length + 1, format!("`{whole}` has no `{extra}`"), format!("Use a filter, as in `{whole} | length`."))
}

impl<'a> Site<'a> {
    /// Builds the site of a template that is filled in once for each of a step's hosts or items.
    fn within(context: &'a Context<'a>, step: &'a Placed<'a>) -> Self {
        let has_host = step.on_each_host() || step.keys.each_host.is_broken() || !step.keys.host.is_absent();
        Self {
            context,
            step: Some(step),
            has_host,
            has_item: !step.keys.for_each.is_absent(),
            is_until: false,
            has_ended: false,
        }
    }

    fn env(&self, env: &Field<Map<Template>>, problems: &mut Problems) {
        for template in env.entries().iter().filter_map(|named| named.field.get()) {
            self.template(template.source(), template.span, problems);
            self.host_vars(template, problems);
        }
    }

    fn condition(&self, condition: &At<Condition>, problems: &mut Problems) {
        let source = condition.source();
        let template = format!("{{{{ {source} }}}}");
        self.template(&template, condition.span, problems);

        // Types are known only in the simplest cases, which are also the usual slips.
        let (bare, counted) = source.split_once('|').map_or((source, false), |(bare, _)| (bare.trim(), true));
        let is_path = bare.split('.').all(super::is_identifier) && !paths(&template).is_empty();
        let leads = is_path.then(|| self.follow(&bare.split('.').collect::<Vec<_>>()).ok()).flatten();
        let is_length = source.split_once('|').is_some_and(|(_, filter)| matches!(filter.trim(), "length" | "count"));
        if leads.is_some_and(|leads| if counted { is_length } else { leads == ValueType::NoBoolean }) {
            let help = "Compare it with something, as in `findings.open | length == 0` or `params.mode == 'full'`.";
            problems.error(condition.span, format!("`{source}` is not true or false"), help);
        } else if paths(&template).is_empty()
            && let Err(why) = condition.holds(&Scope::new(&serde_json::Value::Null))
        {
            problems.error(condition.span, format!("`{source}` cannot be a condition: {why}"), "Write a comparison.");
        }
    }

    fn template(&self, source: &str, span: Span, problems: &mut Problems) {
        let outline = self.context.outline;
        let config = self.context.config;
        let is_host = |name: &str| config.is_some_and(|config| config.hosts.contains_key(name));
        let (source, dashed) = mend_dashes(source, |name| outline.get(name, None).is_some() || is_host(name));
        for name in dashed {
            let owner = if outline.get(&name, None).is_some() { "steps" } else { "hosts" };
            let message = format!("an expression reads the `-` in `{name}` as a minus");
            problems.error(problems.narrow(span, &name), message, format!("Write `{owner}['{name}']`."));
        }
        for path in paths(&source) {
            let path: Vec<_> = path.iter().map(String::as_str).collect();
            if let Err(Wrong { depth, message, help }) = self.follow(&path) {
                let span = problems.narrow(span, &path[..depth].join("."));
                problems.error(span, message, help);
            }
        }
    }

    /// Warns of a host that lacks a var, unless the template seems to allow for that.
    fn host_vars(&self, template: &At<Template>, problems: &mut Problems) {
        let (Some(config), Some(hosts)) = (self.context.config, self.context.hosts()) else { return };
        let guarded = ["default", "d(", "defined", "if "].iter().any(|guard| template.source().contains(guard));
        if guarded || !self.step.is_none_or(Placed::on_each_host) {
            return;
        }
        for path in paths(template.source()) {
            let ["host", "vars", var, ..] = path.iter().map(String::as_str).collect::<Vec<_>>()[..] else { continue };
            let lacks = |name: &&_| config.hosts.get(*name).is_some_and(|host| !host.vars.contains_key(var));
            let lacking = text::list(hosts.iter().filter(lacks), 5);
            if !lacking.is_empty() {
                let help = format!("Add it to `vars` in loopbot.toml, or write `host.vars.{var} | default(...)`.");
                problems.warning(template.span, format!("the var `{var}` is not set for {lacking}"), help);
            }
        }
    }

    fn follow(&self, path: &[&str]) -> Result<ValueType, Wrong> {
        match path.first().copied().unwrap_or_default() {
            "params" => self.params(path),
            "steps" => self.steps(path),
            "findings" => self.findings(path),
            "host" if !self.has_host => {
                let help = "Only the `env`, `prompt` and `plan` of a step with `each_host` or `host` can read it. A plan can have an `if` of its own.";
                wrong(1, "there is no `host` here", help)
            }
            "host" => match part(path, 1, &["name", "vars"])? {
                Some("name") => leaf(path, 2, ValueType::NoBoolean),
                _ => Ok(ValueType::Maybe),
            },
            "run" => match part(path, 1, &["id", "number", "loop", "dir", "ok", "state", "reason"])? {
                Some(ending @ ("ok" | "state" | "reason")) if !self.step.is_some_and(Placed::is_final) => {
                    wrong(2, format!("there is no `run.{ending}` yet"), "Only a step with `finally: true` can read it.")
                }
                Some("ok") => leaf(path, 2, ValueType::Maybe),
                _ => leaf(path, 2, ValueType::NoBoolean),
            },
            "feedback" => part(path, 1, &["notes", "count", "by", "at", "history"])
                .and_then(|_| leaf(path, 2, ValueType::NoBoolean)),
            "round" => leaf(path, 1, ValueType::NoBoolean),
            "trigger" => match part(path, 1, &["kind", "by", "typed", "body"])? {
                Some("body") if self.context.manifest.webhook.is_absent() => wrong(
                    2,
                    "this loop has no webhook, so it has no `trigger.body`",
                    "Add `webhook: { token_env: NAME }`.",
                ),
                Some("body") => Ok(ValueType::Maybe),
                _ => leaf(path, 2, ValueType::NoBoolean),
            },
            "item" if self.has_item => Ok(ValueType::Maybe),
            "item" => wrong(
                1,
                "there is no `item` here",
                "Only the `env`, `host` and `prompt` of a step with `for_each` can read it.",
            ),
            "memory" if self.context.outline.steps.iter().all(|step| step.keys.memory.is_absent()) => {
                wrong(1, "no step writes this loop's `memory`", "Give the step that prints the notes `memory: true`.")
            }
            "memory" => leaf(path, 1, ValueType::NoBoolean),
            root => wrong(1, format!("expressions have no `{root}`"), self.help_for_root(root)),
        }
    }

    fn help_for_root(&self, root: &str) -> String {
        if self.context.manifest.params.entries().iter().any(|param| param.name == root) {
            format!("Did you mean `params.{root}`?")
        } else if self.context.outline.get(root, None).is_some() {
            format!("Did you mean `steps.{root}`?")
        } else if matches!(root, "yes" | "no" | "on" | "off") {
            "Write `true` or `false`.".into()
        } else {
            format!("{} Text needs quotes: `'{root}'`.", text::suggest(root, ROOTS))
        }
    }

    fn params(&self, path: &[&str]) -> Result<ValueType, Wrong> {
        let params = &self.context.manifest.params;
        let Some(name) = path.get(1).filter(|_| !params.is_broken()) else { return Ok(ValueType::Maybe) };
        let Some(param) = params.entries().iter().find(|param| param.name == *name) else {
            let help = match params.entries() {
                [] => format!("Declare it at the top: `params: {{ {name}: {{ type: string }} }}`."),
                params => text::suggest(name, params.iter().map(|param| &param.name)),
            };
            return wrong(2, format!("there is no param `{name}`"), help);
        };
        match param.field.value().and_then(|param| param.kind.value()) {
            None | Some(ParamKind::Boolean) => leaf(path, 2, ValueType::Maybe),
            Some(_) => leaf(path, 2, ValueType::NoBoolean),
        }
    }

    fn findings(&self, path: &[&str]) -> Result<ValueType, Wrong> {
        if !self.context.may_have_findings() {
            return wrong(1, "this loop has no inspection, so it has no `findings`", "Give a step `output: findings`.");
        }
        match part(path, 1, &["open", "next"])? {
            Some("next") if matches!(path.get(2), Some(&("labels" | "annotations"))) => Ok(ValueType::Maybe),
            Some("next") => part(path, 2, FINDING).and_then(|_| leaf(path, 3, ValueType::NoBoolean)),
            _ => leaf(path, 2, ValueType::NoBoolean),
        }
    }

    fn steps(&self, path: &[&str]) -> Result<ValueType, Wrong> {
        let outline = self.context.outline;
        let Some(reader) = self.step else {
            let help = "It is set for the first step too. Move this variable to the `env` of the steps that use it.";
            return wrong(1, "the top-level `env` cannot read `steps`", help);
        };
        let Some(id) = path.get(1) else { return Ok(ValueType::NoBoolean) };
        let Some(step) = outline.get(id, reader.parent) else {
            let ids = outline.steps.iter().map(|step| step.id).filter(|id| !id.is_empty());
            let unknown = || wrong(2, format!("there is no step `{id}`"), text::suggest(id, ids));
            return if outline.is_whole() { unknown() } else { Ok(ValueType::Maybe) };
        };
        // Inside a repeat, any step of the body can be read. One that has not run in this round gives its previous
        // result.
        let mut repeats = outline.around(reader).skip(usize::from(!self.is_until));
        let in_body = repeats.any(|repeat| repeat.index != step.index && outline.is_within(step, repeat));
        let is_own = self.has_ended && outline.is_within(step, reader);
        if !in_body && !is_own && outline.precedes(step, reader) == Some(false) {
            let help = if outline.is_within(step, reader) || outline.is_within(reader, step) {
                "Read a step that has ended by then.".to_owned()
            } else {
                format!("Put this step after `{id}`, and wait for it with `needs`.")
            };
            return wrong(2, format!("`{}` does not wait for `{id}`, so it cannot read it", reader.id), help);
        }
        if path.get(2) == Some(&"items") && !step.keys.for_each.is_absent() {
            return Ok(ValueType::NoBoolean);
        }
        if path.get(2) != Some(&"hosts") {
            return result(step, path, 2);
        }
        if !step.on_each_host() && !step.keys.each_host.is_broken() {
            return wrong(
                3,
                format!("`{id}` has no `hosts`"),
                "Only a step with `each_host: true` has a result per host.",
            );
        }
        if let Some(hosts) = self.context.hosts() {
            part(path, 3, &hosts.iter().map(|host| host.as_str()).collect::<Vec<_>>())?;
        }
        result(step, path, 4)
    }
}

/// Checks the rest of a path, starting at the part that names a field of a step's result.
fn result(step: &Placed, path: &[&str], at: usize) -> Result<ValueType, Wrong> {
    let of_form = step.gate().into_iter().flat_map(|gate| gate.form.entries()).map(|field| field.name.as_str());
    let written = step.keys.outputs.value().into_iter().flat_map(|names| &names.0.items).map(|name| name.as_str());
    let named: Vec<_> = of_form.chain(written).collect();
    let is_unsure = step.keys.outputs.is_broken() || step.gate().is_some_and(|gate| gate.form.is_broken());
    match part(path, at, RESULT)? {
        Some("output") if is_unsure => Ok(ValueType::Maybe),
        Some("output") if !named.is_empty() => part(path, at + 1, &named).map(|_| ValueType::Maybe),
        Some("output") if step.output().is_none() && !step.keys.output.is_broken() && step.kind.is_some() => {
            let help = match step.kind {
                Some(Kind::Task) => "Read `stdout`, or give that step `output: json`.",
                _ => "Only a task, or a gate with a `form`, has one. Read `ok`.",
            };
            wrong(at + 1, format!("`{}` has no `output`", step.id), help)
        }
        Some("output") => Ok(ValueType::Maybe),
        Some("ok" | "skipped") => leaf(path, at + 1, ValueType::Maybe),
        _ => leaf(path, at + 1, ValueType::NoBoolean),
    }
}
