//! Traces and failures, across days, restarts and outages.

use loopbot_model::Reason;
use loopbot_service::Clock;
use serde_json::json;

use super::team::*;
use crate::fakes::model::{FakeModel, Reply};
use crate::fakes::monitors::{Monitors, Mood, Trace};

/// Its loops send to both services.
async fn monitored() -> (Team, Monitors) {
    let team = Team::new().await;
    let monitors = Monitors::start().await;
    team.add_config(&monitors.apis());
    team.edit_config(
        "[defaults]",
        &format!("[defaults]\nsentry_dsn = '{}'\nlangsmith_project = 'ops'", monitors.dsn(7)),
    );
    (team, monitors)
}

async fn traces(team: &Team, monitors: &Monitors, count: usize) -> Vec<Trace> {
    team.clock
        .until("the traces", async || Some(monitors.state().traces.clone()).filter(|all| all.len() == count))
        .await
}

async fn health_says(team: &Team, words: &str) {
    let service = async || team.request(reqwest::Method::GET, "/healthz").await.send().await.expect("a reply").status();
    team.clock.until(words, async || team.troubles().await.contains(words).then_some(())).await;
    assert_eq!(service().await, 200, "a monitoring service's trouble is not the bot's");
}

fn failing() -> String {
    manifest("fail", "  - { id: work, run: exit 3 }")
}

#[tokio::test]
async fn a_run_that_waits_for_days_and_across_a_crash_is_one_trace() {
    let (mut team, monitors) = monitored().await;
    team.write("app.log", "private log\n");
    let plan =
        json!({"title": "private title", "host": "web1", "risk": "low", "commands": [": private"], "verify": "true"});
    let look = Reply::Tool("read_file", json!({"host": "web1", "path": team.path("app.log")}));
    let model = FakeModel::start([look, Reply::Text(plan.to_string())]).await;
    team.add_config(&(model.config("default") + &monitors.collector()));
    let steps = "  - { id: look, each_host: true, run: echo private output }
  - { id: plan, output: plan, agent: { prompt: A private prompt., paths: [$HERE] } }
  - { id: review, gate: { plan: plan, expires: 7d } }
  - { id: execute, apply: review }";
    team.add_loop(&manifest("fix", steps));
    team.serve().await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    team.crash().await;
    team.clock.advance(72 * HOUR);
    team.serve().await;
    team.slack.press(BO, &card, "Approve").await;
    assert_eq!(team.ending().await, Reason::PlanVerified);

    let mut all = traces(&team, &monitors, 2).await;
    all.sort_by_key(|trace| trace.project.clone());
    let [collected, for_langsmith] = &all[..] else { unreachable!() };
    let is_steady = |key: &str| !key.ends_with("run_id") && !key.ends_with(".gate") && !key.ends_with("began_at");
    insta::assert_snapshot!(collected.outline(is_steady) + "\n" + &for_langsmith.outline(is_steady));
    assert_eq!(collected.spans[0].trace_id, team.run().await.unwrap().id.0.as_bytes());
    assert!(!all.iter().any(|trace| format!("{:?}", trace.spans).contains("private")));

    let hours = |from: u64, to: u64| (to - from) / 3_600_000_000_000;
    let gate = collected.spans.iter().find(|span| span.name == "review").unwrap();
    assert_eq!(hours(gate.start_time_unix_nano, gate.end_time_unix_nano), 72);
    let now = team.clock.now().timestamp_nanos_opt().unwrap().cast_unsigned();
    assert!(for_langsmith.spans.iter().all(|span| hours(span.start_time_unix_nano, now) < 24));
    assert_eq!(for_langsmith.outline(|key| key.ends_with("began_at")).matches("=2026-06-01").count(), 6);
    team.finish().await;
}

#[tokio::test]
async fn an_extended_run_ends_twice_and_no_span_is_sent_twice() {
    let (mut team, monitors) = monitored().await;
    let steps = "  - { id: again, repeat: { until: round == 2, steps: [{ id: work, run: date +%N }] } }";
    team.add_loop(&(manifest("long", steps) + "budget: { rounds: 1 }\n"));
    team.serve().await;
    team.slack.ask(ANA, "run long").await;
    assert_eq!(team.ending().await, Reason::Rounds);
    team.slack.ask(ANA, "extend long").await;
    let all = traces(&team, &monitors, 2).await;
    let outlines: Vec<_> = all.iter().map(|trace| trace.outline(|key| key == "error.type")).collect();
    assert_eq!(outlines, ["long error.type=rounds\n  work\n", "long\n  work\n"]);
    team.finish().await;
}

#[tokio::test]
async fn an_outage_holds_up_no_run_shows_in_health_and_loses_nothing() {
    let (mut team, monitors) = monitored().await;
    monitors.state().mood = Mood::Hangs;
    team.add_loop(&failing());
    team.serve().await;
    for _ in 0..2 {
        team.slack.ask(ANA, "run fail").await;
        assert_eq!(team.ending().await, Reason::StepFailed);
        team.clock.until("a try", async || (monitors.state().requests > 0).then_some(())).await;
    }
    team.crash().await;
    monitors.state().mood = Mood::Answers(503);
    team.serve().await;
    health_says(&team, "2 failures not yet sent to Sentry: it answers 503").await;
    health_says(&team, "2 traces not yet sent to LangSmith").await;

    monitors.state().mood = Mood::Well;
    team.clock.advance(10 * MINUTE);
    traces(&team, &monitors, 2).await;
    team.clock.until("all to be well", async || team.troubles().await.is_empty().then_some(())).await;
    let events: Vec<_> = monitors.state().events.iter().map(|(_, event)| event.clone()).collect();
    assert_eq!(events.iter().map(|event| &event["extra"]["count"]).collect::<Vec<_>>(), [1, 2]);
    assert!(events[0]["fingerprint"] == events[1]["fingerprint"] && events[0]["event_id"] != events[1]["event_id"]);
    team.finish().await;
}

#[tokio::test]
async fn it_waits_as_long_as_it_is_told_and_gives_up_after_a_day() {
    let (mut team, monitors) = monitored().await;
    monitors.state().mood = Mood::Throttles { seconds: 7200 };
    team.add_loop(&(failing() + "langsmith_project: ''\n"));
    team.serve().await;
    team.slack.ask(ANA, "run fail").await;
    health_says(&team, "1 failure not yet sent to Sentry: it answers 429").await;
    team.slack.ask(ANA, "run fail").await;
    health_says(&team, "2 failures not yet sent").await;
    team.clock.advance(HOUR);
    team.clock.let_pass(MINUTE / 2).await;
    assert_eq!(monitors.state().requests, 1);

    team.clock.advance(24 * HOUR);
    health_says(&team, "2 failures could not be sent to Sentry in the last day: it answers 429").await;
    team.clock.advance(25 * HOUR);
    assert!(!team.troubles().await.contains("Sentry"));
    team.finish().await;
}

#[tokio::test]
async fn health_in_a_chat_does_not_wait_for_a_service_that_hangs() {
    let (mut team, monitors) = monitored().await;
    monitors.state().mood = Mood::Hangs;
    team.add_loop(&failing());
    team.serve().await;
    let said = team.telegram.ask(CY, "health").await;
    says(
        &said,
        &["Sentry, on fail: not checked (SENTRY_AUTH_TOKEN is not set).", "not checked (it gave no answer in 2 s)"],
    );
    let asked = monitors.state().requests;
    says(&team.telegram.ask(CY, "health").await, &["LangSmith, on fail: not checked"]);
    assert_eq!(monitors.state().requests, asked, "it is left alone for a while");
    team.finish().await;
}

#[tokio::test]
async fn a_sign_in_page_has_taken_nothing() {
    let (mut team, monitors) = monitored().await;
    monitors.state().mood = Mood::AsksToSignIn;
    team.add_loop(&failing());
    team.serve().await;
    team.slack.ask(ANA, "run fail").await;
    health_says(&team, "1 trace not yet sent to LangSmith: it answers with a web page").await;
    team.finish().await;
}
