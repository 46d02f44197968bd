//! Each job is one standalone activity, whose id is the job's.

mod client;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use loopbot_model::{JobId, QueueName, RemoteJob};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use temporalio_client::tonic::Code;
use temporalio_common::protos::temporal::api::activity::v1::activity_execution_outcome::Value as Outcome;
use temporalio_common::protos::temporal::api::enums::v1::TimeoutType;
use temporalio_common::protos::temporal::api::failure::v1::Failure;
use temporalio_common::protos::temporal::api::failure::v1::failure::FailureInfo;
use temporalio_common::protos::temporal::api::workflowservice::v1::StartActivityExecutionRequest;
use tokio_util::sync::CancellationToken;

use self::client::{Server, in_words, payloads, span, unpack};
use crate::{Bookmark, DispatchError, JobHandler, JobStatus, MOST_BYTES, Queues, ReportHandler, Settings};

const JOB: &str = "loopbot-job";
/// A job's id is used up by sending it to this queue, on which no worker can listen.
const CLOSED: &str = "loopbot-closed";
/// The version of the [`Envelope`] format.
const FORMAT: u32 = 1;
/// A worker always takes a job at once, however busy, so this only has to cover its restart.
const TO_BE_TAKEN: Duration = Duration::from_secs(30);
const TO_BE_HEARD_FROM: Duration = Duration::from_secs(15);
/// Temporal needs a limit. The job's own timeout and its run's budget come long before.
const TO_END: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    order: T,
}

pub(crate) struct Temporal(Arc<Server>);

impl Temporal {
    pub fn new(settings: Settings, api_key: Option<SecretString>) -> Self {
        Self(Arc::new(Server::new(settings, api_key)))
    }
}

fn ended(failure: Failure) -> JobStatus {
    match failure.failure_info {
        Some(FailureInfo::TimeoutFailureInfo(info)) if info.timeout_type() == TimeoutType::ScheduleToStart => {
            JobStatus::NoWorker
        }
        Some(FailureInfo::TimeoutFailureInfo(_)) => JobStatus::Lost("its worker stopped answering".into()),
        // The job had not started, because a worker reports a job that it has cancelled as an ordinary result.
        Some(FailureInfo::CanceledFailureInfo(_)) => JobStatus::Cancelled,
        Some(FailureInfo::TerminatedFailureInfo(_)) => JobStatus::Lost("someone terminated it in Temporal".into()),
        _ => JobStatus::Lost(format!("its worker failed ({})", loopbot_model::text::one_line(&failure.message, 200))),
    }
}

#[async_trait]
impl Queues for Temporal {
    async fn dispatch(&self, queue: &QueueName, order: &RemoteJob) -> Result<(), DispatchError> {
        let input = payloads(&Envelope { format: FORMAT, order }).map_err(DispatchError::Failed)?;
        if input.payloads.iter().map(|each| each.data.len()).sum::<usize>() > MOST_BYTES {
            let why = "takes 2 MB at most, and this job with its loop's and its run's files is more";
            return Err(DispatchError::Failed(why.into()));
        }
        // Checking the server first tells a server that is down from an answer that is lost.
        self.0.greet().await.map_err(DispatchError::Failed)?;
        let request = StartActivityExecutionRequest {
            input: Some(input),
            schedule_to_start_timeout: span(TO_BE_TAKEN),
            start_to_close_timeout: span(TO_END),
            heartbeat_timeout: span(TO_BE_HEARD_FROM),
            ..self.0.once(&order.job.id.to_string(), JOB, queue.as_str())
        };
        self.0.start(request).await.map_err(|status| match status.code() {
            Code::InvalidArgument
            | Code::NotFound
            | Code::PermissionDenied
            | Code::Unauthenticated
            | Code::Unimplemented => DispatchError::Failed(in_words(&status)),
            Code::AlreadyExists => DispatchError::Again,
            _ => DispatchError::Unknown(in_words(&status)),
        })
    }

    async fn close(&self, job: JobId) -> Result<(), String> {
        let request = StartActivityExecutionRequest {
            schedule_to_close_timeout: span(Duration::from_secs(1)),
            ..self.0.once(&job.to_string(), JOB, CLOSED)
        };
        match self.0.start(request).await {
            Err(status) if status.code() != Code::AlreadyExists => Err(in_words(&status)),
            _ => Ok(()),
        }
    }

    async fn wait(&self, job: JobId, bookmark: &mut Bookmark) -> Result<JobStatus, String> {
        let found = match self.0.describe(&job.to_string(), bookmark).await {
            Err(status) if status.code() == Code::NotFound => return Ok(JobStatus::Unheard),
            found => found.map_err(|status| in_words(&status))?,
        };
        let info = found.info.unwrap_or_default();
        Ok(match found.outcome.and_then(|outcome| outcome.value) {
            _ if info.task_queue == CLOSED => JobStatus::Unheard,
            Some(Outcome::Result(result)) => unpack(&result).map_or_else(
                |why| JobStatus::Lost(format!("its worker's answer cannot be read ({why})")),
                JobStatus::Done,
            ),
            Some(Outcome::Failure(failure)) => ended(failure),
            None => info
                .heartbeat_details
                .and_then(|said| unpack(&said).ok())
                .map_or(JobStatus::Waiting, JobStatus::Running),
        })
    }

    async fn cancel(&self, job: JobId) -> Result<(), String> {
        match self.0.cancel(&job.to_string()).await {
            // These two codes mean that the job has ended, or has been cancelled already.
            Err(status) if !matches!(status.code(), Code::NotFound | Code::FailedPrecondition) => {
                Err(in_words(&status))
            }
            _ => Ok(()),
        }
    }

    async fn workers(&self, queue: &QueueName) -> Result<Vec<String>, String> {
        self.0.greet().await?;
        self.0.pollers(queue.as_str()).await.map_err(|status| in_words(&status))
    }

    async fn listen(
        &self,
        queue: &QueueName,
        handler: Arc<dyn ReportHandler>,
        stop: CancellationToken,
    ) -> Result<(), String> {
        worker::listen(self.0.clone(), queue.to_string(), handler, stop).await
    }

    async fn work(
        &self,
        queue: &QueueName,
        handler: Arc<dyn JobHandler>,
        stop: CancellationToken,
    ) -> Result<(), String> {
        worker::work(self.0.clone(), queue.to_string(), handler, stop).await
    }
}
