//! A backup is restored, and what it holds may have gone on since.

use loopbot_model::{Audit, AuditFault, Reason};

use super::team::*;

#[tokio::test]
async fn a_gate_that_ran_after_the_backup_is_asked_again_with_a_warning_and_its_old_card_is_dead() {
    let mut team = Team::with(&fix()).await;
    team.slack.ask(CY, "run fix").await;
    let old = [team.slack.card().await, team.telegram.card().await];
    team.delivered().await;
    team.back_up("copy.db").await;
    team.slack.press(BO, &old[0], "Approve").await;
    team.at_rest().await;
    team.stop().await;
    let lost_head = team.read().await.audit_head().await.unwrap();

    team.restore("copy.db").await;
    // Past the time at which the gate would have expired.
    team.clock.advance(5 * HOUR);
    team.serve().await;
    for (room, old) in team.rooms().iter().zip(&old) {
        says(&room.sees("restored from a backup of").await.text, &["10:05 UTC"]);
        let new = room.card_saying("This may already have run.").await;
        says(&new.text, &[&format!("waited as gate {}", gate_on(old))]);
        team.delivered().await;
        says(&room.edited(old, "Done").await.text, &["Approved by bo"]);
        says(&room.press(ANA, old, "Approve").await, &["may already have run", &gate_on(&new)]);
    }
    assert_eq!(team.ledger(), ["fixed"]);

    // It is noticed once.
    team.stop().await;
    team.serve().await;
    team.telegram.press(ANA, &team.telegram.card().await, "Approve").await;
    assert_eq!((team.ending().await, team.ledger().len()), (Reason::PlanVerified, 2));
    assert_eq!(team.audit().await.iter().filter(|row| matches!(row, Audit::Restored { .. })).count(), 1);
    let mut tx = team.read().await;
    assert!(tx.verify_audit(None).await.unwrap().is_ok());
    assert_eq!(tx.verify_audit(Some(lost_head.hash)).await.unwrap(), Err(AuditFault::NotInTheChain(lost_head.hash)));
    drop(tx);
    team.finish().await;
}

#[tokio::test]
async fn an_approval_that_was_held_up_in_the_backup_is_not_used_a_second_time() {
    let mut team = Team::with(&fix()).await;
    team.slack.ask(CY, "run fix").await;
    team.slack.ask(CY, "pause fix").await;
    team.slack.press(BO, &team.slack.card().await, "Approve").await;
    team.back_up("copy.db").await;
    team.slack.ask(BO, "resume fix").await;
    team.at_rest().await;
    team.stop().await;

    team.restore("copy.db").await;
    team.serve().await;
    team.slack.ask(BO, "resume fix").await;
    let card = team.slack.card_saying("This may already have run.").await;
    team.at_rest().await;
    assert_eq!(team.ledger(), ["fixed"]);
    team.slack.press(BO, &card, "Approve").await;
    assert_eq!(team.ending().await, Reason::PlanVerified);
    team.finish().await;
}

#[tokio::test]
async fn a_plan_that_was_between_two_commands_goes_no_further() {
    let mut team = Team::with(&fix_with(serde_json::json!({"commands": [slow_command(), mark("second")]}))).await;
    team.slack.ask(CY, "run fix").await;
    team.slack.press(BO, &team.slack.card().await, "Approve").await;
    team.marked("began").await;
    team.back_up("in a command.db").await;
    team.slack.ask(CY, "pause fix").await;
    team.release();
    team.at_rest().await;
    team.back_up("between.db").await;
    team.slack.ask(BO, "resume fix").await;
    team.at_rest().await;

    for copy in ["between.db", "in a command.db"] {
        team.stop().await;
        team.restore(copy).await;
        team.serve().await;
        team.slack.ask(BO, "resume fix").await;
        assert_eq!(team.ending().await, Reason::OutcomeUnknown, "{copy}");
        assert_eq!(team.ledger(), ["began", "finished", "second"]);
    }
    says(&team.slack.alert("outcome unknown").await.text, &["restored from a backup"]);
    team.finish().await;
}

#[tokio::test]
async fn a_promotion_that_was_taken_back_after_the_backup_does_not_return() {
    let mut team = super::autonomy::promoted().await;
    team.back_up("copy.db").await;
    team.slack.ask(CY, "demote health").await;
    team.stop().await;
    team.restore("copy.db").await;
    assert!(team.state("health").await.trust.grant.is_some());
    team.serve().await;
    team.slack.sees("Back at draft: health.").await;
    assert!(team.state("health").await.trust.grant.is_none());
    team.finish().await;
}
