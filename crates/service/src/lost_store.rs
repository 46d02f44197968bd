//! The store has gone. A service that is running tells people, and nothing starts on an empty one by accident.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use loopbot_chat::{Chat, Failure};
use loopbot_model::message::Message;
use loopbot_store::Store;
use secrecy::ExposeSecret;
use tokio::time::sleep;

use crate::{Error, Result, Service, Setup, file_error, lock};

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(30);

/// Each is made only once a store has been opened. A worker makes none of them, and nor does a STOP file.
const TRACES: [&str; 5] = ["runs", lock::SERVE, lock::STEPS, lock::CKS, "loopbot.db-wal"];
/// A person makes this file to allow one new store.
const START_AFRESH: &str = "START-AFRESH";

/// Fails if `data_dir` has been used with a store, and opening one now would make a new one.
pub async fn ensure_store_is_not_lost(setup: &Setup) -> Result<()> {
    // In this order, since another process may be making the first store just now.
    let Some(trace) = TRACES.iter().map(|name| setup.data_dir.join(name)).find(|path| path.exists()) else {
        return Ok(());
    };
    let (consent, file) = (setup.data_dir.join(START_AFRESH), setup.store_file());
    if consent.exists() {
        return Ok(());
    }
    let what = match (file.metadata(), &setup.database) {
        // With `database`, this one has yet to be copied, or has been and may be copied again.
        (Ok(found), _) if found.len() > 0 => return Ok(()),
        (Err(error), _) if error.kind() != ErrorKind::NotFound => return Err(file_error(&file)(error)),
        (Ok(_), None) => format!("{} is empty", file.display()),
        (Err(_), None) => format!("there is no {}", file.display()),
        (_, Some(url)) => {
            let store = Store::open_server_as_it_is(url.expose_secret()).await?;
            let is_new = store.is_new().await;
            store.close().await;
            if !is_new? {
                return Ok(());
            }
            "the config's `database` is empty".into()
        }
    };
    Err(Error::StoreGone { what, trace, consent })
}

/// Once a store is open. If the file stayed, it would hide the next loss.
pub(crate) fn forget_fresh_start(data_dir: &Path) -> Result<()> {
    let consent = data_dir.join(START_AFRESH);
    match std::fs::remove_file(&consent) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(file_error(&consent)(error)),
        _ => Ok(()),
    }
}

impl Service {
    /// Every other message waits in the store, so this one is posted directly. It ends once that has been done.
    /// The heartbeat's writes are what finds the loss.
    pub(crate) async fn tell_of_a_lost_store(self: Arc<Self>, chat: Arc<dyn Chat>) {
        let loss = loop {
            match self.store.ensure_not_lost() {
                Ok(()) => sleep(BETWEEN_LOOKS).await,
                Err(loss) => break loss,
            }
        };
        let mut message = Message::default();
        message.title("🚨 loopbot · its store is gone").prose(format!("I have stopped working: {loss}"));
        let directory = self.directory();
        // The default channel, or else every one.
        let channels = directory.channels.iter();
        let channels = channels.filter(|(name, _)| directory.defaults.channel.as_ref().is_none_or(|own| own == *name));
        for address in channels.filter_map(|(_, channel)| channel.get(&chat.platform())) {
            while let Err(failure) = chat.post(address, &message, None).await {
                tracing::error!(platform = %chat.platform(), %failure, "cannot say that the store is gone");
                match failure {
                    Failure::Throttled(wait) => sleep(wait).await,
                    Failure::Unavailable(_) => sleep(BETWEEN_ATTEMPTS).await,
                    _ => break,
                }
            }
        }
    }
}
