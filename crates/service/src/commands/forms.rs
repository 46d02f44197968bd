//! Asking one person a gate's questions, and taking their answers.

use loopbot_chat::Questions;
use loopbot_chat::cards::replies;
use loopbot_chat::command::as_meant;
use loopbot_model::message::Message;
use loopbot_model::{
    CardSeen, Event, FieldAnswer, FieldError, GateId, PlanDigest, Receipt, Refusal, RunId, Verdict, Vote, text,
};

use crate::commands::{Accepted, Handler};
use crate::{Error, Result};

impl Handler<'_, '_> {
    /// Asks the person for a gate's answers. `problem` is what was wrong with their last reply.
    pub(super) async fn ask_for_answers(
        &mut self,
        id: &GateId,
        digest: Option<&PlanDigest>,
        problem: Option<String>,
    ) -> Result<Accepted> {
        let run = self.run_of_card()?;
        let stored = self.transaction.tx.run(run).await?;
        let gate = loopbot_engine::may_approve(
            &stored.run,
            &stored.snapshot.manifest,
            (id, digest),
            &self.by,
            self.transaction.context(None),
        )?;
        if gate.subject.form.0.is_empty() {
            return Err(Refusal::UnknownButton.into());
        }
        let questions = Questions {
            gate: id.clone(),
            person: self.by.name.clone(),
            title: text::one_line(gate.title(), 120),
            form: gate.subject.form.clone(),
            so_far: gate.draft_of(&self.by),
            problem,
        };
        Ok(Accepted { wants_answers: Some(Box::new(questions)), ..Accepted::new(Message::default(), Some(run)) })
    }

    /// Undoes the substitutions that a phone's keyboard has made in the answers.
    pub(super) async fn answers_as_meant(
        &mut self,
        run: RunId,
        id: &GateId,
        mut answers: Vec<(String, String)>,
    ) -> Result<Vec<(String, String)>> {
        if answers.iter().all(|(_, typed)| typed.is_ascii()) {
            return Ok(answers);
        }
        let run = self.transaction.tx.run(run).await?.run;
        let mut wrong = Vec::new();
        let fields = run.gate(id).map(|gate| &gate.subject.form.0[..]).unwrap_or_default();
        for (name, typed) in &mut answers {
            let param = fields.iter().find(|field| field.name.eq_ignore_ascii_case(name)).map(|field| &field.param);
            match as_meant(name, typed, param, self.by.via) {
                Ok(meant) => *typed = meant,
                Err(why) => wrong.push(FieldError { field: name.clone(), why }),
            }
        }
        if wrong.is_empty() { Ok(answers) } else { Err(Refusal::InvalidAnswers { gate: id.clone(), wrong }.into()) }
    }

    pub(super) async fn take_form(&mut self, gate: GateId, answers: Vec<(String, String)>) -> Result<Accepted> {
        let run = self.run_of_card()?;
        let answers = self.answers_as_meant(run, &gate, answers).await?;
        self.vote(run, Vote { answers, ..self.plain_vote(gate, Verdict::Approve, CardSeen::Form) }).await
    }

    /// Takes the answer to one field. If that completes the form it approves the gate, and otherwise a question
    /// follows.
    pub(super) async fn take_field(&mut self, gate: GateId, field: String, text: String) -> Result<Accepted> {
        let run = self.run_of_card()?;
        let taken = async {
            let (field, text) = self.answers_as_meant(run, &gate, vec![(field, text)]).await?.pop().unwrap_or_default();
            let answer = FieldAnswer { gate: gate.clone(), by: self.by.clone(), field, text };
            self.transaction.run_event(run, Event::Answer(answer)).await
        };
        let problem = match taken.await {
            Ok(receipt @ Receipt::Decided) => {
                let message = replies::voted(&gate, Verdict::Approve, &receipt, false);
                return Ok(Accepted { receipt, ..Accepted::new(message, Some(run)) });
            }
            Ok(_) => None,
            Err(Error::Refused(Refusal::InvalidAnswers { wrong, .. })) => {
                wrong.into_iter().next().map(|wrong| wrong.why)
            }
            Err(other) => return Err(other),
        };
        self.ask_for_answers(&gate, None, problem).await
    }
}
