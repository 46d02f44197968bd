//! The config is edited while the bot serves.

use loopbot_model::Reason;

use super::team::*;

#[tokio::test]
async fn a_right_is_taken_away_or_given_at_once() {
    let team = Team::with(&fix()).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;

    team.edit_config("approvers = [\"oncall\"]", "approvers = [\"cy\"]");
    says(&team.slack.press(ANA, &card, "Approve").await, &["Only approvers", "Ask cy"]);
    says(&team.slack.press(CY, &card, "Approve").await, &["Approved gate"]);
    assert_eq!(team.decisions().await, ["Approved by cy in Slack"]);
    team.finish().await;
}

#[tokio::test]
async fn a_vote_stops_counting_when_its_giver_loses_the_right() {
    let team = Team::with(&fix().replace("expires: 4h", "quorum: 2")).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    team.slack.press(ANA, &card, "Approve").await;

    team.edit_config("approvers = [\"oncall\"]", "approvers = [\"bo\", \"cy\"]");
    says(&team.slack.press(BO, &card, "Approve").await, &["needs 1 more"]);
    says(&team.slack.press(CY, &card, "Approve").await, &["Approved gate"]);
    assert_eq!(team.ending().await, Reason::PlanVerified);
    team.finish().await;
}

#[tokio::test]
async fn a_broken_config_is_escalated_while_the_last_good_one_applies() {
    let team = Team::with(&fix()).await;
    let mistake = format!("[defaults]\ntoken = {}", TOKENS[0]);
    team.edit_config("[defaults]", &mistake);
    let alert = team.slack.alert("the config cannot be read").await;
    says(&alert.text, &["loopbot.toml", "the last good version applies"]);
    says(&team.slack.ask(ANA, "run fix").await, &["Started fix #1"]);

    team.edit_config(&mistake, "[defaults]");
    assert_eq!(team.slack.edited(&alert, "Working again").await.buttons, [""; 0]);
    team.slack.alert("loopbot has recovered").await;
    assert_eq!(team.slack.posts(ALERTS).len(), 2);
    team.finish().await;
}
