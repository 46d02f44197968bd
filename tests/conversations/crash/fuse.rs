//! Stops the bot dead at one commit.
//!
//! Couriers commit whenever a platform answers, so the run's own commits are counted apart from theirs. That gives each
//! of the run's the same number every time, and none can be missed. The heartbeat's come with the time, and are not
//! counted here: `schedules` crashes at those.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use loopbot_chat::{BadToken, Chat, Failure, Inbox, Method, Pace, Posted, Upload};
use loopbot_model::message::Message;
use loopbot_model::{Address, Platform};
use loopbot_store::{Commit, CommitHook, Moment};
use tokio::task;
use tokio_util::sync::CancellationToken;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Run,
    Delivery,
}

#[derive(Debug, Clone, Copy)]
pub struct Point {
    pub kind: Kind,
    pub moment: Moment,
    /// From 1.
    pub number: usize,
}

pub struct Fuse {
    point: Point,
    passed: Mutex<usize>,
    couriers: Mutex<HashSet<task::Id>>,
    pub blown: CancellationToken,
}

impl Fuse {
    pub fn at(point: Point) -> Arc<Self> {
        Arc::new(Self { point, passed: Mutex::default(), couriers: Mutex::default(), blown: CancellationToken::new() })
    }

    /// From its point on, no commit returns.
    pub fn hook(self: &Arc<Self>) -> CommitHook {
        let fuse = self.clone();
        Arc::new(move |commit| if fuse.blows(commit) { Box::pin(std::future::pending()) } else { Box::pin(async {}) })
    }

    fn blows(&self, Commit { moment, moves_a_run }: Commit) -> bool {
        let is_courier = task::try_id().is_some_and(|id| self.couriers.lock().expect("no panic").contains(&id));
        let kind = if moves_a_run { Some(Kind::Run) } else { is_courier.then_some(Kind::Delivery) };
        let mut passed = self.passed.lock().expect("no panic");
        *passed += usize::from((kind, moment) == (Some(self.point.kind), self.point.moment));
        if *passed == self.point.number {
            self.blown.cancel();
        }
        self.blown.is_cancelled()
    }

    pub fn watch(self: &Arc<Self>, chat: Arc<dyn Chat>) -> Arc<dyn Chat> {
        Arc::new(Watched { chat, fuse: self.clone() })
    }
}

/// The real adapter. Only a courier calls `split`, which gives its task away.
struct Watched {
    chat: Arc<dyn Chat>,
    fuse: Arc<Fuse>,
}

#[async_trait]
impl Chat for Watched {
    fn split(&self, message: &Message, halvings: u32) -> Vec<Message> {
        self.fuse.couriers.lock().expect("no panic").insert(task::id());
        self.chat.split(message, halvings)
    }

    fn platform(&self) -> Platform {
        self.chat.platform()
    }

    async fn check_tokens(&self) -> Result<(), BadToken> {
        self.chat.check_tokens().await
    }

    async fn listen(&self, inbox: Arc<dyn Inbox>, stop: CancellationToken) {
        self.chat.listen(inbox, stop).await;
    }

    fn pace(&self, chat: &str) -> Vec<Pace> {
        self.chat.pace(chat)
    }

    fn rate_limit(&self, method: Method, chat: &str) -> String {
        self.chat.rate_limit(method, chat)
    }

    fn link_to(&self, posted: &Posted) -> Option<String> {
        self.chat.link_to(posted)
    }

    async fn post(&self, to: &Address, part: &Message, under: Option<&str>) -> Result<Posted, Failure> {
        self.chat.post(to, part, under).await
    }

    async fn edit(&self, posted: &Posted, part: &Message) -> Result<(), Failure> {
        self.chat.edit(posted, part).await
    }

    async fn upload(&self, to: &Address, file: &Upload, under: Option<&str>) -> Result<(), Failure> {
        self.chat.upload(to, file, under).await
    }
}
