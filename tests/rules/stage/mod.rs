//! The service, without its I/O: it holds runs, carries out their effects, and leaves each job for the test to finish.
//!
//! Every method speaks of one run: the last that was started, or chosen with [`Stage::on`]. And of one loop:
//! the last that was installed or started.

mod agents;
mod machinery;
mod views;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use loopbot_chat::cards::{self, RunView};
use loopbot_engine::{Context, LoopEvent, LoopReceipt, RunRequest, Seen, policy};
use loopbot_model::message::Message;
use loopbot_model::*;

use super::props::{config, load, person, printed};

pub struct Stage {
    pub now: Timestamp,
    pub config: Config,
    /// False during a shutdown, and for a terminal that hands its work to the service.
    pub may_start: bool,
    pub stop_file: Option<StopFile>,
    /// What ssh says of a destination, where that is not `ops@TARGET:22`.
    pub addresses: BTreeMap<String, Result<String, String>>,
    /// What is in the run's folder.
    pub files: BTreeMap<String, String>,
    pub runs: Vec<(Run, Loop)>,
    /// Each loop's findings and state. Escalations and claims are kept apart, as in the store.
    pub loops: BTreeMap<LoopName, SharedState>,
    pub claims: Vec<HostClaim>,
    pub escalations: Vec<Escalation>,
    pub notices: Vec<Notice>,
    pub audit: Vec<Audit>,
    /// Every command of a plan that has ever started, as `HOST$ TEXT`.
    pub commands: Vec<String>,
    pub reports: usize,
    pub removed_worktrees: usize,
    pub listening_since: Option<Timestamp>,
    charges: BTreeMap<JobId, (LoopName, AgentJob)>,
    /// Each new message as it was first posted, apart from statuses and reports. An edit is not one.
    pub posts: Vec<Message>,
    posted: BTreeSet<String>,
    heard: usize,
    last_good: BTreeMap<LoopName, Loop>,
    subject: LoopName,
    queue: Vec<RunId>,
    jobs: Vec<Job>,
    focus: usize,
    draws: u32,
    inbox: VecDeque<(RunId, Event)>,
    /// Results that need no test: lookups and cancelled jobs. They arrive after the transaction's own signals.
    results: VecDeque<(JobId, JobResult)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Run(RunId),
    Schedule(LoopName),
    Escalation(LoopName, EscalationId),
}

/// `STEP`, `STEP@HOST`, or `HOST$ TEXT` for a command of a plan. Then `:AGENT`, or `=ITEM` if its `env` has one.
fn label(job: &Job) -> String {
    let step = job.host.as_ref().map_or(job.step.to_string(), |host| format!("{}@{host}", job.step));
    match (&job.work, &job.host) {
        (Work::Command(command), Some(host)) => format!("{host}$ {}", command.text),
        (Work::Agent(work), _) => format!("{step}:{}", work.agent.name),
        (Work::Step(work), _) if work.env.contains_key("ITEM") => format!("{step}={}", work.env["ITEM"]),
        _ => step,
    }
}

impl Stage {
    pub fn empty() -> Self {
        Self {
            now: "2026-03-02T03:00:00Z".parse().expect("a time"),
            config: config(),
            may_start: true,
            stop_file: Some(StopFile::Absent),
            addresses: BTreeMap::new(),
            files: BTreeMap::new(),
            runs: Vec::new(),
            loops: BTreeMap::new(),
            claims: Vec::new(),
            escalations: Vec::new(),
            notices: Vec::new(),
            audit: Vec::new(),
            commands: Vec::new(),
            reports: 0,
            removed_worktrees: 0,
            listening_since: Some(Timestamp::UNIX_EPOCH),
            charges: BTreeMap::new(),
            posts: Vec::new(),
            posted: BTreeSet::new(),
            heard: 0,
            last_good: BTreeMap::new(),
            subject: "tidy".into(),
            queue: Vec::new(),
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
        let manifest = load(yaml, &self.config);
        self.subject = manifest.name.clone();
        self.last_good.insert(manifest.name.clone(), manifest);
        let params = params.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        self.begin(RunRequest { params, ..RunRequest::new(Trigger::Person(person("ana"))) })
    }

    /// The service has just read this loop, and nobody has run it.
    pub fn watching(yaml: &str) -> Self {
        let mut stage = Self::empty();
        stage.install(yaml);
        stage
    }

    /// The manifests folder now holds this.
    pub fn install(&mut self, yaml: &str) -> &mut Self {
        let manifest = load(yaml, &self.config);
        self.subject = manifest.name.clone();
        self.last_good.insert(manifest.name.clone(), manifest);
        self.see(Seen::Good { hook_trouble: None })
    }

    pub fn see(&mut self, seen: Seen) -> &mut Self {
        self.note(LoopEvent::FilesSeen(Some(seen)))
    }

    /// A run of the loop's last good version.
    pub fn begin(&mut self, request: RunRequest) -> Result<(), Refusal> {
        let manifest = self.last_good[&self.subject].clone();
        let id = RunId::from_seed(&Sha256::of(format!("run {}", self.runs.len())));
        let name = RunName { id, loop_name: manifest.name.clone(), number: 0 };
        let run = loopbot_engine::begin(&manifest, name, request, &self.active(), self.context())?;
        self.focus = self.runs.len();
        self.add(run, manifest);
        self.drain();
        Ok(())
    }

    /// Its webhook is called.
    #[track_caller]
    pub fn hook(&mut self, body: serde_json::Value) -> &mut Self {
        self.begin(RunRequest { body: Some(body.into()), ..RunRequest::new(Trigger::Webhook) })
            .expect("the run starts");
        self
    }

    /// Applies an event to the loop as a whole.
    pub fn tell(&mut self, event: LoopEvent) -> Result<LoopReceipt, Refusal> {
        self.draws += 1;
        let name = self.subject.clone();
        let mut shared = self.read_shared(&name);
        let outcome =
            loopbot_engine::decide_loop(Some(&name), self.last_good.get(&name), &mut shared, &event, self.context())?;
        self.save_shared(&name, shared);
        outcome.effects.into_iter().for_each(|effect| self.carry_out(&name, None, effect));
        self.drain();
        Ok(outcome.receipt)
    }

    /// The same, for an event that cannot be refused.
    pub fn note(&mut self, event: LoopEvent) -> &mut Self {
        self.tell(event).expect("it is not refused");
        self
    }

    pub fn stop_file(&mut self, is_there: bool) -> &mut Self {
        self.stop_file = Some(if is_there { StopFile::Present } else { StopFile::Absent });
        self.note(LoopEvent::FilesSeen(None))
    }

    pub fn try_resume(&mut self, who: &str) -> Result<LoopReceipt, Refusal> {
        self.tell(LoopEvent::Resume { by: person(who) })
    }

    pub fn try_promote(&mut self, who: &str) -> Result<(Autonomy, Vec<Proof>), Refusal> {
        let LoopReceipt::Promoted { to, evidence } = self.tell(LoopEvent::Promote { by: person(who) })? else {
            panic!("no promotion")
        };
        Ok((to, evidence))
    }

    /// Turns to the nth run of any loop, from 1.
    pub fn on(&mut self, nth: usize) -> &mut Self {
        self.focus = nth - 1;
        self
    }

    // What people do.

    /// A press on the newest card, to change before sending.
    pub fn press(&self, who: &str, verdict: Verdict) -> Vote {
        let gate = self.gate().id.clone();
        let saw = CardSeen::Button(self.gate().digest());
        Vote { gate, by: person(who), verdict, note: None, answers: Vec::new(), confirmation: Confirmation::None, saw }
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
        let escalation = self.escalation().clone();
        let subject = std::mem::replace(&mut self.subject, escalation.loop_name.clone().expect("a loop"));
        let answer = self.tell(LoopEvent::Acknowledge { escalation: escalation.into(), by: person(who) }).map(drop);
        self.subject = subject;
        answer
    }

    pub fn pause(&mut self, who: &str) -> &mut Self {
        self.note(LoopEvent::Pause { by: person(who), wait: None, why: None })
    }

    #[track_caller]
    pub fn resume(&mut self, who: &str) -> &mut Self {
        assert_eq!(self.try_resume(who), Ok(LoopReceipt::Done));
        self
    }

    /// As Bo.
    #[track_caller]
    pub fn snooze(&mut self, of: Snoozed, how_long: &str) -> &mut Self {
        let wait = time::parse_duration(how_long).expect("a duration");
        self.note(LoopEvent::Snooze { of: vec![of], wait, by: person("bo"), why: None })
    }

    pub fn extend(&mut self, who: &str) -> Result<Receipt, Refusal> {
        self.send(Event::Extend { by: person(who) })
    }

    // What jobs do.

    #[track_caller]
    pub fn finish(&mut self, job: &str, mut ran: Ran) -> &mut Self {
        let Job { id, work, .. } = self.job(job).clone();
        if matches!(&work, Work::Step(step) if !step.keep_stdout) {
            ran.stdout = None;
        }
        self.end(id, JobResult::Ran(Box::new(ran)))
    }

    pub fn end(&mut self, job: JobId, result: JobResult) -> &mut Self {
        self.results.push_back((job, result));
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
        for _ in 0..10_000 {
            let Some((at, timer)) = self.timers().filter(|(at, _)| self.may_start && *at <= until).min() else {
                self.now = until;
                return self;
            };
            self.now = self.now.max(at);
            self.fire(timer);
        }
        panic!("a timer fires again and again");
    }

    /// Waits until the schedule starts a run.
    #[track_caller]
    pub fn next_run(&mut self) -> &mut Self {
        let before = self.runs.len();
        let next = self.shared().state.next_fire().expect("a schedule");
        self.wait(&time::between(self.now, next).as_secs().to_string());
        assert_eq!(self.runs.len(), before + 1, "no run started at {next}");
        self
    }

    /// Moves the clock, and fires nothing.
    pub fn jump(&mut self, how_long: &str) -> &mut Self {
        self.now = time::after(self.now, time::parse_duration(how_long).expect("a duration"));
        self
    }

    /// The bot dies with its jobs, and comes back after this long.
    pub fn crash(&mut self, down_for: &str) -> &mut Self {
        self.jump(down_for);
        self.jobs.retain(|job| job.queue.is_some());
        self.may_start = false;
        self.inbox.extend(self.runs.iter().filter(|(run, _)| run.has_jobs()).map(|(run, _)| (run.id, Event::Crashed)));
        self.drain();
        (self.may_start, self.listening_since) = (true, Some(self.now));
        self.wait("0s")
    }
}
