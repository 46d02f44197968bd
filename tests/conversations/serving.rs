//! Starting, stopping and starting again.

mod failing_closed;
mod stored_passwords;
mod unreadable_rows;

use std::time::Duration;

use loopbot_model::{Audit, Exit, Reason};
use loopbot_service::Error;
use serde_json::json;

use super::team::*;

#[tokio::test]
async fn a_bad_token_refuses_to_start_and_says_which() {
    let team = Team::new().await;
    let bad = [("xoxb-made-up", "SLACK_BOT_TOKEN"), ("7000000001:made-up", "TELEGRAM_BOT_TOKEN")];
    for (here, (token, variable)) in bad.into_iter().enumerate() {
        let mut chats = team.clients();
        chats[here] = team.rooms()[here].fake.client_with_token(token);
        let error = Bot::start(team.setup(), chats, None).ended().await.unwrap_err();
        assert!(matches!(error, Error::BadToken(_)) && !error.to_string().contains("made-up"), "{error}");
        says(&error.to_string(), &[variable]);
    }
    team.finish().await;
}

#[tokio::test]
async fn a_platform_that_is_down_does_not_keep_the_bot_from_starting() {
    let mut team = Team::new().await;
    team.add_loop(&fix());
    team.slack.fake.set_down(true);
    team.launch(team.clients(), None);
    team.telegram.ask(ANA, "run fix").await;
    team.telegram.card().await;
    says(&team.telegram.ask(ANA, "status").await, &["The link to Slack is down"]);

    team.slack.fake.set_down(false);
    says(&team.slack.press(ANA, &team.slack.card().await, "Approve").await, &["Approved gate"]);
    team.finish().await;
}

#[tokio::test]
async fn a_second_serve_is_refused_and_the_first_goes_on() {
    let team = Team::with(&fix()).await;
    let error = Bot::start(team.setup(), team.clients(), None).ended().await.unwrap_err();
    assert!(matches!(error, Error::AlreadyServing(_)), "{error}");
    for room in team.rooms() {
        says(&room.ask(ANA, "list").await, &["fix"]);
    }
    team.finish().await;
}

#[tokio::test]
async fn a_gate_survives_a_crash_and_an_edit_of_its_manifest() {
    let mut team = Team::with(&fix()).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    team.delivered().await;
    team.crash().await;
    team.add_loop(&fix_with(json!({"commands": [mark("edited")]})).replace("review", "second_look"));
    team.clock.advance(Duration::from_secs(3 * 3600));
    team.serve().await;

    team.slack.press(BO, &card, "Approve").await;
    assert_eq!((team.ending().await, team.ledger()), (Reason::PlanVerified, vec!["fixed".to_owned()]));
    team.slack.edited(&card, "Done").await;
    let cards = team.slack.posts(OPS).into_iter().filter(|seen| !seen.is_file && seen.text.contains("Runs on"));
    assert_eq!(cards.count(), 1, "the card was posted again");

    team.slack.ask(ANA, "run fix").await;
    says(&team.slack.card().await.text, &["echo edited"]);
    team.finish().await;
}

#[tokio::test]
async fn a_gate_that_expired_while_the_bot_was_away_takes_no_press() {
    let mut team = Team::with(&fix()).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    team.stop().await;
    team.clock.advance(Duration::from_secs(5 * 3600));
    team.serve().await;
    says(&team.slack.press(ANA, &card, "Approve").await, &["It expired"]);
    assert_eq!(team.ending().await, Reason::GateExpired);
    team.finish().await;
}

/// Stopped in the first of two commands, which is let go only once the bot has stopped listening.
async fn stopped_in_a_command() -> Team {
    let mut team = Team::with(&fix_with(json!({"commands": [slow_command(), mark("second")]}))).await;
    team.slack.ask(ANA, "run fix").await;
    team.slack.press(ANA, &team.slack.card().await, "Approve").await;
    team.marked("began").await;
    team.ask_to_stop();
    team.clock.until("the bot to hang up", async || (!team.slack.fake.is_connected()).then_some(())).await;
    team.release();
    team.stop().await;
    team
}

#[tokio::test]
async fn a_graceful_stop_lets_a_command_finish_and_the_next_start_goes_on_from_there() {
    let mut team = stopped_in_a_command().await;
    assert_eq!(team.ledger(), ["began", "finished"]);
    assert!(matches!(team.audit().await.last(), Some(Audit::CommandEnded { exit: Exit::Code(0), .. })));

    team.serve().await;
    assert_eq!(team.ending().await, Reason::PlanVerified);
    assert_eq!(team.ledger(), ["began", "finished", "second"]);
    team.finish().await;
}

#[tokio::test]
async fn the_rest_of_a_plan_does_not_run_after_a_long_absence() {
    let mut team = stopped_in_a_command().await;
    team.clock.advance(Duration::from_secs(3600));
    team.serve().await;
    says(&team.slack.alert("a plan failed").await.text, &["loopbot was away for 1 h", "after 1 of 2 commands"]);
    assert_eq!(team.ledger(), ["began", "finished"]);
    team.finish().await;
}

#[tokio::test]
async fn an_idempotent_step_is_ended_and_run_again_after_a_crash_or_a_stop() {
    let steps = format!("  - id: look\n    idempotent: true\n    run: |\n      {}", slow_command());
    let mut team = Team::with(&manifest("look", &steps)).await;
    let has_begun = async |team: &Team, times| {
        team.clock.until("the step to begin", async || (team.ledger().len() == times).then_some(())).await;
    };
    team.slack.ask(ANA, "run look").await;
    has_begun(&team, 1).await;
    team.stop().await;
    team.serve().await;
    has_begun(&team, 2).await;
    team.crash().await;
    team.serve().await;
    has_begun(&team, 3).await;

    team.release();
    assert_eq!(team.ending().await, Reason::StepsPassed);
    assert_eq!(team.ledger(), ["began", "began", "began", "finished"]);
    team.finish().await;
}
