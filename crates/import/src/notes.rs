//! Collects what a translation reports: refusals, warnings, and the ways in which the loop differs from its source.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use loopbot_manifest::{Problem, Problems, Span};
use loopbot_model::expr::paths;
use loopbot_model::text;

use crate::read::Field;
use crate::{Files, Format, Imported};

/// One way in which the loop behaves differently from its source.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Difference {
    /// The lines of the source that this is about, in order. It is empty if this is about the whole file.
    pub lines: Vec<usize>,
    /// The explanation, in whole sentences.
    pub text: String,
}

/// An `[agents.NAME]` that the config must have, with what the source says of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AgentNeed {
    pub name: String,
    pub kind: Option<String>,
    pub model: Option<String>,
}

/// Collects the reports about one file. Every reader of the file shares it, so its methods take `&self`.
pub struct Notes {
    problems: RefCell<Problems>,
    /// The problems in other files that were read for this one, such as those of a folder.
    others: RefCell<Vec<Problem>>,
    has_refused: Cell<bool>,
    differences: RefCell<Vec<Difference>>,
    agents: RefCell<Vec<AgentNeed>>,
    folders: RefCell<Vec<(PathBuf, Problem)>>,
    /// The templates whose values are given to a program that may read them as code.
    evaluated: RefCell<Vec<String>>,
    /// A `Problems` for the same file that stays empty. It is cloned to build a warning that is reported separately.
    blank: Problems,
}

impl Notes {
    pub fn new(file: &Path, text: &str) -> Self {
        let blank = Problems::new(file, text);
        Self {
            problems: RefCell::new(blank.clone()),
            blank,
            others: RefCell::default(),
            folders: RefCell::default(),
            has_refused: Cell::new(false),
            differences: RefCell::default(),
            agents: RefCell::default(),
            evaluated: RefCell::default(),
        }
    }

    /// The text that spans refer to.
    pub fn text(&self) -> Arc<str> {
        self.problems.borrow().text()
    }

    pub fn line_of(&self, span: Span) -> usize {
        self.problems.borrow().line_of(span)
    }

    /// The place of `part` within a span, or else the whole span.
    pub fn narrow(&self, span: Span, part: &str) -> Span {
        self.problems.borrow().narrow(span, part)
    }

    /// `message` has no full stop; `help` is whole sentences.
    pub fn refuse(&self, span: Span, message: impl AsRef<str>, help: impl AsRef<str>) {
        self.has_refused.set(true);
        self.problems.borrow_mut().error(span, message, help);
    }

    pub fn refuse_file(&self, message: impl AsRef<str>, help: impl AsRef<str>) {
        self.has_refused.set(true);
        self.problems.borrow_mut().file_error(message, help);
    }

    pub fn warn(&self, span: Span, message: impl AsRef<str>, help: impl AsRef<str>) {
        self.problems.borrow_mut().warning(span, message, help);
    }

    pub fn warn_of_file(&self, message: impl AsRef<str>, help: impl AsRef<str>) {
        self.warn(Span::default(), message, help);
    }

    /// Records a difference. The same words for several places make one entry. A span of `None` means the whole file.
    pub fn differs(&self, span: impl Into<Option<Span>>, sentences: impl AsRef<str>) {
        let line = span.into().map(|span| self.line_of(span));
        let text = text::one_line(sentences.as_ref(), 1000);
        let mut all = self.differences.borrow_mut();
        match all.iter_mut().find(|known| known.text == text) {
            Some(known) => {
                known.lines.extend(line);
                known.lines.sort_unstable();
                known.lines.dedup();
            }
            None => all.push(Difference { lines: line.into_iter().collect(), text }),
        }
    }

    pub fn is_evaluated(&self, template: String) {
        self.evaluated.borrow_mut().push(template);
    }

    /// If the param may be read as code, returns a pattern for its `typed` key. The pattern allows one word, with
    /// nothing in it that a shell acts on.
    pub fn typed(&self, param: &str) -> Option<&'static str> {
        let reads =
            |template: &String| paths(template).iter().any(|path| path.starts_with(&["params".into(), param.into()]));
        self.evaluated.borrow().iter().any(reads).then_some(r"^[\w./:@,+][\w./:@,+-]*$")
    }

    pub fn needs_agent(&self, need: AgentNeed) {
        let mut all = self.agents.borrow_mut();
        if !all.iter().any(|known| known.name == need.name) {
            all.push(need);
        }
    }

    /// Records a folder that steps run in. Only the `import` command can check whether it exists.
    pub fn needs_folder(&self, span: Span, path: &str) {
        let mut warning = self.blank.clone();
        warning.warning(
            span,
            format!("there is no folder `{path}` on this machine"),
            "Create it before the loop runs.",
        );
        self.folders.borrow_mut().extend(warning.in_line_order().into_iter().map(|warning| (path.into(), warning)));
    }

    /// Passes on the reports about the file `name` to the field in the main file that names it.
    pub fn forward_to(self, name: &str, to: Field) {
        for problem in self.problems.into_inner().in_line_order() {
            let message = format!("in `{name}`, line {}: {}", problem.line.unwrap_or(1), problem.message);
            if problem.is_error() { to.refuse(message, problem.help) } else { to.warn(message, problem.help) }
        }
        self.differences.into_inner().into_iter().for_each(|difference| to.differs(difference.text));
    }

    /// Takes over the reports about a file in the folder that these notes are about. Its problems keep their file and
    /// line. Its differences lose their lines, which would not say which file they are in.
    pub fn absorb(&self, file: Self) {
        self.has_refused.set(self.has_refused() || file.has_refused());
        self.others.borrow_mut().extend(file.problems.into_inner().in_line_order());
        file.differences.into_inner().into_iter().for_each(|difference| self.differs(None, difference.text));
    }

    pub fn has_refused(&self) -> bool {
        self.has_refused.get()
    }

    pub(crate) fn with_problems<T>(&self, act: impl FnOnce(&mut Problems) -> T) -> T {
        let mut problems = self.problems.borrow_mut();
        let result = act(&mut problems);
        self.has_refused.set(problems.clone().in_line_order().iter().any(Problem::is_error));
        result
    }

    pub(crate) fn finish(self, translated: Option<(Format, Files)>) -> Result<Imported, Vec<Problem>> {
        let problems = [self.problems.into_inner().in_line_order(), self.others.into_inner()].concat();
        let Some((format, files)) = translated.filter(|_| !self.has_refused.get()) else { return Err(problems) };
        let mut differences = self.differences.into_inner();
        differences.sort_by_key(|difference| difference.lines.first().copied().unwrap_or(usize::MAX));
        Ok(Imported {
            format,
            files,
            differences,
            warnings: problems,
            agents: self.agents.into_inner(),
            folders: self.folders.into_inner(),
        })
    }
}
