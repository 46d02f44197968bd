//! Jinja conditions and templates. A value that passes through one is never evaluated again.

mod references;
mod shell;
mod typed;
mod untrusted;

use std::borrow::Cow;
use std::sync::LazyLock;

use minijinja::machinery::{Instruction, get_compiled_template};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::{MASK, redact, text};

pub use references::{References, paths};
pub(crate) use shell::quoted;
pub use typed::vars_before;
pub use untrusted::{ABOUT_UNTRUSTED_DATA, untrusted};

static JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = Environment::new();
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja.set_fuel(Some(1_000_000));
    jinja.set_debug(true); // so that release builds name the undefined value too
    jinja.set_auto_escape_callback(|_| AutoEscape::None);
    jinja.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().expect("the default syntax is valid"));
    jinja.set_formatter(|out, state, value| minijinja::escape_formatter(out, state, &for_a_shell(value)?));
    jinja.add_filter("lines", lines);
    jinja.add_filter("masked", |value: Value| value);
    jinja.add_test("matching", matching);
    jinja
});

/// Matches a value that is only counted, or that the manifest accepts in its stored form with `| masked`.
static NOT_ACTED_ON: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?<before>[{(,=<>~+-]\s*|\b(?:and|or|not|if|else)\s+)\w(?:[\w.]|\[['"]?[\w.-]+['"]?\])*\s*\|\s*(?:masked|length|count)\b"#).expect("the pattern is valid")
});

/// Spells a value as JSON does, because scripts expect that rather than Python's spelling.
fn for_a_shell(value: &Value) -> Result<Value, Error> {
    match value.kind() {
        ValueKind::None => Ok(Value::from("")),
        ValueKind::Bool | ValueKind::Seq | ValueKind::Map => serde_json::to_string(value)
            .map(Value::from)
            .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string())),
        _ => Ok(value.clone()),
    }
}

/// Puts each item on a line of its own. Unlike `join`, this does not take a lone string apart.
fn lines(value: Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::Undefined => Err(Error::from(ErrorKind::UndefinedError)),
        ValueKind::Seq | ValueKind::Iterable => {
            Ok(value.try_iter()?.map(|item| item.to_string()).collect::<Vec<_>>().join("\n"))
        }
        _ => Ok(for_a_shell(&value)?.to_string()),
    }
}

fn matching(value: Value, pattern: &str) -> Result<bool, Error> {
    let invalid = |_| Error::new(ErrorKind::InvalidOperation, format!("`{pattern}` is not a regular expression"));
    let pattern = Regex::new(pattern).map_err(invalid)?;
    match value.kind() {
        ValueKind::Undefined => Err(Error::from(ErrorKind::UndefinedError)),
        _ => Ok(pattern.is_match(&for_a_shell(&value)?.to_string())),
    }
}

fn explain(error: Error) -> String {
    match error.detail() {
        Some(detail) => format!("{}: {detail}", error.kind()),
        None => error.kind().to_string(),
    }
}

/// How a stored value may differ from what a step printed or a webhook sent.
#[derive(Clone, Copy)]
enum Alteration {
    Masked,
    NotUtf8,
    Rounded,
}

impl Alteration {
    fn of_text(text: &str) -> Option<Self> {
        let not_utf8 = text.contains(char::REPLACEMENT_CHARACTER).then_some(Self::NotUtf8);
        text.contains(MASK).then_some(Self::Masked).or(not_utf8)
    }

    /// The JSON parser turns a whole number that does not fit 64 bits into the nearest float.
    fn of_number(number: &serde_json::Number) -> Option<Self> {
        let is_huge = |float: f64| float >= u64::MAX as f64 || float <= i64::MIN as f64;
        (number.is_f64() && number.as_f64().is_some_and(is_huge)).then_some(Self::Rounded)
    }

    fn cause_and_fix(self) -> String {
        let otherwise = "hand such data on in a file in the run's folder, or add `| masked` if the step only shows it";
        match self {
            Self::Masked => {
                format!(
                    "holds a secret, which is stored only as `{MASK}`; give a step its secrets in `secrets`, {otherwise}"
                )
            }
            Self::NotUtf8 => format!("held bytes that are not UTF-8, which are stored as U+FFFD; {otherwise}"),
            Self::Rounded => {
                format!("is a number beyond 64 bits, which is stored rounded; print it as a string, {otherwise}")
            }
        }
    }
}

/// The values that expressions may name.
pub struct Scope {
    values: Value,
    /// The dotted names of the values that are not stored as they were printed, and how they differ.
    altered: Vec<(String, Alteration)>,
    /// The params that a person has typed.
    typed: Vec<String>,
}

impl Scope {
    pub fn new(values: &serde_json::Value) -> Self {
        Self { values: Value::from(Serde(values)), altered: Vec::new(), typed: Vec::new() }
    }

    pub fn with_typed(self, typed: Vec<String>) -> Self {
        Self { typed, ..self }
    }

    /// Adds the names of a larger scope, which is costly to build and so is shared. This scope's own names win.
    pub fn over(mut self, shared: &Self) -> Self {
        self.values = minijinja::value::merge_maps([shared.values.clone(), self.values]);
        self.altered.extend(shared.altered.iter().cloned());
        self
    }

    /// Rewrites the source of an expression so that typed params win over the hosts' vars.
    fn source<'s>(&self, source: &'s str) -> Cow<'s, str> {
        typed::prefer_typed(source, &self.typed)
    }

    /// Records which values in `data` were altered, so that no expression acts on them. `name` is the name of `data` in
    /// the scope.
    pub fn note_alterations(&mut self, name: &str, data: &serde_json::Value) {
        use serde_json::Value::{Array, Number, Object, String};
        let named = |how| (name.to_owned(), how);
        match data {
            String(text) => self.altered.extend(Alteration::of_text(text).map(named)),
            Number(number) => self.altered.extend(Alteration::of_number(number).map(named)),
            Array(items) => {
                items.iter().enumerate().for_each(|(at, item)| self.note_alterations(&format!("{name}.{at}"), item));
            }
            Object(fields) => {
                for (key, field) in fields {
                    let name = format!("{name}.{key}");
                    match Alteration::of_text(key) {
                        Some(how) => self.altered.push((name, how)),
                        None => self.note_alterations(&name, field),
                    }
                }
            }
            _ => {}
        }
    }

    /// Refuses a template that reads an altered value. Only the values for which `matters` is true count.
    fn refuse_altered(&self, template: &str, matters: impl Fn(&str) -> bool) -> Result<(), String> {
        if self.altered.is_empty() {
            return Ok(());
        }
        let read = References::of(&NOT_ACTED_ON.replace_all(template, "${before}0"));
        match self.altered.iter().find(|(name, _)| read.touch(name) && matters(name)) {
            Some((name, how)) => Err(format!("`{}` {}", text::one_line(name, 120), how.cause_and_fix())),
            None => Ok(()),
        }
    }
}

/// An expression that must come out as true or false.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Condition(String);

/// Text with `{{ ... }}` in it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Template(String);

/// Refuses unknown filters, tests and methods. Jinja looks them up only when it reaches them, which could be hours into
/// a run.
fn check(template: &str) -> Result<(), String> {
    let parsed = JINJA.template_from_str(template).map_err(explain)?;
    let instructions = &get_compiled_template(&parsed).instructions;
    let mut state = JINJA.empty_state();
    let is = |kind, error: Option<Error>| error.is_some_and(|error| error.kind() == kind);
    for instruction in (0..).map_while(|index| instructions.get(index)) {
        match instruction {
            Instruction::ApplyFilter(name, ..) if is(ErrorKind::UnknownFilter, state.apply_filter(name, &[]).err()) => {
                return Err(format!("there is no filter `{name}`"));
            }
            Instruction::PerformTest(name, ..) if is(ErrorKind::UnknownTest, state.perform_test(name, &[]).err()) => {
                return Err(format!("there is no test `{name}`"));
            }
            Instruction::CallMethod(name, _) if !matches!(*name, "cycle" | "changed") => {
                return Err(format!("values have no method `{name}()`; use a filter, as in `value | trim`"));
            }
            _ => {}
        }
    }
    Ok(())
}

impl Condition {
    /// Takes the bare expression, or one wrapped in `{{ }}`.
    pub fn parse(source: &str) -> Result<Self, String> {
        let source = source.trim();
        let bare = source.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).unwrap_or(source).trim();
        JINJA.compile_expression_owned(bare.to_owned()).map_err(explain)?;
        let condition = Self(bare.to_owned());
        check(&condition.as_template())?;
        Ok(condition)
    }

    pub fn source(&self) -> &str {
        &self.0
    }

    pub fn references(&self) -> References {
        References::of(&self.as_template())
    }

    pub fn holds(&self, scope: &Scope) -> Result<bool, String> {
        self.refuse_altered(scope)?;
        match self.evaluate(scope)? {
            value if value.kind() == ValueKind::Bool => Ok(value.is_true()),
            value if value.is_undefined() => Err("it names a value that does not exist".into()),
            value => Err(format!("it gives a {}, not true or false; compare it with something", value.kind())),
        }
    }

    /// For `for_each`, where the expression gives a list rather than true or false. An item that has been masked is
    /// refused only where it is read, unless a filter may have hidden the mask.
    pub fn list(&self, scope: &Scope) -> Result<Vec<serde_json::Value>, String> {
        if self.0.contains('|') {
            self.refuse_altered(scope)?;
        }
        match self.evaluate(scope)? {
            value if value.is_undefined() => Err("it names a value that does not exist".into()),
            value if matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) => {
                let items = value.try_iter().map_err(explain)?;
                items.map(|item| serde_json::to_value(item).map_err(|error| error.to_string())).collect()
            }
            value => Err(format!("it gives a {}, not a list", value.kind())),
        }
    }

    fn evaluate(&self, scope: &Scope) -> Result<Value, String> {
        let source = scope.source(&format!("({})", self.0)).into_owned();
        JINJA.compile_expression_owned(source).and_then(|parsed| parsed.eval(scope.values.clone())).map_err(explain)
    }

    /// Refuses a condition that reads an altered value. A field that the condition never names does not count, so it
    /// can pick from a list by one field while another is masked.
    fn refuse_altered(&self, scope: &Scope) -> Result<(), String> {
        let is_named = |field: &str| {
            field.parse::<usize>().is_ok() || Alteration::of_text(field).is_some() || self.0.contains(field)
        };
        scope.refuse_altered(&self.as_template(), |name| name.rsplit('.').next().is_some_and(is_named))
    }

    fn as_template(&self) -> String {
        format!("{{{{ {} }}}}", self.0)
    }
}

impl Template {
    pub fn parse(source: &str) -> Result<Self, String> {
        check(source).map(|()| Self(source.to_owned()))
    }

    pub fn source(&self) -> &str {
        &self.0
    }

    pub fn references(&self) -> References {
        References::of(&self.0)
    }

    pub fn render(&self, scope: &Scope) -> Result<String, String> {
        scope.refuse_altered(&self.0, |_| true)?;
        JINJA.render_str(&scope.source(&self.0), scope.values.clone()).map_err(explain)
    }

    /// Renders words that nothing acts on, so they may hold a value that is stored masked.
    pub fn render_words(&self, scope: &Scope) -> Result<String, String> {
        let rendered = JINJA.render_str(&scope.source(&self.0), scope.values.clone()).map_err(explain)?;
        Ok(redact(text::without_escapes(&rendered).trim()))
    }

    /// Renders the template for people to read, with secrets masked.
    pub fn render_to_show(&self, scope: &Scope) -> Result<String, String> {
        let rendered = JINJA.render_str(&scope.source(&self.0), scope.redacted()?).map_err(explain)?;
        Ok(redact(&text::without_escapes(&rendered)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(source: &str) -> Result<String, String> {
        let values = json!({"v": {"text": "{{ 7*7 }} <&>", "yes": true, "list": ["a", "b"], "nothing": null}});
        Template::parse(source)?.render(&Scope::new(&values))
    }

    #[test]
    fn a_value_is_never_evaluated_or_escaped() {
        assert_eq!(render("{{ v.text }}\n").unwrap(), "{{ 7*7 }} <&>\n");
    }

    #[test]
    fn values_are_spelled_for_scripts() {
        assert_eq!(render("{{ v.yes }} {{ v.list }} [{{ v.nothing }}]").unwrap(), r#"true ["a","b"] []"#);
        assert_eq!(render("{{ v.list | lines }}|{{ 'nginx' | lines }}").unwrap(), "a\nb|nginx");
    }

    #[test]
    fn a_missing_value_is_an_error_unless_it_has_a_default() {
        assert!(render("{{ v.nope }}").unwrap_err().contains("undefined"));
        assert!(render("{{ v.nope | lines }}").unwrap_err().contains("undefined"));
        assert_eq!(render("{{ v.nope | default(3) }}").unwrap(), "3");
    }

    #[test]
    fn unknown_filters_tests_and_methods_are_refused_before_a_run() {
        assert_eq!(Condition::parse("a | lenght == 0").unwrap_err(), "there is no filter `lenght`");
        assert_eq!(Condition::parse("a is defiend").unwrap_err(), "there is no test `defiend`");
        assert!(Template::parse("{{ a.strip() }}").unwrap_err().contains("no method `strip()`"));
    }

    #[test]
    fn matching_searches_for_a_pattern() {
        let scope = Scope::new(&json!({"text": "one\ntwo", "count": 12}));
        let holds = |source| Condition::parse(source)?.holds(&scope);
        assert_eq!(holds("text is matching('(?m)^two$') and count is matching('^1')"), Ok(true));
        assert_eq!(holds("text is matching('^two')"), Ok(false));
        assert!(holds("text is matching('(')").unwrap_err().contains("not a regular expression"));
        assert!(holds("nope is matching('')").unwrap_err().contains("undefined"));
    }

    #[test]
    fn a_masked_value_can_be_shown_but_not_acted_on() {
        let body = json!({"list": [{"code": "work[secret]"}], "url": "pg://app:hunter2@db"});
        let mut scope = Scope::new(&json!({"body": body}));
        scope.note_alterations("body", &body);
        let template = |source| Template::parse(source).unwrap();
        for source in ["{{ body }}", "{{ body.list[0].code | upper }}"] {
            assert!(template(source).render(&scope).unwrap_err().contains("`body.list.0.code` holds a secret"));
        }
        assert!(Condition::parse("body.list[0].code == 'workshop'").unwrap().holds(&scope).is_err());
        assert_eq!(template("{{ body.url }}").render(&scope).unwrap(), "pg://app:hunter2@db");
        assert_eq!(
            template("{{ body.list[0].code | masked }} {{ body.list | length }}").render(&scope).unwrap(),
            "work[secret] 1"
        );
        assert!(template("{{ body.list | list | length }} {{ body.list[0].code }}").render(&scope).is_err());
        let condition = |source| Condition::parse(source).unwrap();
        assert_eq!(condition("body.list | selectattr('size', 'defined') | list == []").holds(&scope), Ok(true));
        assert!(condition("body.list").list(&scope).is_ok());
        assert!(condition("body.list | map(attribute='code') | map('upper')").list(&scope).is_err());
        let shown = template("{{ body.url }} {{ body.list[0].code }}").render_to_show(&scope);
        assert_eq!(shown.unwrap(), "pg://app:[secret]@db work[secret]");
    }

    #[test]
    fn a_value_that_could_not_be_stored_exactly_is_not_acted_on() {
        let printed = b"{\"id\": 123456789012345678901234, \"most\": 18446744073709551615, \"file\": \"caf\xe9\"}";
        let output: serde_json::Value = serde_json::from_str(&text::decode_lossy(printed)).unwrap();
        let mut scope = Scope::new(&json!({"output": output}));
        scope.note_alterations("output", &output);
        let render = |source| Template::parse(source).unwrap().render(&scope);
        assert!(render("{{ output.id }}").unwrap_err().contains("`output.id` is a number beyond 64 bits"));
        assert!(render("{{ output.file }}").unwrap_err().contains("`output.file` held bytes that are not UTF-8"));
        assert_eq!(render("{{ output.most }}").unwrap(), "18446744073709551615");
    }

    #[test]
    fn a_condition_must_be_true_or_false() {
        let scope = Scope::new(&json!({"text": "false"}));
        assert!(Condition::parse("text").unwrap().holds(&scope).unwrap_err().contains("not true or false"));
        assert_eq!(Condition::parse("{{ text == 'false' }}").unwrap().holds(&scope), Ok(true));
    }
}
