//! What a gate shows and asks for besides its question: frozen files, and typed fields.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Actor, Param, Params, as_typed, text};

/// A file of the run's folder, as it was when its gate opened.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    pub name: String,
    /// The file's exact text, which may hold characters that no chat can show. `None` if there was no such file.
    pub text: Option<String>,
}

impl Artifact {
    /// The limit for all of one gate's artifacts together. Every byte goes on the gate's card.
    pub const MOST_BYTES: usize = 100_000;

    pub fn is_markdown(&self) -> bool {
        [".md", ".markdown"].iter().any(|ending| self.name.to_lowercase().ends_with(ending))
    }
}

/// The fields of a gate's form, in the order that they are asked.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Form(pub Vec<Field>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub param: Param,
}

/// What is wrong with one field.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FieldError {
    pub field: String,
    /// A sentence that names the field.
    pub why: String,
}

/// What one person has answered so far, in one chat or at a terminal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Draft {
    pub by: Actor,
    pub answers: Params,
}

impl Field {
    /// What someone replies to leave a field as it is.
    pub const SKIP: &str = "-";
    const MOST_CHARS: usize = 4000;

    pub fn label(&self) -> &str {
        self.param.description.as_deref().filter(|label| !label.trim().is_empty()).unwrap_or(&self.name)
    }

    /// Parses what was typed for this field. An empty answer counts as no answer.
    fn read(&self, typed: &str) -> Result<Value, FieldError> {
        let name = &self.name;
        let param = &self.param;
        let typed = text::showable(typed);
        let typed = typed.trim();
        // A choice or the default is taken exactly as it was offered, because parsing cannot produce every value: a
        // list's item may hold a comma.
        let offered = || param.choices.iter().chain(&param.default);
        let exact = offered().find(|value| as_typed(value).trim() == typed);
        // Case is ignored, because phones capitalise words.
        let alike: Vec<_> =
            param.choices.iter().filter(|each| as_typed(each).to_lowercase() == typed.to_lowercase()).collect();
        let read = match (exact, &alike[..]) {
            _ if typed.is_empty() => {
                param.unless_given().ok_or_else(|| format!("`{name}` is required: {}.", param.wanted()))
            }
            (Some(value), _) | (None, &[value]) => Ok(value.clone()),
            _ if typed.chars().count() > Self::MOST_CHARS => {
                Err(format!("`{name}` is too long. Keep it to {} characters.", Self::MOST_CHARS))
            }
            _ if typed.contains(crate::MASK) => Err(format!(
                "`{name}` holds a secret, and answers are shown and stored. Give it to the step in `secrets`."
            )),
            _ => param.read(name, typed),
        };
        read.map_err(|why| FieldError { field: name.clone(), why })
    }
}

impl Form {
    /// Whether the form has a required field.
    pub fn needs_answers(&self) -> bool {
        self.0.iter().any(|field| field.param.unless_given().is_none())
    }

    /// The first field that has no answer yet.
    pub fn next(&self, so_far: &Params) -> Option<&Field> {
        self.0.iter().find(|field| !so_far.contains_key(&field.name))
    }

    /// Parses a reply to one field's question. A reply with no text, such as a sticker, must not select the default.
    pub fn read_reply(&self, name: &str, reply: &str) -> Result<Value, FieldError> {
        let field = self.0.iter().find(|field| field.name == name).ok_or_else(|| self.unknown(name))?;
        match reply.trim() {
            "" => Err(FieldError { field: name.to_owned(), why: format!("That reply has no text for `{name}`.") }),
            Field::SKIP => field.read(""),
            typed => field.read(typed),
        }
    }

    fn unknown(&self, key: &str) -> FieldError {
        let hint = text::suggest(key, self.0.iter().map(|field| &field.name));
        FieldError {
            field: key.to_owned(),
            why: format!("This gate has no field `{}`. {hint}", text::one_line(key, 60)),
        }
    }

    /// Every field's value, or everything that is wrong.
    pub fn read(&self, given: &[(String, String)]) -> Result<Params, Vec<FieldError>> {
        // Case is ignored, because phones capitalise words.
        let answers_to =
            |name: &str| -> Vec<_> { given.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name)).collect() };
        let is_known = |key: &str| self.0.iter().any(|field| field.name.eq_ignore_ascii_case(key));
        let misfill = |field: &str, why| FieldError { field: field.to_owned(), why };
        let mut values = Params::new();
        let mut wrong = Vec::new();
        for field in &self.0 {
            let read = match answers_to(&field.name)[..] {
                [] => field.read(""),
                [(_, typed)] => field.read(typed),
                _ => Err(misfill(&field.name, format!("`{}` is given twice.", field.name))),
            };
            match read {
                Ok(value) => _ = values.insert(field.name.clone(), value),
                Err(why) => wrong.push(why),
            }
        }
        wrong.extend(given.iter().filter(|(key, _)| !is_known(key)).map(|(key, _)| self.unknown(key)));
        if wrong.is_empty() { Ok(values) } else { Err(wrong) }
    }
}
