//! Text whose references have been resolved, which can be written as a template or as an expression.

use std::collections::BTreeSet;

use loopbot_model::expr::paths;

use crate::template::{self, Template};

#[derive(Debug, Clone, PartialEq, Eq)]
enum Part {
    Text(String),
    Expression(String),
    /// Jinja with tags of its own.
    Jinja(String),
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Value(Vec<Part>);

impl Value {
    pub fn text(text: impl Into<String>) -> Self {
        Self(Some(text.into()).filter(|text| !text.is_empty()).map(Part::Text).into_iter().collect())
    }

    pub fn of(expression: impl Into<String>) -> Self {
        Self(vec![Part::Expression(expression.into())])
    }

    pub fn jinja(jinja: impl Into<String>) -> Self {
        Self(vec![Part::Jinja(jinja.into())])
    }

    pub fn then(mut self, more: Self) -> Self {
        for part in more.0 {
            match (self.0.last_mut(), part) {
                (Some(Part::Text(last)), Part::Text(text)) => *last += &text,
                (_, part) => self.0.push(part),
            }
        }
        self
    }

    /// Returns the value's text, if it is the same in every run.
    pub fn constant(&self) -> Option<&str> {
        match &self.0[..] {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(|(Part::Text(text) | Part::Expression(text) | Part::Jinja(text))| text.len()).sum()
    }

    /// Whether any expression in the value contains this text, such as `steps.`.
    pub fn reads(&self, name: &str) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Expression(code) | Part::Jinja(code) if code.contains(name)))
    }

    /// Guards each expression, so that it is empty rather than an error if it reads a step that has not been reached.
    pub fn if_its_steps_ran(&self) -> Self {
        let guard = |part: &Part| {
            let Part::Expression(code) = part else { return part.clone() };
            let read = paths(&format!("{{{{ {code} }}}}"));
            let ids: BTreeSet<_> = read
                .iter()
                .filter(|path| path.first().is_some_and(|root| root == "steps"))
                .filter_map(|path| path.get(1))
                .collect();
            let ran: Vec<_> = ids.into_iter().map(|id| format!("{} is defined", result(id))).collect();
            let code = if code.contains(" if ") { format!("({code})") } else { code.clone() };
            all(&ran).map_or_else(|| part.clone(), |ran| Part::Expression(format!("{code} if {ran} else ''")))
        };
        Self(self.0.iter().map(guard).collect())
    }

    pub fn template(&self) -> String {
        let mut template = Template::default();
        for part in &self.0 {
            match part {
                Part::Text(text) => template.text(text),
                Part::Expression(expression) => template.value(expression),
                Part::Jinja(jinja) => template.jinja(jinja),
            }
        }
        template.finish()
    }

    /// Returns the value as one operand of an expression, or `None` if only a template can spell it. Parts are not
    /// joined with `~`, because that writes null and booleans differently from a template.
    pub fn expression(&self) -> Option<String> {
        match &self.0[..] {
            [Part::Expression(code)] if code.contains(' ') => Some(format!("({code})")),
            [Part::Expression(code)] => Some(code.clone()),
            _ => self.constant().map(template::string),
        }
    }
}

/// Variables, in the order that they were first set.
#[derive(Debug, Default, Clone)]
pub struct Variables(Vec<(String, Value)>);

impl Variables {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    pub fn set(&mut self, name: &str, value: Value) {
        match self.0.iter_mut().find(|(known, _)| known == name) {
            Some((_, old)) => *old = value,
            None => self.0.push((name.into(), value)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }
}

/// The expression for a step's result.
pub fn result(id: &str) -> String {
    template::member("steps", id)
}

/// Joins conditions with `and`, adding brackets where they are needed. Returns `None` if there are no conditions.
pub fn all(conditions: &[String]) -> Option<String> {
    let operand = |each: &String| match conditions.len() > 1 && each.contains(" or ") {
        true => format!("({each})"),
        false => each.clone(),
    };
    (!conditions.is_empty()).then(|| conditions.iter().map(operand).collect::<Vec<_>>().join(" and "))
}

pub fn not(condition: &str) -> String {
    match condition.strip_prefix("not ") {
        Some(name) if !name.contains(' ') => name.into(),
        _ if condition.contains(' ') => format!("not ({condition})"),
        _ => format!("not {condition}"),
    }
}

/// Formats seconds as a manifest's duration, such as `90s`, `20m`, `2h` or `30d`.
pub fn duration(seconds: u64) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| seconds > 0 && seconds.is_multiple_of(*size)).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / size)
}

/// Reads a duration as Dagu writes it, such as `90m` or `2d12h`, in seconds.
pub fn parse_duration(written: &str) -> Option<u64> {
    written.split_inclusive(char::is_alphabetic).try_fold(0_u64, |sum, part| {
        let units = [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)];
        let (number, size) = units.into_iter().find_map(|(unit, size)| Some((part.strip_suffix(unit)?, size)))?;
        sum.checked_add(number.parse::<u64>().ok()?.checked_mul(size)?)
    })
}
