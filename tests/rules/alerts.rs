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
    let mut s = Stage::watching(ALERTS);
    let web1 = alert("firing", "web1:9100");
    let web2 = alert("firing", "web2:9100");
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
    s.hook(body("alerting"))
        .hook(body("no_data"))
        .hears(&["New: LOW · Load", "New: LOW · No data for the rule “Load”"]);
    s.hook(body("ok"))
        .hears(&["Resolved"])
        .hook(body("alerting"))
        .so_far()
        .hook(body("paused"))
        .hears(&["No longer checked"]);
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

fn between(status: &str, starts: &str, ends: &str) -> Value {
    let mut one = alert(status, "web1");
    (one["startsAt"], one["endsAt"]) = (json!(format!("2026-03-01T{starts}:00Z")), json!(ends));
    group(&[one])
}

const NO_END: &str = "0001-01-01T00:00:00Z";

#[test]
fn an_alert_that_starts_anew_is_news_and_a_late_end_of_the_first_does_not_resolve_it() {
    let mut s = Stage::watching(ALERTS);
    s.hook(between("firing", "08:00", NO_END)).hook(between("firing", "08:00", NO_END)).hears(&["New: HIGH"]);
    s.hook(between("firing", "11:00", NO_END)).hears(&["New again: HIGH · web1"]);
    assert!(!s.last_post().silent);
    s.hook(between("resolved", "08:00", "2026-03-01T11:00:00Z")).hears(&[]);
    s.hook(between("resolved", "11:00", "2026-03-01T12:00:00Z")).hears(&["Resolved"]);
}

#[test]
fn an_alert_that_is_no_longer_repeated_is_closed_and_not_as_resolved() {
    let mut s = Stage::watching(ALERTS);
    let web1 = alert("firing", "web1");
    let web2 = alert("firing", "web2");
    s.hook(group(&[web1.clone(), web2.clone()])).so_far().wait("24h").hook(group(&[web2])).wait("119m").hears(&[]);
    s.wait("1m").hears(&["No longer heard of: HIGH · web1"]);
    assert_eq!(s.open_findings().len(), 1);
    s.hook(group(&[web1])).hears(&["New: HIGH · web1"]).wait("24h").hears(&["No longer heard of: HIGH · web2"]);

    let mut s = Stage::watching(&ALERTS.replace("true", "true, expire_after: 3d"));
    s.hook(group(&[alert("firing", "web1")])).so_far().wait("71h").hears(&[]).wait("1h").hears(&["No longer heard of"]);
}

#[test]
fn an_alert_does_not_expire_while_it_could_not_be_heard() {
    let mut s = Stage::watching(ALERTS);
    s.hook(group(&[alert("firing", "web1")])).pause("ana").wait("3d").resume("ana").so_far();
    assert_eq!(s.crash("3d").wait("4h").hears(&[]).open_findings().len(), 1);
    s.wait("1h").hears(&["No longer heard of"]);
}

#[test]
fn alerts_that_their_sender_left_out_are_counted() {
    let body = |count: u32| json!({"groupKey": "g", "truncatedAlerts": count, "alerts": [alert("firing", "web1")]});
    let mut s = Stage::watching(ALERTS);
    s.hook(body(2500)).hears(&["New: HIGH · The sender left out 2500 more alerts", "New: HIGH · web1"]);
    s.wait("5m").hook(body(2400)).hook(body(2500)).hears(&[]).hook(body(2600)).hears(&["left out 2600"]);
    s.hook(body(0)).hears(&["Resolved: HIGH · The sender left out"]);
}

#[test]
fn alerts_that_would_read_the_same_show_the_labels_in_which_they_differ() {
    let at = |status: &str, mount: &str| {
        let labels = json!({"alertname": "DiskFull", "instance": "web1", "job": "node", "mountpoint": mount});
        group(&[json!({"status": status, "labels": labels})])
    };
    let mut s = Stage::watching(ALERTS);
    s.hook(at("firing", "/")).hears(&["New: MEDIUM · web1 · DiskFull"]);
    assert_says(s.last_post(), "Labels: instance=web1, job=node, mountpoint=/");
    s.hook(at("firing", "/var")).hears(&["New: MEDIUM · web1 · DiskFull [mountpoint=/var]"]);
    s.hook(at("resolved", "/")).hears(&["Resolved: MEDIUM · web1 · DiskFull [mountpoint=/]"]);
}

#[test]
fn an_alert_about_another_machine_is_not_put_on_the_host_that_reports_it() {
    for (mut labels, heard) in [
        (json!({"host": "db9", "instance": "web1:9100"}), "New: MEDIUM · Down (db9)"),
        (json!({"node": "db9", "instance": "web1:8080"}), "New: MEDIUM · Down (db9)"),
        (json!({"node": "web1", "instance": "10.0.0.5:9100"}), "New: MEDIUM · web1 · Down"),
        (json!({"node": "rabbit@web1", "instance": "web1:9419"}), "New: MEDIUM · web1 · Down"),
    ] {
        labels["alertname"] = json!("Down");
        Stage::watching(ALERTS).hook(group(&[json!({"status": "firing", "labels": labels})])).hears(&[heard]);
    }
}

#[test]
fn a_rule_that_grafana_cannot_evaluate_is_shown_as_that_and_resolves_nothing() {
    let one = |status: &str, labels: Value, notes: Value| {
        group(&[json!({"status": status, "labels": labels, "annotations": notes})])
    };
    let rule = json!({"alertname": "Queue age"});
    let stuck = json!({"summary": "Orders are stuck"});
    let mut s = Stage::watching(ALERTS);
    s.hook(one("firing", rule.clone(), stuck.clone())).so_far();
    s.hook(one("firing", json!({"alertname": "DatasourceNoData", "rulename": "Queue age"}), stuck.clone()));
    assert!(!s.hears(&["New: MEDIUM · No data for the rule “Queue age”"]).last_post().to_string().contains("stuck"));
    s.hook(one("resolved", rule, stuck)).hears(&["No longer checked: MEDIUM · Orders are stuck"]);

    s.hook(one("firing", json!({"alertname": "DatasourceError", "rulename": "Lag"}), json!({"Error": "refused"})));
    assert_says(s.hears(&["Grafana could not evaluate the rule “Lag”"]).last_post(), "refused");
    s.hook(one("firing", json!({"alertname": "Load"}), json!({}))).so_far();
    s.hook(one("resolved", json!({"alertname": "Load"}), json!({"grafana_state_reason": "MissingSeries"})));
    s.hears(&["No longer checked: MEDIUM · Load"]);
}

#[test]
fn each_incident_of_an_alert_rings_however_many_came_before() {
    let mut s = Stage::watching(ALERTS);
    for hour in ["01:00", "02:00", "03:00", "04:00", "05:00"] {
        assert!(!s.hook(between("firing", hour, NO_END)).hears(&["HIGH · web1"]).last_post().silent);
        s.hook(between("resolved", hour, NO_END)).hears(&["Resolved"]);
    }
}
