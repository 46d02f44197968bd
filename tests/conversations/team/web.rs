//! HTTP on loopback: calls to the bot's port, and a server for the bot to call.

use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use loopbot_model::Platform;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;

use super::{Room, Team};
use crate::fakes::{PATIENCE, until};

/// What the variable `HOOK_TOKEN` holds.
pub const HOOK_TOKEN: &str = "made-up-hook-token";

impl Team {
    pub async fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let address = until("the bot's port", || self.bot().service()?.address.get().copied()).await;
        let client = Client::builder().no_proxy().tls_built_in_root_certs(false).timeout(PATIENCE).build();
        client.expect("a client").request(method, format!("http://{address}{path}"))
    }

    /// Serves with these platforms calling the bot's port.
    pub async fn serve_over_http(&mut self, called: &[Platform]) {
        let client = |room: Room| {
            if called.contains(&room.platform) { room.fake.client_over_http() } else { room.fake.client() }
        };
        self.launch(self.rooms().map(client).into(), None);
        let port = until("the bot's port", || self.bot().service()?.address.get().copied()).await;
        self.rooms().iter().filter(|room| called.contains(&room.platform)).for_each(|room| room.fake.call_at(port));
        self.connected().await;
    }

    /// The status and the body.
    pub async fn healthz(&self) -> (u16, String) {
        let reply = self.request(Method::GET, "/healthz").await.send().await.expect("a reply");
        (reply.status().as_u16(), reply.text().await.expect("a body"))
    }
}

/// A pager, or a dead-man's switch.
pub struct Endpoint {
    /// Its path stands for a secret.
    pub url: String,
    state: Arc<Mutex<(StatusCode, Vec<Value>, &'static str)>>,
}

impl Endpoint {
    pub const SECRET: &str = "made-up-routing-key";

    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let url = format!("http://{}/{}", listener.local_addr().expect("a bound address"), Self::SECRET);
        let state = Arc::new(Mutex::new((StatusCode::OK, Vec::new(), "OK")));
        let shared = state.clone();
        let take = async move |body: String| {
            let (status, calls, said) = &mut *shared.lock().expect("no panic");
            calls.extend(status.is_success().then(|| serde_json::from_str(&body).unwrap_or_default()));
            (*status, *said)
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(take)).into_future());
        Self { url, state }
    }

    pub fn answer(&self, status: u16) {
        self.state.lock().expect("no panic").0 = StatusCode::from_u16(status).expect("a status");
    }

    pub fn say(&self, body: &'static str) {
        self.state.lock().expect("no panic").2 = body;
    }

    /// The bodies of the calls that it took.
    pub fn calls(&self) -> Vec<Value> {
        self.state.lock().expect("no panic").1.clone()
    }

    /// Waits for a call, counting from 1.
    pub async fn call(&self, team: &Team, nth: usize) -> Value {
        team.clock.until(&format!("call {nth}"), async || self.calls().get(nth - 1).cloned()).await
    }
}
