//! Checks a loop that a schedule or a webhook starts. It must be able to run unattended, and must say how it avoids
//! redoing old work.

use loopbot_model::{Config, OutputKind, Overlap, web_address};

use super::top::check_channel;
use super::{Context, help_for, is_identifier};
use crate::keys::{Hop, Intake};
use crate::outline::Kind;
use crate::problem::{Problems, Span};
use crate::read::At;
use crate::values::Chain;

pub(super) fn check(context: &Context, problems: &mut Problems) {
    let manifest = context.manifest;
    if manifest.steps.is_absent() && !context.may_take_alerts() {
        let help = "Add it, as in `steps: [{ id: hello, run: echo hello }]`.";
        problems.error(
            manifest.written.iter().next().map(|(_, span)| span).unwrap_or_default(),
            "a manifest needs `steps`",
            help,
        );
    }
    if let Some(span) = manifest.written.span("schedule").or(manifest.written.span("webhook")) {
        check_triggered(context, span, problems);
    }
    if let Some(name) = manifest
        .webhook
        .value()
        .and_then(|keys| keys.token_env.get())
        .filter(|name| !is_identifier(name) || loopbot_model::looks_generated(name))
    {
        problems.error(
            name.span,
            "`token_env` takes the name of a variable",
            "Keep the token itself in the environment.",
        );
    }
    // An alert that is sent again within five minutes counts as a retry, and does not keep the alert open.
    let expiry = manifest.webhook.value().and_then(|keys| keys.expire_after.get());
    if let Some(expiry) = expiry.filter(|expiry| expiry.value.0 < std::time::Duration::from_secs(600)) {
        let help = "Make it at least 10m, and longer than the sender's `repeat_interval`.";
        problems.error(expiry.span, "`expire_after` is so short that it would close alerts that still fire", help);
    }
    if let Some(At { span, value }) = manifest.intake.get()
        && let Some(intake) = &value.0
    {
        check_intake(context, *span, intake, problems);
    }
    match manifest.escalate_to.get() {
        Some(At { span, value: Chain::Channel(name) }) => check_channel(context, *span, name, problems),
        Some(At { value: Chain::Hops(hops), .. }) => {
            hops.items.iter().for_each(|hop| check_hop(context, hop, problems))
        }
        None => {}
    }
}

fn check_triggered(context: &Context, span: Span, problems: &mut Problems) {
    let manifest = context.manifest;
    if manifest.intake.is_absent() && !context.may_have_findings() {
        let help = "Add `intake: { keys: STEP }` or `intake: { watermark: STEP }`, or `intake: none` if no run can redo another's work.";
        problems.error(span, "this loop runs unasked, and says nothing of its `intake`", help);
    }
    // A bot with no chat needs no channel, since people then look at the log and `status`.
    let has_nowhere = |config: &&Config| {
        !config.platforms.is_empty() && config.defaults.escalate_to.is_none() && config.defaults.channel.is_none()
    };
    if manifest.escalate_to.is_absent() && manifest.channel.is_absent() && context.config.filter(has_nowhere).is_some()
    {
        let help = "Add `escalate_to: CHANNEL`, here or under `[defaults]` in loopbot.toml.";
        problems.error(span, "this loop runs unasked, and has no `escalation`: its trouble would reach nobody", help);
    }
    for param in manifest.params.entries().iter().filter(|param| {
        param.field.value().is_some_and(|keys| keys.default.is_absent() && keys.required.value() != Some(&false))
    }) {
        let message = format!("`{}` has no default, and a schedule or a webhook cannot give it", param.name);
        problems.error(param.span, message, "Give it a `default`, or `required: false`.");
    }
}

fn check_intake(context: &Context, span: Span, intake: &Intake, problems: &mut Problems) {
    if intake.keys.is_absent() == intake.watermark.is_absent() {
        return problems.error(
            span,
            "`intake` needs one of `keys` and `watermark`",
            "Give it the step that lists the work.",
        );
    }
    if let Some(limit) = intake.limit.get().filter(|_| intake.keys.is_absent()) {
        problems.error(
            limit.span,
            "a watermark would move past the items that `limit` leaves out",
            "Limit them in the step.",
        );
    }
    if let Some(overlap) = context.manifest.overlap.get().filter(|overlap| overlap.value == Overlap::Allow) {
        problems.error(overlap.span, "two runs at once would take the same items", "Remove `overlap`, or `intake`.");
    }
    let outline = context.outline;
    let Some(id) = intake.keys.get().or(intake.watermark.get()) else { return };
    let Some(step) = outline.named(id, None, outline.children(None), problems) else { return };
    let is_plain = step.parent.is_none()
        && matches!(step.kind, Some(Kind::Task) | None)
        && !step.on_each_host()
        && step.keys.for_each.is_absent();
    if !is_plain || !step.may_output(OutputKind::Json) {
        let help = "Name a step with `output: json`, outside any repeat and without `each_host` or `for_each`.";
        problems.error(id.span, format!("`{}` cannot be the intake", step.id), help);
    }
}

fn check_hop(context: &Context, hop: &At<Hop>, problems: &mut Problems) {
    if [&hop.channel, &hop.person, &hop.role, &hop.pager, &hop.webhook]
        .iter()
        .filter(|target| !target.is_absent())
        .count()
        != 1
    {
        problems.error(
            hop.span,
            "a hop needs one of `channel`, `person`, `role`, `pager` and `webhook`",
            "Give each its own hop.",
        );
    }
    if let Some(channel) = hop.channel.get() {
        check_channel(context, channel.span, channel, problems);
    }
    if let (Some(person), Some(config)) = (hop.person.get(), context.config)
        && !config.people.contains_key(person.as_str())
    {
        let known = config.people.keys().map(|name| name.as_str()).collect();
        problems.error(
            person.span,
            format!("the config has no person `{}`", person.value),
            help_for(person, &known, "people"),
        );
    }
    if let Some(config) = context.config {
        let pagers = config.pagers.keys().map(String::as_str).collect();
        for (name, noun, known) in [(&hop.role, "role", config.people_and_roles()), (&hop.pager, "pager", pagers)] {
            if let Some(name) = name.get().filter(|name| !known.contains(name.as_str())) {
                let help = help_for(name, &known, &format!("{noun}s"));
                problems.error(name.span, format!("the config has no {noun} `{}`", name.value), help);
            }
        }
    }
    if let Some(webhook) = hop.webhook.get().filter(|url| web_address(url).is_none()) {
        problems.error(webhook.span, "this is not a web address", "Start it with `https://`.");
    }
}
