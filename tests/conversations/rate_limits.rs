//! A platform says "too fast" or "too long", and only what it means is held up.

use loopbot_chat::Method;
use serde_json::json;

use super::team::*;

#[tokio::test]
async fn in_slack_throttled_edits_hold_up_no_escalation_and_no_card() {
    let team = Team::with(&fix_with(json!({"commands": ["false"], "rollback": ["true"]}))).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    team.delivered().await;
    team.slack.fake.throttle_next(Method::Edit, 3600);
    team.slack.press(ANA, &card, "Approve").await;
    team.slack.alert("a plan failed").await;
    team.slack.card_saying("Roll back").await;
    team.slack.find(OPS, "the report", |seen| seen.is_file).await;
    assert_eq!(team.slack.count(OPS, "👍 Approved by ana"), 0);

    team.clock.advance(HOUR);
    team.slack.edited(&card, "Approved by ana").await;
    team.finish().await;
}

#[tokio::test]
async fn in_telegram_a_throttled_chat_holds_up_no_other() {
    let team = Team::with(&fix()).await;
    team.add_loop(&manifest("backup", "  - id: dump\n    run: exit 3"));
    team.telegram.fake.throttle_next_post(3600);
    team.slack.ask(ANA, "run fix").await;
    team.clock.until("an attempt", async || (team.telegram.fake.posts_attempted() > 0).then_some(())).await;
    team.slack.ask(ANA, "run backup").await;
    team.telegram.alert("a step failed").await;
    assert_eq!(team.telegram.posts(OPS).len(), 0);

    team.clock.advance(HOUR);
    team.telegram.card().await;
    team.finish().await;
}

#[tokio::test]
async fn a_card_that_slack_finds_too_long_arrives_whole_in_smaller_parts() {
    let commands: Vec<_> = (0..20).map(|n| format!(": step-{n} {}", "x".repeat(300))).collect();
    let team = Team::with(&fix_with(json!({ "commands": commands }))).await;
    team.slack.fake.take_no_more_than(2500);
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    assert!(commands.iter().all(|command| team.slack.count(OPS, command) == 1));

    says(&team.slack.ask(ANA, &format!("approve {}", gate_on(&card))).await, &["Approved gate"]);
    assert_eq!(team.slack.edited(&card, "Approved by ana").await.buttons, [""; 0]);
    assert_eq!(team.slack.posts(ALERTS).len(), 0);
    team.finish().await;
}
