//! The top level of a manifest: its name, params, environment, and what it takes from the config.

use loopbot_model::expr::Template;
use loopbot_model::{Allowed, Autonomy};

use super::{Context, check_names, help_for, host_names, is_identifier, params, people_names};
use crate::problem::{Problems, Span};
use crate::read::Field;
use crate::values::Map;

pub(super) fn check(context: &Context, problems: &mut Problems) {
    let manifest = context.manifest;
    check_name(context, problems);
    check_config(context, problems);
    check_env(&manifest.env, problems);
    check_allow(context, problems);
    params::check_all(&manifest.params, "a param", problems);
    if let (Some(written), Some(path)) = (manifest.working_dir.get(), context.working_dir())
        && manifest.queue.is_absent()
        && !path.is_dir()
    {
        let help = "Create it before the loop runs. The path is relative to the manifest, and `~` is not expanded.";
        problems.warning(written.span, format!("there is no folder `{}`", written.value), help);
    }
}

fn check_allow(context: &Context, problems: &mut Problems) {
    let manifest = context.manifest;
    let level = manifest.autonomy.get().filter(|level| level.value > Autonomy::Draft);
    if let Some(level) = level.filter(|_| manifest.allow.is_absent()) {
        let help = "List the commands that may run unasked, as in `allow: [\"systemctl restart nginx\"]`.";
        problems.warning(level.span, "with no `allow`, every plan still gets a card", help);
    }
    for pattern in manifest.allow.value().into_iter().flat_map(|patterns| &patterns.items) {
        let literals = Allowed(pattern.0.clone()).literals();
        if literals.len() > 1 && !literals[0].trim_start().contains(' ') {
            let help = "Spell the program out, and keep `*` for part of an argument.";
            problems.warning(pattern.span, "this wildcard would let any program run", help);
        }
    }
}

fn check_name(context: &Context, problems: &mut Problems) {
    let Some(name) = context.manifest.name.get() else { return };
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '_';
    let expected = &context.location.name;
    if !name.chars().all(allowed) || name.starts_with('-') || name.len() > 64 {
        let help = "Use up to 64 lower-case letters, digits, `-` and `_`, with no `-` first, as in `host-health`.";
        problems.error(name.span, format!("`{}` cannot be the name of a loop", name.value), help);
    } else if name.value == "all" {
        problems.error(
            name.span,
            "`all` cannot be the name of a loop",
            "Choose another: `pause all` means every loop.",
        );
    } else if name.value != *expected {
        let place = if context.location.owns_folder { "folder" } else { "file" };
        let message = format!("the loop is named `{}`, but its {place} is named `{expected}`", name.value);
        let report = if context.location.is_installed { Problems::error } else { Problems::warning };
        report(problems, name.span, message, "Rename one of them: a loop runs only if the two agree.");
    }
}

fn check_config(context: &Context, problems: &mut Problems) {
    let (manifest, Some(config)) = (context.manifest, context.config) else { return };
    if let Some(hosts) = manifest.hosts.value() {
        check_names(hosts, &host_names(config), "host or group", "hosts", problems);
    }
    if let Some(approvers) = manifest.approvers.value() {
        check_names(approvers, &people_names(config, approvers), "person or role", "people", problems);
    }
    if let Some(channel) = manifest.channel.get() {
        check_channel(context, channel.span, channel, problems);
    }
}

pub(super) fn check_channel(context: &Context, span: Span, name: &str, problems: &mut Problems) {
    if let Some(config) = context.config.filter(|config| !config.channels.contains_key(name)) {
        let known = config.channels.keys().map(|name| name.as_str()).collect();
        problems.error(span, format!("the config has no channel `{name}`"), help_for(name, &known, "channels"));
    }
}

pub(super) fn check_env(env: &Field<Map<Template>>, problems: &mut Problems) {
    for named in env.entries() {
        let name = &named.name;
        if !is_identifier(name) {
            let help = "Use letters, digits and `_`, and start with a letter.";
            problems.error(named.span, format!("`{name}` cannot be the name of a shell variable"), help);
        } else if name.starts_with("LOOP_") {
            let message = format!("`{name}` starts with `LOOP_`, which is kept for loopbot's own variables");
            problems.error(named.span, message, "Choose another name.");
        }
    }
}
