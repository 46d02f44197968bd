//! Alertmanager's and Grafana's bodies become findings, with no script.

use loopbot_model::*;
use serde_json::{Value, json};

use super::props::*;
use super::stage::Stage;

const ALERTS: &str = "webhook: { token_env: TOKEN, findings: true }";

fn alert(status: &str, instance: &str) -> Value {
    json!({
        "status": status,
        "labels": {"alertname": "QueueLong", "instance": instance, "severity": "critical"},
        "annotations": {"summary": "The mail queue is long", "description": "812 mails wait."},
    })
}

fn group(alerts: &[Value]) -> Value {
    json!({"version": "4", "status": "firing", "receiver": "loopbot", "alerts": alerts})
}

#[test]
fn an_alert_is_a_finding_until_its_sender_resolves_it() {
    let (mut s, web1, web2) = (Stage::watching(ALERTS), alert("firing", "web1:9100"), alert("firing", "web2:9100"));
    s.hook(group(std::slice::from_ref(&web1))).hears(&["New: HIGH · web1 · The mail queue is long"]);
    assert_says(s.last_post(), "812 mails wait.");
    s.hook(group(std::slice::from_ref(&web2))).hears(&["New: HIGH · web2"]).hook(group(&[web1])).hears(&[]);
    s.hook(group(&[alert("resolved", "web1:9100"), web2])).hears(&["Resolved: HIGH · web1"]);
    assert_eq!((s.open_findings().len(), s.state()), (1, "completed findings_open".into()));
    s.hook(group(&[alert("resolved", "db9")])).hears(&[]);
}

#[test]
fn the_end_of_an_alert_that_came_back_is_told_at_once_as_no_run_may_follow() {
    let mut s = Stage::watching(ALERTS);
    (0..9).for_each(|_| _ = s.hook(group(&[alert("firing", "web1")])).hook(group(&[alert("resolved", "web1")])));
    s.hears(&["New", "Resolved", "Back again", "Resolved", "Flapping"]);
}

#[test]
fn an_alert_has_a_host_only_if_it_is_one_of_the_loops() {
    let mut s = Stage::watching(ALERTS);
    s.hook(group(&[alert("firing", "db1:9100")])).hears(&["New: HIGH · The mail queue is long (db1:9100)"]);
    assert_eq!(s.shared().findings[0].finding.host, None);
}

#[test]
fn grafana_unified_alerts_are_known_by_their_labels_and_not_their_values() {
    let body = |status: &str, value: u32| {
        let one = json!({
            "status": status, "labels": {"alertname": "Slow pages", "grafana_folder": "Shop", "host": "web2"},
            "annotations": {}, "values": {"B": value}, "valueString": format!("[ var='B' value={value} ]"),
        });
        json!({"orgId": 1, "state": "alerting", "title": "[FIRING:1] Slow pages", "alerts": [one]})
    };
    let mut s = Stage::watching(ALERTS);
    s.hook(body("firing", 3)).hook(body("firing", 9)).hook(body("resolved", 1));
    s.hears(&["New: MEDIUM · web2 · Slow pages", "Resolved"]);
}

#[test]
fn a_legacy_grafana_rule_with_no_data_is_not_resolved() {
    let body = |state: &str| json!({"ruleId": 4, "ruleName": "Load", "state": state, "tags": {"severity": "info"}});
    let mut s = Stage::watching(ALERTS);
    s.hook(body("alerting")).hook(body("no_data")).hears(&["New: LOW · Load"]).hook(body("ok")).hears(&["Resolved"]);
}

#[test]
fn a_body_that_is_no_alert_is_escalated_and_resolves_nothing() {
    let mut s = Stage::watching(ALERTS);
    s.hook(group(&[alert("firing", "web1")])).so_far();
    for body in [json!({"hello": 1}), json!([]), json!({"alerts": [7]})] {
        assert_eq!(s.hook(body).state(), "failed-unrecoverable step_failed");
    }
    assert_eq!(s.hears(&["a step failed"]).open_findings().len(), 1);
}

#[test]
fn an_alert_can_be_planned_for_and_its_end_withdraws_the_card() {
    let mut s =
        Stage::watching(&format!("{ALERTS}{}", FIX.replace("./plan,", "./plan, host: '{{ findings.next.host }}',")));
    s.hook(group(&[alert("firing", "web1")])).propose("web1", "flush").so_far();
    s.hook(group(&[alert("firing", "web1")])).hears(&[]).hook(group(&[alert("resolved", "web1")])).hears(&["Resolved"]);
    assert_eq!(s.on(1).state(), "cancelled finding_cleared");
}

#[test]
fn an_inspection_does_not_resolve_an_alert() {
    let mut s = Stage::watching(&format!("{ALERTS}{LOOK}"));
    s.hook(group(&[alert("firing", "web1")])).report("inspect", &[], &[]).next_finds(&[]).hears(&["New"]);
}

#[test]
fn a_body_reaches_a_step_only_as_data() {
    let steps = "steps: [{ id: a, run: x, env: { REF: '{{ trigger.body.ref }}' } }]";
    let mut s = Stage::watching(&format!("webhook: {{ token_env: TOKEN }}\nintake: none\n{steps}"));
    assert_eq!(s.hook(json!({"ref": "{{ 6 * 7 }} $(id)"})).env("a", "REF"), Some("{{ 6 * 7 }} $(id)"));
    assert_eq!(s.run().trigger, Trigger::Webhook);
}
