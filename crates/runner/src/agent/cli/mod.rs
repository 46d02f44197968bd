//! An agent that is a program: it gets a home of its own and the job's tools, and is followed until it ends.

mod claude;
mod codex;
mod follow;
mod home;
mod plain;
mod session;
mod tally;

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use loopbot_model::{Exit, text};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, Command};
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::claude::Claude;
pub(super) use self::codex::Codex;
use self::follow::Follower;
use self::home::Home;
pub(crate) use self::home::remove_homes;
pub(super) use self::plain::Plain;
use self::tally::Tally;
use super::answer::Answer;
use super::retry::FailedCall;
use super::supervisor::Supervisor;
use super::tools::Toolbox;
use super::{Question, mcp};
use crate::exec::environment;
use crate::exec::process::Process;

/// How one kind of program is started, and what its output means.
pub(super) trait Program {
    /// Adds the program's arguments and variables to `command`, and returns the text for its stdin.
    fn prepare(&mut self, command: &mut Command, launch: &Launch) -> Result<String, Exit>;

    /// Handles a line of stdout.
    fn parse_line(&mut self, line: &str, tally: &mut Tally) -> Vec<Event>;

    /// Handles a piece of stderr. The caller logs it in any case.
    fn log_stderr(&mut self, _: &str) -> Option<Event> {
        None
    }

    /// Collects what the program reports in other ways than by printing. This is called often.
    fn poll(&mut self, _: &mut Tally) -> Vec<Event> {
        Vec::new()
    }

    /// Returns the result once the program has exited by itself, or `None` if it gave neither an answer nor a reason.
    fn outcome(&mut self, status: ExitStatus, tally: &mut Tally, question: &Question) -> Option<Result<Answer, Exit>>;
}

pub(super) struct Launch<'a> {
    question: &'a Question<'a>,
    home: &'a Home,
    mcp_url: &'a str,
    tools: Vec<String>,
}

pub(super) enum Event {
    /// The model has replied, and the tally has counted it.
    Replied,
    /// A call failed, and the program means to try again.
    Retrying(FailedCall),
    /// The program will wait this long after a 429. The 429 itself is reported as `Retrying`, earlier or later.
    Waiting(Duration),
    /// The model called a tool that is not one of the job's, so the bot was never asked.
    Stray { tool: String, arguments: Value },
    /// The program must be stopped, for this reason.
    Unfit(String),
}

pub(super) async fn ask(
    mut program: impl Program,
    question: &Question<'_>,
    tools: &mut Toolbox<'_>,
    supervisor: &mut Supervisor,
) -> Result<Answer, Exit> {
    let Question { job, work, .. } = question;
    let no_command = || Exit::NotStarted(format!("set `command` under `[agents.{}]`", work.agent.name));
    let (name, first_arguments) = work.agent.command.split_first().ok_or_else(no_command)?;
    let home = Home::make(job.id)?;
    let server = mcp::Server::start(tools.specs(), &question.mcp_token).await;
    let mut server = server.map_err(|error| Exit::NotStarted(format!("its tools cannot be served: {error}")))?;

    let mut command = Command::new(name);
    command.args(first_arguments).env_clear().envs(environment::for_an_agent());
    let names = tools.specs().into_iter().map(|spec| spec.name).collect();
    let stdin = program.prepare(&mut command, &Launch { question, home: &home, mcp_url: &server.url, tools: names })?;
    command.env(environment::JOB_ID, job.id.to_string());
    command.env(mcp::URL_VARIABLE, &server.url).env(mcp::TOKEN_VARIABLE, question.mcp_token.expose_secret());
    home.apply_to(&mut command);

    let tally = Tally::new(question.instructions.len() + question.prompt.len(), work.agent.price);
    supervisor.meter(tally.next()).await?;
    supervisor.note(&format!("starting {name}")).await;
    let mut process =
        Process::spawn(&mut command, Stdio::piped()).map_err(|error| not_started(name, question, &error))?;
    let _feeding = AbortOnDropHandle::new(tokio::spawn(feed(process.take_stdin(), stdin)));

    let mut follower = Follower::new(program, tally, question, tools, supervisor);
    let outcome = match follower.follow(&mut process, &mut server).await {
        Ok(status) => follower.outcome(status).unwrap_or_else(|| Err(silent(name, status, &follower.stderr_tail()))),
        Err(exit) => Err(exit),
    };
    follower.end(process).await;
    home.remove().await;
    outcome
}

/// Feeds text to the program's parsers as both stdout and stderr, for the fuzzer.
pub(super) fn parse_all(mut program: impl Program, said: &str) {
    let mut tally = Tally::new(0, None);
    said.lines().for_each(|line| _ = program.parse_line(line, &mut tally));
    program.log_stderr(said);
}

async fn feed(stdin: Option<ChildStdin>, text: String) {
    if let Some(mut stdin) = stdin
        && let Err(error) = stdin.write_all(text.as_bytes()).await
    {
        tracing::debug!(%error, "an agent's program has stopped reading; its exit will say why");
    }
}

fn not_started(name: &str, question: &Question, error: &io::Error) -> Exit {
    let agent = &question.work.agent.name;
    Exit::NotStarted(match error.kind() {
        io::ErrorKind::NotFound => {
            format!("there is no program `{name}`; install it, or set `command` under `[agents.{agent}]`")
        }
        _ => format!("{name}: {error}"),
    })
}

fn silent(name: &str, status: ExitStatus, stderr_tail: &str) -> Exit {
    let name = text::one_line(name.rsplit('/').next().unwrap_or(name), 40);
    let ended = match status.code() {
        Some(0) => "exited without a result".into(),
        Some(code) => format!("exited with {code}"),
        None => format!("was killed ({status})"),
    };
    let colon = if stderr_tail.is_empty() { "" } else { ": " };
    Exit::NoAnswer(format!("`{name}` {ended}{colon}{stderr_tail}"))
}
