//! A triggered loop does not redo old work, and does not lose work that failed.

use loopbot_model::*;
use serde_json::{Value, json};

use super::props::*;
use super::stage::Stage;

fn watching(intake: &str) -> Stage {
    Stage::watching(&format!(
        "schedule: '0 * * * *'\nintake: {intake}\nsteps:
  - {{ id: list, run: x, output: json }}
  - {{ id: work, run: x, env: {{ ITEMS: '{{{{ steps.list.output[\"items\"] | tojson }}}}' }} }}"
    ))
}

/// The next run lists this, and its work gets what is returned.
fn lists(s: &mut Stage, listed: Value) -> Value {
    s.next_run().finish("list", output(Output::Json(listed)));
    let items = (!s.running().is_empty()).then(|| s.env("work", "ITEMS").expect("items"));
    items.map_or(Value::Null, |items| serde_json::from_str(items).expect("JSON"))
}

fn watermark(s: &Stage) -> Option<&str> {
    s.shared().state.intake.watermark.as_deref()
}

#[test]
fn a_watermark_moves_only_when_the_work_has_succeeded() {
    let mut s = watching("{ watermark: list }");
    assert_eq!(lists(&mut s, json!({"items": ["a"], "watermark": 7})), json!(["a"]));
    assert_eq!(watermark(s.pass("work")), Some("7"));
    lists(&mut s, json!({"items": ["b"], "watermark": 8}));
    s.fail("work", "");
    lists(&mut s, json!({"items": ["b"], "watermark": 8}));
    assert_eq!(s.stop("cy").next_run().env("list", "LOOP_WATERMARK"), Some("7"));
}

#[test]
fn an_empty_intake_ends_the_run_at_once_and_keeps_its_watermark() {
    let mut s = watching("{ watermark: list }");
    lists(&mut s, json!({"items": [], "watermark": "mon"}));
    lists(&mut s, json!([]));
    assert_eq!((s.state(), s.run().jobs, watermark(&s)), ("no-work-found nothing_to_do".into(), 1, Some("mon")));
    s.hears(&[]);
}

#[test]
fn an_intake_in_the_wrong_shape_fails_its_step() {
    for (listed, words) in [(json!({"rows": []}), "must print a list"), (json!(["a"]), "must print a \"watermark\"")] {
        let mut s = watching("{ watermark: list }");
        lists(&mut s, listed);
        assert_says(s.detail(), words);
    }
}

#[test]
fn handled_keys_are_taken_out_whatever_their_text_has_become() {
    let mut s = watching("{ keys: list }");
    lists(&mut s, json!([{"key": 1, "text": "a"}]));
    let listed = json!([{"key": 1, "text": "edited"}, {"key": 2, "text": "a"}]);
    assert_eq!(lists(s.pass("work"), listed.clone()), json!([listed[1]]));
    assert_eq!(lists(s.fail("work", ""), listed.clone()), json!([listed[1]]));
    assert_eq!(lists(s.pass("work"), listed), Value::Null);
}

#[test]
fn identical_items_stay_distinct_and_a_limit_leaves_the_rest_for_later() {
    let mut s = watching("{ keys: list, limit: 2 }");
    let listed = json!(["same", "same", "same", "other", "last"]);
    assert_eq!(lists(&mut s, listed.clone()), json!(["same", "same"]));
    assert_eq!(lists(s.pass("work"), listed.clone()), json!(["same", "other"]));
    assert_eq!(lists(s.pass("work"), listed), json!(["last"]));
}

#[test]
fn a_run_with_no_work_is_no_recovery_of_the_work() {
    let mut s = watching("{ keys: list }");
    lists(&mut s, json!(["a"]));
    lists(s.fail("work", "").so_far(), json!([]));
    lists(s.hears(&[]), json!(["a"]));
    s.pass("work").hears(&["recovered"]);
}

#[test]
fn a_run_cannot_be_extended_once_a_later_one_has_done_its_work() {
    let mut s = watching("{ watermark: list }");
    lists(&mut s, json!({"items": ["a"], "watermark": 1}));
    lists(&mut s, json!({"items": ["a", "b"], "watermark": 2}));
    assert_eq!(s.pass("work").on(1).state(), "budget-exhausted wall_clock");
    assert_says(s.extend("ana").unwrap_err(), "tidy #2");
}

#[test]
fn items_are_not_handled_by_a_step_that_was_allowed_to_fail() {
    let mut s = Stage::watching(
        "schedule: '0 * * * *'\nintake: { keys: list }
steps: [{ id: list, run: x, output: json }, { id: work, run: x, allow_failure: true }]",
    );
    let listed = || output(Output::Json(json!(["a"])));
    s.next_run().finish("list", listed()).fail("work", "").hears(&["goes on after some trouble"]);
    s.next_run().finish("list", listed()).pass("work");
    assert_eq!(s.next_run().finish("list", listed()).state(), "no-work-found nothing_to_do");
}

#[test]
fn items_that_were_rejected_are_asked_about_once_a_day_unless_they_change() {
    let mut s = Stage::watching(
        "schedule: '0 */12 * * *'\nintake: { keys: list }
steps: [{ id: list, run: x, output: json }, { id: ask, gate: { prompt: 'Go on?' } }]",
    );
    let next = |s: &mut Stage, items| s.next_run().finish("list", output(Output::Json(items))).state();
    assert_eq!(next(&mut s, json!(["a"])), "waiting");
    assert_eq!(next(s.reject("ana"), json!(["a"])), "blocked-needs-human rejected");
    assert_eq!(next(&mut s, json!(["a"])), "waiting");
    assert_eq!(next(s.reject("ana"), json!(["a", "b"])), "waiting");
}
