//! Telling people that the store's file has gone. Every other message waits in the store, so this one is posted directly.

use std::sync::Arc;
use std::time::Duration;

use loopbot_chat::{Chat, Failure};
use loopbot_model::message::Message;
use tokio::time::sleep;

use crate::Service;

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(30);

impl Service {
    /// Ends once it has been said. The heartbeat's writes are what finds the loss.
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
