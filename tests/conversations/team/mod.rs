//! A team, its two chats and its bot. Ana and Bo are on call, Ana is the admin, Cy may only look and run,
//! and Zed is a stranger.

mod bot;
mod clock;
mod loops;
mod room;
mod stores;
mod unasked;
mod web;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use loopbot::config::ConfigFile;
use loopbot_chat::Chat;
use loopbot_model::{Audit, Platform, Reason, Run};
use loopbot_service::{Clock, Setup};
use loopbot_store::{CommitHook, Store, Tx};
use tempfile::TempDir;

pub use self::bot::Bot;
pub use self::clock::{HOUR, MINUTE, TestClock, utc};
pub use self::loops::{HOURLY, fix, fix_with, health, hourly, longer_fix, manifest, mark, scan, slow_command};
pub use self::room::{Room, gate_on};
pub use self::stores::database;
pub use self::web::{Endpoint, HOOK_TOKEN};
use crate::fakes::model::MODEL_KEY;
use crate::fakes::monitors::LANGSMITH_KEY;
use crate::fakes::{FakeChat, SLACK_APP_TOKEN, SLACK_BOT_TOKEN, TELEGRAM_BOT_TOKEN};
use crate::scale::servers;

/// A person or a channel, on both platforms.
#[derive(Debug, Clone, Copy)]
pub struct Ids {
    pub slack: &'static str,
    pub telegram: &'static str,
}

pub const ANA: Ids = Ids { slack: "U0000000ANA", telegram: "101" };
pub const BO: Ids = Ids { slack: "U00000000BO", telegram: "102" };
pub const CY: Ids = Ids { slack: "U00000000CY", telegram: "103" };
pub const ZED: Ids = Ids { slack: "U0000000ZED", telegram: "999" };
pub const OPS: Ids = Ids { slack: "C0000000OPS", telegram: "-1002000000001" };
pub const ALERTS: Ids = Ids { slack: "C0000ALERTS", telegram: "-1002000000002" };

pub const TOKENS: [&str; 3] = [SLACK_BOT_TOKEN, SLACK_APP_TOKEN, TELEGRAM_BOT_TOKEN];

const BY_NAME: [(&str, &str); 3] =
    [("HOOK_TOKEN", HOOK_TOKEN), ("MODEL_KEY", MODEL_KEY), ("LANGSMITH_API_KEY", LANGSMITH_KEY)];

pub struct Team {
    pub slack: Room,
    pub telegram: Room,
    pub clock: Arc<TestClock>,
    bot: Option<Bot>,
    /// The test's own view, apart from the bot's.
    store: Store,
    /// Set if the store is on PostgreSQL.
    server: Option<String>,
    folder: TempDir,
}

/// Asserts that a text holds each of some pieces.
#[track_caller]
pub fn says(text: &str, pieces: &[&str]) {
    for piece in pieces {
        assert!(text.contains(piece), "no {piece:?} in:\n{text}");
    }
}

impl Team {
    /// With a config and no loops. The bot is not serving yet.
    pub async fn new() -> Self {
        let slack = FakeChat::start(Platform::Slack).await;
        let telegram = FakeChat::start(Platform::Telegram).await;
        let clock = TestClock::new([slack.clone(), telegram.clone()]);
        let room = |platform, fake| Room { platform, fake, clock: clock.clone() };
        let slack = room(Platform::Slack, slack);
        let telegram = room(Platform::Telegram, telegram);
        let folder = tempfile::Builder::new().prefix("loopbot-team-").tempdir().expect("a temporary folder");
        for name in ["data", "manifests", "faults"] {
            fs::create_dir(folder.path().join(name)).expect("a new folder");
        }
        let server = servers::chosen().await;
        let store =
            servers::open(server.as_deref(), &folder.path().join("data/loopbot.db")).await.expect("a new store");
        let team = Self { slack, telegram, clock, bot: None, store, server, folder };
        team.configure("[hosts.web1]\nlocal = true\n[hosts.web2]\nlocal = true\n");
        team
    }

    /// Serving one loop.
    pub async fn with(manifest: &str) -> Self {
        let mut team = Self::new().await;
        team.add_loop(manifest);
        team.serve().await;
        team
    }

    pub fn rooms(&self) -> [Room; 2] {
        [self.slack.clone(), self.telegram.clone()]
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes the config: the chats, the people, the defaults, and `more`.
    pub fn configure(&self, more: &str) {
        let table = |name, Ids { slack, telegram }| format!("[{name}]\nslack = \"{slack}\"\ntelegram = {telegram}\n");
        let link = |room: &Room| format!("[{}]\napi_url = \"{}\"\n", room.platform, room.fake.api_url());
        let tables = [
            self.server.as_ref().map(|url| format!("database = \"{url}\"\n")).unwrap_or_default(),
            link(&self.slack),
            link(&self.telegram),
            table("channels.ops", OPS),
            table("channels.alerts", ALERTS),
            table("people.ana", ANA) + "roles = [\"oncall\", \"admin\"]\n",
            table("people.bo", BO) + "roles = [\"oncall\"]\n",
            table("people.cy", CY),
            "[defaults]\nchannel = \"ops\"\nescalate_to = \"alerts\"\napprovers = [\"oncall\"]\n".to_owned(),
            "[http]\nlisten = \"127.0.0.1:0\"\n".to_owned(),
            more.to_owned(),
        ];
        self.write("loopbot.toml", tables.join("\n").trim_start());
    }

    /// Replaces the first `old`.
    pub fn edit_config(&self, old: &str, new: &str) {
        let config = fs::read_to_string(self.path("loopbot.toml")).expect("a config");
        says(&config, &[old]);
        self.write("loopbot.toml", &config.replacen(old, new, 1));
    }

    /// Adds top-level keys, or whole tables.
    pub fn add_config(&self, lines: &str) {
        self.edit_config("[slack]", &format!("{lines}\n[slack]"));
    }

    /// Replaces any loop of the same name.
    pub fn add_loop(&self, manifest: &str) {
        let name = manifest.lines().find_map(|line| line.strip_prefix("name: ")).expect("a manifest has a name");
        let here = self.folder.path().to_string_lossy();
        self.write(&format!("manifests/{name}.yaml"), &manifest.replace("$HERE", &here));
    }

    /// Lets a [`slow_command`] finish.
    pub fn release(&self) {
        self.write("released", "");
    }

    /// Whole or not at all, as the bot may read it at any moment.
    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path("draft"), text).and_then(|()| fs::rename(self.path("draft"), self.path(name))).expect(name);
    }

    /// What commands have really done, by their own word and not the bot's.
    pub fn ledger(&self) -> Vec<String> {
        fs::read_to_string(self.path("ledger")).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    pub async fn marked(&self, word: &str) {
        self.clock.until(word, async || self.ledger().iter().any(|line| line == word).then_some(())).await;
    }
}

/// The bot's life.
impl Team {
    pub fn setup(&self) -> Setup {
        let config = ConfigFile::find(Some(&self.path("loopbot.toml"))).unwrap_or_else(|error| panic!("{error}"));
        Setup {
            secrets: TOKENS.map(Into::into).into(),
            read_token: |name| Ok(BY_NAME.iter().find(|(own, _)| *own == name).map(|(_, token)| (*token).into())),
            clock: self.clock.clone(),
            ..config.setup().expect("a setup")
        }
    }

    pub fn clients(&self) -> Vec<Arc<dyn Chat>> {
        self.rooms().map(|room| room.fake.client()).into()
    }

    /// Does not wait for the bot to connect.
    pub fn launch(&mut self, chats: Vec<Arc<dyn Chat>>, hook: Option<CommitHook>) {
        assert!(self.bot.is_none(), "the bot is already serving");
        // So that nothing is sent to a link of the last bot's.
        self.rooms().iter().for_each(|room| room.fake.drop_link());
        self.bot = Some(Bot::start(self.setup(), chats, hook));
    }

    /// Time does not fly meanwhile, or a slow start would look like an outage.
    pub async fn connected(&self) {
        tokio::join!(self.slack.fake.connected(), self.telegram.fake.connected());
        // The port answers once the bot has read its manifests and caught up.
        while self.healthz().await.1.contains("has not connected yet") {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    }

    pub async fn serve(&mut self) {
        self.launch(self.clients(), None);
        self.connected().await;
    }

    fn bot(&self) -> &Bot {
        self.bot.as_ref().expect("a bot that is serving")
    }

    pub fn ask_to_stop(&self) {
        self.bot().ask_to_stop();
    }

    pub async fn stop(&mut self) {
        self.ask_to_stop();
        self.bot.take().expect("a bot that is serving").ended().await.expect("a clean stop");
    }

    pub async fn crash(&mut self) {
        self.bot.take().expect("a bot that is serving").crash().await;
    }

    /// Stops the bot, and checks what must hold after any conversation.
    pub async fn finish(mut self) {
        if self.bot.is_some() {
            self.stop().await;
        }
        self.store.close().await;
        let mut all = Vec::new();
        for room in self.rooms() {
            assert_eq!(room.fake.faults(), [""; 0], "in {}", room.platform);
            all.push((room.platform.to_string(), format!("{:?}", room.fake.messages())));
        }
        let mut paths = vec![self.path("data")];
        while let Some(path) = paths.pop() {
            match fs::read_dir(&path) {
                Ok(entries) => paths.extend(entries.flatten().map(|entry| entry.path())),
                Err(_) => {
                    let bytes = fs::read(&path).unwrap_or_default();
                    all.push((path.display().to_string(), String::from_utf8_lossy(&bytes).into_owned()));
                }
            }
        }
        for (place, text) in all {
            assert!(
                !TOKENS.iter().chain([&HOOK_TOKEN, &MODEL_KEY]).any(|token| text.contains(token)),
                "there is a token in {place}"
            );
        }
    }
}

/// What is stored.
impl Team {
    pub async fn read(&self) -> Tx {
        self.store.read().await.expect("a readable store")
    }

    /// The newest, of any loop.
    pub async fn run(&self) -> Option<Run> {
        let mut tx = self.read().await;
        let newest = tx.runs(None, 1).await.expect("runs").pop()?;
        Some(tx.run(newest.name.id).await.expect("a run").run)
    }

    /// Waits for the newest run to end.
    pub async fn ending(&self) -> Reason {
        self.clock
            .until("the run to end", async || self.read().await.runs(None, 1).await.expect("runs").pop()?.reason)
            .await
    }

    /// Waits for the newest run to ask, whether or not a card gets through, and gives the gate's id.
    pub async fn open_gate(&self) -> String {
        self.clock.until("an open gate", async || Some(self.run().await?.open_gates().next()?.id.to_string())).await
    }

    /// Waits until nothing is left to send.
    pub async fn delivered(&self) {
        let is_empty = async || {
            let mut tx = self.read().await;
            for platform in Platform::ALL {
                let (_, is_waiting) = tx.next_outbox_rows(*platform, self.clock.now()).await.expect("an outbox");
                if is_waiting {
                    return None;
                }
            }
            Some(())
        };
        self.clock.until("the outbox to empty", is_empty).await;
    }

    pub async fn audit(&self) -> Vec<Audit> {
        self.read().await.audit_log().await.expect("an audit log")
    }

    /// Each as "Approved by ana in Slack".
    pub async fn decisions(&self) -> Vec<String> {
        let words = |row| if let Audit::Decision { decision, .. } = row { Some(decision.to_string()) } else { None };
        self.audit().await.into_iter().filter_map(words).collect()
    }

    /// Each as "ACCOUNT: ATTEMPT: WHY".
    pub async fn refusals(&self) -> Vec<String> {
        let words = |row| match row {
            Audit::Refusal { account, attempt, why, .. } => Some(format!("{}: {attempt}: {why}", account.id)),
            _ => None,
        };
        self.audit().await.into_iter().filter_map(words).collect()
    }
}
