//! Mentions, rotas and pagers, through the real chat clients.

use serde_json::json;

use super::team::*;

const MAIN: &str = "{ pager = 'main', after = '10m' }";

/// nginx has just been found down on web1, and its card waits. The chain is a channel, and then these hops.
async fn nginx_is_down(mut team: Team, hops: &str) -> Team {
    team.edit_config("escalate_to = \"alerts\"", &format!("escalate_to = [{{ channel = 'alerts' }}, {hops}]"));
    team.add_loop(&health());
    team.fault("web1", "nginx", "high", "nginx is \"down\" <!channel> @bo");
    team.serve().await;
    team.hours(1).await;
    team
}

async fn with_a_pager(keys: &str) -> (Team, Endpoint) {
    let (team, pager) = (Team::new().await, Endpoint::start().await);
    team.add_config(&format!("[pagers.main]\n{}", keys.replace("URL", &pager.url)));
    (nginx_is_down(team, MAIN).await, pager)
}

const PAGERDUTY: &str = "kind = 'pagerduty'\nkey_env = 'HOOK_TOKEN'\napi_url = 'URL'";

#[tokio::test]
async fn pagerduty_hears_of_a_page_its_answer_and_its_end_under_one_key() {
    let (team, pager) = with_a_pager(PAGERDUTY).await;
    for room in team.rooms() {
        assert_eq!(room.card().await.mentions(), [room.id(ANA), room.id(BO)]);
        assert!(room.sees("New: HIGH").await.mentions().is_empty());
    }
    team.go_on(15 * MINUTE).await;
    assert_eq!(team.slack.alert("nobody has answered").await.mentions(), [ANA.slack, BO.slack]);
    team.go_on(10 * MINUTE).await;
    let page = pager.call(&team, 1).await;
    assert_eq!(
        [&page["routing_key"], &page["payload"]["source"], &page["payload"]["severity"]],
        [HOOK_TOKEN, "web1", "critical"]
    );
    let notice = team.telegram.sees("New: HIGH").await;
    says(&team.telegram.press(BO, &notice, "I'm on it").await, &["you are on 1 finding"]);
    pager.call(&team, 2).await;
    team.slack.press(ANA, &team.slack.card().await, "Approve").await;
    pager.call(&team, 3).await;
    let calls: Vec<_> = pager.calls().iter().map(|call| json!([call["event_action"], call["dedup_key"]])).collect();
    assert_eq!(calls, ["trigger", "acknowledge", "resolve"].map(|action| json!([action, page["dedup_key"]])));
    team.finish().await;
}

#[tokio::test]
async fn a_call_that_is_invalid_is_escalated_at_once_and_not_made_again() {
    let (team, pager) = with_a_pager(PAGERDUTY).await;
    pager.answer(400);
    team.go_on(15 * MINUTE).await;
    team.go_on(10 * MINUTE).await;
    let alert = team.slack.alert("The pager main does not take its call: it answers 400").await;
    assert!(!alert.text.contains(Endpoint::SECRET));
    pager.answer(200);
    team.go_on(10 * MINUTE).await;
    assert_eq!(pager.calls().len(), 0);
    team.finish().await;
}

#[tokio::test]
async fn a_pager_that_works_does_not_end_the_trouble_of_another() {
    let (team, main, spare) = (Team::new().await, Endpoint::start().await, Endpoint::start().await);
    for (name, pager) in [("main", &main), ("spare", &spare)] {
        team.add_config(&format!("[pagers.{name}]\n{}", PAGERDUTY.replace("URL", &pager.url)));
    }
    main.answer(400);
    let team = nginx_is_down(team, &format!("{MAIN}, {{ pager = 'spare', after = '20m' }}")).await;
    for minutes in [15, 10, 20] {
        team.go_on(minutes * MINUTE).await;
    }
    spare.call(&team, 1).await;
    team.go_on(MINUTE).await;
    says(&team.slack.ask(ANA, "status").await, &["the pager main fails"]);
    team.finish().await;
}

#[tokio::test]
async fn in_a_webhooks_template_values_stay_data() {
    let body = r#"body = '{"message": "{{ summary }}", "tags": ["{{ host }}"], "priority": 1}'"#;
    let (team, pager) = with_a_pager(&format!("kind = 'webhook'\nurl = 'URL'\nstatuses = ['firing']\n{body}")).await;
    team.go_on(15 * MINUTE).await;
    team.go_on(10 * MINUTE).await;
    let message = "health · nobody has answered: web1 · nginx is \"down\" <!channel> @bo";
    assert_eq!(pager.call(&team, 1).await, json!({"message": message, "tags": ["web1"], "priority": 1}));
    says(&team.slack.ask(ANA, "ack all").await, &["Acknowledged 1 escalation"]);
    team.go_on(MINUTE).await;
    assert_eq!(pager.calls().len(), 1);
    team.finish().await;
}

#[tokio::test]
async fn the_rota_says_who_is_mentioned_who_is_told_and_who_may_approve() {
    let mut team = Team::new().await;
    team.add_rota(&["cy", "bo"], 3);
    team.edit_config("approvers = [\"oncall\"]", "approvers = ['primary']");
    team.serve().await;
    team.has_read_the_rota().await;
    team.stop().await;
    let team = nginx_is_down(team, "{ role = 'primary', after = '5m' }").await;
    let card = team.slack.card().await;
    assert_eq!(card.mentions(), [CY.slack]);
    says(&team.slack.ask(ANA, "status").await, &["On call as primary: cy, until", "Nobody is on call as primary from"]);
    says(&team.slack.press(BO, &card, "Approve").await, &["Ask cy"]);
    team.go_on(15 * MINUTE).await;
    team.go_on(5 * MINUTE).await;
    assert_eq!(team.rooms().map(|room| [CY, BO].map(|who| room.count(who, "nobody has answered"))), [[1, 0]; 2]);

    team.write("rota.ics", "<html>Sign in</html>");
    team.slack.alert("The calendar of primary cannot be read, so its last good copy applies").await;
    team.hours(3).await;
    says(&team.slack.press(CY, &card, "Approve").await, &["Ask bo"]);
    team.slack.press(BO, &card, "Approve").await;
    team.marked("web1.nginx").await;
    team.finish().await;
}

#[tokio::test]
async fn someone_who_is_read_only_cannot_pause_all_even_before_there_is_a_loop() {
    let mut team = Team::new().await;
    team.edit_config("[people.cy]", "[people.cy]\nread_only = true");
    team.serve().await;
    says(&team.slack.ask(CY, "pause all").await, &["you can only look"]);
    team.finish().await;
}

#[tokio::test]
async fn ack_all_takes_findings_that_have_yet_to_page_and_unlocks_no_host() {
    let mut team = nginx_is_down(Team::new().await, "{ person = 'bo', after = '5m' }").await;
    team.add_loop(&fix_with(json!({"commands": [slow_command()]})));
    team.slack.ask(CY, "run fix").await;
    team.slack.press(BO, &team.slack.card_saying("fix #1").await, "Approve").await;
    team.marked("began").await;
    team.crash().await;
    team.release();
    team.serve().await;
    team.slack.alert("outcome unknown").await;
    says(&team.slack.ask(CY, "ack all").await, &["Acknowledged 0 escalations and 0 high findings", "Only approvers"]);
    says(&team.slack.ask(ANA, "ack all").await, &["0 escalations and 1 high finding", "It locks a host"]);
    team.go_on(20 * MINUTE).await;
    assert_eq!(team.slack.count(ALERTS, "nobody has answered"), 0);
    team.finish().await;
}
