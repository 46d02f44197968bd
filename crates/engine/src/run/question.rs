//! A question is a run of a small loop: the agent answers, and if it proposes a fix, plans it for an ordinary card.
//!
//! So a question has the budgets, the audit rows and the redaction of any other agent's step.

use std::collections::BTreeMap;

use loopbot_model::expr::{Condition, Template};
use loopbot_model::{
    Access, AgentStep, ApplyStep, AskSettings, Autonomy, Budget, ChannelName, Config, Ending, GateStep, HostName,
    HostTool, Loop, Notice, On, OutputKind, Overlap, Param, ParamKind, Question, Sha256, Snapshot, Step, StepId,
    StepKind, Task, TaskKind, Tools,
};

use crate::run::machine::RunMachine;

const CONTEXT: &str = "What the bot knows about it:\n{{ trigger.body.about | masked }}\n\n\
    {% if trigger.body.earlier %}The conversation so far:\n{{ trigger.body.earlier | masked }}\n\n{% endif %}\
    Their question:\n{{ params.question }}\n\n";
const ANSWER: &str = "Someone who is on call asks about something that the bot has told them. They read on a phone, so \
    answer in a few plain sentences. Look before you guess, and say what you could not find out. You cannot approve, \
    reject or run anything: if they ask for that, tell them to use the card or a command.\n\n";
const MAY_FIX: &str = "If they ask for a fix, or you see a safe one that no card offers yet, end with one line that starts \
    with `FIX: ` and says what it is. You will then be asked for the plan, and people will decide on it.";
const PLAN: &str =
    "You answered:\n{{ steps.answer.stdout | masked }}\n\nNow write the plan for the fix that you proposed.";
/// Some models give the plan itself in place of the line.
const PROPOSES_A_FIX: &str = r#"steps.answer.stdout | masked is matching('(?m)^[*` ]*FIX:|"commands" *:')"#;

/// Builds the loop for one question. `about` are the hosts that the question is about, if it is about any. A card goes to
/// `channel`.
pub fn question_loop(
    settings: &AskSettings,
    about: &[HostName],
    channel: Option<ChannelName>,
    config: &Config,
) -> Result<Snapshot, String> {
    let mut hosts = config.hosts_in(&settings.hosts);
    hosts.retain(|host| about.is_empty() || about.contains(host));
    let approvers = settings.approvers.as_ref().unwrap_or(&config.defaults.approvers);
    let has_a_place = channel.is_some() || config.defaults.channel.is_some() || config.platforms.is_empty();
    let may_fix = !hosts.is_empty() && !approvers.is_empty() && has_a_place;
    // In a loop with no hosts, tools would look at the bot's own machine.
    let tools =
        Tools { built_in: HostTool::ALL.iter().copied().collect(), paths: settings.paths.clone(), ..Tools::default() };
    let tools = if hosts.is_empty() { Tools::default() } else { tools };
    let ask = |prompt: String, output: Option<OutputKind>| {
        let agent = AgentStep {
            prompt: Template::parse(&prompt)?,
            skills: Vec::new(),
            first: Template::parse(settings.agent.as_str())?,
            fallback: Vec::new(),
            tries: AgentStep::DEFAULT_TRIES,
            check: None,
            review: None,
            access: Access::Read,
            tools: tools.clone(),
        };
        Ok::<_, String>(StepKind::Task(Task {
            kind: TaskKind::Agent(Box::new(agent)),
            on: On::Bot,
            for_each: None,
            env: BTreeMap::new(),
            secrets: Vec::new(),
            timeout: Some(AgentStep::DEFAULT_TIMEOUT),
            retry: Default::default(),
            idempotent: true,
            output,
            outputs: Vec::new(),
            schema: None,
            source: String::new(),
            artifact: None,
            post: output.is_none(),
            memory: false,
        }))
    };
    let step = |id: &str, after: Option<&str>, action| Step {
        id: id.into(),
        needs: after.map(StepId::from).into_iter().collect(),
        condition: None,
        allow_failure: None,
        is_final: false,
        action,
    };
    let mut steps =
        vec![step(Question::STEP, None, ask([ANSWER, CONTEXT, if may_fix { MAY_FIX } else { "" }].concat(), None)?)];
    if may_fix {
        let plan = step("plan", Some(Question::STEP), ask([CONTEXT, PLAN].concat(), Some(OutputKind::Plan))?);
        let review = GateStep { plan: Some("plan".into()), push_back: Some("plan".into()), ..GateStep::default() };
        let timeout = ApplyStep::DEFAULT_TIMEOUT;
        let execute =
            ApplyStep { gate: "review".into(), timeout, secrets: Vec::new(), rollout: Default::default(), post: false };
        steps.extend([
            Step { condition: Some(Condition::parse(PROPOSES_A_FIX)?), ..plan },
            step("review", Some("plan"), StepKind::Gate(review)),
            step("execute", Some("review"), StepKind::Apply(execute)),
        ]);
    }
    let question = Param {
        kind: ParamKind::String,
        default: None,
        is_optional: false,
        description: None,
        choices: Vec::new(),
        limits: Default::default(),
        typed: Default::default(),
    };
    let mut manifest = Loop {
        name: Question::LOOP.into(),
        objective: "The question has an answer.".into(),
        autonomy: Autonomy::Draft,
        allow: Vec::new(),
        schedule: None,
        grace: Loop::DEFAULT_GRACE,
        webhook: None,
        intake: None,
        stop: Default::default(),
        stall_after: Loop::DEFAULT_STALL_AFTER,
        timezone: None,
        overlap: Overlap::Allow,
        hosts: hosts.iter().map(HostName::to_string).collect(),
        params: [(Question::PARAM.to_owned(), question)].into(),
        env: BTreeMap::new(),
        budget: Budget { models: settings.each, daily: settings.daily, ..Budget::default() },
        brakes: Default::default(),
        channel,
        escalate_to: None,
        page_after: None,
        approvers: settings.approvers.clone(),
        monitoring: Default::default(),
        queue: None,
        working_dir: None,
        worktree: None,
        steps,
        sha256: Sha256::of(""),
    };
    manifest.sha256 = Sha256::of(serde_json::to_vec(&manifest).map_err(|why| why.to_string())?);
    Ok(Snapshot { manifest, files: BTreeMap::new() })
}

impl RunMachine<'_> {
    /// If a question ends with no answer, or with no plan for the fix that the answer proposed, this tells whoever asked.
    /// Returns whether it did, in which case nobody else needs to hear of it.
    pub fn tell_the_asker(&mut self, ending: &Ending) -> bool {
        let Some(question) = self.run.question.as_ref().filter(|_| self.run.gates.is_empty()) else { return false };
        if question.answer.is_some() && !ending.reason.is_escalated() {
            return false;
        }
        let why = if ending.reason.state().is_success() { "The agent said nothing." } else { &ending.detail };
        self.tell(Notice::Answer { text: Err(why.to_owned()), attribution: None });
        true
    }
}
