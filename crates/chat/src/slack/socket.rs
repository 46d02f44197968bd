//! Keeps a Socket Mode link open.
//!
//! slack-morphism opens each socket, pings it and writes the acknowledgements. Its typed callbacks acknowledge what they
//! cannot parse, and its restart closes a socket before it opens the next, so frames and hand-overs are handled here.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use loopbot_model::Platform;
use serde_json::{Value, json};
use slack_morphism::clients_manager::SlackSocketModeClientsManagerFactory;
use slack_morphism::listener::SlackClientEventsListenerEnvironment;
use slack_morphism::{SlackClientSocketModeConfig, SlackSocketModeClientListener, SlackSocketModeWssClientId};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::answer::Answerer;
use super::api::Api;
use crate::Inbox;
use crate::liveness::{self, Backoff, LinkState};

/// A dead link is noticed at the fourth ping without a pong: after 20 s at most.
const CONFIG: SlackClientSocketModeConfig = SlackClientSocketModeConfig {
    max_connections_count: 1,
    debug_connections: false,
    initial_backoff_in_seconds: 0,
    reconnect_timeout_in_seconds: 3,
    ping_interval_in_seconds: 5,
    ping_failure_threshold_times: 3,
};
const HELLO_IS_LATE: Duration = Duration::from_secs(4);
/// After a socket that lasted this long, the back-off starts afresh.
const STEADY: Duration = Duration::from_secs(10);
/// Slack closes a socket about 10 s after its warning.
const HAND_OVER: Duration = Duration::from_secs(15);
/// slack-morphism drops an acknowledgement that is still queued when its socket is shut down.
const FLUSH: Duration = Duration::from_millis(100);

pub(super) async fn listen(api: Arc<Api>, inbox: Arc<dyn Inbox>, stop: CancellationToken) {
    let link = LinkState::new(Platform::Slack, inbox.clone());
    let (sockets, answers) = (TaskTracker::new(), TaskTracker::new());
    let run = async {
        let answerer = Answerer::start(api, inbox, &link, &answers).await;
        Keeper { answerer, link: &link, sockets: &sockets, stop: &stop }.keep_open().await
    };
    stop.run_until_cancelled(run).await;
    sockets.close();
    sockets.wait().await;
    liveness::finish(&answers).await;
}

struct Keeper<'a> {
    answerer: Arc<Answerer>,
    link: &'a LinkState,
    sockets: &'a TaskTracker,
    stop: &'a CancellationToken,
}

impl Keeper<'_> {
    async fn keep_open(&self) -> ! {
        let mut backoff = Backoff::default();
        backoff.wait().await;
        let mut socket = self.connect(&mut backoff).await;
        loop {
            self.link.set(Ok(()));
            let opened = Instant::now();
            socket.reaches(Phase::Leaving).await;
            if opened.elapsed() >= STEADY {
                backoff = Backoff::default();
            }
            // The old socket goes on taking inputs while the next opens. There is a gap only if it closes first.
            let next = async {
                backoff.wait().await;
                self.connect(&mut backoff).await
            };
            let mut next = std::pin::pin!(next);
            socket = tokio::select! {
                next = &mut next => {
                    let stop = self.stop.clone();
                    self.sockets.spawn(async move {
                        stop.run_until_cancelled(timeout(HAND_OVER, socket.reaches(Phase::Closed))).await;
                    });
                    next
                }
                closed = socket.reaches(Phase::Closed) => {
                    self.link.set(Err(closed.why));
                    drop(socket);
                    next.await
                }
            };
        }
    }

    /// Returns a socket that has said `hello`.
    async fn connect(&self, backoff: &mut Backoff) -> Socket {
        loop {
            let mut socket = self.open();
            let why = tokio::select! {
                state = socket.reaches(Phase::Open) => match state.phase {
                    Phase::Closed => state.why,
                    _ => return socket,
                },
                () = self.stuck() => "Slack answers, but its WebSocket does not open: is wss:// blocked?".into(),
            };
            self.link.set(Err(why));
            drop(socket);
            backoff.wait().await;
        }
    }

    /// slack-morphism retries a failed connect by itself, but never says why it failed, and can hang. So this asks
    /// Slack for the reason, and returns once Slack has twice had no objection and there is still no socket.
    async fn stuck(&self) {
        let mut without_objection = 0;
        while without_objection < 2 {
            sleep(HELLO_IS_LATE).await;
            match self.answerer.api.check_app_token().await {
                Ok(()) => without_objection += 1,
                Err(failure) => {
                    without_objection = 0;
                    self.link.report(failure).await;
                }
            }
        }
    }

    fn open(&self) -> Socket {
        let (state, watcher) = watch::channel(State { phase: Phase::Opening, why: String::new() });
        let ending = self.stop.child_token();
        let frames = Arc::new(Frames {
            answerer: self.answerer.clone(),
            state,
            ending: ending.clone(),
            in_hand: Mutex::new(()),
        });
        self.sockets.spawn(async move {
            let api = &frames.answerer.api;
            let Some(token) = api.app_token.clone() else {
                return frames.advance(Phase::Closed, "a socket needs SLACK_APP_TOKEN");
            };
            let environment = Arc::new(SlackClientEventsListenerEnvironment::new(api.client.clone()));
            let manager = api.client.http_api.connector.new_clients_manager(environment);
            if let Err(error) = manager.register_new_token(&CONFIG, token, frames.clone()).await {
                return frames.advance(Phase::Closed, &error.to_string());
            }
            manager.start().await;
            frames.ending.cancelled().await;
            drop(frames.in_hand.lock().await);
            sleep(FLUSH).await;
            manager.shutdown().await;
        });
        Socket { state: watcher, _ending: ending.drop_guard() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Opening,
    Open,
    /// Slack has said that it will close this socket.
    Leaving,
    Closed,
}

#[derive(Clone)]
struct State {
    phase: Phase,
    why: String,
}

/// Dropping it closes the socket, once the input in hand is acknowledged.
struct Socket {
    state: watch::Receiver<State>,
    _ending: DropGuard,
}

impl Socket {
    /// Waits for this phase, or a later one.
    async fn reaches(&mut self, phase: Phase) -> State {
        match self.state.wait_for(|state| state.phase >= phase).await {
            Ok(state) => state.clone(),
            Err(_) => State { phase: Phase::Closed, why: "the socket's task has ended".into() },
        }
    }
}

/// Gets one socket's frames, one at a time.
struct Frames {
    answerer: Arc<Answerer>,
    state: watch::Sender<State>,
    ending: CancellationToken,
    in_hand: Mutex<()>,
}

impl Frames {
    fn advance(&self, phase: Phase, why: &str) {
        self.state.send_modify(|state| {
            if phase > state.phase {
                *state = State { phase, why: why.into() };
            }
        });
    }
}

#[async_trait]
impl SlackSocketModeClientListener for Frames {
    async fn on_message(&self, _: &SlackSocketModeWssClientId, frame: String) -> Option<String> {
        let frame: Value = serde_json::from_str(&frame)
            .inspect_err(|error| tracing::warn!(%error, "Slack sent a frame that is not JSON"))
            .ok()?;
        match (frame["type"].as_str(), frame["reason"].as_str()) {
            (Some("hello"), _) => {
                tracing::debug!(connections = frame["num_connections"].as_u64(), "Slack said hello");
                self.advance(Phase::Open, "");
            }
            (Some("disconnect"), Some("link_disabled")) => {
                self.advance(Phase::Closed, "link_disabled: switch Socket Mode on in the Slack app's settings");
            }
            (Some("disconnect"), Some("too_many_websockets")) => {
                self.advance(Phase::Closed, "too_many_websockets: other programs are using SLACK_APP_TOKEN");
            }
            (Some("disconnect"), _) => self.advance(Phase::Leaving, ""),
            _ => {
                let _in_hand = self.in_hand.lock().await;
                if !self.ending.is_cancelled() {
                    let mut ack = json!({ "envelope_id": frame["envelope_id"] });
                    if let Some(payload) = self.answerer.take(&frame).await.ok()? {
                        ack["payload"] = payload;
                    }
                    return Some(ack.to_string());
                }
                tracing::warn!("not acknowledging a Slack input that came as its socket closed");
            }
        }
        None
    }

    async fn on_error(&self, error: Box<dyn std::error::Error + Send + Sync>) {
        // If it has ended the socket, `on_disconnect` follows.
        tracing::debug!(%error, "trouble on Slack's socket");
    }

    async fn on_disconnect(&self, _: &SlackSocketModeWssClientId) {
        self.advance(Phase::Closed, "the socket closed, or stopped answering pings");
    }
}
