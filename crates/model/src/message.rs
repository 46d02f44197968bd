//! A message that belongs to no platform. All of its text is literal: nothing in it is ever markup, and only
//! a [`Span::Mention`] is a ping.
//!
//! Text is redacted as it is added, so that no message can forget to. Only [`Message::verbatim`] and [`Span::code`]
//! keep it as it is, for what people approve.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Confirmation, EscalationId, FindingTag, GateId, PlanDigest, Platform, RunId, redacted, text};

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// The first block must make sense by itself, as a lock screen shows it.
    pub blocks: Vec<Block>,
    pub buttons: Vec<Button>,
    /// Whether the message is sent without a sound, where the platform allows that.
    pub silent: bool,
}

/// A part of a message. Each block starts on a new line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Block {
    Line(Vec<Span>),
    Quote(Vec<Span>),
    /// A command or some output, in a fixed-width box.
    Code(String),
    /// Small print.
    Note(String),
    /// An empty line between two groups of lines.
    Gap,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Span {
    Plain(String),
    Bold(String),
    Italic(String),
    Code(String),
    /// A link to a gate's card. The `url` is filled in for each chat that has the card and can link to it. With no
    /// gate, this links to another of the bot's messages, and the `url` is given.
    Link {
        text: String,
        gate: Option<GateId>,
        url: Option<String>,
    },
    /// The only thing that notifies someone by name. `id` is a person's or a user group's, and comes from the config.
    Mention {
        text: String,
        platform: Platform,
        id: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Button {
    pub label: String,
    pub action: Action,
    /// Only the Approve button of a high-risk plan asks for confirmation.
    pub confirm: Option<Confirm>,
}

/// A request for confirmation. It is a dialog where the platform has dialogs, and a second button elsewhere.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confirm {
    pub question: String,
    /// The second button's label.
    pub label: String,
    /// Someone has pressed the first button, so the second is due.
    pub asked: bool,
}

/// What a button does.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Approve {
        gate: GateId,
        #[serde(rename = "seal")]
        digest: PlanDigest,
        confirmation: Confirmation,
    },
    Reject {
        gate: GateId,
        #[serde(rename = "seal")]
        digest: PlanDigest,
    },
    PushBack {
        gate: GateId,
        #[serde(rename = "seal")]
        digest: PlanDigest,
    },
    /// Opens a form that Approve would skip, because none of its fields is required.
    FillIn {
        gate: GateId,
        #[serde(rename = "seal")]
        digest: PlanDigest,
    },
    Acknowledge {
        escalation: EscalationId,
    },
    RunAgain {
        escalation: EscalationId,
    },
    Pause {
        escalation: EscalationId,
    },
    Extend {
        escalation: EscalationId,
    },
    Stop {
        run: RunId,
    },
    Snooze(Reported),
    FixNow(Reported),
    /// "I'm on it".
    Take(Reported),
    /// Shows the evidence for the gate or the finding with this id.
    Why(String),
    /// The button of a test card. A press is answered, and changes nothing.
    Test,
}

/// One finding that a run has reported or, if `finding` is `None`, all of them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reported {
    pub run: RunId,
    pub finding: Option<FindingTag>,
}

impl fmt::Display for Reported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.run, self.finding.as_ref().map_or("", FindingTag::as_str))
    }
}

/// What a notice of changed findings says, in a form that can be merged with others.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeList {
    pub loop_name: crate::LoopName,
    pub lines: Vec<ChangeLine>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeLine {
    pub tag: FindingTag,
    pub severity: crate::Severity,
    /// An alert's name, or else the finding's key.
    pub kind: String,
    /// What has happened, such as "New" or "Resolved".
    pub label: String,
    pub headline: String,
}

impl Reported {
    fn read(run: &str, finding: &str) -> Option<Self> {
        Some(Self { run: run.parse().ok()?, finding: (!finding.is_empty()).then(|| finding.into()) })
    }
}

impl Button {
    pub fn new(label: &str, action: Action) -> Self {
        Self { label: label.to_owned(), action, confirm: None }
    }
}

impl Action {
    /// Encodes the action in at most 64 bytes. Posted buttons outlive releases, so this encoding never changes.
    pub fn encode(&self) -> String {
        match self {
            Self::Approve { gate, digest, confirmation: Confirmation::None } => format!("approve:{gate}:{digest}"),
            Self::Approve { gate, digest, confirmation: Confirmation::SecondPress } => {
                format!("confirm:{gate}:{digest}")
            }
            Self::Approve { gate, digest, confirmation: Confirmation::Given } => format!("confirmed:{gate}:{digest}"),
            Self::Reject { gate, digest } => format!("reject:{gate}:{digest}"),
            Self::PushBack { gate, digest } => format!("push-back:{gate}:{digest}"),
            Self::FillIn { gate, digest } => format!("fill-in:{gate}:{digest}"),
            Self::Acknowledge { escalation } => format!("ack:{escalation}"),
            Self::RunAgain { escalation } => format!("again:{escalation}"),
            Self::Pause { escalation } => format!("pause:{escalation}"),
            Self::Extend { escalation } => format!("extend:{escalation}"),
            Self::Stop { run } => format!("stop:{run}"),
            Self::Snooze(reported) => format!("snooze:{reported}"),
            Self::FixNow(reported) => format!("fix:{reported}"),
            Self::Take(reported) => format!("take:{reported}"),
            Self::Why(id) => format!("why:{id}"),
            Self::Test => "test".into(),
        }
    }

    pub fn decode(data: &str) -> Option<Self> {
        let (verb, gate, digest) = match data.split(':').collect::<Vec<_>>()[..] {
            ["ack", escalation] => return Some(Self::Acknowledge { escalation: escalation.into() }),
            ["again", escalation] => return Some(Self::RunAgain { escalation: escalation.into() }),
            ["pause", escalation] => return Some(Self::Pause { escalation: escalation.into() }),
            ["extend", escalation] => return Some(Self::Extend { escalation: escalation.into() }),
            ["stop", run] => return Some(Self::Stop { run: run.parse().ok()? }),
            ["snooze", run, finding] => return Reported::read(run, finding).map(Self::Snooze),
            ["fix", run, finding] => return Reported::read(run, finding).map(Self::FixNow),
            ["take", run, finding] => return Reported::read(run, finding).map(Self::Take),
            ["why", id] => return Some(Self::Why(id.into())),
            ["test"] => return Some(Self::Test),
            [verb, gate, digest] => (verb, GateId::from(gate), PlanDigest::from(digest)),
            _ => return None,
        };
        match verb {
            "approve" => Some(Self::Approve { gate, digest, confirmation: Confirmation::None }),
            "confirm" => Some(Self::Approve { gate, digest, confirmation: Confirmation::SecondPress }),
            "confirmed" => Some(Self::Approve { gate, digest, confirmation: Confirmation::Given }),
            "reject" => Some(Self::Reject { gate, digest }),
            "fill-in" => Some(Self::FillIn { gate, digest }),
            "push-back" => Some(Self::PushBack { gate, digest }),
            _ => None,
        }
    }

    /// The same approval, confirmed in another way. Other actions have nothing to confirm.
    pub fn with(&self, confirmation: Confirmation) -> Self {
        match self.clone() {
            Self::Approve { gate, digest, .. } => Self::Approve { gate, digest, confirmation },
            other => other,
        }
    }
}

impl Span {
    pub fn plain(text: impl AsRef<str>) -> Self {
        Self::Plain(redacted(text.as_ref()))
    }

    pub fn bold(text: impl AsRef<str>) -> Self {
        Self::Bold(redacted(text.as_ref()))
    }

    pub fn code(text: impl AsRef<str>) -> Self {
        Self::Code(text::showable(text.as_ref()))
    }

    pub fn to_card(gate: &GateId) -> Self {
        Self::Link { text: format!("gate {gate}"), gate: Some(gate.clone()), url: None }
    }

    pub fn text(&self) -> &str {
        let (Self::Plain(text)
        | Self::Bold(text)
        | Self::Italic(text)
        | Self::Code(text)
        | Self::Link { text, .. }
        | Self::Mention { text, .. }) = self;
        text
    }
}

impl Block {
    pub fn redact(&mut self) {
        match self {
            Self::Line(spans) | Self::Quote(spans) => {
                for span in spans {
                    let (Span::Plain(text)
                    | Span::Bold(text)
                    | Span::Italic(text)
                    | Span::Code(text)
                    | Span::Link { text, .. }
                    | Span::Mention { text, .. }) = span;
                    *text = redacted(text);
                }
            }
            Self::Code(text) | Self::Note(text) => *text = redacted(text),
            Self::Gap => {}
        }
    }

    /// Returns the block's text without any styling.
    pub fn text(&self) -> String {
        match self {
            Self::Line(spans) | Self::Quote(spans) => spans.iter().map(Span::text).collect(),
            Self::Code(text) | Self::Note(text) => text.clone(),
            Self::Gap => String::new(),
        }
    }
}

impl Message {
    /// A message of the bot's own words. See [`Message::prose`].
    pub fn saying(words: impl AsRef<str>) -> Self {
        let mut message = Self::default();
        message.prose(words);
        message
    }

    pub fn spans(&mut self, spans: impl IntoIterator<Item = Span>) -> &mut Self {
        self.push(Block::Line(spans.into_iter().collect()))
    }

    pub fn title(&mut self, text: impl AsRef<str>) -> &mut Self {
        self.spans([Span::bold(text)])
    }

    /// Adds a line of text from any source, which is shown as written.
    pub fn line(&mut self, text: impl AsRef<str>) -> &mut Self {
        self.spans([Span::plain(text)])
    }

    /// Adds a line of the bot's own words, in which backticks mark what to type.
    pub fn prose(&mut self, words: impl AsRef<str>) -> &mut Self {
        let span = |(index, piece): (usize, &str)| {
            if index % 2 == 1 { Span::Code(redacted(piece)) } else { Span::plain(piece) }
        };
        self.spans(words.as_ref().split('`').enumerate().filter(|(_, piece)| !piece.is_empty()).map(span))
    }

    pub fn code(&mut self, text: impl AsRef<str>) -> &mut Self {
        self.push(Block::Code(redacted(text.as_ref())))
    }

    /// Adds a command, a diff or a file without redacting it, because people must see it exactly. Any that holds a
    /// secret has been refused earlier.
    pub fn verbatim(&mut self, text: impl AsRef<str>) -> &mut Self {
        self.push(Block::Code(text::showable(text.as_ref())))
    }

    pub fn note(&mut self, text: impl AsRef<str>) -> &mut Self {
        self.push(Block::Note(redacted(text.as_ref())))
    }

    pub fn gap(&mut self) -> &mut Self {
        if self.blocks.last().is_some_and(|last| *last != Block::Gap) {
            self.blocks.push(Block::Gap);
        }
        self
    }

    /// Adds a block unless it is empty, because both platforms refuse empty blocks.
    fn push(&mut self, block: Block) -> &mut Self {
        if !block.text().trim().is_empty() {
            self.blocks.push(block);
        }
        self
    }

    /// Redacts every block, even a verbatim one. This is for a stored message, which an earlier release may have made.
    pub fn redact(&mut self) {
        self.blocks.iter_mut().for_each(Block::redact);
    }

    pub fn silently() -> Self {
        Self { silent: true, ..Self::default() }
    }

    /// Returns each link to a card, as its gate and the `url` to fill in.
    pub fn links(&mut self) -> impl Iterator<Item = (&GateId, &mut Option<String>)> {
        let lines =
            self.blocks.iter_mut().filter_map(|block| if let Block::Line(spans) = block { Some(spans) } else { None });
        lines.flatten().filter_map(|span| {
            if let Span::Link { gate: Some(gate), url, .. } = span { Some((&*gate, url)) } else { None }
        })
    }

    pub fn first_line(&self) -> String {
        self.blocks.first().map(Block::text).unwrap_or_default()
    }
}

/// Formats the message as plain text, with code indented and without its buttons.
impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = |block: &Block| match block {
            Block::Code(text) => format!("    {}", text.replace('\n', "\n    ")),
            Block::Quote(_) => format!("│ {}", block.text().replace('\n', "\n│ ")),
            other => other.text(),
        };
        f.write_str(&self.blocks.iter().map(line).collect::<Vec<_>>().join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_verbatim_escapes_the_redaction() {
        let mut message = Message::default();
        let said = "tls_secret=shop-tls";
        message.title(said).line(said).prose(format!("`{said}`")).note(said).code(said).verbatim(said);
        let shown: Vec<_> = message.blocks.iter().map(Block::text).collect();
        assert_eq!(shown, [["tls_secret=[secret]"; 5].as_slice(), &[said]].concat());
        message.redact();
        assert!(!message.to_string().contains("shop-tls"));
    }

    #[test]
    fn buttons_that_are_already_posted_keep_their_meaning() {
        let verbs = ["approve", "confirm", "confirmed", "reject", "push-back", "fill-in"];
        let of_gates = verbs.map(|verb| format!("{verb}:k3f9x:0123456789abcdef"));
        let of_escalations = ["ack", "again", "pause", "extend"].map(|verb| format!("{verb}:k3f9x"));
        let run = "0b9a4c1e-5f0a-4c57-9d35-1c2f6b7e8a90";
        let of_findings =
            [format!("snooze:{run}:k3f9x"), format!("fix:{run}:"), format!("take:{run}:"), "why:k3f9x".into()];
        for data in of_gates.into_iter().chain(of_escalations).chain(of_findings) {
            assert_eq!(Action::decode(&data).map(|action| action.encode()), Some(data));
        }
        assert_eq!(Action::decode("approve:k3f9x"), None);
    }
}
