//! All that the service is given from outside: where its files are, and its sources of config, time and chance.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use loopbot_model::{Config, Timestamp};
use loopbot_remote::Queues;
use loopbot_runner::Runner;
use secrecy::SecretString;
use uuid::Uuid;

pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        chrono::Utc::now()
    }
}

/// Every id that the service stores is drawn from this.
pub trait IdSource: Send + Sync {
    fn draw(&self) -> Uuid;
}

pub struct RandomIds;

impl IdSource for RandomIds {
    fn draw(&self) -> Uuid {
        Uuid::new_v4()
    }
}

/// Gives today's config. It may read a file, so nothing asks it while the write lock is held.
pub trait ConfigSource: Send + Sync {
    /// The last version that could be read, and what is wrong with any newer one.
    fn current(&self) -> (Arc<Config>, Option<String>);
}

pub struct Setup {
    /// Absolute.
    pub data_dir: PathBuf,
    /// PostgreSQL's address, with any password. Without one, the store is a file in `data_dir`.
    pub database: Option<SecretString>,
    pub queues: Option<Arc<dyn Queues>>,
    pub manifests: PathBuf,
    pub ssh_config: Option<PathBuf>,
    /// Masked wherever they turn up.
    pub secrets: Vec<SecretString>,
    /// Absolute. What no agent, and no code that one has edited, may read.
    pub private: Vec<PathBuf>,
    /// For HTTP.
    pub listen: Option<String>,
    /// Reads a webhook's token, or an agent's key, by the name of its variable.
    pub read_token: fn(&str) -> std::result::Result<Option<SecretString>, String>,
    /// The same for a step's secret, which may be any text.
    pub read_secret: fn(&str) -> std::result::Result<Option<SecretString>, String>,
    pub config: Arc<dyn ConfigSource>,
    pub clock: Arc<dyn Clock>,
    pub ids: Arc<dyn IdSource>,
}

impl Setup {
    /// One that keeps its runs' folders here.
    pub fn runner(&self, data_dir: &Path) -> Runner {
        Runner::new(loopbot_runner::Settings {
            data_dir: data_dir.to_owned(),
            ssh_config: self.ssh_config.clone(),
            secrets: self.secrets.clone(),
            private: self.private.iter().chain([&self.data_dir]).cloned().collect(),
            read_token: self.read_token,
            read_secret: self.read_secret,
        })
    }

    pub fn store_file(&self) -> PathBuf {
        self.data_dir.join("loopbot.db")
    }
}
