//! Reads the steps, with their schemas and prompts, and refuses what agent-runbook's own validator does.

use std::collections::{BTreeMap, BTreeSet};

use loopbot_model::text;
use serde_json::Value;

use super::book::{At, Input, Kind, Output, Parallel, Quality, Role, Schema, Step, is_text};
use super::order;
use crate::read::{Field, Keys, Unknown};
use crate::{Files, Source};

const MOST_STEPS: usize = 500;

#[derive(Default)]
pub(super) struct Parsed<'a> {
    pub steps: Vec<Step<'a>>,
    pub schemas: Files,
    pub taken: BTreeSet<String>,
}

struct Reader<'a, 's> {
    parsed: Parsed<'a>,
    source: &'s Source<'s>,
    /// The schemas that have been read, keyed by their paths as the runbook writes them.
    schemas: BTreeMap<String, Schema>,
}

pub(super) fn steps<'a>(list: Field<'a>, source: &Source) -> Option<Parsed<'a>> {
    let mut reader = Reader { parsed: Parsed::default(), source, schemas: BTreeMap::new() };
    reader.list(list, None, &[])?;
    Some(reader.parsed)
}

/// agent-runbook reads YAML 1.1, in which `yes` and `on` are true.
pub(super) fn flag(field: Field) -> Option<bool> {
    match field.spelled().map(str::to_lowercase).as_deref() {
        Some("yes" | "on" | "true") => Some(true),
        Some("no" | "off" | "false") => Some(false),
        _ => field.boolean(),
    }
}

fn items(field: Option<Field<'_>>) -> Vec<Field<'_>> {
    field.and_then(Field::list).unwrap_or_default()
}

fn at_least_one(field: Field) -> Option<u64> {
    field.count().and_then(|count| if count > 0 { Some(count) } else { field.must_be("1 or more") })
}

fn file(field: Field) -> Option<String> {
    let file = field.words()?.trim().trim_start_matches("./");
    let is_odd =
        file.is_empty() || file.starts_with(['-', '~']) || file.ends_with('/') || file.contains(char::is_control);
    if is_odd || file.contains(['*', '?']) || file.split('/').any(|part| part == "..") {
        field.refuse(format!("`{file}` is not the plain name of a file"), "Name one file, with no `..` or wildcard.");
        return None;
    }
    Some(file.into())
}

impl<'a> Reader<'a, '_> {
    /// Reads a list of steps. `outer` names the steps outside the list that have started before it anyway.
    fn list(&mut self, list: Field<'a>, around: Option<At>, outer: &[&'a str]) -> Option<()> {
        let items = list.list()?;
        if items.is_empty() || items.len() + self.parsed.steps.len() > MOST_STEPS {
            list.refuse(
                format!("`{}` has {} steps", list.key, items.len()),
                format!("A loop takes 1 to {MOST_STEPS}."),
            );
            return None;
        }
        let read: Vec<_> = items.into_iter().map(|item| self.step(item)).collect();
        let (steps, bodies): (Vec<_>, Vec<_>) = read.into_iter().collect::<Option<Vec<_>>>()?.into_iter().unzip();
        let stages = order::stages(&steps, outer, list.notes)?;
        let mut ordered: Vec<_> = stages.into_iter().zip(steps).zip(bodies).collect();
        ordered.sort_by_key(|((stage, _), _)| *stage);
        let mut placed: Vec<(&str, At, usize)> = Vec::new();
        for ((stage, step), body) in ordered {
            let is_needed = |name| step.depends_on.iter().any(|need| need.spelled() == Some(name));
            let needs = placed.iter().filter(|(name, ..)| is_needed(name)).map(|(_, at, _)| *at).collect();
            let at = self.parsed.steps.len();
            let name = step.name;
            self.parsed.steps.push(Step { around, needs, stage, ..step });
            if let Some(body) = body {
                let earlier = placed.iter().filter(|(.., other)| *other < stage).map(|(name, ..)| *name);
                self.list(body, Some(at), &earlier.chain([name]).chain(outer.iter().copied()).collect::<Vec<_>>())?;
            }
            placed.push((name, at, stage));
        }
        Some(())
    }

    /// Reads a step, and also returns its body if it is a loop.
    fn step(&mut self, field: Field<'a>) -> Option<(Step<'a>, Option<Field<'a>>)> {
        let keys = field.keys("a step", Unknown::IsIgnored)?;
        let id = keys.require("id");
        let depends_on = keys.get("depends_on").map(Field::one_or_many);
        if depends_on.is_none() {
            field.refuse("a step needs `depends_on`", "List the steps that it waits for, or write `depends_on: []`.");
        }
        let description = keys.get("description").and_then(Field::text).unwrap_or_default().trim();
        let inputs = items(keys.get("input")).into_iter().filter_map(|input| self.input(input)).collect();
        let outputs = items(keys.get("output")).into_iter().filter_map(|output| self.output(output)).collect();
        let condition = keys.get("condition").filter(|condition| condition.words().is_some());
        let parallel = keys.get("parallel").and_then(parallel);
        let quality = keys.get("quality_check").and_then(quality);
        if let Some(checkpoint) = keys.get("checkpoint").filter(|checkpoint| checkpoint.text().is_some()) {
            checkpoint.differs(
                "No `checkpoint` file is read or written. After a crash, a run goes on from the steps and batches that \
                 have not finished. A new run does every item again.",
            );
        }
        let (kind, text, text_field) = self.kind(&keys)?;
        let body = if matches!(kind, Kind::Loop { .. }) { Some(keys.require("body")?) } else { None };
        keys.finish();
        let name = id?.words()?;
        let span = id?.span();
        let text_span = text_field.span();
        let step = Step {
            name,
            id: String::new(),
            span,
            description,
            kind,
            text,
            text_span,
            depends_on: depends_on?,
            inputs,
            outputs,
            condition,
            parallel,
            quality,
            around: None,
            needs: Vec::new(),
            stage: 0,
            role: Role::AsWritten,
            branches_from: None,
        };
        Some((step, body))
    }

    fn kind(&mut self, keys: &Keys<'a>) -> Option<(Kind<'a>, String, Field<'a>)> {
        let word =
            keys.get("type").map_or(Some("inline"), |kind| kind.one_of(&["inline", "agent", "script", "loop"]))?;
        let required = |key| keys.require(key).and_then(|field| Some((field.words()?.to_owned(), field)));
        if word == "loop" {
            let cap = keys.get("max_iterations").map_or(Some(10), at_least_one);
            let (goal, field) = required("goal")?;
            return Some((Kind::Loop { cap: cap?, until: None }, goal, field));
        }
        let is_inline = word == "inline";
        match (word, keys.get("prompt"), keys.get("prompt_file")) {
            ("script", None, None) => required("command").map(|(command, field)| (Kind::Script, command, field)),
            ("script", Some(prompt), _) | ("script", _, Some(prompt)) => {
                prompt.refuse(format!("a script takes no `{}`", prompt.key), "Remove it, or write `type: agent`.");
                None
            }
            (_, Some(prompt), None) => {
                Some((Kind::Agent { is_inline, prompt_file: None }, prompt.words()?.into(), prompt))
            }
            (_, None, Some(field)) => {
                let text = self.neighbour(field, "prompt")?;
                Some((Kind::Agent { is_inline, prompt_file: field.spelled() }, text, field))
            }
            _ => {
                let help = match keys.peek("command") {
                    Some(_) => "For a command, write `type: script`.",
                    None => "Say what to ask, in one of them.",
                };
                keys.whole.refuse(format!("an `{word}` step needs either `prompt` or `prompt_file`"), help);
                None
            }
        }
    }

    fn neighbour(&mut self, field: Field, what: &str) -> Option<String> {
        let path = field.words()?;
        let text = (self.source.neighbour)(path).and_then(|text| match text.trim() {
            "" => Err("it is empty".into()),
            _ => Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")),
        });
        self.parsed.taken.insert(path.into());
        let refuse = |why| {
            field.refuse(format!("the {what} `{path}` cannot be read: {why}"), "Its path is relative to the runbook.")
        };
        text.map_err(refuse).ok()
    }

    fn schema(&mut self, field: Field) -> Option<Schema> {
        let written = field.words()?;
        if let Some(known) = self.schemas.get(written) {
            return Some(known.clone());
        }
        let text = self.neighbour(field, "schema")?;
        let json = serde_json::from_str(&text).map_err(|why| format!("is not JSON: {why}")).and_then(|json| {
            outside_reference(&json).map_or(Ok(()), |to| Err(format!("refers to `{to}`"))).map(|()| json)
        });
        let help = "Write one JSON Schema, whose every `$ref` points within it.";
        let json = json.map_err(|why| field.refuse(format!("the schema `{written}` {why}"), help)).ok()?;
        let name = written.rsplit('/').next().unwrap_or_default().trim_start_matches('.');
        let paths = (1..).map(|n| if n == 1 { format!("schemas/{name}") } else { format!("schemas/{n}-{name}") });
        let path = paths.into_iter().find(|path| self.parsed.schemas.get(path).is_none_or(|known| *known == text))?;
        self.parsed.schemas.insert(path.clone(), text);
        Some(self.schemas.entry(written.into()).or_insert(Schema { path: Some(path), json }).clone())
    }

    fn input(&mut self, field: Field<'a>) -> Option<Input<'a>> {
        let keys = field.keys("an input", Unknown::IsIgnored)?;
        let from_step = keys.get("from_step");
        let file = keys.get("file").and_then(file);
        let schema = keys.require("schema").and_then(|schema| self.schema(schema));
        Some(Input { span: field.span(), schema, from_step, file })
    }

    fn output(&mut self, field: Field) -> Option<Output> {
        let keys = field.keys("an output", Unknown::IsIgnored)?;
        let file = keys.require("file").and_then(file);
        let schema = keys.require("schema").and_then(|it| self.schema(it));
        if is_text(file.as_ref()?) {
            field.differs("This file is not JSON, so it is not checked against its schema.");
        }
        Some(Output::new(field.span(), &file?, schema))
    }
}

fn outside_reference(schema: &Value) -> Option<String> {
    match schema {
        Value::Object(keys) => match keys.get("$ref").and_then(Value::as_str).filter(|to| !to.starts_with('#')) {
            Some(to) => Some(text::one_line(to, 100)),
            None => keys.values().find_map(outside_reference),
        },
        Value::Array(items) => items.iter().find_map(outside_reference),
        _ => None,
    }
}

fn parallel(field: Field) -> Option<Parallel> {
    let keys = field.keys("`parallel`", Unknown::IsIgnored)?;
    let batches = keys.get("max_instances").map_or(Some(1), at_least_one);
    let key = keys.get("item_key");
    keys.get("enabled").and_then(flag).filter(|is_enabled| *is_enabled)?;
    let name = key.and_then(Field::text).unwrap_or_default().trim();
    if name.is_empty() {
        key.unwrap_or(field).refuse("`parallel` needs an `item_key`", "Name the field that tells its items apart.");
    }
    Some(Parallel { span: field.key_span, batches: batches?, key: name.into() })
}

fn quality(field: Field) -> Option<Quality> {
    let keys = field.keys("`quality_check`", Unknown::IsIgnored)?;
    let rules = keys.get("review_prompt").into_iter().chain(items(keys.get("rules"))).filter_map(Field::text);
    let rules: Vec<_> = rules.map(|rule| rule.trim().to_owned()).filter(|rule| !rule.is_empty()).collect();
    if rules.is_empty() {
        field.refuse("`quality_check` needs `rules` or a `review_prompt`", "Say what to check.");
    }
    let is_blocking = keys.get("blocking").and_then(flag);
    let report = keys.get("output_file").and_then(file);
    Some(Quality { span: field.key_span, rules, is_blocking: is_blocking.unwrap_or(false), report })
}
