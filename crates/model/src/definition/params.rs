//! A loop's typed parameters.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Loop, OutputKind, Step, text, words};

pub type Params = BTreeMap<String, Value>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Param {
    pub kind: ParamKind,
    pub default: Option<Value>,
    /// Whether a param with no default may be left out. Its value is then null.
    pub is_optional: bool,
    pub description: Option<String>,
    /// The manifest's `enum`. Empty allows any value.
    pub choices: Vec<Value>,
    pub limits: Limits,
    #[serde(default)]
    pub typed: Typed,
}

/// What a person may type for a param. Its default is trusted like the rest of the manifest, and is not bound by this.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Typed {
    #[default]
    Anything,
    /// The value, or each item of a list, must match this regular expression.
    Matching(String),
    Nothing,
}

impl Typed {
    /// Says why a value may not be typed, and where to put it instead.
    fn vet(&self, name: &str, value: &Value) -> Result<(), String> {
        let instead = "Set it in the loop's manifest or in the config, where only an admin can change it.";
        let pattern = match self {
            Self::Anything => return Ok(()),
            Self::Nothing => return Err(format!("`{name}` cannot be typed. {instead}")),
            Self::Matching(pattern) => regex::Regex::new(pattern).map_err(|error| error.to_string())?,
        };
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        match items.iter().map(as_typed).find(|item| !pattern.is_match(item)) {
            Some(item) => Err(format!("`{}` cannot be typed for `{name}`. {instead}", text::one_line(&item, 60))),
            None => Ok(()),
        }
    }
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub minimum: Option<f64>,
    pub maximum: Option<f64>,
    /// Lengths are counted in characters.
    pub min_length: Option<u32>,
    pub max_length: Option<u32>,
    /// A regular expression that must match somewhere in the value.
    pub pattern: Option<String>,
}

impl Limits {
    /// Returns each limit in words, and whether the value keeps to it.
    fn each(&self, value: &Value) -> impl Iterator<Item = (String, bool)> {
        let number = value.as_f64();
        let text = value.as_str();
        let length = text.map(|text| u32::try_from(text.chars().count()).unwrap_or(u32::MAX));
        let matches =
            |pattern| text.is_none_or(|text| regex::Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(text)));
        let all = [
            self.minimum.map(|least| (format!("at least {least}"), number.is_none_or(|number| number >= least))),
            self.maximum.map(|most| (format!("at most {most}"), number.is_none_or(|number| number <= most))),
            self.min_length
                .map(|least| (format!("at least {least} long"), length.is_none_or(|length| length >= least))),
            self.max_length.map(|most| (format!("at most {most} long"), length.is_none_or(|length| length <= most))),
            self.pattern.as_deref().map(|pattern| (format!("matching {pattern}"), matches(pattern))),
        ];
        all.into_iter().flatten()
    }

    pub fn allow(&self, value: &Value) -> bool {
        self.each(value).all(|(_, is_kept)| is_kept)
    }
}

words! {
    #[derive(JsonSchema)]
    ParamKind {
        String = "string",
        Integer = "integer",
        Number = "number",
        Boolean = "boolean",
        /// Of strings. Typed with commas: `mounts=/,/var`.
        List = "list",
    }
}

impl ParamKind {
    pub fn accepts(self, value: &Value) -> bool {
        match self {
            Self::String => value.is_string(),
            Self::Integer => value.is_i64(),
            Self::Number => value.is_number(),
            Self::Boolean => value.is_boolean(),
            Self::List => value.as_array().is_some_and(|items| items.iter().all(Value::is_string)),
        }
    }

    /// What a value of this kind looks like, for an error message.
    pub fn example(self) -> &'static str {
        match self {
            Self::String => "text",
            Self::Integer => "a whole number, such as 90",
            Self::Number => "a number, such as 1.5",
            Self::Boolean => "true or false",
            Self::List => "a list of words",
        }
    }

    fn read(self, typed: &str) -> Option<Value> {
        match self {
            Self::String => Some(typed.into()),
            Self::Integer => typed.parse::<i64>().ok().map(Value::from),
            Self::Number => Self::Integer
                .read(typed)
                .or_else(|| typed.parse().ok().and_then(serde_json::Number::from_f64).map(Value::Number)),
            Self::Boolean => match typed.to_lowercase().as_str() {
                "true" | "yes" | "on" => Some(true.into()),
                "false" | "no" | "off" => Some(false.into()),
                _ => None,
            },
            Self::List => Some(typed.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()),
        }
    }
}

impl Param {
    /// Returns the param's value if nobody gives one, or `None` if the param is required.
    pub fn unless_given(&self) -> Option<Value> {
        self.default.clone().or(self.is_optional.then_some(Value::Null))
    }

    /// Describes a valid value, such as "a whole number, at least 1, at most 50".
    pub fn wanted(&self) -> String {
        if !self.choices.is_empty() {
            return format!("one of {}", text::list(self.choices.iter().map(as_typed), 30));
        }
        let limits: Vec<_> = self.limits.each(&Value::Null).map(|(words, _)| words).collect();
        // The example is left out, because it may be outside the limits.
        match self.kind.example().split(',').next().filter(|_| !limits.is_empty()) {
            Some(kind) => format!("{kind}, {}", limits.join(", ")),
            None => self.kind.example().to_owned(),
        }
    }

    pub fn read(&self, name: &str, typed: &str) -> Result<Value, String> {
        let shown = text::one_line(typed, 60);
        let value = self.kind.read(typed).filter(|value| self.limits.allow(value));
        // A pattern explains little, so the description comes with it.
        let about = self.description.as_ref().filter(|_| self.limits.pattern.is_some());
        let about = about.map(|words| format!(" {words}")).unwrap_or_default();
        let value = value.ok_or_else(|| format!("`{name}` must be {}, not `{shown}`.{about}", self.wanted()))?;
        if self.choices.is_empty() || self.choices.iter().any(|choice| same(choice, &value)) {
            return Ok(value);
        }
        Err(format!("`{name}` cannot be `{shown}`. {}", text::suggest(typed, self.choices.iter().map(as_typed))))
    }
}

impl Loop {
    /// Every param's value, from what someone typed and the defaults.
    pub fn read_params(&self, given: &[(String, String)]) -> Result<Params, String> {
        let mut values = Params::new();
        for (typed_name, typed) in given {
            // Case is ignored, because phones capitalise words.
            let loosely = || self.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(typed_name));
            let Some((name, param)) = self.params.get_key_value(typed_name).or_else(loosely) else {
                let hint = text::suggest(typed_name, self.params.keys());
                return Err(format!("{} has no param `{}`. {hint}", self.name, text::one_line(typed_name, 60)));
            };
            let value = param.read(name, typed)?;
            param.typed.vet(name, &value)?;
            if values.insert(name.clone(), value).is_some() {
                return Err(format!("`{name}` is given twice. Give it once."));
            }
        }
        for (name, param) in &self.params {
            if !values.contains_key(name) {
                let missing = || format!("{} needs `{name}=...`: {}.", self.name, param.wanted());
                values.insert(name.clone(), param.unless_given().ok_or_else(missing)?);
            }
        }
        Ok(values)
    }

    /// The values that are not the defaults, as `key=value`.
    pub fn unusual_params(&self, values: &Params) -> Vec<String> {
        self.typed_params(values).into_iter().map(|(name, value)| format!("{name}={value}")).collect()
    }

    /// Whether a value other than its default may reach one of the loop's inspections.
    pub fn inspects_unusually(&self, values: &Params) -> bool {
        !self.typed_params(values).iter().all(|(name, _)| self.only_plans_read(name))
    }

    /// The values that can reach an inspection.
    pub fn inspected_params<'a>(&self, values: &'a Params) -> BTreeMap<&'a String, &'a Value> {
        values.iter().filter(|(name, _)| !self.only_plans_read(name)).collect()
    }

    fn only_plans_read(&self, param: &str) -> bool {
        let path = format!("params.{param}");
        let readers: Vec<_> = self.all_steps().into_iter().filter(|step| step.reads().touch(&path)).collect();
        let plans = |step: &&Step| step.as_task().is_some_and(|task| task.output == Some(OutputKind::Plan));
        let is_for_all = self.env.values().any(|template| template.references().touch(&path));
        !is_for_all && !readers.is_empty() && readers.iter().all(plans)
    }

    /// Returns the values that differ from the defaults, as someone would type them.
    pub fn typed_params(&self, values: &Params) -> Vec<(String, String)> {
        let usual = |name: &str, value| {
            self.params.get(name).and_then(Param::unless_given).is_some_and(|default| same(&default, value))
        };
        let unusual = values.iter().filter(|(name, value)| !usual(name, value));
        unusual.map(|(name, value)| (name.clone(), as_typed(value))).collect()
    }
}

/// Compares two values, and treats `2` and `2.0` as equal.
fn same(a: &Value, b: &Value) -> bool {
    a == b || (a.is_number() && a.as_f64() == b.as_f64())
}

/// A value as someone would type it after `key=`.
pub fn as_typed(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_typed).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}
