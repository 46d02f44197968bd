//! Whether the scheduler, the store and the chat links really work. `/healthz`, `health` and the dead-man ping all ask here.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use loopbot_chat::cards;
use loopbot_engine::{Fired, Watch};
use loopbot_model::{Cause, LoopName, Platform, RunState, Timestamp, Trouble, text, time};
use loopbot_store::{Mark, Tx};
use serde::{Deserialize, Serialize};

use crate::shared::before;
use crate::{Error, Result, Service, locked, loops};

const A_DAY: Duration = Duration::from_secs(24 * 3600);
const LONG_QUEUE: Duration = Duration::from_secs(5 * 60);
const BETWEEN_MARKS: Duration = Duration::from_secs(5);
const SILENT_SCHEDULER: Duration = Duration::from_secs(15);
const LASTING_OUTAGE: Duration = Duration::from_secs(30);
/// A link that is up for less, as beside a rival that polls, has not come back.
const STEADY_LINK: Duration = Duration::from_secs(5);
/// A restart in order that takes less, and misses nothing, is not worth a message.
const BRIEF_ABSENCE: Duration = Duration::from_secs(60);
/// A clock that goes back further has been corrected, rather than nudged.
const CLOCK_RESET: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Direction {
    Hearing,
    Speaking,
}

#[derive(Default)]
pub(crate) struct Vitals(Mutex<State>);

#[derive(Default)]
struct State {
    /// `None` in a process that does not serve.
    last_beat: Option<Instant>,
    is_stopping: bool,
    store_error: Option<String>,
    lease_error: Option<String>,
    /// What goes wrong beside the runs, by what that means.
    chores: BTreeMap<&'static str, String>,
    links: BTreeMap<Platform, Link>,
    marked: Option<Alive>,
    /// Why the manifests folder, or a STOP file, cannot be looked at. `None` before the first look.
    unreadable: Option<Vec<String>>,
    /// What the store has been told of those and of the config.
    told_of_files: Vec<(Cause, Option<String>)>,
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
    /// What the store has been told: why it is down, or that it is up.
    told: Option<Option<String>>,
}

/// The service's last word on itself, for the next one and for terminals.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Alive {
    at: Timestamp,
    was_stopped: bool,
    troubles: Vec<String>,
}

impl Mark for Alive {
    const NAME: &str = "alive";
}

impl Vitals {
    pub fn beat(&self) {
        locked(&self.0).last_beat = Some(Instant::now());
    }

    pub fn stopping(&self) {
        locked(&self.0).is_stopping = true;
    }

    pub fn chore(&self, failure: &'static str, error: Option<String>) {
        let chores = &mut locked(&self.0).chores;
        match error {
            Some(error) if chores.get(failure) == Some(&error) => {}
            Some(error) => {
                tracing::error!(error, "{failure}");
                chores.insert(failure, error);
            }
            None => _ = chores.remove(failure),
        }
    }

    pub fn unreadable(&self, whys: Vec<String>) {
        locked(&self.0).unreadable = Some(whys);
    }

    /// A replica has tried to renew its lease. For one that does not lead, that is all the beat there is.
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

    /// Forgets all that was a leader's to know, with the links that only a leader has.
    pub fn step_down(&self, platforms: impl Iterator<Item = Platform>) {
        let mut state = locked(&self.0);
        platforms.for_each(|platform| _ = state.links.remove(&platform));
        for link in state.links.values_mut() {
            link.down.remove(&Direction::Speaking);
            (link.refused_in, link.told) = (None, None);
            link.up_since = link.up_since.or(link.down_since).filter(|_| link.down.is_empty());
        }
        state.chores.clear();
        (state.store_error, state.marked, state.told_of_files) = (None, None, Vec::new());
    }

    pub fn links_since(&self) -> Vec<Option<Timestamp>> {
        locked(&self.0).links.values().map(|link| link.up_since).collect()
    }

    pub fn refused(&self, platform: Platform, chat: Option<String>) {
        locked(&self.0).links.entry(platform).or_default().refused_in = chat;
    }

    pub fn connecting(&self, platform: Platform, now: Timestamp) {
        self.link(platform, Direction::Hearing, Err("it has not connected yet".into()), now);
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
        link.connecting_since.take_if(|_| direction == Direction::Hearing);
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

    /// Since when every link has been up. `None` if one is down, or there is none.
    pub fn listening_since(&self) -> Option<Timestamp> {
        self.links_since().into_iter().collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    pub fn links_up(&self) -> BTreeMap<Platform, bool> {
        locked(&self.0).links.iter().map(|(platform, link)| (*platform, link.down.is_empty())).collect()
    }

    pub fn since_last_beat(&self) -> Duration {
        locked(&self.0).last_beat.map(|last| last.elapsed()).unwrap_or_default()
    }

    /// Each a sentence. With none, the bot can be relied on.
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

    /// For people, to whom a link that has only just begun to connect is no news.
    pub fn troubles(&self) -> Vec<String> {
        let chores: Vec<_> =
            locked(&self.0).chores.iter().map(|(failure, error)| format!("{failure}: {error}")).collect();
        let has_had_time = |link: &Link| link.connecting_since.is_none_or(|since| since.elapsed() > STEADY_LINK);
        self.problems_of(has_had_time).into_iter().chain(chores).collect()
    }

    /// The links that have gone down for good, with why, or have come back for good.
    fn changed_links(&self, now: Timestamp) -> Vec<(Platform, Option<String>)> {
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

impl Service {
    /// The end of a beat: records that the bot is alive, and escalates what is wrong with it.
    pub(crate) async fn check_vitals(self: &Arc<Self>, error: Option<&Error>) -> Result<()> {
        self.vitals.beat();
        let note = |error: Option<&Error>| {
            locked(&self.vitals.0).store_error = error.map(|error| self.redact(&error.to_string()));
        };
        // An earlier error stands until a write has worked, and a write can hang for long before it fails.
        if error.is_some() {
            note(error);
        }
        let recorded = self.record_vitals(false).await;
        note(recorded.as_ref().err().or(error));
        recorded
    }

    pub(crate) async fn record_vitals(self: &Arc<Self>, was_stopped: bool) -> Result<()> {
        let (now, mistake) = (self.now(), self.setup.directory.current().1.or(self.crew.config_mistake_elsewhere()));
        let (links, alive) =
            (self.vitals.changed_links(now), Alive { at: now, was_stopped, troubles: self.vitals.troubles() });
        let (marked, files, files_are_told) = {
            let state = locked(&self.vitals.0);
            let unreadable = state
                .unreadable
                .iter()
                .map(|whys| (Cause::FilesUnreadable, (!whys.is_empty()).then(|| whys[..whys.len().min(5)].join("\n"))));
            let files: Vec<_> = unreadable.chain([(Cause::ConfigBroken, mistake)]).collect();
            let are_told = state.told_of_files == files;
            (state.marked.clone(), files, are_told)
        };
        let is_recent = |marked: &Alive| {
            marked.at <= now && time::between(marked.at, now) < BETWEEN_MARKS && marked.troubles == alive.troubles
        };
        if marked.as_ref().is_some_and(is_recent) && files_are_told && links.is_empty() && !was_stopped {
            return Ok(());
        }

        let mut turn = self.turn().await?;
        if turn.tx.mark::<Alive>().await?.is_some_and(|last| time::between(now, last.at) > CLOCK_RESET) {
            tracing::warn!("the clock has gone back, so every schedule starts afresh from now");
            for name in turn.tx.loop_names().await? {
                turn.note(Some(&name), |watch| watch.reset_timetable()).await?;
            }
            turn.reset_digest().await?;
        }
        turn.tx.set_mark(Some(&alive)).await?;
        let causes = links.iter().map(|(platform, why)| (Cause::LinkDown { platform: *platform }, why));
        let causes: Vec<_> =
            causes.chain(files.iter().filter(|_| !files_are_told).map(|(cause, why)| (cause.clone(), why))).collect();
        let tell = |watch: &mut Watch<'_>| {
            for (cause, why) in &causes {
                match why {
                    Some(why) => watch.ensure(Trouble::new(cause.clone(), self.redact(why))),
                    None => watch.recover(cause),
                }
            }
        };
        turn.note(None, tell).await?;
        turn.commit().await?;

        let mut state = locked(&self.vitals.0);
        links.into_iter().for_each(|(platform, why)| state.links.entry(platform).or_default().told = Some(why));
        (state.marked, state.told_of_files) = (Some(alive), files);
        Ok(())
    }

    /// The first beat, and a word on how long the bot was away and what it missed.
    pub(crate) async fn come_back(self: &Arc<Self>) -> Result<()> {
        let last = self.store.read().await?.mark::<Alive>().await?;
        let fired = match self.store.check_active_runs().await.map_err(Error::from).and(self.beat().await) {
            Err(error) if error.is_in_one_row() => {
                tracing::error!(%error, "some work cannot be done; the rest goes on");
                Vec::new()
            }
            fired => fired?,
        };
        let Some(Alive { at, was_stopped, .. }) = last else { return Ok(()) };
        let due = fired.into_iter().filter(|(_, fired)| *fired != Fired::default());
        let due: Vec<(LoopName, u32, bool)> =
            due.map(|(name, fired)| (name, fired.missed, fired.run.is_some())).collect();
        let (away, missed) = (time::between(at, self.now()), due.iter().map(|(_, missed, _)| *missed).sum::<u32>());
        tracing::info!(away = time::in_words(away), was_stopped, missed, "back");
        // A replica that has gone is told of by the one that takes over from it.
        if (was_stopped || self.store.is_shared()) && away < BRIEF_ABSENCE && missed == 0 {
            return Ok(());
        }
        let mut turn = self.turn().await?;
        match cards::back(away, was_stopped, &due) {
            brief if away < BRIEF_ABSENCE && missed == 0 => turn.post_hourly("back", brief).await?,
            news => turn.post_word(None, news).await?,
        }
        turn.commit().await
    }

    /// What is wrong with the bot itself, as this process or the serving one knows it.
    pub(crate) async fn own_troubles(&self, tx: &mut Tx) -> Result<Vec<String>> {
        let is_serving = locked(&self.vitals.0).last_beat.is_some();
        let mut troubles = match tx.mark::<Alive>().await? {
            _ if is_serving => self.vitals.troubles(),
            _ if !self.is_served().await? => {
                vec!["`loopbot serve` is not running, so no schedule fires and nothing reaches chat.".into()]
            }
            Some(alive) if time::between(alive.at, self.now()) < SILENT_SCHEDULER + BETWEEN_MARKS => alive.troubles,
            _ => vec!["`loopbot serve` is there, but its scheduler is not working.".into()],
        };
        troubles.extend(loops::list(&self.setup.manifests).err().map(|why| why.to_string()));
        troubles.extend(self.replica_troubles(tx).await?);
        troubles.extend(self.group_troubles(tx).await?);
        for backlog in tx.backlog().await? {
            let (count, platform) = (text::count(backlog.count, "message"), backlog.platform.title());
            troubles.push(format!("{count} not yet delivered to {platform}: {}", backlog.error));
        }
        troubles.extend(self.export_troubles(tx).await?);
        let abandoned = tx.abandoned_since(before(self.now(), A_DAY)).await?;
        troubles.extend(
            (abandoned > 0)
                .then(|| format!("{} could not be delivered in the last day.", text::count(abandoned, "message"))),
        );
        let waited = tx
            .queued_since()
            .await?
            .map(|since| time::between(since, self.now()))
            .filter(|waited| *waited > LONG_QUEUE);
        troubles.extend(
            waited.map(|waited| format!("A step has waited {} for its turn. See `max_steps`.", time::in_words(waited))),
        );
        for (name, count) in tx.queued_hooks().await? {
            // A few wait as a matter of course, while their loop is busy.
            if count >= 10 || tx.active_runs(&name).await?.iter().all(|run| run.state != RunState::Running) {
                troubles.push(format!("{} waiting for {name}.", text::count(count, "webhook event")));
            }
        }
        Ok(troubles)
    }
}
