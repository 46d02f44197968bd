//! What holds for every step: a good id, one kind, and only the keys that fit that kind.

use loopbot_model::OutputKind;

use super::{Context, is_identifier};
use crate::outline::{KINDS, Kind, Placed};
use crate::problem::Problems;

pub(super) fn check(context: &Context, step: &Placed, problems: &mut Problems) {
    check_id(context, step, problems);
    check_kind(step, problems);
    check_finally(context, step, problems);
    check_secrets(context, step, problems);
    let Some(kind) = step.kind else { return };
    for (key, span) in step.keys.written.iter() {
        if let Some((noun, help)) = misfit(kind, key) {
            problems.error(span, format!("{noun} takes no `{key}`"), help);
        }
    }
}

fn check_id(context: &Context, step: &Placed, problems: &mut Problems) {
    let Placed { id, span, .. } = *step;
    if !id.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-') || id.len() > 64 {
        problems.error(
            span,
            format!("`{id}` cannot be the id of a step"),
            "Use up to 64 letters, digits, `_` and `-`.",
        );
    }
    if let Some(first) = context.outline.steps[..step.index].iter().find(|other| other.id == id && !id.is_empty()) {
        let line = problems.line_of(first.span);
        let help = format!("The other is on line {line}. Rename one: ids are unique in the whole loop.");
        problems.error(span, format!("two steps have the id `{id}`"), help);
    }
}

fn check_kind(step: &Placed, problems: &mut Problems) {
    let keys = step.keys;
    let mut written = keys.written.iter().filter(|(key, _)| KINDS.iter().any(|(kind, _)| kind == key));
    if let Some((first, _)) = written.next() {
        for (key, span) in written {
            let help = "A step does one thing. Start another with `- id: ...`.";
            problems.error(span, format!("this step has both `{first}` and `{key}`"), help);
        }
    }
    let codes = [&keys.run, &keys.script, &keys.apply];
    let idle = codes.iter().all(|code| code.is_absent()) && keys.gate.is_absent() && keys.repeat.is_absent();
    if idle && keys.agent.is_absent() && keys.builtin.is_absent() && keys.plan.is_absent() {
        let help = "Give it one of `run`, `script`, `builtin`, `agent`, `plan`, `gate`, `apply` and `repeat`.";
        problems.error(step.span, "this step does nothing", help);
    }
}

fn check_finally(context: &Context, step: &Placed, problems: &mut Problems) {
    let Some(finally) = step.keys.finally.get().filter(|_| step.is_final() && step.kind == Some(Kind::Task)) else {
        return;
    };
    let mut later = context.outline.children(None).filter(|other| other.index > step.index);
    if step.parent.is_some() || later.any(|other| !other.is_final() && !other.keys.finally.is_broken()) {
        problems.error(
            finally.span,
            "a step with `finally` is not among the last of the loop",
            "Move it to the end of `steps`.",
        );
    } else if context.outline.children(None).all(Placed::is_final) {
        problems.error(finally.span, "every step has `finally`", "Remove it from the steps that do the loop's work.");
    }
    let is_json = step.output().is_none_or(|output| output == OutputKind::Json);
    let is_barred = |key: &str| matches!(key, "needs" | "agent" | "builtin" | "plan") || (key == "output" && !is_json);
    for (key, span) in step.keys.written.iter().filter(|(key, _)| is_barred(key)) {
        let help = "Remove one: such a step is shell that tidies up, after all others and however they ended.";
        problems.error(span, format!("a step with `finally` cannot have this `{key}`"), help);
    }
}

fn check_secrets(context: &Context, step: &Placed, problems: &mut Problems) {
    let Some(secrets) = step.keys.secrets.get() else { return };
    let env = || step.keys.env.entries().iter().chain(context.manifest.env.entries());
    for name in &secrets.0.items {
        if !is_identifier(name) || name.starts_with("LOOP_") || name.len() > 64 {
            // The name may be the secret's value, written by mistake, so the message does not repeat it.
            let help = "Name a variable, as in `secrets: [DB_PASSWORD]`. Its value belongs in the bot's environment.";
            problems.error(name.span, "this cannot be the name of a secret", help);
        } else if env().any(|other| other.name == name.value) {
            problems.error(name.span, format!("`{}` is both a secret and in `env`", name.value), "Keep one.");
        }
    }
    let is_local = step.kind == Some(Kind::Task) && !step.on_each_host() && step.keys.host.is_absent();
    let may_follow = |edit: &&Placed| step.parent.is_some() || context.outline.precedes(step, edit) == Some(false);
    if let Some(edit) = context.outline.steps.iter().filter(|other| other.edits()).find(may_follow).filter(|_| is_local)
    {
        let message = format!("this step may run code that `{}` has edited, so it can have no secret", edit.id);
        problems.error(secrets.span, message, "Move what needs the secret before the edit, or into another loop.");
    }
}

/// If `key` does not belong on this kind of step: what to call the step, and what to do.
fn misfit(kind: Kind, key: &str) -> Option<(&'static str, &'static str)> {
    Some(match (kind, key) {
        (Kind::Task, "waves" | "soak" | "max_failures") => {
            ("a task", "Move it to the `apply` step that runs the plans.")
        }
        (Kind::Apply, "waves" | "soak" | "max_failures" | "post") => return None,
        (Kind::Task, _) | (_, "id" | "if" | "needs" | "gate" | "apply" | "repeat") => return None,
        (Kind::Apply, "timeout" | "allow_failure" | "secrets") | (Kind::Repeat, "allow_failure") => return None,
        (Kind::Gate, "allow_failure") => {
            ("a gate", "Remove it: what follows a gate must not run unless it is approved.")
        }
        (Kind::Gate, "timeout") => ("a gate", "Use `expires`, under `gate`."),
        (Kind::Gate, _) => ("a gate", "Remove it, or move it to a `run` or `script` step."),
        (Kind::Apply, "retry" | "idempotent") => ("an `apply`", "Remove it: an approved command runs at most once."),
        (Kind::Apply, "for_each") => ("an `apply`", "Remove it: an approval is used once."),
        (Kind::Apply, "env") => ("an `apply`", "Remove it: it could change what was approved. Put values in the plan."),
        (Kind::Apply, "host" | "each_host") => ("an `apply`", "Remove it: a plan runs on the host that was approved."),
        (Kind::Apply, _) => ("an `apply`", "Remove it: an `apply` runs the approved plan and does nothing else."),
        (Kind::Repeat, "timeout") => {
            ("a repeat", "Use `max_rounds` under `repeat`, or the loop's `budget.wall_clock`.")
        }
        (Kind::Repeat, _) => ("a repeat", "Move it to the steps inside."),
    })
}
