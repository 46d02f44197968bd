//! The real adapters against the fakes, with a scripted inbox in place of the service.

mod any_text;
mod both;
mod over_http;
mod slack_only;
mod telegram_only;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use axum::body::Bytes;
use axum::http::HeaderMap;
use loopbot_chat::{Answer, Chat, Inbox, Input, InputKind, NotStored, Request};
use loopbot_model::message::{Action, Button, Message};
use loopbot_model::{Account, Address, Platform, Sha256};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{FakeChat, Seen, until};

/// Each serves on both platforms.
const ANA: &str = "101";
const OPS: &str = "-1001";

#[derive(Default)]
struct Script {
    /// For the next inputs, in order. After these, every answer is `Silent`.
    answers: Mutex<VecDeque<Result<Answer, NotStored>>>,
    /// While a test holds this, nothing commits.
    database: tokio::sync::Mutex<()>,
    inputs: Mutex<Vec<Input>>,
    moves: Mutex<Vec<(String, String)>>,
    links: Mutex<Vec<Result<(), String>>>,
    webhook: Mutex<Option<Sha256>>,
}

#[async_trait]
impl Inbox for Script {
    async fn receive(&self, input: Input) -> Result<Answer, NotStored> {
        self.inputs.lock().expect("no panic").push(input);
        drop(self.database.lock().await);
        self.answers.lock().expect("no panic").pop_front().unwrap_or(Ok(Answer::Silent))
    }

    async fn home(&self, of: &Account) -> Message {
        Message::saying(format!("The page of {}", of.id))
    }

    async fn own_webhook(&self) -> Result<Option<Sha256>, NotStored> {
        Ok(*self.webhook.lock().expect("no panic"))
    }

    async fn set_own_webhook(&self, address: Option<Sha256>) -> Result<(), NotStored> {
        *self.webhook.lock().expect("no panic") = address;
        Ok(())
    }

    async fn chat_moved(&self, _: Platform, from: &str, to: &str) -> Result<(), NotStored> {
        self.moves.lock().expect("no panic").push((from.into(), to.into()));
        Ok(())
    }

    fn link_changed(&self, _: Platform, state: Result<(), String>) {
        self.links.lock().expect("no panic").push(state);
    }
}

/// How inputs reach the bot.
#[derive(Clone, Copy)]
enum Link {
    Outgoing(Platform),
    Http(Platform),
}

impl Link {
    fn platform(self) -> Platform {
        let (Self::Outgoing(platform) | Self::Http(platform)) = self;
        platform
    }
}

/// One adapter, listening to its fake.
struct Rig {
    fake: FakeChat,
    chat: Arc<dyn Chat>,
    script: Arc<Script>,
    stop: CancellationToken,
    listening: JoinHandle<()>,
}

impl Rig {
    async fn start(platform: Platform) -> Self {
        Self::over(Link::Outgoing(platform)).await
    }

    async fn over(link: Link) -> Self {
        let rig = Self::listen_to(FakeChat::start(link.platform()).await, link, Arc::default()).await;
        rig.link_is_up().await;
        rig.fake.connected().await;
        rig
    }

    async fn listen_to(fake: FakeChat, link: Link, script: Arc<Script>) -> Self {
        let is_called = matches!(link, Link::Http(_));
        let stop = CancellationToken::new();
        let chat = if is_called { fake.client_over_http() } else { fake.client() };
        if is_called {
            fake.call_at(open_port(chat.clone()).await);
        }
        let listening = tokio::spawn({
            let chat = chat.clone();
            let script = script.clone();
            let stop = stop.clone();
            async move { chat.listen(script, stop).await }
        });
        Self { fake, chat, script, stop, listening }
    }

    fn will_answer(&self, answer: Result<Answer, NotStored>) {
        self.script.answers.lock().expect("no panic").push_back(answer);
    }

    fn will_ask_for_notes(&self) {
        self.will_answer(Ok(Answer::AskNotes { gate: "k3f9x".into(), person: "ana".into(), title: "Trim".into() }));
    }

    fn inputs(&self) -> Vec<Input> {
        self.script.inputs.lock().expect("no panic").clone()
    }

    fn last_said(&self) -> InputKind {
        self.inputs().pop().expect("an input").kind
    }

    fn links(&self) -> Vec<Result<(), String>> {
        self.script.links.lock().expect("no panic").clone()
    }

    async fn link_is_up(&self) {
        until("the link to come up", || self.links().pop()?.ok()).await;
    }

    async fn link_is_down(&self, reason: &str) -> String {
        until(reason, || self.links().pop()?.err().filter(|why| why.contains(reason))).await
    }

    async fn post(&self, to: &Address, message: &Message) -> Seen {
        self.chat.post(to, message, None).await.expect("the post is taken");
        self.fake.messages().pop().expect("a message")
    }

    async fn told(&self, text: &str) -> Seen {
        let is_it = |seen: &Seen| seen.private_to.as_deref() == Some(ANA) && seen.text.contains(text);
        until(text, || self.fake.messages().into_iter().find(is_it)).await
    }

    /// Stops the listener, and checks that the bot has made no mistake.
    async fn finish(self) {
        self.stop.cancel();
        tokio::time::timeout(Duration::from_secs(5), self.listening).await.expect("a prompt stop").expect("no panic");
        assert_eq!(self.fake.faults(), [""; 0]);
    }
}

async fn open_port(chat: Arc<dyn Chat>) -> std::net::SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a free port");
    let port = listener.local_addr().expect("a bound address");
    let call = async move |headers: HeaderMap, body: Bytes| {
        let response = chat.called(Request { headers, body: body.into() }).await;
        (response.status, response.body.map(|body| body.to_string()).unwrap_or_default())
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(call)).into_future());
    port
}

fn ops() -> Address {
    Address { chat: OPS.into(), topic: None }
}

fn card() -> Message {
    let mut card = Message::saying("Trim the log");
    card.code("truncate -s 0 app.log");
    let button = |label: &str, data| Button { label: label.into(), action: action(data), confirm: None };
    card.buttons = vec![button("Approve", "approve:k3f9x:ab"), button("Push back", "push-back:k3f9x:ab")];
    card
}

fn action(data: &str) -> Action {
    Action::decode(data).expect("a button's data")
}

/// Long enough for something that must not happen to have happened.
async fn a_moment() {
    tokio::time::sleep(Duration::from_millis(300)).await;
}
