//! One parser for both chats and the terminal.

mod phone;
mod snooze;
#[cfg(test)]
mod tests;
mod words;

use std::time::Duration;

use loopbot_model::text;

pub use self::phone::as_meant;
pub use self::snooze::USUAL_SNOOZE;

/// Ids and values are as typed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    Run {
        name: String,
        params: Vec<(String, String)>,
    },
    Stop {
        run: String,
    },
    Approve {
        gate: String,
        confirmed: bool,
        /// To its form.
        answers: Vec<(String, String)>,
    },
    Reject {
        gate: String,
        why: Option<String>,
    },
    PushBack {
        gate: String,
        notes: String,
    },
    Ack {
        id: String,
    },
    Extend {
        run: String,
    },
    /// A `wait` of zero ends the snooze.
    Snooze {
        what: Vec<String>,
        wait: Duration,
        why: Option<String>,
    },
    /// `name` may be `all`, here and for `Resume`.
    Pause {
        name: String,
        why: Option<String>,
    },
    Resume {
        name: String,
    },
    Retire {
        name: String,
    },
    Promote {
        name: String,
    },
    Demote {
        name: String,
    },
    Look(Look),
}

/// The commands that change nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Look {
    List,
    Status { name: Option<String> },
    Runs { name: Option<String> },
    Show { run: String },
    Logs { run: String },
    Pending,
    Findings,
    Digest,
    Health { name: Option<String> },
    Cost { name: Option<String> },
    Help,
}

#[derive(Debug, Clone, Copy)]
pub struct Verb {
    pub name: &'static str,
    pub arguments: &'static str,
    pub about: &'static str,
}

pub const VERBS: &[Verb] = &[
    Verb { name: "run", arguments: "LOOP [key=value ...]", about: "Start a loop" },
    Verb { name: "stop", arguments: "RUN", about: "End a run; a command in progress finishes first" },
    Verb { name: "pending", arguments: "", about: "The gates that wait for a decision" },
    Verb {
        name: "approve",
        arguments: "GATE [confirm] [key=value ...]",
        about: "Approve a gate, with its form's answers; a high-risk plan needs confirm",
    },
    Verb { name: "reject", arguments: "GATE [why]", about: "Reject a gate" },
    Verb { name: "push-back", arguments: "GATE NOTES", about: "Ask for another plan" },
    Verb { name: "ack", arguments: "ID", about: "Acknowledge an escalation, and unlock its host" },
    Verb { name: "extend", arguments: "RUN", about: "Give a run that is out of budget the same again" },
    Verb { name: "snooze", arguments: "WHAT [TIME|off] [why]", about: "Keep quiet about a finding, a host or a loop" },
    Verb { name: "pause", arguments: "LOOP|all [why]", about: "Start no run unasked, and no approved command" },
    Verb { name: "resume", arguments: "LOOP|all", about: "End a pause" },
    Verb { name: "retire", arguments: "LOOP", about: "Say that a loop is meant to stop running" },
    Verb { name: "promote", arguments: "LOOP", about: "Raise a loop's autonomy by one level, on evidence" },
    Verb { name: "demote", arguments: "LOOP", about: "Make every plan wait for approval again" },
    Verb { name: "digest", arguments: "", about: "How everything stands" },
    Verb { name: "health", arguments: "[LOOP]", about: "Last and next runs, missed runs and failures" },
    Verb { name: "cost", arguments: "[LOOP]", about: "What models have used" },
    Verb { name: "list", arguments: "", about: "The loops" },
    Verb { name: "status", arguments: "[LOOP]", about: "What is running, waiting or in trouble" },
    Verb { name: "findings", arguments: "", about: "The open findings, worst first" },
    Verb { name: "runs", arguments: "[LOOP]", about: "Recent runs" },
    Verb { name: "show", arguments: "RUN", about: "One run: its steps, plans and decisions" },
    Verb { name: "logs", arguments: "RUN", about: "What its steps and commands printed" },
    Verb { name: "help", arguments: "", about: "This list" },
];

/// What was wrong with a command, and how to write it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

impl Verb {
    pub fn usage(&self) -> String {
        format!("{} {}", self.name, self.arguments).trim_end().to_owned()
    }

    fn find(typed: &str) -> Result<&'static Self, Usage> {
        let name = match words::id(typed).replace(['_', '–', '—'], "-").as_str() {
            "pushback" => "push-back".to_owned(),
            "acknowledge" => "ack".to_owned(),
            name => name.to_owned(),
        };
        VERBS.iter().find(|verb| verb.name == name).ok_or_else(|| {
            let hint = match text::closest(&name, VERBS.iter().map(|verb| verb.name)) {
                Some(meant) => format!("Did you mean `{meant}`?"),
                None => "See `help`.".into(),
            };
            Usage(format!("There is no command `{}`. {hint}", text::one_line(typed, 40)))
        })
    }
}

impl Command {
    /// The verb as typed, and all that follows it.
    pub fn verb_of(typed: &str) -> (&str, &str) {
        let (verb, rest) = words::first(typed);
        match words::first(rest) {
            (back, notes) if verb.eq_ignore_ascii_case("push") && back.eq_ignore_ascii_case("back") => {
                ("push-back", notes)
            }
            _ => (verb, rest),
        }
    }

    /// Reads what someone typed after `/loop`, as a phone sends it.
    pub fn from_text(typed: &str) -> Result<Self, Usage> {
        let (verb, rest) = Self::verb_of(typed);
        if verb.is_empty() {
            return Ok(Self::Look(Look::Help));
        }
        let arguments = match Verb::find(verb)?.name {
            // Notes are prose, in which an apostrophe opens nothing.
            "reject" | "push-back" | "pause" => {
                let (gate, notes) = words::first(rest);
                [gate, words::unquoted(notes)].into_iter().filter(|word| !word.is_empty()).map(str::to_owned).collect()
            }
            _ => words::split(rest)?,
        };
        Self::from_words(verb, &arguments)
    }

    /// Reads words that a shell has already split.
    pub fn from_words(verb: &str, arguments: &[String]) -> Result<Self, Usage> {
        let verb = Verb::find(verb)?;
        let id = |word: &String| words::id(word);
        Ok(match (verb.name, arguments) {
            ("run", [name, params @ ..]) => {
                Self::Run { name: id(name), params: params.iter().map(|word| param(word)).collect::<Result<_, _>>()? }
            }
            ("stop", run) if is_run(run) => Self::Stop { run: id(&run.concat()) },
            ("approve", [gate, rest @ ..]) if !gate.contains('=') => {
                let confirmed = rest.first().is_some_and(|word| id(word) == "confirm");
                let answers = rest[usize::from(confirmed)..].iter().map(|word| param(word)).collect::<Result<_, _>>();
                let usage =
                    |_| Usage(format!("Write it as `{}`, with quotes around a value that has spaces.", verb.usage()));
                Self::Approve { gate: id(gate), confirmed, answers: answers.map_err(usage)? }
            }
            ("reject", [gate, why @ ..]) => {
                Self::Reject { gate: id(gate), why: (!why.is_empty()).then(|| why.join(" ")) }
            }
            ("push-back", [gate, notes @ ..]) if !notes.is_empty() => {
                Self::PushBack { gate: id(gate), notes: notes.join(" ") }
            }
            ("ack", which) if is_run(which) => Self::Ack { id: id(&which.concat()) },
            ("extend", run) if is_run(run) => Self::Extend { run: id(&run.concat()) },
            ("snooze", [_, ..]) => snooze::read(arguments)?,
            ("pause", [name, why @ ..]) => {
                Self::Pause { name: id(name), why: (!why.is_empty()).then(|| why.join(" ")) }
            }
            ("resume", [name]) => Self::Resume { name: id(name) },
            ("retire", [name]) => Self::Retire { name: id(name) },
            ("promote", [name]) => Self::Promote { name: id(name) },
            ("demote", [name]) => Self::Demote { name: id(name) },
            ("cost", [] | [_]) => Self::Look(Look::Cost { name: arguments.first().map(id) }),
            ("digest", []) => Self::Look(Look::Digest),
            ("health", [] | [_]) => Self::Look(Look::Health { name: arguments.first().map(id) }),
            ("list", []) => Self::Look(Look::List),
            ("status", [] | [_]) => Self::Look(Look::Status { name: arguments.first().map(id) }),
            ("runs", [] | [_]) => Self::Look(Look::Runs { name: arguments.first().map(id) }),
            ("show", run) if is_run(run) => Self::Look(Look::Show { run: id(&run.concat()) }),
            ("logs", run) if is_run(run) => Self::Look(Look::Logs { run: id(&run.concat()) }),
            ("pending", []) => Self::Look(Look::Pending),
            ("findings", []) => Self::Look(Look::Findings),
            ("help", _) => Self::Look(Look::Help),
            _ => return Err(Usage(format!("Write it as `{}`.", verb.usage()))),
        })
    }
}

/// As it could have been typed, for the audit log.
impl std::fmt::Display for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let spaced = |why: &Option<String>| why.as_ref().map(|why| format!(" {why}")).unwrap_or_default();
        match self {
            Self::Run { name, params } => {
                write!(f, "run {name}")?;
                params.iter().try_for_each(|(key, value)| write!(f, " {key}={value:?}"))
            }
            Self::Stop { run } => write!(f, "stop {run}"),
            Self::Approve { gate, confirmed, answers } => {
                write!(f, "approve {gate}{}", if *confirmed { " confirm" } else { "" })?;
                answers.iter().try_for_each(|(key, value)| write!(f, " {key}={value:?}"))
            }
            Self::Reject { gate, why } => write!(f, "reject {gate}{}", spaced(why)),
            Self::PushBack { gate, notes } => write!(f, "push-back {gate} {notes}"),
            Self::Ack { id } => write!(f, "ack {id}"),
            Self::Extend { run } => write!(f, "extend {run}"),
            Self::Snooze { what, wait, why } => {
                write!(f, "snooze {} {}s{}", what.join(" "), wait.as_secs(), spaced(why))
            }
            Self::Pause { name, why } => write!(f, "pause {name}{}", spaced(why)),
            Self::Resume { name } => write!(f, "resume {name}"),
            Self::Retire { name } => write!(f, "retire {name}"),
            Self::Promote { name } => write!(f, "promote {name}"),
            Self::Demote { name } => write!(f, "demote {name}"),
            Self::Look(look) => f.write_str(&format!("{look:?}").to_lowercase()),
        }
    }
}

/// An id, or a run's name as messages show it: `host-health #12`.
fn is_run(words: &[String]) -> bool {
    matches!(words, [_]) || matches!(words, [_, number] if number.starts_with('#'))
}

fn param(word: &str) -> Result<(String, String), Usage> {
    match word.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err(Usage(format!(
            "`{}` is not a param. Write `key=value`, with quotes around a value that has spaces.",
            text::one_line(word, 40)
        ))),
    }
}
