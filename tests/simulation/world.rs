//! One history: at each step one thing happens, and the oracle is told what could be seen of it.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use loopbot_chat::command::Command;
use loopbot_chat::{Answer, Chat, Input, InputKind};
use loopbot_model::{Job, JobResult, Platform, Receipt, Sha256};
use loopbot_service::{Error, Request};
use loopbot_store::{Moment, Store};

use super::Tally;
use super::chats::Screen;
use super::driver::{Driver, JobOrder};
use super::files::Files;
use super::fuse::{Crashes, Fuse};
use super::hosts::Hosts;
use super::oracle::{Facts, Oracle, Outcome};
use super::people::{People, Saying};
use super::stored::{Audience, Stored};
use crate::conversations::team::{HOUR, MINUTE};

const EVENTS_SHOWN: usize = 60;
/// Each lets every job end, and then two hours pass. No gate waits longer than four.
const MOST_ROUNDS_TO_REST: usize = 30;
const MOST_JOBS_IN_A_ROUND: usize = 200;

pub struct History {
    pub events: Vec<String>,
    pub tally: Tally,
    /// Before it was left to come to rest.
    pub commits: u64,
}

/// Tells its end if the history fails, in whatever way.
struct Log(String, Vec<String>);

impl Drop for Log {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\n{}", self.1[self.1.len().saturating_sub(EVENTS_SHOWN)..].join("\n"), self.0);
        }
    }
}

pub struct World {
    rng: Rng,
    log: Log,
    fuse: Arc<Fuse>,
    /// `None` while it is down.
    bot: Option<Driver>,
    store: Store,
    reader: Audience,
    stored: Stored,
    screens: [Arc<Screen>; 2],
    people: People,
    /// Inputs on their way, which arrive in any order, and some of them again.
    wire: Vec<Saying>,
    hosts: Hosts,
    /// Those that are running, and whether each has been told to end.
    jobs: Vec<(Job, bool)>,
    oracle: Oracle,
    files: Files,
}

/// What a step has left for the oracle, besides the store and the chats.
#[derive(Default)]
struct Step {
    heard: Option<(Saying, Outcome)>,
    /// Of the bot.
    crash: Option<Moment>,
}

impl World {
    pub async fn new(seed: u64, crashes: Crashes) -> Self {
        let mut rng = Rng::with_seed(seed);
        let files = Files::new(&mut rng);
        let fuse = Fuse::new(crashes, rng.fork());
        let file = files.path("data/loopbot.db");
        Self {
            log: Log(format!("That was LOOPBOT_SEED={seed}, with crashes {crashes:?}."), Vec::new()),
            store: Store::open(&file).await.expect("a new store").with_commit_hook(fuse.hook()),
            reader: Audience::open(&file).await,
            stored: Stored::default(),
            screens: [Platform::Slack, Platform::Telegram].map(|platform| Screen::new(platform, rng.fork())),
            bot: None,
            people: People::new(&mut rng),
            wire: Vec::new(),
            hosts: Hosts::default(),
            jobs: Vec::new(),
            oracle: Oracle::default(),
            rng,
            fuse,
            files,
        }
    }

    pub async fn live(mut self, steps: u64) -> History {
        for _ in 0..steps {
            self.files.wait(Duration::from_millis(self.rng.u64(..3000)));
            let step = self.any_step().await;
            self.judge(step).await;
        }
        let commits = self.fuse.remove();
        self.come_to_rest().await;
        self.store.close().await;
        History { events: std::mem::take(&mut self.log.1), tally: self.oracle.tally, commits }
    }

    async fn any_step(&mut self) -> Step {
        match self.rng.u8(..100) {
            // An edit would end the promotion.
            0..3 if self.people.want_a_promotion && self.bot.is_some() && self.rng.u8(..4) > 0 => self.tick().await,
            0..2 => {
                let edit = self.files.edit_config(&mut self.rng);
                self.note("edits of the config", edit)
            }
            2 => {
                let edit = self.files.edit_manifest(&mut self.rng);
                self.note("edits of a manifest", edit)
            }
            3..6 => {
                let most = MINUTE * [1, 1, 1, 6, 6, 6, 20, 20, 120][self.rng.usize(..9)];
                // Timers do not fire yet, so that a press can get in before them.
                self.files.wait(most.mul_f64(self.rng.f64()));
                self.note("leaps of the clock", "time passes".into())
            }
            _ if self.bot.is_none() && self.rng.u8(..4) > 0 => self.start().await,
            6..16 if self.bot.is_some() => self.tick().await,
            16..32 if self.bot.is_some() => self.deliver().await,
            32..72 if !self.jobs.is_empty() => self.end_a_job().await,
            72..78 if !self.wire.is_empty() => {
                let saying = self.wire.swap_remove(self.rng.usize(..self.wire.len()));
                self.hear(saying).await
            }
            _ => {
                let saying = self.people.say(&self.stored, &self.files.rights, &mut self.rng);
                self.hear(saying).await
            }
        }
    }

    /// Nobody answers any more, and nothing crashes. Every run must end all the same.
    async fn come_to_rest(&mut self) {
        let waiting: Vec<_> = self.stored.active_runs().map(|run| run.id.clone()).collect();
        for _ in 0..MOST_ROUNDS_TO_REST {
            if !self.stored.active_runs().any(|run| waiting.contains(&run.id)) {
                return;
            }
            let step = if self.bot.is_none() { self.start().await } else { self.tick().await };
            self.judge(step).await;
            for _ in 0..MOST_JOBS_IN_A_ROUND {
                if self.jobs.is_empty() {
                    break;
                }
                let step = self.end_a_job().await;
                self.judge(step).await;
            }
            self.files.wait(2 * HOUR);
        }
        let stuck: Vec<_> = self.stored.active_runs().filter(|run| waiting.contains(&run.id)).collect();
        assert!(stuck.is_empty(), "promise 5 is broken: these runs never end: {stuck:?}");
    }

    fn note(&mut self, kind: &str, event: String) -> Step {
        self.log.1.push(format!("{} {event}", self.files.now().format("%d %T")));
        self.oracle.count(kind);
        Step::default()
    }

    fn process(&mut self) -> Driver {
        Driver::new(self.files.setup(), self.store.clone(), Sha256::of(self.rng.u64(..).to_be_bytes()))
    }

    async fn start(&mut self) -> Step {
        self.note("starts of the bot", "the bot starts".into());
        let bot = self.process();
        let chats = self.screens.clone().map(|screen| screen as Arc<dyn Chat>);
        let started = self.fuse.guard(self.bot.insert(bot).start(&chats)).await;
        Step { crash: started.map(|started| started.expect("a start")).err(), ..Step::default() }
    }

    async fn tick(&mut self) -> Step {
        self.note("rounds of the timers", "timers fire".into());
        let ticked = self.fuse.guard(self.bot.as_ref().expect("a bot").tick()).await;
        Step { crash: ticked.map(|all_well| assert!(all_well.expect("a beat"))).err(), ..Step::default() }
    }

    async fn deliver(&mut self) -> Step {
        let platform = self.screens[self.rng.usize(..2)].platform();
        self.note("turns of a sender", format!("the outbox sends to {platform}"));
        let bot = self.bot.as_mut().expect("a bot");
        let mut calls = 0..self.rng.u8(1..4);
        let send = async { while calls.next().is_some() && bot.send_one(platform).await.expect("an outbox") {} };
        Step { crash: self.fuse.guard(send).await.err(), ..Step::default() }
    }

    async fn end_a_job(&mut self) -> Step {
        let (job, is_cancelled) = self.jobs.swap_remove(self.rng.usize(..self.jobs.len()));
        let result = self.hosts.result(&job, is_cancelled, &mut self.rng);
        let exit = if let JobResult::Ran(ran) = &result { Some(ran.exit.clone()) } else { None };
        let how = exit.as_ref().map_or_else(|| format!("gives {result:?}"), ToString::to_string);
        self.note("jobs ended", format!("job {}/{} ({}) {how}", job.id.run.short(), job.id.serial, job.step));
        let told = self.fuse.guard(self.bot.as_ref().expect("a bot").job_ended(&job, result)).await;
        let crash = told.map(|told| told.expect("a job's end is stored")).err();
        if crash != Some(Moment::Before) {
            self.oracle.job_ended(job.id, exit.as_ref(), self.files.now());
        }
        Step { crash, ..Step::default() }
    }

    async fn hear(&mut self, saying: Saying) -> Step {
        let Some(platform) = saying.platform else { return self.type_at_the_terminal(saying).await };
        if self.bot.is_none() || self.rng.u8(..10) == 0 {
            self.wire.push(saying.clone());
            return self.note("inputs held up", format!("{} is held up", saying.in_words()));
        }
        self.note("inputs in a chat", saying.in_words());
        let screen = self.screens.iter().find(|screen| screen.platform() == platform).expect("a chat");
        let inbox = self.bot.as_ref().expect("a bot").inbox(screen.clone());
        let input = Input { key: saying.key.to_string(), from: saying.account(), kind: saying.kind.clone() };
        let answer = self.fuse.guard(inbox.receive(input)).await.map(|answer| answer.expect("an input is stored"));
        if answer.is_err() || self.rng.u8(..10) == 0 {
            self.wire.push(saying.clone());
        }
        let outcome = match &answer {
            Ok(Answer::Done(_)) => Outcome::Taken,
            Ok(Answer::Silent) => Outcome::SeenBefore,
            Ok(_) => Outcome::Refused,
            Err(_) => Outcome::Unanswered,
        };
        Step { heard: Some((saying, outcome)), crash: answer.err() }
    }

    /// In a process of its own, which may crash while the bot lives on.
    async fn type_at_the_terminal(&mut self, saying: Saying) -> Step {
        self.note("inputs at a terminal", saying.in_words());
        let InputKind::Command { text, .. } = &saying.kind else { unreachable!("a terminal has no buttons") };
        let request = Request::Typed { command: Command::from_text(text).expect("a command"), printed: None };
        let terminal = self.process();
        let outcome = match self.fuse.guard(terminal.service.commands.ask(&saying.account(), request)).await {
            Ok(Ok(handled)) if handled.receipt != Receipt::ConfirmFirst => Outcome::Taken,
            Ok(Ok(_) | Err(Error::Refused(_))) => Outcome::Refused,
            Ok(Err(error)) => panic!("{error}"),
            Err(moment) => {
                self.crashed("the terminal", moment);
                Outcome::Unanswered
            }
        };
        Step { heard: Some((saying, outcome)), ..Step::default() }
    }

    fn crashed(&mut self, who: &str, moment: Moment) {
        let side = if moment == Moment::Before { "before" } else { "after" };
        self.note(&format!("crashes {side} a commit"), format!("  {who} crashes {side} a commit"));
    }

    async fn judge(&mut self, Step { heard, crash }: Step) {
        let before = std::mem::replace(&mut self.stored, self.reader.read().await);
        self.oracle.count("steps");
        crash.into_iter().for_each(|moment| self.crashed("the bot", moment));
        let facts = Facts { files: &self.files, plans: &self.hosts.plans, before: &before, stored: &self.stored };
        self.log.1.extend(heard.iter().map(|(_, outcome)| format!("    {outcome:?}")));
        self.log.1.extend(self.oracle.see_what_is_new(&facts, heard.as_ref().map(|(saying, _)| saying.person)));
        for screen in &self.screens {
            for (posted, message) in screen.unread() {
                self.people.read(screen.platform(), &posted, &message);
                self.oracle.see_message(&message);
            }
        }
        if let Some((saying, outcome)) = &heard {
            self.oracle.hear(&facts, saying, *outcome);
        }
        self.oracle.check_decisions(&facts);
        for order in self.bot.iter().flat_map(Driver::orders) {
            match order {
                JobOrder::Start(job) => {
                    self.log.1.push(format!("    job {}/{} ({}) starts", job.id.run.short(), job.id.serial, job.step));
                    self.oracle.job_started(&facts, &job);
                    self.jobs.push((*job, false));
                }
                JobOrder::Cancel(id) => self.jobs.iter_mut().for_each(|(job, told)| *told |= job.id == id),
            }
        }
        if crash.is_some() {
            (self.bot, self.jobs) = (None, Vec::new());
            self.oracle.jobs_lost();
        }
        self.oracle.check_runs(&facts, self.bot.is_some());
    }
}
