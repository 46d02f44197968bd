//! Taking activities with the SDK's worker: jobs on a worker, and agents' reports on the bot.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use loopbot_model::{AgentReport, Exit, JobId, JobProgress, JobResult, QueueName, RemoteJob, RemoteResult};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use temporalio_client::{Client, ClientOptions};
use temporalio_common::ActivityDefinition;
use temporalio_common::protos::temporal::api::activity::v1::activity_execution_outcome::Value as Outcome;
use temporalio_common::protos::temporal::api::common::v1::RetryPolicy;
use temporalio_common::protos::temporal::api::workflowservice::v1::StartActivityExecutionRequest;
use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::activities::{
    ActivityContext, ActivityDefinitions, ActivityError, ActivityImplementer, ExecutableActivity,
};
use temporalio_sdk::runtime::RuntimeOptions;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::client::{Server, in_words, payloads, span, unpack};
use super::{Envelope, FORMAT, JOB};
use crate::{Bookmark, BotLink, JobHandler, ReportHandler};

const REPORT: &str = "loopbot-report";
/// How long a report may wait. It is long enough for the bot to restart, or for another replica to take over.
const TO_BE_HEARD: Duration = Duration::from_secs(120);
const FOR_ONE_REPLICA: Duration = Duration::from_secs(10);
/// This is more jobs than a bot ever has, because a worker that stopped polling when busy would look like no worker.
const SLOTS: usize = 10_000;

#[derive(Serialize, Deserialize)]
struct Reported {
    job: JobId,
    nth: u64,
    report: AgentReport,
}

struct JobActivities(Arc<Server>, Arc<dyn JobHandler>);
struct RunJob;

impl ActivityDefinition for RunJob {
    type Input = Envelope<Value>;
    type Output = RemoteResult;

    fn name(&self) -> &str {
        JOB
    }
}

impl ExecutableActivity for RunJob {
    type Implementer = JobActivities;
    const REQUIRES_INSTANCE: bool = true;

    fn definition() -> Self {
        Self
    }

    fn execute(
        working: Option<Arc<JobActivities>>,
        context: ActivityContext,
        Envelope { format, order }: Envelope<Value>,
    ) -> BoxFuture<'static, Result<RemoteResult, ActivityError>> {
        async move {
            let JobActivities(server, handler) =
                working.as_deref().ok_or_else(|| failure("this worker runs no jobs".into()))?;
            if context.info().attempt > 1 {
                return Err(failure("Temporal has handed it out a second time".into()));
            }
            let Some(order) = serde_json::from_value::<RemoteJob>(order).ok().filter(|_| format == FORMAT) else {
                let why = "its worker is another version of loopbot; give the bot and its workers the same one";
                return Ok(RemoteResult::of(JobResult::silent(Exit::NotStarted(why.into()))));
            };
            let job = order.job.id;
            let reply_to = order.reply_to.clone();
            let link = Activity { server: server.clone(), context, job, reply_to, reports: AtomicU64::new(0) };
            Ok(handler.perform(order, Arc::new(link)).await)
        }
        .boxed()
    }
}

impl ActivityImplementer for JobActivities {
    fn register_all(self: Arc<Self>, all: &mut ActivityDefinitions) {
        all.register_activity::<RunJob>(self);
    }
}

struct ReportActivities(Arc<dyn ReportHandler>);
struct TakeReport;

impl ActivityDefinition for TakeReport {
    type Input = Reported;
    type Output = bool;

    fn name(&self) -> &str {
        REPORT
    }
}

impl ExecutableActivity for TakeReport {
    type Implementer = ReportActivities;
    const REQUIRES_INSTANCE: bool = true;

    fn definition() -> Self {
        Self
    }

    fn execute(
        listening: Option<Arc<ReportActivities>>,
        _: ActivityContext,
        Reported { job, nth, report }: Reported,
    ) -> BoxFuture<'static, Result<bool, ActivityError>> {
        async move {
            let ReportActivities(handler) =
                listening.as_deref().ok_or_else(|| failure("this worker takes no reports".into()))?;
            handler.hear(job, nth, report).await.map_err(failure)
        }
        .boxed()
    }
}

impl ActivityImplementer for ReportActivities {
    fn register_all(self: Arc<Self>, all: &mut ActivityDefinitions) {
        all.register_activity::<TakeReport>(self);
    }
}

fn failure(why: String) -> ActivityError {
    std::io::Error::other(why).into()
}

struct Activity {
    server: Arc<Server>,
    context: ActivityContext,
    job: JobId,
    reply_to: QueueName,
    reports: AtomicU64,
}

#[async_trait]
impl BotLink for Activity {
    async fn confirm(&self) -> Result<bool, String> {
        self.server.heartbeat(self.context.info().task_token.clone()).await.map_err(|status| in_words(&status))
    }

    async fn beat(&self, progress: JobProgress) {
        if let Err(error) = self.context.record_heartbeat(progress).await {
            tracing::error!(%error, "cannot tell Temporal that this job is alive");
        }
    }

    async fn cancelled(&self) {
        self.context.cancelled().await;
    }

    async fn report(&self, report: AgentReport) -> Result<bool, String> {
        let job = self.job;
        let nth = self.reports.fetch_add(1, Ordering::Relaxed);
        let id = format!("{job}/report/{nth}");
        let mut bookmark = Bookmark::default();
        let request = StartActivityExecutionRequest {
            input: Some(payloads(&Reported { job, nth, report })?),
            schedule_to_close_timeout: span(TO_BE_HEARD),
            start_to_close_timeout: span(FOR_ONE_REPLICA),
            retry_policy: Some(RetryPolicy { backoff_coefficient: 1.0, ..RetryPolicy::default() }),
            ..self.server.once(&id, REPORT, self.reply_to.as_str())
        };
        self.server.start(request).await.map_err(|status| in_words(&status))?;
        loop {
            let found = self.server.describe(&id, &mut bookmark).await.map_err(|status| in_words(&status))?;
            match found.outcome.and_then(|outcome| outcome.value) {
                Some(Outcome::Result(said)) => {
                    return unpack(&said).map_err(|error| format!("has an odd answer: {error}"));
                }
                Some(Outcome::Failure(_)) => return Err("has had no answer from the bot".into()),
                None => {}
            }
        }
    }
}

pub(super) async fn work(
    server: Arc<Server>,
    queue: String,
    handler: Arc<dyn JobHandler>,
    stop: CancellationToken,
) -> Result<(), String> {
    take(&server, queue, JobActivities(server.clone(), handler), stop).await
}

pub(super) async fn listen(
    server: Arc<Server>,
    queue: String,
    handler: Arc<dyn ReportHandler>,
    stop: CancellationToken,
) -> Result<(), String> {
    take(&server, queue, ReportActivities(handler), stop).await
}

async fn take(
    server: &Server,
    queue: String,
    activities: impl ActivityImplementer + Send + 'static,
    stop: CancellationToken,
) -> Result<(), String> {
    let Some(()) = stop.run_until_cancelled(server.greet()).await.transpose()? else { return Ok(()) };
    let connection = server.connection().await.map_err(|status| in_words(&status))?;
    let options = ClientOptions::new(server.settings.namespace.clone()).build();
    let stop = stop.child_token();
    let _if_dropped = stop.clone().drop_guard();
    let run = async move || -> Result<(), Box<dyn std::error::Error>> {
        let quiet = RuntimeOptions::builder().heartbeat_interval(None).disable_environment_info(true).build()?;
        let runtime = Runtime::from_current_tokio(quiet)?;
        let slots = || FixedSizeSlotSupplier::new(SLOTS);
        let tuner = TunerHolder::builder()
            .activity_task_slot_supplier(slots())
            .local_activity_task_slot_supplier(slots())
            .nexus_task_slot_supplier(slots())
            .workflow_task_slot_supplier(slots());
        let settings = WorkerOptions::new(queue)
            .register_activities(activities)
            .deployment_options(WorkerDeploymentOptions::from_build_id(env!("CARGO_PKG_VERSION").into()))
            .max_heartbeat_throttle_interval(Duration::from_millis(500))
            .tuner(tuner.build());
        let mut worker = Worker::new(&runtime, Client::new(connection, options)?, settings.build())?;
        let shut_down = worker.shutdown_handle();
        let stopping = async {
            stop.cancelled().await;
            shut_down();
            std::future::pending().await
        };
        tokio::select! {
            ended = worker.run() => Ok(ended?),
            never = stopping => never,
        }
    };
    // The SDK's worker cannot move between threads.
    let ended = tokio::task::spawn_blocking(|| Handle::current().block_on(run()).map_err(|error| error.to_string()));
    ended.await.unwrap_or_else(|panic| Err(panic.to_string())).map_err(|why| format!("has ended this worker: {why}"))
}
