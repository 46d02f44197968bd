//! Reads params in each way that Dagu lets them be written. It reads forms too, because they are JSON Schemas, as some
//! params are.

use std::path::Path;

use loopbot_manifest::yaml;
use loopbot_model::text;

use super::command::substitution;
use super::policy::flag;
use super::scope::Reference;
use super::version::Version;
use crate::Source;
use crate::notes::Notes;
use crate::read::{Field, Keys, Unknown};
use crate::template::is_identifier;
use crate::write::{Map, Yaml};

#[derive(Clone)]
pub struct Param {
    pub name: String,
    pub is_text: bool,
    pub is_positional: bool,
    pub is_required: bool,
    pub default: Option<Yaml>,
    /// The manifest keys that give the param's type and limits.
    keys: Map,
    description: Option<String>,
}

impl Param {
    pub fn text(name: &str, default: Option<&str>) -> Self {
        let keys = Map::short().with("type", "string");
        let default = default.map(Yaml::from);
        Self {
            name: name.into(),
            is_text: true,
            is_positional: false,
            is_required: false,
            default,
            keys,
            description: None,
        }
    }

    pub fn limit_typing(self, notes: &Notes) -> Self {
        let is_free_text = self.is_text && self.keys.get("enum").is_none();
        Self { keys: self.keys.maybe("typed", notes.typed(&self.name).filter(|_| is_free_text)), ..self }
    }

    pub fn write_all(params: &[Self]) -> Map {
        params.iter().fold(Map::new(), |all, param| {
            let is_optional = param.default.is_none() && !param.is_required;
            let keys = param.keys.clone().maybe("default", param.default.clone());
            let keys = keys.maybe("required", is_optional.then_some(false));
            all.with(&param.name, keys.maybe("description", param.description.as_ref()))
        })
    }

    /// Reads a param from the keys that a typed param and a schema's property have in common.
    fn typed(name: &str, keys: &Keys<'_>) -> Option<Self> {
        let kinds = ["string", "integer", "number", "boolean"];
        let kind = keys.get("type").map_or(Some("string"), |kind| kind.one_of(&kinds)).unwrap_or("string");
        let mut written = Map::short().with("type", kind);
        let labelled = keys.get("oneOf").and_then(Field::list).unwrap_or_default().into_iter().filter_map(constant);
        let choices = keys.get("enum").and_then(Field::list).unwrap_or_default().into_iter().chain(labelled);
        written = written.unless_empty("enum", choices.filter_map(|each| of_kind(kind, each)).collect::<Vec<_>>());
        for key in ["minimum", "maximum"] {
            written = written.maybe(key, keys.get(key).and_then(Field::number));
        }
        for (key, other) in [("min_length", "minLength"), ("max_length", "maxLength")] {
            written = written.maybe(key, keys.get(key).or(keys.get(other)).and_then(Field::count));
        }
        written = written.maybe("pattern", keys.get("pattern").and_then(pattern));
        let labels = ["title", "description"].map(|key| keys.get(key).and_then(Field::text));
        let description = Some(labels.into_iter().flatten().map(str::trim).collect::<Vec<_>>().join(": "));
        Some(Self {
            is_text: kind == "string",
            default: keys.get("default").and_then(|default| of_kind(kind, default)),
            keys: written,
            description: description.filter(|words| !words.is_empty()),
            ..Self::text(name, None)
        })
    }
}

fn pattern(field: Field<'_>) -> Option<&str> {
    let text = field.text()?;
    if regex::Regex::new(text).is_ok() { Some(text) } else { field.must_be("a regular expression with no look-around") }
}

/// The value of one choice in a `oneOf`.
fn constant(choice: Field<'_>) -> Option<Field<'_>> {
    let keys = choice.keys("a choice", Unknown::Matters)?;
    if let Some(label) = keys.get("title").or(keys.get("description")) {
        label.differs("A choice is shown by its value, without its label.");
    }
    let (_, _, value) = (keys.get("description"), keys.get("type"), keys.require("const"));
    keys.finish();
    value
}

fn of_kind(kind: &str, value: Field) -> Option<Yaml> {
    let text = value.text()?;
    match kind {
        "integer" => text
            .parse::<i64>()
            .ok()
            .map(|whole| Yaml::Bare(whole.to_string()))
            .or_else(|| value.must_be("a whole number")),
        "number" => value.number().map(Yaml::from),
        "boolean" => {
            text.to_lowercase().parse::<bool>().ok().map(Yaml::from).or_else(|| value.must_be("`true` or `false`"))
        }
        _ => Some(text.into()),
    }
}

/// Returns the name if it is valid for a variable, and refuses it otherwise.
pub fn variable<'n>(name: &'n str, at: Field) -> Option<&'n str> {
    if !is_identifier(name) || name.starts_with("LOOP_") {
        let help = "Rename it: use letters, digits and `_`, with neither a digit nor `LOOP_` first.";
        at.notes.refuse(at.key_span, format!("`{}` cannot be the name of a variable", text::one_line(name, 60)), help);
        return None;
    }
    Some(name)
}

/// Reads a flat object schema as a list of fields.
pub fn form(field: Field) -> Option<Vec<Param>> {
    let keys = field.keys(format!("`{}`", field.key), Unknown::Matters)?;
    keys.get("type").and_then(|kind| kind.one_of(&["object"]));
    for label in ["$schema", "$id", "title", "description"] {
        keys.get(label);
    }
    if flag(&keys, "additionalProperties") {
        field.differs("Only the fields that are listed can be given, whatever `additionalProperties` says.");
    }
    let property = |property: Field| {
        let keys = property.keys(format!("the field `{}`", property.key), Unknown::Matters)?;
        let param = Param::typed(variable(property.key, property)?, &keys);
        keys.finish();
        param
    };
    let properties = keys.get("properties").and_then(Field::entries).unwrap_or_default();
    let mut fields: Vec<_> = properties.into_iter().filter_map(property).collect();
    require(&mut fields, keys.get("required"));
    keys.finish();
    Some(fields)
}

pub fn require(fields: &mut [Param], names: Option<Field>) {
    for item in names.map(Field::one_or_many).unwrap_or_default() {
        let Some(name) = item.text() else { continue };
        match fields.iter_mut().find(|field| field.name == name) {
            Some(field) => field.is_required = true,
            None => item.refuse(
                format!("`{name}` is required, but is not a field"),
                text::suggest(name, fields.iter().map(|field| &field.name)),
            ),
        }
    }
}

/// How a param gets its value in a run that does not give it one.
pub enum Computed<'a> {
    Eval(Field<'a>),
    /// A default that holds a command or a reference, and the place where it is written.
    Default(Field<'a>, String),
}

/// The params, each with the way to compute it if it has one.
pub type Params<'a> = Vec<(Param, Option<Computed<'a>>)>;

pub fn read<'a>(field: Field<'a>, source: &Source, version: Version) -> Params<'a> {
    let mut params = as_written(field, source);
    for (param, computed) in params.iter_mut().filter(|(_, computed)| computed.is_none()) {
        let Some(Yaml::Text(default)) = &param.default else { continue };
        let at = Field { key_span: field.notes.narrow(field.span(), default), ..field };
        let places = || default.match_indices(['$', '`']).map(|(start, _)| &default[start..]);
        let has_command = places().any(|rest| substitution(rest).is_some());
        let is_one_command = substitution(default).is_some_and(|(length, _)| length == default.len());
        let is_named = |it: Reference| !it.name.starts_with(|c: char| c.is_ascii_digit());
        // Dagu 1 worked out every default. Later versions do not, so backquotes among other words may be prose.
        if has_command && !is_one_command && version == Version::Recent {
            at.differs(format!(
                "The command in the default of `{}` stays text. To have it run, write it in the param's `eval`.",
                param.name
            ));
        } else if has_command || places().filter_map(Reference::starting).any(is_named) {
            *computed = Some(Computed::Default(at, default.clone()));
            (param.default, param.is_required) = (None, false);
        }
    }
    params
}

fn as_written<'a>(field: Field<'a>, source: &Source) -> Params<'a> {
    let plain = |params: Option<Vec<Param>>| params.into_iter().flatten().map(|param| (param, None)).collect();
    if under(field, "schema").is_some_and(|schema| schema.is_map() || schema.spelled().is_some_and(is_file)) {
        return plain(with_values(field, source));
    }
    if under(field, "properties").is_some_and(Field::is_map) {
        return plain(form(field));
    }
    let mut params = Params::new();
    for item in field.one_or_many() {
        let entries = if item.is_map() { item.entries().unwrap_or_default() } else { Vec::new() };
        if field.is_list() && entries.len() > 1 && under(item, "name").is_some() {
            params.extend(definition(item));
        } else if item.is_map() {
            let pair = |entry: Field| Some((Param::text(variable(entry.key, entry)?, Some(entry.text()?)), None));
            params.extend(entries.into_iter().filter_map(pair));
        } else {
            for word in words(item, field.is_list()).unwrap_or_default() {
                let param = match word.split_once('=').filter(|(name, _)| !name.contains([' ', '/', '?'])) {
                    Some((name, value)) if !name.starts_with('-') => {
                        variable(name, item).map(|name| Param::text(name, Some(value)))
                    }
                    _ => Some(Param {
                        is_positional: true,
                        ..Param::text(&format!("arg{}", params.len() + 1), Some(&word))
                    }),
                };
                params.extend(param.map(|param| (param, None)));
            }
        }
    }
    for (at, (param, _)) in params.iter().enumerate() {
        if params[..at].iter().any(|(other, _)| other.name == param.name) {
            field.refuse(format!("the param `{}` is given twice", param.name), "Keep one.");
        }
    }
    params
}

fn under<'a>(field: Field<'a>, key: &str) -> Option<Field<'a>> {
    field.is_map().then(|| field.entries())??.into_iter().find(|entry| entry.key == key)
}

fn is_file(name: &str) -> bool {
    name.contains('/') || [".json", ".yaml", ".yml"].iter().any(|ending| name.ends_with(ending))
}

/// Splits the text into params. An item of a list stays whole, even with spaces, unless it has quotes or a second `=`.
fn words(item: Field, is_in_list: bool) -> Option<Vec<String>> {
    let text = item.text()?;
    if is_in_list && !text.contains('"') && text.matches('=').count() < 2 {
        return Some(vec![text.into()]);
    }
    if text.contains("='") {
        item.warn("single quotes do not group a param's words, and are part of its value", "Use double quotes.");
    }
    // Only double quotes and backquotes group, and nothing starts a comment.
    let mut words = vec![None::<String>];
    let mut is_quoted = false;
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        if c.is_whitespace() && !is_quoted {
            words.push(None);
            continue;
        }
        let word = words.last_mut()?.get_or_insert_default();
        match c {
            '"' => is_quoted = !is_quoted,
            '`' if !is_quoted && chars.clone().any(|next| next == '`') => {
                word.extend([c].into_iter().chain(chars.by_ref().take_while(|next| *next != '`')).chain([c]));
            }
            '\\' if is_quoted => word.push(chars.next_if(|next| matches!(next, '"' | '\\')).unwrap_or(c)),
            c => word.push(c),
        }
    }
    if is_quoted {
        item.refuse("a `\"` in `params` is never closed", "Close it.");
    }
    Some(words.into_iter().flatten().collect())
}

fn definition(item: Field<'_>) -> Option<(Param, Option<Computed<'_>>)> {
    let keys = item.keys("a param", Unknown::Matters)?;
    let name = keys.require("name")?;
    let mut param = Param::typed(variable(name.words()?, name)?, &keys)?;
    let eval = keys.get("eval").filter(|eval| eval.words().is_some());
    param.is_required = flag(&keys, "required") && eval.is_none();
    keys.finish();
    Some((param, eval.map(Computed::Eval)))
}

/// Reads params that are written as `{ schema, values }`.
fn with_values(field: Field, source: &Source) -> Option<Vec<Param>> {
    let keys = field.keys("`params`", Unknown::Matters)?;
    let schema = keys.require("schema")?;
    let mut params = if schema.is_map() { form(schema)? } else { schema_file(schema, source)? };
    for value in keys.get("values").and_then(Field::entries).unwrap_or_default() {
        match params.iter_mut().find(|param| param.name == value.key) {
            Some(param) => {
                let kind = if let Some(Yaml::Text(kind)) = param.keys.get("type") { kind } else { "string" };
                param.default = of_kind(kind, value);
            }
            None => params.push(Param::text(variable(value.key, value)?, Some(value.text()?))),
        }
    }
    keys.finish();
    Some(params)
}

fn schema_file(named: Field, source: &Source) -> Option<Vec<Param>> {
    let name = named.text()?;
    let help = "Put the schema beside the workflow, or write it in `params`.";
    let text =
        (source.neighbour)(name).map_err(|why| named.refuse(format!("cannot read `{name}`: {why}"), help)).ok()?;
    let notes = Notes::new(Path::new(name), &text);
    let tree = notes.with_problems(yaml::parse);
    let params = tree.and_then(|tree| form(Field { key: "schema", ..Field::root(&tree, &notes) }));
    notes.forward_to(name, named);
    params
}
