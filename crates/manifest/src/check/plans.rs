//! Checks `plan` steps, and that a fix does not silently lack a variable which the loop's other steps get.

use loopbot_model::OutputKind;
use loopbot_model::expr::Template;
use regex::Regex;

use super::{Context, references, top};
use crate::folder::Folder;
use crate::keys::Plan;
use crate::outline::{Kind, Placed};
use crate::problem::Problems;
use crate::read::At;
use crate::values::Named;

pub(super) fn check(context: &Context, step: &Placed, problems: &mut Problems) {
    let Some(written) = step.keys.plan.get() else { return };
    if !step.on_each_host() && step.keys.host.is_absent() && !step.keys.each_host.is_broken() {
        let help = "Beside `plan`, add `host: NAME`, `host: \"{{ findings.next.host }}\"` or `each_host: true`.";
        problems.error(step.span, "this plan does not say which host it is for", help);
    }
    for (key, span) in step.keys.written.iter() {
        let help = match key {
            "output" if step.may_output(OutputKind::Plan) => continue,
            "env" => "Move it under `plan`, so that the card shows it and the commands get it.",
            "secrets" | "timeout" | "post" => "Move it to the `apply` step, which runs the commands.",
            "retry" | "idempotent" | "artifact" | "memory" | "output" | "outputs" | "schema" => {
                "Remove it: this step runs nothing."
            }
            _ => continue,
        };
        problems.error(span, format!("a `plan` step takes no `{key}`"), help);
    }
    let all = &written.0.items;
    for plan in all {
        check_keys(plan, problems);
        top::check_env(&plan.env, problems);
        references::check_plan(context, step, plan.condition.get(), commands(plan).chain(others(plan)), problems);
        commands(plan).for_each(|command| check_command(context, plan, command, problems));
    }
    if let Some([_, later]) = all.array_windows().find(|[earlier, _]| earlier.condition.is_absent()) {
        let help = "The first plan whose `if` holds is taken. Give the one before it an `if`.";
        problems.error(later.span, "this plan can never be taken", help);
    }
}

fn commands(plan: &Plan) -> impl Iterator<Item = &At<Template>> {
    plan.precheck.get().into_iter().chain(plan.commands.items()).chain(plan.verify.get()).chain(plan.rollback.items())
}

/// The templates that are not commands.
fn others(plan: &Plan) -> impl Iterator<Item = &At<Template>> {
    let single = [&plan.no_plan, &plan.title, &plan.why, &plan.precheck_in_words, &plan.verify_in_words];
    let single = single.into_iter().chain(plan.env.entries().iter().map(|named| &named.field));
    single.filter_map(|field| field.get()).chain(plan.loses.value().into_iter().flat_map(|all| &all.0))
}

fn check_keys(plan: &At<Plan>, problems: &mut Problems) {
    if !plan.no_plan.is_absent() {
        for (key, span) in plan.written.iter().filter(|(key, _)| !matches!(*key, "if" | "no_plan")) {
            problems.error(span, format!("an entry with `no_plan` takes no `{key}`"), "Start another entry with `- `.");
        }
        return;
    }
    let required = [
        (plan.title.is_absent(), "title", "Restart nginx"),
        (plan.risk.is_absent(), "risk", "medium"),
        (plan.commands.is_absent(), "commands", "[sudo -n systemctl restart nginx]"),
        (plan.verify.is_absent() && plan.reboot.value() == Some(&true), "verify", "systemctl is-system-running"),
    ];
    for (_, key, example) in required.into_iter().filter(|(is_missing, ..)| *is_missing) {
        problems.error(plan.span, format!("this plan needs `{key}`"), format!("Add it, as in `{key}: {example}`."));
    }
}

fn check_command(context: &Context, plan: &Plan, command: &At<Template>, problems: &mut Problems) {
    if let Err(place) = command.check_command() {
        let help = "The bot quotes each value itself, so write it outside all quotes. Or set it in the plan's `env`, and \
                    write `\"$NAME\"` here.";
        problems.error(command.span, format!("a value stands {place}, where quoting cannot keep it one word"), help);
    }
    for name in context.manifest.env.entries().iter().map(|named| &named.name) {
        if mentions(command.source(), &format!(r"\$\{{?{}", regex::escape(name))) && !declares(plan, name) {
            let help = "A plan gets only what its card shows. Add the variable to `env` under `plan`.";
            problems.error(
                command.span,
                format!("this command reads `${name}` from the loop's `env`, and would not get it"),
                help,
            );
        }
    }
}

fn mentions(text: &str, pattern: &str) -> bool {
    Regex::new(&format!(r"{pattern}\b")).is_ok_and(|pattern| pattern.is_match(text))
}

fn declares(plan: &Plan, name: &str) -> bool {
    plan.env.is_broken() || plan.env.entries().iter().any(|named| named.name == name)
}

/// A variable that no script names must be meant for a program, as `KUBECONFIG` is. A fix then probably needs it too.
pub(super) fn check_loop_env(context: &Context, folder: &Folder, problems: &mut Problems) {
    let steps = &context.outline.steps;
    if !steps.iter().any(|step| step.kind == Some(Kind::Apply))
        || !steps.iter().any(|step| step.may_output(OutputKind::Plan))
    {
        return;
    }
    let inline = steps.iter().filter_map(|step| step.keys.run.value().cloned());
    let code = inline.chain(folder.texts()).collect::<Vec<_>>().join("\n");
    // A value from a param is nearly always meant for the loop's own scripts.
    let is_a_setting =
        |named: &&Named<Template>| named.field.value().is_some_and(|it| !it.references().touch("params"));
    for named in context.manifest.env.entries().iter().filter(is_a_setting) {
        let is_declared = steps.iter().flat_map(|step| step.keys.plan.items()).any(|plan| declares(plan, &named.name));
        let is_read = |plan: &At<Plan>| commands(plan).any(|command| command.source().contains(&named.name));
        let is_reported = steps.iter().flat_map(|step| step.keys.plan.items()).any(is_read);
        if !is_declared && !is_reported && !mentions(&code, &format!(r"\b{}", regex::escape(&named.name))) {
            let help = "If they need it, add it to the plan's own `env`. If not, move it to the steps that do.";
            problems.warning(named.span, format!("the commands of a plan do not get `{}`", named.name), help);
        }
    }
}
