//! Reads the calendar of each role that has one, again and again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use loopbot_engine::LoopEvent;
use loopbot_model::{Calendar, Cause, Config, Rota, Shift, Timestamp, text, time};
use loopbot_rota::Person;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::Result;
use crate::base::Base;
use crate::base::rotas::KnownRotas;
use crate::base::timing::{before, until_next};
use crate::transaction::Transactions;

const BETWEEN_FETCHES: Duration = Duration::from_secs(5 * 60);
const BETWEEN_READS_OF_A_FILE: Duration = Duration::from_secs(5);
const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);
const LONGEST_FETCH: Duration = Duration::from_secs(20);
const MOST_BYTES: usize = 16 << 20;
/// A calendar is escalated once it has failed this often in a row.
const LASTING_FAILURES: u32 = 3;
const DAY: Duration = Duration::from_secs(24 * 3600);
/// The last good copy reaches this many days ahead.
const DAYS_AHEAD: u32 = 60;

/// Reads a calendar once. The error is a sentence that never includes its address.
pub async fn read_rota(calendar: &Calendar, config: Arc<Config>, now: Timestamp) -> std::result::Result<Rota, String> {
    let bytes = match calendar {
        Calendar::Feed(url) => fetch(url).await?,
        // The path may be a feed's address that lacks its scheme.
        Calendar::File(path) => tokio::fs::read(path)
            .await
            .map_err(|why| format!("Its file cannot be read: {why}. If it is a feed, start it with https://."))?,
    };
    let parse = move || {
        let text = text::decode(&bytes).map_err(|why| format!("It is not text: {why}."))?;
        let (from, to) = (before(now, DAY), time::after(now, DAY * DAYS_AHEAD));
        let events = loopbot_rota::events(&text, from, to, config.timezone).map_err(|why| why.to_string())?;
        let people =
            config.people.iter().map(|(name, person)| Person { name: name.as_str(), aliases: &person.aliases });
        let people: Vec<_> = people.collect();
        let shift = |event: loopbot_rota::Event| {
            let people = event.people(&people).into_iter().map(Into::into).filter(|name| !config.is_read_only(name));
            Shift { start: event.start, end: event.end, people: people.collect() }
        };
        Ok(Rota(events.into_iter().map(shift).collect()))
    };
    tokio::task::spawn_blocking(parse).await.map_err(|why| format!("{why}."))?
}

async fn fetch(url: &Url) -> std::result::Result<Vec<u8>, String> {
    let failed = |error: reqwest::Error| format!("{}.", loopbot_http::root_cause(&error.without_url()));
    let client = loopbot_http::client_for(url).timeout(LONGEST_FETCH).build().map_err(failed)?;
    let mut reply = client.get(url.clone()).send().await.map_err(failed)?;
    if !reply.status().is_success() {
        return Err(format!("Its server answers {}.", reply.status()));
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(failed)? {
        bytes.extend(chunk);
        if bytes.len() > MOST_BYTES {
            return Err(format!("It is larger than {} MiB.", MOST_BYTES >> 20));
        }
    }
    Ok(bytes)
}

pub(crate) struct RotaReader {
    base: Arc<Base>,
    transactions: Arc<Transactions>,
    /// The config that the calendars were read under. Another may know other people.
    config: Option<Arc<Config>>,
    /// For each role, when it was last read, and how often that has failed in a row.
    tries: BTreeMap<String, (Timestamp, u32)>,
}

impl RotaReader {
    pub fn new(base: Arc<Base>, transactions: Arc<Transactions>) -> Self {
        Self { base, transactions, config: None, tries: BTreeMap::new() }
    }

    pub async fn keep_reading(mut self, stop: CancellationToken) {
        while let Some(outcome) = stop.run_until_cancelled(self.round()).await {
            self.base
                .health
                .task_failed("The rotas cannot be kept up to date", outcome.err().map(|error| error.to_string()));
            stop.run_until_cancelled(sleep(until_next(BETWEEN_ROUNDS))).await;
        }
    }

    async fn round(&mut self) -> Result<()> {
        let (now, config) = (self.base.now(), self.base.setup.config.current().0);
        let is_new = self.config.as_ref().is_none_or(|old| !Arc::ptr_eq(old, &config));
        let is_due = |(role, calendar): &(&String, &Calendar)| {
            let usual = if matches!(calendar, Calendar::File(_)) { BETWEEN_READS_OF_A_FILE } else { BETWEEN_FETCHES };
            self.tries.get(*role).filter(|_| !is_new).is_none_or(|(at, failures)| {
                let wait = if *failures > 0 { usual.min(Duration::from_secs(1 << failures.min(&10))) } else { usual };
                now < *at || time::between(*at, now) >= wait
            })
        };
        let read = config
            .calendars
            .iter()
            .filter(is_due)
            .map(async |(role, calendar)| (role, read_rota(calendar, config.clone(), now).await));
        let read = futures::future::join_all(read).await;
        if read.is_empty() && !is_new {
            return Ok(());
        }
        let stored: KnownRotas = self.base.store.read().await?.stored().await?.unwrap_or_default();
        let mut rotas = stored.clone();
        rotas.0.retain(|role, _| config.calendars.contains_key(role));
        for (role, outcome) in read {
            let failures =
                if outcome.is_ok() { 0 } else { self.tries.get(role).map_or(0, |(_, failures)| *failures) + 1 };
            self.tries.insert(role.clone(), (now, failures));
            let known = rotas.0.entry(role.clone()).or_default();
            known.failing = outcome.as_ref().err().map(|why| self.base.redact(why));
            known.last_good = outcome.ok().or(known.last_good.take());
        }
        let lasts = |role: &String| self.tries.get(role).is_some_and(|(_, failures)| *failures >= LASTING_FAILURES);
        let failing: Vec<_> =
            rotas.0.iter().filter_map(|(role, known)| Some((role, known.failure_in_words(role)?))).collect();
        let lasting: Vec<_> = failing.iter().filter(|(role, _)| lasts(role)).map(|(_, words)| words.as_str()).collect();
        if rotas != stored || !lasting.is_empty() {
            let mut transaction = self.transactions.begin().await?;
            transaction.tx.set_stored(Some(&rotas)).await?;
            if failing.is_empty() || !lasting.is_empty() {
                let problem = Some(lasting.join("\n")).filter(|words| !words.is_empty());
                transaction.loop_event(None, LoopEvent::Checked { cause: Cause::RotaUnreadable, problem }).await?;
            }
            transaction.commit().await?;
        }
        self.base.rotas.set(rotas);
        self.config = Some(config);
        Ok(())
    }
}
