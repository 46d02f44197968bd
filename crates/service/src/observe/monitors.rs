//! Sends the queued traces and failures to monitoring services, and retries them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use loopbot_model::{Config, Export, Sink, text, time};
use loopbot_store::{QueuedExport, Tx};
use loopbot_telemetry::{Call, Client, Failure, Payload, Record};
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::base::Base;
use crate::base::setup::Setup;
use crate::base::timing::{before, is_due, until_next};

const AT_ONCE: u32 = 100;
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_OF_A_TERMINAL: Duration = Duration::from_secs(3);
const FIRST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(5 * 60);
/// How long an export is retried, and then how long its loss is shown.
const A_DAY: Duration = Duration::from_secs(24 * 3600);

type Outcome = std::result::Result<(), Failure>;

/// Checks that LangSmith accepts the key. An error says why it does not.
pub async fn try_langsmith(setup: &Setup, config: &Config, project: &str) -> std::result::Result<(), String> {
    let sink = Sink::LangSmith;
    let runner = setup.runner(&setup.data_dir);
    let mask = |text: &str| runner.mask(text);
    let call = Call {
        sink,
        setting: project,
        token: token_of(setup, sink),
        config,
        now: setup.clock.now(),
        patience: PATIENCE,
        mask: &mask,
    };
    Client::default().try_langsmith(&call).await.map_err(|failure| failure.why)
}

pub(crate) fn token_of(setup: &Setup, sink: Sink) -> std::result::Result<SecretString, String> {
    let name = sink.token().ok_or("it takes no token")?;
    (setup.read_token)(name)?.ok_or_else(|| format!("{name} is not set"))
}

/// Sentry, LangSmith and the OTLP collector.
pub struct Monitors {
    pub(crate) base: Arc<Base>,
    pub(crate) client: Client,
}

impl Monitors {
    pub(crate) async fn keep_exporting(self: Arc<Self>, stop: CancellationToken) {
        while let Some(tried) = stop.run_until_cancelled(self.send_exports(PATIENCE)).await {
            self.base
                .health
                .task_failed("Traces and failures are not sent", tried.as_ref().err().map(ToString::to_string));
            let mut rests = !tried.as_ref().is_ok_and(|tried| *tried > 0);
            while rests && stop.run_until_cancelled(tokio::time::sleep(until_next(POLL_INTERVAL))).await.is_some() {
                rests = tried.is_ok() && !self.base.may_have(|due, now| is_due(due.export, now)).await;
            }
        }
    }

    /// Sends what is due before a terminal exits. What cannot be sent stays in the store, and shows in `health`.
    pub async fn send_before_exit(&self) -> Result<()> {
        self.send_exports(PATIENCE_OF_A_TERMINAL).await.map(drop)
    }

    /// Sends the due exports, and returns how many it tried. Destinations run concurrently, so one that hangs delays
    /// the others little.
    async fn send_exports(&self, patience: Duration) -> Result<usize> {
        let due = self.base.store.read().await?.due_exports(self.base.now(), AT_ONCE).await?;
        let mut lanes = BTreeMap::new();
        if due.is_empty() {
            return Ok(0);
        }
        due.iter().for_each(|each| lanes.entry(&each.lane).or_insert_with(Vec::new).push(each));
        let sending: Vec<_> = lanes.into_values().map(|lane| self.send_lane(lane, patience)).collect();
        let tried: Vec<_> = futures::future::join_all(sending).await.into_iter().flatten().collect();

        let mut tx = self.base.store.write().await?;
        let now = self.base.now();
        for (QueuedExport { key, sink, lane, failures, .. }, outcome) in &tried {
            let Err(Failure { why, retry_after, .. }) = outcome else {
                tx.drop_export(key).await?;
                continue;
            };
            tracing::warn!(%sink, export = key, why, will_try_again = retry_after.is_some(), "not sent");
            let backoff = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(*failures)).min(LONGEST_WAIT);
            match retry_after.map(|asked| time::after(now, asked.clamp(backoff, A_DAY))) {
                Some(until) => tx.postpone_exports(lane, why, until, (before(now, A_DAY), now)).await?,
                None => tx.give_up_export(key, why, now).await?,
            }
        }
        tx.forget_exports(before(now, A_DAY)).await?;
        tx.commit().await?;
        Ok(tried.len())
    }

    async fn send_lane<'a>(&self, lane: Vec<&'a QueuedExport>, patience: Duration) -> Vec<(&'a QueuedExport, Outcome)> {
        let began = Instant::now();
        let config = self.base.config();
        let mut tried = Vec::new();
        for each in lane {
            let sent = self.send_export(each, &config, patience).await;
            let outcome = sent.unwrap_or_else(|error| Err(Failure::for_now(self.base.redact(&error.to_string()))));
            let must_wait = outcome.as_ref().is_err_and(|failure| failure.retry_after.is_some());
            tried.push((each, outcome));
            if must_wait || began.elapsed() > patience {
                break;
            }
        }
        tried
    }

    /// Sends one export with the current settings, so that a correction or an opt-out also applies to queued exports.
    async fn send_export(&self, each: &QueuedExport, config: &Config, patience: Duration) -> Result<Outcome> {
        let sink = each.sink;
        let mut tx = self.base.store.read().await?;
        let snapshot = if let Some(name) = &each.loop_name { tx.last_good(name).await? } else { None };
        let setting = config.setting(sink, snapshot.as_ref().map(|snapshot| &snapshot.manifest));
        let Some(setting) = setting.filter(|setting| !setting.is_empty()) else { return Ok(Ok(())) };
        let mask = |text: &str| self.base.redact(text);
        let call = Call {
            sink,
            setting,
            token: token_of(&self.base.setup, sink),
            config,
            now: self.base.now(),
            patience,
            mask: &mask,
        };
        Ok(match &each.export {
            Export::Failure(escalation) => {
                drop(tx);
                self.client.send(&call, Payload::Failure(escalation)).await
            }
            Export::Trace(segment) => {
                if !tx.has_run(segment.run).await? {
                    return Ok(Err(Failure::for_good("its run is no longer stored")));
                }
                let stored = tx.run(segment.run).await?;
                let starts = tx.job_starts(segment.run).await?;
                let events = tx.timed_events(segment.run).await?;
                drop(tx);
                let run = &stored.run;
                let manifest = &stored.snapshot.manifest;
                let record = Record { segment: *segment, run, manifest, starts: &starts, events: &events };
                self.client.send(&call, Payload::Trace(record)).await
            }
        })
    }

    /// Describes the exports that have not been sent, in sentences.
    pub(crate) async fn troubles(&self, tx: &mut Tx) -> Result<Vec<String>> {
        let unsent = tx.unsent_exports(before(self.base.now(), A_DAY)).await?.into_iter().map(|unsent| {
            let what = text::count(unsent.count, if unsent.sink == Sink::Sentry { "failure" } else { "trace" });
            match unsent.is_given_up {
                true => {
                    format!("{what} could not be sent to {} in the last day: {}", unsent.sink.title(), unsent.error)
                }
                false => format!("{what} not yet sent to {}: {}", unsent.sink.title(), unsent.error),
            }
        });
        Ok(unsent.collect())
    }
}
