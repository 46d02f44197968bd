//! A run's trace, from what is stored. It holds names, times and counts, and nothing that a host or a model has said.

use std::collections::BTreeMap;

use loopbot_model::{
    AgentJob, AgentReport, Author, Config, Event, Exit, Gate, GateState, JobResult, JobStart, Provider, StepKind,
    Timestamp, Usage,
};
use serde_json::{Value, json};

use crate::Record;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Group,
    Process,
    Model,
}

pub(crate) struct Span {
    pub name: String,
    pub kind: Kind,
    pub start: Timestamp,
    pub end: Timestamp,
    /// Attributes whose value is null are not sent.
    pub attributes: Vec<(&'static str, Value)>,
    pub error: Option<&'static str>,
    pub children: Vec<Span>,
}

/// What the events say of one job.
#[derive(Default)]
struct JobTimes<'a> {
    reports: Vec<(Timestamp, &'a AgentReport)>,
    end: Option<(Timestamp, &'a JobResult)>,
}

impl Span {
    fn new(name: impl ToString, kind: Kind, start: Timestamp, end: Timestamp) -> Self {
        Self { name: name.to_string(), kind, start, end, attributes: Vec::new(), error: None, children: Vec::new() }
    }

    fn with(mut self, key: &'static str, value: Value) -> Self {
        self.attributes.push((key, value));
        self
    }

    /// Records how a process ended. `exit` is `None` if the bot went down before that.
    fn exiting(self, exit: Option<&Exit>) -> Self {
        let result = exit.map_or("unknown", Exit::word);
        let code = exit.and_then(Exit::code);
        let span = self.with("loopbot.result", json!(result)).with("process.exit.code", json!(code));
        Self { error: (code != Some(0)).then_some(result), ..span }
    }

    /// Clamps a span and its children to this range, because a clock can go back and a child outside its parent is
    /// refused.
    fn keep_within(&mut self, from: Timestamp, to: Timestamp) {
        self.start = self.start.min(to).max(from);
        self.end = self.end.min(to).max(self.start);
        self.children.iter_mut().for_each(|child| child.keep_within(self.start, self.end));
    }
}

impl Record<'_> {
    pub(crate) fn trace(&self, config: &Config) -> Span {
        let Self { segment, run, .. } = self;
        let extended_at = |nth: usize| run.extensions.get(nth).map(|extension| extension.at);
        let from = segment.extensions.checked_sub(1).and_then(extended_at);
        let until = extended_at(segment.extensions);
        let job_times = self.job_times();
        let no_life = JobTimes::default();
        let jobs =
            self.starts.iter().map(|start| self.job(start, job_times.get(&start.serial).unwrap_or(&no_life), config));
        let gates = run.cards().map(|gate| self.gate(gate)).chain(run.gates.iter().filter_map(|gate| self.apply(gate)));
        let is_of_leg = |span: &Span| from.is_none_or(|at| at <= span.start) && until.is_none_or(|at| span.start < at);
        let mut children: Vec<_> = jobs.chain(gates).filter(is_of_leg).collect();
        children.sort_by_key(|span| span.start);

        let root = Span::new(&run.loop_name, Kind::Group, from.unwrap_or(run.started_at), segment.ended_at)
            .with("loopbot.loop", json!(run.loop_name))
            .with("loopbot.run_id", json!(run.id))
            .with("loopbot.run_number", json!(run.number))
            .with("loopbot.parent_run_id", json!(run.parent.as_ref().map(|parent| parent.id)))
            .with("loopbot.extensions", json!(segment.extensions))
            .with("loopbot.trigger", json!(run.trigger.kind()))
            .with("loopbot.state", json!(segment.reason.state()))
            .with("loopbot.reason", json!(segment.reason));
        let mut root =
            Span { error: segment.reason.is_escalated().then_some(segment.reason.as_str()), children, ..root };
        root.keep_within(root.start, root.end);
        root
    }

    fn job_times(&self) -> BTreeMap<u32, JobTimes<'_>> {
        let mut job_times = BTreeMap::<_, JobTimes>::new();
        for (at, event) in self.events {
            match event {
                Event::Reported { job, report } => job_times.entry(job.serial).or_default().reports.push((*at, report)),
                Event::Finished { job, result } => job_times.entry(job.serial).or_default().end = Some((*at, result)),
                _ => {}
            }
        }
        job_times
    }

    fn job(&self, start: &JobStart, life: &JobTimes, config: &Config) -> Span {
        let crash = || self.events.iter().find(|(at, event)| *event == Event::Crashed && *at >= start.at);
        let end = life.end.map(|(at, _)| at).or_else(|| crash().map(|(at, _)| *at)).unwrap_or(self.segment.ended_at);
        let ran = life.end.and_then(|(_, result)| if let JobResult::Ran(ran) = result { Some(ran) } else { None });
        let mut span = Span::new(&start.step, Kind::Process, start.at, end)
            .with("loopbot.step", json!(start.step))
            .with("loopbot.host", json!(start.host))
            .exiting(ran.map(|ran| &ran.exit));
        span.error = span.error.or(ran.and_then(|ran| ran.problem.as_ref()).map(|_| "bad_output"));
        let Some(asked) = self.run.agent_jobs.iter().find(|each| each.job.serial == start.serial) else {
            return span;
        };
        let children = calls(asked, life, end, config);
        Span { kind: Kind::Group, children, ..span }
            .with("gen_ai.agent.name", json!(asked.agent.name()))
            .with("loopbot.review", json!(asked.is_review))
            .with("loopbot.tool_calls", json!(asked.tool_calls.len()))
    }

    fn gate(&self, gate: &Gate) -> Span {
        let last = gate.decisions.last();
        let decided_at = last.map(|decision| decision.at);
        let (result, end) = match &gate.state {
            GateState::Approved { at } => ("approved", Some(*at)),
            GateState::Rejected => ("rejected", decided_at),
            GateState::PushedBack => ("pushed_back", decided_at),
            GateState::Lapsed => ("lapsed", decided_at),
            GateState::Expired => ("expired", Some(gate.expires_at)),
            GateState::Suggested => ("suggested", Some(gate.opened_at)),
            GateState::Withdrawn { .. } | GateState::Waiting | GateState::Skipped { .. } => ("withdrawn", None),
            GateState::InDoubt { .. } => ("in_doubt", None),
            GateState::Open => ("open", None),
        };
        Span::new(&gate.step, Kind::Group, gate.opened_at, end.unwrap_or(self.segment.ended_at))
            .with("loopbot.step", json!(gate.step))
            .with("loopbot.gate", json!(gate.id))
            .with("loopbot.result", json!(result))
            .with("loopbot.via", json!(last.map(|decision| decision.by.via)))
    }

    fn apply(&self, gate: &Gate) -> Option<Span> {
        let applies = |kind: &StepKind| matches!(kind, StepKind::Apply(apply) if apply.gate == gate.step);
        let step = &self.manifest.all_steps().into_iter().find(|step| applies(&step.action))?.id;
        let commands = gate.executions().iter().map(|each| {
            let end = each.ended.as_ref().map_or(self.segment.ended_at, |ended| ended.at);
            Span::new(each.role, Kind::Process, each.started_at, end).exiting(each.ended.as_ref().map(|end| &end.exit))
        });
        let children: Vec<_> = commands.collect();
        let span = Span::new(step, Kind::Group, children.first()?.start, children.last()?.end)
            .with("loopbot.step", json!(step))
            .with("loopbot.gate", json!(gate.card_id()))
            .with("loopbot.host", json!(gate.plan().map(|plan| &plan.host)));
        Some(Span { error: children.iter().find_map(|child| child.error), children, ..span })
    }
}

/// Builds a span for each call to a model. An agent reports its total usage before each call, so a call's usage is the
/// difference between that report and the next.
fn calls(asked: &AgentJob, life: &JobTimes, end: Timestamp, config: &Config) -> Vec<Span> {
    let ends = life.reports.iter().skip(1).map(|(at, _)| *at).chain([end]);
    let before_a_call = life.reports.iter().zip(ends).filter_map(|((at, report), end)| match report {
        AgentReport::Meter { used, next: Some(_) } => Some((*at, end, *used)),
        _ => None,
    });
    let mut all: Vec<_> = before_a_call.collect();
    match all.first_mut() {
        Some((_, _, used)) => *used = Usage::default(),
        None => all.push((asked.at, end, Usage::default())),
    }
    let totals = all.iter().skip(1).map(|(_, _, used)| *used).chain([asked.usage]);

    let model = if let Author::Agent { model, .. } = &asked.agent { model.as_deref() } else { None };
    let provider = config.agents.get(asked.agent.name()).and_then(|agent| match agent.kind {
        Provider::Claude | Provider::Anthropic => Some("anthropic"),
        Provider::Codex | Provider::OpenAi => Some("openai"),
        Provider::Command => None,
    });
    let call = |(&(start, end, before), after): (&(Timestamp, Timestamp, Usage), Usage)| {
        let total = after.tokens.total().saturating_sub(before.tokens.total());
        let output = after.output_tokens.saturating_sub(before.output_tokens).min(total);
        // A call that the budget or the provider refused has used nothing, and gets no span.
        (total > 0).then(|| {
            Span::new(format!("chat {}", model.unwrap_or(asked.agent.name())), Kind::Model, start, end)
                .with("gen_ai.operation.name", json!("chat"))
                .with("gen_ai.provider.name", json!(provider))
                // This is the attribute's older name, which is the one that LangSmith documents.
                .with("gen_ai.system", json!(provider))
                .with("gen_ai.request.model", json!(model))
                .with("gen_ai.usage.input_tokens", json!(total - output))
                .with("gen_ai.usage.output_tokens", json!(output))
                .with("gen_ai.usage.total_tokens", json!(total))
                .with("loopbot.tokens_estimated", json!(after.tokens.estimated > before.tokens.estimated))
        })
    };
    all.iter().zip(totals).filter_map(call).collect()
}
