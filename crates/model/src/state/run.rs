//! The whole state of one run. A waiting run is only a row in the store, and holds nothing in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Actor, AgentJob, AgentProgress, Answered, Artifact, Attribution, Blocker, CowList, CowValue, Diff, Dispatch,
    Ending, Finding, FindingId, Gate, GateId, Handled, HostName, Inspection, JobId, Lookup, Loop, LoopName, Output,
    Params, Ran, Reason, RunId, RunState, Sha256, StepId, Timestamp, Trigger, Usage,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub loop_name: LoopName,
    /// The run's number within its loop, from 1.
    pub number: u32,
    pub trigger: Trigger,
    /// What a webhook sent.
    pub body: Option<Arc<serde_json::Value>>,
    /// The findings to work on first, even if they are snoozed. For a rollback, this is the finding that the failed
    /// plan was for.
    pub focus: Vec<FindingId>,
    /// For a rollback, the run whose plan failed.
    pub parent: Option<RunName>,
    pub params: Params,
    /// Who typed the params, if they were taken over from an earlier run. See [`Run::typist`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub typed_by: Option<Actor>,
    /// The loop's `hosts`, as they were when the run started.
    pub hosts: CowValue<BTreeSet<HostName>>,
    /// The hosts and groups that a person has kept this run to. `hosts` then has only those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_to: Option<Vec<String>>,
    /// This is set if the run answers a question.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<Box<crate::Question>>,
    pub started_at: Timestamp,

    /// A step that is not here has not been reached, in this round.
    pub steps: BTreeMap<StepId, Progress>,
    /// The results that expressions read. A step's result stays until the step is reached again.
    pub results: BTreeMap<StepId, CowValue<StepResult>>,
    /// The finished items of each `for_each` that was cut short, so that Extend does not run them twice.
    pub finished_items: BTreeMap<StepId, Vec<Attempt>>,
    /// Every version of every gate, oldest first.
    pub gates: CowList<Gate>,
    /// The artifacts of gates that have yet to open.
    pub frozen: BTreeMap<StepId, Vec<Artifact>>,
    /// The steps that are about to start, and for which their gates' artifacts have been put back.
    pub restored_for: BTreeSet<StepId>,
    pub feedback: Vec<Feedback>,
    /// How many rounds have started so far, in all of the run's repeats.
    pub rounds: u32,
    /// The round that each repeat last started.
    pub last_round: BTreeMap<StepId, u32>,
    pub extensions: Vec<Extension>,
    /// The serial of the run's newest job.
    pub jobs: u32,
    /// The run's jobs that have been sent to workers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dispatched: Vec<Dispatch>,
    /// The steps, each with its host, whose last job no worker took.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unserved: BTreeSet<(StepId, Option<HostName>)>,
    pub clock: WallClock,
    pub stalled: BTreeSet<JobId>,
    /// What the loop's intake will count as handled, if this run succeeds.
    pub taken: Option<Handled>,
    /// Whether the run has had something to tell people.
    #[serde(rename = "has_spoken")]
    pub has_posted: bool,
    /// The last lines of the newest job whose output was meant for people.
    pub last_lines: String,

    /// The jobs of the run's agents, oldest first.
    #[serde(rename = "consultations")]
    pub agent_jobs: Vec<AgentJob>,
    pub answers: Vec<Answered>,
    /// Whether an agent has been allowed to write in the worktree. From then on, whatever runs there is sandboxed.
    pub is_edited: bool,
    /// The worktree's change so far.
    pub diff: Option<Diff>,

    pub inspected_at: Option<Timestamp>,
    /// When each host last gave its complete set of findings. A host is left out if its latest answer was not complete.
    pub checked: CowValue<BTreeMap<HostName, Timestamp>>,
    /// The loop's findings as this run has seen them, worst first. A run that takes alerts keeps only those that it has
    /// been sent or has worked on.
    pub findings: CowValue<Vec<RunFinding>>,
    /// The findings that were missing from an inspection whose params differ from those that found them. They are gone
    /// for this run, but stay open for the loop.
    pub cleared: CowValue<BTreeSet<FindingId>>,
    /// The sources and machines whose latest answer was partial.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub partial: BTreeSet<(String, Option<HostName>)>,
    pub claims: Vec<FindingClaim>,

    /// Whether the run has work that the deciding process was not allowed to start.
    pub due: bool,
    /// Whether a step waits for a free slot, because too many steps are running.
    pub queued: bool,
    /// Once set, no step starts, and the run ends when what is in progress has finished.
    pub ending: Option<Ending>,
    /// If this is set, work in progress is cut short too. It holds the reason.
    pub interrupt: Option<String>,
    /// This is set once all other steps are over, and those with `finally` may run.
    #[serde(rename = "wind_up")]
    pub final_steps: Option<FinalSteps>,
    pub ended_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinalSteps {
    Going,
    Stopped,
}

/// How people refer to a run: `host-health #12`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunName {
    pub id: RunId,
    pub loop_name: LoopName,
    pub number: u32,
}

impl fmt::Display for RunName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} #{}", self.loop_name, self.number)
    }
}

/// A run, as a line in a list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunSummary {
    pub name: RunName,
    pub is_rollback: bool,
    pub state: RunState,
    pub reason: Option<Reason>,
    /// Only a model says that its goal holds.
    pub is_judged: bool,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}

/// A person's decision to give a run its budget again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extension {
    pub by: Actor,
    pub at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// A task is running, with one attempt for each machine or item.
    Working(CowList<Attempt>),
    /// A gate is reading its artifacts.
    Freezing(Option<JobId>),
    /// A gate is finding out where its plan would run.
    Resolving(Option<JobId>),
    /// A gate is finding out the same for each host of a rollout.
    LookingUp(CowList<Lookup>),
    Asking,
    /// An approved gate is putting its artifacts back as they were shown.
    Restoring(Option<JobId>),
    Applying,
    Repeating(Round),
    Done,
    /// A repeat whose `until` held, after this many rounds.
    GoalMet(u32),
    /// The step was skipped by its own `if`. The steps that need it still run.
    Skipped,
    /// The step is a gate that did not approve, or comes after one. The steps that need it are held too.
    Held(Hold),
    Failed,
}

impl Progress {
    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Done | Self::GoalMet(_) | Self::Skipped | Self::Held(_) | Self::Failed)
    }
}

/// Why a step is held. If several reasons apply, the first in this order is reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    Rejected,
    SuggestOnly,
    AlreadyAsked,
    Snoozed,
    NoPlan,
    Skipped,
    /// The gate's `plan` step was skipped by its `if`, and the loop may have another that fits.
    OtherPlan,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub host: Option<HostName>,
    /// The item of a `for_each` that this attempt works on.
    pub item: Option<Item>,
    /// Only an agent step uses this.
    #[serde(rename = "inquiry")]
    pub agent_progress: AgentProgress,
    pub retries: u32,
    /// How often a crash has cut this attempt off.
    pub crashes: u32,
    /// Set once an inspection has started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inspection: Option<Inspection>,
    /// When the host answered. This is set only while its findings wait for those of the other hosts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered_at: Option<Timestamp>,
    pub state: AttemptState,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    /// Items are numbered from 1.
    pub number: usize,
    pub value: serde_json::Value,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptState {
    Ready,
    RetryAt(Timestamp),
    Running(JobId),
    Ended(Box<Ran>),
}

/// Where a repeat is, and what its brakes remember.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Round {
    pub number: u32,
    /// A finding or a file has changed in this round.
    pub changed: bool,
    pub last_outputs: Option<Sha256>,
    pub same_rounds: u32,
    pub idle_rounds: u32,
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct StepResult {
    pub ok: bool,
    pub skipped: bool,
    pub exit_code: Option<i32>,
    /// This is `None` if nothing reads the stdout, or it was too long to keep.
    pub stdout: Option<String>,
    pub output: Option<Output>,
    /// A digest of everything that the step printed or showed, for the repetition brake.
    pub fingerprint: Option<Sha256>,
    /// Where the step ran, if it has a `host`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<HostName>,
    /// The result on each host, for a step with `each_host`.
    pub hosts: BTreeMap<HostName, StepResult>,
    /// The result of each item in order, for a step with `for_each`.
    pub items: Option<Vec<StepResult>>,
    #[serde(rename = "credit")]
    pub attribution: Option<Attribution>,
}

/// The push-backs of one gate, in this round.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Feedback {
    pub gate: StepId,
    /// The notes of the newest push-back.
    pub notes: String,
    pub count: u32,
}

/// Time spent working. Waiting for people, and downtime, are not counted.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct WallClock {
    pub spent: Duration,
    pub running_since: Option<Timestamp>,
}

/// A finding, as one run knows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunFinding {
    pub id: FindingId,
    pub finding: Finding,
    pub open: bool,
    pub snoozed: bool,
    /// Whether this run has posted the finding as a change.
    pub is_news: bool,
    /// How this run's try at the finding ended. A run tries each finding once.
    pub tried: Option<Tried>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tried {
    Rejected,
    Suggested,
    NoPlan(String),
    /// The finding's round ran to the end, with or without a plan that passed.
    Attempted,
}

/// What `findings.next` stands for, until the round ends.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FindingClaim {
    /// The repeat whose round made the claim, or `None` outside any repeat.
    pub repeat: Option<StepId>,
    pub finding: FindingId,
}

impl Run {
    /// Returns who typed the run's params. After Run again, that need not be who started it.
    pub fn typist(&self) -> Option<&Actor> {
        self.typed_by.as_ref().or(self.trigger.person())
    }

    pub fn new(name: RunName, trigger: Trigger, params: Params, hosts: BTreeSet<HostName>, now: Timestamp) -> Self {
        Self {
            id: name.id,
            loop_name: name.loop_name,
            number: name.number,
            trigger,
            body: None,
            focus: Vec::new(),
            parent: None,
            params,
            typed_by: None,
            hosts: hosts.into(),
            kept_to: None,
            question: None,
            started_at: now,
            steps: BTreeMap::new(),
            results: BTreeMap::new(),
            finished_items: BTreeMap::new(),
            gates: CowList::default(),
            frozen: BTreeMap::new(),
            restored_for: BTreeSet::new(),
            feedback: Vec::new(),
            rounds: 0,
            last_round: BTreeMap::new(),
            extensions: Vec::new(),
            jobs: 0,
            dispatched: Vec::new(),
            unserved: BTreeSet::new(),
            stalled: BTreeSet::new(),
            taken: None,
            has_posted: false,
            clock: WallClock::default(),
            last_lines: String::new(),
            agent_jobs: Vec::new(),
            answers: Vec::new(),
            is_edited: false,
            diff: None,
            inspected_at: None,
            checked: CowValue::default(),
            findings: CowValue::default(),
            cleared: CowValue::default(),
            partial: BTreeSet::new(),
            claims: Vec::new(),
            due: false,
            queued: false,
            ending: None,
            interrupt: None,
            final_steps: None,
            ended_at: None,
        }
    }

    pub fn name(&self) -> RunName {
        RunName { id: self.id, loop_name: self.loop_name.clone(), number: self.number }
    }

    pub fn summary(&self) -> RunSummary {
        let name = self.name();
        let is_rollback = self.parent.is_some();
        let started_at = self.started_at;
        let ended_at = self.ended_at;
        let is_judged = self.ended().is_some_and(|ending| ending.is_judged);
        RunSummary { name, is_rollback, state: self.state(), reason: self.reason(), is_judged, started_at, ended_at }
    }

    pub fn usage(&self) -> Usage {
        self.agent_jobs.iter().map(|each| each.usage).sum()
    }

    /// Whether a schedule or a webhook started the run, rather than a person. Such a run posts only what has changed.
    pub fn is_triggered(&self) -> bool {
        self.trigger.person().is_none()
    }

    /// Returns how many times over the run may use its budget: once, and once more for each extension.
    pub fn allowance(&self) -> u32 {
        self.extensions.iter().fold(1, |times, _| times + 1)
    }

    pub fn wall_clock_budget(&self, manifest: &Loop) -> Duration {
        manifest.budget.wall_clock.saturating_mul(self.allowance())
    }

    /// Returns how the run ended, or `None` if it has not ended yet.
    pub fn ended(&self) -> Option<&Ending> {
        self.ended_at.and(self.ending.as_ref())
    }

    pub fn reason(&self) -> Option<Reason> {
        self.ended().map(|ending| ending.reason)
    }

    pub fn state(&self) -> RunState {
        let needs_people =
            |gate: &Gate| gate.is_open() || gate.blocked_by.as_ref().is_some_and(|by| !matches!(by, Blocker::Plan(_)));
        let waits = |gate: &Gate| needs_people(gate) || gate.alert_due().is_some();
        let is_busy = self.due || self.queued || self.clock.running_since.is_some();
        match self.reason() {
            Some(reason) => reason.state(),
            None if !is_busy && self.gates.iter().any(waits) => RunState::Waiting,
            None => RunState::Running,
        }
    }

    pub fn gate(&self, id: &GateId) -> Option<&Gate> {
        self.gates.iter().find(|gate| gate.id == *id)
    }

    /// The newest version of a step's gate.
    pub fn gate_of(&self, step: &StepId) -> Option<&Gate> {
        self.cards().rfind(|gate| gate.step == *step)
    }

    pub fn open_gates(&self) -> impl Iterator<Item = &Gate> {
        self.gates.iter().filter(|gate| gate.is_open())
    }

    pub fn push_backs(&self, gate: &StepId) -> u32 {
        self.feedback.iter().find(|feedback| feedback.gate == *gate).map_or(0, |feedback| feedback.count)
    }

    pub fn open_findings(&self) -> impl Iterator<Item = &RunFinding> {
        self.findings.iter().filter(|seen| seen.open)
    }

    /// Whether a command of any plan has run, or may have.
    pub fn applied_a_plan(&self) -> bool {
        self.gates.iter().any(|gate| gate.commands_run().next().is_some())
    }

    /// The jobs of steps, and those of gates, that have started and not reported back.
    pub fn step_jobs(&self) -> Vec<(&StepId, JobId)> {
        let running = |attempt: &Attempt| if let AttemptState::Running(job) = attempt.state { Some(job) } else { None };
        let jobs = |progress: &Progress| match progress {
            Progress::Working(attempts) => attempts.iter().filter_map(running).collect(),
            Progress::LookingUp(lookups) => lookups.iter().filter_map(|lookup| lookup.job).collect(),
            Progress::Freezing(job) | Progress::Resolving(job) | Progress::Restoring(job) => {
                job.iter().copied().collect()
            }
            _ => Vec::new(),
        };
        self.steps.iter().flat_map(|(id, progress)| jobs(progress).into_iter().map(move |job| (id, job))).collect()
    }

    pub fn attempt_of(&self, job: JobId) -> Option<(&StepId, &Attempt)> {
        self.steps.iter().find_map(|(id, progress)| match progress {
            Progress::Working(attempts) => {
                Some((id, attempts.iter().find(|each| matches!(each.state, AttemptState::Running(own) if own == job))?))
            }
            _ => None,
        })
    }

    /// Every process of this run that has started and not reported back.
    pub fn open_jobs(&self) -> impl Iterator<Item = JobId> {
        let commands = self.gates.iter().flat_map(Gate::executions).filter(|each| each.ended.is_none());
        self.step_jobs().into_iter().map(|(_, job)| job).chain(commands.map(|each| each.job))
    }

    pub fn has_jobs(&self) -> bool {
        self.open_jobs().next().is_some()
    }

    pub fn dispatch_of(&self, job: JobId) -> Option<&Dispatch> {
        self.dispatched.iter().find(|each| each.job == job)
    }
}
