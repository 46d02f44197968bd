//! Three replicas and two workers, one of which is killed or paused every few seconds. `LOOPBOT_APPROVALS` says for how long.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use loopbot_model::{Gate, Reason, Run, RunState, Verdict};
use loopbot_store::StoredRun;
use nix::sys::signal::Signal;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::fleet::{Fleet, PATIENCE};
use crate::conversations::team::{ANA, gate_on};
use crate::fakes::Seen;
use crate::faults::site::{Side, mark};
use crate::terminal::desk::Running;

const PROCESSES: [&str; 5] = ["a", "b", "c", "worker", "worker"];
/// Each has a host and a channel of its own. Every other one's host is on the queue.
const LOOPS: usize = 40;
const MOST_ACTIVE: usize = 60;
/// As someone would, whose press has had no answer.
const PRESS_AGAIN: Duration = Duration::from_secs(20);
const GLANCE: Duration = Duration::from_millis(100);

struct Trial {
    fleet: Fleet,
    queue: String,
    processes: Vec<Running>,
    /// Which are paused, and until when.
    paused: BTreeMap<usize, Instant>,
    tally: BTreeMap<&'static str, usize>,
    /// Nobody presses these again, so one that was lost stays lost.
    acknowledged: BTreeSet<String>,
    pressed: BTreeMap<String, Instant>,
    /// Each gives the gate whose approval was acknowledged, if it was one.
    inputs: JoinSet<Option<String>>,
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Temporal"]
async fn no_acknowledged_decision_is_lost_and_no_command_starts_twice() {
    let approvals = std::env::var("LOOPBOT_APPROVALS").map_or(60, |count| count.parse().expect("a number"));
    let mut trial = Trial::new().await;
    let began = Instant::now();
    let store = trial.fleet.store().await;
    let mut next_blow = Instant::now();
    let mut last_news = (0, Instant::now());
    while trial.acknowledged.len() < approvals {
        if Instant::now() >= next_blow {
            trial.strike();
            next_blow = Instant::now() + Duration::from_millis(fastrand::u64(2000..6000));
        }
        trial.wake(Instant::now());
        trial.supervise();
        let recent = store.read().await.unwrap().runs(None, 400).await.unwrap();
        if recent.iter().filter(|run| !run.state.is_over()).count() < MOST_ACTIVE {
            trial.ask_for_a_run();
        }
        trial.press(true);
        if trial.acknowledged.len() > last_news.0 {
            last_news = (trial.acknowledged.len(), Instant::now());
        }
        assert!(last_news.1.elapsed() < Duration::from_secs(180), "stuck after {} approvals", last_news.0);
        sleep(GLANCE).await;
    }
    let took = began.elapsed();
    trial.finish().await;
    println!("in {took:.0?}:");
    trial.tally.iter().for_each(|(what, times)| println!("{times:>6} {what}"));
}

impl Trial {
    async fn new() -> Self {
        let fleet = Fleet::new().await;
        let queue = fleet.use_temporal();
        let names = (0..LOOPS).map(|nth| format!("fix{nth}")).collect::<Vec<_>>();
        let command =
            |nth| format!("{}; sleep .2; {}", mark(&format!("began {nth} RUN")), mark(&format!("ended {nth} RUN")));
        names.iter().for_each(|name| fleet.add_plan(name, &[&command(1), &command(2)]));
        fleet.put_on(&queue, &names.iter().step_by(2).map(String::as_str).collect::<Vec<_>>());
        fleet.slack.fake.spread();
        let mut processes = Vec::new();
        for name in PROCESSES {
            processes.push(if name == "worker" { fleet.worker(&queue).await } else { fleet.replica(name).await });
        }
        let (paused, tally, acknowledged, pressed, inputs) = Default::default();
        Self { fleet, queue, processes, paused, tally, acknowledged, pressed, inputs }
    }

    fn count(&mut self, what: &'static str, times: usize) {
        *self.tally.entry(what).or_default() += times;
    }

    /// A pause may be shorter than a lease, or longer than Temporal waits for a worker.
    fn strike(&mut self) {
        let awake = (0..PROCESSES.len()).filter(|nth| !self.paused.contains_key(nth));
        let Some(nth) = fastrand::choice(awake.collect::<Vec<_>>()) else { return };
        let is_a_worker = PROCESSES[nth] == "worker";
        if fastrand::bool() {
            self.processes[nth].signal(Signal::SIGSTOP);
            self.paused.insert(nth, Instant::now() + Duration::from_millis(fastrand::u64(500..20_000)));
            return self.count(if is_a_worker { "workers paused" } else { "replicas paused" }, 1);
        }
        self.processes[nth].signal(Signal::SIGKILL);
        self.restart(nth);
        self.count(if is_a_worker { "workers killed" } else { "replicas killed" }, 1);
    }

    fn restart(&mut self, nth: usize) {
        self.read_log(nth);
        self.processes[nth] = match PROCESSES[nth] {
            "worker" => self.fleet.launch_worker(&self.queue),
            replica => self.fleet.launch(replica),
        };
    }

    /// Does what systemd would. A process that is paused while it starts may lose its connection, and then exits with
    /// an error. One that has finished starting must outlive any pause.
    fn supervise(&mut self) {
        for (nth, name) in PROCESSES.iter().enumerate() {
            if self.processes[nth].has_exited() {
                let log = self.processes[nth].log();
                let had_started = log.contains("serving loops=") || log.contains("working queue=");
                assert!(!had_started && log.contains("error: "), "{name} has exited:\n{log}");
                self.paused.remove(&nth);
                self.restart(nth);
                self.count("starts that failed and were repeated", 1);
            }
        }
    }

    fn wake(&mut self, now: Instant) {
        for (nth, _) in self.paused.extract_if(.., |_, until| *until <= now) {
            self.processes[nth].signal(Signal::SIGCONT);
        }
    }

    fn read_log(&mut self, nth: usize) {
        let log = self.processes[nth].log();
        assert!(!log.contains("panicked"), "{log}");
        let signs = [
            (" leading", "no longer leading", "times that a replica took the lead"),
            ("has a lease again", "\0", "times that a replica got a lease back"),
            ("a worker already has", "\0", "jobs collected by another replica"),
            ("may have given up", "\0", "late starts that a worker refused"),
        ];
        for (words, unless, what) in signs {
            self.count(what, log.lines().filter(|line| line.contains(words) && !line.contains(unless)).count());
        }
    }

    fn ask_for_a_run(&mut self) {
        let slack = self.fleet.slack.fake.clone();
        let line = format!("run fix{}", fastrand::usize(..LOOPS));
        self.inputs.spawn(async move {
            timeout(PRESS_AGAIN, slack.command(ANA.slack, ANA.slack, &line)).await.ok().and(None)
        });
    }

    fn press(&mut self, approves: bool) {
        while let Some(done) = self.inputs.try_join_next() {
            self.acknowledged.extend(done.expect("no panic in a fake"));
        }
        let side = self.fleet.sides()[fastrand::usize(..2)].clone();
        for seen in side.fake.with_button("Acknowledge") {
            if self.is_due(format!("{} {}", side.platform, seen.id)) {
                self.inputs.spawn(press(side.clone(), seen, "Acknowledge", None));
            }
        }
        for card in side.fake.with_button("Approve").into_iter().filter(|_| approves) {
            let gate = gate_on(&card);
            if !self.acknowledged.contains(&gate) && self.is_due(gate.clone()) {
                let run = card.text.split_once("Fix ").and_then(|(_, rest)| rest.get(..36)).expect("a run's id");
                self.fleet.note(&format!("approve {run}"));
                self.count("presses of Approve", 1);
                self.inputs.spawn(press(side.clone(), card, "Approve", Some(gate)));
            }
        }
    }

    fn is_due(&mut self, key: String) -> bool {
        let is_due = self.pressed.get(&key).is_none_or(|at| at.elapsed() > PRESS_AGAIN);
        self.pressed.extend(is_due.then(|| (key, Instant::now())));
        is_due
    }

    /// With everything awake, and nobody approving any more.
    async fn finish(&mut self) {
        self.wake(Instant::now() + Duration::from_secs(60));
        let store = self.fleet.store().await;
        let began = Instant::now();
        loop {
            self.supervise();
            self.press(false);
            let all = store.read().await.expect("a readable store").runs(None, u32::MAX).await.expect("runs");
            let replicas = store.read().await.expect("a readable store").leases().await.expect("leases");
            if all.iter().all(|run| run.state != RunState::Running)
                && replicas.iter().filter(|each| !each.is_over).count() == 3
            {
                break;
            }
            assert!(began.elapsed() < PATIENCE, "not everything came to rest.\n{}", self.what_is_stuck().await);
            sleep(GLANCE).await;
        }
        self.count("seconds until every run had ended or was waiting", began.elapsed().as_secs() as usize);
        (0..PROCESSES.len()).for_each(|nth| self.read_log(nth));
        self.processes.iter().for_each(|process| process.signal(Signal::SIGKILL));
        sleep(10 * GLANCE).await;

        let runs = self.fleet.runs().await;
        let ledger = self.fleet.ledger();
        for id in &self.acknowledged {
            let gate = runs.iter().find_map(|run| run.gate(&id.as_str().into())).expect("an acknowledged gate");
            let stored: Vec<_> = gate.decisions.iter().map(|each| (each.by.name.as_str(), each.verdict)).collect();
            assert_eq!(stored, [("ana", Verdict::Approve)], "what was acknowledged at gate {id}");
        }
        let started: Vec<_> = ledger.iter().filter(|line| line.starts_with("began")).collect();
        assert_eq!(started.iter().collect::<BTreeSet<_>>().len(), started.len(), "a command started twice");
        assert!(started.iter().all(|line| runs.iter().any(|run| line.ends_with(&run.id.to_string()))));
        runs.iter().for_each(|run| self.judge(run, &ledger));
        store.read().await.expect("a readable store").verify_audit(None).await.expect("a log").expect("a whole chain");
        self.fleet.sides().iter().for_each(|side| assert_eq!(side.fake.faults(), [""; 0]));
        self.count("approvals acknowledged", self.acknowledged.len());
        self.count("commands started", started.len());
    }

    /// Describes the leases, the runs that still run, and the end of each process's log.
    async fn what_is_stuck(&self) -> String {
        let store = self.fleet.store().await;
        let mut tx = store.read().await.expect("a readable store");
        let mut lines: Vec<_> = tx.leases().await.expect("leases").iter().map(|lease| format!("{lease:?}")).collect();
        for run in tx.runs(None, u32::MAX).await.expect("runs").iter().filter(|run| run.state == RunState::Running) {
            let StoredRun { run, owner, .. } = tx.run(run.name.id).await.expect("a run");
            lines.push(format!("with epoch {owner:?}: {}", serde_json::to_string(&run).expect("JSON")));
        }
        for (name, process) in PROCESSES.iter().zip(&self.processes) {
            let log = process.log();
            let earlier = log.lines().count().saturating_sub(60);
            lines.extend(log.lines().skip(earlier).map(|line| format!("{name}: {line}")));
        }
        lines.join("\n")
    }

    fn judge(&mut self, run: &Run, ledger: &[String]) {
        let own: Vec<_> = ledger.iter().filter_map(|line| line.strip_suffix(&format!(" {}", run.id))).collect();
        let ran: Vec<_> = own.iter().copied().filter(|line| *line != "approve").collect();
        assert!(["began 1", "ended 1", "began 2", "ended 2"].starts_with(&ran), "{} did {own:?}", run.name());
        assert!(ran.is_empty() || own[0] == "approve", "{} did {own:?} without approval", run.name());
        // What is on record as never started does not count here.
        let recorded = run.gates.iter().flat_map(Gate::commands_run).count();
        assert!(ran.len().div_ceil(2) <= recorded, "{} did {own:?}, with {recorded} on record", run.name());
        let (ending, fits) = match run.reason() {
            None => ("runs still waiting", ran.is_empty() || run.state() == RunState::Running),
            Some(Reason::PlanVerified) => ("runs verified", ran.len() == 4),
            Some(Reason::OutcomeUnknown) => ("runs with an unknown outcome", own.contains(&"approve")),
            Some(Reason::ApplyFailed) => ("runs with a command that could not start", ran.len() / 2 == recorded),
            Some(_) => ("runs that ended otherwise", false),
        };
        assert!(fits, "{} did {own:?}, and is {}: {:?}", run.name(), run.state(), run.ending);
        self.count(ending, 1);
    }
}

async fn press(side: Side, on: Seen, label: &str, gate: Option<String>) -> Option<String> {
    timeout(PRESS_AGAIN, side.fake.press(side.id(ANA), &on, label)).await.ok().and(gate)
}
