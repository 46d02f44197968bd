//! Emptying the outbox for one platform. Each has its own courier, so an outage of one never delays the other.

mod channels;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use loopbot_chat::{Chat, Failure, HEAD_START, MOST_HALVINGS, Method, Posted};
use loopbot_model::message::Message;
use loopbot_model::{Address, Channel, Sha256, Timestamp, time};
use loopbot_store::{Content, Mail, PostedPart, Postings, Priority, Recipient};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub(crate) use self::channels::addresses;
use self::channels::{Channels, is_configured};
use crate::clock::{TICK, until_next};
use crate::letters::{card_key, escalation_of, redact_stored};
use crate::pacer::Pacer;
use crate::vitals::Direction;
use crate::{Result, Service};

/// How often to look for what another process has queued.
const IDLE: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
const AFTER_A_REFUSAL: Duration = Duration::from_secs(15);
/// A letter that must wait longer than this for its rate limit lets those behind it go first.
const SHORT_WAIT: Duration = Duration::from_secs(2);
const LONGEST_PUT_OFF: Duration = Duration::from_secs(60);
/// How long a message waits for a channel that has left the config. A card or an escalation waits until it is settled.
const LONGEST_UNADDRESSED: Duration = Duration::from_secs(24 * 3600);
const NO_ADDRESS: &str = "the config has no address for that on this platform";
/// A status changes often, and would otherwise use up the allowance that cards need.
const BETWEEN_ROUTINE_EDITS: Duration = Duration::from_secs(2);

pub(crate) struct Courier {
    service: Arc<Service>,
    chat: Arc<dyn Chat>,
    pacer: Pacer,
    /// Nothing goes to the platform before this.
    paused_until: Timestamp,
    /// Attempts in a row that found the platform unavailable.
    failures: u32,
    /// Chats that have refused the bot, and when to try each again.
    refusing: HashMap<String, Timestamp>,
    /// Those of the config, once the store knows of them.
    channels: Option<Channels>,
    last_seen: Timestamp,
    /// What waits cannot go before this, so the store need not be asked.
    held_until: Option<Timestamp>,
    /// A call that worked, and that the store has yet to take. Until it does, it would have the call made again.
    unsaved: Option<(Mail, bool)>,
}

/// The one call that brings a letter nearer to what it should say.
#[derive(Debug, PartialEq)]
enum Call {
    Post(Message),
    /// Of the part, or the stray copy, with this id.
    Edit(Posted, Message),
    Upload(loopbot_model::RunId),
}

impl Call {
    fn method(&self) -> Method {
        match self {
            Self::Post(_) => Method::Post,
            Self::Edit(..) => Method::Edit,
            Self::Upload(_) => Method::Upload,
        }
    }
}

impl Service {
    /// Gives each link the address of its card in this chat.
    pub(crate) async fn link_cards(&self, chat: &dyn Chat, message: &mut Message) -> Result<()> {
        for (gate, url) in message.links().collect::<Vec<_>>() {
            let card = self.store.read().await?.mail(chat.platform(), &card_key(gate)).await?;
            let first = card.and_then(|card| card.posted.parts.into_iter().next());
            *url = first.and_then(|PostedPart { chat: room, id, .. }| chat.link_to(&Posted { chat: room, id }));
        }
        Ok(())
    }
}

fn says(part: &Message) -> Option<Sha256> {
    serde_json::to_vec(part).ok().map(Sha256::of)
}

fn next_call(chat: &dyn Chat, mail: &Mail) -> Option<Call> {
    let Postings { parts: posted, strays, .. } = &mail.posted;
    let parts = match &mail.letter.content {
        Content::Report(run) | Content::Findings(run) => return Some(Call::Upload(*run)),
        Content::Message(message) => chat.split(message, mail.posted.halvings),
    };
    let surplus = Message::saying("(This part is no longer needed.)");
    let wanted = posted.iter().zip(parts.iter().chain(std::iter::repeat(&surplus)));
    let mut wanted = wanted.chain(strays.iter().zip(parts.last().into_iter().cycle()));
    if let Some((old, part)) = wanted.find(|(old, part)| old.says != says(part)) {
        return Some(Call::Edit(Posted { chat: old.chat.clone(), id: old.id.clone() }, part.clone()));
    }
    parts.get(posted.len()).filter(|_| !(mail.letter.edit_only && posted.is_empty())).cloned().map(Call::Post)
}

impl Courier {
    pub fn new(service: Arc<Service>, chat: Arc<dyn Chat>) -> Self {
        let (refusing, now) = (HashMap::new(), service.now());
        let pacer = if service.store.is_shared() { Pacer::spent_at(now) } else { Pacer::default() };
        Self {
            service,
            chat,
            pacer,
            paused_until: now,
            failures: 0,
            refusing,
            channels: None,
            last_seen: now,
            held_until: None,
            unsaved: None,
        }
    }

    /// After `stop`, it still sends what can go at once.
    pub async fn run(mut self, stop: CancellationToken) {
        let service = self.service.clone();
        let Some(bell) = service.mail.get(&self.chat.platform()) else { return };
        loop {
            let is_last_look = stop.is_cancelled();
            let pause = self.send_one().await.unwrap_or_else(|error| {
                tracing::error!(platform = %self.chat.platform(), %error, "cannot work through the outbox; will try again");
                self.held_until = Some(time::after(self.service.now(), IDLE));
                Some(TICK)
            });
            match pause {
                None => {}
                Some(_) if is_last_look => return,
                Some(pause) => _ = stop.run_until_cancelled(self.rest(pause, bell)).await,
            }
        }
    }

    /// Until there may be something to send.
    async fn rest(&self, pause: Duration, bell: &Notify) {
        while tokio::time::timeout(until_next(pause), bell.notified()).await.is_err() {
            let now = self.service.now();
            let is_held = self.held_until.is_some_and(|until| self.last_seen <= now && now < until);
            let has_work = async || self.service.may_have(|agenda, _| agenda.has_mail).await || self.channels_differ();
            if !is_held && (pause < IDLE || has_work().await) {
                return;
            }
        }
        tokio::time::sleep(HEAD_START).await;
    }

    fn channels_differ(&self) -> bool {
        self.channels.as_ref() != Some(&self.service.setup.directory.current().0.channels)
    }

    /// Makes at most one call, for the most urgent letter that may go. If there is none, says how long to wait.
    pub async fn send_one(&mut self) -> Result<Option<Duration>> {
        if let Some((mail, is_finished)) = &self.unsaved {
            self.save(mail, *is_finished).await?;
            self.unsaved = None;
        }
        let (service, now) = (self.service.clone(), self.service.now());
        self.held_until = None;
        if time::between(now, self.last_seen) > IDLE {
            // The clock has gone back, and every wait would be that much longer.
            *self = Self::new(service.clone(), self.chat.clone());
        }
        self.last_seen = now;
        if self.channels_differ() {
            let directory = service.directory();
            service.note_channels(&directory).await?;
            self.channels = Some(directory.channels.clone());
        }
        if now < self.paused_until {
            return Ok(Some(TICK));
        }
        let (heads, is_waiting) = service.store.read().await?.next_mail(self.chat.platform(), now).await?;
        if !is_waiting {
            self.refusing.clear();
            self.report(Ok(()));
            service.vitals.refused(self.chat.platform(), None);
        }
        let mut held_until = time::after(now, IDLE);
        for mut mail in heads {
            if let Content::Message(message) = &mut mail.letter.content {
                redact_stored(&mail.letter.key, message);
                service.link_cards(&*self.chat, message).await?;
            }
            let (home, everywhere) = self.address(&mail).await?;
            if let Some(home) = &home {
                self.follow(&mut mail, home);
            }
            let Some(call) = next_call(&*self.chat, &mail) else {
                mail.error = None;
                return self.save(&mail, true).await.map(|()| None);
            };
            let to = match (&call, &home) {
                (Call::Edit(posted, _), _) => Address { chat: posted.chat.clone(), topic: None },
                (_, Some(home)) if mail.posted.unaddressed_since.is_none() => home.clone(),
                _ if everywhere.is_empty() => return self.wait_for_an_address(mail).await.map(|()| None),
                _ => return self.pass_on(mail, &everywhere).await.map(|()| None),
            };
            let limit = self.chat.rate_limit(call.method(), &to.chat);
            let throttled_until = service.store.read().await?.throttled_until(mail.platform, &limit, now).await?;
            let throttled_until = throttled_until.unwrap_or(now);
            if time::between(now, throttled_until) > SHORT_WAIT {
                mail.not_before = throttled_until.min(time::after(now, LONGEST_PUT_OFF));
                return self.save(&mail, false).await.map(|()| None);
            }
            let limits = self.chat.pace(&to.chat);
            let free_at = self.pacer.free_at(&to.chat, &limits, now, mail.letter.priority >= Priority::Routine);
            let free_at = self.refusing.get(&to.chat).map_or(free_at, |until| free_at.max(*until));
            let free_at = free_at.max(throttled_until);
            held_until = held_until.min(free_at);
            if free_at <= now {
                self.pacer.spend(&to.chat, &limits, now);
                let _in_flight = service.in_flight.read().await;
                let attempted = self.attempt(mail, &to, call, home.as_ref()).await;
                self.service.vitals.refused(self.chat.platform(), self.refusing.keys().next().cloned());
                return attempted.map(|()| None);
            }
        }
        self.held_until = is_waiting.then_some(held_until);
        Ok(Some(if is_waiting { TICK } else { IDLE }))
    }

    /// Where a letter belongs today: on this platform, and on all of them.
    async fn address(&self, mail: &Mail) -> Result<(Option<Address>, Channel)> {
        let (service, directory) = (&self.service, self.service.directory());
        // A newer replica's config may have it, and then nothing else will do.
        if matches!(&mail.letter.to, Recipient::Channel(name) if !directory.channels.contains_key(name))
            && service.is_being_replaced().await?
        {
            return Ok((None, Channel::new()));
        }
        let mut tx = service.store.read().await?;
        let everywhere = match &mail.letter.to {
            Recipient::Reply { address, .. } => [(mail.platform, address.clone())].into(),
            _ => addresses(&mut tx, &directory, &mail.letter).await?,
        };
        let Some(address) = everywhere.get(&mail.platform).cloned() else { return Ok((None, everywhere)) };
        let chat = tx.current_chat(mail.platform, &address.chat).await?;
        Ok((Some(Address { chat, ..address }), everywhere))
    }

    /// What waits for a person is posted afresh if its chat has left the config. The old copy goes on being edited.
    fn follow(&self, mail: &mut Mail, home: &Address) {
        let Some(old) = mail.posted.sent_to.as_ref().filter(|old| *old != home) else { return };
        let Some(message) = awaiting_a_person(mail) else { return };
        let is_whole = mail.posted.parts.len() >= self.chat.split(message, mail.posted.halvings).len();
        if !is_whole || !is_configured(&self.service.directory(), mail.platform, old) {
            let with_buttons = std::mem::take(&mut mail.posted.parts).pop().filter(|_| is_whole);
            mail.posted.strays.extend(with_buttons);
        }
    }

    async fn wait_for_an_address(&self, mut mail: Mail) -> Result<()> {
        let (service, now) = (&self.service, self.service.now());
        if service.is_being_replaced().await? {
            mail.error = Some("only a newer replica's config may have its address".into());
            mail.not_before = time::after(now, Duration::from_secs(5));
            return self.save(&mail, false).await;
        }
        let Recipient::Channel(name) = &mail.letter.to else { return service.give_up_on(mail, NO_ADDRESS).await };
        match mail.posted.unaddressed_since {
            None => service.channel_is_gone(&mail, name).await?,
            Some(since) if time::between(since, now) > LONGEST_UNADDRESSED && !can_be_answered(&mail) => {
                return service.give_up_on(mail, NO_ADDRESS).await;
            }
            Some(_) => {}
        }
        mail.posted.unaddressed_since.get_or_insert(now);
        (mail.error, mail.not_before) = (Some(NO_ADDRESS.into()), time::after(now, AFTER_A_REFUSAL));
        self.save(&mail, false).await
    }

    /// Queues a letter on each platform that its recipient is now on, and takes it off this one if that is not among them.
    async fn pass_on(&self, mut mail: Mail, everywhere: &Channel) -> Result<()> {
        if !everywhere.contains_key(&mail.platform) {
            self.service.channel_works(&mail).await?;
        }
        let mut tx = self.service.store.write().await?;
        let Some(Mail { letter, .. }) = tx.mail(mail.platform, &mail.letter.key).await? else { return Ok(()) };
        for platform in everywhere.keys() {
            tx.send(*platform, &letter).await?;
        }
        mail.posted.unaddressed_since = None;
        match everywhere.contains_key(&mail.platform) {
            true => tx.save_mail(&mail, false).await?,
            false => tx.forget_mail(&mail).await?,
        }
        Ok(tx.commit().await?)
    }

    /// The message that a letter goes under, if that was posted in the same chat.
    async fn parent(&self, mail: &Mail, to: &Address) -> Result<Option<String>> {
        Ok(match (&mail.letter.to, &mail.letter.under) {
            (Recipient::Reply { message, .. }, _) => message.clone(),
            (_, Some(key)) => {
                let parent = self.service.store.read().await?.mail(mail.platform, key).await?;
                let Postings { parts, sent_to, .. } = parent.map(|parent| parent.posted).unwrap_or_default();
                parts.into_iter().find(|part| part.chat == to.chat || sent_to.as_ref() == Some(to)).map(|part| part.id)
            }
            (_, None) => None,
        })
    }

    /// `home` is where the letter would be posted today. An edit may be in another chat.
    async fn attempt(&mut self, mut mail: Mail, to: &Address, call: Call, home: Option<&Address>) -> Result<()> {
        let is_home = home.is_some_and(|home| home.chat == to.chat);
        let under = self.parent(&mail, to).await?;
        let outcome = match &call {
            Call::Upload(run) => {
                let file = match mail.letter.content {
                    Content::Findings(_) => self.service.list_of_findings(*run).await?,
                    _ => self.service.report(*run).await?,
                };
                self.chat.upload(to, &file, under.as_deref()).await
            }
            Call::Post(part) => self.chat.post(to, part, under.as_deref()).await.map(|Posted { chat, id }| {
                if mail.posted.parts.is_empty() {
                    mail.posted.sent_to = Some(to.clone());
                }
                mail.posted.parts.push(PostedPart { chat, id, says: says(part) });
            }),
            Call::Edit(posted, part) => self.chat.edit(posted, part).await.map(|()| {
                let copies = mail.posted.parts.iter_mut().chain(&mut mail.posted.strays);
                copies.filter(|copy| is_at(copy, posted)).for_each(|copy| copy.says = says(part));
            }),
        };
        let now = self.service.now();
        self.report(if let Err(Failure::Unavailable(why)) = &outcome { Err(why.clone()) } else { Ok(()) });
        let failure = match outcome {
            Err(failure) => failure,
            Ok(()) => {
                self.failures = 0;
                self.refusing.remove(&to.chat);
                mail.error = None;
                let is_finished = matches!(call, Call::Upload(_)) || next_call(&*self.chat, &mail).is_none();
                if is_finished && mail.letter.priority == Priority::Routine {
                    mail.not_before = time::after(now, BETWEEN_ROUTINE_EDITS);
                }
                // An edit where a channel used to be does not show that its other messages have anywhere to go.
                let noted = if home.is_some() { self.service.channel_works(&mail).await } else { Ok(()) };
                // Saved whatever becomes of the other, or the post would be made again.
                let saved = self.save(&mail, is_finished).await;
                self.unsaved = saved.is_err().then_some((mail, is_finished));
                return saved.and(noted);
            }
        };

        tracing::warn!(platform = %mail.platform, letter = mail.letter.key, %failure, "not delivered");
        mail.error = Some(failure.to_string());
        match (&failure, &call) {
            (Failure::Throttled(wait), _) => {
                let limit = self.chat.rate_limit(call.method(), &to.chat);
                let mut tx = self.service.store.write().await?;
                tx.throttle(mail.platform, &limit, now, time::after(now, *wait)).await?;
                tx.save_mail(&mail, false).await?;
                return Ok(tx.commit().await?);
            }
            (Failure::TooLong(_), Call::Post(_) | Call::Edit(..)) if mail.posted.halvings < MOST_HALVINGS => {
                mail.posted.halvings += 1;
            }
            (Failure::Unavailable(_), _) => {
                self.failures += 1;
                self.paused_until =
                    time::after(now, Duration::from_secs(1 << (self.failures - 1).min(8)).min(LONGEST_BACKOFF));
                // It may be this letter that the platform chokes on, so now and then another gets a turn.
                if self.failures.is_multiple_of(5) {
                    mail.not_before = time::after(self.paused_until, IDLE);
                }
            }
            (Failure::Gone | Failure::Moved(_), Call::Edit(posted, _)) => forget(&mut mail, posted),
            // It is where the channel used to be, and the bot may have left.
            (Failure::Refused(_), Call::Edit(posted, _)) if !is_home => forget(&mut mail, posted),
            (Failure::Moved(new), _) if *new != to.chat => {
                self.service.follow_chat(mail.platform, &to.chat, new).await?
            }
            (Failure::Refused(code), _) if matches!(mail.letter.to, Recipient::Channel(_)) => {
                match call {
                    // A channel may take messages and refuse files.
                    Call::Upload(_) => mail.not_before = time::after(now, 4 * AFTER_A_REFUSAL),
                    _ => _ = self.refusing.insert(to.chat.clone(), time::after(now, AFTER_A_REFUSAL)),
                }
                self.service.channel_refuses(&mail, code).await?;
            }
            _ => return self.service.give_up_on(mail, &failure.to_string()).await,
        }
        self.save(&mail, false).await
    }

    fn report(&self, state: std::result::Result<(), String>) {
        self.service.vitals.link(self.chat.platform(), Direction::Speaking, state, self.service.now());
    }

    async fn save(&self, mail: &Mail, is_finished: bool) -> Result<()> {
        let mut tx = self.service.store.write().await?;
        tx.save_mail(mail, is_finished).await?;
        tx.commit().await?;
        if is_finished { self.service.note_delivery(mail).await } else { Ok(()) }
    }
}

fn awaiting_a_person(mail: &Mail) -> Option<&Message> {
    let Content::Message(message) = &mail.letter.content else { return None };
    Some(message).filter(|message| mail.letter.priority == Priority::Card && !message.buttons.is_empty())
}

/// An open card or a live escalation. The priority of the latter drops if it happens again after it has been shown anywhere.
fn can_be_answered(mail: &Mail) -> bool {
    let has_buttons = matches!(&mail.letter.content, Content::Message(message) if !message.buttons.is_empty());
    has_buttons && (mail.letter.priority == Priority::Card || escalation_of(&mail.letter.key).is_some())
}

/// Telegram numbers each chat's messages by themselves.
fn is_at(part: &PostedPart, at: &Posted) -> bool {
    part.chat == at.chat && part.id == at.id
}

/// A message that can no longer be edited. If it still matters, the letter is posted afresh.
fn forget(mail: &mut Mail, gone: &Posted) {
    if mail.posted.parts.iter().any(|part| is_at(part, gone)) {
        mail.posted.parts.clear();
    }
    mail.posted.strays.retain(|stray| !is_at(stray, gone));
    mail.posted.lost.push(gone.id.clone());
}
