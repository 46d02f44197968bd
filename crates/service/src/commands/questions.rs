//! `ask`, a mention or a reply: gathers what the agent should know, and starts the run that answers.

use std::sync::Arc;

use loopbot_chat::cards::{self, replies};
use loopbot_engine::{RunRequest, policy, question_loop};
use loopbot_model::message::Message;
use loopbot_model::{ChannelName, HostName, MASK, Place, Question, Refusal, Run, Thread, Verb, as_typed, text};
use loopbot_store::{Content, OutboxMessage, Recipient, Tx};
use serde_json::json;

use crate::Result;
use crate::base::Base;
use crate::commands::{Accepted, Handler};
use crate::queries::{hosts, why};

const MOST_CHARS: usize = 4000;
/// The turns of a conversation are looked for among this many of the newest questions.
const NEWEST_QUESTIONS: u32 = 100;
const MOST_TURNS: usize = 8;

/// What has been read for a question.
#[derive(Default)]
pub(super) struct QuestionContext {
    thread: Option<Thread>,
    /// The message that the question is about, and the channel that it was for.
    message: Option<Message>,
    channel: Option<ChannelName>,
    evidence: Option<Message>,
    hosts: Vec<HostName>,
    /// The earlier turns, oldest first.
    earlier: Vec<String>,
}

async fn posted_as(tx: &mut Tx, thread: Option<&Thread>) -> Result<Option<OutboxMessage>> {
    let Some(Thread { platform, chat, message }) = thread else { return Ok(None) };
    Ok(tx.outbox_row_posted_as(*platform, chat, message).await?.map(|row| row.outgoing))
}

fn turn(run: &Run) -> Option<String> {
    let (by, asked) = (&run.trigger.person()?.name, as_typed(run.params.get(Question::PARAM)?));
    let answer = run.question.as_ref()?.answer.as_deref().unwrap_or("(There was no answer.)");
    Some(format!("{by} asked: {asked}\nYou answered: {}", text::clip(answer, MOST_CHARS)))
}

/// `on` is the message that the question is under, or replies to.
pub(super) async fn read_context(base: &Base, on: Option<&Thread>) -> Result<QuestionContext> {
    let tx = &mut base.store.read().await?;
    let mut context = QuestionContext { thread: on.cloned(), ..QuestionContext::default() };
    let mut posted = posted_as(tx, on).await?;
    // A reply to an answer goes on with that answer's conversation.
    if let Some(run) = posted.as_ref().filter(|it| it.key.starts_with("notice:")).and_then(|it| it.run)
        && tx.has_run(run).await?
        && let Some(question) = tx.run(run).await?.run.question
    {
        context.earlier.extend(turn(&tx.run(run).await?.run).filter(|_| question.thread.is_none()));
        context.thread = question.thread.or(context.thread);
        posted = posted_as(tx, context.thread.as_ref()).await?;
    }
    let mut later = Vec::new();
    for summary in tx.runs(Some(&Question::LOOP.into()), if on.is_some() { NEWEST_QUESTIONS } else { 0 }).await? {
        let run = tx.run(summary.name.id).await?.run;
        later.extend(turn(&run).filter(|_| run.question.as_ref().is_some_and(|it| it.thread == context.thread)));
    }
    context.earlier.extend(later.into_iter().take(MOST_TURNS).rev());

    let audience = base.audience(15);
    if let Some(posted) = posted {
        let background = why::of_a_message(tx, &posted, audience.now).await?;
        context.evidence = Some(cards::why(&background, audience)).filter(|message| !message.blocks.is_empty());
        context.hosts = background.hosts;
        context.channel = if let Recipient::Channel(name) = posted.to { Some(name) } else { None };
        context.message = if let Content::Message(message) = posted.content { Some(message) } else { None };
    }
    if context.evidence.is_none() {
        context.evidence = Some(cards::findings(&hosts::open_findings(tx, audience.now).await?, audience));
    }
    Ok(context)
}

impl Handler<'_, '_> {
    pub(super) async fn ask(&mut self, text: String, place: Option<Place>) -> Result<Accepted> {
        let QuestionContext { thread, message, channel, evidence, hosts, earlier } =
            std::mem::take(&mut self.known.question);
        let config = self.transaction.config.clone();
        let may_ask = policy::authorize(Verb::Ask, &self.by.name, &[], &config);
        let (Some(settings), Ok(())) = (&config.ask, &may_ask) else {
            let refusal = may_ask.err().unwrap_or_else(|| Refusal::BadInput(replies::NO_AGENT.into()));
            let mut message = evidence.filter(|_| place.is_some()).ok_or_else(|| refusal.clone())?;
            message.gap().blocks.extend(replies::refusal(&refusal).blocks);
            return Ok(Accepted::new(message, None));
        };
        if text.contains(MASK) {
            return Err(Refusal::BadInput(
                "Your question holds a secret, and it would be stored and sent to a model. Ask without it.".into(),
            )
            .into());
        }
        if text.chars().count() > MOST_CHARS {
            return Err(
                Refusal::BadInput(format!("That is too long. Keep a question to {MOST_CHARS} characters.")).into()
            );
        }
        let text = Some(text::showable(text.trim())).filter(|text| !text.is_empty());
        let params = vec![(Question::PARAM.to_owned(), text.unwrap_or_else(|| "What is going on here?".into()))];
        let about: Vec<_> =
            message.iter().chain(&evidence).map(|it| text::clip(&it.to_string(), 4 * MOST_CHARS)).collect();
        let mask = |text: String| self.base.redact(&text);
        let body = json!({"about": mask(about.join("\n\n")), "earlier": mask(earlier.join("\n\n"))});
        let is_elsewhere = place.as_ref().is_some_and(|place| place.under.is_none());
        let question = Some(Box::new(Question { place, thread, evidence, answer: None }));
        let snapshot = question_loop(settings, &hosts, channel, &config).map_err(Refusal::BadInput)?;
        let request = RunRequest { params, body: Some(Arc::new(body)), question, ..self.run_request() };
        let run = self.transaction.start_run(&snapshot, request).await?;
        Ok(Accepted::new(replies::asking(is_elsewhere), Some(run.id)))
    }
}
