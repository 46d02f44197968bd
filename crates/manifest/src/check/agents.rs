//! `agent` steps: their prompts, who they ask, and what those may look at.

use std::collections::BTreeSet;

use loopbot_model::expr::{Scope, Template};
use loopbot_model::{AgentStep, HostTool, Skill, Tools, text};
use serde_json::json;

use super::{Context, help_for, is_identifier, params, references};
use crate::build;
use crate::folder::{self, Folder};
use crate::keys::{Agent, Command, Script};
use crate::outline::Placed;
use crate::problem::{Problems, Span};
use crate::read::At;
use crate::values::{Fallback, Named, parse_template};

/// A model must not set these variables, because they change how a shell or a program behaves.
const OWN_VARIABLES: &[&str] = &["PATH", "HOME", "IFS", "ENV", "BASH_ENV", "SHELL", "CDPATH", "TMPDIR", "PS4"];

/// What the step reads from the loop's files.
pub(crate) struct Texts {
    pub prompt: Template,
    pub skills: Vec<Skill>,
}

pub(super) fn check(context: &Context, step: &Placed, folder: &mut Folder, problems: &mut Problems) -> Option<Texts> {
    let agent = step.keys.agent.get()?;
    check_fallbacks(context, step, agent, folder, problems);
    check_tools(context, agent, problems);
    if let Some(review) = agent.review.get() {
        let (span, name) = review.agent.get().map_or((review.span, AgentStep::DEFAULT_AGENT), |name| (name.span, name));
        check_name(context, span, name, problems);
        let rules = review.rules.value().into_iter().flat_map(|rules| &rules.0.items);
        for rule in rules.filter(|rule| context.beside(rule).is_file()) {
            let help = "Write the rules here. The reviewer is given the step's `skills` too, so the file can go there.";
            problems.warning(rule.span, "this rule is a file's name, and the file is not read", help);
        }
    }
    let named = agent.skills.value().into_iter().flat_map(|skills| &skills.0.items);
    let skills = named
        .filter_map(|file| Some(Skill { text: folder.text(file, "skill", problems)?, file: folder::within(file)? }));
    let skills = skills.collect();
    let At { span, value: prompt } = prompt(agent, folder, problems)?;
    references::check_prompt(context, step, &prompt, span, problems);
    Some(Texts { prompt, skills })
}

fn prompt(agent: &At<Agent>, folder: &mut Folder, problems: &mut Problems) -> Option<At<Template>> {
    if agent.prompt.is_absent() == agent.prompt_file.is_absent() {
        let help = "Say what to ask, as in `prompt: Why is the disk full?`, or name a file in the loop's folder.";
        problems.error(agent.span, "an agent needs one of `prompt` and `prompt_file`", help);
        return None;
    }
    let (span, parsed) = match (agent.prompt.get(), agent.prompt_file.get()) {
        (Some(prompt), _) => (prompt.span, Ok(prompt.value.clone())),
        (_, file) => (file?.span, parse_template(&folder.text(file?, "prompt", problems)?)),
    };
    match parsed {
        Ok(value) if !value.source().trim().is_empty() => return Some(At { span, value }),
        Ok(_) => problems.error(span, "the prompt is empty", "Say what to ask."),
        Err(why) => {
            let help = "Templates are Jinja. Put a literal `{{` between `{% raw %}` and `{% endraw %}`.";
            problems.error(span, format!("the prompt is not a valid template: {why}"), help);
        }
    }
    None
}

fn check_name(context: &Context, span: Span, name: &str, problems: &mut Problems) {
    let Some(config) = context.config.filter(|config| !config.agents.contains_key(name)) else { return };
    let help = match name.contains(['.', '/']) {
        true => format!("For a script, write `{{ script: {name} }}` in `fallback`."),
        false => help_for(name, &config.agents.keys().map(|name| name.as_str()).collect(), &format!("agents.{name}")),
    };
    problems.error(span, format!("the config has no agent `{name}`"), help);
}

fn check_fallbacks(context: &Context, step: &Placed, agent: &At<Agent>, folder: &mut Folder, problems: &mut Problems) {
    let mut names = BTreeSet::new();
    for each in agent.fallback.value().into_iter().flat_map(|fallback| &fallback.0.items) {
        match &each.value {
            Fallback::Agent(name) => check_name(context, each.span, name, problems),
            Fallback::Script(script) => check_script(each.span, script, step, folder, problems),
        }
        if let Some(built) = build::fallback(each).filter(|built| !names.insert(built.name().to_owned())) {
            problems.error(each.span, format!("`{}` is in `fallback` twice", built.name()), "Remove or rename one.");
        }
    }
    if agent.first.is_absent() {
        check_name(context, agent.span, AgentStep::DEFAULT_AGENT, problems);
    }
    let Some(first) = agent.first.get() else { return };
    if let Some(other) = first.references().0.iter().find(|name| !name.starts_with("params.")) {
        let help = "Who is asked must not depend on what a host or a model says.";
        return problems.error(first.span, format!("`use` can read only `params`, and not `{other}`"), help);
    }
    let params = context.manifest.params.entries().iter();
    let defaults: serde_json::Map<_, _> =
        params.filter_map(|param| Some((param.name.clone(), param.field.value()?.default.value()?.clone()))).collect();
    // Only the default params are checked. Other params may name another agent, which is known only in that run.
    if let Ok(name) = first.render(&Scope::new(&json!({"params": defaults})))
        && !names.contains(name.trim())
    {
        check_name(context, first.span, name.trim(), problems);
    }
}

fn check_script(span: Span, script: &Script, step: &Placed, folder: &mut Folder, problems: &mut Problems) {
    let given = [!script.run.is_absent(), !script.script.is_absent(), !script.builtin.is_absent()];
    if given.into_iter().filter(|is_given| *is_given).count() != 1 {
        let help = "Write an agent's name, or one like `{ script: plan.sh }`.";
        problems.error(span, "a script in `fallback` needs one of `run`, `script` and `builtin`", help);
    }
    script.script.get().into_iter().for_each(|path| folder.take_script(path, problems));
    script.builtin.get().into_iter().for_each(|builtin| super::tasks::check_builtin(builtin, step, problems));
}

fn check_tools(context: &Context, agent: &At<Agent>, problems: &mut Problems) {
    let paths = || agent.paths.value().into_iter().flat_map(|paths| &paths.0.items);
    for path in paths()
        .filter(|path| !path.starts_with('/') || path.contains(['*', '?']) || path.split('/').any(|part| part == ".."))
    {
        let help = "Name a file or a folder on the hosts in full, such as `/var/log`, with no `..` and no wildcard.";
        problems.error(path.span, format!("`{}` is not a plain absolute path", path.value), help);
    }
    let has_no_hosts =
        context.manifest.hosts.is_absent() || context.manifest.hosts.value().is_some_and(|hosts| hosts.is_empty());
    for tool in agent.tools.value().into_iter().flat_map(|tools| &tools.0.items) {
        match HostTool::from_word(tool) {
            None => {
                let help = text::suggest(tool, HostTool::ALL.iter().map(|tool| tool.as_str()));
                problems.error(tool.span, format!("there is no built-in tool `{}`", tool.value), help);
            }
            Some(HostTool::ListFolder | HostTool::ReadFile) if agent.paths.is_absent() => {
                problems.error(
                    tool.span,
                    format!("`{}` needs `paths`", tool.value),
                    "Add them, as in `paths: [/var/log]`.",
                );
            }
            Some(known) if has_no_hosts && !known.reads_files() => {
                let message = format!("`{}` looks at the loop's hosts, and it has none", tool.value);
                problems.error(tool.span, message, "Add `hosts` at the top, or remove it.");
            }
            Some(_) => {}
        }
    }
    agent.commands.entries().iter().for_each(|command| check_command(command, problems));
}

fn check_command(Named { name, span, field }: &Named<Command>, problems: &mut Problems) {
    if !is_identifier(name) || name.len() > 40 {
        problems.error(
            *span,
            format!("`{name}` cannot be the name of a tool"),
            "Use up to 40 letters, digits and `_`.",
        );
    } else if HostTool::from_word(name).is_some() || name.starts_with(Tools::WORKTREE_PREFIX) {
        problems.error(*span, format!("the name `{name}` is kept for a built-in tool"), "Choose another.");
    }
    let Some(command) = field.value() else { return };
    if let Some(run) = command.run.get().filter(|run| run.contains("{{ args") || run.contains("{{args")) {
        problems.error(run.span, "`run` is never a template", "Each argument is a variable: write `\"$name\"`.");
    }
    params::refuse_typed(&command.args, problems);
    for arg in command.args.entries() {
        let is_kept = arg.name == "host" || arg.name.starts_with("LOOP_") || arg.name.starts_with("LD_");
        if !is_identifier(&arg.name) || is_kept || OWN_VARIABLES.contains(&arg.name.as_str()) {
            let help = "It becomes a shell variable. Use lower-case letters, digits and `_`, and not `host`.";
            problems.error(arg.span, format!("`{}` cannot be the name of an argument", arg.name), help);
        }
        arg.field.value().into_iter().for_each(|param| params::check(&arg.name, param, problems));
    }
}
