//! The link to Temporal, and single calls on it.

use std::path::PathBuf;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde::de::DeserializeOwned;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, IntoRequest, Response, Status};
use temporalio_client::{ClientTlsOptions, Connection, ConnectionOptions, TlsOptions};
use temporalio_common::protos::temporal::api::common::v1::{ActivityType, Payload, Payloads, RetryPolicy};
use temporalio_common::protos::temporal::api::enums::v1::{
    ActivityIdConflictPolicy, ActivityIdReusePolicy, TaskQueueType,
};
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    DescribeActivityExecutionRequest, DescribeActivityExecutionResponse, DescribeNamespaceRequest,
    DescribeTaskQueueRequest, RecordActivityTaskHeartbeatRequest, RequestCancelActivityExecutionRequest,
    StartActivityExecutionRequest,
};
use tokio::sync::OnceCell;
use tokio::time::timeout;
use uuid::Uuid;

use crate::{Bookmark, Settings};

/// This is longer than the SDK goes on retrying.
const PATIENCE: Duration = Duration::from_secs(15);
const LONG_POLL: Duration = Duration::from_secs(5);

pub(super) struct Server {
    pub settings: Settings,
    api_key: Option<SecretString>,
    /// Once the connection is made, it reconnects by itself.
    connection: OnceCell<Connection>,
}

pub(super) fn in_words(status: &Status) -> String {
    let said = loopbot_model::text::one_line(status.message(), 300);
    match status.code() {
        Code::Unimplemented => format!("must be 1.31 or newer, with `activity.enableStandalone` on ({said})"),
        Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled => format!("does not answer ({said})"),
        _ => format!("says: {said}"),
    }
}

pub(super) fn span<T: TryFrom<Duration>>(span: Duration) -> Option<T> {
    span.try_into().ok()
}

pub(super) fn payloads(value: &impl Serialize) -> Result<Payloads, String> {
    let data = serde_json::to_vec(value).map_err(|error| format!("cannot be given this as JSON: {error}"))?;
    let payload = Payload { metadata: [("encoding".into(), "json/plain".into())].into(), data, ..Payload::default() };
    Ok(Payloads { payloads: vec![payload] })
}

pub(super) fn unpack<T: DeserializeOwned>(from: &Payloads) -> serde_json::Result<T> {
    serde_json::from_slice(from.payloads.first().map_or(&[], |payload| &payload.data))
}

async fn answer<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Status> {
    let late = |_| Status::deadline_exceeded(format!("not in {} s", PATIENCE.as_secs()));
    timeout(PATIENCE, call).await.map_err(late)?.map(Response::into_inner)
}

impl Server {
    pub fn new(settings: Settings, api_key: Option<SecretString>) -> Self {
        Self { settings, api_key, connection: OnceCell::new() }
    }

    fn tls(&self) -> Result<Option<TlsOptions>, Status> {
        let read = |file: &PathBuf| {
            std::fs::read(file).map_err(|error| Status::unavailable(format!("{}: {error}", file.display())))
        };
        let identity = self.settings.identity.as_ref().map(|(cert, key)| {
            Ok::<_, Status>(ClientTlsOptions::builder().client_cert(read(cert)?).client_private_key(read(key)?).build())
        });
        let tls = TlsOptions::builder()
            .maybe_server_root_ca_cert(self.settings.ca_file.as_ref().map(read).transpose()?)
            .maybe_client_tls_options(identity.transpose()?);
        Ok((self.settings.address.scheme() == "https").then(|| tls.build()))
    }

    pub async fn connection(&self) -> Result<Connection, Status> {
        let connect = || async {
            let machine = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
            let options = ConnectionOptions::new(self.settings.address.clone())
                .identity(format!("{}, pid {}", machine.trim(), std::process::id()))
                .maybe_tls_options(self.tls()?)
                .maybe_api_key(self.api_key.as_ref().map(|key| key.expose_secret().to_owned()))
                .dns_load_balancing(None)
                .build();
            Connection::connect(options).await.map(Response::new).map_err(|error| {
                let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
                Status::unavailable(format!("{}: {}", self.settings.address, causes.last().unwrap_or(&error)))
            })
        };
        // All callers that wait for the connection share one time limit.
        let shared = async { self.connection.get_or_try_init(|| answer(connect())).await.cloned().map(Response::new) };
        answer(shared).await
    }

    /// Checks that the server answers and has the namespace.
    pub async fn greet(&self) -> Result<(), String> {
        let request = DescribeNamespaceRequest { namespace: self.settings.namespace.clone(), ..Default::default() };
        let described = async { answer(self.connection().await?.describe_namespace(request.into_request())).await };
        described.await.map(drop).map_err(|status| in_words(&status))
    }

    /// Builds the request for an activity that gets one attempt, under an id that can never be used again.
    pub fn once(&self, id: &str, kind: &str, queue: &str) -> StartActivityExecutionRequest {
        StartActivityExecutionRequest {
            namespace: self.settings.namespace.clone(),
            // With a request id, Temporal treats the SDK's retry of this call as the same start.
            request_id: Uuid::new_v4().to_string(),
            activity_id: id.to_owned(),
            activity_type: Some(ActivityType { name: kind.to_owned() }),
            task_queue: Some(TaskQueue { name: queue.to_owned(), ..TaskQueue::default() }),
            retry_policy: Some(RetryPolicy { maximum_attempts: 1, ..RetryPolicy::default() }),
            id_reuse_policy: ActivityIdReusePolicy::RejectDuplicate.into(),
            id_conflict_policy: ActivityIdConflictPolicy::Fail.into(),
            ..Default::default()
        }
    }

    pub async fn start(&self, request: StartActivityExecutionRequest) -> Result<(), Status> {
        answer(self.connection().await?.start_activity_execution(request.into_request())).await.map(drop)
    }

    /// Describes an activity, once something has changed since `bookmark` or a few seconds have passed.
    pub async fn describe(
        &self,
        id: &str,
        bookmark: &mut Bookmark,
    ) -> Result<DescribeActivityExecutionResponse, Status> {
        let mut connection = self.connection().await?;
        loop {
            let Bookmark { execution, token } = std::mem::take(bookmark);
            let is_a_poll = !token.is_empty();
            let request = DescribeActivityExecutionRequest {
                namespace: self.settings.namespace.clone(),
                activity_id: id.to_owned(),
                run_id: execution,
                long_poll_token: token,
                include_outcome: true,
                include_heartbeat_details: true,
                ..Default::default()
            };
            let call = answer(connection.describe_activity_execution(request.into_request()));
            let Ok(found) = (if is_a_poll { timeout(LONG_POLL, call).await } else { Ok(call.await) }) else { continue };
            let found = found?;
            if found.info.is_some() || !is_a_poll {
                *bookmark = Bookmark { execution: found.run_id.clone(), token: found.long_poll_token.clone() };
                return Ok(found);
            }
        }
    }

    pub async fn cancel(&self, id: &str) -> Result<(), Status> {
        let request = RequestCancelActivityExecutionRequest {
            namespace: self.settings.namespace.clone(),
            activity_id: id.to_owned(),
            request_id: Uuid::new_v4().to_string(),
            reason: "its run is ending".into(),
            ..Default::default()
        };
        answer(self.connection().await?.request_cancel_activity_execution(request.into_request())).await.map(drop)
    }

    /// Sends a heartbeat at once, and returns whether the activity is to be cancelled. The SDK's own heartbeat is
    /// delayed and returns nothing.
    pub async fn heartbeat(&self, task_token: Vec<u8>) -> Result<bool, Status> {
        let namespace = self.settings.namespace.clone();
        let request = RecordActivityTaskHeartbeatRequest { namespace, task_token, ..Default::default() };
        let said = answer(self.connection().await?.record_activity_task_heartbeat(request.into_request())).await?;
        Ok(said.cancel_requested)
    }

    pub async fn pollers(&self, queue: &str) -> Result<Vec<String>, Status> {
        let request = DescribeTaskQueueRequest {
            namespace: self.settings.namespace.clone(),
            task_queue: Some(TaskQueue { name: queue.to_owned(), ..TaskQueue::default() }),
            task_queue_type: TaskQueueType::Activity.into(),
            ..Default::default()
        };
        let found = answer(self.connection().await?.describe_task_queue(request.into_request())).await?;
        Ok(found.pollers.into_iter().map(|poller| poller.identity).collect())
    }
}
