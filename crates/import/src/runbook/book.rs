//! A runbook once it has been read. Its steps are in one list, in running order, each loop before its body.

use std::cell::RefCell;
use std::collections::BTreeSet;

use loopbot_manifest::Span;
use serde_json::Value;

use super::params::Param;
use super::parse::Parsed;
use crate::notes::Notes;
use crate::read::Field;
use crate::{Files, Options, Source, template};

/// A step's place in [`Book::steps`].
pub(super) type At = usize;

pub(super) struct Book<'a> {
    pub steps: Vec<Step<'a>>,
    pub params: Vec<Param>,
    /// The schemas, by their paths in the loop's folder.
    pub schemas: Files,
    /// The runbook's own files that have been read.
    pub taken: BTreeSet<String>,
    pub notes: &'a Notes,
    pub source: &'a Source<'a>,
    pub options: &'a Options,
    ids: RefCell<BTreeSet<String>>,
}

pub(super) struct Step<'a> {
    /// The step's id as the runbook spells it.
    pub name: &'a str,
    /// The step's id in the manifest.
    pub id: String,
    pub span: Span,
    pub description: &'a str,
    pub kind: Kind<'a>,
    /// The command, the prompt or the goal.
    pub text: String,
    pub text_span: Span,
    pub depends_on: Vec<Field<'a>>,
    pub inputs: Vec<Input<'a>>,
    pub outputs: Vec<Output>,
    pub condition: Option<Field<'a>>,
    pub parallel: Option<Parallel>,
    pub quality: Option<Quality>,

    pub around: Option<At>,
    /// The steps of `depends_on` that are in the same list as this step.
    pub needs: Vec<At>,
    /// Steps of one list and one stage run together.
    pub stage: usize,
    pub role: Role,
    /// The parent whose result this step's condition tests, or `None` if it has no condition that takes effect.
    pub branches_from: Option<At>,
}

pub(super) enum Kind<'a> {
    Script,
    /// An inline step was done by the model that ran the whole runbook, which had seen all that came before.
    Agent {
        is_inline: bool,
        prompt_file: Option<&'a str>,
    },
    Loop {
        cap: u64,
        until: Option<String>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Role {
    AsWritten,
    /// A gate, with the step that makes its plan if it has a plan to show.
    Gate(Option<At>),
    /// An apply of the gate at this position.
    Apply(At),
    /// The step needs a rewrite, because these words of its prompt ask for a change.
    Rewrite(String),
}

pub(super) struct Input<'a> {
    pub span: Span,
    pub schema: Option<Schema>,
    pub from_step: Option<Field<'a>>,
    pub file: Option<String>,
}

pub(super) struct Output {
    pub span: Span,
    pub file: String,
    pub schema: Option<Schema>,
    pub is_json: bool,
    /// Whether this output was added only because a condition reads the step's result.
    pub is_for_a_branch: bool,
    /// The step of the manifest whose result holds this file's content. It is `None` for a gate and an apply, which
    /// write no files.
    pub holder: Option<String>,
    /// Set if this is one file for each item. `schema` is then that of an object which holds them all.
    pub per_item: Option<PerItem>,
}

pub(super) struct PerItem {
    /// The `id` of `report_{id}.json`.
    pub placeholder: String,
    /// One of the files, as the runbook declares it.
    pub one: Box<Output>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Schema {
    /// The schema's path in the loop's folder, or `None` if the importer generated the schema.
    pub path: Option<String>,
    pub json: Value,
}

pub(super) struct Parallel {
    pub span: Span,
    pub batches: u64,
    /// The `item_key`.
    pub key: String,
}

pub(super) struct Quality {
    pub span: Span,
    pub rules: Vec<String>,
    pub is_blocking: bool,
    pub report: Option<String>,
}

impl Output {
    pub fn new(span: Span, file: &str, schema: Option<Schema>) -> Self {
        let is_json = schema.is_some() && !is_text(file);
        Self {
            span,
            file: file.into(),
            schema: schema.filter(|_| is_json),
            is_json,
            is_for_a_branch: false,
            holder: None,
            per_item: None,
        }
    }

    /// The schema that the runbook gives for the file, or for each of the files.
    pub fn declared_schema(&self) -> &Option<Schema> {
        self.per_item.as_ref().map_or(&self.schema, |each| &each.one.schema)
    }
}

pub(super) fn is_text(file: &str) -> bool {
    let endings = ["md", "txt", "html", "csv", "log", "xml", "yaml", "yml", "jsonl"];
    file.rsplit_once('.').is_some_and(|(_, ending)| endings.contains(&ending))
}

/// Builds the expression `steps.ID.field`.
pub(super) fn result(id: &str, field: &str) -> String {
    format!("{}.{field}", template::member("steps", id))
}

impl Step<'_> {
    pub fn is_script(&self) -> bool {
        matches!(self.kind, Kind::Script)
    }

    pub fn is_agent(&self) -> bool {
        matches!(self.kind, Kind::Agent { .. })
    }

    pub fn is_loop(&self) -> bool {
        matches!(self.kind, Kind::Loop { .. })
    }
}

impl<'a> Book<'a> {
    pub fn new(
        Parsed { steps, schemas, taken }: Parsed<'a>,
        params: Vec<Param>,
        notes: &'a Notes,
        source: &'a Source<'a>,
        options: &'a Options,
    ) -> Self {
        let mut book = Self { steps, params, schemas, taken, notes, source, options, ids: RefCell::default() };
        for at in 0..book.steps.len() {
            let Step { name, span, .. } = book.steps[at];
            book.steps[at].id = book.new_id(name);
            if book.steps[at].id != name {
                notes.differs(span, format!("The step `{name}` is called `{}`.", book.steps[at].id));
            }
        }
        book
    }

    /// An id that no other step has.
    pub fn new_id(&self, wanted: &str) -> String {
        let plain = wanted.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let plain = Some(plain.trim_matches(['_', '-'])).filter(|plain| !plain.is_empty()).unwrap_or("step");
        let mut ids = self.ids.borrow_mut();
        let numbered = (1..).map(|n| if n == 1 { plain.to_owned() } else { format!("{plain}_{n}") });
        numbered.into_iter().find(|id| ids.insert(id.clone())).unwrap_or_default()
    }

    pub fn all(&self) -> std::ops::Range<At> {
        0..self.steps.len()
    }

    /// The body of a loop, or else the top level.
    pub fn list(&self, around: Option<At>) -> Vec<At> {
        self.all().filter(|at| self.steps[*at].around == around).collect()
    }

    /// The step itself, then the loops around it.
    pub fn outwards(&self, at: At) -> impl Iterator<Item = At> {
        std::iter::successors(Some(at), |at| self.steps[*at].around)
    }

    /// The step itself, and all that is inside it.
    pub fn within(&self, outer: At) -> Vec<At> {
        (outer..self.steps.len()).take_while(|at| self.outwards(*at).any(|up| up == outer)).collect()
    }

    /// The steps that have ended by the time this one starts, latest first.
    pub fn before(&self, at: At) -> Vec<At> {
        self.outwards(at).flat_map(|level| self.beside(level, |other, own| other < own)).collect()
    }

    /// Returns the steps in the same list as `at`, with their bodies, latest first. A step is included if `wanted(its
    /// stage, the stage of at)` is true.
    pub fn beside(&self, at: At, wanted: fn(usize, usize) -> bool) -> Vec<At> {
        let Step { around, stage, .. } = self.steps[at];
        let list = self.list(around).into_iter().filter(|other| wanted(self.steps[*other].stage, stage));
        list.flat_map(|other| self.within(other)).rev().collect()
    }

    /// Whether a condition can keep the step from running. That is so if it has a condition of its own, or if every
    /// step that it depends on may be skipped.
    pub fn may_be_skipped(&self, at: At) -> bool {
        let mut skippable = Vec::new();
        for step in &self.steps[..=at] {
            let inherits = !step.needs.is_empty() && step.needs.iter().all(|need| skippable[*need]);
            skippable.push(step.branches_from.is_some() || inherits);
        }
        skippable[at]
    }
}
