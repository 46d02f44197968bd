//! Checks gates and `apply` steps: someone must be able to decide, and what they approve must run only once.

use loopbot_model::{Autonomy, GateStep, OutputKind, text, time};

use super::{Context, check_names, params, people_names};
use crate::folder;
use crate::keys::Gate;
use crate::outline::{Kind, Placed};
use crate::problem::Problems;
use crate::read::{At, Field};

/// A form's size is limited because Telegram asks for the fields one by one.
const MOST_FIELDS: usize = 30;

pub(super) fn check_gate(context: &Context, step: &Placed, problems: &mut Problems) {
    let Some(gate) = step.gate() else { return };
    let has_plan = !gate.plan.is_absent() || context.outline.planner_of(step).is_some();
    if !has_plan && gate.prompt.is_absent() {
        let help = "Give it `plan: STEP`, a `prompt`, or both.";
        problems.error(gate.span, "this gate has neither a plan nor a prompt", help);
    }
    if let Some(id) = gate.plan.get() {
        check_plan(context, step, id, problems);
    }
    let is_applied = || context.outline.steps.iter().any(|other| may_apply(context, other, step));
    if context.outline.planner_of(step).is_some_and(Placed::edits) && context.outline.is_whole() && !is_applied() {
        let help = format!("To put it on a branch, add a step with `apply: {}` after the gate.", step.id);
        problems.warning(gate.span, "nothing delivers the change that this gate approves", help);
    }
    let expires = gate.expires.value().map_or(GateStep::default().expires, |wait| wait.0);
    let may_run_unasked = has_plan && context.manifest.autonomy.value().is_some_and(|level| *level >= Autonomy::Apply);
    let usual = gate.expires.get().filter(|_| may_run_unasked && gate.veto_window.is_absent());
    let usual = usual.map(|expires| (expires.span, GateStep::default().veto_window));
    if let Some((span, window)) = gate.veto_window.get().map(|window| (window.span, window.0)).or(usual)
        && window >= expires
    {
        let message = format!("the gate would expire before its `veto_window` of {} ends", time::in_words(window));
        problems.error(span, message, "Make `veto_window` shorter than `expires`.");
    }
    if let Some(id) = gate.push_back.get() {
        check_push_back(context, step, id, problems);
    }
    if let (Some(name), Some(config)) = (gate.window.get(), context.config)
        && !config.windows.contains_key(&name.value)
    {
        let help = match config.windows.is_empty() {
            true => format!("Add `[windows.{}]` to loopbot.toml, with `times = [\"02:00-04:00\"]`.", name.value),
            false => text::suggest(name, config.windows.keys()),
        };
        problems.error(name.span, format!("the config has no window `{}`", name.value), help);
    }
    check_approvers(context, gate, problems);
    check_artifacts(gate, problems);
    check_form(gate, has_plan, problems);
}

fn check_artifacts(gate: &Gate, problems: &mut Problems) {
    let names = gate.artifacts.value().into_iter().flat_map(|all| &all.0.items);
    for name in names.filter(|name| folder::within(name).is_none() || name.ends_with('/') || name.contains("{{")) {
        let message = format!("the artifact `{}` is not a file inside the run's folder", name.value);
        problems.error(name.span, message, "Use a plain relative name, such as `report.md`.");
    }
}

fn check_form(gate: &Gate, has_plan: bool, problems: &mut Problems) {
    let Some(form) = gate.form.get() else { return };
    params::check_all(&gate.form, "a field", problems);
    params::refuse_typed(&gate.form, problems);
    let fields = gate.form.entries();
    if has_plan {
        let help =
            "A plan runs as it was shown, whatever is filled in. Ask at an earlier gate, and plan with the answers.";
        problems.error(form.span, "a gate with a plan takes no `form`", help);
    } else if gate.quorum.value().is_some_and(|quorum| quorum.0 > 1) {
        let help = "One person fills a form in. Show the answers in the prompt of a second gate, with the quorum.";
        problems.error(form.span, "a gate with a `quorum` takes no `form`", help);
    } else if fields.len() > MOST_FIELDS {
        problems.error(
            form.span,
            format!("the form has more than {MOST_FIELDS} fields"),
            "Split it over several gates.",
        );
    }
    for (at, field) in fields.iter().enumerate() {
        if fields[..at].iter().any(|other| other.name.eq_ignore_ascii_case(&field.name)) {
            let message = format!("two fields are named `{}`, but for their case", field.name);
            problems.error(field.span, message, "Rename one: phones capitalise words.");
        }
    }
}

fn check_plan(context: &Context, gate: &Placed, id: &At<String>, problems: &mut Problems) {
    let outline = context.outline;
    let planners = outline.steps.iter().filter(|step| step.may_output(OutputKind::Plan) || step.edits());
    let Some(plan) = outline.named(id, gate.parent, planners, problems) else { return };
    if !plan.may_output(OutputKind::Plan) && !plan.edits() {
        problems.error(
            id.span,
            format!("`{}` makes no plan", plan.id),
            "Name a `plan` step, or one that has `output: plan`.",
        );
    } else if outline.precedes(plan, gate) == Some(false) {
        let message = format!("this gate does not wait for its plan, `{}`", plan.id);
        problems.error(id.span, message, "Move the gate after that step, or add the step to the gate's `needs`.");
    } else if !plan.edits() && outline.is_whole() && !outline.steps.iter().any(|step| may_apply(context, step, gate)) {
        let help = format!("To run it, add a step with `apply: {}` after the gate.", gate.id);
        problems.warning(gate.span, "nothing applies the plan that this gate approves", help);
    }
}

/// Whether `step` applies `gate`, or might once its own mistake is corrected.
fn may_apply(context: &Context, step: &Placed, gate: &Placed) -> bool {
    match &step.keys.apply {
        Field::Absent => step.kind.is_none(),
        Field::Broken => true,
        Field::Given(id) => {
            id.value == gate.id || context.outline.get(id, step.parent).is_none_or(|named| named.gate().is_none())
        }
    }
}

fn check_push_back(context: &Context, gate: &Placed, id: &At<String>, problems: &mut Problems) {
    let outline = context.outline;
    let redoable = |step: &Placed| !matches!(step.kind, Some(Kind::Gate | Kind::Apply));
    let Some(target) = outline.named(id, gate.parent, outline.children(gate.parent).filter(|s| redoable(s)), problems)
    else {
        return;
    };
    let why = if !redoable(target) {
        "it is a gate or an `apply`".to_owned()
    } else if target.parent != gate.parent {
        "it is not in the same list of steps".to_owned()
    } else if outline.precedes(target, gate) == Some(false) {
        "this gate does not wait for it".to_owned()
    } else if let Some(apply) = outline.crossed_apply(target, gate) {
        format!("the rewind would cross `{}`, an `apply` that may have run", apply.id)
    } else {
        return;
    };
    let help = "Name a step of the same list that leads to this gate, with no `apply` after it, or leave the key out.";
    problems.error(id.span, format!("Push back cannot rewind to `{}`: {why}", target.id), help);
}

fn check_approvers(context: &Context, gate: &At<Gate>, problems: &mut Problems) {
    let manifest = context.manifest;
    let named = if gate.approvers.is_absent() { &manifest.approvers } else { &gate.approvers };
    if let (Some(own), Some(config)) = (gate.approvers.value(), context.config) {
        check_names(own, &people_names(config, own), "person or role", "people", problems);
    }
    let people = match (named, context.config) {
        (Field::Given(names), _) if names.is_empty() => 0,
        // The members of a user group or a rota change from day to day, so their number cannot be a mistake in the manifest.
        (Field::Given(names), Some(config)) if config.changes_by_itself(&names.to_vec()) => return,
        (Field::Absent, Some(config)) if config.changes_by_itself(&config.defaults.approvers) => return,
        (Field::Given(names), Some(config)) if names.0.whole => {
            let known = people_names(config, names);
            if !names.0.items.iter().all(|name| known.contains(name.as_str())) {
                return;
            }
            config.people_in(&names.to_vec()).len()
        }
        (Field::Absent, Some(config)) => config.people_in(&config.defaults.approvers).len(),
        _ => return,
    };
    let quorum = gate.quorum.get().map_or(1, |quorum| quorum.0 as usize);
    let approvers = text::count(people, "approver");
    if people == 0 {
        let span = gate.approvers.get().map_or(gate.span, |own| own.span);
        let message = "this gate has no approvers, so nobody could approve it";
        let help =
            "Name people or roles in `approvers`: on the gate, on the loop, or under `[defaults]` in loopbot.toml.";
        match manifest.autonomy.value().copied().unwrap_or_default() {
            Autonomy::Suggest => problems.warning(span, message, help),
            _ => problems.error(span, message, help),
        }
    } else if let Some(written) = gate.quorum.get().filter(|_| quorum > people) {
        let message = format!("the quorum is {quorum}, but the gate has only {approvers}");
        problems.error(written.span, message, "Lower it, or add approvers. A person is one vote.");
    } else if let Some(barred) = gate.self_approval.get().filter(|allowed| !allowed.value && quorum == people) {
        let message =
            format!("with {approvers} and a quorum of {quorum}, a run that an approver starts cannot be approved");
        problems.warning(barred.span, message, "Add an approver, or have someone else start the loop.");
    }
}

pub(super) fn check_apply(context: &Context, apply: &Placed, problems: &mut Problems) {
    let (outline, Some(id)) = (context.outline, apply.keys.apply.get()) else { return };
    if let Some(waves) = apply.keys.waves.get().filter(|waves| waves.0.whole && waves.0.items.is_empty()) {
        problems.error(waves.span, "`waves` is empty", "Write it like `waves: [1, 25%]`, or leave it out.");
    }
    let gates = outline.children(apply.parent).filter(|step| step.kind == Some(Kind::Gate));
    let gates: Vec<_> = gates.map(|gate| gate.id).collect();
    let name_a_gate = || match gates[..] {
        [] => "Add a step with `gate: { plan: STEP }` before this one, and name that.".to_owned(),
        _ => text::suggest(id, &gates),
    };
    let name = &id.value;
    let twin = outline.steps[..apply.index].iter().find(|other| other.keys.apply.value() == Some(name));
    let (message, help) = match outline.get(id, apply.parent) {
        None if outline.is_whole() => (format!("there is no gate `{name}`"), name_a_gate()),
        None | Some(Placed { kind: None, .. }) => return,
        Some(gate) if gate.kind != Some(Kind::Gate) => {
            (format!("`apply` must name a gate, and `{name}` is not one"), name_a_gate())
        }
        Some(gate)
            if gate.gate().is_some_and(|gate| gate.plan.is_absent() && !gate.prompt.is_absent())
                && outline.planner_of(gate).is_none() =>
        {
            (format!("the gate `{name}` has no plan to apply"), "Give it `plan: STEP`, or use `run` here.".into())
        }
        Some(gate) if gate.parent != apply.parent => (
            format!("the gate `{name}` is not in the same list of steps, so its approval is not for this round"),
            "Put the gate and its `apply` side by side.".into(),
        ),
        Some(gate) if outline.precedes(gate, apply) == Some(false) => (
            format!("this `apply` does not wait for its gate, `{name}`"),
            format!("Put it after the gate, with `needs: [{name}]`."),
        ),
        Some(_) => {
            let Some(twin) = twin else { return };
            (format!("`{}` already applies the gate `{name}`", twin.id), "An approval is used once. Remove one.".into())
        }
    };
    problems.error(id.span, message, help);
}
