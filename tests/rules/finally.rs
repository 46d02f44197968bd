//! Steps with `finally`.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

const TIDY: &str = "
budget: { wall_clock: 1m }
steps:
  - { id: ask, gate: { prompt: Go? } }
  - { id: work, run: x }
  - { id: cheer, finally: true, if: run.ok, run: x }
  - { id: tidy, finally: true, run: x, env: { HOW: '{{ run.state }} {{ run.reason }}' }, retry: { limit: 1, delay: 2m } }
";

#[test]
fn they_run_in_order_after_a_success_and_the_run_ends_only_then() {
    let mut s = Stage::new(TIDY);
    assert_eq!(s.approve("ana").pass("work").running(), ["cheer"]);
    assert_eq!(s.pass("cheer").env("tidy", "HOW"), Some("completed steps_passed"));
    assert_eq!((s.state(), s.pass("tidy").state()), ("running".into(), "completed steps_passed".into()));
}

#[test]
fn they_run_however_the_run_ends() {
    type Act = fn(&mut Stage) -> &mut Stage;
    let endings: [(Act, _); 5] = [
        (|s| s.reject("ana"), "blocked-needs-human rejected"),
        (|s| s.approve("ana").fail("work", ""), "failed-unrecoverable step_failed"),
        (|s| s.approve("ana").stop("bo"), "cancelled stopped"),
        (|s| s.approve("ana").wait("2m"), "budget-exhausted wall_clock"),
        (|s| s.approve("ana").crash("1m"), "blocked-needs-human outcome_unknown"),
    ];
    for (act, ending) in endings {
        let mut s = Stage::new(TIDY);
        assert_eq!(act(&mut s).env("tidy", "HOW"), Some(ending));
        assert_eq!(s.fail("tidy", "").wait("3m").pass("tidy").state(), ending, "the budget does not cut it off");
    }
}

#[test]
fn one_that_fails_is_never_unseen() {
    let mut s = Stage::new(TIDY);
    s.approve("ana").pass("work").fail("cheer", "");
    assert_says(s.pass("tidy").detail(), "Step cheer failed");

    s.start(TIDY).approve("ana").fail("work", "").fail("tidy", "").wait("2m").fail("tidy", "");
    assert_says(s.detail(), "Step work failed: it exited with 1. Step tidy failed after 2 tries");
}

#[test]
fn a_stop_while_they_run_ends_them() {
    let mut s = Stage::new(TIDY);
    assert_eq!(s.approve("ana").pass("work").stop("bo").running(), NOTHING);
    assert_eq!((s.state().as_str(), &s.run().steps[&StepId::from("tidy")]), ("cancelled stopped", &Progress::Skipped));
}

#[test]
fn they_run_again_after_an_extension() {
    let mut s = Stage::new(TIDY);
    s.approve("ana").wait("2m").pass("tidy").extend("ana").unwrap();
    assert_eq!(s.approve("ana").pass("work").pass("cheer").running(), ["tidy"]);
}
