//! Carries out what the engine has asked for. Each effect becomes rows in this transaction, or work for after it.

use std::time::Instant;

use futures::future::BoxFuture;
use loopbot_chat::cards;
use loopbot_engine::policy;
use loopbot_model::{Announcement, Audit, Effect, Loop, LoopName, Pause};
use loopbot_store::StoredRun;

use crate::Result;
use crate::transaction::Transaction;
use crate::transaction::executor::{AfterCommit, PendingJob};
use crate::transaction::loops::PauseAll;

/// The run or loop that some effects belong to. If neither is set, they are the bot's own.
#[derive(Clone, Copy)]
pub(super) struct EffectSource<'s> {
    pub name: Option<&'s LoopName>,
    pub manifest: Option<&'s Loop>,
    pub run: Option<&'s StoredRun>,
}

impl Transaction<'_> {
    pub(super) fn carry_out<'f>(
        &'f mut self,
        source: EffectSource<'f>,
        effects: Vec<Effect>,
    ) -> BoxFuture<'f, Result<()>> {
        Box::pin(async move {
            let mut shown = Vec::new();
            let mut timeline = Vec::new();
            for effect in effects {
                match (effect, source.name, source.run) {
                    (Effect::Signal { run, event }, ..) => self.signals.push_back((run, event)),
                    (Effect::Announce(news), name, _) => {
                        let channel = source.manifest.and_then(|manifest| manifest.channel.as_ref());
                        let message = cards::news(name, &news, self.audience(0));
                        match news {
                            Announcement::PauseEnded(Pause { is_for_all: true, since, .. }) => {
                                self.post_once(format!("pause-ended:{}", since.timestamp_millis()), message).await?
                            }
                            _ => self.post_announcement(channel, message).await?,
                        }
                    }
                    (Effect::Cancel(job), ..) => self.after_commit.push(AfterCommit::Cancel(job)),
                    (Effect::Escalate(escalation), ..) => self.post_escalation(&escalation, source.manifest).await?,
                    (Effect::Record(entries), ..) => timeline.extend(entries),
                    (Effect::Measured { source, host, measurements }, ..) => {
                        self.tx.add_measurements((&host, &source), measurements, self.now).await?
                    }
                    (Effect::PauseNewLoops(pause), ..) => self.tx.set_stored(pause.map(PauseAll).as_ref()).await?,
                    (Effect::Spawn { mut run, snapshot }, ..) => {
                        run.number = self.tx.next_run_number(&run.loop_name).await?;
                        self.add_run(&run, &snapshot).await?;
                    }
                    (Effect::Audit(entry), _, stored) => {
                        if let Audit::Decision { gate, plan_sha256, decision } = &entry {
                            tracing::info!(%gate, verdict = %decision.verdict, by = %decision.by.name, via = %decision.by.via, "decision");
                            self.tx.add_decision(gate, *plan_sha256, decision).await?;
                        }
                        self.tx.audit(stored.map(|stored| stored.run.id), &entry, self.now).await?;
                    }
                    (Effect::Broadcast(event), Some(name), _) => {
                        let active = self.tx.active_runs(name).await?;
                        self.signals.extend(active.into_iter().map(|run| (run.name.id, event.clone())));
                    }
                    (Effect::DropWebhookEvents, Some(name), _) => self.tx.drop_hooks_of(name).await?,
                    (Effect::Start { job, idempotent }, _, Some(stored)) => {
                        self.note_start(&job, &stored.snapshot.manifest).await?;
                        let job = PendingJob::New { job: job.into(), idempotent, decided: Instant::now() };
                        self.after_commit.push(AfterCommit::Start(job, stored.snapshot.clone()));
                    }
                    (Effect::ShowCard(gate), ..) if shown.contains(&gate) => {}
                    (Effect::ShowCard(gate), _, Some(stored)) => {
                        self.post_card(stored, &gate).await?;
                        shown.push(gate);
                    }
                    (Effect::Remind(gate), _, Some(stored)) => self.post_reminder(stored, &gate).await?,
                    (Effect::Tell(notice), _, Some(stored)) => self.post_notice(stored, &notice).await?,
                    (Effect::SendReport, _, Some(stored)) => {
                        if policy::attaches_report(&stored.run) {
                            self.post_report(stored).await?;
                        }
                        self.after_commit.push(AfterCommit::WriteReport(stored.run.id));
                    }
                    (Effect::SendFindings, _, Some(stored)) => self.post_findings(stored).await?,
                    (Effect::Charge(job), Some(name), _) => self.tx.charge(name, &job).await?,
                    (Effect::RemoveWorktree, _, Some(stored)) => {
                        self.after_commit.push(AfterCommit::RemoveWorktree(stored.run.id))
                    }
                    (effect, _, None) | (effect, None, _) => {
                        tracing::error!(?effect, "this effect needs a run, and has none")
                    }
                }
            }
            Ok(self.tx.add_to_timeline(&timeline).await?)
        })
    }
}
