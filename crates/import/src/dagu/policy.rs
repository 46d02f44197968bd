//! Reads when a step runs, runs again, or may fail.

use regex::Regex;

use super::value::duration;
use crate::read::{Field, Keys, Unknown};
use crate::template;
use crate::write::Map;

/// The longest duration that a manifest takes.
pub const YEAR: u64 = 365 * 86_400;

pub fn within(field: Field, least: u64, most: u64) -> Option<u64> {
    let count = field.count()?;
    if (least..=most).contains(&count) { Some(count) } else { field.must_be(&format!("from {least} to {most}")) }
}

/// Reads a number of seconds. Zero gives `None`, because Dagu takes it to mean no limit.
pub fn seconds(keys: &Keys<'_>, key: &str) -> Option<u64> {
    keys.get(key).and_then(|field| within(field, 0, YEAR)).filter(|seconds| *seconds > 0)
}

pub fn flag(keys: &Keys<'_>, key: &str) -> bool {
    keys.get(key).and_then(Field::boolean).unwrap_or(false)
}

fn exit_codes(keys: &Keys<'_>) -> Vec<u64> {
    let codes = keys.get("exit_code").map(Field::one_or_many).unwrap_or_default();
    codes.into_iter().filter_map(|code| within(code, 0, 255)).collect()
}

/// An expected value: either plain text, or a pattern if it is written with the prefix `re:`.
pub enum Wanted<'a> {
    Text(&'a str),
    Pattern(&'a str),
}

impl<'a> Wanted<'a> {
    pub fn read(text: &'a str, at: Field) -> Option<Self> {
        if text.starts_with("num:") {
            at.notes.refuse(at.key_span, format!("`{text}` cannot be translated"), "Compare numbers in a command.");
            return None;
        }
        let Some(pattern) = text.strip_prefix("re:") else { return Some(Self::Text(text)) };
        if Regex::new(pattern).is_err() {
            at.notes.refuse(at.key_span, format!("`{pattern}` is not a regular expression"), "Correct it.");
            return None;
        }
        Some(Self::Pattern(pattern))
    }

    pub fn on_a_line_of(&self, operand: &str) -> String {
        match self {
            Self::Text("") => matching(operand, "^$"),
            Self::Text(text) => matching(operand, &format!("(?m)^{}$", escape(text))),
            Self::Pattern(pattern) => matching(operand, &format!("(?m){pattern}")),
        }
    }

    pub fn within(&self, operand: &str) -> String {
        match self {
            Self::Text(text) => format!("{} in {operand}", template::string(text)),
            Self::Pattern(_) => self.on_a_line_of(operand),
        }
    }

    pub fn as_all_of(&self, operand: &str) -> String {
        match self {
            Self::Text(text) => format!("{operand} == {}", template::string(text)),
            Self::Pattern(pattern) => matching(operand, pattern),
        }
    }
}

fn escape(text: &str) -> String {
    regex::escape(text).replace("\\-", "-")
}

fn matching(operand: &str, pattern: &str) -> String {
    format!("{operand} is matching({})", template::string(pattern))
}

/// A command that must pass or, with `expected`, a value to compare.
pub struct Condition<'a> {
    pub subject: Field<'a>,
    pub expected: Option<Wanted<'a>>,
    pub is_negated: bool,
}

impl<'a> Condition<'a> {
    pub fn list(field: Option<Field<'a>>) -> Vec<Self> {
        let one = |field: Field<'a>| {
            if !field.is_map() {
                return field.words().map(|_| Self { subject: field, expected: None, is_negated: false });
            }
            let keys = field.keys("a precondition", Unknown::Matters)?;
            let condition = Self::among(&keys);
            if keys.peek("condition").or(keys.peek("eval")).is_none() {
                keys.require("condition");
            }
            keys.finish();
            condition
        };
        field.map(Field::one_or_many).unwrap_or_default().into_iter().filter_map(one).collect()
    }

    fn among(keys: &Keys<'a>) -> Option<Self> {
        let condition = keys.get("condition");
        let eval = keys.get("eval");
        let expected = keys.get("expected");
        let is_negated = flag(keys, "negate");
        match (condition, eval, expected) {
            (Some(_), Some(eval), _) => eval.refuse("this has both `condition` and `eval`", "Keep one."),
            (_, Some(eval), None) => eval.refuse("`eval` needs `expected`", "Add it, or write a `condition`."),
            (None, None, Some(expected)) => expected.refuse("`expected` has nothing to compare", "Add `condition`."),
            _ => {}
        }
        let subject = condition.or(eval).filter(|subject| subject.words().is_some())?;
        Some(Self { subject, expected: expected.and_then(|field| Wanted::read(field.text()?, field)), is_negated })
    }
}

/// The wait between two attempts.
pub struct Pause {
    pub seconds: u64,
    pub backoff: Option<f64>,
    pub longest: Option<u64>,
}

impl Pause {
    fn among(keys: &Keys<'_>) -> Self {
        let backoff = keys.get("backoff").and_then(|field| match field.json()?.as_bool() {
            Some(doubles) => doubles.then_some(2.0),
            None => match field.number()? {
                factor if factor > 1.0 && factor <= 1000.0 => Some(factor),
                0.0 | 1.0 => None,
                _ => field.must_be("`true`, or a number from 1 to 1000"),
            },
        });
        let seconds_first = seconds(keys, "interval_sec").unwrap_or(0);
        let backoff = backoff.filter(|_| seconds_first > 0);
        Self {
            seconds: seconds_first,
            backoff,
            longest: seconds(keys, "max_interval_sec").filter(|_| backoff.is_some()),
        }
    }

    /// Returns the total length of the first `count` pauses, in seconds.
    pub fn total(&self, count: u64) -> f64 {
        let nth = |n: i32| self.seconds as f64 * self.backoff.unwrap_or(1.0).powi(n);
        (0..).take(count.min(10_000) as usize).map(|n| nth(n).min(self.longest.unwrap_or(YEAR) as f64)).sum()
    }
}

pub struct Retry {
    pub limit: u64,
    pub pause: Pause,
    pub exit_codes: Vec<u64>,
}

impl Retry {
    pub fn read(field: Field) -> Option<Self> {
        let keys = field.keys("`retry_policy`", Unknown::Matters)?;
        let limit = keys.require("limit").and_then(|limit| within(limit, 0, 100));
        keys.require("interval_sec");
        let pause = Pause::among(&keys);
        let mut exit_codes = exit_codes(&keys);
        keys.finish();
        // A success is never retried, so a list that holds only 0 means no retries at all.
        let limit = limit.filter(|limit| *limit > 0 && exit_codes != [0])?;
        exit_codes.retain(|code| *code != 0);
        Some(Self { limit, pause, exit_codes })
    }

    pub fn write(&self) -> Map {
        let Pause { seconds, backoff, longest } = self.pause;
        Map::short()
            .with("limit", self.limit)
            .with("delay", duration(seconds))
            .maybe("backoff", backoff)
            .maybe("max_delay", longest.map(duration))
            .unless_empty("exit_codes", self.exit_codes.clone())
    }
}

pub struct Repeat<'a> {
    pub at: Field<'a>,
    pub is_until: bool,
    pub condition: Option<Condition<'a>>,
    pub exit_codes: Vec<u64>,
    pub limit: Option<u64>,
    pub pause: Pause,
}

impl<'a> Repeat<'a> {
    /// The number of rounds that a repeat gets if it has no `limit`.
    pub const MOST_ROUNDS: u64 = 10_000;

    pub fn read(at: Field<'a>) -> Option<Self> {
        let keys = at.keys("`repeat_policy`", Unknown::Matters)?;
        let mode = keys.require("repeat").and_then(|mode| mode.one_of(&["while", "until", "true", "false"]));
        let condition = Condition::among(&keys);
        let exit_codes = exit_codes(&keys);
        let pause = Pause::among(&keys);
        let limit = keys.get("limit").and_then(|limit| within(limit, 0, 1_000_000)).filter(|limit| *limit > 0);
        // In loopbot, reaching the limit is never a success, whatever `on_limit` says.
        keys.get("on_limit").and_then(Field::words);
        if let Some(codes) = keys.peek("exit_code").filter(|_| condition.is_some()) {
            codes.warn("`exit_code` is left out: Dagu ignores it beside a `condition`", "Keep one.");
        }
        keys.finish();
        Some(Self {
            at,
            is_until: mode.filter(|mode| *mode != "false")? == "until",
            condition,
            exit_codes,
            limit,
            pause,
        })
    }

    pub fn rounds(&self) -> u64 {
        self.limit.unwrap_or(Self::MOST_ROUNDS)
    }
}

#[derive(Default)]
pub struct ContinueOn<'a> {
    pub failure: bool,
    pub skipped: bool,
    pub exit_codes: Vec<u64>,
    pub output: Vec<Wanted<'a>>,
    pub marks_success: bool,
}

impl<'a> ContinueOn<'a> {
    pub fn read(field: Field<'a>) -> Option<Self> {
        if !field.is_map() {
            let word = field.one_of(&["failed", "skipped"])?;
            return Some(Self { failure: word == "failed", skipped: word == "skipped", ..Self::default() });
        }
        let keys = field.keys("`continue_on`", Unknown::Matters)?;
        let output = keys.get("output").map(Field::one_or_many).unwrap_or_default();
        let read = Self {
            failure: flag(&keys, "failure") | flag(&keys, "failed"),
            skipped: flag(&keys, "skipped"),
            exit_codes: exit_codes(&keys),
            output: output.into_iter().filter_map(|each| Wanted::read(each.words()?, each)).collect(),
            marks_success: flag(&keys, "mark_success"),
        };
        keys.finish();
        Some(read)
    }

    /// Returns the conditions under which the run goes on after the step fails. Any one of them is enough. `result` is
    /// the expression for the step's result.
    pub fn conditions(&self, result: &str) -> Vec<String> {
        if self.failure {
            return vec!["true".into()];
        }
        let stdout = format!("{result}.stdout");
        exits_with(result, &self.exit_codes)
            .into_iter()
            .chain(self.output.iter().map(|it| it.within(&stdout)))
            .collect()
    }

    pub fn tolerates_failure(&self) -> bool {
        self.failure || !self.exit_codes.is_empty() || !self.output.is_empty()
    }
}

pub fn exits_with(result: &str, codes: &[u64]) -> Option<String> {
    match codes {
        [] => None,
        [code] => Some(format!("{result}.exit_code == {code}")),
        codes => Some(format!("{result}.exit_code in {codes:?}")),
    }
}
