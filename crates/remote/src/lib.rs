//! Takes a job to a worker through Temporal, and brings its result back.
//!
//! It never knows what a job does, or the store. Without the `temporal` feature it is only these traits.

#[cfg(feature = "temporal")]
mod temporal;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use loopbot_model::{AgentReport, JobId, JobProgress, QueueName, RemoteJob, RemoteResult};
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;
use url::Url;

pub const IS_BUILT: bool = cfg!(feature = "temporal");
pub const UNBUILT: &str = "this loopbot was built without Temporal. Build it with `--features temporal`.";
/// Temporal takes 2 MiB in one message.
pub const MOST_BYTES: usize = 2_000_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// With `https`, the link is encrypted.
    pub address: Url,
    pub namespace: String,
    /// The certificate authorities to trust instead of the system's.
    pub ca_file: Option<PathBuf>,
    /// A certificate and its key, to show the server.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// Sets up the client for Temporal, without calling it yet.
pub fn queues(settings: Settings, api_key: Option<SecretString>) -> Result<Arc<dyn Queues>, String> {
    #[cfg(feature = "temporal")]
    return Ok(Arc::new(temporal::Temporal::new(settings, api_key)));
    #[cfg(not(feature = "temporal"))]
    {
        drop((settings, api_key));
        Err(UNBUILT.into())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DispatchError {
    /// The dispatch surely failed, so no worker will ever get the job.
    Failed(String),
    /// Temporal's answer was lost, so the job may or may not have been dispatched.
    Unknown(String),
    /// The job's id has already been used, which can happen after a restore.
    Again,
}

/// How a job stands.
#[derive(Debug, Clone, PartialEq)]
pub enum JobStatus {
    Waiting,
    Running(JobProgress),
    Done(Box<RemoteResult>),
    /// No worker took the job in time, and it will not start.
    NoWorker,
    /// The job was cancelled before it started.
    Cancelled,
    /// The job may have started, and no more will be heard of it.
    Lost(String),
    /// The job was never dispatched, or Temporal has forgotten it.
    Unheard,
}

/// What [`Queues::wait`] last saw of a job.
#[derive(Debug, Default, Clone)]
pub struct Bookmark {
    pub execution: String,
    pub token: Vec<u8>,
}

/// The bot's and the workers' calls to Temporal. Each error is a phrase that reads as a sentence after "Temporal".
#[async_trait]
pub trait Queues: Send + Sync {
    /// Sends a job to a queue, with no retries. It goes under the job's id, which Temporal accepts only once.
    async fn dispatch(&self, queue: &QueueName, order: &RemoteJob) -> Result<(), DispatchError>;

    /// Uses the job's id up, unless it has been dispatched. From then on, nothing can dispatch it late.
    async fn close(&self, job: JobId) -> Result<(), String>;

    /// Returns when something has changed since `bookmark`, or after a few seconds.
    async fn wait(&self, job: JobId, bookmark: &mut Bookmark) -> Result<JobStatus, String>;

    async fn cancel(&self, job: JobId) -> Result<(), String>;

    /// Lists the workers that have asked this queue for work in the last few minutes.
    async fn workers(&self, queue: &QueueName) -> Result<Vec<String>, String>;

    /// For the bot: takes what agents report from any worker, until `stop`.
    async fn listen(
        &self,
        queue: &QueueName,
        handler: Arc<dyn ReportHandler>,
        stop: CancellationToken,
    ) -> Result<(), String>;

    /// For a worker: takes jobs until `stop`, and returns once they have ended.
    async fn work(
        &self,
        queue: &QueueName,
        handler: Arc<dyn JobHandler>,
        stop: CancellationToken,
    ) -> Result<(), String>;
}

#[async_trait]
pub trait ReportHandler: Send + Sync {
    /// Takes a report, and returns whether the agent may go on. The `nth` report of a job may come twice.
    async fn hear(&self, job: JobId, nth: u64, report: AgentReport) -> Result<bool, String>;
}

#[async_trait]
pub trait JobHandler: Send + Sync {
    async fn perform(&self, order: RemoteJob, link: Arc<dyn BotLink>) -> RemoteResult;
}

/// The link from a job on a worker back to the bot.
#[async_trait]
pub trait BotLink: Send + Sync {
    /// Checks with Temporal at once that the job is still this worker's. Returns whether the bot wants the job ended.
    async fn confirm(&self) -> Result<bool, String>;

    /// Sends a heartbeat. A job that sends none for long is taken for lost.
    async fn beat(&self, progress: JobProgress);

    /// Waits until the bot wants the job ended, or has given it up.
    async fn cancelled(&self);

    /// Sends an agent's report to the bot, and returns whether the agent may go on.
    async fn report(&self, report: AgentReport) -> Result<bool, String>;
}
