//! What a person asks for. A button, a typed command and the terminal all come through here.

use std::sync::Arc;

use loopbot_chat::Questions;
use loopbot_chat::command::{Command, as_meant};
use loopbot_model::message::{Action, Message};
use loopbot_model::{
    Account, Actor, Audit, Confirmation, EscalationId, Event, FieldAnswer, GateId, MASK, Receipt, Refusal, RunId, Saw,
    Seal, Snapshot, Trigger, Verdict, Via, Vote, text,
};

use crate::letters::card_key;
use crate::shared::state_of;
use crate::turn::Turn;
use crate::{Error, Result, Service, lookup};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    /// `printed` is a gate whose whole card this person has just been shown, outside any chat.
    Typed {
        command: Command,
        printed: Option<GateId>,
    },
    Press(Action),
    /// A whole form, from whoever it was opened for.
    Form {
        gate: GateId,
        answers: Vec<(String, String)>,
    },
    /// The same, for one of its fields.
    Field {
        gate: GateId,
        field: String,
        text: String,
    },
    /// One that is already known to be refused. It is still audited.
    Refused {
        attempt: String,
        why: Refusal,
    },
}

impl Request {
    /// As the audit log names it.
    pub fn attempt(&self) -> String {
        match self {
            Self::Typed { command, .. } => command.to_string(),
            Self::Press(action) => format!("press {}", action.encode()),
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
pub struct Handled {
    pub message: Message,
    pub run: Option<RunId>,
    pub receipt: Receipt,
    /// Push back was pressed and would be taken: ask for notes on this gate, with this title.
    pub wants_notes: Option<(GateId, String)>,
    /// An approval would be taken, once these are answered.
    pub wants_answers: Option<Box<Questions>>,
}

impl Handled {
    pub(crate) fn new(message: Message, run: Option<RunId>) -> Self {
        Self { message, run, receipt: Receipt::Noted, wants_notes: None, wants_answers: None }
    }
}

/// A request, with all that can be done for it before the write lock is taken.
pub(crate) struct Prepared {
    request: Request,
    snapshot: Option<Snapshot>,
}

impl Service {
    /// For the terminal. A refusal is an error, and has been audited.
    pub async fn ask(self: &Arc<Self>, from: &Account, request: Request) -> Result<Handled> {
        let prepared = self.prepare(from, request)?;
        let mut turn = self.turn().await?;
        let answer = turn.take(from, prepared).await?;
        turn.commit().await?;
        Ok(answer?)
    }

    pub(crate) fn prepare(&self, from: &Account, request: Request) -> Result<Prepared> {
        let ready = |request| Ok(Prepared { request, snapshot: None });
        let (command, printed) = match request {
            Request::Typed { command, printed } => (command, printed),
            Request::Press(_) => return ready(request),
            Request::Form { gate, answers } => return ready(Request::Form { gate, answers: self.mask_pairs(answers) }),
            Request::Field { gate, field, text } => {
                return ready(Request::Field { gate, text: self.mask_value(&field, &text), field });
            }
            Request::Refused { attempt, why } => {
                return ready(Request::Refused { attempt: self.redact(&attempt), why });
            }
        };
        let loaded = match &command {
            Command::Run { name, .. } | Command::Promote { name } if self.directory().identify(from).is_some() => {
                // Another replica may have it.
                if self.store.is_shared() && !self.has_loop(name) { Ok(None) } else { self.load_loop(name).map(Some) }
            }
            _ => Ok(None),
        };
        // Only now are that loop's secrets known.
        let command = self.masked(command);
        let has_a_secret = match &command {
            Command::Run { params, .. } if params.iter().any(|(_, value)| value.contains(MASK)) => {
                Some("A param holds a secret, and params are shown and stored. Give it to the step in `secrets`.")
            }
            Command::PushBack { notes, .. } if notes.contains(MASK) => {
                Some("Your notes hold a secret, and notes are shown and stored. Push back again without it.")
            }
            _ => None,
        };
        match (loaded, has_a_secret) {
            // A step would get words that nobody typed.
            (Ok(_), Some(why)) if self.directory().identify(from).is_some() => {
                ready(Request::Refused { attempt: command.to_string(), why: Refusal::BadInput(why.into()) })
            }
            (Ok(snapshot), _) => Ok(Prepared { request: Request::Typed { command, printed }, snapshot }),
            (Err(Error::Refused(why)), _) => ready(Request::Refused { attempt: command.to_string(), why }),
            (Err(other), _) => Err(other),
        }
    }

    /// For data that is stored, such as a webhook's body. A step that would read a masked value fails instead.
    pub fn mask(&self, text: &str) -> String {
        self.runner.mask(text)
    }

    /// For words that are shown, such as a reason or an error.
    pub fn redact(&self, text: &str) -> String {
        self.runner.secrets().redact(text)
    }

    /// A param or an answer is shown as a step gets it, so one that this changes is refused. Its name counts too.
    fn mask_value(&self, name: &str, value: &str) -> String {
        let secrets = self.runner.secrets();
        let masked = secrets.redact_code(value);
        let pair = format!("{name}={masked}");
        if secrets.redact_code(&pair) == pair { masked } else { MASK.into() }
    }

    fn mask_pairs(&self, pairs: Vec<(String, String)>) -> Vec<(String, String)> {
        pairs.iter().map(|(key, value)| (self.mask(key), self.mask_value(key, value))).collect()
    }

    fn masked(&self, command: Command) -> Command {
        match command {
            Command::Run { name, params } => Command::Run { name, params: self.mask_pairs(params) },
            Command::Approve { gate, confirmed, answers } => {
                Command::Approve { gate, confirmed, answers: self.mask_pairs(answers) }
            }
            Command::Reject { gate, why } => Command::Reject { gate, why: why.map(|why| self.redact(&why)) },
            Command::PushBack { gate, notes } => {
                Command::PushBack { gate, notes: self.runner.secrets().redact_code(&notes) }
            }
            Command::Pause { name, why } => Command::Pause { name, why: why.map(|why| self.redact(&why)) },
            Command::Snooze { what, wait, why } => {
                Command::Snooze { what, wait, why: why.map(|why| self.redact(&why)) }
            }
            other => other,
        }
    }
}

fn params_as_meant(by: &Actor, snapshot: &Snapshot, typed: Vec<(String, String)>) -> Result<Vec<(String, String)>> {
    let meant = |(name, value): (String, String)| {
        let param = snapshot.manifest.params.iter().find(|(own, _)| own.eq_ignore_ascii_case(&name));
        let value = as_meant(&name, &value, param.map(|(_, param)| param), by.via).map_err(Refusal::BadInput)?;
        Ok((name, value))
    };
    typed.into_iter().map(meant).collect()
}

impl Turn<'_> {
    /// The inner error is a refusal, which this turn has audited and must still commit.
    pub async fn take(&mut self, from: &Account, prepared: Prepared) -> Result<std::result::Result<Handled, Refusal>> {
        let attempt = prepared.request.attempt();
        let actor = self.directory.identify(from);
        let answer = match &actor {
            Some(actor) => self.act(actor, prepared).await,
            None => Err(self.directory.refuse_stranger(from).into()),
        };
        match answer {
            Ok(handled) => Ok(Ok(handled)),
            Err(Error::Refused(refusal)) => {
                let (attempt, why) = (text::clip(&attempt, 5000), refusal.to_string());
                tracing::info!(via = %from.via, account = from.id, attempt = text::one_line(&attempt, 80), why, "refused");
                let entry =
                    Audit::Refusal { account: from.clone(), person: actor.map(|actor| actor.name), attempt, why };
                self.tx.audit(None, &entry, self.now).await?;
                Ok(Err(refusal))
            }
            Err(other) => Err(other),
        }
    }

    async fn act(&mut self, by: &Actor, Prepared { request, snapshot }: Prepared) -> Result<Handled> {
        let (command, printed) = match request {
            Request::Refused { why, .. } => return Err(why.into()),
            Request::Press(action) => return self.press(by, action).await,
            Request::Form { gate, answers } => return self.take_form(by, gate, answers).await,
            Request::Field { gate, field, text } => {
                return self.take_field(FieldAnswer { gate, by: by.clone(), field, text }).await;
            }
            Request::Typed { command, printed } => (command, printed),
        };
        let (typed, verdict, note, answers, confirmed) = match command {
            Command::Approve { gate, confirmed, answers } => (gate, Verdict::Approve, None, answers, confirmed),
            Command::Reject { gate, why } => (gate, Verdict::Reject, why, Vec::new(), false),
            Command::PushBack { gate, notes } => (gate, Verdict::PushBack, Some(notes), Vec::new(), false),
            Command::Run { name, params } => {
                let own = snapshot.as_ref().map(|own| own.manifest.sha256);
                let snapshot = self.version_of(&name, snapshot).await?;
                let params = params_as_meant(by, &snapshot, params)?;
                let request =
                    loopbot_engine::Request { params, ..loopbot_engine::Request::new(Trigger::Person(by.clone())) };
                let mut handled = self.start(by, &snapshot, request).await?;
                if own.is_some_and(|own| own != snapshot.manifest.sha256) {
                    handled.message.line("It runs the newest replica's version, which differs from the one here.");
                }
                return Ok(handled);
            }
            Command::Stop { run } => return self.stop(by, &run).await,
            Command::Ack { id } => {
                let escalation = lookup::escalation(&mut self.tx, &id).await?;
                return self.acknowledge(by, &escalation).await;
            }
            Command::Extend { run } => {
                let run = lookup::run(&mut self.tx, &run).await?;
                return self.extend(by, run).await;
            }
            Command::Snooze { what, wait, why } => return self.snooze_typed(by, &what, wait, why).await,
            Command::Pause { name, why } => return self.pause(by, &name, why).await,
            Command::Resume { name } => return self.resume(by, &name).await,
            Command::Retire { name } => return self.retire(by, &name).await,
            Command::Promote { name } => {
                let snapshot = self.version_of(&name, snapshot).await?;
                return self.promote(by, snapshot).await;
            }
            Command::Demote { name } => return self.demote(by, &name).await,
            Command::Look(look) => {
                return Ok(Handled::new(self.service.look(&look, crate::Depth::Chat).await?.message, None));
            }
        };
        let (gate, run) = lookup::gate(&mut self.tx, &typed).await?;
        let answers = self.answers_as_meant(by, run, &gate, answers).await?;
        let shown = printed.as_ref() == Some(&gate) || self.tx.was_shown(&card_key(&gate)).await?;
        let saw = if shown { Saw::Card } else { Saw::Nothing };
        let confirmation = if confirmed { Confirmation::Given } else { Confirmation::None };
        self.vote(run, Vote { gate, by: by.clone(), verdict, note, answers, confirmation, saw }).await
    }

    async fn press(&mut self, by: &Actor, action: Action) -> Result<Handled> {
        let (gate, seal, verdict, confirmation) = match action {
            Action::Snooze(reported) => return self.snooze_pressed(by, &reported).await,
            Action::FixNow(reported) => return self.fix_now(by, &reported).await,
            Action::Test => {
                let words = format!("Your press reached me, and I know you as {}. Nothing was decided.", by.name);
                return Ok(Handled::new(Message::saying(words), None));
            }
            Action::Acknowledge { ref escalation }
            | Action::RunAgain { ref escalation }
            | Action::Pause { ref escalation }
            | Action::Extend { ref escalation } => {
                return self.press_on_escalation(by, escalation, &action).await;
            }
            Action::Approve { gate, seal, confirmation } => (gate, seal, Verdict::Approve, confirmation),
            Action::Reject { gate, seal } => (gate, seal, Verdict::Reject, Confirmation::None),
            Action::PushBack { gate, seal } => (gate, seal, Verdict::PushBack, Confirmation::None),
            Action::FillIn { gate, seal } => return self.ask_for_answers(by, &gate, Some(&seal), None).await,
        };
        let run = self.tx.run_of_gate(&gate).await?.ok_or(Refusal::UnknownButton)?;
        if verdict == Verdict::PushBack {
            return self.ask_for_notes(by, run, &gate, &seal).await;
        }
        let (saw, answers) = (Saw::Button(seal), Vec::new());
        match self.vote(run, Vote { gate, by: by.clone(), verdict, note: None, answers, confirmation, saw }).await {
            // It lacks nothing but its answers.
            Err(Error::Refused(Refusal::Misfilled { gate, .. })) => self.ask_for_answers(by, &gate, None, None).await,
            voted => voted,
        }
    }

    async fn press_on_escalation(&mut self, by: &Actor, id: &EscalationId, action: &Action) -> Result<Handled> {
        let found = self.tx.escalations_starting_with(id.as_str()).await?.into_iter().find(|each| each.id == *id);
        let escalation = found.ok_or(Refusal::UnknownButton)?;
        match (action, &escalation.trouble.run) {
            (Action::Acknowledge { .. }, _) => self.acknowledge(by, &escalation).await,
            _ if !escalation.takes_action() => Err(Refusal::AlreadySettled(escalation.how_it_ended()).into()),
            (Action::RunAgain { .. }, _) => self.run_again(by, &escalation).await,
            (Action::Pause { .. }, _) => self.pause_for(by, &escalation).await,
            (Action::Extend { .. }, Some(run)) => self.extend(by, run.id).await,
            _ => Err(Refusal::UnknownButton.into()),
        }
    }

    async fn ask_for_notes(&mut self, by: &Actor, run: RunId, id: &GateId, seal: &Seal) -> Result<Handled> {
        let stored = self.tx.run(run).await?;
        let gate =
            loopbot_engine::may_push_back(&stored.run, &stored.snapshot.manifest, (id, seal), by, self.context())?;
        let wants_notes = Some((id.clone(), text::one_line(gate.title(), 120)));
        Ok(Handled { wants_notes, ..Handled::new(Message::default(), Some(run)) })
    }

    pub async fn vote(&mut self, run: RunId, vote: Vote) -> Result<Handled> {
        let (gate, verdict, pressed) = (vote.gate.clone(), vote.verdict, matches!(vote.saw, Saw::Button(_)));
        let receipt = self.event(run, Event::Vote(vote)).await?;
        let words = match (&receipt, verdict) {
            (Receipt::ConfirmFirst, _) if pressed => {
                "This plan is high risk. To run it, press Confirm under the card.".into()
            }
            (Receipt::ConfirmFirst, _) => {
                format!("This plan is high risk. To run it, confirm: `approve {gate} confirm`.")
            }
            (Receipt::Counted { missing }, _) => format!("Your approval counts. Gate {gate} needs {missing} more."),
            (_, Verdict::Approve) => format!("Approved gate {gate}."),
            (_, Verdict::Reject) => format!("Rejected gate {gate}."),
            (_, Verdict::PushBack) => format!("Pushed back on gate {gate}."),
        };
        Ok(Handled { receipt, ..Handled::new(Message::saying(words), Some(run)) })
    }

    pub async fn start(
        &mut self,
        by: &Actor,
        snapshot: &Snapshot,
        request: loopbot_engine::Request,
    ) -> Result<Handled> {
        let manifest = &snapshot.manifest;
        let channel = self.directory.channel_of(manifest).and_then(|name| self.directory.channels.get_key_value(name));
        let place = match channel.filter(|(_, addresses)| !addresses.is_empty()) {
            Some((name, addresses)) => {
                let platforms: Vec<_> = addresses.keys().map(|platform| platform.title()).collect();
                let when = if by.via == Via::Cli && !self.service.is_served().await? {
                    ", once `loopbot serve` runs"
                } else {
                    ""
                };
                format!(" It posts to {name}, in {}{when}.", platforms.join(" and "))
            }
            None if by.via == Via::Cli => String::new(),
            None => {
                let fix = "Set `channel` in its manifest or under `[defaults]`, to a channel with a chat's id.";
                return Err(Refusal::BadInput(format!("{} has nowhere to post. {fix}", manifest.name)).into());
            }
        };
        let run = self.begin(snapshot, request).await?;
        self.take_version(snapshot).await?;
        let mut message = Message::saying(format!("Started {run}, run `{}`.{place}", run.id.short()));
        if let Some(pause) = state_of(&mut self.tx, &run.loop_name).await?.pause {
            message.line(format!("The loop is {pause}. Nothing that is approved will start until it is resumed."));
        }
        Ok(Handled::new(message, Some(run.id)))
    }

    async fn stop(&mut self, by: &Actor, typed: &str) -> Result<Handled> {
        let id = lookup::active_run(&mut self.tx, typed).await?;
        self.event(id, Event::Stop { by: by.clone() }).await?;
        let run = self.tx.run(id).await?.run;
        let words = match run.gates.iter().any(|gate| gate.application.is_some() && gate.result().is_none()) {
            true => format!("Stopping {}. The command in progress will finish, and no other will start.", run.name()),
            false if run.ended_at.is_none() => format!("Stopping {}.", run.name()),
            false => format!("Stopped {}.", run.name()),
        };
        Ok(Handled::new(Message::saying(words), Some(id)))
    }
}
