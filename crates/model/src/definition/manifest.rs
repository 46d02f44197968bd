//! A loop that has passed `check`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use chrono_tz::Tz;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::expr::{Condition, References, Template};
use crate::{
    Access, AgentStep, Allowed, Builtin, Cap, Chain, ChannelName, Exit, Fallback, Form, Intake, LoopName, Monitoring,
    Param, PlanEntry, QueueName, RolloutRules, Schedule, Sha256, StepId, StopRules, Webhook, Worktree, words,
};

/// A checked manifest. If it leaves out `channel`, `escalate_to` or `approvers`, that field stays `None` and the
/// current config applies.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Loop {
    pub name: LoopName,
    pub objective: String,
    /// The highest level that the loop may reach. A level above `draft` also needs a promotion.
    pub autonomy: Autonomy,
    /// The commands that may run unasked, once the loop is promoted.
    pub allow: Vec<Allowed>,
    pub schedule: Option<Schedule>,
    /// How late a scheduled run may still start.
    pub grace: Duration,
    pub webhook: Option<Webhook>,
    pub intake: Option<Intake>,
    pub stop: StopRules,
    pub stall_after: Duration,
    pub timezone: Option<Tz>,
    pub overlap: Overlap,
    /// The only hosts, or groups of hosts, that the loop's steps and plans may touch.
    pub hosts: Vec<String>,
    pub params: BTreeMap<String, Param>,
    pub env: BTreeMap<String, Template>,
    pub budget: Budget,
    pub brakes: Brakes,
    pub channel: Option<ChannelName>,
    pub escalate_to: Option<Chain>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub page_after: Option<crate::PageAfter>,
    /// Each entry names a person, a role or a user group.
    pub approvers: Option<Vec<String>>,
    #[serde(default)]
    pub monitoring: Monitoring,
    /// The queue on which the loop's steps run, except for steps on hosts that have a queue of their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueName>,
    /// This path is absolute.
    pub working_dir: Option<PathBuf>,
    pub worktree: Option<Worktree>,
    pub steps: Vec<Step>,
    /// The digest of the manifest and all of its files, byte for byte.
    pub sha256: Sha256,
}

words! {
    #[derive(Default, JsonSchema)]
    Autonomy {
        /// Plans are posted with no Approve; nothing behind a gate runs.
        #[default]
        Suggest = "suggest",
        /// Plans are applied once people approve.
        Draft = "draft",
        /// Once promoted: low-risk plans on the `allow` list are announced, and applied unless vetoed.
        Apply = "apply",
        /// Once promoted again: those plans are applied at once.
        Autonomous = "autonomous",
    }
}

words! {
    #[derive(Default, JsonSchema)]
    Overlap {
        /// Start no run while another is active, unless the loop has findings and that run only waits for people.
        #[default]
        Skip = "skip",
        /// Always start one.
        Allow = "allow",
    }
}

words! {
    #[derive(JsonSchema)]
    OutputKind {
        Findings = "findings",
        Plan = "plan",
        Json = "json",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub rounds: u32,
    pub models: Cap,
    /// The cap for all of the loop's runs in one day.
    pub daily: Cap,
    pub wall_clock: Duration,
}

impl Budget {
    /// Unless the manifest says otherwise, the daily cap is this many times the budget of one run.
    pub const RUNS_A_DAY: u32 = 4;
}

impl Default for Budget {
    fn default() -> Self {
        let models = Cap { tokens: 1_000_000, spend_usd: 5.0 };
        Self { rounds: 50, models, daily: models.times(Self::RUNS_A_DAY), wall_clock: Duration::from_secs(20 * 60) }
    }
}

/// How many rounds in a row end a repeat that is going nowhere. `None` switches a brake off.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Brakes {
    pub repetition: Option<u32>,
    pub idle: Option<u32>,
}

impl Default for Brakes {
    fn default() -> Self {
        Self { repetition: Some(3), idle: Some(3) }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub id: StepId,
    /// The steps of the same list that this step waits for. The default, which is the step before, is filled in.
    pub needs: Vec<StepId>,
    pub condition: Option<Condition>,
    /// The condition under which the run goes on after this step fails. With `None`, it never does.
    pub allow_failure: Option<Condition>,
    /// Whether the step has `finally`, and so runs once the run's ending is decided, whatever that ending is.
    pub is_final: bool,
    pub action: StepKind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Task(Task),
    Gate(GateStep),
    Apply(ApplyStep),
    Repeat(RepeatStep),
}

/// A `run`, `script`, `builtin`, `agent` or `plan` step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    #[serde(rename = "doer")]
    pub kind: TaskKind,
    /// Where the step runs. An agent may inspect and report on only the host named here.
    pub on: On,
    pub for_each: Option<ForEach>,
    pub env: BTreeMap<String, Template>,
    /// Names of variables. Their values are read when a job starts, and are never stored.
    pub secrets: Vec<String>,
    pub timeout: Option<Duration>,
    pub retry: Retry,
    pub idempotent: bool,
    pub output: Option<OutputKind>,
    /// The names that the step must write to `LOOP_OUTPUT`. Their values become its output.
    pub outputs: Vec<String>,
    /// A JSON Schema for the output, read from its file if it had one.
    pub schema: Option<serde_json::Value>,
    /// Which inspection its findings belong to; empty if the loop has only one.
    pub source: String,
    /// A relative path inside the run's folder.
    pub artifact: Option<String>,
    pub post: bool,
    /// Whether the step's stdout replaces the loop's notes.
    pub memory: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskKind {
    Shell(Code),
    Agent(Box<AgentStep>),
    /// The engine fills these in by itself, so nothing runs.
    Plan(Vec<PlanEntry>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForEach {
    pub items: Items,
    pub at_once: u32,
}

impl ForEach {
    pub const DEFAULT_AT_ONCE: u32 = 4;
    /// The number of items is limited because their results are kept in memory together.
    pub const MOST_ITEMS: usize = 500;
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Items {
    Written(Vec<serde_json::Value>),
    /// An expression that gives a list.
    From(Condition),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// The shell text of a `run` step.
    Text(String),
    /// The file of a `script` step, as a key of the snapshot's files.
    File(String),
    Builtin(Builtin),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum On {
    Bot,
    EachHost,
    Host(Template),
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    /// How many more tries may follow the first.
    pub limit: u32,
    pub delay: Duration,
    /// Each delay is this many times the one before.
    pub backoff: Option<f64>,
    pub max_delay: Option<Duration>,
    /// The only exit codes that are tried again. If the list is empty, every failure is.
    pub exit_codes: Vec<i32>,
}

impl Retry {
    /// Returns the pause before the next try, or `None` if the failure is not tried again. `retries` is the number of
    /// retries so far.
    pub fn after(&self, retries: u32, exit: &Exit) -> Option<Duration> {
        let is_listed = matches!(exit, Exit::Code(code) if self.exit_codes.contains(code));
        let seconds = self.delay.as_secs_f64() * self.backoff.unwrap_or(1.0).powf(retries.into());
        let most = self.max_delay.unwrap_or(Duration::MAX);
        let delay = Duration::try_from_secs_f64(seconds).map_or(most, |delay| delay.min(most));
        (retries < self.limit && (is_listed || self.exit_codes.is_empty())).then_some(delay)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GateStep {
    /// The step whose plan is decided. A gate has a plan, a prompt, or both.
    pub plan: Option<StepId>,
    /// Whether the `plan` step edits the worktree, in which case the plan is to deliver that change.
    pub shows_diff: bool,
    pub prompt: Option<Template>,
    /// Relative paths inside the run's folder.
    pub artifacts: Vec<String>,
    pub form: Form,
    /// If this is set and the gate has nothing to ask, only its own `apply` is held back.
    pub is_optional: bool,
    pub approvers: Option<Vec<String>>,
    pub quorum: u32,
    pub self_approval: bool,
    pub expires: Duration,
    /// The time between reminders.
    pub remind: Option<Duration>,
    pub start_within: Duration,
    /// The step to rewind to, in the gate's own list of steps, with the default filled in. `None` offers no Push back.
    pub push_back: Option<StepId>,
    pub max_push_backs: u32,
    /// At autonomy `apply`: how long people have to say no.
    pub veto_window: Duration,
    /// The name of a window in the config. What is approved starts only while that window is open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<String>,
}

impl Default for GateStep {
    fn default() -> Self {
        Self {
            plan: None,
            shows_diff: false,
            prompt: None,
            artifacts: Vec::new(),
            form: Form::default(),
            is_optional: false,
            approvers: None,
            quorum: 1,
            self_approval: true,
            expires: Duration::from_secs(24 * 3600),
            remind: None,
            start_within: Duration::from_secs(15 * 60),
            push_back: None,
            max_push_backs: 5,
            veto_window: Duration::from_secs(5 * 60),
            window: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplyStep {
    /// A gate with a plan, in the same list of steps.
    pub gate: StepId,
    /// The timeout for each command.
    pub timeout: Duration,
    pub secrets: Vec<String>,
    #[serde(default, skip_serializing_if = "RolloutRules::is_default")]
    pub rollout: RolloutRules,
    /// Whether what the commands printed is posted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub post: bool,
}

impl ApplyStep {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10 * 60);
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RepeatStep {
    pub until: Condition,
    pub max_rounds: Option<u32>,
    pub steps: Vec<Step>,
}

impl Loop {
    pub const DEFAULT_GRACE: Duration = Duration::from_secs(3600);
    pub const DEFAULT_STALL_AFTER: Duration = Duration::from_secs(10 * 60);

    /// Returns every step, including those inside a repeat.
    pub fn all_steps(&self) -> Vec<&Step> {
        all_steps(&self.steps)
    }

    pub fn step(&self, id: &StepId) -> Option<&Step> {
        self.all_steps().into_iter().find(|step| step.id == *id)
    }

    /// Returns the top-level steps, without those that have `finally`.
    pub fn main_steps(&self) -> &[Step] {
        &self.steps[..self.steps.partition_point(|step| !step.is_final)]
    }

    pub fn final_steps(&self) -> &[Step] {
        &self.steps[self.main_steps().len()..]
    }

    /// The innermost repeat that holds a step.
    pub fn repeat_around(&self, id: &StepId) -> Option<&Step> {
        self.all_steps().into_iter().find(|step| step.body().iter().any(|inner| inner.id == *id))
    }

    /// The list of steps that a step belongs to.
    pub fn siblings(&self, id: &StepId) -> &[Step] {
        self.repeat_around(id).map_or(&self.steps, Step::body)
    }

    pub fn has_findings(&self) -> bool {
        self.takes_alerts() || self.inspects()
    }

    pub fn inspects(&self) -> bool {
        self.all_steps().into_iter().any(Step::inspects)
    }

    pub fn takes_alerts(&self) -> bool {
        self.webhook.as_ref().is_some_and(|webhook| webhook.findings)
    }

    /// How long an alert may go on firing after its fix has passed.
    pub fn resolve_within(&self) -> Duration {
        self.webhook.as_ref().and_then(|webhook| webhook.resolve_within).unwrap_or(Webhook::DEFAULT_RESOLVE_WITHIN)
    }

    pub fn has_agents(&self) -> bool {
        self.all_steps().into_iter().any(|step| step.as_agent().is_some())
    }

    pub fn keeps_notes(&self) -> bool {
        self.all_steps().into_iter().filter_map(Step::as_task).any(|task| task.memory)
    }

    pub fn secrets(&self) -> BTreeSet<&str> {
        self.all_steps().into_iter().flat_map(Step::secrets).map(String::as_str).collect()
    }

    /// The step that runs this gate's plan.
    pub fn apply_of(&self, gate: &StepId) -> Option<&ApplyStep> {
        self.siblings(gate).iter().find_map(|step| match &step.action {
            StepKind::Apply(apply) if apply.gate == *gate => Some(apply),
            _ => None,
        })
    }

    pub fn can_plan(&self) -> bool {
        self.all_steps().into_iter().filter_map(Step::as_gate).any(|gate| gate.plan.is_some())
    }
}

impl Step {
    pub fn body(&self) -> &[Step] {
        match &self.action {
            StepKind::Repeat(repeat) => &repeat.steps,
            _ => &[],
        }
    }

    pub fn as_task(&self) -> Option<&Task> {
        if let StepKind::Task(task) = &self.action { Some(task) } else { None }
    }

    pub fn as_agent(&self) -> Option<&AgentStep> {
        self.as_task()?.agent()
    }

    pub fn secrets(&self) -> &[String] {
        match &self.action {
            StepKind::Task(task) => &task.secrets,
            StepKind::Apply(apply) => &apply.secrets,
            StepKind::Gate(_) | StepKind::Repeat(_) => &[],
        }
    }

    pub fn edits(&self) -> bool {
        self.as_agent().is_some_and(|agent| agent.access == Access::Write)
    }

    pub fn as_gate(&self) -> Option<&GateStep> {
        if let StepKind::Gate(gate) = &self.action { Some(gate) } else { None }
    }

    /// Whether this is a `plan` step.
    pub fn is_a_written_plan(&self) -> bool {
        self.as_task().is_some_and(|task| !task.written_plans().is_empty())
    }

    pub fn inspects(&self) -> bool {
        self.as_task().is_some_and(|task| task.output == Some(OutputKind::Findings))
    }

    /// Returns the names that any of the step's expressions read.
    pub fn reads(&self) -> References {
        let until = if let StepKind::Repeat(repeat) = &self.action { Some(&repeat.until) } else { None };
        let conditions = self.condition.iter().chain(until).chain(&self.allow_failure);
        conditions.map(Condition::references).chain([self.inputs()]).collect()
    }

    /// Returns the names that the step's `env`, `host`, `for_each`, `use`, `prompt`, `builtin` or `plan` read.
    pub fn inputs(&self) -> References {
        match &self.action {
            StepKind::Task(task) => {
                let host = if let On::Host(host) = &task.on { Some(host) } else { None };
                let of_agent = task.agent().into_iter().flat_map(|agent| [&agent.prompt, &agent.first]);
                let items = task.for_each.iter().filter_map(|each| match &each.items {
                    Items::From(expression) => Some(expression.references()),
                    Items::Written(_) => None,
                });
                let templates = task.env.values().chain(host).chain(of_agent).map(Template::references);
                let plans = task.written_plans().iter().map(PlanEntry::references);
                templates.chain(items).chain(plans).chain(task.builtins().map(Builtin::references)).collect()
            }
            StepKind::Gate(gate) => gate.prompt.iter().map(Template::references).collect(),
            StepKind::Apply(_) | StepKind::Repeat(_) => References::default(),
        }
    }
}

impl Items {
    /// Returns the items that are written out in the manifest itself.
    pub fn written(&self) -> &[serde_json::Value] {
        if let Self::Written(values) = self { values } else { &[] }
    }
}

impl Task {
    /// Returns the built-ins that the task runs, itself or as its agent's fallbacks.
    fn builtins(&self) -> impl Iterator<Item = Builtin> {
        let own = if let TaskKind::Shell(code) = &self.kind { Some(code) } else { None };
        let fallbacks = self.agent().into_iter().flat_map(|agent| &agent.fallback).filter_map(|each| match each {
            Fallback::Script { code, .. } => Some(code),
            Fallback::Agent(_) => None,
        });
        own.into_iter().chain(fallbacks).filter_map(|code| match code {
            Code::Builtin(builtin) => Some(*builtin),
            Code::Text(_) | Code::File(_) => None,
        })
    }

    pub fn written_plans(&self) -> &[PlanEntry] {
        if let TaskKind::Plan(entries) = &self.kind { entries } else { &[] }
    }

    pub fn plans_for_each_host(&self) -> bool {
        self.on == On::EachHost && self.output == Some(OutputKind::Plan)
    }

    pub fn agent(&self) -> Option<&AgentStep> {
        if let TaskKind::Agent(agent) = &self.kind { Some(agent) } else { None }
    }
}

/// These steps, each followed by whatever is inside it.
pub fn all_steps(steps: &[Step]) -> Vec<&Step> {
    steps.iter().flat_map(|step| [step].into_iter().chain(all_steps(step.body()))).collect()
}

/// Returns `from`, and each of its siblings that needs it, directly or indirectly.
pub fn downstream(siblings: &[Step], from: &StepId) -> BTreeSet<StepId> {
    let mut found = BTreeSet::from([from.clone()]);
    while let Some(next) =
        siblings.iter().find(|step| !found.contains(&step.id) && step.needs.iter().any(|need| found.contains(need)))
    {
        found.insert(next.id.clone());
    }
    found
}
