//! Reads the YAML tree into typed keys. Unlike serde, it goes on after a mistake, and remembers what it could not read.

use std::ops::Deref;

use loopbot_model::text;
use schemars::{Schema, SchemaGenerator, json_schema};

use crate::keys;
use crate::problem::{Problems, Span};
use crate::yaml::{self, Entry, Node, Value};

/// Something that a manifest can say: how to read it, and how to describe it to an editor.
pub(crate) trait Read: Sized {
    /// `what` names the value in a message. `None` means that an error has been reported.
    fn read(node: &Node, what: &str, problems: &mut Problems) -> Option<Self>;

    fn schema(generator: &mut SchemaGenerator) -> Schema;
}

/// A value, and where it was written.
pub(crate) struct At<T> {
    pub span: Span,
    pub value: T,
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Read> At<T> {
    pub fn read(node: &Node, what: &str, problems: &mut Problems) -> Option<Self> {
        T::read(node, what, problems).map(|value| Self { span: node.span, value })
    }
}

/// One key's value. A check says nothing about a `Broken` one, so that one mistake makes one error.
#[derive(Default)]
pub(crate) enum Field<T> {
    #[default]
    Absent,
    Broken,
    Given(At<T>),
}

impl<T> Field<T> {
    pub fn get(&self) -> Option<&At<T>> {
        if let Self::Given(given) = self { Some(given) } else { None }
    }

    pub fn value(&self) -> Option<&T> {
        self.get().map(|given| &given.value)
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    pub fn is_broken(&self) -> bool {
        matches!(self, Self::Broken)
    }
}

impl<T: Read> Field<T> {
    pub fn read(node: &Node, what: &str, problems: &mut Problems) -> Self {
        At::read(node, what, problems).map_or(Self::Broken, Self::Given)
    }
}

/// Reports a value of the wrong kind.
pub(crate) fn mismatch<T>(node: &Node, what: &str, wanted: &str, help: &str, problems: &mut Problems) -> Option<T> {
    let message = match &node.value {
        Value::Broken => return None,
        Value::Scalar(_, serde_json::Value::Null) => format!("{what} has no value; it must be {wanted}"),
        Value::Scalar(written, serde_json::Value::String(_)) if !yaml::meaning(written).is_string() => {
            format!("{what} must be {wanted}, not the quoted text `'{}'`", text::one_line(written, 40))
        }
        Value::Scalar(written, _) => format!("{what} must be {wanted}, not `{}`", text::one_line(written, 40)),
        Value::List(_) => format!("{what} must be {wanted}, not a list"),
        Value::Map(_) => format!("{what} must be {wanted}, not a mapping"),
    };
    problems.error(node.span, message, help);
    None
}

/// A kind of mapping with fixed keys. `mapping!` declares one.
pub(crate) struct Shape {
    /// What messages call this mapping, such as "a gate".
    pub noun: &'static str,
    pub about: &'static str,
    pub keys: &'static [Key],
}

pub(crate) struct Key {
    pub name: &'static str,
    pub about: &'static str,
    /// An example of its value, if the key is required.
    pub required: &'static [&'static str],
    pub schema: fn(&mut SchemaGenerator) -> Schema,
}

/// The keys of a mapping as they were written, without the unknown ones.
#[derive(Default)]
pub(crate) struct Written(Vec<(&'static str, Span)>);

impl Written {
    pub fn span(&self, key: &str) -> Option<Span> {
        self.iter().find(|(name, _)| *name == key).map(|(_, span)| span)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, Span)> {
        self.0.iter().copied()
    }
}

/// A mapping whose keys have been checked, and whose values are still to be read.
pub(crate) struct Entries<'a> {
    entries: &'a [Entry],
    /// Unknown keys, by what they were probably meant to be.
    misspelt: Vec<(&'static str, &'a Node)>,
    pub written: Written,
}

impl<'a> Entries<'a> {
    pub fn new(shape: &Shape, node: &'a Node, what: &str, problems: &mut Problems) -> Option<Self> {
        let Value::Map(entries) = &node.value else {
            let help = format!("Its keys are {}.", text::list(shape.names(), 30));
            return mismatch(node, what, "a mapping", &help, problems);
        };
        let has = |name: &str| entries.iter().any(|entry| entry.key == name);
        let mut this = Self { entries, misspelt: Vec::new(), written: Written::default() };
        for Entry { key, span, node } in entries {
            if let Some(name) = shape.names().find(|name| name == key) {
                this.written.0.push((name, *span));
            } else {
                let meant = shape.meant_by(key).filter(|meant| !has(meant));
                this.misspelt.extend(meant.map(|meant| (meant, node)));
                let message = format!("{} has no key `{}`", shape.noun, text::one_line(key, 60));
                problems.error(*span, message, shape.help_for(key, meant));
            }
        }
        for key in shape.keys {
            if let [example] = key.required
                && !has(key.name)
                && !this.misspelt.iter().any(|(meant, _)| *meant == key.name)
            {
                let help = format!("Add it, as in `{}: {example}`.", key.name);
                problems.error(node.span, format!("{} needs `{}`", shape.noun, key.name), help);
            }
        }
        Some(this)
    }

    pub fn field<T: Read>(&self, name: &str, problems: &mut Problems) -> Field<T> {
        let what = format!("`{name}`");
        if let Some(entry) = self.entries.iter().find(|entry| entry.key == name) {
            return Field::read(&entry.node, &what, problems);
        }
        // Reading a misspelt key as what was meant finds the mistakes under it in the same pass.
        let Some((_, node)) = self.misspelt.iter().find(|(meant, _)| *meant == name) else { return Field::Absent };
        problems.tentatively(|problems| At::read(node, &what, problems)).map_or(Field::Broken, Field::Given)
    }
}

impl Shape {
    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.keys.iter().map(|key| key.name)
    }

    fn meant_by(&self, typed: &str) -> Option<&'static str> {
        let known = |name: &&str| self.names().any(|own| own == *name);
        let borrowed = keys::OTHER_TOOLS.iter().filter(|(theirs, _)| theirs.contains(&typed)).map(|(_, ours)| *ours);
        borrowed.into_iter().find(known).or_else(|| text::closest(typed, self.names()))
    }

    fn help_for(&self, typed: &str, meant: Option<&str>) -> String {
        let home = keys::SHAPES.iter().find(|shape| shape.names().any(|name| name == typed));
        let choices = text::list(self.names(), 30);
        match (meant, home) {
            (Some(meant), _) => format!("Did you mean `{meant}`?"),
            (None, Some(home)) => format!("It is a key of {}. Check its indentation, or remove it.", home.noun),
            (None, None) => format!("Its keys are {choices}."),
        }
    }

    pub fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        let mut properties = serde_json::Map::new();
        for key in self.keys {
            let mut schema = (key.schema)(generator);
            schema.insert("description".into(), key.about.trim().into());
            properties.insert(key.name.into(), schema.to_value());
        }
        let mut schema = json_schema!({
            "description": self.about.trim(), "type": "object", "properties": properties, "additionalProperties": false,
        });
        let required: Vec<_> = self.keys.iter().filter(|key| !key.required.is_empty()).map(|key| key.name).collect();
        if !required.is_empty() {
            schema.insert("required".into(), required.into());
        }
        schema
    }
}

/// Declares a mapping once, for the reader and for the JSON Schema: doc comments become descriptions.
///
/// A key is `field: Type`, then `as "key"` if it is spelled otherwise, then `= "example"` if it is required.
macro_rules! mapping {
    ($(
        $(#[doc = $about:literal])+
        $name:ident, $noun:literal {
            $($(#[doc = $doc:literal])+ $field:ident: $type:ty $(as $key:literal)? $(= $example:literal)?,)+
        }
    )+) => {$(
        $(#[doc = $about])+
        pub(crate) struct $name {
            $($(#[doc = $doc])+ pub $field: $crate::read::Field<$type>,)+
            #[allow(dead_code, reason = "few checks need to know where a key is")]
            pub written: $crate::read::Written,
        }

        impl $name {
            pub const SHAPE: $crate::read::Shape = $crate::read::Shape {
                noun: $noun,
                about: concat!($($about),+),
                keys: &[$($crate::read::Key {
                    name: [$($key,)? stringify!($field)][0],
                    about: concat!($($doc),+),
                    required: &[$($example)?],
                    schema: <$type as $crate::read::Read>::schema,
                }),+],
            };
        }

        impl $crate::read::Read for $name {
            fn read(node: &$crate::yaml::Node, what: &str, problems: &mut $crate::problem::Problems) -> Option<Self> {
                let entries = $crate::read::Entries::new(&Self::SHAPE, node, what, problems)?;
                Some(Self {
                    $($field: entries.field([$($key,)? stringify!($field)][0], problems),)+
                    written: entries.written,
                })
            }

            fn schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                generator.subschema_for::<Self>()
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                Self::SHAPE.schema(generator)
            }
        }
    )+};
}
pub(crate) use mapping;
