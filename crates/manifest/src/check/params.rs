//! Params, a form's fields and a command's arguments: each agrees with its own type and limits.

use loopbot_model::{ParamKind, Typed, as_typed, text};
use serde_json::Value;

use super::is_identifier;
use crate::build;
use crate::keys::Param;
use crate::problem::Problems;
use crate::read::{At, Field};
use crate::values::Map;

pub(super) fn check_all(params: &Field<Map<Param>>, noun: &str, problems: &mut Problems) {
    for named in params.entries() {
        if !is_identifier(&named.name) {
            let help = "Use letters, digits and `_`, and start with a letter.";
            problems.error(named.span, format!("`{}` cannot be the name of {noun}", named.name), help);
        }
        if let Some(param) = named.field.value() {
            check(&named.name, param, problems);
        }
    }
}

fn check_limits(name: &str, kind: ParamKind, param: &Param, problems: &mut Problems) {
    for (key, span) in param.written.iter() {
        let fits = match key {
            "minimum" | "maximum" => matches!(kind, ParamKind::Integer | ParamKind::Number),
            "min_length" | "max_length" | "pattern" => kind == ParamKind::String,
            _ => true,
        };
        if !fits {
            problems.error(
                span,
                format!("`{name}` is of type {kind}, which has no `{key}`"),
                "Remove it, or change `type`.",
            );
        }
    }
    if let Some(required) = param.required.get().filter(|required| required.value && !param.default.is_absent()) {
        problems.error(required.span, format!("`{name}` is required, and has a default too"), "Keep one.");
    }
    let has_no_value = param.default.is_absent() && param.required.value() != Some(&false);
    if let Some(typed) = param.typed.get().filter(|typed| typed.value == Typed::Nothing && has_no_value) {
        problems.error(
            typed.span,
            format!("`{name}` cannot be typed, and has no default either"),
            "Give it a `default`.",
        );
    }
    if let Some(pattern) = param.pattern.get().filter(|pattern| regex::Regex::new(pattern).is_err()) {
        let help = "Correct it. There is no look-around, and there are no back-references.";
        return problems.error(pattern.span, format!("the `pattern` of `{name}` is not a regular expression"), help);
    }
    let numbers = param.minimum.get().zip(param.maximum.get()).filter(|(least, most)| least.0 > most.0);
    let lengths = param.min_length.get().zip(param.max_length.get()).filter(|(least, most)| least.0 > most.0);
    if let Some(span) = numbers.map(|(least, _)| least.span).or(lengths.map(|(least, _)| least.span)) {
        problems.error(span, format!("no value of `{name}` is within its limits"), "Swap them.");
    } else if let Some((default, built)) = param.default.get().zip(build::param(param))
        && !built.limits.allow(default)
    {
        problems.error(
            default.span,
            format!("the default of `{name}` must be {}", built.wanted()),
            "Change it, or its limits.",
        );
    }
}

/// A form's fields are always typed, and a tool's arguments never are.
pub(super) fn refuse_typed(params: &Field<Map<Param>>, problems: &mut Problems) {
    for typed in params.entries().iter().filter_map(|named| named.field.value()?.typed.get()) {
        problems.error(
            typed.span,
            "`typed` is only for the loop's own `params`",
            "Remove it. To limit a value, use `pattern` or `enum`.",
        );
    }
}

pub(super) fn check(name: &str, param: &Param, problems: &mut Problems) {
    let Some(kind) = param.kind.value().copied() else { return };
    check_limits(name, kind, param, problems);
    let mut fits = |value: &At<Value>, what: &str| {
        let help = match (kind, &value.value) {
            (ParamKind::String, Value::Number(_) | Value::Bool(_)) => "Put it in quotes, or change `type`.",
            (ParamKind::List, _) => "Write one like `[a, b]`, with numbers in quotes, or change `type`.",
            (_, Value::String(_)) => "Write it without quotes or units, or change `type`.",
            _ => "Change it, or change `type`.",
        };
        let fits = kind.accepts(value);
        if !fits {
            let shown = text::one_line(&value.to_string(), 40);
            problems.error(value.span, format!("{what} of `{name}` must be {}, not `{shown}`", kind.example()), help);
        }
        fits
    };
    let default = param.default.get().filter(|default| fits(default, "the default"));
    let Some(choices) = param.choices.value() else { return };
    let misfits = choices.items.iter().filter(|choice| !fits(choice, "a choice")).count();
    let same = |a: &Value, b: &Value| a == b || (a.is_number() && a.as_f64() == b.as_f64());
    if let Some(default) = default
        && choices.whole
        && misfits == 0
        && !choices.items.iter().any(|choice| same(choice, default))
    {
        let help = text::suggest(&as_typed(default), choices.items.iter().map(|choice| as_typed(choice)));
        problems.error(default.span, format!("the default of `{name}` is not in its `enum`"), help);
    }
}
