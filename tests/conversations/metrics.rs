//! `/metrics`.

use reqwest::Method;

use super::team::*;
use crate::fakes::model::{FakeModel, Reply};

async fn scrape(team: &Team) -> String {
    let reply = team.request(Method::GET, "/metrics").await.send().await.expect("a reply");
    assert_eq!(reply.headers()["content-type"], "text/plain; version=0.0.4; charset=utf-8");
    reply.error_for_status().expect("a page").text().await.expect("text")
}

#[track_caller]
fn value(page: &str, series: &str) -> f64 {
    let found = page.lines().find_map(|line| line.strip_prefix(&format!("loopbot_{series} ")));
    found.unwrap_or_else(|| panic!("no {series} in:\n{page}")).parse().expect("a number")
}

#[tokio::test]
async fn they_follow_a_run_from_its_gate_to_its_end_and_start_afresh_at_a_restart() {
    let mut team = Team::with(&fix()).await;
    let counters = [
        r#"runs_total{loop="fix",state="verified-complete"}"#,
        r#"decisions_total{verdict="approve",via="telegram"}"#,
        r#"commands_total{result="passed"}"#,
        "refusals_total",
    ];
    team.slack.ask(ANA, "run fix").await;
    let card = team.telegram.card().await;
    team.clock.advance(HOUR);
    let page = scrape(&team).await;
    assert_eq!((value(&page, "gates_open"), counters.map(|series| value(&page, series))), (1.0, [0.0; 4]));
    assert!((3600.0..7200.0).contains(&value(&page, "oldest_gate_age_seconds")));

    team.telegram.press(CY, &card, "Approve").await;
    team.telegram.press(BO, &card, "Approve").await;
    team.ending().await;
    for _ in 0..2 {
        let page = scrape(&team).await;
        assert_eq!(counters.map(|series| value(&page, series)), [1.0, 1.0, 2.0, 1.0]);
        assert_eq!(["gates_open", "oldest_gate_age_seconds"].map(|series| value(&page, series)), [0.0; 2]);
    }

    team.stop().await;
    team.serve().await;
    let page = scrape(&team).await;
    assert_eq!(counters.map(|series| value(&page, series)), [0.0; 4]);
    team.finish().await;
}

#[tokio::test]
async fn a_command_that_a_crash_cut_off_counts_after_the_restart() {
    let mut team = Team::with(&fix_with(serde_json::json!({"commands": [slow_command()]}))).await;
    team.slack.ask(ANA, "run fix").await;
    team.slack.press(BO, &team.slack.card().await, "Approve").await;
    team.marked("began").await;
    team.crash().await;
    team.release();
    team.serve().await;
    team.ending().await;
    let page = scrape(&team).await;
    assert_eq!(value(&page, r#"commands_total{result="unknown"}"#), 1.0);
    assert_eq!(value(&page, r#"escalations_live{loop="fix",status="firing"}"#), 1.0);
    team.finish().await;
}

#[tokio::test]
async fn they_show_findings_spend_and_a_backlog_with_no_text_from_outside() {
    let mut team = Team::new().await;
    let model = FakeModel::start([Reply::Text("Fine.".into())]).await;
    team.add_config(&(model.config("default") + "price = { input = 100, output = 100 }\n"));
    team.add_loop(&(scan().replace("\nschedule", "\n  - { id: ask, agent: { prompt: Well? } }\nschedule")));
    team.fault("web1", "outside-a", "high", "outside words");
    team.fault("web1", "outside-b", "high", "outside words");
    team.serve().await;
    team.telegram.fake.refuse(OPS.telegram, true);
    team.slack.ask(ANA, "run scan").await;
    team.ending().await;

    let page = scrape(&team).await;
    assert_eq!(value(&page, r#"findings_open{loop="scan",severity="high"}"#), 2.0);
    assert_eq!(value(&page, r#"tokens_today{loop="scan",agent="default",basis="reported"}"#), 1000.0);
    assert_eq!(value(&page, r#"spend_today_usd{loop="scan",agent="default",basis="estimated"}"#), 0.1);
    assert_eq!(value(&page, r#"link_up{platform="slack"}"#), 1.0);
    assert!(value(&page, r#"outbox_pending{platform="telegram"}"#) >= 1.0);
    assert!(value(&page, "last_beat_age_seconds") > 0.0 && !page.contains("outside"), "{page}");
    team.finish().await;
}
