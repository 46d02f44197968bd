//! Emptying the outbox for one platform. Each has its own courier, so an outage of one never delays the other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use loopbot_chat::{Chat, Failure, HEAD_START, Posted};
use loopbot_model::message::Message;
use loopbot_model::{Address, Channel, Directory, Sha256, Timestamp, time};
use loopbot_store::{Content, Mail, PostedPart, Postings, Priority, Recipient};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::clock::{TICK, until_next};
use crate::letters::card_key;
use crate::pacer::Pacer;
use crate::vitals::Direction;
use crate::{Result, Service};

/// How often to look for what another process has queued.
const IDLE: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
const AFTER_A_REFUSAL: Duration = Duration::from_secs(15);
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

/// `None` if the config gives no way to reach them.
pub(crate) fn addresses(directory: &Directory, to: &Recipient) -> Option<Channel> {
    match to {
        Recipient::Channel(name) => directory.channels.get(name).cloned(),
        Recipient::Person(name) => Some(directory.direct_channel(name)).filter(|channel| !channel.is_empty()),
        Recipient::Reply { .. } => None,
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
        Content::Message(message) => chat.split(message),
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
            last_seen: now,
            held_until: None,
            unsaved: None,
        }
    }

    /// After `stop`, it still sends what can go at once.
    pub async fn run(mut self, stop: CancellationToken) {
        let service = self.service.clone();
        let Some(bell) = service.mail.get(&self.chat.platform()) else { return };
        let stored = async { service.store.read().await?.throttled_until(self.chat.platform(), service.now()).await };
        match stored.await {
            Ok(until) => self.paused_until = until.unwrap_or(self.paused_until),
            Err(error) => tracing::error!(platform = %self.chat.platform(), %error, "cannot read the last retry delay"),
        }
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
            if !is_held && (pause < IDLE || self.service.may_have(|agenda, _| agenda.has_mail).await) {
                return;
            }
        }
        tokio::time::sleep(HEAD_START).await;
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
                service.link_cards(&*self.chat, message).await?;
            }
            let Some(call) = next_call(&*self.chat, &mail) else {
                mail.error = None;
                return self.save(&mail, true).await.map(|()| None);
            };
            let Some(to) = self.address(&mail).await? else {
                if service.is_being_replaced().await? {
                    mail.error = Some("only a newer replica's config may have its address".into());
                    mail.not_before = time::after(now, Duration::from_secs(5));
                    return self.save(&mail, false).await.map(|()| None);
                }
                return service
                    .give_up_on(mail, "the config has no address for that on this platform")
                    .await
                    .map(|()| None);
            };
            let limits = self.chat.pace(&to.chat);
            let free_at = self.pacer.free_at(&to.chat, &limits, now, mail.letter.priority >= Priority::Routine);
            let free_at = self.refusing.get(&to.chat).map_or(free_at, |until| free_at.max(*until));
            held_until = held_until.min(free_at);
            if free_at <= now {
                self.pacer.spend(&to.chat, &limits, now);
                let _in_flight = service.in_flight.read().await;
                let attempted = self.attempt(mail, &to, call).await;
                self.service.vitals.refused(self.chat.platform(), self.refusing.keys().next().cloned());
                return attempted.map(|()| None);
            }
        }
        self.held_until = is_waiting.then_some(held_until);
        Ok(Some(if is_waiting { TICK } else { IDLE }))
    }

    async fn address(&self, mail: &Mail) -> Result<Option<Address>> {
        let address = match &mail.letter.to {
            Recipient::Reply { address, .. } => Some(address.clone()),
            to => addresses(&self.service.directory(), to).and_then(|mut all| all.remove(&mail.platform)),
        };
        let Some(address) = address else { return Ok(None) };
        let chat = self.service.store.read().await?.current_chat(mail.platform, &address.chat).await?;
        Ok(Some(Address { chat, ..address }))
    }

    /// The message that a letter goes under, if that was posted in the same chat.
    async fn parent(&self, mail: &Mail, to: &Address) -> Result<Option<String>> {
        Ok(match (&mail.letter.to, &mail.letter.under) {
            (Recipient::Reply { message, .. }, _) => message.clone(),
            (_, Some(key)) => {
                let parent = self.service.store.read().await?.mail(mail.platform, key).await?;
                parent
                    .and_then(|parent| parent.posted.parts.into_iter().find(|part| part.chat == to.chat))
                    .map(|part| part.id)
            }
            (_, None) => None,
        })
    }

    async fn attempt(&mut self, mut mail: Mail, to: &Address, call: Call) -> Result<()> {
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
                mail.posted.parts.push(PostedPart { chat, id, says: says(part) });
            }),
            Call::Edit(posted, part) => self.chat.edit(posted, part).await.map(|()| {
                let copies = mail.posted.parts.iter_mut().chain(&mut mail.posted.strays);
                copies.filter(|copy| copy.id == posted.id).for_each(|copy| copy.says = says(part));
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
                // Saved whatever becomes of the other, or the post would be made again.
                let noted = self.service.channel_works(&mail).await;
                let saved = self.save(&mail, is_finished).await;
                self.unsaved = saved.is_err().then_some((mail, is_finished));
                return saved.and(noted);
            }
        };

        tracing::warn!(platform = %mail.platform, letter = mail.letter.key, %failure, "not delivered");
        mail.error = Some(failure.to_string());
        match (&failure, &call) {
            (Failure::Throttled(wait), _) => {
                self.paused_until = time::after(now, *wait);
                let mut tx = self.service.store.write().await?;
                tx.throttle(mail.platform, now, self.paused_until).await?;
                tx.save_mail(&mail, false).await?;
                return Ok(tx.commit().await?);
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
            (Failure::Refused(_), Call::Edit(posted, _)) if posted.chat != to.chat => forget(&mut mail, posted),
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

/// A message that can no longer be edited. If it still matters, the letter is posted afresh.
fn forget(mail: &mut Mail, gone: &Posted) {
    if mail.posted.parts.iter().any(|part| part.id == gone.id) {
        mail.posted.parts.clear();
    }
    mail.posted.strays.retain(|stray| stray.id != gone.id);
    mail.posted.lost.push(gone.id.clone());
}
