//! Where a letter goes once its channel has been renamed, removed or given another id.
//!
//! Letters, runs and escalations all keep the name that a channel had when they began.

use std::collections::BTreeMap;

use loopbot_model::{Address, Channel, ChannelName, Directory, Platform, Target};
use loopbot_store::{Letter, Mark, Recipient, Tx};
use serde::{Deserialize, Serialize};

use crate::{Result, Service};

pub(super) type Channels = BTreeMap<ChannelName, Channel>;

#[derive(Default, Serialize, Deserialize)]
struct Known {
    /// As the config had them when a courier last looked.
    current: Channels,
    /// As each was just before it left the config.
    former: Channels,
}

impl Mark for Known {
    const NAME: &str = "channels";
}

impl Service {
    /// After a change, each open card is looked at again, as it may now be in the wrong place.
    pub(super) async fn note_channels(&self, directory: &Directory) -> Result<()> {
        let known = self.store.read().await?.mark::<Known>().await?;
        if known.unwrap_or_default().current == directory.channels {
            return Ok(());
        }
        let mut tx = self.store.write().await?;
        let Known { current, mut former } = tx.mark().await?.unwrap_or_default();
        for platform in directory.platforms.iter().filter(|_| !current.is_empty()) {
            tx.look_at_cards_again(*platform).await?;
        }
        former.extend(current);
        former.retain(|name, _| !directory.channels.contains_key(name));
        tx.set_mark(Some(&Known { current: directory.channels.clone(), former })).await?;
        Ok(tx.commit().await?)
    }
}

/// Empty if the config gives no way to reach its recipient.
pub(crate) async fn addresses(tx: &mut Tx, directory: &Directory, letter: &Letter) -> Result<Channel> {
    let name = match &letter.to {
        Recipient::Channel(name) => name,
        Recipient::Person(name) => return Ok(directory.direct_channel(name)),
        Recipient::Reply { .. } => return Ok(Channel::new()),
    };
    if let Some(channel) = directory.channels.get(name) {
        return Ok(channel.clone());
    }
    let Known { mut current, mut former } = tx.mark().await?.unwrap_or_default();
    let before = current.remove(name).or_else(|| former.remove(name)).unwrap_or_default();
    let mut kept = before.clone();
    kept.retain(|platform, address| is_configured(directory, *platform, address));
    if !kept.is_empty() && kept == before {
        // Only its name has changed.
        return Ok(kept);
    }
    let successor = successor(tx, directory, letter).await?;
    Ok(successor.and_then(|name| directory.channels.get(&name).cloned()).unwrap_or(kept))
}

pub(super) fn is_configured(directory: &Directory, platform: Platform, address: &Address) -> bool {
    directory.channels.values().any(|channel| channel.get(&platform) == Some(address))
}

/// Where such a letter would be sent today. A run's go only where its loop says: they may not be for everyone.
async fn successor(tx: &mut Tx, directory: &Directory, letter: &Letter) -> Result<Option<ChannelName>> {
    if let Some(id) = crate::letters::escalation_of(&letter.key) {
        let chain = tx.escalations_starting_with(id).await?.pop().map(|escalation| escalation.chain(directory));
        let channel = |to| if let Target::Channel(name) = to { Some(name) } else { None };
        let first = chain.into_iter().flatten().find_map(|hop| channel(hop.to));
        return Ok(first.or_else(|| directory.defaults.channel.clone()));
    }
    let Some(run) = letter.run else { return Ok(directory.defaults.channel.clone()) };
    if !tx.has_run(run).await? {
        return Ok(None);
    }
    let name = tx.run(run).await?.run.loop_name;
    Ok(tx.last_good(&name).await?.and_then(|newest| directory.channel_of(&newest.manifest).cloned()))
}
