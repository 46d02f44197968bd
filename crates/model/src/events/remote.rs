//! Jobs that run on workers: which queue takes each, and what goes there and comes back.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::is_named;
use crate::{
    CommandWork, Config, Files, HostName, Job, JobId, JobResult, Loop, QueueName, Sha256, Snapshot, SnapshotFile,
    StepId, Subject,
};

/// What a run remembers of a job that a worker has, so that any process can go on waiting for it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dispatch {
    pub job: JobId,
    pub step: StepId,
    pub host: Option<HostName>,
    pub queue: QueueName,
    pub is_a_step: bool,
    pub uses_files: bool,
}

/// Everything that a worker is told about a job. Temporal stores this, so it holds the names of secrets but no values.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RemoteJob {
    pub job: Job,
    pub idempotent: bool,
    pub snapshot: Snapshot,
    pub files: Files,
    /// The path that `run.dir` was rendered as in the job's `env` and prompt.
    pub run_dir: PathBuf,
    /// Where an agent reports to the bot.
    pub reply_to: QueueName,
}

/// What a worker sends back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RemoteResult {
    pub result: JobResult,
    pub log: Option<SnapshotFile>,
    pub files: Files,
}

/// What a worker says of a job that is still running.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobProgress {
    /// A counter that grows whenever the job prints.
    pub changes: u64,
    pub tail: String,
}

/// The approval that a command rests on, for a worker to check.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ApprovalProof {
    pub sha256: Sha256,
    pub subject: Subject,
    /// The command's index in [`Plan::sequence`](crate::Plan::sequence), from 0.
    pub position: usize,
}

impl RemoteJob {
    /// In base64, a little more than this fits in Temporal's 2 MiB, together with a log or a loop's own files.
    pub const MOST_FILE_BYTES: u64 = 768 * 1024;
}

impl RemoteResult {
    pub fn of(result: JobResult) -> Self {
        Self { result, log: None, files: Files::new() }
    }
}

impl CommandWork {
    /// Whether this command is, byte for byte, the one at its position in the approved plan, and was approved for this
    /// queue.
    pub fn is_approved_for(&self, queue: &QueueName) -> bool {
        let Some(ApprovalProof { sha256, subject, position }) = self.approval_proof.as_deref() else { return false };
        subject.sha256() == *sha256
            && subject.offer.as_ref().is_some_and(|offer| {
                offer.queue.as_ref() == Some(queue)
                    && offer.destination == self.destination
                    && offer.plan.env.iter().eq(self.env.iter().filter(|(name, _)| !name.starts_with("LOOP_")))
                    && offer.plan.sequence().nth(*position).is_some_and(|(_, text)| text == self.text)
            })
    }
}

impl QueueName {
    pub const HELP: &str = "Use up to 64 letters, digits, `.`, `_` and `-`, and do not start with `loopbot-`.";

    /// Parses a queue's name. Names that start with `loopbot-` are reserved for the bot's own queues.
    pub fn read(name: &str) -> Option<Self> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        (is_plain && (1..=64).contains(&name.len()) && !name.starts_with("loopbot-")).then(|| name.into())
    }
}

impl Config {
    pub fn queues_of_host<'a>(&'a self, name: &'a HostName) -> impl Iterator<Item = &'a QueueName> {
        let groups = self.hosts.get(name).map_or(&[][..], |host| &host.groups);
        self.queues.iter().filter(move |(_, named)| is_named(name.as_str(), groups, named)).map(|(queue, _)| queue)
    }

    pub fn uses_workers(&self, manifest: &Loop) -> bool {
        let has_a_queue = |host: &HostName| self.queues_of_host(host).next().is_some();
        manifest.queue.is_some() || self.hosts_in(&manifest.hosts).iter().any(has_a_queue)
    }

    /// Returns the queue for work on this host, or on no host. `None` means the bot's own machine.
    pub fn queue_of(&self, manifest: &Loop, host: Option<&HostName>) -> Option<QueueName> {
        host.and_then(|host| self.queues_of_host(host).next()).or(manifest.queue.as_ref()).cloned()
    }
}
