//! Following a run: showing what it does, and asking at its gates.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use loopbot_chat::command::{Command, Usage};
use loopbot_chat::{Questions, cards};
use loopbot_model::{Account, Field, GateId, Receipt, Refusal, RunId, RunState};
use loopbot_service::{Accepted, Card, Error, Request, RunTranscript, Service};
use tokio::sync::mpsc;

use super::local_runner::LocalRunner;
use super::printer::Printer;
use super::progress::ProgressLine;
use super::prompt::{self, Prompt};
use super::{Screen, from_a_person, request};
use crate::signals::Signal;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Follower<'a> {
    pub service: &'a Arc<Service>,
    pub me: &'a Account,
    pub run: RunId,
    pub screen: Screen,
    pub signals: mpsc::Receiver<Signal>,
    pub printer: Printer,
    /// This is `None` if the terminal takes no answers, or its input has ended.
    pub prompt: Option<Prompt>,
}

#[derive(Default)]
struct Asking {
    /// The gate whose question is last on the screen.
    now: Option<GateId>,
    /// The gates that are still open, but that this person has answered or may not answer.
    answered: HashSet<GateId>,
    /// The form that is being filled in.
    form: Option<Box<Questions>>,
}

impl Asking {
    /// The field that the next line answers, if this card's form is being filled in.
    fn field(&self, card: &Card) -> Option<(&Questions, &Field)> {
        let questions = self.form.as_deref().filter(|questions| questions.gate == card.gate)?;
        Some((questions, questions.form.next(&questions.so_far)?))
    }

    fn read(&self, line: &str, card: &Card) -> Result<Request, Usage> {
        let gate = card.gate.clone();
        if let Some((_, field)) = self.field(card) {
            let text = if line.trim().is_empty() { Field::SKIP } else { line };
            return Ok(from_a_person(Request::Field { gate, field: field.name.clone(), text: text.to_owned() }));
        }
        match prompt::pressed(line, &gate, &card.message).filter(|_| card.has_form) {
            Some(action) => Ok(from_a_person(Request::Press(action))),
            None => Ok(request(prompt::answer(line, &gate)?, Some(gate))),
        }
    }
}

impl Follower<'_> {
    /// Follows the run until it ends, or waits for people who are not at this terminal. Returns the transcripts of the
    /// run and of its rollbacks.
    pub async fn follow(mut self) -> Result<Vec<RunTranscript>> {
        let mut local_runner = LocalRunner::default();
        let followed = self.watch(&mut local_runner).await;
        if local_runner.has_jobs() {
            // The terminal may have gone, which is no reason to abandon a command.
            _ = Screen::Stderr.text("Waiting for a step or command that this terminal started, perhaps for another run. Ctrl-C leaves at once, with its outcome unknown.");
        }
        local_runner.leave().await?;
        followed?;
        let transcripts = self.service.queries.transcripts(self.run).await?;
        self.tell(&transcripts, None)?;
        Ok(transcripts)
    }

    async fn watch(&mut self, local_runner: &mut LocalRunner) -> Result<()> {
        let mut asking = Asking::default();
        let mut progress = ProgressLine::new();
        loop {
            local_runner.start_or_stop(self.service).await?;
            let transcripts = self.service.queries.transcripts(self.run).await?;
            let mut open: Vec<_> =
                transcripts.iter().flat_map(|transcript| &transcript.cards).filter(|card| card.is_open).collect();
            let at_a_gate = !open.is_empty();
            open.retain(|card| self.prompt.is_some() && !asking.answered.contains(&card.gate));
            let card = open.iter().find(|card| asking.now.as_ref() == Some(&card.gate)).or(open.first()).copied();
            self.print_news(&transcripts, card, &mut asking)?;

            let stays = card.is_some() || self.prompt.as_ref().is_some_and(|prompt| prompt.is_terminal);
            if transcripts.iter().all(|transcript| {
                transcript.run.state.is_over() || (transcript.run.state == RunState::Waiting && !stays)
            }) {
                return Ok(());
            }
            // No progress is shown while a question is on the screen, since both use the last line.
            match transcripts.iter().find(|transcript| transcript.run.state == RunState::Running && card.is_none()) {
                Some(transcript) if transcript.doing.is_empty() => progress.show(&transcript.run.name.to_string()),
                Some(transcript) => progress.show(&format!("{} · {}", transcript.run.name, transcript.doing)),
                None => progress.rest(),
            }
            let prompt = self.prompt.as_mut().zip(card);
            tokio::select! {
                Some(signal) = self.signals.recv() => match signal {
                    Signal::Interrupt if !at_a_gate => self.stop().await?,
                    _ => return Ok(self.screen.text("")?),
                },
                Some((line, card)) = async { let (prompt, card) = prompt?; Some((prompt.line().await, card)) } => {
                    asking.now = None;
                    self.take(line?, card, &mut asking).await?;
                }
                () = tokio::time::sleep(POLL_INTERVAL) => {}
            }
        }
    }

    /// Prints what is new, and returns whether there was anything.
    fn tell(&mut self, transcripts: &[RunTranscript], asking: Option<&GateId>) -> Result<bool> {
        let news = self.printer.news(transcripts, asking);
        if !news.blocks.is_empty() {
            self.screen.show(&news)?;
        }
        Ok(!news.blocks.is_empty())
    }

    fn print_news(&mut self, transcripts: &[RunTranscript], card: Option<&Card>, asking: &mut Asking) -> Result<()> {
        let gate = card.map(|card| card.gate.clone());
        let is_new_question = asking.now != gate;
        if is_new_question && asking.now.is_some() {
            self.screen.text("")?;
        }
        let has_news = self.tell(transcripts, gate.as_ref())?;
        if let (Some(card), Some(prompt), true) = (card, &mut self.prompt, is_new_question || has_news) {
            if is_new_question && has_news {
                prompt.forget_typing()?;
            }
            match asking.field(card) {
                Some((questions, field)) => {
                    self.screen.text("").and_then(|()| self.screen.show(&cards::question(questions, "Press Enter")))?;
                    self.screen.write(&format!("{} > ", field.name))?;
                }
                None => self.screen.write(&format!("{} ({}) > ", card.gate, prompt::choices(&card.message)))?,
            }
        }
        asking.now = gate;
        Ok(())
    }

    async fn take(&mut self, line: Option<String>, card: &Card, asking: &mut Asking) -> Result<()> {
        let Some(line) = line else {
            self.prompt = None;
            return Ok(self.screen.text("(no answer)")?);
        };
        let line = self.service.base.mask(&line);
        if self.prompt.as_ref().is_some_and(|prompt| !prompt.is_terminal) {
            self.screen.text(&loopbot_model::text::one_line(&line, 200))?;
        }
        // The id of another gate is refused, as it would otherwise become the first word of the notes for this card.
        let named = Command::split_verb(&line).1.split_whitespace().next().unwrap_or_default();
        if asking.field(card).is_none()
            && named != card.gate.as_str()
            && self.service.queries.open_card(named).await.is_ok()
        {
            return Ok(self.screen.say(format!("This question is about gate {}, and not {named}.", card.gate))?);
        }
        let request = match asking.read(&line, card) {
            Ok(request) => request,
            Err(usage) => return Ok(self.screen.say(usage.0)?),
        };
        let was_filling = asking.form.take().is_some();
        match self.service.commands.ask(self.me, request).await {
            Ok(Accepted { wants_answers: Some(questions), .. }) => {
                if !was_filling {
                    self.screen.text("Ctrl-C leaves the gate waiting.")?;
                }
                asking.form = Some(questions);
            }
            Ok(accepted) if accepted.receipt == Receipt::Decided => {}
            Ok(accepted) => {
                self.screen.show(&accepted.message)?;
                asking.answered.extend((accepted.receipt != Receipt::ConfirmFirst).then(|| card.gate.clone()));
            }
            Err(Error::Refused(why)) => {
                self.screen.say(why.to_string())?;
                let is_final = matches!(
                    why,
                    Refusal::NotAnApprover(_)
                        | Refusal::GroupUnknown { .. }
                        | Refusal::AlreadyApproved { .. }
                        | Refusal::InsideStep
                );
                asking.answered.extend(is_final.then(|| card.gate.clone()));
            }
            Err(other) => return Err(other.into()),
        }
        Ok(())
    }

    async fn stop(&mut self) -> Result<()> {
        let stop = Request::Typed { command: Command::Stop { run: self.run.to_string() }, printed: None };
        match self.service.commands.ask(self.me, stop).await {
            Ok(accepted) => self.screen.text("").and_then(|()| self.screen.show(&accepted.message))?,
            Err(Error::Refused(Refusal::AlreadyEnded { .. })) => {}
            Err(other) => return Err(other.into()),
        }
        Ok(())
    }
}
