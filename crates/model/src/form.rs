//! What a gate shows and asks for besides its question: frozen files, and typed fields.

use serde::{Deserialize, Serialize};

use crate::{Param, Params, text};

/// A file of the run's folder, as it was when its gate opened.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    pub name: String,
    /// As it is, so it may hold what no chat can show. `None` if there was no such file.
    pub text: Option<String>,
}

impl Artifact {
    /// For all of one gate's. Every byte goes on its card.
    pub const MOST_BYTES: usize = 100_000;

    pub fn is_markdown(&self) -> bool {
        [".md", ".markdown"].iter().any(|ending| self.name.to_lowercase().ends_with(ending))
    }
}

/// In the order that they are asked.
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
pub struct Misfill {
    pub field: String,
    /// A sentence that names the field.
    pub why: String,
}

impl Field {
    /// What someone replies to leave a field as it is.
    pub const SKIP: &str = "-";

    /// An empty answer is none.
    pub fn read(&self, typed: &str) -> Result<serde_json::Value, Misfill> {
        let (name, param) = (&self.name, &self.param);
        let read = match typed.trim() {
            "" => param.unless_given().ok_or_else(|| format!("`{name}` is required: {}.", param.wanted())),
            typed => param.read(name, &text::showable(typed)),
        };
        read.map_err(|why| Misfill { field: name.clone(), why })
    }
}

impl Form {
    /// Whether an approval must say anything.
    pub fn needs_answers(&self) -> bool {
        self.0.iter().any(|field| field.param.unless_given().is_none())
    }

    /// Every field's value, or everything that is wrong.
    pub fn read(&self, given: &[(String, String)]) -> Result<Params, Vec<Misfill>> {
        // Phones capitalise words.
        let answers_to =
            |name: &str| -> Vec<_> { given.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name)).collect() };
        let misfill = |field: &str, why| Misfill { field: field.to_owned(), why };
        let (mut values, mut wrong) = (Params::new(), Vec::new());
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
        for (key, _) in given.iter().filter(|(key, _)| !self.0.iter().any(|field| field.name.eq_ignore_ascii_case(key)))
        {
            let hint = text::suggest(key, self.0.iter().map(|field| &field.name));
            wrong.push(misfill(key, format!("This gate has no field `{}`. {hint}", text::one_line(key, 60))));
        }
        if wrong.is_empty() { Ok(values) } else { Err(wrong) }
    }
}
