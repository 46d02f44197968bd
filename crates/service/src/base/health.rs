//! Tracks whether the scheduler, the store and the chat links work, for `/healthz`, `health` and the dead-man ping.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use loopbot_model::{Platform, Timestamp, time};
use loopbot_store::StoredValue;
use serde::{Deserialize, Serialize};

use crate::base::locked;

/// How often the service writes [`Alive`].
pub(crate) const BETWEEN_ALIVE_WRITES: Duration = Duration::from_secs(5);
pub(crate) const SILENT_SCHEDULER: Duration = Duration::from_secs(15);
const LASTING_OUTAGE: Duration = Duration::from_secs(30);
/// A link must stay up this long to count as restored. It can flap, as when another process polls with the same token.
const STEADY_LINK: Duration = Duration::from_secs(5);
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Direction {
    Inbound,
    Outbound,
}

#[derive(Default)]
pub(crate) struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    /// `None` in a process that does not serve.
    last_beat: Option<Instant>,
    is_stopping: bool,
    store_error: Option<String>,
    lease_error: Option<String>,
    /// The error of each background task that is failing, keyed by a description of the consequence.
    failing_tasks: BTreeMap<&'static str, String>,
    links: BTreeMap<Platform, Link>,
    /// Why the manifests folder or a STOP file cannot be read. This is `None` before the first reload.
    unreadable: Option<Vec<String>>,
}

#[derive(Default)]
struct Link {
    down: BTreeMap<Direction, String>,
    /// A chat that does not take the bot's messages.
    refused_in: Option<String>,
    down_since: Option<Timestamp>,
    up_since: Option<Timestamp>,
    /// When the service began to connect, until the platform has answered either way.
    connecting_since: Option<Instant>,
    /// The state last recorded in the store: `Some(Some(why))` if the link was down, and `Some(None)` if it was up.
    told: Option<Option<String>>,
}

/// The service's latest report on its own health. Terminals read it, and so does the next service to start.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Alive {
    pub at: Timestamp,
    pub was_stopped: bool,
    pub troubles: Vec<String>,
}

impl StoredValue for Alive {
    const NAME: &str = "alive";
}

impl Health {
    pub fn beat(&self) {
        locked(&self.0).last_beat = Some(Instant::now());
    }

    pub fn has_beaten(&self) -> bool {
        locked(&self.0).last_beat.is_some()
    }

    pub fn scheduler_failed(&self, error: Option<String>) {
        locked(&self.0).store_error = error;
    }

    pub fn unreadable_files(&self) -> Option<Vec<String>> {
        locked(&self.0).unreadable.clone()
    }

    /// Notes that the changes from [`Self::changed_links`] have been stored.
    pub fn links_are_recorded(&self, links: Vec<(Platform, Option<String>)>) {
        let state = &mut *locked(&self.0);
        links.into_iter().for_each(|(platform, why)| state.links.entry(platform).or_default().told = Some(why));
    }

    pub fn stopping(&self) {
        locked(&self.0).is_stopping = true;
    }

    pub fn task_failed(&self, failure: &'static str, error: Option<String>) {
        let failing_tasks = &mut locked(&self.0).failing_tasks;
        match error {
            Some(error) if failing_tasks.get(failure) == Some(&error) => {}
            Some(error) => {
                tracing::error!(error, "{failure}");
                failing_tasks.insert(failure, error);
            }
            None => _ = failing_tasks.remove(failure),
        }
    }

    pub fn unreadable(&self, whys: Vec<String>) {
        locked(&self.0).unreadable = Some(whys);
    }

    /// Records an attempt to renew this replica's lease. On a replica that does not lead, this counts as the heartbeat.
    pub fn lease(&self, error: Option<String>, leads: bool) {
        let mut state = locked(&self.0);
        match (&state.lease_error, &error) {
            (Some(_), None) => tracing::info!("this replica has a lease again"),
            (old, Some(error)) if old.as_ref() != Some(error) => {
                tracing::error!(error, "cannot renew this replica's lease")
            }
            _ => {}
        }
        state.lease_error = error;
        state.last_beat = state.last_beat.map(|last| if leads { last } else { Instant::now() });
    }

    /// Forgets the state that only a leader tracks, including the links to `platforms`, which only a leader has.
    pub fn step_down(&self, platforms: impl Iterator<Item = Platform>) {
        let mut state = locked(&self.0);
        platforms.for_each(|platform| _ = state.links.remove(&platform));
        for link in state.links.values_mut() {
            link.down.remove(&Direction::Outbound);
            (link.refused_in, link.told) = (None, None);
            link.up_since = link.up_since.or(link.down_since).filter(|_| link.down.is_empty());
        }
        state.failing_tasks.clear();
        state.store_error = None;
    }

    pub fn links_since(&self) -> Vec<Option<Timestamp>> {
        locked(&self.0).links.values().map(|link| link.up_since).collect()
    }

    pub fn refused(&self, platform: Platform, chat: Option<String>) {
        locked(&self.0).links.entry(platform).or_default().refused_in = chat;
    }

    pub fn connecting(&self, platform: Platform, now: Timestamp) {
        self.link(platform, Direction::Inbound, Err("it has not connected yet".into()), now);
        locked(&self.0).links.entry(platform).or_default().connecting_since = Some(Instant::now());
    }

    pub fn link(
        &self,
        platform: Platform,
        direction: Direction,
        state: std::result::Result<(), String>,
        now: Timestamp,
    ) {
        let mut all = locked(&self.0);
        let link = all.links.entry(platform).or_default();
        link.connecting_since.take_if(|_| direction == Direction::Inbound);
        match state {
            Ok(()) => _ = link.down.remove(&direction),
            Err(why) => _ = link.down.insert(direction, why),
        }
        if link.down.is_empty() {
            link.up_since.get_or_insert(now);
        } else {
            let had_come_back = link.up_since.take().is_some_and(|since| time::between(since, now) >= STEADY_LINK);
            link.down_since = link.down_since.filter(|_| !had_come_back).or(Some(now));
        }
    }

    /// Returns the time since which every link has been up, or `None` if a link is down or there are no links.
    pub fn listening_since(&self) -> Option<Timestamp> {
        self.links_since().into_iter().collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    pub fn links_up(&self) -> BTreeMap<Platform, bool> {
        locked(&self.0).links.iter().map(|(platform, link)| (*platform, link.down.is_empty())).collect()
    }

    pub fn since_last_beat(&self) -> Duration {
        locked(&self.0).last_beat.map(|last| last.elapsed()).unwrap_or_default()
    }

    /// Returns a sentence for each problem. If there are none, the bot can be relied on.
    pub fn problems(&self) -> Vec<String> {
        self.problems_of(|_| true)
    }

    fn problems_of(&self, counts: impl Fn(&Link) -> bool) -> Vec<String> {
        let state = locked(&self.0);
        let silence = state.last_beat.map(|last| last.elapsed()).filter(|silence| *silence > SILENT_SCHEDULER);
        let own = [
            state.is_stopping.then(|| "The bot is stopping.".to_owned()),
            silence.map(|silence| format!("The scheduler has done nothing for {}.", time::in_words(silence))),
            state.store_error.as_ref().map(|error| format!("The scheduler cannot do its work: {error}")),
            state.lease_error.as_ref().map(|error| format!("This replica cannot renew its lease: {error}")),
        ];
        let links = state.links.iter().filter(|(_, link)| counts(link)).filter_map(|(platform, link)| {
            let down = link.down.values().next().map(|why| format!("The link to {} is down: {why}", platform.title()));
            down.or(link.refused_in.as_ref().map(|chat| format!("{} refuses the bot in {chat}.", platform.title())))
        });
        own.into_iter().flatten().chain(links).collect()
    }

    /// Lists the problems and failing tasks to show to people. A link that has only just begun to connect is left out.
    pub fn troubles(&self) -> Vec<String> {
        let failing_tasks: Vec<_> =
            locked(&self.0).failing_tasks.iter().map(|(failure, error)| format!("{failure}: {error}")).collect();
        let has_had_time = |link: &Link| link.connecting_since.is_none_or(|since| since.elapsed() > STEADY_LINK);
        self.problems_of(has_had_time).into_iter().chain(failing_tasks).collect()
    }

    /// Returns the links whose state has changed and has lasted long enough to record, with the reason if they are
    /// down.
    pub fn changed_links(&self, now: Timestamp) -> Vec<(Platform, Option<String>)> {
        let has_lasted = |since: Option<Timestamp>, span| since.is_some_and(|since| time::between(since, now) >= span);
        let changed = |(platform, link): (&Platform, &Link)| {
            let why = link.down.values().next().cloned();
            let is_sure = if why.is_some() {
                has_lasted(link.down_since, LASTING_OUTAGE)
            } else {
                has_lasted(link.up_since, STEADY_LINK)
            };
            (is_sure && link.told.as_ref().map(Option::is_some) != Some(why.is_some())).then_some((*platform, why))
        };
        locked(&self.0).links.iter().filter_map(changed).collect()
    }
}
