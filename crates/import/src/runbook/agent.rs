//! `agent` and `inline` steps. The bot hands an agent its files in the prompt, and keeps its answer as its output.

use serde_json::{Value, json};

use super::book::{At, Book, Kind, Output, Step, result};
use super::evidence::with_evidence;
use super::items::items;
use super::list::{List, one_list};
use super::script::checked;
use super::steps::{ManifestStep, Writer, quoted};
use crate::shell;
use crate::template::{self, Template, member};
use crate::write::Map;

/// A `parallel` step that can be split into batches. `into` is the key of the list in its output file, or `None` if the
/// whole file is the list.
pub(super) struct Batches<'b> {
    count: u64,
    list: List<'b>,
    into: Option<&'b str>,
}

pub(super) fn batches<'b>(book: &'b Book<'b>, at: At) -> Option<Batches<'b>> {
    let step = &book.steps[at];
    let count = step.parallel.as_ref().filter(|_| step.is_agent())?.batches;
    let [output] = &step.outputs[..] else { return None };
    let answer = &output.schema.as_ref()?.json;
    // Only lists can be put together again.
    let is_only_a_list = answer["properties"].as_object().is_none_or(|fields| fields.len() == 1);
    let list = List::of(book, at).filter(|list| is_only_a_list && !list.is_per_item)?;
    Some(Batches { count, list, into: one_list(answer)? })
}

impl Writer<'_> {
    pub fn agent(&mut self, at: At) -> Vec<ManifestStep> {
        let book = self.book;
        let step = &self.book.steps[at];
        let words = "Each agent starts afresh, with its prompt and what the bot hands it. It has no shell and no web: it \
                     can only look at the loop's `hosts`, and at files under `paths` if you add them. One that needs \
                     more is told to say so, which fails its step.";
        book.notes.differs(step.span, words);
        let (mut row, mut evidence) = self.handed(at, &step.text);
        let mut main = ManifestStep::new(&step.id);
        let batches = batches(book, at);
        if let Some(Batches { count, list, .. }) = &batches {
            list.narrow(&mut evidence, ", with your share of its items", &list.with_only("item"));
            let shares = format!("{} | slice({count}) | select", list.items());
            main = main.with("for_each", Map::new().with("items", shares).with("at_once", *count));
        }
        let items = items(book, at);
        if let Some(items) = &items {
            items.narrow(&mut evidence);
            main = main.with("for_each", items.for_each());
        }
        let mut prompt = book.with_params(step.text.trim_end(), step.text_span);
        self.ask_for_files(step, items.is_some(), &mut prompt);
        let prompt = with_evidence(prompt, &evidence);
        let agent = match step.kind {
            Kind::Agent { prompt_file: Some(path), .. } => {
                let name = path.rsplit('/').next().unwrap_or(path).trim_start_matches('.');
                Map::new().with("prompt_file", self.add_file("prompts", name, prompt))
            }
            _ => Map::new().with("prompt", prompt),
        };
        main = main.with("agent", agent.maybe("use", self.who()).maybe("review", self.review(at)));
        match (&step.outputs[..], &batches, &items) {
            ([], ..) => row.push(main),
            (.., Some(items)) => row.extend([checked(main, Some(&items.each.one)), self.gather(&step.id, items)]),
            ([output], None, _) => {
                let main = match self.schema_of_a_plan(at) {
                    Some(path) => main.with("schema", path),
                    None => checked(main, Some(output)),
                };
                row.push(main.maybe("artifact", self.artifact_of(&step.id, output)));
            }
            ([output], Some(batches), _) => {
                row.extend([checked(main, Some(output)), self.keep(output, joined(step, batches))])
            }
            (outputs, ..) => {
                let schema = format!("{:#}\n", schema_of_all(outputs));
                row.push(main.with("schema", self.add_file("schemas", &format!("{}.answer.json", step.id), schema)));
                let part = |output: &Output| member(&result(&step.id, "output"), &output.file);
                let text = |output: &Output| {
                    format!("{{{{ {}{} }}}}", part(output), if output.is_json { " | tojson" } else { "" })
                };
                row.extend(outputs.iter().map(|output| self.keep(output, text(output))));
            }
        }
        row.extend(step.outputs.iter().filter_map(|output| self.write_files(output)));
        row
    }

    /// Returns the artifact that keeps an agent's output, unless that is a file for each item.
    fn artifact_of(&mut self, id: &str, output: &Output) -> Option<String> {
        let artifact = output.per_item.is_none().then(|| self.artifact(id, &output.file))?;
        if output.file.contains('{') {
            let file = &output.file;
            let words = format!(
                "`{file}` is kept in the run's folder as `{artifact}`. A script that needs it gets it under its own \
                 name, with the params filled in, so whoever types them chooses where it is written."
            );
            self.book.notes.differs(output.span, words);
        }
        Some(artifact)
    }

    fn ask_for_files(&self, step: &Step, has_one_item: bool, prompt: &mut Template) {
        let files = step.outputs.iter().map(|output| &*output.file).collect::<Vec<_>>().join(", ");
        prompt.text(&match &step.outputs[..] {
            [] => return,
            [Output { per_item: Some(each), .. }] if !has_one_item => {
                format!("\n\nThe bot writes your files, {files}. Answer with {}.", each.how_to_answer())
            }
            [_] => format!("\n\nYour answer is saved as {files}, so give that file's content alone."),
            outputs => {
                let per_item = outputs.iter().filter_map(|output| output.per_item.as_ref());
                let how = per_item.map(|each| format!(" Under {}, give {}.", each.one.file, each.how_to_answer()));
                let how: String = how.collect();
                format!("\n\nThe bot writes your files. Answer with one object, whose keys are {files}.{how}")
            }
        });
        let words = "An agent's answer is its output file. The bot checks it, keeps it in the run's folder, and hands it \
                     to the steps that need it.";
        self.book.notes.differs(step.outputs[0].span, words);
    }

    /// A step that saves what a template renders as an output file.
    pub fn keep(&mut self, output: &Output, template: String) -> ManifestStep {
        let id = output.holder.clone().unwrap_or_default();
        let out = ManifestStep::new(&id)
            .with("env", Map::new().with("CONTENT", template))
            .with("run", "printf '%s\\n' \"$CONTENT\"");
        checked(out, Some(output)).maybe("artifact", self.artifact_of(&id, output)).with("idempotent", true)
    }

    /// Builds a failing step for a prompt that asks for a change. No model is asked, because it could only claim to
    /// have made the change.
    pub fn rewrite(&mut self, at: At, words: &str) -> ManifestStep {
        let step = &self.book.steps[at];
        let id = &step.id;
        let why = format!("its prompt asks for a change (“{words}”), and an agent has no shell");
        let fix = "Write its commands in `run`, or have an agent plan them for a gate and an apply.";
        self.book.notes.differs(step.text_span, format!("`{id}` needs a rewrite, and fails until then: {why}. {fix}"));
        let rules =
            step.quality.iter().flat_map(|quality| &quality.rules).map(|rule| format!("\nIt was checked for: {rule}"));
        let message =
            shell::quote(&format!("Step {id} needs a rewrite: it asks an agent to make a change. Nothing was done."));
        let out = ManifestStep::new(id).with("run", format!("echo {message} >&2\nexit 1\n"));
        checked(out, step.outputs.iter().find(|output| output.is_json)).comment(format!(
            "NEEDS A REWRITE. {fix}\nIts prompt was:{}{}",
            quoted(&step.text),
            rules.collect::<String>()
        ))
    }
}

/// Builds a template that joins the batches' answers into one.
fn joined(step: &Step, Batches { into, .. }: &Batches) -> String {
    let (part, whole) = match into {
        Some(key) => (member("answer", key), format!("{{{}: all.found}}", template::string(key))),
        None => ("answer".into(), "all.found".into()),
    };
    let answers = result(&step.id, "output");
    format!(
        "{{% set all = namespace(found=[]) -%}}\n{{% for answer in {answers} -%}}\n  \
         {{% set all.found = (all.found + {part} | default([])) | list -%}}\n{{% endfor -%}}\n{{{{ {whole} }}}}"
    )
}

/// Builds the schema of one object that has a key for each output file.
fn schema_of_all(outputs: &[Output]) -> Value {
    let part = |output: &Output| {
        let place = format!("#/properties/{}", output.file.replace('~', "~0").replace('/', "~1").replace(' ', "%20"));
        let place = place.replace('{', "%7B").replace('}', "%7D");
        output.schema.as_ref().map_or(json!({"type": "string"}), |schema| moved(&schema.json, &place))
    };
    let mut all = json!({
        "type": "object",
        "required": outputs.iter().map(|output| &*output.file).collect::<Value>(),
        "properties": outputs.iter().map(|output| (&*output.file, part(output))).collect::<Value>(),
    });
    if let Some(dialect) = outputs.iter().find_map(|output| output.schema.as_ref()?.json.get("$schema")) {
        all["$schema"] = dialect.clone();
    }
    all
}

/// Prepares a schema to be nested in another at `place`, by pointing its references there.
pub(super) fn moved(schema: &Value, place: &str) -> Value {
    let entry = |(key, value): (&String, &Value)| match (key.as_str(), value.as_str()) {
        ("$schema" | "$id", Some(_)) => None,
        ("$ref", Some(to)) => Some((key.clone(), to.replacen('#', place, 1).into())),
        _ => Some((key.clone(), moved(value, place))),
    };
    match schema {
        Value::Object(keys) => Value::Object(keys.iter().filter_map(entry).collect()),
        Value::Array(items) => items.iter().map(|item| moved(item, place)).collect(),
        other => other.clone(),
    }
}
