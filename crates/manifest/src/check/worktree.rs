//! Checks a worktree and the steps that edit it. While a step edits, no other step may work in the worktree.

use loopbot_model::{OutputKind, Worktree};

use super::Context;
use crate::outline::{Kind, Placed};
use crate::problem::Problems;
use crate::values::Fallback;

pub(super) fn check(context: &Context, problems: &mut Problems) {
    context.outline.steps.iter().filter(|step| step.edits()).for_each(|step| check_editor(context, step, problems));
    let Some(worktree) = context.manifest.worktree.value() else { return };
    if let Some(span) = context.manifest.written.span("working_dir") {
        problems.error(
            span,
            "this loop has both `worktree` and `working_dir`",
            "Keep one: steps work in the worktree.",
        );
    }
    if let Some(repo) = worktree.repo.get().filter(|repo| !context.beside(repo).is_dir()) {
        let help = "Clone it before the loop runs. The path is relative to the manifest, and `~` is not expanded.";
        problems.warning(repo.span, format!("there is no repository at `{}`", repo.value), help);
    }
    for name in [&worktree.start, &worktree.push].into_iter().filter_map(|name| name.get()) {
        if name.starts_with('-') || name.contains(char::is_whitespace) {
            problems.error(
                name.span,
                format!("git has no such name as `{}`", name.value),
                "Write one like `main` or `origin`.",
            );
        }
    }
    for path in worktree.paths.value().into_iter().flat_map(|paths| &paths.0.items) {
        let leaves = path.starts_with('/')
            || path.split('/').any(|part| part == "..")
            || path.trim_matches(['.', '/']).is_empty();
        let why = if leaves { Some("it is not within the repository".to_owned()) } else { Worktree::glob(path).err() };
        if let Some(why) = why {
            let help =
                "Write a folder, a file or a glob, such as `src` or `docs/**/*.md`. With no `paths`, all are allowed.";
            problems.error(path.span, format!("`{}` cannot be an allowed path: {why}", path.value), help);
        }
    }
}

fn check_editor(context: &Context, step: &Placed, problems: &mut Problems) {
    let keys = step.keys;
    let outline = context.outline;
    let Some((agent, access)) = keys.agent.value().and_then(|agent| Some((agent, agent.access.get()?))) else { return };
    if context.manifest.worktree.is_absent() {
        let help = "An agent may edit only a worktree. Add one at the top, as in `worktree: { repo: /srv/app }`.";
        problems.error(access.span, "`access: write` needs a `worktree`", help);
    }
    let plans = step.output() == Some(OutputKind::Plan);
    let misfits = [
        ("for_each", true, "Two agents cannot edit at once. Use a `repeat`."),
        ("each_host", step.on_each_host(), "Two agents cannot edit at once."),
        (
            "allow_failure",
            keys.allow_failure.value().is_some_and(|when| when.source() != "false"),
            "What follows would work on half a change.",
        ),
        ("output", plans, "Its plan is its change: name this step in a gate's `plan`."),
    ];
    for (key, _, help) in misfits.into_iter().filter(|(_, applies, _)| *applies) {
        keys.written
            .span(key)
            .into_iter()
            .for_each(|span| problems.error(span, format!("a step that edits cannot have this `{key}`"), help));
    }
    let fallback = agent.fallback.value().into_iter().flat_map(|fallback| &fallback.0.items);
    for script in fallback.filter(|each| matches!(each.value, Fallback::Script(_))) {
        problems.error(
            script.span,
            "a script cannot stand in for an agent that edits",
            "Only an agent's edits become the change.",
        );
    }
    // A parallel step that started before the first edit would run the edited code outside the sandbox.
    let is_in_the_tree =
        |other: &Placed| !other.keys.agent.is_absent() || (other.keys.host.is_absent() && !other.on_each_host());
    let is_beside = |other: &&Placed| {
        let is_unordered = outline.precedes(other, step) == Some(false) && outline.precedes(step, other) == Some(false);
        other.index != step.index && other.kind == Some(Kind::Task) && is_in_the_tree(other) && is_unordered
    };
    if let Some(other) = outline.steps.iter().find(is_beside) {
        let message = format!("`{}` could work in the worktree while `{}` edits it", other.id, step.id);
        problems.error(step.span, message, "Have one wait for the other, with `needs`.");
    }
}
