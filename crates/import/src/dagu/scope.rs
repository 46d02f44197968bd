//! What a reference means in one place of the workflow.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::Translator;
use super::step::{Action, Step};
use super::value::{Value, Variables, result};
use crate::read::Field;
use crate::template::member;

/// Values are capped, because each variable can double the one before it, so a small file could otherwise fill the
/// memory.
const LARGEST_VALUE: usize = 128 * 1024;

/// The variables that every job has, from the bot's own environment or from its shell.
pub const AMBIENT: &[&str] = &["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR", "PWD"];

#[derive(Clone, Default)]
pub struct Scope<'a> {
    pub variables: Variables,
    /// The steps whose results may be read here.
    pub visible: BTreeSet<usize>,
    /// The visible steps that may have been skipped, or may have failed, by this point.
    pub unsure: BTreeSet<usize>,
    pub step: Option<&'a Step<'a>>,
    pub is_final: bool,
}

impl Scope<'_> {
    /// In a final handler, guards the value against steps that were never reached, because such a handler runs either
    /// way.
    pub fn reading(&self, value: Value) -> Value {
        if self.is_final { value.if_its_steps_ran() } else { value }
    }
}

/// A `${name}` or `$name` at the start of a text.
pub struct Reference<'t> {
    pub written: &'t str,
    pub name: &'t str,
}

impl<'t> Reference<'t> {
    pub fn starting(text: &'t str) -> Option<Self> {
        static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)^\$(?:\{(\w+|[\w-]+(?:\.[\w-]+|\[\d+\])+)\}|([A-Za-z_]\w*|\d))")
                .expect("the pattern is valid")
        });
        let found = text.starts_with('$').then(|| REFERENCE.captures(text))??;
        Some(Self { written: found.get(0)?.as_str(), name: found.get(1).or(found.get(2))?.as_str() })
    }

    pub fn is_braced(&self) -> bool {
        self.written.ends_with('}')
    }

    /// Whether the name has a `.` or a `[`, so that it cannot be a shell variable.
    pub fn is_dotted(&self) -> bool {
        self.name.contains(['.', '['])
    }
}

/// Splits `a[0].b` into `a`, `0` and `b`.
fn path(name: &str) -> Vec<&str> {
    name.split(['.', '[', ']']).filter(|part| !part.is_empty()).collect()
}

impl<'a> Translator<'a> {
    /// Returns the value of a reference, or `None` if Dagu would leave the reference as it is or if it has been
    /// refused.
    pub fn resolve(&self, reference: &Reference, scope: &Scope, at: Field) -> Option<Value> {
        let span = at.notes.narrow(at.span(), reference.written);
        let found = match path(reference.name)[..] {
            ["env", name] => scope.variables.get(name).cloned(),
            ["params", name] => self.params.get(name).cloned().map(|value| scope.reading(value)),
            ["consts", name] => self.consts.get(name).cloned(),
            ["context", ref rest @ ..] if !rest.is_empty() => {
                let found = self.context(rest, scope);
                if found.is_none() {
                    let message = format!("`{}` cannot be translated here", reference.written);
                    at.notes.refuse(span, message, "The page on Dagu lists the parts of `context` that can be.");
                }
                return found;
            }
            [name] => {
                return scope
                    .variables
                    .get(name)
                    .or(self.params.get(name).filter(|_| name.parse::<u8>().is_ok()))
                    .cloned();
            }
            ["steps", id, ref rest @ ..] if self.graph.named(id).is_some() => self.of_step(id, rest, scope),
            [id, ref rest @ ..] => self.of_variable(id, rest, scope).or_else(|| self.of_step(id, rest, scope)),
            [] => None,
        };
        if found.is_none() && !reference.name.strip_prefix("env.").is_some_and(|name| AMBIENT.contains(&name)) {
            let help = "Check its spelling, and that the step which it reads is among this one's `depends`.";
            at.notes.warn(span, format!("`{}` names nothing here, so it stays as it is", reference.written), help);
        }
        found
    }

    fn context(&self, path: &[&str], scope: &Scope) -> Option<Value> {
        let repeats = scope.step.is_some_and(|step| step.task.repeat.is_some());
        Some(match path {
            ["dag", "name"] => Value::text(&self.dag_name),
            ["run", "id"] => Value::of("run.id"),
            ["run", "status"] => scope.variables.get("DAG_RUN_STATUS")?.clone(),
            ["paths", "artifacts_dir" | "work_dir"] => Value::of("run.dir"),
            ["step", "name"] => Value::text(scope.step?.name()),
            ["step", "id"] => Value::text(&scope.step?.id),
            ["step", "repeat_index"] if repeats => Value::of("[round - 1, 0] | max"),
            ["step", "repeat_index"] => Value::text("0"),
            ["pushback", "iteration"] => Value::of("feedback.count"),
            _ => return None,
        })
    }

    /// Resolves `${NAME.field}`, where `NAME` holds the JSON that a step printed.
    fn of_variable(&self, name: &str, rest: &[&str], scope: &Scope) -> Option<Value> {
        let holds = |at: &&usize| scope.visible.contains(at) && self.graph.steps[**at].task.output == Some(name);
        self.field_of(*self.graph.order.iter().rfind(holds)?, rest, scope)
    }

    fn of_step(&self, name: &str, rest: &[&str], scope: &Scope) -> Option<Value> {
        let at = self.graph.named(name).filter(|at| scope.visible.contains(at))?;
        let step = &self.graph.steps[at];
        let is_shell = matches!(step.action, Action::Run(_));
        let code = match rest {
            ["output"] if !matches!(step.action, Action::Human) => format!("{}.stdout | trim", result(&step.id)),
            ["exit_code"] if is_shell => format!("{}.exit_code", result(&step.id)),
            [stream @ ("stdout" | "stderr")] if is_shell => return Some(stream_file(step, stream)),
            ["output" | "outputs", rest @ ..] => return self.field_of(at, rest, scope),
            _ => return None,
        };
        Some(scope.reading(Value::of(code)))
    }

    fn field_of(&self, at: usize, path: &[&str], scope: &Scope) -> Option<Value> {
        let step = &self.graph.steps[at];
        let form = step.gate.iter().flat_map(|gate| &gate.form).filter(|_| matches!(step.action, Action::Human));
        let mut declared = form.map(|field| field.name.as_str()).chain(step.task.outputs.iter().copied());
        let is_declared = matches!(path, [name] if declared.any(|known| known == *name));
        if !is_declared && !self.prints_json(step) {
            return None;
        }
        let mut code = format!("{}.output", result(&step.id));
        for (depth, part) in path.iter().enumerate() {
            // A missing value defaults to `none`, so that reading a field of it is not an error.
            code = if depth > 0 { format!("({code} | default(none))") } else { code };
            code = if part.parse::<u32>().is_ok() { format!("{code}[{part}]") } else { member(&code, part) };
        }
        let required = step.task.schema.and_then(Field::json).and_then(|schema| schema["required"].as_array().cloned());
        let is_required = matches!(path, [name] if required.is_some_and(|all| all.contains(&(*name).into())));
        if scope.unsure.contains(&at) || !(is_declared || is_required) {
            code += " | default('')";
        }
        Some(scope.reading(Value::of(code)))
    }

    /// Whether the step must print JSON, because it has a schema or something reads a field of its stdout.
    pub fn prints_json(&self, step: &Step) -> bool {
        let is_task = matches!(step.action, Action::Run(_) | Action::Harness(_)) && step.task.outputs.is_empty();
        let by_variable = |name| [".", "["].iter().any(|next| self.text.contains(&format!("${{{name}{next}")));
        step.task.schema.is_some()
            || (is_task && (self.names(step, "output.") || step.task.output.is_some_and(by_variable)))
    }

    /// Whether the file has a reference to this part of the step.
    pub fn names(&self, step: &Step, part: &str) -> bool {
        let spellings =
            step.names.iter().flat_map(|name| [format!("${{{name}.{part}"), format!("${{steps.{name}.{part}")]);
        spellings.into_iter().any(|spelling| self.text.contains(&spelling))
    }

    /// Resolves the references in text that no shell reads, such as a prompt.
    pub fn fill(&self, at: Field, scope: &Scope) -> Option<Value> {
        let mut value = Value::default();
        let mut rest = at.text()?;
        while let Some(dollar) = rest.find('$') {
            let (before, from) = rest.split_at(dollar);
            let reference = Reference::starting(from).filter(|_| !before.ends_with('\\'));
            let written = reference.as_ref().map_or("$", |reference| reference.written);
            let found = reference.as_ref().and_then(|reference| self.resolve(reference, scope, at));
            if reference.is_some_and(|it| found.is_none() && !it.is_dotted() && (it.is_braced() || at.key != "prompt"))
            {
                let message = format!("`{written}` names nothing in this file, so it stays as it is");
                let help = "Dagu may have had it from its own environment. Here, set it in `env` or make it a param.";
                at.notes.warn(at.notes.narrow(at.span(), written), message, help);
            }
            value = value.then(Value::text(before.strip_suffix('\\').unwrap_or(before)));
            value = value.then(found.unwrap_or_else(|| Value::text(written)));
            rest = &from[written.len()..];
            if value.size() > LARGEST_VALUE {
                at.refuse(format!("`{}` grows to over {} KiB", at.key, LARGEST_VALUE >> 10), "Keep it in a file.");
                return None;
            }
        }
        Some(value.then(Value::text(rest)))
    }
}

/// Where a step's `stdout` or `stderr` is kept, for those that ask for it as a file.
pub fn stream_file(step: &Step, stream: &str) -> Value {
    Value::of("run.dir").then(Value::text(format!("/{}.{stream}", step.id)))
}
