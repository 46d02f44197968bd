//! Empties the outbox for one platform. Each platform has its own sender, so an outage of one never delays the other.
//!
//! A platform makes one attempt and classifies any failure. `attempt` decides here whether and when to try again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use loopbot_chat::{Chat, Failure, HEAD_START, MOST_HALVINGS, Method, Posted};
use loopbot_model::message::Message;
use loopbot_model::{Address, Channel, Sha256, Timestamp, time};
use loopbot_store::{Content, OutboxRow, PostedPart, Postings, Priority, Recipient};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::base::Base;
use crate::base::health::Direction;
use crate::base::timing::{TICK, until_next};
use crate::observe::report::upload;
use crate::outbox::Outbox;
use crate::outbox::pacer::Pacer;
use crate::transaction::messages::{escalation_of, redact_stored};
use crate::transaction::recipients::{Channels, addresses, is_configured, note_channels};

/// How often to look for what another process has queued.
const IDLE: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
const AFTER_A_REFUSAL: Duration = Duration::from_secs(15);
/// A message that must wait longer than this for its rate limit lets those behind it go first.
const SHORT_WAIT: Duration = Duration::from_secs(2);
const LONGEST_PUT_OFF: Duration = Duration::from_secs(60);
/// How long a message waits for a channel that has left the config. A card or an escalation waits until it is settled.
const LONGEST_UNADDRESSED: Duration = Duration::from_secs(24 * 3600);
const NO_ADDRESS: &str = "the config has no address for that on this platform";
/// A status changes often, and would otherwise use up the allowance that cards need.
const BETWEEN_ROUTINE_EDITS: Duration = Duration::from_secs(2);

pub struct OutboxSender {
    base: Arc<Base>,
    outbox: Arc<Outbox>,
    /// Another replica may have been posting until just now.
    takes_over: bool,
    chat: Arc<dyn Chat>,
    pacer: Pacer,
    /// Nothing goes to the platform before this.
    paused_until: Timestamp,
    /// Attempts in a row that found the platform unavailable.
    failures: u32,
    /// Chats that have refused the bot, and when to try each again.
    refusing: HashMap<String, Timestamp>,
    /// The config's channels, once they have been recorded in the store.
    channels: Option<Channels>,
    last_seen: Timestamp,
    /// No waiting message can go before this time, so the store need not be asked until then.
    held_until: Option<Timestamp>,
    /// A row whose call worked but could not be saved, and whether it is finished. Until it is saved, the store would
    /// have the call made again.
    unsaved: Option<(OutboxRow, bool)>,
}

/// The next call that brings a posted message closer to what it should say.
#[derive(Debug, PartialEq)]
enum Call {
    Post(Message),
    /// Edits the part, or the stray copy, that has this id.
    Edit(Posted, Message),
    Upload,
}

impl Call {
    fn method(&self) -> Method {
        match self {
            Self::Post(_) => Method::Post,
            Self::Edit(..) => Method::Edit,
            Self::Upload => Method::Upload,
        }
    }
}

fn says(part: &Message) -> Option<Sha256> {
    serde_json::to_vec(part).ok().map(Sha256::of)
}

fn next_call(chat: &dyn Chat, row: &OutboxRow) -> Option<Call> {
    let Postings { parts: posted, strays, .. } = &row.posted;
    let parts = match &row.outgoing.content {
        Content::Report(_) | Content::Findings(_) | Content::Chart(..) => return Some(Call::Upload),
        Content::Message(message) => chat.split(message, row.posted.halvings),
    };
    let surplus = Message::saying("(This part is no longer needed.)");
    let wanted = posted.iter().zip(parts.iter().chain(std::iter::repeat(&surplus)));
    let mut wanted = wanted.chain(strays.iter().zip(parts.last().into_iter().cycle()));
    if let Some((old, part)) = wanted.find(|(old, part)| old.says != says(part)) {
        return Some(Call::Edit(Posted { chat: old.chat.clone(), id: old.id.clone() }, part.clone()));
    }
    parts.get(posted.len()).filter(|_| !(row.outgoing.edit_only && posted.is_empty())).cloned().map(Call::Post)
}

impl OutboxSender {
    pub fn new(outbox: Arc<Outbox>, chat: Arc<dyn Chat>, takes_over: bool) -> Self {
        let now = outbox.base.now();
        let pacer = if takes_over { Pacer::spent_at(now) } else { Pacer::default() };
        Self {
            base: outbox.base.clone(),
            outbox,
            takes_over,
            chat,
            pacer,
            paused_until: now,
            failures: 0,
            refusing: HashMap::new(),
            channels: None,
            last_seen: now,
            held_until: None,
            unsaved: None,
        }
    }

    /// Sends messages until `stop`, and then still sends those that can go at once.
    pub(crate) async fn run(mut self, stop: CancellationToken) {
        let base = self.base.clone();
        let wakeup = base.wakeups.outbox(self.chat.platform());
        loop {
            let is_last_look = stop.is_cancelled();
            let pause = self.send_one().await.unwrap_or_else(|error| {
                tracing::error!(platform = %self.chat.platform(), %error, "cannot work through the outbox; will try again");
                self.held_until = Some(time::after(self.base.now(), IDLE));
                Some(TICK)
            });
            match pause {
                None => {}
                Some(_) if is_last_look => return,
                Some(pause) => _ = stop.run_until_cancelled(self.rest(pause, wakeup)).await,
            }
        }
    }

    /// Sleeps until there may be something to send.
    async fn rest(&self, pause: Duration, wakeup: &Notify) {
        while tokio::time::timeout(until_next(pause), wakeup.notified()).await.is_err() {
            let now = self.base.now();
            let is_held = self.held_until.is_some_and(|until| self.last_seen <= now && now < until);
            let has_work = async || self.base.may_have(|due, _| due.has_messages).await || self.channels_differ();
            if !is_held && (pause < IDLE || has_work().await) {
                return;
            }
        }
        tokio::time::sleep(HEAD_START).await;
    }

    fn channels_differ(&self) -> bool {
        self.channels.as_ref() != Some(&self.base.setup.config.current().0.channels)
    }

    /// Makes at most one call, for the most urgent message that may go. If there is none, returns how long to wait.
    pub async fn send_one(&mut self) -> Result<Option<Duration>> {
        if let Some((row, is_finished)) = &self.unsaved {
            self.save(row, *is_finished).await?;
            self.unsaved = None;
        }
        let base = self.base.clone();
        let outbox = self.outbox.clone();
        let now = base.now();
        self.held_until = None;
        if time::between(now, self.last_seen) > IDLE {
            // The clock has gone back, and every wait would be that much longer.
            *self = Self::new(outbox.clone(), self.chat.clone(), self.takes_over);
        }
        self.last_seen = now;
        if self.channels_differ() {
            let config = base.config();
            note_channels(&base.store, &config).await?;
            self.channels = Some(config.channels.clone());
        }
        if now < self.paused_until {
            return Ok(Some(TICK));
        }
        let (heads, is_waiting) = base.store.read().await?.next_outbox_rows(self.chat.platform(), now).await?;
        if !is_waiting {
            self.refusing.clear();
            self.note_link(Ok(()));
            base.health.refused(self.chat.platform(), None);
        }
        let mut held_until = time::after(now, IDLE);
        for head in heads {
            let mut row = outbox.shortest_first(&*self.chat, head, now).await?;
            if let Content::Message(message) = &mut row.outgoing.content {
                redact_stored(&row.outgoing.key, message);
                outbox.link_cards(&*self.chat, message).await?;
            }
            let (home, everywhere) = self.address(&row).await?;
            if let Some(home) = &home {
                self.follow(&mut row, home);
            }
            let Some(call) = next_call(&*self.chat, &row) else {
                row.error = None;
                return self.save(&row, true).await.map(|()| None);
            };
            let to = match (&call, &home) {
                (Call::Edit(posted, _), _) => Address { chat: posted.chat.clone(), topic: None },
                (_, Some(home)) if row.posted.unaddressed_since.is_none() => home.clone(),
                _ if everywhere.is_empty() => return self.wait_for_an_address(row).await.map(|()| None),
                _ => return self.pass_on(row, &everywhere).await.map(|()| None),
            };
            let limit = self.chat.rate_limit(call.method(), &to.chat);
            let throttled_until = base.store.read().await?.throttled_until(row.platform, &limit, now).await?;
            let throttled_until = throttled_until.unwrap_or(now);
            if time::between(now, throttled_until) > SHORT_WAIT {
                row.not_before = throttled_until.min(time::after(now, LONGEST_PUT_OFF));
                return self.save(&row, false).await.map(|()| None);
            }
            let limits = self.chat.pace(&to.chat);
            let free_at = self.pacer.free_at(&to.chat, &limits, now, row.outgoing.priority >= Priority::Routine);
            let free_at = self.refusing.get(&to.chat).map_or(free_at, |until| free_at.max(*until));
            let free_at = free_at.max(throttled_until);
            held_until = held_until.min(free_at);
            if free_at <= now {
                if outbox.merge_changes_into(&row).await? {
                    return Ok(None);
                }
                self.pacer.spend(&to.chat, &limits, now);
                let _in_flight = outbox.in_flight.read().await;
                let attempted = self.attempt(row, &to, call, home.as_ref()).await;
                self.base.health.refused(self.chat.platform(), self.refusing.keys().next().cloned());
                return attempted.map(|()| None);
            }
        }
        self.held_until = is_waiting.then_some(held_until);
        Ok(Some(if is_waiting { TICK } else { IDLE }))
    }

    /// Returns a message's current address on this platform, and its addresses on all platforms.
    async fn address(&self, row: &OutboxRow) -> Result<(Option<Address>, Channel)> {
        let config = self.base.config();
        // A newer replica's config may have this channel, and then the message must not be sent anywhere else.
        if matches!(&row.outgoing.to, Recipient::Channel(name) if !config.channels.contains_key(name))
            && self.outbox.cluster.is_being_replaced().await?
        {
            return Ok((None, Channel::new()));
        }
        let mut tx = self.base.store.read().await?;
        let everywhere = match &row.outgoing.to {
            Recipient::Reply { address, .. } => [(row.platform, address.clone())].into(),
            _ => addresses(&mut tx, &config, &row.outgoing).await?,
        };
        let Some(address) = everywhere.get(&row.platform).cloned() else { return Ok((None, everywhere)) };
        let chat = tx.current_chat(row.platform, &address.chat).await?;
        Ok((Some(Address { chat, ..address }), everywhere))
    }

    /// Has a message that awaits an answer posted afresh if its chat has left the config. The old copy is still edited.
    fn follow(&self, row: &mut OutboxRow, home: &Address) {
        let Some(old) = row.posted.sent_to.as_ref().filter(|old| *old != home) else { return };
        let Some(message) = awaiting_a_person(row) else { return };
        let is_whole = row.posted.parts.len() >= self.chat.split(message, row.posted.halvings).len();
        if !is_whole || !is_configured(&self.base.config(), row.platform, old) {
            let with_buttons = std::mem::take(&mut row.posted.parts).pop().filter(|_| is_whole);
            row.posted.strays.extend(with_buttons);
        }
    }

    async fn wait_for_an_address(&self, mut row: OutboxRow) -> Result<()> {
        let outbox = &self.outbox;
        let now = self.base.now();
        if self.outbox.cluster.is_being_replaced().await? {
            row.error = Some("only a newer replica's config may have its address".into());
            row.not_before = time::after(now, Duration::from_secs(5));
            return self.save(&row, false).await;
        }
        let Recipient::Channel(name) = &row.outgoing.to else { return outbox.give_up_on(row, NO_ADDRESS).await };
        match row.posted.unaddressed_since {
            None => outbox.channel_is_gone(&row, name).await?,
            Some(since) if time::between(since, now) > LONGEST_UNADDRESSED && !can_be_answered(&row) => {
                return outbox.give_up_on(row, NO_ADDRESS).await;
            }
            Some(_) => {}
        }
        row.posted.unaddressed_since.get_or_insert(now);
        (row.error, row.not_before) = (Some(NO_ADDRESS.into()), time::after(now, AFTER_A_REFUSAL));
        self.save(&row, false).await
    }

    /// Queues a message on each platform that its recipient is on, and removes it from this one if that is not among
    /// them.
    async fn pass_on(&self, mut row: OutboxRow, everywhere: &Channel) -> Result<()> {
        if !everywhere.contains_key(&row.platform) {
            self.outbox.channel_works(&row).await?;
        }
        let mut tx = self.base.store.write().await?;
        let Some(OutboxRow { outgoing, .. }) = tx.outbox_row(row.platform, &row.outgoing.key).await? else {
            return Ok(());
        };
        for platform in everywhere.keys() {
            tx.send(*platform, &outgoing).await?;
        }
        row.posted.unaddressed_since = None;
        match everywhere.contains_key(&row.platform) {
            true => tx.save_outbox_row(&row, false).await?,
            false => tx.remove_outbox_row(&row).await?,
        }
        Ok(tx.commit().await?)
    }

    /// Returns the id of the message that this row is threaded under, if that was posted in the same chat.
    async fn parent(&self, row: &OutboxRow, to: &Address) -> Result<Option<String>> {
        Ok(match (&row.outgoing.to, &row.outgoing.under) {
            (Recipient::Reply { message, .. }, _) => message.clone(),
            (_, Some(key)) => {
                let parent = self.base.store.read().await?.outbox_row(row.platform, key).await?;
                let Postings { parts, sent_to, .. } = parent.map(|parent| parent.posted).unwrap_or_default();
                parts.into_iter().find(|part| part.chat == to.chat || sent_to.as_ref() == Some(to)).map(|part| part.id)
            }
            (_, None) => None,
        })
    }

    /// Makes one call and records the outcome. `home` is the message's current address; an edit may be in another chat.
    async fn attempt(&mut self, mut row: OutboxRow, to: &Address, call: Call, home: Option<&Address>) -> Result<()> {
        let is_home = home.is_some_and(|home| home.chat == to.chat);
        let under = self.parent(&row, to).await?;
        let outcome = match &call {
            Call::Upload => match upload(&self.base, &row.outgoing.content).await? {
                Some(file) => self.chat.upload(to, &file, under.as_deref()).await,
                None => Ok(()),
            },
            Call::Post(part) => self.chat.post(to, part, under.as_deref()).await.map(|Posted { chat, id }| {
                if row.posted.parts.is_empty() {
                    row.posted.sent_to = Some(to.clone());
                }
                row.posted.parts.push(PostedPart { chat, id, says: says(part) });
            }),
            Call::Edit(posted, part) => self.chat.edit(posted, part).await.map(|()| {
                let copies = row.posted.parts.iter_mut().chain(&mut row.posted.strays);
                copies.filter(|copy| is_at(copy, posted)).for_each(|copy| copy.says = says(part));
            }),
        };
        let now = self.base.now();
        self.note_link(if let Err(Failure::Unavailable(why)) = &outcome { Err(why.clone()) } else { Ok(()) });
        let failure = match outcome {
            Err(failure) => failure,
            Ok(()) => {
                self.failures = 0;
                self.refusing.remove(&to.chat);
                row.error = None;
                let is_finished = matches!(call, Call::Upload) || next_call(&*self.chat, &row).is_none();
                if is_finished && row.outgoing.priority == Priority::Routine {
                    row.not_before = time::after(now, BETWEEN_ROUTINE_EDITS);
                }
                // An edit where a channel used to be does not show that its other messages have anywhere to go.
                let noted = if home.is_some() { self.outbox.channel_works(&row).await } else { Ok(()) };
                // Save even if `channel_works` failed, or the post would be made again.
                let saved = self.save(&row, is_finished).await;
                self.unsaved = saved.is_err().then_some((row, is_finished));
                return saved.and(noted);
            }
        };

        tracing::warn!(platform = %row.platform, message = row.outgoing.key, %failure, "not delivered");
        row.error = Some(failure.to_string());
        match (&failure, &call) {
            (Failure::Throttled(wait), _) => {
                let limit = self.chat.rate_limit(call.method(), &to.chat);
                let mut tx = self.base.store.write().await?;
                tx.throttle(row.platform, &limit, now, time::after(now, *wait)).await?;
                tx.save_outbox_row(&row, false).await?;
                return Ok(tx.commit().await?);
            }
            (Failure::TooLong(_), Call::Post(_) | Call::Edit(..)) if row.posted.halvings < MOST_HALVINGS => {
                row.posted.halvings += 1;
            }
            (Failure::Unavailable(_), _) => {
                self.failures += 1;
                self.paused_until =
                    time::after(now, Duration::from_secs(1 << (self.failures - 1).min(8)).min(LONGEST_BACKOFF));
                // The platform may be failing on this one message, so now and then another is tried first.
                if self.failures.is_multiple_of(5) {
                    row.not_before = time::after(self.paused_until, IDLE);
                }
            }
            (Failure::Gone | Failure::Moved(_), Call::Edit(posted, _)) => forget(&mut row, posted),
            // The copy is at the channel's former address, and the bot may have left that chat.
            (Failure::Refused(_), Call::Edit(posted, _)) if !is_home => forget(&mut row, posted),
            (Failure::Moved(new), _) if *new != to.chat => self.outbox.follow_chat(row.platform, &to.chat, new).await?,
            (Failure::Refused(code), _) if matches!(row.outgoing.to, Recipient::Channel(_)) => {
                match call {
                    // A channel may take messages and refuse files.
                    Call::Upload => row.not_before = time::after(now, 4 * AFTER_A_REFUSAL),
                    _ => _ = self.refusing.insert(to.chat.clone(), time::after(now, AFTER_A_REFUSAL)),
                }
                self.outbox.channel_refuses(&row, code).await?;
            }
            _ => return self.outbox.give_up_on(row, &failure.to_string()).await,
        }
        self.save(&row, false).await
    }

    fn note_link(&self, state: std::result::Result<(), String>) {
        self.base.health.link(self.chat.platform(), Direction::Outbound, state, self.base.now());
    }

    async fn save(&self, row: &OutboxRow, is_finished: bool) -> Result<()> {
        let mut tx = self.base.store.write().await?;
        tx.save_outbox_row(row, is_finished).await?;
        tx.commit().await?;
        if is_finished { self.outbox.note_delivery(row).await } else { Ok(()) }
    }
}

fn awaiting_a_person(row: &OutboxRow) -> Option<&Message> {
    let Content::Message(message) = &row.outgoing.content else { return None };
    Some(message).filter(|message| row.outgoing.priority == Priority::Card && !message.buttons.is_empty())
}

/// Whether the row is an open card or a live escalation. Priority alone does not tell, because an escalation's priority
/// drops if it recurs after it has been shown.
fn can_be_answered(row: &OutboxRow) -> bool {
    let has_buttons = matches!(&row.outgoing.content, Content::Message(message) if !message.buttons.is_empty());
    has_buttons && (row.outgoing.priority == Priority::Card || escalation_of(&row.outgoing.key).is_some())
}

/// Compares the chat as well as the id, because Telegram numbers each chat's messages separately.
fn is_at(part: &PostedPart, at: &Posted) -> bool {
    part.chat == at.chat && part.id == at.id
}

/// Forgets a copy that can no longer be edited. If the message still matters, it is posted afresh.
fn forget(row: &mut OutboxRow, gone: &Posted) {
    if row.posted.parts.iter().any(|part| is_at(part, gone)) {
        row.posted.parts.clear();
    }
    row.posted.strays.retain(|stray| !is_at(stray, gone));
    row.posted.lost.push(gone.id.clone());
}
