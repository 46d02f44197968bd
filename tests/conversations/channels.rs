//! A channel is renamed, removed or given another id, and no message is lost.

use loopbot_model::Reason;
use loopbot_service::Clock;

use super::team::*;
use crate::fakes::Seen;

const DB: Ids = Ids { slack: "C00000000DB", telegram: "-1002000000003" };
const WITH_DB: &str = "[channels.db]\nslack = \"C00000000DB\"\ntelegram = -1002000000003\n[defaults]";

fn is_open(seen: &Seen) -> bool {
    seen.buttons.iter().any(|label| label == "Approve")
}

/// Works until it is released, and then asks.
fn slow() -> String {
    let work = format!("  - id: work\n    run: |\n      {}", slow_command());
    manifest("fix", &format!("{work}\n  - id: review\n    gate: {{ prompt: Go on }}"))
}

async fn working_for_db() -> Team {
    let mut team = Team::new().await;
    team.edit_config("[defaults]", WITH_DB);
    team.add_loop(&(slow() + "channel: db\n"));
    team.serve().await;
    says(&team.slack.ask(ANA, "run fix").await, &["It posts to db"]);
    team.marked("began").await;
    team.delivered().await;
    team
}

#[tokio::test]
async fn a_waiting_card_and_the_edit_of_a_posted_one_survive_a_rename_while_the_bot_is_down() {
    let mut team = Team::with(&fix()).await;
    team.slack.fake.set_down(true);
    team.telegram.ask(ANA, "run fix").await;
    let posted = team.telegram.card().await;
    team.stop().await;
    team.edit_config("[channels.ops]", "[channels.team]");
    team.edit_config("channel = \"ops\"", "channel = \"team\"");
    team.slack.fake.set_down(false);
    team.serve().await;

    team.slack.press(ANA, &team.slack.card().await, "Approve").await;
    assert_eq!(team.telegram.edited(&posted, "Approved by ana").await.buttons, [""; 0]);
    team.delivered().await;
    assert_eq!((team.telegram.count(OPS, "Runs on"), team.slack.posts(ALERTS).len()), (1, 0));
    team.finish().await;
}

#[tokio::test]
async fn a_run_goes_on_posting_though_its_manifest_has_the_old_name() {
    let team = working_for_db().await;
    team.edit_config("[channels.db]", "[channels.data]");
    team.release();
    for room in team.rooms() {
        room.find(DB, "the card", is_open).await;
    }
    team.finish().await;
}

#[tokio::test]
async fn an_escalation_follows_its_channel_and_falls_back_on_todays_chain() {
    let team = Team::with(&manifest("backup", "  - id: dump\n    run: exit 3")).await;
    team.slack.fake.set_down(true);
    team.telegram.ask(CY, "run backup").await;
    let posted = team.telegram.alert("a step failed").await;
    team.edit_config("[channels.alerts]", "[channels.pages]");
    team.edit_config("escalate_to = \"alerts\"", "escalate_to = \"pages\"");
    team.slack.fake.set_down(false);
    let late = team.slack.alert("a step failed").await;

    team.edit_config("escalate_to = \"pages\"", "escalate_to = \"ops\"");
    team.edit_config(&format!("[channels.pages]\nslack = \"{}\"\ntelegram = {}", ALERTS.slack, ALERTS.telegram), "");
    let moved = team.slack.find(OPS, "the escalation", |seen| seen.buttons.contains(&"Acknowledge".into())).await;
    team.slack.press(ANA, &moved, "Acknowledge").await;
    team.slack.edited(&late, "Acknowledged by ana").await;
    team.telegram.edited(&posted, "Acknowledged by ana").await;
    team.finish().await;
}

#[tokio::test]
async fn a_card_for_a_removed_channel_is_escalated_and_waits_until_its_loop_has_another() {
    let team = working_for_db().await;
    team.edit_config(WITH_DB, "[defaults]");
    team.release();
    let alert = team.slack.alert("cannot post to db").await;
    says(&alert.text, &["no address for db", "its messages wait"]);
    team.slack.find(DB, "the edit of its status", |seen| seen.text.contains("aiting")).await;
    assert_eq!(team.slack.count(ALERTS, "has recovered"), 0, "an edit does not show that the card can be posted");
    assert_eq!(team.slack.count(OPS, "Go on"), 0, "it may not be for everyone");

    team.add_loop(&slow());
    for room in team.rooms() {
        room.card().await;
    }
    team.slack.edited(&alert, "Working again").await;
    team.finish().await;
}

#[tokio::test]
async fn an_open_card_is_posted_again_under_a_new_id_and_both_copies_are_closed() {
    let team = Team::with(&fix()).await;
    team.slack.ask(ANA, "run fix").await;
    let old = [team.slack.card().await, team.telegram.card().await];
    team.delivered().await;
    team.edit_config(OPS.slack, DB.slack);
    team.edit_config(OPS.telegram, DB.telegram);
    let new = [team.slack.find(DB, "the card", is_open).await, team.telegram.find(DB, "the card", is_open).await];

    team.slack.press(ANA, &new[0], "Approve").await;
    assert_eq!(team.ending().await, Reason::PlanVerified);
    for copies in [old, new] {
        for (room, copy) in team.rooms().iter().zip(&copies) {
            assert_eq!(room.edited(copy, "Approved by ana").await.buttons, [""; 0]);
        }
    }
    team.finish().await;
}

#[tokio::test]
async fn a_channel_that_moves_to_the_other_platform_takes_its_waiting_card_along() {
    let team = Team::with(&fix()).await;
    team.edit_config(&format!("telegram = {}\n", OPS.telegram), "");
    team.slack.fake.set_down(true);
    team.telegram.fake.command(ANA.telegram, ANA.telegram, "run fix").await;
    team.open_gate().await;
    team.edit_config(&format!("slack = \"{}\"", OPS.slack), &format!("telegram = {}", OPS.telegram));
    team.telegram.card().await;
    team.finish().await;
}

#[tokio::test]
async fn a_channel_that_is_a_person_gets_its_report() {
    let team = Team::with(&longer_fix()).await;
    team.edit_config(OPS.slack, ANA.slack);
    team.telegram.ask(ANA, "run fix").await;
    team.telegram.press(ANA, &team.telegram.card().await, "Approve").await;
    let direct = Ids { slack: "D0000000ANA", ..ANA };
    let report = team.slack.find(direct, "the report", |seen| seen.is_file).await;
    assert!(report.under.is_some());
    team.finish().await;
}

#[tokio::test]
async fn an_escalation_that_keeps_happening_waits_for_a_channel_for_more_than_a_day() {
    let team = Team::with(&manifest("backup", "  - id: dump\n    run: exit 3")).await;
    team.slack.fake.set_down(true);
    team.telegram.ask(CY, "run backup").await;
    team.telegram.alert("a step failed").await;
    team.telegram.ask(CY, "run backup").await;
    let until = async |rows: &str| team.clock.until(rows, async || (team.rows(rows).await > 0).then_some(())).await;
    let in_slack = "outbox WHERE platform = 'slack' AND letter_key LIKE 'escalation:%' AND body LIKE '%a step failed%'";
    until(&format!("{in_slack} AND priority > 0")).await;

    let alerts = format!("[channels.alerts]\nslack = \"{}\"\ntelegram = {}", ALERTS.slack, ALERTS.telegram);
    let defaults = "channel = \"ops\"\nescalate_to = \"alerts\"\n";
    team.edit_config(defaults, "");
    team.edit_config(&alerts, "");
    team.slack.fake.set_down(false);
    until(&format!("{in_slack} AND posted LIKE '%unaddressed_since%'")).await;
    let later = team.clock.now() + 25 * HOUR;
    team.clock.advance_to(later);
    until(&format!("{in_slack} AND not_before >= {}", later.timestamp_millis())).await;

    team.edit_config("[defaults]\n", &format!("{alerts}\n[defaults]\n{defaults}"));
    let alert = team.slack.find(ALERTS, "the escalation", |seen| seen.buttons.contains(&"Run again".into())).await;
    says(&alert.text, &["a step failed"]);
    team.finish().await;
}
