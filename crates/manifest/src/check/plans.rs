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

/// Matches the variables with which common tools choose the cluster, account or server that they act on.
const CHOOSES_A_SERVER: &str = "^(KUBECONFIG|HELM_(KUBE[A-Z]+|NAMESPACE)|(DOCKER|CONTAINER)_(HOST|CONTEXT)|COMPOSE_(FILE|PROJECT_NAME)|\
    AWS_(PROFILE|REGION|DEFAULT_REGION)|CLOUDSDK_[A-Z_]+|PG(HOST|PORT|DATABASE|SERVICE)|MYSQL_HOST|(VAULT|NOMAD|CONSUL_HTTP)_ADDR)$";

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
        check_sudo(plan, problems);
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

fn check_sudo(plan: &Plan, problems: &mut Problems) {
    let drops_all =
        |command: &At<Template>| mentions(command.source(), r"^\s*sudo") && !mentions(command.source(), " -E");
    for named in plan.env.entries().iter().filter(|_| plan.commands.items().iter().all(drops_all)) {
        if !plan.commands.items().iter().any(|command| command.source().contains(&named.name)) {
            let help = format!("Write `sudo -n --preserve-env={}`, and allow that in sudoers.", named.name);
            problems.warning(named.span, format!("sudo does not pass `{}` on to these commands", named.name), help);
        }
    }
}

fn mentions(text: &str, pattern: &str) -> bool {
    Regex::new(&format!(r"{pattern}\b")).is_ok_and(|pattern| pattern.is_match(text))
}

fn declares(plan: &Plan, name: &str) -> bool {
    plan.env.is_broken() || plan.env.entries().iter().any(|named| named.name == name)
}

/// Warns of a variable that an inspection gets and a fix does not, if it is meant for a program, as `KUBECONFIG` is.
pub(super) fn check_loop_env(context: &Context, folder: &Folder, problems: &mut Problems) {
    let steps = &context.outline.steps;
    if !steps.iter().any(|step| step.kind == Some(Kind::Apply))
        || !steps.iter().any(|step| step.may_output(OutputKind::Plan))
    {
        return;
    }
    let inline = steps.iter().filter_map(|step| step.keys.run.value().cloned());
    let code = inline.chain(folder.texts()).collect::<Vec<_>>().join("\n");
    let plans = || steps.iter().flat_map(|step| step.keys.plan.items());
    // A script that prints a plan may declare it there.
    let chooses_a_server = |named: &&Named<Template>| {
        mentions(&named.name, CHOOSES_A_SERVER) && !mentions(&code, &format!(r#"\b{}["'\\]*[:=]\W*\w+"#, named.name))
    };
    // A value from a param is nearly always meant for the loop's own scripts, and so is one that they name.
    let is_for_no_script = |named: &Named<Template>| {
        named.field.value().is_some_and(|it| !it.references().touch("params"))
            && !mentions(&code, &format!(r"\b{}", regex::escape(&named.name)))
    };
    let of_the_loop = context.manifest.env.entries().iter().filter(|it| chooses_a_server(it) || is_for_no_script(it));
    let looking =
        steps.iter().filter(|step| step.may_output(OutputKind::Findings) || step.may_output(OutputKind::Plan));
    let of_steps = looking.filter(|step| step.keys.plan.is_absent()).flat_map(|step| step.keys.env.entries());
    for named in of_the_loop.chain(of_steps.filter(chooses_a_server)) {
        let is_read = |plan: &At<Plan>| commands(plan).any(|command| command.source().contains(&named.name));
        if !plans().any(|plan| declares(plan, &named.name) || is_read(plan)) {
            let help = "If they need it, add it to the plan's own `env`. If not, move it to the steps that do.";
            problems.warning(named.span, format!("the commands of a plan do not get `{}`", named.name), help);
        }
    }
}
