//! A chat's messages with buttons, kept in a file and put back in a later test.

use serde::{Deserialize, Serialize};

use super::{FakeChat, Seen};

#[derive(Serialize, Deserialize)]
pub struct SavedChat {
    /// Ids go on from these, as the bot remembers which it has seen.
    last_id: u32,
    last_update_id: i64,
    cards: Vec<Card>,
}

#[derive(Serialize, Deserialize)]
struct Card {
    chat: String,
    id: String,
    text: String,
    /// Each a label, and what it sends.
    buttons: Vec<(String, String)>,
}

impl FakeChat {
    pub fn save(&self) -> SavedChat {
        let mut state = self.shared.lock();
        let card = |seen: Seen| {
            let buttons = seen.buttons.into_iter().zip(seen.data).collect();
            Card { chat: seen.chat, id: seen.id, text: seen.text, buttons }
        };
        let cards = state.messages.iter().filter(|seen| !seen.buttons.is_empty()).cloned().map(card).collect();
        SavedChat { last_id: state.next_id(), last_update_id: state.telegram.last_update_id, cards }
    }

    pub fn load(&self, saved: SavedChat) {
        let mut state = self.shared.lock();
        while state.next_id() < saved.last_id {}
        state.telegram.last_update_id = saved.last_update_id;
        state.messages.extend(saved.cards.into_iter().map(|Card { chat, id, text, buttons }| {
            let (buttons, data) = buttons.into_iter().unzip();
            Seen { chat, id, text, buttons, data, ..Seen::default() }
        }));
    }
}
