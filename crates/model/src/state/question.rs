//! A question for the agent of `[ask]`. Each is a run of a loop that the bot makes for the purpose.

use serde::{Deserialize, Serialize};

use crate::{Address, LoopName, Platform};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    /// Where the answer goes. This is `None` at a terminal.
    pub place: Option<Place>,
    /// The bot's message that the thread is about. Questions with the same one are turns of one conversation.
    pub thread: Option<Thread>,
    /// What `why` says of that message, which is the answer if the agent gives none.
    pub evidence: Option<crate::message::Message>,
    pub answer: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub platform: Platform,
    pub address: Address,
    /// The message to reply to.
    pub under: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    pub platform: Platform,
    pub chat: String,
    pub message: String,
}

impl Question {
    /// No manifest can have this name, because it has a dot.
    pub const LOOP: &str = "loopbot.ask";
    /// The param that holds the question, so that it is audited, and shown on any card.
    pub const PARAM: &str = "question";
    /// The step that answers.
    pub const STEP: &str = "answer";

    pub fn is_loop(name: &LoopName) -> bool {
        name.as_str() == Self::LOOP
    }
}
