//! `health`: how the bot and its loops stand, with what Sentry and LangSmith say of each.

use crate::queries::json;
use std::collections::BTreeSet;
use std::time::Duration;

use loopbot_chat::cards;
use loopbot_chat::cards::Audience;
use loopbot_model::{Config, Loop, LoopName, MonitorCheck, MonitorStatus, Sink};
use loopbot_store::Tx;
use loopbot_telemetry::Call;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use crate::Result;
use crate::base::locked;
use crate::catalog::manifests;
use crate::observe::monitors::{Monitors, token_of};
use crate::queries::{Depth, Queries, Reply};

/// Slack waits three seconds for the answer, and presses queue behind it.
const PATIENCE_IN_A_CHAT: Duration = Duration::from_secs(2);
const PATIENCE_AT_A_TERMINAL: Duration = Duration::from_secs(5);
/// After an answer this slow, `health` in a chat skips the monitors for a while. Several slow answers in a row would
/// add up to more than Slack waits.
const SLOW: Duration = Duration::from_secs(1);
const REST: Duration = Duration::from_secs(30);
const CALLS_AT_ONCE: usize = 8;

impl Queries {
    /// Answers `health`. It takes `tx` by value, to end it before calling Sentry or LangSmith.
    pub(crate) async fn health(
        &self,
        mut tx: Tx,
        only: Option<&str>,
        audience: Audience,
        depth: Depth,
    ) -> Result<Reply> {
        let mut overview = self.overview(&mut tx, only).await?;
        let config = self.base.config();
        let on_disk = manifests::find(&self.base.setup.manifests).unwrap_or_default();
        let mut all = Vec::new();
        for each in overview.loops.iter().take(audience.most) {
            let found = on_disk.binary_search_by(|found| found.name.cmp(&each.name)).ok();
            let snapshot = match found.and_then(|at| manifests::load(&on_disk[at], &config).ok()) {
                Some(snapshot) => Some(snapshot.into()),
                None => tx.last_good(&each.name).await?,
            };
            all.push((each.name.clone(), snapshot));
        }
        drop(tx);

        let patience = if depth == Depth::Chat { PATIENCE_IN_A_CHAT } else { PATIENCE_AT_A_TERMINAL };
        let permits = Semaphore::new(CALLS_AT_ONCE);
        let began = Instant::now();
        let rests = depth == Depth::Chat && locked(&self.monitors_were_slow).is_some_and(|at| at.elapsed() < REST);
        let asking = MonitorQuery {
            monitors: &self.monitors,
            config: &config,
            permits,
            patience,
            deadline: began + patience,
            rests,
        };
        let manifests: Vec<_> = all.iter().map(|(name, found)| (name, found.as_ref().map(|it| &it.manifest))).collect();
        let mut checks = Vec::new();
        for (name, manifest) in &manifests {
            checks.extend(Sink::CHOSEN.map(|sink| asking.check(name, *manifest, sink)));
        }
        let checked = futures::future::join_all(checks).await;
        if began.elapsed() > SLOW {
            *locked(&self.monitors_were_slow) = Some(Instant::now());
        }
        overview.troubles.extend(unbuilt(&config, &manifests));

        let mut message = cards::health(&overview, audience);
        let mut json = json::health(&overview);
        cards::add_monitoring(&mut message, &checked);
        if overview.loops.len() > all.len() {
            message.line(format!("Only the first {} loops were checked there. Use `health LOOP`.", all.len()));
        }
        for (each, checked) in
            json["loops"].as_array_mut().into_iter().flatten().zip(checked.chunks(Sink::CHOSEN.len()))
        {
            checked.iter().for_each(|one| each[one.sink.as_str()] = as_json(one.sink, &one.word));
        }
        Ok(Reply::new(message, json))
    }
}

struct MonitorQuery<'a> {
    monitors: &'a Monitors,
    config: &'a Config,
    permits: Semaphore,
    patience: Duration,
    deadline: Instant,
    rests: bool,
}

impl MonitorQuery<'_> {
    async fn check(&self, name: &LoopName, manifest: Option<&Loop>, sink: Sink) -> MonitorCheck {
        let Self { monitors, config, patience, .. } = *self;
        let base = &monitors.base;
        let word = match config.setting(sink, manifest) {
            None => MonitorStatus::NotSet,
            Some("") => MonitorStatus::OptedOut,
            Some(_) if !config.telemetry.built.contains(&sink) => {
                MonitorStatus::NotChecked(format!("this build lacks the feature {}", sink.feature()))
            }
            Some(_) if self.rests => {
                MonitorStatus::NotChecked("an answer was slow a moment ago; ask again in 30 s".into())
            }
            Some(setting) => {
                let mask = |text: &str| base.redact(text);
                let token = token_of(&base.setup, sink);
                let call = Call { sink, setting, token, config, now: base.now(), patience, mask: &mask };
                let asked = timeout_at(self.deadline, async {
                    let _permit = if call.token.is_ok() { Some(self.permits.acquire().await) } else { None };
                    monitors.client.ask(&call, name).await
                });
                asked.await.unwrap_or_else(|_| {
                    MonitorStatus::NotChecked(format!("it gave no answer in {} s", patience.as_secs()))
                })
            }
        };
        MonitorCheck { loop_name: name.clone(), sink, word }
    }
}

/// Returns a warning for each monitoring key that is set but that this build does not support.
fn unbuilt(config: &Config, loops: &[(&LoopName, Option<&Loop>)]) -> BTreeSet<String> {
    let of = |manifest| {
        Sink::ALL.iter().filter_map(move |sink| config.telemetry.unbuilt(*sink, config.setting(*sink, manifest)?))
    };
    let all = loops.iter().map(|(_, manifest)| *manifest).chain([None]).flat_map(of);
    all.map(|(message, help)| format!("{message}. {help}")).collect()
}

fn as_json(sink: Sink, word: &MonitorStatus) -> Value {
    match word {
        MonitorStatus::OptedOut => json!({"status": "opted_out"}),
        MonitorStatus::NotSet => json!({"status": "not_checked", "why": format!("no {} is set", sink.key())}),
        MonitorStatus::NotChecked(why) => json!({"status": "not_checked", "why": why}),
        MonitorStatus::Issues { count, has_more, latest } => {
            json!({"status": "checked", "unresolved": count, "has_more": has_more, "latest": latest})
        }
        MonitorStatus::Traces { count, failed, tokens } => {
            json!({"status": "checked", "traces": count, "failed": failed, "tokens": tokens})
        }
    }
}
