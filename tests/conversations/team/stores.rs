//! The store as a file: reading it with SQL, copying it, and putting another in its place.

use std::fs;
use std::path::Path;

use loopbot_service::Clock;
use loopbot_store::Store;
use sqlx::{AnyPool, AssertSqlSafe};

use super::Team;

/// Creates the file if need be.
pub async fn database(file: &Path) -> AnyPool {
    sqlx::any::install_default_drivers();
    AnyPool::connect(&format!("sqlite://{}?mode=rwc", file.display())).await.expect("a database")
}

impl Team {
    pub async fn database(&self) -> AnyPool {
        match &self.server {
            Some(url) => AnyPool::connect(url).await.expect("a database"),
            None => database(&self.path("data/loopbot.db")).await,
        }
    }

    /// `what` is all that follows `FROM`.
    pub async fn rows(&self, what: &str) -> i64 {
        let db = self.database().await;
        let count = sqlx::query_scalar(AssertSqlSafe(format!("SELECT COUNT(*) FROM {what}"))).fetch_one(&db).await;
        db.close().await;
        count.expect(what)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Retention, without waiting an hour for it.
    pub async fn sweep(&self) {
        let now = self.clock.now();
        self.bot().does(async move |service| service.sweeper.sweep(now).await).await;
    }

    pub async fn back_up(&self, name: &str) {
        self.write(name, "");
        self.store.copy_to(&self.path(name), self.clock.now()).await.expect("a backup");
    }

    /// As on a new machine: nothing else is left of `data_dir`.
    pub async fn restore(&mut self, name: &str) {
        assert!(self.bot.is_none(), "the bot is still serving");
        self.store.close().await;
        fs::remove_dir_all(self.path("data")).and_then(|()| fs::create_dir(self.path("data"))).expect("a new folder");
        fs::copy(self.path(name), self.path("data/loopbot.db")).expect("a copy");
        self.store = Store::open(&self.path("data/loopbot.db")).await.unwrap_or_else(|error| panic!("{error}"));
    }
}
