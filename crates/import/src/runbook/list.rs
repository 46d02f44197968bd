//! The list that a `parallel` step works through.

use serde_json::Value;

use super::book::{At, Book, Role, result};
use super::evidence::Evidence;
use crate::template::{self, member};

/// The one list in a step's one input.
pub(super) struct List<'b> {
    file: &'b str,
    /// An expression for the input's content.
    pub whole: String,
    /// The list's key in the input, or `None` if the whole input is the list.
    pub key: Option<&'b str>,
    /// Whether the input is one file for each item. The items are then the names that stand for its placeholder.
    pub is_per_item: bool,
}

impl<'b> List<'b> {
    /// Returns the step's list, if it has exactly one and an earlier step is certain to have written it.
    pub fn of(book: &'b Book<'b>, at: At) -> Option<Self> {
        let step = &book.steps[at];
        let [input] = &step.inputs[..] else { return None };
        let [file] = book.files_of(at, input)[..] else { return None };
        let [version] = book.versions(at, file)[..] else { return None };
        let is_per_item = version.output.per_item.is_some();
        let key = if is_per_item { None } else { one_list(&version.output.schema.as_ref()?.json)? };
        let whole = result(version.output.holder.as_deref().unwrap_or_default(), "output");
        let is_usable =
            version.is_certain && [at, version.step].iter().all(|it| book.steps[*it].role == Role::AsWritten);
        is_usable.then_some(Self { file, whole, key, is_per_item })
    }

    /// An expression for the items.
    pub fn items(&self) -> String {
        match self.key {
            Some(key) => member(&self.whole, key),
            None if self.is_per_item => format!("{} | list", self.whole),
            None => self.whole.clone(),
        }
    }

    /// An expression for the input, with the list `items` in place of its own.
    pub fn with_only(&self, items: &str) -> String {
        self.key.map_or(items.into(), |key| format!("dict({}, **{{{}: {items}}})", self.whole, template::string(key)))
    }

    /// Replaces the input in an agent's evidence by the expression `share`, and adds `remark` to its heading.
    pub fn narrow(&self, evidence: &mut Evidence, remark: &str, share: &str) {
        for (heading, value) in evidence.iter_mut().filter(|(heading, _)| heading == self.file) {
            *heading += remark;
            *value = share.into();
        }
    }
}

/// Returns the key of a schema's only list. The inner `Option` is `None` if the schema itself is a list.
pub(super) fn one_list(schema: &Value) -> Option<Option<&str>> {
    if schema["type"] == "array" {
        return Some(None);
    }
    let lists: Vec<_> =
        schema["properties"].as_object()?.iter().filter(|(_, field)| field["type"] == "array").collect();
    if let [(key, _)] = lists[..] { Some(Some(key)) } else { None }
}
