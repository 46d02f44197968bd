//! What the service is given from outside: the paths of its files, and its sources of config, time and random ids.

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

/// Supplies the current config. That may read a file, so it is never called while the write lock is held.
pub trait ConfigSource: Send + Sync {
    /// Returns the last version that could be read, and what is wrong with the newer version if there is one.
    fn current(&self) -> (Arc<Config>, Option<String>);
}

pub struct Setup {
    /// This path is absolute.
    pub data_dir: PathBuf,
    /// PostgreSQL's address, with any password. Without one, the store is a file in `data_dir`.
    pub database: Option<SecretString>,
    pub queues: Option<Arc<dyn Queues>>,
    pub manifests: PathBuf,
    pub ssh_config: Option<PathBuf>,
    /// These values are masked wherever they appear.
    pub secrets: Vec<SecretString>,
    /// Absolute paths that no agent may read. Nor may any code that an agent has edited.
    pub private: Vec<PathBuf>,
    /// The address to listen on for HTTP.
    pub listen: Option<String>,
    /// Reads a webhook's token, or an agent's key, by the name of its variable.
    pub read_token: fn(&str) -> std::result::Result<Option<SecretString>, String>,
    /// Reads a step's secret by the name of its variable. Unlike a token, a secret may be any text.
    pub read_secret: fn(&str) -> std::result::Result<Option<SecretString>, String>,
    pub config: Arc<dyn ConfigSource>,
    pub clock: Arc<dyn Clock>,
    pub ids: Arc<dyn IdSource>,
}

impl Setup {
    /// Builds a runner that keeps its runs' folders in `data_dir`.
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
