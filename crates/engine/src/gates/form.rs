//! A form that is answered a field at a time. The answers wait in the gate, and the last one makes them a vote.

use loopbot_model::{CardSeen, Confirmation, Draft, FieldAnswer, Params, Receipt, Refusal, Verdict, Vote, as_typed};

use crate::gates::vote::may_approve;
use crate::run::machine::RunMachine;

impl RunMachine<'_> {
    /// Checks a reply, and returns this person's answers so far with the new one, which may replace an earlier one.
    pub fn check_reply(&self, answer: &FieldAnswer) -> Result<Params, Refusal> {
        let gate = may_approve(self.run, self.manifest, (&answer.gate, None), &answer.by, self.context)?;
        let value = gate.subject.form.read_reply(&answer.field, &answer.text);
        let value = value.map_err(|wrong| Refusal::InvalidAnswers { gate: gate.id.clone(), wrong: vec![wrong] })?;
        let mut answers = gate.draft_of(&answer.by);
        answers.insert(answer.field.clone(), value);
        Ok(answers)
    }

    /// Takes an answer that `check_reply` has let through.
    pub fn take_reply(&mut self, answer: &FieldAnswer) -> Receipt {
        let (Ok(answers), by) = (self.check_reply(answer), answer.by.clone()) else { return Receipt::Noted };
        let Some(gate) = self.run.gate(&answer.gate) else { return Receipt::Noted };
        if gate.subject.form.next(&answers).is_some() {
            self.change_gate(&answer.gate, |gate| {
                gate.drafts.retain(|draft| draft.by != by);
                gate.drafts.push(Draft { by, answers });
            });
            return Receipt::Noted;
        }
        let given = answers.iter().filter(|(_, value)| !value.is_null());
        let answers = given.map(|(name, value)| (name.clone(), as_typed(value))).collect();
        let gate = gate.id.clone();
        let verdict = Verdict::Approve;
        let confirmation = Confirmation::None;
        self.count_vote(&Vote { gate, by, verdict, note: None, answers, confirmation, saw: CardSeen::Form })
    }
}
