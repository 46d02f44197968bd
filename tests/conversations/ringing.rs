//! What makes a phone ring. Only Telegram lets a bot choose.

use super::team::*;

/// Asserts whether the newest post that says so rang.
async fn rang(team: &Team, channel: Ids, text: &str, expected: bool) {
    assert_eq!(!team.telegram.find(channel, text, |seen| seen.text.contains(text)).await.is_silent, expected, "{text}");
}

#[tokio::test]
async fn of_findings_only_a_high_one_rings() {
    let team = Team::with(&scan()).await;
    team.fault("web1", "disk", "medium", "disk is filling");
    team.hours(1).await;
    rang(&team, OPS, "New: MEDIUM", false).await;
    team.fault("web1", "disk", "high", "disk is full");
    team.hours(1).await;
    rang(&team, OPS, "Worse: HIGH", true).await;
    team.telegram.press(BO, &team.telegram.sees("Worse: HIGH").await, "I'm on it").await;
    team.hours(2).await;
    team.cure("web1", "disk");
    team.hours(1).await;
    rang(&team, OPS, "Resolved: HIGH", false).await;
    rang(&team, OPS, "bo is on it", false).await;
    assert_eq!([OPS, ALERTS].map(|channel| team.telegram.posts(channel).len()), [4, 0]);
    team.finish().await;
}

#[tokio::test]
async fn what_needs_a_person_rings_and_what_only_informs_does_not() {
    let mut team = Team::with(&health()).await;
    team.fault("web1", "disk", "high", "disk is full");
    team.hours(1).await;
    rang(&team, OPS, "New: HIGH", false).await;
    rang(&team, OPS, "Runs on web1", true).await;
    team.hours(3).await;
    rang(&team, OPS, "Reminder", true).await;
    team.hours(1).await;
    team.go_on(10 * MINUTE).await;
    team.hours(1).await;
    rang(&team, ALERTS, "· gate expired", true).await;

    team.slack.press(ANA, &team.slack.card().await, "Approve").await;
    rang(&team, ALERTS, "has recovered", false).await;
    team.slack.ask(ANA, "snooze web1").await;
    team.slack.ask(ANA, "pause health").await;
    team.stop().await;
    team.clock.advance(24 * HOUR);
    team.serve().await;
    for text in ["ana snoozed", "is paused", "loopbot is back", "📋"] {
        rang(&team, OPS, text, false).await;
    }
    team.finish().await;
}
