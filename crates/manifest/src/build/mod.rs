//! Builds the model's `Loop` from the keys, and fills in the defaults. The result is valid only if no error was
//! reported.

mod agent;
mod plan;

use std::collections::BTreeMap;

use loopbot_model::expr::Template;
use loopbot_model::{
    Allowed, ApplyStep, Brakes, Budget, Builtin, Cap, Code, ErrorRate, ForEach, Form, GateStep, Hop, Intake, Limits,
    Loop, Monitoring, On, OutputKind, Param, RepeatStep, Retry, RolloutRules, Sha256, Step, StepKind, StopRules,
    Target, Task, TaskKind, Webhook, web_address,
};

pub(crate) use self::agent::fallback;
use crate::check::{Context, Loaded};
use crate::outline::{Index, Kind, Placed};
use crate::read::Field;
use crate::values::{Chain, Count, Dollars, Map, Named, Names};
use crate::{folder, keys};

pub(crate) fn build(context: &Context, loaded: &Loaded, sha256: Sha256) -> Option<Loop> {
    let keys = context.manifest;
    keys.version.get()?;
    Some(Loop {
        name: keys.name.value()?.as_str().into(),
        objective: keys.objective.value()?.trim().to_owned(),
        autonomy: keys.autonomy.value().copied().unwrap_or_default(),
        allow: keys.allow.value().into_iter().flat_map(|all| &all.items).map(|each| Allowed(each.0.clone())).collect(),
        schedule: keys.schedule.value().cloned(),
        grace: keys.grace.value().map_or(Loop::DEFAULT_GRACE, |wait| wait.0),
        webhook: keys.webhook.value().and_then(webhook),
        intake: intake(keys),
        stop: keys.stop.value().map(stop).unwrap_or_default(),
        stall_after: keys.stall_after.value().map_or(Loop::DEFAULT_STALL_AFTER, |wait| wait.0),
        timezone: keys.timezone.value().copied(),
        overlap: keys.overlap.value().copied().unwrap_or_default(),
        hosts: keys.hosts.value().map(Names::to_vec).unwrap_or_default(),
        params: params(&keys.params)?,
        env: env(&keys.env),
        budget: keys.budget.value().map(budget).unwrap_or_default(),
        brakes: keys.brakes.value().map(brakes).unwrap_or_default(),
        channel: keys.channel.value().map(|name| name.as_str().into()),
        page_after: keys.page_after.value().copied(),
        escalate_to: keys.escalate_to.value().map(chain),
        approvers: keys.approvers.value().map(Names::to_vec),
        monitoring: Monitoring {
            sentry_dsn: keys.sentry_dsn.value().map(|written| written.0.clone()),
            langsmith_project: keys.langsmith_project.value().map(|written| written.0.clone()),
        },
        queue: keys.queue.value().map(|name| name.as_str().into()),
        working_dir: context.working_dir(),
        worktree: keys.worktree.value().and_then(|keys| agent::worktree(context, keys)),
        steps: steps(context, loaded, None)?,
        sha256,
    })
}

fn params(keys: &Field<Map<keys::Param>>) -> Option<BTreeMap<String, Param>> {
    keys.entries().iter().map(|named| Some((named.name.clone(), param(named.field.value()?)?))).collect()
}

pub(crate) fn param(keys: &keys::Param) -> Option<Param> {
    let choices = keys.choices.value().into_iter().flat_map(|choices| &choices.items);
    Some(Param {
        kind: *keys.kind.value()?,
        default: keys.default.value().cloned(),
        is_optional: keys.required.value() == Some(&false),
        limits: Limits {
            minimum: keys.minimum.value().map(|number| number.0),
            maximum: keys.maximum.value().map(|number| number.0),
            min_length: keys.min_length.value().map(|count| count.0),
            max_length: keys.max_length.value().map(|count| count.0),
            pattern: keys.pattern.value().cloned(),
        },
        typed: keys.typed.value().cloned().unwrap_or_default(),
        description: keys.description.value().map(|words| words.trim().to_owned()),
        choices: choices.map(|choice| choice.value.clone()).collect(),
    })
}

fn webhook(keys: &keys::Webhook) -> Option<Webhook> {
    Some(Webhook {
        token_env: keys.token_env.value()?.clone(),
        findings: keys.findings.value() == Some(&true),
        expire_after: keys.expire_after.value().map(|wait| wait.0),
        resolve_within: keys.resolve_within.value().map(|wait| wait.0),
    })
}

fn intake(keys: &keys::Manifest) -> Option<Intake> {
    let keys = keys.intake.value()?.0.as_ref()?;
    let limit = keys.limit.value().map(|count| count.0);
    let by_keys = keys.keys.value().map(|step| Intake::Keys { step: step.as_str().into(), limit });
    by_keys.or(keys.watermark.value().map(|step| Intake::Watermark { step: step.as_str().into() }))
}

fn stop(keys: &keys::Stop) -> StopRules {
    let rate =
        |keys: &keys::ErrorRate| Some(ErrorRate { percent: keys.percent.value()?.0, over: keys.over.value()?.0 });
    StopRules {
        runs: keys.runs.value().map(|count| count.0),
        error_rate: keys.error_rate.value().and_then(rate),
        quiet_runs: keys.quiet_runs.value().map(|count| count.0),
    }
}

fn chain(written: &Chain) -> Vec<Hop> {
    let hop = |keys: &keys::Hop| {
        let channel = keys.channel.value().map(|name| Target::Channel(name.as_str().into()));
        let person = keys.person.value().map(|name| Target::Person(name.as_str().into()));
        let webhook = keys.webhook.value().and_then(|url| web_address(url)).map(Target::Webhook);
        let named = keys.role.value().cloned().map(Target::Role).or(keys.pager.value().cloned().map(Target::Pager));
        Some(Hop {
            to: channel.or(person).or(named).or(webhook)?,
            after: keys.after.value().map(|delay| delay.0).unwrap_or_default(),
        })
    };
    let mut hops = match written {
        Chain::Channel(name) => vec![Hop::at_once(name.as_str().into())],
        Chain::Hops(hops) => hops.items.iter().filter_map(|keys| hop(keys)).collect(),
    };
    hops.sort_by_key(|hop| hop.after);
    hops
}

fn env(env: &Field<Map<Template>>) -> BTreeMap<String, Template> {
    env.entries().iter().filter_map(|named| Some((named.name.clone(), named.field.value()?.clone()))).collect()
}

fn budget(keys: &keys::Budget) -> Budget {
    let usual = Budget::default();
    let cap = |tokens: &Field<Count<1, { u32::MAX }>>, spend: &Field<Dollars>, usual: Cap| Cap {
        tokens: tokens.value().map_or(usual.tokens, |count| count.0.into()),
        spend_usd: spend.value().map_or(usual.spend_usd, |dollars| dollars.0),
    };
    let models = cap(&keys.tokens, &keys.spend_usd, usual.models);
    Budget {
        rounds: keys.rounds.value().map_or(usual.rounds, |count| count.0),
        models,
        daily: cap(&keys.daily_tokens, &keys.daily_spend_usd, models.times(Budget::RUNS_A_DAY)),
        wall_clock: keys.wall_clock.value().map_or(usual.wall_clock, |wait| wait.0),
    }
}

fn brakes(keys: &keys::Brakes) -> Brakes {
    let usual = Brakes::default();
    Brakes {
        repetition: keys.repetition.value().map_or(usual.repetition, |brake| brake.0),
        idle: keys.idle.value().map_or(usual.idle, |brake| brake.0),
    }
}

fn steps(context: &Context, loaded: &Loaded, parent: Option<Index>) -> Option<Vec<Step>> {
    context.outline.children(parent).map(|placed| step(context, loaded, placed)).collect()
}

fn step(context: &Context, loaded: &Loaded, step: &Placed) -> Option<Step> {
    let keys = step.keys;
    let action = match step.kind? {
        Kind::Task => StepKind::Task(task(context, step, loaded)?),
        Kind::Gate => StepKind::Gate(gate(context, step)?),
        Kind::Apply => StepKind::Apply(ApplyStep {
            gate: keys.apply.value()?.as_str().into(),
            timeout: keys.timeout.value().map_or(ApplyStep::DEFAULT_TIMEOUT, |wait| wait.0),
            secrets: keys.secrets.value().map(Names::to_vec).unwrap_or_default(),
            rollout: RolloutRules {
                waves: match keys.waves.value() {
                    Some(waves) => waves.0.items.iter().map(|size| size.value).collect(),
                    None => RolloutRules::default().waves,
                },
                soak: keys.soak.value().map(|wait| wait.0),
                max_failures: keys.max_failures.value().map_or(0, |count| count.0),
            },
            post: keys.post.value() == Some(&true),
        }),
        Kind::Repeat => {
            let repeat = keys.repeat.value()?;
            StepKind::Repeat(RepeatStep {
                until: repeat.until.value()?.clone(),
                max_rounds: repeat.max_rounds.value().map(|count| count.0),
                steps: steps(context, loaded, Some(step.index))?,
            })
        }
    };
    // A `finally` step gets no `needs`: it runs in any case, so no gate blocks it and no push-back repeats it.
    let needs = step.needs.iter().filter(|_| !step.is_final());
    Some(Step {
        id: step.id.into(),
        needs: needs.map(|need| context.outline.steps[*need].id.into()).collect(),
        condition: keys.condition.value().cloned(),
        allow_failure: keys.allow_failure.value().filter(|when| when.source() != "false").cloned(),
        is_final: step.is_final(),
        action,
    })
}

pub(crate) fn code(run: &Field<String>, script: &Field<String>, builtin: &Field<Builtin>) -> Option<Code> {
    let inline = run.value().cloned().map(Code::Text).or(builtin.value().copied().map(Code::Builtin));
    inline.or_else(|| folder::within(script.value()?).map(Code::File))
}

fn task(context: &Context, step: &Placed, loaded: &Loaded) -> Option<Task> {
    let keys = step.keys;
    let lists_work = intake(context.manifest).is_some_and(|intake| intake.step().as_str() == step.id);
    let only_looks =
        lists_work || !keys.agent.is_absent() || matches!(step.output(), Some(OutputKind::Findings | OutputKind::Plan));
    let retry = keys.retry.value().map(|retry| Retry {
        limit: retry.limit.value().map_or(0, |count| count.0),
        delay: retry.delay.value().map(|delay| delay.0).unwrap_or_default(),
        backoff: retry.backoff.value().map(|number| number.0),
        max_delay: retry.max_delay.value().map(|wait| wait.0),
        exit_codes: retry
            .exit_codes
            .value()
            .into_iter()
            .flat_map(|all| &all.0.items)
            .map(|code| code.0.cast_signed())
            .collect(),
    });
    Some(Task {
        kind: match keys.agent.value() {
            Some(keys) => TaskKind::Agent(Box::new(agent::agent(keys, loaded.texts.get(&step.index)?)?)),
            None if !keys.plan.is_absent() => {
                TaskKind::Plan(keys.plan.items().iter().map(|keys| plan::entry(keys)).collect::<Option<_>>()?)
            }
            None => TaskKind::Shell(code(&keys.run, &keys.script, &keys.builtin)?),
        },
        for_each: keys.for_each.value().map(|each| ForEach {
            items: each.items.0.clone(),
            at_once: each.at_once.unwrap_or(ForEach::DEFAULT_AT_ONCE),
        }),
        on: if step.on_each_host() { On::EachHost } else { keys.host.value().cloned().map_or(On::Bot, On::Host) },
        env: env(&keys.env),
        secrets: keys.secrets.value().map(Names::to_vec).unwrap_or_default(),
        timeout: keys.timeout.value().map(|wait| wait.0),
        retry: retry.unwrap_or_default(),
        idempotent: keys.idempotent.value().copied().unwrap_or(only_looks),
        output: step.output(),
        outputs: keys.outputs.value().map(Names::to_vec).unwrap_or_default(),
        schema: loaded.schemas.get(&step.index).cloned(),
        source: keys.source.value().cloned().unwrap_or_default(),
        artifact: keys.artifact.value().and_then(|path| folder::within(path)),
        post: keys.post.value() == Some(&true),
        memory: keys.memory.value() == Some(&true),
    })
}

fn field(named: &Named<keys::Param>) -> Option<loopbot_model::Field> {
    Some(loopbot_model::Field { name: named.name.clone(), param: param(named.field.value()?)? })
}

fn gate(context: &Context, step: &Placed) -> Option<GateStep> {
    let keys = step.gate()?;
    let outline = context.outline;
    let usual = GateStep::default();
    let plan = outline.planner_of(step);
    // Edits are often made in a repeat, until the tests pass. A push-back then redoes the whole repeat.
    let redone =
        plan.filter(|plan| plan.edits()).and_then(|plan| outline.around(plan).find(|each| each.parent == step.parent));
    let rewindable =
        redone.or(plan).filter(|plan| plan.parent == step.parent && outline.crossed_apply(plan, step).is_none());
    Some(GateStep {
        plan: plan.map(|plan| plan.id.into()),
        shows_diff: plan.is_some_and(Placed::edits),
        prompt: keys.prompt.value().cloned(),
        artifacts: keys
            .artifacts
            .value()
            .into_iter()
            .flat_map(|all| &all.0.items)
            .filter_map(|name| folder::within(name))
            .collect(),
        form: Form(keys.form.entries().iter().map(field).collect::<Option<_>>()?),
        approvers: keys.approvers.value().map(Names::to_vec),
        is_optional: keys.optional.value() == Some(&true),
        quorum: keys.quorum.value().map_or(usual.quorum, |count| count.0),
        self_approval: keys.self_approval.value().copied().unwrap_or(usual.self_approval),
        expires: keys.expires.value().map_or(usual.expires, |wait| wait.0),
        remind: keys.remind.value().map(|wait| wait.0),
        start_within: keys.start_within.value().map_or(usual.start_within, |wait| wait.0),
        push_back: keys.push_back.value().map(String::as_str).or(rewindable.map(|plan| plan.id)).map(Into::into),
        max_push_backs: keys.max_push_backs.value().map_or(usual.max_push_backs, |count| count.0),
        veto_window: keys.veto_window.value().map_or(usual.veto_window, |wait| wait.0),
        window: keys.window.value().cloned(),
    })
}
