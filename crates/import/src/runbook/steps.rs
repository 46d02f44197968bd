//! Writes the lists of steps. One step of a runbook may become several, which run in a row.

use std::collections::BTreeSet;

use super::book::{At, Book, Kind, Role};
use crate::write::{Map, Yaml};
use crate::{AgentNeed, Files};

pub(super) struct Writer<'b> {
    pub book: &'b Book<'b>,
    pub files: Files,
    /// Whether it matters which folder steps run in.
    pub runs_commands: bool,
    artifacts: BTreeSet<String>,
}

/// A step of the manifest, before its place is known.
pub(super) struct ManifestStep {
    pub id: String,
    pub comment: String,
    pub condition: Option<String>,
    keys: Vec<(&'static str, Yaml)>,
}

/// Rows of steps that run side by side.
pub(super) type Stage = Vec<Vec<ManifestStep>>;

impl ManifestStep {
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), comment: String::new(), condition: None, keys: Vec::new() }
    }

    pub fn with(mut self, key: &'static str, value: impl Into<Yaml>) -> Self {
        self.keys.push((key, value.into()));
        self
    }

    pub fn maybe(mut self, key: &'static str, value: Option<impl Into<Yaml>>) -> Self {
        self.keys.extend(value.map(|value| (key, value.into())));
        self
    }

    pub fn comment(self, comment: impl Into<String>) -> Self {
        Self { comment: comment.into(), ..self }
    }

    pub fn only_if(self, condition: impl Into<String>) -> Self {
        Self { condition: Some(condition.into()), ..self }
    }
}

pub(super) fn in_order(stages: Vec<Stage>) -> Vec<Map> {
    let mut maps = Vec::new();
    let mut before = Vec::new();
    let mut last = Vec::new();
    for stage in stages {
        let ends = stage.iter().filter_map(|row| Some(row.last()?.id.clone())).collect();
        for (index, ManifestStep { id, comment, condition, keys }) in
            stage.into_iter().flat_map(|row| row.into_iter().enumerate())
        {
            let needs = (index == 0 && before != last).then(|| before.clone());
            let map = Map::new().with("id", &*id).maybe("needs", needs).maybe("if", condition);
            let map = keys.into_iter().fold(map, |map, (key, value)| map.with(key, value));
            maps.push(if comment.trim().is_empty() { map } else { map.comment(comment) });
            last = vec![id];
        }
        before = ends;
    }
    maps
}

impl<'b> Writer<'b> {
    pub fn new(book: &'b Book<'b>) -> Self {
        Self { book, files: book.schemas.clone(), runs_commands: false, artifacts: BTreeSet::new() }
    }

    pub fn list(&mut self, around: Option<At>) -> Vec<Map> {
        in_order(self.stages(around))
    }

    pub fn stages(&mut self, around: Option<At>) -> Vec<Stage> {
        let book = self.book;
        let list = book.list(around);
        let stages = list.chunk_by(|a, b| book.steps[*a].stage == book.steps[*b].stage);
        stages.map(|stage| stage.iter().map(|at| self.row(*at)).collect()).collect()
    }

    fn row(&mut self, at: At) -> Vec<ManifestStep> {
        let step = &self.book.steps[at];
        let (judge, guard) = self.guard(at);
        let mut row = match (&step.role, &step.kind) {
            (Role::Gate(planner), _) => self.gate(at, *planner),
            (Role::Apply(gate), _) => vec![self.apply(at, *gate)],
            (Role::Rewrite(words), _) => vec![self.rewrite(at, words)],
            (_, Kind::Script) => self.script(at),
            (_, Kind::Agent { .. }) => self.agent(at),
            (_, Kind::Loop { cap, until }) => self.repeat(at, *cap, until.as_deref()),
        };
        row.extend(self.quality_steps(at));
        let is_split = super::agent::batches(self.book, at).is_some() || super::items::items(self.book, at).is_some();
        if let Some(parallel) = step.parallel.as_ref().filter(|_| !is_split) {
            let words = "This step gets all of its items at once. To be split, it needs one input that holds one list. \
                         Its one output must be a file for each item or, for an agent, one list.";
            self.book.notes.differs(parallel.span, words);
        }
        if let Some(main) = row.iter_mut().find(|out| out.id == step.id) {
            main.comment = format!("{}\n{}", wrapped(step.description), main.comment);
        }
        for out in &mut row {
            let both = guard.iter().chain(&out.condition).map(String::as_str);
            out.condition = all_of(both.collect());
        }
        judge.into_iter().chain(row).collect()
    }

    /// The `use` of a step or a review.
    pub fn who(&self) -> Option<&'b str> {
        let name = self.book.options.agent.as_deref();
        self.book.notes.needs_agent(AgentNeed { name: name.unwrap_or("default").into(), kind: None, model: None });
        name
    }

    /// Returns the artifact path for a step's file. Two steps cannot share an artifact, so a later step's goes in a
    /// folder that is named after the step. An artifact's name is fixed, so a `{param}` in it is not filled in.
    pub fn artifact(&mut self, id: &str, file: &str) -> String {
        let file = &*file.replace(['{', '}'], "");
        if self.artifacts.insert(file.into()) { file.into() } else { format!("{id}/{file}") }
    }

    /// Adds a file to the loop's folder, under another name if that one is taken.
    pub fn add_file(&mut self, folder: &str, name: &str, text: String) -> String {
        let paths = (1..).map(|n| if n == 1 { format!("{folder}/{name}") } else { format!("{folder}/{n}-{name}") });
        let path = paths.into_iter().find(|path| self.files.get(path).is_none_or(|known| *known == text));
        let path = path.unwrap_or_default();
        self.files.insert(path.clone(), text);
        path
    }
}

pub(super) fn all_of(conditions: Vec<&str>) -> Option<String> {
    let part =
        |part: &&str| if part.contains(" or ") && conditions.len() > 1 { format!("({part})") } else { (*part).into() };
    (!conditions.is_empty()).then(|| conditions.iter().map(part).collect::<Vec<String>>().join(" and "))
}

/// Wraps prose into the lines of a comment.
pub(super) fn wrapped(prose: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in prose.split_whitespace() {
        match lines.last_mut().filter(|line| line.len() + word.len() < 100) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word.into()),
        }
    }
    lines.join("\n")
}

/// Indents prose, to quote it in a comment.
pub(super) fn quoted(prose: &str) -> String {
    prose.trim().lines().map(|line| format!("\n  {line}")).collect()
}
