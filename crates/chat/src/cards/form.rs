//! A gate's form: what it asks for, one of its questions, and what was answered.

use loopbot_model::message::{Message, Span};
use loopbot_model::{Field, Form, ParamKind, Params, as_typed, text};
use serde_json::Value;

use crate::Questions;

/// How many of the earlier answers a question repeats.
const MOST_RECALLED: usize = 10;

pub(super) fn fields(card: &mut Message, form: &Form) {
    if form.0.is_empty() {
        return;
    }
    card.gap().line(match form.needs_answers() {
        true => "Approving asks for:",
        false => "Approving takes these answers, unless you change them:",
    });
    for Field { name, param } in &form.0 {
        let label = param.description.as_ref().map(|label| format!(" ({})", text::one_line(label, 300)));
        let value = match (&param.default, param.is_optional) {
            (Some(default), _) if form.needs_answers() => format!("{}, unless you change it", shown(default)),
            (Some(default), _) => shown(default),
            (None, true) if form.needs_answers() => format!("{}, or nothing", param.wanted()),
            (None, true) => shown(&Value::Null),
            (None, false) => param.wanted(),
        };
        card.spans([
            Span::plain("• "),
            Span::code(name),
            Span::plain(format!("{}: {value}", label.unwrap_or_default())),
        ]);
    }
}

/// Adds the answers in the form's own order, each clipped to `most` characters.
pub(super) fn answers(message: &mut Message, form: &Form, answers: &Params, most: usize) {
    for (name, value) in form.0.iter().filter_map(|field| answers.get_key_value(&field.name)) {
        message.spans([
            Span::plain("• "),
            Span::code(name),
            Span::plain(": "),
            Span::Bold(text::showable(&text::clip(&shown(value), most))),
        ]);
    }
}

fn shown(value: &Value) -> String {
    Some(as_typed(value)).filter(|typed| !value.is_null() && !typed.is_empty()).unwrap_or_else(|| "(none)".into())
}

/// Builds a hint such as "Give a whole number. Press Enter for 3.", where `to_skip` is "Press Enter".
pub(crate) fn hint(Field { param, .. }: &Field, to_skip: &str) -> String {
    let commas = if param.kind == ParamKind::List { ", with commas between them" } else { "" };
    let wanted = format!("Give {}{commas}.", text::one_line(&param.wanted(), 800));
    match param.unless_given() {
        None => wanted,
        Some(Value::Null) => format!("{wanted} {to_skip} for no answer."),
        Some(default) => format!("{wanted} {to_skip} for {}.", text::one_line(&shown(&default), 100)),
    }
}

/// Builds the question for the next field, short enough for one message. `to_skip` says how to skip the field.
pub fn question(questions: &Questions, to_skip: &str) -> Message {
    let (mut message, Questions { form, so_far, problem, .. }) = (Message::default(), questions);
    let Some(field) = form.next(so_far) else { return message };
    if let Some(problem) = problem {
        message.prose(format!("⚠️ {}", text::one_line(problem, 1000)));
    }
    let count = if form.0.len() > 1 { format!("{} of {} · ", so_far.len() + 1, form.0.len()) } else { String::new() };
    message.title(format!("{count}{}", text::one_line(field.label(), 200))).line(hint(field, to_skip));
    let given = form.0.iter().filter_map(|field| so_far.get_key_value(&field.name));
    let given = given.map(|(name, value)| text::one_line(&format!("{name}={}", shown(value)), 80));
    if !so_far.is_empty() {
        message.spans([Span::plain("So far: "), Span::code(text::list(given, MOST_RECALLED))]);
    }
    if so_far.len() + 1 == form.0.len() {
        message.line("This answer approves the gate.");
    }
    message
}
