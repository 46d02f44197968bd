//! Plays one case of `tests.yaml` through the engine. It does no I/O, and jumps over every wait.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use loopbot_chat::cards::{self, RunView};
use loopbot_engine::RunRequest;
use loopbot_manifest::{Case, CommandOn, GivenResult};
use loopbot_model::{
    Actor, Agent, Artifact, CardSeen, Config, Confirmation, Destination, Diff, Effect, Ending, Event, Exit, Fallback,
    Gate, Host, HostName, Job, JobResult, Loop, Output, Person, Provider, Ran, Reach, Reason, Role, Sha256,
    SharedState, Step, StepId, StepKind, Task, TaskKind, Timestamp, Trigger, Verdict, Via, Vote, Work, as_typed, text,
};

use super::driver::Driver;

/// The first starts each run, and the others approve.
const PEOPLE: usize = 10;

/// What a case has led to.
pub(super) struct Happened {
    pub ending: Ending,
    pub commands: Vec<CommandOn>,
    /// Every message, in its last version.
    pub messages: Vec<String>,
    /// The cards as they were while they waited for an answer.
    pub open_cards: BTreeSet<String>,
    /// The parts of the case that the run never asked for.
    pub unused: Vec<String>,
}

struct Player<'a> {
    case: &'a Case,
    driver: Driver,
    answers: VecDeque<(Verdict, String)>,
    /// How often each of the case's `steps` has answered, on each host.
    uses: BTreeMap<(StepId, Option<HostName>), BTreeMap<Option<HostName>, usize>>,
    /// The places in `fails` of those that have matched.
    failed: BTreeSet<usize>,
    open_cards: BTreeSet<String>,
    files: BTreeMap<String, String>,
    commands: Vec<CommandOn>,
}

/// An error says why the case could not be played to its end.
pub(super) fn play(manifest: &Loop, case: &Case) -> Result<Happened, String> {
    let mut manifest = Loop { approvers: None, channel: None, escalate_to: None, queue: None, ..manifest.clone() };
    detach(&mut manifest.steps);
    let driver = Driver::new(config(&manifest, case), SharedState::default(), Timestamp::UNIX_EPOCH, Sha256::of(""));
    let answers = case.answers.iter().cloned().collect();
    let (uses, failed, open_cards, files, commands) = Default::default();
    let mut player = Player { case, driver, answers, uses, failed, open_cards, files, commands };
    player.driver.now = "2030-01-07T12:00:00Z".parse().map_err(|why| format!("{why}"))?;
    let mut bodies = case.webhook.iter();
    player.start(&manifest, bodies.next())?;
    loop {
        if let Some(job) = player.driver.jobs.pop_front() {
            let result = player.result_of(&job)?;
            player.driver.send(job.id.run, Event::Finished { job: job.id, result }).map_err(|why| why.to_string())?;
        } else if player.answer_a_card()? {
        } else if let Some(body) = bodies.next() {
            player.start(&manifest, Some(body))?;
        } else if let Some((at, run)) = player.driver.next_timer().filter(|_| !player.is_over()) {
            player.driver.now = at.max(player.driver.now);
            player.driver.send(run, Event::Wake).map_err(|why| why.to_string())?;
        } else {
            return player.finish();
        }
    }
}

/// Removes from the steps what only a config can give, and the second opinions on an agent's answer.
fn detach(steps: &mut [Step]) {
    for step in steps {
        match &mut step.action {
            StepKind::Gate(gate) => (gate.approvers, gate.window) = (None, None),
            StepKind::Repeat(repeat) => detach(&mut repeat.steps),
            StepKind::Task(Task { kind: TaskKind::Agent(agent), .. }) => (agent.check, agent.review) = (None, None),
            _ => {}
        }
    }
}

fn person(number: usize) -> Actor {
    Actor { name: format!("person-{number}").as_str().into(), via: Via::Cli }
}

/// Builds a config that has the case's hosts, enough approvers, and every agent that the loop may name.
fn config(manifest: &Loop, case: &Case) -> Config {
    let people = (1..=PEOPLE).map(|number| (person(number).name, Person::default())).collect();
    let mut config = Config { people, ..Config::default() };
    config.defaults.approvers = config.people.keys().map(ToString::to_string).collect();
    for (name, vars) in &case.hosts {
        let host = Host { reach: Reach::Ssh(name.to_string()), groups: manifest.hosts.clone(), vars: vars.clone() };
        config.hosts.insert(name.clone(), host);
    }
    let agents = || manifest.all_steps().into_iter().filter_map(Step::as_agent);
    let fallbacks = || agents().flat_map(|agent| &agent.fallback);
    let written = agents().flat_map(|agent| agent.first.source().split(['\'', '"'])).map(str::to_owned);
    let of_params = manifest.params.values().flat_map(|param| &param.default).map(as_typed);
    let of_fallbacks =
        fallbacks().filter_map(|each| if let Fallback::Agent(name) = each { Some(name.to_string()) } else { None });
    for name in written.chain(of_params).chain(of_fallbacks).chain(case.params.iter().map(|(_, value)| value.clone())) {
        if !fallbacks().any(|each| matches!(each, Fallback::Script { name: own, .. } if *own == name)) {
            let agent = Agent {
                name: name.as_str().into(),
                kind: Provider::Command,
                model: None,
                base_url: None,
                api_key_env: None,
                command: Vec::new(),
                price: None,
                api: None,
                extra_body: Default::default(),
            };
            config.agents.insert(agent.name.clone(), agent);
        }
    }
    config
}

impl Player<'_> {
    fn start(&mut self, manifest: &Loop, body: Option<&serde_json::Value>) -> Result<(), String> {
        let trigger = if body.is_some() { Trigger::Webhook } else { Trigger::Person(person(1)) };
        let request = RunRequest {
            params: self.case.params.clone(),
            kept_to: self.case.on.clone(),
            body: body.cloned().map(Into::into),
            ..RunRequest::new(trigger)
        };
        let started = self.driver.begin(manifest, request).and_then(|run| self.driver.send(run, Event::Wake));
        started.map(drop).map_err(|why| format!("The run is refused. {why}"))
    }

    fn is_over(&self) -> bool {
        self.driver.runs.first().is_none_or(|(run, _)| run.ended_at.is_some())
    }

    /// Gives the next answer to the oldest open card. Returns whether there were both.
    fn answer_a_card(&mut self) -> Result<bool, String> {
        for (run, manifest) in &self.driver.runs {
            let view = RunView { run, manifest, config: &self.driver.config };
            self.open_cards.extend(run.open_gates().map(|gate| cards::card(view, gate).to_string()));
        }
        let open = self.driver.runs.iter().find_map(|(run, _)| Some((run.id, run.open_gates().next()?.id.clone())));
        let Some(((run, gate), (verdict, words))) = open.and_then(|open| Some((open, self.answers.pop_front()?)))
        else {
            return Ok(false);
        };
        let pairs =
            words.split_whitespace().filter_map(|pair| pair.split_once('=')).filter(|_| verdict == Verdict::Approve);
        let answers: Vec<_> = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let note = Some(words.clone()).filter(|words| verdict != Verdict::Approve && !words.is_empty());
        // One approval in a case stands for as many as the gate needs.
        for by in (2..=PEOPLE).map(person) {
            if self.driver.runs.iter().any(|(run, _)| run.gate(&gate).is_some_and(Gate::is_open)) {
                let (gate, note, answers) = (gate.clone(), note.clone(), answers.clone());
                let vote =
                    Vote { gate, by, verdict, note, answers, confirmation: Confirmation::Given, saw: CardSeen::Card };
                self.driver
                    .send(run, Event::Vote(vote))
                    .map_err(|why| format!("The answer `{verdict}` is refused. {why}"))?;
            }
        }
        Ok(true)
    }

    fn result_of(&mut self, job: &Job) -> Result<JobResult, String> {
        let (kind, schema, artifact, has_outputs) = match &job.work {
            Work::Resolve { target } => {
                return Ok(JobResult::Resolved(Ok(Destination::Ssh {
                    target: target.clone(),
                    resolved: target.clone(),
                })));
            }
            Work::Freeze { names, .. } => {
                let read = |name: &String| Artifact { name: name.clone(), text: self.files.get(name).cloned() };
                return Ok(JobResult::Files(Ok(names.iter().map(read).collect())));
            }
            Work::Restore { .. } => return Ok(JobResult::Files(Ok(Vec::new()))),
            Work::Command(command) => return Ok(JobResult::silent(self.run_command(job, &command.text))),
            Work::Step(work) => (work.output, &work.schema, &work.artifact, !work.outputs.is_empty()),
            Work::Agent(work) => (work.output, &work.schema, &work.artifact, false),
        };
        let kind = kind.or(has_outputs.then_some(loopbot_model::OutputKind::Json));
        let GivenResult { stdout, exit, edits } = match self.given_for(job) {
            Some(given) => given,
            None if kind.is_none() => GivenResult::default(),
            None => {
                let on = job.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
                return Err(format!(
                    "Step {} ran{on}, and the case does not say what it prints. Add it under `steps`.",
                    job.step
                ));
            }
        };
        self.files.extend(artifact.clone().map(|name| (name, stdout.clone())));
        let output = kind.filter(|_| exit == 0).map(|kind| loopbot_runner::read_output(&stdout, kind, schema.as_ref()));
        let output: Option<Output> =
            output.transpose().map_err(|why| format!("Step {} cannot print that: {why}.", job.step))?;
        let diff = |files: Vec<String>| {
            let patch = files.iter().map(|file| format!("diff --git a/{file} b/{file}\n")).collect();
            Diff { commit: Sha256::of(&patch).to_string()[..40].to_owned(), git_dir: "worktree".into(), files, patch }
        };
        Ok(JobResult::Ran(Box::new(Ran {
            tail: text::last_lines(&stdout, 20, 2000).to_owned(),
            stdout_sha256: Sha256::of(&stdout),
            stdout: Some(stdout),
            output,
            changed_files: !edits.is_empty(),
            diff: Some(edits).filter(|files| !files.is_empty()).map(diff),
            ..Ran::silent(Exit::Code(exit))
        })))
    }

    fn given_for(&mut self, job: &Job) -> Option<GivenResult> {
        let keys = [(job.step.clone(), job.host.clone()), (job.step.clone(), None)];
        let (key, results) = keys.iter().find_map(|key| self.case.steps.get_key_value(key))?;
        let uses = self.uses.entry(key.clone()).or_default().entry(job.host.clone()).or_default();
        *uses += 1;
        results.get(*uses - 1).or(results.last()).cloned()
    }

    fn run_command(&mut self, job: &Job, text: &str) -> Exit {
        let mut executions = self.driver.runs.iter().flat_map(|(run, _)| &run.gates).flat_map(Gate::executions);
        if executions.any(|each| each.job == job.id && each.role == Role::Command) {
            self.commands.push(CommandOn { host: job.host.clone(), text: text.to_owned() });
        }
        let fails = |it: &CommandOn| (it.host.is_none() || it.host == job.host) && text.contains(&it.text);
        let matched: Vec<_> =
            self.case.fails.iter().enumerate().filter(|(_, it)| fails(it)).map(|(at, _)| at).collect();
        self.failed.extend(&matched);
        Exit::Code((!matched.is_empty()).into())
    }

    fn finish(self) -> Result<Happened, String> {
        let Driver { runs, posts, config, .. } = &self.driver;
        let ending = runs.first().and_then(|(run, _)| run.ending.clone()).ok_or("The run never ends.")?;
        let further = runs.iter().skip(1).filter(|(run, _)| run.trigger == Trigger::Webhook);
        if let Some(failed) =
            further.filter_map(|(run, _)| run.ending.as_ref()).find(|it| it.reason == Reason::StepFailed)
        {
            return Err(format!("The run for a further webhook body has failed. {}", failed.detail));
        }
        let message = |(at, effect): &(usize, Effect)| {
            let (run, manifest) = &runs[*at];
            let view = RunView { run, manifest, config };
            match effect {
                Effect::ShowCard(id) => run.gate(id).map(|gate| cards::card(view, gate)),
                Effect::Tell(notice) => Some(cards::notice(view, notice)),
                Effect::Escalate(escalation) => Some(cards::escalation(escalation, config.timezone)),
                _ => None,
            }
        };
        let mut messages: Vec<String> = Vec::new();
        for text in posts.iter().filter_map(message).map(|message| message.to_string()) {
            messages.extend((!messages.contains(&text)).then_some(text));
        }
        let mut unused = Vec::new();
        for (key @ (step, host), results) in &self.case.steps {
            let step = format!("step {step}{}", host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default());
            match self.uses.get(key).and_then(|uses| uses.values().max()) {
                None => unused.push(step),
                Some(uses) if *uses < results.len() => unused.push(format!("result {} of {step}", uses + 1)),
                Some(_) => {}
            }
        }
        unused.extend(self.answers.iter().map(|(verdict, _)| format!("the answer `{verdict}`")));
        let unmatched = self.case.fails.iter().enumerate().filter(|(at, _)| !self.failed.contains(at));
        unused.extend(unmatched.map(|(_, command)| format!("a command that contains `{}`", command.text)));
        Ok(Happened { ending, commands: self.commands, messages, open_cards: self.open_cards, unused })
    }
}
