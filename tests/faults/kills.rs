//! SIGKILL at random, while runs, presses and chat faults go on. `LOOPBOT_KILLS` says how often.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use chrono::{Timelike, Utc};
use fastrand::Rng;
use futures::FutureExt;
use loopbot_model::{GateState, Reason, Run, RunState, Verdict};
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::site::{Side, Site, mark};
use crate::conversations::team::{ANA, CY, Ids, gate_on};
use crate::fakes::{PATIENCE, Seen, until};

/// `rollout` has two hosts with one command each, and the others have one host with two. `frozen` is frozen until the last
/// start, and the window of `tonight` never opens.
const LOOPS: [&str; 6] = ["north", "east", "south", "rollout", "frozen", "tonight"];
/// After this many, the store is checked and a new one begun, as the fakes slow down with each message.
const KILLS_A_STORE: usize = 50;
/// Stores, each with a bot of its own, which spends much of its life waiting.
const AT_ONCE: usize = 4;
/// Once it serves, for the moment that a kill is aimed at, which a chat fault may keep from coming.
const LONGEST_LIFE: Duration = Duration::from_secs(2);
const GLANCE: Duration = Duration::from_millis(10);

type Tally = BTreeMap<&'static str, usize>;

/// A kill falls at a random time after this.
#[derive(Clone, Copy, PartialEq)]
enum Aim {
    Start,
    Press,
    Command,
}

/// What the bot has acknowledged.
enum Receipt {
    Run,
    Decision { gate: String, verdict: Verdict },
    Other,
}

struct Trial {
    site: Site,
    rng: Rng,
    tally: Tally,
    /// What Ana means to say to each run. `None` leaves it to Cy, who may not.
    verdicts: BTreeMap<String, Option<Verdict>>,
    /// Nobody presses these again, so one that was lost stays lost.
    acknowledged: BTreeMap<String, Verdict>,
    runs_asked: usize,
    runs_acknowledged: usize,
    /// The gates, and other messages, that have been pressed in this life.
    pressed: BTreeSet<String>,
    decisions: JoinSet<Receipt>,
    other_inputs: JoinSet<Receipt>,
}

#[test]
fn sigkill_loses_no_decision_and_repeats_no_command() {
    let kills = std::env::var("LOOPBOT_KILLS").map_or(12, |kills| kills.parse().expect("LOOPBOT_KILLS is a number"));
    let began = Instant::now();
    let mut tally = Tally::new();
    let taken = AtomicUsize::new(0);
    let work = || {
        let firsts = std::iter::repeat_with(|| taken.fetch_add(KILLS_A_STORE, Ordering::Relaxed));
        firsts
            .take_while(|first| *first < kills)
            .map(|first| trial(KILLS_A_STORE.min(kills - first)))
            .collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        for thread in [(); AT_ONCE].map(|()| scope.spawn(work)) {
            for (what, times) in thread.join().expect("the promises hold").into_iter().flatten() {
                *tally.entry(what).or_default() += times;
            }
        }
    });
    println!("in {:.0?}:", began.elapsed());
    tally.iter().for_each(|(what, times)| println!("{times:>6} {what}"));
    // A dozen may all miss on a slow machine.
    for what in ["kills in mid-command", "kills with a press unanswered", "decisions acknowledged", "commands started"]
    {
        assert!(kills < 100 || tally[what] >= kills / 50, "too few {what} to prove much");
    }
}

#[tokio::main(flavor = "current_thread")]
async fn trial(kills: usize) -> Tally {
    let mut trial = Trial::new().await;
    for aim in [Aim::Command, Aim::Press, Aim::Command, Aim::Press, Aim::Start].into_iter().cycle().take(kills) {
        trial.live_and_die(aim).await;
    }
    trial.finish().await
}

impl Trial {
    async fn new() -> Self {
        let site = Site::new().await;
        let command = |nth: &str| {
            format!("{}; sleep .05; {}", mark(&format!("began {nth} RUN")), mark(&format!("ended {nth} RUN")))
        };
        let hour = (Utc::now().hour() + 12) % 24;
        site.desk.configure(&format!(
            "windows.night.times = ['{hour:02}:00-{hour:02}:30']\nhosts.h1.local = true\nhosts.h2.local = true"
        ));
        for name in LOOPS {
            let commands =
                if name == "rollout" { vec![command("${LOOP_HOST#h}")] } else { vec![command("1"), command("2")] };
            site.add_plan_with(name, &commands, |loop_keys| match name {
                "rollout" => {
                    (loop_keys["hosts"], loop_keys["steps"][0]["each_host"]) = (json!(["h1", "h2"]), json!(true))
                }
                "tonight" => loop_keys["steps"][1]["gate"]["window"] = json!("night"),
                _ => {}
            });
        }
        let (tally, verdicts, acknowledged, pressed, decisions, other_inputs) = Default::default();
        let rng = Rng::new();
        let runs_asked = LOOPS.len();
        let runs_acknowledged = LOOPS.len();
        // So that the first kills already have cards to press.
        let bot = site.serve().await;
        site.slack.fake.command(CY.slack, "C0000ALERTS", "freeze frozen 10m").await;
        for name in LOOPS {
            site.start(name).await;
            site.slack.card(name).await;
        }
        drop(bot);
        Self {
            site,
            rng,
            tally,
            verdicts,
            acknowledged,
            runs_asked,
            runs_acknowledged,
            pressed,
            decisions,
            other_inputs,
        }
    }

    fn count(&mut self, what: &'static str, times: usize) {
        *self.tally.entry(what).or_default() += times;
    }

    async fn live_and_die(&mut self, aim: Aim) {
        self.site.sides().iter().for_each(|side| side.fake.drop_link());
        let old_lines = self.site.ledger().len();
        let bot = self.site.desk.start("serve");
        let mut end = Instant::now() + PATIENCE;
        let mut new_runs = 1;
        if aim == Aim::Start {
            end = Instant::now() + Duration::from_millis(self.rng.u64(..700));
        }
        while Instant::now() < end {
            if bot.says("serving").now_or_never().is_some() {
                end = end.min(Instant::now() + LONGEST_LIFE);
                self.make_trouble();
            } else if aim != Aim::Start {
                sleep(GLANCE).await;
                continue;
            }
            let has_pressed = self.press_something();
            let has_begun = || self.site.ledger()[old_lines..].iter().any(|line| line.starts_with("began"));
            if (aim == Aim::Press && has_pressed) || (aim == Aim::Command && has_begun()) {
                sleep(Duration::from_millis(self.rng.u64(..if aim == Aim::Press { 25 } else { 120 }))).await;
                break;
            }
            if new_runs > 0 && self.ask_for_a_run() {
                new_runs -= 1;
            }
            sleep(GLANCE).await;
        }
        bot.signal(Signal::SIGKILL);
        let lines = self.site.ledger().split_off(old_lines);
        let said = bot.wait();
        assert!(said.code == -1 && !said.stderr.contains("panicked"), "it did not wait to be killed:\n{}", said.stderr);

        // What it sent with its last breath still counts.
        sleep(3 * GLANCE).await;
        self.collect_receipts();
        let is_running = |line: &String| line.starts_with("began") && !lines.contains(&line.replace("began", "ended"));
        self.count("kills", 1);
        self.count("kills in mid-command", usize::from(lines.iter().any(is_running)));
        self.count("kills with a press unanswered", usize::from(!self.decisions.is_empty()));
        self.count("kills before it was serving", usize::from(!said.stderr.contains("serving")));
        (self.pressed, self.decisions, self.other_inputs) = Default::default();
        self.site.sides().iter().for_each(|side| side.fake.set_down(false));
    }

    fn make_trouble(&mut self) {
        let fake = &self.site.sides()[self.rng.usize(..2)].fake;
        match self.rng.u8(..60) {
            0 => fake.drop_link(),
            1 => fake.set_down(true),
            2 => fake.throttle_next_post(1),
            3 | 4 => fake.lose_next_reply(),
            _ => return,
        }
        self.count("chat faults", 1);
    }

    fn ask_for_a_run(&mut self) -> bool {
        let side = self.site.sides()[self.rng.usize(..2)].clone();
        let name = LOOPS[self.rng.usize(..LOOPS.len())];
        if !side.fake.is_connected() {
            return false;
        }
        self.runs_asked += 1;
        self.other_inputs.spawn(async move {
            side.fake.command(side.id(ANA), side.id(ANA), &format!("run {name}")).await;
            Receipt::Run
        });
        true
    }

    /// Whether it was a decision of Ana's.
    fn press_something(&mut self) -> bool {
        self.collect_receipts();
        let side = self.site.sides()[self.rng.usize(..2)].clone();
        if !side.fake.is_connected() {
            return false;
        }
        let mut messages = side.fake.messages();
        self.rng.shuffle(&mut messages);
        let has = |seen: &Seen, label| seen.buttons.iter().any(|each| each == label);
        for seen in messages {
            if has(&seen, "Acknowledge") && self.pressed.insert(format!("{} {}", side.platform, seen.id)) {
                self.other_inputs.spawn(press(side, ANA, seen, "Acknowledge", Receipt::Other));
                return false;
            }
            if has(&seen, "Approve")
                && !self.acknowledged.contains_key(&gate_on(&seen))
                && self.pressed.insert(gate_on(&seen))
            {
                return self.decide(side, seen);
            }
        }
        false
    }

    fn decide(&mut self, side: Side, card: Seen) -> bool {
        let run = card.text.split_once("Fix ").and_then(|(_, rest)| rest.get(..36)).expect("a run's id").to_owned();
        let drawn = [None, Some(Verdict::Reject), Some(Verdict::Reject)].get(self.rng.usize(..20)).copied();
        let Some(verdict) = *self.verdicts.entry(run.clone()).or_insert(drawn.unwrap_or(Some(Verdict::Approve))) else {
            self.other_inputs.spawn(press(side, CY, card, "Approve", Receipt::Other));
            return false;
        };
        let label = if verdict == Verdict::Approve { "Approve" } else { "Reject" };
        self.site.note(&format!("{verdict} {run}"));
        // Now and then with a double tap.
        for _ in 0..=self.rng.u8(..5) / 4 {
            let receipt = Receipt::Decision { gate: gate_on(&card), verdict };
            self.decisions.spawn(press(side.clone(), ANA, card.clone(), label, receipt));
        }
        true
    }

    fn collect_receipts(&mut self) {
        while let Some(receipt) = self.decisions.try_join_next().or_else(|| self.other_inputs.try_join_next()) {
            match receipt.expect("no panic in a fake") {
                Receipt::Run => self.runs_acknowledged += 1,
                Receipt::Decision { gate, verdict } => _ = self.acknowledged.insert(gate, verdict),
                Receipt::Other => {}
            }
        }
    }

    /// One more start, with nobody pressing anything.
    async fn finish(mut self) -> Tally {
        let bot = self.site.serve().await;
        let store = self.site.store().await;
        let began = Instant::now();
        // Telegram delivers in order, so after this nothing older is on its way.
        self.site.note("thaw");
        self.site.telegram.fake.command(ANA.telegram, ANA.telegram, "freeze frozen off").await;
        let runs = loop {
            let mut tx = store.read().await.expect("a readable store");
            let all = tx.runs(None, u32::MAX).await.expect("runs");
            let Some(busy) = all.iter().find(|run| run.state == RunState::Running) else {
                let mut runs = Vec::new();
                for each in all {
                    runs.push(tx.run(each.name.id).await.expect("a run").run);
                }
                break runs;
            };
            assert!(began.elapsed() < 2 * PATIENCE, "{} neither ends nor waits", busy.name);
            drop(tx);
            sleep(10 * GLANCE).await;
        };
        drop(bot);
        store.close().await;
        let count = |lines: &[String], word| lines.iter().filter(|line| line.starts_with(word)).count();
        let all_ended = || Some(self.site.ledger()).filter(|lines| count(lines, "began") == count(lines, "ended"));
        let ledger = until("the commands that were cut off to end", all_ended).await;

        assert!((self.runs_acknowledged..=self.runs_asked).contains(&runs.len()), "a run was lost, or made twice");
        for (id, verdict) in &self.acknowledged {
            let gate = runs.iter().find_map(|run| run.gate(&id.as_str().into())).expect("an acknowledged gate");
            let stored: Vec<_> = gate.decisions.iter().map(|each| (each.by.name.as_str(), each.verdict)).collect();
            assert_eq!(stored, [("ana", *verdict)], "what was acknowledged at gate {id}");
        }
        for line in ledger.iter().filter(|line| line.starts_with("began")) {
            assert!(runs.iter().any(|run| line.ends_with(&run.id.to_string())), "`{line}` is of no stored run");
        }
        runs.iter().for_each(|run| self.judge(run, &ledger));
        self.count("decisions acknowledged", self.acknowledged.len());
        self.count("commands started", count(&ledger, "began"));
        self.tally
    }

    fn judge(&mut self, run: &Run, ledger: &[String]) {
        let own: Vec<_> = ledger.iter().filter_map(|line| line.strip_suffix(&format!(" {}", run.id))).collect();
        let ran: Vec<_> = own.iter().copied().filter(|line| !["approve", "reject"].contains(line)).collect();
        assert!(["began 1", "ended 1", "began 2", "ended 2"].starts_with(&ran), "{} did {own:?}", run.name());
        assert!(ran.is_empty() || own[0] == "approve", "{} did {own:?} without approval", run.name());
        let is_its_start = |line: &String| *line == format!("began 1 {}", run.id);
        let has_run_early = match run.loop_name.as_str() {
            "tonight" => !ran.is_empty(),
            "frozen" => ledger.iter().take_while(|line| *line != "thaw").any(is_its_start),
            _ => false,
        };
        assert!(!has_run_early, "{} did {own:?} while it was held", run.name());
        let recorded = run.gates.iter().flat_map(|gate| gate.commands_run()).count();
        assert!(ran.len() / 2 <= recorded, "{} did {own:?}, with {recorded} on record", run.name());
        let has_a_cause = run.gates.iter().any(|gate| gate.state == GateState::Open || gate.blocked_by.is_some());
        let (ending, fits) = match run.reason() {
            None if run.loop_name.as_str() == "tonight" => ("runs waiting for a window", has_a_cause),
            // The second host of a rollout may be locked by another run's unknown outcome.
            None if run.loop_name.as_str() == "rollout" => ("runs still waiting", ran.len() % 2 == 0 && has_a_cause),
            None => ("runs still waiting", ran.is_empty() && has_a_cause),
            Some(Reason::PlanVerified) if run.newest_rollout().is_some() => ("rollouts verified", ran.len() == 4),
            Some(Reason::PlanVerified) => ("runs verified", ran.len() == 4),
            Some(Reason::OutcomeUnknown) => ("runs with an unknown outcome", own.contains(&"approve")),
            Some(Reason::Rejected) => ("runs rejected", own.contains(&"reject")),
            Some(Reason::StepFailed) => ("runs whose planner was killed five times", run.jobs >= 5 && own.is_empty()),
            Some(_) => ("runs that ended otherwise", false),
        };
        assert!(fits, "{} did {own:?}, and is {}: {:?}", run.name(), run.state(), run.ending);
        self.count(ending, 1);
    }
}

async fn press(side: Side, who: Ids, on: Seen, label: &str, receipt: Receipt) -> Receipt {
    side.fake.press(side.id(who), &on, label).await;
    receipt
}
