//! A promoted loop: its veto window, which rests on real deliveries and real links, and its demotion.

use loopbot_model::{Platform, Veto};

use super::team::*;
use crate::fakes::Seen;

fn eager() -> String {
    health() + "allow: [\"rm '$HERE/faults/web1.*'; echo web1.* >>'$HERE/ledger'\", true]\n"
}

/// With the fault `first` fixed as its evidence.
pub async fn promoted() -> Team {
    let mut team = Team::new().await;
    team.add_config("[autonomy]\nevidence = 1\n");
    team.edit_config("[defaults]", "[defaults]\nsentry_dsn = ''\nlangsmith_project = ''");
    team.add_loop(&eager().replace("autonomy: draft", "autonomy: apply"));
    team.serve().await;
    says(&team.slack.ask(ANA, "promote health").await, &["It has 0."]);
    team.slack.press(BO, &finds(&team, "first").await, "Approve").await;
    team.ending().await;
    says(&team.slack.ask(BO, "promote health").await, &["admin", "Ask ana"]);
    says(&team.slack.ask(ANA, "promote health").await, &["promoted to apply", "Fix first", "approved by bo"]);
    team
}

async fn finds(team: &Team, key: &str) -> Seen {
    team.fault("web1", key, "high", key);
    team.slack.ask(CY, "run health").await;
    team.slack.card_saying(key).await
}

#[tokio::test]
async fn it_is_announced_in_both_chats_and_then_runs() {
    let team = promoted().await;
    let card = finds(&team, "second").await;
    team.slack.edited(&card, "unless someone presses Reject by").await;
    says(&team.telegram.card_saying("second").await.text, &["Will fix unless vetoed"]);
    assert_eq!(team.ledger(), ["web1.first"]);

    team.clock.advance(6 * MINUTE);
    team.slack.edited(&card, "Approved under ana's promotion").await;
    team.marked("web1.second").await;
    team.finish().await;
}

#[tokio::test]
async fn the_window_does_not_start_while_one_chat_lacks_the_card() {
    let team = promoted().await;
    team.delivered().await;
    team.telegram.fake.refuse(OPS.telegram, true);
    finds(&team, "second").await;
    team.clock.advance(20 * MINUTE);
    team.clock.let_pass(MINUTE / 2).await;
    assert_eq!(team.run().await.unwrap().gates[0].veto, Some(Veto::Announced));
    assert_eq!(team.ledger(), ["web1.first"]);
    team.finish().await;
}

#[tokio::test]
async fn a_dropped_link_or_a_restart_makes_it_an_ordinary_card() {
    for restarts in [false, true] {
        let mut team = promoted().await;
        let card = finds(&team, "second").await;
        team.slack.edited(&card, "presses Reject by").await;
        if restarts {
            team.crash().await;
            team.serve().await;
        } else {
            team.slack.fake.drop_link();
            team.connected().await;
        }
        team.clock.advance(6 * MINUTE);
        team.slack.edited(&card, "a chat link had a gap").await;
        assert_eq!(team.ledger(), ["web1.first"]);
        team.finish().await;
    }
}

#[tokio::test]
async fn an_edit_of_its_manifest_drops_it_to_draft_and_says_so() {
    let team = promoted().await;
    team.add_loop(&(eager().replace("autonomy: draft", "autonomy: apply") + "# A remark.\n"));
    says(&team.telegram.sees("demoted from apply to draft").await.text, &["have changed"]);
    says(&team.slack.ask(CY, "list").await, &["health · draft"]);
    team.finish().await;
}

#[tokio::test]
async fn with_slack_over_http_every_card_is_an_ordinary_one() {
    let mut team = promoted().await;
    team.stop().await;
    team.edit_config("[slack]", "[slack]\nmode = \"http\"");
    team.serve_over_http(&[Platform::Slack]).await;
    let card = finds(&team, "second").await;
    says(&card.text, &["a lost veto would go unnoticed"]);
    team.go_on(6 * MINUTE).await;
    assert_eq!(team.ledger(), ["web1.first"]);
    team.finish().await;
}

#[tokio::test]
async fn by_webhook_a_plan_runs_unasked_but_not_while_a_veto_is_stuck_on_its_way() {
    let mut team = promoted().await;
    team.stop().await;
    team.serve_over_http(&[Platform::Telegram]).await;
    let card = finds(&team, "second").await;
    team.slack.edited(&card, "presses Reject by").await;
    team.clock.advance(6 * MINUTE);
    team.marked("web1.second").await;
    team.at_rest().await;

    let card = finds(&team, "third").await;
    team.slack.edited(&card, "presses Reject by").await;
    let in_telegram = team.telegram.card_saying("third").await;
    team.telegram.fake.hang_calls(true);
    let meanwhile = async {
        // In real time, as Telegram is asked at the pace of that.
        let has_noticed = |seen: &Seen| seen.text.contains("a chat link had a gap");
        crate::fakes::until("the gap", || team.slack.posts(OPS).into_iter().find(has_noticed)).await;
        says(&team.healthz().await.1, &["updates do not get through"]);
        team.go_on(6 * MINUTE).await;
        team.telegram.fake.hang_calls(false);
    };
    says(&tokio::join!(team.telegram.press(BO, &in_telegram, "Reject"), meanwhile).0, &["Rejected gate"]);
    assert_eq!(team.ledger(), ["web1.first", "web1.second"]);
    team.finish().await;
}
