//! A step that goes quiet.

use loopbot_model::Reason;

use super::team::*;

/// Its step prints one line, and then nothing until it is released.
async fn with_a_quiet_step() -> Team {
    let step = format!("  - id: copy\n    timeout: 2h\n    run: |\n      echo copying; {}", slow_command());
    let team = Team::with(&(manifest("backup", &step) + "stall_after: 10m\nbudget: { wall_clock: 2h }\n")).await;
    team.slack.ask(CY, "run backup").await;
    team.marked("began").await;
    team
}

/// The bot looks at a step's output now and then, and its silence counts from the first look.
async fn stall(team: &Team) {
    let stalled = async || {
        team.clock.advance(MINUTE / 2);
        team.slack.posts(ALERTS).pop()
    };
    team.clock.until("a stall", stalled).await;
}

#[tokio::test]
async fn a_stall_is_escalated_once_and_left_running_and_its_recovery_is_announced() {
    let team = with_a_quiet_step().await;
    team.clock.advance(7 * MINUTE);
    team.clock.let_pass(MINUTE / 4).await;
    assert!(team.slack.posts(ALERTS).is_empty());
    stall(&team).await;
    let alert = team.telegram.alert("backup #1 · stalled").await;
    says(&alert.text, &["Step copy has printed nothing for 10 min", "still running", "copying"]);

    team.release();
    assert_eq!(team.ending().await, Reason::StepsPassed);
    team.telegram.alert("backup has recovered").await;
    assert_eq!(team.telegram.edited(&alert, "Working again").await.buttons, [""; 0]);
    assert_eq!(team.telegram.posts(ALERTS).len(), 2);
    team.finish().await;
}

#[tokio::test]
async fn stopping_a_stalled_run_closes_its_escalation_and_is_no_recovery() {
    let team = with_a_quiet_step().await;
    stall(&team).await;
    let alert = team.slack.alert("stalled").await;
    team.slack.ask(CY, "stop backup#1").await;
    assert_eq!(team.ending().await, Reason::Stopped);
    team.slack.edited(&alert, "no longer applies").await;
    team.delivered().await;
    assert_eq!(team.slack.posts(ALERTS).len(), 1);
    team.finish().await;
}
