//! A chat edits its messages in place. A terminal cannot, so this picks out what is new.

use std::collections::{HashMap, HashSet};

use loopbot_model::message::{Action, Block, Message};
use loopbot_model::{GateId, RunId, Timestamp};
use loopbot_service::{Card, Story};

#[derive(Default)]
pub(super) struct Narrator {
    runs: HashMap<RunId, Told>,
    cards: HashMap<GateId, Vec<Block>>,
    /// The card that is last on the screen, and so can simply be continued.
    last_card: Option<GateId>,
}

#[derive(Default)]
struct Told {
    inspection: Option<Timestamp>,
    notices: usize,
    escalations: usize,
    end: bool,
}

impl Narrator {
    /// Skips all that has happened, apart from open cards and how a run has ended.
    pub fn from_now(stories: &[Story]) -> Self {
        let mut narrator = Self::default();
        narrator.news(stories, None);
        narrator.runs.values_mut().for_each(|told| told.end = false);
        let open: HashSet<_> =
            stories.iter().flat_map(|story| &story.cards).filter(|card| card.is_open).map(|card| &card.gate).collect();
        narrator.cards.retain(|gate, _| !open.contains(gate));
        Self { last_card: None, ..narrator }
    }

    /// While `asking` about one card, other open ones are held back, so that no answer is given to the wrong one.
    pub fn news(&mut self, stories: &[Story], asking: Option<&GateId>) -> Message {
        let mut news = Message::default();
        for story in stories {
            let (known, new): (Vec<_>, Vec<_>) =
                story.cards.iter().partition(|card| self.cards.contains_key(&card.gate));
            known.into_iter().for_each(|card| self.continue_card(card, &mut news));

            let (mut told, is_over) =
                (self.runs.remove(&story.run.name.id).unwrap_or_default(), story.run.state.is_over());
            if let Some((at, inspection)) =
                story.inspection.as_ref().filter(|(at, _)| told.inspection != Some(*at) && !is_over)
            {
                self.add(inspection, &mut news);
                told.inspection = Some(*at);
            }
            story.notices.iter().skip(told.notices).for_each(|notice| self.add(notice, &mut news));
            for card in new.into_iter().filter(|card| !card.is_open || asking.is_none_or(|gate| *gate == card.gate)) {
                self.add(&card.message, &mut news);
                self.cards.insert(card.gate.clone(), card.message.blocks.clone());
                self.last_card = Some(card.gate.clone());
            }
            story
                .escalations
                .iter()
                .skip(told.escalations)
                .for_each(|escalation| self.add(&typed(escalation, story.run.name.id), &mut news));
            if is_over && !told.end {
                self.add(&story.status, &mut news);
            }
            let (notices, escalations) = (story.notices.len(), story.escalations.len());
            self.runs.insert(story.run.name.id, Told { notices, escalations, end: is_over, ..told });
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
