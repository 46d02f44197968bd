//! A row that is not a run cannot be read. It is set aside, people are told, and all else goes on.

use super::failing_closed::change_the_store;
use crate::conversations::team::*;

const UNREADABLE: &str = "a record in the store cannot be read";

async fn kept(team: &Team, table: &str) -> bool {
    team.rows(&format!("marks WHERE name LIKE 'unreadable-row:{table}:%' AND body LIKE '%torn%'")).await > 0
}

#[tokio::test]
async fn the_escalation_of_a_locked_host_is_replaced_by_one_that_unlocks_it() {
    let mut team = Team::with(&fix_with(serde_json::json!({"commands": [slow_command()]}))).await;
    team.slack.ask(ANA, "run fix").await;
    team.slack.press(ANA, &team.slack.card().await, "Approve").await;
    team.marked("began").await;
    team.crash().await;
    team.serve().await;
    team.slack.alert("check web1 by hand").await;
    team.stop().await;
    change_the_store(&team, "UPDATE escalations SET body = 'torn'").await;

    team.serve().await;
    says(&team.telegram.alert("set aside 1 escalation").await.text, &[UNREADABLE]);
    let alert = team.slack.alert("the escalation that said so cannot be read").await;
    says(&alert.text, &["fix #1", "check web1 by hand"]);
    assert!(kept(&team, "escalations").await);
    assert_eq!(team.rows("host_claims").await, 1);
    says(&team.slack.press(ANA, &alert, "Acknowledge").await, &["web1 is unlocked"]);
    assert_eq!(team.rows("host_claims").await, 0);
    team.finish().await;
}

#[tokio::test]
async fn a_card_and_an_escalation_whose_messages_cannot_be_read_are_posted_all_the_same() {
    for column in ["body", "posted"] {
        let mut team = Team::new().await;
        team.add_loop(&fix());
        team.add_loop(&manifest("backup", "  - id: dump\n    run: exit 3"));
        team.serve().await;
        team.slack.fake.set_down(true);
        team.telegram.ask(ANA, "run fix").await;
        team.telegram.card().await;
        team.telegram.ask(ANA, "run backup").await;
        team.telegram.alert("a step failed").await;
        team.stop().await;
        change_the_store(&team, &format!("UPDATE outbox SET {column} = 'torn' WHERE platform = 'slack'")).await;

        team.slack.fake.set_down(false);
        team.serve().await;
        says(&team.slack.alert(UNREADABLE).await.text, &["Open cards and escalations are posted again"]);
        team.slack.alert("a step failed").await;
        team.slack.press(ANA, &team.slack.card().await, "Approve").await;
        team.marked("fixed").await;
        assert!(kept(&team, "outbox").await);
        team.finish().await;
    }
}

#[tokio::test]
async fn a_loop_whose_state_cannot_be_read_is_paused_and_the_others_go_on() {
    for is_restarted in [true, false] {
        let mut team = Team::new().await;
        team.add_loop(&hourly("tick", &mark("tick")));
        team.add_loop(&hourly("tock", &mark("tock")));
        team.serve().await;
        if is_restarted {
            team.stop().await;
        }
        change_the_store(&team, "UPDATE loops SET body = 'torn' WHERE name = 'tick'").await;
        if is_restarted {
            team.serve().await;
        }
        team.clock.advance_to(team.next_full_hour());
        says(&team.slack.alert(UNREADABLE).await.text, &["tick", "paused the loop"]);
        team.marked("tock").await;
        team.at_rest().await;
        assert_eq!(team.ledger(), ["tock"]);
        assert!(kept(&team, "loops").await);

        says(&team.slack.ask(ANA, "resume tick").await, &["is resumed"]);
        let is_scheduled = async || team.rows("loops WHERE name = 'tick' AND next_fire IS NOT NULL").await == 1;
        team.clock.until("its schedule", async || is_scheduled().await.then_some(())).await;
        team.hours(1).await;
        team.marked("tick").await;
        team.finish().await;
    }
}

#[tokio::test]
async fn a_finding_that_cannot_be_read_is_found_again() {
    let team = Team::with(&scan()).await;
    team.fault("web1", "disk", "low", "The disk is full");
    team.hours(1).await;
    change_the_store(&team, "UPDATE findings SET body = 'torn'").await;
    team.slack.ask(ANA, "findings").await;
    team.slack.alert("set aside 1 finding").await;
    team.hours(1).await;
    says(&team.slack.ask(ANA, "findings").await, &["The disk is full"]);
    assert!(kept(&team, "findings").await);
    team.finish().await;
}

#[tokio::test]
async fn a_webhook_event_that_cannot_be_read_does_not_hold_up_the_next() {
    let plain = manifest("note", &format!("  - id: work\n    run: |\n      {}", mark("noted")));
    let team = Team::with(&format!("{plain}webhook: {{ token_env: HOOK_TOKEN }}\nintake: none\n")).await;
    let events = r#"(1, 'note', 'torn'), (2, 'note', '{"v":1,"data":{}}')"#;
    change_the_store(&team, &format!("INSERT INTO hooks (seq, loop_name, body) VALUES {events}")).await;
    team.slack.alert("set aside 1 webhook event").await;
    team.marked("noted").await;
    assert!(kept(&team, "hooks").await);
    team.finish().await;
}
