//! Works out which version of a file a step sees. The content is read from the result of the step that wrote it, never
//! from the disk, so a file that an earlier round or run left behind cannot be mistaken for a current one.

use super::book::{At, Book, Input, Kind, Output, PerItem, Role, result};
use super::{prose, repeat};
use crate::template::member;

/// A version of a file, as one step writes it.
#[derive(Clone, Copy)]
pub(super) struct Version<'b> {
    pub step: At,
    pub output: &'b Output,
    /// Whether the writer comes later in the loop than the reader, so that only the previous round can have written
    /// this.
    pub is_from_last_round: bool,
    /// Whether the reader's loop is nested in another and so starts over. A result may then be left from an earlier
    /// pass, and not from the previous round.
    starts_over: bool,
    /// Whether this version exists whenever the reader runs.
    pub is_certain: bool,
}

/// A file that a step reads.
pub(super) struct Wanted<'b> {
    pub file: &'b str,
    /// The file's versions, latest first. The reader sees the first of them that was actually written.
    pub versions: Vec<Version<'b>>,
    pub input: Option<&'b Input<'b>>,
}

impl Version<'_> {
    fn holder(&self) -> &str {
        self.output.holder.as_deref().unwrap_or_default()
    }

    pub fn was_written(&self) -> String {
        let ok = result(self.holder(), "ok");
        match (self.is_from_last_round, self.starts_over) {
            (false, _) => ok,
            (true, true) => format!("round > 1 and {ok}"),
            (true, false) => format!("{} is defined and {ok}", member("steps", self.holder())),
        }
    }
}

impl<'a> Book<'a> {
    pub fn source_of(&self, reader: At, input: &Input) -> Option<At> {
        let name = input.from_step?.spelled()?;
        self.before(reader).into_iter().find(|at| self.steps[*at].name == name)
    }

    /// Returns the versions of a file that the reader may see, latest first. The list ends at the first version that is
    /// certain to exist.
    pub fn versions(&self, reader: At, file: &str) -> Vec<Version<'_>> {
        let mut all = Vec::new();
        for level in self.outwards(reader) {
            let earlier = self.beside(level, |other, own| other < own).into_iter().map(|at| (at, false));
            let around = self.steps[level].around;
            let is_other = |at: &At| around.is_some() && self.outwards(*at).all(|up| up != level);
            let later = self.beside(level, |other, own| other >= own).into_iter().filter(is_other);
            // `round` counts the rounds of the innermost repeat. Around an apply, that repeat is not the loop's own.
            let has_apply = self.list(around).iter().any(|at| matches!(self.steps[*at].role, Role::Apply(_)));
            let starts_over = level == reader && self.outwards(reader).count() > 2 && !has_apply;
            for (step, is_from_last_round) in earlier.chain(later.map(|at| (at, true))) {
                let Some(output) = self.steps[step].outputs.iter().find(|output| output.file == file) else { continue };
                let is_certain = !is_from_last_round && self.always_runs_before(step, reader);
                all.push(Version { step, output, is_from_last_round, starts_over, is_certain });
                if is_certain {
                    return all;
                }
            }
        }
        all
    }

    fn always_runs_before(&self, writer: At, reader: At) -> bool {
        // An `until` may hold before the first round.
        let may_not_run =
            |at: At| self.may_be_skipped(at) || matches!(self.steps[at].kind, Kind::Loop { until: Some(_), .. });
        let mut own = self.outwards(writer).take_while(|at| self.outwards(reader).all(|shared| shared != *at));
        !own.any(may_not_run) && !repeat::may_fail(self, writer)
    }

    /// Returns the files that the reader needs: its inputs, other steps' files that `text` names, and all files of the
    /// steps in `whole`.
    pub fn wanted(&'a self, reader: At, text: &str, whole: &[At]) -> Vec<Wanted<'a>> {
        let step = &self.steps[reader];
        let files_of =
            |at: At| self.within(at).into_iter().flat_map(|at| &self.steps[at].outputs).map(|output| &*output.file);
        let declared = step
            .inputs
            .iter()
            .flat_map(|input| self.files_of(reader, input).into_iter().map(move |file| (file, Some(input))));
        let is_named = |output: &&Output| {
            let all = output.per_item.as_ref().map(PerItem::wildcard);
            prose::names(text, &output.file) || all.is_some_and(|all| prose::names(text, &all))
        };
        let named = self.steps.iter().flat_map(|step| &step.outputs).filter(is_named).map(|output| &*output.file);
        let others = named.chain(whole.iter().flat_map(|at| files_of(*at))).map(|file| (file, None));
        let mut all: Vec<Wanted> = Vec::new();
        for (file, input) in declared.chain(others) {
            let versions = self.versions(reader, file);
            // A step names its own output in order to write it.
            let is_own = step.outputs.iter().any(|own| own.file == file);
            let is_there = versions.iter().any(|version| !(is_own && version.is_from_last_round));
            if all.iter().all(|known| known.file != file) && (input.is_some() || is_there) {
                all.push(Wanted { file, versions, input });
            }
        }
        all
    }

    /// The files that a round of this loop has written, and those from before it that its goal names.
    pub fn at_the_end_of(&'a self, repeat: At) -> Vec<Wanted<'a>> {
        let mut all = self.wanted(repeat, &self.steps[repeat].text, &[]);
        for step in self.within(repeat).into_iter().skip(1) {
            for output in &self.steps[step].outputs {
                let is_certain = self.always_runs_before(step, repeat);
                let version = Version { step, output, is_from_last_round: false, starts_over: false, is_certain };
                match all.iter_mut().find(|known| known.file == output.file) {
                    Some(known) => known.versions.insert(0, version),
                    None => all.push(Wanted { file: &output.file, versions: vec![version], input: None }),
                }
            }
        }
        all
    }

    /// Returns the files that an input refers to. An input may name no file, but only a step or a schema.
    pub fn files_of(&'a self, reader: At, input: &'a Input) -> Vec<&'a str> {
        if let Some(file) = &input.file {
            return vec![file];
        }
        let from = self.source_of(reader, input);
        let steps = from.map_or_else(|| self.before(reader), |from| self.within(from));
        let outputs = || steps.iter().flat_map(|at| &self.steps[*at].outputs);
        match outputs().find(|output| input.schema.is_some() && *output.declared_schema() == input.schema) {
            Some(output) => vec![&output.file],
            None => outputs().filter(|_| from.is_some()).map(|output| &*output.file).collect(),
        }
    }

    /// An expression for a file's text, with `otherwise` for when nobody wrote it.
    pub fn content(&self, versions: &[Version], otherwise: &str) -> String {
        versions.iter().rfold(otherwise.to_owned(), |otherwise, version| {
            let step = &self.steps[version.step];
            let output = version.output;
            // An answer is short enough to be kept whole as stdout. What a script prints may not be.
            let is_an_answer = step.is_agent() && version.holder() == step.id;
            let value = result(version.holder(), if output.is_json && !is_an_answer { "output" } else { "stdout" });
            match output.holder {
                None if version.is_from_last_round => {
                    format!(
                        "{} if {} is defined else {otherwise}",
                        self.outcome(version.step),
                        member("steps", &step.id)
                    )
                }
                None => self.outcome(version.step),
                Some(_) if version.is_certain => value,
                Some(_) => format!("{value} if {} else {otherwise}", version.was_written()),
            }
        })
    }

    /// Returns an expression for a step's outcome, apart from its files.
    pub fn outcome(&self, at: At) -> String {
        let of = |field| result(&self.steps[at].id, field);
        match self.steps[at].role {
            Role::Gate(_) => format!("{{'approved': {}}}", of("ok")),
            Role::Apply(_) => {
                let [ok, skipped, lines] = ["ok", "skipped", "stdout"].map(of);
                format!("{{'passed': {ok}, 'skipped': {skipped}, 'last_lines': {lines}}}")
            }
            _ => format!("{} | default('It is over 64 KiB, and was not kept.')", of("stdout")),
        }
    }
}
