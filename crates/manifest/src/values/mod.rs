//! The kinds of value that keys take.

mod either;

use std::time::Duration;

use chrono_tz::{TZ_VARIANTS, Tz};
use loopbot_model::expr::{Condition, Template};
use loopbot_model::{
    Access, Autonomy, Builtin, OutputKind, Overlap, PageAfter, ParamKind, Risk, Schedule, WaveSize, text, time,
};
use minijinja::machinery::tokenize;
use schemars::{JsonSchema, SchemaGenerator, json_schema};
use serde_json::Value as Json;

pub(crate) use self::either::{AnyNumber, Chain, Each, Fallback, IntakeOrNone, Items, OneOrMore};
use crate::problem::{Problems, Span};
use crate::read::{At, Field, Read, mismatch};
use crate::yaml::{Node, Value};

/// Implements `Read` from a fixed schema and the body of `read`.
macro_rules! value {
    ($type:ty, $schema:tt, |$node:ident, $what:ident, $problems:ident| $body:expr) => {
        impl Read for $type {
            fn read($node: &Node, $what: &str, $problems: &mut Problems) -> Option<Self> {
                $body
            }

            fn schema(_: &mut SchemaGenerator) -> schemars::Schema {
                json_schema!($schema)
            }
        }
    };
}

fn refuse<T>(node: &Node, message: String, help: &str, problems: &mut Problems) -> Option<T> {
    problems.error(node.span, message, help);
    None
}

/// A scalar as it was written, whatever YAML makes of it.
fn spelling(node: &Node) -> Option<&str> {
    match &node.value {
        Value::Scalar(written, meaning) if !meaning.is_null() => Some(written),
        _ => None,
    }
}

fn meaning(node: &Node) -> Option<&Json> {
    if let Value::Scalar(_, meaning) = &node.value { Some(meaning) } else { None }
}

value!(String, { "type": "string", "minLength": 1 }, |node, what, problems| match &node.value {
    Value::Scalar(written, Json::String(_)) if written.trim().is_empty() => {
        refuse(node, format!("{what} is empty"), "Give it a value, or remove it.", problems)
    }
    Value::Scalar(written, Json::String(_)) if written.contains('\0') => {
        refuse(node, format!("{what} holds a NUL character"), "Write `\\0` in single quotes.", problems)
    }
    Value::Scalar(written, Json::String(_)) => Some(written.clone()),
    Value::Scalar(written, meaning @ (Json::Bool(_) | Json::Number(_))) => {
        let kind = if meaning.is_boolean() { "a boolean" } else { "a number" };
        let message = format!("{what} must be text, and YAML reads `{written}` as {kind}");
        refuse(node, message, &format!("Put it in quotes: `'{written}'`."), problems)
    }
    _ => mismatch(node, what, "text", "Write one value, in quotes if it holds `: ` or brackets.", problems),
});

/// Text that may be empty, which means opting out.
pub(crate) struct OrOptOut(pub String);

value!(OrOptOut, { "type": "string" }, |node, what, problems| match meaning(node) {
    Some(Json::String(written)) => Some(Self(written.clone())),
    _ => mismatch(node, what, "text", "Write a value in quotes, or `\"\"` to opt out.", problems),
});

value!(bool, { "type": "boolean" }, |node, what, problems| {
    let help = "Write `true` or `false`, without quotes.";
    meaning(node).and_then(Json::as_bool).or_else(|| mismatch(node, what, "true or false", help, problems))
});

value!(Json, {}, |node, what, problems| match meaning(node) {
    Some(Json::Null) => refuse(node, format!("{what} has no value"), "Give it one, or remove it.", problems),
    _ => node.to_json(),
});

/// Jinja recurses once for each link of `a + b + c`, so a long enough chain would overflow the stack.
fn short_enough(source: &str, is_bare: bool) -> Result<&str, String> {
    const MOST_TOKENS: usize = 500;
    match tokenize(source, is_bare, Default::default()).map_while(Result::ok).nth(MOST_TOKENS) {
        Some(_) => Err(format!("it has more than {MOST_TOKENS} names, values and operators")),
        None => Ok(source),
    }
}

pub(crate) fn parse_template(source: &str) -> Result<Template, String> {
    short_enough(source, false).and_then(Template::parse)
}

value!(Template, { "type": ["string", "number", "boolean"] }, |node, what, problems| {
    let Some(source) = spelling(node) else {
        return mismatch(node, what, "text", "Write one value, in quotes; `''` is the empty one.", problems);
    };
    let help = "Templates are Jinja, as in `{{ params.name }}`. Put a literal `{{` or `{#` between `{% raw %}` and `{% endraw %}`.";
    parse_template(source)
        .map_or_else(|why| refuse(node, format!("{what} is not a valid template: {why}"), help, problems), Some)
});

value!(Condition, { "type": ["string", "boolean"] }, |node, what, problems| {
    let help = "Expressions are Jinja, with `and`, `or`, `not` and `==`, as in `steps.test.ok and round < 3`.";
    let Some(source) = spelling(node) else { return mismatch(node, what, "an expression", help, problems) };
    // YAML has spellings of a boolean that Jinja lacks.
    let boolean = meaning(node).and_then(Json::as_bool).map(|boolean| boolean.to_string());
    short_enough(boolean.as_deref().unwrap_or(source), true).and_then(Condition::parse)
        .map_or_else(|why| refuse(node, format!("{what} is not a valid expression: {why}"), help, problems), Some)
});

pub(crate) struct Version;

value!(Version, { "const": 1 }, |node, what, problems| match spelling(node) {
    Some("1") => Some(Self),
    _ => mismatch(node, what, "1", "This loopbot reads only `version: 1`.", problems),
});

pub(crate) struct Count<const LEAST: u32, const MOST: u32>(pub u32);

impl<const LEAST: u32, const MOST: u32> Read for Count<LEAST, MOST> {
    fn read(node: &Node, what: &str, problems: &mut Problems) -> Option<Self> {
        let number = meaning(node).and_then(Json::as_i64);
        let help = match number {
            Some(number) if number < LEAST.into() => format!("The least is {LEAST}."),
            Some(_) => format!("The most is {MOST}."),
            None => "Write digits only, without quotes.".into(),
        };
        let wanted = match MOST {
            u32::MAX => format!("a whole number from {LEAST}"),
            _ => format!("a whole number from {LEAST} to {MOST}"),
        };
        let count = number.and_then(|number| u32::try_from(number).ok()).filter(|count| (LEAST..=MOST).contains(count));
        count.map(Self).or_else(|| mismatch(node, what, &wanted, &help, problems))
    }

    fn schema(_: &mut SchemaGenerator) -> schemars::Schema {
        json_schema!({ "type": "integer", "minimum": LEAST, "maximum": MOST })
    }
}

pub(crate) struct Number(pub f64);

value!(Number, { "type": "number" }, |node, what, problems| {
    let number = meaning(node).and_then(Json::as_f64);
    number.map(Self).or_else(|| mismatch(node, what, "a number", "Write one like `2` or `1.5`.", problems))
});

pub(crate) struct Dollars(pub f64);

value!(Dollars, { "type": "number", "exclusiveMinimum": 0 }, |node, what, problems| {
    let amount = meaning(node).and_then(Json::as_f64).filter(|amount| *amount > 0.0);
    amount.map(Self).or_else(|| mismatch(node, what, "a number above 0", "Write one like `2` or `0.50`.", problems))
});

value!(WaveSize, { "anyOf": [{ "type": "integer", "minimum": 1 }, { "type": "string", "pattern": "^[0-9]+ ?%$" }] }, |node, what, problems| {
    let written = spelling(node).unwrap_or_default();
    let size = match written.strip_suffix('%') {
        Some(percent) => percent.trim_end().parse().ok().filter(|percent| (1..=100).contains(percent)).map(Self::Percent),
        None => written.parse().ok().filter(|count| *count > 0).map(Self::Hosts),
    };
    size.or_else(|| mismatch(node, what, "a number of hosts or a percentage", "Write them like `waves: [1, 5, 25%]`.", problems))
});

/// A count of rounds, or `None` for off.
pub(crate) struct Brake(pub Option<u32>);

value!(Brake, { "anyOf": [{ "type": "integer", "minimum": 0 }, { "enum": ["off", false] }] }, |node, what, problems| {
    match (meaning(node), meaning(node).and_then(Json::as_u64).and_then(|count| u32::try_from(count).ok())) {
        (_, Some(count)) => Some(Self((count > 0).then_some(count))),
        (Some(meaning), _) if meaning == "off" || *meaning == false => Some(Self(None)),
        _ => mismatch(node, what, "a number of rounds or `off`", "Write one like `3`, or `off`.", problems),
    }
});

/// A duration that may be zero.
pub(crate) struct Delay(pub Duration);

value!(Delay, { "type": ["string", "integer"], "minimum": 0 }, |node, what, problems| {
    let Some(written) = spelling(node) else {
        return mismatch(node, what, "a duration", "Write one like `90s`, `15m` or `1h 30m`.", problems);
    };
    match time::parse_duration(written) {
        Ok(duration) => Some(Self(duration)),
        Err(why) => match why.rsplit_once("; write ") {
            Some((why, how)) => refuse(node, why.into(), &format!("Write {how}."), problems),
            None => refuse(node, why, "Write one like `90s`.", problems),
        },
    }
});

/// A duration above zero.
pub(crate) struct Wait(pub Duration);

value!(Wait, { "type": ["string", "integer"], "minimum": 1 }, |node, what, problems| {
    let Delay(duration) = Delay::read(node, what, problems)?;
    if duration.is_zero() {
        return refuse(node, format!("{what} cannot be zero"), "Write a longer time, or leave the key out.", problems);
    }
    Some(Self(duration))
});

value!(PageAfter, { "type": ["string", "integer"], "minimum": 1 }, |node, what, problems| {
    match spelling(node) {
        Some("never") => Some(Self::Never),
        _ => Wait::read(node, what, problems).map(|Wait(wait)| Self::Wait(wait)),
    }
});

value!(Schedule, { "type": "string" }, |node, what, problems| {
    Schedule::parse(&String::read(node, what, problems)?).map_or_else(|bad| refuse(node, bad.message, bad.help, problems), Some)
});

value!(Tz, { "type": "string" }, |node, what, problems| {
    let name = String::read(node, what, problems)?;
    name.parse().ok().or_else(|| {
        let zones = || TZ_VARIANTS.iter().map(|zone| zone.name());
        let city = zones().find(|zone| zone.rsplit('/').next().is_some_and(|city| city.eq_ignore_ascii_case(&name)));
        let usual = zones().filter(|zone| zone.contains('/') || *zone == "UTC");
        let help = match city.or_else(|| text::closest(&name, usual)) {
            Some(meant) => format!("Did you mean `{meant}`?"),
            None => "Use an IANA name, such as `Europe/Berlin` or `UTC`.".into(),
        };
        refuse(node, format!("there is no time zone `{name}`"), &help, problems)
    })
});

/// Implements `Read` for the model's enums, whose variants are written as single words.
macro_rules! words {
    ($($type:ty),+) => {$(
        impl Read for $type {
            fn read(node: &Node, what: &str, problems: &mut Problems) -> Option<Self> {
                let words: Vec<_> = Self::ALL.iter().map(|word| word.as_str()).collect();
                let typed = spelling(node).unwrap_or_default();
                let wanted = format!("one of {}", words.join(", "));
let help = text::suggest(typed, &words);
                Self::from_word(typed).or_else(|| mismatch(node, what, &wanted, &help, problems))
            }

            fn schema(generator: &mut SchemaGenerator) -> schemars::Schema {
                <Self as JsonSchema>::json_schema(generator)
            }
        }
    )+};
}

words!(Access, Autonomy, Builtin, Overlap, OutputKind, ParamKind, Risk);

/// An entry of `allow`. Here `true` is a command, although YAML reads it as a boolean.
pub(crate) struct Pattern(pub String);

value!(Pattern, { "type": ["string", "boolean"] }, |node, what, problems| match meaning(node) {
    Some(Json::Bool(_)) => spelling(node).map(|written| Self(written.to_owned())),
    _ => String::read(node, what, problems).map(Self),
});

pub(crate) enum SchemaSource {
    Inline(Json),
    File(String),
}

value!(SchemaSource, { "type": ["object", "string"] }, |node, what, problems| match &node.value {
    Value::Map(_) => node.to_json().map(Self::Inline),
    Value::Scalar(_, Json::String(_)) => String::read(node, what, problems).map(Self::File),
    _ => mismatch(node, what, "a JSON Schema or a file's name", "Write one like `{ type: object }`.", problems),
});

/// The items that could be read.
pub(crate) struct List<T> {
    pub items: Vec<At<T>>,
    /// Whether every item could be read.
    pub whole: bool,
}

impl<T: Read> List<T> {
    fn of(nodes: &[Node], what: &str, problems: &mut Problems) -> Self {
        let what = format!("an item of {what}");
        let items: Vec<_> = nodes.iter().filter_map(|node| At::read(node, &what, problems)).collect();
        Self { whole: items.len() == nodes.len(), items }
    }
}

impl<T: Read> Read for List<T> {
    fn read(node: &Node, what: &str, problems: &mut Problems) -> Option<Self> {
        match &node.value {
            Value::List(nodes) if nodes.is_empty() => {
                refuse(node, format!("{what} is empty"), "Give it at least one item.", problems)
            }
            Value::List(nodes) => Some(Self::of(nodes, what, problems)),
            _ => mismatch(node, what, "a list", "Start each item with `- `, or write `[a, b]`.", problems),
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> schemars::Schema {
        json_schema!({ "type": "array", "items": T::schema(generator), "minItems": 1 })
    }
}

/// A list of names, which may be empty. One name alone is a list of one.
pub(crate) struct Names(pub List<String>);

value!(Names, { "type": ["array", "string"], "items": { "type": "string" } }, |node, what, problems| {
    match &node.value {
        Value::List(nodes) => Some(Self(List::of(nodes, what, problems))),
        Value::Scalar(written, _) if written.contains(',') => {
            mismatch(node, what, "a list of names", &format!("Add brackets: `[{written}]`."), problems)
        }
        _ if spelling(node).is_none() => mismatch(node, what, "a list of names", "Write `[a, b]`, or `[]`.", problems),
        _ => At::read(node, what, problems).map(|name| Self(List { items: vec![name], whole: true })),
    }
});

impl Names {
    pub fn to_vec(&self) -> Vec<String> {
        self.0.items.iter().map(|name| name.value.clone()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.whole && self.0.items.is_empty()
    }
}

/// A mapping whose keys are the author's own.
pub(crate) struct Map<T>(pub Vec<Named<T>>);

pub(crate) struct Named<T> {
    pub name: String,
    pub span: Span,
    pub field: Field<T>,
}

impl<T: Read> Read for Map<T> {
    fn read(node: &Node, what: &str, problems: &mut Problems) -> Option<Self> {
        let Value::Map(entries) = &node.value else {
            return mismatch(node, what, "a mapping", "Write one `name: value` a line, with no `- `.", problems);
        };
        let named = entries.iter().map(|entry| {
            let field = Field::read(&entry.node, &format!("`{}`", entry.key), problems);
            Named { name: entry.key.clone(), span: entry.span, field }
        });
        Some(Self(named.collect()))
    }

    fn schema(generator: &mut SchemaGenerator) -> schemars::Schema {
        json_schema!({ "type": "object", "additionalProperties": T::schema(generator) })
    }
}

impl<T> Field<Map<T>> {
    pub fn entries(&self) -> &[Named<T>] {
        self.value().map_or(&[], |map| &map.0)
    }
}
