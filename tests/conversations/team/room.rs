//! One platform, as the people on it see it.

use std::sync::Arc;

use loopbot_model::Platform;

use super::{ALERTS, Ids, OPS, TestClock};
use crate::fakes::{FakeChat, Seen, conversation};

#[derive(Clone)]
pub struct Room {
    pub platform: Platform,
    pub fake: FakeChat,
    pub(super) clock: Arc<TestClock>,
}

impl Room {
    pub fn id(&self, of: Ids) -> &'static str {
        if self.platform == Platform::Slack { of.slack } else { of.telegram }
    }

    /// Types `/loop TEXT` in ops, and gives the answer.
    pub async fn ask(&self, who: Ids, text: &str) -> String {
        self.answer_to(who, self.fake.command(self.id(who), self.id(OPS), text)).await
    }

    /// Gives the answer, which only this person sees.
    pub async fn press(&self, who: Ids, on: &Seen, label: &str) -> String {
        self.answer_to(who, self.fake.press(self.id(who), on, label)).await
    }

    /// Fills in the modal, or replies to the prompt, and gives the answer.
    pub async fn notes(&self, who: Ids, text: &str) -> String {
        self.answer_to(who, self.fake.notes(self.id(who), text)).await
    }

    /// Presses Push back, and gives notes when asked for them.
    pub async fn push_back(&self, who: Ids, card: &Seen, notes: &str) {
        self.fake.press(self.id(who), card, "Push back").await;
        self.fake.notes(self.id(who), notes).await;
    }

    async fn answer_to(&self, who: Ids, act: impl Future<Output = ()>) -> String {
        let before = self.fake.messages().len();
        act.await;
        let answer = async || {
            let all = self.fake.messages();
            // Telegram cannot answer typing in private, so it replies to what was typed.
            let is_under_a_person = |id: &String| all.iter().all(|seen| seen.id != *id);
            let is_it = |seen: &&Seen| {
                seen.private_to.as_deref() == Some(self.id(who)) || seen.under.as_ref().is_some_and(is_under_a_person)
            };
            all[before..].iter().find(is_it).map(|seen| seen.text.clone())
        };
        self.clock.until("an answer", answer).await
    }

    /// What everyone in a channel sees now, oldest first.
    pub fn posts(&self, channel: Ids) -> Vec<Seen> {
        let is_there = |seen: &Seen| seen.chat == conversation(self.id(channel)) && seen.private_to.is_none();
        self.fake.messages().into_iter().filter(is_there).collect()
    }

    /// Waits for a post in a channel, and gives the newest that fits.
    pub async fn find(&self, channel: Ids, what: &str, fits: impl Fn(&Seen) -> bool) -> Seen {
        let what = format!("{what:?} in {}", self.platform);
        self.clock.until(&what, async || self.posts(channel).into_iter().rfind(&fits)).await
    }

    /// How many posts in a channel hold this text, apart from files.
    pub fn count(&self, channel: Ids, text: &str) -> usize {
        self.posts(channel).iter().filter(|seen| !seen.is_file && seen.text.contains(text)).count()
    }

    /// The address that opens this message.
    pub fn link_to(&self, seen: &Seen) -> String {
        match self.platform {
            Platform::Slack => format!("https://slack.com/archives/{}/p{}", seen.chat, seen.id.replace('.', "")),
            Platform::Telegram => format!("https://t.me/c/{}/{}", &seen.chat["-100".len()..], seen.id),
        }
    }

    pub async fn sees(&self, text: &str) -> Seen {
        self.find(OPS, text, |seen| seen.text.contains(text)).await
    }

    /// The newest open card.
    pub async fn card(&self) -> Seen {
        self.card_saying("").await
    }

    pub async fn card_saying(&self, text: &str) -> Seen {
        let is_open = |seen: &Seen| seen.buttons.iter().any(|label| label == "Approve");
        self.find(OPS, &format!("a card {text}"), |seen| is_open(seen) && seen.text.contains(text)).await
    }

    pub async fn alert(&self, text: &str) -> Seen {
        self.find(ALERTS, text, |seen| seen.text.contains(text)).await
    }

    /// Waits until this very message says `text`.
    pub async fn edited(&self, old: &Seen, text: &str) -> Seen {
        let is_it = |seen: &Seen| (&seen.chat, &seen.id) == (&old.chat, &old.id) && seen.text.contains(text);
        self.clock.until(&format!("an edit to {text:?}"), async || self.fake.messages().into_iter().find(is_it)).await
    }
}

/// The short id in a card's small print.
pub fn gate_on(card: &Seen) -> String {
    let (_, rest) = card.text.rsplit_once(" · gate ").expect("a card names its gate");
    rest.chars().take_while(char::is_ascii_alphanumeric).collect()
}
