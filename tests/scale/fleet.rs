//! Replicas of the built binary, each with a `data_dir` of its own, and the two chats that they share.

use std::ops::Deref;
use std::time::{Duration, Instant};

use loopbot_model::{Reason, Run};
use loopbot_store::Store;
use serde_json::Value;

use super::servers;
use crate::faults::site::Site;
use crate::terminal::desk::Running;

pub const PATIENCE: Duration = Duration::from_secs(90);

pub struct Fleet {
    pub site: Site,
    /// `None` for one bot on SQLite.
    pub database: Option<String>,
}

impl Deref for Fleet {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

/// For what takes a lease's expiry, or one of Temporal's timeouts.
pub async fn in_time<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "waited in vain for {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

impl Fleet {
    pub async fn new() -> Self {
        Self { site: Site::new().await, database: Some(servers::database().await) }
    }

    pub async fn on_sqlite() -> Self {
        Self { site: Site::new().await, database: None }
    }

    /// Writes `NAME.toml`: the site's config, with these top-level keys.
    pub fn configure(&self, name: &str, keys: &str) {
        let database =
            self.database.as_ref().filter(|_| !keys.contains("database")).map(|url| format!("database = '{url}'"));
        let own = format!("data_dir = '{name}'\n{}\n{keys}\n", database.unwrap_or_default());
        self.desk.write(&format!("{name}.toml"), &(own + &self.desk.read("loopbot.toml")));
    }

    pub fn launch(&self, name: &str) -> Running {
        self.desk.start(&format!("serve --config {name}.toml"))
    }

    /// Slack's inputs go to the one that started last.
    pub async fn replica_with(&self, name: &str, keys: &str) -> Running {
        self.configure(name, keys);
        let replica = self.launch(name);
        replica.says("serving").await;
        replica.says("connected platform=slack").await;
        replica
    }

    pub async fn replica(&self, name: &str) -> Running {
        self.replica_with(name, "").await
    }

    /// The first replica, once it leads.
    pub async fn leader(&self, name: &str) -> Running {
        let leader = self.replica(name).await;
        self.telegram.fake.connected().await;
        leader
    }

    /// At a terminal on that replica's machine.
    pub fn ask(&self, on: &str, line: &str) -> Value {
        self.desk.json(&format!("{line} --config {on}.toml"))
    }

    /// One bot on SQLite is called `a`.
    pub async fn store(&self) -> Store {
        servers::open(self.database.as_deref(), &self.desk.path("a/loopbot.db")).await.expect("a sound store")
    }

    /// Newest first.
    pub async fn runs(&self) -> Vec<Run> {
        let store = self.store().await;
        let mut runs = Vec::new();
        let mut tx = store.read().await.expect("a readable store");
        for each in tx.runs(None, u32::MAX).await.expect("runs") {
            runs.push(tx.run(each.name.id).await.expect("a run").run);
        }
        drop(tx);
        store.close().await;
        runs
    }

    /// Waits for the newest run to end for this reason.
    pub async fn ends(&self, reason: Reason) -> Run {
        let newest = async || self.runs().await.into_iter().next().filter(|run| run.ended_at.is_some());
        let run = in_time("the run to end", newest).await;
        assert_eq!(run.reason(), Some(reason), "{:?}", run.ending);
        run
    }

    /// The causes of those that are not over.
    pub async fn escalations(&self) -> Vec<String> {
        let live = self.store().await.read().await.expect("a readable store").live_escalations().await;
        live.expect("escalations").iter().map(|each| each.trouble.cause.key()).collect()
    }
}
