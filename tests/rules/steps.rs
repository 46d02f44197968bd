//! Shell steps: their order, their inputs, and what a failure does.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

#[test]
fn a_step_waits_for_the_one_before() {
    let mut s = Stage::new("steps: [{ id: a, run: x }, { id: b, run: x }]");
    assert_eq!(s.running(), ["a"]);
    assert_eq!(s.pass("a").running(), ["b"]);
    assert_eq!(s.pass("b").state(), "completed steps_passed");
    assert_eq!((s.escalations.len(), s.reports), (0, 0));
}

const BRANCHES: &str = "
steps:
  - { id: ask, gate: { prompt: Ship it? } }
  - { id: ship, run: x }
  - { id: build, run: x, needs: [] }
  - { id: docs, run: x }
  - { id: announce, run: x, needs: [ship, docs] }
";

#[test]
fn one_branch_goes_on_while_another_waits_at_a_gate() {
    let mut s = Stage::new(BRANCHES);
    assert!(s.gate().is_open());
    assert_eq!(s.pass("build").state(), "running");
    assert_eq!(s.pass("docs").state(), "waiting");
    assert_eq!(s.approve("bo").running(), ["ship"]);
    assert_eq!(s.pass("ship").running(), ["announce"]);
}

#[test]
fn a_rejection_holds_back_its_own_branch_and_lets_the_other_finish() {
    let mut s = Stage::new(BRANCHES);
    assert_eq!(s.reject("bo").pass("build").running(), ["docs"]);
    assert_eq!(s.pass("docs").state(), "blocked-needs-human rejected");
}

#[test]
fn a_failure_in_one_branch_withdraws_the_card_of_another() {
    let mut s = Stage::new(BRANCHES);
    assert_eq!(s.fail("build", "no compiler").state(), "failed-unrecoverable step_failed");
    assert_says(s.try_approve("bo").unwrap_err(), "It was withdrawn.");
}

#[test]
fn a_failure_cuts_off_only_the_steps_that_can_run_again() {
    let mut s = Stage::new(
        "steps: [{ id: a, run: x }, { id: look, run: x, needs: [], idempotent: true }, { id: write, run: x, needs: [] }]",
    );
    assert_eq!(s.fail("a", "").running(), ["write"]);
    assert_eq!(s.pass("write").state(), "failed-unrecoverable step_failed");
}

#[test]
fn if_skips_a_step_and_not_what_follows() {
    let yaml = "
        steps:
          - { id: check, run: x, allow_failure: true }
          - { id: repair, run: x, if: not steps.check.ok }
          - { id: last, run: x }";
    assert_eq!(Stage::new(yaml).pass("check").running(), ["last"]);
    assert_eq!(Stage::new(yaml).fail("check", "").running(), ["repair"]);
}

#[test]
fn whatever_depends_on_a_skipped_gate_is_skipped() {
    let s = Stage::new(
        "steps: [{ id: ask, if: 1 > 2, gate: { prompt: Go? } }, { id: a, run: x }, { id: b, run: x, if: 2 > 1 }]",
    );
    assert_eq!(s.state(), "completed steps_passed");
    assert_eq!((s.run().jobs, s.run().gates.len()), (0, 0));
}

#[test]
fn an_if_that_cannot_be_decided_fails_its_step() {
    let mut s = Stage::new("steps: [{ id: a, run: x, output: json }, { id: b, run: x, if: steps.a.output.n.m > 1 }]");
    assert_eq!(s.finish("a", output(Output::Json(serde_json::json!({})))).state(), "failed-unrecoverable step_failed");
    assert_says(s.detail(), "its `if` (steps.a.output.n.m > 1) cannot be decided");
}

#[test]
fn what_a_step_prints_reaches_the_next_as_a_value_and_never_as_task_or_a_template() {
    let mut s = Stage::new("steps: [{ id: a, run: x }, { id: b, run: echo $A, env: { A: '{{ steps.a.stdout }}' } }]");
    let hostile = "$(reboot); {{ 7 * 7 }} <b>'\"";
    assert_eq!(s.finish("a", printed(hostile)).env("b", "A"), Some(hostile));
    assert_eq!(s.work("b").code, Code::Text("echo $A".into()));
}

#[test]
fn stdout_that_was_too_long_to_keep_is_an_error_and_not_an_empty_value() {
    let mut s = Stage::new("steps: [{ id: a, run: x }, { id: b, run: x, env: { A: '{{ steps.a.stdout }}' } }]");
    assert_says(s.finish("a", Ran { stdout: None, ..printed("") }).detail(), "over 64 KiB");
}

#[test]
fn env_is_rendered_for_each_host_and_a_step_overrides_the_loop() {
    let mut s = Stage::new(
        "
        params: { percent: { type: integer, default: 90 } }
        env: { PERCENT: '{{ host.vars.percent | default(params.percent) }}', MODE: loop }
        steps: [{ id: a, run: x, each_host: true, env: { MODE: step } }, { id: b, run: x }]",
    );
    assert_eq!([s.env("a@web1", "PERCENT"), s.env("a@web2", "PERCENT")], [Some("80"), Some("90")]);
    assert_eq!([s.env("a@web2", "MODE"), s.env("a@web2", "LOOP_HOST")], [Some("step"), Some("web2")]);
    s.pass("a@web1").pass("a@web2");
    assert_eq!(s.work("b").env.keys().collect::<Vec<_>>(), ["LOOP_NAME", "LOOP_RUN_ID", "MODE"]);
}

#[test]
fn params_are_typed_and_checked_before_a_run_exists() {
    let yaml = "
        params: { count: { type: integer }, mode: { type: string, default: safe, enum: [safe, fast] } }
        steps: [{ id: a, run: x, env: { BOTH: '{{ params.count + 1 }} {{ params.mode }}' } }]";
    let mut s = Stage::empty();
    for (params, why) in [
        (&[][..], "tidy needs `count=...`"),
        (&[("count", "many")], "`count` must be a whole number"),
        (&[("cuont", "1")], "Did you mean `count`?"),
        (&[("count", "1"), ("count", "2")], "given twice"),
        (&[("count", "1"), ("mode", "fats")], "Did you mean `fast`?"),
    ] {
        assert_says(s.start_with(yaml, params).unwrap_err(), why);
    }
    s.start_with(yaml, &[("Count", "2")]).unwrap();
    assert_eq!(s.env("a", "BOTH"), Some("3 safe"));
}

#[test]
fn a_retry_waits_for_its_delay_and_stops_at_its_limit() {
    let mut s = Stage::new("steps: [{ id: a, run: x, retry: { limit: 2, delay: 30s } }]");
    assert_eq!(s.fail("a", "first").wait("29s").running(), NOTHING);
    assert_eq!(s.wait("1s").running(), ["a"]);
    s.fail("a", "second").wait("30s").fail("a", "third");
    assert_eq!(s.state(), "failed-unrecoverable step_failed");
    assert_eq!(s.escalation().trouble.tail, "third");
}

#[test]
fn only_the_host_that_failed_is_tried_again() {
    let mut s = Stage::new("steps: [{ id: a, run: x, each_host: true, retry: { limit: 1 } }]");
    assert_eq!(s.pass("a@web1").fail("a@web2", "").running(), ["a@web2"]);
    assert_eq!(s.pass("a@web2").state(), "completed steps_passed");
}

#[test]
fn a_step_on_each_host_waits_for_all_and_names_those_that_failed() {
    let mut s = Stage::new("steps: [{ id: a, run: x, each_host: true }]");
    assert_eq!(s.fail("a@web1", "").state(), "running");
    assert_eq!(
        s.exit("a@web2", refused()).detail(),
        "Step a failed on web1: it exited with 1. It also failed on web2."
    );
}

#[test]
fn a_host_from_a_template_must_be_one_of_the_loops() {
    let yaml = "steps: [{ id: pick, run: x }, { id: a, run: x, host: '{{ steps.pick.stdout }}' }]";
    assert_eq!(Stage::new(yaml).finish("pick", printed("web2")).work("a@web2").reach, Reach::Ssh("web2.test".into()));
    assert_says(Stage::new(yaml).finish("pick", printed("db1")).detail(), "`db1` is not one of this loop's `hosts`");
}

#[test]
fn output_that_fails_its_schema_never_reaches_a_later_step() {
    let mut s = Stage::new("steps: [{ id: a, run: x, output: json, schema: { type: object } }, { id: b, run: x }]");
    assert!(s.work("a").schema.is_some());
    s.finish("a", Ran { problem: Some("its output is not an object".into()), ..printed("[]") });
    assert_eq!(s.detail(), "Step a failed: its output is not an object.");
}

#[test]
fn post_sends_what_each_host_printed_unless_that_is_nothing() {
    let mut s = Stage::new("steps: [{ id: a, run: x, each_host: true, post: true }]");
    s.finish("a@web1", printed("up 3 days")).pass("a@web2");
    let posted = Notice::Output {
        step: "a".into(),
        host: Some("web1".into()),
        text: "up 3 days".into(),
        whole: true,
        attribution: None,
    };
    assert_eq!(s.notices, [posted]);
}

#[test]
fn an_allowed_failure_is_told_if_people_were_to_see_the_output() {
    let mut s = Stage::new("steps: [{ id: a, run: x, allow_failure: true, post: true }]");
    assert_eq!(s.fail("a", "oops").state(), "completed steps_passed");
    assert_eq!(s.notices, [Notice::Trouble { detail: "Step a failed: it exited with 1.".into(), tail: "oops".into() }]);
}

#[test]
fn a_second_run_is_refused_unless_the_loop_allows_overlap() {
    let mut s = Stage::offering(FIX, full_plan());
    assert_says(s.start_with(FIX, &[]).unwrap_err(), "tidy #1 is still waiting.");
    assert_eq!(s.start(&format!("overlap: allow{FIX}")).running(), ["plan"]);
}

#[test]
fn retries_back_off_up_to_a_limit_and_only_for_the_listed_exit_codes() {
    let mut s = Stage::new(
        "steps: [{ id: a, run: x, retry: { limit: 9, delay: 10s, backoff: 3, max_delay: 1m, exit_codes: 1 } }]",
    );
    for almost in ["9s", "29s", "59s", "59s"] {
        assert_eq!(s.fail("a", "").wait(almost).running(), NOTHING);
        assert_eq!(s.wait("1s").running(), ["a"]);
    }
    assert_eq!(s.exit("a", Exit::Code(2)).state(), "failed-unrecoverable step_failed");
}

#[test]
fn a_step_may_be_allowed_some_failures_and_not_others() {
    let yaml = "steps: [{ id: a, run: x, allow_failure: steps.a.exit_code == 1 and 'none' in steps.a.stdout }]";
    assert_eq!(Stage::new(yaml).fail("a", "none found").state(), "completed steps_passed");
    assert_eq!(Stage::new(yaml).fail("a", "broken").state(), "failed-unrecoverable step_failed");
}
