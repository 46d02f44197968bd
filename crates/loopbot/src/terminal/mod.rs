//! Runs the chat's commands at a terminal.

pub mod completions;
mod follow;
mod local_runner;
mod printer;
pub mod progress;
mod prompt;
pub mod screen;

use loopbot_engine::policy;
use std::sync::Arc;

use anyhow::{Result, bail};
use loopbot_chat::command::{Command, Query};
use loopbot_model::{Account, GateId, Receipt, Refusal, RunId, RunState, Via};
use loopbot_service::{Depth, Request, RunTranscript, Service, Setup};
use nix::unistd::{Uid, User};
use serde_json::json;

use self::follow::Follower;
use self::printer::Printer;
use self::prompt::Prompt;
pub use self::screen::{Screen, harmless};
use crate::signals;

#[derive(Debug, Default, Clone, Copy)]
pub struct Options {
    pub json: bool,
    pub detach: bool,
}

pub struct Terminal {
    service: Arc<Service>,
    me: Account,
    options: Options,
    /// Where messages for people go. With `--json` this is stderr, so that stdout holds only JSON.
    screen: Screen,
}

/// Returns the user's name. It comes from the process's real user id, since anyone can set `USER`.
pub fn os_user() -> String {
    let uid = Uid::current();
    User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

fn request(command: Command, printed: Option<GateId>) -> Request {
    let works_in_a_step = policy::rule(command.verb()).works_in_a_step;
    let request = Request::Typed { command, printed };
    if works_in_a_step { request } else { from_a_person(request) }
}

fn from_a_person(request: Request) -> Request {
    match loopbot_runner::inside_a_step() {
        true => Request::Refused { attempt: request.attempt(), why: Refusal::InsideStep },
        false => request,
    }
}

impl Terminal {
    pub async fn open(setup: Setup, options: Options) -> Result<Self> {
        let me = Account { via: Via::Cli, id: os_user() };
        let screen = if options.json { Screen::Stderr } else { Screen::Stdout };
        Ok(Self { service: Service::open(setup).await?, me, options, screen })
    }

    /// Performs the command, and returns true on success.
    pub async fn perform(&self, command: Command) -> Result<bool> {
        if !matches!(command, Command::Query(_)) && !self.service.base.config().is_stale {
            self.service.catch_up().await?;
        }
        match command {
            Command::Query(query) => self.query(&query).await.map(|()| true),
            Command::Run { .. } if self.options.detach => self.detach(command).await.map(|()| true),
            Command::Run { .. } | Command::Ask { .. } => {
                let transcripts = self.run(command).await?;
                self.print_next_steps(&transcripts).await?;
                let Some(transcript) = transcripts.first() else { return Ok(false) };
                if self.options.json {
                    self.query(&Query::Show { run: transcript.run.name.id.to_string() }).await?;
                }
                Ok(transcript.run.state.is_success())
            }
            _ => self.decide(command).await,
        }
    }

    /// With no service to send them, a terminal tries the queued traces and failures once before it exits.
    pub async fn send_exports(&self) -> loopbot_service::Result<()> {
        if self.service.cluster.is_served().await? { Ok(()) } else { self.service.monitors.send_before_exit().await }
    }

    pub fn service(&self) -> &Service {
        &self.service
    }

    async fn query(&self, query: &Query) -> Result<()> {
        match self.options.json {
            true => Screen::Stdout.json(&self.service.queries.answer(query, Depth::Json).await?.json)?,
            false => Screen::Stdout.show(&self.service.queries.answer(query, Depth::Terminal).await?.message)?,
        }
        Ok(())
    }

    async fn detach(&self, command: Command) -> Result<()> {
        let Some(id) = self.service.commands.ask(&self.me, request(command, None)).await?.run else {
            bail!("no run was started")
        };
        if !self.service.cluster.is_served().await? {
            Screen::Stderr
                .say("`loopbot serve` is not running, so this run waits for it, or for a terminal that runs steps.")?;
        }
        match self.options.json {
            true => self.query(&Query::Show { run: id.to_string() }).await,
            false => Ok(Screen::Stdout.text(&id.to_string())?),
        }
    }

    /// Starts a run and follows it, asking at its gates.
    pub async fn run(&self, command: Command) -> Result<Vec<RunTranscript>> {
        let signals = signals::listen()?;
        let accepted = self.service.commands.ask(&self.me, request(command, None)).await?;
        let Some(run) = accepted.run else { bail!("no run was started") };
        self.screen.show(&accepted.message)?;
        let printer = Printer::default();
        let prompt = Some(Prompt::new());
        Follower { service: &self.service, me: &self.me, run, screen: self.screen, signals, printer, prompt }
            .follow()
            .await
    }

    async fn decide(&self, command: Command) -> Result<bool> {
        let approves = matches!(command, Command::Approve { .. });
        let mut printed = None;
        if let Command::Approve { gate, .. } = &command
            && let Some((gate, card)) = self.service.queries.open_card(gate).await?
        {
            self.screen.show(&card).and_then(|()| self.screen.text(""))?;
            printed = Some(gate);
        }
        let accepted = self.service.commands.ask(&self.me, request(command, printed)).await?;
        if accepted.receipt == Receipt::ConfirmFirst {
            Screen::Stderr.show(&accepted.message)?;
            return Ok(false);
        }
        self.screen.show(&accepted.message)?;
        let transcripts = self.carry_on(accepted.run).await?;
        if self.options.json {
            Screen::Stdout.json(&json!({"run": accepted.run, "message": accepted.message.to_string()}))?;
        }
        Ok(!approves
            || transcripts
                .first()
                .is_none_or(|transcript| !transcript.run.state.is_over() || transcript.run.state.is_success()))
    }

    /// If no service is running, this terminal runs the steps that a decision has unblocked.
    async fn carry_on(&self, run: Option<RunId>) -> Result<Vec<RunTranscript>> {
        if self.service.cluster.is_served().await? {
            return Ok(Vec::new());
        }
        let Some(run) = run else { return Ok(Vec::new()) };
        // A line that has been left out of the config may be the one that says how a host is reached.
        if self.service.base.config().is_stale {
            Screen::Stderr.say("Any steps that this run has left must wait until the config is mended.")?;
            return Ok(Vec::new());
        }
        let signals = signals::listen()?;
        let printer = Printer::from_now(&self.service.queries.transcripts(run).await?);
        let follower =
            Follower { service: &self.service, me: &self.me, run, screen: self.screen, signals, printer, prompt: None };
        let transcripts = follower.follow().await?;
        self.print_next_steps(&transcripts).await.map(|()| transcripts)
    }

    /// Says where each report is, and how to go on with what has not ended.
    async fn print_next_steps(&self, transcripts: &[RunTranscript]) -> Result<()> {
        for RunTranscript { run, cards, applied_a_plan, .. } in transcripts {
            if run.state.is_over() && *applied_a_plan {
                self.screen.text(&format!("Report: {}", self.service.write_report(run.name.id).await?.display()))?;
            }
            let name = &run.name;
            let id = run.name.id.short();
            match (run.state, cards.iter().find(|card| card.is_open)) {
                (_, Some(card)) => self.screen.say(format!(
                    "\n{name} is waiting. Decide it with `loopbot approve {0}` or `loopbot reject {0}`.",
                    card.gate
                ))?,
                (RunState::Waiting, None) => {
                    self.screen.say(format!("\n{name} is waiting. See `loopbot show {id}`."))?
                }
                (RunState::Running, None) => {
                    self.screen.say(format!("\n{name} has not ended. It goes on under `loopbot serve`."))?
                }
                _ => {}
            }
        }
        Ok(())
    }
}
