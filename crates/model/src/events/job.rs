//! One process that the engine asks for, and what came of it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Access, Agent, ApprovalProof, Artifact, Attribution, BuiltinInput, Checkout, Code, Destination, Diff, Findings,
    HostName, JobId, NoPlan, OutputKind, Plan, QueueName, Reach, Sandbox, Sha256, StepId, Tools,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub step: StepId,
    pub host: Option<HostName>,
    /// The queue that takes the job, or `None` if the job runs on the bot's machine.
    pub queue: Option<QueueName>,
    pub work: Work,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// Ask OpenSSH where a destination leads, without connecting.
    Resolve { target: String },
    /// Read these files of the run's folder, for a gate to show. It is an error if a file is in `working_dir` instead.
    Freeze { names: Vec<String>, working_dir: Option<PathBuf> },
    /// Put back any of these artifacts that has changed since it was approved.
    Restore { artifacts: Vec<Artifact> },
    /// A `run`, `script` or `builtin` step, on one machine.
    Step(Box<StepWork>),
    /// One answer from one agent, after however many calls of its tools.
    Agent(Box<AgentWork>),
    /// One command of an approved plan. Once it has begun, it is never cancelled.
    Command(CommandWork),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StepWork {
    pub code: Code,
    /// Set if the code is built in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub builtin_input: Option<BuiltinInput>,
    pub reach: Reach,
    /// Every variable except `LOOP_RUN_DIR` and `LOOP_DIR`, which only the runner knows.
    pub env: BTreeMap<String, String>,
    /// The names of more variables. Only the runner knows their values.
    pub secrets: Vec<String>,
    pub timeout: Duration,
    /// The folder to work in on the bot's machine, instead of the run's own folder.
    pub working_dir: Option<PathBuf>,
    pub output: Option<OutputKind>,
    /// The names that the step must write to `LOOP_OUTPUT`.
    pub outputs: Vec<String>,
    pub schema: Option<serde_json::Value>,
    /// Where to keep stdout, within the run's folder.
    pub artifact: Option<String>,
    /// Whether something reads `Ran::stdout`.
    pub keep_stdout: bool,
    /// Whether something reads `Ran::changed_files`.
    pub watch_files: bool,
    /// If this is set, a step on the bot's machine works in this checkout.
    pub checkout: Option<Checkout>,
    /// This is set once a model may have edited the checkout.
    pub sandbox: Option<Sandbox>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentWork {
    pub agent: Agent,
    /// The bot's own words: what the agent is for, and what form its answer takes.
    pub instructions: String,
    pub prompt: String,
    /// The timeout for the whole answer, including waits and tool calls.
    pub timeout: Duration,
    pub output: Option<OutputKind>,
    pub schema: Option<serde_json::Value>,
    /// Where to keep the answer, within the run's folder.
    pub artifact: Option<String>,
    /// The only hosts that the agent's tools may reach.
    pub hosts: BTreeMap<HostName, Reach>,
    pub tools: Tools,
    /// The bot's own `LOOP_*` names, for fixed commands and for a `command` agent.
    pub env: BTreeMap<String, String>,
    /// Only fixed commands get these secrets.
    pub secrets: Vec<String>,
    pub checkout: Option<Checkout>,
    /// With `Write`, the worktree is first put back to the checkout's commit, and the result has a `diff`.
    pub access: Access,
}

impl Work {
    /// Whether this work counts toward the limit on steps that run at once.
    pub fn is_a_step(&self) -> bool {
        matches!(self, Self::Step(_) | Self::Agent(_))
    }

    /// Whether this work can read or change the files in its run's folder.
    pub fn uses_files(&self) -> bool {
        match self {
            Self::Resolve { .. } => false,
            Self::Freeze { .. } | Self::Restore { .. } | Self::Agent(_) => true,
            Self::Step(step) => step.reach == Reach::Local || step.artifact.is_some(),
            Self::Command(command) => command.destination == Destination::Local,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommandWork {
    pub text: String,
    pub destination: Destination,
    /// The bot's own `LOOP_*` names, and the plan's `env`.
    pub env: BTreeMap<String, String>,
    /// The secrets that the plan's card named.
    pub secrets: Vec<String>,
    pub timeout: Duration,
    /// The proof of approval, which is set if the command goes to a worker.
    #[serde(rename = "warrant")]
    pub approval_proof: Option<Box<ApprovalProof>>,
    #[serde(default)]
    pub connection: Connection,
}

/// Which ssh connection an approved command uses. Only a precheck and the command after it share one, so that everything
/// after a change has to log in again.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Connection {
    #[default]
    Own,
    /// A new one, which is kept for the plan's first command.
    Kept,
    /// The precheck's, if that is still open.
    OfThePrecheck,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobResult {
    Resolved(Result<Destination, String>),
    /// The result of a `Freeze`, or of a `Restore`, which returns no files.
    Files(Result<Vec<Artifact>, String>),
    Ran(Box<Ran>),
    /// The process that had the job has gone, for this reason. The job may have started.
    Lost(String),
}

impl JobResult {
    /// Builds the result of a job that printed nothing.
    pub fn silent(exit: Exit) -> Self {
        Self::Ran(Box::new(Ran::silent(exit)))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ran {
    pub exit: Exit,
    /// The last lines of stdout and stderr together.
    pub tail: String,
    /// The stdout, if it was asked for and is no longer than [`Ran::MOST_STDOUT`]. For an agent this is its answer,
    /// whether or not that is valid.
    pub stdout: Option<String>,
    pub stdout_sha256: Sha256,
    /// The checked `output` of a step that exited with 0.
    pub output: Option<Output>,
    /// What is wrong with the output or the artifact of a step that exited with 0. Such a step has failed.
    pub problem: Option<String>,
    /// Whether any file in the working folder differs from before.
    pub changed_files: bool,
    /// For an agent that may write, the worktree's whole change. It is `None` if nothing has changed.
    pub diff: Option<Diff>,
    /// Who answered an agent step. The engine fills this in.
    #[serde(rename = "credit")]
    pub attribution: Option<Attribution>,
    /// The first jump host on the way to a host that did not answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jump_host: Option<String>,
}

impl Ran {
    pub const MOST_STDOUT: usize = 64 * 1024;

    /// Builds the result of a job that printed nothing.
    pub fn silent(exit: Exit) -> Self {
        let tail = String::new();
        let stdout_sha256 = Sha256::of("");
        Self {
            exit,
            tail,
            stdout: None,
            stdout_sha256,
            output: None,
            problem: None,
            changed_files: false,
            diff: None,
            attribution: None,
            jump_host: None,
        }
    }

    pub fn passed(&self) -> bool {
        self.exit == Exit::Code(0) && self.problem.is_none()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// The job was ended at its timeout.
    TimedOut,
    /// The bot ended the job.
    Cancelled,
    /// Nothing ran, because of trouble on the bot's side.
    NotStarted(String),
    /// Nothing ran, because the host did not answer.
    Unreachable(String),
    /// Nothing ran, because no worker took the job from this queue.
    NoWorker(QueueName),
    /// Nothing ran, because the approved destination resolves to this other address.
    Moved(String),
    /// An agent's provider or program failed.
    NoAnswer(String),
    /// An agent's key is missing, or its provider refused it.
    Denied(String),
    /// The job started, and nobody saw it end.
    Unknown(String),
}

impl Exit {
    pub fn may_have_run(&self) -> bool {
        !matches!(self, Self::NotStarted(_) | Self::Unreachable(_) | Self::NoWorker(_) | Self::Moved(_))
    }
}

/// Completes "the command ...".
impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(0) => write!(f, "passed"),
            Self::Code(code) => write!(f, "exited with {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
            Self::TimedOut => write!(f, "timed out"),
            Self::Cancelled => write!(f, "was ended by loopbot"),
            Self::NotStarted(why) => write!(f, "could not start: {why}"),
            Self::Unreachable(why) => write!(f, "did not start, as the host did not answer: {why}"),
            Self::NoWorker(queue) => write!(f, "did not start, as the queue {queue} has no worker"),
            Self::Moved(now) => write!(f, "did not start, as the host's address is now {now}"),
            Self::NoAnswer(why) => write!(f, "gave no answer: {why}"),
            Self::Denied(why) => write!(f, "was not let in: {why}"),
            Self::Unknown(why) => write!(f, "has an unknown outcome: {why}"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Output {
    Findings(Findings),
    Plan(Box<Plan>),
    NoPlan(NoPlan),
    Json(serde_json::Value),
}
