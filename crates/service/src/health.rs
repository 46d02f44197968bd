//! `health`: how the bot and its loops stand, with what Sentry and LangSmith say of each.

use std::collections::BTreeSet;
use std::time::Duration;

use loopbot_chat::cards::{self, Reader};
use loopbot_model::{Checked, Directory, Loop, LoopName, Sink, Word};
use loopbot_store::Tx;
use loopbot_telemetry::Call;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use crate::{Depth, Reply, Result, Service, json, locked, loops};

/// Slack waits three seconds for the answer, and presses queue behind it.
const PATIENCE_IN_A_CHAT: Duration = Duration::from_secs(2);
const PATIENCE_AT_A_TERMINAL: Duration = Duration::from_secs(5);
/// Several slow answers in a row would add up to more than that, so after one a chat does not ask for a while.
const SLOW: Duration = Duration::from_secs(1);
const REST: Duration = Duration::from_secs(30);
const CALLS_AT_ONCE: usize = 8;

impl Service {
    /// Takes the transaction, to end it before anyone else is asked.
    pub(crate) async fn health(&self, mut tx: Tx, only: Option<&str>, reader: Reader, depth: Depth) -> Result<Reply> {
        let (mut overview, directory) = (self.overview(&mut tx, only).await?, self.directory());
        let (on_disk, mut all) = (loops::find(&self.setup.manifests).unwrap_or_default(), Vec::new());
        for each in overview.loops.iter().take(reader.most) {
            let found = on_disk.binary_search_by(|found| found.name.cmp(&each.name)).ok();
            let snapshot = match found.and_then(|at| loops::load(&on_disk[at], &directory).ok()) {
                Some(snapshot) => Some(snapshot.into()),
                None => tx.last_good(&each.name).await?,
            };
            all.push((each.name.clone(), snapshot));
        }
        drop(tx);

        let patience = if depth == Depth::Chat { PATIENCE_IN_A_CHAT } else { PATIENCE_AT_A_TERMINAL };
        let (turns, began) = (Semaphore::new(CALLS_AT_ONCE), Instant::now());
        let rests = depth == Depth::Chat && locked(&self.monitors_were_slow).is_some_and(|at| at.elapsed() < REST);
        let asking =
            Asking { service: self, directory: &directory, turns, patience, deadline: began + patience, rests };
        let manifests: Vec<_> = all.iter().map(|(name, found)| (name, found.as_ref().map(|it| &it.manifest))).collect();
        let mut checks = Vec::new();
        for (name, manifest) in &manifests {
            checks.extend(Sink::CHOSEN.map(|sink| asking.check(name, *manifest, sink)));
        }
        let checked = futures::future::join_all(checks).await;
        if began.elapsed() > SLOW {
            *locked(&self.monitors_were_slow) = Some(Instant::now());
        }
        overview.troubles.extend(unbuilt(&directory, &manifests));

        let (mut message, mut json) = (cards::health(&overview, reader), json::health(&overview));
        cards::add_monitoring(&mut message, &checked);
        if overview.loops.len() > all.len() {
            message.line(format!("Only the first {} loops were checked there. Use `health LOOP`.", all.len()));
        }
        for (each, checked) in
            json["loops"].as_array_mut().into_iter().flatten().zip(checked.chunks(Sink::CHOSEN.len()))
        {
            checked.iter().for_each(|one| each[one.sink.as_str()] = as_json(&one.word));
        }
        Ok(Reply { message, json })
    }
}

struct Asking<'a> {
    service: &'a Service,
    directory: &'a Directory,
    turns: Semaphore,
    patience: Duration,
    deadline: Instant,
    rests: bool,
}

impl Asking<'_> {
    async fn check(&self, name: &LoopName, manifest: Option<&Loop>, sink: Sink) -> Checked {
        let Self { service, directory, patience, .. } = *self;
        let word = match directory.setting(sink, manifest) {
            None => Word::NotChecked(format!("no {} is set", sink.key())),
            Some("") => Word::OptedOut,
            Some(_) if !directory.telemetry.built.contains(&sink) => {
                Word::NotChecked(format!("this build lacks the feature {}", sink.feature()))
            }
            Some(_) if self.rests => Word::NotChecked("an answer was slow a moment ago; ask again in 30 s".into()),
            Some(setting) => {
                let (mask, token) = (|text: &str| service.redact(text), service.token_of(sink));
                let call = Call { sink, setting, token, directory, now: service.now(), patience, mask: &mask };
                let asked = timeout_at(self.deadline, async {
                    let _turn = if call.token.is_ok() { Some(self.turns.acquire().await) } else { None };
                    service.monitors.ask(&call, name).await
                });
                asked
                    .await
                    .unwrap_or_else(|_| Word::NotChecked(format!("it gave no answer in {} s", patience.as_secs())))
            }
        };
        Checked { loop_name: name.clone(), sink, word }
    }
}

/// A warning for each key that is set in vain.
fn unbuilt(directory: &Directory, loops: &[(&LoopName, Option<&Loop>)]) -> BTreeSet<String> {
    let of = |manifest| {
        Sink::ALL.iter().filter_map(move |sink| directory.telemetry.unbuilt(*sink, directory.setting(*sink, manifest)?))
    };
    let all = loops.iter().map(|(_, manifest)| *manifest).chain([None]).flat_map(of);
    all.map(|(message, help)| format!("{message}. {help}")).collect()
}

fn as_json(word: &Word) -> Value {
    match word {
        Word::OptedOut => json!({"status": "opted_out"}),
        Word::NotChecked(why) => json!({"status": "not_checked", "why": why}),
        Word::Issues { count, has_more, latest } => {
            json!({"status": "checked", "unresolved": count, "has_more": has_more, "latest": latest})
        }
        Word::Traces { count, failed, tokens } => {
            json!({"status": "checked", "traces": count, "failed": failed, "tokens": tokens})
        }
    }
}
