//! One parser for both chats and the terminal.

mod help;
mod phone;
mod snooze;
#[cfg(test)]
mod tests;
mod words;

use std::time::Duration;

use chrono::{NaiveDate, NaiveTime};
use loopbot_model::{Verb, text, time};

pub use self::help::{details, help, summary, usage};
pub use self::phone::as_meant;

/// A parsed command. Its ids and values have not been looked up or checked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    Run {
        name: String,
        /// The hosts and groups after `on`.
        hosts: Option<Vec<String>>,
        params: Vec<(String, String)>,
    },
    Stop {
        run: String,
    },
    Approve {
        gate: String,
        confirmed: bool,
        /// The answers to the gate's form.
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
        wait: Option<Duration>,
        why: Option<String>,
    },
    Resume {
        name: String,
    },
    /// A `wait` of zero ends the freeze.
    Freeze {
        what: String,
        wait: Duration,
        why: Option<String>,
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
    Ask {
        question: String,
    },
    Query(Query),
}

/// The commands that change nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Query {
    List,
    Status {
        name: Option<String>,
    },
    Runs {
        name: Option<String>,
    },
    Show {
        run: String,
    },
    Logs {
        run: String,
    },
    Pending,
    /// `name` is a loop or a host, here and for `Status`, `Runs` and `Timeline`.
    Findings {
        name: Option<String>,
    },
    Why {
        what: Vec<String>,
    },
    Hosts,
    Host {
        name: String,
    },
    Timeline {
        name: Option<String>,
        since: Option<Since>,
    },
    Digest,
    Health {
        name: Option<String>,
    },
    Cost {
        name: Option<String>,
    },
    /// With a verb, it explains only that one.
    Help(Option<Verb>),
}

/// How far back to look.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Since {
    Ago(Duration),
    /// The last time that the clock showed this.
    Time(NaiveTime),
    Day(NaiveDate),
}

/// What was wrong with a command, and how to write it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Also takes the spellings that people and Telegram's menu use, such as `push_back`.
pub fn find_verb(typed: &str) -> Result<Verb, Usage> {
    let name = match words::id(typed).replace(['_', '–', '—'], "-").as_str() {
        "pushback" => "push-back".to_owned(),
        "acknowledge" => "ack".to_owned(),
        name => name.to_owned(),
    };
    Verb::from_word(&name).ok_or_else(|| {
        let hint = match text::closest(&name, Verb::ALL.iter().map(|verb| verb.as_str())) {
            Some(meant) => format!("Did you mean `{meant}`?"),
            None => "See `help`.".into(),
        };
        Usage(format!("There is no command `{}`. {hint}", text::one_line(typed, 40)))
    })
}

impl Query {
    pub fn verb(&self) -> Verb {
        match self {
            Self::List => Verb::List,
            Self::Status { .. } => Verb::Status,
            Self::Runs { .. } => Verb::Runs,
            Self::Show { .. } => Verb::Show,
            Self::Logs { .. } => Verb::Logs,
            Self::Pending => Verb::Pending,
            Self::Findings { .. } => Verb::Findings,
            Self::Why { .. } => Verb::Why,
            Self::Hosts => Verb::Hosts,
            Self::Host { .. } => Verb::Host,
            Self::Timeline { .. } => Verb::Timeline,
            Self::Digest => Verb::Digest,
            Self::Health { .. } => Verb::Health,
            Self::Cost { .. } => Verb::Cost,
            Self::Help(_) => Verb::Help,
        }
    }
}

impl Command {
    pub fn verb(&self) -> Verb {
        match self {
            Self::Run { .. } => Verb::Run,
            Self::Stop { .. } => Verb::Stop,
            Self::Approve { .. } => Verb::Approve,
            Self::Reject { .. } => Verb::Reject,
            Self::PushBack { .. } => Verb::PushBack,
            Self::Ack { .. } => Verb::Ack,
            Self::Extend { .. } => Verb::Extend,
            Self::Snooze { .. } => Verb::Snooze,
            Self::Pause { .. } => Verb::Pause,
            Self::Resume { .. } => Verb::Resume,
            // Ending a freeze lets commands start, so it has the rules of `resume`.
            Self::Freeze { wait: Duration::ZERO, .. } => Verb::Resume,
            Self::Freeze { .. } => Verb::Freeze,
            Self::Retire { .. } => Verb::Retire,
            Self::Promote { .. } => Verb::Promote,
            Self::Demote { .. } => Verb::Demote,
            Self::Ask { .. } => Verb::Ask,
            Self::Query(query) => query.verb(),
        }
    }

    /// Splits a command into the verb as typed, and all that follows it.
    pub fn split_verb(typed: &str) -> (&str, &str) {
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
        let (verb, rest) = Self::split_verb(typed);
        if verb.is_empty() {
            return Ok(Self::Query(Query::Help(None)));
        }
        let arguments = match find_verb(verb)? {
            // Notes are prose, so an apostrophe in them does not open a quote.
            Verb::Reject | Verb::PushBack | Verb::Pause | Verb::Freeze => {
                let (gate, notes) = words::first(rest);
                [gate, words::unquoted(notes)].into_iter().filter(|word| !word.is_empty()).map(str::to_owned).collect()
            }
            Verb::Ask => [rest.trim()].into_iter().filter(|all| !all.is_empty()).map(str::to_owned).collect(),
            _ => words::split(rest)?,
        };
        Self::from_words(verb, &arguments)
    }

    /// Reads words that a shell has already split.
    pub fn from_words(verb: &str, arguments: &[String]) -> Result<Self, Usage> {
        let verb = find_verb(verb)?;
        let id = |word: &String| words::id(word);
        Ok(match (verb, arguments) {
            (Verb::Run, all)
                if all
                    .iter()
                    .any(|word| id(word).trim_start_matches(['-', '—', '–']) == "dry-run" && word != "dry-run") =>
            {
                return Err(Usage("A dry run works only at a terminal, as `loopbot run LOOP --dry-run`.".into()));
            }
            (Verb::Run, [name, rest @ ..]) => {
                let (hosts, params) = split_hosts(rest)?;
                Self::Run {
                    name: id(name),
                    hosts,
                    params: params.into_iter().map(|word| param(word)).collect::<Result<_, _>>()?,
                }
            }
            (Verb::Stop, run) if is_run(run) => Self::Stop { run: id(&run.concat()) },
            (Verb::Approve, [gate, rest @ ..]) if !gate.contains('=') => {
                let confirmed = rest.first().is_some_and(|word| id(word) == "confirm");
                let answers = rest[usize::from(confirmed)..].iter().map(|word| param(word)).collect::<Result<_, _>>();
                let advice =
                    |_| Usage(format!("Write it as `{}`, with quotes around a value that has spaces.", usage(verb)));
                Self::Approve { gate: id(gate), confirmed, answers: answers.map_err(advice)? }
            }
            (Verb::Reject, [gate, why @ ..]) => {
                Self::Reject { gate: id(gate), why: (!why.is_empty()).then(|| why.join(" ")) }
            }
            (Verb::PushBack, [gate, notes @ ..]) if !notes.is_empty() => {
                Self::PushBack { gate: id(gate), notes: notes.join(" ") }
            }
            (Verb::Ack, which) if is_run(which) => Self::Ack { id: id(&which.concat()) },
            (Verb::Extend, run) if is_run(run) => Self::Extend { run: id(&run.concat()) },
            (Verb::Snooze, [_, ..]) => snooze::read(arguments)?,
            (Verb::Pause, [name, rest @ ..]) => match snooze::time_and_reason(&rest.join(" ")) {
                Some((wait, why)) if !wait.is_zero() => Self::Pause { name: id(name), wait: Some(wait), why },
                _ => Self::Pause { name: id(name), wait: None, why: (!rest.is_empty()).then(|| rest.join(" ")) },
            },
            (Verb::Freeze, [what, rest @ ..]) if let Some((wait, why)) = snooze::time_and_reason(&rest.join(" ")) => {
                Self::Freeze { what: id(what), wait, why }
            }
            (Verb::Resume, [name]) => Self::Resume { name: id(name) },
            (Verb::Retire, [name]) => Self::Retire { name: id(name) },
            (Verb::Promote, [name]) => Self::Promote { name: id(name) },
            (Verb::Demote, [name]) => Self::Demote { name: id(name) },
            (Verb::Cost, [] | [_]) => Self::Query(Query::Cost { name: arguments.first().map(id) }),
            (Verb::Digest, []) => Self::Query(Query::Digest),
            (Verb::Health, [] | [_]) => Self::Query(Query::Health { name: arguments.first().map(id) }),
            (Verb::List, []) => Self::Query(Query::List),
            (Verb::Status, [] | [_]) => Self::Query(Query::Status { name: arguments.first().map(id) }),
            (Verb::Runs, [] | [_]) => Self::Query(Query::Runs { name: arguments.first().map(id) }),
            (Verb::Show, run) if is_run(run) => Self::Query(Query::Show { run: id(&run.concat()) }),
            (Verb::Logs, run) if is_run(run) => Self::Query(Query::Logs { run: id(&run.concat()) }),
            (Verb::Pending, []) => Self::Query(Query::Pending),
            (Verb::Findings, [] | [_]) => Self::Query(Query::Findings { name: arguments.first().map(id) }),
            (Verb::Why, [_] | [_, _]) => Self::Query(Query::Why { what: arguments.iter().map(id).collect() }),
            (Verb::Hosts, []) => Self::Query(Query::Hosts),
            (Verb::Host | Verb::Hosts, [name]) => Self::Query(Query::Host { name: id(name) }),
            (Verb::Timeline, _) if let Some(query) = timeline(arguments) => Self::Query(query),
            (Verb::Ask, [_, ..]) => Self::Ask { question: arguments.join(" ") },
            (Verb::Help, []) => Self::Query(Query::Help(None)),
            (Verb::Help, about) => Self::Query(Query::Help(Some(find_verb(Self::split_verb(&about.join(" ")).0)?))),
            _ => return Err(Usage(format!("Write it as `{}`. `help {verb}` has an example.", usage(verb)))),
        })
    }
}

/// Writes the command as it could have been typed, for the audit log.
impl std::fmt::Display for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let spaced = |why: &Option<String>| why.as_ref().map(|why| format!(" {why}")).unwrap_or_default();
        match self {
            Self::Run { name, hosts, params } => {
                write!(f, "run {name}")?;
                hosts.iter().try_for_each(|hosts| write!(f, " on {}", hosts.join(",")))?;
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
            Self::Pause { name, wait, why } => {
                write!(f, "pause {name}{}{}", spaced(&wait.map(|wait| format!("{}s", wait.as_secs()))), spaced(why))
            }
            Self::Freeze { what, wait, why } => write!(f, "freeze {what} {}s{}", wait.as_secs(), spaced(why)),
            Self::Resume { name } => write!(f, "resume {name}"),
            Self::Retire { name } => write!(f, "retire {name}"),
            Self::Promote { name } => write!(f, "promote {name}"),
            Self::Demote { name } => write!(f, "demote {name}"),
            Self::Ask { question } => write!(f, "ask {question}"),
            Self::Query(Query::Help(_)) => f.write_str("help"),
            Self::Query(query) => f.write_str(&format!("{query:?}").to_lowercase()),
        }
    }
}

/// Whether the words are an id, or a run's name as messages show it: `host-health #12`.
fn is_run(words: &[String]) -> bool {
    matches!(words, [_]) || matches!(words, [_, number] if number.starts_with('#'))
}

/// Reads `[HOST|LOOP] [since TIME]`.
fn timeline(words: &[String]) -> Option<Query> {
    let at = words.iter().position(|word| word.eq_ignore_ascii_case("since")).unwrap_or(words.len());
    let name = match &words[..at] {
        [] => None,
        [name] => Some(words::id(name)),
        _ => return None,
    };
    let Some(typed) = words.get(at + 1..).map(|rest| rest.join(" ").to_lowercase()) else {
        return Some(Query::Timeline { name, since: None });
    };
    let typed = typed.trim_end_matches('.').trim_end_matches(" ago");
    let clock = NaiveTime::parse_from_str(typed, "%H:%M").map(Since::Time).or_else(|_| typed.parse().map(Since::Day));
    // A bare number could be an hour of the day as well as a length of time.
    let ago = || time::parse_duration(typed).ok().filter(|_| typed.parse::<f64>().is_err()).map(Since::Ago);
    Some(Query::Timeline { name, since: Some(clock.ok().or_else(ago)?) })
}

/// Separates `on HOSTS` from a run's params. The hosts may be separated by commas, spaces or both.
fn split_hosts(words: &[String]) -> Result<(Option<Vec<String>>, Vec<&String>), Usage> {
    let Some(on) = words.iter().position(|word| word.eq_ignore_ascii_case("on")) else {
        return Ok((None, words.iter().collect()));
    };
    let (named, later): (Vec<_>, Vec<_>) = words[on + 1..].iter().partition(|word| !word.contains('='));
    let names = named.into_iter().flat_map(|word| word.split(',')).map(words::id);
    let hosts: Vec<_> = names.filter(|name| !name.is_empty()).collect();
    if hosts.is_empty() {
        return Err(Usage("Name some hosts or groups after `on`, as in `run host-health on web1,db`.".into()));
    }
    Ok((Some(hosts), words[..on].iter().chain(later).collect()))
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
