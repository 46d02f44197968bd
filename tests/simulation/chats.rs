//! A chat that is only a list of messages, and that sometimes fails.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use loopbot_chat::{BadToken, Chat, Failure, Inbox, Method, Pace, Posted, Upload};
use loopbot_model::message::Message;
use loopbot_model::{Address, Platform};
use tokio_util::sync::CancellationToken;

pub struct Screen {
    platform: Platform,
    state: Mutex<State>,
}

struct State {
    rng: Rng,
    posts: u32,
    /// Each post and edit that nobody has read yet.
    unread: Vec<(Posted, Message)>,
}

impl Screen {
    pub fn new(platform: Platform, rng: Rng) -> Arc<Self> {
        Arc::new(Self { platform, state: Mutex::new(State { rng, posts: 0, unread: Vec::new() }) })
    }

    pub fn unread(&self) -> Vec<(Posted, Message)> {
        std::mem::take(&mut self.state.lock().expect("no panic").unread)
    }

    fn show(&self, at: &Posted, message: &Message) -> Result<(), Failure> {
        let mut state = self.state.lock().expect("no panic");
        let luck = state.rng.u8(..60);
        state.unread.extend((luck > 1).then(|| (at.clone(), message.clone())));
        match luck {
            0 => Err(Failure::Throttled(Duration::from_secs(5))),
            1 => Err(Failure::Unavailable("it is down".into())),
            2 => Err(Failure::Unavailable("its reply was lost".into())),
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Chat for Screen {
    fn platform(&self) -> Platform {
        self.platform
    }

    async fn check_tokens(&self) -> Result<(), BadToken> {
        Ok(())
    }

    async fn listen(&self, _: Arc<dyn Inbox>, _: CancellationToken) {
        unreachable!("the simulation hands each input in itself");
    }

    fn pace(&self, _: &str) -> Vec<Pace> {
        Vec::new()
    }

    fn rate_limit(&self, _: Method, chat: &str) -> String {
        chat.to_owned()
    }

    fn split(&self, message: &Message, _: u32) -> Vec<Message> {
        vec![message.clone()]
    }

    fn link_to(&self, _: &Posted) -> Option<String> {
        None
    }

    async fn post(&self, to: &Address, part: &Message, _: Option<&str>) -> Result<Posted, Failure> {
        let id = {
            let mut state = self.state.lock().expect("no panic");
            state.posts += 1;
            state.posts.to_string()
        };
        let posted = Posted { chat: to.chat.clone(), id };
        self.show(&posted, part).map(|()| posted)
    }

    async fn edit(&self, posted: &Posted, part: &Message) -> Result<(), Failure> {
        self.show(posted, part)
    }

    async fn upload(&self, _: &Address, _: &Upload, _: Option<&str>) -> Result<(), Failure> {
        Ok(())
    }
}
