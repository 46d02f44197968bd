//! An escalation's buttons, and `ack`.

use loopbot_chat::cards::replies;
use loopbot_engine::{LoopEvent, RunRequest, policy};
use loopbot_model::{Escalation, EscalationId, Refusal, RunName, Verb};
use loopbot_store::StoredRun;

use crate::Result;
use crate::commands::{Accepted, Handler};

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

    pub(super) async fn acknowledge(&mut self, escalation: Escalation) -> Result<Accepted> {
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
