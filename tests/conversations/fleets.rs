//! Large runs in the store, and storms in the outbox.

use loopbot_model::Reason;
use serde_json::json;

use super::team::*;

/// Twelve more hosts, and the loop `roll`, whose plan marks each host's name and then runs `last`.
async fn twelve_hosts(last: &str) -> Team {
    let team = Team::with(&fix()).await;
    team.add_config(
        &(1..=12).map(|n| format!("[hosts.h{n:02}]\nlocal = true\ngroups = ['web']\n")).collect::<String>(),
    );
    let plan = json!({"title": "Restart", "host": "NAME", "risk": "low", "commands": [mark("$LOOP_HOST"), last]});
    let steps = format!(
        "  - id: plan
    each_host: true
    output: plan
    run: |
      sed s/NAME/$LOOP_HOST/ <<'END'
      {plan}
      END
  - {{ id: review, gate: {{ plan: plan }} }}
  - {{ id: execute, apply: review }}"
    );
    team.add_loop(&manifest("roll", &steps).replace("[web1]", "[web]"));
    team
}

#[tokio::test]
async fn a_large_run_is_kept_in_parts_and_outlasts_a_restart() {
    let mut team = twelve_hosts("true").await;
    team.slack.ask(ANA, "run roll").await;
    let card = team.telegram.card().await;
    assert_eq!(team.rows("run_parts WHERE name = 'gates'").await, 13);
    assert_eq!(team.rows("run_parts WHERE name LIKE 'attempts:%'").await, 0, "the step has ended");
    team.delivered().await;
    team.stop().await;
    team.serve().await;

    team.telegram.press(BO, &card, "Approve").await;
    assert_eq!((team.ending().await, team.ledger().len()), (Reason::StepsPassed, 12));
    team.telegram.edited(&card, "12 of 12 done").await;
    assert_eq!(team.decisions().await.len(), 1);
    team.finish().await;
}

#[tokio::test]
async fn the_stop_button_ends_a_rollout_and_run_takes_some_hosts() {
    let team = twelve_hosts(&slow_command()).await;
    says(&team.slack.ask(ANA, "run roll on h99").await, &["roll has no host or group"]);
    team.slack.ask(ANA, "run roll on H03, h07").await;
    let card = team.slack.card().await;
    team.slack.press(BO, &card, "Approve").await;
    team.marked("began").await;
    team.slack.press(CY, &team.slack.edited(&card, "0 of 2 done").await, "Stop").await;
    team.release();
    assert_eq!(
        (team.ending().await, team.ledger()),
        (Reason::Stopped, ["h03", "began", "finished"].map(String::from).into())
    );
    team.finish().await;
}

#[tokio::test]
async fn a_run_with_a_part_that_cannot_be_read_is_ended_aloud() {
    let mut team = twelve_hosts("true").await;
    team.slack.ask(ANA, "run roll").await;
    team.slack.card().await;
    team.stop().await;
    sqlx::query("DELETE FROM run_parts WHERE name = 'gates' AND position = 5")
        .execute(&team.database().await)
        .await
        .unwrap();
    team.serve().await;
    team.slack.alert("cannot be read").await;
    assert!(team.ledger().is_empty());
    team.finish().await;
}

#[tokio::test]
async fn a_freeze_outlasts_a_restart_and_a_pause_of_everything_ends_with_one_message() {
    let mut team = Team::with(&fix()).await;
    team.add_loop(&scan());
    says(&team.slack.ask(CY, "freeze nothing 1h").await, &["There is no loop, group or host"]);
    says(&team.slack.ask(CY, "freeze Web1 1h sale").await, &["is frozen until"]);
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    team.slack.press(ANA, &card, "Approve").await;
    team.slack.edited(&card, "cy's freeze of web1 (sale)").await;
    team.stop().await;
    team.serve().await;
    says(&team.slack.ask(CY, "status").await, &["cy's freeze of web1"]);
    assert!(team.ledger().is_empty());
    team.slack.ask(BO, "freeze web1 off").await;
    team.marked("fixed").await;

    team.slack.ask(CY, "pause all 30m").await;
    team.hours(1).await;
    assert_eq!(team.slack.count(OPS, "The pause of every loop has ended"), 1);
    assert!(!team.slack.ask(CY, "list").await.contains("paused"));
    team.finish().await;
}

#[tokio::test]
async fn changes_that_wait_are_merged_and_the_latest_of_each_finding_counts() {
    let team = Team::with(&scan()).await;
    let hour_passes = async |text: &str| {
        team.clock.advance(HOUR);
        team.slack.sees(text).await;
    };
    team.telegram.fake.set_down(true);
    for number in 0..5 {
        team.fault("web1", &format!("disk{number}"), "medium", &format!("disk {number} is full"));
        hour_passes(&format!("disk {number} is full")).await;
    }
    team.fault("web1", "disk0", "high", "disk 0 is full");
    hour_passes("Worse: HIGH").await;
    team.telegram.fake.set_down(false);
    team.delivered().await;

    let posts: Vec<_> =
        team.telegram.posts(OPS).into_iter().map(|seen| seen.text).filter(|text| text.contains("disk")).collect();
    assert_eq!(posts.len(), 2, "{posts:#?}");
    says(&posts[0], &["Worse: HIGH · web1 · disk 0 is full"]);
    assert!(posts[1].starts_with("scan · 4 changes") && !posts[1].contains("disk 0"), "{posts:#?}");
    team.finish().await;
}
