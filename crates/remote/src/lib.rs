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
    /// Instead of the system's authorities.
    pub ca_file: Option<PathBuf>,
    /// A certificate and its key, to show the server.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// Makes no call.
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
    /// No worker will ever get it.
    Surely(String),
    /// The answer was lost.
    Perhaps(String),
    /// Its id has been used, as it may have been before a restore.
    Again,
}

/// How a job stands.
#[derive(Debug, Clone, PartialEq)]
pub enum JobStatus {
    Waiting,
    Running(JobProgress),
    Done(Box<RemoteResult>),
    /// It waited too long, and will not start.
    NoWorker,
    /// Before it started.
    Cancelled,
    /// It may have started, and no more will be heard of it.
    Lost(String),
    /// It was never dispatched, or Temporal has forgotten it.
    Unheard,
}

/// What [`Queues::wait`] last saw of a job.
#[derive(Debug, Default, Clone)]
pub struct Bookmark {
    pub execution: String,
    pub token: Vec<u8>,
}

/// Each error is words, to follow "Temporal".
#[async_trait]
pub trait Queues: Send + Sync {
    /// Under its job's id, which Temporal takes only once, and with no retries.
    async fn dispatch(&self, queue: &QueueName, order: &RemoteJob) -> Result<(), DispatchError>;

    /// Uses the job's id up, unless it has been dispatched. From then on, nothing can dispatch it late.
    async fn close(&self, job: JobId) -> Result<(), String>;

    /// Returns when something has changed since `bookmark`, or after a few seconds.
    async fn wait(&self, job: JobId, bookmark: &mut Bookmark) -> Result<JobStatus, String>;

    async fn cancel(&self, job: JobId) -> Result<(), String>;

    /// Those that have asked this queue for work in the last few minutes.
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
    /// Whether the agent may go on. The `nth` report of a job may come twice.
    async fn hear(&self, job: JobId, nth: u64, report: AgentReport) -> Result<bool, String>;
}

#[async_trait]
pub trait JobHandler: Send + Sync {
    async fn perform(&self, order: RemoteJob, link: Arc<dyn BotLink>) -> RemoteResult;
}

/// From a job on a worker, back to the bot.
#[async_trait]
pub trait BotLink: Send + Sync {
    /// Asks Temporal, now, whether the job is still this worker's. Gives whether the bot wants it ended.
    async fn confirm(&self) -> Result<bool, String>;

    /// A job that goes without this for long is taken for lost.
    async fn beat(&self, headway: JobProgress);

    /// The bot wants it ended, or has given it up.
    async fn cancelled(&self);

    /// Whether the agent may go on.
    async fn report(&self, report: AgentReport) -> Result<bool, String>;
}
