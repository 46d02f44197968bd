//! Prepares a request before the write lock is taken: masks its secrets, and reads the files that it needs.

use loopbot_chat::command::Command;
use loopbot_model::message::Action;
use loopbot_model::{Actor, GateId, LoopName, MASK, Refusal, RunId};

use crate::Result;
use crate::catalog::manifests::LoopFiles;
use crate::commands::loops::ALL_LOOPS;
use crate::commands::questions::{QuestionContext, read_context};
use crate::commands::{Commands, Request};

/// What has been read for a request.
#[derive(Default)]
pub(crate) struct Prepared {
    /// The loops whose commands the request may let start, and whose STOP files must therefore be read.
    pub loops: Vec<LoopName>,
    pub(super) files: LoopFiles,
    pub(super) is_served: bool,
    /// The run of the gate that the request names.
    pub(super) run: Option<RunId>,
    pub(super) question: QuestionContext,
}

impl Commands {
    /// Nothing is read for a stranger, for whom `person` is `None`.
    pub(crate) async fn prepare(&self, person: Option<&Actor>, request: Request) -> Result<(Request, Prepared)> {
        let prepared = if person.is_some() { self.read_for(&request).await? } else { Prepared::default() };
        // Mask after reading, because the loop's secrets are known only once its manifest has been read.
        let request = match request {
            Request::Typed { command, printed } => self.refuse_secrets(self.masked(command), printed),
            Request::Press(_) => request,
            Request::Question { text, place, on } => Request::Question { text: self.base.redact(&text), place, on },
            Request::Form { gate, answers } => Request::Form { gate, answers: self.mask_pairs(answers) },
            Request::Field { gate, field, text } => {
                Request::Field { gate, text: self.mask_value(&field, &text), field }
            }
            Request::Refused { attempt, why } => Request::Refused { attempt: self.base.redact(&attempt), why },
        };
        Ok((request, prepared))
    }

    async fn read_for(&self, request: &Request) -> Result<Prepared> {
        let store = &self.base.store;
        match request {
            Request::Form { gate, .. }
            | Request::Field { gate, .. }
            | Request::Press(
                Action::Approve { gate, .. }
                | Action::Reject { gate, .. }
                | Action::PushBack { gate, .. }
                | Action::FillIn { gate, .. },
            ) => self.read_for_gate(gate).await,
            Request::Press(Action::RunAgain { escalation } | Action::Pause { escalation }) => {
                let found = store.read().await?.escalations_starting_with(escalation.as_str()).await?;
                self.read_for_loops(found.into_iter().filter_map(|each| each.loop_name).collect()).await
            }
            Request::Press(Action::FixNow(reported)) => {
                let found = store.read().await?.runs_starting_with(&reported.run.to_string()).await?;
                self.read_for_loops(found.into_iter().map(|run| run.name.loop_name).collect()).await
            }
            Request::Typed { command: Command::Approve { gate, .. }, .. } => {
                self.read_for_gate(&gate.as_str().into()).await
            }
            Request::Typed { command: Command::Pause { name, .. }, .. } if name == ALL_LOOPS => Ok(Prepared::default()),
            Request::Typed { command: Command::Resume { name }, .. } if name == ALL_LOOPS => {
                let names = store.read().await?.loop_names().await?;
                Ok(Prepared { loops: names, ..Prepared::default() })
            }
            Request::Typed {
                command:
                    Command::Run { name, .. }
                    | Command::Pause { name, .. }
                    | Command::Freeze { what: name, .. }
                    | Command::Resume { name }
                    | Command::Retire { name }
                    | Command::Promote { name }
                    | Command::Demote { name },
                ..
            } => self.read_for_loops(vec![name.as_str().into()]).await,
            Request::Typed { command: Command::Snooze { what, .. }, .. } => {
                // With no service, the store may not know yet which loops inspect a host.
                let is_served = self.cluster.is_served().await?;
                let files =
                    self.catalog.read(|found| !is_served || what.iter().any(|word| word == found.name.as_str()));
                Ok(Prepared { files, is_served, ..Prepared::default() })
            }
            Request::Question { on, .. } => {
                Ok(Prepared { question: read_context(&self.base, on.as_ref()).await?, ..Prepared::default() })
            }
            Request::Typed { command: Command::Ask { .. }, .. } => {
                Ok(Prepared { question: read_context(&self.base, None).await?, ..Prepared::default() })
            }
            _ => Ok(Prepared::default()),
        }
    }

    async fn read_for_gate(&self, gate: &GateId) -> Result<Prepared> {
        let (run, name) = self.base.store.locate_gate(gate).await?.unzip();
        Ok(Prepared { loops: name.into_iter().flatten().collect(), run, ..Prepared::default() })
    }

    async fn read_for_loops(&self, names: Vec<LoopName>) -> Result<Prepared> {
        let files = self.catalog.read(|found| names.contains(&found.name));
        // What someone has typed becomes part of a path only if it is the name of a loop.
        let stored = self.base.store.read().await?.loop_names().await?;
        let loops = names.into_iter().filter(|name| files.loaded.contains_key(name) || stored.contains(name)).collect();
        Ok(Prepared { loops, files, is_served: self.cluster.is_served().await?, ..Prepared::default() })
    }

    /// Refuses a param or note in which a secret was masked. Otherwise a step would get text that nobody typed.
    fn refuse_secrets(&self, command: Command, printed: Option<GateId>) -> Request {
        let why = match &command {
            Command::Run { params, .. } if params.iter().any(|(_, value)| value.contains(MASK)) => {
                "A param holds a secret, and params are shown and stored. Give it to the step in `secrets`."
            }
            Command::PushBack { notes, .. } if notes.contains(MASK) => {
                "Your notes hold a secret, and notes are shown and stored. Push back again without it."
            }
            _ => return Request::Typed { command, printed },
        };
        Request::Refused { attempt: command.to_string(), why: Refusal::BadInput(why.into()) }
    }

    /// Masks a param or an answer, also if only its name marks it as a secret. A value is shown exactly as a step gets
    /// it, so a masked value is refused later.
    fn mask_value(&self, name: &str, value: &str) -> String {
        let secrets = self.base.runner.secrets();
        let masked = secrets.redact_code(value);
        let pair = format!("{name}={masked}");
        if secrets.redact_code(&pair) == pair { masked } else { MASK.into() }
    }

    fn mask_pairs(&self, pairs: Vec<(String, String)>) -> Vec<(String, String)> {
        pairs.iter().map(|(key, value)| (self.base.mask(key), self.mask_value(key, value))).collect()
    }

    fn masked(&self, command: Command) -> Command {
        match command {
            Command::Run { name, hosts, params } => Command::Run { name, hosts, params: self.mask_pairs(params) },
            Command::Approve { gate, confirmed, answers } => {
                Command::Approve { gate, confirmed, answers: self.mask_pairs(answers) }
            }
            Command::Reject { gate, why } => Command::Reject { gate, why: why.map(|why| self.base.redact(&why)) },
            Command::PushBack { gate, notes } => {
                Command::PushBack { gate, notes: self.base.runner.secrets().redact_code(&notes) }
            }
            Command::Pause { name, wait, why } => {
                Command::Pause { name, wait, why: why.map(|why| self.base.redact(&why)) }
            }
            Command::Freeze { what, wait, why } => {
                Command::Freeze { what, wait, why: why.map(|why| self.base.redact(&why)) }
            }
            Command::Snooze { what, wait, why } => {
                Command::Snooze { what, wait, why: why.map(|why| self.base.redact(&why)) }
            }
            Command::Ask { question } => Command::Ask { question: self.base.redact(&question) },
            // These hold only names and ids.
            Command::Stop { .. }
            | Command::Ack { .. }
            | Command::Extend { .. }
            | Command::Resume { .. }
            | Command::Retire { .. }
            | Command::Promote { .. }
            | Command::Demote { .. }
            | Command::Query(_) => command,
        }
    }
}
