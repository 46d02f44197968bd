//! The service, without its I/O: it holds runs, carries out their effects, and leaves each job for the test to finish.
//!
//! Every method speaks of one run: the last that was started, or chosen with [`Stage::on`].

use std::collections::{BTreeMap, VecDeque};

use loopbot_chat::cards::{self, View};
use loopbot_engine::{Context, Request};
use loopbot_model::message::Message;
use loopbot_model::*;

use super::props::{directory, load, person, printed};

pub struct Stage {
    pub now: Timestamp,
    pub directory: Directory,
    /// False during a shutdown, and for a terminal that hands its work to the service.
    pub may_start: bool,
    /// What ssh says of a destination, where that is not `ops@TARGET:22`.
    pub addresses: BTreeMap<String, Result<String, String>>,
    pub runs: Vec<(Run, Loop)>,
    pub findings: BTreeMap<LoopName, Vec<OpenFinding>>,
    pub claims: Vec<HostClaim>,
    pub escalations: Vec<Escalation>,
    pub notices: Vec<Notice>,
    pub audit: Vec<Audit>,
    /// Every command of a plan that has ever started, as `HOST$ TEXT`.
    pub commands: Vec<String>,
    pub reports: usize,
    jobs: Vec<Job>,
    focus: usize,
    draws: u32,
    inbox: VecDeque<(RunId, Event)>,
    /// Results that need no test: lookups and cancelled jobs. They arrive after the transaction's own signals.
    results: VecDeque<(JobId, JobResult)>,
}

/// `STEP`, `STEP@HOST`, or `HOST$ TEXT` for a command of a plan.
fn label(job: &Job) -> String {
    match (&job.work, &job.host) {
        (Work::Command(command), Some(host)) => format!("{host}$ {}", command.text),
        (_, Some(host)) => format!("{}@{host}", job.step),
        (_, None) => job.step.to_string(),
    }
}

impl Stage {
    pub fn empty() -> Self {
        Self {
            now: "2026-03-02T03:00:00Z".parse().expect("a time"),
            directory: directory(),
            may_start: true,
            addresses: BTreeMap::new(),
            runs: Vec::new(),
            findings: BTreeMap::new(),
            claims: Vec::new(),
            escalations: Vec::new(),
            notices: Vec::new(),
            audit: Vec::new(),
            commands: Vec::new(),
            reports: 0,
            jobs: Vec::new(),
            focus: 0,
            draws: 0,
            inbox: VecDeque::new(),
            results: VecDeque::new(),
        }
    }

    /// Ana has just started this loop.
    pub fn new(yaml: &str) -> Self {
        let mut stage = Self::empty();
        stage.start(yaml);
        stage
    }

    pub fn start(&mut self, yaml: &str) -> &mut Self {
        self.start_with(yaml, &[]).expect("the run starts");
        self
    }

    pub fn start_with(&mut self, yaml: &str, params: &[(&str, &str)]) -> Result<(), Refusal> {
        let manifest = load(yaml, &self.directory);
        let in_the_way = |run: &&Run| run.loop_name == manifest.name && run.ended_at.is_none() && run.parent.is_none();
        let active = self.runs.iter().map(|(run, _)| run).filter(in_the_way);
        let active: Vec<_> = active.map(|run| (run.name(), run.state())).collect();
        let params: Vec<_> = params.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let id = RunId::from_seed(&Sha256::of(format!("run {}", self.runs.len())));
        let name = RunName { id, loop_name: manifest.name.clone(), number: 0 };
        let request = Request { name, trigger: Trigger::Person(person("ana")), params: &params, active: &active };
        let run = loopbot_engine::begin(&manifest, request, self.context())?;
        self.focus = self.runs.len();
        self.add(run, manifest);
        self.drain();
        Ok(())
    }

    /// Turns to the nth run of any loop, from 1.
    pub fn on(&mut self, nth: usize) -> &mut Self {
        self.focus = nth - 1;
        self
    }

    // What people do.

    /// A press on the newest card, to change before sending.
    pub fn press(&self, who: &str, verdict: Verdict) -> Vote {
        let (gate, saw) = (self.gate().id.clone(), Saw::Button(self.gate().seal()));
        Vote { gate, by: person(who), verdict, note: None, confirmation: Confirmation::None, saw }
    }

    pub fn vote(&mut self, vote: Vote) -> Result<Receipt, Refusal> {
        self.send(Event::Vote(vote))
    }

    pub fn try_approve(&mut self, who: &str) -> Result<Receipt, Refusal> {
        self.vote(self.press(who, Verdict::Approve))
    }

    pub fn try_push_back(&mut self, who: &str, notes: &str) -> Result<Receipt, Refusal> {
        self.vote(Vote { note: Some(notes.into()), ..self.press(who, Verdict::PushBack) })
    }

    #[track_caller]
    pub fn approve(&mut self, who: &str) -> &mut Self {
        assert_eq!(self.try_approve(who), Ok(Receipt::Decided));
        self
    }

    #[track_caller]
    pub fn reject(&mut self, who: &str) -> &mut Self {
        assert_eq!(self.vote(self.press(who, Verdict::Reject)), Ok(Receipt::Decided));
        self
    }

    #[track_caller]
    pub fn push_back(&mut self, who: &str, notes: &str) -> &mut Self {
        assert_eq!(self.try_push_back(who, notes), Ok(Receipt::Decided));
        self
    }

    pub fn stop(&mut self, who: &str) -> &mut Self {
        self.send(Event::Stop { by: person(who) }).expect("the run is active");
        self
    }

    /// Of the newest escalation.
    pub fn acknowledge(&mut self, who: &str) -> Result<(), Refusal> {
        let escalation = self.escalation();
        let manifest = self.runs.iter().find(|(run, _)| Some(run.name()) == escalation.run).map(|(_, each)| each);
        let mut shared = Shared { findings: Vec::new(), hosts: self.claims.clone() };
        let effects = loopbot_engine::acknowledge(escalation, manifest, &mut shared, &person(who), self.context())?;
        self.claims = shared.hosts;
        effects.into_iter().for_each(|effect| self.carry_out(effect));
        self.drain();
        Ok(())
    }

    // What jobs do.

    #[track_caller]
    pub fn finish(&mut self, job: &str, mut ran: Ran) -> &mut Self {
        let Job { id, work, .. } = self.job(job).clone();
        if !matches!(work, Work::Step(StepWork { keep_stdout: true, .. })) {
            ran.stdout = None;
        }
        self.results.push_back((id, JobResult::Ran(Box::new(ran))));
        self.drain();
        self
    }

    #[track_caller]
    pub fn pass(&mut self, job: &str) -> &mut Self {
        self.finish(job, printed(""))
    }

    #[track_caller]
    pub fn fail(&mut self, job: &str, output: &str) -> &mut Self {
        self.finish(job, Ran { exit: Exit::Code(1), ..printed(output) })
    }

    #[track_caller]
    pub fn exit(&mut self, job: &str, exit: Exit) -> &mut Self {
        self.finish(job, Ran::silent(exit))
    }

    /// Passes the commands of a plan, one after another.
    pub fn pass_commands(&mut self) -> &mut Self {
        while let Some(command) = self.running().into_iter().find(|label| label.contains("$ ")) {
            self.pass(&command);
        }
        self
    }

    // What time does.

    /// Moves the clock, and fires each timer at its own time.
    pub fn wait(&mut self, how_long: &str) -> &mut Self {
        let until = time::after(self.now, time::parse_duration(how_long).expect("a duration"));
        for _ in 0..1000 {
            let timers =
                self.runs.iter().filter_map(|(run, manifest)| Some((loopbot_engine::wake_at(run, manifest)?, run.id)));
            let Some((at, run)) = timers.filter(|(at, _)| self.may_start && *at <= until).min() else {
                self.now = until;
                return self;
            };
            self.now = self.now.max(at);
            self.inbox.push_back((run, Event::Wake));
            self.drain();
        }
        panic!("a timer fires again and again");
    }

    /// Moves the clock, and fires nothing.
    pub fn jump(&mut self, how_long: &str) -> &mut Self {
        self.now = time::after(self.now, time::parse_duration(how_long).expect("a duration"));
        self
    }

    /// The bot dies with its jobs, and comes back after this long.
    pub fn crash(&mut self, down_for: &str) -> &mut Self {
        self.jump(down_for);
        self.jobs.clear();
        self.may_start = false;
        self.inbox.extend(self.runs.iter().filter(|(run, _)| run.has_jobs()).map(|(run, _)| (run.id, Event::Crashed)));
        self.drain();
        self.may_start = true;
        self.wait("0s")
    }

    // What there is to see.

    pub fn run(&self) -> &Run {
        &self.runs[self.focus].0
    }

    pub fn manifest(&self) -> &Loop {
        &self.runs[self.focus].1
    }

    /// `waiting`, or `STATE REASON` once it has ended.
    pub fn state(&self) -> String {
        let run = self.run();
        run.reason().map_or(run.state().to_string(), |reason| format!("{} {reason}", run.state()))
    }

    #[track_caller]
    pub fn detail(&self) -> &str {
        &self.run().ended().expect("the run has ended").detail
    }

    pub fn running(&self) -> Vec<String> {
        self.jobs.iter().filter(|job| job.id.run == self.run().id).map(label).collect()
    }

    #[track_caller]
    pub fn job(&self, name: &str) -> &Job {
        let job = self.jobs.iter().find(|job| job.id.run == self.run().id && label(job) == name);
        let Some(job) = job else { panic!("no `{name}` in {:?}; the run: {:?}", self.running(), self.run().ending) };
        job
    }

    #[track_caller]
    pub fn work(&self, job: &str) -> &StepWork {
        let Work::Step(work) = &self.job(job).work else { panic!("`{job}` is not a step") };
        work
    }

    #[track_caller]
    pub fn env(&self, job: &str, name: &str) -> Option<&str> {
        self.work(job).env.get(name).map(String::as_str)
    }

    /// The newest.
    #[track_caller]
    pub fn gate(&self) -> &Gate {
        let Some(gate) = self.run().gates.last() else { panic!("no gate; the run: {:?}", self.run().ending) };
        gate
    }

    /// The newest.
    #[track_caller]
    pub fn escalation(&self) -> &Escalation {
        self.escalations.last().expect("an escalation")
    }

    /// The loop's open findings, as `HOST KEY`, sorted.
    pub fn open_findings(&self) -> Vec<String> {
        let name = |open: &OpenFinding| {
            format!("{} {}", open.finding.host.as_ref().map_or("-", HostName::as_str), open.finding.key)
        };
        let mut open: Vec<_> = self.findings[&self.run().loop_name].iter().map(name).collect();
        open.sort();
        open
    }

    pub fn view(&self) -> View<'_> {
        View { run: self.run(), manifest: self.manifest(), directory: &self.directory }
    }

    /// Of the newest gate.
    pub fn card(&self) -> Message {
        cards::card(self.view(), self.gate())
    }

    pub fn context(&self) -> Context<'_> {
        let entropy = Sha256::of(self.draws.to_be_bytes());
        Context { now: self.now, directory: &self.directory, entropy, may_start: self.may_start }
    }

    // The machinery.

    pub fn send(&mut self, event: Event) -> Result<Receipt, Refusal> {
        let receipt = self.decide(self.run().id, &event);
        self.drain();
        receipt
    }

    fn add(&mut self, mut run: Run, manifest: Loop) {
        run.number = 1 + self.runs.iter().filter(|(other, _)| other.loop_name == run.loop_name).map(|_| 1).sum::<u32>();
        self.inbox.push_back((run.id, Event::Wake));
        self.runs.push((run, manifest));
    }

    fn drain(&mut self) {
        loop {
            let (run, event) = if let Some(signal) = self.inbox.pop_front() {
                signal
            } else if let Some((job, result)) = self.results.pop_front() {
                self.jobs.retain(|other| other.id != job);
                (job.run, Event::Finished { job, result })
            } else {
                break;
            };
            self.decide(run, &event).expect("only people are refused");
        }
        for (run, manifest) in &self.runs {
            let has_job = self.jobs.iter().any(|job| job.id.run == run.id);
            match run.ended_at {
                Some(_) => assert!(!has_job, "{} has ended and left a job running", run.name()),
                None => {
                    assert!(has_job || loopbot_engine::wake_at(run, manifest).is_some(), "stuck for ever: {run:#?}")
                }
            }
        }
    }

    /// Each decision starts from the stored row, so every test also restarts the bot between any two events.
    fn decide(&mut self, id: RunId, event: &Event) -> Result<Receipt, Refusal> {
        self.draws += 1;
        let at = self.runs.iter().position(|(run, _)| run.id == id).expect("a known run");
        let (before, manifest) = &self.runs[at];
        let mut run: Run = serde_json::from_str(&serde_json::to_string(before).expect("JSON")).expect("a run");
        let findings = self.findings.get(&run.loop_name).cloned().unwrap_or_default();
        let shared_before = Shared { findings, hosts: self.claims.clone() };
        let mut shared = shared_before.clone();
        let outcome = loopbot_engine::decide(&mut run, manifest, &mut shared, event, self.context())
            .inspect_err(|_| assert_eq!((&run, &shared), (before, &shared_before), "a refusal changed something"))?;
        for gate in run.gates.iter().filter(|gate| before.gate(&gate.id) != Some(gate)) {
            assert!(outcome.effects.contains(&Effect::ShowCard(gate.id.clone())), "a card is out of date: {gate:#?}");
        }
        self.findings.insert(run.loop_name.clone(), shared.findings);
        self.claims = shared.hosts;
        self.runs[at].0 = run;
        outcome.effects.into_iter().for_each(|effect| self.carry_out(effect));
        Ok(outcome.receipt)
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Start { job, .. } => self.launch(*job),
            Effect::Cancel(id) if self.results.iter().any(|(job, _)| *job == id) => {}
            Effect::Cancel(id) => self.results.push_back((id, JobResult::Ran(Box::new(Ran::silent(Exit::Cancelled))))),
            Effect::Signal { run, event } => self.inbox.push_back((run, event)),
            Effect::Spawn { run, snapshot } => self.add(*run, snapshot.manifest),
            Effect::ShowCard(_) => {}
            Effect::Tell(notice) => self.notices.push(notice),
            Effect::Escalate(escalation) => {
                self.escalations.retain(|other| other.id != escalation.id);
                self.escalations.push(*escalation);
            }
            Effect::SendReport => self.reports += 1,
            Effect::Audit(entry) => self.audit.push(entry),
        }
    }

    fn launch(&mut self, job: Job) {
        assert!(self.may_start, "{} started in a process that may start nothing", label(&job));
        match &job.work {
            Work::Resolve { target } => {
                let found = self.addresses.get(target).cloned().unwrap_or_else(|| Ok(format!("ops@{target}:22")));
                let found = found.map(|resolved| Destination::Ssh { target: target.clone(), resolved });
                self.results.push_back((job.id, JobResult::Resolved(found)));
            }
            Work::Command(_) => {
                let recorded = self.runs.iter().flat_map(|(run, _)| &run.gates).flat_map(Gate::executions);
                assert_eq!(
                    recorded.filter(|each| each.job == job.id).count(),
                    1,
                    "it must be recorded before it starts"
                );
                self.commands.push(label(&job));
            }
            Work::Step(_) => {}
        }
        self.jobs.push(job);
    }
}
