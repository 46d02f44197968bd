//! Slack and Telegram on loopback, in this process. They speak the real protocols to the real adapters, enforce the
//! platforms' main limits, and let a test act as a person or as a bad day.

mod blockkit;
mod calls;
mod links;
pub mod model;
#[cfg_attr(not(all(feature = "otlp", feature = "sentry")), allow(dead_code))]
pub mod monitors;
pub mod proxy;
mod saved;
mod slack;
mod state;
mod telegram;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use loopbot_chat::{Chat, Method};
use loopbot_model::Platform;
use serde_json::Value;
use url::Url;

pub use self::saved::SavedChat;
pub use self::slack::conversation;
use self::state::Shared;

pub const SLACK_BOT_TOKEN: &str = "xoxb-fake-bot-token";
pub const SLACK_APP_TOKEN: &str = "xapp-fake-app-token";
pub const SLACK_SIGNING_SECRET: &str = "fake-signing-secret";
pub const WEBHOOK_URL: &str = "https://bot.example/chat/telegram";
pub const TELEGRAM_BOT_TOKEN: &str = "7000000001:fake-telegram-token";

#[derive(Clone)]
pub struct FakeChat {
    platform: Platform,
    shared: Shared,
}

/// A message, a private answer or a file.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub chat: String,
    pub id: String,
    /// As a person reads it, one block a line. For a file, its caption and its content.
    pub text: String,
    /// Their labels.
    pub buttons: Vec<String>,
    pub under: Option<String>,
    pub topic: Option<i32>,
    pub private_to: Option<String>,
    pub is_file: bool,
    /// Whether it was posted without a sound, which only Telegram can do.
    pub is_silent: bool,
    pub edits: usize,
    /// Their addresses.
    pub links: Vec<String>,
    /// What each button sends.
    data: Vec<String>,
    /// The call that made it, or last changed it.
    call: Value,
}

impl FakeChat {
    pub async fn start(platform: Platform) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let shared = Shared::new(listener.local_addr().expect("a bound address"));
        let routes = match platform {
            Platform::Slack => slack::routes(),
            Platform::Telegram => telegram::routes(),
        };
        tokio::spawn(axum::serve(listener, routes.with_state(shared.clone())).into_future());
        Self { platform, shared }
    }

    pub fn api_url(&self) -> Url {
        let path = if self.platform == Platform::Slack { "/api" } else { "" };
        format!("http://{}{path}", self.shared.lock().address).parse().expect("a valid URL")
    }

    /// The real adapter, pointed at this fake.
    pub fn client(&self) -> Arc<dyn Chat> {
        self.client_with_token(if self.platform == Platform::Slack { SLACK_BOT_TOKEN } else { TELEGRAM_BOT_TOKEN })
    }

    /// The same, with a bot token that this fake may refuse.
    pub fn client_with_token(&self, bot_token: &str) -> Arc<dyn Chat> {
        adapter(self.platform, self.api_url(), bot_token, SLACK_APP_TOKEN)
    }

    /// The real adapter, waiting to be called over HTTP.
    pub fn client_over_http(&self) -> Arc<dyn Chat> {
        use loopbot_chat::{slack, telegram};
        let api_url = self.api_url();
        match self.platform {
            Platform::Slack => {
                let bot_token = SLACK_BOT_TOKEN.into();
                let signing_secret = SLACK_SIGNING_SECRET.into();
                let settings = slack::HttpSettings { api_url, bot_token, signing_secret };
                Arc::new(slack::Slack::over_http(settings).expect("valid settings"))
            }
            Platform::Telegram => {
                let polling = telegram::Telegram::new(telegram::Settings { api_url, token: TELEGRAM_BOT_TOKEN.into() });
                Arc::new(polling.expect("valid settings").with_webhook(WEBHOOK_URL.parse().expect("a valid URL")))
            }
        }
    }

    /// From now on, the bot's public address leads to this port.
    pub fn call_at(&self, port: SocketAddr) {
        self.shared.lock().bot_port = Some(port);
    }

    /// While they hang, Telegram's calls neither arrive nor fail.
    pub fn hang_calls(&self, hang: bool) {
        self.shared.lock().telegram.is_hanging = hang;
    }

    /// Opens the app's Home tab in Slack, and gives what it then shows.
    pub async fn home(&self, user: &str) -> Seen {
        slack::home(&self.shared, user).await
    }

    /// Sets who is in one of Slack's user groups, or the error that asking for them gives.
    pub fn set_group(&self, id: &str, members: Result<&[&str], &str>) {
        let members = members.map(|members| serde_json::json!({ "users": members })).map_err(String::from);
        self.shared.lock().slack.groups.insert(id.into(), members);
    }

    /// Waits for a socket, a poll or a webhook.
    pub async fn connected(&self) {
        until("the bot to connect", || self.is_connected().then_some(())).await;
    }

    pub fn is_connected(&self) -> bool {
        let state = self.shared.lock();
        let calls = state.bot_port.is_some() && (self.platform == Platform::Slack || state.telegram.webhook.is_some());
        !state.slack.sockets.is_empty() || state.telegram.waiting.is_some() || calls
    }

    /// Types `/loop TEXT`. Like `press` and `notes`, it returns once the bot has acknowledged. A private answer may
    /// come a moment later.
    pub async fn command(&self, user: &str, chat: &str, text: &str) {
        match self.platform {
            Platform::Slack => slack::command(&self.shared, user, chat, text).await,
            Platform::Telegram => telegram::command(&self.shared, user, chat, text).await,
        }
    }

    /// `on` may be stale, as on a phone that has not caught up.
    pub async fn press(&self, user: &str, on: &Seen, label: &str) {
        let index = on.buttons.iter().position(|each| each == label);
        let data = &on.data[index.unwrap_or_else(|| panic!("no {label:?} among {:?} on {:?}", on.buttons, on.text))];
        match self.platform {
            Platform::Slack => slack::press(&self.shared, user, on, data).await,
            Platform::Telegram => telegram::press(&self.shared, user, on, data).await,
        }
    }

    /// Fills in this person's open modal, or replies to the newest prompt. A modal's error shows as a private answer.
    pub async fn notes(&self, user: &str, text: &str) {
        match self.platform {
            Platform::Slack => slack::notes(&self.shared, user, text).await,
            Platform::Telegram => telegram::notes(&self.shared, user, text).await,
        }
    }

    /// Waits for this person's modal in Slack, and gives what it shows.
    pub async fn modal(&self, user: &str) -> String {
        slack::modal(&self.shared, user).await
    }

    /// Types into or chooses for these fields of the modal, and submits it. Gives the errors that keep it open.
    pub async fn submit(&self, user: &str, changes: &[(&str, &str)]) -> Vec<(String, String)> {
        slack::submit(&self.shared, user, changes).await
    }

    /// Sends a message that is no command and no reply. Slack passes it on only from a direct message.
    pub async fn say(&self, user: &str, chat: &str, text: &str) {
        match self.platform {
            Platform::Slack => slack::say(&self.shared, user, chat, text).await,
            Platform::Telegram => {
                let message = telegram::typed(&self.shared, user, chat, None, text);
                telegram::deliver(&self.shared, serde_json::json!({ "message": message })).await;
            }
        }
    }

    /// Changes an earlier reply in Telegram.
    pub async fn edit_reply(&self, user: &str, to: &Seen, text: &str) {
        telegram::reply(&self.shared, "edited_message", user, to, text).await;
    }

    /// Replies to a message in Telegram, or mentions the bot in its thread in Slack.
    pub async fn reply(&self, user: &str, to: &Seen, text: &str) {
        match self.platform {
            Platform::Slack => slack::mention(&self.shared, user, to, text).await,
            Platform::Telegram => telegram::reply(&self.shared, "message", user, to, text).await,
        }
    }

    /// As they are now, oldest first, with private answers and toasts.
    pub fn messages(&self) -> Vec<Seen> {
        self.shared.lock().messages.clone()
    }

    /// Those that still have this button.
    pub fn with_button(&self, label: &str) -> Vec<Seen> {
        let state = self.shared.lock();
        state.messages.iter().filter(|seen| seen.buttons.iter().any(|each| each == label)).cloned().collect()
    }

    /// Has Slack send each input to any of its sockets.
    #[cfg(feature = "temporal")]
    pub fn spread(&self) {
        self.shared.lock().slack.spreads = true;
    }

    pub fn sockets(&self) -> usize {
        self.shared.lock().slack.sockets.len()
    }

    /// How many of Telegram's polls have pushed another out.
    pub fn clashes(&self) -> usize {
        self.shared.lock().telegram.clashes
    }

    /// While down, every new call gets a proxy's error page. An open socket or a waiting poll stays.
    pub fn set_down(&self, down: bool) {
        self.shared.lock().down = down;
    }

    /// A post that comes back too soon is a fault.
    pub fn throttle_next_post(&self, seconds: u32) {
        self.throttle_next(Method::Post, seconds);
    }

    pub fn throttle_next(&self, method: Method, seconds: u32) {
        self.shared.lock().throttle_next = Some((method, Duration::from_secs(seconds.into())));
    }

    /// Slack documents no such limit, so the bot cannot know it.
    pub fn take_no_more_than(&self, characters: usize) {
        self.shared.lock().slack.most_characters = Some(characters);
    }

    /// Has Slack give out addresses with TLS, under this name.
    pub fn go_by(&self, name: &str) {
        self.shared.lock().slack.public_name = Some(name.into());
    }

    /// Counts toward a retry delay, for a test that moves the bot's clock on.
    pub fn skip(&self, time: Duration) {
        self.shared.lock().skip(time);
    }

    /// The next post is shown, but the bot never hears so.
    pub fn lose_next_reply(&self) {
        self.shared.lock().lose_next_reply = true;
    }

    /// As if the bot had been removed from the chat.
    pub fn refuse(&self, chat: &str, refused: bool) {
        let mut state = self.shared.lock();
        if refused {
            state.refused.insert(chat.into());
        } else {
            state.refused.remove(chat);
        }
    }

    /// Makes a Telegram group a supergroup. The bot gets no notice, and finds out from its next call.
    pub fn migrate(&self, from: &str, to: &str) {
        self.shared.lock().telegram.migrated.insert(from.into(), to.parse().expect("a numeric chat id"));
    }

    /// As if another program were polling Telegram with the same token.
    pub fn set_rival(&self, polls: bool) {
        self.shared.lock().telegram.conflict = polls.then_some("Conflict: terminated by other getUpdates request");
        if polls {
            self.drop_link();
        }
    }

    /// Cuts every socket and poll, without a word.
    pub fn drop_link(&self) {
        let mut state = self.shared.lock();
        state.slack.sockets.clear();
        state.telegram.waiting = None;
    }

    /// Calls to post a message, whatever came of them.
    pub fn posts_attempted(&self) -> usize {
        self.shared.lock().posts_attempted
    }

    /// The bot's mistakes: a broken limit, a malformed call, a ping, or a retry that came too soon.
    pub fn faults(&self) -> Vec<String> {
        self.shared.lock().faults.clone()
    }
}

fn adapter(platform: Platform, api_url: Url, token: &str, app_token: &str) -> Arc<dyn Chat> {
    use loopbot_chat::{slack, telegram};
    match platform {
        Platform::Slack => {
            let settings = slack::Settings { api_url, bot_token: token.into(), app_token: app_token.into() };
            Arc::new(slack::Slack::new(settings).expect("valid settings"))
        }
        Platform::Telegram => Arc::new(
            telegram::Telegram::new(telegram::Settings { api_url, token: token.into() }).expect("valid settings"),
        ),
    }
}

pub const PATIENCE: Duration = Duration::from_secs(30);
const GLANCE: Duration = Duration::from_millis(5);

impl Seen {
    /// The ids of the people and the user groups that it notifies by name.
    pub fn mentions(&self) -> Vec<&str> {
        fn list(value: &Value) -> impl Iterator<Item = &Value> {
            value.as_array().into_iter().flatten()
        }
        let elements =
            list(&self.call["blocks"]).flat_map(|it| list(&it["elements"])).flat_map(|it| list(&it["elements"]));
        let links =
            list(&self.call["entities"]).filter_map(|entity| entity["url"].as_str()?.strip_prefix("tg://user?id="));
        elements.filter_map(blockkit::mentioned).chain(links).collect()
    }
}

pub async fn until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = std::time::Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}");
        tokio::time::sleep(GLANCE).await;
    }
}
