//! Two plans never run on one host at once.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

fn busy() -> Stage {
    let mut s = Stage::offering(FIX, plan("web1", &["first"]));
    s.approve("bo");
    s
}

fn lost() -> Stage {
    let mut s = busy();
    s.exit("web1$ first", Exit::Unknown("the connection dropped".into()));
    s
}

#[test]
fn plans_for_one_host_take_turns_in_the_order_of_approval() {
    let mut s = busy();
    assert_eq!(s.rival("web1", "second").rival("web1", "third").commands, ["web1$ first"]);
    assert_eq!(s.on(1).pass_commands().commands, ["web1$ first", "web1$ second"]);
    assert_eq!(s.on(2).pass_commands().on(3).running(), ["web1$ third"]);
}

#[test]
fn another_host_is_free_and_another_name_for_the_same_host_is_not() {
    assert_eq!(busy().rival("web2", "free").rival("www", "same").commands, ["web1$ first", "web2$ free"]);
}

#[test]
fn a_plan_that_is_stopped_in_the_queue_never_runs() {
    let mut s = busy();
    assert_eq!(s.rival("web1", "second").stop("cy").state(), "cancelled stopped");
    assert_eq!(s.on(1).pass_commands().commands, ["web1$ first"]);
    assert_eq!(s.claims, []);
}

#[test]
fn a_plan_that_queues_for_too_long_is_asked_about_again() {
    let mut s = busy();
    assert!(s.rival("web1", "second").wait("15m").gate().is_open());
    assert_eq!(s.on(1).pass_commands().commands, ["web1$ first"]);
}

#[test]
fn an_unknown_outcome_keeps_the_host_locked_until_an_approver_acknowledges() {
    let mut s = lost();
    assert_eq!(s.state(), "blocked-needs-human outcome_unknown");
    assert_eq!(s.wait("30d").rival("web1", "second").state(), "waiting");
    assert!(matches!(s.acknowledge("cy"), Err(Refusal::NotAnApprover(_))));
    assert_eq!(s.commands, ["web1$ first"]);
    s.acknowledge("ana").unwrap();
    assert_eq!(s.running(), ["web1$ second"]);
    let escalation = s.escalation().id.clone();
    assert!(s.audit.contains(&Audit::Acknowledged { escalation, by: person("ana"), unlocked: vec!["web1".into()] }));
    assert_says(s.acknowledge("bo").unwrap_err(), "Acknowledged by ana in Slack.");
}

#[test]
fn with_no_approvers_left_nobody_can_unlock_a_host() {
    let mut s = lost();
    s.config.defaults.approvers.clear();
    assert_eq!(s.acknowledge("ana"), Err(Refusal::NotAnApprover(Vec::new())));
}

#[test]
fn an_unknown_outcome_outweighs_a_stop() {
    let mut s = busy();
    s.stop("cy").exit("web1$ first", Exit::Unknown("the connection dropped".into()));
    assert_eq!(s.state(), "blocked-needs-human outcome_unknown");
    assert_eq!(s.escalation().trouble.locked, [HostName::from("web1")]);
}
