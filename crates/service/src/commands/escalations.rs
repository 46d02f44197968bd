//! An escalation's buttons, `ack`, and "I'm on it".

use std::collections::BTreeMap;

use loopbot_chat::cards::replies;
use loopbot_engine::{LoopEvent, RunRequest, policy};
use loopbot_model::message::Reported;
use loopbot_model::{
    Attention, Escalation, EscalationId, EscalationStatus, LoopName, OpenFinding, Refusal, RunName, Verb,
};
use loopbot_store::StoredRun;

use crate::commands::loops::ALL_LOOPS;
use crate::commands::{Accepted, Handler};
use crate::queries::lookup;
use crate::{Error, Result};

impl Handler<'_, '_> {
    pub(super) async fn press_on_escalation(&mut self, id: &EscalationId, verb: Verb) -> Result<Accepted> {
        let found = self.transaction.tx.escalations_starting_with(id.as_str()).await?;
        let escalation = found.into_iter().find(|each| each.id == *id).ok_or(Refusal::UnknownButton)?;
        if verb == Verb::Ack {
            return self.acknowledge(escalation).await;
        }
        policy::may_press(&escalation, verb)?;
        let name = escalation.loop_name.clone().ok_or(Refusal::UnknownButton)?;
        let by = self.by.clone();
        let (accepted, event) = match (verb, &escalation.trouble.run) {
            (Verb::Extend, Some(run)) => return self.extend(run.id).await,
            (Verb::Run, earlier) => {
                let request = self.same_request(earlier.as_ref()).await?;
                (
                    self.start_by_button(&name, request).await?,
                    LoopEvent::RanAgain { escalation: escalation.clone().into(), by },
                )
            }
            (Verb::Pause, _) => {
                let accepted = self.pause(&name, None, Some(escalation.trouble.cause.in_words())).await?;
                (accepted, LoopEvent::PausedFrom { escalation: escalation.clone().into(), by })
            }
            _ => return Err(Refusal::UnknownButton.into()),
        };
        self.apply_to(&escalation, event).await.map(|()| accepted)
    }

    /// Acknowledges everything, an open finding or an escalation, whichever was typed.
    pub(super) async fn ack(&mut self, typed: &str) -> Result<Accepted> {
        if typed == ALL_LOOPS {
            return self.acknowledge_all().await;
        }
        let missing = match lookup::escalation(&mut self.transaction.tx, typed).await {
            Ok(escalation) => return self.acknowledge(escalation).await,
            Err(missing) => missing,
        };
        let all = self.transaction.tx.all_findings().await?;
        let (name, open) = all.into_iter().find(|(_, open)| open.id().tag().as_str() == typed).ok_or(missing)?;
        self.take(&name, &[open]).await
    }

    pub(super) async fn take_pressed(&mut self, reported: &Reported) -> Result<Accepted> {
        let (name, findings) = self.still_open(reported).await?;
        self.take(&name, &findings).await
    }

    async fn take(&mut self, name: &LoopName, findings: &[OpenFinding]) -> Result<Accepted> {
        let event = LoopEvent::Take { findings: findings.iter().map(OpenFinding::id).collect(), by: self.by.clone() };
        self.transaction.loop_event(Some(name), event).await?;
        Ok(Accepted::new(replies::taken(findings.len()), None))
    }

    /// Acknowledges each escalation that is firing, and each high finding that is about to page. It unlocks no host,
    /// because that says that someone has checked the host.
    async fn acknowledge_all(&mut self) -> Result<Accepted> {
        policy::authorize(Verb::Ack, &self.by.name, &[], &self.transaction.config)?;
        let (mut escalations, mut findings, mut left) = (0, 0, Vec::new());
        let mut note = |what: String, outcome: Result<Accepted>| match outcome {
            Ok(_) => Ok(true),
            Err(Error::Refused(why)) => {
                left.push(format!("Not acknowledged: {}. {why}", what.replace('`', "'")));
                Ok(false)
            }
            Err(other) => Err(other),
        };
        for each in self
            .transaction
            .tx
            .live_escalations()
            .await?
            .into_iter()
            .filter(|it| it.status() == EscalationStatus::Firing)
        {
            let summary = each.summary();
            let outcome = match each.trouble.locked.is_empty() {
                true => self.acknowledge(each).await,
                false => Err(Refusal::BadInput(format!("It locks a host. Check that, then `ack {}`.", each.id)).into()),
            };
            escalations += usize::from(note(summary, outcome)?);
        }
        let mut waiting = BTreeMap::<_, Vec<_>>::new();
        for (name, open) in self.transaction.tx.all_findings().await? {
            if matches!(open.history.attention, Some(Attention::PagesAt(_))) {
                waiting.entry(name).or_default().push(open);
            }
        }
        for (name, mut open) in waiting {
            // A snoozed finding pages only after its snooze, and nobody means to answer that now.
            let state = self.transaction.tx.loop_state(&name).await?.unwrap_or_default();
            open.retain(|each| state.snooze_of(each, self.transaction.now).is_none());
            if open.is_empty() {
                continue;
            }
            let is_taken = note(format!("the findings of {name}"), self.take(&name, &open).await)?;
            findings += if is_taken { open.len() } else { 0 };
        }
        Ok(Accepted::new(replies::acknowledged_all(escalations, findings, &left), None))
    }

    async fn acknowledge(&mut self, escalation: Escalation) -> Result<Accepted> {
        self.apply_to(
            &escalation,
            LoopEvent::Acknowledge { escalation: escalation.clone().into(), by: self.by.clone() },
        )
        .await?;
        Ok(Accepted::new(replies::acknowledged(&escalation.trouble.locked), self.transaction.first_woken()))
    }

    /// Builds a request for a run with the same typed params and the same webhook body as an earlier run.
    async fn same_request(&mut self, earlier: Option<&RunName>) -> Result<RunRequest> {
        let Some(earlier) = earlier else { return Ok(self.run_request()) };
        let StoredRun { run, snapshot, .. } = self.transaction.tx.run(earlier.id).await?;
        let params = snapshot.manifest.typed_params(&run.params);
        let kept_to = policy::hosts_to_run_again(&run, &snapshot.manifest);
        Ok(RunRequest { params, kept_to, typed_by: run.typist().cloned(), body: run.body, ..self.run_request() })
    }

    /// Applies an event to an escalation's loop. If the escalation has a run, that run's version names the approvers.
    async fn apply_to(&mut self, escalation: &Escalation, event: LoopEvent) -> Result<()> {
        let name = escalation.loop_name.as_ref();
        let Some(run) = &escalation.trouble.run else {
            return self.transaction.loop_event(name, event).await.map(drop);
        };
        let version = self.transaction.tx.run(run.id).await?.snapshot;
        self.transaction.loop_event_for_version(name, Some(version), event).await.map(drop)
    }
}
