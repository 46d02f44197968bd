//! `POST /hooks/LOOP`, over real HTTP.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::team::*;

const WEBHOOK: &str = "webhook: { token_env: HOOK_TOKEN }\nintake: none\n";

/// Marks the `word` of each event.
fn note() -> String {
    let step =
        format!("  - id: note\n    env: {{ WORD: \"{{{{ trigger.body.word }}}}\" }}\n    run: {}", mark("\"$WORD\""));
    manifest("note", &step) + WEBHOOK
}

async fn event(team: &Team, body: Value) -> RequestBuilder {
    team.request(Method::POST, "/hooks/note").await.bearer_auth(HOOK_TOKEN).json(&body)
}

async fn word(team: &Team, word: &str) -> RequestBuilder {
    event(team, json!({"word": word})).await
}

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.expect("a reply").status().as_u16()
}

/// Whether the bot took it for a retry.
async fn accepted(request: RequestBuilder) -> bool {
    let reply = request.send().await.expect("a reply");
    assert_eq!(reply.status(), 202);
    reply.json::<Value>().await.expect("JSON")["duplicate"] == true
}

#[tokio::test]
async fn an_event_is_accepted_only_once_it_is_stored_and_its_body_stays_data() {
    let team = Team::with(&note()).await;
    let text = "$(echo expanded) {{ 6 * 7 }}";
    team.jam("hooks", true).await;
    assert_eq!(status(word(&team, text).await).await, 503);
    team.jam("hooks", false).await;

    let lock = team.write_lock().await;
    let mut retry = std::pin::pin!(accepted(word(&team, text).await));
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut retry).await.is_err(), "it answered too soon");
    drop(lock);
    assert!(!retry.await, "what was not stored does not count as seen");
    assert_eq!(team.runs("note").await.len(), 1);
    team.at_rest().await;
    assert_eq!(team.ledger(), [text]);
    team.finish().await;
}

#[tokio::test]
async fn a_bad_request_gets_its_status_and_starts_nothing() {
    let mut team = Team::new().await;
    team.add_loop(&note());
    team.add_loop(&fix());
    team.serve().await;
    let of_length = |bytes: usize| format!("{{\"word\": \"big\"}}{}", " ".repeat(bytes - 15));
    let cases = [
        ("note", None, "{}".to_owned(), 401),
        ("note", Some("another-token"), "{}".to_owned(), 401),
        ("nope", Some(HOOK_TOKEN), "{}".to_owned(), 404),
        ("fix", Some(HOOK_TOKEN), "{}".to_owned(), 404),
        ("note", Some(HOOK_TOKEN), "{\"word\": ".to_owned(), 400),
        ("note", Some(HOOK_TOKEN), String::new(), 400),
        ("note", Some(HOOK_TOKEN), "[".repeat(100) + &"]".repeat(100), 400),
        ("note", Some(HOOK_TOKEN), of_length((16 << 20) + 1), 413),
    ];
    for (name, token, body, expected) in cases {
        let request = team.request(Method::POST, &format!("/hooks/{name}")).await.body(body);
        assert_eq!(status(token.into_iter().fold(request, RequestBuilder::bearer_auth)).await, expected, "{name}");
    }
    assert!(team.run().await.is_none());
    // Only the refusals of a sender who has the token are counted.
    let told = async || team.slack.alert("note · its webhook refused an event").await.text;
    team.at_rest().await;
    says(&told().await, &["The body is over 16 MiB.", "happened 4 times"]);

    accepted(word(&team, "").await.body(of_length(16 << 20))).await;
    team.marked("big").await;
    team.finish().await;
}

#[tokio::test]
async fn a_retry_starts_no_second_run_also_after_a_crash() {
    let mut team = Team::with(&note()).await;
    let keyed = async |team: &Team, text, key| accepted(word(team, text).await.header("Idempotency-Key", key)).await;
    assert!(!keyed(&team, "keyed", "a").await);
    assert!(keyed(&team, "reworded", "a").await);
    assert!(!keyed(&team, "keyed", "b").await, "another key is another event");
    assert!(!accepted(word(&team, "plain").await).await);
    team.at_rest().await;
    team.crash().await;
    team.serve().await;

    team.clock.advance(2 * MINUTE);
    assert!(accepted(word(&team, "plain").await).await);
    team.clock.advance(4 * MINUTE);
    assert!(!accepted(word(&team, "plain").await).await, "a retry does not renew the five minutes");
    assert!(keyed(&team, "keyed", "a").await);
    team.at_rest().await;
    assert_eq!(team.ledger(), ["keyed", "keyed", "plain", "plain"]);
    team.finish().await;
}

#[tokio::test]
async fn only_a_body_equal_to_the_one_before_it_is_a_retry() {
    let team = Team::with(&note()).await;
    for (text, is_retry) in [("v14", false), ("v15", false), ("v15", true), ("v14", false)] {
        assert_eq!(accepted(word(&team, text).await).await, is_retry, "{text}");
    }
    team.at_rest().await;
    assert_eq!(team.ledger(), ["v14", "v15", "v14"]);
    team.finish().await;
}

#[tokio::test]
async fn events_wait_in_order_through_a_run_a_pause_and_a_crash() {
    let steps = format!("  - id: work\n    run: |\n      {}\nwebhook:", slow_command());
    let mut team = Team::with(&note().replace("webhook:", &steps)).await;
    for text in ["one", "two", "three"] {
        accepted(word(&team, text).await).await;
    }
    team.marked("began").await;
    team.slack.ask(CY, "pause note").await;
    team.release();
    team.at_rest().await;
    accepted(word(&team, "four").await).await;
    team.crash().await;
    team.serve().await;
    says(&team.slack.ask(CY, "health").await, &["3 webhook events waiting for note"]);
    assert_eq!(team.ledger(), ["one", "began", "finished"]);

    team.slack.ask(ANA, "resume note").await;
    team.marked("four").await;
    team.at_rest().await;
    assert_eq!(team.ledger(), ["one", "two", "three", "four"].map(|text| [text, "began", "finished"]).concat());
    team.finish().await;
}

#[tokio::test]
async fn a_webhook_without_its_token_lets_nobody_in_and_is_escalated() {
    let team = Team::with(&note().replace("HOOK_TOKEN", "UNSET_TOKEN")).await;
    says(&team.slack.alert("note · its webhook cannot take events").await.text, &["set UNSET_TOKEN"]);
    assert_eq!(status(word(&team, "one").await).await, 503);
    assert_eq!(status(team.request(Method::POST, "/hooks/note").await.body("{}")).await, 503);
    assert!(team.run().await.is_none());
    team.finish().await;
}

#[tokio::test]
async fn alerts_become_findings_and_resolve_one_by_one() {
    let top = "webhook: { token_env: HOOK_TOKEN, findings: true }\n";
    let team = Team::with(&(manifest("note", "  - id: nothing\n    run: \"true\"") + top)).await;
    let alert = |name, status| {
        let labels = json!({"alertname": name, "severity": "critical", "instance": "web1:9100"});
        json!({"alerts": [{"status": status, "labels": labels, "annotations": {"summary": format!("{name} is bad")}}]})
    };
    assert_eq!(status(word(&team, "no alerts").await).await, 400);
    for body in [alert("Disk", "firing"), alert("Load", "firing"), alert("Disk", "firing"), alert("Disk", "resolved")] {
        accepted(event(&team, body).await).await;
        team.go_on(10 * MINUTE).await;
    }
    for room in team.rooms() {
        let lines: Vec<_> =
            room.posts(OPS).iter().filter_map(|seen| seen.text.lines().next().map(String::from)).collect();
        let [disk, load] = ["Disk", "Load"].map(|name| format!("HIGH · web1 · {name} is bad"));
        assert_eq!(lines, [format!("New: {disk}"), format!("New: {load}"), format!("Resolved: {disk}")]);
    }
    let open = team.slack.ask(CY, "findings").await;
    assert!(open.contains("Load is bad") && !open.contains("Disk"), "{open}");

    team.go_on(27 * 60 * MINUTE).await;
    team.go_on(5 * 60 * MINUTE).await;
    assert!(team.slack.posts(OPS).iter().any(|seen| seen.text.starts_with("No longer heard of: HIGH · web1 · Load")));
    team.finish().await;
}

/// `finish` looks for the token in the database and in both chats.
#[tokio::test]
async fn a_token_that_a_sender_repeats_is_never_stored() {
    let team = Team::with(&note()).await;
    let body = json!({"word": format!("Bearer {HOOK_TOKEN}"), HOOK_TOKEN: [TOKENS[0]]});
    accepted(event(&team, body).await.header("Idempotency-Key", HOOK_TOKEN)).await;
    team.slack.alert("`trigger.body.word` holds a secret").await;

    // A step that reads only other parts of a body gets them as they were sent.
    accepted(event(&team, json!({"word": "pg://app:hunter2@db", "other": HOOK_TOKEN})).await).await;
    team.marked("pg://app:hunter2@db").await;
    assert_eq!(team.ledger().len(), 1);
    team.finish().await;
}

#[tokio::test]
async fn a_password_in_an_alert_stays_out_of_chat() {
    let team = Team::with(
        &(manifest("note", "  - id: work\n    run: 'true'") + "webhook: { token_env: HOOK_TOKEN, findings: true }\n"),
    )
    .await;
    let labels = json!({"alertname": "Down", "instance": "pg://app:made-up-1@db", "db_password": "made-up-2"});
    let notes = json!({"summary": "Down with DB_PASS=made-up-3", "description": "Authorization: Bearer made-up-4"});
    accepted(event(&team, json!({"alerts": [{"labels": labels, "annotations": notes}]})).await).await;
    team.slack.sees("DB_PASS=[secret]").await;
    let said = format!("{:?}{}", team.slack.fake.messages(), team.slack.ask(ANA, "findings").await);
    assert!(!said.contains("made-up"), "{said}");
    team.finish().await;
}
