//! A gate's form as a modal, and its answers as they would be typed. Slack checks nothing but that a field is filled.

use loopbot_model::message::Message;
use loopbot_model::{Field, FieldError, Param, ParamKind, as_typed, text};
use serde_json::{Map, Value, json};

use super::answer::fits_an_acknowledgement;
use super::inbound::Asked;
use super::render::plain;
use crate::{Questions, cards};

pub(super) const CALLBACK: &str = "form";
const INPUT: &str = "answer";

const MOST_OPTIONS: usize = 100;
const MOST_IN_OPTION: usize = 75;
const MOST_TYPED: usize = 3000;

pub(super) fn modal(asked: &Asked, Questions { title, form, .. }: &Questions) -> Value {
    let heading = json!({ "type": "section", "text": plain(&format!("Gate {}: {title}", asked.gate), 3000) });
    let blocks: Value = [heading].into_iter().chain(form.0.iter().map(input)).collect();
    json!({
        "type": "modal",
        "callback_id": CALLBACK,
        "private_metadata": json!(asked).to_string(),
        "title": plain("Approve", 24),
        "submit": plain("Approve", 24),
        "close": plain("Cancel", 24),
        "blocks": blocks,
    })
}

fn input(field: &Field) -> Value {
    let mut block = json!({
        "type": "input",
        "block_id": field.name,
        "label": plain(&text::one_line(field.label(), 2000), 2000),
        "optional": field.param.unless_given().is_some(),
    });
    block["element"] = menu(&field.param).unwrap_or_else(|| {
        block["hint"] = plain(&cards::hint(field, "Leave it empty"), 2000);
        text_box(&field.param)
    });
    block["element"]["action_id"] = json!(INPUT);
    block
}

/// Builds a menu for a param. Returns `None` if it has no choices, or if Slack cannot show them all in full.
fn menu(param: &Param) -> Option<Value> {
    let (kind, choices) = match param.kind {
        _ if !param.choices.is_empty() => ("static_select", &param.choices[..]),
        ParamKind::Boolean => ("radio_buttons", &[json!(true), json!(false)][..]),
        _ => return None,
    };
    let option = |choice: &Value| {
        let typed = as_typed(choice);
        let label = choice.as_bool().map_or(typed.as_str(), |yes| if yes { "Yes" } else { "No" });
        let is_whole = !label.trim().is_empty() && plain(label, MOST_IN_OPTION) == plain(label, 2 * MOST_IN_OPTION);
        is_whole.then(|| json!({ "text": plain(label, MOST_IN_OPTION), "value": typed }))
    };
    let options: Vec<Value> = choices.iter().map(option).collect::<Option<_>>()?;
    let mut menu = json!({ "type": kind, "options": options });
    if let Some(default) = param.default.as_ref().and_then(option).filter(|default| options.contains(default)) {
        menu["initial_option"] = default;
    }
    (options.len() <= MOST_OPTIONS).then_some(menu)
}

fn text_box(param: &Param) -> Value {
    let default = param.default.as_ref().map(as_typed).unwrap_or_default();
    let is_prose = param.kind == ParamKind::String && param.limits.max_length.is_some_and(|most| most > 200);
    let mut element = json!({ "type": "plain_text_input", "multiline": is_prose || default.contains('\n') });
    if (1..=MOST_TYPED).contains(&default.encode_utf16().count()) {
        element["initial_value"] = json!(default);
    }
    element
}

/// Reads every field's answer, in order. A field that was left blank gives an empty string.
pub(super) fn answers(view: &Value) -> Vec<(String, String)> {
    let inputs = view["blocks"].as_array().into_iter().flatten().filter(|block| block["type"] == "input");
    let answer = |name: &str| {
        let state = &view["state"]["values"][name][INPUT];
        let typed = state["value"].as_str().or(state["selected_option"]["value"].as_str());
        (name.to_owned(), typed.unwrap_or_default().to_owned())
    };
    inputs.filter_map(|block| block["block_id"].as_str()).map(answer).collect()
}

/// An acknowledgement that keeps the modal open, with each reason under its field.
pub(super) fn errors(wrong: &[FieldError]) -> Value {
    let within = |most: usize| {
        let error = |FieldError { field, why }: &FieldError| {
            (field.clone(), json!(text::one_line(&Message::saying(why).to_string(), most)))
        };
        json!({ "response_action": "errors", "errors": wrong.iter().map(error).collect::<Map<_, _>>() })
    };
    // The shorter form fits even if all 30 fields are wrong and each character takes four bytes.
    Some(within(500)).filter(fits_an_acknowledgement).unwrap_or_else(|| within(120))
}
