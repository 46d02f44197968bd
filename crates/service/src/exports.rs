//! Traces and failures on their way out. Each is queued in the transaction that causes it, and sent afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use loopbot_model::{Directory, Escalation, Export, Job, JobStart, Leg, Loop, Run, Sink, text, time};
use loopbot_store::{Outgoing, Tx};
use loopbot_telemetry::{Call, Client, Failure, Parcel, Record};
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;

use crate::agenda::is_due;
use crate::clock::until_next;
use crate::shared::before;
use crate::turn::Turn;
use crate::{Result, Service, Setup};

const TRACED: [Sink; 2] = [Sink::LangSmith, Sink::Collector];
const AT_ONCE: u32 = 100;
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_OF_A_TERMINAL: Duration = Duration::from_secs(3);
const FIRST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(5 * 60);
/// How long one is tried, and then how long its loss is shown.
const A_DAY: Duration = Duration::from_secs(24 * 3600);

type Outcome = std::result::Result<(), Failure>;

impl Turn<'_> {
    /// A command's times are in its gate already, so this adds nothing between a press and its command.
    pub async fn note_start(&mut self, job: &Job, manifest: &Loop) -> Result<()> {
        if job.work.is_a_step() && TRACED.iter().any(|sink| self.directory.sends_to(*sink, Some(manifest)).is_some()) {
            let start =
                JobStart { serial: job.id.serial, step: job.step.clone(), host: job.host.clone(), at: self.now };
            self.tx.note_job_start(job.id.run, &start).await?;
        }
        Ok(())
    }

    pub async fn export_trace(&mut self, run: &Run, manifest: &Loop) -> Result<()> {
        let Some((reason, ended_at)) = run.reason().zip(run.ended_at) else { return Ok(()) };
        let trace = Export::Trace(Leg { run: run.id, extensions: run.extensions.len(), ended_at, reason });
        for sink in TRACED {
            if let Some(setting) = self.directory.sends_to(sink, Some(manifest)) {
                self.tx.queue_export((sink, setting), Some(&run.loop_name), &trace, self.now).await?;
            }
        }
        Ok(())
    }

    /// Each time that its trouble happens, and not when only its standing changes.
    pub async fn export_failure(&mut self, escalation: &Escalation) -> Result<()> {
        if escalation.last_at != self.now || !self.directory.telemetry.built.contains(&Sink::Sentry) {
            return Ok(());
        }
        let name = escalation.loop_name.as_ref();
        let snapshot = if let Some(name) = name { self.tx.last_good(name).await? } else { None };
        // A manifest that has never loaded may hold an opt-out.
        if name.is_some() && snapshot.is_none() {
            return Ok(());
        }
        if let Some(dsn) = self.directory.sends_to(Sink::Sentry, snapshot.as_ref().map(|each| &each.manifest)) {
            let failure = Export::Failure(Box::new(escalation.clone()));
            self.tx.queue_export((Sink::Sentry, dsn), name, &failure, self.now).await?;
        }
        Ok(())
    }
}

impl Setup {
    /// Whether LangSmith takes the key. An error says why not.
    pub async fn try_langsmith(&self, directory: &Directory, project: &str) -> std::result::Result<(), String> {
        let (sink, runner) = (Sink::LangSmith, self.runner(&self.data_dir));
        let (token, now, mask) = (self.token_of(sink), self.clock.now(), |text: &str| runner.mask(text));
        let call = Call { sink, setting: project, token, directory, now, patience: PATIENCE, mask: &mask };
        Client::default().try_langsmith(&call).await.map_err(|failure| failure.why)
    }

    fn token_of(&self, sink: Sink) -> std::result::Result<SecretString, String> {
        let name = sink.token().ok_or("it takes no token")?;
        (self.read_token)(name)?.ok_or_else(|| format!("{name} is not set"))
    }
}

impl Service {
    pub(crate) async fn keep_exporting(self: Arc<Self>, stop: CancellationToken) {
        while let Some(tried) = stop.run_until_cancelled(self.send_exports(PATIENCE)).await {
            self.vitals.chore("Traces and failures are not sent", tried.as_ref().err().map(ToString::to_string));
            let mut rests = !tried.as_ref().is_ok_and(|tried| *tried > 0);
            while rests && stop.run_until_cancelled(tokio::time::sleep(until_next(BETWEEN_LOOKS))).await.is_some() {
                rests = tried.is_ok() && !self.may_have(|agenda, now| is_due(agenda.export, now)).await;
            }
        }
    }

    /// For a terminal as it exits. What does not go stays in the store, and shows in `health`.
    pub async fn send_exports_unless_served(&self) -> Result<()> {
        if !self.is_served().await? {
            self.send_exports(PATIENCE_OF_A_TERMINAL).await?;
        }
        Ok(())
    }

    /// Gives how many it tried. Destinations go side by side, so that one that hangs costs the others little.
    async fn send_exports(&self, patience: Duration) -> Result<usize> {
        let (due, mut lanes) = (self.store.read().await?.due_exports(self.now(), AT_ONCE).await?, BTreeMap::new());
        if due.is_empty() {
            return Ok(0);
        }
        due.iter().for_each(|each| lanes.entry(&each.lane).or_insert_with(Vec::new).push(each));
        let sending: Vec<_> = lanes.into_values().map(|lane| self.send_lane(lane, patience)).collect();
        let tried: Vec<_> = futures::future::join_all(sending).await.into_iter().flatten().collect();

        let (mut tx, now) = (self.store.write().await?, self.now());
        for (Outgoing { key, sink, lane, failures, .. }, outcome) in &tried {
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

    async fn send_lane<'a>(&self, lane: Vec<&'a Outgoing>, patience: Duration) -> Vec<(&'a Outgoing, Outcome)> {
        let (began, directory, mut tried) = (Instant::now(), self.directory(), Vec::new());
        for each in lane {
            let sent = self.send_export(each, &directory, patience).await;
            let outcome = sent.unwrap_or_else(|error| Err(Failure::for_now(self.redact(&error.to_string()))));
            let must_wait = outcome.as_ref().is_err_and(|failure| failure.retry_after.is_some());
            tried.push((each, outcome));
            if must_wait || began.elapsed() > patience {
                break;
            }
        }
        tried
    }

    /// By today's settings, so that a corrected one, or an opt-out, also holds for what waits.
    async fn send_export(&self, each: &Outgoing, directory: &Directory, patience: Duration) -> Result<Outcome> {
        let (sink, mut tx) = (each.sink, self.store.read().await?);
        let snapshot = if let Some(name) = &each.loop_name { tx.last_good(name).await? } else { None };
        let setting = directory.setting(sink, snapshot.as_ref().map(|snapshot| &snapshot.manifest));
        let Some(setting) = setting.filter(|setting| !setting.is_empty()) else { return Ok(Ok(())) };
        let mask = |text: &str| self.redact(text);
        let call =
            Call { sink, setting, token: self.token_of(sink), directory, now: self.now(), patience, mask: &mask };
        Ok(match &each.export {
            Export::Failure(escalation) => {
                drop(tx);
                self.monitors.send(&call, Parcel::Failure(escalation)).await
            }
            Export::Trace(leg) => {
                if !tx.has_run(leg.run).await? {
                    return Ok(Err(Failure::for_good("its run is no longer stored")));
                }
                let (stored, starts, events) =
                    (tx.run(leg.run).await?, tx.job_starts(leg.run).await?, tx.timed_events(leg.run).await?);
                drop(tx);
                let (run, manifest) = (&stored.run, &stored.snapshot.manifest);
                let record = Record { leg: *leg, run, manifest, starts: &starts, events: &events };
                self.monitors.send(&call, Parcel::Trace(record)).await
            }
        })
    }

    pub(crate) fn token_of(&self, sink: Sink) -> std::result::Result<SecretString, String> {
        self.setup.token_of(sink)
    }

    /// Each a sentence.
    pub(crate) async fn export_troubles(&self, tx: &mut Tx) -> Result<Vec<String>> {
        let unsent = tx.unsent_exports(before(self.now(), A_DAY)).await?.into_iter().map(|unsent| {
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
