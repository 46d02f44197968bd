//! The verbs that a chat also has, at a terminal.

pub mod completions;
mod follow;
mod narrator;
pub mod progress;
mod prompt;
pub mod screen;
mod stand_in;

use std::sync::Arc;

use anyhow::{Result, bail};
use loopbot_chat::command::{Command, Look};
use loopbot_model::{Account, GateId, Receipt, Refusal, RunId, RunState, Via};
use loopbot_service::{Depth, Request, Service, Setup, Story};
use nix::unistd::{Uid, User};
use serde_json::json;

use self::follow::Follower;
use self::narrator::Narrator;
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
    /// For words, which make way for JSON.
    screen: Screen,
}

/// From the process's real user id, since anyone can set `USER`.
pub fn os_user() -> String {
    let uid = Uid::current();
    User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

fn request(command: Command, printed: Option<GateId>) -> Request {
    let decides = !matches!(
        command,
        Command::Run { .. } | Command::Stop { .. } | Command::Pause { .. } | Command::Demote { .. } | Command::Look(_)
    );
    let request = Request::Typed { command, printed };
    if decides { from_a_person(request) } else { request }
}

fn from_a_person(request: Request) -> Request {
    match loopbot_runner::inside_a_step() {
        true => Request::Refused { attempt: request.attempt(), why: Refusal::InsideStep },
        false => request,
    }
}

impl Terminal {
    pub async fn open(setup: Setup, options: Options) -> Result<Self> {
        let (me, screen) =
            (Account { via: Via::Cli, id: os_user() }, if options.json { Screen::Stderr } else { Screen::Stdout });
        Ok(Self { service: Service::open(setup).await?, me, options, screen })
    }

    /// Whether it went well.
    pub async fn perform(&self, command: Command) -> Result<bool> {
        if !matches!(command, Command::Look(_)) && !self.service.directory().is_stale {
            self.service.catch_up().await?;
        }
        match command {
            Command::Look(look) => self.look(&look).await.map(|()| true),
            Command::Run { .. } if self.options.detach => self.detach(command).await.map(|()| true),
            Command::Run { .. } => {
                let stories = self.run(command).await?;
                self.sign_off(&stories).await?;
                let Some(story) = stories.first() else { return Ok(false) };
                if self.options.json {
                    self.look(&Look::Show { run: story.run.name.id.to_string() }).await?;
                }
                Ok(story.run.state.is_success())
            }
            _ => self.decide(command).await,
        }
    }

    pub fn service(&self) -> &Service {
        &self.service
    }

    async fn look(&self, look: &Look) -> Result<()> {
        match self.options.json {
            true => Screen::Stdout.json(&self.service.look(look, Depth::Json).await?.json)?,
            false => Screen::Stdout.show(&self.service.look(look, Depth::Terminal).await?.message)?,
        }
        Ok(())
    }

    async fn detach(&self, command: Command) -> Result<()> {
        let Some(id) = self.service.ask(&self.me, request(command, None)).await?.run else {
            bail!("no run was started")
        };
        if !self.service.is_served().await? {
            Screen::Stderr
                .say("`loopbot serve` is not running, so this run waits for it, or for a terminal that runs steps.")?;
        }
        match self.options.json {
            true => self.look(&Look::Show { run: id.to_string() }).await,
            false => Ok(Screen::Stdout.text(&id.to_string())?),
        }
    }

    /// Starts a run and follows it, asking at its gates.
    pub async fn run(&self, command: Command) -> Result<Vec<Story>> {
        let signals = signals::listen()?;
        let handled = self.service.ask(&self.me, request(command, None)).await?;
        let Some(run) = handled.run else { bail!("no run was started") };
        self.screen.show(&handled.message)?;
        let (narrator, prompt) = (Narrator::default(), Some(Prompt::new()));
        Follower { service: &self.service, me: &self.me, run, screen: self.screen, signals, narrator, prompt }
            .follow()
            .await
    }

    async fn decide(&self, command: Command) -> Result<bool> {
        let approves = matches!(command, Command::Approve { .. });
        let mut printed = None;
        if let Command::Approve { gate, .. } = &command
            && let Some((gate, card)) = self.service.open_card(gate).await?
        {
            self.screen.show(&card).and_then(|()| self.screen.text(""))?;
            printed = Some(gate);
        }
        let handled = self.service.ask(&self.me, request(command, printed)).await?;
        if handled.receipt == Receipt::ConfirmFirst {
            Screen::Stderr.show(&handled.message)?;
            return Ok(false);
        }
        self.screen.show(&handled.message)?;
        let stories = self.carry_on(handled.run).await?;
        if self.options.json {
            Screen::Stdout.json(&json!({"run": handled.run, "message": handled.message.to_string()}))?;
        }
        Ok(!approves || stories.first().is_none_or(|story| !story.run.state.is_over() || story.run.state.is_success()))
    }

    /// With no service, whatever a decision has set free is done here.
    async fn carry_on(&self, run: Option<RunId>) -> Result<Vec<Story>> {
        if self.service.is_served().await? {
            return Ok(Vec::new());
        }
        let Some(run) = run else { return Ok(Vec::new()) };
        // A line that has been left out of the config may be the one that says how a host is reached.
        if self.service.directory().is_stale {
            Screen::Stderr.say("Any steps that this run has left must wait until the config is mended.")?;
            return Ok(Vec::new());
        }
        let (signals, narrator) = (signals::listen()?, Narrator::from_now(&self.service.stories(run).await?));
        let follower = Follower {
            service: &self.service,
            me: &self.me,
            run,
            screen: self.screen,
            signals,
            narrator,
            prompt: None,
        };
        let stories = follower.follow().await?;
        self.sign_off(&stories).await.map(|()| stories)
    }

    /// Says where each report is, and how to go on with what has not ended.
    async fn sign_off(&self, stories: &[Story]) -> Result<()> {
        for Story { run, cards, applied_a_plan, .. } in stories {
            if run.state.is_over() && *applied_a_plan {
                self.screen.text(&format!("Report: {}", self.service.write_report(run.name.id).await?.display()))?;
            }
            let (name, id) = (&run.name, run.name.id.short());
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
