//! A step that is done for each of many items, and a loop's notes for its next run.

use loopbot_model::expr::untrusted;
use loopbot_model::*;
use serde_json::json;

use super::props::*;
use super::stage::Stage;

const MANY: &str = "
steps:
  - { id: list, run: ./list, output: json }
  - { id: each, run: ./one, for_each: { items: steps.list.output, at_once: 2 }, env: { ITEM: '{{ item }}' }, output: json }
  - { id: sum, run: ./sum, env: { ALL: '{{ steps.each.output }}' } }
";

fn json(value: serde_json::Value) -> Ran {
    output(Output::Json(value))
}

#[test]
fn only_so_many_run_at_once_and_a_crash_redoes_none_that_finished() {
    let mut s = Stage::new(&MANY.replace("at_once: 2 }", "at_once: 2 }, idempotent: true"));
    assert_eq!(s.finish("list", json(json!(["a", "b", "c"]))).running(), ["each=a", "each=b"]);
    assert_eq!(s.finish("each=b", json(json!(2))).crash("1m").running(), ["each=a", "each=c"]);
    s.finish("each=c", json(json!(3))).finish("each=a", json(json!(1)));
    assert_eq!(s.env("sum", "ALL"), Some("[1,2,3]"), "in the order of the items");
}

#[test]
fn no_items_is_no_work_and_what_is_no_list_fails() {
    assert_eq!(Stage::new(MANY).finish("list", json(json!([]))).env("sum", "ALL"), Some("[]"));
    assert_says(Stage::new(MANY).finish("list", json(json!("abc"))).detail(), "it gives a string, not a list");
    assert_says(Stage::new(MANY).finish("list", json(json!(vec![0; 501]))).detail(), "501 items, and the limit is 500");
}

#[test]
fn a_failure_names_its_item_once_the_others_have_had_their_turn() {
    let mut s = Stage::new(MANY);
    s.finish("list", json(json!(["a", "b", "c"])))
        .fail("each=b", "no")
        .fail("each=c", "no")
        .finish("each=a", json(json!(1)));
    assert_eq!(s.detail(), "Step each failed for item 2: it exited with 1. It also failed on item 3.");
}

#[test]
fn extend_does_not_pay_for_finished_items_again() {
    let mut s = Stage::new(
        "budget: { tokens: 3000 }
steps: [{ id: ask, for_each: { items: [one, two], at_once: 1 }, agent: { prompt: 'Count {{ item }}.' } }]",
    );
    assert!(s.calls("ask:default", 2500));
    assert!(!s.finish("ask:default", printed("1")).calls("ask:default", 1));
    s.extend("ana").unwrap();
    assert_says(&s.asked("ask:default").prompt, "Count two.");
    assert_eq!(s.finish("ask:default", printed("2")).state(), "completed steps_passed");
}

const NOTES: &str = "
steps:
  - { id: ask, agent: { prompt: Think. } }
  - { id: note, run: ./note, env: { OLD: '{{ memory }}' }, memory: true }
";

#[test]
fn notes_reach_the_next_run_and_its_agents_as_data() {
    let mut s = Stage::new(NOTES);
    assert_eq!(s.finish("ask:default", printed("Hm.")).env("note", "OLD"), Some(""));
    s.finish("note", printed("web1 is slow on Mondays")).start(NOTES);
    assert_says(&s.asked("ask:default").prompt, &untrusted("web1 is slow on Mondays"));
    assert_eq!(s.finish("ask:default", printed("Hm.")).env("note", "OLD"), Some("web1 is slow on Mondays"));
}

#[test]
fn notes_over_fifty_lines_are_refused_and_the_old_ones_stay() {
    let mut s = Stage::new(NOTES);
    s.finish("ask:default", printed("Hm.")).finish("note", printed(&"old\n".repeat(50))).start(NOTES);
    s.finish("ask:default", printed("Hm.")).finish("note", printed(&"new\n".repeat(51)));
    assert_says(s.detail(), "over the limit of 50 lines");
    assert_eq!(s.shared().state.memory, "old\n".repeat(50).trim());
}
