//! One cause on one loop rings once, climbs its chain until someone has it, and ends only when it is really over.

use loopbot_engine::{LoopEvent, policy};
use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

const CHAIN: &str = "escalate_to:
  - { channel: alerts }
  - { person: ana, after: 10m }
  - { webhook: 'https://pager.invalid/hook', after: 30h }";

fn failing(keys: &str) -> Stage {
    let mut s = Stage::watching(&format!("{keys}{}", BACKUP.replace("0 * * * *", "0 4 * * *")));
    s.next_run().fail("dump", "no space").hears(&["🚨 backup #1 · a step failed"]);
    s
}

fn owed(s: &Stage) -> Vec<usize> {
    s.escalation().pending_pages().map(|(hop, _)| hop).collect()
}

fn page(s: &mut Stage, told: Option<EscalationStatus>) -> &mut Stage {
    let id = s.escalation().id.clone();
    s.note(LoopEvent::Paged { escalation: id, hop: 2, told });
    s
}

/// The pager's hop has just come.
fn paging() -> Stage {
    let mut s = failing(CHAIN);
    s.next_run().fail("dump", "").wait("6h");
    s
}

#[test]
fn the_same_cause_is_one_escalation_with_a_count_and_then_a_recovery() {
    let mut s = failing("");
    (0..5).for_each(|_| _ = s.next_run().fail("dump", "still no space"));
    assert_eq!((s.escalations.len(), s.escalation().count, &*s.escalation().trouble.tail), (1, 6, "still no space"));
    s.hears(&[]).next_run().pass("dump").next_run().pass("dump").hears(&["✅ backup has recovered"]);
    assert_says(s.acknowledge("ana").unwrap_err(), "The trouble is over.");
}

#[test]
fn another_cause_or_another_loop_rings_for_itself() {
    let mut s = failing("");
    s.next_run().wait("20m").hears(&["out of budget"]);
    s.start("steps: [{ id: dump, run: x }]").fail("dump", "").hears(&["tidy #1 · a step failed"]);
}

#[test]
fn once_acknowledged_it_stays_quiet_until_it_recovers() {
    let mut s = failing("");
    assert!(matches!(s.acknowledge("cy"), Err(Refusal::NotAnApprover(_))));
    s.acknowledge("ana").unwrap();
    (0..5).for_each(|_| _ = s.next_run().fail("dump", ""));
    s.hears(&[]).next_run().pass("dump").hears(&["recovered"]);
}

#[test]
fn an_acknowledgement_does_not_cover_something_new() {
    let mut s = Stage::watching(&hourly(HEALTH));
    s.next_finds(&[nginx_worse()]).finish("plan@web1", no_plan("No rule.")).so_far().acknowledge("ana").unwrap();
    s.next_finds(&[disk(), nginx_worse()])
        .finish("plan@web1", no_plan("No rule."))
        .finish("plan@web1", no_plan("No rule."));
    s.hears(&["New", "No plan", "nothing left to try"]);
    assert_eq!(
        s.escalations.iter().map(Escalation::status).collect::<Vec<_>>(),
        [EscalationStatus::Acknowledged, EscalationStatus::Firing]
    );
}

#[test]
fn trouble_in_a_run_that_a_person_started_is_over_once_acknowledged() {
    let mut s = Stage::new(BACKUP);
    s.fail("dump", "").so_far().acknowledge("ana").unwrap();
    s.start(BACKUP).fail("dump", "").hears(&["backup #2 · a step failed"]);
}

#[test]
fn run_again_is_offered_once_for_each_failure() {
    let mut s = failing("");
    let escalation = s.escalation().clone();
    s.note(LoopEvent::RanAgain { escalation: escalation.into(), by: person("bo") });
    assert!(policy::may_press(s.escalation(), Verb::Run).is_err() && s.escalation().acknowledged.is_some());
    assert_eq!(policy::may_press(s.start(BACKUP).fail("dump", "").escalation(), Verb::Run), Ok(()));
}

#[test]
fn a_stopped_run_or_one_with_other_params_is_no_recovery() {
    let mut s = Stage::watching(&hourly(HEALTH));
    s.next_finds(&[disk()]).finish("plan@web1", no_plan("No rule.")).so_far().next_run().stop("cy");
    s.start_with(&hourly(HEALTH), &[("percent", "99")]).unwrap();
    s.report("inspect", &[], &[]).hears(&[]).next_finds(&[]).hears(&["Resolved", "recovered"]);
}

#[test]
fn a_run_from_before_the_trouble_is_no_recovery() {
    let mut s = Stage::watching(&hourly(HEALTH));
    s.next_finds(&[disk()]).propose("web1", "clean");
    s.next_run().fail("inspect@web1", "").fail("inspect@web2", "").so_far().on(1).reject("bo").hears(&[]);
}

#[test]
fn a_good_run_says_nothing_of_an_unknown_outcome() {
    let mut s = Stage::watching(BACKUP);
    s.next_run().crash("1m").hears(&["outcome unknown"]).next_run().pass("dump").hears(&[]);
}

#[test]
fn a_failed_plan_has_not_recovered_while_its_finding_is_open() {
    let mut s = Stage::watching(&hourly(
        &FIX.replace("steps:", "steps:\n  - { id: inspect, run: x, each_host: true, output: findings }"),
    ));
    s.next_finds(&[disk()]).finish("plan", planned(plan("web1", &["clean"]))).approve("bo").fail("web1$ clean", "");
    s.so_far().next_finds(&[disk()]).finish("plan", no_plan("No rule.")).hears(&["no plan"]);
}

#[test]
fn trouble_that_comes_and_goes_rings_twice_and_recovers_only_after_a_quiet_day() {
    let mut s = Stage::watching(BACKUP);
    (0..40).for_each(|_| _ = s.next_run().fail("dump", "").next_run().pass("dump"));
    s.hears(&["a step failed", "recovered", "a step failed"]);
    (0..23).for_each(|_| _ = s.next_run().pass("dump"));
    s.hears(&[]).next_run().pass("dump").hears(&["recovered"]);
    assert_eq!(s.escalation().count, 39);
}

#[test]
fn a_relapse_that_stays_long_after_its_recovery_was_announced_rings_again() {
    let mut s = failing("");
    s.next_run().pass("dump").next_run().pass("dump").so_far().next_run().fail("dump", "").hears(&["a step failed"]);
    s.next_run().pass("dump").hears(&["recovered"]);
}

#[test]
fn a_chain_is_climbed_on_time_across_restarts_and_days() {
    let mut s = failing(CHAIN);
    s.wait("9m").hears(&[]).crash("5m").hears(&["a step failed"]);
    assert_eq!(s.escalation().reached, [Reached::Channel("alerts".into()), Reached::Person("ana".into())]);
    assert_eq!(owed(s.next_run().fail("dump", "").wait("5h 59m")), [0; 0]);
    assert_eq!(owed(s.wait("1m")), [2]);
    s.next_run().pass("dump").hears(&["recovered", "recovered"]);
}

#[test]
fn an_acknowledgement_or_a_recovery_stops_the_chain() {
    let mut s = failing(CHAIN);
    s.acknowledge("bo").unwrap();
    (0..3).for_each(|_| _ = s.next_run().fail("dump", ""));
    assert_eq!(s.escalation().reached.len(), 1);
    assert_eq!(failing(CHAIN).start(BACKUP).pass("dump").wait("50m").escalation().reached.len(), 1);
}

#[test]
fn a_pager_is_owed_each_change_until_it_has_taken_it() {
    let mut s = paging();
    let (_, retry) = page(page(&mut s, None), None).escalation().pending_pages().next().unwrap();
    assert_eq!(retry.not_before.format("%T").to_string(), "10:00:04");
    assert_eq!(owed(page(&mut s, Some(EscalationStatus::Firing)).next_run().fail("dump", "")), [0; 0]);
    s.acknowledge("ana").unwrap();
    assert_eq!(owed(&s), [2]);
    assert_eq!(owed(page(&mut s, Some(EscalationStatus::Acknowledged)).next_run().pass("dump")), [2]);
    assert_eq!(owed(page(&mut s, Some(EscalationStatus::Resolved))), [0; 0]);
}

#[test]
fn a_pager_that_never_heard_of_it_is_not_told_of_its_end() {
    assert_eq!(owed(page(&mut paging(), None).next_run().pass("dump")), [0; 0]);
}

#[test]
fn an_expired_gate_is_over_when_its_finding_goes_or_is_snoozed() {
    let expired = || {
        let mut s = Stage::watching(&hourly(HEALTH).replace("expires: 4h", "expires: 30m"));
        s.snooze(Snoozed::Host("web2".into()), "7d").next_run().report("inspect", &[disk()], &[nginx()]);
        s.propose("web1", "clean").wait("30m").so_far();
        s
    };
    expired().next_run().report("inspect", &[], &[nginx()]).hears(&["Resolved", "recovered"]);
    assert_eq!(expired().snooze(Snoozed::Loop, "1d").hears(&[]).escalation().status(), EscalationStatus::Resolved);
}

/// A relapse that has gone quiet, though Ana had acknowledged it.
fn come_and_gone(schedule: &str) -> Stage {
    let mut s = Stage::watching(&BACKUP.replace("0 * * * *", schedule));
    s.next_run().fail("dump", "").next_run().pass("dump").next_run().fail("dump", "");
    s.acknowledge("ana").expect("an approver");
    s.next_run().pass("dump").so_far();
    s
}

#[test]
fn trouble_that_comes_and_goes_rings_again_once_it_stays() {
    let mut s = come_and_gone("*/5 * * * *");
    (0..4).for_each(|_| _ = s.next_run().fail("dump", "").next_run().fail("dump", "").next_run().pass("dump"));
    s.hears(&[]).next_run().fail("dump", "").next_run().fail("dump", "").next_run().fail("dump", "");
    assert_eq!(s.hears(&["a step failed"]).escalation().status(), EscalationStatus::Firing);

    let mut s = come_and_gone("0 */3 * * *");
    s.next_run().fail("dump", "").wait("119m").hears(&[]).wait("1m").hears(&["a step failed"]);
}

#[test]
fn one_events_success_does_not_make_up_for_anothers_failure() {
    let mut s = Stage::watching("webhook: { token_env: TOKEN }\nintake: none\nsteps: [{ id: ship, run: x }]");
    s.hook(1.into()).fail("ship", "").hook(2.into()).pass("ship").hears(&["a step failed"]);
    s.acknowledge("ana").unwrap();
    s.hook(3.into()).pass("ship").hears(&["recovered"]);
}
