//! A folder for the binary, and both chats on loopback. Ana may approve, and Cy may not.

use std::fs::OpenOptions;
use std::io::Write;

use loopbot_model::Platform;
use loopbot_store::Store;
use serde_json::{Value, json};

use crate::conversations::team::{ANA, CY, Ids};
use crate::fakes::{FakeChat, SLACK_APP_TOKEN, SLACK_BOT_TOKEN, Seen, TELEGRAM_BOT_TOKEN, until};
use crate::terminal::desk::{Desk, Running};

pub struct Site {
    pub desk: Desk,
    pub slack: Side,
    pub telegram: Side,
}

#[derive(Clone)]
pub struct Side {
    pub fake: FakeChat,
    pub platform: Platform,
}

impl Site {
    pub async fn new() -> Self {
        let side = async |platform| Side { fake: FakeChat::start(platform).await, platform };
        let mut desk = Desk::empty();
        let slack = side(Platform::Slack).await;
        let telegram = side(Platform::Telegram).await;
        let ids = |Ids { slack, telegram }| format!("{{ slack = '{slack}', telegram = {telegram} }}");
        let config = [
            format!("slack.api_url = '{}'\ntelegram.api_url = '{}'", slack.fake.api_url(), telegram.fake.api_url()),
            format!("people.ana = {}\npeople.cy = {}", ids(ANA), ids(CY)),
            "defaults = { channel = 'alerts', escalate_to = 'alerts', approvers = ['ana'] }".into(),
            "channels.alerts = { slack = 'C0000ALERTS', telegram = -1002000000000 }\n".into(),
        ];
        desk.write("loopbot.toml", &config.join("\n"));
        let env = [
            ("SLACK_BOT_TOKEN", SLACK_BOT_TOKEN),
            ("SLACK_APP_TOKEN", SLACK_APP_TOKEN),
            ("TELEGRAM_BOT_TOKEN", TELEGRAM_BOT_TOKEN),
            // The fakes speak plain HTTP, and reading the system's certificates would slow each start.
            ("SSL_CERT_FILE", "/dev/null"),
        ];
        desk.env.extend(env.map(|(name, value)| (name, value.to_owned())));
        Self { desk, slack, telegram }
    }

    pub fn sides(&self) -> [&Side; 2] {
        [&self.slack, &self.telegram]
    }

    /// A loop with a host and a channel of its own name, that offers these commands. `RUN` stands for the run's id.
    pub fn add_plan(&self, name: &str, commands: &[&str]) {
        self.add_plan_with(name, commands, |_| {});
    }

    /// As [`Self::add_plan`], with a change to the manifest's keys.
    pub fn add_plan_with(&self, name: &str, commands: &[impl serde::Serialize], change: impl FnOnce(&mut Value)) {
        let plan = json!({"title": "Fix RUN", "host": "WHERE", "risk": "low", "commands": commands, "verify": "true"});
        self.desk.write(&format!("{name}.json"), &plan.to_string());
        let steps = json!([
            {"id": "plan", "run": format!("sed \"s/RUN/$LOOP_RUN_ID/g; s/WHERE/${{LOOP_HOST:-{name}}}/\" ~/{name}.json"), "output": "plan"},
            {"id": "review", "gate": {"plan": "plan", "expires": "4h"}},
            {"id": "execute", "apply": "review"},
        ]);
        let mut keys = json!({"overlap": "allow", "steps": steps});
        change(&mut keys);
        self.add_loop(name, keys);
    }

    pub fn add_loop(&self, name: &str, keys: Value) {
        let number = self.desk.read("loopbot.toml").lines().count();
        let channel = format!("{{ slack = 'C{number:010}', telegram = -1002{number:09} }}");
        self.desk.configure(&format!("hosts.{name}.local = true\nchannels.{name} = {channel}"));
        let mut manifest = json!({"version": 1, "name": name, "objective": "Done.", "autonomy": "draft", "hosts": [name], "channel": name});
        manifest.as_object_mut().expect("an object").extend(keys.as_object().expect("an object").clone());
        self.desk.write(&format!("manifests/{name}.yaml"), &manifest.to_string());
    }

    pub async fn serve(&self) -> Running {
        self.sides().iter().for_each(|side| side.fake.drop_link());
        let bot = self.desk.start("serve");
        bot.says("serving").await;
        tokio::join!(self.slack.fake.connected(), self.telegram.fake.connected());
        bot
    }

    /// Types `run NAME` in Slack.
    pub async fn start(&self, name: &str) {
        self.slack.fake.command(ANA.slack, "C0000ALERTS", &format!("run {name}")).await;
    }

    /// What commands have really done, by their own word.
    pub fn ledger(&self) -> Vec<String> {
        self.desk.read("ledger").lines().map(str::to_owned).collect()
    }

    /// In its place among what the commands write.
    pub fn note(&self, line: &str) {
        let ledger = OpenOptions::new().create(true).append(true).open(self.desk.path("ledger"));
        ledger.and_then(|mut ledger| ledger.write_all(format!("{line}\n").as_bytes())).expect("a writable ledger");
    }

    pub async fn marked(&self, line: &str) {
        until(line, || self.ledger().iter().any(|each| each == line).then_some(())).await;
    }

    pub async fn store(&self) -> Store {
        Store::open(&self.desk.path("data/loopbot.db")).await.expect("a sound store")
    }
}

impl Side {
    pub fn id(&self, of: Ids) -> &'static str {
        if self.platform == Platform::Slack { of.slack } else { of.telegram }
    }

    pub fn saying(&self, text: &str) -> Vec<Seen> {
        self.fake.messages().into_iter().filter(|seen| !seen.is_file && seen.text.contains(text)).collect()
    }

    pub async fn sees(&self, text: &str) -> Seen {
        until(&format!("{text:?} in {}", self.platform), || self.saying(text).pop()).await
    }

    /// The newest open card of a loop.
    pub async fn card(&self, name: &str) -> Seen {
        let is_open = |seen: &Seen| seen.buttons.iter().any(|label| label == "Approve");
        until(&format!("a card of {name}"), || self.saying(&format!("{name} #")).into_iter().rfind(is_open)).await
    }

    /// Returns once the bot has acknowledged it.
    pub async fn approve(&self, card: &Seen) {
        self.fake.press(self.id(ANA), card, "Approve").await;
    }
}

/// A command that leaves a line in the ledger.
pub fn mark(line: &str) -> String {
    format!("echo {line} >>~/ledger")
}

/// A command that marks `began`, waits for a file `go` or the end of the test, and marks `ended`.
pub fn slow_command() -> String {
    format!("{}; until [ -e ~/go ] || [ ! -d ~ ]; do sleep .1; done; {}", mark("began"), mark("ended"))
}
