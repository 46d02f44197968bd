//! What a prompt is handed: the files that it needs, and the results of steps that write none.

use super::book::{At, Kind, Step};
use super::files::Wanted;
use super::prose;
use super::steps::{ManifestStep, Writer};
use crate::template::Template;

/// Headings, each with an expression for what stands under it.
pub(super) type Evidence = Vec<(String, String)>;

impl Writer<'_> {
    /// Returns the evidence for a step whose prompt is `text`, and the steps that must first read some of it from the
    /// disk.
    pub fn handed(&mut self, at: At, text: &str) -> (Vec<ManifestStep>, Evidence) {
        let book = self.book;
        let step = &self.book.steps[at];
        let before = book.before(at);
        let sees_all = !matches!(step.kind, Kind::Agent { is_inline: false, .. });
        let is_quiet = |other: &At| book.steps[*other].outputs.is_empty();
        // An id such as `check` is too plain a word to be taken for a step's name.
        let is_named =
            |other: &&At| book.steps[**other].name.contains(['_', '-']) && prose::names(text, book.steps[**other].name);
        let sources = step.inputs.iter().filter_map(|input| book.source_of(at, input)).filter(is_quiet);
        let mut whole: Vec<_> =
            step.needs.iter().copied().filter(|need| sees_all || is_quiet(need)).chain(sources).collect();
        whole.extend(
            before.iter().filter(is_named).filter(|other| !text.contains(&format!("{}.", book.steps[**other].name))),
        );
        let mut wanted = book.wanted(at, text, &whole);

        for (file, is_written) in prose::files(text) {
            let is_it = |known: &str| known.rsplit('/').next() == file.rsplit('/').next();
            let is_redirected = |other: &At| {
                let Step { text, kind, .. } = &book.steps[*other];
                matches!(kind, Kind::Script)
                    && [">", "> ", "tee ", "-o "].iter().any(|to| text.contains(&format!("{to}{file}")))
            };
            if wanted.iter().any(|known| is_it(known.file)) || step.outputs.iter().any(|own| is_it(&own.file)) {
                continue;
            } else if is_written {
                book.notes.differs(
                    step.text_span,
                    format!("`{file}` is not written, as it is not among the step's outputs."),
                );
            } else if let Some(script) =
                before.iter().find(|other| is_redirected(other)).map(|other| &book.steps[*other].text)
            {
                let file = script.find(file).map_or("", |start| &script[start..start + file.len()]);
                wanted.push(Wanted { file, versions: Vec::new(), input: None });
            } else {
                book.notes.differs(
                    step.text_span,
                    format!("`{file}` is not handed over, as it is neither an input nor an earlier step's output."),
                );
            }
        }
        for input in &step.inputs {
            let files = book.files_of(at, input);
            let mut versions = wanted.iter().filter(|it| files.contains(&it.file)).flat_map(|it| &it.versions);
            if files.is_empty() || versions.any(|version| *version.output.declared_schema() != input.schema) {
                book.notes.differs(
                    input.span,
                    "Nothing is checked against this input's schema, as no step writes a file to it.",
                );
            }
        }

        let mut row = Vec::new();
        let mut evidence = self.evidence_of(&whole, &wanted);
        for wanted in wanted.iter().filter(|wanted| wanted.versions.is_empty()) {
            let (out, value) = self.fetch(at, wanted);
            row.push(out);
            evidence.push((wanted.file.into(), value));
        }
        (row, evidence)
    }

    /// Builds evidence from these files, and from the results of those `steps` that write no file.
    pub fn evidence_of(&self, steps: &[At], files: &[Wanted]) -> Evidence {
        let book = self.book;
        let outcome = |at: At| (format!("The result of step {}", book.steps[at].id), book.outcome(at));
        let file = |Wanted { file, versions, .. }: &Wanted| {
            let is_old = versions.iter().all(|version| version.is_from_last_round);
            let heading = if is_old { format!("{file}, from the round before") } else { (*file).to_owned() };
            Some(match versions.first()? {
                latest if latest.output.holder.is_none() && !latest.is_from_last_round => outcome(latest.step),
                _ => (heading, book.content(versions, "'It has not been written.'")),
            })
        };
        let is_quiet = |at: &At| book.steps[*at].outputs.is_empty() && !book.steps[*at].is_loop();
        let quiet = steps.iter().flat_map(|at| book.within(*at)).filter(is_quiet).map(outcome);
        let mut evidence = Evidence::new();
        for part in files.iter().filter_map(file).chain(quiet) {
            evidence.extend((!evidence.contains(&part)).then_some(part));
        }
        evidence
    }
}

pub(super) fn with_evidence(mut prompt: Template, evidence: &Evidence) -> String {
    for (heading, value) in evidence {
        prompt.text(&format!("\n\n{heading}: "));
        prompt.value(value);
    }
    prompt.text("\n");
    prompt.finish()
}
