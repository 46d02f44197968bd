//! Only named people decide, and everyone else is told why not.

use loopbot_model::Reason;

use super::team::*;

#[tokio::test]
async fn a_stranger_is_told_their_id_and_nothing_else() {
    let team = Team::with(&fix()).await;
    for text in ["run fix", "list", "run nothing"] {
        let in_slack = team.slack.ask(ZED, text).await;
        says(&in_slack, &["I do not know you", "slack = \"U0000000ZED\""]);
        let in_telegram = team.telegram.ask(ZED, text).await;
        says(&in_telegram, &["telegram = 999", "this chat is telegram = -1002000000001"]);
        assert!(!(in_slack + &in_telegram).contains("fix"));
    }
    assert_eq!(team.run().await, None);
    assert_eq!(team.refusals().await.len(), 6);
    team.finish().await;
}

#[tokio::test]
async fn a_refused_press_is_answered_in_private_and_audited() {
    let team = Team::with(&fix()).await;
    team.slack.ask(CY, "run fix").await;
    team.open_gate().await;
    team.delivered().await;
    for room in team.rooms() {
        let card = room.card().await;
        let in_public = format!("{:?}", room.posts(OPS));
        for label in ["Approve", "Reject", "Push back"] {
            says(&room.press(CY, &card, label).await, &["Only approvers", "ana", "bo"]);
        }
        says(&room.press(ZED, &card, "Approve").await, &["I do not know you"]);
        team.delivered().await;
        assert_eq!(format!("{:?}", room.posts(OPS)), in_public);
    }
    let refusals = team.refusals().await;
    assert_eq!(refusals.len(), 8);
    says(&refusals[0], &["U00000000CY: press approve:", "Only approvers"]);
    says(&refusals[7], &["999: press approve:", "I do not know you"]);
    assert!(team.decisions().await.is_empty() && team.ledger().is_empty());
    team.finish().await;
}

#[tokio::test]
async fn a_person_in_two_chats_is_one_vote() {
    let team = Team::with(&fix().replace("expires: 4h", "quorum: 2")).await;
    team.slack.ask(CY, "run fix").await;
    let in_slack = team.slack.card().await;
    let in_telegram = team.telegram.card().await;
    says(&team.slack.press(ANA, &in_slack, "Approve").await, &["needs 1 more"]);
    says(&team.telegram.press(ANA, &in_telegram, "Approve").await, &["You have already approved"]);
    assert_eq!(team.ledger(), [""; 0]);

    says(&team.telegram.press(BO, &in_telegram, "Approve").await, &["Approved gate"]);
    assert_eq!(team.ending().await, Reason::PlanVerified);
    assert_eq!(team.decisions().await, ["Approved by ana in Slack", "Approved by bo in Telegram"]);
    team.finish().await;
}

#[tokio::test]
async fn whoever_started_a_run_cannot_approve_it_from_the_other_chat() {
    let team = Team::with(&fix().replace("expires: 4h", "self_approval: false")).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.telegram.card().await;
    says(&team.telegram.press(ANA, &card, "Approve").await, &["You started this run", "Ask bo"]);
    says(&team.telegram.press(BO, &card, "Approve").await, &["Approved gate"]);
    team.finish().await;
}
