//! Approve, Reject and Push back.

use loopbot_chat::cards::replies;
use loopbot_model::message::Message;
use loopbot_model::{CardSeen, Confirmation, Event, GateId, PlanDigest, Refusal, RunId, Verdict, Vote, text};

use crate::commands::{Accepted, Handler};
use crate::queries::lookup;
use crate::transaction::messages::card_key;
use crate::{Error, Result};

impl Handler<'_, '_> {
    /// `printed` is a gate whose whole card a terminal has just shown.
    pub(super) async fn approve(
        &mut self,
        typed: &str,
        printed: Option<GateId>,
        is_confirmed: bool,
        answers: Vec<(String, String)>,
    ) -> Result<Accepted> {
        let (gate, run) = lookup::gate(&mut self.transaction.tx, typed).await?;
        let answers = self.answers_as_meant(run, &gate, answers).await?;
        let saw = self.saw(&gate, printed).await?;
        let confirmation = if is_confirmed { Confirmation::Given } else { Confirmation::None };
        self.vote(run, Vote { answers, confirmation, ..self.plain_vote(gate, Verdict::Approve, saw) }).await
    }

    pub(super) async fn decline(&mut self, typed: &str, verdict: Verdict, note: Option<String>) -> Result<Accepted> {
        let (gate, run) = lookup::gate(&mut self.transaction.tx, typed).await?;
        let saw = self.saw(&gate, None).await?;
        self.vote(run, Vote { note, ..self.plain_vote(gate, verdict, saw) }).await
    }

    pub(super) async fn press_on_card(
        &mut self,
        gate: GateId,
        digest: PlanDigest,
        verdict: Verdict,
        confirmation: Confirmation,
    ) -> Result<Accepted> {
        let vote = Vote { confirmation, ..self.plain_vote(gate, verdict, CardSeen::Button(digest)) };
        match self.vote(self.run_of_card()?, vote).await {
            // The approval lacks nothing but the answers to its form.
            Err(Error::Refused(Refusal::InvalidAnswers { gate, .. })) => self.ask_for_answers(&gate, None, None).await,
            voted => voted,
        }
    }

    pub(super) async fn ask_for_notes(&mut self, id: &GateId, digest: &PlanDigest) -> Result<Accepted> {
        let run = self.run_of_card()?;
        let stored = self.transaction.tx.run(run).await?;
        let context = self.transaction.context(None);
        let gate =
            loopbot_engine::may_push_back(&stored.run, &stored.snapshot.manifest, (id, digest), &self.by, context)?;
        let wants_notes = Some((id.clone(), text::one_line(gate.title(), 120)));
        Ok(Accepted { wants_notes, ..Accepted::new(Message::default(), Some(run)) })
    }

    pub(super) fn run_of_card(&self) -> Result<RunId> {
        Ok(self.known.run.ok_or(Refusal::UnknownButton)?)
    }

    pub(super) fn plain_vote(&self, gate: GateId, verdict: Verdict, saw: CardSeen) -> Vote {
        Vote {
            gate,
            by: self.by.clone(),
            verdict,
            note: None,
            answers: Vec::new(),
            confirmation: Confirmation::None,
            saw,
        }
    }

    pub(super) async fn vote(&mut self, run: RunId, vote: Vote) -> Result<Accepted> {
        let receipt = self.transaction.run_event(run, Event::Vote(vote.clone())).await?;
        let message = replies::voted(&vote.gate, vote.verdict, &receipt, matches!(vote.saw, CardSeen::Button(_)));
        Ok(Accepted { receipt, ..Accepted::new(message, Some(run)) })
    }

    async fn saw(&mut self, gate: &GateId, printed: Option<GateId>) -> Result<CardSeen> {
        let was_shown = printed.as_ref() == Some(gate) || self.transaction.tx.was_shown(&card_key(gate)).await?;
        Ok(if was_shown { CardSeen::Card } else { CardSeen::Nothing })
    }
}
