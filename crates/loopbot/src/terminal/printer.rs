//! A chat edits its messages in place. A terminal cannot, so this picks out what is new.

use std::collections::{HashMap, HashSet};

use loopbot_model::message::{Action, Block, Message};
use loopbot_model::{GateId, RunId, Timestamp};
use loopbot_service::{Card, RunTranscript};

#[derive(Default)]
pub(super) struct Printer {
    runs: HashMap<RunId, Printed>,
    cards: HashMap<GateId, Vec<Block>>,
    /// The card that is last on the screen, and so can simply be continued.
    last_card: Option<GateId>,
}

#[derive(Default)]
struct Printed {
    inspection: Option<Timestamp>,
    notices: usize,
    escalations: usize,
    end: bool,
}

impl Printer {
    /// Skips all that has happened, apart from open cards and how a run has ended.
    pub fn from_now(transcripts: &[RunTranscript]) -> Self {
        let mut printer = Self::default();
        printer.news(transcripts, None);
        printer.runs.values_mut().for_each(|told| told.end = false);
        let open: HashSet<_> = transcripts
            .iter()
            .flat_map(|transcript| &transcript.cards)
            .filter(|card| card.is_open)
            .map(|card| &card.gate)
            .collect();
        printer.cards.retain(|gate, _| !open.contains(gate));
        Self { last_card: None, ..printer }
    }

    /// Returns what has not been printed yet. While `asking` about one card, it holds back other open cards, so that
    /// nobody answers the wrong one.
    pub fn news(&mut self, transcripts: &[RunTranscript], asking: Option<&GateId>) -> Message {
        let mut news = Message::default();
        for transcript in transcripts {
            let (known, new): (Vec<_>, Vec<_>) =
                transcript.cards.iter().partition(|card| self.cards.contains_key(&card.gate));
            known.into_iter().for_each(|card| self.continue_card(card, &mut news));

            let mut told = self.runs.remove(&transcript.run.name.id).unwrap_or_default();
            let is_over = transcript.run.state.is_over();
            if let Some((at, inspection)) =
                transcript.inspection.as_ref().filter(|(at, _)| told.inspection != Some(*at) && !is_over)
            {
                self.add(inspection, &mut news);
                told.inspection = Some(*at);
            }
            transcript.notices.iter().skip(told.notices).for_each(|notice| self.add(notice, &mut news));
            for card in new.into_iter().filter(|card| !card.is_open || asking.is_none_or(|gate| *gate == card.gate)) {
                self.add(&card.message, &mut news);
                self.cards.insert(card.gate.clone(), card.message.blocks.clone());
                self.last_card = Some(card.gate.clone());
            }
            transcript
                .escalations
                .iter()
                .skip(told.escalations)
                .for_each(|escalation| self.add(&typed(escalation, transcript.run.name.id), &mut news));
            if is_over && !told.end {
                self.add(&transcript.status, &mut news);
            }
            let notices = transcript.notices.len();
            let escalations = transcript.escalations.len();
            self.runs.insert(transcript.run.name.id, Printed { notices, escalations, end: is_over, ..told });
        }
        news
    }

    fn add(&mut self, message: &Message, news: &mut Message) {
        news.blocks.push(Block::Gap);
        news.blocks.extend(message.blocks.iter().cloned());
        self.last_card = None;
    }

    fn continue_card(&mut self, card: &Card, news: &mut Message) {
        let shown = self.cards.entry(card.gate.clone()).or_default();
        let unchanged = shown.iter().zip(&card.message.blocks).take_while(|(old, new)| old == new).count();
        let is_new =
            |block: &&Block| matches!(block, Block::Line(_) | Block::Code(_)) && !shown[unchanged..].contains(block);
        let new: Vec<_> = card.message.blocks[unchanged..].iter().filter(is_new).cloned().collect();
        if !new.is_empty() && self.last_card.replace(card.gate.clone()).as_ref() != Some(&card.gate) {
            news.blocks.push(Block::Gap);
            news.note(format!("Gate {}:", card.gate));
        }
        shown.extend(new.iter().cloned());
        news.blocks.extend(new);
    }
}

/// An escalation, with what to type in place of its button.
fn typed(escalation: &Message, run: RunId) -> Message {
    let mut message = escalation.clone();
    for button in &escalation.buttons {
        match &button.action {
            Action::Acknowledge { escalation } => {
                _ = message.prose(format!("To acknowledge: `loopbot ack {escalation}`"))
            }
            Action::Extend { .. } => _ = message.prose(format!("To extend: `loopbot extend {}`", run.short())),
            _ => {}
        }
    }
    message
}
