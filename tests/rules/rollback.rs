//! After a failure, the rollback is a run of its own.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

fn about_to_fail(yaml: &str) -> Stage {
    let mut s = Stage::offering(yaml, full_plan());
    s.approve("bo").pass("web1$ before");
    s
}

fn offered() -> Stage {
    let mut s = about_to_fail(FIX);
    s.fail("web1$ one", "").on(2);
    s
}

#[test]
fn it_has_its_own_card_and_the_same_approvers_and_never_runs_unasked() {
    let mut s = about_to_fail(&fix_with("approvers: [bo]"));
    let failed = s.fail("web1$ one", "").run().name();
    assert_eq!((s.on(2).state(), &s.run().parent), ("waiting".into(), &Some(failed)));
    assert_eq!(s.try_approve("ana"), Err(Refusal::NotAnApprover(vec!["bo".into()])));
    assert_eq!(s.approve("bo").running(), ["web1$ undo"]);
    assert_eq!(s.pass_commands().state(), "completed steps_passed");
}

#[test]
fn a_rollback_that_fails_is_escalated_and_has_no_rollback() {
    let mut s = offered();
    assert_eq!(s.approve("bo").fail("web1$ undo", "").state(), "failed-unrecoverable apply_failed");
    assert_eq!((s.runs.len(), s.escalations.len()), (2, 2));
}

#[test]
fn none_is_offered_if_no_command_ran_or_one_may_still_be_running() {
    for exit in [refused(), Exit::Unknown("the connection dropped".into())] {
        let mut s = about_to_fail(FIX);
        assert!(s.exit("web1$ one", exit).run().ended().is_some());
        assert_eq!(s.runs.len(), 1);
    }
}

#[test]
fn it_is_cancelled_once_another_plan_touches_that_host() {
    let mut s = offered();
    assert_eq!(s.rival("web2", "elsewhere").on(2).state(), "waiting");
    assert_eq!(s.rival("web1", "here").on(2).state(), "cancelled superseded");
    assert_says(s.try_approve("bo").unwrap_err(), "A plan of rival #2 has touched the host since");
}

#[test]
fn it_is_cancelled_by_a_plan_that_was_already_waiting_for_the_host() {
    let mut s = about_to_fail(FIX);
    s.rival("web1", "queued").on(1).fail("web1$ one", "");
    assert_eq!(s.on(2).running(), ["web1$ queued"]);
    assert_eq!(s.on(3).state(), "cancelled superseded");
}

#[test]
fn it_goes_to_the_machine_where_the_plan_failed() {
    let mut s = about_to_fail(FIX);
    s.addresses.insert("web1.test".into(), Ok("ops@replacement.test:22".into()));
    let offer = s.fail("web1$ one", "").on(2).gate().subject.offer.clone().unwrap();
    assert_eq!(offer.destination.resolved(), Some("ops@web1.test:22"));
}

#[test]
fn a_stale_plan_touches_nothing_and_so_leaves_it_on_offer() {
    let mut s = offered();
    s.start(FIX).finish("plan", planned(full_plan())).approve("bo").fail("web1$ before", "");
    assert_eq!(s.on(2).state(), "waiting");
}

#[test]
fn it_is_withdrawn_once_the_finding_that_its_plan_was_for_is_resolved() {
    let mut s = failed_for_the_disk();
    s.report("reinspect", &[disk(), nginx()], &[]).stop("ana").start(HEALTH).exit("inspect@web1", refused());
    assert_eq!(s.finish("inspect@web2", found(&[])).on(2).state(), "waiting");
    assert_eq!(s.start(HEALTH).report("inspect", &[nginx()], &[]).on(2).state(), "cancelled superseded");
    assert_says(s.try_approve("bo").unwrap_err(), "host-health #4 has seen that the trouble is over");
}

/// nginx was down before the plan, too.
fn failed_for_the_disk() -> Stage {
    let mut s = Stage::finding(&[disk(), nginx()], &[]);
    s.finish("plan@web1", planned(full_plan()))
        .wait("1m")
        .approve("bo")
        .pass("web1$ before")
        .fail("web1$ one", "")
        .on(1);
    s
}

#[test]
fn it_stays_while_the_host_has_trouble_that_the_plan_may_have_caused() {
    let mut s = failed_for_the_disk();
    let app = finding("app", Severity::High, "The app is down");
    assert_eq!(s.report("reinspect", &[app], &[]).finish("plan@web1", no_plan("No rule.")).on(2).state(), "waiting");
    assert_eq!(s.escalations[0].status(), EscalationStatus::Firing);
    assert_eq!(s.start(HEALTH).report("inspect", &[], &[]).on(2).state(), "cancelled superseded");
    assert_eq!(s.escalations[0].status(), EscalationStatus::Resolved);
}

#[test]
fn it_is_withdrawn_from_a_healthy_host_whose_finding_is_no_longer_checked() {
    let mut s = failed_for_the_disk();
    s.stop("ana").start(&HEALTH.replace("default: 90", "default: 95")).report("inspect", &[], &[]);
    assert_eq!(s.on(2).state(), "cancelled superseded");
}

#[test]
fn with_no_finding_it_is_withdrawn_once_a_later_inspection_finds_nothing_on_its_host() {
    let inspect = "steps:\n  - { id: inspect, run: x, each_host: true, output: findings }";
    let yaml = format!("overlap: allow{}", FIX.replace("steps:", inspect));
    let mut s = Stage::new(&yaml);
    s.report("inspect", &[], &[]).finish("plan", planned(full_plan())).start(&yaml);
    s.on(1).approve("bo").pass("web1$ before").fail("web1$ one", "");
    assert_eq!(s.on(2).report("inspect", &[], &[]).on(3).state(), "waiting", "that inspection began before the plan");
    assert_eq!(s.start(&yaml).report("inspect", &[disk()], &[]).on(3).state(), "waiting");
    assert_eq!(s.start(&yaml).report("inspect", &[], &[disk()]).on(3).state(), "cancelled superseded");
}

#[test]
fn with_no_inspection_it_is_withdrawn_once_a_later_run_finds_that_the_goal_holds() {
    let round = FIX.replace("\n  -", "\n        -").replace("steps:", "");
    let steps = "steps:\n  - { id: check, run: x, allow_failure: true }\n  - id: fix\n    repeat:";
    let yaml = format!("{steps}\n      until: steps.check.ok\n      max_rounds: 1\n      steps:{round}");
    let mut s = Stage::new(&yaml);
    s.fail("check", "").finish("plan", planned(full_plan())).approve("bo").pass("web1$ before").fail("web1$ one", "");
    assert_eq!(s.on(2).state(), "waiting");
    assert_eq!(s.start(&yaml).pass("check").on(2).state(), "cancelled superseded");
}
