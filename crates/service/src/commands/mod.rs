//! Turns what a person asks for into events for the engine, which alone decides whether they may.
//!
//! A button, a typed command and the terminal all come through [`Commands::handle`].

mod escalations;
mod forms;
mod gates;
mod loops;
pub(crate) mod prepare;
mod questions;
mod runs;
mod snooze;

use std::sync::Arc;

use futures::future::BoxFuture;
use loopbot_chat::Questions;
use loopbot_chat::cards::replies;
use loopbot_chat::command::Command;
use loopbot_engine::policy;
use loopbot_model::message::{Action, Message};
use loopbot_model::{
    Account, Actor, Audit, Confirmation, GateId, Place, Receipt, Refusal, RunId, Thread, Verb, Verdict, text,
};

use crate::base::Base;
use crate::catalog::Catalog;
use crate::cluster::Cluster;
use crate::commands::prepare::Prepared;
use crate::queries::lookup;
use crate::transaction::{Transaction, Transactions};
use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    /// `printed` is a gate whose whole card this person has just been shown, outside any chat.
    Typed {
        command: Command,
        printed: Option<GateId>,
    },
    Press(Action),
    /// A question from a chat. `on` is the message that it is under, or replies to.
    Question {
        text: String,
        place: Place,
        on: Option<Thread>,
    },
    /// The answers to a whole form, from the person it was opened for.
    Form {
        gate: GateId,
        answers: Vec<(String, String)>,
    },
    /// The answer to one field of a form.
    Field {
        gate: GateId,
        field: String,
        text: String,
    },
    /// A request that is already known to be refused. It is still audited.
    Refused {
        attempt: String,
        why: Refusal,
    },
}

impl Request {
    /// Describes the request for the audit log.
    pub fn attempt(&self) -> String {
        match self {
            Self::Typed { command, .. } => command.to_string(),
            Self::Press(action) => format!("press {}", action.encode()),
            Self::Question { text, .. } => format!("ask {text}"),
            Self::Form { gate, answers } => {
                Command::Approve { gate: gate.to_string(), confirmed: false, answers: answers.clone() }.to_string()
            }
            Self::Field { gate, field, text } => format!("answer {gate} {field}={text:?}"),
            Self::Refused { attempt, .. } => attempt.clone(),
        }
    }
}

/// A request that was taken.
#[derive(Debug, Clone, PartialEq)]
pub struct Accepted {
    pub message: Message,
    pub run: Option<RunId>,
    pub receipt: Receipt,
    /// Set if this person pressed Push back and may do so. The caller asks for notes on this gate, under this title.
    pub wants_notes: Option<(GateId, String)>,
    /// Set if the approval lacks only the answers to these questions.
    pub wants_answers: Option<Box<Questions>>,
}

impl Accepted {
    pub(crate) fn new(message: Message, run: Option<RunId>) -> Self {
        Self { message, run, receipt: Receipt::Noted, wants_notes: None, wants_answers: None }
    }
}

pub struct Commands {
    pub(crate) base: Arc<Base>,
    pub(crate) cluster: Arc<dyn Cluster>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) transactions: Arc<Transactions>,
}

/// One known person's request, while it is being handled.
pub(crate) struct Handler<'h, 't> {
    transaction: &'h mut Transaction<'t>,
    base: &'h Base,
    cluster: &'h dyn Cluster,
    by: Actor,
    known: Prepared,
}

impl Commands {
    /// Takes a request from the terminal. A refusal is an error, and has been audited.
    pub fn ask<'f>(&'f self, from: &'f Account, request: Request) -> BoxFuture<'f, Result<Accepted>> {
        Box::pin(async move {
            let person = self.base.config().identify(from);
            let (request, prepared) = self.prepare(person.as_ref(), request).await?;
            let mut transaction = self.transactions.begin_for_a_person(&prepared.loops).await?;
            let answer = self.handle(&mut transaction, from, request, prepared).await?;
            transaction.commit().await?;
            Ok(answer?)
        })
    }

    /// Handles a request. The inner error is a refusal, which has been audited, so the caller must still commit.
    pub(crate) async fn handle(
        &self,
        transaction: &mut Transaction<'_>,
        from: &Account,
        request: Request,
        known: Prepared,
    ) -> Result<std::result::Result<Accepted, Refusal>> {
        let attempt = text::clip(&request.attempt(), 5000);
        let actor = policy::identify(from, &transaction.config);
        let answer = match actor.clone() {
            Ok(by) => {
                Handler { transaction, base: &self.base, cluster: &*self.cluster, by, known }.request(request).await
            }
            Err(stranger) => Err(stranger.into()),
        };
        let refusal = match answer {
            Err(Error::Refused(refusal)) => refusal,
            other => return other.map(Ok),
        };
        let why = self.base.redact(&refusal.to_string());
        tracing::info!(via = %from.via, account = from.id, attempt = text::one_line(&attempt, 80), why, "refused");
        let entry = Audit::Refusal { account: from.clone(), person: actor.ok().map(|actor| actor.name), attempt, why };
        transaction.tx.audit(None, &entry, transaction.now).await?;
        Ok(Err(refusal))
    }
}

impl Handler<'_, '_> {
    async fn request(&mut self, request: Request) -> Result<Accepted> {
        match request {
            Request::Typed { command, printed } => self.command(command, printed).await,
            Request::Press(action) => self.press(action).await,
            Request::Question { text, place, .. } => self.ask(text, Some(place)).await,
            Request::Form { gate, answers } => self.take_form(gate, answers).await,
            Request::Field { gate, field, text } => self.take_field(gate, field, text).await,
            Request::Refused { why, .. } => Err(why.into()),
        }
    }

    async fn command(&mut self, command: Command, printed: Option<GateId>) -> Result<Accepted> {
        match command {
            Command::Approve { gate, confirmed, answers } => self.approve(&gate, printed, confirmed, answers).await,
            Command::Reject { gate, why } => self.decline(&gate, Verdict::Reject, why).await,
            Command::PushBack { gate, notes } => self.decline(&gate, Verdict::PushBack, Some(notes)).await,
            Command::Run { name, hosts, params } => self.run(&name.into(), hosts, params).await,
            Command::Stop { run } => self.stop(&run).await,
            Command::Extend { run } => {
                let run = lookup::run(&mut self.transaction.tx, &run).await?;
                self.extend(run).await
            }
            Command::Ack { id } => self.ack(&id).await,
            Command::Ask { question } => self.ask(question, None).await,
            Command::Snooze { what, wait, why } => self.snooze_typed(&what, wait, why).await,
            Command::Pause { name, wait, why } => self.pause(&name.into(), wait, why).await,
            Command::Freeze { what, wait, why } => self.freeze(&what, wait, why).await,
            Command::Resume { name } => self.resume(&name.into()).await,
            Command::Retire { name } => self.retire(&name.into()).await,
            Command::Promote { name } => self.promote(&name.into()).await,
            Command::Demote { name } => self.demote(&name.into()).await,
            Command::Query(query) => {
                Err(Refusal::BadInput(format!("Type `{}` as a command of its own.", query.verb())).into())
            }
        }
    }

    async fn press(&mut self, action: Action) -> Result<Accepted> {
        match action {
            Action::Approve { gate, digest, confirmation } => {
                self.press_on_card(gate, digest, Verdict::Approve, confirmation).await
            }
            Action::Reject { gate, digest } => {
                self.press_on_card(gate, digest, Verdict::Reject, Confirmation::None).await
            }
            Action::PushBack { gate, digest } => self.ask_for_notes(&gate, &digest).await,
            Action::FillIn { gate, digest } => self.ask_for_answers(&gate, Some(&digest), None).await,
            Action::Acknowledge { escalation } => self.press_on_escalation(&escalation, Verb::Ack).await,
            Action::RunAgain { escalation } => self.press_on_escalation(&escalation, Verb::Run).await,
            Action::Pause { escalation } => self.press_on_escalation(&escalation, Verb::Pause).await,
            Action::Extend { escalation } => self.press_on_escalation(&escalation, Verb::Extend).await,
            Action::Stop { run } => self.stop_run(run).await,
            Action::Snooze(reported) => self.snooze_pressed(&reported).await,
            Action::FixNow(reported) => self.fix_now(&reported).await,
            Action::Take(reported) => self.take_pressed(&reported).await,
            Action::Why(_) => Err(Refusal::UnknownButton.into()),
            Action::Test => Ok(Accepted::new(replies::test_press(&self.by), None)),
        }
    }
}
