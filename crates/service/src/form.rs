//! Asking one person a gate's questions, and taking their answers.

use loopbot_chat::Questions;
use loopbot_chat::command::as_meant;
use loopbot_model::message::Message;
use loopbot_model::{
    Actor, Confirmation, Event, FieldAnswer, GateId, Misfill, Receipt, Refusal, RunId, Saw, Seal, Verdict, Vote, text,
};

use crate::turn::Turn;
use crate::{Error, Handled, Result};

impl Turn<'_> {
    /// `problem` is what was wrong with their last reply.
    pub async fn ask_for_answers(
        &mut self,
        by: &Actor,
        id: &GateId,
        seal: Option<&Seal>,
        problem: Option<String>,
    ) -> Result<Handled> {
        let run = self.tx.run_of_gate(id).await?.ok_or(Refusal::UnknownButton)?;
        let stored = self.tx.run(run).await?;
        let gate = loopbot_engine::may_approve(&stored.run, &stored.snapshot.manifest, (id, seal), by, self.context())?;
        if gate.subject.form.0.is_empty() {
            return Err(Refusal::UnknownButton.into());
        }
        let questions = Questions {
            gate: id.clone(),
            person: by.name.clone(),
            title: text::one_line(gate.title(), 120),
            form: gate.subject.form.clone(),
            so_far: gate.draft_of(by),
            problem,
        };
        Ok(Handled { wants_answers: Some(Box::new(questions)), ..Handled::new(Message::default(), Some(run)) })
    }

    /// Without what a phone's keyboard has done to them.
    pub async fn answers_as_meant(
        &mut self,
        by: &Actor,
        run: RunId,
        id: &GateId,
        mut answers: Vec<(String, String)>,
    ) -> Result<Vec<(String, String)>> {
        if answers.iter().all(|(_, typed)| typed.is_ascii()) {
            return Ok(answers);
        }
        let (run, mut wrong) = (self.tx.run(run).await?.run, Vec::new());
        let fields = run.gate(id).map(|gate| &gate.subject.form.0[..]).unwrap_or_default();
        for (name, typed) in &mut answers {
            let param = fields.iter().find(|field| field.name.eq_ignore_ascii_case(name)).map(|field| &field.param);
            match as_meant(name, typed, param, by.via) {
                Ok(meant) => *typed = meant,
                Err(why) => wrong.push(Misfill { field: name.clone(), why }),
            }
        }
        if wrong.is_empty() { Ok(answers) } else { Err(Refusal::Misfilled { gate: id.clone(), wrong }.into()) }
    }

    pub async fn take_form(&mut self, by: &Actor, gate: GateId, answers: Vec<(String, String)>) -> Result<Handled> {
        let run = self.tx.run_of_gate(&gate).await?.ok_or(Refusal::UnknownButton)?;
        let answers = self.answers_as_meant(by, run, &gate, answers).await?;
        let (by, verdict, confirmation) = (by.clone(), Verdict::Approve, Confirmation::None);
        self.vote(run, Vote { gate, by, verdict, note: None, answers, confirmation, saw: Saw::Form }).await
    }

    /// Unless it approves the gate, a question follows.
    pub async fn take_field(&mut self, answer: FieldAnswer) -> Result<Handled> {
        let (gate, by) = (answer.gate.clone(), answer.by.clone());
        let run = self.tx.run_of_gate(&gate).await?.ok_or(Refusal::UnknownButton)?;
        let taken = async {
            let typed = vec![(answer.field.clone(), answer.text.clone())];
            let (_, text) = self.answers_as_meant(&by, run, &gate, typed).await?.pop().unwrap_or_default();
            self.event(run, Event::Answer(FieldAnswer { text, ..answer })).await
        };
        let problem = match taken.await {
            Ok(receipt @ Receipt::Decided) => {
                let approved = Message::saying(format!("Approved gate {gate}."));
                return Ok(Handled { receipt, ..Handled::new(approved, Some(run)) });
            }
            Ok(_) => None,
            Err(Error::Refused(Refusal::Misfilled { wrong, .. })) => wrong.into_iter().next().map(|wrong| wrong.why),
            Err(other) => return Err(other),
        };
        self.ask_for_answers(&by, &gate, None, problem).await
    }
}
