//! What a platform must do: hand in what people say, and make one attempt at each thing that the bot says.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use loopbot_model::message::{Action, Message};
use loopbot_model::{Account, Address, FieldError, Form, GateId, GroupId, Params, PersonName, Platform, Sha256};
use tokio_util::sync::CancellationToken;

use crate::{Request, Response};

/// How long the reply to an approval waits, so that the approved command gets the processor first.
pub const HEAD_START: Duration = Duration::from_millis(8);

/// A part that is still too long at a sixteenth of its size has something else wrong with it.
pub const MOST_HALVINGS: u32 = 4;

/// One thing that a person did in a chat.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Input {
    /// This is the same each time that the platform delivers this input, and different for every other input.
    pub key: String,
    pub from: Account,
    pub kind: InputKind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum InputKind {
    /// What followed `/loop`, with the platform's own encoding undone.
    Command {
        text: String,
        /// How long the platform held the command before delivering it.
        age: Duration,
        /// Set if the platform cannot answer privately. The answer then goes there, through the outbox.
        reply_to: Option<ReplyTo>,
    },
    /// Words that are meant for the bot, and are neither a command nor a reply to a question. They decide nothing.
    Words {
        /// The gate that this person has just been asked about.
        gate: Option<GateId>,
        reply_to: Option<ReplyTo>,
    },
    /// A mention of the bot, or a reply to it. `about` is the message that it is under, or that it replies to.
    Question { text: String, about: Option<Posted>, age: Duration, reply_to: ReplyTo },
    /// `action` is `None` for data that no button of the bot's carries.
    Press { action: Option<Action>, on: Option<Posted> },
    /// The answer to [`Answer::AskNotes`].
    Notes { gate: GateId, asked: PersonName, text: String, age: Duration, reply_to: Option<ReplyTo> },
    /// The answer to [`Answer::AskForm`] from a platform that asks for all fields at once, with each value as typed
    /// text.
    Form { gate: GateId, asked: PersonName, answers: Vec<(String, String)> },
    /// The answer to [`Answer::AskForm`] from a platform that asks for one field at a time. The last answer approves.
    Field { gate: GateId, asked: PersonName, field: String, text: String, age: Duration, reply_to: Option<ReplyTo> },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReplyTo {
    pub address: Address,
    pub message: String,
}

/// A message as its platform knows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Posted {
    pub chat: String,
    pub id: String,
}

/// What to tell the person, once their input is stored.
#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    /// Say nothing, because the input was seen before or its answer is in the outbox.
    Silent,
    Done(Message),
    Refused(Message),
    /// Ask this person for their push-back notes.
    AskNotes {
        gate: GateId,
        person: PersonName,
        title: String,
    },
    /// Ask this person to fill a gate's form in.
    AskForm(Box<Questions>),
    /// These fields of an [`InputKind::Form`] were wrong, and nothing was approved.
    InvalidAnswers(Vec<FieldError>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Questions {
    pub gate: GateId,
    pub person: PersonName,
    pub title: String,
    pub form: Form,
    /// For a platform that asks for a field at a time: what has been answered, and what was wrong with the last reply.
    pub so_far: Params,
    pub problem: Option<String>,
}

/// Nothing was stored, so the platform must not be told that the input arrived.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotStored(pub String);

/// The service, as a platform sees it.
#[async_trait]
pub trait Inbox: Send + Sync {
    /// Returns `Ok` only after the commit.
    async fn receive(&self, input: Input) -> Result<Answer, NotStored>;

    /// Returns the current content of this person's own page. It has no buttons.
    async fn home(&self, of: &Account) -> Message;

    /// The digest of the last webhook address that this bot registered, so that it never removes another's.
    async fn own_webhook(&self) -> Result<Option<Sha256>, NotStored>;

    async fn set_own_webhook(&self, address: Option<Sha256>) -> Result<(), NotStored>;

    /// A group has become a supergroup, with a new id.
    async fn chat_moved(&self, platform: Platform, from: &str, to: &str) -> Result<(), NotStored>;

    /// The link that brings inputs has come up, or has gone down and why. Called on changes only.
    fn link_changed(&self, platform: Platform, state: Result<(), String>);
}

/// Why one attempt did not work. No text here ever holds a token.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The network or the platform has failed. The message may have been posted anyway.
    #[error("{0}")]
    Unavailable(String),
    #[error("told to wait {0:?}")]
    Throttled(Duration),
    /// The channel or the token refuses the bot, with the platform's own error code. A person must fix it.
    #[error("{0}")]
    Refused(String),
    /// The platform will never take this message, with its own error code.
    #[error("{0}")]
    Invalid(String),
    /// The message is too long. The platform may take it in smaller parts.
    #[error("{0}")]
    TooLong(String),
    /// The message to edit is deleted, or too old to edit.
    #[error("the message is gone")]
    Gone,
    /// The chat has this new id.
    #[error("the chat has moved to {0}")]
    Moved(String),
}

/// A platform has refused a token. The text names the variable and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadToken(pub String);

/// At most `burst` messages at once, and then one each `every`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pace {
    pub burst: u32,
    pub every: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Post,
    Edit,
    Upload,
}

#[async_trait]
pub trait Chat: Send + Sync {
    fn platform(&self) -> Platform;

    /// Fails only if the platform refuses a token. If it cannot be reached, that is logged, and `listen` keeps trying.
    async fn check_tokens(&self) -> Result<(), BadToken>;

    /// Hands every input to `inbox`, and reconnects for ever, until `stop`.
    async fn listen(&self, inbox: Arc<dyn Inbox>, stop: CancellationToken);

    /// Takes a request to this platform's path on the HTTP port. It may come from anyone.
    async fn called(&self, _request: Request) -> Response {
        Response::not_called()
    }

    /// The ids of the accounts in a user group.
    async fn members(&self, _group: &GroupId) -> Result<BTreeSet<String>, Failure> {
        Err(Failure::Refused(format!("{} has no user groups", self.platform().title())))
    }

    /// Returns the rate limits for posts and edits in one chat. All of them apply at once.
    fn pace(&self, chat: &str) -> Vec<Pace>;

    /// Names the rate limit that such a call counts toward. [`Failure::Throttled`] holds up only calls with that name.
    fn rate_limit(&self, method: Method, chat: &str) -> String;

    /// Cuts a message into one or more that each fit. Nothing is left out, and only the last has the buttons.
    /// Each of `halvings` halves the size of a part, for a message that has proved [`Failure::TooLong`].
    fn split(&self, message: &Message, halvings: u32) -> Vec<Message>;

    /// Returns an address that opens a message, if messages in its chat have addresses.
    fn link_to(&self, posted: &Posted) -> Option<String>;

    /// Posts one part, perhaps under the message with id `under`.
    async fn post(&self, to: &Address, part: &Message, under: Option<&str>) -> Result<Posted, Failure>;

    /// Edits a posted part. An edit that changes nothing succeeds.
    async fn edit(&self, posted: &Posted, part: &Message) -> Result<(), Failure>;

    async fn upload(&self, to: &Address, file: &Upload, under: Option<&str>) -> Result<(), Failure>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Upload {
    pub name: String,
    pub caption: String,
    pub bytes: Vec<u8>,
}

impl Upload {
    pub fn is_a_picture(&self) -> bool {
        self.name.ends_with(".png")
    }
}
