//! One node on SQLite. A file lock says whether it is being served, and every run's files are on its own disk.

use std::sync::Arc;

use async_trait::async_trait;
use loopbot_model::{RunId, Timestamp};
use loopbot_runner::{Log, RunFolder};
use loopbot_store::Tx;

use crate::Result;
use crate::base::Base;
use crate::cluster::Cluster;
use crate::data_dir::lock;
use crate::error::file_error;

pub(crate) struct SingleNode(pub Arc<Base>);

#[async_trait]
impl Cluster for SingleNode {
    async fn is_served(&self) -> Result<bool> {
        lock::is_held(&self.0.setup.data_dir, lock::SERVE)
    }

    fn listening_since(&self) -> Option<Timestamp> {
        self.0.health.listening_since()
    }

    async fn logs(&self, _: &mut Tx, run: RunId) -> Result<Vec<(Log, bool)>> {
        let folder = RunFolder::new(&self.0.setup.data_dir, run);
        let all = folder.logs().map_err(file_error(folder.path()))?;
        Ok(all.into_iter().map(|log| (log.clone(), log.progress().is_some())).collect())
    }

    async fn log_tail(&self, _: &mut Tx, _: RunId, log: &Log, bytes: u64) -> Result<String> {
        log.tail(bytes).map_err(file_error(&log.path))
    }
}
