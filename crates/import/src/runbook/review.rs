//! What a model judges: a `quality_check`, and the steps that put a question to one.

use super::book::{At, Quality, Role, result};
use super::evidence::{Evidence, with_evidence};
use super::steps::{ManifestStep, Writer};
use crate::template::Template;
use crate::write::Map;

impl<'b> Writer<'b> {
    /// A step whose answer has the boolean `field`.
    pub fn judge(&self, id: &str, prompt: Template, evidence: &Evidence, field: &str) -> ManifestStep {
        let typed = |kind| Map::short().with("type", kind);
        self.ask(id, prompt, evidence, field, typed("boolean"))
    }

    fn ask(&self, id: &str, prompt: Template, evidence: &Evidence, field: &str, schema: Map) -> ManifestStep {
        let fields = Map::new().with(field, schema).with("why", Map::short().with("type", "string"));
        let schema = Map::new().with("type", "object").with("required", vec![field]).with("properties", fields);
        let agent = Map::new().with("prompt", with_evidence(prompt, evidence)).maybe("use", self.who());
        ManifestStep::new(id).with("agent", agent).with("schema", schema)
    }

    fn quality(&self, at: At) -> Option<&'b Quality> {
        let step = &self.book.steps[at];
        step.quality.as_ref().filter(|_| step.around.is_none())
    }

    /// Returns the `review` that an agent step's `quality_check` becomes.
    pub fn review(&self, at: At) -> Option<Map> {
        let Quality { span, rules, is_blocking, .. } = self.quality(at)?;
        let words = "A `quality_check` of an agent is a `review`, which passes or fails, and writes no file. If it \
                     blocks, the answer goes back with the reason, for three tries in all.";
        self.book.notes.differs(*span, words);
        if rules.iter().any(|rule| rule.match_indices('{').any(|(start, _)| self.book.param_at(rule, start).is_some()))
        {
            self.book
                .notes
                .differs(*span, "A param in a review's rule is not filled in. The reviewer sees those in the task.");
        }
        Some(Map::new().with("rules", rules.clone()).with("blocking", *is_blocking).maybe("use", self.who()))
    }

    /// Returns the steps that carry out a `quality_check`, for a step that is not an agent and so can have no `review`.
    pub fn quality_steps(&mut self, at: At) -> Vec<ManifestStep> {
        let book = self.book;
        let step = &self.book.steps[at];
        if let Some(ignored) = step.quality.as_ref().filter(|_| step.around.is_some()) {
            let message = "agent-runbook ignores a `quality_check` in a loop's body, so it is left out";
            book.notes.warn(
                ignored.span,
                message,
                "To have an agent's answer checked, give it a `review` in the manifest.",
            );
        }
        let Some(Quality { span, rules, is_blocking, report }) = self.quality(at) else { return Vec::new() };
        match step.role {
            Role::Gate(_) | Role::Apply(_) => {
                book.notes
                    .differs(*span, "This `quality_check` is left out: no model does this step, so none is checked.");
                return Vec::new();
            }
            _ if step.is_agent() => return Vec::new(),
            _ => {}
        }
        let rules: String = rules.iter().map(|rule| format!("\n- {rule}")).collect();
        let prompt = book.with_params(&format!("Review the result of step {}, by these rules:{rules}", step.id), *span);
        let mut evidence = self.evidence_of(&[at], &[]);
        for output in book.within(at).into_iter().flat_map(|at| &book.steps[at].outputs) {
            let value = |holder| result(holder, if output.is_json { "output" } else { "stdout" });
            evidence.extend(output.holder.as_deref().map(|holder| (output.file.clone(), value(holder))));
        }
        let id = book.new_id(&format!("{}_quality", step.id));
        let report = report.clone().unwrap_or_else(|| format!("quality_report_{}.json", step.id));
        let verdicts = Map::short().with("enum", vec!["passed", "warning", "issues"]);
        let review =
            self.ask(&id, prompt, &evidence, "verdict", verdicts).with("artifact", self.artifact(&id, &report));
        let stop = is_blocking.then(|| {
            ManifestStep::new(book.new_id(&format!("{}_blocked", step.id)))
                .only_if(format!("{} != 'passed'", result(&id, "output.verdict")))
                .with("env", Map::new().with("REVIEW", format!("{{{{ {} }}}}", result(&id, "stdout"))))
                .with("run", "printf 'It did not pass its quality check: %s\\n' \"$REVIEW\" >&2\nexit 1\n")
        });
        [review].into_iter().chain(stop).collect()
    }
}
