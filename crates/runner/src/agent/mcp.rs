//! Serves one job's tools to a program: MCP over HTTP, on loopback, to the holder of the job's token.
//!
//! It runs no tool. Calls queue for the job's own task, which takes them one at a time.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use loopbot_model::Sha256;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::tools::Shown;
use crate::worktree::ToolSpec;

/// What programs call the server.
pub(super) const NAME: &str = "loopbot";
pub(super) const URL_VARIABLE: &str = "LOOP_MCP_URL";
pub(super) const TOKEN_VARIABLE: &str = "LOOP_MCP_TOKEN";
const MOST_REQUEST_BYTES: usize = 1 << 20;

/// The server stops when this value is dropped.
pub(super) struct Server {
    pub url: String,
    pub calls: mpsc::Receiver<Call>,
    _stop: DropGuard,
}

pub(super) struct Call {
    pub tool: String,
    pub arguments: Value,
    pub reply: oneshot::Sender<Shown>,
}

impl Server {
    pub async fn start(tools: Vec<ToolSpec>, token: &SecretString) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}/mcp", listener.local_addr()?);
        let (stop, (queue, calls)) = (CancellationToken::new(), mpsc::channel(1));
        let tool = |spec: ToolSpec| {
            Tool::new(spec.name, spec.description, spec.schema.as_object().cloned().unwrap_or_default())
        };
        let handler = Handler { tools: tools.into_iter().map(tool).collect(), queue, stop: stop.clone() };
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(MOST_REQUEST_BYTES)
            .with_cancellation_token(stop.clone());
        let sessions = Arc::new(NeverSessionManager::default());
        let service = StreamableHttpService::new(move || Ok(handler.clone()), sessions, config);
        let expected = Sha256::of(format!("Bearer {}", token.expose_secret()));
        let router =
            Router::new().route_service("/mcp", service).layer(middleware::from_fn_with_state(expected, admit));
        let serving = axum::serve(listener, router).with_graceful_shutdown(stop.clone().cancelled_owned());
        tokio::spawn(async {
            if let Err(error) = serving.await {
                tracing::error!(%error, "an agent's tools are no longer served");
            }
        });
        Ok(Self { url, calls, _stop: stop.drop_guard() })
    }
}

/// Checks the job's token, since any user of the machine can reach the port. It compares digests, so its timing reveals
/// nothing.
async fn admit(State(expected): State<Sha256>, request: Request, next: Next) -> Response {
    match request.headers().get(AUTHORIZATION) {
        Some(given) if Sha256::of(given.as_bytes()) == expected => next.run(request).await,
        _ => StatusCode::UNAUTHORIZED.into_response(),
    }
}

#[derive(Clone)]
struct Handler {
    tools: Arc<[Tool]>,
    queue: mpsc::Sender<Call>,
    stop: CancellationToken,
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(NAME, env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.to_vec()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (reply, result) = oneshot::channel();
        let call = Call { tool: request.name.into(), arguments: request.arguments.unwrap_or_default().into(), reply };
        if self.queue.send(call).await.is_ok()
            && let Ok(Shown { text, failed }) = result.await
        {
            let content = vec![ContentBlock::text(text)];
            return Ok(if failed { CallToolResult::error(content) } else { CallToolResult::success(content) }.into());
        }
        // The job is ending. Any reply before the program has been ended would set off one more call of its model.
        self.stop.cancelled().await;
        Err(ErrorData::internal_error("the job has ended", None))
    }
}
