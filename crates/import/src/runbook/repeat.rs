//! `loop` steps.

use loopbot_model::expr::Condition;

use super::book::{At, Book, Kind, result};
use super::steps::{ManifestStep, Writer, in_order, wrapped};
use crate::write::Map;

/// Whether an `--until` asks if this script passed. If so, the run must go on when the script fails.
pub(super) fn may_fail(book: &Book, at: At) -> bool {
    let reads = |until: &String| {
        let read = Condition::parse(until).map(|until| until.references()).unwrap_or_default();
        ["ok", "exit_code"].iter().any(|field| read.0.contains(&format!("steps.{}.{field}", book.steps[at].id)))
    };
    let mut loops = book.outwards(at).map(|up| &book.steps[up].kind);
    book.steps[at].is_script()
        && loops.any(|kind| matches!(kind, Kind::Loop { until: Some(until), .. } if reads(until)))
}

/// How many rounds a list can take in all, so that the budget is not what ends a loop.
pub(super) fn most_rounds(book: &Book, around: Option<At>) -> u64 {
    let of = |at: At| match &book.steps[at].kind {
        Kind::Loop { cap, .. } => cap.saturating_mul(most_rounds(book, Some(at)).saturating_add(1)),
        _ => 0,
    };
    book.list(around).into_iter().map(of).fold(0, u64::saturating_add)
}

impl Writer<'_> {
    pub fn repeat(&mut self, at: At, cap: u64, until: Option<&str>) -> Vec<ManifestStep> {
        let book = self.book;
        let step = &self.book.steps[at];
        let id = &step.id;
        let mut stages = self.stages(Some(at));
        let (until, comment) = match until {
            Some(until) => {
                self.check_until(at, until);
                (until.to_owned(), wrapped(&format!("Its goal was: {}", step.text)))
            }
            None => {
                let judge = self.goal(at);
                let until = result(&judge.id, "output.met");
                stages.push(vec![vec![judge]]);
                (until, String::new())
            }
        };
        let words = "A loop that reaches `max_iterations` ends the run as `budget-exhausted`, and later steps do not run. \
                     When it meets its goal, they see the results of its last round only.";
        book.notes.differs(step.span, words);
        let repeat = Map::new().with("until", until).with("max_rounds", cap).with("steps", in_order(stages));
        let wanted = book.wanted(at, "", &[]);
        let absent = wanted.iter().filter(|wanted| wanted.versions.is_empty());
        let mut row: Vec<_> = absent.map(|wanted| self.fetch(at, wanted).0).collect();
        row.push(ManifestStep::new(id).with("repeat", repeat).comment(comment));
        for output in &step.outputs {
            row.push(self.output_of_a_loop(at, output));
        }
        row
    }

    fn output_of_a_loop(&mut self, at: At, output: &super::book::Output) -> ManifestStep {
        let last = self.book.within(at).into_iter().skip(1).rev().find_map(|inner| {
            self.book.steps[inner].outputs.iter().find(|own| own.file == output.file && own.holder.is_some())
        });
        match last.and_then(|last| Some(result(last.holder.as_ref()?, if last.is_json { "output" } else { "stdout" })))
        {
            Some(value) => self.keep(output, format!("{{{{ {value} }}}}")),
            None => self.print(output),
        }
    }

    fn check_until(&self, at: At, until: &str) {
        let book = self.book;
        let step = &self.book.steps[at];
        book.notes.differs(step.text_span, format!("The goal of `{}` is now `{until}`.", step.id));
        let read = Condition::parse(until).map(|until| until.references()).unwrap_or_default();
        let is_read = |inner: &At| read.touch(&format!("steps.{}", book.steps[*inner].id));
        if read.touch("steps") && !book.within(at).iter().any(is_read) {
            let message =
                format!("the `--until` of `{}` reads no step of its body, so no round can change it", step.id);
            book.notes.warn(step.text_span, message, "Name the step that looks again at the end of each round.");
        }
    }

    fn goal(&mut self, at: At) -> ManifestStep {
        let book = self.book;
        let step = &self.book.steps[at];
        let id = &step.id;
        let words = format!(
            "The goal of `{id}` is prose, so an agent judges it after each round, and a run that meets it is labelled \
             \"by a model's judgement only\". `--until {id}=EXPR` replaces it with an expression."
        );
        book.notes.differs(step.text_span, words);
        let mut prompt = book.with_params(&format!("Is this goal met?\n\n{}", step.text.trim()), step.text_span);
        prompt.text("\n\nJudge by this round's results, which follow. If they do not show it, it is not met.");
        let evidence = self.evidence_of(&[at], &book.at_the_end_of(at));
        self.judge(&book.new_id(&format!("{id}_goal")), prompt, &evidence, "met")
            .comment("The goal, by a model's judgement.")
    }
}
