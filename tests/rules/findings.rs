//! What inspections do to findings, and which finding a round takes.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

const WATCH: &str = "
params: { percent: { type: integer, default: 90 } }
steps:
  - { id: inspect, run: ./inspect, each_host: true, output: findings }
";

/// web1's disk is open from an earlier run.
fn watched() -> Stage {
    let mut s = Stage::new(WATCH);
    s.report("inspect", &[disk()], &[]);
    s
}

#[test]
fn a_finding_is_known_by_its_key_and_resolved_by_its_absence() {
    let mut s = watched();
    assert_eq!(s.state(), "completed findings_open");
    s.start(WATCH).report("inspect", &[Finding { title: "99% full".into(), ..disk() }], &[]);
    let [open] = &s.shared().findings.to_vec()[..] else { panic!("{:?}", s.shared()) };
    assert_eq!((open.finding.title.as_str(), open.seen), ("99% full", 2));
    assert_eq!(s.start(WATCH).report("inspect", &[], &[disk()]).open_findings(), ["web2 disk"]);
}

#[test]
fn a_partial_set_resolves_nothing() {
    let mut s = watched();
    s.start(WATCH).finish("inspect@web1", found_so_far(&[nginx()])).finish("inspect@web2", found(&[]));
    assert_eq!(s.open_findings(), ["web1 disk", "web1 nginx"]);
}

#[test]
fn a_failed_inspection_resolves_nothing() {
    let mut s = watched();
    s.start(WATCH).fail("inspect@web1", "df: not found").finish("inspect@web2", found(&[]));
    assert_eq!((s.state(), s.open_findings()), ("failed-unrecoverable step_failed".into(), vec!["web1 disk".into()]));
}

#[test]
fn unusual_params_resolve_a_finding_for_their_own_run_only() {
    let mut s = watched();
    s.start_with(WATCH, &[("percent", "99")]).unwrap();
    assert_eq!(s.report("inspect", &[], &[]).run().open_findings().count(), 0);
    assert_eq!(s.open_findings(), ["web1 disk"]);
    s.start_with(WATCH, &[("percent", "90")]).unwrap();
    assert_eq!(s.report("inspect", &[], &[]).open_findings(), NOTHING);
}

#[test]
fn one_source_does_not_resolve_anothers_findings() {
    let mut s = Stage::new(
        "steps: [{ id: a, run: a, output: findings, source: a }, { id: b, run: b, output: findings, source: b }]",
    );
    assert_eq!(s.finish("a", found(&[disk()])).finish("b", found(&[])).open_findings(), ["- disk"]);
}

#[test]
fn a_host_reports_on_itself_alone() {
    let mut s = Stage::new(WATCH);
    s.report("inspect", &[Finding { host: Some("web2".into()), ..disk() }], &[]);
    assert_says(s.detail(), "it ran on web1, so it may not report on `web2`");
    assert_eq!(s.open_findings(), NOTHING);
}

#[test]
fn a_host_that_does_not_answer_keeps_its_findings_and_gains_one_until_it_does() {
    let mut s = watched();
    s.start(WATCH).exit("inspect@web1", refused()).finish("inspect@web2", found(&[]));
    assert_eq!(s.open_findings(), ["web1 disk", "web1 unreachable"]);
    assert_eq!(s.start(WATCH).report("inspect", &[disk()], &[]).open_findings(), ["web1 disk"]);
}

#[test]
fn nothing_is_planned_for_an_unreachable_host_and_the_goal_is_not_met() {
    let mut s = Stage::finding(&[disk()], &[]);
    s.stop("ana").start(HEALTH).exit("inspect@web1", Exit::TimedOut).finish("inspect@web2", found(&[nginx()]));
    s.propose("web2", "start nginx").approve("bo").pass_commands();
    s.exit("reinspect@web1", refused()).finish("reinspect@web2", found(&[]));
    assert_eq!(s.state(), "blocked-needs-human nothing_left_to_try");
    assert_says(&s.escalation().trouble.detail, "HIGH · web1 · Does not answer (Connection refused)");
}

#[test]
fn an_inspection_that_may_fail_is_still_not_taken_for_health() {
    let mut s = Stage::new(&HEALTH.replace("id: inspect,", "id: inspect, allow_failure: true,"));
    s.fail("inspect@web1", "").finish("inspect@web2", found(&[]));
    assert_eq!(s.state(), "blocked-needs-human nothing_left_to_try");
    assert_eq!(s.open_findings(), ["web1 unchecked"]);
}

#[test]
fn the_worst_comes_first_by_severity_and_then_rank() {
    let ranked = |key, severity, rank| Finding { rank, ..finding(key, severity, key) };
    let web1 = [ranked("d", Severity::Low, 0), ranked("b", Severity::High, 2), ranked("c", Severity::Medium, 0)];
    let mut s = Stage::finding(&web1, &[ranked("a", Severity::High, 1)]);
    for (job, key) in [("plan@web2", "a"), ("plan@web1", "b"), ("plan@web1", "c"), ("plan@web1", "d")] {
        assert_eq!(s.env(job, "KEY"), Some(key));
        s.finish(job, no_plan("No rule fits."));
    }
    assert_eq!((s.state(), s.notices.len()), ("blocked-needs-human nothing_left_to_try".into(), 4));
}

#[test]
fn a_loop_with_findings_goes_on_inspecting_but_asks_nothing_twice() {
    let mut s = Stage::finding(&[disk()], &[]);
    assert!(matches!(s.start_with(HEALTH, &[]), Err(Refusal::Overlap { .. })));
    s.propose("web1", "rm log").start(HEALTH).report("inspect", &[disk()], &[]);
    assert_eq!((s.state(), s.escalations.len()), ("blocked-needs-human already_asked".into(), 0));
    assert_eq!(s.start(HEALTH).report("inspect", &[disk()], &[nginx()]).running(), ["plan@web2"]);
    assert_eq!(s.on(1).state(), "waiting");
}

#[test]
fn a_later_inspection_cancels_the_run_whose_finding_has_gone() {
    let mut s = Stage::finding(&[disk()], &[]);
    s.propose("web1", "rm log").start(HEALTH).report("inspect", &[], &[]);
    assert_eq!(s.on(1).state(), "cancelled finding_cleared");
    assert_says(s.try_approve("bo").unwrap_err(), "A later inspection no longer finds this");
}

#[test]
fn a_finding_that_clears_while_it_is_planned_for_gets_no_card() {
    let yaml = format!("overlap: allow{HEALTH}");
    let mut s = Stage::new(&yaml);
    s.report("inspect", &[disk()], &[]).start(&yaml).report("inspect", &[], &[]);
    assert_eq!(s.on(1).propose("web1", "rm log").run().gates.len(), 0);
    assert!(s.run().ended().is_some());
}

#[test]
fn a_run_that_ends_frees_its_finding_for_the_next() {
    let mut s = Stage::finding(&[disk()], &[]);
    s.propose("web1", "rm log").wait("4h");
    assert_eq!(s.start(HEALTH).report("inspect", &[disk()], &[]).running(), ["plan@web1"]);
}

#[test]
fn a_host_that_stops_answering_before_its_plan_is_a_finding_and_the_run_goes_on() {
    let mut s = Stage::new(HEALTH);
    s.report("inspect", &[disk()], &[nginx()]).exit("plan@web1", Exit::Unreachable("No route to host".into()));
    assert_eq!(s.open_findings(), ["web1 disk", "web1 unreachable", "web2 nginx"]);
    assert_eq!(s.running(), ["plan@web2"]);
}
