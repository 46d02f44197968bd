//! Whether a run may start, and its first state.

use std::collections::BTreeSet;
use std::sync::Arc;

use loopbot_model::expr::{Condition, Template, vars_before};
use loopbot_model::{
    Actor, Builtin, Code, Config, FindingId, HostName, Loop, Params, PlanEntry, Question, Refusal, Run, RunName,
    RunState, Task, TaskKind, Trigger, Verb, as_typed, text,
};

use crate::{Context, policy};

#[derive(Debug, Clone)]
pub struct RunRequest {
    pub trigger: Trigger,
    /// The params as they were typed.
    pub params: Vec<(String, String)>,
    /// Who typed the params, if they are those of an earlier run.
    pub typed_by: Option<Actor>,
    pub body: Option<Arc<serde_json::Value>>,
    pub focus: Vec<FindingId>,
    /// The hosts and groups to keep the run to.
    pub kept_to: Option<Vec<String>>,
    pub question: Option<Box<Question>>,
}

impl RunRequest {
    pub fn new(trigger: Trigger) -> Self {
        Self {
            trigger,
            params: Vec::new(),
            typed_by: None,
            body: None,
            focus: Vec::new(),
            kept_to: None,
            question: None,
        }
    }
}

/// Refuses a typed value that equals its default, if a host's var would override it. A run with default params counts
/// as a usual run, in which the var wins, so the typed value would be ignored.
fn refuse_if_ignored(
    manifest: &Loop,
    typed: &[(String, String)],
    params: &Params,
    config: &Config,
) -> Result<(), Refusal> {
    let steps = manifest.all_steps();
    let unusual = manifest.typed_params(params);
    let tasks = || steps.iter().filter_map(|step| step.as_task());
    let templates = manifest.env.values().chain(tasks().flat_map(|task| task.env.values())).map(Template::source);
    let conditions = steps.iter().filter_map(|step| step.condition.as_ref()).map(Condition::source);
    let of_plans = tasks().flat_map(Task::written_plans).flat_map(PlanEntry::sources);
    let sources: Vec<_> = templates.chain(conditions).chain(of_plans).collect();
    for (name, value) in params {
        let is_typed = typed.iter().any(|(typed, _)| typed.eq_ignore_ascii_case(name));
        if !is_typed || unusual.iter().any(|(unusual, _)| unusual == name) {
            continue;
        }
        let is_a_setting = Builtin::SETTINGS.contains(&name.as_str())
            && tasks().any(|task| matches!(task.kind, TaskKind::Shell(Code::Builtin(_))));
        let vars = sources.iter().flat_map(|source| vars_before(source, name));
        let vars: BTreeSet<_> = vars.chain(is_a_setting.then(|| name.clone())).collect();
        let differs = |host: &HostName| {
            let mut own = vars.iter().filter_map(|var| config.hosts.get(host)?.vars.get(var));
            own.any(|var| as_typed(var) != as_typed(value))
        };
        let hosts = text::list(config.hosts_in(&manifest.hosts).into_iter().filter(differs), 5);
        if !hosts.is_empty() {
            return Err(Refusal::BadInput(format!(
                "That value of `{name}` is its default, which gives way to the var `{}` of {hosts}. \
                 Type another value, or leave it out to use the var.",
                text::list(&vars, 3)
            )));
        }
    }
    Ok(())
}

/// Builds a run that has done nothing yet. Its first event is a `Wake`.
pub fn begin(
    manifest: &Loop,
    name: RunName,
    RunRequest { trigger, params, typed_by, body, focus, kept_to, question }: RunRequest,
    active: &[(RunName, RunState)],
    context: Context<'_>,
) -> Result<Run, Refusal> {
    if let Some(by) = trigger.person() {
        policy::authorize_for_loop(
            if question.is_some() { Verb::Ask } else { Verb::Run },
            &by.name,
            Some(manifest),
            context.config,
        )?;
    }
    let typed = &params;
    let params = manifest.read_params(typed).map_err(Refusal::BadInput)?;
    refuse_if_ignored(manifest, typed, &params, context.config)?;
    policy::may_overlap(manifest, active)?;
    let hosts = hosts_of(manifest, kept_to.as_deref(), context.config)?;
    Ok(Run { typed_by, body, focus, kept_to, question, ..Run::new(name, trigger, params, hosts, context.now) })
}

/// Returns a run's hosts. Each name that it is kept to must stand for some of the loop's own.
fn hosts_of(manifest: &Loop, kept_to: Option<&[String]>, config: &Config) -> Result<BTreeSet<HostName>, Refusal> {
    let all = config.hosts_in(&manifest.hosts);
    let Some(names) = kept_to else { return Ok(all) };
    let mut kept = BTreeSet::new();
    for name in names {
        let own: Vec<_> =
            all.iter().filter(|host| config.host_among(host, std::slice::from_ref(name)).is_some()).collect();
        if own.is_empty() {
            let groups = all.iter().filter_map(|host| config.hosts.get(host)).flat_map(|host| &host.groups);
            let known: BTreeSet<_> = all.iter().map(HostName::as_str).chain(groups.map(String::as_str)).collect();
            let typed = text::one_line(name, 60);
            let why = format!("{} has no host or group `{typed}`. {}", manifest.name, text::suggest(name, known));
            return Err(Refusal::BadInput(why));
        }
        kept.extend(own.into_iter().cloned());
    }
    Ok(kept)
}
