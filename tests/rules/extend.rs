//! Extend gives the same budget again, and redoes only what was cut short.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

const MEND: &str = "
budget: { rounds: 2 }
steps:
  - { id: fetch, run: x }
  - id: mend
    repeat: { until: steps.test.ok, steps: [{ id: test, run: x, allow_failure: true, env: { N: '{{ round }}' } }] }
";

fn out_of_rounds() -> Stage {
    let mut s = Stage::new(MEND);
    s.pass("fetch").fail("test", "1").fail("test", "2").hears(&["out of budget (rounds)"]);
    s
}

#[track_caller]
fn extended(s: &mut Stage) -> &mut Stage {
    assert_eq!(s.extend("ana"), Ok(Receipt::Noted));
    s
}

#[test]
fn rounds_go_on_counting_and_running_out_again_rings_again() {
    let mut s = out_of_rounds();
    assert_eq!(extended(&mut s).env("test", "N"), Some("3"));
    assert!(s.audit.contains(&Audit::Extended { by: person("ana") }));
    s.fail("test", "3").fail("test", "4").hears(&["out of budget (rounds)"]);
    assert_eq!(extended(&mut s).pass("test").hears(&[]).state(), "verified-complete goal_met");
}

#[test]
fn only_an_approver_extends_and_only_a_run_that_is_out_of_budget() {
    let mut s = out_of_rounds();
    assert!(matches!(s.extend("cy"), Err(Refusal::NotAnApprover(_))));
    assert_says(extended(&mut s).extend("bo").unwrap_err(), "is not out of budget");
    assert_says(s.stop("cy").extend("bo").unwrap_err(), "is not out of budget");
}

#[test]
fn the_step_that_was_cut_short_runs_again_and_those_before_it_do_not() {
    let mut s = Stage::new("steps: [{ id: a, run: x }, { id: b, run: x }, { id: c, run: x }]");
    assert_eq!(extended(s.pass("a").wait("9h")).wait("19m").running(), ["b"]);
    assert_eq!(s.pass("b").wait("1m").state(), "budget-exhausted wall_clock");
}

#[test]
fn it_inspects_afresh_and_does_not_ask_again_about_what_was_rejected() {
    let mut s = Stage::finding(&[disk()], &[nginx()]);
    extended(s.propose("web1", "clean").reject("bo").wait("20m")).report("inspect", &[disk()], &[nginx()]);
    assert_eq!(s.running(), ["plan@web2"]);
}

#[test]
fn a_plan_that_was_cut_short_is_planned_and_asked_for_afresh() {
    let mut s = Stage::offering(&format!("budget: {{ wall_clock: 1m }}{FIX}"), plan("web1", &["one", "two"]));
    let old = s.press("ana", Verdict::Approve);
    // The command overruns the budget several times, which must not eat the extension.
    extended(s.approve("bo").wait("5m").pass("web1$ one")).finish("plan", planned(plan("web1", &["two"])));
    assert!(s.vote(old).is_err() && s.gate().is_open());
    assert_eq!(s.approve("bo").pass_commands().commands, ["web1$ one", "web1$ two"]);
}

#[test]
fn a_plan_that_has_run_is_not_run_again() {
    let mut s = Stage::offering(&format!("{FIX}  - {{ id: tell, run: x }}"), plan("web1", &["one"]));
    assert_eq!(extended(s.approve("bo").pass_commands().wait("20m")).running(), ["tell"]);
    assert_eq!(s.pass("tell").commands, ["web1$ one"]);
}

#[test]
fn a_step_behind_a_question_does_not_run_twice_on_one_approval() {
    let mut s =
        Stage::new("budget: { wall_clock: 1m }\nsteps: [{ id: ask, gate: { prompt: 'Send?' } }, { id: send, run: x }]");
    assert_eq!(extended(s.approve("bo").wait("1m")).running(), NOTHING);
    assert_eq!(s.approve("bo").running(), ["send"]);
}
