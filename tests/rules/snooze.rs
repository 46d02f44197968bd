//! A snoozed finding is still inspected, and is not posted, planned for or escalated.

use std::time::Duration;

use loopbot_engine::LoopEvent;
use loopbot_engine::RunRequest;
use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

fn snoozed(yaml: &str, how_long: &str) -> Stage {
    let mut s = Stage::watching(yaml);
    s.next_finds(&[nginx()]);
    s.snooze(s.this("nginx"), how_long).so_far();
    s
}

#[test]
fn a_snoozed_finding_is_told_again_when_its_snooze_is_over() {
    let mut s = snoozed(LOOK, "2h");
    s.next_finds(&[nginx(), disk()]).hears(&["New: HIGH · web1 · /var/log"]);
    assert_eq!((s.overview().open().len(), s.overview().snoozed().len()), (1, 1));
    s.next_finds(&[nginx(), disk()]).hears(&["Still open: MEDIUM"]).next_finds(&[nginx(), disk()]).hears(&[]);
}

#[test]
fn a_snoozed_finding_that_gets_worse_is_told_as_worse() {
    snoozed(LOOK, "1d").next_finds(&[nginx()]).next_finds(&[nginx_worse()]).hears(&["Worse: HIGH"]);
}

#[test]
fn what_comes_and_goes_during_a_snooze_is_never_told() {
    let mut s = snoozed(LOOK, "5h");
    s.next_finds(&[]).next_finds(&[nginx()]).next_finds(&[]);
    (0..50).for_each(|_| _ = s.next_finds(&[]));
    s.hears(&[]).next_finds(&[nginx()]).hears(&["Back again"]);
}

#[test]
fn a_host_in_maintenance_may_stop_answering_while_the_others_still_count() {
    let mut s = Stage::watching(&hourly(HEALTH));
    s.snooze(Snoozed::Host("web1".into()), "3h");
    s.next_run().exit("inspect@web1", refused()).finish("inspect@web2", found(&[])).hears(&[]);
    assert_eq!(s.state(), "blocked-needs-human snoozed");
    s.next_run().report("inspect", &[disk()], &[nginx()]).hears(&["New: MEDIUM · web2"]);
    assert_eq!(s.running(), ["plan@web2"]);
}

#[test]
fn a_snooze_of_a_loop_covers_new_findings_and_can_be_ended_early() {
    let mut s = Stage::watching(LOOK);
    s.snooze(Snoozed::Loop, "7d").next_finds(&[disk()]).hears(&[]);
    s.snooze(Snoozed::Loop, "0s").next_finds(&[disk()]).hears(&["Still open: HIGH"]);
}

#[test]
fn only_an_approver_snoozes() {
    let mut s = Stage::watching(LOOK);
    let refusal = s.tell(LoopEvent::Snooze {
        of: vec![Snoozed::Loop],
        wait: Duration::from_secs(60),
        by: person("cy"),
        why: None,
    });
    assert!(matches!(refusal, Err(Refusal::NotAnApprover(_))) && s.shared().state.snoozes.is_empty());
}

#[test]
fn a_snooze_withdraws_the_card_and_the_run_goes_on_to_the_next_finding() {
    let mut s = Stage::finding(&[disk()], &[nginx()]);
    let late = s.propose("web1", "clean").press("ana", Verdict::Approve);
    s.snooze(s.this("disk"), "1d");
    assert_says(s.vote(late).unwrap_err(), "snoozed by bo");
    assert_eq!(s.running(), ["plan@web2"]);
}

#[test]
fn a_snooze_while_the_plan_is_made_means_no_card() {
    let mut s = snoozed(&hourly(HEALTH), "1d");
    assert_eq!(s.propose("web1", "start").hears(&[]).state(), "blocked-needs-human snoozed");
}

#[test]
fn snoozing_what_an_escalation_is_about_closes_it_without_a_recovery() {
    let mut s = Stage::watching(&hourly(HEALTH));
    s.next_finds(&[disk(), nginx_worse()])
        .propose("web1", "clean")
        .reject("bo")
        .finish("plan@web1", no_plan("No rule."));
    assert_eq!(s.snooze(s.this("nginx"), "0s").escalation().status(), EscalationStatus::Firing);
    assert_eq!(s.snooze(s.this("nginx"), "1d").escalation().status(), EscalationStatus::Resolved);
    s.so_far().next_finds(&[disk(), nginx_worse()]).hears(&[]);
}

#[test]
fn fix_now_takes_its_finding_first_even_if_it_is_snoozed() {
    let mut s = snoozed(&hourly(HEALTH), "1d");
    let focus = vec![s.propose("web1", "start").shared().findings[0].id()];
    s.begin(RunRequest { focus, ..RunRequest::new(Trigger::Person(person("ana"))) }).unwrap();
    assert_eq!(s.report("inspect", &[disk(), nginx()], &[]).env("plan@web1", "KEY"), Some("nginx"));
    assert_eq!(s.propose("web1", "start").approve("bo").commands, ["web1$ start"]);
}

#[test]
fn a_snoozed_host_whose_inspection_fails_is_unchecked_and_wakes_nobody() {
    let mut s = Stage::watching(LOOK);
    s.snooze(Snoozed::Host("web1".into()), "90m").so_far();
    s.next_run().fail("inspect@web1", "").finish("inspect@web2", found(&[])).hears(&[]);
    assert_eq!(s.open_findings(), ["web1 unchecked"]);
    s.next_run().fail("inspect@web1", "").finish("inspect@web2", found(&[])).hears(&["a step failed"]);
}
