//! Typed commands that steer a loop as a whole, and the STOP file.

use std::fs;

use loopbot_model::Reason;

use super::team::*;

#[tokio::test]
async fn a_host_under_a_snooze_is_quiet_until_the_snooze_ends_and_its_neighbour_is_not() {
    let team = Team::with(&health()).await;
    says(&team.slack.ask(CY, "snooze web2 3h").await, &["Only approvers"]);
    says(&team.slack.ask(ANA, "snooze wbe2 3h").await, &["Did you mean", "web2"]);
    says(&team.slack.ask(ANA, "snooze web2 3h new disks").await, &["every finding on web2", "13:0", "new disks"]);
    team.fault("web2", "nginx", "high", "nginx is down");
    team.fault("web1", "disk", "high", "disk is full");
    team.hours(1).await;
    team.slack.press(ANA, &team.slack.card_saying("disk is full").await, "Approve").await;
    team.at_rest().await;
    team.hours(2).await;
    assert_eq!((team.slack.count(OPS, "nginx"), team.slack.posts(ALERTS).len()), (0, 0));
    says(&team.slack.ask(CY, "health").await, &["💤 web2", "by ana: new disks"]);

    team.hours(1).await;
    team.telegram.card_saying("nginx is down").await;
    team.finish().await;
}

#[tokio::test]
async fn a_snoozed_finding_speaks_up_when_it_gets_worse_and_a_snoozed_loop_when_told_to() {
    let team = Team::with(&scan()).await;
    team.fault("web1", "disk", "low", "disk is filling");
    team.hours(1).await;
    says(&team.telegram.ask(BO, "snooze web1 disk for 7d").await, &["bo snoozed", "disk is filling"]);
    team.fault("web1", "disk", "high", "disk is full");
    team.hours(1).await;
    team.slack.sees("HIGH · web1 · disk is full").await;

    says(&team.slack.ask(BO, "snooze scan").await, &["every finding of scan"]);
    team.fault("web1", "load", "high", "load is high");
    team.hours(1).await;
    assert_eq!(team.slack.count(OPS, "load is high"), 0);
    says(&team.slack.ask(BO, "snooze scan off").await, &["ended the snooze"]);
    team.hours(1).await;
    team.slack.sees("load is high").await;
    team.finish().await;
}

#[tokio::test]
async fn pause_all_holds_back_schedules_approved_commands_and_new_loops_across_a_restart() {
    let mut team = Team::with(&fix().replace("expires: 4h", "start_within: 2h")).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    says(&team.slack.ask(CY, "pause all incident 42").await, &["Every loop is paused"]);
    team.slack.press(ANA, &card, "Approve").await;
    team.stop().await;
    team.add_loop(&hourly("tick", &mark("tick")));
    team.serve().await;
    team.hours(1).await;
    says(&team.slack.ask(CY, "health tick").await, &["paused by cy: incident 42", "1 skipped"]);
    says(&team.slack.ask(CY, "resume all").await, &["Only approvers"]);
    assert_eq!(team.ledger(), [""; 0]);

    says(&team.slack.ask(BO, "resume all").await, &["Every loop is resumed"]);
    assert_eq!(team.ending().await, Reason::PlanVerified);
    team.hours(1).await;
    assert_eq!(team.ledger(), ["fixed", "tick"]);
    assert_eq!(["is paused by cy", "is resumed by bo"].map(|text| team.telegram.count(OPS, text)), [1, 1]);
    team.finish().await;
}

#[tokio::test]
async fn a_retired_loop_stays_retired_until_an_admin_brings_it_back() {
    let team = Team::with(&hourly("tick", &mark("tick"))).await;
    says(&team.telegram.ask(ANA, "retire tick").await, &["tick is retired"]);
    says(&team.slack.ask(BO, "resume tick").await, &["Ask ana"]);
    team.slack.ask(ANA, "resume all").await;
    team.hours(1).await;
    assert_eq!(team.ledger(), [""; 0]);

    says(&team.slack.ask(ANA, "resume tick").await, &["tick is resumed"]);
    team.hours(1).await;
    assert_eq!(team.ledger(), ["tick"]);
    team.finish().await;
}

#[tokio::test]
async fn only_a_run_that_is_out_of_budget_can_be_extended() {
    let team = Team::with(&super::buttons::long_job()).await;
    team.slack.ask(CY, "run job").await;
    assert_eq!(team.ending().await, Reason::Rounds);
    says(&team.slack.ask(CY, "extend job#1").await, &["Only approvers"]);
    says(&team.telegram.ask(BO, "extend job#1").await, &["Extended job #1"]);
    assert_eq!(team.ending().await, Reason::GoalMet);
    says(&team.slack.ask(BO, "extend job#1").await, &["is not out of budget"]);
    team.finish().await;
}

#[tokio::test]
async fn a_stop_file_that_is_made_during_a_wait_for_the_store_holds_the_next_command() {
    let team = Team::with(&fix_with(serde_json::json!({"commands": [slow_command(), mark("second")]}))).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    team.slack.press(ANA, &card, "Approve").await;
    team.marked("began").await;
    let write_lock = team.database().await.begin_with("BEGIN IMMEDIATE").await.unwrap();
    team.release();
    team.marked("finished").await;
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    fs::create_dir_all(team.path("data/.loops/fix")).unwrap();
    team.write("data/.loops/fix/STOP", "");
    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    drop(write_lock);

    team.slack.edited(&card, "Held back").await;
    assert_eq!(team.ledger(), ["began", "finished"]);
    team.finish().await;
}

#[tokio::test]
async fn a_stop_file_pauses_its_loop_for_as_long_as_it_is_there() {
    let team = Team::with(&hourly("tick", &mark("tick"))).await;
    fs::create_dir_all(team.path("data/.loops/tick")).unwrap();
    team.write("data/.loops/tick/STOP", "");
    team.hours(2).await;
    says(&team.slack.ask(ANA, "resume tick").await, &["has a STOP file"]);
    assert_eq!((team.ledger().len(), team.telegram.count(OPS, "tick is paused by its STOP file")), (0, 1));

    team.remove("data/.loops/tick/STOP");
    team.telegram.sees("its STOP file has gone").await;
    team.hours(1).await;
    assert_eq!((team.ledger().len(), team.slack.posts(ALERTS).len()), (1, 0));
    team.finish().await;
}
