//! `script` steps. Their inputs are put in place first, and their outputs are printed, so that the bot checks them.

use std::sync::LazyLock;

use loopbot_manifest::Span;
use regex::Regex;

use super::book::{At, Output, Schema};
use super::files::{Version, Wanted};
use super::items::{GUARD, ITEM, items};
use super::prepare::stem;
use super::prose::pattern;
use super::repeat;
use super::steps::{ManifestStep, Writer};
use crate::shell::{self, Found, quote};
use crate::write::{Map, Yaml};

pub(super) const PUT: &str = include_str!("put.sh");

static NEEDS_BASH: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?m)\[\[ |<<<|[<>]\(|&>|\|&|\$'|pipefail|\{\w+\.\.\w+\}|[\w/.]\{[\w.]*,[\w.,]*\}|\w=\(|\$\{\w+(\[|/|:\d|\^|,)|\[ [^\]]* == ",
        r"|\$\{?(RANDOM|SECONDS|PIPESTATUS|BASH)|(^|[;&|]|\bthen|\bdo|\bfor|\bif)\s*(\(\(|(source|function|declare|mapfile|shopt|pushd|let|echo -e) )",
    ))
});

impl Writer<'_> {
    pub fn script(&mut self, at: At) -> Vec<ManifestStep> {
        let book = self.book;
        let step = &self.book.steps[at];
        let mut row = Vec::new();
        let mut env = Map::new();
        let mut lines = Vec::new();
        let mut main = ManifestStep::new(&step.id);
        let items = items(book, at);
        if let Some(items) = &items {
            main = main.with("for_each", items.for_each());
            env.set(ITEM, format!("{{{{ {} }}}}", items.name()));
            lines.push(GUARD.to_owned());
            let words = format!(
                "The command runs once for each item, and gets its `{{{}}}` as data. An item whose name is not one \
                 plain word fails the step.",
                items.each.placeholder
            );
            book.notes.differs(items.output.span, words);
        }
        let direct: Vec<_> = step.needs.iter().copied().filter(|need| !book.steps[*need].is_loop()).collect();
        let wanted = book.wanted(at, &self.with_what_it_calls(&step.text), &direct);
        for wanted in &wanted {
            let is_asked_for = wanted.input.is_some() || super::prose::names(&step.text, wanted.file);
            if wanted.versions.is_empty() {
                row.push(self.fetch(at, wanted).0);
            } else if let Some(absent) = wanted.versions.iter().find(|version| version.output.holder.is_none()) {
                if is_asked_for {
                    let id = &book.steps[absent.step].id;
                    let file = wanted.file;
                    let help =
                        format!("Take it out of this script. `steps.{id}.ok` can be passed in its `env` afterwards.");
                    book.notes.refuse(
                        step.text_span,
                        format!("`{id}` is now done by the bot, which writes no `{file}`"),
                        help,
                    );
                }
            } else if wanted.versions.iter().any(|version| version.output.per_item.is_some()) {
                // The step that has a file for each item has put them in place already.
            } else if wanted.input.is_some() || step.outputs.iter().all(|own| own.file != wanted.file) {
                lines.extend(self.put_in_place(wanted, &mut env));
            }
        }

        let is_input = |file: &str| wanted.iter().any(|wanted| wanted.input.is_some() && wanted.file == file);
        let stale: Vec<_> =
            step.outputs.iter().filter(|own| !is_input(&own.file)).map(|own| quote(&own.file)).collect();
        if let Some(first) = step.outputs.first().filter(|_| !stale.is_empty()) {
            let words = "A script's output files are removed before it runs, so an old one never counts. Its step fails \
                         if one is then missing, or does not fit its schema.";
            book.notes.differs(first.span, words);
            lines.push(format!("rm -f {} || exit", stale.join(" ")));
        }
        lines.push(
            step.outputs.first().map_or_else(|| step.text.trim_end().to_owned(), |first| printing(&step.text, first)),
        );
        book.warn_of_near_misses(&step.text, step.text_span);
        let may_fail = repeat::may_fail(book, at);
        if !may_fail {
            book.notes.differs(
                step.text_span,
                "A command that fails ends the run, unless you give its step `allow_failure`.",
            );
        }
        let placeholder = items.as_ref().map(|items| &*items.each.placeholder);
        let main = self.shell(main, &lines.join("\n"), env, step.text_span, placeholder);
        let printed = items.as_ref().map_or(step.outputs.first(), |items| Some(&items.each.one));
        row.push(checked(main, printed).maybe("allow_failure", may_fail.then_some(true)));
        row.extend(items.map(|items| self.gather(&step.id, &items)));
        row.extend(step.outputs.iter().skip(1).map(|output| self.print(output)));
        row
    }

    /// A command's text, and that of the files beside the runbook that it names, which may name its inputs in turn.
    pub fn with_what_it_calls(&self, command: &str) -> String {
        let words = command.split(|c: char| c.is_whitespace() || "\"';|&<>()=".contains(c));
        let files = words.filter(|word| word.contains('.') && !word.starts_with('/') && !word.contains(".."));
        files
            .take(50)
            .filter_map(|file| (self.book.source.neighbour)(file).ok())
            .fold(command.to_owned(), |all, text| all + "\n" + &text)
    }

    fn put_in_place(&mut self, Wanted { file, versions, .. }: &Wanted, env: &mut Map) -> Option<String> {
        let name = file.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_uppercase();
        let variable = |prefix: &str| {
            let names = (1..).map(|n| if n == 1 { format!("{prefix}_{name}") } else { format!("{prefix}_{name}_{n}") });
            names.into_iter().find(|name| env.get(name).is_none()).unwrap_or_default()
        };
        // If the file's writer is skipped in one round, the copy on the disk is from another round.
        let may_be_old = versions.iter().any(|version| version.is_certain)
            && versions.iter().any(|version| !version.is_from_last_round && self.book.may_be_skipped(version.step));
        if may_be_old || versions.iter().any(|version| self.book.steps[version.step].is_agent()) {
            let variable = variable("FILE");
            env.set(&variable, format!("{{{{ {} }}}}", self.book.content(versions, "''")));
            self.files.insert("put.sh".into(), PUT.into());
            return Some(format!("sh \"$LOOP_DIR/put.sh\" {} \"${variable}\" || exit", quote(file)));
        }
        // A script's file is in place already, if the script ran.
        if versions.iter().any(|version| version.is_certain) {
            return None;
        }
        let variable = variable("HAS");
        let written = versions.iter().map(Version::was_written).collect::<Vec<_>>();
        env.set(&variable, format!("{{{{ {} }}}}", written.join(" or ")));
        Some(format!("[ \"${variable}\" = true ] || rm -f {} || exit", quote(file)))
    }

    /// A step that reads a file which no step has declared, and an expression for its text.
    pub fn fetch(&mut self, reader: At, Wanted { file, input, .. }: &Wanted) -> (ManifestStep, String) {
        let step = &self.book.steps[reader];
        let mut output =
            Output::new(input.map_or(step.text_span, |input| input.span), file, input.and_then(|it| it.schema.clone()));
        if !self.book.placeholders(file).is_empty() {
            let help = "Spell it as in the output of an earlier step, or add its `{name}` to `input_params`.";
            self.book.notes.refuse(output.span, format!("no earlier step writes the files `{file}`"), help);
        }
        let id = self.book.new_id(&format!("{}_reads_{}", step.id, stem(file)));
        let value = super::book::result(&id, if output.is_json { "output" } else { "stdout" });
        let words =
            format!("No earlier step has `{file}` as an output, so it is read as it is found, and must be there.");
        self.book.notes.differs(output.span, words);
        output.holder = Some(id);
        (self.print(&output), value)
    }

    /// Builds the step that prints a file from the disk, so that its result holds the file's content.
    pub fn print(&mut self, output: &Output) -> ManifestStep {
        let out = ManifestStep::new(output.holder.clone().unwrap_or_default());
        checked(self.shell(out, &format!("cat {}", quote(&output.file)), Map::new(), output.span, None), Some(output))
    }

    /// Gives the step its code, with each `{param}` as a variable. If there is a `placeholder`, it stands for the
    /// variable [`ITEM`], which `env` must set.
    pub fn shell(
        &mut self,
        out: ManifestStep,
        code: &str,
        mut env: Map,
        span: Span,
        placeholder: Option<&str>,
    ) -> ManifestStep {
        let book = self.book;
        self.runs_commands = true;
        let item = placeholder.map(|name| format!("{{{name}}}"));
        let rewritten = shell::rewrite(code, |rest| {
            let is_the_shells = code[..code.len() - rest.len()].ends_with('$');
            if let Some(item) = item.as_ref().filter(|item| rest.starts_with(*item) && !is_the_shells) {
                return Some((item.len(), Found::Variable(ITEM.into())));
            }
            let (length, param) = book.param_at(code, code.len() - rest.len())?;
            env.set(param.variable(), format!("{{{{ {} }}}}", param.expression()));
            book.notes.differs(
                span,
                "A param reaches a command as data: one word, whatever it holds and whatever quotes surround it.",
            );
            Some((length, Found::Variable(param.variable())))
        });
        let refuse = |why| book.notes.refuse(span, format!("the command {why}"), "Correct its quoting.");
        let Ok(shell::Rewritten { mut code, evaluator }) = rewritten.map_err(refuse) else { return out };
        // An item's name is a plain word already, so only params need limiting.
        let named: Vec<_> = book.params.iter().filter(|param| env.get(&param.variable()).is_some()).collect();
        if let Some(program) = evaluator.filter(|_| !named.is_empty()) {
            let message = format!("`{program}` is given a param, and may read it as code");
            book.notes.warn(
                span,
                message,
                "It can be typed only as one plain word. Give it an `enum` if that word is a command.",
            );
            named.iter().for_each(|param| book.notes.is_evaluated(format!("{{{{ {} }}}}", param.expression())));
        }
        let out = out.maybe("env", (!env.is_empty()).then_some(env));
        if NEEDS_BASH.is_match(&code) {
            let path = self.add_file("scripts", &format!("{}.sh", out.id), format!("#!/usr/bin/env bash\n{code}\n"));
            return out.with("script", path);
        }
        book.notes.differs(
            None,
            "Commands run in /bin/sh, with no terminal, and with none of your variables but PATH, HOME and the like.",
        );
        // agent-runbook gives its commands to a plain shell.
        code = shell::without_errexit(code);
        code.extend(code.contains('\n').then_some('\n'));
        out.with("run", code)
    }
}

/// Wraps a command so that it prints its output file in place of its own stdout.
fn printing(command: &str, output: &Output) -> String {
    let command = command.trim_end();
    let file = quote(&output.file);
    let has_pairs = |line: &str| ['"', '\''].iter().all(|mark| line.matches(*mark).count().is_multiple_of(2));
    let may_indent = !command.contains("<<") && command.lines().all(|line| has_pairs(line) && !line.ends_with('\\'));
    let body = if may_indent { format!("  {}", command.replace('\n', "\n  ")) } else { command.into() };
    // The status is tested separately, because `( ... ) || exit` would switch off a `set -e` inside the brackets.
    let passed = "status=$?; [ $status = 0 ] || exit $status";
    match output.is_for_a_branch {
        true => format!(
            "printed=$(\n{body}\n)\n{passed}\nif [ -e {file} ]; then cat {file}; else printf '%s\\n' \"$printed\"; fi"
        ),
        false => format!("(\n{body}\n) >&2\n{passed}\ncat {file}"),
    }
}

/// Sets the step's `schema` or `output`, so that its stdout is read and checked as this output.
pub(super) fn checked(out: ManifestStep, output: Option<&Output>) -> ManifestStep {
    match output.map(|output| (output.is_json, &output.schema)) {
        Some((_, Some(Schema { path: Some(path), .. }))) => out.with("schema", &**path),
        Some((_, Some(Schema { json, .. }))) => out.with("schema", Yaml::from(json)),
        Some((true, None)) => out.with("output", "json"),
        _ => out,
    }
}
