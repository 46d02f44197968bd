//! Something that the bot relies on cannot be read. Nothing runs on a guess, people are told, and all else goes on.

use std::fs;
use std::os::unix::fs::symlink;

use loopbot_model::{Audit, Reason};

use crate::conversations::team::*;

pub(super) async fn change_the_store(team: &Team, sql: &str) {
    let db = team.database().await;
    sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&db).await.expect(sql);
    db.close().await;
}

/// As version 0.1 stored a step's output of that depth.
fn too_deep() -> String {
    let nested = "[".repeat(130) + &"]".repeat(130);
    format!(r#"UPDATE runs SET body = replace(body, '"body":null', '"body":{nested}')"#)
}

#[tokio::test]
async fn nothing_is_approved_until_the_config_is_mended() {
    let team = Team::with(&fix()).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    team.telegram.card().await;

    team.edit_config("[people.bo]", "[people.bo");
    says(&team.slack.press(BO, &card, "Approve").await, &["The config cannot be read", "Open gates stay open"]);
    says(&team.telegram.ask(ANA, &format!("approve {}", gate_on(&card))).await, &["The config cannot be read"]);
    says(&team.slack.ask(ANA, "pause fix").await, &["is now paused"]);
    for order in ["resume fix", "extend fix"] {
        says(&team.slack.ask(ANA, order).await, &["The config cannot be read"]);
    }
    assert_eq!(team.decisions().await, [""; 0]);

    team.edit_config("[people.bo", "[people.bo]");
    says(&team.slack.ask(ANA, "resume fix").await, &["is resumed"]);
    says(&team.slack.press(BO, &card, "Approve").await, &["Approved gate"]);
    team.marked("fixed").await;
    team.finish().await;
}

#[tokio::test]
async fn a_plan_can_be_rejected_while_the_config_is_broken() {
    let team = Team::with(&fix()).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    team.remove("loopbot.toml");
    says(&team.slack.press(BO, &card, "Reject").await, &["Rejected gate"]);
    assert_eq!(team.ending().await, Reason::Rejected);
    team.finish().await;
}

#[tokio::test]
async fn a_stop_file_that_cannot_be_looked_for_pauses_its_loop() {
    let mut team = Team::new().await;
    team.add_loop(&hourly("tick", &mark("tick")));
    fs::create_dir(team.path("data/.loops")).unwrap();
    // A link to itself stops root as well.
    symlink("tick", team.path("data/.loops/tick")).unwrap();
    team.serve().await;
    team.slack.alert("I cannot tell whether").await;
    team.hours(1).await;
    assert_eq!(team.ledger(), [""; 0]);

    team.remove("data/.loops/tick");
    team.slack.alert("has recovered").await;
    team.hours(1).await;
    assert_eq!(team.ledger(), ["tick"]);
    team.finish().await;
}

#[tokio::test]
async fn loops_do_not_vanish_with_a_folder_that_cannot_be_listed() {
    let team = Team::with(&hourly("tick", &mark("tick"))).await;
    fs::rename(team.path("manifests"), team.path("aside")).unwrap();
    symlink("manifests", team.path("manifests")).unwrap();
    team.slack.alert("cannot list the manifests").await;
    team.hours(1).await;
    assert_eq!(team.ledger(), ["tick"]);
    let status = team.slack.ask(ANA, "status").await;
    assert!(status.contains("cannot list the manifests") && !status.contains("missing"), "{status}");

    team.remove("manifests");
    fs::rename(team.path("aside"), team.path("manifests")).unwrap();
    team.slack.alert("has recovered").await;
    assert!(!team.audit().await.iter().any(|row| matches!(row, Audit::ManifestRemoved { .. })));
    team.finish().await;
}

#[tokio::test]
async fn no_press_counts_once_the_store_is_gone() {
    let mut team = Team::with(&fix()).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    team.delivered().await;

    team.remove("data/loopbot.db");
    for room in team.rooms() {
        says(&room.sees("its store is gone").await.text, &["has been removed", "restore a backup"]);
    }
    let press = team.slack.fake.press(ANA.slack, &card, "Approve");
    assert!(tokio::time::timeout(std::time::Duration::from_secs(1), press).await.is_err(), "it was acknowledged");
    assert_eq!((team.healthz().await.0, team.ledger().len()), (503, 0));
    team.crash().await;
}

#[tokio::test]
async fn a_waiting_run_that_cannot_be_read_ends_and_its_row_is_kept() {
    for (damage, kept) in [(too_deep(), "%[[[[%"), ("UPDATE runs SET body = 'torn'".into(), "torn")] {
        let mut team = Team::with(&fix()).await;
        team.slack.ask(ANA, "run fix").await;
        let card = team.slack.card().await;
        team.stop().await;
        change_the_store(&team, &damage).await;

        team.serve().await;
        says(&team.slack.alert("Its record in the store cannot be read").await.text, &["fix #1", "outcome unknown"]);
        assert_eq!(team.ending().await, Reason::OutcomeUnknown);
        assert_eq!(team.rows(&format!("marks WHERE name LIKE 'unreadable-run:%' AND body LIKE '{kept}'")).await, 1);
        assert!(!team.slack.ask(ANA, &format!("approve {}", gate_on(&card))).await.contains("Approved"));
        assert!(!team.slack.ask(ANA, "pending").await.contains("Trim the log"));
        says(&team.slack.ask(ANA, "show fix").await, &["outcome unknown"]);
        says(&team.slack.ask(ANA, "run fix").await, &["Started fix #2"]);
        team.open_gate().await;
        assert_eq!(team.ledger(), [""; 0]);
        team.finish().await;
    }
}

#[tokio::test]
async fn a_run_that_cannot_be_read_in_the_middle_of_a_plan_leaves_its_host_locked() {
    for damage in [too_deep(), "UPDATE runs SET body = ''".into()] {
        let mut team = Team::with(&fix_with(serde_json::json!({"commands": [slow_command(), mark("second")]}))).await;
        team.slack.ask(ANA, "run fix").await;
        team.slack.press(ANA, &team.slack.card().await, "Approve").await;
        team.marked("began").await;
        team.crash().await;
        change_the_store(&team, &damage).await;

        team.serve().await;
        let alert = team.slack.alert("check web1 by hand").await;
        says(&team.slack.press(ANA, &alert, "Acknowledge").await, &["web1 is unlocked"]);
        assert_eq!((team.ledger(), team.rows("runs WHERE owner_epoch IS NOT NULL").await), (vec!["began".into()], 0));
        team.finish().await;
    }
}

#[tokio::test]
async fn an_ended_run_that_cannot_be_read_keeps_its_ending() {
    let team = Team::with(&manifest("hello", "  - id: work\n    run: 'true'")).await;
    team.slack.ask(ANA, "run hello").await;
    assert_eq!(team.ending().await, Reason::StepsPassed);
    change_the_store(&team, &too_deep()).await;
    says(&team.slack.ask(ANA, "show hello").await, &["hello #1"]);
    team.telegram.sees("has been set aside").await;
    assert_eq!(team.ending().await, Reason::StepsPassed);
    team.finish().await;
}

#[tokio::test]
async fn a_loop_that_loses_its_webhook_is_escalated() {
    let plain = manifest("note", "  - id: work\n    run: 'true'");
    let hooked = format!("{plain}webhook: {{ token_env: HOOK_TOKEN }}\nintake: none\n");
    let team = Team::with(&hooked).await;
    team.add_loop(&plain);
    team.slack.alert("has lost its webhook").await;
    team.add_loop(&hooked);
    team.slack.alert("note has recovered").await;
    team.finish().await;
}
