//! When more waits than a chat can take: changes are merged, and a short message goes ahead of a long one.

use std::collections::{BTreeMap, BTreeSet};

use loopbot_chat::{Chat, cards};
use loopbot_model::Timestamp;
use loopbot_model::message::ChangeList;
use loopbot_store::{Content, OutboxMessage, OutboxRow, Priority};

use crate::Result;
use crate::outbox::Outbox;

/// Up to this many notices that wait are sent one by one, with their details and buttons.
const MOST_SENT_SINGLY: usize = 3;
/// One transaction merges at most this many notices, so that a press does not wait for it.
const MOST_MERGED_AT_ONCE: u32 = 300;

fn unsent_changes(row: &OutboxRow) -> Option<&ChangeList> {
    row.outgoing.changes.as_ref().filter(|_| row.posted.parts.is_empty())
}

/// How many parts of a message have yet to be posted.
fn parts_left(chat: &dyn Chat, row: &OutboxRow) -> usize {
    let Content::Message(message) = &row.outgoing.content else { return 1 };
    chat.split(message, row.posted.halvings).len().saturating_sub(row.posted.parts.len())
}

impl Outbox {
    /// Merges the notices that wait behind this one into it, if that is called for. Returns whether it did.
    pub(super) async fn merge_changes_into(&self, head: &OutboxRow) -> Result<bool> {
        let Some(own) = unsent_changes(head) else { return Ok(false) };
        let mut behind = self.base.store.read().await?.rows_behind(head, "notice:", MOST_MERGED_AT_ONCE).await?;
        behind.retain(|row| unsent_changes(row).is_some_and(|list| list.loop_name == own.loop_name));
        let (mut merged, less_urgent): (Vec<_>, Vec<_>) =
            behind.iter().partition(|row| row.outgoing.priority == head.outgoing.priority);
        if merged.len() < MOST_SENT_SINGLY {
            merged.clear();
        }
        merged.push(head);
        // An older change to one of these findings must not be posted afterwards, as if it were the latest.
        let tags: BTreeSet<_> = merged
            .iter()
            .filter_map(|row| unsent_changes(row))
            .flat_map(|list| &list.lines)
            .map(|line| &line.tag)
            .collect();
        let is_overtaken = |row: &&OutboxRow| {
            unsent_changes(row).is_some_and(|list| list.lines.iter().any(|line| tags.contains(&line.tag)))
        };
        let newest = merged.iter().map(|row| row.seq).max();
        merged.extend(less_urgent.into_iter().filter(|row| Some(row.seq) < newest).filter(is_overtaken));
        if merged.len() == 1 {
            return Ok(false);
        }

        merged.sort_by_key(|row| row.seq);
        let lines = merged.iter().filter_map(|row| unsent_changes(row)).flat_map(|list| &list.lines);
        let latest: BTreeMap<_, _> = lines.map(|line| (&line.tag, line.clone())).collect();
        let list = ChangeList { loop_name: own.loop_name.clone(), lines: latest.into_values().collect() };
        let is_silent =
            merged.iter().all(|row| matches!(&row.outgoing.content, Content::Message(message) if message.silent));
        let content = Content::Message(cards::merged_changes(&list, is_silent));
        let mut tx = self.base.store.write().await?;
        for row in merged.iter().filter(|row| row.seq != head.seq) {
            tx.remove_outbox_row(row).await?;
        }
        // The merged message is never merged again, or it could keep being put off for as long as the storm lasts.
        tx.revise(head.platform, &OutboxMessage { content, changes: None, ..head.outgoing.clone() }).await?;
        tx.commit().await?;
        Ok(true)
    }

    /// Returns an urgent message that fits in one call, if `head` needs several. Otherwise it returns `head`.
    pub(super) async fn shortest_first(&self, chat: &dyn Chat, head: OutboxRow, now: Timestamp) -> Result<OutboxRow> {
        if parts_left(chat, &head) <= 1 {
            return Ok(head);
        }
        let behind = self.base.store.read().await?.rows_behind(&head, "", 20).await?;
        let goes_first = |row: &OutboxRow| {
            row.outgoing.priority <= Priority::Urgent
                && row.not_before <= now
                && row.posted.parts.is_empty()
                && parts_left(chat, row) == 1
        };
        Ok(behind.into_iter().find(goes_first).unwrap_or(head))
    }
}
