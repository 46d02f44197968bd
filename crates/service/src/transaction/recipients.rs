//! Works out where a message goes once its channel has been renamed, removed or given another id.
//!
//! Outbox messages, runs and escalations all keep the name that a channel had when they began.

use std::collections::BTreeMap;

use loopbot_engine::policy;
use loopbot_model::{Address, Channel, ChannelName, Config, Platform, Target};
use loopbot_store::{OutboxMessage, Recipient, Store, StoredValue, Tx};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::transaction::messages::escalation_of;

pub(crate) type Channels = BTreeMap<ChannelName, Channel>;

#[derive(Default, Serialize, Deserialize)]
struct KnownChannels {
    /// The channels that the config had when an outbox sender last checked.
    current: Channels,
    /// The channels that have left the config, as each was just before it left.
    former: Channels,
}

impl StoredValue for KnownChannels {
    const NAME: &str = "channels";
}

/// Records a change of channels, and has each open card checked again, because it may be in the wrong place.
pub(crate) async fn note_channels(store: &Store, config: &Config) -> Result<()> {
    let known = store.read().await?.stored::<KnownChannels>().await?;
    if known.unwrap_or_default().current == config.channels {
        return Ok(());
    }
    let mut tx = store.write().await?;
    let KnownChannels { current, mut former } = tx.stored().await?.unwrap_or_default();
    for platform in config.platforms.iter().filter(|_| !current.is_empty()) {
        tx.look_at_cards_again(*platform).await?;
    }
    former.extend(current);
    former.retain(|name, _| !config.channels.contains_key(name));
    tx.set_stored(Some(&KnownChannels { current: config.channels.clone(), former })).await?;
    Ok(tx.commit().await?)
}

/// Returns a message's address on each platform. The result is empty if the config gives no way to reach the recipient.
pub(crate) async fn addresses(tx: &mut Tx, config: &Config, outgoing: &OutboxMessage) -> Result<Channel> {
    let name = match &outgoing.to {
        Recipient::Channel(name) => name,
        Recipient::Person(name) => return Ok(config.direct_channel(name)),
        Recipient::Reply { .. } => return Ok(Channel::new()),
    };
    if let Some(channel) = config.channels.get(name) {
        return Ok(channel.clone());
    }
    let KnownChannels { mut current, mut former } = tx.stored().await?.unwrap_or_default();
    let before = current.remove(name).or_else(|| former.remove(name)).unwrap_or_default();
    let mut kept = before.clone();
    kept.retain(|platform, address| is_configured(config, *platform, address));
    if !kept.is_empty() && kept == before {
        // Only the channel's name has changed.
        return Ok(kept);
    }
    let successor = successor(tx, config, outgoing).await?;
    Ok(successor.and_then(|name| config.channels.get(&name).cloned()).unwrap_or(kept))
}

pub(crate) fn is_configured(config: &Config, platform: Platform, address: &Address) -> bool {
    config.channels.values().any(|channel| channel.get(&platform) == Some(address))
}

/// Finds the channel that such a message would go to under the current config. A run's messages go only where its loop
/// says, because they may not be for everyone.
async fn successor(tx: &mut Tx, config: &Config, outgoing: &OutboxMessage) -> Result<Option<ChannelName>> {
    if let Some(id) = escalation_of(&outgoing.key) {
        let chain = tx.escalations_starting_with(id).await?.pop().map(|escalation| policy::chain(&escalation, config));
        let channel = |to| if let Target::Channel(name) = to { Some(name) } else { None };
        let first = chain.into_iter().flatten().find_map(|hop| channel(hop.to));
        return Ok(first.or_else(|| config.defaults.channel.clone()));
    }
    let Some(run) = outgoing.run else { return Ok(config.defaults.channel.clone()) };
    if !tx.has_run(run).await? {
        return Ok(None);
    }
    let name = tx.run(run).await?.run.loop_name;
    Ok(tx.last_good(&name).await?.and_then(|newest| config.channel_of(&newest.manifest).cloned()))
}
