//! The keys of an `agent` step, and of the worktree that it may work in.

use loopbot_model::expr::Template;
use loopbot_model::{AgentStep, Code, Fallback, FixedCommand, HostTool, Review, Tools, Worktree};

use super::{code, params};
use crate::check::{Context, Texts};
use crate::keys;
use crate::values::{self, Names};

pub(super) fn agent(keys: &keys::Agent, Texts { prompt, skills }: &Texts) -> Option<AgentStep> {
    let review = |keys: &keys::Review| {
        Some(Review {
            rules: keys.rules.value()?.0.items.iter().map(|rule| rule.value.clone()).collect(),
            agent: keys.agent.value().map_or(AgentStep::DEFAULT_AGENT, String::as_str).into(),
            blocking: keys.blocking.value() != Some(&false),
        })
    };
    Some(AgentStep {
        prompt: prompt.clone(),
        skills: skills.clone(),
        first: keys.first.value().cloned().or_else(|| Template::parse(AgentStep::DEFAULT_AGENT).ok())?,
        fallback: keys
            .fallback
            .value()
            .into_iter()
            .flat_map(|all| &all.0.items)
            .filter_map(|each| fallback(each))
            .collect(),
        tries: keys.tries.value().map_or(AgentStep::DEFAULT_TRIES, |count| count.0),
        check: keys.check.value().cloned(),
        review: keys.review.value().and_then(review),
        access: keys.access.value().copied().unwrap_or_default(),
        tools: tools(keys)?,
    })
}

pub(crate) fn fallback(keys: &values::Fallback) -> Option<Fallback> {
    let keys = match keys {
        values::Fallback::Agent(name) => return Some(Fallback::Agent(name.as_str().into())),
        values::Fallback::Script(keys) => keys,
    };
    let code = code(&keys.run, &keys.script, &keys.builtin)?;
    let usual = match &code {
        Code::File(file) => file,
        Code::Builtin(builtin) => builtin.as_str(),
        Code::Text(_) => "inline",
    };
    Some(Fallback::Script { name: keys.name.value().map_or(usual, String::as_str).to_owned(), code })
}

fn tools(keys: &keys::Agent) -> Option<Tools> {
    let command = |keys: &keys::Command| {
        let description = keys.description.value()?.trim().to_owned();
        let run = keys.run.value()?.clone();
        Some(FixedCommand { description, run, args: params(&keys.args)? })
    };
    let commands =
        keys.commands.entries().iter().map(|named| Some((named.name.clone(), command(named.field.value()?)?)));
    let is_chosen = |tool: &HostTool| keys.tools.value().is_none_or(|names| names.to_vec().contains(&tool.to_string()));
    Some(Tools {
        built_in: HostTool::ALL.iter().copied().filter(is_chosen).collect(),
        paths: keys.paths.value().map(Names::to_vec).unwrap_or_default(),
        commands: commands.collect::<Option<_>>()?,
    })
}

pub(super) fn worktree(context: &Context, keys: &keys::Worktree) -> Option<Worktree> {
    Some(Worktree {
        repo: without_dots(context.beside(keys.repo.value()?)),
        start: keys.start.value().map_or("HEAD", String::as_str).to_owned(),
        paths: keys.paths.value().into_iter().flat_map(|paths| &paths.0.items).map(|path| path.value.clone()).collect(),
        max_files: keys.max_files.value().map_or(Worktree::DEFAULT_MAX_FILES, |count| count.0),
        push: keys.push.value().cloned(),
    })
}

/// Resolves a path that contains `..`, because cards show the path and name the repository by its last part.
fn without_dots(path: std::path::PathBuf) -> std::path::PathBuf {
    let has_dots = path.components().any(|part| part == std::path::Component::ParentDir);
    path.canonicalize().ok().filter(|_| has_dots).unwrap_or(path)
}
