//! Rounds, and what ends them.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

/// Tries until its one step passes.
fn trying(top: &str, keys: &str) -> Stage {
    let body = "steps: [{ id: try, run: x, allow_failure: true, env: { N: '{{ round }}' } }]";
    Stage::new(&format!("{top}\nsteps: [{{ id: again, repeat: {{ {keys} until: steps.try.ok, {body} }} }}]"))
}

/// Fails `try` for as long as it is started, and gives the number of rounds.
fn keep_failing(s: &mut Stage, output: impl Fn(u32) -> String, changed_files: bool) -> u32 {
    while !s.running().is_empty() && s.run().rounds < 100 {
        s.finish("try", Ran { exit: Exit::Code(1), changed_files, ..printed(&output(s.run().rounds)) });
    }
    s.run().rounds
}

#[test]
fn the_main_job_fixes_one_host_after_another_until_all_are_healthy() {
    let mut s = Stage::finding(&[disk()], &[nginx()]);
    s.propose("web1", "rm log").approve("ana").pass_commands().report("reinspect", &[], &[nginx()]);
    assert_eq!(s.gate().after, Some(After::Resolved));
    assert_eq!(s.propose("web2", "start nginx").commands, ["web1$ rm log"], "an approval is for one round");
    s.approve("bo").pass_commands().report("reinspect", &[], &[]);
    assert_eq!(s.state(), "verified-complete goal_met");
    assert_eq!((s.run().rounds, s.reports, s.escalations.len()), (2, 1, 0));
}

#[test]
fn a_goal_that_already_holds_is_no_work() {
    let s = Stage::finding(&[], &[]);
    assert_eq!((s.state(), s.run().rounds), ("no-work-found nothing_to_do".into(), 0));
}

#[test]
fn a_goal_about_findings_waits_for_the_first_inspection() {
    let body = "steps: [{ id: look, run: x, output: findings }]";
    let s = Stage::new(&format!("steps: [{{ id: again, repeat: {{ until: findings.open | length == 0, {body} }} }}]"));
    assert_eq!(s.running(), ["look"]);
}

#[test]
fn a_goal_that_names_a_step_is_checked_after_each_round() {
    let mut s = trying("", "");
    assert_eq!(s.fail("try", "").env("try", "N"), Some("2"));
    assert_eq!(s.pass("try").state(), "verified-complete goal_met");
}

#[test]
fn a_rejection_sets_its_finding_aside_and_the_next_round_begins() {
    let mut s = Stage::finding(&[disk()], &[nginx()]);
    assert_eq!(s.propose("web1", "rm log").reject("bo").running(), ["plan@web2"]);
    s.propose("web2", "start nginx").approve("bo").pass_commands().report("reinspect", &[disk()], &[]);
    assert_eq!((s.state(), s.escalations.len()), ("blocked-needs-human rejected".into(), 0));
}

#[test]
fn a_finding_with_no_plan_outweighs_a_rejected_one() {
    let mut s = Stage::finding(&[disk()], &[nginx_worse()]);
    s.propose("web1", "rm log").reject("bo").finish("plan@web2", no_plan("No rule fits."));
    assert_eq!(s.state(), "blocked-needs-human nothing_left_to_try");
}

#[test]
fn at_suggest_each_finding_gets_its_suggestion_and_no_brake_bites() {
    let mut s = Stage::new(&format!("autonomy: suggest{HEALTH}"));
    s.report("inspect", &["a", "b", "c", "d", "e"].map(|key| finding(key, Severity::Low, key)), &[]);
    for _ in 0..5 {
        s.propose("web1", "the same");
    }
    assert_eq!((s.state(), s.commands.len()), ("blocked-needs-human suggest_only".into(), 0));
}

#[test]
fn a_plan_that_passes_and_does_not_help_is_not_offered_again() {
    let mut s = Stage::finding(&[disk()], &[]);
    s.finish("plan@web1", planned(truncate())).approve("bo").pass_commands().report("reinspect", &[disk()], &[]);
    assert_eq!(s.state(), "blocked-needs-human nothing_left_to_try");
    assert!(matches!(s.gate().after, Some(After::StillOpen(_))));
}

#[test]
fn a_failed_plan_is_escalated_and_the_round_goes_on_to_inspect() {
    let mut s = Stage::finding(&[disk()], &[nginx()]);
    s.propose("web1", "rm log").approve("bo").fail("web1$ rm log", "denied");
    assert_eq!(s.escalation().trouble.cause, Cause::PlanFailed);
    assert_eq!(s.report("reinspect", &[disk()], &[nginx()]).running(), ["plan@web2"]);
}

#[test]
fn a_stale_plan_is_told_and_the_round_goes_on_to_inspect() {
    let mut s = Stage::finding(&[disk()], &[]);
    s.finish("plan@web1", planned(full_plan())).approve("bo").fail("web1$ before", "");
    assert!(matches!(&s.notices[..], [Notice::Trouble { detail, .. }] if detail.contains("Stale")));
    assert_eq!(s.report("reinspect", &[], &[]).state(), "verified-complete goal_met");
}

#[test]
fn an_unknown_outcome_ends_the_run_at_once() {
    let mut s = Stage::finding(&[disk()], &[nginx()]);
    s.propose("web1", "rm log").approve("bo").exit("web1$ rm log", Exit::Unknown("the connection dropped".into()));
    assert_eq!(s.state(), "blocked-needs-human outcome_unknown");
}

#[test]
fn rounds_are_capped_by_default_by_the_budget_and_by_the_repeat() {
    for (top, keys, rounds) in [("", "", 50), ("budget: { rounds: 4 }", "", 4), ("", "max_rounds: 2,", 2)] {
        let mut s = trying(top, keys);
        assert_eq!(keep_failing(&mut s, |round| format!("error {round}"), true), rounds);
        assert_eq!(s.state(), "budget-exhausted rounds");
        assert_eq!(s.escalation().trouble.tail, format!("error {rounds}"));
    }
}

#[test]
fn the_goal_counts_in_the_last_round() {
    assert_eq!(trying("budget: { rounds: 1 }", "").pass("try").state(), "verified-complete goal_met");
}

#[test]
fn the_same_outputs_three_times_are_repetition() {
    let mut s = trying("", "");
    assert_eq!(keep_failing(&mut s, |round| format!("error {}", round.min(2)), true), 4);
    assert_eq!(s.state(), "blocked-needs-human repetition");
}

#[test]
fn three_rounds_that_change_nothing_are_idle() {
    let mut s = trying("", "");
    assert_eq!(keep_failing(&mut s, |round| format!("error {round}"), false), 3);
    assert_eq!(s.state(), "blocked-needs-human idle");
}

#[test]
fn a_brake_can_be_moved_or_switched_off() {
    let mut s = trying("brakes: { repetition: off, idle: 5 }", "");
    assert_eq!(keep_failing(&mut s, |_| "error".into(), false), 5);
    assert_eq!(s.state(), "blocked-needs-human idle");
}
