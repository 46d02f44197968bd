//! The service, without its I/O: it holds runs, carries out their effects, and leaves each job for the test to finish.
//!
//! Every method speaks of one run: the last that was started, or chosen with [`Stage::on`]. And of one loop:
//! the last that was installed or started.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use loopbot_chat::cards::{self, View};
use loopbot_engine::{Context, Request, Seen, Watch};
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
    /// Each loop's findings and state. Escalations and claims are kept apart, as in the store.
    pub loops: BTreeMap<LoopName, Shared>,
    pub claims: Vec<HostClaim>,
    pub escalations: Vec<Escalation>,
    pub notices: Vec<Notice>,
    pub audit: Vec<Audit>,
    /// Every command of a plan that has ever started, as `HOST$ TEXT`.
    pub commands: Vec<String>,
    pub reports: usize,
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
            loops: BTreeMap::new(),
            claims: Vec::new(),
            escalations: Vec::new(),
            notices: Vec::new(),
            audit: Vec::new(),
            commands: Vec::new(),
            reports: 0,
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
        let manifest = load(yaml, &self.directory);
        self.subject = manifest.name.clone();
        self.last_good.insert(manifest.name.clone(), manifest);
        let params = params.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        self.begin(Request { params, ..Request::new(Trigger::Person(person("ana"))) })
    }

    /// The service has just read this loop, and nobody has run it.
    pub fn watching(yaml: &str) -> Self {
        let mut stage = Self::empty();
        stage.install(yaml);
        stage
    }

    /// The manifests folder now holds this.
    pub fn install(&mut self, yaml: &str) -> &mut Self {
        let manifest = load(yaml, &self.directory);
        self.subject = manifest.name.clone();
        self.last_good.insert(manifest.name.clone(), manifest);
        self.see(Seen::Good { hook_trouble: None })
    }

    pub fn see(&mut self, seen: Seen) -> &mut Self {
        self.watch(|watch| watch.see(&seen));
        self
    }

    /// A run of the loop's last good version.
    pub fn begin(&mut self, request: Request) -> Result<(), Refusal> {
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
        self.begin(Request { body: Some(body.into()), ..Request::new(Trigger::Webhook) }).expect("the run starts");
        self
    }

    /// Applies a rule of the loop as a whole.
    pub fn watch<T>(&mut self, act: impl FnOnce(&mut Watch<'_>) -> T) -> T {
        self.draws += 1;
        let (name, mut shared) = (self.subject.clone(), self.read_shared(&self.subject));
        let mut watch = Watch::new(Some(&name), self.last_good.get(&name), &mut shared, self.context());
        let (answer, effects) = (act(&mut watch), watch.effects);
        self.save_shared(&name, shared);
        effects.into_iter().for_each(|effect| self.carry_out(&name, None, effect));
        self.drain();
        answer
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
        let escalation = self.escalation().clone();
        let subject = std::mem::replace(&mut self.subject, escalation.loop_name.clone().expect("a loop"));
        let answer = self.watch(|watch| watch.acknowledge(&escalation, &person(who)));
        self.subject = subject;
        answer
    }

    pub fn pause(&mut self, who: &str) -> &mut Self {
        self.watch(|watch| watch.pause(Pauser::Person(person(who)), None));
        self
    }

    #[track_caller]
    pub fn resume(&mut self, who: &str) -> &mut Self {
        assert_eq!(self.watch(|watch| watch.resume(&person(who), false)), Ok(true));
        self
    }

    /// As Bo.
    #[track_caller]
    pub fn snooze(&mut self, of: Snoozed, how_long: &str) -> &mut Self {
        let wait = time::parse_duration(how_long).expect("a duration");
        self.watch(|watch| watch.snooze(&of, wait, &person("bo"), None)).expect("Bo may snooze");
        self
    }

    pub fn extend(&mut self, who: &str) -> Result<Receipt, Refusal> {
        self.send(Event::Extend { by: person(who) })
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
        let (before, next) = (self.runs.len(), self.shared().state.next_fire().expect("a schedule"));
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
        let mut open: Vec<_> = self.shared().findings.iter().map(name).collect();
        open.sort();
        open
    }

    pub fn shared(&self) -> &Shared {
        &self.loops[&self.subject]
    }

    /// The first line of each post since the last call.
    pub fn heard(&mut self) -> Vec<String> {
        let from = std::mem::replace(&mut self.heard, self.posts.len());
        self.posts[from..].iter().map(Message::first_line).collect()
    }

    /// Leaves what has been posted so far out of [`Stage::heard`].
    pub fn so_far(&mut self) -> &mut Self {
        self.heard = self.posts.len();
        self
    }

    /// Of the last 24 hours.
    pub fn overview(&self) -> Overview {
        let since = self.now - std::time::Duration::from_secs(24 * 3600);
        let health = |(name, shared): (&LoopName, &Shared)| {
            let runs = || self.runs.iter().rev().map(|(run, _)| run).filter(|run| run.loop_name == *name);
            let inspects = Some(&self.last_good[name]).filter(|each| each.inspects() && !shared.state.is_retired());
            LoopHealth {
                name: name.clone(),
                state: shared.state.clone(),
                hosts: inspects.map(|manifest| self.directory.hosts_in(&manifest.hosts)).unwrap_or_default(),
                runs: runs().take(8).map(Run::summary).collect(),
                endings: runs().filter(|run| run.ended_at >= Some(since)).filter_map(Run::reason).collect(),
                open: shared.findings.clone(),
                resolved: shared.resolved.clone(),
            }
        };
        let gates = self.runs.iter().flat_map(|(run, _)| run.open_gates().map(|gate| (run.name(), gate.clone())));
        Overview {
            now: self.now,
            since,
            loops: self.loops.iter().map(health).collect(),
            gates: gates.collect(),
            escalations: self.escalations.iter().rev().filter(|each| each.over.is_none()).cloned().collect(),
            troubles: Vec::new(),
        }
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
        let steps = self.jobs.iter().filter(|job| matches!(job.work, Work::Step(_))).count();
        let free_slots = self.directory.most_steps().saturating_sub(steps);
        Context { now: self.now, directory: &self.directory, entropy, may_start: self.may_start, free_slots }
    }

    // The machinery.

    pub fn send(&mut self, event: Event) -> Result<Receipt, Refusal> {
        let receipt = self.decide(self.run().id, &event);
        self.drain();
        receipt
    }

    fn active(&self) -> Vec<(RunName, RunState)> {
        let in_the_way = |run: &&Run| run.loop_name == self.subject && run.ended_at.is_none() && run.parent.is_none();
        self.runs.iter().map(|(run, _)| run).filter(in_the_way).map(|run| (run.name(), run.state())).collect()
    }

    fn timers(&self) -> impl Iterator<Item = (Timestamp, Timer)> {
        let of_runs = self
            .runs
            .iter()
            .filter_map(|(run, manifest)| Some((loopbot_engine::wake_at(run, manifest)?, Timer::Run(run.id))));
        let of_loops =
            self.loops.iter().filter_map(|(name, each)| Some((each.state.next_fire()?, Timer::Schedule(name.clone()))));
        let of_escalations = self.escalations.iter().filter_map(|each| {
            Some((each.wake_at(&self.directory)?, Timer::Escalation(each.loop_name.clone()?, each.id.clone())))
        });
        of_runs.chain(of_loops).chain(of_escalations)
    }

    fn fire(&mut self, timer: Timer) {
        let subject = self.subject.clone();
        match timer {
            Timer::Run(run) => {
                self.inbox.push_back((run, Event::Wake));
                self.drain();
            }
            Timer::Schedule(name) => {
                self.subject = name;
                let active = self.active();
                if let Some(due) = self.watch(|watch| watch.come_due(&active)).run {
                    self.begin(Request::new(Trigger::Schedule { due })).expect("a due run starts");
                }
            }
            Timer::Escalation(name, id) => {
                self.subject = name;
                self.watch(|watch| watch.wake(&id));
            }
        }
        self.subject = subject;
    }

    fn add(&mut self, mut run: Run, manifest: Loop) {
        run.number =
            self.runs.iter().rfind(|(other, _)| other.loop_name == run.loop_name).map_or(0, |(last, _)| last.number)
                + 1;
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
            } else if self.may_start && self.context().free_slots > 0 && !self.queue.is_empty() {
                (self.queue.remove(0), Event::Wake)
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
                    assert!(
                        has_job || run.queued || loopbot_engine::wake_at(run, manifest).is_some(),
                        "stuck for ever: {run:#?}"
                    )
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
        let shared_before = self.read_shared(&run.loop_name);
        let mut shared = shared_before.clone();
        let outcome = loopbot_engine::decide(&mut run, manifest, &mut shared, event, self.context())
            .inspect_err(|_| assert_eq!((&run, &shared), (before, &shared_before), "a refusal changed something"))?;
        for gate in run.gates.iter().filter(|gate| before.gate(&gate.id) != Some(gate)) {
            assert!(outcome.effects.contains(&Effect::ShowCard(gate.id.clone())), "a card is out of date: {gate:#?}");
        }
        let name = run.loop_name.clone();
        self.queue.retain(|other| *other != id || run.queued);
        self.queue.extend((run.queued && !self.queue.contains(&id)).then_some(id));
        self.save_shared(&name, shared);
        self.runs[at].0 = run;
        outcome.effects.into_iter().for_each(|effect| self.carry_out(&name, Some(at), effect));
        Ok(outcome.receipt)
    }

    fn read_shared(&self, name: &LoopName) -> Shared {
        let is_recent = |over: Over| time::between(over.at, self.now) <= Escalation::PROBATION;
        let own = self.escalations.iter().filter(|each| each.loop_name.as_ref() == Some(name));
        let escalations = own.filter(|each| each.over.is_none_or(is_recent) || each.pages_owed().next().is_some());
        let shared = self.loops.get(name).cloned().unwrap_or_default();
        Shared { escalations: escalations.cloned().collect(), hosts: self.claims.clone(), ..shared }
    }

    fn save_shared(&mut self, name: &LoopName, Shared { findings, resolved, state, hosts, .. }: Shared) {
        let state = serde_json::from_str(&serde_json::to_string(&state).expect("JSON")).expect("a state");
        self.loops.insert(name.clone(), Shared { findings, resolved, state, ..Shared::default() });
        self.claims = hosts;
    }

    /// A second post under one key is an edit.
    fn post(&mut self, key: String, message: Message) {
        self.posts.extend(self.posted.insert(key).then_some(message));
    }

    fn post_escalation(&mut self, escalation: Escalation) {
        let (id, zone) = (&escalation.id, self.directory.timezone);
        for (hop, _) in escalation.reached.iter().enumerate().filter(|(_, to)| !matches!(to, Reached::Webhook(_))) {
            if escalation.standing() == Standing::Firing {
                self.post(format!("escalation {id} {hop}"), cards::escalation(&escalation, zone));
            } else if let Some(over) = escalation.over.filter(|over| over.how == Closure::Recovered) {
                self.post(format!("recovery {id} {hop}"), cards::recovery(&escalation, over, zone));
            }
        }
        match self.escalations.iter_mut().find(|other| other.id == *id) {
            Some(earlier) => *earlier = escalation,
            None => self.escalations.push(escalation),
        }
    }

    /// `at` is the place of the run that asks for it, if one does.
    fn carry_out(&mut self, name: &LoopName, at: Option<usize>, effect: Effect) {
        let view = || {
            let (run, manifest) = &self.runs[at.expect("this effect needs a run")];
            View { run, manifest, directory: &self.directory }
        };
        match effect {
            Effect::Start { job, .. } => self.launch(*job),
            Effect::Cancel(id) if self.results.iter().any(|(job, _)| *job == id) => {}
            Effect::Cancel(id) => self.results.push_back((id, JobResult::Ran(Box::new(Ran::silent(Exit::Cancelled))))),
            Effect::Signal { run, event } => self.inbox.push_back((run, event)),
            Effect::Spawn { run, snapshot } => self.add(*run, snapshot.manifest),
            Effect::Broadcast(event) => {
                let active = self.runs.iter().filter(|(run, _)| run.loop_name == *name && run.ended_at.is_none());
                self.inbox.extend(active.map(|(run, _)| (run.id, event.clone())));
            }
            Effect::ShowCard(id) => {
                let gate = view().run.gate(&id).expect("a gate");
                if matches!(gate.state, GateState::Open | GateState::Suggested) && !gate.is_old_news {
                    self.post(format!("card {id}"), cards::card(view(), gate));
                }
            }
            Effect::Remind(id) => {
                let gate = view().run.gate(&id).expect("a gate");
                self.post(format!("reminder {id} {}", gate.reminders), cards::reminder(view(), gate));
            }
            Effect::Tell(notice) => {
                self.posts.push(cards::notice(view(), &notice));
                self.notices.push(notice);
            }
            Effect::Announce(news) => self.posts.push(cards::news(Some(name), &news)),
            Effect::Escalate(escalation) => self.post_escalation(*escalation),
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
