//! Values that have a short form and a long one.

use loopbot_model::Typed;
use loopbot_model::expr::Condition;
use schemars::{SchemaGenerator, json_schema};

use super::{List, spelling};
use crate::keys::{ForEach, Hop, Intake, Script};
use crate::problem::Problems;
use crate::read::{At, Field, Read, mismatch};
use crate::yaml::{Node, Value};

/// The value of `escalate_to`: one channel, or a list of hops.
pub(crate) enum Chain {
    Channel(String),
    Hops(List<Hop>),
}

impl Read for Chain {
    fn read(node: &Node, what: &str, problems: &mut Problems) -> Option<Self> {
        match node.value {
            Value::List(_) => List::read(node, what, problems).map(Self::Hops),
            _ => String::read(node, what, problems).map(Self::Channel),
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> schemars::Schema {
        json_schema!({ "anyOf": [<String as Read>::schema(generator), List::<Hop>::schema(generator)] })
    }
}

impl Read for Typed {
    fn read(node: &Node, what: &str, problems: &mut Problems) -> Option<Self> {
        match spelling(node) {
            Some("true") => Some(Self::Anything),
            Some("false") => Some(Self::Nothing),
            // A pattern that is not anchored would let anything through that merely contains a match.
            Some(pattern)
                if pattern.starts_with('^') && pattern.ends_with('$') && regex::Regex::new(pattern).is_ok() =>
            {
                Some(Self::Matching(pattern.to_owned()))
            }
            _ => mismatch(
                node,
                what,
                "true, false, or a regular expression between `^` and `$`",
                "Write `typed: false`, or one like `typed: '^[a-z]+$'`.",
                problems,
            ),
        }
    }

    fn schema(_: &mut SchemaGenerator) -> schemars::Schema {
        json_schema!({ "type": ["boolean", "string"] })
    }
}

pub(crate) struct IntakeOrNone(pub Option<Intake>);

impl Read for IntakeOrNone {
    fn read(node: &Node, what: &str, problems: &mut Problems) -> Option<Self> {
        match (&node.value, spelling(node)) {
            (Value::Map(_), _) => Intake::read(node, what, problems).map(|intake| Self(Some(intake))),
            (_, Some("none")) => Some(Self(None)),
            _ => mismatch(
                node,
                what,
                "`none` or a mapping",
                "Write `none`, `{ keys: STEP }` or `{ watermark: STEP }`.",
                problems,
            ),
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> schemars::Schema {
        json_schema!({ "anyOf": [{ "const": "none" }, <Intake as Read>::schema(generator)] })
    }
}

/// A list that is not empty. One item alone is a list of one.
pub(crate) struct OneOrMore<T>(pub List<T>);

impl<T: Read> Read for OneOrMore<T> {
    fn read(node: &Node, what: &str, problems: &mut Problems) -> Option<Self> {
        match node.value {
            Value::List(_) => List::read(node, what, problems).map(Self),
            _ => At::read(node, what, problems).map(|one| Self(List { items: vec![one], whole: true })),
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> schemars::Schema {
        json_schema!({ "anyOf": [T::schema(generator), List::<T>::schema(generator)] })
    }
}

/// Like [`OneOrMore`], but the list may be empty.
pub(crate) struct AnyNumber<T>(pub Vec<At<T>>);

impl<T: Read> Read for AnyNumber<T> {
    fn read(node: &Node, what: &str, problems: &mut Problems) -> Option<Self> {
        match &node.value {
            Value::List(nodes) if nodes.is_empty() => Some(Self(Vec::new())),
            _ => OneOrMore::read(node, what, problems).map(|all| Self(all.0.items)),
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> schemars::Schema {
        json_schema!({ "anyOf": [T::schema(generator), { "type": "array", "items": T::schema(generator) }] })
    }
}

impl<T> Field<OneOrMore<T>> {
    pub fn items(&self) -> &[At<T>] {
        self.value().map_or(&[], |all| &all.0.items)
    }
}

pub(crate) enum Fallback {
    Agent(String),
    Script(Box<Script>),
}

impl Read for Fallback {
    fn read(node: &Node, what: &str, problems: &mut Problems) -> Option<Self> {
        match node.value {
            Value::Map(_) => Script::read(node, what, problems).map(|script| Self::Script(script.into())),
            _ => String::read(node, what, problems).map(Self::Agent),
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> schemars::Schema {
        json_schema!({ "anyOf": [<String as Read>::schema(generator), <Script as Read>::schema(generator)] })
    }
}

pub(crate) struct Items(pub loopbot_model::Items);

impl Read for Items {
    fn read(node: &Node, what: &str, problems: &mut Problems) -> Option<Self> {
        Some(Self(match node.value {
            Value::List(_) => {
                let list = List::<serde_json::Value>::read(node, what, problems)?;
                loopbot_model::Items::Written(list.items.into_iter().map(|item| item.value).collect())
            }
            _ => loopbot_model::Items::From(Condition::read(node, what, problems)?),
        }))
    }

    fn schema(_: &mut SchemaGenerator) -> schemars::Schema {
        json_schema!({ "type": ["array", "string"] })
    }
}

/// The value of `for_each`.
pub(crate) struct Each {
    pub items: At<Items>,
    pub at_once: Option<u32>,
}

impl Read for Each {
    fn read(node: &Node, what: &str, problems: &mut Problems) -> Option<Self> {
        let Value::Map(_) = node.value else {
            return At::read(node, what, problems).map(|items| Self { items, at_once: None });
        };
        let ForEach { items, at_once, .. } = ForEach::read(node, what, problems)?;
        let items = items.get().map(|items| At { span: items.span, value: Items(items.0.clone()) })?;
        Some(Self { items, at_once: at_once.value().map(|count| count.0) })
    }

    fn schema(generator: &mut SchemaGenerator) -> schemars::Schema {
        json_schema!({ "anyOf": [Items::schema(generator), <ForEach as Read>::schema(generator)] })
    }
}
