//! Outputs that are one file for each item, such as `report_{id}.json`.
//!
//! Such an output is held as one JSON object, which has each file's content under the text that stands for `{id}`. So
//! it is checked, and handed to later steps, like any other output.

use serde_json::json;

use super::agent::moved;
use super::book::{At, Book, Output, PerItem, Schema, result};
use super::evidence::Evidence;
use super::list::List;
use super::script::{PUT, checked};
use super::steps::{ManifestStep, Writer};
use crate::shell::quote;
use crate::template::member;
use crate::write::Map;

/// What may stand for the placeholder. It comes from a model or a host, so it must not lead to another folder.
const USABLE_NAME: &str = r"^[^/.\x00-\x1f-][^/\x00-\x1f]*$";
/// The variable in which a command gets the text that stands for the placeholder.
pub(super) const ITEM: &str = "ITEM_NAME";
/// Stops a command whose item has a name that a path or a remote shell would act on.
pub(super) const GUARD: &str = "case $ITEM_NAME in ''|[.-]*|*[!A-Za-z0-9_.:@,+=-]*) \
                                echo \"An item cannot be called $ITEM_NAME.\" >&2; exit 1;; esac";

/// Finds the outputs whose names hold a `{placeholder}` that is not a param.
pub(super) fn prepare(book: &mut Book) {
    for at in book.all() {
        for index in 0..book.steps[at].outputs.len() {
            let output = &book.steps[at].outputs[index];
            match book.placeholders(&output.file)[..] {
                [] => {}
                [placeholder] => book.steps[at].outputs[index] = per_item(output, placeholder),
                _ => {
                    let message = format!("`{}` has more than one `{{name}}` that is not a param", output.file);
                    book.notes.refuse(output.span, message, "Keep the one that tells the items apart.");
                }
            }
        }
    }
}

fn per_item(output: &Output, placeholder: &str) -> Output {
    let declared = output.schema.as_ref().map(|schema| &schema.json);
    let mut json = json!({
        "type": "object",
        "propertyNames": { "pattern": USABLE_NAME },
        "additionalProperties": declared.map_or(json!({ "type": "string" }), |it| moved(it, "#/additionalProperties")),
    });
    if let Some(dialect) = declared.and_then(|schema| schema.get("$schema")) {
        json["$schema"] = dialect.clone();
    }
    let one = Box::new(Output::new(output.span, &output.file, output.schema.clone()));
    Output {
        schema: Some(Schema { path: None, json }),
        is_json: true,
        per_item: Some(PerItem { placeholder: placeholder.into(), one }),
        ..Output::new(output.span, &output.file, None)
    }
}

/// A `parallel` step that runs once for each item of its input, and writes one file each time.
pub(super) struct Items<'b> {
    list: List<'b>,
    at_once: u64,
    pub output: &'b Output,
    pub each: &'b PerItem,
    /// The field that tells the items apart.
    key: &'b str,
}

pub(super) fn items<'b>(book: &'b Book<'b>, at: At) -> Option<Items<'b>> {
    let step = &book.steps[at];
    let parallel = step.parallel.as_ref()?;
    let [output] = &step.outputs[..] else { return None };
    let each = output.per_item.as_ref()?;
    Some(Items { list: List::of(book, at)?, at_once: parallel.batches, output, each, key: &parallel.key })
}

impl Items<'_> {
    pub fn for_each(&self) -> Map {
        Map::new().with("items", self.list.items()).with("at_once", self.at_once)
    }

    /// An expression for the text that stands for the placeholder in an item's file name. That is the item's field of
    /// that name, or else its `item_key`, or the item itself if it has no fields.
    pub fn name(&self) -> String {
        let [field, key] = [&self.each.placeholder, self.key].map(|name| member("item", name));
        let field = if field == key { field } else { format!("{field} | default({key})") };
        format!("({field} if item is mapping else item) | string")
    }

    /// Gives an agent its own item in place of the whole input.
    pub fn narrow(&self, evidence: &mut Evidence) {
        let share = match (self.list.is_per_item, self.list.key) {
            (true, _) => format!("{}[item]", self.list.whole),
            (false, None) => "item".into(),
            (false, Some(_)) => self.list.with_only("[item]"),
        };
        self.list.narrow(evidence, ", with only your item", &share);
        evidence.push((format!("{{{}}} stands for", self.each.placeholder), self.name()));
    }
}

impl Writer<'_> {
    /// Builds the step that puts together what `id` printed for each item. Two items of one name would share a file,
    /// so they fail it.
    pub fn gather(&self, id: &str, items: &Items) -> ManifestStep {
        let list = items.list.items();
        let part = if items.each.one.is_json { "output" } else { "stdout" };
        let content = format!("{}[loop.index0].{part}", result(id, "items"));
        let files = format!(
            "{{{{ '{{' }}}}{{% for item in {list} %}}{{{{ {} | tojson }}}}: {{{{ {content} | tojson }}}}\
             {{{{ '' if loop.last else ',' }}}}{{% endfor %}}}}",
            items.name()
        );
        let names = format!("{{% for item in {list} %}}{{{{ {} | tojson }}}}\n{{% endfor %}}", items.name());
        let code = "twice=$(printf '%s\\n' \"$NAMES\" | sort | uniq -d)\n\
                    [ -z \"$twice\" ] || { echo \"Two items are called $twice.\" >&2; exit 1; }\n\
                    printf '%s\\n' \"$CONTENT\"\n";
        let out = ManifestStep::new(items.output.holder.clone().unwrap_or_default())
            .with("env", Map::new().with("NAMES", names).with("CONTENT", files))
            .with("run", code);
        checked(out, Some(items.output)).with("idempotent", true)
    }

    /// Builds the step that writes an agent's files to the folder in which commands run.
    pub fn write_files(&mut self, output: &Output) -> Option<ManifestStep> {
        let each = output.per_item.as_ref()?;
        let holder = output.holder.as_deref()?;
        let words = "The bot writes one file for each item, where commands run. It does not remove the files of an \
                     earlier run's items. A later agent gets all of this run's, by their names.";
        self.book.notes.differs(output.span, words);
        self.files.insert("put.sh".into(), PUT.into());
        let content = format!("{}[item]{}", result(holder, "output"), if each.one.is_json { " | tojson" } else { "" });
        let env = Map::new().with(ITEM, "{{ item }}").with("CONTENT", format!("{{{{ {content} }}}}"));
        let code = format!("sh \"$LOOP_DIR/put.sh\" {} \"$CONTENT\"", quote(&output.file));
        let out = ManifestStep::new(self.book.new_id(&format!("{holder}_files")))
            .with("for_each", format!("{} | list", result(holder, "output")));
        // Writing the files is no reason to leave the run's own folder.
        let runs_commands = self.runs_commands;
        let out = self.shell(out, &code, env, output.span, Some(&each.placeholder));
        self.runs_commands = runs_commands;
        Some(out.with("idempotent", true))
    }
}

impl PerItem {
    /// The file's name as a prompt may write it to mean all of the files, such as `report_*.json`.
    pub fn wildcard(&self) -> String {
        self.one.file.replace(&format!("{{{}}}", self.placeholder), "*")
    }

    /// Tells an agent how to answer with all of the files at once.
    pub fn how_to_answer(&self) -> String {
        let name = &self.placeholder;
        format!("an object with a key for each item. The key is what stands for {{{name}}}, and its value is that file")
    }
}
