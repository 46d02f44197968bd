//! Keeps a Socket Mode link open.
//!
//! slack-morphism's own socket knows no proxy, acknowledges what it cannot parse, and closes before it opens the next.
//! So the socket is opened and read here.

use std::sync::Arc;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use loopbot_http::root_cause;
use loopbot_model::Platform;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::answer::Responder;
use super::api::{Api, CALL_TIMEOUT};
use super::connector::{self, Stream};
use crate::liveness::{self, Backoff, LinkState};
use crate::{Failure, Inbox};

const BETWEEN_PINGS: Duration = Duration::from_secs(5);
/// With this limit, a dead link is noticed after 20 s at most.
const MOST_UNANSWERED_PINGS: u32 = 3;
/// After a socket that lasted this long, the back-off starts afresh.
const STEADY: Duration = Duration::from_secs(10);
/// Slack closes a socket about 10 s after its warning.
const HAND_OVER: Duration = Duration::from_secs(15);
const GOODBYE: Duration = Duration::from_secs(1);

pub(super) async fn listen(api: Arc<Api>, inbox: Arc<dyn Inbox>, stop: CancellationToken) {
    let link = LinkState::new(Platform::Slack, inbox.clone());
    let sockets = TaskTracker::new();
    let answers = TaskTracker::new();
    let run = async {
        let responder = Responder::start(api, inbox, &link, &answers).await;
        Connection { responder, link: &link, sockets: &sockets, stop: &stop }.keep_open().await
    };
    stop.run_until_cancelled(run).await;
    sockets.close();
    sockets.wait().await;
    liveness::finish(&answers).await;
}

struct Connection<'a> {
    responder: Arc<Responder>,
    link: &'a LinkState,
    sockets: &'a TaskTracker,
    stop: &'a CancellationToken,
}

impl Connection<'_> {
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
            match self.open().await {
                Ok(socket) => return socket,
                Err(failure) => self.link.report(failure).await,
            }
            backoff.wait().await;
        }
    }

    async fn open(&self) -> Result<Socket, Failure> {
        let does_not_open =
            |why: String| Failure::Unavailable(format!("Slack answers, but its WebSocket does not open: {why}"));
        let api = &self.responder.api;
        let url = api.socket_url().await?;
        let stream = connector::reach(&api.connector, &url).await.map_err(does_not_open)?;
        let greeted = async {
            let opened = tokio_tungstenite::client_async(url, stream).await;
            let mut socket = self.serve(opened.map_err(|error| does_not_open(root_cause(&error)))?.0);
            match socket.reaches(Phase::Open).await {
                State { phase: Phase::Closed, why } => Err(Failure::Unavailable(why)),
                _ => Ok(socket),
            }
        };
        timeout(CALL_TIMEOUT, greeted).await.unwrap_or_else(|_| Err(does_not_open("it says no hello".into())))
    }

    fn serve(&self, mut wire: WebSocketStream<Stream>) -> Socket {
        let (state, watcher) = watch::channel(State { phase: Phase::Opening, why: String::new() });
        let ending = self.stop.child_token();
        let frames = Frames { responder: self.responder.clone(), state, ending: ending.clone() };
        self.sockets.spawn(async move {
            let why = frames.read(&mut wire).await;
            frames.advance(Phase::Closed, &why);
            // The socket is finished whether or not this succeeds.
            _ = timeout(GOODBYE, wire.close(None)).await;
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

/// A handle to an open socket. Dropping it closes the socket, once the current input has been acknowledged.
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
    responder: Arc<Responder>,
    state: watch::Sender<State>,
    ending: CancellationToken,
}

impl Frames {
    fn advance(&self, phase: Phase, why: &str) {
        self.state.send_modify(|state| {
            if phase > state.phase {
                *state = State { phase, why: why.into() };
            }
        });
    }

    /// Reads frames until the socket ends, and returns why it ended. The current input is acknowledged first.
    async fn read(&self, wire: &mut WebSocketStream<Stream>) -> String {
        let mut pings = tokio::time::interval_at(Instant::now() + BETWEEN_PINGS, BETWEEN_PINGS);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut unanswered = 0;
        loop {
            let reply = tokio::select! {
                biased;
                () = self.ending.cancelled() => return "the bot closed the socket".into(),
                frame = wire.next() => {
                    unanswered = 0;
                    match frame {
                        Some(Ok(Message::Text(frame))) => self.take(&frame).await.map(Message::text),
                        Some(Ok(Message::Close(_))) | None => return "the socket closed".into(),
                        Some(Ok(_)) => None,
                        Some(Err(error)) => return format!("the socket closed: {}", root_cause(&error)),
                    }
                }
                _ = pings.tick() => {
                    unanswered += 1;
                    if unanswered > MOST_UNANSWERED_PINGS {
                        return "the socket stopped answering pings".into();
                    }
                    Some(Message::Ping("loopbot".into()))
                }
            };
            if let Some(reply) = reply
                && !matches!(timeout(CALL_TIMEOUT, wire.send(reply)).await, Ok(Ok(())))
            {
                return "the socket closed, or takes nothing more".into();
            }
        }
    }

    /// Handles a frame, and returns the acknowledgement if one is due.
    async fn take(&self, frame: &str) -> Option<String> {
        let frame: Value = serde_json::from_str(frame)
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
                let mut ack = json!({ "envelope_id": frame["envelope_id"] });
                if let Some(payload) = self.responder.take(&frame).await.ok()? {
                    ack["payload"] = payload;
                }
                return Some(ack.to_string());
            }
        }
        None
    }
}
