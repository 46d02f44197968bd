//! All that a run has said so far, for a terminal that follows it.

use loopbot_chat::cards;
use loopbot_chat::cards::RunView;
use loopbot_model::message::Message;
use loopbot_model::{AttemptState, GateId, Progress, Run, RunId, RunSummary, Timestamp, text};

use crate::Result;
use crate::queries::Queries;

/// What a run has said so far. Its lists are oldest first, and only ever grow.
#[derive(Debug, Clone)]
pub struct RunTranscript {
    pub run: RunSummary,
    pub status: Message,
    /// What is under way, in a few words. Empty while the run only waits.
    pub doing: String,
    pub inspection: Option<(Timestamp, Message)>,
    pub cards: Vec<Card>,
    pub notices: Vec<Message>,
    pub escalations: Vec<Message>,
    pub applied_a_plan: bool,
}

#[derive(Debug, Clone)]
pub struct Card {
    pub gate: GateId,
    pub is_open: bool,
    pub has_form: bool,
    pub message: Message,
}

impl Queries {
    /// Returns the transcript of this run, and then of each rollback that it has offered.
    pub async fn transcripts(&self, id: RunId) -> Result<Vec<RunTranscript>> {
        let mut tx = self.base.store.read().await?;
        let config = self.base.config();
        let mut transcripts = Vec::new();
        for id in [id].into_iter().chain(tx.children(id).await?) {
            let stored = tx.run(id).await?;
            let run = &stored.run;
            let view = RunView { run, manifest: &stored.snapshot.manifest, config: &config };
            let cards = run.cards().map(|gate| Card {
                gate: gate.id.clone(),
                is_open: gate.is_open(),
                has_form: !gate.subject.form.0.is_empty(),
                message: cards::card(view, gate),
            });
            let escalations = tx.escalations_of(id).await?;
            let mut notices = tx.notices(id).await?;
            notices.iter_mut().for_each(Message::redact);
            transcripts.push(RunTranscript {
                run: run.summary(),
                status: cards::status(view),
                doing: doing(run),
                inspection: run.inspected_at.map(|at| (at, cards::inspection(view))),
                cards: cards.collect(),
                notices,
                escalations: escalations.iter().map(|each| cards::escalation(each, config.timezone)).collect(),
                applied_a_plan: run.applied_a_plan(),
            });
        }
        Ok(transcripts)
    }
}

fn doing(run: &Run) -> String {
    let busy = run.steps.iter().filter_map(|(id, progress)| match progress {
        Progress::Working(attempts) if attempts.len() > 1 => {
            let done = attempts.iter().filter(|attempt| matches!(attempt.state, AttemptState::Ended(_))).count();
            Some(format!("{id} ({done} of {} done)", attempts.len()))
        }
        Progress::Applying if let Some(card) = run.newest_rollout().filter(|card| card.result().is_none()) => {
            Some(format!("{id} ({} of {} done)", run.tally(card).passed.len(), run.parts_of(card).count()))
        }
        Progress::Working(_) | Progress::Applying => Some(id.to_string()),
        _ => None,
    });
    text::list(busy, 3)
}
