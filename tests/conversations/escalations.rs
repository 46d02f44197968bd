//! What wakes people, and Acknowledge.

use loopbot_model::{Audit, Reason};
use serde_json::json;

use super::team::*;

#[tokio::test]
async fn a_failure_is_escalated_in_both_chats_until_an_approver_acknowledges_it() {
    let team = Team::with(&manifest("backup", "  - id: dump\n    run: echo 'no space left' >&2; exit 3")).await;
    team.slack.ask(CY, "run backup").await;
    let headline = "backup #1 · a step failed";
    let in_slack = team.slack.alert(headline).await;
    let in_telegram = team.telegram.alert(headline).await;
    says(&in_slack.text, &["exited with 3", "no space left", "Next:"]);
    says(&team.slack.ask(CY, "status").await, &[headline, "ack "]);

    says(&team.slack.press(CY, &in_slack, "Acknowledge").await, &["Only approvers"]);
    says(&team.telegram.press(BO, &in_telegram, "Acknowledge").await, &["Acknowledged."]);
    for (room, alert) in team.rooms().iter().zip([&in_slack, &in_telegram]) {
        assert_eq!(room.edited(alert, "Acknowledged by bo in Telegram").await.buttons, ["Run again", "Pause"]);
    }
    says(&team.slack.press(ANA, &in_slack, "Acknowledge").await, &["already settled", "bo"]);
    assert_eq!(team.audit().await.iter().filter(|row| matches!(row, Audit::Acknowledged { .. })).count(), 1);
    assert!(!team.slack.ask(CY, "status").await.contains("ack "));
    team.finish().await;
}

#[tokio::test]
async fn an_unknown_outcome_locks_its_host_until_it_is_acknowledged() {
    let mut team = Team::with(&fix_with(json!({"commands": [slow_command(), mark("second")]}))).await;
    team.slack.ask(ANA, "run fix").await;
    team.slack.press(ANA, &team.slack.card().await, "Approve").await;
    team.marked("began").await;
    team.crash().await;
    team.serve().await;

    assert_eq!(team.ending().await, Reason::OutcomeUnknown);
    let alert = team.slack.alert("fix #1 · outcome unknown").await;
    says(&alert.text, &["may still be running", "echo began", "No plan runs there until you acknowledge"]);
    team.release();
    team.marked("finished").await;

    team.add_loop(&fix());
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card_saying("fix #2").await;
    team.slack.press(ANA, &card, "Approve").await;
    team.slack.edited(&card, "web1 is locked by an unknown outcome in fix #1").await;
    assert_eq!(team.ledger(), ["began", "finished"]);

    says(&team.slack.ask(BO, "ack fix#1").await, &["web1 is unlocked"]);
    assert_eq!(team.ending().await, Reason::PlanVerified);
    assert_eq!(team.ledger(), ["began", "finished", "fixed"]);
    team.finish().await;
}

#[tokio::test]
async fn a_failed_plan_is_escalated_and_its_rollback_gets_a_card_of_its_own() {
    let commands = [mark("first"), "echo broken; exit 7".into(), mark("third")];
    let team = Team::with(&fix_with(json!({"commands": commands, "rollback": [mark("undone")]}))).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    team.slack.press(ANA, &card, "Approve").await;

    says(&team.slack.alert("a plan failed").await.text, &["command 2 of 3 exited with 7", "broken", "echo first"]);
    let rollback = team.telegram.card_saying("fix #2").await;
    assert_eq!(team.ledger(), ["first"]);
    says(&team.slack.ask(CY, "logs fix").await, &["fix #1 · logs", "broken"]);
    team.telegram.press(BO, &rollback, "Approve").await;
    team.telegram.edited(&rollback, "Done").await;
    assert_eq!(team.ledger(), ["first", "undone"]);
    team.finish().await;
}
