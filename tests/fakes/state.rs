//! What a fake remembers, and the trouble that both can make.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Response};
use loopbot_chat::Method;

use super::{Seen, slack, telegram};

#[derive(Clone)]
pub struct Shared(Arc<Mutex<State>>);

impl Shared {
    pub fn new(address: SocketAddr) -> Self {
        Self(Arc::new(Mutex::new(State { address: address.to_string(), ..State::default() })))
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub struct State {
    pub address: String,
    /// The bot's HTTP port, if this platform calls it there.
    pub bot_port: Option<SocketAddr>,
    pub messages: Vec<Seen>,
    pub faults: Vec<String>,
    pub posts_attempted: usize,
    pub down: bool,
    pub lose_next_reply: bool,
    pub throttle_next: Option<(Method, Duration)>,
    pub refused: HashSet<String>,
    pub slack: slack::State,
    pub telegram: telegram::State,
    /// From when, and for how long.
    throttled: HashMap<String, (Instant, Duration)>,
    serial: u32,
}

impl State {
    pub fn next_id(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    /// Records a mistake of the bot's, and returns the platform's error for it.
    pub fn fault(&mut self, error: &str, detail: impl std::fmt::Display) -> String {
        self.faults.push(format!("{error}: {detail}"));
        error.into()
    }

    /// The seconds that a call must still wait. `limit` is what it counts toward: its method in Slack, its chat in Telegram.
    pub fn retry_after(&mut self, method: Option<Method>, limit: &str) -> Option<u64> {
        if let Some((_, delay)) = self.throttle_next.take_if(|(next, _)| Some(*next) == method) {
            self.throttled.insert(limit.into(), (Instant::now(), delay));
        }
        let (since, delay) = *self.throttled.get(limit)?;
        let left = delay.checked_sub(since.elapsed() + Duration::from_millis(50))?;
        // A post that was already on its way is no fault.
        if since.elapsed() > Duration::from_millis(500) {
            self.fault("ratelimited", "posted again before the retry delay had passed");
        }
        Some(left.as_secs() + 1)
    }

    pub fn skip(&mut self, time: Duration) {
        for (_, delay) in self.throttled.values_mut() {
            *delay = delay.saturating_sub(time);
        }
    }

    pub fn find(&mut self, chat: &str, id: &str) -> Option<&mut Seen> {
        self.messages.iter_mut().find(|seen| seen.chat == chat && seen.id == id && seen.private_to.is_none())
    }
}

/// It echoes the request's credentials, as some proxies do.
pub fn bad_gateway(uri: &Uri, authorization: &str) -> Response {
    (StatusCode::BAD_GATEWAY, Html(format!("<h1>502 Bad Gateway</h1>{uri} {authorization}"))).into_response()
}

/// Breaks the connection instead of replying.
pub fn cut_off() -> Response {
    Body::from_stream(futures::stream::once(async { Err::<Vec<u8>, _>(std::io::Error::other("cut off")) }))
        .into_response()
}
