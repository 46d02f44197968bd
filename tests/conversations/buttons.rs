//! The buttons on findings and on escalations. Each is pressed in one chat, and then again in the other.

use loopbot_model::{Audit, Reason};

use super::team::*;

/// Each chat first, with the other second.
fn chats(team: &Team, here: usize) -> (Room, Room) {
    (team.rooms()[here].clone(), team.rooms()[1 - here].clone())
}

#[tokio::test]
async fn snooze_takes_an_approver_lasts_a_day_and_is_announced_once() {
    for here in 0..2 {
        let team = Team::with(&scan()).await;
        let (room, other) = chats(&team, here);
        team.fault("web1", "disk", "high", "disk is full");
        team.hours(1).await;
        let post = room.sees("New: HIGH").await;
        let twin = other.sees("New: HIGH").await;
        assert_eq!(post.buttons, ["I'm on it", "Snooze 24 h", "Why"], "this loop cannot plan");
        team.go_on(20 * MINUTE).await;

        says(&room.press(CY, &post, "Snooze 24 h").await, &["Only approvers"]);
        says(&room.press(ANA, &post, "Snooze 24 h").await, &["ana snoozed", "disk is full"]);
        says(&other.press(BO, &twin, "Snooze 24 h").await, &["already", "ana"]);
        team.hours(24).await;
        assert_eq!((other.count(OPS, "💤 ana snoozed"), other.posts(OPS).len()), (1, 3), "with the digest");
        team.hours(1).await;
        other.sees("Still open: HIGH · web1 · disk is full").await;
        team.finish().await;
    }
}

#[tokio::test]
async fn snooze_does_not_cut_a_longer_snooze_short() {
    let team = Team::with(&scan()).await;
    team.fault("web1", "disk", "high", "disk is full");
    team.hours(1).await;
    let post = team.slack.sees("New: HIGH").await;
    team.slack.ask(ANA, "snooze disk 7d").await;
    team.slack.press(BO, &post, "Snooze 24 h").await;
    assert!(team.state("scan").await.snoozes[0].until > team.next_full_hour() + 6 * 24 * HOUR);

    team.cure("web1", "disk");
    team.hours(1).await;
    says(&team.slack.press(BO, &post, "Snooze 24 h").await, &["no longer open"]);
    team.finish().await;
}

#[tokio::test]
async fn fix_now_asks_again_about_what_was_rejected_with_one_card() {
    for here in 0..2 {
        let team = Team::with(&health()).await;
        let (room, other) = chats(&team, here);
        team.fault("web2", "disk", "high", "disk is full");
        team.hours(1).await;
        let post = room.sees("New: HIGH").await;
        let twin = other.sees("New: HIGH").await;
        room.press(ANA, &room.card().await, "Reject").await;
        team.at_rest().await;
        team.hours(1).await;
        assert_eq!(room.count(OPS, "Runs on web2"), 1);

        says(&room.press(ZED, &post, "Fix now").await, &["Ask an admin"]);
        says(&room.press(CY, &post, "Fix now").await, &["Started health #3"]);
        let card = other.card_saying("health #3").await;
        says(&other.press(BO, &twin, "Fix now").await, &["already"]);
        assert_eq!((team.runs("health").await.len(), team.ledger().len()), (3, 0));
        other.press(BO, &card, "Approve").await;
        assert_eq!((team.ending().await, team.ledger()), (Reason::GoalMet, vec!["web2.disk".to_owned()]));
        team.finish().await;
    }
}

/// It fails until there is a file `released`.
fn backup() -> String {
    hourly("backup", &format!("{}; test -e '$HERE/released'", mark("tried")))
}

#[tokio::test]
async fn run_again_starts_one_run_and_its_success_is_the_recovery() {
    for here in 0..2 {
        let team = Team::with(&backup()).await;
        let (room, other) = chats(&team, here);
        team.hours(1).await;
        let alert = room.alert("a step failed").await;
        let twin = other.alert("a step failed").await;
        team.release();

        says(&room.press(ZED, &alert, "Run again").await, &["Ask an admin"]);
        says(&room.press(CY, &alert, "Run again").await, &["Started backup #2"]);
        says(&other.press(BO, &twin, "Run again").await, &["already settled"]);
        other.alert("backup has recovered").await;
        assert_eq!(other.edited(&twin, "Working again").await.buttons, [""; 0]);
        assert_eq!(team.ledger(), ["tried", "tried"]);
        team.finish().await;
    }
}

#[tokio::test]
async fn pause_stops_the_schedule_once_until_an_approver_resumes_it() {
    for here in 0..2 {
        let team = Team::with(&backup()).await;
        let (room, other) = chats(&team, here);
        team.hours(1).await;
        let alert = room.alert("a step failed").await;
        let twin = other.alert("a step failed").await;

        says(&room.press(ZED, &alert, "Pause").await, &["Ask an admin"]);
        says(&room.press(CY, &alert, "Pause").await, &["backup is now paused"]);
        says(&other.press(BO, &twin, "Pause").await, &["already paused"]);
        team.hours(2).await;
        assert_eq!((team.ledger().len(), other.count(OPS, "backup is paused by cy")), (1, 1));
        room.edited(&alert, "Acknowledged by bo").await;

        says(&room.ask(CY, "resume backup").await, &["Only approvers"]);
        says(&room.ask(BO, "resume backup").await, &["backup is resumed"]);
        team.hours(1).await;
        assert_eq!(team.ledger().len(), 2);
        team.finish().await;
    }
}

#[tokio::test]
async fn acknowledge_quiets_a_lasting_trouble_which_goes_on_counting() {
    for here in 0..2 {
        let team = Team::with(&backup()).await;
        let (room, other) = chats(&team, here);
        team.hours(1).await;
        let alert = room.alert("a step failed").await;
        let twin = other.alert("a step failed").await;

        says(&room.press(CY, &alert, "Acknowledge").await, &["Only approvers"]);
        says(&room.press(ANA, &alert, "Acknowledge").await, &["Acknowledged."]);
        says(&other.press(BO, &twin, "Acknowledge").await, &["already settled", "ana"]);
        team.hours(2).await;
        says(&other.edited(&twin, "This has happened 3 times").await.text, &["Acknowledged by ana"]);
        says(&other.ask(CY, "health backup").await, &["3 failures in a row"]);
        assert_eq!(other.posts(ALERTS).len(), 1);
        team.finish().await;
    }
}

/// It takes three rounds, and has a budget of two.
pub fn long_job() -> String {
    let body = format!("{{ id: work, run: \"{}; wc -l <'$HERE/ledger'\", output: json }}", mark("round"));
    let repeat = format!("  - id: all\n    repeat:\n      until: steps.work.output >= 3\n      steps: [{body}]");
    manifest("job", &repeat) + "budget: { rounds: 2 }\n"
}

#[tokio::test]
async fn extend_takes_an_approver_and_gives_the_budget_once_more() {
    for here in 0..2 {
        let team = Team::with(&long_job()).await;
        let (room, other) = chats(&team, here);
        room.ask(CY, "run job").await;
        let alert = room.alert("out of budget").await;
        let twin = other.alert("out of budget").await;

        says(&room.press(CY, &alert, "Extend").await, &["Only approvers"]);
        says(&room.press(ANA, &alert, "Extend").await, &["Extended job #1"]);
        says(&other.press(BO, &twin, "Extend").await, &["already settled"]);
        assert_eq!((team.ending().await, team.ledger().len()), (Reason::GoalMet, 3));
        assert_eq!(other.edited(&twin, "budget was extended").await.buttons, [""; 0]);
        assert_eq!(team.audit().await.iter().filter(|row| matches!(row, Audit::Extended { .. })).count(), 1);
        team.finish().await;
    }
}
